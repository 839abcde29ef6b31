"""Sends messages over several WebRTC connections (lanes), each with one aiortc data channel.

A message is cut into segments that any lane may carry. Each starts with its number in four bytes,
then one byte that is 1 if it ends its message. Anything shorter is a heartbeat.
"""

from __future__ import annotations

import asyncio
import importlib
import math
import struct
import time
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Callable

from ..common.disk import Json
from . import relays

HEADER = struct.Struct(">I?")
PACKET_BYTES = 1160
# A few whole packets, since aiortc's work for each packet grows with the size of its message.
SEGMENT_BYTES = 14 * PACKET_BYTES
HEARTBEAT_SECONDS = 2.0
SILENCE_SECONDS = 20.0
# Longer than the worker's own timeout, so that the worker decides when connecting has failed.
CONNECTING_SECONDS = 30.0
CLOSING_SECONDS = 1.0
OLDEST_AIORTC = (1, 13)


class Channel:
    def __init__(self, answer: Callable[[bytes], Awaitable[bytes]]) -> None:
        self._aiortc: Any = importlib.import_module("aiortc")
        if tuple(map(int, self._aiortc.__version__.split(".")[:2])) < OLDEST_AIORTC:
            raise ImportError(f"aiortc {self._aiortc.__version__} is too old")
        self._answer = answer
        self._connections: list[Any] = []
        self._lanes: list[Any] = []
        self._ended: asyncio.Future[Exception | None] = asyncio.Future()
        self._deadline = 0.0
        self._tasks: set[asyncio.Task[None]] = set()
        # State for outgoing messages.
        self._unsent: deque[memoryview] = deque()
        self._sent = 0
        # State for incoming messages.
        self._early: dict[int, bytes] = {}
        self._parts: list[bytes] = []
        self._received = 0

    async def accept(self, asked: Json) -> list[str]:
        """Answers each SDP offer. A peer's certificate must match the fingerprint in its offer."""
        urls = await relays.usable(asked["servers"], asked["secrets"])
        servers = [self._aiortc.RTCIceServer(url, *asked["secrets"].get(url, ())) for url in urls]
        # Enlarge the UDP buffer, so a burst is not lost while Python is busy. The OS may grant
        # less.
        turn: Any = importlib.import_module("aioice.turn")
        turn.UDP_SOCKET_BUFFER_SIZE = 2 * asked["window"]
        # aioice counts an ICE consent check as failed if its answer is half a second late, and so
        # hangs up on a slow link whose queue we have filled. The worker's heartbeat serves as
        # consent instead, and times out sooner.
        ice: Any = importlib.import_module("aioice.ice")
        ice.CONSENT_FAILURES = math.inf
        lanes = (self._add_lane(offer, servers, asked["window"]) for offer in asked["offers"])
        answers = await asyncio.gather(*lanes)
        self._deadline = time.monotonic() + CONNECTING_SECONDS
        return answers

    async def _add_lane(self, offer: str, servers: list[Any], window: int) -> str:
        connection = self._aiortc.RTCPeerConnection(self._aiortc.RTCConfiguration(servers))
        lane = connection.createDataChannel("colab-mcp", negotiated=True, id=0)
        self._connections.append(connection)
        self._lanes.append(lane)
        # Set private attributes, as aiortc has no settings for them. Its default receive window
        # cannot fill a link with high latency, and it starts with three packets where TCP has ten.
        # A version that lacks these attributes is only slower.
        connection.sctp._advertised_rwnd = window
        connection.sctp._cwnd = 10 * PACKET_BYTES
        lane.on("message", self._receive)
        lane.on("bufferedamountlow", self._fill)
        lane.on("close", self.end)
        await connection.setRemoteDescription(self._aiortc.RTCSessionDescription(offer, "offer"))
        await connection.setLocalDescription(await connection.createAnswer())
        answer: str = connection.localDescription.sdp
        if "a=candidate:" not in answer:
            raise ConnectionError("the runtime has no address to offer")
        return answer

    async def run(self) -> None:
        """Serves requests and sends heartbeats until the channel ends. Raises if it failed."""
        while not self._ended.done():
            for lane in self._open_lanes():
                lane.send(b"\0")
            await asyncio.wait([self._ended], timeout=HEARTBEAT_SECONDS)
            if time.monotonic() > self._deadline:
                self.end(TimeoutError("nothing arrived from the worker"))
        # Closing the connections releases our allocations on the TURN relays.
        with suppress(Exception):
            closing = asyncio.gather(*(connection.close() for connection in self._connections))
            await asyncio.wait_for(closing, CLOSING_SECONDS)
        if failure := self._ended.result():
            raise failure

    def end(self, failure: Exception | None = None) -> None:
        if not self._ended.done():
            self._ended.set_result(failure)

    def _open_lanes(self) -> list[Any]:
        return [lane for lane in self._lanes if lane.readyState == "open"]

    def _receive(self, segment: bytes) -> None:
        self._deadline = time.monotonic() + SILENCE_SECONDS
        if len(segment) < HEADER.size:
            return
        self._early[HEADER.unpack_from(segment)[0]] = segment
        while segment := self._early.pop(self._received, b""):
            self._received += 1
            self._parts.append(segment[HEADER.size :])
            if HEADER.unpack_from(segment)[1]:
                task = asyncio.ensure_future(self._serve(b"".join(self._parts)))
                self._parts.clear()
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)

    async def _serve(self, request: bytes) -> None:
        try:
            self._unsent.append(memoryview(await self._answer(request)))
            self._fill()
        except Exception as error:  # A fault of ours must not leave the worker waiting.
            self.end(error)

    def _fill(self) -> None:
        """Sends the next segment on each connection with an empty buffer, so slow ones get few."""
        room = SEGMENT_BYTES - HEADER.size
        for lane in self._open_lanes():
            if self._unsent and not lane.bufferedAmount:
                message = self._unsent.popleft()
                if len(message) > room:
                    self._unsent.appendleft(message[room:])
                lane.send(HEADER.pack(self._sent, len(message) <= room) + message[:room])
                self._sent += 1
