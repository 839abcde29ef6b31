"""The record that a kernel's keeper and the agent both amend."""

import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor

from colab_mcp_agent.common.kernel_folder import KernelFolder


class AmendTest(unittest.TestCase):
    def test_writers_at_the_same_moment_erase_nothing_of_each_other(self):
        fields = [f"field{number}" for number in range(100)]
        with tempfile.TemporaryDirectory() as folder:
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda name: KernelFolder(folder).amend(**{name: True}), fields))
            self.assertEqual(KernelFolder(folder).record(), dict.fromkeys(fields, True))
