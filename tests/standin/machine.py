"""A runtime's machine: a private folder with its own Python, and a Jupyter server in it."""

import asyncio
import shlex
import socket
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from . import janitor
from .hardware import Accelerator

IMAGE = Path(__file__).resolve().parent / "image"
UV = Path(__file__).resolve().parents[2] / "target/python/uv/bin/uv"
BOOT_LIMIT_SECONDS = 120
KERNEL_CONFIGURATION = """\
import os

c.IPKernelApp.kernel_class = "google.colab._kernel.Kernel"
if os.path.isdir(os.environ["COLAB_MCP_ROOT"]):
    os.chdir(os.environ["COLAB_MCP_ROOT"])
"""


class Machine:
    def __init__(self, folder: Path, hardware: Accelerator) -> None:
        self.folder, self.hardware = folder, hardware
        self.content = folder / "content"
        self.socket = folder / "jupyter.sock"
        # The host and port at which the machine can release itself.
        self.management_address = ""
        self.boot_seconds: float | None = None
        self._server: subprocess.Popen[bytes] | None = None
        self._changing = asyncio.Lock()
        self._destroyed = False

    async def boot(self) -> None:
        """Boots a blank machine, in place of any before it."""
        async with self._changing:
            if self._destroyed:
                return
            await self._wipe()
            started = time.monotonic()
            self._install()
            self._server = self._start_server()
            while not self._listening():
                late = time.monotonic() - started > BOOT_LIMIT_SECONDS
                if late or self._server.poll() is not None:
                    raise RuntimeError(f"Jupyter did not start; see {self.folder}.log")
                await asyncio.sleep(0.01)
            self.boot_seconds = time.monotonic() - started

    async def settled(self) -> None:
        """Waits out a boot that is under way."""
        async with self._changing:
            pass

    async def destroy(self) -> None:
        self._destroyed = True
        async with self._changing:
            await self._wipe()

    def receive_credentials(self, kind: str) -> None:
        (self.folder / "home" / f".credentials-{kind}").touch()

    async def _wipe(self) -> None:
        if self._server:
            # The server first, or it would restart its kernels as they die.
            self._server.kill()
            await asyncio.to_thread(janitor.clear, self.folder)
            self._server.wait()
            self._server = None

    def _install(self) -> None:
        for name in ("content", "tmp", "home", "run", "venv/bin"):
            (self.folder / name).mkdir(mode=0o700, parents=True)
        for name in (".config/active_config", "sample_data/README.md"):
            (self.content / name).parent.mkdir()
            (self.content / name).write_text("This came with the image.\n")
        # An environment layered over ours, so that what is installed here stays here.
        venv, base = self.folder / "venv", Path(sys.executable).resolve()
        (venv / "pyvenv.cfg").write_text(f"home = {base.parent}\n")
        for name in ("python", "python3"):
            (venv / "bin" / name).symlink_to(base)
        site = Path(sysconfig.get_path("purelib", "venv", {"base": str(venv)}))
        site.mkdir(parents=True)
        (site / "image.pth").write_text(f"{sysconfig.get_path('purelib')}\n{IMAGE / 'site'}\n")
        (venv / "etc" / "ipython").mkdir(parents=True)
        (venv / "etc" / "ipython" / "ipython_kernel_config.py").write_text(KERNEL_CONFIGURATION)
        self._install_program("pip", "-m", "pip")
        (venv / "bin" / "uv").symlink_to(UV)
        if (py_spy := Path(sys.executable).with_name("py-spy")).exists():
            (venv / "bin" / "py-spy").symlink_to(py_spy)
        if self.hardware.model:
            gpu = (self.hardware.model, str(self.hardware.memory_mib))
            self._install_program("nvidia-smi", "-S", str(IMAGE / "nvidia_smi.py"), *gpu)

    def _install_program(self, name: str, *python_arguments: str) -> None:
        programs = self.folder / "venv" / "bin"
        command = shlex.join([str(programs / "python"), *python_arguments])
        (programs / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
        (programs / name).chmod(0o755)

    def _start_server(self) -> subprocess.Popen[bytes]:
        programs = self.folder / "venv" / "bin"
        environment = {
            janitor.OWNER: str(self.folder),
            "COLAB_MCP_ROOT": str(self.content),
            "HOME": str(self.folder / "home"),
            "TMPDIR": str(self.folder / "tmp"),
            "JUPYTER_RUNTIME_DIR": str(self.folder / "run"),
            "PATH": f"{programs}:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "TBE_RUNTIME_ADDR": self.management_address,
            # Packages can be installed from files only.
            "PIP_NO_INDEX": "1",
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_OFFLINE": "1",
            "UV_PYTHON_DOWNLOADS": "never",
            # As on Colab.
            "UV_SYSTEM_PYTHON": "true",
            # Shared, as building the font cache takes seconds.
            "MPLCONFIGDIR": str(Path(sys.prefix).parent / "matplotlib"),
        }
        # A test may give all of a stand-in's machines a folder of wheels.
        if (uv_settings := self.folder.with_name("uv.toml")).exists():
            environment["UV_CONFIG_FILE"] = str(uv_settings)
        flags = [
            # Colab's own.
            "--KernelManager.transport=ipc",
            "--IdentityProvider.token=",
            "--ServerApp.root_dir=/",
            "--ServerApp.disable_check_xsrf=True",
            "--ServerApp.allow_origin=*",
            "--ServerApp.allow_root=True",
            "--ContentsManager.allow_hidden=True",
            "--ZMQChannelsWebsocketConnection.iopub_data_rate_limit=1e10",
            f"--MappingKernelManager.root_dir={self.content}",
            # With no token, the server must not be open to this machine's other users.
            f"--ServerApp.sock={self.socket}",
        ]
        with self.folder.with_suffix(".log").open("ab") as log:
            return subprocess.Popen(
                [programs / "python", IMAGE / "start_server.py", *flags],
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _listening(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0
