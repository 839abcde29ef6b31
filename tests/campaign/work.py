"""The work: each method does one piece of it to the end, and hands what it saw to the checker."""

import itertools
import json
import time
from pathlib import Path
from typing import Any

from . import payload
from .caller import GONE, Caller
from .checker import MODEL, Checker
from .ledger import Json, Run, Session
from .world import World

PAYLOAD = payload.__file__
NOTEBOOK = "work.ipynb"
# Long enough for the caller to hear of the start, whatever fault is in the way.
FORGOTTEN_MINUTES = 0.5
SIZES = (40, 3_000, 90_000, 90_000, 700_000)


class User(Caller):
    def __init__(self, world: World, checker: Checker, seed: int, name: str) -> None:
        super().__init__(world, f"{seed} {name}")
        self.checker, self.ledger = checker, world.ledger
        self._names = (f"{name}-{number}" for number in itertools.count(1))

    def cell(self, session: Session) -> None:
        name, secrets = next(self._names), self._secrets()
        order, text = self._order(name, secrets)
        run = Run(name, session, {name: text}, kernel="default")
        self._carry_out(run, "colab_execute", code=_code(order), secrets=secrets)

    def process(self, session: Session) -> None:
        name, secrets = next(self._names), self._secrets()
        order, text = self._order(name, secrets)
        tool, more = "colab_run_command", {}
        home = self.world.work / "files" / name
        if exports := self.random.random() < 0.4:
            order["leaves"] = f"files/{name}"
            rule = {"remote_path": order["leaves"], "local_path": str(home)}
            tool, more = "colab_process_start", {"export_on_exit": [rule]}
        run = Run(name, session, {name: text})
        environment = {"CAMPAIGN_VARIABLE": self.world.variable}
        argv = _argv("work", order)
        self._carry_out(run, tool, argv=argv, secrets=secrets, environment=environment, **more)
        if exports and run.end and run.end["status"] == "succeeded":
            for _ in self.tries(2, f"{name} was exported"):
                if home.exists() or self.ledger.is_lost(session.machine):
                    break
            self.checker.delivered(home, payload.result(name), may_be_absent=True)
            self.ledger.count(self.ledger.work, "exports")

    def command(self, session: Session, name: str, seconds: float) -> None:
        order, text = self._order(name, [])
        argv = _argv("work", {**order, "seconds": seconds})
        self._carry_out(Run(name, session, {name: text}), "colab_run_command", argv=argv)

    def notebook(self, session: Session) -> None:
        name, secrets = next(self._names), self._secrets()
        orders = [self._order(f"{name}.{n}", secrets) for n in range(self.random.randint(1, 4))]
        blank = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
        cells = [{**blank, "id": f"c{n}", "source": _code(it)} for n, (it, _) in enumerate(orders)]
        document = {"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
        path = self.world.work / NOTEBOOK
        payload.put(path, json.dumps(document).encode())
        run = Run(name, session, {it["name"]: text for it, text in orders}, kernel=NOTEBOOK)
        self._carry_out(run, "colab_notebook_run", is_careful=True, path=NOTEBOOK, secrets=secrets)
        if run.end and run.end["status"] == "succeeded":
            for _ in self.tries(2, f"the outputs of {name} were saved"):
                answer = self.call("colab_run_status", run_id=run.end["run_id"])
                if answer.body.get("outputs_saved"):
                    break
            self.checker.notebook_saved(run, path)

    def sync(self, session: Session) -> None:
        """Sends a folder, changes it on both sides, and sends it again."""
        name, direction = next(self._names), self.random.choice(["push", "pull"])
        local, remote = self.world.work / "files" / name, session.machine / "content/files" / name
        source, target = (local, remote) if direction == "push" else (remote, local)
        paths = [f"{'deep/' * (n % 3)}f{n}" for n in range(self.random.randint(3, 9))]
        sent = {
            it: payload.sealed(self.random.randbytes(self.random.choice(SIZES))) for it in paths
        }
        edited = {it: self._edit(sent[it]) for it in self.random.sample(paths, 2)}
        theirs = {it: self._edit(sent[it]) for it in self.random.sample(paths, 1)}
        folders = {"local_folder": str(local), "remote_folder": f"/content/files/{name}"}
        try:
            for at_source, at_target in (sent, {}), (edited, theirs):
                for folder, files in (source, at_source), (target, at_target):
                    for path, content in files.items():
                        self._put(session, folder / path, content)
                # A repeat may join a look at the files that is a second old, as docs/files.md says.
                time.sleep(1.1 if at_target else 0)
                conflicts = self._sync(session, direction=direction, **folders)
                if conflicts is None:
                    return
                moved = {it: new for it, new in at_source.items() if it not in conflicts}
                self.checker.synced(session, target, {**moved, **at_target})
                self.ledger.count(self.ledger.work, "syncs")
        except OSError:
            if not self.ledger.is_lost(session.machine):
                raise

    def job(self, _session: Session) -> None:
        name = next(self._names)
        source, home = self.world.work / "files" / f"{name}-in", self.world.work / "files" / name
        payload.put(source / "input", payload.result("input"))
        order = {"marks": str(self.ledger.marks_file), "name": name, "steps": 8}
        for _ in self.tries(2, f"{name} was taken"):
            answer = self.call(
                "colab_job_start",
                argv=_argv("train", order),
                source=str(source),
                output_dir=str(home),
                checkpoints=["state"],
                artifacts=["model"],
                checkpoint_seconds=1,
                max_restarts=100,
                gpu="CPU",
                environment={"CAMPAIGN_VARIABLE": self.world.variable},
                request_id=name,
                timeout=self.timeout(),
            )
            if not answer.code:
                break
        end, _ = self.follow(answer.body["run_id"])
        self.checker.job_ended(name, end, home)
        self.ledger.count(self.ledger.work, "jobs")

    def visit(self, _session: Session) -> None:
        """Starts a session and stops it, perhaps before it is ready, or else forgets it."""
        name, chance = next(self._names), self.random.random()
        if chance < 0.33:
            self.call("colab_start", session=name, gpu="CPU", timeout=self.random.uniform(0.1, 2))
            self.stop(name)
        elif chance < 0.67:
            self.forget(self.start(name, idle_minutes=FORGOTTEN_MINUTES))
        else:
            session = self.start(name)
            self.process(session)
            self.end(session)
        self.ledger.count(self.ledger.work, "sessions")

    def end(self, session: Session) -> None:
        has_model = self._leave_model(session)
        self.stop(session.name)
        self.checker.stopped(session)
        if has_model:
            self.checker.rescued(session)

    def forget(self, session: Session) -> None:
        has_model = self._leave_model(session)
        # This succeeds only if the release had not begun when the model was written.
        has_model &= not self.call("colab_files", session=session.name, action="list").code
        for _ in self.tries(8, f"{session.name}, which nobody uses, was released"):
            if session.endpoint not in self.world.listed():
                break
        if has_model:
            self.checker.rescued(session)
        # One that Colab took back stays on record until it is stopped.
        self.stop(session.name)

    def _leave_model(self, session: Session) -> bool:
        """Writes a file that only the runtime has. False if it is gone or its disk is full."""
        try:
            self._put(session, session.machine / "content" / MODEL, payload.result(session.name))
        except OSError:
            return False
        return True

    def _carry_out(self, run: Run, tool: str, is_careful: bool = False, **arguments: Any) -> None:
        """A careless caller gives no `request_id`, and so cannot repeat a call that failed."""
        is_careful |= self.random.random() < 0.8
        arguments |= {"session": run.session.name, "label": run.name}
        arguments |= {"request_id": run.name} if is_careful else {}
        self.ledger.runs.append(run)
        for _ in self.tries(2, f"{run.name} was taken"):
            answer = self.call(tool, **arguments, timeout=self.timeout())
            if not answer.code:
                run.end, run.text = self.follow(answer.body["run_id"])
                run.denied = run.end.get("cause") == "never_started"
                if not (run.denied and is_careful):
                    break
                run.end = None
            elif not is_careful:
                run.denied = answer.body.get("request_submission") == "not_submitted"
                break
            elif answer.code in GONE:
                self.checker.called_gone(run.session, answer.code)
                break
            if run.denied:
                self.checker.ran_at_most_once(run)
                run.denied = False
        self.checker.run_ended(run)
        kind = {None: "processes", NOTEBOOK: "notebooks"}.get(run.kernel, "cells")
        self.ledger.count(self.ledger.work, kind)

    def _sync(self, session: Session, **arguments: Any) -> list[str] | None:
        """The conflicts, or None if the runtime has gone."""
        for _ in self.tries(5, f"{arguments} was synced"):
            arguments |= {"session": session.name, "timeout": self.timeout()}
            answer = self.call("colab_workspace_sync", **arguments)
            if answer.code in GONE:
                self.checker.called_gone(session, answer.code)
                return None
            if answer.code == "sync_conflict" or not (answer.code or "status" in answer.body):
                break
        conflicts = answer.body.get("conflicts", [])
        return [it["path"] if isinstance(it, dict) else it for it in conflicts]

    def _put(self, session: Session, path: Path, content: bytes) -> None:
        # The stand-in cannot boot a machine in a folder that is being written to.
        with self.world.replacing:
            if self.ledger.is_lost(session.machine):
                raise FileNotFoundError(path)
            payload.put(path, content)

    def _edit(self, content: bytes) -> bytes:
        body = content[:-32]
        at = self.random.randrange(len(body))
        return payload.sealed(body[:at] + self.random.randbytes(100) + body[at:])

    def _secrets(self) -> list[str]:
        return [payload.SECRET_NAME] * (self.random.random() < 0.4)

    def _order(self, name: str, secrets: list[str]) -> tuple[Json, str]:
        """The arguments of `payload.work`, and what a reader should be shown of its output."""
        lines, seconds = self.random.choice([3, 3, 200, 4000]), self.random.choice([0, 0.3, 1, 3])
        order = {"marks": str(self.ledger.marks_file), "name": name}
        text = "".join(payload.printed(name, lines, "[secret]" if secrets else "no secret"))
        return {**order, "lines": lines, "seconds": seconds}, text


def _code(order: Json) -> str:
    return f"import runpy; runpy.run_path({PAYLOAD!r})['work'](**{order!r})"


def _argv(function: str, order: Json) -> list[str]:
    return ["python", "-IS", PAYLOAD, function, json.dumps(order)]
