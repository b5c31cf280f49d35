"""Finds a job's live runs among a project's, which may be thousands of other people's. It reads the destination."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

from ...contract import Held, Limits
from ...model import Run
from .live import (
    Live,
    is_abandoned_attempt,
    is_another_job,
    is_this_training,
    may_become_this_training,
    overlap,
    quiet_from_ms,
)

_MOST_LIKELY, _MOST_OTHERS = 16, 8
_FIRST_RECORDS = 50


class _Beginning(NamedTuple):
    run: Run
    """With the params and the first records."""
    is_final: bool
    """Reading the run again would give the same."""


@dataclass
class LiveMemory:
    """What reading live runs has shown. It spares the next source run, and the next poll, reading them again."""

    beginnings: dict[str, _Beginning] = field(default_factory=dict)
    parts: dict[str, list[str]] = field(default_factory=dict)
    """By a source run's key, the live runs that are known to be of its job."""
    busy: dict[str, tuple[Held, int]] = field(default_factory=dict)
    """By a source run's key, the live run that is being logged, and the time before which it cannot count as ended."""


@dataclass
class LiveRuns:
    """Those of one job."""

    agreeing: list[Live] = field(default_factory=list)
    """No value of theirs contradicts the source."""
    abandoned: list[Live] = field(default_factory=list)
    """They end in steps that a resume has trained again."""
    starting: list[Live] = field(default_factory=list)
    """They have the job's arguments, and no step in common with the source yet."""

    @property
    def parts(self) -> list[Held]:
        """In the order in which they began."""
        parts = sorted(self.agreeing + self.abandoned, key=lambda live: (live.run.start_ms or 0, live.held.id))
        return [live.held for live in parts]


def shortlist(source: Run, runs: Iterable[Held], *, is_bounded: bool) -> list[Held]:
    """The live runs that are worth reading, by what the listing says of them."""
    runs = list(runs)
    if not is_bounded:
        return runs
    likely = [held for held in runs if held.name == source.name]
    others = [held for held in runs if held.name != source.name]
    return likely[-_MOST_LIKELY:] + (others if len(others) <= _MOST_OTHERS else [])


def _is_ruled_out(source: Run, seen: _Beginning, limits: Limits) -> bool:
    found = overlap(source, seen.run, limits)
    if is_another_job(source, seen.run, found):
        return True
    return seen.is_final and not found.names.held and not (len(seen.run.history) and "output_dir" in seen.run.params)


def _beginning(source: Run, live: Run, now_ms: float) -> _Beginning:
    first = Run(name="", params=live.params, history=deepcopy(live.history.between(0, _FIRST_RECORDS)))
    return _Beginning(first, len(live.history) >= _FIRST_RECORDS or quiet_from_ms(source, live) <= now_ms)


@dataclass
class LiveSearch:
    source: Run
    limits: Limits
    memory: LiveMemory
    read: Callable[[Held], Run]
    now_ms: float
    needs_proof: bool

    def _compared(self, held: Held) -> Live | None:
        seen = self.memory.beginnings.get(held.id)
        if seen and _is_ruled_out(self.source, seen, self.limits):
            return None
        run = self.read(held)
        self.memory.beginnings[held.id] = _beginning(self.source, run, self.now_ms)
        return Live(held, run, overlap(self.source, run, self.limits))

    def among(self, candidates: Iterable[Held]) -> LiveRuns:
        source, found = self.source, LiveRuns()
        for live in filter(None, map(self._compared, candidates)):
            if is_this_training(source, live.run, live.overlap, needs_proof=self.needs_proof):
                found.agreeing.append(live)
            elif is_abandoned_attempt(source, live.run, live.overlap):
                found.abandoned.append(live)
            elif may_become_this_training(source, live.run, live.overlap):
                found.starting.append(live)
        # A fresh start in the same folder drifts away from the earlier job too, so there must be a sign of a resume.
        first_steps = (min(live.overlap.agreed) for live in found.agreeing + found.abandoned)
        if not (source.abandoned or len(set(first_steps)) > 1):
            found.abandoned = []
        return found
