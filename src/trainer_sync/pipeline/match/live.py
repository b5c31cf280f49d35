"""Whether a run that was logged live is this training, and which points it lacks. No I/O."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...contract import Held, Limits
from ...model import Bools, History, Metric, Run
from ...model.manifest import FLOAT32
from ...toolkit.arguments import LENGTH, fixed_arguments
from ...toolkit.conventions import is_measurement
from ...toolkit.overlap import agree, counterparts
from .params import compare_params
from .rules import RECORDS_THAT_PROVE_IDENTITY, is_comparable

# TensorBoard's writers keep no more than this.


@dataclass
class Overlap:
    absent: dict[str, Bools] = field(default_factory=dict)
    """For each metric, which of the source's points the live run lacks."""
    agreed: set[int] = field(default_factory=set)
    """The steps at which both have the same value."""
    contradicted: bool = False


class Live(NamedTuple):
    held: Held
    run: Run
    overlap: Overlap


def _as_logged_live(name: str, limits: Limits) -> str:
    return re.sub(limits.respelled_live, "_", name) if limits.respelled_live else name


def _their_name(name: str, source: History, live: History, limits: Limits) -> str:
    """A live run may have no splits, and then its reader cannot tell that a late first point is the Trainer's."""
    others = (_as_logged_live(name, limits), _as_logged_live(Metric.parse(name).trainer_key, limits))
    spellings = (name, *(other for other in others if other not in source.series))
    return next((spelling for spelling in spellings if spelling in live.series), name)


def overlap(source: Run, live: Run, limits: Limits) -> Overlap:
    """Points are paired by step, since a logger that loses its connection leaves holes."""
    found, history = Overlap(), source.history
    for name in history.series:
        steps, values = history.curve(name)
        their_steps, their_values = live.history.curve(_their_name(name, history, live.history, limits))
        paired = counterparts(steps, their_steps)
        lacking, both = paired < 0, paired >= 0
        if name == history.epoch_key:
            lacking = history.first_epochs() & ~np.isin(steps, their_steps)
        elif not is_measurement(name):
            same = agree(name, steps[both], values[both], their_values[paired[both]], [*source.rounded, FLOAT32])
            found.agreed.update(steps[both][same].tolist())
            found.contradicted |= not same.all()
        if name in live.scores:  # a tracker with a summary keeps the closing row there
            lacking[-1] &= not history.is_ending[history.series[name].rows[-1]]
        if lacking.any():
            found.absent[name] = lacking
    return found


def is_this_training(source: Run, live: Run, found: Overlap) -> bool:
    """With a fixed seed other jobs begin alike, so a short overlap needs the arguments to agree too."""
    ours = source.arguments or source.params
    compared = fixed_arguments(ours) | {name: ours[name] for name in ("output_dir", *LENGTH) if name in ours}
    if not source.arguments:  # a state has the steps that the epochs came to, and the argument is then -1
        compared = {name: value for name, value in compared.items() if str(live.params.get(name)) != "-1"}
    lacking, changed = compare_params(compared, live.params)
    if found.contradicted or any(is_comparable(name, ours[name], live.params.get(name)) for name in changed):
        return False
    vouched_for = "output_dir" in compared and "output_dir" not in lacking
    return bool(found.agreed) and (vouched_for or not found.absent or len(found.agreed) >= RECORDS_THAT_PROVE_IDENTITY)


def clashing(source: History, limits: Limits) -> set[str]:
    """The names that a live logger would have to respell into another metric's, as `pass@1` beside `pass_1`."""
    if not limits.refused_characters:
        return set()
    uses = Counter(_as_logged_live(name, limits) for name in source.series)
    refused = (name for name in source.series if re.search(limits.refused_characters, name))
    return {name for name in refused if uses[_as_logged_live(name, limits)] > 1}


def without_holes(absent: dict[str, Bools], source: History, live: History) -> dict[str, Bools]:
    """Only the points after each curve's end."""
    ends = {name: live.curve(name)[0].max(initial=-(2**63)) for name in absent}
    return {name: chosen & (source.curve(name)[0] >= ends[name]) for name, chosen in absent.items()}


def seconds_until_quiet(live: Run, now_ms: float) -> int:
    """A logger that dies leaves its run `running`, so only a long silence shows that it has ended."""
    times = np.sort(live.history.times_ms)
    if live.status in ("finished", "failed") and len(live.history.ending_rows):
        return 0
    silence = max(60_000, 3 * int(np.diff(times).max(initial=0))) * (live.status != "failed")
    heard = max(times[-1], live.end_ms or 0) if live.status == "running" else times[-1]  # W&B has a heartbeat
    return max(0, round((heard + silence - now_ms) / 1000))
