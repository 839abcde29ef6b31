"""HTTP answers as values, so that a fault can change or lose one."""

import json
from dataclasses import dataclass, field
from typing import Any

XSSI_PREFIX = b")]}'\n"


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: list[tuple[str, str]] = field(default_factory=list)

    def without(self, path: str) -> "Answer":
        """This JSON answer, less the field at a dotted path."""
        prefix = XSSI_PREFIX if self.body.startswith(XSSI_PREFIX) else b""
        document = json.loads(self.body.removeprefix(prefix))
        _remove(document, path.split("."))
        return Answer(self.status, prefix + json.dumps(document).encode(), self.headers)


class Refused(Exception):
    """Ends a request early with this answer."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


def plain_json(document: object, status: int = 200) -> Answer:
    return Answer(status, json.dumps(document).encode(), [("Content-Type", "application/json")])


def guarded_json(document: object) -> Answer:
    answer = plain_json(document)
    answer.body = XSSI_PREFIX + answer.body
    return answer


def page(status: int, text: str) -> Answer:
    html = f"<!DOCTYPE html><html><title>{status}</title><p>{text}</p></html>"
    return Answer(status, html.encode(), [("Content-Type", "text/html; charset=utf-8")])


def require(condition: object, status: int, text: str) -> None:
    """Refuses as Google's front end does: with a web page, not JSON."""
    if not condition:
        raise Refused(page(status, text))


def _remove(node: Any, path: list[str]) -> None:
    if isinstance(node, list):
        for item in node:
            _remove(item, path)
    elif len(path) > 1:
        _remove(node[path[0]], path[1:])
    else:
        del node[path[0]]
