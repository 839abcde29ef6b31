"""What a server costs before it has done anything, and what a new runtime costs."""

import subprocess
import time
from collections.abc import Iterator

from ..figures import MIB, Figure, median
from ..rig import SESSION, Rig
from ..server import check
from . import scenario


@scenario
def server(rig: Rig) -> Iterator[Figure]:
    """From the start of the process to the tool list, and memory when idle."""

    def time_true() -> float:
        start = time.perf_counter()
        subprocess.run(["true"], check=True)
        return time.perf_counter() - start

    def time_tool_list() -> float:
        server = rig.server()
        tools = server.request("tools/list", {})
        seconds = time.perf_counter() - server.started
        check(any(tool["name"] == "colab_execute" for tool in tools.result["tools"]), "no tools")
        server.close()
        return seconds

    floor = min(time_true() for _ in range(rig.samples))
    yield Figure("first start ever, to tool list", time_tool_list(), "ms", floor)
    timings = [time_tool_list() for _ in range(rig.samples)]
    yield median("process start to tool list", timings, floor, 0.030)

    idle = rig.server()
    idle.request("tools/list", {})
    rig.settle()
    note = f"{len(idle.processes())} processes"
    yield Figure("resident when idle", idle.resident_bytes(), "MiB", None, 30 * MIB, note)


@scenario
def rest(rig: Rig) -> Iterator[Figure]:
    """A server whose one session has worked and been stopped."""
    server = rig.warm_server()
    server.call("colab_stop")
    yield Figure("wake-ups in 10 s", server.wake_ups(), "", 0, 0)
    yield Figure("resident", server.resident_bytes(), "MiB", None, 30 * MIB)


@scenario
def runtime(rig: Rig) -> Iterator[Figure]:
    """`colab_start` by a new server, less the machine's own boot, and the first cell."""
    starts, cells = [], []
    for _ in range(min(rig.samples, 5)):
        server = rig.server()
        start = server.call("colab_start", session=SESSION)
        cell = server.call("colab_execute", code="6 * 7")
        check("42" in str(cell.json["outputs"]), cell.text)
        starts.append(start.seconds - rig.steer("vms")[-1]["boot_seconds"])
        cells.append(cell.seconds)
        server.call("colab_stop")
        server.close()
    # Connect, get a token, assign; connect, start a kernel, open its socket, hear from it.
    yield median("colab_start, beyond the boot", starts, 7 * rig.round_trip, 2.0)
    yield median("the first cell, straight after it", cells, rig.round_trip)
