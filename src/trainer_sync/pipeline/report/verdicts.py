"""What the fates of a ledger's entries come to: the exit status, and whether a source may be deleted."""

from collections import Counter
from collections.abc import Iterable

from ...model import Entry, Fate, Verdict
from ...model.ledger import CHANGED_FILES, HELD_BACK, LINKS, OVERWRITTEN
from ...options import Options
from ...privacy import Kind, scrub

_ALWAYS_CARRIED = frozenset(
    {
        "runs",
        "points",
        "scores",
        "params",
        "tags",
        "labels",
        "description",
        "status",
        "texts",
        "abandoned points",
        CHANGED_FILES,
        HELD_BACK,
        LINKS,
    }
)


def is_carried(kind: str, kinds: frozenset[str]) -> bool:
    """Whether a push of these `kinds` of assets sets out to carry this kind of entry."""
    return kind in _ALWAYS_CARRIED or kind in kinds


def is_failure(entry: Entry, options: Options, kinds: frozenset[str]) -> bool:
    """With `--all`, whatever the destination lacks. Otherwise, a loss among what the same push sets out to carry."""
    if entry.is_copied or options.accepts(entry.kind):
        return False
    if options.all:
        return True
    return entry.fate is not Fate.NOT_CHOSEN and entry.cause != OVERWRITTEN and is_carried(entry.kind, kinds)


def fates(entries: Iterable[Entry]) -> dict[str, dict[str, int]]:
    """For each kind, how many have each fate."""
    counts: dict[str, Counter[str]] = {}
    for entry in entries:
        if entry.count:
            counts.setdefault(entry.kind, Counter())[entry.fate.value] += entry.count
    return {kind: dict(count) for kind, count in counts.items()}


def verdict(
    source: str, destination: str, runs: int, entries: Iterable[Entry], options: Options, asked_for: str | None
) -> Verdict:
    missing = Counter[str]()
    accepted = Counter[str]()
    for entry in entries:
        if entry.is_copied:
            continue
        if options.accepts(entry.kind):
            accepted[entry.kind] += entry.count
        else:
            missing[entry.kind] += entry.count
    is_partial = bool(options.match or options.run or options.from_project or options.is_choosing)
    return Verdict(
        source=scrub(source, Kind.TEXT),
        destination=destination,
        runs=runs,
        everything=not (missing or accepted or options.from_project),
        missing=missing,
        accepted=accepted,
        failed=options.all and bool(missing),
        partial=is_partial,
        asked_for=asked_for,
    )
