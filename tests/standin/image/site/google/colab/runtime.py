import http.client
import os


def unassign() -> None:
    """Releases this runtime. The request needs no credentials."""
    connection = http.client.HTTPConnection(os.environ["TBE_RUNTIME_ADDR"])
    connection.request("POST", "/unassign")
    if connection.getresponse().status != 200:
        raise RuntimeError("the runtime was not released")
