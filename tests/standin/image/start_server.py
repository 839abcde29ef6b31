"""Starts a runtime's Jupyter server."""

import sys


def main() -> None:
    # jsonschema's optional check of IRIs builds a parser on import, which is most of a boot.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    from jupyter_server.serverapp import ServerApp

    ServerApp.launch_instance()


main()
