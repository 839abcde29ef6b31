"""Two network namespaces, and a link between them with a delay and a bandwidth.

Not every kernel has netem, so packets pass through a process that joins two TUN devices. It
queues one round trip's worth each way, and drops the rest. Needs root.
"""

import contextlib
import ctypes
import fcntl
import os
import select
import struct
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator

CLONE_NEWNET = 0x40000000
TUNSETIFF, IFF_TUN_WITHOUT_HEADER = 0x400454CA, 0x1001
OWN = "/proc/thread-self/ns/net"
LEAST_QUEUE_SECONDS = 0.02


def _call(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function} failed; network namespaces need root")


class Side:
    """A namespace with one address, and no way out but its end of the link."""

    def __init__(self, address: str) -> None:
        with self._returning():
            _call("unshare", CLONE_NEWNET)
            self._namespace = os.open(OWN, os.O_RDONLY)
            self.device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
            fcntl.ioctl(
                self.device, TUNSETIFF, struct.pack("16sH22x", b"wire", IFF_TUN_WITHOUT_HEADER)
            )
            orders = f"link set lo up\naddress add {address}/24 dev wire\n"
            orders += "link set wire txqueuelen 10000 up\n"
            environment = {"PATH": "/usr/sbin:/sbin:/usr/bin:/bin"}
            subprocess.run(
                ["ip", "-batch", "-"], input=orders.encode(), env=environment, check=True
            )
        self.path = f"/proc/{os.getpid()}/fd/{self._namespace}"

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """What this thread starts meanwhile stays inside."""
        with self._returning():
            _call("setns", self._namespace, CLONE_NEWNET)
            yield

    @staticmethod
    @contextlib.contextmanager
    def _returning() -> Iterator[None]:
        with open(OWN) as before:
            try:
                yield
            finally:
                _call("setns", before.fileno(), CLONE_NEWNET)

    def close(self) -> None:
        os.close(self.device)
        os.close(self._namespace)


@contextlib.contextmanager
def wire(round_trip: float, bytes_per_second: float) -> Iterator[tuple[Side, Side]]:
    with contextlib.ExitStack() as stack:
        near, far = (stack.enter_context(contextlib.closing(Side(f"10.0.0.{n}"))) for n in (1, 2))
        arguments = map(str, (near.device, far.device, round_trip, bytes_per_second))
        relay = subprocess.Popen(
            [sys.executable, "-P", __file__, *arguments],
            stdin=subprocess.PIPE,
            pass_fds=[near.device, far.device],
        )
        stack.callback(relay.communicate)
        yield near, far


def relay(devices: tuple[int, int], round_trip: float, bytes_per_second: float) -> None:
    """Runs until its input ends."""
    # By the device that they came from: packets with their times of arrival at the other.
    flying: dict[int, deque[tuple[float, bytes]]] = {device: deque() for device in devices}
    free_at = dict.fromkeys(devices, 0.0)
    queue_seconds = max(round_trip, LEAST_QUEUE_SECONDS)
    while True:
        is_idle = not any(flying.values())
        if 0 in select.select([0, *devices], [], [], 0 if not is_idle else None)[0]:
            return
        for source, target in (devices, devices[::-1]):
            now, packets = time.monotonic(), flying[source]
            with contextlib.suppress(BlockingIOError):
                while packet := os.read(source, 2048):
                    if free_at[source] - now < queue_seconds:
                        free_at[source] = max(free_at[source], now) + len(packet) / bytes_per_second
                        packets.append((free_at[source] + round_trip / 2, packet))
            while packets and packets[0][0] <= now:
                os.write(target, packets.popleft()[1])
        # In batches, so that the link takes little of the machine.
        time.sleep(0.0005)


if __name__ == "__main__":
    relay((int(sys.argv[1]), int(sys.argv[2])), float(sys.argv[3]), float(sys.argv[4]))
