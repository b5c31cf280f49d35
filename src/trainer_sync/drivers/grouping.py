"""Gathers new runs into groups, for a destination where a commit costs more than a short run's points."""

import time
from collections.abc import Callable, Iterable, Iterator

from ..pipeline.commands.destination import Destination
from ..pipeline.commands.load import Loaded
from ..pipeline.commands.new_runs import PlannedRun, create_group, identifying_hashes, plan_if_new
from ..pipeline.commands.transfer import Transfer
from ..toolkit.waiting import raise_if_stopped

MOST_POINTS = 100_000
"""Others cannot write while a group is being written. This many points take under a second."""
MOST_RUNS = 64
"""Each may need an open lock file."""
MOST_SECONDS = 5.0
"""A slow source's runs do not wait for a group to fill."""


class Grouping:
    """Holds back the items of a push until their group is created. `push` then has only to report them."""

    def __init__(self, destination: Destination, trial_transfer: Callable[[Loaded], Transfer]) -> None:
        """`trial_transfer` gives the transfer of an item's only run, with a result that is not reported."""
        self._destination = destination
        self._trial_transfer = trial_transfer
        self._items: list[Loaded] = []
        self._group: list[PlannedRun] = []
        self._hashes: set[str] = set()
        self._points = 0
        self._began = 0.0

    def created_ahead(self, items: Iterable[Loaded]) -> Iterator[Loaded]:
        """The same items in the same order. The caller pushes each before it asks for the next."""
        for loaded in items:
            raise_if_stopped()
            if not self._has_room_for(loaded):
                yield from self._flush()
            planned = self._plan(loaded)
            if planned:
                self._add(loaded, planned)
            elif self._group and not loaded.runs:  # it writes nothing, and only keeps its place in the report
                self._items.append(loaded)
            else:
                yield from self._flush()
                yield loaded
        yield from self._flush()

    def _has_room_for(self, loaded: Loaded) -> bool:
        if len(self._group) >= MOST_RUNS or time.monotonic() > self._began + MOST_SECONDS:
            return False
        if self._points + _points_of(loaded) > MOST_POINTS:
            return False
        return all(self._hashes.isdisjoint(identifying_hashes(run)) for run in loaded.runs)

    def _plan(self, loaded: Loaded) -> PlannedRun | None:
        if len(loaded.runs) != 1 or _points_of(loaded) > MOST_POINTS:
            return None
        try:
            transfer = self._trial_transfer(loaded)
        except Exception:  # the run's own push meets the same fault, and reports it
            return None
        plan = plan_if_new(transfer)
        return PlannedRun(transfer, plan) if plan else None

    def _add(self, loaded: Loaded, planned: PlannedRun) -> None:
        if not self._group:
            self._began = time.monotonic()
        self._items.append(loaded)
        self._group.append(planned)
        self._hashes |= identifying_hashes(planned.transfer.run)
        self._points += _points_of(loaded)

    def _flush(self) -> list[Loaded]:
        """Creates the group, and returns the items that were held back."""
        if self._group:
            create_group(self._group, self._destination)
        items = self._items
        self._items = []
        self._group = []
        self._hashes = set()
        self._points = 0
        return items


def _points_of(loaded: Loaded) -> int:
    return sum(run.chosen.history.points for run in loaded.runs)
