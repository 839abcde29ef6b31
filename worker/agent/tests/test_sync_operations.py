import tempfile
import unittest
from unittest import mock

from colab_mcp_agent.common.allocation import Allocation
from colab_mcp_agent.common.attachments import Attachments
from colab_mcp_agent.files import operations


class PushesTest(unittest.IsolatedAsyncioTestCase):
    async def remembered(self, pushes):
        with tempfile.TemporaryDirectory() as folder:
            allocation = Allocation(folder)
            allocation.root = folder
            files = operations.FileOperations(allocation)
            for number in range(pushes):
                push = {"folder": f"f{number}", "stage": ".colab-mcp-part-0", "id": "r"}
                await files.op_sync_look({"round": push}, Attachments([operations._packed([])], {}))
            return len(files._pushes), len(files._locks)

    async def test_pushes_that_may_be_under_way_are_all_remembered(self):
        self.assertEqual(await self.remembered(30), (30, 30))

    async def test_old_pushes_are_forgotten(self):
        with mock.patch.object(operations, "TURN_SECONDS", -1):
            self.assertEqual(await self.remembered(30), (9, 9))
