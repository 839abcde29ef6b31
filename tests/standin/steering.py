"""The commands that tests send. `tests/src/standin/mod.rs` describes each."""

import asyncio
import dataclasses
import uuid
from typing import Any

from . import oauth, proxy, tunnel
from .faults import Fault
from .state import Assignment, State, now


class Steering:
    def __init__(self, state: State) -> None:
        self._state = state
        self._idle_watch: asyncio.Task[None] | None = None

    async def vms(self) -> list[dict[str, object]]:
        return [_report(assignment) for assignment in self._state.assignments.values()]

    async def requests(self) -> list[dict[str, Any]]:
        return self._state.requests

    async def executions(self) -> list[dict[str, Any]]:
        return self._state.executions

    async def refreshes(self) -> int:
        return self._state.refreshes

    async def refused_tokens(self) -> dict[str, int]:
        return self._state.refused_tokens

    async def secrets(self) -> list[str]:
        return [oauth.CLIENT_SECRET, *self._state.issued]

    async def traffic(self) -> dict[str, int]:
        link = self._state.link
        up, down = link.up.carried, link.down.carried
        return {"bytes_up": up, "bytes_down": down, "connections": link.opened}

    async def configure(self, **settings: Any) -> None:
        self._state.settings = dataclasses.replace(self._state.settings, **settings)

    async def credentials(self, account: str) -> dict[str, object]:
        return oauth.authorized_user(self._state, account)

    async def oauth_client(self, kind: str) -> dict[str, object]:
        return oauth.client_file(self._state, kind)

    async def revoke(self, account: str) -> None:
        for grant in self._state.refresh_tokens.values():
            grant.revoked |= grant.account == account

    async def expire_access_tokens(self) -> None:
        self._state.access_tokens.clear()

    async def expire_proxy_tokens(self, status: int) -> None:
        self._state.settings.expired_proxy_token_status = status
        for assignment in self._state.assignments.values():
            assignment.tokens = dict.fromkeys(assignment.tokens, 0.0)

    async def open_in_browser(self, account: str, accelerator: str) -> dict[str, object]:
        nbh = str(uuid.uuid4()).replace("-", "_").ljust(44, ".")
        return _report(await tunnel.allocate(self._state, account, nbh, accelerator, False))

    async def reclaim(self, endpoint: str) -> None:
        await self._state.assignments[endpoint].end("reclaimed")

    async def reclaim_when_idle(self, seconds: float | None) -> None:
        if self._idle_watch:
            self._idle_watch.cancel()
        self._idle_watch = asyncio.create_task(self._reclaim_idle(seconds)) if seconds else None

    async def replace(self, endpoint: str) -> None:
        assignment = self._state.assignments[endpoint]
        assignment.consented, assignment.propagated = False, []
        await assignment.machine.boot()

    async def grant_consent(self, endpoint: str) -> None:
        self._state.assignments[endpoint].consented = True

    async def inject(
        self, route: str, fault: dict[str, Any], times: int | None, containing: str = ""
    ) -> int:
        self._state.faults.injected.append(Fault(route, fault, times, containing.encode()))
        return len(self._state.faults.injected) - 1

    async def hits(self, fault: int) -> int:
        return self._state.faults.injected[fault].hits

    async def release(self, fault: int) -> None:
        self._state.faults.injected[fault].released.set()

    async def set_link(self, round_trip: float, megabits: float | None) -> None:
        self._state.link.shape(round_trip, megabits)

    async def cut_sockets(self) -> int:
        connections = list(self._state.link.connections)
        for connection in connections:
            connection.cut()
        return len(connections)

    async def stall_sockets(self) -> int:
        for connection in self._state.link.connections:
            connection.stalled = True
        return len(self._state.link.connections)

    async def half_close_sockets(self, towards: str) -> int:
        for connection in self._state.link.connections:
            connection.half_close(towards)
        return len(self._state.link.connections)

    async def refuse_connections(self, side: str) -> None:
        self._state.link.refuse(side)

    async def accept_connections(self) -> None:
        self._state.link.refuse(None)

    async def _reclaim_idle(self, seconds: float) -> None:
        since = now()
        while True:
            await asyncio.sleep(0.05)
            for assignment in list(self._state.assignments.values()):
                running = not assignment.ended and assignment.machine.boot_seconds is not None
                if not running or now() - max(since, assignment.active_at) <= seconds:
                    continue
                if await proxy.is_executing(self._state, assignment):
                    assignment.active_at = now()
                else:
                    await asyncio.shield(assignment.end("reclaimed"))


def _report(assignment: Assignment) -> dict[str, object]:
    hidden = ("machine", "tokens", "active_at", "consented")
    machine = assignment.machine
    return {
        **{name: value for name, value in vars(assignment).items() if name not in hidden},
        "folder": str(machine.folder),
        "content": str(machine.content),
        "boot_seconds": machine.boot_seconds,
    }
