"""Measures an MCP server over a simulated link. Exits 1 if a target is missed."""

import argparse
import contextlib
import dataclasses
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from . import scenarios
from .figures import Figure, heading
from .rig import CHECKOUT, Options, Rig
from .server import Failed


def parse_arguments(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help="a scenario or group; all by default")
    add("--list", action="store_true", help="name the scenarios, and exit")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--binaries", type=Path, metavar="FOLDER", help="use this pair; build nothing")
    source("--server", metavar="COMMAND", help="another MCP server; {url} is the stand-in's URL")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="for the server")
    add("--round-trip", type=float, default=100, metavar="MS", help="default 100")
    add("--bandwidth", type=float, default=100, metavar="MBIT", help="each way; default 100")
    add("--samples", type=int, default=20, metavar="N", help="for each median; default 20")
    add("--json", type=Path, metavar="FILE", help="also write the figures, in seconds and bytes")
    arguments = parser.parse_args()
    if not (arguments.round_trip >= 0 and arguments.bandwidth > 0 and arguments.samples > 0):
        parser.error("--bandwidth and --samples must be positive, and --round-trip not negative")
    if not all("=" in setting for setting in arguments.env):
        parser.error("--env takes NAME=VALUE")
    for wanted in arguments.scenarios:
        if not any(selects(wanted, name) for name in names):
            parser.error(f"no scenario is called `{wanted}`; see --list")
    return arguments


def selects(wanted: str, name: str) -> bool:
    return wanted in (name, *name.split("."))


def install(binaries: Path | None, folder: Path) -> list[str]:
    """Copies the pair out of the checkout, so that it behaves as an installed one."""
    if binaries is None:
        if subprocess.run(["cargo", "build", "--release", "--locked"], cwd=CHECKOUT).returncode:
            sys.exit("bench: the release build failed")
        binaries = CHECKOUT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
    for name in ("colab-mcp", "colab-mcp-worker"):
        if not (binaries / name).is_file():
            sys.exit(f"bench: {binaries / name} does not exist")
        shutil.copy(binaries / name, folder)
    return [str(folder / "colab-mcp"), "serve"]


def measure(scenario: scenarios.Scenario, options: Options, figures: list[Figure]) -> bool:
    """Prints and collects the scenario's figures. False if it could not finish."""
    with contextlib.closing(Rig(options)) as rig:
        try:
            for figure in scenario(rig):
                print(figure.row(), flush=True)
                figures.append(figure)
        except (Failed, OSError, KeyError, subprocess.CalledProcessError) as error:
            print(f"  FAILED: {error!r}")
            log = rig.log.read_text(errors="replace") if rig.log.exists() else ""
            print(*(f"    {line}" for line in log.splitlines()[-5:]), sep="\n", flush=True)
            return False
    return True


def main() -> int:
    known = scenarios.discover()
    arguments = parse_arguments(list(known))
    if arguments.list:
        for name, scenario in known.items():
            print(f"{name:<32}{(scenario.__doc__ or '').splitlines()[0]}")
        return 0

    figures: list[Figure] = []
    finished = True
    with tempfile.TemporaryDirectory(prefix="colab-mcp-bench-") as folder:
        argv = shlex.split(arguments.server or "") or install(arguments.binaries, Path(folder))
        variables = dict(setting.split("=", 1) for setting in arguments.env)
        link = (arguments.round_trip / 1e3, arguments.bandwidth)
        options = Options(argv, variables, *link, arguments.samples)
        print(
            f"{arguments.server or arguments.binaries or 'Release build'}; "
            f"{arguments.round_trip:g} ms round trip, {arguments.bandwidth:g} Mbit/s; "
            f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
            f"load {os.getloadavg()[0]:.1f}\n{heading()}"
        )
        for name, scenario in known.items():
            if any(selects(wanted, name) for wanted in arguments.scenarios or [name]):
                print(name, flush=True)
                finished &= measure(scenario, options, figures)
    if arguments.json:
        arguments.json.write_text(json.dumps([*map(dataclasses.asdict, figures)], indent=1) + "\n")
    return 0 if finished and not any(figure.missed for figure in figures) else 1


sys.exit(main())
