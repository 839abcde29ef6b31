"""Run in the user's kernel around each run, in a namespace of its own.

Its arguments are the request's metadata. It may not import the agent: the kernel can be
another interpreter. What it must remember stays in the kernel, which outlives any keeper.
"""

import os
import sys
from typing import Any


def main() -> None:
    shell = sys.modules["IPython"].get_ipython()
    given = shell.kernel.get_parent("shell")["metadata"]["colab_mcp"]
    first: dict[str, Any] = {
        "stdout": sys.stdout,
        "stderr": sys.stderr,
        "shadowed": {},
        "secrets": set(),
    }
    kept = vars(shell.kernel).setdefault("_colab_mcp", first)

    for name in ("stdout", "stderr"):
        try:
            getattr(sys, name).flush()
        except Exception:  # The kernel cannot finish any request with such a stream.
            setattr(sys, name, kept[name])

    for name, value in kept["shadowed"].items():
        os.environ.pop(name, None)
        os.environ.update({} if value is None else {name: value})
    kept["shadowed"] = {name: os.environ.get(name) for name in given["secrets"]}
    kept["secrets"].update(given["secrets"].values())
    os.environ.update(given["secrets"])
    # On Colab a prompt in a `!command` would wait for a browser.
    os.environ.setdefault("COLAB_DISABLE_STDIN_FOR_SHELL_MAGICS", "1")
    if given["cwd"]:
        os.chdir(given["cwd"])
    # A variable can hold a secret long after the run that was given it.
    answer = {"source": "colab_mcp", "pid": os.getpid(), "masked": sorted(kept["secrets"])}
    shell.payload_manager.write_payload(answer)


main()
