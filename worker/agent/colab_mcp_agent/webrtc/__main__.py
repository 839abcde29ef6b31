"""The process that serves one transfer's content over WebRTC.

It answers two lines of JSON from the agent: the agent's private folder, then the worker's SDP
offers. It exits when stdin closes, or when the worker closes the channel or falls silent.

A request on the channel is its number in four bytes, a line of JSON and its buffers. The answer has
the same form. The worker limits how many requests are in flight, which bounds our memory.
"""

from __future__ import annotations

import asyncio
import json
import os
import sys
import traceback
from typing import TYPE_CHECKING, Any, NoReturn

from ..common import disk
from ..common.allocation import Allocation
from ..common.attachments import Attachments
from ..common.disk import Json
from ..common.refusal import RefusalError, io_failed
from ..files import file_content
from ..files.operations import FileOperations
from .channel import Channel

if TYPE_CHECKING:
    from .. import protocol
    from ..protocol import Answer

READ: protocol.Name = "sync_read"
# How long the worker may take to send its offers.
OFFER_SECONDS = 30.0
LONGEST_ORDER_BYTES = 4 << 20


class Service:
    def __init__(self, opening: Json) -> None:
        self._allocation = Allocation(opening["private"])
        self._fingerprint = opening["fingerprint"]
        self._files = FileOperations(self._allocation)
        self._opened: asyncio.Future[Answer[protocol.StageStatus]] | None = None

    async def answer(self, message: bytes) -> bytes:
        line, _, rest = message[4:].partition(b"\n")
        request, at, given = json.loads(line), 0, []
        for size in request["sizes"]:
            given.append(rest[at : at + size])
            at += size
        try:
            result, buffers = await self._perform(request, given)
            head: Json = {"result": result}
        except RefusalError as refusal:
            head, buffers = {"error": refusal.body}, []
        except OSError as error:
            head, buffers = {"error": io_failed(error).body}, []
        return b"".join([message[:4], disk.encode(head), b"\n", *buffers])

    async def _perform(self, request: Json, given: list[bytes]) -> Answer[object]:
        self._allocation.check(self._fingerprint)
        asked = request["arguments"]
        attached = Attachments(given, {})
        if request["operation"] == READ:
            return await self._files.op_sync_read(asked, attached)
        if self._opened is None:
            # The worker's `sync_look` began this upload in the agent. Begin it in this process too.
            no_paths = file_content.pack(b"[]", -1) or b""
            self._opened = asyncio.ensure_future(
                self._files.op_sync_look(asked, Attachments([no_paths], {}))
            )
        await self._opened
        return await self._files.op_sync_write(asked, attached)


async def serve(answers: int) -> NoReturn:
    orders = asyncio.StreamReader(LONGEST_ORDER_BYTES)
    loop = asyncio.get_running_loop()
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)

    async def read_order() -> Any:
        line = await orders.readline()
        return json.loads(line) if line else end(0)

    def write_answer(answer: object) -> None:
        with open(answers, "wb", closefd=False) as file:
            file.write(disk.encode(answer) + b"\n")

    try:
        channel = Channel(Service(await read_order()).answer)
        write_answer(None)
        write_answer(await channel.accept(await asyncio.wait_for(read_order(), OFFER_SECONDS)))
        end_of_input = asyncio.ensure_future(orders.read())
        end_of_input.add_done_callback(lambda _: channel.end())
        await channel.run()
    except Exception:
        traceback.print_exc()
        end(1)
    end(0)


def end(status: int) -> NoReturn:
    """Exits at once, as a thread may be hashing a large file. Staged files survive any exit."""
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    # Redirect stdout to stderr, so that the agent cannot take a library's output for an answer.
    kept = os.dup(1)
    os.dup2(2, 1)
    asyncio.run(serve(kept))
