from typing import Any

from . import _browser


def eval_js(script: str, timeout_sec: float | None = None) -> Any:
    return _browser.ask("cell_javascript_eval", {"script": script}, timeout_sec, parented=True)
