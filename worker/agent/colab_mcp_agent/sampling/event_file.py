"""Reads the scalars in a TensorBoard event file as it grows.

A record is a 64-bit length, the length's checksum, a protobuf `Event`, and the event's checksum.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Union

HEADER_BYTES, CHECKSUM_BYTES = 12, 4
# Longer records hold pictures, graphs and the like, and are passed over unread.
LONGEST_RECORD = 1 << 15
CHUNK_BYTES = 1 << 16
# An event file's first record holds its creation time, so this many leading bytes identify a file.
HEAD_BYTES = 24
# Reading is budgeted in units of work. A record costs one unit, plus one for every this many bytes
# if it needs the slow, general decoder.
BYTES_PER_UNIT = 32
LONGEST_TAG = 1000

VARINT, FIXED_64, SIZED, FIXED_32 = 0, 1, 2, 5
# A protobuf field's key is its number times eight, plus its wire type.
EVENT_WALL_TIME, EVENT_STEP, EVENT_SUMMARY = 1 * 8 + FIXED_64, 2 * 8 + VARINT, 5 * 8 + SIZED
SUMMARY_VALUE = 1 * 8 + SIZED
VALUE_TAG, VALUE_SIMPLE = 1 * 8 + SIZED, 2 * 8 + FIXED_32
VALUE_TENSOR, VALUE_METADATA = 8 * 8 + SIZED, 9 * 8 + SIZED
METADATA_PLUGIN, PLUGIN_NAME = 1 * 8 + SIZED, 1 * 8 + SIZED
TENSOR_TYPE, TENSOR_SHAPE, TENSOR_CONTENT = 1 * 8 + VARINT, 2 * 8 + SIZED, 4 * 8 + SIZED
SHAPE_DIMENSION = 2 * 8 + SIZED
HALF_TYPE = 19
# For float, double and half: the `struct` format, and the number of the field that lists values.
TENSOR_TYPES = {1: ("<f", 5), 2: ("<d", 6), HALF_TYPE: ("<e", 13)}

STEP_KEY = bytes([EVENT_STEP])
# In an event of up to this many bytes, every protobuf length prefix is a single byte.
LONGEST_USUAL = 127
FLOAT, DOUBLE = struct.Struct("<f"), struct.Struct("<d")

Field = Union[int, bytes]
# An event's time, its step, and the tag and value of each of its scalars.
Event = tuple[float, int, list[tuple[str, float]]]


class EventFile:
    def __init__(self) -> None:
        self._head = b""
        self._offset = 0
        # The start time of the first run that read this file. A writer may flush a cell's records
        # only during a later cell, and they then count as the later cell's records.
        self._since = 0.0
        self._first_time = 0.0
        self._newest_time = 0.0
        # After the file was truncated: records up to this time were already read, and are skipped.
        self._read_until = 0.0

    def read(
        self, file: int, since: float, budget: int, add: Callable[[str, int, float], None]
    ) -> int:
        size, head = os.fstat(file).st_size, os.pread(file, HEAD_BYTES, 0)
        self._since = self._since or since
        if len(head) < HEAD_BYTES:
            return 0
        if head != self._head:
            if self._head:  # A new file has replaced the old one at this path.
                self._since = since
            self._head, self._offset = head, 0
            self._first_time = self._newest_time = self._read_until = 0.0
        elif size < self._offset:
            self._offset, self._read_until = 0, self._newest_time
        spent, chunk, place = 0, b"", 0
        while spent < budget:
            if place + HEADER_BYTES > len(chunk):
                # After a long record the next may be long too, so read little more than a header.
                wanted = 256 if place > len(chunk) else CHUNK_BYTES
                chunk, place = os.pread(file, wanted, self._offset), 0
            length = _length(chunk[place : place + HEADER_BYTES])
            # A damaged length hides all later records. A partial record may yet be completed.
            if length is None or self._offset + HEADER_BYTES + length + CHECKSUM_BYTES > size:
                break
            whole = HEADER_BYTES + length + CHECKSUM_BYTES
            spent += 1
            if length <= LONGEST_RECORD:
                if place + whole > len(chunk):
                    chunk, place = os.pread(file, CHUNK_BYTES, self._offset), 0
                spent += self._take(chunk[place + HEADER_BYTES : place + whole], add)
            self._offset += whole
            place += whole
        return spent

    def _take(self, record: bytes, add: Callable[[str, int, float], None]) -> int:
        """Passes one record's scalars to `add`. Returns the extra units of work for decoding it."""
        event = record[:-CHECKSUM_BYTES]
        usual = None
        try:
            usual = _usual_event(event)
            time, step, scalars = usual or _any_event(event)
        except (IndexError, ValueError, struct.error):
            time, step, scalars = 0, 0, []
        if self._offset == 0:
            self._first_time = time
        # If this run created the file, all its records count, whatever their timestamps.
        is_old = self._first_time < self._since and 0 < time < self._since
        is_new = not (is_old or 0 < time <= self._read_until)
        if scalars and is_new and checksum(event) == record[-CHECKSUM_BYTES:]:
            self._newest_time = max(self._newest_time, time)
            for tag, value in scalars:
                add(tag, (step + 2**63) % 2**64 - 2**63, value)
        return 0 if usual else len(event) // BYTES_PER_UNIT


def _usual_event(event: bytes) -> Event | None:
    """Decodes a time, a step and one `simple_value`, more quickly than `_any_event`."""
    if len(event) > LONGEST_USUAL or event[0] != EVENT_WALL_TIME or event[9:10] != STEP_KEY:
        return None
    step, place = _varint(event, 10)
    tag = _usual_tag(event[place:-4])
    if tag is None:
        return None
    return DOUBLE.unpack_from(event, 1)[0], step, [(tag, FLOAT.unpack(event[-4:])[0])]


@lru_cache(maxsize=512)
def _usual_tag(summary: bytes) -> str | None:
    """The tag, if `summary` is a single `simple_value` summary minus its 4-byte float."""
    tag = summary[6:-1]
    size = len(tag)
    start = [EVENT_SUMMARY, size + 9, SUMMARY_VALUE, size + 7, VALUE_TAG, size]
    is_usual = tag and list(summary[:6]) == start and summary[-1] == VALUE_SIMPLE
    return tag.decode(errors="replace") if is_usual else None


def _any_event(event: bytes) -> Event:
    fields = dict(_fields(event))
    (time,) = DOUBLE.unpack(_bytes(fields, EVENT_WALL_TIME) or bytes(8))
    return time, int(fields.get(EVENT_STEP, 0)), list(_scalars(_bytes(fields, EVENT_SUMMARY)))


def _scalars(summary: bytes) -> Iterator[tuple[str, float]]:
    for key, content in _fields(summary):
        if key != SUMMARY_VALUE or isinstance(content, int):
            continue
        value = dict(_fields(content))
        number = None
        if VALUE_SIMPLE in value:
            number = FLOAT.unpack(_bytes(value, VALUE_SIMPLE))[0]
        elif VALUE_TENSOR in value:
            plugin = _bytes(dict(_fields(_bytes(value, VALUE_METADATA))), METADATA_PLUGIN)
            # Only a tag's first value has to name its plugin, so an empty name is accepted too.
            if _bytes(dict(_fields(plugin)), PLUGIN_NAME) in (b"", b"scalars"):
                number = _tensor_number(dict(_fields(_bytes(value, VALUE_TENSOR))))
        tag = _bytes(value, VALUE_TAG)
        if number is not None and 0 < len(tag) <= LONGEST_TAG:
            yield tag.decode(errors="replace"), number


def _tensor_number(tensor: dict[int, Field]) -> float | None:
    """The value of a floating-point tensor that has no dimensions."""
    kind = tensor.get(TENSOR_TYPE)
    if not isinstance(kind, int) or kind not in TENSOR_TYPES:
        return None
    if SHAPE_DIMENSION in dict(_fields(_bytes(tensor, TENSOR_SHAPE))):
        return None
    layout, number = TENSOR_TYPES[kind]
    content = _bytes(tensor, TENSOR_CONTENT)
    if not content:
        # A list of values may be packed or not, which changes only its key's wire type.
        listed = next((field for key, field in tensor.items() if key >> 3 == number), b"")
        if kind == HALF_TYPE and listed != b"":
            bits = listed if isinstance(listed, int) else _varint(listed, 0)[0]
            listed = struct.pack("<H", bits)
        content = listed if isinstance(listed, bytes) else b""
    if len(content) != struct.calcsize(layout):
        return None
    return float(struct.unpack(layout, content)[0])


def _fields(message: bytes) -> Iterator[tuple[int, Field]]:
    """Each key and value in a protobuf message. Raises IndexError or ValueError if it is bad."""
    place, end = 0, len(message)
    while place < end:
        key, place = _varint(message, place)
        wire_type = key & 7
        if wire_type == VARINT:
            number, place = _varint(message, place)
            yield key, number
            continue
        if wire_type == SIZED:
            size, place = _varint(message, place)
        elif wire_type in (FIXED_32, FIXED_64):
            size = 4 if wire_type == FIXED_32 else 8
        else:
            raise ValueError("unknown wire type")
        if place + size > end:
            raise ValueError("a field runs past its message")
        yield key, message[place : place + size]
        place += size


def _varint(message: bytes, place: int) -> tuple[int, int]:
    """Decodes the protobuf varint at offset `place`. Returns it and the offset after it."""
    number = message[place]
    if number < 0x80:
        return number, place + 1
    number = 0
    for index in range(10):
        byte = message[place + index]
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, place + index + 1
    raise ValueError("a number is too long")


def _bytes(fields: dict[int, Field], key: int) -> bytes:
    field = fields.get(key)
    return field if isinstance(field, bytes) else b""


@lru_cache(maxsize=256)
def _length(header: bytes) -> int | None:
    """The length in a record's header, unless the header is cut or damaged."""
    if checksum(header[:8]) != header[8:]:
        return None
    return int.from_bytes(header[:8], "little")


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def checksum(content: bytes) -> bytes:
    """The masked CRC-32C (rotated, plus a constant) that TensorFlow's record format uses."""
    crc, table = 0xFFFFFFFF, _CRC_TABLE
    for byte in content:
        crc = table[crc & 0xFF ^ byte] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF).to_bytes(4, "little")
