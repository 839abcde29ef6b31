"""The parts of `google.colab` that involve the browser or the machine, and Colab's kernel."""

from . import auth, drive, files, output, runtime, userdata

__all__ = ["auth", "drive", "files", "output", "runtime", "userdata"]
