"""Takes secrets out of output before it is written anywhere."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable

MASK = b"[secret]"
SHORTEST = 4  # Masking anything shorter would mangle ordinary text and hide nothing.


def _spellings(value: str) -> tuple[str, ...]:
    """The forms that a secret takes in output: as is, as `repr`, and escaped for HTML."""
    return value, repr(value)[1:-1], html.escape(value), html.escape(value, quote=False)


class Masker:
    """Masks secrets in one output stream, even if a secret is split across chunks."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings = {s for v in values if len(v) >= SHORTEST for s in _spellings(v)}
        encoded = (spelling.encode("utf-8", "replace") for spelling in spellings)
        # Longest first, so that a secret that contains another is masked whole.
        self._secrets = sorted(encoded, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets))) if spellings else None
        self._held = b""

    def feed(self, chunk: bytes) -> bytes:
        """Returns the masked output, holding back any trailing bytes that could begin a secret."""
        if self._pattern is None:
            return chunk
        data = self._held + chunk
        pieces = []
        done = 0
        hold = self._open_end(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= hold:
                break
            pieces += [data[done : match.start()], MASK]
            done = match.end()
            if done > hold:
                hold = self._open_end(data, done)
        self._held = data[hold:]
        return b"".join([*pieces, data[done:hold]])

    def flush(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held) if self._pattern else held

    def _open_end(self, data: bytes, start: int) -> int:
        """The first offset from which the rest of `data` could begin a secret, or its length."""
        for place in range(max(start, len(data) - len(self._secrets[0]) + 1), len(data)):
            rest = data[place:]
            if any(len(s) > len(rest) and s.startswith(rest) for s in self._secrets):
                return place
        return len(data)

    def mask(self, value: object) -> object:
        """Masks every string in a whole JSON value."""
        if self._pattern is None:
            return value
        if isinstance(value, str):
            return self._pattern.sub(MASK, value.encode("utf-8", "replace")).decode()
        if isinstance(value, list):
            return [self.mask(item) for item in value]
        if isinstance(value, dict):
            return {self.mask(key): self.mask(item) for key, item in value.items()}
        return value
