"""Asks real py-spy for the stacks of real processes and cells."""

import asyncio
import hashlib
import os
import re
import shutil
import sys
import unittest
import zipfile
from pathlib import Path
from unittest import mock

from colab_mcp_agent.common.masking import Masker
from colab_mcp_agent.server import py_spy, stacks
from test_resend import cell
from test_sampling import SamplingCase

CHECKOUT = Path(__file__).resolve().parents[3]
PY_SPY = CHECKOUT / "target/python/colab/bin/py-spy"
DEADLOCK = """
import os, threading
def take_hunter22(lock):
    lock.acquire()
def stuck():
    lock = threading.Lock()
    lock.acquire()
    take_hunter22(lock)
"""
WORKERS = """
for _ in range(3):
    if os.fork() == 0:
        stuck()
threading.Thread(target=threading.Event().wait).start()
threading.Thread(target=stuck).start()
stuck()
"""


@unittest.skipUnless(sys.platform == "linux", "py-spy needs root on macOS")
class StacksTest(SamplingCase):
    async def asyncSetUp(self):
        await super().asyncSetUp()
        self.which = self.patch(mock.patch.object(py_spy, "shutil")).which
        self.which.return_value = str(PY_SPY)
        self.patch(mock.patch.object(py_spy, "DUMP_SECONDS", 100))

    async def stacks_with(self, pattern):
        """Asks until the program has got to where it sticks."""
        for _ in range(300):
            text = (await self.once("stacks", run="r", wait=1))["text"] or ""
            if py_spy.DENIED in text and "no Python" not in pattern:
                self.skipTest(py_spy.DENIED)
            if re.search(pattern, text):
                return text
            await asyncio.sleep(0.3)
        self.fail(text)

    async def test_stacks_are_merged_and_hold_no_idle_thread_argument_or_secret(self):
        await self.start("r", DEADLOCK + WORKERS, "--token=argument", secrets={"K": "hunter22"})
        frames = r"\n  take_\[secret\] \(<string>:\d+\)\n  stuck \(<string>:\d+\)"
        module = r"\n  <module> \(<string>:\d+\)\n"
        whole = (
            rf"^Process \d+, main thread:{frames}{module}"
            rf"Processes \d+, \d+, \d+, main thread:{frames}{module}"
            rf"Process \d+, another thread:{frames}$"
        )
        await self.stacks_with(whole)

    async def test_a_cells_stack_has_nothing_of_the_kernel(self):
        await self.provide_kernel("one")
        await self.once("submit_cells", **cell("r", DEADLOCK + "stuck()", wait=0))
        await self.stacks_with(
            r"^Process \d+, main thread:\n  take_hunter22 \(cell:\d\)\n  stuck \(cell:\d\)\n"
            r"  <[\w :]+> \(cell:\d\)$"
        )

    async def test_py_spy_is_installed_privately_and_only_with_its_pinned_hash(self):
        version = re.search(rb"py-spy==(\S+)", py_spy.PINS)[1].decode()
        pins = (CHECKOUT / "scripts/environments/colab.txt").read_text()
        self.assertIn(f"py-spy=={version}\n", pins)
        wheel = self.folder / f"py_spy-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            archive.write(PY_SPY, f"py_spy-{version}.data/scripts/py-spy")
            records = {
                "METADATA": f"Metadata-Version: 2.1\nName: py-spy\nVersion: {version}\n",
                "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
                "RECORD": "",
            }
            for name, text in records.items():
                archive.writestr(f"py_spy-{version}.dist-info/{name}", text)
        offline = {"PIP_NO_INDEX": "1", "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
        links = dict.fromkeys(["PIP_FIND_LINKS", "UV_FIND_LINKS"], str(self.folder))
        # Not every environment of the tests has pip.
        path = f"{CHECKOUT / 'target/python/uv/bin'}{os.pathsep}{os.environ['PATH']}"
        self.patch(mock.patch.dict(os.environ, PATH=path, **offline, **links))
        self.which.return_value = None
        await self.start("r", DEADLOCK + "stuck()")

        refusal = await self.stacks_with("^There are no stacks, as py-spy could not be installed: ")
        self.assertIn("hash", refusal.lower())
        digest = hashlib.sha256(wheel.read_bytes()).hexdigest()
        pins = f"py-spy=={version} --hash=sha256:{digest}".encode()
        self.patch(mock.patch.object(py_spy, "PINS", pins))
        await self.stacks_with("stuck")
        self.assertEqual(len(list(Path(self.allocation.folder).glob("*py-spy*"))), 1)

    async def test_a_denial_or_a_run_with_no_python_is_one_sentence(self):
        denying = self.folder / "py-spy"
        denying.write_text("#!/bin/sh\necho 'Permission Denied: Try running again' >&2; exit 1\n")
        denying.chmod(0o755)
        self.which.return_value = str(denying)
        sleep = shutil.which("sleep")
        await self.start("r", f"wait_for('go'); os.execv({sleep!r}, ['sleep', '600'])")
        await self.until(lambda: "pid" in self.run_named("r").state())
        text = (await self.once("stacks", run="r", wait=0))["text"]
        self.assertEqual(text, f"There are no stacks, as {py_spy.DENIED}.")
        (self.root / "go").touch()
        await self.stacks_with(r"^There are no stacks, as the run has no Python process\.$")


class SizeTest(unittest.TestCase):
    def test_many_deep_stacks_fit_and_the_main_threads_come_first(self):
        def thread(pid, name):
            frames = [{"name": "é" * 300, "filename": "a.py", "line": pid}] * 500
            first = {"name": f"{name}{pid}", "filename": "a.py", "line": 1}
            return {"thread_name": name, "frames": [first, *frames]}

        results = {pid: [thread(pid, "other"), thread(pid, "MainThread")] for pid in range(16)}
        text = stacks.describe(results, 3, Masker([]))
        self.assertLessEqual(len(text.encode()), 2500)
        self.assertTrue(text.startswith("Process 0, main thread:\n  MainThread0 (a.py:1)\n"))
        self.assertNotIn("other", text)
        self.assertRegex(text, r"\(\d+ more stacks and 3 more processes are not shown\)$")
