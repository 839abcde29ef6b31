"""The usual size, then ten times that, on a link with no delay or limit to hide our own cost."""

import time
from collections.abc import Callable, Iterator

from .. import notebooks
from ..figures import MIB, Figure
from ..folders import each_way, write_tree
from ..rig import Rig
from ..server import PATIENCE_SECONDS, Server, check, peak_bytes
from . import scenario

# Ten times the size may take this many times as long.
LINEAR = 12
BOUND = 100 * MIB


def tenfold(
    server: Server, what: str, usual: int, work: Callable[[int], float]
) -> Iterator[Figure]:
    """`work` does so many of `what`, and says how long that took."""
    worker = server.worker_pid()
    (before, low), (after, high) = [(work(it), peak_bytes(worker)) for it in (usual, 10 * usual)]
    name = f"{10 * usual:,} {what}"
    note = f"{after:.3f} s, and {before:.3f} s for {usual:,}"
    yield Figure(name, after / before, "times", None, LINEAR, note)
    yield Figure(
        f"{name}: the worker's peak", high, "MiB", None, BOUND, f"from {low / MIB:.0f} MiB"
    )


def unlimited(rig: Rig) -> Server:
    rig.steer("set_link", round_trip=0, megabits=None)
    return rig.warm_server()


@scenario
def sessions(rig: Rig) -> Iterator[Figure]:
    """Sessions that are started, given a cell each, listed and stopped."""
    rig.steer("set_link", round_trip=0, megabits=None)
    rig.steer("configure", max_runtimes=20)
    server = rig.server()

    def work(count: int) -> float:
        names, began = [f"s{number}" for number in range(count)], time.perf_counter()
        for name in names:
            server.call("colab_start", session=name)
            cell = server.call("colab_execute", session=name, code="6 * 7")
            check(cell.json["outputs"][0]["data"]["text/plain"] == "42", cell.text)
        check(names[0] in server.call("colab_sessions").line.decode(), "a session is not listed")
        for name in names:
            server.call("colab_stop", session=name)
        return time.perf_counter() - began

    yield from tenfold(server, "sessions", 2, work)


@scenario
def runs(rig: Rig) -> Iterator[Figure]:
    """Cells and commands in turn on one session, then its lists of them."""
    server = unlimited(rig)

    def work(count: int) -> float:
        began = time.perf_counter()
        for number in range(count // 2):
            cell = server.call("colab_execute", code=f"print({number})")
            command = server.call("colab_run_command", argv=["echo", str(number)])
            said = (cell.json["outputs"][0]["text"], command.json["stdout"])
            check(said == (f"{number}\n",) * 2, f"{cell.text} {command.text}")
        server.call("colab_process_list")
        check(server.call("colab_run_status").json["total_runs"] >= count, "runs are missing")
        return time.perf_counter() - began

    yield from tenfold(server, "runs", 100, work)


@scenario
def files(rig: Rig) -> Iterator[Figure]:
    """Files of 4 KB, each way."""
    rig.steer("set_link", round_trip=0, megabits=None)
    for folders in each_way(rig):

        def work(count: int, folders=folders) -> float:
            folders.use(str(count))
            write_tree(folders.source, count, 4000)
            return folders.sync().seconds

        work(100)  # The first transfer also opens a socket.
        yield from tenfold(folders.server, f"files to {folders.direction}", 1000, work)


@scenario
def output(rig: Rig) -> Iterator[Figure]:
    """Lines that are printed and searched, and displays that are read page by page."""
    server = unlimited(rig)

    def printing(lines: int) -> float:
        argv = ["seq", "-f", "step %080.0f", str(lines)]
        done = server.call("colab_run_command", argv=argv, timeout=600)
        found = server.call("colab_run_output", run_id=done.json["run_id"], search=f"0{lines}$")
        check(len(found.json["matches"]) == 1, found.text)
        return done.seconds + found.seconds

    def paging(displays: int) -> float:
        code = f"for n in range({displays}): display({{'text/plain': f'row {{n}}'}}, raw=True)"
        run = server.call("colab_execute", code=code, timeout=600).json["run_id"]
        seconds, rows, page = 0.0, [], {"eof": False, "next_offset": 0}
        while not page["eof"]:
            reply = server.call("colab_run_output", run_id=run, offset=page["next_offset"])
            seconds, page = seconds + reply.seconds, reply.json
            rows += page["text"].splitlines()
        check(rows == [f"row {n}" for n in range(displays)], "the pages lack a display")
        return seconds

    printing(10_000)  # The first large output also opens a socket.
    yield from tenfold(server, "lines", 100_000, printing)
    yield from tenfold(server, "displays to page through", 10_000, paging)


@scenario
def cells(rig: Rig) -> Iterator[Figure]:
    """A notebook's cells, until their outputs are in its file."""
    server = unlimited(rig)

    def work(count: int) -> float:
        path = notebooks.write(rig, [f"print({index})" for index in range(count)])
        reply = server.call("colab_notebook_run", path=str(path), timeout=10 * PATIENCE_SECONDS)
        check(notebooks.printed(path) == [f"{index}\n" for index in range(count)], reply.text)
        return reply.seconds

    work(1)  # This starts the notebook's kernel.
    yield from tenfold(server, "cells", 100, work)
