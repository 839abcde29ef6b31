"""Loaded at the start of every Python of a stand-in's runtime, by a `.pth` file.

The stand-in shares a network with the server, so this moves the runtime's WebRTC process to one
of its own. `~/peer.json` says which, and what else to do there.
"""

import ctypes
import json
import os
import sys
from pathlib import Path

WRONG = ":".join(["AB"] * 32)


def enter(namespace):
    """Moves this thread, and all that it starts from now on."""
    with open(namespace) as file:
        if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), 0):
            raise OSError(ctypes.get_errno(), f"cannot enter {namespace}")


def lie_about(whose):
    """As if the signalling had been tampered with."""
    import re

    import aiortc

    if whose == "runtime":
        wrong = [aiortc.RTCDtlsFingerprint("sha-256", WRONG)]
        aiortc.RTCCertificate.getFingerprints = lambda _: wrong
        return
    honest = aiortc.RTCPeerConnection.setRemoteDescription

    def tampered(connection, offer):
        offer.sdp = re.sub(r"(a=fingerprint:sha-256) \S+", rf"\1 {WRONG}", offer.sdp)
        return honest(connection, offer)

    aiortc.RTCPeerConnection.setRemoteDescription = tampered


def take_old_roles():
    """Who opens SCTP, as aiortc 1.13 has it. That is the last one for Python 3.9."""
    import aiortc

    is_server = property(lambda sctp: sctp.transport.transport.role != "controlling")
    aiortc.RTCSctpTransport.is_server = is_server


if sys.orig_argv[-1].endswith(".webrtc"):
    try:
        orders = json.loads((Path.home() / "peer.json").read_text())
        enter(orders["namespace"])
        if "wrong_fingerprint" in orders:
            lie_about(orders["wrong_fingerprint"])
        if "old_roles" in orders:
            take_old_roles()
    except Exception as error:
        # `site` would only print it, and the test would pass on the wrong network.
        print(f"peer_hook: {error!r}", file=sys.stderr, flush=True)
        os._exit(1)
