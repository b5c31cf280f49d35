"""Whether a run that was logged live is this training, what it lacks, and whether it has ended. No I/O."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ...contract import Held, Limits
from ...model import EPOCH, Bools, Floats, Ints, Run
from ...model.manifest import FLOAT32
from ...toolkit.arguments import LENGTH, fixed_arguments
from ...toolkit.conventions import is_measurement, is_timing
from ...toolkit.overlap import agree
from .live_names import LiveNames, live_names
from .params import compare_params
from .rules import RECORDS_THAT_PROVE_IDENTITY, is_comparable

_SCHEDULES = (EPOCH, "train/learning_rate", "train/num_input_tokens_seen")
"""Equal in any two jobs with the same settings."""
_SHORTEST_SILENCE_MS = 60_000
_LONGEST_ODD_PAUSE_MS = 600_000


@dataclass
class Overlap:
    """How a source run's points compare with a live run's, step by step."""

    names: LiveNames
    absent: dict[str, Bools] = field(default_factory=dict)
    """For each metric, which of the source's points the live run lacks."""
    scores: dict[str, float] = field(default_factory=dict)
    """The final scores that the live run lacks, or has with another value."""
    agreed: set[int] = field(default_factory=set)
    """The steps at which both have the same result."""
    conflict: int | None = None
    """The first step at which they have other values."""
    shares_a_timing: bool = False
    """No two jobs take exactly the same time, whatever their seed."""

    def contradict(self, steps: Ints) -> None:
        if len(steps):
            self.conflict = int(steps.min() if self.conflict is None else steps.min(initial=self.conflict))

    @property
    def is_contradicted(self) -> bool:
        """Whether a point or a final score has another value in the live run."""
        return self.conflict is not None or any(name in self.names.held for name in self.scores)

    def together_with(self, others: Iterable["Overlap"]) -> "Overlap":
        """The overlap with several live runs, in which a point is absent only if all of them lack it."""
        absent = self.absent
        scores = self.scores
        for other in others:
            absent = {name: points & other.absent[name] for name, points in absent.items() if name in other.absent}
            scores = {name: value for name, value in scores.items() if name in other.scores}
        return replace(self, absent={name: points for name, points in absent.items() if points.any()}, scores=scores)

    @property
    def begins_alike(self) -> bool:
        return bool(self.agreed) and (self.conflict is None or min(self.agreed) < self.conflict)


class Live(NamedTuple):
    """A run that the job's own logger wrote: as listed, as read back, and compared with the source."""

    held: Held
    run: Run
    overlap: Overlap


def _held_values(name: str, steps: Ints, values: Floats, theirs: tuple[Ints, Floats], source: Run) -> Bools:
    """Which values are among those at their step. A live run that was resumed under its id has several there."""
    order = np.argsort(theirs[0], kind="stable")
    their_steps = theirs[0][order]
    their_values = theirs[1][order]
    first = their_steps.searchsorted(steps)
    end = their_steps.searchsorted(steps, "right")
    held = np.zeros(len(steps), np.bool_)
    for offset in range(int((end - first).max(initial=0))):
        at = np.flatnonzero((first + offset < end) & ~held)
        if not len(at):
            break
        held[at] = agree(name, steps[at], values[at], their_values[first[at] + offset], [*source.rounded, FLOAT32])
    return held


def _their_curve(name: str, source: Run, live: Run, names: LiveNames) -> tuple[Ints, Floats]:
    """A tracker with a summary keeps the closing row and the final scores there."""
    other = names.held.get(name, "")
    if other not in live.scores:
        return live.history.curve(other)
    return np.array([source.history.highest_step]), np.array([live.scores[other]])


def _compare_curve(name: str, source: Run, live: Run, overlap: Overlap) -> Bools:
    """Which of the metric's points the live run lacks."""
    history = source.history
    steps, values = history.curve(name)
    theirs = _their_curve(name, source, live, overlap.names)
    has_step = np.isin(steps, theirs[0])
    if name == history.epoch_key:
        return history.first_epochs() & ~has_step
    if is_measurement(name) and not is_timing(name):
        return ~has_step
    same = _held_values(name, steps, values, theirs, source)
    if overlap.names.held.get(name) in live.scores:  # a summary is of no step, and may be from any moment
        return ~(same | (has_step & is_timing(name)))
    overlap.contradict(steps[has_step & ~np.isin(steps, steps[same])])
    if is_timing(name):
        overlap.shares_a_timing |= bool((same & (values > 0)).any())
        return ~has_step  # that an evaluation took another time when it was repeated is no loss
    if name not in _SCHEDULES:
        overlap.agreed.update(steps[same].tolist())
    return ~same


def compare_live(source: Run, live: Run, limits: Limits) -> Overlap:
    """Points are paired by step, since a logger that loses its connection leaves holes."""
    result = Overlap(live_names(source, live, limits))
    for name in source.history.series:
        if (absent := _compare_curve(name, source, live, result)).any():
            result.absent[name] = absent
    for name, value in source.scores.items():
        steps, values = _their_curve(name, source, live, result.names)
        if not agree(name, steps[-1:], np.full(len(values[-1:]), value), values[-1:], [FLOAT32]).any():
            result.scores[name] = value
    return result


def _compare_arguments(source: Run, live: Run) -> tuple[bool, bool]:
    """Whether one differs that no resume changes, and whether both have the same `output_dir`."""
    ours = source.arguments or source.params
    compared = fixed_arguments(ours) | {name: ours[name] for name in ("output_dir", *LENGTH) if name in ours}
    if not source.arguments:  # a state has the steps that the epochs came to, and the argument is then -1
        compared = {name: value for name, value in compared.items() if str(live.params.get(name)) != "-1"}
    missing, changed = compare_params(compared, live.params)
    differs = any(is_comparable(name, ours[name], live.params.get(name)) for name in changed)
    return differs, "output_dir" in compared and "output_dir" not in (*missing, *changed)


def _chosen_name(arguments: Mapping[str, Any]) -> str | None:
    """Where none is given, `run_name` is None, or in older Trainers the `output_dir`."""
    name = str(arguments["run_name"])
    return None if name in ("None", str(arguments.get("output_dir"))) else name


def _has_another_name(source: Run, live: Run) -> bool:
    ours = source.arguments or source.params
    if "run_name" not in ours or "run_name" not in live.params:
        return False
    differs = _chosen_name(ours) != _chosen_name(live.params)
    return differs and is_comparable("run_name", ours["run_name"], live.params["run_name"])


def _judge_arguments(source: Run, live: Run, overlap: Overlap) -> tuple[bool, bool]:
    """`_compare_arguments`, with the `run_name`. A resume may change that, but only a timing shows that it was one."""
    differs, has_output_dir = _compare_arguments(source, live)
    return differs or (_has_another_name(source, live) and not overlap.shares_a_timing), has_output_dir


def has_other_arguments(source: Run, live: Run) -> bool:
    return _compare_arguments(source, live)[0]


def is_another_job(source: Run, live: Run, overlap: Overlap) -> bool:
    """Whether the live run's params and first records already rule it out."""
    return has_other_arguments(source, live) or (overlap.conflict is not None and not overlap.begins_alike)


def is_this_training(source: Run, live: Run, overlap: Overlap, *, needs_proof: bool) -> bool:
    """Whether the live run is of this job. With a fixed seed, equal values alone prove little."""
    differs, has_output_dir = _judge_arguments(source, live, overlap)
    if differs or overlap.conflict is not None or not overlap.agreed:
        return False
    goes_further = live.history.highest_step > source.history.highest_step
    # A script that evaluates after training may open one more run, which has only that.
    is_timed = overlap.shares_a_timing and min(overlap.agreed) < source.history.highest_step
    if is_timed or (has_output_dir and not (goes_further and source.status == "finished")):
        return True
    is_long = len(overlap.agreed) >= RECORDS_THAT_PROVE_IDENTITY
    return is_long and not goes_further and not (needs_proof and overlap.absent)


def is_later_evaluation(source: Run, live: Run, overlap: Overlap) -> bool:
    """Whether the live run has only what was evaluated after `train()`, which ends MLflow's first run."""
    steps = live.history.steps
    if not len(steps) or (steps != source.history.highest_step).any() or overlap.is_contradicted:
        return False
    timed_scores = (name for name, value in source.scores.items() if is_timing(name) and value > 0)
    is_timed = overlap.shares_a_timing or any(name not in overlap.scores for name in timed_scores)
    return is_timed and not has_other_arguments(source, live)


def _is_same_run(source: Run, other: Run, limits: Limits) -> bool:
    """Two folders may have one job, perhaps at two moments. Without a timing, only the very same content shows it."""
    forward = compare_live(source, other, limits)
    sides = [forward, compare_live(other, source, limits)]
    if any(side.is_contradicted for side in sides):
        return False
    if forward.shares_a_timing:
        return True
    return not (_has_another_name(source, other) or any(side.absent or side.scores for side in sides))


def fits_as_well(rival: Run, source: Run, live: Live, limits: Limits, *, needs_proof: bool) -> bool:
    """Whether the live run may just as well be that of another job."""
    rivals_overlap = compare_live(rival, live.run, limits)
    if live.overlap.shares_a_timing and not rivals_overlap.shares_a_timing:
        return False
    return is_this_training(rival, live.run, rivals_overlap, needs_proof=needs_proof) and not _is_same_run(
        source, rival, limits
    )


def is_abandoned_attempt(source: Run, live: Run, overlap: Overlap) -> bool:
    """Whether the live run may be an attempt that was killed, and whose last steps were trained again."""
    differs, has_output_dir = _judge_arguments(source, live, overlap)
    has_ended_well = len(live.history.ending_rows) or live.status == "finished"
    is_vouched_for = has_output_dir or overlap.shares_a_timing
    return overlap.conflict is not None and overlap.begins_alike and is_vouched_for and not (differs or has_ended_well)


def may_become_this_training(source: Run, live: Run, overlap: Overlap) -> bool:
    """Whether the live run has this unfinished job's arguments, and no step in common with it yet."""
    differs, has_output_dir = _judge_arguments(source, live, overlap)
    is_undecided = overlap.conflict is None and not overlap.agreed
    return is_undecided and has_output_dir and not differs and source.status in ("running", "incomplete")


def _loggers_times(source: Run, live: Run) -> Ints:
    """Without the records that `--live complete` has put before and after the logger's, at the source's own times."""
    times = np.sort(live.history.times_ms)
    own = np.flatnonzero(~np.isin(times, source.history.times_ms))
    # Two loggers of one job may hit the same millisecond by chance, but then here and there.
    return times[own] if len(own) >= 3 and own[-1] - own[0] + 1 == len(own) else times


def quiet_from_ms(source: Run, live: Run) -> int:
    """When the live run counts as ended. A logger that dies leaves it `running`, so only a long silence shows that."""
    has_last_step = source.status == "finished" and live.history.highest_step >= source.history.highest_step
    if live.status == "failed" or (live.status != "running" and (has_last_step or len(live.history.ending_rows))):
        return 0
    times = _loggers_times(source, live)
    pauses = np.diff(times)
    pauses = pauses[pauses > 1000]  # the records of one step follow each other at once
    usual = int(np.quantile(pauses, 0.5, method="lower")) if len(pauses) > 1 else 0
    # One pause of hours was a wait in the queue, and says nothing of how often the logger is heard.
    longest = min(int(pauses.max(initial=0)), max(usual, _LONGEST_ODD_PAUSE_MS))
    heard = int(times[-1]) if len(times) else live.start_ms or 0
    if live.status == "running" and live.end_ms:
        heard = max(heard, live.end_ms)  # W&B has a heartbeat
    return heard + max(_SHORTEST_SILENCE_MS, 3 * longest)
