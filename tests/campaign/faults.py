"""The faults. Each says whether it hit anything, and only then is it counted."""

import contextlib
import json
import random
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from .disks import Disk
from .ledger import Json
from .world import World, tells_of_a_full_disk

# Whether it hit. A fault that lies in wait gives a way to ask that later.
Hit = bool | Callable[[], bool]

# How many cards of each kind the deck has. What costs a boot is rare, to keep the pace up.
DECK = {
    "kill_worker": 9,
    "kill_server": 6,
    "kill_keepalive": 3,
    "reload": 6,
    "kill_control_kernel": 3,
    "kill_fork_server": 2,
    "kill_process_keeper": 3,
    "kill_kernel_keeper": 2,
    "cut_sockets": 7,
    "stall_sockets": 2,
    "half_close_sockets": 5,
    "expire_access_tokens": 3,
    "expire_proxy_tokens": 4,
    "lose_runtime_answer": 8,
    "lose_runtime_request": 3,
    "lose_provider_answer": 6,
    "recycle_runtime": 1,
    "reclaim_runtime": 1,
    "fill_home_disk": 3,
    "fill_runtime_disk": 3,
}
# How long to wait for a process to begin, so that there is a keeper to kill.
WATCH_SECONDS = 2
ROUTES = ("assign_post", "unassign_post", "assignments", "token", "kernel_start", "socket")
MESSAGES = ('"submit_', '"submit_', '"sync_', '"sync_', '"poll"', "execute_request")


class Faults:
    def __init__(self, world: World, seed: int, deck: dict[str, int]) -> None:
        self.world, self.ledger = world, world.ledger
        self._random = random.Random(f"{seed} targets")
        self._cards = _deal(deck, random.Random(f"{seed} faults"))
        self._waiting: list[tuple[str, Callable[[], bool]]] = []
        self._traps: dict[str, int] = {}
        self._full: dict[Disk, threading.Timer] = {}

    def strike(self) -> None:
        kind = next(self._cards)
        self.ledger.note(f"FAULT {kind}")
        hit = getattr(self, kind)()
        self.world.struck_at = time.time()
        if hit:
            self._waiting.append((kind, hit if callable(hit) else lambda: True))
        self.tally()

    def tally(self) -> None:
        for entry in [entry for entry in self._waiting if entry[1]()]:
            self._waiting.remove(entry)
            self.ledger.count(self.ledger.faults, entry[0])

    def relent(self) -> None:
        for timer in self._full.values():
            timer.join()

    def kill_worker(self) -> Hit:
        return self._kill(self._pick(self.world.home.folder, "worker"))

    def kill_keepalive(self) -> Hit:
        return self._kill(self._pick(self.world.home.folder, "keepalive"))

    def kill_server(self) -> Hit:
        """Sometimes both, and for long enough that the detached keepalive takes over."""
        places = self._random.choice([[0], [0], [0], [1], [1], [1], [0, 1]])
        for place in places:
            self.ledger.note(f"killing {self.world.clients[place].name}")
            self.world.clients[place].kill()
        time.sleep(3 * (len(places) - 1))
        for place in places:
            self.world.clients[place] = self.world.serve(place)
        return True

    def reload(self) -> Hit:
        client, drain = self._random.choice(self.world.clients), self._random.choice([1, 300])
        done = threading.Event()

        def ask() -> None:
            answer = client.call("colab_connector", action="reload", drain_timeout_seconds=drain)
            if not answer.code and answer.body.get("status") != "running":
                done.set()

        threading.Thread(target=ask, daemon=True).start()
        return done.is_set

    def kill_control_kernel(self) -> Hit:
        return any(self._kill(self._pick(it, "control kernel")) for it in self._machines())

    def kill_fork_server(self) -> Hit:
        return any(self._kill(self._pick(it, "fork server")) for it in self._machines())

    def kill_process_keeper(self) -> Hit:
        """One whose process has left its first mark, by which the checker knows the keeper."""
        deadline = time.monotonic() + WATCH_SECONDS
        while time.monotonic() < deadline:
            for name in reversed(self.ledger.marked()[-30:]):
                begun, ended = (self.ledger.marks(name, event) for event in ("begin", "end"))
                if begun and not ended and self._kill_keeper_of(begun[0]):
                    return True
            time.sleep(0.2)
        return False

    def _kill_keeper_of(self, mark: Json) -> bool:
        machine = Path(mark["machine"])
        if not psutil.pid_exists(mark["parent"]):
            return False
        for process, role in self.world.processes(machine).items():
            if (process.pid, role) == (mark["parent"], "process keeper"):
                self.ledger.strike("keeper", machine, process.pid)
                return self._kill(process)
        return False

    def kill_kernel_keeper(self) -> Hit:
        for machine in self._machines():
            if keeper := self._pick(machine, "kernel keeper"):
                with contextlib.suppress(OSError, psutil.Error, IndexError):
                    record = json.loads(Path(keeper.cmdline()[-1], "kernel.json").read_bytes())
                    self.ledger.strike("keeper", machine, record["name"])
                    return self._kill(keeper)
        return False

    def cut_sockets(self) -> Hit:
        return bool(self.world.steer("cut_sockets"))

    def stall_sockets(self) -> Hit:
        return bool(self.world.steer("stall_sockets"))

    def half_close_sockets(self) -> Hit:
        return bool(
            self.world.steer(
                "half_close_sockets", towards=self._random.choice(["client", "server"])
            )
        )

    def expire_access_tokens(self) -> Hit:
        return self._expire("access")

    def expire_proxy_tokens(self) -> Hit:
        return self._expire("proxy", status=self._random.choice([401, 403, 404]))

    def lose_runtime_answer(self) -> Hit:
        return self._trap("message", "lose_answer", self._random.choice(MESSAGES))

    def lose_runtime_request(self) -> Hit:
        return self._trap("message", "disconnect", self._random.choice(MESSAGES))

    def lose_provider_answer(self) -> Hit:
        return self._trap(self._random.choice(ROUTES), "lose_answer")

    def recycle_runtime(self) -> Hit:
        return self._take("replace")

    def reclaim_runtime(self) -> Hit:
        return self._take("reclaim")

    def fill_home_disk(self) -> Hit:
        return self._fill(self.world.home)

    def fill_runtime_disk(self) -> Hit:
        return any(self._fill(self.world.disks[it]) for it in self._machines()[:1])

    def _machines(self) -> list[Path]:
        """Those that have booted, in a random order."""
        live = [it for it in self.world.machines() if it["boot_seconds"] and not it["ended"]]
        return [Path(it["folder"]) for it in self._random.sample(live, len(live))]

    def _pick(self, folder: Path, role: str) -> psutil.Process | None:
        found = [process for process, its in self.world.processes(folder).items() if its == role]
        return self._random.choice(found) if found else None

    def _kill(self, process: psutil.Process | None) -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process:
                process.kill()
                self.ledger.note(f"killed {process.pid}")
                return True
        return False

    def _expire(self, kind: str, **arguments: int) -> Hit:
        """It has hit once an expired token has been refused."""
        if any(waiting == f"expire_{kind}_tokens" for waiting, _ in self._waiting):
            return False
        self.world.steer(f"expire_{kind}_tokens", **arguments)
        before = self.world.steer("refused_tokens").get(kind, 0)
        return lambda: bool(self.world.steer("refused_tokens").get(kind, 0) > before)

    def _trap(self, route: str, kind: str, containing: str = "") -> Hit:
        """One at a time for each route, or those of a rare request would pile up."""
        name = route + containing
        if name in self._traps and not self.world.steer("hits", fault=self._traps[name]):
            return False
        fault = {"route": route, "fault": {"kind": kind}, "containing": containing}
        trap = self._traps[name] = self.world.steer("inject", **fault, times=1)
        self.ledger.note(f"{kind} waits for {route} {containing}")
        return lambda: bool(self.world.steer("hits", fault=trap))

    def _take(self, how: str) -> Hit:
        self.relent()
        for machine in self._machines()[:1]:
            with self.world.replacing:
                for endpoint in [it for it, at in self.world.listed().items() if at == machine]:
                    self.ledger.note(f"taking {endpoint}, {machine.name}")
                    self.ledger.strike("loss", machine)
                    self.world.steer(how, endpoint=endpoint)
                    return True
        return False

    def _fill(self, disk: Disk) -> Hit:
        """It has hit if a reply or a log tells of a write that failed meanwhile."""
        if any(timer.is_alive() for timer in self._full.values()):
            return False
        seconds, began = self._random.uniform(1, 4), time.time()
        logs = {log: log.stat().st_size for log in self.world.folder.glob("server-*.log")}
        was_felt = threading.Event()

        def free() -> None:
            disk.free()
            self.ledger.strike("full", disk.folder)
            self.ledger.note(f"{disk.folder.name} has room again")
            if self.world.heard_full_at > began or tells_of_a_full_disk(b"".join(_tails(logs))):
                was_felt.set()

        self.ledger.strike("full", disk.folder, lasts=seconds)
        disk.fill(spare_pages=self._random.choice([0, 0, 1, 4, 30]))
        self._full[disk] = threading.Timer(seconds, free)
        self._full[disk].start()
        return was_felt.is_set


def _deal(deck: dict[str, int], chance: random.Random) -> Iterator[str]:
    """One of each kind comes first, so that a short campaign tries them all."""
    yield from chance.sample([*deck], len(deck))
    while True:
        yield from chance.sample([*deck], sum(deck.values()), counts=[*deck.values()])


def _tails(offsets: dict[Path, int]) -> Iterator[bytes]:
    for path, offset in offsets.items():
        with path.open("rb") as file:
            file.seek(offset)
            yield file.read()
