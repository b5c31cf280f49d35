"""What has happened to the entities of one kind. There may be millions, so it keeps counts and a few names."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from ...model import EntityReport, Entry, Fate, Note, listed
from ...model.values import json_safe
from ...privacy import Kind, scrub
from ..notes import remark, warning
from . import note_details
from .entries import absent
from .verdicts import fates

_MOST_NAMES = 100
_REMARKS = ("fields_edited", "fields_dropped", "fields_set_aside", "entities_deleted")


@dataclass
class EntityResult:
    kind: str
    location: str
    destination: str
    outcomes: Counter[str] = field(default_factory=Counter)
    bytes: int = 0
    new_ids: dict[str, str] = field(default_factory=dict)
    errors: dict[str, None] = field(default_factory=dict)
    _entries: dict[tuple[str, str, Fate], list[Entry]] = field(default_factory=dict)
    _names: dict[str, list[str]] = field(default_factory=dict)
    _counts: Counter[str] = field(default_factory=Counter)

    def add(self, entries: Iterable[Entry]) -> None:
        """Beyond the first few of a kind, cause and fate, an entry only adds to the count of the last."""
        for entry in entries:
            alike = self._entries.setdefault((entry.kind, entry.cause, entry.fate), [])
            if len(alike) < _MOST_NAMES:
                alike.append(entry)
            else:
                alike[-1] = replace(alike[-1], count=alike[-1].count + entry.count)

    def mention(self, note_kind: str, name: str, paths: list[str]) -> None:
        """For a note about fields of an entity."""
        if paths:
            self._count(note_kind, f"{name} ({listed(paths, 3)})", len(paths))

    def mention_name(self, note_kind: str, name: str) -> None:
        """For a note about a whole entity."""
        self._count(note_kind, name, 1)

    def _count(self, note_kind: str, name: str, count: int) -> None:
        self._counts[note_kind] += count
        names = self._names.setdefault(note_kind, [])
        if len(names) < _MOST_NAMES:
            names.append(name)

    def fail(self, error: str) -> None:
        self.outcomes["failed"] += 1
        if len(self.errors) < _MOST_NAMES:
            self.errors[error] = None

    def begin_again(self) -> None:
        """For another pass over the source, which will find unchanged what this one has written."""
        written = {name: self.outcomes[name] for name in ("created", "extended")}
        # The negative count cancels the second sighting of each.
        self.outcomes = Counter(written | {"unchanged": -sum(written.values())})
        self.errors = {}
        self._entries = {}
        self._names = {}
        self._counts = Counter()

    @property
    def entries(self) -> list[Entry]:
        return [entry for alike in self._entries.values() for entry in alike]

    def _notes(self) -> list[Note]:
        notes = absent(self.entries)
        notes += remark("masked_entries", names=[entry.name for entry in self.entries if entry.fate is Fate.MASKED])
        for kind, names in self._names.items():
            note = remark if kind in _REMARKS else warning
            notes += note(kind, self._counts[kind], what=self.kind, names=names)
        return notes + remark("new_ids", len(self.new_ids), what=self.kind)

    def entry(self, *, has_ledger: bool) -> EntityReport:
        details = note_details(self._notes())
        return EntityReport(
            kind=self.kind,
            source=scrub(self.location, Kind.TEXT),
            destination=self.destination,
            outcomes=dict(+self.outcomes),
            bytes=self.bytes,
            new_ids=self.new_ids,
            notes=[detail.text for detail in details],
            note_details=details,
            errors=[scrub(json_safe(error)) for error in self.errors],
            ledger=fates(self.entries) if has_ledger else {},
        )
