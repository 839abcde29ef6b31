"""A job's program is asked to stop by its real keeper, however it was launched."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import psutil
from colab_mcp_agent.common import descendants
from colab_mcp_agent.common.run import Run

KEEP = (
    "import json, sys; from colab_mcp_agent.process import keeper;"
    " keeper.keep(json.loads(sys.argv[1]))"
)
# It finishes its step before it saves, and needs both kinds of worker for that.
TRAINER = """
import os, signal, subprocess, sys, time
forked = os.fork()
if not forked:
    time.sleep(600)
spawned = subprocess.Popen([sys.executable, "-Sc", "import time; time.sleep(600)"])
asked = []
signal.signal(signal.SIGTERM, lambda *_: asked.append(1))
open("ready", "w").close()
while not asked or "--deaf" in sys.argv:
    time.sleep(0.01)
time.sleep(float(os.environ.get("SAVE_SECONDS", 0.3)))
assert os.waitpid(forked, os.WNOHANG)[0] == 0 and spawned.poll() is None
print("\\n" * int(os.environ.get("LINES_AS_IT_SAVES", 0)), end="")
print("saved after", len(asked), flush=True)
"""
# As torchrun does, it gives its rank a group of its own, and passes TERM on to all of that.
LAUNCHER = """
import os, signal, subprocess, sys
rank = subprocess.Popen([sys.executable, "-S", "train.py"], start_new_session=True)
signal.signal(signal.SIGTERM, lambda *_: os.killpg(rank.pid, signal.SIGTERM))
sys.exit(rank.wait())
"""
WRAPPER = "import subprocess, sys; subprocess.run([sys.executable, '-S', 'train.py'])"


@unittest.skipUnless(sys.platform == "linux", "it uses timeout, setsid and /proc")
class StoppingTest(unittest.TestCase):
    def start(self, script, stop_at=None, **variables):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        for name, code in {"train.py": TRAINER, "torchrun": LAUNCHER, "wrap.py": WRAPPER}.items():
            (self.folder / name).write_text(code)
        self.job = Run(scratch.name, self.folder.name)
        spec = {"argv": ["sh", "-c", script], "cwd": scratch.name, "output_limit": 10_000}
        self.job.create({**spec, "job": {"stop_at": stop_at}}, f"runs/{self.job.id}")
        environment = {"PATH": os.defpath, "PY": sys.executable, **variables}
        orders = {"folder": self.job.folder, "secrets": [], "environment": environment}
        self.keeper = subprocess.Popen([sys.executable, "-c", KEEP, json.dumps(orders)])
        self.addCleanup(self.keeper.wait)
        self.addCleanup(lambda: descendants.send(descendants.find(self.job.id, None), "KILL"))

    def wait_until(self, holds):
        deadline = time.monotonic() + 100
        while not holds():
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.01)

    def ask(self):
        self.wait_until((self.folder / "ready").exists)
        self.job.give_order("1", {"signal": "TERM", "program_only": True})

    def ending(self):
        self.keeper.wait(100)
        self.assertEqual(descendants.find(self.job.id, None), [])
        self.assertFalse((self.folder / "next").exists(), "the script went on")
        text = Path(self.job.path("text"))
        return self.job.state(), text.read_text() if text.exists() else ""

    def test_only_the_program_is_asked_and_its_exit_is_the_runs(self):
        for script in (
            'exec "$PY" -S train.py',
            '"$PY" -S train.py; touch next',
            "sh -c '\"$PY\" -S train.py; touch next' 2>&1 | tee log; touch next",
            '"$PY" -S train.py | "$PY" -Sc "print(input())"; touch next',
            '"$PY" -S train.py & wait; touch next',
            'exec "$PY" -S torchrun',
            'timeout 600 "$PY" -S torchrun && touch next',
        ):
            with self.subTest(script):
                self.start(script)
                self.ask()
                state, text = self.ending()
                self.assertEqual(text, "saved after 1\n")
                self.assertTrue(state["signalled"])
                self.assertEqual(state["exit_code"], 0)

    def test_a_wrapper_that_dies_first_does_not_cut_the_time_to_save(self):
        self.start('exec "$PY" -S wrap.py', SAVE_SECONDS=str(descendants.GRACE_SECONDS + 0.5))
        self.ask()
        state, text = self.ending()
        self.assertEqual((state["status"], text), ("cancelled", "saved after 1\n"))

    def test_a_shell_that_reads_the_programs_output_is_not_paused(self):
        script = '"$PY" -S train.py | while read line; do :; done; touch next'
        self.start(script, LINES_AS_IT_SAVES="100000")  # More than a pipe holds.
        self.ask()
        self.assertEqual(self.ending()[0]["exit_code"], 0)

    def test_a_script_that_is_itself_the_program_runs_its_trap(self):
        self.start("trap 'echo saved; exit 0' TERM; touch ready; while :; do sleep 1; done")
        self.ask()
        state, text = self.ending()
        self.assertEqual((state["exit_code"], "saved" in text), (0, True))

    def test_kill_ends_a_program_that_goes_on_and_its_paused_shell(self):
        self.start('"$PY" -S train.py --deaf; touch next')
        self.ask()
        self.wait_until(lambda: self.job.state().get("pid"))
        shell = psutil.Process(self.job.state()["pid"])
        self.wait_until(lambda: shell.status() == psutil.STATUS_STOPPED)
        self.job.give_order("2", {"signal": "KILL"})
        self.assertEqual(self.ending()[0]["exit_code"], -9)

    def test_an_exit_with_0_before_a_walltime_is_no_success_but_vouches_for_the_files(self):
        # The keeper passes on that TERM is ignored, so the request cannot come too early.
        previous = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        with tempfile.TemporaryDirectory() as ours:
            declared = Path(ours, "state")
            try:
                self.start("sleep 2", time.time(), COLAB_MCP_CHECKPOINT_STATE=str(declared))
            finally:
                signal.signal(signal.SIGTERM, previous)
            state, _ = self.ending()
            self.assertEqual((state["status"], state["cause"]), ("cancelled", "walltime"))
            self.assertEqual((state["exit_code"], declared.read_text()), (0, "saved"))

    def test_what_a_finished_program_left_running_is_ended(self):
        self.start("setsid sleep 600 >/dev/null 2>&1 & sleep 600 &")
        self.assertEqual(self.ending()[0]["status"], "succeeded")
