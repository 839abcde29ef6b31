"""Runs in a user's kernel: lets a cell be the body of a loop over `i`.

The body is sent as an ordinary cell, with its range of `i` in the request's metadata, and is
wrapped in the loop only once IPython has parsed it. So magics, `await` and tracebacks work as in
any cell.
"""

import ast
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

LOOP = "for i in __import__('IPython').get_ipython().kernel._colab_mcp['looper'].batch(): pass"


class Looper:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._last_request = None
        self._batch = range(0)

    def visit(self, module: ast.Module) -> ast.Module:
        request = self._shell.kernel.get_parent("shell")
        bounds = request.get("metadata", {}).get("colab_mcp_batch")
        # A magic such as %time calls this transformer again for its own statement, which must not
        # loop.
        if not bounds or request["header"]["msg_id"] == self._last_request:
            return module
        self._last_request, self._batch = request["header"]["msg_id"], range(*bounds)
        looped: Any = ast.parse(LOOP)
        looped.body[0].body += module.body
        module.body = looped.body
        return module

    def batch(self) -> Iterator[int]:
        """Yields this batch's values of `i`, and records in the cell's reply how far it got."""
        reached = {"source": "colab_mcp_batch", "exhausted": False}
        self._shell.payload_manager.write_payload(reached)
        with noted_interrupts() as interrupts:
            for number in self._batch:
                reached["begun"] = number
                yield number
                if interrupts:  # The body caught it, as every `!command` does.
                    raise KeyboardInterrupt
        reached["exhausted"] = True


@contextmanager
def noted_interrupts() -> Iterator[list[int]]:
    interrupts: list[int] = []
    usual: Any = signal.getsignal(signal.SIGINT)

    def note(number: int, frame: object) -> None:
        interrupts.append(number)
        usual(number, frame)

    if callable(usual):
        signal.signal(signal.SIGINT, note)
    try:
        yield interrupts
    finally:
        if signal.getsignal(signal.SIGINT) is note:
            signal.signal(signal.SIGINT, usual)


def main() -> None:
    shell = sys.modules["IPython"].get_ipython()
    looper = shell.kernel._colab_mcp.setdefault("looper", Looper(shell))
    if looper not in shell.ast_transformers:
        shell.ast_transformers.append(looper)


main()
