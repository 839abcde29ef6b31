"""A Jupyter server for one allocation of the local provider.

Usage: serve.py PORT_FILE SOCKET_FOLDER

The token arrives in COLAB_MCP_SERVER_TOKEN. Standard input is a locked file,
and the lock being held is what tells others that this server is alive.
"""

from __future__ import annotations

import importlib.util
import os
import socket
import sys
from pathlib import Path

LOOPBACK = "127.0.0.1"


def keep_descriptors_from_kernels() -> None:
    """Moves the lock and the log to descriptors that children do not inherit.

    A kernel that held the lock would make a dead server look alive, and one
    that held the log would copy its programs' output, secrets and all, into it.
    """
    os.dup(0)
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1, errors="replace")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    os.close(nowhere)


def require_packages() -> None:
    needed = ("jupyter_server", "ipykernel", "psutil")
    if missing := [name for name in needed if importlib.util.find_spec(name) is None]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}")


def listen(port_file: Path) -> socket.socket:
    """Takes a free port for good, so that nobody can get it in between.

    Connections wait in its backlog while Jupyter loads.
    """
    listener = socket.create_server((LOOPBACK, 0), backlog=128)
    listener.setblocking(False)
    staged = port_file.with_suffix(".staged")
    staged.write_text(str(listener.getsockname()[1]))
    staged.replace(port_file)
    return listener


def activate_interpreter() -> None:
    """Makes `python` and `pip` in a command mean the kernels' own."""
    folder = str(Path(sys.executable).parent)
    os.environ["PATH"] = os.pathsep.join([folder, os.environ.get("PATH") or os.defpath])
    if sys.prefix == sys.base_prefix:
        os.environ.pop("VIRTUAL_ENV", None)
    else:
        os.environ["VIRTUAL_ENV"] = sys.prefix


def serve(listener: socket.socket, token: str, sockets: str) -> None:
    # jsonschema spends a second building this optional grammar, which we never use.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]

    from jupyter_client.kernelspec import KernelSpecManager
    from jupyter_server.serverapp import ServerApp
    from traitlets.config import Config

    class OwnKernelOnly(KernelSpecManager):
        """With no folder to search, the one kernel is this interpreter's."""

        def _kernel_dirs_default(self) -> list[str]:
            return []

    class Server(ServerApp):
        def migrate_config(self) -> None:
            """Leaves the user's Jupyter folders as they are."""

        def load_config_file(self, *_arguments: object, **_options: object) -> None:
            """Ignores the user's Jupyter configuration."""

        def write_server_info_file(self) -> None:
            """Keeps the token out of the folder that kernels are told about."""

        def _find_http_port(self) -> None:
            """The port is ours already."""

        def _bind_http_server(self) -> None:
            self.http_server.add_socket(listener)

    config = Config()
    config.IdentityProvider.token = token
    config.KernelManager.transport = "tcp" if os.name == "nt" else "ipc"
    config.MappingKernelManager.cull_idle_timeout = 0
    # Output is read from journals, so a replay buffer would only grow.
    config.MappingKernelManager.buffer_offline_messages = False
    config.ZMQChannelsWebsocketConnection.limit_rate = False
    config.ServerApp.update(
        allow_root=True,
        cookie_secret=os.urandom(32),
        ip=LOOPBACK,
        kernel_spec_manager_class=OwnKernelOnly,
        log_level="WARN",
        no_browser_open_file=True,
        open_browser=False,
        port=listener.getsockname()[1],
        root_dir=os.environ["COLAB_MCP_ROOT"],
        terminals_enabled=False,
    )
    os.environ["JUPYTER_RUNTIME_DIR"] = sockets
    server = Server.instance(config=config)
    server.initialize(argv=[], find_extensions=False)
    server.start()


def main(port_file: str, sockets: str) -> None:
    token = os.environ.pop("COLAB_MCP_SERVER_TOKEN")
    keep_descriptors_from_kernels()
    require_packages()
    activate_interpreter()
    serve(listen(Path(port_file)), token, sockets)


if __name__ == "__main__":
    main(*sys.argv[1:])
