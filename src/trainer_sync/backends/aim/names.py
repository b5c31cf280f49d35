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


def _candidate_names(name: str, context: Mapping[str, Any], trainer: bool) -> tuple[str, str]:
    """The name with the split's usual word, such as `eval`, and the name with the word that the user chose."""
    rest = dict(context)
    key = next((key for key in _SPLIT_KEYS if str(rest.get(key)).lower() in _SPLITS), None)
    word = str(rest.pop(key)) if key else ""
    split = _SPLITS.get(word.lower(), "")
    if trainer:  # undoes what Aim's callback did to the Trainer's key
        prefix = "train" if split == "train" else ""
        name = "_".join(filter(None, (prefix, str(rest.pop("sub_dataset", "")), name)))
        split = split or "train"
    tail = [name, *(f"{key}_{value}" for key, value in sorted(rest.items(), key=lambda pair: str(pair[0])))]
    return "/".join(filter(None, (split, *tail))), "/".join(filter(None, (word, *tail)))


def curve_names(contexts: Mapping[Trace, Mapping[str, Any]], trainer: bool, notes: list[Note]) -> dict[Trace, str]:
    """A distinct name for each trace."""
    candidates = {trace: _candidate_names(trace[1], context, trainer) for trace, context in contexts.items()}

    def precedence(trace: Trace) -> tuple[bool, str, str, Trace]:
        """A trace that has the usual word already keeps its name."""
        usual, own = candidates[trace]
        return usual != own, usual, own, trace

    names: dict[Trace, str] = {}
    taken: set[str] = set()
    for trace in sorted(candidates, key=precedence):
        usual, own = candidates[trace]
        names[trace] = unused_name(own if usual in taken else usual, taken)
        taken.add(names[trace])
    # The callback guesses a data set's name from what a row's keys have in common, even in a row of training.
    cut = [
        names[trace]
        for trace, context in contexts.items()
        if context.get("subset") == "train" and context.get("sub_dataset")
    ]
    if trainer and cut:
        notes += Note.remark(
            "names_cut",
            f"Aim's callback may have cut the names of {counted(len(cut), 'metric')}: {listed(cut)}",
            len(cut),
        )
    return names
