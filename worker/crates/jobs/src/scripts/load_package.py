"""Lets a package travel as one script, and imports it from memory so that it leaves no files.

`scripts.rs` appends the package's files, and a call of `run_package`.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import os
import sys
import traceback
from importlib.machinery import ModuleSpec


def run_package(package: str, files: dict[str, str]) -> None:
    """Calls `main` in the package's `main.py`. `files` maps each file's name to its source."""
    sys.meta_path.insert(0, MemoryImporter(package, files))
    # Before Python 3.13, the default hook looks for a traceback's source lines only on disk.
    sys.excepthook = traceback.print_exception
    importlib.import_module(f"{package}.main").main()


# The type stubs of `SourceLoader` disagree with those of its own base class.
class MemoryImporter(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    def __init__(self, package: str, files: dict[str, str]) -> None:
        self.files = files
        self.modules = {f"{package}.{os.path.splitext(name)[0]}": name for name in files}
        self.modules[package] = "__init__.py"

    def find_spec(self, fullname: str, *_: object, **__: object) -> ModuleSpec | None:
        if fullname not in self.modules:
            return None
        return importlib.util.spec_from_loader(fullname, self)

    def get_filename(self, fullname: str) -> str:
        # As for a zip file, the path is below the script's own, so it never names a real file.
        return os.path.join(__file__, self.modules[fullname])

    def get_data(self, path: str) -> bytes:
        return self.files[os.path.basename(path)].encode()
