"""Run in the user's kernel around each run, in a namespace of its own.

Its arguments are the request's metadata. It may not import the agent: the kernel can be
another interpreter.
"""

import os
import sys


def main() -> None:
    shell = sys.modules["IPython"].get_ipython()
    given = shell.kernel.get_parent("shell")["metadata"]["colab_mcp"]
    # On Colab a prompt in a `!command` would wait for a browser.
    os.environ.setdefault("COLAB_DISABLE_STDIN_FOR_SHELL_MAGICS", "1")
    if given.get("cwd"):
        os.chdir(given["cwd"])
    previous = {}
    for name, value in given.get("environment", {}).items():
        previous[name] = os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    answer = {"source": "colab_mcp", "pid": os.getpid(), "previous": previous}
    shell.payload_manager.write_payload(answer)


main()
