"""The binary buffers and secrets that come with an operation, beside its JSON arguments."""

from __future__ import annotations

from typing import NamedTuple


class Attachments(NamedTuple):
    buffers: list[bytes]
    secrets: dict[str, str]
