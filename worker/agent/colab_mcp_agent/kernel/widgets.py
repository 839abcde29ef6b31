"""Plays the browser's part in ipywidgets: tracks each widget's state, and renders it as text."""

from __future__ import annotations

import base64
import html
import re
from collections.abc import Iterator
from contextlib import suppress

from ..common.disk import Json

REFERENCE = "IPY_MODEL_"
BAR_WIDTH = 10
DEEPEST_BOX = 20
# The errors that a malformed widget message can cause. A cell can send anything through a comm.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Widgets:
    """The widget models of one kernel.

    They outlast runs, as a run may show an earlier run's widget.
    """

    def __init__(self) -> None:
        self._states: dict[str, Json] = {}
        self._buffers: dict[str, dict[str, Json]] = {}
        self._changed: set[str] = set()
        self._closed: set[str] = set()
        # Maps each Output widget whose `with` block is active, innermost last, to the id of the
        # request whose output it captures.
        self._capturing: dict[str, str] = {}

    def take(self, message: Json) -> None:
        with suppress(*MALFORMED):
            kind, content = message["header"]["msg_type"], message["content"]
            model = content["comm_id"]
            if kind == "comm_open" and content["target_name"] == "jupyter.widget":
                self._states[model] = {}
            if model not in self._states:
                return
            if kind == "comm_close":
                self._closed.add(model)
                self._capturing.pop(model, None)
            elif "state" in content["data"]:
                self._update(model, content["data"], message["buffers"])

    def _update(self, model: str, data: Json, buffers: list[bytes]) -> None:
        state = self._states[model]
        state.update(data["state"])
        self._changed.add(model)
        for path, buffer in zip(data.get("buffer_paths") or (), buffers):
            saved = {"data": base64.b64encode(buffer).decode(), "encoding": "base64", "path": path}
            self._buffers.setdefault(model, {})[str(path)] = saved
        if state.get("_model_name") == "OutputModel" and "msg_id" in data["state"]:
            self._capturing.pop(model, None)
            if state["msg_id"]:
                self._capturing[model] = state["msg_id"]

    def capturer(self, request: str) -> str | None:
        """The Output widget that takes this request's output in place of its cell."""
        return next(
            (it for it in reversed(self._capturing) if self._capturing[it] == request), None
        )

    def clear(self, model: str) -> None:
        self._states[model]["outputs"] = []

    def is_open(self, model: str) -> bool:
        return model in self._states and model not in self._closed

    def show(self, model: str) -> None:
        """Marks a displayed widget, and all those it refers to, for saving in the notebook."""
        waiting, found = [model], set()
        while waiting:
            if (one := waiting.pop()) in self._states and one not in found:
                found.add(one)
                with suppress(RecursionError):
                    waiting.extend(_references(self._states[one]))
        self._changed |= found

    def take_changed(self) -> Json:
        """Returns the widget models changed since the last call, in notebook-metadata form."""
        changed = {model: self._saved(model) for model in sorted(self._changed)}
        for model in self._closed:
            del self._states[model]
            self._buffers.pop(model, None)
        self._changed, self._closed = set(), set()
        return changed

    def _saved(self, model: str) -> Json:
        state = self._states[model]
        names = ("model_name", "model_module", "model_module_version")
        saved = {**{name: state.get("_" + name) for name in names}, "state": state}
        if model in self._buffers:
            saved["buffers"] = list(self._buffers[model].values())
        return saved

    def text(self, model: str) -> str:
        with suppress(*MALFORMED):
            return self._text(model, ())
        return ""

    def _text(self, model: str, boxes: tuple[str, ...]) -> str:
        state = self._states.get(model)
        if state is None or model in boxes or len(boxes) > DEEPEST_BOX:
            return ""
        name = state["_model_name"].removesuffix("Model")
        if "children" in state:
            parts = (self._text(it, (*boxes, model)) for it in _references(state["children"]))
            return (" " if name == "HBox" else "\n").join(filter(None, parts))
        if name == "Output":  # What it captured is in the journal already.
            shown = (it.get("text") or it["data"].get("text/plain", "") for it in state["outputs"])
            return "\n".join(text.rstrip("\n") for text in shown)
        return f"{state.get('description') or ''} {_value(name, state, boxes)}".strip()


def _value(name: str, state: Json, boxes: tuple[str, ...]) -> str:
    value = state.get("value")
    if name.endswith("Progress"):
        share = (state["value"] - state["min"]) / (state["max"] - state["min"] or 1)
        bar = f"|{'#' * round(BAR_WIDTH * min(share, 1)):{BAR_WIDTH}}|"
        return bar if boxes else f"{bar} {value}/{state['max']}"  # tqdm has labels beside it.
    if name in ("HTML", "HTMLMath"):
        return " ".join(html.unescape(re.sub(r"<[^<>]*>", " ", str(value))).split())
    if name == "Label":
        return str(value)
    if isinstance(state.get("index"), int) and "_options_labels" in state:
        value = state["_options_labels"][state["index"]]
    return f"[{name}]" if value is None or name == "Password" else f"[{name}: {value}]"


def _references(value: object) -> Iterator[str]:
    if isinstance(value, str) and value.startswith(REFERENCE):
        yield value.removeprefix(REFERENCE)
    elif isinstance(value, (list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)
