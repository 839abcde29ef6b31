"""One end of aiortc talking to aiortc, as its own example of a file transfer does.

Usage: aiortc_pair.py send|receive LANES BYTES PATIENCE. The ends trade a line of SDP through their
standard streams. The sender then prints the seconds from its channels' opening to the receiver's
word that all has come, or to the end of its patience. Nothing is read, hashed or written.
"""

import asyncio
import contextlib
import json
import os
import sys
import time

from aiortc import RTCConfiguration, RTCPeerConnection, RTCSessionDescription

MESSAGE = os.urandom(16384)
ROLE, LANES, SIZE, PATIENCE = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4])


async def describe(connections, create):
    for connection in connections:
        await connection.setLocalDescription(await create(connection))
    print(json.dumps([it.localDescription.sdp for it in connections]), flush=True)


async def hear(connections, kind):
    descriptions = json.loads(await asyncio.to_thread(sys.stdin.readline))
    for connection, sdp in zip(connections, descriptions):
        await connection.setRemoteDescription(RTCSessionDescription(sdp, kind))


async def send(connections, channels):
    left, done = SIZE // len(MESSAGE), asyncio.Event()

    def fill():
        nonlocal left
        for channel in channels:
            if left and not channel.bufferedAmount:
                left -= 1
                channel.send(MESSAGE)

    await describe(connections, RTCPeerConnection.createOffer)
    await hear(connections, "answer")
    while any(channel.readyState != "open" for channel in channels):
        await asyncio.sleep(0.01)
    began = time.monotonic()
    for channel in channels:
        channel.on("bufferedamountlow", fill)
        channel.on("message", lambda _: done.set())
    fill()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(done.wait(), PATIENCE)
    print(time.monotonic() - began, flush=True)


async def receive(connections, channels):
    size = SIZE

    def count(message):
        nonlocal size
        size -= len(message)
        if not size:
            channels[0].send(b"all here")

    for channel in channels:
        channel.on("message", count)
    await hear(connections, "offer")
    await describe(connections, RTCPeerConnection.createAnswer)


async def main(role):
    # With no list, aiortc would ask a public STUN server.
    connections = [RTCPeerConnection(RTCConfiguration([])) for _ in range(LANES)]
    channels = [it.createDataChannel("bulk", negotiated=True, id=0) for it in connections]
    await asyncio.wait_for(role(connections, channels), PATIENCE + 60)
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


asyncio.run(main({"send": send, "receive": receive}[ROLE]))
