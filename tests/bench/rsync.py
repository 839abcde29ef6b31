"""rsync's daemon behind a link like the stand-in's, as the measure for moving files."""

import os
import shutil
import socket
import subprocess
import threading
import time
from pathlib import Path

from standin.link import Link, punctual_loop

from .rig import Rig
from .server import check


class Rsync:
    """Without rsync on this machine, every comparison says so."""

    def __init__(self, rig: Rig) -> None:
        self.served = rig.folder / "rsync"
        self.served.mkdir()
        self._config = rig.folder / "rsyncd.conf"
        user = "uid = 0\ngid = 0\n" if os.getuid() == 0 else ""
        self._config.write_text(
            f"{user}use chroot = no\nreverse lookup = no\nlog file = {rig.folder}/rsync.log\n"
            f"[files]\npath = {self.served}\nread only = no\n"
        )
        self._link, opened = Link(), threading.Event()
        self._link.shape(rig.round_trip, rig.options.megabits)
        loop = punctual_loop()

        def listen() -> None:
            self._url = f"rsync://127.0.0.1:{self._link.open_port('both', self._serve)}/files/"
            opened.set()

        loop.call_soon(listen)
        threading.Thread(target=loop.run_forever, daemon=True).start()
        opened.wait()

    def compare(self, direction: str, local: Path) -> str:
        """Syncs `local` with the served folder, and says what that took."""
        if not shutil.which("rsync"):
            return "rsync is not installed"
        before, seconds = self._carried(), self.seconds(direction, local)
        return f"rsync {seconds:.2f} s, {(self._carried() - before) / 1e6:.2f} MB"

    def seconds(self, direction: str, local: Path) -> float:
        check(shutil.which("rsync"), "rsync is not installed")
        ends = [f"{local}/", self._url][:: 1 if direction == "push" else -1]
        started = time.perf_counter()
        # Times to the nanosecond, or an edit within a second would be missed.
        subprocess.run(["rsync", "-rtp", "--modify-window=-1", *ends], check=True)
        return time.perf_counter() - started

    def _carried(self) -> int:
        return self._link.up.carried + self._link.down.carried

    def _serve(self, connection: socket.socket, _proxied: bool) -> None:
        with connection:
            command = ["rsync", "--daemon", f"--config={self._config}"]
            daemon = subprocess.Popen(command, stdin=connection, stdout=connection)
        threading.Thread(target=daemon.wait, daemon=True).start()
