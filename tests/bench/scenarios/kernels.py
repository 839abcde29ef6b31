"""Loops in batches, and questions to a kernel."""

from collections.abc import Iterator

from ..client import check
from ..figures import Figure, median
from ..rig import Rig
from . import scenario


@scenario
def batches(rig: Rig) -> Iterator[Figure]:
    """`colab_run_chunked` of 100 batches that do nothing, each with its checkpoint."""
    server = rig.warm_server()

    def loop(name: int) -> float:
        arguments = {"loop_code": "i", "n_iterations": 100, "batch_size": 1}
        reply = server.call("colab_run_chunked", checkpoint_name=str(name), **arguments)
        check(reply.json["completed"] == 100, reply.text)
        return reply.seconds

    yield median("100 batches", [loop(name) for name in range(5)], rig.round_trip, 2.0)


@scenario
def variables(rig: Rig) -> Iterator[Figure]:
    """`colab_kernel` `variables`, with a list of ten million among them."""
    server = rig.warm_server()
    server.call("colab_execute", code="large = [0] * 10**7")

    def ask() -> float:
        reply = server.call("colab_kernel", action="variables")
        check(any(row["size"] == 10**7 for row in reply.json["variables"]), reply.text)
        return reply.seconds

    yield median("variables", [ask() for _ in range(rig.samples)], rig.round_trip, None)
