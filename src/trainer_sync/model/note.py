"""A line of the report."""

from collections.abc import Mapping
from typing import Any, Literal

from .ledger import Entry, Fate

Level = Literal["remark", "warning"]


class Note(str):
    """A sentence that knows its kind, by which the report groups the notes of many runs.

    The methods that return a list return an empty one for a count of 0.
    """

    kind: str
    level: Level
    """A warning may need action."""
    number: int
    """How many things it is about. (`count` is a method of str.)"""
    facts: Mapping[str, Any]
    entry: Entry | None
    """For something that was dropped in reading: its entry in the ledger. Only that counts, never the wording."""

    @classmethod
    def of(
        cls,
        kind: str,
        level: Level,
        text: str,
        count: int = 1,
        *,
        facts: Mapping[str, Any] | None = None,
        entry: Entry | None = None,
    ) -> "Note":
        note = cls(text)
        note.kind = kind
        note.level = level
        note.number = int(count)
        note.facts = facts or {}
        note.entry = entry
        return note

    @classmethod
    def remark(cls, kind: str, text: str, count: int = 1) -> list["Note"]:
        return [cls.of(kind, "remark", text, count)] if count > 0 else []

    @classmethod
    def warning(cls, kind: str, text: str, count: int = 1) -> list["Note"]:
        """For what may need action, although nothing is dropped."""
        return [cls.of(kind, "warning", text, count)] if count > 0 else []

    @classmethod
    def loss(cls, kind: str, text: str, count: int = 1, *, of: str, fate: Fate = Fate.LOST) -> list["Note"]:
        """A warning that `count` things are dropped. `of` is their kind in the ledger, such as `points`."""
        entry = Entry(of, text, count=int(count), fate=fate)
        return [cls.of(kind, "warning", text, count, entry=entry)] if count > 0 else []

    def prefixed(self, prefix: str) -> "Note":
        return self.of(self.kind, self.level, prefix + self, self.number, facts=self.facts, entry=self.entry)
