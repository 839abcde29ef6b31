"""Jobs: the cost of a lost runtime, of the last moments, and of watching."""

import time
from collections.abc import Iterator
from typing import Any

import psutil
from standin import janitor

from ..figures import Figure, median
from ..rig import Rig, wait_until
from ..server import Server, check
from . import scenario

LOSSES = 5
IDLE_JOBS = 20
# Long enough to hold one round of pings and one look at the checkpoints.
WATCHED_SECONDS = 60


def assigned(rig: Rig) -> list[dict[str, Any]]:
    return [vm for vm in rig.steer("vms") if not vm["ended"]]


def submit(server: Server, script: str, **arguments: Any) -> str:
    reply = server.call("colab_job_start", argv=["sh", "-c", script], timeout=0, **arguments)
    return str(reply.json["run_id"])


@scenario
def recovery(rig: Rig) -> Iterator[Figure]:
    """From a reclaim to the program running again, with a small source and checkpoint."""
    server, work = rig.server(), rig.folder / "work"
    (work / "source").mkdir()
    (work / "source/input").write_text("input")
    script = (
        f"touch {work}/running-$COLAB_MCP_ATTEMPT; echo $COLAB_MCP_ATTEMPT > state; "
        f"until [ -e {work}/finish ]; do sleep 0.1; done; cp input model"
    )
    files = {"source": "source", "checkpoints": ["state"], "artifacts": ["model"]}
    job = submit(
        server, script, **files, output_dir="out", checkpoint_seconds=1, max_restarts=LOSSES
    )
    delays, state = [], work / "out/state"
    for attempt in range(1, LOSSES + 1):
        expected, again = f"{attempt}\n", work / f"running-{attempt + 1}"
        wait_until("it is saved", lambda it=expected: state.exists() and state.read_text() == it)
        rig.steer("reclaim", endpoint=assigned(rig)[0]["endpoint"])
        lost_at = time.time()
        wait_until("the program runs again", again.exists)
        delays.append(again.stat().st_mtime - lost_at - assigned(rig)[0]["boot_seconds"])
    yield median("loss to running again, beyond the boot", delays, None, 5.0)

    (work / "finish").touch()
    wait_until("the runtime is released", lambda: not assigned(rig))
    released = time.time() - (work / "out/model").stat().st_ctime
    status = server.call("colab_run_status", run_id=job, timeout=60).json
    check(status["status"] == "succeeded" and status["attempt"] == LOSSES + 1, str(status))
    yield Figure("last artifact to release", released, "ms", 1.5 * rig.round_trip, 2.0)


@scenario
def idle(rig: Rig) -> Iterator[Figure]:
    """The processor time that watching quiet jobs takes, the detached keepalive's included."""
    rig.environment["COLAB_MCP_MAX_RUNTIMES"] = str(IDLE_JOBS)
    rig.steer("configure", max_runtimes=IDLE_JOBS)
    server, jobs = rig.server(), []
    for _ in range(IDLE_JOBS):
        jobs.append(submit(server, "echo 1 | tee state; exec sleep 3600", checkpoints=["state"]))
        reply = server.call("colab_run_status", run_id=jobs[-1], until="1", timeout=120)
        check(reply.json["matched"], reply.text)
    time.sleep(10)
    ours = list({*server.processes(), *keepalives(rig)})
    check(len(ours) == 3, f"expected a supervisor, a worker and a keepalive: {ours}")
    before = cpu_seconds(ours)
    time.sleep(WATCHED_SECONDS)
    spent = (cpu_seconds(ours) - before) / WATCHED_SECONDS
    rows = server.call("colab_run_status", run_ids=jobs).json["runs"]
    check([row["status"] for row in rows] == ["running"] * IDLE_JOBS, str(rows))
    note = "10 ms is 1% of a core"
    yield Figure(f"processor time a second, {IDLE_JOBS} idle jobs", spent, "ms", None, 0.01, note)


def keepalives(rig: Rig) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if process.info["cmdline"][1:] == ["keepalive"]
        and process.environ().get(janitor.OWNER) == str(rig.folder)
    ]


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
