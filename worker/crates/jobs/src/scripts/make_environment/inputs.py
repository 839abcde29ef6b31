"""Finds and hashes all that decides the shared environment's content."""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from .image import image_distributions
from .job import Job
from .requirements import as_lines, decode, included_lists

DECLARATION = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|uv\.(toml|lock)|poetry\.lock|\.python-version|pylock.*\.toml"
)
MENTIONED_FILE = re.compile(r"(?<![\w./-])[\w./-]+\.(?:txt|in|pip|toml|lock|whl)\b")


def cache_key(job: Job, inputs: dict[Path, bytes]) -> str:
    """Returns the shared environment's cache key: a hash of all that decides its content."""
    settings = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(("UV_", "PIP_")) and not re.search("PASSWORD|TOKEN", name)
    }
    asked = [job.orders[name] for name in ("origin", "declared", "packages", "needs_kernel")]
    image = [sys.executable, sys.version, sorted(map(str, image_distributions()))]
    files = {str(path): hashlib.sha256(content).hexdigest() for path, content in inputs.items()}
    everything = json.dumps([asked, settings, image, files], sort_keys=True)
    return hashlib.sha256(everything.encode()).hexdigest()[:16]


def read_inputs(job: Job) -> Iterator[tuple[Path, bytes]]:
    """Yields each file that uv or pip may read: project files and requirements files."""
    pending = [Path(name) for name in job.declared.get("files", [])]
    pending += [Path(word.rpartition("=")[2]) for word in job.orders["packages"]]
    pending += included_lists(as_lines(job.orders["packages"]), Path())
    for path in job.source_files():
        # A `setup.py` may put the path of a list together, and so never mention it.
        if DECLARATION.fullmatch(path.name) or path.parent.name == "requirements":
            pending.append(path)
    seen = set()
    while pending:
        path = Path(os.path.normpath(pending.pop()))
        if path in seen or not os.path.isfile(path):
            continue
        seen.add(path)
        content = path.read_bytes()
        if str(path) == job.declared.get("script"):
            # An edit of a script's code must not cost a new environment.
            content = content.removeprefix(codecs.BOM_UTF8)
            content = b"".join(re.findall(rb"(?ms)^# /// script\r?$.*?^# ///\r?$", content))
        yield path, content
        if path.suffix not in (".whl", ".gz", ".zip", ".lock"):
            text = decode(content)
            pending += [path.parent / it for it in MENTIONED_FILE.findall(text)]
            pending += included_lists(text, path.parent)
