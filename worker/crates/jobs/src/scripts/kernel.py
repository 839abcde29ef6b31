"""The kernel of a notebook job. It runs on the job's Python, which Jupyter does not know of."""

import importlib.util
import os
import sys
import tempfile

# A socket's whole path must fit in 104 bytes.
LONGEST_SOCKET_PARENT = 70


def has_colab() -> bool:
    try:
        return importlib.util.find_spec("google.colab") is not None
    except ImportError:
        return False


def main() -> None:
    # The agent looks for the connection file beside this script.
    here = os.path.dirname(os.path.abspath(__file__))
    parent = os.environ.get("JUPYTER_RUNTIME_DIR", "")
    if not os.path.isdir(parent) or len(parent) > LONGEST_SOCKET_PARENT:
        parent = "/tmp"
    sockets = os.path.join(tempfile.mkdtemp(prefix="job-", dir=parent), "ipc")
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", os.path.join(here, "connection.json")]
    argv += ["--transport=ipc", f"--ip={sockets}", "--HistoryManager.hist_file=:memory:"]
    if not has_colab():
        # Colab's configuration names its own kernel, which a locked environment lacks.
        argv.append("--IPKernelApp.kernel_class=ipykernel.ipkernel.IPythonKernel")
    os.execv(sys.executable, argv)


main()
