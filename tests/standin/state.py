"""All that one stand-in knows."""

import secrets
import socket
import ssl
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tornado.httpserver import HTTPServer
from tornado.iostream import IOStream, SSLIOStream
from tornado.web import Application

from .faults import Faults
from .hardware import ACCELERATORS
from .link import Link
from .machine import Machine

# Tests look for this to prove that no token leaks.
TOKEN_MARK = "STANDINSECRET"
# The peer address that marks a connection made through the CONNECT proxy.
PROXIED = "127.0.0.2"
LARGEST_BODY = 1 << 30

_STARTED = time.monotonic()


def now() -> float:
    return time.monotonic() - _STARTED


@dataclass
class Settings:
    """What tests may change. `tests/src/standin/mod.rs` describes each."""

    browser_account: str | None = "first@example.test"
    access_token_seconds: int = 3600
    proxy_token_seconds: int = 3600
    expired_proxy_token_status: int = 404
    entitled: list[str] = field(default_factory=lambda: list(ACCELERATORS))
    out_of_stock: list[str] = field(default_factory=list)
    max_runtimes: int = 5
    refusal: int | None = None
    delivered: str | None = None
    balance: float = 42.5
    drop_custom_messages: bool = False
    hang_up_on_custom_messages: bool = False
    largest_message: int | None = None


@dataclass
class Grant:
    """One sign-in: what a refresh token, and the access tokens made from it, stand for."""

    account: str
    client_id: str
    scopes: list[str]
    revoked: bool = False


@dataclass
class Consent:
    """What an authorization code stands for."""

    grant: Grant
    redirect_uri: str
    challenge: str


@dataclass
class Assignment:
    endpoint: str
    account: str
    nbh: str
    accelerator: str
    high_memory: bool
    machine: Machine
    url: str = ""
    ended: str | None = None
    # Proxy tokens, with when each ends.
    tokens: dict[str, float] = field(default_factory=dict)
    active_at: float = field(default_factory=now)
    pings: int = 0
    sockets: int = 0
    messages: dict[str, int] = field(default_factory=dict)
    consented: bool = False
    propagated: list[str] = field(default_factory=list)

    async def end(self, how: str) -> None:
        self.ended = self.ended or how
        await self.machine.destroy()


@dataclass
class State:
    folder: Path
    host: str
    tls: ssl.SSLContext | None
    url: str = ""
    settings: Settings = field(default_factory=Settings)
    link: Link = field(default_factory=Link)
    faults: Faults = field(default_factory=Faults)

    issued: list[str] = field(default_factory=list)
    codes: dict[str, Consent] = field(default_factory=dict)
    refresh_tokens: dict[str, Grant] = field(default_factory=dict)
    # With when each ends.
    access_tokens: dict[str, tuple[Grant, float]] = field(default_factory=dict)
    # With the account that each was given to.
    xsrf_tokens: dict[str, str] = field(default_factory=dict)
    assignments: dict[str, Assignment] = field(default_factory=dict)

    refreshes: int = 0
    # How often an `access` or a `proxy` token was refused as no longer valid.
    refused_tokens: Counter[str] = field(default_factory=Counter)
    requests: list[dict[str, Any]] = field(default_factory=list)
    executions: list[dict[str, Any]] = field(default_factory=list)

    def new_token(self, prefix: str) -> str:
        self.issued.append(f"{prefix}{TOKEN_MARK}{secrets.token_urlsafe(24)}")
        return self.issued[-1]

    def grant_behind(self, access_token: str) -> Grant | None:
        grant, ends = self.access_tokens.get(access_token, (None, 0.0))
        return grant if grant and not grant.revoked and now() < ends else None

    def assigned_to(self, account: str) -> list[Assignment]:
        return [a for a in self.assignments.values() if a.account == account and not a.ended]

    def publish(self, side: str, application: Application) -> str:
        """Serves the application behind the link, and nowhere else. Returns its URL."""
        server = HTTPServer(application, max_body_size=LARGEST_BODY)

        def accept(sock: socket.socket, proxied: bool) -> None:
            stream: IOStream
            if self.tls:
                sock = self.tls.wrap_socket(sock, server_side=True, do_handshake_on_connect=False)
                stream = SSLIOStream(sock, max_buffer_size=LARGEST_BODY)
            else:
                stream = IOStream(sock, max_buffer_size=LARGEST_BODY)
            server.handle_stream(stream, (PROXIED if proxied else "127.0.0.1", 0))

        port = self.link.open_port(side, accept)
        return f"{'https' if self.tls else 'http'}://{self.host}:{port}"
