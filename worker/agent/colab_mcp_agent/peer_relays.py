"""Chooses the runtime's relay. aiortc takes only one, and a firewall may block any of them."""

from __future__ import annotations

import asyncio
import importlib
from typing import Any

from .disk import Json

TRYING_SECONDS = 5.0
# The starts are spread over this, so that an earlier URL that works is the one chosen.
STAGGER_SECONDS = 1.0


async def usable(urls: list[str], secrets: Json) -> list[str]:
    """The STUN servers among `urls`, and at most one relay. Only relays have `secrets`."""
    # aiortc cannot read an IPv6 address in a URL.
    urls = [url for url in urls if "[" not in url]
    relays = [url for url in urls if url in secrets]
    if len(relays) > 1:
        relays = await _first_to_grant(relays, secrets)
    return [url for url in urls if url not in secrets] + relays


async def _first_to_grant(relays: list[str], secrets: Json) -> list[str]:
    tries = [
        asyncio.ensure_future(_try(STAGGER_SECONDS * place / len(relays), url, *secrets[url]))
        for place, url in enumerate(relays)
    ]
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


async def _try(delay: float, url: str, username: str, password: str) -> str | None:
    """Takes an allocation and gives it back. The URL has its port and its transport."""
    await asyncio.sleep(delay)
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
        return None
    relay.close()
    return url
