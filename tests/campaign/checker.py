"""Judges the promises from outside: by the work's marks, the disks and the provider's listing.

What the server says is only ever the claim under test. It is excused only by a fault in the ledger
at which docs/promises.md says that the promise ends. The first promise is judged by each `Client`.
"""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from standin.state import TOKEN_MARK

from . import payload
from .caller import SETTLE_SECONDS, Caller
from .ledger import Json, Run, Session
from .world import World

MODEL = "files/only-copy"
# Of earlier rounds, so many runs are read again.
REREAD = 5
# From a signal to a keeper until it is certain to have let go of its lock.
DYING_SECONDS = 5
# On a full disk the kernel itself prints this, once, into whichever cell is running. It comes from
# a thread, so whole lines of the cell's may come before its line end.
IPYTHONS_REMARK = re.compile(
    r"The history saving thread hit an .*? written to the database\.((?:.+\n)*)\n?"
)


class Checker:
    def __init__(self, world: World) -> None:
        self.world, self.ledger = world, world.ledger
        self.require = world.ledger.require
        self._caller = Caller(world, "checker")
        self._audited = 0
        self._seen: dict[Path, tuple[int, ...]] = {}
        self._kernels: dict[tuple[Path, str], int] = {}
        self._read_to: dict[Path, int] = {}

    def run_ended(self, run: Run) -> None:
        self.ran_at_most_once(run)
        if run.end is None or run.denied:
            return
        machine, status = run.session.machine, run.end["status"]
        is_lost, is_orphan = self.ledger.is_lost(machine), self._lost_its_keeper(run)
        was_full = self.ledger.was_struck("full", machine, since=run.asked_at)
        said = f"{run.name} is {status} ({run.end.get('cause')}: {run.end.get('message')})"
        if status == "succeeded":
            unfinished = [name for name in run.parts if not self.ledger.marks(name, "end")]
            self.require(2, not unfinished, f"{said}, but {unfinished} never ended")
        else:
            may_be = ["lost", "cancelled"] * is_lost + ["lost", "unknown"] * is_orphan
            self.require(2, status in may_be, f"{said}, though no fault excuses that")

        whole, text = "".join(run.parts.values()), self._own(run, run.text)
        if status == "succeeded" and run.end.get("output_complete", True):
            problem = f"{run.name} printed {len(whole)} bytes, and {len(text)} others were kept"
            self.require(2, text == whole, problem)
        elif status == "succeeded":
            self.require(2, is_lost or was_full, f"{run.name} lost output for no reason")
        if not was_full:
            self.require(2, whole.startswith(text), f"{run.name} shows what it never printed")

    def ran_at_most_once(self, run: Run) -> None:
        for name in run.parts:
            begun = self.ledger.marks(name, "begin")
            self.require(3, len(begun) <= 1, f"{name} ran {len(begun)} times")
            self.require(3, not (run.denied and begun), f"{name} ran, and was said not to have")
            if begun and run.kernel:
                pid = self._kernels.setdefault((run.session.machine, run.kernel), begun[0]["pid"])
                self.require(2, pid == begun[0]["pid"], f"{name} ran in a blank kernel")

    def job_ended(self, name: str, end: Json, home: Path) -> None:
        attempts = [it for it in self.ledger.marked() if it.startswith(f"{name}/")]
        for attempt in attempts:
            first, *again = self.ledger.marks(attempt, "begin")
            self.require(3, not again, f"attempt {attempt} ran twice")
            torn = self.ledger.marks(attempt, "torn")
            self.require(5, not torn, f"attempt {attempt} was given a torn checkpoint")
            machine = Path(first["machine"])
            is_orphan = self.ledger.was_struck("keeper", machine, first["parent"])
            if attempt != attempts[-1]:
                was_lost = self.ledger.is_lost(machine) or is_orphan
                self.require(3, was_lost, f"{name} was restarted, though {attempt} was not lost")
        said = f"{name} is {end['status']} ({end.get('cause')}: {end.get('message')})"
        if self.require(2, end["status"] == "succeeded", said):
            has_ended = attempts and self.ledger.marks(attempts[-1], "end")
            self.require(2, has_ended, f"{said}, but its program never ended")
            self.delivered(home / "model", payload.result(name))
            last = payload.sealed(b"0008" + payload.result(name))
            for path in payload.CHECKPOINT:
                self.delivered(home / path, last)

    def called_gone(self, session: Session, code: str) -> None:
        problem = f"{session.name} is given up as {code}, but its runtime is there"
        self.require(2, self.ledger.is_lost(session.machine), problem)

    def stopped(self, session: Session) -> None:
        is_listed = session.endpoint in self.world.listed()
        self.require(4, not is_listed, f"{session.name} was stopped, but is still listed")

    def rescued(self, session: Session) -> None:
        """The session has ended, and its runtime had the only copy of `MODEL`."""
        copies = self.world.work.glob(f"colab_results/{session.name}-*/{MODEL}")
        is_home = payload.result(session.name) in map(_read, copies)
        problem = f"{session.name} was released, and the only copy of its model went with it"
        self.require(7, is_home or self.ledger.is_lost(session.machine), problem)

    def delivered(self, path: Path, content: bytes, *, may_be_absent: bool = False) -> None:
        found = _read(path)
        holds = found == content or (may_be_absent and found is None)
        self.require(5, holds, f"{path} is {'absent' if found is None else 'not what was made'}")

    def synced(self, session: Session, target: Path, expected: dict[str, bytes]) -> None:
        wrong = [path for path, content in expected.items() if _read(target / path) != content]
        problem = f"after a sync, {wrong} in {target} are stale or were overwritten"
        self.require(5, not wrong or self.ledger.is_lost(session.machine), problem)

    def notebook_saved(self, run: Run, path: Path) -> None:
        assert run.end
        cells = json.loads(path.read_bytes())["cells"]
        saved = ["".join("".join(it["text"]) for it in cell["outputs"]) for cell in cells]
        saved = [self._own(run, text) for text in saved]
        if run.end.get("output_complete", True):
            self.require(2, saved == [*run.parts.values()], f"{run.name} was not saved as it ran")

    def glance(self) -> None:
        """What must hold at every moment. It is called all the time, while the faults strike."""
        machines = [disk.folder / "content/files" for disk in [*self.world.disks.values()]]
        for folder in (self.world.work, *machines):
            for path, content in self._changed(folder):
                self.require(5, _is_whole(path, content), f"{path} is there, but not whole")
                self._no_secret(path, content)
        for process in psutil.process_iter(["cmdline"]):
            line = " ".join(process.info["cmdline"] or [])
            self._no_secret(f"the command line `{line[:80]}`", line.encode())

    def audit(self, live: list[Session], patience: float = SETTLE_SECONDS) -> None:
        """What must hold once the faults have stopped and all work has been seen to its end."""
        kept = {session.endpoint for session in live}
        deadline = time.monotonic() + patience
        while (strays := set(self.world.listed()) - kept) and time.monotonic() < deadline:
            time.sleep(0.3)
        self.require(4, not strays, f"{strays} still bill, and nobody uses them")
        fresh, earlier = self.ledger.runs[self._audited :], self.ledger.runs[: self._audited]
        self._audited = len(self.ledger.runs)
        for run in fresh:
            self._ran_to_its_end(run)
        for run in self.ledger.runs:
            self.ran_at_most_once(run)
        for run in self._caller.random.sample(earlier, min(REREAD, len(earlier))):
            if run.end:
                text = self._caller.output(run.end["run_id"])
                self.require(2, text == run.text, f"the output of {run.name} has changed at home")
        self.glance()
        self.search_for_secrets()

    def search_for_secrets(self) -> None:
        for log in self.world.folder.glob("server-*.log"):
            with log.open("rb") as file:
                file.seek(max(self._read_to.get(log, 0) - 100, 0))
                self._no_secret(log, file.read())
                self._read_to[log] = file.tell()
        for path, content in self._changed(self.world.state, skip=("workers",)):
            # Sign-ins and runtime tokens are kept here, outside the output and the logs.
            is_shown = path.suffix == ".log" or "runs" in path.parts
            self._no_secret(path, content, tokens=is_shown)
            with contextlib.suppress(FileNotFoundError):
                is_private = TOKEN_MARK.encode() not in content or not path.stat().st_mode & 0o077
                self.require(6, is_private, f"others can read the tokens in {path}")
        for machine in self.world.listed().values():
            for path, content in self._changed(machine / "tmp", hidden=True):
                self._no_secret(path, content)

    def _ran_to_its_end(self, run: Run) -> None:
        """Also of work whose caller never got a handle."""
        if not any(self.ledger.marks(name, "begin") for name in run.parts):
            return
        for _ in self._caller.tries(2, f"{run.name} ran to its end"):
            if self.ledger.is_lost(run.session.machine) or self._lost_its_keeper(run):
                return
            if all(self.ledger.marks(name, "end") for name in run.parts):
                return
            last = [mark for name in run.parts for mark in self.ledger.marks(name, "begin")][-1]
            if not psutil.pid_exists(last["pid"]) and not self.ledger.marks(last["name"], "end"):
                self.require(2, False, f"{run.name} began, and died before its end")
                return

    def _own(self, run: Run, text: str) -> str:
        was_full = run.kernel and self.ledger.was_struck("full", run.session.machine)
        return IPYTHONS_REMARK.sub(r"\1", text, count=1) if was_full else text

    def _lost_its_keeper(self, run: Run) -> bool:
        machine = run.session.machine
        if run.kernel:
            since = run.asked_at - DYING_SECONDS
            return self.ledger.was_struck("keeper", machine, run.kernel, since)
        begun = self.ledger.marks(run.name, "begin")
        return any(self.ledger.was_struck("keeper", machine, it["parent"]) for it in begun)

    def _no_secret(self, where: object, content: bytes, *, tokens: bool = True) -> None:
        found = self.world.secret_in(content, tokens=tokens)
        self.require(6, not found, f"{found} is in {where}")

    def _changed(
        self, folder: Path, skip: tuple[str, ...] = (), *, hidden: bool = False
    ) -> Iterator[tuple[Path, bytes]]:
        """The files that are new since the last look. Stages have hidden names."""
        for parent, folders, names in os.walk(folder):
            folders[:] = [it for it in folders if it not in skip and (hidden or it[0] != ".")]
            for path in (Path(parent, it) for it in names if hidden or it[0] != "."):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    version = (status.st_ino, status.st_size, status.st_ctime_ns)
                    if self._seen.get(path) != version and path.is_file():
                        self._seen[path] = version
                        yield path, path.read_bytes()


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def _is_whole(path: Path, content: bytes) -> bool:
    if path.suffix != ".ipynb":
        return payload.is_whole(content)
    try:
        return bool(json.loads(content)["cells"])
    except ValueError:
        return False
