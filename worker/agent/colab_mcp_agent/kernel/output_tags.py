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
        """The group of an output that comes now, or None if no tag is active."""
        if not self._active:
            return None
        if self._active not in self._groups:
            self._last_group += 1
            self._groups[self._active] = self._last_group
        return self._groups[self._active]

    def clear(self, tags: frozenset[str], *, wait: bool) -> list[int]:
        """Clears the groups that have all of these tags. Returns those that are to go now."""
        matching = [key for key in self._groups if tags <= key]
        groups = [self._groups.pop(key) for key in matching]
        if wait:
            self._cleared_by_next_output += groups
            return []
        return groups

    def take_waiting(self) -> list[int]:
        """The groups whose clearing has waited for the next output."""
        groups, self._cleared_by_next_output = self._cleared_by_next_output, []
        return groups


def tag_set(listed: object) -> frozenset[str]:
    """The tags in a field of a message, which a cell can fill with anything."""
    return frozenset(map(str, listed)) if isinstance(listed, list) else frozenset()
