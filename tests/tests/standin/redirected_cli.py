"""Google's Colab CLI, with its URLs pointed at a stand-in and nothing else changed.

Usage: redirected_cli.py STANDIN_URL [the CLI's own arguments]
"""

import functools
import os
import sys

import google.oauth2.credentials
from colab_cli import cli, client, common


def stay_on_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in ("127.0.0.1", "localhost"):
        # Not an exception, which the CLI might swallow.
        print(f"the CLI tried to reach {arguments[0]}", file=sys.stderr, flush=True)
        os._exit(99)


url = sys.argv.pop(1)
sys.addaudithook(stay_on_loopback)
common.Prod = functools.partial(client.Prod, domain=url, api=url)
# google-auth ignores the `token_uri` of a saved sign-in in favour of this.
google.oauth2.credentials._GOOGLE_OAUTH2_TOKEN_ENDPOINT = f"{url}/token"
cli.main()
