import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from IPython import get_ipython

from . import _browser


def eval_js(script: str, timeout_sec: float | None = None) -> Any:
    return _browser.ask("cell_javascript_eval", {"script": script}, timeout_sec, parented=True)


@contextmanager
def use_tags(tags: str | Iterable[str]) -> Iterator[None]:
    """Asks the page to tag all that is output inside the block."""
    names = _listed(tags)
    _change_tags(add=names, remove=[])
    try:
        yield
    finally:
        _change_tags(add=[], remove=names)


def clear(wait: bool = False, output_tags: str | Iterable[str] = ()) -> None:
    """Asks the page to clear the outputs that have all of these tags."""
    sys.stdout.flush()
    sys.stderr.flush()
    shell = get_ipython()
    content = {"wait": wait, "output_tags": _listed(output_tags)}
    shell.kernel.session.send(
        shell.kernel.iopub_socket, "clear_output", content, parent=shell.parent_header
    )


@contextmanager
def temporary() -> Iterator[None]:
    """What is output inside the block is cleared at its end, unless it raises."""
    tag = uuid.uuid4().hex
    with use_tags(tag):
        yield
    clear(output_tags=tag)


def _listed(tags: str | Iterable[str]) -> list[str]:
    return [tags] if isinstance(tags, str) else list(tags)


def _change_tags(add: list[str], remove: list[str]) -> None:
    change = {"nodisplay": True, "add_tags": add, "remove_tags": remove}
    get_ipython().display_pub.publish({}, metadata={"outputarea": change})
