"""A server under measurement."""

import subprocess
import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import psutil
from lib.client import Connection
from lib.client import Reply as Reply
from lib.common import Failed as Failed

PATIENCE_SECONDS = 60
# Spare threads end after 10 idle seconds, and spare connections after 15 to 30.
REST_SECONDS = 35


def check(condition: object, problem: str) -> None:
    if not condition:
        raise Failed(problem[:600])


class Server(Connection):
    def __init__(self, argv: list[str], environment: dict[str, str], cwd: Path, log: Path) -> None:
        with log.open("ab") as stderr:
            self.started = time.perf_counter()
            pipe = subprocess.PIPE
            process = subprocess.Popen(
                argv, env=environment, cwd=cwd, stdin=pipe, stdout=pipe, stderr=stderr
            )
        super().__init__(process)
        self.open()

    def start(self, tool: str, /, **arguments: Any) -> Future[Reply]:
        """Calls a tool without waiting."""
        return self.send("tools/call", {"name": tool, "arguments": arguments})

    def call(self, tool: str, /, **arguments: Any) -> Reply:
        """Calls a tool that must succeed."""
        patience = PATIENCE_SECONDS + arguments.get("timeout", 0)
        reply = self.start(tool, **arguments).result(patience)
        check(reply.result, f"{tool} gave an empty result")
        return reply

    def processes(self) -> list[psutil.Process]:
        """The server and its descendants."""
        root = psutil.Process(self.process.pid)
        return [root, *root.children(recursive=True)]

    def resident_bytes(self) -> int:
        return sum(process.memory_info().rss for process in self.processes())

    def wake_ups(self) -> int:
        """How often any of its threads is switched to in 10 s, once it has come to rest."""

        def switches() -> int:
            tasks = [Path(f"/proc/{process.pid}/task") for process in self.processes()]
            statuses = [thread / "status" for task in tasks for thread in task.iterdir()]
            lines = [line for status in statuses for line in status.read_text().splitlines()]
            return sum(int(line.split()[1]) for line in lines if "ctxt_switches" in line)

        time.sleep(REST_SECONDS)
        before = switches()
        time.sleep(10)
        return switches() - before

    def worker_pid(self) -> int:
        """The process that does the work: the server itself unless it has a supervisor."""
        tools = self.request("tools/list", {}).result["tools"]
        if any(tool["name"] == "colab_connector" for tool in tools):
            return int(self.call("colab_connector", action="status").json["worker_pid"])
        return self.process.pid


def peak_bytes(pid: int) -> int:
    """The most that the process has ever had resident, as the kernel recorded it."""
    status = Path(f"/proc/{pid}/status")
    check(status.exists(), f"no record of process {pid}: it has died, or this is not Linux")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
