"""May a source be switched off? `verify --all` answers for each source, with a count by kind of what is missing."""

from collections import Counter
from collections.abc import Iterable

from ...model import Note, Verdict
from ...options import Options
from . import Result

LOSSES = {
    **dict.fromkeys(("dead_link", "secret_file", "unsafe_path", "file_held_back"), "files"),
    **dict.fromkeys(("params_cut", "params_left_out"), "params"),
    **dict.fromkeys(("texts_left_behind", "texts_unchecked"), "lists and text"),
    **dict.fromkeys(("assets_differ", "not_carried", "no_place"), "assets"),
    "unreadable": "unreadable in the source",
    "not_compared": "runs",
    "further": "points",
    "tags_cut": "tags",
    "left_out": "metrics",
}
"""Notes which say that something in the source is not in the destination, and what they count."""
_DIFFERENCES = {
    **dict.fromkeys(("points_differ", "points_reordered", "score_missing", "score_differs"), "points"),
    "live_lacks": "points",
    "params_differ": "params",
    "files_differ": "files",
    "texts_differ": "lists and text",
    "tags_differ": "tags",
    "label_differs": "labels",
    "other_job": "runs",
}
# The source itself may be short of something, which no copy can help.
_DOUBTS = ("no_end", "source_interrupted", "manifest_damaged")


def unread(source_notes: Iterable[Note]) -> list[Note]:
    """A source warns only of what it has and could not read, so every other warning of its own is a loss."""
    said = (note for note in source_notes if note.level == "warning" and not note.facts)
    return [Note.of("unreadable", "warning", note) for note in said if note.kind not in _DOUBTS]


def _missing(notes: Iterable[Note]) -> Counter[str]:
    missing = Counter[str]()
    for note in notes:
        missing += _missing(note.facts.get("hidden", ()))
        if what := (LOSSES | _DIFFERENCES).get(note.kind):
            missing.update(note.facts.get("counts") or {note.facts.get("what", what): note.number})
    return missing


def verdicts(results: Iterable[Result], options: Options) -> list[Verdict]:
    routes: dict[tuple[str, str], list[Result]] = {}
    for result in results if options.all else ():
        routes.setdefault((result.location, result.destination), []).append(result)
    found, partial = [], bool(options.match or options.run or options.from_project or options.is_choosing)
    for (source, destination), runs in routes.items():
        missing = Counter[str]()
        for result in runs:
            # Reading a run's points and listing its assets may meet the same damage.
            notes = {(note.kind, str(note)): note for note in result.notes}.values()
            missing += _missing(notes) if result.outcome == "different" else Counter()
            missing["runs"] += result.outcome in ("missing", "failed")
        found.append(Verdict(source=source, destination=destination, runs=len(runs), missing=+missing, partial=partial))
    return found
