"""Proves `cargo install`, and that what it installs can be repaired from a clone."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..common import CHECKOUT, SUFFIX, SUPERVISOR, WORKER, attempt, check, expect, succeeded
from .machine import HAS_KERNELS, Machine

AGENT_FILE = "worker/agent/colab_mcp_agent/server/machine.py"


def prove(_packages: Path, machine: Machine) -> None:
    """Of the last commit. Both builds have the dev profile, and so share their dependencies."""
    clone, root = machine.folder / "clone", machine.folder / "installed"
    succeeded(attempt(["git", "clone", "--quiet", CHECKOUT, clone]))
    _borrow_dependencies(clone / "target" / "debug")
    install = ["cargo", "install", "--locked", "--git", clone.as_uri(), SUPERVISOR, WORKER]
    places = ["--root", str(root), "--target-dir", str(clone / "target")]
    succeeded(attempt([*install, *places, "--debug"], cwd=machine.folder))

    machine.environment["PATH"] = os.environ["PATH"]
    for name, usual in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")]:
        machine.environment[name] = os.environ.get(name) or str(Path.home() / usual)
    with machine.session([root / "bin" / (SUPERVISOR + SUFFIX)]) as server:
        source = (clone / AGENT_FILE).read_bytes()
        check(b'"os": {' in source, f"{AGENT_FILE} no longer has the text that this check edits")
        (clone / AGENT_FILE).write_bytes(source.replace(b'"os": {', b'"repaired": 1, "os": {'))
        done = server.call("colab_connector", action="reload", source_root=str(clone), timeout=3600)
        expect("(reloaded, built)", (done["reloaded"], done.get("built")), (True, True))
        if HAS_KERNELS:
            expect("the repair", server.call("colab_inspect").get("repaired"), 1)


def _borrow_dependencies(profile: Path) -> None:
    """Copies other people's crates from the checkout's build, with the times that cargo compares.

    Cargo builds whatever it finds missing, so this can only save time.
    """
    for pattern in (".fingerprint/*", "build/*", "deps/lib*"):
        for path in (CHECKOUT / "target" / "debug").glob(pattern):
            if "colab" not in path.name:
                copy = profile / path.parent.name / path.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                if path.is_dir():
                    shutil.copytree(path, copy)
                else:
                    shutil.copy2(path, copy)
