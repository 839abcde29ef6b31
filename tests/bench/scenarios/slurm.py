"""How soon a Slurm job is of use, and what waiting for one costs the controller. Needs root."""

import itertools
import os
import subprocess
import time
from collections.abc import Iterator

from ..figures import Figure, median
from ..rig import CHECKOUT, Rig, wait_until
from ..server import Server, check
from . import scenario

WAITING_SESSIONS = 6
WAITING_SECONDS = 40


class Cluster:
    """The tests' two nodes, in a network namespace. The rig ends its processes."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self.bin = rig.folder / "bin"
        self.bin.mkdir()
        rig.environment |= {
            "PATH": f"{self.bin}:/usr/bin:/bin",
            "SLURM_CONF": str(rig.folder / "cluster/slurm.conf"),
            "COLAB_MCP_PROVIDERS": "slurm",
            "COLAB_MCP_PYTHON": str(CHECKOUT / "target/python/current/bin/python"),
            "COLAB_MCP_SLURM_DIR": str(rig.folder / "slurm"),
        }
        hold = ["unshare", "--net", "sh", "-c", "echo; exec sleep infinity"]
        holder = subprocess.Popen(hold, env=rig.environment, stdout=subprocess.PIPE)
        check(holder.stdout and holder.stdout.readline(), "a cluster needs root")
        self._enter = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        self.start("slurm")

    def start(self, part: str) -> None:
        script, folder = CHECKOUT / "tests/cluster/start", self._rig.folder / "cluster"
        self.run(str(script), part, str(folder), str(self.bin))

    def run(self, *argv: str) -> str:
        return subprocess.check_output([*self._enter, *argv], env=self._rig.environment, text=True)

    def server(self) -> Server:
        return self._rig.server([*self._enter, *self._rig.options.argv])

    def fill(self) -> str:
        job = self.run("sbatch", "--parsable", "-N2", "-c8", "-o/dev/null", "--wrap=sleep 3600")
        wait_until("the cluster is full", lambda: self.run("/usr/bin/squeue", "-h", "-trunning"))
        return job.strip()


def time_to_ready(rig: Rig, cluster: Cluster) -> float:
    """After a wait long enough for the looks at the queue to have slowed."""
    server, blocker = cluster.server(), cluster.fill()
    earlier = set(rig.folder.glob("slurm/clusters/*/jobs/*/log"))
    start = server.start("colab_start", session="s", timeout=300)
    time.sleep(10)
    cluster.run("scancel", blocker)

    def logs() -> set[os.PathLike[str]]:
        return set(rig.folder.glob("slurm/clusters/*/jobs/*/log")) - earlier

    # Slurm creates the log just before it runs the batch script.
    wait_until("the job starts", logs)
    began = os.path.getmtime(logs().pop())
    reply = start.result(300)
    check(reply.json["status"] == "ready", reply.text)
    server.call("colab_stop")
    server.close()
    return reply.arrived - began


@scenario
def ready(rig: Rig) -> Iterator[Figure]:
    """From the start of a queued job to the answer of `colab_start`."""
    cluster = Cluster(rig)
    samples = range(min(rig.samples, 3))
    timings = [time_to_ready(rig, cluster) for _ in samples]
    yield median("job's start to ready, on the login node", timings, target=3.0)
    cluster.start("sshd")
    rig.environment["COLAB_MCP_SLURM_HOST"] = "login"
    timings = [time_to_ready(rig, cluster) for _ in samples]
    yield median("job's start to ready, through ssh on loopback", timings, target=3.0)


@scenario
def waiting(rig: Rig) -> Iterator[Figure]:
    """The calls of `squeue` while several sessions of two servers wait."""
    cluster = Cluster(rig)
    cluster.fill()
    calls, counter = rig.folder / "calls", cluster.bin / "squeue"
    counter.write_text(f'#!/bin/sh\ndate +%s.%N >>{calls}\nexec /usr/bin/squeue "$@"\n')
    counter.chmod(0o755)
    servers = [cluster.server(), cluster.server()]
    for index in range(WAITING_SESSIONS):
        servers[index % 2].call("colab_start", session=f"s{index}", timeout=0.1)
    time.sleep(WAITING_SECONDS)
    pending = cluster.run("/usr/bin/squeue", "-h", "-tpending").splitlines()
    check(len(pending) == WAITING_SESSIONS, f"{len(pending)} jobs wait")
    times = [float(line) for line in calls.read_text().split()]
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    check(gaps, "the queue was not watched")
    note = "gaps in s: " + " ".join(f"{gap:.1f}" for gap in gaps)
    name = f"squeue calls in {WAITING_SECONDS} s, {WAITING_SESSIONS} sessions"
    yield Figure(name, len(times), "", None, WAITING_SECONDS / 2, note)
    yield Figure("of those, within 2 s of the one before", sum(gap < 2 for gap in gaps), "", 0, 0)
