"""The runtime proxy: checks the token, then passes HTTP and WebSockets to the Jupyter server."""

import asyncio
import contextlib
import json
import socket
import struct
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.netutil import Resolver
from tornado.simple_httpclient import SimpleAsyncHTTPClient
from tornado.web import Application
from tornado.websocket import (
    WebSocketClientConnection,
    WebSocketClosedError,
    WebSocketError,
    WebSocketHandler,
    websocket_connect,
)

from .answers import Answer, page, require
from .handler import Handler
from .state import LARGEST_BODY, Assignment, State, now

TOKEN_HEADER = "X-Colab-Runtime-Proxy-Token"
TOKEN_ARGUMENT = "colab-runtime-proxy-token"
NOT_PASSED = {"connection", "host", "transfer-encoding", "expect", TOKEN_HEADER.lower()}
_REQUESTS = "execute inspect complete history is_complete comm_info kernel_info shutdown interrupt"
# All that a client of the Jupyter protocol may send.
STANDARD_TYPES = {f"{name}_request" for name in (*_REQUESTS.split(), "debug")} | {
    "input_reply",
    "comm_open",
    "comm_msg",
    "comm_close",
}


def application(state: State, assignment: Assignment) -> Application:
    context = {"state": state, "assignment": assignment}
    routes: Any = [(r"/api/kernels/([^/]+)/channels", Socket, context), (r".*", Http, context)]
    # The limit on a message's size is the Jupyter server's own.
    return Application(routes, websocket_max_message_size=LARGEST_BODY)


class SocketFile(Resolver):
    """Resolves every host to one Unix socket."""

    def initialize(self, path: Path) -> None:
        self.path = str(path)

    async def resolve(self, host: str, port: int, family: int = 0) -> list[tuple[int, Any]]:
        return [(socket.AF_UNIX, self.path)]


async def is_executing(state: State, assignment: Assignment) -> bool:
    """Whether a kernel that was sent a cell through the proxy is busy."""
    used = {one["kernel"] for one in state.executions if one["endpoint"] == assignment.endpoint}
    resolver = SocketFile(path=assignment.machine.socket)
    with contextlib.closing(
        SimpleAsyncHTTPClient(force_instance=True, resolver=resolver)
    ) as client:
        try:
            kernels = json.loads((await client.fetch("http://localhost/api/kernels")).body)
        except (OSError, HTTPClientError):
            return False
    return any(one["id"] in used and one["execution_state"] == "busy" for one in kernels)


class Proxy(Handler):
    def initialize(self, state: State, assignment: Assignment) -> None:
        super().initialize(state)
        self.assignment = assignment

    async def admit(self) -> Resolver:
        """Checks the token, and returns the way to the booted server."""
        require(not self.assignment.ended, 404, "Not Found")
        token = self.request.headers.get(TOKEN_HEADER) or self.get_query_argument(
            TOKEN_ARGUMENT, ""
        )
        require(token in self.assignment.tokens, 401, "Unauthorized")
        status = self.state.settings.expired_proxy_token_status
        has_expired = now() >= self.assignment.tokens[token]
        self.state.refused_tokens["proxy"] += has_expired
        require(not has_expired, status, "")
        await self.assignment.machine.settled()
        return SocketFile(path=self.assignment.machine.socket)

    def upstream_url(self, scheme: str) -> str:
        query = {k: v for k, v in self.request.query_arguments.items() if k != TOKEN_ARGUMENT}
        return f"{scheme}://localhost{self.request.path}?{urlencode(query, doseq=True)}"

    def unreachable(self) -> Answer:
        return page(404, "Not Found") if self.assignment.ended else page(502, "Bad Gateway")


class Http(Proxy):
    async def get(self) -> None:
        starts_kernel = (self.request.method, self.request.path) == ("POST", "/api/kernels")
        self.deliver(
            await self.decide("kernel_start" if starts_kernel else "runtime", self.forward)
        )

    head = post = put = patch = delete = get

    async def forward(self) -> Answer:
        client = SimpleAsyncHTTPClient(
            force_instance=True, resolver=await self.admit(), max_buffer_size=LARGEST_BODY
        )
        request = HTTPRequest(
            self.upstream_url("http"),
            method=self.request.method or "GET",
            headers={k: v for k, v in self.request.headers.items() if k.lower() not in NOT_PASSED},
            body=self.request.body or None,
            allow_nonstandard_methods=True,
            follow_redirects=False,
            decompress_response=False,
            request_timeout=0,
        )
        with contextlib.closing(client):
            try:
                response = await client.fetch(request, raise_error=False)
            except (OSError, HTTPClientError):
                return self.unreachable()
        headers = [(k, v) for k, v in response.headers.items() if k.lower() not in NOT_PASSED]
        return Answer(response.code, response.body, headers)


class Socket(Proxy, WebSocketHandler):
    upstream: WebSocketClientConnection | None = None
    downward: asyncio.Task[None] | None = None
    linger = 0.0

    async def get(self, kernel: str) -> None:
        self.kernel = kernel
        self.flowing = asyncio.Event()
        self.flowing.set()
        answer = await self.decide("socket", self.connect)
        try:
            if answer and answer.status == 101:
                # Returns when the socket has closed.
                await WebSocketHandler.get(self)
            else:
                self.deliver(answer)
        finally:
            if self.upstream:
                asyncio.get_running_loop().call_later(self.linger, self.upstream.close)

    async def connect(self) -> Answer:
        resolver = await self.admit()
        request = HTTPRequest(self.upstream_url("ws"), connect_timeout=0, request_timeout=0)
        try:
            self.upstream = await websocket_connect(
                request, resolver=resolver, max_message_size=LARGEST_BODY
            )
        except HTTPClientError as error:
            return page(error.code, "") if error.response else self.unreachable()
        except (OSError, WebSocketError):
            return self.unreachable()
        return Answer(101)

    def check_origin(self, origin: str) -> bool:
        return True

    def open(self, *args: str, **kwargs: str) -> None:
        self.assignment.sockets += 1
        self.downward = asyncio.create_task(self.pass_down())

    def on_close(self) -> None:
        if self.downward:
            self.assignment.sockets -= 1

    async def pass_down(self) -> None:
        assert self.upstream
        while (message := await self.upstream.read_message()) is not None:
            await self.flowing.wait()
            if self.refuses(message):
                return
            with contextlib.suppress(WebSocketClosedError):
                await self.write_message(message, binary=isinstance(message, bytes))
        if self.upstream.close_code is None:
            self.hang_up()
        else:
            self.close(self.upstream.close_code, self.upstream.close_reason)

    async def on_message(self, message: str | bytes) -> None:
        if self.refuses(message):
            return
        text = _json_part(message)
        fault = self.state.faults.take("message", text)
        if fault is None:
            await self.pass_up(message, text)
            return
        if fault.kind in ("hold_after", "lose_answer"):
            self.flowing.clear()
        if fault.kind == "lose_answer":
            # Jupyter may drop a message whose socket closes right behind it.
            self.linger = 5.0
        if await fault.apply(lambda: self.pass_up(message, text)) is None:
            self.hang_up()
        self.flowing.set()

    async def pass_up(self, message: str | bytes, text: bytes) -> Answer:
        assert self.upstream
        try:
            document = json.loads(text)
            kind = document["header"]["msg_type"]
        except (ValueError, KeyError, TypeError):
            document, kind = {}, "malformed"
        self.assignment.messages[kind] = self.assignment.messages.get(kind, 0) + 1
        if kind == "execute_request":
            self.assignment.active_at = now()
            where = {"at": now(), "endpoint": self.assignment.endpoint, "kernel": self.kernel}
            self.state.executions.append({**where, "code": document["content"]["code"]})
        if kind not in STANDARD_TYPES and self.state.settings.hang_up_on_custom_messages:
            self.hang_up()
        elif kind in STANDARD_TYPES or not self.state.settings.drop_custom_messages:
            with contextlib.suppress(WebSocketClosedError):
                await self.upstream.write_message(message, binary=isinstance(message, bytes))
        return Answer(200)

    def refuses(self, message: str | bytes) -> bool:
        """Closes the socket on a message that is over the limit, if there is one."""
        limit = self.state.settings.largest_message
        if too_big := limit is not None and len(message) > limit:
            self.close(1009, "message too big")
        return too_big

    def hang_up(self) -> None:
        """Closes the connection with no closing handshake."""
        if self.ws_connection and self.ws_connection.stream:
            self.ws_connection.stream.close()


def _json_part(message: str | bytes) -> bytes:
    """A text frame, or the first part of a binary one: a count, offsets, then the parts."""
    if isinstance(message, str):
        return message.encode()
    try:
        count, start = struct.unpack_from("!II", message)
        return message[start : struct.unpack_from("!I", message, 8)[0] if count > 1 else None]
    except struct.error:
        return b""
