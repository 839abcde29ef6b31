"""What replacing the worker costs, and what the supervisor costs meanwhile."""

import fcntl
import filecmp
import json
import os
import shutil
import signal
import socket
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import psutil

from ..figures import MIB, Figure, median
from ..rig import CHECKOUT, SESSION, Rig, wait_until
from ..server import Reply, Server, check
from . import scenario

# The tests build in this copy too, so its target directory is usually warm.
COPY = CHECKOUT / "target/checkout-copy"
NOT_SOURCES = shutil.ignore_patterns(".*", "target", "__pycache__")


def sibling(rig: Rig, name: str) -> Path:
    binary = Path(rig.options.argv[0]).with_name(name)
    check(binary.is_file(), "this scenario needs a supervisor and its worker")
    return binary


def copy_sources(root: Path) -> None:
    def copy_if_changed(source: str, target: str) -> None:
        if not (os.path.exists(target) and filecmp.cmp(source, target, shallow=False)):
            shutil.copyfile(source, target)

    shutil.copytree(
        CHECKOUT, root, ignore=NOT_SOURCES, copy_function=copy_if_changed, dirs_exist_ok=True
    )


def server_in_checkout(rig: Rig) -> Server:
    """The pair under test, where cargo would have left it, so that reloads read the sources."""
    built = rig.folder / "checkout/target/release"
    copy_sources(rig.folder / "checkout")
    built.mkdir(parents=True)
    for name in ("colab-mcp", "colab-mcp-worker"):
        shutil.copy(sibling(rig, name), built)
    server = rig.server([str(built / "colab-mcp"), "serve"])
    server.request("tools/list", {})
    return server


def start_long_cell(rig: Rig, server: Server) -> Future[Reply]:
    """It sleeps, since on a real runtime it would not take this machine's cores."""
    server.call("colab_start", session=SESSION)
    server.call("colab_run_command", argv=["true"])
    mark = rig.folder / "started"
    code = f"import time\nopen({str(mark)!r}, 'w').close()\ntime.sleep(3600)"
    cell = server.start("colab_execute", code=code, timeout=3600)
    wait_until("the long cell starts", mark.exists)
    # Past the start of the detached keepalive.
    time.sleep(3)
    return cell


def reload(server: Server, *, built: bool = False) -> float:
    arguments = {"action": "reload", "timeout": 3600, "drain_timeout_seconds": 3600}
    reply = server.call("colab_connector", **arguments)
    check(reply.json["reloaded"] and reply.json["built"] == built, reply.text)
    return reply.seconds


def wait_for_drains(server: Server, left: int) -> None:
    def drained() -> bool:
        return len(server.call("colab_connector").json["draining_worker_pids"]) == left

    wait_until("the old workers have exited", drained)


@scenario
def unchanged(rig: Rig) -> Iterator[Figure]:
    """A reload with unchanged sources: alone, and beside a long cell."""
    server = server_in_checkout(rig)
    yield median("with no session", [reload(server) for _ in range(rig.samples)], None, 0.5)
    start_long_cell(rig, server)
    # Connect, open the WebSocket, hear from the agent.
    connect = 3 * rig.round_trip
    timings = [reload(server) for _ in range(rig.samples)]
    yield median("beside a long cell", timings, connect, 0.5 + connect)


@scenario
def under_load(rig: Rig) -> Iterator[Figure]:
    """Five reloads for each sample, under a stream of commands and a long cell."""
    server = server_in_checkout(rig)
    cell = start_long_cell(rig, server)
    supervisor, ledger = psutil.Process(server.process.pid), rig.folder / "ledger"
    timings: list[float] = []
    done = threading.Event()

    def command() -> None:
        argv = ["sh", "-c", 'echo "$1" >>"$0"', str(ledger), str(len(timings))]
        reply = server.call("colab_run_command", argv=argv)
        check(reply.json["exit_code"] == 0, reply.text)
        timings.append(reply.seconds)

    def stream() -> None:
        while not done.is_set():
            command()

    def footprint_after(reloads: int) -> tuple[int, int]:
        done.clear()
        with ThreadPoolExecutor(1) as pool:
            calls = pool.submit(stream)
            try:
                for _ in range(reloads):
                    reload(server)
            finally:
                done.set()
        calls.result()
        wait_for_drains(server, left=1)
        return supervisor.memory_info().rss, supervisor.num_fds()

    for _ in range(rig.samples):
        command()
    usual, quiet = statistics.median(timings), len(timings)
    reloads = 5 * rig.samples
    first = max(reloads // 10, 1)
    before, after = footprint_after(first), footprint_after(reloads - first)

    check(not cell.done(), "the long cell's call ended")
    ran = ledger.read_text().split()
    check(ran == [*map(str, range(len(timings)))], f"not each command ran once: {ran}")
    note = f"{len(timings) - quiet} calls over {reloads} reloads; none failed or ran twice"
    yield Figure("the longest delay of a call", max(timings[quiet:]) - usual, "ms", 0, 0.1, note)
    note = f"from reload {first} to {reloads}"
    yield Figure("the supervisor's growth", after[0] - before[0], "MiB", 0, MIB, note)
    yield Figure("its further descriptors", after[1] - before[1], "", 0, 0, note)


@scenario
def edit(rig: Rig) -> Iterator[Figure]:
    """From a one-line edit until it is live, with real cargo and a warm target directory."""
    sibling(rig, "colab-mcp-worker")
    for variable, folder in (("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")):
        rig.environment[variable] = os.environ.get(variable, str(Path.home() / folder))
    rig.environment |= {"CARGO_NET_OFFLINE": "true", "COLAB_MCP_HOT_RELOAD_ROOT": str(COPY)}

    def timings(file: str, text: str, shown: Callable[[], Reply]) -> Iterator[float]:
        source = (COPY / file).read_text()
        check(text in source, f"{file} no longer says `{text}`")
        for sample in range(min(rig.samples, 5)):
            edited = f"{text} (edit {sample})"
            (COPY / file).write_text(source.replace(text, edited))
            yield reload(server, built=True)
            check(edited in shown().line.decode(), "the edit is not live")

    def tool_list() -> Reply:
        return server.request("tools/list", {})

    def error() -> Reply:
        return server.start("no_such_tool").result()

    COPY.mkdir(parents=True, exist_ok=True)
    with COPY.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        copy_sources(COPY)
        server = rig.server()
        reload(server, built=True)
        tool = timings(
            "worker/src/tools/sessions/health.rs", "Whether the server is ready", tool_list
        )
        yield median("in a tool", [*tool], None, 10)
        base = timings("worker/crates/base/src/code.rs", "List the tools", error)
        yield median("in the crate that all others use", [*base], None, 10)


@scenario
def crash(rig: Rig) -> Iterator[Figure]:
    """From `kill -9` of the worker to the next answer."""
    server = rig.warm_server()

    def after_kill(tool: str, **arguments: str) -> float:
        worker = psutil.Process(server.worker_pid())
        start = time.perf_counter()
        worker.send_signal(signal.SIGKILL)
        server.call(tool, **arguments)
        return time.perf_counter() - start

    samples = range(rig.samples)
    yield median("to `colab_health`", [after_kill("colab_health") for _ in samples], None, 0.3)
    cells = [after_kill("colab_execute", code="0") for _ in samples]
    yield median("to a cell's result", cells, 3 * rig.round_trip)


@scenario
def relay(rig: Rig) -> Iterator[Figure]:
    """`colab_health` through the supervisor, less the same call straight to a worker."""
    path = rig.folder / "worker.sock"
    listener = socket.create_server(str(path), family=socket.AF_UNIX)
    listener.settimeout(60)
    pipe = subprocess.PIPE
    with (
        rig.log.open("ab") as log,
        subprocess.Popen(
            [sibling(rig, "colab-mcp-worker"), "worker", "--socket", path],
            env=rig.environment,
            stderr=log,
        ),
        listener,
        listener.accept()[0] as link,
        link.makefile("rwb") as direct,
        subprocess.Popen(
            rig.options.argv, env=rig.environment, stdin=pipe, stdout=pipe, stderr=log
        ) as relayed,
    ):
        # The worker's own hello is one that it agrees with.
        direct.write(direct.readline())
        ends = [(direct, direct), (relayed.stdin, relayed.stdout)]

        def ask(method: str, params: dict[str, object], number: int) -> Iterator[float]:
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            line = json.dumps(request).encode() + b"\n"
            for writer, reader in ends:
                assert writer
                assert reader
                start = time.perf_counter()
                writer.write(line)
                writer.flush()
                reply = Reply(reader.readline(), time.perf_counter() - start, time.time())
                check(reply.result, f"{method} gave an empty result")
                yield reply.seconds

        client = {"name": "colab-mcp-bench", "version": "1"}
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
        list(ask("initialize", hello, 0))
        # So that both workers do the same after each call.
        direct.write(b'{"jsonrpc":"2.0","id":"a","method":"supervisor/activate","params":{}}\n')
        direct.flush()
        direct.readline()
        health = {"name": "colab_health", "arguments": {}}
        pairs = [[*ask("tools/call", health, 1 + number)] for number in range(100 * rig.samples)]
        without, through = map(statistics.median, zip(*pairs, strict=True))
        note = f"{through * 1e3:.2f} ms against {without * 1e3:.2f} ms, medians of {len(pairs)}"
        yield Figure("added to a call", through - without, "ms", 0, 0.0002, note)


@scenario
def idle(rig: Rig) -> Iterator[Figure]:
    """How often the pair wakes when it has no session and no call."""
    server = server_in_checkout(rig)
    reload(server)
    wait_for_drains(server, left=0)
    yield Figure("wake-ups in 10 s", server.wake_ups(), "", 0, 0)
