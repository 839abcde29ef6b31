import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from colab_mcp_agent.common.run import Run

# A keeper takes over signals and children, so it gets a process of its own.
KEEP = """
import functools, json, sys
from colab_mcp_agent.common import memory
from colab_mcp_agent.process import keeper
memory.kills = functools.partial(memory.kills, sys.argv[1] + "/membership", sys.argv[1])
keeper.keep(json.loads(sys.argv[2]))
"""
VERSION_1 = ("4:memory:/job", "memory/job/memory.oom_control")
VERSION_2 = ("0::/job/step", "job/memory.events")
COUNT = "echo 'oom_kill 3' >$COUNTER"


class OutOfMemoryTest(unittest.TestCase):
    def ending(self, script, group=VERSION_2):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "membership").write_text(group[0])
            counter = Path(folder, group[1])
            counter.parent.mkdir(parents=True)
            counter.write_text("oom_kill_disable 0\noom_kill 2\n")
            run = Run(folder, "run")
            run.create({"argv": ["sh", "-c", script], "cwd": folder, "output_limit": 1000}, "run")
            environment = {"PATH": os.defpath, "COUNTER": str(counter)}
            orders = {"folder": run.folder, "secrets": {}, "environment": environment}
            subprocess.run([sys.executable, "-c", KEEP, folder, json.dumps(orders)], check=True)
            state = run.state()
        return state["status"], state["exit_code"], state.get("cause")

    def test_a_kill_that_the_cgroup_counted_is_named(self):
        for group in (VERSION_1, VERSION_2):
            ending = self.ending(f"{COUNT}; kill -9 $$", group)
            self.assertEqual(ending, ("failed", -9, "out_of_memory"))

    def test_so_is_the_kill_of_a_shells_command(self):
        ending = self.ending(f"{COUNT}; sh -c 'kill -9 $$'; exit $?")
        self.assertEqual(ending, ("failed", 137, "out_of_memory"))

    def test_an_earlier_kill_or_that_of_another_process_is_not_blamed(self):
        self.assertEqual(self.ending("kill -9 $$"), ("failed", -9, "killed"))
        self.assertEqual(self.ending(f"{COUNT}; exit 1"), ("failed", 1, None))
