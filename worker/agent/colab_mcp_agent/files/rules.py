"""Applies the worker's selection rules to the paths of a scan.

The worker parses every glob, and sends it as a regular expression (see its `glob.rs`).
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

# Rust's regex flag for matching bytes. Rules from ignore files start with it, as Git matches bytes.
OVER_BYTES = "(?-u)"
ANY_FOLDERS = "(?:.*/)?"
STAR = re.escape("[^/]*")
CLASS = r"\[(?:\\.|[^\]\\])*\]"
ONE_CHARACTER = rf"\\.|{CLASS}(?!\*)|[^\\\[(./]"
BETWEEN_STARS = re.compile(f"{STAR}((?:{ONE_CHARACTER})*)(?={STAR})", re.DOTALL)
# Matches one token of a rule's regex: an escaped byte, an escaped character, or a wildcard.
TOKEN = re.compile(rf"\\x(..)|\\(.)|\([^)]*\)\??|/\?|{CLASS}\*?|\.\*".encode(), re.DOTALL)
KEY_BYTES = 3


class Rules:
    def __init__(self, rules: Sequence[tuple[str, bool | None]]) -> None:
        """Each rule is a regex and whether it keeps a path. Ignore files' rules come last.

        A rule with None enters a folder only to search it for `include_ignored` files. If the
        folder is ignored, so is everything else in it.
        """
        self._skips = [keep is False for _, keep in rules]
        self._searches_ignored_folders = any(keep is None for _, keep in rules)
        self._ignores = _IgnoreRules()
        groups, own = _group_names(), []
        for number, (rule, _) in enumerate(rules):
            if rule.startswith(OVER_BYTES):
                self._ignores.add(number, rule.removeprefix(OVER_BYTES))
            else:
                own.append(f"(?P<r{number}>{_without_backtracking(rule, groups)})")
        self._own = re.compile("|".join(own) or "(?!)", re.DOTALL)
        self._has_ignores = len(own) < len(rules)

    def skipping(self, path: str) -> int | None:
        """The index of the rule that skips this path, if any. Ignore files are consulted last."""
        match = self._own.fullmatch(path)
        if match and match.lastgroup:
            return self._if_skips(int(match.lastgroup[1:]))
        if not self._has_ignores:
            return None
        if self._searches_ignored_folders:
            for slash in re.finditer("/", path):
                rule = self._if_skips(self._ignores.last_match(path[: slash.end()]))
                if rule is not None:
                    return rule
        return self._if_skips(self._ignores.last_match(path))

    def _if_skips(self, rule: int | None) -> int | None:
        return rule if rule is not None and self._skips[rule] else None


class _IgnoreRules:
    """The rules of ignore files, indexed by a few bytes that their matches must contain.

    There may be thousands. A path is tried only against the rules whose key it contains, and only
    those are ever compiled.
    """

    def __init__(self) -> None:
        # Rule numbers by a few bytes of their literal text. A rule with too little is under `b""`.
        self._by_key: dict[bytes, list[int]] = {}
        # By rule number: the rule's regex, and the longest literal text in it.
        self._rules: dict[int, tuple[str, bytes]] = {}
        self._compiled: dict[int, re.Pattern[bytes]] = {}

    def add(self, number: int, rule: str) -> None:
        texts = _plain_texts(rule)
        keys = [key for text in texts for key in _keys(text)]
        rarest = min(keys, key=lambda key: len(self._by_key.get(key, ())), default=b"")
        self._by_key.setdefault(rarest, []).append(number)
        self._rules[number] = (rule, max(texts, key=len))

    def last_match(self, path: str) -> int | None:
        encoded = path.encode(errors="surrogateescape")
        keys = self._by_key.keys() & {b"", *_keys(encoded)}
        for number in sorted((it for key in keys for it in self._by_key[key]), reverse=True):
            rule, longest_text = self._rules[number]
            if longest_text not in encoded:
                continue
            if number not in self._compiled:
                safe = _without_backtracking(rule, _group_names())
                self._compiled[number] = re.compile(safe.encode(), re.DOTALL)
            if self._compiled[number].fullmatch(encoded):
                return number
        return None


def _keys(text: bytes) -> list[bytes]:
    return [text[at : at + KEY_BYTES] for at in range(len(text) - KEY_BYTES + 1)]


def _plain_texts(rule: str) -> list[bytes]:
    """The pieces of literal text between a rule's wildcards, unescaped."""

    def undo(token: re.Match[bytes]) -> bytes:
        # Replace each wildcard with a zero byte, which no path contains, to split on afterwards.
        return bytes.fromhex(token[1].decode()) if token[1] else token[2] or b"\0"

    return TOKEN.sub(undo, rule.encode()).split(b"\0")


def _group_names() -> Iterator[str]:
    return (f"g{number}" for number in itertools.count())


def _without_backtracking(rule: str, groups: Iterator[str]) -> str:
    """Rewrites a rule so that text between two wildcards matches only its first occurrence.

    The rule matches the same paths. Otherwise Python would try every way to divide a name among the
    stars of `*a*a*a*b`, and hold the GIL all the while.
    """

    def final(expression: str) -> str:
        """Emulates an atomic regex group, which Python has only from 3.11."""
        name = next(groups)
        return f"(?=(?P<{name}>{expression}))(?P={name})"

    rule = BETWEEN_STARS.sub(lambda fixed: final("[^/]*?" + fixed[1]), rule)
    first, *rest = rule.split(ANY_FOLDERS)
    between = [final("(?:[^/]*/)*?" + names) for names in rest[:-1]]
    return "".join([first, *between, *(ANY_FOLDERS + last for last in rest[-1:])])
