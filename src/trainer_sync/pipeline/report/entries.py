"""The notes that are made from a ledger's entries."""

from collections import Counter
from collections.abc import Iterable, Iterator

from ...model import KINDS, Entry, Fate, Note
from ...model.ledger import CHANGED, DIFFERENT, IN_CLEAR, MISSING, OVERWRITTEN
from ..ledger.faults import FAULTS
from ..notes import remark, warning

_MOST_LINES = 50
_SINGLE = {"description": "a description", "name": "a name", "parent": "a parent", "unknown": "unknown things"}
_FAULTS = {cause: word for word, cause in FAULTS.items()}


def _groups(entries: Iterable[Entry]) -> Iterator[tuple[Entry, int, list[str]]]:
    """For the entries of each kind, fate and cause: the first, the count of all, and their names."""
    groups: dict[tuple[str, Fate, str], list[Entry]] = {}
    for entry in entries:
        groups.setdefault((entry.kind, entry.fate, entry.cause), []).append(entry)
    for group in groups.values():
        yield group[0], sum(entry.count for entry in group), [entry.name for entry in group if entry.name]


def absent(entries: Iterable[Entry]) -> list[Note]:
    """A note for each kind and cause that is not in the destination. One that a source has worded is its own note."""
    notes = []
    for first, count, names in _groups(entry for entry in entries if not entry.is_copied):
        if (first.kind, first.cause, count) == ("runs", MISSING, 1):
            notes += warning("no_copy")
            continue
        if first.cause == MISSING:
            fault = "missing"
        elif first.cause == CHANGED:
            fault = f"unusable, since {first.cause}"
        elif first.cause == OVERWRITTEN:
            fault = f"copied as it is now, but {first.cause}"
        elif first.cause == DIFFERENT:
            fault = "with other content" if first.kind in (*KINDS, "texts") else "different"
        else:
            fault = "not checked" if first.fate is Fate.NOT_CHECKED else "not in the destination"
            fault += f", since {first.cause}" if first.cause else ""
        notes += warning("absent" if names else "absent_unnamed", count, what=first.kind, fault=fault, names=names)
    return notes


def differences(entries: list[Entry]) -> list[Note]:
    """What `verify` says of the source's ledger minus the copy's."""
    notes = []
    rest = []
    for entry in entries:
        if entry.kind == "points" and entry.cause in _FAULTS and entry.key:
            notes += warning("points_differ", metric=entry.name, fault=_FAULTS[entry.cause], names=entry.key)
        elif entry.fate is not Fate.NOT_CHOSEN or entry.cause or not entry.name:
            rest.append(entry)
    notes[_MOST_LINES:] = warning("more_differences", len(notes) - _MOST_LINES)
    unchosen = [entry for entry in entries if entry.fate is Fate.NOT_CHOSEN and not entry.cause and entry.name]
    notes += absent(rest) + _counts("not_chosen", unchosen)
    notes += warning("in_clear", names=[entry.name for entry in entries if entry.cause == IN_CLEAR])
    return notes + remark("masked_entries", names=[entry.name for entry in entries if entry.fate is Fate.MASKED])


def _counts(kind: str, entries: Iterable[Entry]) -> list[Note]:
    counts = Counter[str]()
    for entry in entries:
        counts[entry.kind] += entry.count
    return warning(kind, counts.total(), counts=dict(counts))


def left_behind(others: list[Entry], unplaced: list[Entry], *, counted: bool) -> list[Note]:
    """What `push` says of the entries that it does not carry. With `counted`, the run's own counts are in its notes."""
    named = [entry for entry in others if entry.kind == "files" or entry.fate is Fate.NOT_CHECKED]
    named = [entry for entry in named if entry.fate is not Fate.NOT_CHOSEN and entry.kind != "unlisted"]
    rest = [] if counted else [entry for entry in others if entry not in named and entry.kind != "unlisted"]
    return absent(named + unplaced) + _counts("not_carried", rest)


def copy_only_notes(entries: list[Entry], *, is_removed: bool) -> list[Note]:
    """What `remove` says of the copy's ledger minus the source's."""
    notes = []
    for first, count, names in _groups(entries):
        cause = "the source's differ" if first.cause == DIFFERENT else first.cause
        why = "" if cause in ("", MISSING) else f" ({cause})"
        kind = "surplus_lost" if is_removed else "surplus"
        notes += warning(kind, count, what=_SINGLE.get(first.kind, first.kind), why=why, names=names)
    return notes
