"""The operations on files. Lists travel as gzipped JSON in a buffer, beside any content.

All the state kept here can be rebuilt: a worker that finds it gone restarts that transfer attempt.
"""

from __future__ import annotations

import asyncio
import json
import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..common import disk
from ..common.allocation import Allocation
from ..common.attachments import Attachments
from ..common.disk import Json
from ..common.refusal import RefusalError
from . import browse, checkpoint_restore, checkpoints, data, file_content, scanning, unsaved
from .bounds import Bounds, is_within
from .peers import Peers
from .stage import Stage

if TYPE_CHECKING:
    from .. import protocol
    from ..protocol import Answer

SCANS_KEPT = PUSHES_KEPT = 8
# How long a message of an upload (a frame) waits for the previous one to be applied.
TURN_SECONDS = 120.0


class Push:
    """One attempt at an upload. Its messages (frames) are applied once each, in number order."""

    def __init__(self, round_id: str, stage: Stage, lock: asyncio.Lock) -> None:
        self.id, self.stage, self.lock = round_id, stage, lock
        self.moved = asyncio.Event()
        self.applied = 0
        self.failure: Exception | None = None
        self.outcome: Answer[protocol.Nothing] = ({}, [])
        self.last_request_at = time.monotonic()

    def advance(self, outcome: Answer[protocol.Nothing]) -> None:
        self.applied, self.outcome = self.applied + 1, outcome
        self.last_request_at = time.monotonic()
        self.moved.set()
        self.moved = asyncio.Event()

    def fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        self.moved.set()


class FileOperations:
    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._scans: dict[str, asyncio.Future[bytes]] = {}
        self._pushes: dict[str, Push] = {}
        self._locks: dict[str, asyncio.Lock] = {}
        self._peers = Peers(allocation)
        self.handlers: protocol.FileHandlers = {
            "sync_ignores": self.op_sync_ignores,
            "sync_scan": self.op_sync_scan,
            "sync_survey": self.op_sync_survey,
            "sync_link_data": self.op_sync_link_data,
            "sync_mark": self.op_sync_mark,
            "sync_flush_drive": self.op_sync_flush_drive,
            "sync_sign": self.op_sync_sign,
            "sync_read": self.op_sync_read,
            "sync_look": self.op_sync_look,
            "sync_write": self.op_sync_write,
            "sync_list": self.op_sync_list,
            "sync_part": self.op_sync_part,
            "sync_discard": self.op_sync_discard,
            "sync_make_folder": self.op_sync_make_folder,
            "sync_freeze": self.op_sync_freeze,
            "sync_free_copies": self.op_sync_free_copies,
            "sync_reset": self.op_sync_reset,
            "sync_restore": self.op_sync_restore,
            "sync_peer_start": self.op_sync_peer_start,
            "sync_peer_answer": self.op_sync_peer_answer,
            "sync_peer_stop": self.op_sync_peer_stop,
        }

    async def op_sync_ignores(
        self, asked: protocol.ReadIgnoreFiles, _: Attachments
    ) -> Answer[protocol.Nothing]:
        return {}, [
            _packed(await asyncio.to_thread(lambda: self._scan(asked["walk"]).ignore_files()))
        ]

    async def op_sync_scan(
        self, asked: protocol.ScanFolder, attached: Attachments
    ) -> Answer[protocol.ListSize]:
        """Returns a page of a folder's file list. An attached buffer limits it to those paths."""
        limits = (asked["max_files"], asked["max_bytes"], asked["enclose_bytes"])
        only = _unpacked(attached.buffers[0]) if attached.buffers else None
        return await self._page(
            asked["page"],
            lambda: self._scan(asked["walk"]).manifest(*limits, asked["empty_folders"], only),
        )

    async def op_sync_survey(
        self, asked: protocol.FindUnsaved, attached: Attachments
    ) -> Answer[protocol.ListSize]:
        """Returns a page of the unsaved files.

        The attached buffer lists files already downloaded.
        """
        return await self._page(
            asked["page"],
            lambda: unsaved.survey(self._allocation, asked, _unpacked(attached.buffers[0])),
        )

    async def _page(
        self, asked: protocol.ListPage, make_list: Callable[[], Json]
    ) -> Answer[protocol.ListSize]:
        """Returns one page of a packed list, calling `make_list` when the first is asked for."""
        if asked["id"] not in self._scans:
            if asked["offset"]:
                raise _interrupted()
            self._scans = dict(list(self._scans.items())[1 - SCANS_KEPT :])
            work = asyncio.to_thread(lambda: _packed(make_list()))
            self._scans[asked["id"]] = asyncio.ensure_future(work)
        whole = await self._scans[asked["id"]]
        return {"size": len(whole)}, [whole[asked["offset"] : asked["offset"] + asked["length"]]]

    async def op_sync_link_data(
        self, asked: protocol.LinkData, _: Attachments
    ) -> Answer[protocol.DataLinked]:
        # Lock, as a worker that takes over a job may ask while the last worker's request still
        # runs.
        async with self._locks.setdefault(asked["stored"], asyncio.Lock()):
            return await asyncio.to_thread(data.link, self._allocation, asked), []

    async def op_sync_mark(
        self, _asked: protocol.ReadDiskClock, _: Attachments
    ) -> Answer[protocol.DiskClock]:
        return {"at": unsaved.mark(self._allocation)}, []

    async def op_sync_flush_drive(
        self, _asked: protocol.FlushDrive, _: Attachments
    ) -> Answer[protocol.Nothing]:
        await asyncio.to_thread(unsaved.flush_drive, self._allocation)
        return {}, []

    async def op_sync_sign(
        self, asked: protocol.SignBlocks, attached: Attachments
    ) -> Answer[protocol.Nothing]:
        root, follows_links = self._allocation.resolve(asked["folder"]), asked["follows_links"]
        sums = (
            file_content.signature(self._content_of(root, path, follows_links), block, count)
            for path, block, count in _unpacked(attached.buffers[0])
        )
        return {}, [await asyncio.to_thread(b"".join, sums)]

    async def op_sync_read(
        self, asked: protocol.ReadRanges, attached: Attachments
    ) -> Answer[protocol.RangesRead]:
        root, follows_links = self._allocation.resolve(asked["folder"]), asked["follows_links"]

        def read() -> Answer[protocol.RangesRead]:
            content = b"".join(
                file_content.read(self._content_of(root, path, follows_links), offset, length)
                for path, offset, length in _unpacked(attached.buffers[0])
            )
            packed = file_content.pack(content, asked["least_savings"])
            return {"packed": packed is not None}, [packed or content]

        return await asyncio.to_thread(read)

    async def op_sync_look(
        self, asked: protocol.OpenRound, attached: Attachments
    ) -> Answer[protocol.StageStatus]:
        """Starts an upload attempt, ending any earlier one, and reports what is at its paths."""
        folder, stage_name = asked["round"]["folder"], asked["round"]["stage"]
        root = self._allocation.resolve(folder)
        if os.path.lexists(root) and not os.path.isdir(root):
            raise RefusalError("invalid_argument", f"`{folder}` is not a folder", path=folder)
        key = os.path.join(root, stage_name)
        self._forget_old_pushes()
        lock = self._locks.setdefault(key, asyncio.Lock())
        async with lock:
            await self._peers.leave(stage_name)
            if key not in self._pushes or self._pushes[key].id != asked["round"]["id"]:
                if key in self._pushes:
                    self._pushes[key].fail(_interrupted())
                self._pushes[key] = Push(asked["round"]["id"], Stage(root, stage_name), lock)
            stage = self._pushes[key].stage

        def look() -> Answer[protocol.StageStatus]:
            folders = {""}
            paths = _unpacked(attached.buffers[0])
            found = [(scanning.look(root, it, folders), stage.staged(it)) for it in paths]
            has_stage = os.path.isdir(stage.folder)
            return {"free_bytes": stage.free_bytes(), "has_stage": has_stage}, [_packed(found)]

        return await asyncio.to_thread(look)

    def _forget_old_pushes(self) -> None:
        """Frees idle uploads, as each holds a file list.

        A late message makes the worker restart.
        """
        for key, push in [*self._pushes.items()][:-PUSHES_KEPT]:
            if time.monotonic() - push.last_request_at > TURN_SECONDS and not push.lock.locked():
                del self._pushes[key], self._locks[key]

    async def op_sync_write(
        self, asked: protocol.WriteFrame, attached: Attachments
    ) -> Answer[protocol.Nothing]:
        """Applies one message of an upload. The last also moves the staged files into place."""
        root = self._allocation.resolve(asked["round"]["folder"])
        key = os.path.join(root, asked["round"]["stage"])
        push, number = self._pushes.get(key), asked["frame"]
        if push is None or push.id != asked["round"]["id"]:
            raise _interrupted()
        while not push.failure and push.applied < number:
            try:
                await asyncio.wait_for(push.moved.wait(), TURN_SECONDS)
            except asyncio.TimeoutError:
                push.fail(_interrupted())
        async with push.lock:
            if not push.failure and push.applied == number:
                try:
                    work = asyncio.to_thread(self._apply, push.stage, asked, attached.buffers)
                    push.advance(await work)
                except Exception as error:  # The later frames fail with the same error.
                    push.fail(error)
        if push.failure and push.applied <= number:
            raise push.failure
        return push.outcome if asked["publish"] else ({}, [])

    def _apply(
        self, stage: Stage, asked: protocol.WriteFrame, buffers: list[bytes]
    ) -> Answer[protocol.Nothing]:
        content = buffers[1] if len(buffers) > 1 else b""
        content = file_content.unpack(content) if asked["packed"] else content
        stage.write(_unpacked(buffers[0]), content)
        if not asked["publish"]:
            return {}, []
        began = time.monotonic()
        refused, stale = stage.publish(), None
        seconds = time.monotonic() - began
        unsaved.note_pushed(self._allocation, stage.take_published())
        if stage.replaced_sources:
            from . import stale_modules  # Slow to import, and seldom needed.

            stale = stale_modules.stale(self._allocation, stage.replaced_sources)
        return {}, [
            _packed({"refused": refused, "stale": stale, "milliseconds": round(1000 * seconds)})
        ]

    async def op_sync_list(
        self, asked: protocol.ListFolder, _: Attachments
    ) -> Answer[protocol.FolderListing]:
        arguments = (self._allocation, asked["path"], asked["offset"], asked["limit"])
        return await asyncio.to_thread(browse.listing, *arguments), []

    async def op_sync_part(
        self, asked: protocol.ReadPart, _: Attachments
    ) -> Answer[protocol.FileSize]:
        arguments = (self._allocation, asked["path"], asked["offset"], asked["limit"])
        return await asyncio.to_thread(browse.part, *arguments)

    async def op_sync_discard(
        self, asked: protocol.DiscardStages, _: Attachments
    ) -> Answer[protocol.DiscardedStages]:
        present = await asyncio.to_thread(browse.discard, self._allocation, asked["paths"])
        return {"present": present}, []

    async def op_sync_make_folder(
        self, asked: protocol.MakeFolder, _: Attachments
    ) -> Answer[protocol.Nothing]:
        os.makedirs(self._allocation.resolve(asked["path"]), exist_ok=True)
        return {}, []

    async def op_sync_freeze(
        self, asked: protocol.FreezeCheckpoint, _: Attachments
    ) -> Answer[protocol.Frozen]:
        return await asyncio.to_thread(checkpoints.freeze, self._allocation, asked), []

    async def op_sync_free_copies(
        self, asked: protocol.FreeCheckpointCopies, _: Attachments
    ) -> Answer[protocol.Nothing]:
        await asyncio.to_thread(checkpoints.free_copies, self._allocation, asked)
        return {}, []

    async def op_sync_reset(
        self, asked: protocol.ResetCheckpoint, _: Attachments
    ) -> Answer[protocol.Cleared]:
        return await asyncio.to_thread(checkpoint_restore.reset, self._allocation, asked), []

    async def op_sync_restore(
        self, asked: protocol.RestoreCheckpoint, _: Attachments
    ) -> Answer[protocol.Nothing]:
        await asyncio.to_thread(checkpoint_restore.restore, self._allocation, asked)
        return {}, []

    async def op_sync_peer_start(
        self, asked: protocol.StartPeer, attached: Attachments
    ) -> Answer[protocol.Nothing]:
        """Starts the WebRTC process.

        The attached buffer lists what to install if aiortc is missing.
        """
        await self._peers.start(asked, bytes(attached.buffers[0]))
        return {}, []

    async def op_sync_peer_answer(
        self, asked: protocol.AnswerOffers, attached: Attachments
    ) -> Answer[protocol.PeerAnswers]:
        return {"answers": await self._peers.answer(asked, attached.secrets)}, []

    async def op_sync_peer_stop(
        self, asked: protocol.StopPeer, _: Attachments
    ) -> Answer[protocol.StoppedPeer]:
        return {"failure": await self._peers.stop(asked["peer"])}, []

    def _scan(self, asked: protocol.Walk) -> scanning.Scan:
        top = browse.existing(self._allocation, asked["folder"])
        bounds = Bounds(self._allocation.root, top, asked["image_folders"], asked["follows_links"])
        return scanning.Scan(top, asked["rules"], bounds)

    def _content_of(self, root: str, path: str, follows_links: bool) -> str:
        """The file to read for a path in a scan's file list, following a symlink if allowed."""
        place = scanning.place(root, path)
        if follows_links and os.path.islink(place):
            target = os.path.realpath(place)
            if is_within(target, self._allocation.root):
                return target
        return place


def _interrupted() -> RefusalError:
    return RefusalError("transfer_failed_staging_preserved", "the runtime lost its place")


def _packed(value: object) -> bytes:
    return file_content.pack(disk.encode(value), -1) or b""


def _unpacked(buffer: bytes) -> Any:
    return json.loads(file_content.unpack(buffer))
