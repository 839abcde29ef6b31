"""Checks that a file is not truncated, for the formats whose structure shows that."""

from __future__ import annotations

import json
import math
import os
import re
import struct
import zipfile
from typing import BinaryIO

from . import file_content

MOST_PARSED_BYTES = 100 << 20
ZIP, HDF5, PICKLE = b"PK\x03\x04", b"\x89HDF\r\n\x1a\n", b"\x80"
PICKLE_FRAME, PICKLE_STOP = b"\x95", b"."
NUMPY = b"\x93NUMPY\x01\x00"
NUMPY_HEADER = re.compile(rb"'descr': '.[biufc](\d+)'.*'shape': \(([\d, ]*)\)")
# The smallest write buffer that Python or C uses for a file.
BUFFER_BYTES = 4096


def is_short_note(path: str, size: int) -> bool:
    """Whether this is a text file small enough for one write, so it cannot be half written."""
    return path.endswith((".txt", ".yaml", ".yml")) and 0 < size < BUFFER_BYTES


def is_complete(path: str) -> bool:
    """Whether the file is provably complete; False for an unknown format. It runs no file code."""
    try:
        with file_content.open_regular(path) as file:
            size, start = os.fstat(file.fileno()).st_size, file.read(64)
            file.seek(0)
            if path.endswith(".json"):
                return size <= MOST_PARSED_BYTES and json.load(file) is not None
            if path.endswith(".safetensors"):
                return _safetensors_size(file) == size
            if start.startswith(ZIP):  # As torch.save, Lightning, Keras and numpy.savez write.
                return zipfile.is_zipfile(file)
            if start.startswith(HDF5):
                return _hdf5_size(start) == size
            if start.startswith(NUMPY):
                return _numpy_size(file) == size
            if start.startswith(PICKLE) and start[2:3] == PICKLE_FRAME:
                return _pickle_ends_at(file, size)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, struct.error):
        return False
    return False


def _safetensors_size(file: BinaryIO) -> int | None:
    (length,) = struct.unpack("<Q", file.read(8))
    if length > MOST_PARSED_BYTES:
        return None
    header = json.loads(file.read(length))
    ends = [it["data_offsets"][1] for name, it in header.items() if name != "__metadata__"]
    return int(8 + length + max(ends, default=0))


def _numpy_size(file: BinaryIO) -> int | None:
    """The file size that a .npy header implies. None unless it is an array of numbers."""
    (length,) = struct.unpack("<8xH", file.read(10))
    header = NUMPY_HEADER.search(file.read(length))
    if header is None:
        return None
    count = math.prod(map(int, re.findall(rb"\d+", header[2])))
    return int(10 + length + count * int(header[1]))


def _hdf5_size(start: bytes) -> int | None:
    """The file size in an HDF5 superblock, which the library updates when it closes the file."""
    version = start[8]
    if start[13 if version < 2 else 9] != 8:  # The width of an address.
        return None
    return int(struct.unpack_from("<Q", start, {0: 40, 1: 44}.get(version, 28))[0])


def _pickle_ends_at(file: BinaryIO, size: int) -> bool:
    """Whether the pickle is complete. Reads every opcode, as a cut file may end in a STOP byte."""
    import pickletools  # Seldom needed.

    file.seek(size - 1)
    if file.read(1) != PICKLE_STOP or size > MOST_PARSED_BYTES:
        return False
    file.seek(0)
    return any(position == size - 1 for _, _, position in pickletools.genops(file.read()))
