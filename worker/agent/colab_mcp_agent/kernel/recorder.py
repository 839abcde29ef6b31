"""Writes cells' output to the run's journal, noting where in a notebook each piece belongs."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from ..common import disk
from ..common.cell import Cell
from ..common.disk import Json
from ..common.journal import STREAMS, Journal
from .output_tags import OutputTags, tag_set
from .widgets import Widgets

if TYPE_CHECKING:
    from .. import protocol

RECORDED = ("execute_result", "display_data", "update_display_data", "clear_output", "error")
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
REDRAW_SECONDS = 1.0
LONGEST_WIDGET_TEXT = 4000
LONGEST_COMMAND = 120


class Recorder:
    def __init__(self, journal: Journal, widgets: Widgets, session: str) -> None:
        """`session` is our Jupyter session id, which identifies the output of our own requests."""
        self._journal = journal
        self._widgets = widgets
        self._session = session
        self._index = 0
        self._indexes: dict[str, int] = {}
        # Where output goes: the cell's index, any Output widget, and any group of tagged outputs.
        self._place: tuple[int, str | None, int | None] = (0, None, None)
        self._tags = OutputTags()
        # For each displayed widget, its display id and the text that was last recorded for it.
        self._views: dict[str, tuple[str, str]] = {}
        self._drawn_at = 0.0
        # The first error among each cell's outputs.
        self._errors: dict[int, Json] = {}

    def begin(self, index: int) -> None:
        self._index, self._place = index, (index, None, None)
        self._tags.begin_cell()
        self._journal.event("cell", index=index, time=disk.now())

    def expect(self, cell: Cell) -> None:
        self._indexes[cell.id] = self._index

    def acknowledge(self, cell: Cell) -> None:
        self._journal.event("cell_began", execution_count=cell.count)

    def take(self, message: Json) -> None:
        kind, content = message["header"]["msg_type"], message["content"]
        parent = message["parent_header"]
        if (kind != "stream" and kind not in RECORDED) or parent.get("session") != self._session:
            return
        if self._take_tags(kind, content):
            return
        # A thread may print for an earlier cell. If that cell's run is over, this run records it.
        index = self._indexes.get(parent["msg_id"], self._index)
        widget = self._widgets.capturer(parent["msg_id"])
        group = None
        if index == self._index:
            self._erase(self._tags.take_waiting())
            group = self._tags.current_group()
        self._move(index, widget, group)
        if kind == "error" and not widget:
            self._errors.setdefault(index, content)
        elif kind == "clear_output" and not widget:
            self._errors.pop(index, None)
        if kind == "stream":
            name = content["name"] if content.get("name") in STREAMS else "stdout"
            self._journal.stream(name, str(content.get("text", "")).encode("utf-8", "replace"))
        elif kind == "clear_output" and widget:
            # Use a separate event, as a `clear_output` message would clear the whole cell in a
            # tool's reply.
            self._widgets.clear(widget)
            self._journal.event("widget_clear", wait=bool(content.get("wait")))
        else:
            display = _within(content, "transient", "display_id")
            if model := _within(content, "data", WIDGET_VIEW, "model_id"):
                display = display or model
                self._views[model] = (display, "")
                self._widgets.show(model)
            wait = bool(content.get("wait"))
            self._journal.message(kind, content, _plain(kind, content), display=display, wait=wait)

    def _take_tags(self, kind: str, content: Json) -> bool:
        """Handles Colab's output tags. Returns True if the message has nothing else to record."""
        if kind == "clear_output" and (tags := tag_set(content.get("output_tags"))):
            self._erase(self._tags.clear(tags, wait=bool(content.get("wait"))))
            return True
        metadata = content.get("metadata")
        area = metadata.get("outputarea") if isinstance(metadata, dict) else None
        if kind != "display_data" or not isinstance(area, dict):
            return False
        self._tags.change(area.get("add_tags"), area.get("remove_tags"))
        return bool(area.get("nodisplay"))

    def _erase(self, groups: list[int]) -> None:
        if groups:
            self._journal.event("erase", groups=groups)

    def remark(self, text: str) -> None:
        """Adds a note from colab-mcp, which tool replies show but notebooks do not save."""
        self._move(self._index, None)
        self._say("display_data", f"[colab-mcp: {text}]")

    def publish(self) -> None:
        if self._views and time.monotonic() - self._drawn_at >= REDRAW_SECONDS:
            self._redraw()
        self._journal.announce()

    def conclude(self, cell: Cell) -> None:
        """Records the output that came in the cell's execute reply, such as help text, last."""
        if page := cell.payload("page"):  # The answer to `name?`
            self._move(self._index, None)
            content: Json = {"data": page.get("data"), "metadata": {}}
            self._journal.message("display_data", content, _plain("display_data", content))
        if offer := cell.payload("set_next_input"):
            self._move(self._index, None)
            self._say("display_data", str(offer.get("text", "")))

    def end(self, status: protocol.Status, exception: protocol.Exception | None) -> None:
        self._journal.flush()
        self._redraw()
        if models := self._widgets.take_changed():
            self._journal.record("widgets", models)
        fields = {"status": status, "ok": status == "succeeded", "exception": exception}
        self._journal.event("cell_end", time=disk.now(), **fields)

    def exception(self, cell: Cell) -> protocol.Exception:
        return self._summary(cell.reply)

    def shown_error(self) -> protocol.Exception | None:
        """The first error among the cell's outputs.

        `%run` displays a script's error without raising.
        """
        error = self._errors.get(self._index)
        return self._summary(error) if error else None

    def _summary(self, error: Json) -> protocol.Exception:
        masked = {key: self._journal.mask(error.get(key, "")) for key in ("ename", "evalue")}
        return {"ename": str(masked["ename"])[:500], "evalue": str(masked["evalue"])[:500]}

    def mask(self, value: object) -> object:
        return self._journal.mask(value)

    def failed_commands(self, cell: Cell) -> list[protocol.FailedCommand]:
        """The cell's `!commands` that did not exit with 0."""
        failures: list[protocol.FailedCommand] = []
        for payload in cell.payloads("colab_mcp_command"):
            # Mask first, since a secret that truncation cuts in two would not be recognised.
            command = str(self._journal.mask(payload.get("command"))).strip()
            if len(command) > LONGEST_COMMAND:
                command = command[:LONGEST_COMMAND] + "..."
            status = payload.get("exit_code")
            if isinstance(status, int) and abs(status) < 256:
                failures.append({"command": command, "exit_code": status, "cell": self._index})
        return failures

    def _move(self, index: int, widget: str | None, group: int | None = None) -> None:
        # Do not flush text held back as the possible start of a secret, as the rest may yet come.
        if self._place != (index, widget, group):
            self._place = (index, widget, group)
            self._journal.event("place", index=index, widget=widget, group=group)

    def _redraw(self) -> None:
        """Records the current text of each displayed widget, if it has changed.

        A widget's own plain text is fixed when it is created, so a progress bar would stay at 0.
        """
        self._drawn_at = time.monotonic()
        for model, (display, last) in list(self._views.items()):
            # Mask first, since a secret that truncation cuts in two would not be recognised.
            text = str(self._journal.mask(self._widgets.text(model)))[:LONGEST_WIDGET_TEXT]
            if text and text != last:
                self._views[model] = (display, text)
                self._say("update_display_data", text, display)
            if not self._widgets.is_open(model):
                del self._views[model]

    def _say(self, kind: str, text: str, display: str | None = None) -> None:
        content = {"data": {"text/plain": text}, "metadata": {}}
        self._journal.message(kind, content, text, display=display, unsaved=True)


def _within(content: object, *keys: str) -> str | None:
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return str(content) if content else None


def _plain(kind: str, content: Json) -> str:
    if kind == "error":
        lines = content.get("traceback") or [f"{content.get('ename')}: {content.get('evalue')}"]
        return "\n".join(map(str, lines)) if isinstance(lines, list) else str(lines)
    data = content.get("data")
    if kind == "update_display_data" or not isinstance(data, dict):
        return ""
    # Never empty, so that every output has an offset of its own to page to.
    return str(data.get("text/plain") or f"<{', '.join(data)}>")
