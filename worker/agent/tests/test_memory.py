import tempfile
import unittest
from pathlib import Path

from colab_mcp_agent.common import memory

MIB = 1 << 20


class MemoryTest(unittest.TestCase):
    def figures(self, membership, files):
        with tempfile.TemporaryDirectory() as folder:
            for name, content in {"membership": membership, **files}.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(f"{content}\n")
            found = memory.figures(f"{folder}/membership", folder)
        return found["total_bytes"] // MIB, found["available_bytes"] // MIB

    def test_the_limit_of_a_group_above_counts_and_its_page_cache_is_free(self):
        files = {
            "job/step/memory.max": "max",
            "job/memory.max": 100 * MIB,
            "job/memory.current": 95 * MIB,
            "job/memory.stat": f"anon 1\nactive_file {2 * MIB}\ninactive_file {3 * MIB}",
        }
        self.assertEqual(self.figures("0::/job/step", files), (100, 10))

    def test_a_limit_of_the_first_version_counts(self):
        files = {
            "memory/job/memory.limit_in_bytes": 64 * MIB,
            "memory/job/memory.usage_in_bytes": 60 * MIB,
            "memory/job/memory.stat": f"total_active_file 0\ntotal_inactive_file {MIB}",
        }
        self.assertEqual(self.figures("5:cpu,cpuacct:/other\n4:memory:/job", files), (64, 5))

    def test_a_small_allocation_is_not_always_low(self):
        self.assertIsNone(memory.shortage("Memory", 300 * MIB, 400 * MIB, memory.PLENTY))
