"""The agent's side of a WebRTC transfer: starts its process, relays signalling, and ends it.

The process reads requests from stdin and exits when stdin closes, so it never outlives the agent.
"""

from __future__ import annotations

import asyncio
import importlib.util
import json
import os
import select
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..common import disk, package
from ..common.allocation import Allocation
from ..common.disk import Json
from ..common.refusal import RefusalError
from ..server import private_install

if TYPE_CHECKING:
    from .. import protocol

LOADING_SECONDS = 60.0
GATHERING_SECONDS = 20.0
ENDING_SECONDS = 5.0
PEERS_KEPT = 32


class Process:
    def __init__(self, library: str | None) -> None:
        """Starts the WebRTC process. `library` is a folder to put first on its import path."""
        # The log file is closed when this object is garbage-collected.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._child = subprocess.Popen(
            [sys.executable, "-B", "-m", f"{package.NAME}.webrtc"],
            cwd=package.PARENT_FOLDER,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, [library, *sys.path]))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        threading.Thread(target=self._child.wait, daemon=True).start()

    def ask(self, order: Json, seconds: float) -> Any:
        orders, answers = self._child.stdin, self._child.stdout
        assert orders and answers
        with suppress(OSError, ValueError):
            orders.write(disk.encode(order) + b"\n")
            orders.flush()
            waiting = select.poll()
            waiting.register(answers, select.POLLIN)
            if waiting.poll(seconds * 1000):
                return json.loads(answers.readline())
        why = self.end() or f"it did not answer within {seconds:.0f} s"
        raise RefusalError("webrtc_failed", f"aiortc on the runtime: {why}")

    def end(self) -> str | None:
        """Ends the WebRTC process. If it had failed, returns why: usually its last log line."""
        assert self._child.stdin
        with suppress(OSError):
            self._child.stdin.close()
        try:
            status = self._child.wait(ENDING_SECONDS)
        except subprocess.TimeoutExpired:
            self._child.kill()
            self._child.wait()
            return None
        if status <= 0:
            return f"it was killed by signal {-status}" if status else None
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return lines[-1][:300] if lines else f"it exited with status {status}"


class Peer:
    """One WebRTC transfer. Each step runs once, however often its request is repeated."""

    def __init__(self, allocation: Allocation, asked: protocol.StartPeer, pins: bytes) -> None:
        self.stage: str | None = asked["stage"]
        self._process: Process | None = None
        self._is_wanted = True
        self._answers: asyncio.Future[list[str]] | None = None
        opening = {"private": allocation.folder, "fingerprint": asked["fingerprint"]}
        self.started = asyncio.ensure_future(self._start(allocation, opening, pins))

    async def _start(self, allocation: Allocation, opening: Json, pins: bytes) -> None:
        importlib.invalidate_caches()
        if importlib.util.find_spec("aiortc"):
            # If the installed aiortc is broken or too old, install our own below.
            with suppress(RefusalError):
                return await self._launch(None, opening)
        try:
            library = await asyncio.to_thread(private_install.library, allocation, "aiortc", pins)
        except private_install.InstallError as error:
            raise RefusalError("webrtc_failed", str(error)) from None
        await self._launch(library, opening)

    async def _launch(self, library: str | None, opening: Json) -> None:
        if self._is_wanted:
            self._process = Process(library)
            await asyncio.to_thread(self._process.ask, opening, LOADING_SECONDS)

    async def answer(self, order: Json) -> list[str]:
        if self._answers is None:
            assert self._process
            work = asyncio.to_thread(self._process.ask, order, GATHERING_SECONDS)
            self._answers = asyncio.ensure_future(work)
        return await self._answers

    async def end(self) -> str | None:
        self._is_wanted = False
        return await asyncio.to_thread(self._process.end) if self._process else None


class Peers:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._peers: dict[str, Peer] = {}

    async def start(self, asked: protocol.StartPeer, pins: bytes) -> None:
        if asked["peer"] not in self._peers:
            # Keep only the newest transfers, as a killed worker never asks us to stop those it
            # started.
            self._peers = dict(list(self._peers.items())[1 - PEERS_KEPT :])
            self._peers[asked["peer"]] = Peer(self._allocation, asked, pins)
        await self._peers[asked["peer"]].started

    async def answer(self, asked: protocol.AnswerOffers, secrets: dict[str, str]) -> list[str]:
        if asked["peer"] not in self._peers:
            raise RefusalError("webrtc_failed", "the runtime's process has gone")
        logins = {url: (name, secrets[url]) for url, name in asked["usernames"].items()}
        return await self._peers[asked["peer"]].answer({**asked, "secrets": logins})

    async def stop(self, name: str) -> str | None:
        peer = self._peers.pop(name, None)
        return await peer.end() if peer else None

    async def leave(self, stage: str) -> None:
        """Stops earlier attempts' WebRTC processes that could write to this staging folder."""
        for name in [name for name, peer in self._peers.items() if peer.stage == stage]:
            await self.stop(name)
