"""What one scenario runs in: a stand-in, its link, and a signed-in home for the server."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from standin import janitor

from .server import PATIENCE_SECONDS, Server, check

CHECKOUT = Path(__file__).resolve().parents[2]
SESSION = "bench"


@dataclass(frozen=True)
class Options:
    # The server's command line. `{url}` in it, or in a variable, is the stand-in's.
    argv: list[str]
    variables: dict[str, str]
    round_trip: float
    megabits: float
    samples: int


class Rig:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.round_trip, self.samples = options.round_trip, options.samples
        self.bytes_per_second = options.megabits * 1e6 / 8
        # Not TMPDIR: socket paths under here must stay within about 100 bytes.
        self.folder = Path(tempfile.mkdtemp(prefix="cm", dir="/tmp")).resolve()
        self.log = self.folder / "server.log"
        self._servers: list[Server] = []
        for name in ("standin", "home/.config/colab-cli", "work"):
            (self.folder / name).mkdir(parents=True)
        self._standin = subprocess.Popen(
            [sys.executable, "-m", "standin", self.folder / "standin"],
            cwd=CHECKOUT / "tests",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        urls = self._answer()
        self.url: str = urls["url"]
        self.steer("set_link", round_trip=options.round_trip, megabits=options.megabits)
        credentials = self.folder / "home/.config/colab-cli/token.json"
        credentials.write_text(json.dumps(self.steer("credentials", account="first@example.test")))
        self.environment = {
            janitor.OWNER: str(self.folder),
            "HOME": str(self.folder / "home"),
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            # This proxy leads only to the stand-in, so no server can reach Google by mistake.
            "HTTPS_PROXY": urls["proxy_url"],
            "NO_PROXY": "127.0.0.1,localhost",
            "COLAB_MCP_COLAB_URL": self.url,
            "COLAB_MCP_CREDENTIALS": str(credentials),
            **{name: text.replace("{url}", self.url) for name, text in options.variables.items()},
        }

    def steer(self, command: str, **arguments: Any) -> Any:
        """Calls a method of the stand-in's `Steering`."""
        order = json.dumps({"command": command, "arguments": arguments})
        print(order, file=self._standin.stdin, flush=True)
        answer = self._answer()
        check("error" not in answer, str(answer.get("error")))
        return answer["result"]

    def server(self, argv: list[str] | None = None) -> Server:
        """Starts the server under test, or another command, and shakes hands."""
        argv = [word.replace("{url}", self.url) for word in argv or self.options.argv]
        self._servers.append(Server(argv, self.environment, self.folder / "work", self.log))
        return self._servers[-1]

    def warm_server(self) -> Server:
        """A server with one session, which has run a cell and a command."""
        server = self.server()
        server.call("colab_start", session=SESSION)
        server.call("colab_execute", code="0")
        server.call("colab_run_command", argv=["true"])
        self.settle()
        return server

    def occupy_kernel(self, server: Server) -> None:
        """Starts a cell that computes until the scenario ends, and waits until it does."""
        mark = self.folder / "busy"
        code = f"open({str(mark)!r}, 'w').close()\nwhile True: pass"
        server.start("colab_execute", code=code, timeout=3600)
        wait_until("the busy cell starts", mark.exists)
        self.settle()

    def wire_bytes(self) -> int:
        """All that has crossed the link, both ways, without TCP's own headers."""
        traffic = self.steer("traffic")
        return int(traffic["bytes_up"] + traffic["bytes_down"])

    def settle(self) -> None:
        """Leaves time for whatever a call does after it has answered."""
        time.sleep(1 + 3 * self.round_trip)

    def close(self) -> None:
        for server in self._servers:
            server.close()
        self._standin.communicate()
        janitor.clear(self.folder)

    def _answer(self) -> Any:
        assert self._standin.stdout
        return json.loads(self._standin.stdout.readline())


def wait_until(what: str, holds: Callable[[], object], seconds: float = PATIENCE_SECONDS) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        check(time.monotonic() < deadline, f"timed out waiting until {what}")
        time.sleep(0.05)
