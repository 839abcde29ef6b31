"""The parts of `google.colab` that ask the browser for something, and wait."""

from . import auth, drive, output, userdata

__all__ = ["auth", "drive", "output", "userdata"]
