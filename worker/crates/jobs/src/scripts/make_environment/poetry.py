"""Translates a Poetry project's dependencies and lock into requirements files."""

from __future__ import annotations

import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

from .commands import InstallError
from .job import Job
from .requirements import read_text


def translate_poetry(job: Job) -> None:
    """If Poetry manages the project, replaces its declaration with lists that uv can read."""
    files = job.declared.get("files", [])
    if "poetry.lock" not in files:
        if files != ["pyproject.toml"] or job.declared["options"]:
            return
        text = read_text(Path("pyproject.toml"))
        if not re.search(r"(?m)^\[+tool\.poetry[.\]]|poetry\.core\.masonry", text):
            return
    reader = [str(job.uv), "run", "--quiet", "--no-project", "--isolated"]
    reader += ["--python", sys.executable, "--with=poetry-core>=2,<3", "--with=tomli"]
    program = pkgutil.get_data(__package__, "read_poetry.py")
    assert program is not None
    done = subprocess.run([*reader, "python", "-I", "-c", program.decode()], stdout=subprocess.PIPE)
    if done.returncode != 0:
        raise InstallError
    found = json.loads(done.stdout.splitlines()[-1])
    listing = job.own / "poetry.txt"
    listing.write_text("\n".join([*found["requirements"], "-c poetry-lock.txt"]), "utf-8")
    (job.own / "poetry-lock.txt").write_text("\n".join(found["constraints"]), "utf-8")
    job.declared = {
        **job.declared,
        "kind": "poetry_lock" if os.path.isfile("poetry.lock") else "unlocked",
        "files": [str(listing)],
        "is_package": job.declared["is_package"] and found["is_package"],
        "requires_python": job.declared["requires_python"] or found["requires_python"],
    }
