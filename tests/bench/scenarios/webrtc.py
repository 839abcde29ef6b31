"""64 MiB each way by WebRTC, beside the kernel transport and aiortc talking to aiortc.

UDP crosses a link of its own, with the stand-in's round trip and bandwidth. Needs root.
"""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..figures import MIB, Figure
from ..folders import Folders, each_way
from ..rig import CHECKOUT, Rig
from ..server import Reply, check, peak_bytes
from ..wire import Side, wire
from . import scenario

SIZE = 64 * MIB
# How long aiortc to aiortc may take, in times what the link needs. A loss can leave it crawling.
PATIENCE = 8
HELPERS = CHECKOUT / "tests/peer"
LIBRARY = CHECKOUT / "target/python/webrtc/library"


@scenario
def kernel(rig: Rig) -> Iterator[Figure]:
    """The same 64 MiB by the kernel transport."""
    for folders in each_way(rig):
        seconds, limit = move(folders, "kernel").seconds, SIZE / rig.bytes_per_second
        yield Figure(f"{folders.direction} 64 MiB, the whole call", seconds, "s", limit)


@scenario
def one_lane(rig: Rig) -> Iterator[Figure]:
    """64 MiB each way on one lane, with aiortc to aiortc as the target."""
    return measure(rig, 1)


@scenario
def four_lanes(rig: Rig) -> Iterator[Figure]:
    """The same on four."""
    return measure(rig, 4)


@scenario
def eight_lanes(rig: Rig) -> Iterator[Figure]:
    """The same on eight."""
    return measure(rig, 8)


def measure(outside: Rig, lanes: int) -> Iterator[Figure]:
    setup = subprocess.run([CHECKOUT / "scripts/setup-webrtc"], check=False)
    check(setup.returncode == 0, "scripts/setup-webrtc failed")
    settings = {"COLAB_MCP_WEBRTC_ICE_SERVERS": "[]", "COLAB_MCP_WEBRTC_LANES": str(lanes)}
    options = replace(outside.options, variables={**outside.options.variables, **settings})
    limit = SIZE / outside.bytes_per_second
    with wire(outside.round_trip, outside.bytes_per_second) as (near, far):
        pair = aiortc_to_aiortc(near, far, lanes, PATIENCE * limit)
        note = "at least: it had not finished" if pair >= PATIENCE * limit else ""
        yield Figure("aiortc to aiortc, once connected", pair, "s", limit, None, note)
        with near.entered(), contextlib.closing(Rig(options)) as rig:
            for folders in each_way(rig):
                equip(Path(rig.steer("vms")[-1]["folder"]), far)
                way, reply = folders.direction, move(folders, "webrtc")
                channel = reply.json["webrtc"]
                check(channel["lanes"] == lanes, f"it took {channel['lanes']} lanes")
                moving = reply.json["transport_data_seconds"] - channel["setup_seconds"]
                yield Figure(f"{way} 64 MiB, once connected", moving, "s", limit, pair)
                note = f"{channel['setup_seconds']:.2f} s to start aiortc and connect"
                yield Figure(f"{way} 64 MiB, the whole call", reply.seconds, "s", limit, None, note)
                peak = peak_bytes(folders.server.worker_pid())
                yield Figure(f"the worker's peak, to {way}", peak, "MiB", None, 150 * MIB)


def move(folders: Folders, transport: str) -> Reply:
    (folders.source / "model").write_bytes(os.urandom(SIZE))
    reply = folders.server.call("colab_workspace_sync", **folders.arguments(), transport=transport)
    folders.verify()
    return reply


def equip(machine: Path, side: Side) -> None:
    """Gives a runtime aiortc, and puts its WebRTC process on this side of the link."""
    (site,) = machine.glob("venv/lib/*/site-packages")
    for entry in LIBRARY.iterdir():
        (site / entry.name).symlink_to(entry)
    (site / "peer.pth").write_text(f"{HELPERS}\nimport peer_hook\n")
    (machine / "home/peer.json").write_text(json.dumps({"namespace": side.path}))


def aiortc_to_aiortc(near: Side, far: Side, lanes: int, patience: float) -> float:
    with contextlib.ExitStack() as stack:

        def start(side: Side, role: str) -> subprocess.Popen[bytes]:
            argv = [sys.executable, HELPERS / "aiortc_pair.py", role]
            argv += map(str, (lanes, SIZE, patience))
            environment, pipe = {"PYTHONPATH": str(LIBRARY)}, subprocess.PIPE
            with side.entered():
                end = subprocess.Popen(argv, 0, stdin=pipe, stdout=pipe, env=environment)
            return stack.enter_context(end)

        sender, receiver = start(near, "send"), start(far, "receive")
        receiver.stdin.write(sender.stdout.readline())
        sender.stdin.write(receiver.stdout.readline())
        seconds = sender.stdout.readline()
        check(bool(seconds), "aiortc did not connect to aiortc")
        return float(seconds)
