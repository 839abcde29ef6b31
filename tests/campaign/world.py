"""A stand-in, a home on a disk of its own, and two servers that share its store."""

import itertools
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil
from standin import janitor
from standin.state import TOKEN_MARK

from .client import Client
from .disks import Disk
from .ledger import Json, Ledger
from .payload import SECRET_NAME

# More runtimes than are ever allocated between two looks at the listing.
DISKS_AHEAD = 20


class World:
    def __init__(self, folder: Path, binaries: Path) -> None:
        self.folder, self.binaries = folder, binaries
        self.ledger = Ledger(folder)
        self.home = Disk(folder / "home")
        self.work = self.home.folder / "work"
        self.state = self.home.folder / "state"
        self.work.mkdir()
        self.disks: dict[Path, Disk] = {}
        self.secret, self.variable = (
            f"{kind}-{secrets.token_hex(12)}" for kind in ("named", "set")
        )
        # When a reply last told of a full disk.
        self.heard_full_at = 0.0
        self.struck_at = 0.0
        # Held while a runtime's disk is wiped, or written to from outside.
        self.replacing = threading.Lock()
        self._steering = threading.RLock()
        self._generation = itertools.count(1)
        self._standin = subprocess.Popen(
            [sys.executable, "-m", "standin", folder / "s"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=(folder / "standin.log").open("w"),
            text=True,
        )
        urls = self._answer()
        self.machines()
        self.steer("configure", max_runtimes=10)
        self.steer("set_link", round_trip=0.02, megabits=100)
        credentials = folder / "credentials.json"
        credentials.write_text(json.dumps(self.steer("credentials", account="first@example.test")))
        self.environment = {
            janitor.OWNER: str(self.home.folder),
            "HOME": str(self.home.folder),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            # This proxy leads only to the stand-in, so no server can reach Google by mistake.
            "HTTPS_PROXY": urls["proxy_url"],
            "NO_PROXY": "127.0.0.1,localhost",
            "COLAB_MCP_COLAB_URL": urls["url"],
            "COLAB_MCP_CREDENTIALS": str(credentials),
            "COLAB_MCP_STATE_DIR": str(self.state),
            "COLAB_MCP_LOG_LEVEL": "DEBUG",
            "COLAB_MCP_KEEPALIVE_SECONDS": "10",
            "COLAB_MCP_SECRETS": SECRET_NAME,
            SECRET_NAME: self.secret,
        }
        self.clients = [self.serve(0), self.serve(1)]

    def serve(self, place: int) -> Client:
        name = f"{'AB'[place]}{next(self._generation)}"
        with (self.folder / f"server-{'AB'[place]}.log").open("ab") as log:
            process = subprocess.Popen(
                [self.binaries / "colab-mcp", "serve"],
                env=self.environment,
                cwd=self.work,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        return Client(name, process, self.ledger, self._inspect)

    def steer(self, command: str, **arguments: Any) -> Any:
        """Calls a method of the stand-in's `Steering`."""
        with self._steering:
            order = json.dumps({"command": command, "arguments": arguments})
            print(order, file=self._standin.stdin, flush=True)
            answer = self._answer()
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer["result"]

    def machines(self) -> list[Json]:
        """Every runtime that there has been. Those to come get their disks here."""
        with self._steering:
            machines: list[Json] = self.steer("vms")
            for number in range(len(self.disks), len(machines) + DISKS_AHEAD):
                folder = self.folder / "s" / f"v{number + 1}"
                self.disks[folder] = Disk(folder)
        return machines

    def listed(self) -> dict[str, Path]:
        """The runtimes that bill, by endpoint."""
        return {it["endpoint"]: Path(it["folder"]) for it in self.machines() if not it["ended"]}

    def processes(self, folder: Path) -> dict[psutil.Process, str]:
        """The processes of the home or of one runtime, with what each is."""
        found = {}
        for pid in janitor.owned_by(folder):
            try:
                process = psutil.Process(pid)
                found[process] = _role(process)
            except psutil.Error:
                continue
        return found

    def secret_in(self, content: bytes, *, tokens: bool = True) -> str | None:
        kinds = {"the named secret": self.secret, "a value of `environment`": self.variable}
        kinds |= {"a token": TOKEN_MARK} if tokens else {}
        return next((kind for kind, value in kinds.items() if value.encode() in content), None)

    def close(self) -> None:
        for client in self.clients:
            client.kill()
        self._standin.communicate()
        janitor.clear(self.home.folder)
        for disk in (self.home, *self.disks.values()):
            disk.unmount()

    def _inspect(self, where: str, line: bytes) -> None:
        found = self.secret_in(line)
        self.ledger.require(6, not found, f"{found} is in {where}: {line[:300]!r}")
        if tells_of_a_full_disk(line):
            self.heard_full_at = time.time()

    def _answer(self) -> Any:
        assert self._standin.stdout
        return json.loads(self._standin.stdout.readline())


def tells_of_a_full_disk(text: bytes) -> bool:
    return any(it in text for it in (b"No space left", b"disk is full", b"disk_full"))


def _role(process: psutil.Process) -> str:
    words = process.cmdline()
    if Path(process.exe()).name.startswith("colab-mcp"):
        return {"serve": "supervisor"}.get(words[1], words[1]) if words[1:] else "starting"
    if "ipykernel_launcher" in words:
        is_control = any(child.cmdline()[-1:] == ["fork-server"] for child in process.children())
        return "control kernel" if is_control else "kernel"
    if words[-1:] == ["fork-server"]:
        parent = process.parent()
        is_forked = not parent or "ipykernel_launcher" not in parent.cmdline()
        return "process keeper" if is_forked else "fork server"
    if words[-2:-1] == ["kernel"]:
        return "kernel keeper"
    return "jupyter" if any(word.endswith("start_server.py") for word in words) else "work"
