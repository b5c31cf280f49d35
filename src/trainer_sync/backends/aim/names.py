"""Aim tells curves apart by a name and a context, and other trackers by a name alone."""

from collections.abc import Mapping
from typing import Any

from ...contract import Note
from ...toolkit import counted, listed, unused_name

Trace = tuple[int, str]
"""A context's id, and a name."""
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("eval", "evaluation", "val", "valid", "validation", "dev"), "eval")
_SPLIT_KEYS = ("subset", "split", "stage", "phase")


def _wanted(name: str, context: Mapping[str, Any], trainer: bool) -> list[str]:
    """The name, and the one to take if another curve has it."""
    rest = dict(context)
    key = next((key for key in _SPLIT_KEYS if str(rest.get(key)).lower() in _SPLITS), None)
    word = str(rest.pop(key)) if key else ""
    split = _SPLITS.get(word.lower(), "")
    if trainer:  # undoes what Aim's callback did to the Trainer's key
        name = "_".join(filter(None, ("train" * (split == "train"), str(rest.pop("sub_dataset", "")), name)))
        split = split or "train"
    tail = [name, *(f"{key}_{value}" for key, value in sorted(rest.items(), key=lambda pair: str(pair[0])))]
    return ["/".join(filter(None, (head, *tail))) for head in (split, word)]


def curve_names(contexts: Mapping[Trace, Mapping[str, Any]], trainer: bool, notes: list[Note]) -> dict[Trace, str]:
    wanted = {trace: _wanted(trace[1], context, trainer) for trace, context in contexts.items()}
    names: dict[Trace, str] = {}
    taken: set[str] = set()
    for trace in sorted(wanted, key=lambda trace: (wanted[trace][0] != wanted[trace][1], wanted[trace], trace)):
        first, second = wanted[trace]
        taken.add(names.setdefault(trace, unused_name(second if first in taken else first, taken)))
    # The callback guesses a data set's name from what a row's keys have in common, even in a row of training.
    cut = [names[trace] for trace, it in contexts.items() if it.get("subset") == "train" and it.get("sub_dataset")]
    if trainer and cut:
        notes += Note.remark(
            "names_cut",
            f"Aim's callback may have cut the names of {counted(len(cut), 'metric')}: {listed(cut)}",
            len(cut),
        )
    return names
