"""Breaks each promise behind the checker's back, to show that it notices that and nothing else."""

import os
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import payload
from .client import Answer
from .ledger import PROMISES
from .rounds import Rounds
from .work import User


class Renaming(User):
    """Sends its work again under a new id, as a server that broke the third promise would."""

    def call(self, tool: str, /, **arguments: Any) -> Answer:
        if tool == "colab_execute":
            super().call(tool, **{**arguments, "request_id": "another", "timeout": 60})
        return super().call(tool, **arguments)


def close_the_connection(rounds: Rounds, _user: User) -> None:
    world = rounds.world
    world.clients[0].process.kill()
    world.clients[0].call("colab_health")
    world.clients[0] = world.serve(0)


def kill_the_work(rounds: Rounds, user: User) -> None:
    ledger = rounds.ledger
    name = "doomed"

    def kill() -> None:
        while not (begun := ledger.marks(name, "begin")):
            time.sleep(0.05)
        os.kill(begun[0]["pid"], signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    user.command(rounds.session, name, seconds=600)


def run_it_twice(rounds: Rounds, _user: User) -> None:
    Renaming(rounds.world, rounds.checker, 0, "twice").cell(rounds.session)


def leak_a_runtime(rounds: Rounds, _user: User) -> None:
    stray = rounds.world.steer("open_in_browser", account="first@example.test", accelerator="NONE")
    rounds.checker.audit([rounds.session], patience=0)
    rounds.world.steer("reclaim", endpoint=stray["endpoint"])


def tear_a_file(rounds: Rounds, _user: User) -> None:
    path = rounds.session.machine / "content/files/torn"
    payload.put(path, payload.result("torn")[:100_000])
    rounds.checker.glance()
    path.unlink()


def leak_a_secret(rounds: Rounds, user: User) -> None:
    """Code that was not given a secret, but finds it, has it stored unmasked."""
    Path(rounds.session.machine, "home/found").write_text(rounds.world.secret)
    argv = ["cat", str(rounds.session.machine / "home/found")]
    user.until(6, "colab_run_command", session=rounds.session.name, argv=argv)
    rounds.checker.search_for_secrets()


class Hasty(User):
    """Forces its stops, as a server that broke the seventh promise would."""

    def stop(self, name: str, *, force: bool = False) -> None:
        super().stop(name, force=True)


def destroy_the_only_copy(rounds: Rounds, _user: User) -> None:
    user = Hasty(rounds.world, rounds.checker, 0, "hasty")
    user.end(user.start("hasty"))


class Unbounded(User):
    """Attaches where it was to allocate, and so gets a runtime with no limit."""

    def call(self, tool: str, /, **arguments: Any) -> Answer:
        if tool == "colab_start":
            opened = self.world.steer(
                "open_in_browser", account="first@example.test", accelerator="NONE"
            )
            arguments = {"session": "unbounded", "attach": opened["endpoint"], "timeout": 600}
        return super().call(tool, **arguments)


def lift_the_ceiling(rounds: Rounds, _user: User) -> None:
    user = Unbounded(rounds.world, rounds.checker, 0, "unbounded")
    user.stop(user.start("unbounded").name)


BREAKS: dict[int, Callable[[Rounds, User], None]] = {
    1: close_the_connection,
    2: kill_the_work,
    3: run_it_twice,
    4: leak_a_runtime,
    5: tear_a_file,
    6: leak_a_secret,
    7: destroy_the_only_copy,
    8: lift_the_ceiling,
}


def sabotage(rounds: Rounds) -> bool:
    ledger, user = rounds.ledger, User(rounds.world, rounds.checker, 0, "sabotage")
    caught = 0
    for promise, spoil in BREAKS.items():
        with rounds.guarded():
            spoil(rounds, user)
        is_caught = {broken for broken, _ in ledger.violations} == {promise}
        print(f"{'Caught' if is_caught else 'MISSED'} {promise}, {PROMISES[promise]}:")
        print(*(f"    {problem}" for _, problem in ledger.violations), sep="\n", flush=True)
        caught += is_caught
        ledger.violations.clear()
        ledger.runs.clear()
    return caught == len(PROMISES)
