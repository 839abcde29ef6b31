"""Samples real processes and cells, through the agent and its keepers."""

import base64
import json
import os
import struct
import sys
from pathlib import Path
from unittest import mock

import event_writer
import psutil
from colab_mcp_agent.common import descendants
from colab_mcp_agent.server import background
from test_resend import POLL, AgentCase, cell, process

TESTS = Path(__file__).resolve().parent
NVIDIA_SMI = TESTS.parents[2] / "tests/standin/image/nvidia_smi.py"
PRELUDE = f"""
import os, sys, time
sys.path[:0] = {[str(TESTS), str(TESTS.parent)]!r}
from event_writer import log, scalar
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.1)
"""


class SamplingCase(AgentCase):
    def samples(self, name):
        path = Path(self.run_named(name).path("samples"))
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
        return [json.loads(line) for line in lines]

    def usages(self, name):
        return [sample["usage"] for sample in self.samples(name) if "usage" in sample]

    def series(self, name):
        series = {}
        for sample in self.samples(name):
            for it in sample.get("scalars", []):
                points = struct.iter_unpack("<qd", base64.b64decode(it["points"]))
                series.setdefault((it["folder"], it["name"]), []).extend(points)
        return series

    async def start(self, name, code, *arguments, secrets=None):
        asked = process(name, PRELUDE + code, wait=0)
        asked["work"]["argv"] += arguments
        request = {**self.request("submit_process", **asked), "secrets": secrets or {}}
        self.assertNotIn("error", await self.send(request))

    async def ended(self, name):
        await self.until(lambda: not self.run_named(name).is_unfinished())
        return self.run_named(name).state()["status"]

    async def run_cell(self, name, code):
        await self.once("submit_cells", **cell(name, code, wait=0))
        self.assertEqual(await self.ended(name), "succeeded")


class ProcessTest(SamplingCase):
    async def test_a_process_has_its_usage_and_only_its_own_scalars(self):
        event_writer.log(self.root / "runs/old", "loss", 1, 9)
        elsewhere = self.folder / "elsewhere"
        code = """
print("hello")
weights = b"x" * (200 << 20)
workers = [os.fork() or (wait_for("end"), os._exit(0)) for _ in range(3)]
log("runs/new", "loss", 1, 0.5)
log(sys.argv[1].partition("=")[2], "key-hunter22", 2, 0.25)
held = open(os.path.join(os.path.dirname(os.getcwd()), "events.out.tfevents.1.host"), "wb", 0)
held.write(scalar("held", 3, 1))
open("ready", "w").close()
while not os.path.exists("end"): pass
log("runs/new", "loss", 2, float("inf"))
print("bye")
"""
        await self.start("r", code, f"--logdir={elsewhere}", secrets={"KEY": "hunter22"})
        await self.until((self.root / "ready").exists)
        event_writer.log(self.root / "runs/concurrent", "loss", 1, 9)
        # The second sample from now was begun after all of that.
        count = len(self.usages("r"))
        await self.until(lambda: len(self.usages("r")) >= count + 2 and len(self.series("r")) >= 3)
        await self.until(lambda: any(it["cpu_percent"] for it in self.usages("r")))
        usage = self.usages("r")[-1]
        (self.root / "end").touch()
        self.assertEqual(await self.ended("r"), "succeeded")

        self.assertTrue(200 << 20 < usage["memory_bytes"] < 300 << 20, usage)
        self.assertLess(usage["memory_bytes"], usage["memory_total_bytes"])
        self.assertLess(usage["disk_free_bytes"], usage["disk_total_bytes"])
        expected = {
            ("runs/new", "loss"): [(1, 0.5), (2, float("inf"))],
            (str(elsewhere), "key-[secret]"): [(2, 0.25)],
            (str(self.folder), "held"): [(3, 1)],
        }
        self.assertEqual(self.series("r"), expected)
        samples = self.samples("r")
        sizes = [sample["text"] for sample in samples]
        self.assertEqual((sizes, sizes[-1]), (sorted(sizes), len("hello\nbye\n")))
        self.assertLessEqual(samples[-1]["output_at"], samples[-1]["time"])
        page = await self.once("poll", run="r", **POLL)
        size = os.path.getsize(self.run_named("r").path("samples"))
        self.assertEqual(page["sizes"]["samples"], size)

    async def test_a_short_run_keeps_its_scalars_and_otherwise_has_no_samples(self):
        await self.start("logs", "log('a/b', 'loss', 1, 0.5)")
        await self.ended("logs")
        self.assertEqual(self.series("logs"), {("a/b", "loss"): [(1, 0.5)]})
        await self.start("plain", "print(1); open('file', 'w').write('x')")
        await self.ended("plain")
        # A loaded machine can make any run last long enough for its usage to be sampled.
        self.assertTrue(self.usages("plain") or not self.samples("plain"))
        self.assertEqual(self.series("plain"), {})

    async def test_a_cell_has_only_the_new_part_of_a_log_and_an_idle_one_is_quiet(self):
        await self.provide_kernel("one")
        csv = "open('metrics.csv', 'a').write"
        await self.run_cell("a", PRELUDE + f"log('tb', 'x', 1, 1); {csv}('acc,step\\n0.5,1\\n')")
        await self.run_cell("b", f"log('tb', 'x', 2, 2); {csv}('0.75,2\\n')")
        await self.run_cell("c", "os.mkdir('../in'); os.chdir('../in'); log('tb', 'y', 3, 3)")
        self.assertEqual(self.series("a"), {("tb", "x"): [(1, 1)], (".", "acc"): [(1, 0.5)]})
        self.assertEqual(self.series("b"), {("tb", "x"): [(2, 2)], (".", "acc"): [(2, 0.75)]})
        self.assertEqual(self.series("c"), {(str(self.folder / "in/tb"), "y"): [(3, 3)]})
        await self.once("submit_cells", **cell("idle", "time.sleep(600)", wait=0))
        await self.until(lambda: any(it["quiet_seconds"] for it in self.usages("idle")))
        self.assertGreater(self.usages("idle")[-1]["memory_bytes"], 10 << 20)
        self.assertEqual(self.series("idle"), {})


class GpuTest(SamplingCase):
    async def asyncSetUp(self):
        # Keepers get their environment from the agent, so the programs' folder is named first.
        programs = self.enter_temporary_folder()
        program = programs / "nvidia-smi"
        program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{NVIDIA_SMI}" T4 15360 "$@"\n')
        program.chmod(0o755)
        self.percent = programs / ".gpu-percent"
        self.percent.write_text("80")
        path = f"{programs}{os.pathsep}{os.environ['PATH']}"
        mark = {background.SERVER_MARK: f"test-{os.getpid()}"}
        self.patch(mock.patch.dict(os.environ, PATH=path, HOME=str(programs), **mark))
        os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        await super().asyncSetUp()

    def helpers(self):
        found = []
        for child in psutil.Process().children(recursive=True):
            try:
                if str(NVIDIA_SMI) in child.cmdline():
                    found.append(child)
            except psutil.Error:
                continue
        return found

    async def until_percent(self, percent):
        def has_it():
            return any(gpu["percent"] == percent for it in self.usages("r") for gpu in it["gpus"])

        await self.until(has_it)

    async def test_nvidia_smi_is_no_part_of_the_run_and_ends_with_it_even_if_it_hangs(self):
        code = "import signal; signal.signal(signal.SIGINT, lambda *_: open('got', 'wb').close())"
        await self.start("r", code + "; open('ready', 'wb').close(); wait_for('end')")
        await self.until((self.root / "ready").exists)
        await self.until_percent(80)
        gpu = next(gpu for it in self.usages("r") for gpu in it["gpus"] if gpu["percent"])
        self.assertEqual((gpu["memory_bytes"], gpu["memory_total_bytes"]), (3 << 20, 15360 << 20))
        (helper,) = self.helpers()
        self.assertNotIn(helper, background._started_by_kernels())

        await self.once("signal", run="r", id="1", signal="INT", grace=10)
        await self.until((self.root / "got").exists)
        self.percent.write_text("0")
        await self.until_percent(0)
        self.assertEqual(self.helpers(), [helper])
        await self.until(lambda: any(it["quiet_seconds"] for it in self.usages("r")))

        self.percent.write_text("hang")
        await self.until(lambda: self.usages("r")[-1]["gpus"][0]["percent"] is None)
        (self.root / "end").touch()
        self.assertEqual(await self.ended("r"), "succeeded")
        await self.until(lambda: not descendants.is_alive(helper))

    async def test_a_hung_nvidia_smi_dies_with_a_keeper_that_is_killed(self):
        if sys.platform != "linux":
            self.skipTest("only Linux ends a child with its parent")
        self.percent.write_text("hang")
        await self.start("r", "wait_for('end')")
        await self.until(self.helpers)
        (helper,) = self.helpers()
        program = psutil.Process(self.run_named("r").state()["pid"])
        self.addCleanup(descendants.send, [program], "KILL")
        helper.parent().kill()
        await self.until(lambda: not descendants.is_alive(helper))
