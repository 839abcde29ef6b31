"""What comes with an operation, beside its arguments."""

from __future__ import annotations

from typing import NamedTuple


class Attachments(NamedTuple):
    buffers: list[bytes]
    secrets: dict[str, str]
