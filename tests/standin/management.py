"""The service at `$TBE_RUNTIME_ADDR`, by which a runtime releases itself."""

from tornado.httpserver import HTTPServer
from tornado.netutil import bind_sockets
from tornado.web import Application, RequestHandler

from .state import Assignment


class Unassign(RequestHandler):
    def initialize(self, assignment: Assignment) -> None:
        self.assignment = assignment

    async def post(self) -> None:
        self.assignment.ended = self.assignment.ended or "released_itself"
        # Answered before the machine goes, since the caller is on it.
        self.finish()
        await self.assignment.machine.destroy()


def serve(assignment: Assignment) -> str:
    """Returns the host and port. They are beside the machine, so the link plays no part."""
    (listener,) = bind_sockets(0, "127.0.0.1")
    application = Application([("/unassign", Unassign, {"assignment": assignment})])
    HTTPServer(application).add_socket(listener)
    return f"127.0.0.1:{listener.getsockname()[1]}"
