"""Metrics and alerts: a long curve, how soon a fault is told, and what sampling costs."""

import time
from collections.abc import Iterator

import psutil

from ..figures import MIB, Figure, median
from ..rig import Rig
from ..server import check, peak_bytes
from . import scenario

POINTS = 1_000_000
FAULTS = 5
# Sampling reaches its usual pace after the first minute.
SETTLING_SECONDS, WATCHED_SECONDS = 62, 60


@scenario
def million_points(rig: Rig) -> Iterator[Figure]:
    """A summary and a picture of one long series, each time from a new server."""
    rig.steer("set_link", round_trip=0, megabits=None)
    server = rig.warm_server()
    lines = (
        f"(f'step {{n}} loss {{1 + 1000 / n + n % 7 / 50:.5f}}\\n' for n in range(1, {POINTS + 1}))"
    )
    argv = ["python", "-c", f"import sys; sys.stdout.write(''.join({lines}))"]
    run = server.call("colab_run_command", argv=argv, timeout=300).json["run_id"]
    yield Figure(
        "the worker's peak as they come", peak_bytes(server.worker_pid()), "MiB", None, 100 * MIB
    )
    server.call("colab_stop")
    seconds, peaks = [], []
    for _ in range(5):
        server = rig.server()
        began = time.perf_counter()
        reply = server.call("colab_run_metrics", run_id=run)
        seconds.append(time.perf_counter() - began)
        peaks.append(peak_bytes(server.worker_pid()))
        check(reply.json["runs"][0]["metrics"]["loss"]["count"] == POINTS, reply.text)
        check(any(block["type"] == "image" for block in reply.result["content"]), "no picture")
        server.close()
    yield median("a summary and a picture of a million points", seconds, None, 0.3)
    yield Figure("the worker's peak", max(peaks), "MiB", None, 100 * MIB)


@scenario
def alerts(rig: Rig) -> Iterator[Figure]:
    """From a fault's evidence on the runtime to the end of the caller's wait."""
    stall_seconds = 70  # Past the first minute, when samples are furthest apart.
    rig.environment["COLAB_MCP_STALL_MINUTES"] = str(stall_seconds / 60)
    server, mark = rig.warm_server(), rig.folder / "evidence"
    touch = f"open({str(mark)!r}, 'w').close()"
    healthy = "for n in range(1, 30): print(f'step {n} loss {1 / n}'); time.sleep(0.1)"

    def delay(kind: str, fault: str) -> float:
        code = f"import time\n{healthy}\n{touch}\n{fault}\ntime.sleep(600)"
        reply = server.call("colab_run_command", argv=["python", "-c", code], timeout=200)
        seconds = time.time() - mark.stat().st_mtime
        check([alert["kind"] for alert in reply.json["alerts"]] == [kind], reply.text)
        server.call("colab_run_cancel", run_id=reply.json["run_id"])
        return seconds

    delays = [delay("nan", "print('step 30 loss nan')") for _ in range(FAULTS)]
    yield median("a NaN loss to the reply", delays, None, 10.0)
    late = delay("stalled", "") - stall_seconds
    yield Figure("the end of STALL_MINUTES to the reply, with stacks", late, "s", None, 10.0)


@scenario
def sampling(rig: Rig) -> Iterator[Figure]:
    """The processor time of a silent process's keeper and of all that it starts, on a GPU."""
    server = rig.warm_server()
    run = server.call("colab_process_start", argv=["sleep", "600"]).json
    keeper = psutil.Process(run["pid"]).parent()
    assert keeper

    def spent() -> float:
        family = [keeper, *keeper.children(recursive=True)]
        return sum(sum(process.cpu_times()[:4]) for process in family)

    time.sleep(SETTLING_SECONDS)
    before = spent()
    time.sleep(WATCHED_SECONDS)
    share = (spent() - before) / WATCHED_SECONDS
    status = server.call("colab_run_status", run_id=run["process_id"])
    check("gpu_percent" in status.json["resources"], status.text)
    note = "10 ms is 1% of a core"
    yield Figure("processor time a second, sampling one run", share, "ms", None, 0.01, note)
