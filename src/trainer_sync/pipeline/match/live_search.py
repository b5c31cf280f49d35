"""Finds a job's live runs among a project's, which may be thousands of other people's. It reads the destination."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...contract import Held, Limits
from ...model import Run
from .live import (
    Live,
    compare_live,
    is_abandoned_attempt,
    is_another_job,
    is_later_evaluation,
    is_this_training,
    may_become_this_training,
    quiet_from_ms,
)
from .rules import is_comparable

_MOST_LIKELY = 16
_MOST_OTHERS = 3
_LONGEST_SETUP_MS = 600_000
_FIRST_RECORDS = 50


class _Beginning(NamedTuple):
    run: Run
    """With the params and the first records."""
    is_final: bool
    """Reading the run again would give the same."""


@dataclass
class LiveMemory:
    """What reading live runs has shown. It spares the next source run, and the next poll, reading them again."""

    beginnings: dict[tuple[str | None, str], _Beginning] = field(default_factory=dict)
    """By project and id, since people reuse ids across W&B's projects."""
    parts: dict[str, list[str]] = field(default_factory=dict)
    """By a source run's key, the live runs that are known to be of its job."""
    busy: dict[str, tuple[Held, int]] = field(default_factory=dict)
    """By a source run's key, the live run that is being logged, and the time before which it cannot count as ended."""
    arguments: dict[str, tuple[Any, list[Run]]] = field(default_factory=dict)
    """By a source item's origin, its version and its runs with nothing but their arguments."""


@dataclass
class LiveRuns:
    """The live runs of one job."""

    agreeing: list[Live] = field(default_factory=list)
    """No value of theirs contradicts the source."""
    abandoned: list[Live] = field(default_factory=list)
    """They end in steps that a resume has trained again."""
    starting: list[Live] = field(default_factory=list)
    """They have the job's arguments, and no step in common with the source yet."""
    evaluations: list[Live] = field(default_factory=list)
    """They have only what was evaluated after training."""

    @property
    def parts(self) -> list[Held]:
        """The runs that logged the job, in the order in which they began."""
        trainings = self.agreeing + self.abandoned
        if not trainings:
            return []
        parts = sorted(trainings + self.evaluations, key=lambda live: (live.run.start_ms or 0, live.held.id))
        return [live.held for live in parts]


def shortlist(source: Run, runs: Iterable[Held], *, is_bounded: bool) -> list[Held]:
    """The live runs that are worth reading, by what the listing says of them, the likeliest first."""
    ours = (source.arguments or source.params).get("output_dir")
    start = source.start_ms or 0
    end = max(source.end_ms or 0, int(source.history.times_ms.max(initial=start)))

    def is_elsewhere(theirs: str | None) -> bool:
        return ours is not None and theirs not in (None, str(ours)) and is_comparable("output_dir", ours, theirs)

    def began_meanwhile(held: Held) -> bool:
        return held.start_ms is not None and start - _LONGEST_SETUP_MS <= held.start_ms <= end + _LONGEST_SETUP_MS

    def signs(held: Held) -> int:
        return (held.name == source.name) + (ours is not None and held.output_dir is not None) + began_meanwhile(held)

    # Without times, the last in the listing go first.
    ranked = [held for held in runs if not is_elsewhere(held.output_dir)][::-1]
    ranked.sort(key=lambda held: (-signs(held), abs((held.start_ms or 0) - start)))
    if not is_bounded:
        return ranked
    likely = sum(signs(held) > 0 for held in ranked)
    return ranked[: min(max(likely, _MOST_OTHERS), _MOST_LIKELY)]


def _is_ruled_out(source: Run, beginning: _Beginning, limits: Limits) -> bool:
    overlap = compare_live(source, beginning.run, limits)
    if is_another_job(source, beginning.run, overlap):
        return True
    return beginning.is_final and not overlap.names.held and "output_dir" not in beginning.run.params


def _beginning(source: Run, live: Run, now_ms: float) -> _Beginning:
    first = Run(name="", params=live.params, history=deepcopy(live.history.between(0, _FIRST_RECORDS)))
    return _Beginning(first, len(live.history) >= _FIRST_RECORDS or quiet_from_ms(source, live) <= now_ms)


@dataclass
class LiveSearch:
    """One search for a source run's live runs, in one project."""

    source: Run
    project: str | None
    limits: Limits
    memory: LiveMemory
    read: Callable[[Held], Run]
    now_ms: float
    needs_proof: bool

    def _compared(self, held: Held) -> Live | None:
        beginning = self.memory.beginnings.get((self.project, held.id))
        if beginning and _is_ruled_out(self.source, beginning, self.limits):
            return None
        run = self.read(held)
        self.memory.beginnings[self.project, held.id] = _beginning(self.source, run, self.now_ms)
        return Live(held, run, compare_live(self.source, run, self.limits))

    def among(self, candidates: Iterable[Held]) -> LiveRuns:
        source = self.source
        live_runs = LiveRuns()
        for live in filter(None, map(self._compared, candidates)):
            if is_this_training(source, live.run, live.overlap, needs_proof=self.needs_proof):
                live_runs.agreeing.append(live)
            elif is_abandoned_attempt(source, live.run, live.overlap):
                live_runs.abandoned.append(live)
            elif may_become_this_training(source, live.run, live.overlap):
                live_runs.starting.append(live)
            elif is_later_evaluation(source, live.run, live.overlap):
                live_runs.evaluations.append(live)
        # A fresh start in the same folder drifts away from the earlier job too, so there must be a sign of a resume.
        first_steps = (min(live.overlap.agreed) for live in live_runs.agreeing + live_runs.abandoned)
        if not (source.abandoned or len(set(first_steps)) > 1):
            live_runs.abandoned = []
        return live_runs
