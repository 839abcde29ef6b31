"""Chooses STUN and TURN servers that work, as aiortc takes one of each and any may be blocked."""

from __future__ import annotations

import asyncio
import importlib
import os
import socket
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Callable

from ..common.disk import Json

TRYING_SECONDS = 5.0
# Tests of the servers start at intervals over this time, so a working URL listed earlier wins.
STAGGER_SECONDS = 1.0
REPEAT_SECONDS = 0.5
# A STUN binding request's type, zero length and magic cookie (RFC 8489, section 5).
BINDING_REQUEST = bytes.fromhex("0001 0000 2112a442")
BINDING_SUCCESS = bytes.fromhex("0101")


async def usable(urls: list[str], secrets: Json) -> list[str]:
    """Picks at most one STUN server and one TURN relay from `urls`. Only relays have `secrets`."""
    # aiortc cannot read an IPv6 address in a URL.
    urls = [url for url in urls if "[" not in url]
    stun, relay = await asyncio.gather(
        _first([url for url in urls if url not in secrets], _answers),
        _first([url for url in urls if url in secrets], lambda url: _grants(url, *secrets[url])),
    )
    return stun + relay


async def _first(urls: list[str], works: Callable[[str], Awaitable[bool]]) -> list[str]:
    async def attempt(place: int, url: str) -> str | None:
        await asyncio.sleep(STAGGER_SECONDS * place / len(urls))
        return url if await works(url) else None

    if len(urls) < 2:
        return urls
    tries = [asyncio.ensure_future(attempt(place, url)) for place, url in enumerate(urls)]
    try:
        for outcome in asyncio.as_completed(tries, timeout=TRYING_SECONDS):
            if url := await outcome:
                return [url]
    except asyncio.TimeoutError:
        pass
    finally:
        for task in tries:
            task.cancel()
    return []


async def _answers(url: str) -> bool:
    """Asks a STUN server until it answers. Like aiortc, it uses only IPv4."""
    loop, (_, host, port) = asyncio.get_running_loop(), url.split(":")
    with suppress(OSError, UnicodeError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.setblocking(False)
        await loop.sock_connect(probe, (host, int(port)))
        while True:
            probe.send(BINDING_REQUEST + os.urandom(12))
            with suppress(asyncio.TimeoutError):
                answer = await asyncio.wait_for(loop.sock_recv(probe, 2048), REPEAT_SECONDS)
                return answer.startswith(BINDING_SUCCESS)
    return False


async def _grants(url: str, username: str, password: str) -> bool:
    """Tests a relay by taking an allocation and releasing it. `url` has a port and transport."""
    turn: Any = importlib.import_module("aioice.turn")
    address, _, carrier = url.partition("?transport=")
    scheme, host, port = address.split(":")
    try:
        relay, _ = await turn.create_turn_endpoint(
            asyncio.DatagramProtocol,
            server_addr=(host, int(port)),
            username=username,
            password=password,
            ssl=scheme == "turns",
            transport=carrier,
        )
    except Exception:  # Whatever the cause, another relay may do.
        return False
    relay.close()
    return True
