"""Measures a run's own network traffic.

`/proc/PID/io` leaves out `recv` and `send`, and the machine's counters include our own polling. So
this asks Linux for each TCP socket's counters, as `ss --info` does; see sock_diag(7).
"""

from __future__ import annotations

import socket
import struct
from typing import NamedTuple

import psutil

AF_NETLINK, NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY = 16, 4, 20
DUMP_REQUEST, MESSAGE_ERROR, MESSAGE_DONE = 0x301, 2, 3
INET_DIAG_INFO = 2
# A bit mask of every TCP state except TIME_WAIT and LISTEN, the two that carry no data.
STATES = 0xFFF & ~(1 << 6 | 1 << 10)
HEADER = struct.Struct("=IHHII")
REQUEST = struct.Struct("=BBBxI48x")
# `struct inet_diag_msg` has the family, the local and remote ports, and the two addresses.
ENDS = struct.Struct("=B3xHH16s16s")
# An IPv6 socket shows an IPv4 address after these bytes.
MAPPED_PREFIX = bytes(10) + b"\xff\xff"
# The inode is the last field of `struct inet_diag_msg`. Netlink attributes follow it.
INODE = struct.Struct("=68xI")
ATTRIBUTE = struct.Struct("=HH")
# `tcpi_bytes_acked` and `tcpi_bytes_received` in `struct tcp_info`.
BYTE_COUNTS = struct.Struct("=120xQQ")
ANSWER_SECONDS = 2.0


class Connection(NamedTuple):
    local: tuple[bytes, int]
    remote: tuple[bytes, int]
    carried_bytes: int


def connections(inodes: set[int]) -> dict[int, Connection]:
    """The TCP connections among the sockets with these inodes, by inode."""
    found = {}
    for family in (socket.AF_INET, socket.AF_INET6):
        for message in _dump(family):
            (inode,) = INODE.unpack_from(message)
            if inode in inodes:
                found[inode] = _connection(message)
    return found


def _connection(message: bytes) -> Connection:
    family, local_port, remote_port, local, remote = ENDS.unpack_from(message)
    if family == socket.AF_INET:
        local, remote = MAPPED_PREFIX + local[:4], MAPPED_PREFIX + remote[:4]
    return Connection((local, local_port), (remote, remote_port), _byte_count(message))


def _dump(family: int) -> list[bytes]:
    request = REQUEST.pack(family, socket.IPPROTO_TCP, 1 << INET_DIAG_INFO - 1, STATES)
    header = HEADER.pack(HEADER.size + len(request), SOCK_DIAG_BY_FAMILY, DUMP_REQUEST, 0, 0)
    messages: list[bytes] = []
    with socket.socket(AF_NETLINK, socket.SOCK_RAW, NETLINK_SOCK_DIAG) as link:
        link.settimeout(ANSWER_SECONDS)
        link.send(header + request)
        while True:
            answer, place = link.recv(1 << 16), 0
            while place < len(answer):
                size, kind, *_ = HEADER.unpack_from(answer, place)
                body = answer[place + HEADER.size : place + size]
                # The end of a dump holds an error number, which is zero if all went well.
                if kind == MESSAGE_DONE and not any(body[:4]):
                    return messages
                if kind in (MESSAGE_DONE, MESSAGE_ERROR) or len(body) < INODE.size:
                    raise OSError("the system does not report on sockets")
                messages.append(body)
                place += _aligned(size)


def _byte_count(message: bytes) -> int:
    place = INODE.size
    while place + ATTRIBUTE.size <= len(message):
        size, kind = ATTRIBUTE.unpack_from(message, place)
        if kind == INET_DIAG_INFO and size >= ATTRIBUTE.size + BYTE_COUNTS.size:
            return int(sum(BYTE_COUNTS.unpack_from(message, place + ATTRIBUTE.size)))
        place += _aligned(max(size, ATTRIBUTE.size))
    raise OSError("the system does not count a socket's bytes")


def _aligned(size: int) -> int:
    return (size + 3) // 4 * 4


def has_called_out(processes: list[psutil.Process]) -> bool:
    """Whether the processes may have an outgoing TCP connection. Used if bytes cannot be counted.

    Accepted (incoming) connections are ignored, since a Jupyter kernel always has some.
    """
    held = []
    for process in processes:
        try:
            # psutil 6 renamed this method.
            listing = "net_connections" if hasattr(process, "net_connections") else "connections"
            held += getattr(process, listing)("tcp")
        except psutil.NoSuchProcess:
            continue
        except (psutil.Error, OSError):
            return True
    served = {it.laddr.port for it in held if it.status == psutil.CONN_LISTEN}
    established = (it for it in held if it.status == psutil.CONN_ESTABLISHED)
    return any(it.laddr.port not in served for it in established)
