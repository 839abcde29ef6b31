"""Colab's output tags, by which a cell clears some of its outputs and keeps the rest.

Outputs that share their tags form a numbered group. The journal says which group each output
is in and which groups were cleared, so that its readers need to know nothing of tags.
"""

from __future__ import annotations


class OutputTags:
    def __init__(self) -> None:
        self._active: frozenset[str] = frozenset()
        self._groups: dict[frozenset[str], int] = {}
        self._last_group = 0
        self._cleared_by_next_output: list[int] = []

    def begin_cell(self) -> None:
        """Resets the tags, which apply only within one cell."""
        self._active, self._groups, self._cleared_by_next_output = frozenset(), {}, []

    def change(self, added: object, removed: object) -> None:
        self._active = (self._active | tag_set(added)) - tag_set(removed)

    def current_group(self) -> int | None:
        """The group number for the next output, or None if no output tag is active."""
        if not self._active:
            return None
        if self._active not in self._groups:
            self._last_group += 1
            self._groups[self._active] = self._last_group
        return self._groups[self._active]

    def clear(self, tags: frozenset[str], *, wait: bool) -> list[int]:
        """Clears the output groups that have all these tags, and returns those to erase now."""
        matching = [key for key in self._groups if tags <= key]
        groups = [self._groups.pop(key) for key in matching]
        if wait:
            self._cleared_by_next_output += groups
            return []
        return groups

    def take_waiting(self) -> list[int]:
        """Returns and forgets the output groups whose clearing waited for the next output."""
        groups, self._cleared_by_next_output = self._cleared_by_next_output, []
        return groups


def tag_set(listed: object) -> frozenset[str]:
    """Reads the tags from a message field, tolerating any value, since a cell can send anything."""
    return frozenset(map(str, listed)) if isinstance(listed, list) else frozenset()
