"""Starts a notebook job's kernel on the job's own Python, for which Jupyter has no kernelspec."""

import importlib.util
import os
import sys
import tempfile

# The longest folder path to put the kernel's Unix sockets in: a socket's path is at most 104 bytes.
LONGEST_SOCKET_PARENT = 70


def has_colab() -> bool:
    try:
        return importlib.util.find_spec("google.colab") is not None
    except ImportError:
        return False


def main() -> None:
    # Our agent on the runtime looks for the kernel's connection file beside this script.
    here = os.path.dirname(os.path.abspath(__file__))
    parent = os.environ.get("JUPYTER_RUNTIME_DIR", "")
    if not os.path.isdir(parent) or len(parent) > LONGEST_SOCKET_PARENT:
        parent = "/tmp"
    sockets = os.path.join(tempfile.mkdtemp(prefix="job-", dir=parent), "ipc")
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", os.path.join(here, "connection.json")]
    argv += ["--transport=ipc", f"--ip={sockets}", "--HistoryManager.hist_file=:memory:"]
    if not has_colab():
        # Colab's IPython configuration names a kernel class in `google.colab`, which an
        # environment built from a lock file lacks.
        argv.append("--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel")
    os.execv(sys.executable, argv)


main()
