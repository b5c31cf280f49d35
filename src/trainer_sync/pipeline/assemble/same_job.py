"""Whether two runs that were found in one tree are records of one job, and what only the second has."""

import os
from collections.abc import Collection
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from ...model import Entry, Fate, Floats, History, Ints, KeyOptions, Metric, Rounding, Run, listed
from ...model.manifest import FLOAT32
from ...patterns import lazy_pattern
from ...toolkit.arguments import fixed_arguments
from ...toolkit.attempts import shares_timings
from ...toolkit.conventions import LOSS, as_live_mlflow_key, is_measurement, without_repeated_losses
from ...toolkit.lacking import Points, as_runs, points_lacking
from ...toolkit.overlap import agreement, overlap
from ..discover.paths import folders_above, is_within
from .identity import describe
from .printed_twins import Twins, paired

_EVERYWHERE = (-(2**63), 2**63 - 1)
_PRINTED = [FLOAT32, Rounding(*_EVERYWHERE, ".4g"), Rounding(*_EVERYWHERE, ".4f")]
"""A script's own log does not say how it has rounded."""
_SCHEDULE = lazy_pattern(r"(^|/)(epoch|learning_rate|lr|global_step|step|num_input_tokens_seen)(/|$)")
_LOGGERS_FOLDER = lazy_pattern(r"[/\\](logs?|runs|wandb|\.?trackio|mlruns|slurm|tensorboard)$")
_ABSOLUTE = lazy_pattern(r"/|\w:[/\\]")
_RUNTIME = "train/train_runtime"
_STEPS_THAT_CONVINCE = 3


class Record(NamedTuple):
    """One record of a job: a state, a log, event files or a tracker's run."""

    run: Run
    path: str | None
    """Where it lies, resolved."""
    is_printed: bool

    @property
    def home(self) -> str | None:
        """The folder that it was written to. A tracker's or a logger's own folder stands for the files in it."""
        folders = folders_above(self.path or "")
        while len(folders) > 1 and _LOGGERS_FOLDER.search(folders[-1]):
            folders.pop()
        return folders[-1] if folders else None


class Fit(NamedTuple):
    """What speaks for a record being a part of a run. The greater is the better."""

    is_own: bool
    """It lies in the run's folder, names that folder as its `output_dir`, or is a copy of the run."""
    is_near: bool
    ends_alike: bool
    agreed: int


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


def _renamed(names: Collection[str], own_names: Collection[str]) -> dict[str, str]:
    by_spelling = {as_live_mlflow_key(name): name for name in own_names} | {name: name for name in own_names}
    renamed: dict[str, str] = {}
    taken = set(names)
    for name in names:
        match = next((by_spelling[spelling] for spelling in _spellings(name) if spelling in by_spelling), name)
        renamed[name] = name if match in taken else match
        taken.add(match)
    return renamed


def under_names_of(run: Run, history: History) -> History:
    return history.renamed(_renamed(history.series, [*run.history.series, *run.scores]))


def twins_in(run: Run, log: Run) -> Twins | None:
    """For a script's own log. A Trainer's has the Trainer's names and steps."""
    if log.trainer:
        return None
    return paired(under_names_of(run, log.history), run.history, _results(run.history))


def _twins(host: Record, part: Record) -> Twins | None:
    return twins_in(host.run, part.run) if part.is_printed and _is_near(host, part) else None


def _aligned(host: Record, part: Record) -> tuple[History, list[Rounding]]:
    """The part's history under the host's names, and how far equal values may differ."""
    if twins := _twins(host, part):
        return twins.history, []
    history = under_names_of(host.run, part.run.history)
    if LOSS in host.run.history.series:
        history = without_repeated_losses(history)
    return history, [*host.run.rounded, *part.run.rounded, *(_PRINTED if part.is_printed else [FLOAT32])]


def _is_inside(host: Record, part: Record) -> bool:
    return bool(host.path and part.path and is_within(part.path, [host.path]))


def _is_near(host: Record, part: Record) -> bool:
    """Whether the part lies in the host's folder, or beside it or a folder above it."""
    return _is_inside(host, part) or bool(host.path and part.home and is_within(host.path, [part.home]))


def _output_dir(run: Run) -> str:
    return str(run.params.get("output_dir") or "")


def _is_own(host: Record, part: Record) -> bool:
    if _is_inside(host, part):
        return True
    folder = _output_dir(part.run)
    if not folder or folder != _output_dir(host.run):
        return False
    # The jobs of a sweep may each have an `output` in a working directory of their own.
    if _ABSOLUTE.match(folder) or _is_near(host, part):
        return True
    return bool(host.home and part.path and is_within(part.path, [os.path.normpath(PurePath(host.home, folder))]))


def _as_number(value: object) -> float | None:
    """Some trackers keep numbers as text."""
    try:
        return float(str(value))
    except ValueError:
        return None


def _has_other_settings(host: Run, part: Run) -> bool:
    """Only numbers count, since trackers respell all else."""
    if host.lengths and part.lengths and not set(host.lengths) & set(part.lengths):
        return True
    for name, value in fixed_arguments(host.arguments or host.params).items():
        ours = _as_number(value)
        theirs = _as_number(part.params.get(name))
        if ours is not None and theirs is not None and not np.isclose(ours, theirs, 1e-7, 0, equal_nan=True):
            return True
    return False


def _has_other_runtime(ours: History, theirs: History, rounded: list[Rounding]) -> bool:
    """A job that is run again with its seed logs the same values, but takes another time."""
    same = agreement(_RUNTIME, ours, theirs, rounded)[1]
    return bool(len(same) and not same.any())


def _has_other_speeds(ours: History, theirs: History, rounded: list[Rounding]) -> bool:
    """Whether a timing, a speed or a memory figure differs throughout. A killed attempt has its first ones alike."""
    agreements = (agreement(name, ours, theirs, rounded)[1] for name in ours.series if is_measurement(name))
    return any(len(same) and not same.any() for same in agreements)


def _is_copy(host: Run, copy: Run) -> bool:
    if not copy.manifest:
        return False
    ours = describe(host, KeyOptions())
    theirs = describe(copy, KeyOptions())
    if ours.fingerprint != theirs.fingerprint:
        return False
    if host.id and not host.manifest:
        return True
    # A folder may have been used again, and the jobs of a sweep may begin alike.
    return (ours.origin == theirs.origin or ours.history == theirs.history) and not _has_other_settings(host, copy)


def _is_another_job(host: Record, part: Record, theirs: History, rounded: list[Rounding]) -> bool:
    folders = _output_dir(host.run), _output_dir(part.run)
    if (all(folders) and folders[0] != folders[1]) or _has_other_settings(host.run, part.run):
        return True
    # In the console of several nodes, the runtime may be any node's.
    if part.is_printed and _is_near(host, part):
        return False
    if _has_other_runtime(host.run.history, theirs, rounded):
        return True
    # In MLflow, an evaluation after training is a run apart.
    is_afterword = _is_near(host, part) and bool((theirs.steps == host.run.history.highest_step).all())
    return not (is_afterword or _is_own(host, part)) and _has_other_speeds(host.run.history, theirs, rounded)


def _shared_steps(ours: History, theirs: History) -> Ints:
    """The steps at which both have a result."""
    steps = [np.intersect1d(ours.curve(name)[0], theirs.curve(name)[0]) for name in _results(ours)]
    return np.unique(np.concatenate([np.zeros(0, np.int64), *steps]))


def _is_killed_attempt(host: Run, part: Run, theirs: History, conflict: int) -> bool:
    """Whether the part is an attempt whose last steps a resume has logged again, with other values."""
    if not (host.trainer and part.trainer) or part.manifest or len(theirs.ending_rows):
        return False
    return int((_shared_steps(host.history, theirs) < conflict).sum()) >= _STEPS_THAT_CONVINCE


def _is_fresh_attempt(host: Run, theirs: History) -> bool:
    """A start that logged nothing, or a resume that has not saved yet."""
    return not len(theirs) or (host.status != "finished" and int(theirs.steps[0]) > host.history.highest_step)


def resumed_folder(run: Run) -> str | None:
    """The folder whose checkpoint the arguments name, as it was typed."""
    checkpoint = run.params.get("resume_from_checkpoint")
    if not isinstance(checkpoint, str):
        return None
    folder = PurePath(checkpoint).parent
    return str(folder) if folder.name else None


def _is_unsaved_resume(host: Run, part: Run, theirs: History) -> bool:
    """Whether the part is a resume into a new folder, which has no state yet."""
    names_the_host = _output_dir(host) and resumed_folder(part) == os.path.normpath(_output_dir(host))
    if not names_the_host or host.saved_step is None or len(theirs.ending_rows) or _has_other_settings(host, part):
        return False
    is_last_checkpoint = str(part.params["resume_from_checkpoint"]).rstrip("/").endswith(f"-{host.saved_step}")
    return is_last_checkpoint and host.status != "finished"


def _is_convincing(host: Run, part: Run, theirs: History, fit: Fit) -> bool:
    """Jobs with one seed agree until one of them stops, so something else must speak for it too."""
    ours = host.history
    goes_further = theirs.highest_step > ours.highest_step
    if goes_further and (len(ours.ending_rows) or (host.status == "finished" and not fit.is_own)):
        return False
    if fit.is_own:
        return True
    if len(_shared_steps(ours, theirs)) < _STEPS_THAT_CONVINCE:
        return fit.is_near and fit.ends_alike
    return fit.is_near or fit.ends_alike or bool(goes_further and host.lengths and part.lengths)


def _outgrows_events(host: Run, theirs: History) -> bool:
    """Whether a record has points that a folder's event files cannot stand for: the only ones, or an earlier job's."""
    if not (host.stands_for_folder and len(theirs)):
        return False
    is_earlier = int(theirs.times_ms.max()) < (host.start_ms or 0)
    return not len(host.history) or (is_earlier and theirs.highest_step > host.history.highest_step)


def fit_of(host: Record, part: Record) -> Fit | None:
    """None unless they are records of one job. Where that is unsure, they are two."""
    ours = host.run.history
    theirs, rounded = _aligned(host, part)
    agreed, conflict = overlap(ours, theirs.body, rounded)
    fit = Fit(_is_own(host, part), _is_near(host, part), theirs.highest_step == ours.highest_step, agreed)
    if conflict is None and _is_copy(host.run, part.run):
        return fit._replace(is_own=True)
    if _is_unsaved_resume(host.run, part.run, theirs):
        return fit._replace(is_own=True)
    if conflict is not None and shares_timings(ours, theirs, rounded) and not _has_other_settings(host.run, part.run):
        return fit if _is_killed_attempt(host.run, part.run, theirs, conflict) else None
    if _is_another_job(host, part, theirs, rounded) or _outgrows_events(host.run, theirs):
        return None
    if (twins := _twins(host, part)) and not twins.has_same_steps:  # so its steps do not show how far it goes
        is_part = True
    elif conflict is not None:
        is_part = fit.is_own and _is_killed_attempt(host.run, part.run, theirs, conflict)
    elif not agreed:
        is_part = fit.is_own and bool(_output_dir(part.run)) and _is_fresh_attempt(host.run, theirs)
    else:
        is_part = _is_convincing(host.run, part.run, theirs, fit)
    return fit if is_part else None


def only_in(host: Record, part: Record, label: str) -> tuple[Points, list[Entry]]:
    """The points that only the part has, and an entry for each other thing that it adds."""
    ours = host.run
    theirs = part.run
    history, rounded = _aligned(host, part)
    points = points_lacking([ours, *as_runs(ours.abandoned)], history, rounded)
    names = _renamed(theirs.scores, [*ours.history.series, *ours.scores])
    scores = [name for name, value in theirs.scores.items() if not _has_score(ours, names[name], value)]
    own_params = ours.flat_params | ours.params
    texts = {repr(text) for text in ours.texts}
    lacking = {
        "scores": scores,
        "params": [
            name
            for name, value in theirs.params.items()
            if name not in own_params or str(own_params[name]) != str(value)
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
        Entry(kind, f"{label}: {listed(dict.fromkeys(missing))}", cause, len(missing), Fate.NOT_CHOSEN)
        for kind, missing in lacking.items()
        if missing
    ]
    return points, entries


def _has_score(run: Run, name: str, value: float) -> bool:
    """W&B keeps the closing row in its summary."""
    held = [
        *run.history.curve(name)[1][-1:],
        *(run.scores[spelling] for spelling in (name, f"final/{name}") if spelling in run.scores),
    ]
    return bool(np.isclose(held, value, rtol=1e-6, atol=0, equal_nan=True).any())
