import tempfile
import unittest
from pathlib import Path
from unittest import mock

from colab_mcp_agent.common import kernel_link


class ConnectionFileTest(unittest.TestCase):
    def test_a_file_that_is_being_written_anew_is_waited_for_and_a_missing_one_is_not(self):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "kernel.json")
            with mock.patch.object(kernel_link, "REWRITE_SECONDS", 0):
                self.assertIsNone(kernel_link.connection_info(str(path)))
            stages = iter(["", '{"key"', '{"key": "k"}'])
            with mock.patch("time.sleep", lambda _: path.write_text(next(stages))):
                self.assertEqual(kernel_link.connection_info(str(path)), {"key": "k"})
