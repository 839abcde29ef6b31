"""Cells and commands on a warm session."""

from collections.abc import Callable, Iterator

from ..figures import KB, MARGIN, MB, MIB, PROCESS_MARGIN, Figure, median
from ..rig import Rig
from ..server import Server, check, peak_bytes
from . import scenario


def cost(
    rig: Rig, name: str, call: Callable[[], float], margin: float = PROCESS_MARGIN
) -> Iterator[Figure]:
    """Calls back to back. The bytes include what goes on after the last answer."""
    before = rig.wire_bytes()
    timings = [call() for _ in range(rig.samples)]
    rig.settle()
    each = (rig.wire_bytes() - before) / rig.samples
    yield median(name, timings, rig.round_trip, rig.round_trip + margin)
    yield Figure(f"{name}, on the wire", each, "KB", None, 5 * KB, "mean, both ways")


def run_true(server: Server) -> float:
    reply = server.call("colab_run_command", argv=["true"])
    check(reply.json["exit_code"] == 0, reply.text)
    return reply.seconds


@scenario
def cell(rig: Rig) -> Iterator[Figure]:
    """`colab_execute` of `1+1`."""
    server = rig.warm_server()

    def add() -> float:
        reply = server.call("colab_execute", code="1+1")
        check(reply.json["outputs"][0]["data"]["text/plain"] == "2", reply.text)
        return reply.seconds

    yield from cost(rig, "1+1", add, MARGIN)
    yield Figure("resident with a session", server.resident_bytes(), "MiB")


@scenario
def command(rig: Rig) -> Iterator[Figure]:
    """`colab_run_command` of `true`, beside an idle and a busy kernel."""
    server = rig.warm_server()
    yield from cost(rig, "true", lambda: run_true(server))
    rig.occupy_kernel(server)
    yield from cost(rig, "true beside a busy kernel", lambda: run_true(server))


@scenario
def big_print(rig: Rig) -> Iterator[Figure]:
    """One `print` of 100 MB, until all of it is home."""
    server = rig.warm_server()
    worker, before = server.worker_pid(), rig.wire_bytes()
    # A million lines of 100 bytes. Random, so that compression cannot make it small.
    code = (
        "import base64, os\n"
        "lines = [base64.b64encode(os.urandom(75)).decode()[:99] for _ in range(999_999)]\n"
        "print('\\n'.join([*lines, ('the' + ' end').ljust(99, '.')]))"
    )
    transfer = 100 * MB / rig.bytes_per_second
    reply = server.call("colab_execute", code=code, timeout=120 + 4 * transfer)
    check("the end" in reply.text, f"the reply lacks the last line: {reply.text}")
    yield Figure("the reply", len(reply.line), "KB", None, 10 * KB, "the whole JSON-RPC line")

    # Stopping copies home whatever is not yet.
    stop = server.call("colab_stop", timeout=120 + 4 * transfer)
    kept = server.call("colab_run_output", run_id=reply.json["run_id"], tail=1)
    check("the end" in kept.text, f"the output was not kept: {kept.text}")
    yield Figure("the worker's peak", peak_bytes(worker), "MiB", None, 100 * MIB)
    note = (
        f"{(rig.wire_bytes() - before) / MB:.0f} MB crossed; the reply took {reply.seconds:.1f} s"
    )
    yield Figure("cell and stop", reply.seconds + stop.seconds, "s", transfer, None, note)
