"""Collects the metric points for the next sample, in a bounded number of series."""

from __future__ import annotations

import struct
from collections.abc import Callable

POINT = struct.Struct("<qd")
POINT_BYTES = POINT.size
# The cap on series is higher for losses, so that per-layer statistics cannot crowd them out.
MOST_SERIES, MOST_WITH_LOSSES = 300, 330
LONGEST_NAME = 200


class Points:
    def __init__(self, mask: Callable[[object], object]) -> None:
        self._mask = mask
        # For each accepted (folder, name), the same pair with secrets masked and length limited.
        self._shown: dict[tuple[str, str], tuple[str, str]] = {}
        self.series: dict[tuple[str, str], bytearray] = {}

    def add(self, folder: str, name: str, step: int, value: float) -> None:
        shown = self._shown.get((folder, name))
        if shown is None:
            if len(self._shown) >= (MOST_WITH_LOSSES if "loss" in name.lower() else MOST_SERIES):
                return
            # Mask first, since a secret that truncation cuts in two would not be recognised.
            shown = str(self._mask(folder))[-LONGEST_NAME:], str(self._mask(name))[:LONGEST_NAME]
            self._shown[folder, name] = shown
        self.series.setdefault(shown, bytearray()).extend(POINT.pack(step, value))

    def keep_only_newest(self) -> None:
        for points in self.series.values():
            del points[:-POINT_BYTES]

    def take(self) -> dict[tuple[str, str], bytearray]:
        series, self.series = self.series, {}
        return series
