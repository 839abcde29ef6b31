"""Runs in a user's kernel: lists its variables, or frees the memory that they hold.

It calls no method of a user's class, since any of them may be slow or have effects.
"""

import ctypes
import gc
import os
import re
import sys
import time
import types
from contextlib import suppress
from typing import Any, Optional

SIZED = (list, tuple, dict, set, frozenset, str, bytes, bytearray, range)
ARRAYS = ("numpy", "pandas", "polars", "scipy", "torch", "tensorflow", "jax", "jaxlib", "cupy")
DEFINITIONS = (types.ModuleType, types.FunctionType, type)
RESULT = re.compile(r"_{1,3}|_\d+")
MOST_LISTED = 1000
LONGEST_NAME = 200


def of_type(kind: type, name: str) -> Any:
    """Reads an attribute of a class, bypassing any metaclass."""
    return vars(type)[name].__get__(kind)


def library_attribute(value: object, name: str) -> Any:
    """Reads an attribute as an array library defines it, ignoring any subclass's override."""
    for kind in of_type(type(value), "__mro__"):
        definition = of_type(kind, "__dict__").get(name)
        if definition and of_type(kind, "__module__").partition(".")[0] in ARRAYS:
            return definition.__get__(value, type(value))
    raise AttributeError(name)


def size(value: Any) -> Any:
    with suppress(Exception):
        return [length and int(length) for length in library_attribute(value, "shape")]
    with suppress(Exception):
        kinds: Any = (kind for kind in SIZED if issubclass(type(value), kind))
        return next(kinds).__len__(value)
    return None


def held_bytes(value: object) -> Optional[int]:
    with suppress(Exception):
        return int(library_attribute(value, "nbytes"))
    with suppress(Exception):
        return int(library_attribute(value, "memory_usage")().sum())  # A DataFrame
    return (
        sys.getsizeof(value) if any(type(value) is it for it in (str, bytes, bytearray)) else None
    )


def users_own(shell: Any) -> dict[str, Any]:
    hidden, absent = shell.user_ns_hidden, object()
    return {
        name: value
        for name, value in list(shell.user_ns.items())
        if isinstance(name, str) and name[:1] != "_" and hidden.get(name, absent) is not value
    }


def variables(shell: Any) -> dict[str, Any]:
    """Lists the user's variables: the largest first, and modules, functions and classes last."""
    ranked = []
    for name, value in users_own(shell).items():
        kind, weight = of_type(type(value), "__name__"), held_bytes(value)
        row = {"name": name[:LONGEST_NAME], "type": kind[:LONGEST_NAME], "size": size(value)}
        if weight is not None:
            row["bytes"] = weight
        ranked.append(((issubclass(type(value), DEFINITIONS), -(weight or 0), name), row))
    ranked.sort(key=lambda pair: pair[0])
    return {"count": len(ranked), "variables": [row for _, row in ranked[:MOST_LISTED]]}


def free_memory(shell: Any) -> dict[str, Any]:
    names = list(users_own(shell))
    for name in names:
        shell.user_ns.pop(name, None)
    # Past results and the last traceback hold on to objects too.
    shell.displayhook.flush()
    for name in [name for name in shell.user_ns_hidden if RESULT.fullmatch(name)]:
        shell.user_ns_hidden[name] = None
    shell.last_execution_result = None
    for name in ("last_exc", "last_value", "last_traceback", "last_type"):
        vars(sys).pop(name, None)
    for formatter in (shell.InteractiveTB, shell.SyntaxTB):
        vars(formatter).update(tb=None, last_syntax_error=None)
    with suppress(Exception):
        sys.modules["matplotlib.pyplot"].close("all")
    gc.collect()
    with suppress(Exception):
        sys.modules["torch"].cuda.empty_cache()
    with suppress(Exception):  # glibc keeps freed pages for itself until it is asked.
        ctypes.CDLL(None).malloc_trim(0)
    return {"variables_cleared": len(names)}


def main() -> None:
    shell = sys.modules["IPython"].get_ipython()
    given = shell.kernel.get_parent("shell")["metadata"]["colab_mcp"]
    # Check the queue again: a run queued since this request was sent may be between two cells now.
    is_free = all(name[0] == "." or name in given["ended"] for name in os.listdir(given["queue"]))
    # A kernel request cannot be withdrawn, so skip it if late: its caller was told that nothing was
    # done.
    if is_free and time.time() < given["begin_by"]:
        answer = {"variables": variables, "free_memory": free_memory}[given["action"]](shell)
        shell.payload_manager.write_payload({"source": "colab_mcp", **answer})


main()
