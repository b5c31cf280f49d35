"""Whether two runs that were found in one tree are records of one job, and what only the second has."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ...model import Entry, Fate, Floats, History, Ints, KeyOptions, Metric, Rounding, Run, listed
from ...toolkit.arguments import fixed_arguments
from ...toolkit.conventions import as_live_mlflow_key, is_measurement
from ...toolkit.lacking import points_lacking
from ...toolkit.overlap import overlap
from ..discover.paths import folders_above, is_within
from .identity import describe

_EVERYWHERE = (-(2**63), 2**63 - 1)
_FLOAT32 = [Rounding(*_EVERYWHERE, "float32")]
_PRINTED = [*_FLOAT32, Rounding(*_EVERYWHERE, ".4g"), Rounding(*_EVERYWHERE, ".4f")]
"""A script's own log does not say how it has rounded."""
_SCHEDULE = re.compile(r"(^|/)(epoch|learning_rate|lr|global_step|step|num_input_tokens_seen)(/|$)")
_STEPS_THAT_CONVINCE = 3


class Record(NamedTuple):
    run: Run
    path: str | None
    """Where it lies, resolved."""
    is_printed: bool


def _results(history: History) -> list[str]:
    """The metrics that tell jobs apart, the losses and the longest first."""
    names = [name for name in history.series if not (is_measurement(name) or _SCHEDULE.search(name))]
    return sorted(names, key=lambda name: ("loss" not in name.lower(), -len(history.series[name].rows)))


def telling_curves(run: Run, most: int) -> list[tuple[Ints, Floats]]:
    curves = [run.history.curve(name) for name in _results(run.history)[:most]]
    return [curve for curve in curves if len(curve[0])]


def _spellings(name: str) -> list[str]:
    """The names that another logger of the same job may have given this metric."""
    keras = f"eval/epoch_{name.removeprefix('val_')}" if name.startswith("val_") else f"train/epoch_{name}"
    unnested = name.partition("/")[2] or name
    return [name, *(str(Metric.from_trainer_key(key)) for key in (name, unnested)), keras]


def _renamed(names: Collection[str], known: Collection[str]) -> dict[str, str]:
    by_spelling = {as_live_mlflow_key(name): name for name in known} | {name: name for name in known}
    renamed: dict[str, str] = {}
    taken = set(names)
    for name in names:
        match = next((by_spelling[each] for each in _spellings(name) if each in by_spelling), name)
        renamed[name] = name if match in taken else match
        taken.add(match)
    return renamed


def _aligned(host: Record, part: Record) -> tuple[History, list[Rounding]]:
    """The part's history under the host's names, and how far equal values may differ."""
    history = part.run.history
    history = history.renamed(_renamed(history.series, [*host.run.history.series, *host.run.scores]))
    return history, [*host.run.rounded, *part.run.rounded, *(_PRINTED if part.is_printed else _FLOAT32)]


def _is_near(host: Record, part: Record) -> bool:
    """Whether the part lies in the host's folder, or beside it or a folder above it."""
    if not (host.path and part.path):
        return False
    folders = folders_above(part.path)
    # A tracker's or a logger's folder stands for the files in it.
    while len(folders) > 1 and re.search(r"[/\\](logs?|runs|wandb|mlruns|slurm|tensorboard)$", folders[-1]):
        folders.pop()
    return is_within(part.path, [host.path]) or is_within(host.path, folders[-1:])


def _other_settings(host: Run, part: Run) -> bool:
    if host.lengths and part.lengths and not set(host.lengths) & set(part.lengths):
        return True
    ours, theirs = fixed_arguments(host.arguments), part.params
    # Trackers respell all else, and some keep numbers as text.
    numbers = [name for name, value in ours.items() if type(value) in (int, float) and name in theirs]
    return any(str(theirs[name]) not in (str(ours[name]), str(float(ours[name]))) for name in numbers)


def _is_copy(host: Run, copy: Run, conflict: int | None) -> bool:
    ours, theirs = describe(host, KeyOptions()), describe(copy, KeyOptions())
    if ours.fingerprint != theirs.fingerprint or conflict is not None:
        return False
    return bool(host.id and not host.manifest) or ours.origin == theirs.origin or ours.history == theirs.history


def is_same_job(host: Record, part: Record) -> bool:
    """Jobs with one seed agree until one of them dies, so something else must speak for it too."""
    ours, (theirs, rounded) = host.run.history, _aligned(host, part)
    shared = overlap(ours, theirs.body, rounded)
    if part.run.manifest and _is_copy(host.run, part.run, shared.conflict):
        return True
    folders = [str(run.params.get("output_dir") or "") for run in (host.run, part.run)]
    if (all(folders) and folders[0] != folders[1]) or _other_settings(host.run, part.run):
        return False
    is_vouched_for = all(folders) or _is_near(host, part) or bool(host.run.lengths and part.run.lengths)
    agreeing = np.intersect1d(ours.steps, theirs.steps)
    has_ended = len(theirs.ending_rows) > 0
    if shared.conflict is not None:
        # An attempt that was killed, and whose last steps the resume has logged again with other values.
        steps = int((agreeing < shared.conflict).sum())
        is_attempt = host.run.trainer and part.run.trainer and not has_ended
        return is_attempt and is_vouched_for and steps >= (1 if all(folders) else _STEPS_THAT_CONVINCE)
    if not shared.agreed:
        # A start that logged nothing, or a resume that has not saved yet.
        goes_on = not len(theirs) or (host.run.status != "finished" and theirs.steps[0] > ours.highest_step)
        return all(folders) and _is_near(host, part) and bool(goes_on)
    if theirs.highest_step > ours.highest_step and len(ours.ending_rows):
        return False
    ends_alike = theirs.highest_step == ours.highest_step and len(agreeing) >= _STEPS_THAT_CONVINCE
    return is_vouched_for or ends_alike


def only_in(host: Record, part: Record, label: str) -> tuple[dict[str, int], list[Entry]]:
    """How many points of each metric only the part has, and an entry for each other thing that it adds."""
    ours, theirs = host.run, part.run
    history, rounded = _aligned(host, part)
    points = points_lacking([ours], history, rounded)
    names = _renamed(theirs.scores, [*ours.history.series, *ours.scores])
    scores = [name for name, value in theirs.scores.items() if not _has_score(ours, names[name], value)]
    known, texts = ours.flat_params | ours.params, {repr(text) for text in ours.texts}
    lacking = {
        "scores": scores,
        "params": [
            name for name, value in theirs.params.items() if name not in known or str(known[name]) != str(value)
        ],
        "tags": [
            name
            for name, value in theirs.tags.items()
            if ours.tags.get(name) != value and not name.startswith(("trainer.", "trainer-sync."))
        ],
        "texts": [text.name for text in theirs.texts if repr(text) not in texts],
        "labels": [
            name
            for name in ("description", "group")
            if getattr(theirs, name) and getattr(theirs, name) != getattr(ours, name)
        ],
    }
    cause = "only another record of the job has them; push that by name to keep them"
    entries = [
        Entry(kind, f"{label}: {listed(dict.fromkeys(found))}", cause, len(found), Fate.NOT_CHOSEN)
        for kind, found in lacking.items()
        if found
    ]
    return points, entries


def _has_score(run: Run, name: str, value: float) -> bool:
    """W&B keeps the closing row in its summary."""
    held = [*run.history.curve(name)[1][-1:], *(run.scores[it] for it in (name, f"final/{name}") if it in run.scores)]
    return bool(np.isclose(held, value, rtol=1e-6, atol=0, equal_nan=True).any())
