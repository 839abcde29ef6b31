"""Serves a run's output in pages, by offset. Reading removes nothing, so it can be repeated."""

from __future__ import annotations

import asyncio
import json
import os
import uuid
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from ..common import disk, journal_space, memory, package
from ..common.disk import Json
from ..common.refusal import RefusalError
from ..common.run import END_REQUESTS, JOURNAL_FILES, Run, has_ended
from ..common.wakeup import WakeupPipe
from . import keepers, kernels

if TYPE_CHECKING:
    from .. import protocol
    from ..protocol import Answer

LOOK_SECONDS = 1.0  # A keeper that is killed sends no wake-up.
# A run that prints a lot must not keep the event loop to itself, so after this many wake-ups in
# one window each is followed by a pause. Short work sends fewer, and its end is noticed at once.
BURST, WINDOW_SECONDS, PAUSE_SECONDS = 8, 0.02, 0.001
COMPRESS_FROM = 2048
SAMPLE_BYTES = 1 << 14
FRESH_MILLISECONDS = 10_000
END_SECONDS = 3.0  # How long a keeper has to append the output that it holds in memory.


class Watch:
    """Reads this agent's wake-up pipe, and wakes the requests that wait on the runs it names."""

    def __init__(self, pipes: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiting: dict[str, set[asyncio.Event]] = {}
        self._wakeup_pipe = WakeupPipe(os.path.join(pipes, f"{os.getpid()}-{package.NAME}"))
        self._window_began, self._wakeups = 0.0, 0
        self._listen()

    def _listen(self) -> None:
        self._loop.add_reader(self._wakeup_pipe.descriptor, self._on_wakeup)

    def _on_wakeup(self) -> None:
        if (now := self._loop.time()) - self._window_began > WINDOW_SECONDS:
            self._window_began, self._wakeups = now, 0
        self._wakeups += 1
        if self._wakeups > BURST:
            self._loop.remove_reader(self._wakeup_pipe.descriptor)
            self._loop.call_later(PAUSE_SECONDS, self._listen)
        for run_id in self._wakeup_pipe.drain():
            for event in self._waiting.get(run_id, ()):
                event.set()

    async def change(self, run_id: str, seconds: float) -> None:
        event = asyncio.Event()
        waiting = self._waiting.setdefault(run_id, set())
        waiting.add(event)
        timer = self._loop.call_later(seconds, event.set)
        try:
            await event.wait()
        finally:
            timer.cancel()
            waiting.discard(event)
            if not waiting:
                del self._waiting[run_id]


async def poll(watch: Watch, run: Run, asked: protocol.Poll) -> Answer[protocol.Page]:
    """Returns the run's state and the next page of its output.

    It answers when the run ends, a page is full or `wait` is over. If there is output past the
    cursor or a state past `revision`, it waits only until `linger` is over or the new text contains
    one of the `cues`. With `end`, output buffered past the output limit is appended first.
    """
    if asked["fence"] and not run.exists():
        # Use up the run's id, so that a delayed submit request cannot start the run after all.
        run.create_unstarted("it never reached the runtime")
    if asked.get("end"):
        await _ask_for_end(watch, run, asked["cues"])
    cursor = asked["cursor"]
    cues = [cue.encode() for cue in asked["cues"]]
    clock = asyncio.get_running_loop().time
    began = clock()
    while True:
        state, sizes = _look(run)
        ahead = sum(max(sizes[name] - cursor[name], 0) for name in JOURNAL_FILES)
        news = _is_news(run, asked, sizes) or state["revision"] > asked["revision"]
        news = news or state.get("active_run_id") != asked.get("active_run_id")
        left = began + (min(asked["linger"], asked["wait"]) if news else asked["wait"]) - clock()
        urgent = has_ended(state) or (news and state.get("request"))
        if urgent or ahead >= asked["budget"] or left <= 0:
            break
        if cues:
            fresh = _slice(run, "text", cursor["text"], sizes["text"] - cursor["text"])
            # A colour escape code may split an awaited string (cue), so any escape counts as a
            # match.
            if b"\x1b" in fresh or any(cue in fresh for cue in cues):
                break
        await watch.change(run.id, min(left, LOOK_SECONDS))

    # Current memory use says nothing about a run that ended a while ago.
    is_fresh = not has_ended(state) or disk.now() - state["ended_at"] < FRESH_MILLISECONDS
    if is_fresh and (warning := memory.warning()):
        state["memory_warning"] = warning
    parts = []
    room = asked["budget"]
    for name in JOURNAL_FILES:
        parts.append(_slice(run, name, cursor[name], min(sizes[name] - cursor[name], room)))
        room -= len(parts[-1])
    samples, data, events, text = map(len, parts)
    page: protocol.Page = {
        "state": cast("protocol.State", state),
        "sizes": sizes,
        "lengths": {"data": data, "events": events, "text": text, "samples": samples},
    }
    is_sizeable = sum(sizes[name] for name in JOURNAL_FILES) >= journal_space.MEASURE_EVERY_BYTES
    if is_sizeable and journal_space.exceeds(run, journal_space.LARGE_SHARE):
        page["wants_room"] = True
    is_deflated, buffers = _compressed(b"".join(parts))
    if is_deflated:
        page["deflated"] = True
    return page, buffers


def _is_news(run: Run, asked: protocol.Poll, sizes: protocol.Cursor) -> bool:
    """Whether the journal has grown by something that the worker needs soon."""
    cursor = asked["cursor"]
    grown = [name for name in JOURNAL_FILES if sizes[name] > cursor[name]]
    if grown != ["samples"] or not asked.get("quiet_samples_wait"):
        return bool(grown)
    length = min(sizes["samples"] - cursor["samples"], asked["budget"])
    try:
        samples = map(json.loads, _slice(run, "samples", cursor["samples"], length).splitlines())
        return any("scalars" in it or not it["usage"]["quiet_seconds"] for it in samples)
    except (ValueError, LookupError, TypeError):  # A line is cut, or has no measurements.
        return True


async def _ask_for_end(watch: Watch, run: Run, cues: list[str]) -> None:
    request = run.path(END_REQUESTS, uuid.uuid4().hex)
    clock = asyncio.get_running_loop().time
    deadline = clock() + END_SECONDS
    # The write fails if the run has never buffered output past its limit, or an older version of
    # the agent started it, as the request folder is then missing.
    with suppress(OSError):
        disk.write(request, {"cues": cues})
        run.wake_keeper()
        while os.path.exists(request) and run.is_unfinished() and clock() < deadline:
            await watch.change(run.id, LOOK_SECONDS)


def read(run: Run, asked: protocol.ReadJournal) -> Answer[protocol.JournalPiece]:
    is_deflated, buffers = _compressed(_slice(run, asked["file"], asked["offset"], asked["length"]))
    return {"deflated": is_deflated}, buffers


def state_of(run: Run) -> Json:
    try:
        return keepers.checked_state(run)
    except FileNotFoundError:
        raise RefusalError("run_not_found", "the runtime has no record of this run") from None


def _look(run: Run) -> tuple[Json, protocol.Cursor]:
    state = state_of(run)
    sizes: protocol.Cursor = {"data": 0, "events": 0, "text": 0, "samples": 0}
    for name in reversed(JOURNAL_FILES):
        with suppress(FileNotFoundError):
            sizes[name] = os.path.getsize(run.path(name))
    if state["status"] == "queued" and any(sizes.values()):
        state = {**state, "status": "running"}  # It began between the two looks.
    return kernels.with_active_run(run, state), sizes


def _slice(run: Run, name: str, offset: int, length: int) -> bytes:
    if length <= 0:
        return b""
    try:
        descriptor = os.open(run.path(name), os.O_RDONLY)
    except FileNotFoundError:
        return b""  # Another process has just finished copying the journal, and had it deleted.
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)


def _compressed(content: bytes) -> tuple[bool, list[bytes]]:
    """Compresses content if that saves enough. Returns whether it did, and the buffers to send."""
    sample = content[:SAMPLE_BYTES]
    if len(content) >= COMPRESS_FROM and len(zlib.compress(sample, 1)) < 0.7 * len(sample):
        return True, [zlib.compress(content, 1)]
    return False, [content] if content else []
