"""Jobs with one seed begin alike, so a log outside a run's folder may be a sibling's, whether or not that is named."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from ...contract import Scope
from ...errors import PermanentError
from ...model import Evidence, History, Run
from ...storage import Place
from ...toolkit.attempts import has_other_timings, parting_step, shares_timings
from ...toolkit.overlap import is_prefix, overlap
from .glance import first_loss
from .histories import lineages_in
from .layout import RunFolder, run_folders, run_in
from .sidefiles import first_readable


class Fit(NamedTuple):
    """Of a log and a state."""

    agreed: int
    """How many results they share before they part."""
    parts: bool

    @classmethod
    def of(cls, state: History, evidence: Evidence) -> "Fit":
        step = parting_step(state, evidence.history, evidence.rounded)
        log = evidence.history
        shared = log if step is None else log.take(log.steps < step)
        is_other = has_other_timings(state, shared, evidence.rounded)
        return cls(0 if is_other else overlap(state, shared, evidence.rounded).agreed, step is not None)


class _Sibling(NamedTuple):
    name: str
    history: History
    is_kin: bool
    """One of the two was resumed from the other, so they have the same earlier attempts."""


class Siblings:
    """Those beside the run's folder, and those in the tree that it was found in. They are read when first needed."""

    def __init__(self, folder: RunFolder, root: Place, run: Run) -> None:
        self._folder = folder
        self._root = root
        self._run = run

    def _folders(self) -> Iterator[RunFolder]:
        home = self._folder.place
        root = self._root
        for child in home.parent.listing().folders.values():
            with suppress(OSError, PermanentError):
                if sibling := run_in(child):
                    yield sibling
        if root.is_dir() and root.resolved not in (home.resolved, home.parent.resolved):
            yield from run_folders(root, Scope())

    def _is_kin(self, history: History, resume_path: object) -> bool:
        ours = self._run.history
        if shares_timings(ours, history, ()):
            return True
        shorter, longer = sorted((ours.body, history.body), key=len)
        return bool(resume_path or self._run.arguments.get("resume_from_checkpoint")) and is_prefix(shorter, longer)

    @cached_property
    def _alike(self) -> list[_Sibling]:
        ours = first_loss(self._folder)
        seen = {self._folder.place.resolved}
        found = []
        for other in self._folders():
            if other.place.resolved in seen:
                continue
            seen.add(other.place.resolved)
            theirs = first_loss(other)
            if ours is not None and theirs is not None and not math.isclose(ours, theirs, rel_tol=2e-3, abs_tol=2e-4):
                continue
            with suppress(OSError, PermanentError):
                for lineage in lineages_in(other, []):
                    arguments = first_readable("training_args.bin", [it.snapshot.files for it in lineage.members], [])
                    history = lineage.state.history
                    is_kin = self._is_kin(history, arguments.get("resume_from_checkpoint"))
                    found.append(_Sibling(str(other.place), history, is_kin))
        return found

    def has_owner(self, evidence: Evidence, ours: Fit) -> bool:
        """Whether the log repeats more of a sibling's state than of the run's."""
        return any(Fit.of(sibling.history, evidence).agreed > ours.agreed for sibling in self._alike)

    def rival(self, evidence: Evidence, ours: Fit) -> str | None:
        """One that it may be of as well: it fits as far, or all of that state where it parts from the run's."""
        for sibling in (sibling for sibling in self._alike if not sibling.is_kin):
            theirs = Fit.of(sibling.history, evidence)
            if theirs.agreed >= ours.agreed or (theirs.agreed and ours.parts and not theirs.parts):
                return sibling.name
        return None
