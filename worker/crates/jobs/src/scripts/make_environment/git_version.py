"""Lets a project that takes its version from Git be built without its repository."""

from __future__ import annotations

import os
import re
from pathlib import Path

from .requirements import read_text


def pretend_versions(inputs: dict[Path, bytes]) -> None:
    """Fakes a version for builds that read it from Git, as the job's source has no `.git`.

    Such a build falls back on `.git_archival.txt`. SETUPTOOLS_SCM_PRETEND_VERSION is the last
    resort, as it also sets the version of every dependency that is built from source.
    """
    for path, content in inputs.items():
        is_build_file = path.name in ("pyproject.toml", "setup.py", "setup.cfg")
        if not is_build_file or not re.search(rb"setuptools.scm|hatch.vcs", content):
            continue
        archival = path.with_name(".git_archival.txt")
        is_missing = not archival.exists() or "$Format" in read_text(archival)
        if re.search(rb"""tag.(regex|pattern)|\broot["']? *[=:]""", content):
            os.environ.setdefault("SETUPTOOLS_SCM_PRETEND_VERSION", "0.0.0")
        elif is_missing and Path.cwd() in archival.resolve().parents:
            archival.write_text("describe-name: v0.0.0\nref-names: tag: v0.0.0\n")
