import asyncio
import sys
import tempfile
import unittest
from unittest import mock

from colab_mcp_agent.common.allocation import Allocation
from colab_mcp_agent.server import control
from colab_mcp_agent.server.operations import Operations
from jupyter_client.session import Session


class ControlTest(unittest.IsolatedAsyncioTestCase):
    async def test_the_signatures_of_old_requests_are_forgotten(self):
        session, stream = Session(key=b"key"), mock.Mock()
        kernel = mock.Mock(session=session, shell_handlers={})
        probe = {"operation": "probe", "fingerprint": "f", "arguments": {}}
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.multiple(sys, stdout=sys.stdout, stderr=sys.stderr),
            mock.patch("colab_mcp_agent.server.keepers.ForkServer"),
            mock.patch.object(session, "send") as send,
        ):
            allocation = Allocation(folder)
            allocation.claim("f", folder)
            control._register(kernel, "ours", Operations(allocation))
            for _ in range(3 * control.SIGNATURES_KEPT):
                _, frames = session.feed_identities(session.serialize(session.msg("ours", probe)))
                kernel.shell_handlers["ours"](stream, [], session.deserialize(frames))
                await asyncio.sleep(0)
            sys.stdout.close()
        self.assertEqual(send.call_count, 3 * control.SIGNATURES_KEPT)
        self.assertLessEqual(len(session.digest_history), control.SIGNATURES_KEPT)
