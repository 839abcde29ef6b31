"""The worker's rules for a scan, made safe for Python's backtracking engine.

As they come, `*a*a*a*b` would try every way to divide a name among its stars, and hold the
interpreter's lock all the while. But what stands between two wildcards may as well match at the
first place where it can, so that choice is made final.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

ANY_FOLDERS = "(?:.*/)?"
STAR = re.escape("[^/]*")
ONE_CHARACTER = r"\\x[0-9a-f]{2}|\[[^\]]*\](?![*+])|[0-9A-Za-z_]|[^\0-\x7f]"
BETWEEN_STARS = re.compile(f"{STAR}((?:{ONE_CHARACTER})+)(?={STAR})")


class Rules:
    def __init__(self, rules: Sequence[tuple[str, bool | None]]) -> None:
        """Each is an expression from the worker's `glob.rs`, and whether it keeps.

        None enters a folder only to search it for `include_ignored`. If one of the rules after
        those skips the folder, it also skips whatever else is in it.
        """
        self._skips = [keep is False for _, keep in rules]
        groups = (f"g{number}" for number in itertools.count())
        each = [f"(?P<r{at}>{_tamed(rule, groups)})" for at, (rule, _) in enumerate(rules)]
        self._pattern = _any_of(each)
        searches = [at for at, (_, keep) in enumerate(rules) if keep is None]
        self._inherited_from = searches[-1] + 1 if searches else len(rules)
        self._inherited = _any_of(each[self._inherited_from :]) if searches else None

    def skipping(self, path: str) -> int | None:
        """The rule that skips this path. The first that matches decides."""
        rule = _first_match(self._pattern, path)
        if self._inherited and (rule is None or rule >= self._inherited_from):
            for slash in re.finditer("/", path):
                above = _first_match(self._inherited, path[: slash.end()])
                if above is not None and self._skips[above]:
                    return above
        return rule if rule is not None and self._skips[rule] else None


def _any_of(expressions: list[str]) -> re.Pattern[str]:
    return re.compile("|".join(expressions) or "(?!)", re.DOTALL)


def _first_match(pattern: re.Pattern[str], path: str) -> int | None:
    match = pattern.fullmatch(path)
    return int(match.lastgroup[1:]) if match and match.lastgroup else None


def _tamed(rule: str, groups: Iterator[str]) -> str:
    def final(expression: str) -> str:
        """An atomic group, which Python has only from 3.11."""
        name = next(groups)
        return f"(?=(?P<{name}>{expression}))(?P={name})"

    rule = BETWEEN_STARS.sub(lambda fixed: final("[^/]*?" + fixed[1]), rule)
    first, *rest = rule.split(ANY_FOLDERS)
    between = [final("(?:[^/]*/)*?" + names) for names in rest[:-1]]
    return "".join([first, *between, *(ANY_FOLDERS + last for last in rest[-1:])])
