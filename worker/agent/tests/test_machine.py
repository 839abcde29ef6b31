import unittest

from colab_mcp_agent.common.gpus import parse_nvidia, parse_rocm
from colab_mcp_agent.server.machine import GIB, warnings


def report(memory, disk):
    return {
        "memory": {"available_bytes": memory[0] * GIB, "total_bytes": memory[1] * GIB},
        "disk": {"free_bytes": disk[0] * GIB, "total_bytes": disk[1] * GIB},
        "gpu": [],
    }


class MachineTest(unittest.TestCase):
    def test_a_figure_that_a_gpu_withholds_is_none(self):
        table = "0, NVIDIA GB10, Rev 2, [N/A], [N/A], [N/A], 3, 40, 580.1\nNo devices were found\n"
        (gpu,) = parse_nvidia(table)
        self.assertEqual((gpu["name"], gpu["vram_total_mib"]), ("NVIDIA GB10, Rev 2", None))
        self.assertEqual((gpu["utilization_percent"], gpu["driver_version"]), (3, "580.1"))

    def test_rocm_without_a_driver_reports_no_gpu(self):
        self.assertEqual(parse_rocm("ERROR: Driver not initialized {amdgpu}"), [])

    def test_low_memory_and_disk_are_named(self):
        self.assertEqual(
            warnings(report(memory=(1, 12), disk=(5, 200))),
            ["Memory is low: 1.0 of 12.0 GiB free.", "Disk space is low: 5.0 of 200.0 GiB free."],
        )

    def test_a_small_share_of_a_huge_machine_is_no_cause_for_a_warning(self):
        self.assertEqual(warnings(report(memory=(50, 1000), disk=(500, 100_000))), [])
