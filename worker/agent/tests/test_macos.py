"""What the agent falls back on where, as on macOS, the system tells it less."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from contextlib import suppress
from pathlib import Path

import psutil
from colab_mcp_agent.common import descendants, kernel_folder
from colab_mcp_agent.common.run import Run

KEEP_WITHOUT_ADOPTING = """
import json, sys
from colab_mcp_agent.common import descendants
from colab_mcp_agent.process import keeper
descendants.adopt_orphans = lambda: None
keeper.keep(json.loads(sys.argv[1]))
"""
# The inner shell says who it is only once it is an orphan with no environment to read.
ORPHAN = """
(env -i /bin/sh -c 'until [ -e orphaned ]; do sleep 0.01; done
                    echo $$ >part; mv part pid; exec sleep 600' >/dev/null 2>&1 &)
: >orphaned; exec sleep 600
"""


class MacTest(unittest.TestCase):
    def test_a_stop_ends_an_orphan_whose_environment_is_hidden(self):
        with tempfile.TemporaryDirectory() as folder:
            run = Run(folder, "run")
            run.create({"argv": ["sh", "-c", ORPHAN], "cwd": folder, "output_limit": 1000}, "run")
            orders = {"folder": run.folder, "secrets": {}, "environment": {"PATH": os.defpath}}
            keeper = [sys.executable, "-c", KEEP_WITHOUT_ADOPTING, json.dumps(orders)]
            with subprocess.Popen(keeper):
                said, deadline = Path(folder, "pid"), time.monotonic() + 120
                try:
                    while not said.exists() and time.monotonic() < deadline:
                        time.sleep(0.01)
                    orphan = psutil.Process(int(said.read_text()))
                finally:
                    run.give_order("stop", {"signal": "TERM"})
            is_left = descendants.is_alive(orphan)
            with suppress(psutil.Error):
                orphan.send_signal(signal.SIGKILL)
            self.assertEqual((run.state()["status"], is_left), ("cancelled", False))

    def test_a_kernel_is_still_known_after_the_clock_was_set(self):
        argv = ["sh", "-c", "echo; read line", "-f", "/private/tmp/kernel-a.json"]
        with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as kernel:
            kernel.stdout.readline()
            process = psutil.Process(kernel.pid)
            record = {"pid": kernel.pid, "birth": kernel_folder.birth(process) - 60}
            for file, expected in (("/tmp/kernel-a.json", process), ("/tmp/kernel-b.json", None)):
                found = kernel_folder.kernel_process({**record, "connection_file": file})
                self.assertEqual(found, expected)
