"""The operations of the slurm provider, each run as a process of its own on the login node."""

import getpass
import os
import shutil
import socket
import time
from contextlib import suppress
from typing import Any

from . import caller, script, slurm, submit
from .caller import RefusalError
from .job import ENDINGS, Job, every

# How long to wait for a cancelled job to end. By default Slurm gives its processes 30 s.
CANCEL_SECONDS = 45
# A cached squeue listing this recent is always reused.
FRESH_SECONDS = 0.5
LISTEN_SECONDS = 20


def answer(home: str, code: str, request: Any) -> None:
    caller.tell(begun=True)
    try:
        operation = getattr(
            Operations(home, code, request["cluster"]), "op_" + request["operation"]
        )
        caller.tell(result=operation(**request["arguments"]))
    except RefusalError as refusal:
        caller.tell(error={"code": refusal.code, "message": str(refusal)})
    except OSError as error:
        caller.tell(error={"code": "provider_unreachable", "message": f"on the cluster: {error}"})
    # Exit without joining threads, as one may still be waiting on Slurm.
    os._exit(0)


class Operations:
    def __init__(self, home: str, code: str, cluster: str) -> None:
        self._home = home
        self._code = code
        # Keep records per cluster: clusters may share a home, but do not know each other's jobs.
        self._site = os.path.join(home, "clusters", cluster)
        self._queue = slurm.Queue(self._site)

    def op_identify(self) -> Any:
        if not shutil.which("sbatch"):
            raise RefusalError("not_supported", "Slurm's `sbatch` is not on PATH")
        cluster = slurm.field("ClusterName", slurm.ask("scontrol", "show", "config"))
        if not cluster:
            raise RefusalError("provider_unreachable", "scontrol did not name the cluster")
        return {"user": getpass.getuser(), "cluster": cluster, "home": os.path.realpath(self._home)}

    def op_listen(self) -> None:
        """Opens a port for the worker to test ssh forwarding, and returns once it is reached."""
        with socket.socket() as listener:
            listener.bind(("127.0.0.1", 0))
            listener.listen(1)
            caller.tell(listening=listener.getsockname()[1])
            caller.pause(LISTEN_SECONDS, listener.fileno())
            # Accept the connection, or it is reset, which sshd may report as a refusal.
            listener.setblocking(False)
            with suppress(OSError):
                listener.accept()[0].close()

    def op_partitions(self) -> str:
        return slurm.ask("sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%D|%c|%m|%G")

    def op_allocate(self, key: str, **asked: Any) -> Any:
        job = Job(self._site, key)
        submit.submit(self._home, self._code, job, asked)
        if not job.has("ended"):
            caller.tell(queued=True)
        return submit.Wait(job).until_ready(asked["ready_seconds"])

    def op_script(self, **asked: Any) -> Any:
        return script.run(self._home, self._code, asked)

    def op_find(self, key: str) -> Any:
        job = Job(self._site, key)
        return {"queued": job.has("orders"), "runtime": job.runtime(None)}

    def op_list(self, age: float) -> Any:
        """Lists the runtimes, and why lost ones ended. A job is listed until surely ended."""
        jobs = every(self._site)
        served = [job for job in jobs if job.has("port") and not job.has("ended")]
        runtimes = []
        if served:
            listing = self._queue.since(time.time() - max(age, FRESH_SECONDS))
            runtimes = list(filter(None, (job.runtime(job.judge(listing)) for job in served)))
            if listing["error"] and runtimes:
                raise RefusalError("provider_unreachable", listing["error"])
        lost = [job for job in jobs if job.has("ended") and not job.has("released")]
        losses = {job.key: job.read("ended") for job in lost if job.has("port")}
        for job in jobs:
            job.prune()
        return {"runtimes": runtimes, "losses": losses}

    def op_is_ending(self, key: str) -> bool:
        """Whether Slurm is ending the job, which it records before it sends any signal.

        This asks Slurm directly, as the shared listing of the queue may be stale.
        """
        job = Job(self._site, key)
        if job.has("ended"):
            return True
        shown = slurm.ask("scontrol", "show", "job", str(job.read("id")))
        # During a preemption's grace time the job runs on, but its steps have been signalled.
        is_preempted = slurm.field("PreemptTime", shown) not in ("", "None")
        return is_preempted or slurm.field("JobState", shown) in ("COMPLETING", *ENDINGS)

    def op_cancel(self, key: str) -> None:
        """Cancels the job, and returns only once it has ended or can never be submitted."""
        job = Job(self._site, key)
        with job.lock():
            if not job.has("orders"):
                job.end("cancelled", "the request was withdrawn")
        if job.has("ended"):
            return
        with suppress(OSError):  # A full quota must not keep the job running.
            job.write("released", True)
        said = job.cancel()
        if not said.succeeded:
            with suppress(OSError):
                os.remove(job.path("released"))
        deadline = time.monotonic() + CANCEL_SECONDS
        while True:
            listing = self._queue.since(time.time())
            row = job.judge(listing)
            if job.has("ended"):
                return
            if not said.succeeded or listing["error"]:
                cause = listing["error"] if said.succeeded else said.complaint
                raise RefusalError("provider_unreachable", cause)
            if not job.has("id"):
                job.end("cancelled", "the request was withdrawn")
                return
            if time.monotonic() > deadline:
                state = row["state"].lower() if row else "in an unknown state"
                message = f"Slurm job {job.read('id')} was cancelled, but is still {state}"
                raise RefusalError("release_failed_runtime_held", message)
            caller.pause(0)
