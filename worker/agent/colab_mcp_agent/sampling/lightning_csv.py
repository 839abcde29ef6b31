"""Reads the `metrics.csv` of Lightning's CSVLogger as it grows.

Each row has a step and some of the metrics. When a new metric appears, Lightning writes the whole
file again in place, with the same rows under a wider header.
"""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable
from contextlib import suppress

LONGEST_LINE = 1 << 16
# Reading is budgeted in units of work. A row costs one unit, plus one for every CELLS_PER_UNIT
# cells. Rows that were read before and are skipped cost one for every SKIPPED_BYTES_PER_UNIT bytes.
CELLS_PER_UNIT, SKIPPED_BYTES_PER_UNIT = 4, 2048


class LightningCsv:
    def __init__(self, path: str) -> None:
        self._folder = os.path.dirname(path)
        self._header = b""
        # The CSV's column names. Empty if the file was not written by Lightning.
        self._names: list[str] = []
        self._offset = 0
        # The line before `_offset`. If it is no longer there, the file has been written again.
        self._last_line = b""
        # How many rows come before `_offset`, and how many rows have ever been reported to `add`.
        self._rows = self._rows_taken = 0

    def read(
        self, file: int, since: float, budget: int, add: Callable[[str, int, float], None]
    ) -> int:
        header = _header(file)
        if header and header != self._header:
            self._begin(header)
        spent = 0
        while header and self._names and spent < budget:
            known = len(self._last_line)
            chunk = os.pread(file, known + LONGEST_LINE, self._offset - known)
            if not chunk.startswith(self._last_line):
                if _header(file) != header:
                    break  # Lightning is rewriting the file with more columns right now.
                self._begin(header)
                spent += 1
                continue
            # What follows the last newline is half written, or too long to be Lightning's.
            lines = chunk[known:].split(b"\n")[:-1]
            if not lines:
                break
            if skipped := lines[: self._rows_taken - self._rows]:
                size = sum(map(len, skipped)) + len(skipped)
                self._advance(len(skipped), size, skipped[-1])
                spent += 1 + size // SKIPPED_BYTES_PER_UNIT
                continue
            for line in lines:
                self._take(line, add)
                self._advance(1, len(line) + 1, line)
                spent += 1 + len(line.split(b",")) // CELLS_PER_UNIT
                if spent >= budget:
                    break
        return spent

    def _begin(self, header: bytes) -> None:
        names = _cells(header)
        if not self._is_lightnings(names):
            names = []
        if not set(self._names) < set(names):
            self._rows_taken = 0  # A different file, not the old one with added columns.
        self._header, self._names = header, names
        self._offset, self._last_line, self._rows = len(header), header, 0

    def _is_lightnings(self, names: list[str]) -> bool:
        if "step" not in names or "" in names or len(set(names)) < len(names):
            return False
        # Lightning sorts its columns. Files of older versions, which did not, are recognised by
        # their folder's name or the `hparams.yaml` beside them.
        return (
            names == sorted(names)
            or bool(re.fullmatch(r"version_\d+", os.path.basename(self._folder)))
            or os.path.exists(os.path.join(self._folder, "hparams.yaml"))
        )

    def _advance(self, rows: int, size: int, last_line: bytes) -> None:
        self._offset += size
        self._last_line = last_line + b"\n"
        self._rows += rows
        self._rows_taken = max(self._rows_taken, self._rows)

    def _take(self, line: bytes, add: Callable[[str, int, float], None]) -> None:
        cells = _cells(line)
        if len(cells) != len(self._names):
            return
        row = dict(zip(self._names, cells))
        step = row.pop("step")
        if not re.fullmatch(r"-?[0-9]{1,18}(\.0)?", step):
            return
        for name, cell in row.items():
            if cell:
                with suppress(ValueError):
                    add(name, int(step.partition(".")[0]), float(cell))


def _header(file: int) -> bytes:
    """The file's first line with its newline, or nothing if that is not whole yet."""
    start = os.pread(file, LONGEST_LINE, 0)
    return start[: start.find(b"\n") + 1]


def _cells(line: bytes) -> list[str]:
    try:
        return next(csv.reader([line.decode(errors="replace")]), [])
    except csv.Error:
        return []
