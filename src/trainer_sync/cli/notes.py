"""The notes of many runs in a few lines: one entry for each kind, with the number of its runs."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from ..model import Note, NoteDetail, RunReport, counted, listed

T = TypeVar("T")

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


def without_specifics(text: str) -> str:
    """A sentence without its paths, numbers and plurals."""
    return re.sub(r"\S*[/\\\d]\S*|\S+\.\w+|s\b", "", text)


def _which_runs(runs: Runs, level: str) -> str:
    names = [name for _, name in runs]
    if len(names) == 1:
        return names[0]
    if level == "warning":
        return f"{counted(len(names), 'run')} ({listed(names, 3)})"
    return counted(len(names), "run")


class _Sentence(NamedTuple):
    text: str
    runs: Runs


def _runs_of(sentences: Sequence[_Sentence]) -> Runs:
    return {run: None for sentence in sentences for run in sentence.runs}


def _sentences_by_kind(entries: Sequence[RunReport], level: str) -> list[list[_Sentence]]:
    """For each kind of note, its different texts. A text that holds for only some destinations names them."""
    runs_by_kind: dict[str, dict[str, Runs]] = {}
    destinations_by_text: dict[str, dict[str, None]] = {}
    for entry in entries:
        for note in entry.note_details:
            if note.level == level and not is_routine(note):
                runs_by_text = runs_by_kind.setdefault(note.kind, {})
                runs_by_text.setdefault(note.text, {})[entry.source, entry.name] = None
                destinations_by_text.setdefault(note.text, {})[entry.destination] = None
    all_destinations = {entry.destination for entry in entries}

    def with_destinations(text: str) -> str:
        """The destinations go first, since a note may end with a command to paste."""
        destinations = destinations_by_text[text]
        return text if len(destinations) == len(all_destinations) else f"in {listed(destinations)}: {text}"

    return [
        [_Sentence(with_destinations(text), runs) for text, runs in runs_by_text.items()]
        for runs_by_text in runs_by_kind.values()
    ]


def _lines_of_kind(sentences: Sequence[_Sentence], level: str, *, names_runs: bool) -> Iterator[str]:
    all_runs = _runs_of(sentences)
    sentences = sorted(sentences, key=lambda sentence: -len(sentence.runs))
    if not names_runs:
        yield from (sentence.text for sentence in sentences)
        return
    if level == "remark" and len(sentences) > 1 and len(all_runs) > 1:
        commonest = sentences[0]
        _, example = next(iter(commonest.runs))
        yield f"{_which_runs(all_runs, level)}, such as {example}: {commonest.text}"
        return
    shown, hidden = _cut(sentences, _MOST_WARNINGS)
    for sentence in shown:
        yield f"{_which_runs(sentence.runs, level)}: {sentence.text}"
    if hidden:
        yield f"{len(hidden):,} more of this kind, in {_which_runs(_runs_of(hidden), level)}; --verbose lists them"


def _cut(items: list[T], most: int) -> tuple[list[T], list[T]]:
    """The items to show, and the rest. A single further item takes no more room than a line about it."""
    if len(items) <= most + 1:
        return items, []
    return items[:most], items[most:]


def grouped_notes(entries: Sequence[RunReport], level: str, *, always_named: bool = False) -> Iterator[str]:
    """The commonest kind first. A run that went to several destinations counts once."""
    names_runs = always_named or len({(entry.source, entry.name) for entry in entries}) != 1
    kinds = sorted(_sentences_by_kind(entries, level), key=lambda sentences: -len(_runs_of(sentences)))
    most = _MOST_REMARKS if names_runs and level != "warning" else len(kinds)
    shown, hidden = _cut(kinds, most)
    for sentences in shown:
        yield from _lines_of_kind(sentences, level, names_runs=names_runs)
    if hidden:
        yield f"{len(hidden)} more kinds, which --verbose lists"
