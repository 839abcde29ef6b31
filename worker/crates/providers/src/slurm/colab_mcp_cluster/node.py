"""The job itself: starts the Jupyter server, and is the ancestor of all that runs on the node.

Usage: python -B -m colab_mcp_cluster.node SITE KEY
"""

import ctypes
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

from . import disk
from .job import Job

PR_SET_CHILD_SUBREAPER = 36
# Time for the user's own TERM handlers, within the 30 s after which Slurm kills.
GRACE_SECONDS = 25
LOOK_SECONDS = 60
# A socket's whole path must fit in 104 bytes, of which Jupyter's file name takes 50.
LONGEST_SCRATCH_PARENT = 24
WAKING = {signal.SIGTERM, signal.SIGCHLD}


def main(site: str, key: str) -> None:
    job = Job(site, key)
    if job.has("ended") or not job.has("orders"):
        sys.exit("nobody is waiting for this job")
    if job.has("server"):
        sys.exit("the job was requeued, and a second run would be a blank machine")
    job.write("id", os.environ["SLURM_JOB_ID"])
    # Adopt orphaned processes: without cgroups, Slurm tracks only a job's descendants, and the
    # processes that supervise our runs detach.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    parent = tempfile.gettempdir()
    scratch = tempfile.mkdtemp(
        "", "cm-", parent if len(parent) <= LONGEST_SCRATCH_PARENT else "/tmp"
    )
    try:
        server = start(job, scratch)
        signal.pthread_sigmask(signal.SIG_BLOCK, WAKING)
        watch(job, server.pid)
    finally:
        end_descendants()
        shutil.rmtree(scratch, ignore_errors=True)


def start(job: Job, scratch: str) -> Any:
    orders, token = job.read("orders"), secrets.token_hex(32)
    server = {
        "token": token,
        "node": os.environ["SLURMD_NODENAME"],
        "nodes": os.environ["SLURM_JOB_NODELIST"],
        "host": socket.gethostname(),
        "has_gpu": "gpu" in orders["options"]["gres"],
        "started_at": time.time(),
    }
    job.write("server", server)
    private = os.path.join(scratch, "private")
    os.mkdir(private, 0o700)
    variables = {
        **{name: value for name, value in os.environ.items() if not name.startswith("JUPYTER_")},
        "COLAB_MCP_SERVER_TOKEN": token,
        "COLAB_MCP_ROOT": orders["root"],
        "COLAB_MCP_STORE": orders["store"],
        "PWD": orders["root"],
        "COLAB_MCP_PRIVATE": private,
        "IPYTHONDIR": os.path.join(scratch, "ipython"),
        # In Slurm 22.05 srun does not inherit this from its job.
        "SRUN_CPUS_PER_TASK": str(orders["options"]["cpus"]),
    }
    argv = [sys.executable, os.path.abspath("serve.py"), job.path("port"), "--bind", "0.0.0.0"]
    argv += ["--sockets", scratch, *(["--project", orders["project"]] if orders["project"] else [])]
    return subprocess.Popen(argv, cwd=orders["root"], env=variables, stdin=subprocess.DEVNULL)


def watch(job: Job, server: int) -> None:
    """Reaps child processes, and returns or exits when the job should end."""
    deadline = None
    while deadline is None or time.monotonic() < deadline:
        try:
            while True:
                pid = os.waitpid(-1, os.WNOHANG)[0]
                if pid == 0:
                    break
                if pid == server and deadline is None and signal.SIGTERM not in signal.sigpending():
                    sys.exit("the Jupyter server has exited")
        except ChildProcessError:
            return
        woken = signal.sigtimedwait(WAKING, LOOK_SECONDS if deadline is None else 1)
        if woken and woken.si_signo == signal.SIGTERM and deadline is None:
            deadline = time.monotonic() + (0 if job.has("released") else GRACE_SECONDS)
        elif not woken and is_abandoned(job):
            sys.exit("the job's record is closed or gone, so nobody would release it")


def is_abandoned(job: Job) -> bool:
    try:
        names = disk.names(job.folder)
    except OSError:  # A file server that is away for a while must not end the work.
        return False
    return "ended" in names or not names


def end_descendants() -> None:
    """Ends our descendants, so that none writes to the scratch folder while it is removed.

    Slurm ends any other processes.
    """
    import psutil

    left = psutil.Process().children(recursive=True)
    for process in left:
        with suppress(psutil.Error):
            process.kill()
    psutil.wait_procs(left, timeout=2)


if __name__ == "__main__":
    main(*sys.argv[1:])
