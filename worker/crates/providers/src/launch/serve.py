"""The Jupyter server of one allocation, on this machine or on a cluster's node.

The token arrives in COLAB_MCP_SERVER_TOKEN. Standard input may be a locked file,
and the lock being held is what tells others that this server is alive.
"""

from __future__ import annotations

import argparse
import atexit
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

LOOPBACK = "127.0.0.1"
# A socket's whole path must fit in 104 bytes, of which Jupyter's file name takes 50.
LONGEST_SOCKET_PARENT = 24
# Tests whether a Python can run our agent. It imports the packages, rather than just finding them,
# as they may be half installed or built for another Python.
CAN_HOST_THE_AGENT = """
import sys
sys.path = [entry for entry in sys.path if entry]  # A kernel starts without the user's folder too.
import ipykernel.kernelapp, psutil
sys.exit(sys.version_info < (3, 9) or ipykernel.version_info < (6,))
"""


def keep_descriptors_from_kernels() -> None:
    """Moves the liveness lock (stdin) and the log (stderr) to non-inheritable descriptors.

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


def listen(address: str, port_file: Path) -> socket.socket:
    """Binds a free port and keeps it open, so that nobody can take it before Jupyter starts.

    Connections wait in its backlog while Jupyter loads.
    """
    listener = socket.create_server((address, 0), backlog=128)
    listener.setblocking(False)
    staged = port_file.with_suffix(".staged")
    staged.write_text(str(listener.getsockname()[1]))
    staged.replace(port_file)
    return listener


def make_socket_folder() -> str:
    parent = tempfile.gettempdir()
    if len(parent) > LONGEST_SOCKET_PARENT:
        parent = "/tmp"
    folder = tempfile.mkdtemp(prefix="colab-mcp-", dir=parent)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def project_python(folders: list[str]) -> Path | None:
    """The interpreter of the first `.venv` in these folders that can run a kernel."""
    for folder in folders:
        python = Path(folder, ".venv", "bin/python")
        try:
            subprocess.run([python, "-c", CAN_HOST_THE_AGENT], check=True, timeout=60)
        except (OSError, subprocess.SubprocessError):
            continue
        return python
    return None


def activate(python: Path) -> None:
    """Makes `python` and `pip` in shell commands refer to the kernels' environment."""
    os.environ["PATH"] = os.pathsep.join([str(python.parent), os.environ.get("PATH") or os.defpath])
    if (python.parent.parent / "pyvenv.cfg").exists():
        os.environ["VIRTUAL_ENV"] = str(python.parent.parent)
    else:
        os.environ.pop("VIRTUAL_ENV", None)
    if python != Path(sys.executable):
        # An environment made by uv has no pip, so let it use the server's.
        os.environ["COLAB_MCP_SERVER_PYTHON"] = sys.executable


def load_jupyter() -> None:
    # jsonschema spends a second building this optional grammar, which we never use.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    importlib.import_module("jupyter_server.serverapp")


def serve(listener: socket.socket, token: str, python: Path) -> None:
    from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
    from jupyter_server.serverapp import ServerApp
    from traitlets.config import Config

    class OwnKernelOnly(KernelSpecManager):
        """Searches no kernelspec folders, so the only kernel is the chosen interpreter's."""

        def _kernel_dirs_default(self) -> list[str]:
            return []

        def _get_kernel_spec_by_name(self, kernel_name: str, resource_dir: str) -> KernelSpec:
            spec = super()._get_kernel_spec_by_name(kernel_name, resource_dir)
            # Keep IPython's history in memory: on disk it costs each cell an fsync, and is deleted
            # with the allocation anyway.
            spec.argv = [str(python), *spec.argv[1:], "--HistoryManager.hist_file=:memory:"]
            return spec

    class Server(ServerApp):
        def migrate_config(self) -> None:
            """Leaves the user's Jupyter folders as they are."""

        def load_config_file(self, *_arguments: object, **_options: object) -> None:
            """Ignores the user's Jupyter configuration."""

        def write_server_info_file(self) -> None:
            """Writes no server info file, as it would put the token where kernels can read it."""

        def write_browser_open_files(self) -> None:
            """Writes no browser redirect files, as they would hold the token too."""

        def _find_http_port(self) -> None:
            """Skips the search for a port, as we have already bound one."""

        def _bind_http_server(self) -> None:
            self.http_server.add_socket(listener)

    config = Config()
    config.IdentityProvider.token = token
    config.KernelManager.transport = "ipc"
    config.MappingKernelManager.cull_idle_timeout = 0
    # Output is read from our own log files, so Jupyter's replay buffer would only grow.
    config.MappingKernelManager.buffer_offline_messages = False
    config.ZMQChannelsWebsocketConnection.limit_rate = False
    has_lab = importlib.util.find_spec("jupyterlab") is not None
    address, port = listener.getsockname()
    config.ServerApp.update(
        # A cluster node is reached under host names that it cannot know. The token guards it.
        allow_remote_access=address != LOOPBACK,
        allow_root=True,
        cookie_secret=os.urandom(32),
        ip=address,
        kernel_spec_manager_class=OwnKernelOnly,
        log_level="WARN",
        open_browser=False,
        port=port,
        root_dir=os.environ["COLAB_MCP_ROOT"],
        terminals_enabled=has_lab,
    )
    if has_lab:
        config.ServerApp.jpserver_extensions = {
            "jupyterlab": True,
            "jupyter_server_terminals": True,
            "notebook_shim": True,
        }
        config.LabApp.update(extension_manager="readonly", log_level="WARN")
    server = Server.instance(config=config)
    server.initialize(argv=[], find_extensions=False)
    # Leave the root folder: a cell may delete it, and kernels cannot start from a deleted folder.
    os.chdir(os.sep)
    server.start()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port_file", type=Path)
    parser.add_argument("--sockets", help="a short, private folder for the kernels' sockets")
    parser.add_argument("--bind", default=LOOPBACK)
    parser.add_argument("--project", help="where to look for a .venv if the root has none")
    given = parser.parse_args()

    token = os.environ.pop("COLAB_MCP_SERVER_TOKEN")
    keep_descriptors_from_kernels()
    require_packages()
    listener = listen(given.bind, given.port_file)
    os.environ["JUPYTER_RUNTIME_DIR"] = given.sockets or make_socket_folder()
    folders = [os.environ["COLAB_MCP_ROOT"], *filter(None, [given.project])]
    with ThreadPoolExecutor() as meanwhile:
        found = meanwhile.submit(project_python, folders)
        load_jupyter()
    python = found.result() or Path(sys.executable)
    activate(python)
    serve(listener, token, python)


if __name__ == "__main__":
    main()
