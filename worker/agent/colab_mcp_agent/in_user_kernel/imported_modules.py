"""Runs in a user's kernel: names the imported modules that came from the given files."""

import os
import sys
import types


def main() -> None:
    shell = sys.modules["IPython"].get_ipython()
    files = set(shell.kernel.get_parent("shell")["metadata"]["colab_mcp"]["files"])
    names = {os.path.basename(file) for file in files}
    found = []
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType):
            # Bypass normal attribute access, which would make a lazy module import itself.
            file = object.__getattribute__(module, "__dict__").get("__file__")
            is_candidate = isinstance(file, str) and os.path.basename(file) in names
            if is_candidate and os.path.realpath(file) in files:
                found.append(name)
    shell.payload_manager.write_payload({"source": "colab_mcp", "modules": sorted(found)})


main()
