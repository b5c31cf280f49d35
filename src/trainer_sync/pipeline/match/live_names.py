"""What a run that was logged live calls each of the source's metrics. No I/O."""

import re
from dataclasses import dataclass

import numpy as np

from ...contract import Limits
from ...model import History, Metric, Run
from ...model.manifest import FLOAT32
from ...toolkit.overlap import agree, counterparts

_VALUES_THAT_PROVE_A_NAME = 2


@dataclass(frozen=True)
class LiveNames:
    """The names that one live run has for the source's metrics."""

    held: dict[str, str]
    """For each curve or score that the live run has too, the name that reading it gives."""
    uses_trainer_keys: bool
    """Its logger wrote `eval_loss`, and not `eval/loss`."""
    limits: Limits

    def of(self, name: str) -> str:
        """For a metric that the live run lacks, the name that its logger would have given."""
        if name in self.held:
            return self.held[name]
        return respelled(trainer_key(name) if self.uses_trainer_keys else name, self.limits)


def trainer_key(name: str) -> str:
    if name.startswith("final/"):
        return "final/" + trainer_key(name.removeprefix("final/"))
    return name.removeprefix("test/") if name.startswith("test/predict_") else Metric.parse(name).trainer_key


def respelled(name: str, limits: Limits) -> str:
    return re.sub(limits.respelled_live, "_", name) if limits.respelled_live else name


def has_splits_from_reading(live: Run) -> bool:
    """Whether the tracker has the Trainer's keys, although reading the run gives `eval/loss`."""
    return any(note.kind == "splits_added" for note in live.notes)


def _is_same_curve(name: str, other: str, source: Run, live: History) -> bool:
    steps, values = source.history.curve(name)
    their_steps, their_values = live.curve(other)
    paired = counterparts(steps, their_steps)
    steps = steps[paired >= 0]
    values = values[paired >= 0]
    their_values = their_values[paired[paired >= 0]]
    is_telling = len(np.unique(values[np.isfinite(values)])) >= _VALUES_THAT_PROVE_A_NAME
    return is_telling and bool(agree(name, steps, values, their_values, [*source.rounded, FLOAT32]).all())


def _by_values(source: Run, live: History, held: dict[str, str]) -> dict[str, str]:
    """Pairs the remaining metrics by their values, since a script's logger may use names such as `val_loss`."""
    taken = set(held.values())
    paired = dict[str, str]()
    free = {other: live.curve(other) for other in live.series if other not in taken}
    if not free:
        return paired
    others = list(free)
    first_steps = np.array([steps[0] for steps, _ in free.values()])
    first_values = np.array([values[0] for _, values in free.values()])
    for name in source.history.series:
        if name in held:
            continue
        steps, values = source.history.curve(name)
        at = np.minimum(steps.searchsorted(first_steps), len(steps) - 1)
        with np.errstate(all="ignore"):
            begins_alike = (steps[at] == first_steps) & np.isclose(values[at], first_values, rtol=1e-3, atol=0)
        for index in np.flatnonzero(begins_alike):
            other = others[index]
            if other not in taken and _is_same_curve(name, other, source, live):
                paired[name] = other
                taken.add(other)
                break
    return paired


def live_names(source: Run, live: Run, limits: Limits) -> LiveNames:
    ours = dict.fromkeys((*source.history.series, *source.scores))
    theirs = live.history.series.keys() | live.scores.keys()
    held = {name: name for name in ours if name in theirs}
    free = theirs - held.keys()
    as_keys = 0
    adds_splits = has_splits_from_reading(live)
    # A name that needs no respelling goes first: `pass_1` is its own, and not that of `pass@1`.
    for name in sorted(ours.keys() - held.keys(), key=lambda name: (respelled(name, limits) != name, name)):
        spellings = [respelled(name, limits), respelled(trainer_key(name), limits)]
        if adds_splits:  # the key `final/eval_loss` is then read as `train/final/eval_loss`
            spellings += [str(Metric.from_trainer_key(key)) for key in spellings]
        if other := next((spelling for spelling in spellings if spelling in free), None):
            held[name] = other
            free.remove(other)
            if other != spellings[0]:
                as_keys += 1
    held |= _by_values(source, live.history, held)
    has_splits = sum(Metric.parse(other).split is not None for other in held.values())
    uses_trainer_keys = source.trainer and (adds_splits or as_keys > has_splits)
    return LiveNames(held, uses_trainer_keys, limits)
