"""What every route has in common: the request log, and faults."""

from collections.abc import Awaitable, Callable
from typing import Any

from tornado.web import RequestHandler

from .answers import Answer, Refused
from .faults import Act
from .state import PROXIED, State, now


class Handler(RequestHandler):
    state: State

    def initialize(self, state: State) -> None:
        self.state = state

    def compute_etag(self) -> None:
        return None

    def argument(self, name: str) -> str:
        return self.get_argument(name, "")

    async def decide(self, route: str, act: Act) -> Answer | None:
        """Logs the request and does it, unless a fault says otherwise."""
        request = self.request
        address = request.connection.context.address  # type: ignore[union-attr]
        entry: dict[str, Any] = {
            "at": now(),
            "route": route,
            "method": request.method,
            "path": request.path,
            "query": {name: self.get_query_argument(name) for name in request.query_arguments},
            "headers": {name.lower(): value for name, value in request.headers.items()},
            "status": None,
            "proxied": address[0] == PROXIED,
        }
        self.state.requests.append(entry)

        async def act_or_refuse() -> Answer:
            try:
                return await act()
            except Refused as refusal:
                return refusal.answer

        fault = self.state.faults.take(route)
        answer = await (fault.apply(act_or_refuse) if fault else act_or_refuse())
        entry["status"] = answer and answer.status
        return answer

    def deliver(self, answer: Answer | None) -> None:
        if answer is None:
            self.detach().close()
            return
        self.set_status(answer.status)
        for name, value in answer.headers:
            self.set_header(name, value)
        self.finish(answer.body or None)


Action = Callable[..., Awaitable[Answer]]


class Route(Handler):
    """Serves one path from functions that take the handler and the path's groups."""

    def initialize(self, state: State, **actions: tuple[str, Action]) -> None:
        super().initialize(state)
        self.actions = actions

    async def get(self, *groups: str) -> None:
        if self.request.method not in self.actions:
            self.send_error(405)
            return
        route, action = self.actions[self.request.method]
        self.deliver(await self.decide(route, lambda: action(self, *groups)))

    post = get
