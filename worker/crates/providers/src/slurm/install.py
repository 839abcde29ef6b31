"""Installs the cluster's package under its hash, and hands it the request on standard input."""

import importlib
import json
import os
import shutil
import sys
import tempfile


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    home = os.path.abspath(os.path.expanduser(request["home"]))
    versions = os.path.join(home, "code")
    code = os.path.join(versions, request["version"])
    if not os.path.isdir(code):
        for folder in (home, versions):
            os.makedirs(folder, 0o700, exist_ok=True)
        stage = tempfile.mkdtemp(dir=versions)
        os.mkdir(os.path.join(stage, "colab_mcp_cluster"))
        for name, source in request["sources"].items():
            with open(os.path.join(stage, name), "w", encoding="utf-8", newline="") as file:
                file.write(source)
        try:
            os.rename(stage, code)
        except OSError:  # Another process installed it first.
            shutil.rmtree(stage)
    # Write no .pyc files: on a full quota many Pythons leave a truncated one, which breaks imports.
    sys.dont_write_bytecode = True
    sys.path.insert(0, code)
    importlib.import_module("colab_mcp_cluster.login").answer(home, code, request)


main()
