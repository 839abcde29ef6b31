"""The part of colab-mcp that runs on a runtime.

The package is installed under a name made from its hash, so versions run side by side and every
import here is relative. All lasting state is on disk, in a format that may only gain fields. Its
processes run with `-B`, as a .pyc truncated by a full disk would break them for good.
"""
