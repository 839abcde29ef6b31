import os
import shutil
import subprocess
import sys
import tempfile
import unittest

import psutil
from colab_mcp_agent.common import kernel_folder, kernel_health, proc_stat


@unittest.skipUnless(sys.platform == "linux", "only Linux has /proc/PID/stat")
class FieldsTest(unittest.TestCase):
    def test_each_field_is_found_behind_a_name_that_looks_like_fields(self):
        with tempfile.TemporaryDirectory() as folder:
            program = os.path.join(folder, "a) R 1 (b")
            os.symlink(shutil.which("sh"), program)
            argv = ["sh", "-c", "read line; exit 7"]
            with subprocess.Popen(argv, executable=program, stdin=subprocess.PIPE) as child:
                fields = proc_stat.fields(child.pid)
                self.assertEqual(int(fields[proc_stat.PARENT]), os.getpid())
                born = int(fields[proc_stat.START_TICKS]) / os.sysconf("SC_CLK_TCK")
                known = kernel_folder.birth(psutil.Process(child.pid))
                self.assertAlmostEqual(born, known, delta=1.5)

                child.stdin.close()
                os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # It stays a zombie.
                self.assertIn("exited with status 7", str(kernel_health.died(child.pid)))
                # Another process was the one that was killed for memory.
                death = kernel_health.died(child.pid, ran_out_of_memory=True)
                self.assertIn("exited with status 7", str(death))
