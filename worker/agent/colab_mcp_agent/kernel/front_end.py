"""Answers what a cell asks of a browser or a keyboard, since a cell left unanswered would hang."""

from __future__ import annotations

import time

from ..common.disk import Json
from ..common.kernel_link import KernelLink
from ..common.run import Run

WORKER_SECONDS = 20.0
END_OF_INPUT = "\x04"
NO_WORKER = (
    "colab-mcp: Google's consent must pass through the colab-mcp server, and none answered. "
    "Run this cell again while one is connected."
)


class FrontEnd:
    def __init__(self, link: KernelLink, run: Run | None, secrets: dict[str, str]) -> None:
        self._link = link
        self._run = run
        self._secrets = secrets
        self._missing_secrets: set[str] = set()
        self._passed_on: dict[int, float] = {}

    def asked(self, message: Json) -> str | None:
        """Answers a cell's request for input or a Colab service.

        Returns any advice for the user.
        """
        if message["header"]["msg_type"] == "input_request":
            # Only code that overrides `allow_stdin` gets this far.
            self._link.send("stdin", "input_reply", {"value": END_OF_INPUT})
            return None
        number = message["metadata"].get("colab_msg_id")
        kind = message["metadata"].get("colab_request_type")
        request = message["content"].get("request")
        request = request if isinstance(request, dict) else {}
        if not isinstance(number, int):
            return None  # The message expects no answer.
        if kind == "request_auth" and self._run:
            # Pass the request on through the run's state, as only the worker has the user's
            # credentials.
            self._passed_on[number] = time.monotonic() + WORKER_SECONDS
            self._run.note(request={"id": number, "kind": str(request.get("authType"))})
        elif kind == "GetSecret":
            return self._give_secret(number, str(request.get("key")))
        else:
            error = (
                f"colab-mcp: `{kind}` needs a browser, and this run has none. Leave the call out, "
                "or run it in a Colab tab."
            )
            self._reply(number, {"error": error})
        return None

    def answered(self, number: int, error: str | None) -> None:
        if self._passed_on.pop(number, None) and self._run:
            self._run.note(request=None)
            self._reply(number, {"error": error} if error else {})

    def expire(self) -> None:
        for number, deadline in list(self._passed_on.items()):
            if deadline <= time.monotonic():
                self.answered(number, NO_WORKER)

    def _give_secret(self, number: int, name: str) -> str | None:
        if name in self._secrets:
            found = {"exists": True, "access": True, "payload": self._secrets[name]}
            self._reply(number, {"data": found})
            return None
        # This reply makes Colab raise SecretNotFoundError, which notebooks catch. They would not
        # catch the exception from an `error` reply.
        self._reply(number, {"data": {"exists": False}})
        if name in self._missing_secrets:
            return None
        self._missing_secrets.add(name)
        return (
            f"secret {name} was not passed to this run. To pass it, set it in the server's "
            "environment, list it in COLAB_MCP_SECRETS and name it in `secrets`"
        )

    def _reply(self, number: int, fields: Json) -> None:
        value = {"type": "colab_reply", "colab_msg_id": number, **fields}
        self._link.send("stdin", "input_reply", {"value": value})
