"""The notes of many runs in a few lines: one entry for each kind, with the number of its runs."""

import re
from collections.abc import Iterator, Sequence

from ..model import Note, NoteDetail, RunReport, counted, listed

_MOST_WARNINGS = 3
"""Of one kind. Each may need an action of its own, whereas one remark stands for its kind."""
_MOST_REMARKS = 6
"""Kinds, where there are several runs."""

_ROUTINE = frozenset(
    {
        # True of nearly every push.
        "assets",
        "files",
        "joined",
        "left_by_default",
        "results_timings",
        "splits_added",
        "times_estimated",
        "not_read",
        # Nothing is lost, and there is nothing to decide.
        "assets_altered",
        "assets_plain",
        "checkpoint_results",
        "copies",
        "dated_by_upload",
        "embeddings",
        "empty_dicts",
        "group_made",
        "media_ahead",
        "other_record",
        "own_files_sent",
        "params_renamed",
        "retimed",
        "stray_file",
        "tags_renamed",
        "texts_kept",
    }
)
"""The kinds of remarks that only `--verbose` and the JSON report have."""

Runs = dict[tuple[str, str], None]
"""By source and name, in order."""


def is_routine(note: Note | NoteDetail) -> bool:
    return note.level == "remark" and note.kind in _ROUTINE


def shape(text: str) -> str:
    """A sentence without its paths, numbers and plurals."""
    return re.sub(r"\S*[/\\\d]\S*|\S+\.\w+|s\b", "", text)


def _who(runs: Runs, level: str) -> str:
    names = [name for _, name in runs]
    if len(names) == 1:
        return names[0]
    return counted(len(names), "run") + f" ({listed(names, 3)})" * (level == "warning")


def grouped_notes(entries: Sequence[RunReport], level: str, *, always_named: bool = False) -> Iterator[str]:
    """The commonest kind first. A run that went to several destinations counts once."""
    kinds: dict[str, dict[str, Runs]] = {}
    places: dict[str, dict[str, None]] = {}
    for entry in entries:
        for note in (note for note in entry.note_details if note.level == level and not is_routine(note)):
            kinds.setdefault(note.kind, {}).setdefault(note.text, {})[entry.source, entry.name] = None
            places.setdefault(note.text, {})[entry.destination] = None
    destinations = {entry.destination for entry in entries}
    alone = not always_named and len({(entry.source, entry.name) for entry in entries}) == 1

    def said(text: str) -> str:
        """The place goes first, since a note may end with a command to paste."""
        return text if len(places[text]) == len(destinations) else f"in {listed(places[text])}: {text}"

    counts = {kind: {run: None for runs in texts.values() for run in runs} for kind, texts in kinds.items()}
    ranked = sorted(kinds, key=lambda kind: -len(counts[kind]))
    shown = ranked if alone or level == "warning" or len(ranked) <= _MOST_REMARKS + 1 else ranked[:_MOST_REMARKS]
    for kind in shown:
        texts = sorted(kinds[kind].items(), key=lambda pair: -len(pair[1]))
        if alone:
            yield from (said(text) for text, _ in texts)
        elif level == "remark" and len(texts) > 1 and len(counts[kind]) > 1:
            text, runs = texts[0]
            yield f"{_who(counts[kind], level)}, such as {next(iter(runs))[1]}: {said(text)}"
        else:
            most = _MOST_WARNINGS + (len(texts) == _MOST_WARNINGS + 1)
            yield from (f"{_who(runs, level)}: {said(text)}" for text, runs in texts[:most])
            if rest := {run: None for _, runs in texts[most:] for run in runs}:
                yield f"{len(texts) - most:,} more of this kind, in {_who(rest, level)}; --verbose lists them"
    if len(shown) < len(ranked):
        yield f"{len(ranked) - len(shown)} more kinds, which --verbose lists"
