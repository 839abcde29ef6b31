"""Sends every operation of the agent twice, as a worker does when an answer is lost.

Keepers, kernels and processes are real. Each `op_NAME` needs a `test_op_NAME` here.
"""

import asyncio
import gzip
import hashlib
import json
import os
import re
import sys
import tempfile
import time
import unittest
import uuid
import zlib
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, Popen
from unittest import mock

import psutil
from colab_mcp_agent.common import disk
from colab_mcp_agent.common.allocation import Allocation
from colab_mcp_agent.common.refusal import RefusalError
from colab_mcp_agent.common.run import Run
from colab_mcp_agent.files import bounds, peers, unsaved
from colab_mcp_agent.server import background, kernels, operations, py_spy

FINGERPRINT = "fingerprint"
STAGE = ".colab-mcp-part-0"
EVERYTHING = [[".*", True]]
FOLDER = {"folder": "/content", "follows_links": False}
WALK = {**FOLDER, "rules": EVERYTHING, "image_folders": []}
NO_SET = {"home": None, "patterns": [], "run": None}
PAGE = {"id": "s", "offset": 0, "length": 10_000}
POLL = {
    "cursor": {"data": 0, "events": 0, "text": 0, "samples": 0},
    "revision": 0,
    "wait": 100,
    "linger": 100,
    "cues": [],
    "budget": 65536,
    "fence": False,
}
APPEND = "open('count', 'a').write('x'); print('done')"
# Binary files, since Python 3.9 imports a module to open its first text file, and a handler that
# interrupts that import fails. Short sleeps, since a signal just before a sleep does not end it.
COUNT_INTERRUPTS = """
import signal, time
signal.signal(signal.SIGINT, lambda *_: open('count', 'ab').write(b'x'))
open('ready', 'wb').close()
for _ in range(4000): time.sleep(0.05)
"""


def packed(value):
    return gzip.compress(disk.encode(value))


def submission(run, work, **poll):
    work = {**work, "cwd": "/content", "output_limit": 10**9}
    return {"work": work, "poll": {**POLL, "run": run, **poll}, "copied_runs": []}


def process(run, code, **poll):
    argv = [sys.executable, "-S", "-c", code]
    return submission(run, {"argv": argv, "environment": {}, "script": None}, **poll)


def cell(run, code, **poll):
    work = {"kernel": "k", "cells": [code], "stop_on_error": True, "may_raise": [], "title": run}
    return submission(run, work, **poll)


class CoverageTest(unittest.TestCase):
    def test_every_operation_has_a_case(self):
        sources = [path.read_text() for path in Path(operations.__file__).parents[1].rglob("*.py")]
        defined = set(re.findall(r"def (op_\w+)", "".join(sources)))
        covered = {name[len("test_") :] for name in dir(ResendTest) if name.startswith("test_op_")}
        self.assertEqual(covered, defined)


class AgentCase(unittest.IsolatedAsyncioTestCase):
    """Drives a real agent. Other files' tests build on this too."""

    async def asyncSetUp(self):
        asyncio.get_running_loop().set_debug(False)
        self.folder = self.enter_temporary_folder()
        self.root = self.folder / "root"
        self.allocation = Allocation(str(self.folder / "private"))
        self.patch(mock.patch.dict(os.environ, COLAB_MCP_ROOT=str(self.root)))
        self.allocation.claim(FINGERPRINT, None)
        (self.root / "model").write_text("weights")
        # A kernel's connection file is looked for beside the control kernel's.
        control_file = str(self.folder / "control.json")
        self.patch(mock.patch.object(kernels, "get_connection_file", lambda: control_file))
        self.patch(mock.patch.object(operations.pages.memory, "warning", lambda: None))
        self.others = set(psutil.Process().children(recursive=True))
        self.agent = operations.Operations(self.allocation)
        self.sent_twice = set()

    async def asyncTearDown(self):
        await self.send(self.request("leave"))
        started = set(psutil.Process().children(recursive=True)) - self.others
        for child in started:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        await self.until(lambda: not any(map(operations.descendants.is_alive, started)))
        self.agent._fork_server._requests.close()

    def enter_temporary_folder(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        return Path(folder.name).resolve()

    def patch(self, patcher):
        self.addCleanup(patcher.stop)
        return patcher.start()

    def request(self, operation, **arguments):
        guard = {"fingerprint": FINGERPRINT}
        return {"operation": operation, "call": uuid.uuid4().hex, "arguments": arguments, **guard}

    async def send(self, request, *buffers):
        try:
            body, content = await self.agent.perform(request, list(buffers))
        except RefusalError as refusal:
            return {"error": refusal.body}
        content = [gzip.decompress(it) if it.startswith(b"\x1f\x8b") else it for it in content]
        if body["result"].get("deflated"):
            content = [zlib.decompress(content[0])]
        return json.loads(disk.encode(body)) | {"content": content}

    async def once(self, operation, *buffers, **arguments):
        answer = await self.send(self.request(operation, **arguments), *buffers)
        self.assertNotIn("error", answer)
        return answer["result"]

    async def twice(self, operation, *buffers, between=None, error=None, live=(), **arguments):
        """Returns the answer. `between` runs before the resend; `live` fields are measurements."""
        request = self.request(operation, **arguments)
        first = await self.send(request, *buffers)
        self.assertEqual(first.get("error", {}).get("code"), error, first)
        if between:
            await between()
        effect = self.effect()
        second = await self.send(request, *buffers)
        for name in live:
            del first["result"][name], second["result"][name]
        self.assertEqual(second, first)
        self.assertEqual(self.effect(), effect)
        self.sent_twice.add(operation)
        return first

    def effect(self):
        """The user's files, and which runs, orders and kernels there are."""
        files = {path: path.lstat() for path in self.root.rglob("*")}
        # Taking a lock changes the time of its empty file.
        stamps = {
            path: (it.st_ino, it.st_size, it.st_size and it.st_mtime_ns)
            for path, it in files.items()
        }
        runs = Path(self.allocation.path("runs"))
        orders = sorted(runs.glob("*/orders/*"))
        return stamps, disk.names(str(runs)), orders, kernels.ids(self.allocation)

    async def until(self, holds):
        deadline = time.monotonic() + 100
        while not holds():
            self.assertLess(time.monotonic(), deadline)
            await asyncio.sleep(0.01)

    def run_named(self, name):
        return Run(self.allocation.folder, name)

    async def start_process(self, name, code):
        await self.once("submit_process", **process(name, code, wait=0))
        await self.until((self.root / "ready").exists)

    async def start_kernel(self, kernel_id):
        file = kernels.connection_file(kernel_id)
        command = [sys.executable, "-m", "ipykernel_launcher", "-f", file]
        environment = {**os.environ, "IPYTHONDIR": str(self.folder / "ipython")}
        kernel = Popen(command, env=environment, stdout=DEVNULL, stderr=DEVNULL, cwd=self.root)
        self.addCleanup(kernel.wait)
        await self.until(lambda: kernels.connection_info(file))
        return kernel

    async def provide_kernel(self, kernel_id):
        kernel = await self.start_kernel(kernel_id)
        await self.once("adopt_kernel", kernel="k", kernel_id=kernel_id)
        await self.once("submit_cells", **cell(f"first-{kernel_id}", "kept = 1"))
        await self.until(lambda: not kernels.folder(self.allocation, "k").queued())
        return kernel


class ResendTest(AgentCase):
    async def asyncTearDown(self):
        await super().asyncTearDown()
        self.assertIn(self._testMethodName[len("test_op_") :], self.sent_twice)

    async def test_op_probe(self):
        self.assertIn("result", await self.twice("probe"))

    async def test_op_submit_process(self):
        answer = await self.twice("submit_process", **process("r", APPEND))
        self.assertEqual(answer["result"]["state"]["status"], "succeeded")
        self.assertEqual((self.root / "count").read_text(), "x")

    async def test_op_submit_cells(self):
        kernel = await self.provide_kernel("one")
        answer = await self.twice("submit_cells", **cell("r", APPEND))
        self.assertEqual(answer["result"]["state"]["status"], "succeeded")
        self.assertEqual((self.root / "count").read_text(), "x")

        async def replace_agent_and_kernel():
            self.agent._calls.clear()
            await self.provide_kernel("two")

        kernel.kill()
        kernel.wait()
        late = cell("late", APPEND)
        await self.twice(
            "submit_cells", between=replace_agent_and_kernel, error="kernel_restarted", **late
        )
        self.assertEqual((self.root / "count").read_text(), "x")

    async def test_op_adopt_kernel(self):
        record = {"name": "k", "kernel_id": "old", "dead": True}
        kernels.folder(self.allocation, "k").set_record(record)
        await self.start_kernel("new")
        answer = await self.twice("adopt_kernel", kernel="k", kernel_id="new")
        self.assertEqual(answer["result"], {"kernel_id": "new", "replaced": "old"})

    async def test_op_list_kernels(self):
        await self.provide_kernel("one")
        answer = await self.twice("list_kernels")
        self.assertEqual([it["kernel"] for it in answer["result"]["kernels"]], ["k"])

    async def test_op_query_namespace(self):
        await self.provide_kernel("one")
        answer = await self.twice("query_namespace", kernel="k", action="free_memory")
        self.assertEqual(answer["result"]["report"]["variables_cleared"], 1)

    async def test_op_interrupt_kernel(self):
        await self.provide_kernel("one")
        code = "open('ready', 'w').close(); import time; time.sleep(100)"
        await self.once("submit_cells", **cell("r", code, wait=0))
        await self.until((self.root / "ready").exists)
        answer = await self.twice("interrupt_kernel", kernel="k", id="interrupt")
        self.assertEqual(answer["result"]["run_id"], "r")

    async def test_op_answer_request(self):
        await self.provide_kernel("one")
        await self.once("submit_cells", **cell("r", "import time; time.sleep(100)", wait=0))
        await self.twice("answer_request", run="r", request=7, failure=None)
        order = disk.read(self.run_named("r").path("orders", "answer-7"))
        self.assertEqual(order, {"request": 7, "error": None})

    async def test_op_end_kernel(self):
        await self.provide_kernel("one")
        asked = {"kernel": "k", "id": "restart", "is_restart": True}
        await self.twice("end_kernel", between=lambda: self.provide_kernel("two"), **asked)
        answer = await self.once("submit_cells", **cell("after", "kept"))
        self.assertEqual(answer["state"]["status"], "succeeded")

    async def test_op_poll(self):
        await self.once("submit_process", **process("r", APPEND))
        self.assertIn(b"done", (await self.twice("poll", run="r", **POLL))["content"][0])
        fenced = await self.twice("poll", run="unsent", **{**POLL, "fence": True})
        self.assertEqual(fenced["result"]["state"]["cause"], "never_started")

    async def test_op_read_journal(self):
        await self.once("submit_process", **process("r", APPEND))
        answer = await self.twice("read_journal", run="r", file="text", offset=1, length=3)
        self.assertEqual(answer["content"], [b"one"])

    async def test_op_free_journal(self):
        await self.once("submit_process", **process("r", "print('x' * 99_999)", budget=10**6))
        text = Path(self.run_named("r").path("text"))
        await self.twice("free_journal", run="r", copied={**POLL["cursor"], "text": 50_000})
        self.assertEqual(text.read_bytes()[50_000:], b"x" * 49_999 + b"\n")
        await self.twice("free_journal", run="r", copied=None)
        self.assertFalse(text.exists())
        # The id is still taken.
        await self.once("submit_process", **process("r", APPEND))
        self.assertFalse((self.root / "count").exists())

    async def test_op_signal(self):
        await self.start_process("r", COUNT_INTERRUPTS)
        count = self.root / "count"

        async def is_handled():
            await self.until(lambda: count.exists() and count.read_text())

        await self.twice("signal", between=is_handled, run="r", id="1", signal="INT", grace=10)
        kill = {"run": "r", "id": "2", "signal": "KILL", "grace": 10}
        answer = await self.twice(
            "signal", between=lambda: self.once("poll", run="r", **POLL), **kill
        )
        self.assertEqual((answer["result"], count.read_text()), ({"status": "running"}, "x"))

    async def test_op_stacks(self):
        await self.start_process("r", COUNT_INTERRUPTS)
        self.patch(mock.patch.object(py_spy, "program", return_value="py-spy"))
        frames = ([{"name": f"f{it}", "filename": "a.py", "line": 1}] for it in range(2))
        self.patch(mock.patch.object(py_spy, "threads", lambda *_: [{"frames": next(frames)}]))
        await self.until(lambda: "pid" in self.run_named("r").state())
        answer = await self.twice("stacks", run="r", wait=0)
        self.assertIn("f0 (a.py:1)", answer["result"]["text"])

    async def test_op_leave(self):
        await self.start_process("r", COUNT_INTERRUPTS)
        await self.twice("leave", between=lambda: self.once("poll", run="r", **POLL))
        self.assertEqual(self.run_named("r").state()["status"], "cancelled")

    async def test_op_inspect(self):
        # The load changes every few seconds, unlike the rest of what is said about the CPU.
        self.patch(mock.patch.object(psutil, "getloadavg", lambda: (1.0, 1.0, 1.0)))
        live = ("memory", "disk", "processes", "warnings")
        answer = await self.twice("inspect", live=live, tools=["sh"], process_limit=1)
        self.assertIn("sh", answer["result"]["tools"])

    async def test_op_sync_ignores(self):
        (self.root / ".gitignore").write_text("*.log")
        answer = await self.twice("sync_ignores", walk=WALK)
        self.assertIn(b"*.log", answer["content"][0])

    async def test_op_sync_scan(self):
        limits = {"max_files": 10, "max_bytes": 1000, "enclose_bytes": 0, "empty_folders": True}
        answer = await self.twice("sync_scan", walk=WALK, page=PAGE, **limits)
        self.assertIn(b"model", answer["content"][0])

    async def test_op_sync_sign(self):
        answer = await self.twice("sync_sign", packed([["model", 4, 1]]), **FOLDER)
        self.assertTrue(answer["content"][0])

    async def test_op_sync_read(self):
        wanted = packed([["model", 0, 7]])
        answer = await self.twice("sync_read", wanted, least_savings=0.5, **FOLDER)
        self.assertEqual(answer["content"], [b"weights"])

    async def test_op_sync_look(self):
        push = {"round": {"folder": "/content", "stage": STAGE, "id": "1"}}
        answer = await self.twice("sync_look", packed(["model"]), live=["free_bytes"], **push)
        self.assertIn(hashlib.sha256(b"weights").hexdigest().encode(), answer["content"][0])

    async def test_op_sync_write(self):
        push = {"round": {"folder": "/content", "stage": STAGE, "id": "1"}}
        await self.once("sync_look", packed(["new"]), **push)
        item = ["new", 4, hashlib.sha256(b"abcd").hexdigest(), None, None, 0, None]
        for number, content in enumerate([b"ab", b"cd"]):
            frame = {"removals": [], "modes": [], "pieces": [[item, 2 * number, [[None, 2]]]]}
            asked = {"frame": number, "packed": False, "publish": number == 1, **push}
            await self.twice("sync_write", packed(frame), content, **asked)
        self.assertEqual((self.root / "new").read_text(), "abcd")

    async def test_op_sync_list(self):
        answer = await self.twice("sync_list", path="/content", offset=0, limit=10)
        self.assertEqual(answer["result"]["count"], 1)

    async def test_op_sync_part(self):
        answer = await self.twice("sync_part", path="model", offset=0, limit=10)
        self.assertEqual(answer["content"], [b"weights"])

    async def test_op_sync_discard(self):
        (self.root / STAGE).mkdir()
        answer = await self.twice("sync_discard", paths=[f"/content/{STAGE}"])
        self.assertEqual(answer["result"], {"present": [True]})

    async def test_op_sync_make_folder(self):
        await self.twice("sync_make_folder", path="a/b")
        self.assertTrue((self.root / "a/b").is_dir())

    def job(self):
        (self.root / "job").mkdir()
        (self.root / "job/last.pt").write_text("1")
        return {"folder": "job", "ours": "ours", "rules": EVERYTHING, "usual": None, "carried": []}

    async def test_op_sync_freeze(self):
        asked = {**self.job(), "program": "finished", "wait": 0, **NO_SET}
        self.assertTrue((await self.twice("sync_freeze", live=["age"], **asked))["result"]["id"])

    async def test_op_sync_free_copies(self):
        # Its thread would write in the scratch folder while that is being deleted.
        self.patch(mock.patch("colab_mcp_agent.files.checkpoints.Frozen.guard"))
        asked = {**self.job(), "program": "running", "wait": 100, **NO_SET}
        frozen = await self.once("sync_freeze", **asked)
        self.assertFalse((self.root / "ours/frozen/last.pt").is_symlink())
        await self.twice("sync_free_copies", ours="ours", home=frozen["id"])
        self.assertTrue((self.root / "ours/frozen/last.pt").is_symlink())

    async def test_op_sync_reset(self):
        async def restore_a_checkpoint():
            self.assertFalse((self.root / "job/last.pt").exists())
            (self.root / "job/last.pt").write_text("2")

        await self.twice("sync_reset", between=restore_a_checkpoint, **self.job())

    async def test_op_sync_restore(self):
        asked = {**self.job(), "times": {"last.pt": 10**18}, "links": {"best.pt": "last.pt"}}
        attributes = {"modes": {}, "folder_times": {}, "link_times": {}, "deleted": []}
        await self.twice("sync_restore", attributes=attributes, logs=[], **asked)
        self.assertEqual((self.root / "job/best.pt").stat().st_mtime_ns, 10**18)

    async def test_op_sync_link_data(self):
        self.patch(mock.patch.dict(os.environ, COLAB_MCP_STORE=str(self.folder / "store")))
        stored = self.folder / "store/data/set/rows"
        stored.parent.mkdir(parents=True)
        stored.write_text("1")
        asked = {"stored": "/store/data/set", "folder": "/content/job/data", "version": "v"}
        for files, is_linked in [(None, False), (1, True), (None, True)]:
            answer = await self.twice("sync_link_data", files=files, **asked)
            self.assertEqual(answer["result"], {"linked": is_linked})
        self.assertTrue((self.root / "job/data/rows").samefile(stored))
        answer = await self.twice("sync_link_data", files=2, **asked)
        self.assertEqual((answer["result"], stored.exists()), ({"linked": False}, False))

    async def test_op_sync_mark(self):
        answer = await self.twice("sync_mark", between=lambda: asyncio.sleep(0.05))
        self.assertGreaterEqual(answer["result"]["at"], (self.root / "model").stat().st_ctime_ns)

    async def test_op_sync_survey(self):
        asked = {"rules": EVERYTHING, "since": None, "image_folders": [], "page": PAGE}
        answer = await self.twice("sync_survey", packed({}), **asked)
        self.assertEqual(json.loads(answer["content"][0])["files"][0][:2], ["model", 7])

    async def test_op_sync_flush_drive(self):
        (self.root / "drive" / bounds.DRIVE_MARK).mkdir(parents=True)
        flush = f"import shutil; shutil.move({str(self.root / 'drive')!r}, {str(self.folder)!r})"
        self.patch(mock.patch.object(unsaved, "FLUSH_DRIVE", flush))
        await self.twice("sync_flush_drive")
        self.assertTrue((self.folder / "drive").exists())

    async def test_op_background(self):
        mark = {background.SERVER_MARK: f"test-{os.getpid()}"}
        self.patch(mock.patch.dict(os.environ, mark))
        busy = Popen([sys.executable, "-S", "-c", "while True: pass"])
        self.addCleanup(busy.wait)
        answer = await self.twice("background", seconds=1)
        self.assertIn(f"(pid {busy.pid})", answer["result"]["program"])

    def peer_process(self):
        """The real one needs aiortc, which the tests in `tests/tests/webrtc` install."""
        self.patch(mock.patch.object(peers.private_install, "library", return_value=None))
        started = self.patch(mock.patch.object(peers, "Process"))
        started.return_value.ask.side_effect = lambda *_: uuid.uuid4().hex
        started.return_value.end.return_value = "last words"
        return started, {"peer": "p", "stage": None, "fingerprint": FINGERPRINT}

    async def test_op_sync_peer_start(self):
        started, asked = self.peer_process()
        await self.twice("sync_peer_start", b"", **asked)
        self.assertEqual(started.call_count, 1)

    async def test_op_sync_peer_answer(self):
        await self.once("sync_peer_start", b"", **self.peer_process()[1])
        self.assertTrue(
            (await self.twice("sync_peer_answer", peer="p", usernames={}))["result"]["answers"]
        )

    async def test_op_sync_peer_stop(self):
        await self.once("sync_peer_start", b"", **self.peer_process()[1])
        answer = await self.twice("sync_peer_stop", peer="p")
        self.assertEqual(answer["result"], {"failure": "last words"})
