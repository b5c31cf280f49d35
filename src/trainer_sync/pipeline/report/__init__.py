"""Stage 8: what happened, first as data and then in words. No I/O.

A `Result` gathers what happens to one run, and `entities` does so for the rest of a store. `entries` words a ledger's
entries as notes, and `verdicts` turns their fates into the exit status. `no_match_hint` says why no run was chosen.
"""

from dataclasses import dataclass, field, replace

from ...model import Entry, Note, NoteDetail, Outcome, RunReport
from ...model.values import json_safe
from ...privacy import Kind, mask, scrub
from ..read.links import Link
from .verdicts import fates

_MOST_ITEMS = 100
_LISTED_WHOLE = ("masked", "masked_entries", "masked_files", "held_back", "in_clear")


def _shown(text: str) -> str:
    """Without secrets, and fit for JSON."""
    return str(json_safe(scrub(text, Kind.TEXT)))


def _detail(text: str, note: Note) -> NoteDetail:
    most = None if note.kind in _LISTED_WHOLE else _MOST_ITEMS
    facts = {name: fact[:most] if isinstance(fact, list) else fact for name, fact in note.facts.items()}
    return NoteDetail(
        kind=note.kind, level=note.level, count=note.number, text=text, facts=mask(json_safe(facts), Kind.TEXT)
    )


def note_details(notes: list[Note]) -> list[NoteDetail]:
    """Each sentence once, and without secrets."""
    return [_detail(*pair) for pair in {scrub(json_safe(note), Kind.TEXT): note for note in notes}.items()]


@dataclass
class Result:
    """What has happened so far to one run in one destination."""

    name: str
    source: str
    destination: str
    notes: list[Note] = field(default_factory=list)
    location: str = ""
    project: str | None = None
    run_id: str | None = None
    url: str | None = None
    outcome: Outcome = "failed"
    points: int = 0
    sent: int = 0
    error: str | None = None
    assets: dict[str, dict[str, int]] = field(default_factory=dict)
    entries: list[Entry] = field(default_factory=list)
    """The difference of two ledgers, after `verify`, `remove` or `--replace`."""
    ledger: dict[str, dict[str, int]] = field(default_factory=dict)
    linked_ids: set[str] = field(default_factory=set)
    """The source's ids of the runs and models that its params, tags and description name."""
    links: list[Link] = field(default_factory=list)
    """What its copy has for those."""
    source_id: str | None = None
    digests: dict[str, str] = field(default_factory=dict)
    fingerprint: str | None = None
    was_read: bool = True
    running: bool = False
    """It was pushed as a run that is still being followed."""
    is_waiting: bool = False
    """It was skipped for a live run that is still being logged, so a watch asks again although nothing has changed."""
    is_implied: bool = False
    """It is the run that its folder's present one has forked from. The fork's note says that it stays as it is."""

    def count_entries(self) -> None:
        """Only those that are not copied are kept, since a command holds all its results."""
        self.ledger = fates(self.entries)
        self.entries = [replace(entry, key=None) for entry in self.entries if not entry.is_copied]

    def add_entries(self, entries: list[Entry]) -> None:
        """After `count_entries`, for kinds that it has not counted."""
        self.ledger |= fates(entries)
        self.entries += entries

    def entry(self) -> RunReport:
        error = self.error
        if self.outcome == "failed" and error is None:
            progress = f" after {self.sent:,} points" if self.sent else ""
            error = f"Interrupted{progress}. Run the same command again to finish."
        details = note_details(self.notes)
        return RunReport(
            name=_shown(self.name),
            source=_shown(self.source),
            destination=json_safe(self.destination),
            project=self.project and _shown(self.project),
            source_id=self.source_id and _shown(self.source_id),
            run_id=self.run_id and _shown(self.run_id),
            url=self.url and _shown(self.url),
            outcome=self.outcome,
            points=self.points,
            sent=self.sent,
            notes=[detail.text for detail in details],
            note_details=details,
            error=error and json_safe(scrub(error)),
            assets=json_safe(self.assets),
            ledger=json_safe(self.ledger),
            digests=self.digests,
        )


class Observer:
    """Hears how the work is going. It may be called from several threads."""

    def began(self, items: int) -> None: ...
    def item_read(self) -> None: ...
    def sending(self, result: Result, sent: int, total: int) -> None: ...
    def about_to_write(self, introduction: str) -> None: ...
    def about_to_copy(self, result: Result, size: int) -> None:
        """It may raise to stop the run's write."""

    def copying(self, result: Result, copied: int, total: int) -> None: ...
    def settled(self, result: Result) -> None: ...
    def waiting(self, reason: str) -> None: ...
