import os
import tempfile
import unittest

from colab_mcp_agent.common.run import Run


class EndTest(unittest.TestCase):
    def test_the_last_state_takes_the_very_room_that_was_kept_for_it(self):
        with tempfile.TemporaryDirectory() as folder:
            run = Run(folder, "run")
            run.create({}, "")
            # Held open, so that its inode's number cannot be given to a new file.
            with open(run.path("reserve"), "rb") as reserve:
                run.end(status="succeeded", exit_code=0)
                last = os.stat(run.path("state.json"))
                self.assertTrue(os.path.samestat(os.fstat(reserve.fileno()), last))
            self.assertEqual((run.state()["status"], run.state()["revision"]), ("succeeded", 1))
            self.assertEqual(sorted(os.listdir(run.folder)), ["orders", "spec.json", "state.json"])

            run.end(status="failed")
            self.assertEqual(run.state()["status"], "failed")
