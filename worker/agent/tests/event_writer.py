"""Writes TensorBoard's records, for tests and for the programs that they run."""

import os
import struct
import time

from colab_mcp_agent.sampling.event_file import checksum


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def sized(field, content):
    return varint(field * 8 + 2) + varint(len(content)) + content


def record(event):
    length = struct.pack("<Q", len(event))
    return length + checksum(length) + event + checksum(event)


def event(step, value, at=None):
    when = struct.pack("<d", time.time() if at is None else at)
    return record(b"\x09" + when + b"\x10" + varint(step) + sized(5, sized(1, value)))


def scalar(tag, step, number, at=None):
    return event(step, sized(1, tag.encode()) + b"\x15" + struct.pack("<f", number), at)


def log(folder, tag, step, number, pid=None):
    """Appends a record as PyTorch's writer does, which closes its file each time."""
    os.makedirs(folder, exist_ok=True)
    name = f"events.out.tfevents.1.{os.uname().nodename}.{pid or os.getpid()}.0"
    with open(os.path.join(folder, name), "ab") as file:
        file.write(scalar(tag, step, number))
