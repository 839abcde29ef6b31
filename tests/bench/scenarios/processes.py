"""Durable processes and their logs."""

import re
import time
from collections.abc import Iterator

from ..figures import MARGIN, MB, MIB, PROCESS_MARGIN, Figure, median
from ..rig import Rig, wait_until
from ..server import Server, check, peak_bytes
from . import scenario


def calls_on(rig: Rig, server: Server, beside: str) -> Iterator[Figure]:
    argv = ["sh", "-c", "echo ready; exec sleep 3600"]
    starts = [server.call("colab_process_start", argv=argv) for _ in range(rig.samples)]
    ids = [start.json["process_id"] for start in starts]
    statuses = [server.call("colab_process_status", process_id=one) for one in ids]
    check(all(reply.json["status"] == "running" for reply in statuses), "a process is not running")
    outputs = [server.call("colab_process_output", process_id=one) for one in ids]
    check(all(reply.json["data"] == "ready\n" for reply in outputs), "a process's output is wrong")
    for name, replies in (("start", starts), ("status", statuses), ("output", outputs)):
        timings = [reply.seconds for reply in replies]
        target = rig.round_trip + (PROCESS_MARGIN if name == "start" else MARGIN)
        yield median(f"process {name}{beside}", timings, rig.round_trip, target)


@scenario
def calls(rig: Rig) -> Iterator[Figure]:
    """Start, status and output of running processes, beside an idle and a busy kernel."""
    server = rig.warm_server()
    yield from calls_on(rig, server, "")
    rig.occupy_kernel(server)
    yield from calls_on(rig, server, " beside a busy kernel")


@scenario
def until(rig: Rig) -> Iterator[Figure]:
    """From a process printing a line to the end of the wait for it."""
    server = rig.warm_server()
    for name, chatter in (("a quiet log", "pass"), ("100 lines a second", "print('step')")):
        # The pause lets the wait begin first; the line carries the time at which it was written.
        code = (
            "import random, time\n"
            f"for _ in range({round(30 + 300 * rig.round_trip)} + random.randrange(100)):\n"
            f"    {chatter}; time.sleep(0.01)\n"
            "print(f'at {time.time()} now', flush=True)\n"
            "time.sleep(3600)"
        )
        delays = []
        for _ in range(rig.samples):
            started = server.call("colab_process_start", argv=["python", "-Sc", code]).json
            reply = server.call(
                "colab_process_output", process_id=started["process_id"], until="now", timeout=30
            )
            check(reply.json["matched"], reply.text)
            delays.append(reply.arrived - float(re.findall(r"at (\S+) now", reply.json["data"])[0]))
        yield median(f"matching line to reply, {name}", delays, rig.round_trip / 2, rig.round_trip)


@scenario
def many_logs(rig: Rig) -> Iterator[Figure]:
    """200 processes at once write 1 GB, which is copied home unasked."""
    count, size = 200, 5_000_000
    server = rig.warm_server()
    worker, started = server.worker_pid(), time.perf_counter()
    # Random, so that compression cannot make it small.
    script = f"base64 < /dev/urandom | head -c {size - 8}; echo the end; exec sleep 3600"
    ids = [
        server.call("colab_process_start", argv=["sh", "-c", script]).json["process_id"]
        for _ in range(count)
    ]
    transfer = count * size / rig.bytes_per_second

    seen = [rig.wire_bytes()]

    def quiet() -> bool:
        time.sleep(1)
        seen.append(rig.wire_bytes())
        return len(seen) > 3 and seen[-1] - seen[-4] < 0.01 * rig.bytes_per_second

    wait_until("the link is quiet", quiet, 120 + 4 * transfer)
    seconds = time.perf_counter() - started - 3

    # With the runtime gone, only what had been copied can be read.
    rig.steer("reclaim", endpoint=rig.steer("vms")[0]["endpoint"])
    for process in ids:
        end = server.call("colab_process_output", process_id=process, offset=size - 8)
        check(end.json["data"] == "the end\n", f"a log did not come home: {end.text}")
    yield Figure("the worker's peak", peak_bytes(worker), "MiB", None, 100 * MIB)
    note = f"to within 1 s; {seen[-1] / MB:.0f} MB crossed"
    yield Figure("until all logs are home", seconds, "s", transfer, None, note)
