"""Reads requirements files, and those that they include."""

from __future__ import annotations

import codecs
import os
import re
from pathlib import Path

# This matches a line of a requirements file.
INCLUDED_LIST = re.compile(r"(?m)^\s*(?:-[rc]|--requirements?|--constraints?)[ =]*([^#\r\n]+)")


def all_lines(arguments: list[str]) -> str:
    """Returns pip arguments as lines, followed by every requirements file that they include."""
    texts, seen = [as_lines(arguments)], set()
    pending = included_lists(texts[0], Path())
    while pending:
        path = Path(os.path.normpath(pending.pop()))
        if path not in seen and os.path.isfile(path) and path.suffix not in (".py", ".toml"):
            seen.add(path)
            texts.append(read_text(path))
            pending += included_lists(texts[-1], path.parent)
    return "\n".join(texts)


def as_lines(arguments: list[str]) -> str:
    """Formats pip arguments as the lines of a requirements file."""
    takes_path = re.compile("-[rce]|--requirements?|--constraints?|--editable")
    return "".join(word + (" " if takes_path.fullmatch(word) else "\n") for word in arguments)


def included_lists(text: str, folder: Path) -> list[Path]:
    return [folder / name.strip(" \t'\"") for name in INCLUDED_LIST.findall(text)]


def read_text(path: Path) -> str:
    return decode(path.read_bytes())


def decode(content: bytes) -> str:
    """Decodes UTF-8, or the UTF-16 that `pip freeze > FILE` writes in Windows PowerShell."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
