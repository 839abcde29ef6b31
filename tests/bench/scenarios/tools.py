"""Every warm small call, at the median and the 99th percentile.

The tools that are not here wait for a machine or a kernel to start or end: `colab_start`,
`colab_stop`, `colab_job_start`, the pause and resume of a notebook, and a kernel's restart.
"""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import notebooks
from ..figures import MARGIN, PROCESS_MARGIN, Figure, median, percentile_99
from ..rig import Rig
from ..server import PATIENCE_SECONDS, Reply, Server, check
from . import scenario

IN_FLIGHT = 50
SLEEPER = ["sh", "-c", "echo ready; exec sleep 3600"]

Arguments = dict[str, Any]


@dataclass
class Call:
    tool: str
    # What the reply must say, or it has not done the work.
    shows: str
    # As a function it prepares each sample, outside the timing.
    arguments: Arguments | Callable[[], Arguments] = field(default_factory=dict)
    about: str = ""
    # The exchanges that the work needs one after another.
    trips: int = 1
    margin: float = MARGIN

    @property
    def name(self) -> str:
        return f"{self.tool} {self.about}".strip()

    def prepare(self) -> Arguments:
        return self.arguments() if callable(self.arguments) else self.arguments

    def seconds(self, reply: Reply) -> float:
        said = "".join(block.get("text", "") for block in reply.result["content"])
        check(self.shows in said, f"{self.name} does not say {self.shows}: {said}")
        return reply.seconds


def measure(rig: Rig, server: Server, call: Call) -> Iterator[Figure]:
    timings = [
        call.seconds(server.call(call.tool, **call.prepare())) for _ in range(1 + 5 * rig.samples)
    ]
    del timings[0]  # It is not warm.
    limit = call.trips * rig.round_trip
    yield median(call.name, timings, limit, limit + call.margin)
    yield percentile_99(call.name, timings, limit, limit + 2 * call.margin)


def start_sleeper(server: Server) -> Arguments:
    process = {"process_id": server.call("colab_process_start", argv=SLEEPER).json["process_id"]}
    server.call("colab_process_output", **process, until="ready", timeout=PATIENCE_SECONDS)
    return process


def commonest(server: Server) -> list[Call]:
    return [
        Call("colab_execute", '"text/plain":"2"', {"code": "1+1"}, "of 1+1"),
        Call("colab_run_command", '"exit_code":0', {"argv": ["true"]}, margin=PROCESS_MARGIN),
        Call("colab_process_status", '"running"', start_sleeper(server)),
    ]


@scenario
def common(rig: Rig) -> Iterator[Figure]:
    """A cell, a command and a process's status."""
    server = rig.warm_server()
    for call in commonest(server):
        yield from measure(rig, server, call)


@scenario
def in_flight(rig: Rig) -> Iterator[Figure]:
    """The same, sent 50 at once. A kernel takes its cells one at a time."""
    server = rig.warm_server()
    for call in commonest(server):
        timings: list[float] = []
        for _ in range(max(rig.samples // 5, 1)):
            sent = [server.start(call.tool, **call.prepare()) for _ in range(IN_FLIGHT)]
            replies = [answer.result(PATIENCE_SECONDS) for answer in sent]
            timings += map(call.seconds, replies)
            time.sleep(0.2 + rig.round_trip)
        name = f"{IN_FLIGHT} of {call.name}"
        yield median(name, timings, rig.round_trip)
        yield percentile_99(name, timings, rig.round_trip)


@scenario
def on_runs(rig: Rig) -> Iterator[Figure]:
    """Reading, starting and ending processes and cells."""
    server = rig.warm_server()
    process, started = start_sleeper(server), []
    run = {"run_id": process["process_id"]}

    def start_cell() -> Arguments:
        mark = rig.folder / "running"
        code = f"open({str(mark)!r}, 'w').close(); import time; time.sleep(3600)"
        cell = server.call("colab_execute", code=code, timeout=0.1).json["run_id"]
        while not mark.exists():
            time.sleep(0.005)
        mark.unlink()
        return {"run_id": cell}

    def next_started() -> Arguments:
        if not started:
            started.extend(start_sleepers(server, 10))
        return started.pop()

    for call in (
        Call("colab_process_output", "ready", process),
        Call("colab_process_list", '"running"'),
        Call("colab_run_status", '"running"', run, "of a run"),
        Call("colab_run_output", "ready", run),
        Call("colab_process_start", "process_id", {"argv": ["sleep", "1"]}, margin=PROCESS_MARGIN),
        Call("colab_process_signal", '"exit_code":-15', next_started),
        Call("colab_run_cancel", '"cancelled"', start_cell, "of a cell"),
    ):
        yield from measure(rig, server, call)


def start_sleepers(server: Server, count: int) -> list[Arguments]:
    sent = [server.start("colab_process_start", argv=["sleep", "3600"]) for _ in range(count)]
    return [{"process_id": it.result(PATIENCE_SECONDS).json["process_id"]} for it in sent]


@scenario
def on_kernels(rig: Rig) -> Iterator[Figure]:
    """Questions to a machine and its kernel, and the least notebook and loop."""
    server, names = rig.warm_server(), map(str, itertools.count())
    server.call("colab_execute", code="large = [0] * 10**7")
    notebook = notebooks.write(rig, ["1+1"]).name
    loop = {"loop_code": "i", "n_iterations": 1, "batch_size": 1}
    for call in (
        Call("colab_inspect", '"packages"', margin=PROCESS_MARGIN),  # It runs `nvidia-smi`.
        Call("colab_kernel", '"idle"', {"action": "list"}, "list"),
        Call("colab_kernel", "10000000", {"action": "variables"}, "variables"),
        Call("colab_notebook_run", '"outputs_saved":true', {"path": notebook}, "of a cell"),
        Call("colab_execute_notebook", '"succeeded"', {"source": notebook, "output": "copy.ipynb"}),
        Call("colab_run_chunked", '"completed":1', lambda: loop | {"checkpoint_name": next(names)}),
    ):
        yield from measure(rig, server, call)


@scenario
def on_files(rig: Rig) -> Iterator[Figure]:
    """Looking at files, and moving a small one."""
    server, names = rig.warm_server(), map(str, itertools.count())
    work, content = rig.folder / "work", Path(rig.steer("vms")[-1]["content"])
    for file in (work / "project/train.py", content / "results/loss.txt"):
        file.parent.mkdir()
        file.write_text("loss 0.1")
    push = {"direction": "push", "local_folder": "project", "remote_folder": "project"}
    result = {"path": "results/loss.txt"}
    ended = {"process_id": server.call("colab_run_command", argv=["true"]).json["process_id"]}
    export = ended | {"remote_path": result["path"]}

    def edit() -> Arguments:
        (work / "project/train.py").write_text(next(names))
        return push

    def to_new_place(arguments: Arguments) -> Callable[[], Arguments]:
        return lambda: arguments | {"local_path": next(names)}

    download, stage = to_new_place(result | {"action": "download"}), ".colab-mcp-part-none"
    for call in (
        Call("colab_files", "loss.txt", {"action": "list", "path": "results"}, "list"),
        Call("colab_files", "loss 0.1", result | {"action": "read"}, "read"),
        Call("colab_transfer_cleanup", stage, {"staging_paths": [stage]}),
        Call("colab_workspace_sync", "project", push, "unchanged"),
        # What is there must be known before anything moves.
        Call("colab_workspace_sync", "train.py", edit, "of an edit", trips=2),
        Call("colab_files", "loss.txt", download, "download"),
        Call("colab_process_export", '"exported":true', to_new_place(export)),
        Call("colab_process_export_cleanup", "removed", to_new_place(export), trips=0),
    ):
        yield from measure(rig, server, call)


@scenario
def on_providers(rig: Rig) -> Iterator[Figure]:
    """Questions to the provider."""
    server = rig.warm_server()
    for call in (
        Call("colab_sessions", '"active":true'),
        Call("colab_capacity", "T4"),
        Call("colab_reconcile", '"errors":[]'),
        Call("colab_keepalive", '"refresh_succeeded":true'),
        # It is defined as two listings, one after the other, and then a lease.
        Call("colab_allocation_probe", "lease_token", {"interval": 0}, trips=3),
    ):
        yield from measure(rig, server, call)


@scenario
def at_home(rig: Rig) -> Iterator[Figure]:
    """The calls that need no link."""
    server, names = rig.warm_server(), map(str, itertools.count())
    notebook = {"path": notebooks.write(rig, ["1+1"]).name}
    ended = {"run_id": server.call("colab_execute", code="print('loss 0.1')").json["run_id"]}

    def edit() -> Arguments:
        return notebook | {"edits": [{"op": "replace", "cell": "c0", "source": next(names)}]}

    for call in (
        Call("colab_health", '"ready":true'),
        Call("colab_connector", "worker_pid"),
        Call("colab_paused_notebooks", ""),
        Call("colab_run_status", "loss 0.1", {}, "overview"),
        Call("colab_run_output", "loss 0.1", ended, "of an ended run"),
        Call("colab_notebook_read", "1+1", notebook),
        Call("colab_notebook_edit", "c0", edit),
        Call("colab_create_notebook", "notebook_path", lambda: {"path": f"{next(names)}.ipynb"}),
    ):
        call.trips = 0
        yield from measure(rig, server, call)
