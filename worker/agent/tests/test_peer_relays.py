import asyncio
import socket
import unittest

from colab_mcp_agent.webrtc import relays


class Answering(asyncio.DatagramProtocol):
    """Misses the first request, as over a link that loses some."""

    heard = 0

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, request, sender):
        self.heard += 1
        if self.heard > 1 and request[:8] == b"\0\1\0\0\x21\x12\xa4\x42" and len(request) == 20:
            self.transport.sendto(b"\1\1" + request[2:], sender)


class StunTest(unittest.IsolatedAsyncioTestCase):
    async def test_a_silent_server_gives_way_to_one_that_answers(self):
        loop = asyncio.get_running_loop()
        server, _ = await loop.create_datagram_endpoint(Answering, ("127.0.0.1", 0))
        self.addCleanup(server.close)
        with socket.socket(type=socket.SOCK_DGRAM) as silent:
            silent.bind(("127.0.0.1", 0))
            ports = [silent.getsockname()[1], server.get_extra_info("sockname")[1]]
            urls = [f"stun:127.0.0.1:{port}" for port in ports]
            self.assertEqual(await relays.usable(urls, {}), urls[1:])
            self.assertEqual(await relays.usable(urls[:1], {}), urls[:1])
