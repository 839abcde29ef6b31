"""A worker that speaks the supervisor's protocol, and misbehaves on request.

Tests rewrite NAME and FAULT to make a new build. Each process appends what happens to it to the
file named by FAKE_EVENTS.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import socket
import subprocess
import sys
import threading
import time
from typing import Any

NAME = "first"
FAULT = ""

Json = dict[str, Any]


def record(event: str) -> None:
    with open(os.environ["FAKE_EVENTS"], "a") as events:
        events.write(f"{os.getpid()} {event}\n")


def hang() -> None:
    # With a child, which must not be left behind either.
    subprocess.run(["sleep", "600"], check=False)


def text(value: Json) -> Json:
    return {"content": [{"type": "text", "text": json.dumps(value)}]}


class Worker:
    def __init__(self, path: str) -> None:
        self.link = socket.socket(socket.AF_UNIX)
        self.link.connect(path)
        self.writing = threading.Lock()
        self.waits_ended = False
        self.cancelled: set[int] = set()
        self.client: Json = {}
        self.duty = os.open(os.environ["FAKE_EVENTS"] + ".duty", os.O_CREAT | os.O_RDWR)

    def serve(self) -> None:
        version = 99 if FAULT == "protocol" else 1
        self.send({"protocol": version, "oldest_protocol": version, "lost_call_hint": "Ask me."})
        lines = self.link.makefile("rb")
        lines.readline()
        for line in lines:
            message = json.loads(line)
            if "id" in message:
                threading.Thread(target=self.answer, args=[message], daemon=True).start()
            elif message["method"] == "notifications/cancelled":
                self.cancelled.add(message["params"]["requestId"])

    def send(self, message: Json) -> None:
        with self.writing:
            self.link.sendall(json.dumps(message).encode() + b"\n")

    def answer(self, request: Json) -> None:
        method, params = request["method"], request.get("params", {})
        if f"hang at {method}" == FAULT:
            hang()
        if f"exit at {method}" == FAULT:
            os.write(2, f"{NAME} cannot bear {method}".encode())
            os._exit(3)
        if f"garbage at {method}" == FAULT:
            self.link.sendall(b"Segmentation fault\n")
        result: Json | None = {}
        if method == "initialize":
            self.client = params["clientInfo"]
            result = {"capabilities": {"tools": {}}, "instructions": "A fake."}
        elif method == "tools/list":
            result = self.tools()
        elif method == "tools/call":
            result = self.call(request["id"], params)
        else:
            self.control(method.removeprefix("supervisor/"))
        if result is not None:
            self.send({"jsonrpc": "2.0", "id": request["id"], "result": result})

    def tools(self) -> Json:
        names = ["colab_health", "colab_stop", "who", "hold", "scribble", NAME]
        if FAULT == "no stop":
            names.remove("colab_stop")
        if FAULT == "long twins":
            names += ["x" * 50_000] * 2
        if FAULT == "own connector":
            names.append("colab_connector")
        return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]}

    def control(self, control: str) -> None:
        record(control)
        if control == "activate":
            try:
                fcntl.flock(self.duty, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                record("found the duty taken")
        elif control == "retire":
            fcntl.flock(self.duty, fcntl.LOCK_UN)
        elif control == "end_waits":
            self.waits_ended = True

    def call(self, ticket: int, params: Json) -> Json | None:
        who = {"name": NAME, "pid": os.getpid(), "client": self.client["name"]}
        if "serial" in params["arguments"]:
            record(f"ran {params['arguments']['serial']}")
        if params["name"] == "colab_health" and FAULT == "unhealthy":
            return {"content": [{"type": "text", "text": "the store is damaged"}], "isError": True}
        if params["name"] == "scribble":
            self.link.sendall(b"not JSON\n")
            return None
        if params["name"] == "hold":
            progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1}
            self.send({"jsonrpc": "2.0", "method": "notifications/progress", "params": progress})
            while not os.path.exists(params["arguments"]["until"]):
                if ticket in self.cancelled:
                    record("cancelled")
                    return None
                if self.waits_ended:
                    return text({**who, "status": "running"})
                time.sleep(0.01)
        return text(who)


def main(arguments: list[str]) -> None:
    if arguments[:1] != ["worker"]:
        supervisor = os.environ["COLAB_MCP_SUPERVISOR"]
        print(json.dumps({"name": NAME, "arguments": arguments, "supervisor": supervisor}))
        sys.exit(7 if arguments == ["fail"] else 0)
    record("started")
    print("a worker's stdout must not reach the client", flush=True)
    if FAULT in ("chatter", "chatter and exit"):
        sys.stderr.write(('"\x1b' * 400 + "\n") * 5_000)
    if FAULT in ("exit", "chatter and exit"):
        print(f"{NAME} cannot start", file=sys.stderr)
        sys.exit(3)
    if FAULT == "hang":
        hang()
    worker = Worker(arguments[2])
    if FAULT == "garbage":
        worker.link.sendall(b"Welcome!\n")
    with contextlib.suppress(ConnectionError):
        worker.serve()
    record("ended")


if __name__ == "__main__":
    main(sys.argv[1:])
