"""How close the simulated link comes to its settings. No MCP server takes part."""

import contextlib
import http.client
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from ..figures import MB, Figure, median
from ..rig import Rig
from . import scenario


@scenario
def link(rig: Rig) -> Iterator[Figure]:
    """A bare HTTP request, alone and beside an upload."""

    def post(connection: http.client.HTTPConnection, body: bytes = b"") -> float:
        start = time.perf_counter()
        connection.request("POST", "/tokeninfo", body)
        connection.getresponse().read()
        return time.perf_counter() - start

    host = rig.url.removeprefix("http://")
    small, bulk = http.client.HTTPConnection(host), http.client.HTTPConnection(host)
    with contextlib.closing(small), contextlib.closing(bulk), ThreadPoolExecutor() as pool:
        yield Figure("request on a new connection", post(small), "ms", 2 * rig.round_trip)
        yield median("request", [post(small) for _ in range(rig.samples)], rig.round_trip)

        post(bulk)
        size = int(3 * rig.bytes_per_second)
        upload = pool.submit(post, bulk, bytes(size))
        beside = [post(small)]
        while not upload.done():
            beside.append(post(small))
        yield Figure(f"upload of {size / MB:g} MB", upload.result(), "s", 3 + rig.round_trip)
        yield median("request beside that upload", beside, rig.round_trip)
