"""Runs a stand-in until its input ends.

It first prints its URLs as a line of JSON. Each line of input,
`{"command": NAME, "arguments": {...}}`, then calls a method of `Steering`, and
gets a line with its `result` or `error`.
"""

import argparse
import asyncio
import json
import logging
import ssl
import sys
import traceback
from pathlib import Path
from typing import Any

from tornado.web import Application

from . import janitor, oauth, tunnel
from .handler import Route
from .link import punctual_loop
from .state import State
from .steering import Steering

ROUTES: dict[str, dict[str, Any]] = {
    r"/o/oauth2/(?:v2/)?auth": {"GET": ("authorize", oauth.authorize)},
    r"/token": {"POST": ("token", oauth.token)},
    r"/tokeninfo": dict.fromkeys(["GET", "POST"], ("token_info", oauth.token_info)),
    r"/revoke": {"POST": ("revoke", oauth.revoke)},
    r"/consent/([^/]+)": {"GET": ("consent", tunnel.consent)},
    r"/tun/m/assign": {
        "GET": ("assign_get", tunnel.assign_get),
        "POST": ("assign_post", tunnel.assign_post),
    },
    r"/tun/m/assignments": {"GET": ("assignments", tunnel.assignments)},
    r"/tun/m/unassign/([^/]+)": {
        "GET": ("unassign_get", tunnel.xsrf_token_for),
        "POST": ("unassign_post", tunnel.unassign),
    },
    r"/tun/m/([^/]+)/keep-alive/": {"GET": ("keep_alive", tunnel.keep_alive)},
    r"/tun/m/ccu-info": {"GET": ("ccu_info", tunnel.ccu_info)},
    r"/tun/m/credentials-propagation/([^/]+)": {
        "GET": ("propagation_get", tunnel.xsrf_token_for),
        "POST": ("propagation_post", tunnel.propagate),
    },
}


def make_tls(host: str, ca_file: Path) -> ssl.SSLContext:
    import trustme  # Slow to load, and seldom needed.

    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    return context


async def serve(folder: Path, tls_host: str | None) -> None:
    tls = make_tls(tls_host, folder / "ca.pem") if tls_host else None
    state = State(folder, tls_host or "127.0.0.1", tls)
    routes: Any = [(path, Route, {"state": state, **actions}) for path, actions in ROUTES.items()]
    state.url = state.publish("control_plane", Application(routes))
    proxy_url = f"http://127.0.0.1:{await state.link.open_proxy()}"
    print(json.dumps({"url": state.url, "proxy_url": proxy_url}), flush=True)

    steering = Steering(state)
    while line := await asyncio.to_thread(sys.stdin.readline):
        try:
            order = json.loads(line)
            answer = {"result": await getattr(steering, order["command"])(**order["arguments"])}
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), flush=True)
    state.link.refuse("both")


def main() -> None:
    parser = argparse.ArgumentParser(prog="standin", description=__doc__)
    parser.add_argument("folder", type=Path, help="a short path; the runtimes go inside it")
    parser.add_argument("--tls", metavar="HOST", help="serve HTTPS under this name")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    # The request log has all that this would say.
    logging.getLogger("tornado.access").disabled = True
    try:
        with asyncio.Runner(loop_factory=punctual_loop) as runner:
            runner.run(serve(folder, arguments.tls))
    finally:
        for machine in folder.glob("v*/"):
            janitor.clear(machine)


main()
