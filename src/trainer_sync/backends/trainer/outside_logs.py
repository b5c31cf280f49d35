"""Finds a run's consoles outside its folder: sbatch writes `slurm-N.out` where the job was started.

Such a folder has the logs of many jobs. `NearbyLogs` rules most of them out by their printed losses, before any is
parsed. Jobs with one seed begin alike, so `of_this_run` then checks the rest against the run's `Siblings`.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...contract import Scope
from ...errors import PermanentError
from ...model import Evidence, Floats, History, Note, Run
from ...patterns import lazy_pattern
from ...storage import Place
from ...storage.base import Stat
from ...toolkit.attempts import has_other_timings, opening_rows, parting_step, shares_timings
from ...toolkit.conventions import LOSS
from ...toolkit.overlap import is_prefix, overlap
from ..log.names import TABLES, is_named_like_log, stderr_of, suffix
from .glance import first_loss
from .layout import RunFolder, run_folders, run_in
from .lineages import lineages_in
from .sidefiles import first_readable

_PRINTED_LOSS = lazy_pattern(rb"'loss': '?(-?\d{1,12}(?:\.\d{1,20})?(?:e[-+]\d{1,3})?)[',}]")
_BLOCK_BYTES = 2**24
_TELLING_LOSSES = 3
_CLOCK_SKEW_SECONDS = 5
# Limits for the logs that can seldom have more than abandoned points, which are not worth a long wait.
_MOST_LOGS = 32
_MOST_BYTES = 2**22


def _has_stretch(values: Floats, stretch: Floats) -> bool:
    """Whether `stretch` occurs in `values`, to the four digits or places that a Trainer prints."""
    if not 0 < len(stretch) <= len(values):
        return False
    begins_here = np.ones(len(values) - len(stretch) + 1, np.bool_)
    for at, value in enumerate(stretch):
        begins_here &= np.abs(values[at : at + len(begins_here)] - value) <= 6e-4 * abs(value) + 6e-5
    return bool(begins_here.any())


def _losses(history: History) -> Floats:
    values = history.curve(LOSS)[1]
    return values[np.isfinite(values)]


@dataclass
class _Scan:
    """The losses that a log prints. A watch reads only what has been added."""

    first_bytes: bytes = b""
    size: int = 0
    losses: Floats = field(default_factory=lambda: np.empty(0))

    def catch_up(self, file: Place, size: int) -> None:
        first_bytes = file.read_range(0, 256)
        if size < self.size or not first_bytes.startswith(self.first_bytes):  # a requeued job writes its log anew
            self.size = 0
            self.losses = np.empty(0)
        self.first_bytes = first_bytes
        while self.size < size and (block := file.read_range(self.size, _BLOCK_BYTES)):
            whole_lines = block[: block.rfind(b"\n") + 1] or (block if len(block) == _BLOCK_BYTES else b"")
            if not whole_lines:
                break
            self.losses = np.append(self.losses, [float(loss) for loss in _PRINTED_LOSS.findall(whole_lines)])
            self.size += len(whole_lines)


class NearbyLogs:
    """The consoles in some folders. One instance serves all the runs of a source, and all the polls of a watch."""

    def __init__(self) -> None:
        self._listings: dict[str, list[tuple[Place, Stat]]] = {}
        self._scans: dict[str, tuple[Stat | None, _Scan]] = {}
        self._has_small_console: dict[str, bool] = {}
        self._last_losses: dict[str, Floats] = {}
        self.accepted: dict[str, list[Place]] = {}
        """The logs that agree with a run, by the origin of each run that has been read."""

    def forget_listings(self) -> None:
        self._listings.clear()
        self._has_small_console.clear()

    def _listing(self, folder: Place) -> list[tuple[Place, Stat]]:
        """The folder's consoles, the newest first."""
        if (key := str(folder)) not in self._listings:
            logs = []
            with suppress(OSError, PermanentError):
                for name, file in folder.listing().files.items():
                    if is_named_like_log(name) and suffix(name) not in (*TABLES, ".jsonl", ".ipynb", ".md"):
                        with suppress(OSError):
                            logs.append((file, file.stat()))
            self._listings[key] = sorted(logs, key=lambda log: -(log[1].mtime or 0))
        return self._listings[key]

    def _printed_losses(self, file: Place, stat: Stat) -> Floats:
        scanned, scan = self._scans.get(str(file), (None, _Scan()))
        if scanned != stat:
            with suppress(OSError, PermanentError):
                scan.catch_up(file, stat.size)
            self._scans[str(file)] = stat, scan
        return scan.losses

    def _written_since(self, folders: Iterable[Place], saved_at: float) -> Iterator[tuple[Place, Stat]]:
        for folder in folders:
            for file, stat in self._listing(folder):
                if (stat.mtime or 0) < saved_at - _CLOCK_SKEW_SECONDS:
                    break
                yield file, stat

    def _close_in_time(self, folders: Iterable[Place], saved_at: float) -> Iterator[tuple[Place, Stat]]:
        """A few logs from just before that time, a few from just after it, and the newest."""
        for folder in folders:
            listing = self._listing(folder)
            at = sum((stat.mtime or 0) > saved_at + _CLOCK_SKEW_SECONDS for _, stat in listing)
            for logs in (listing[at:], listing[:at][::-1], listing[:at]):
                size = 0
                for file, stat in logs[:_MOST_LOGS]:
                    if size + stat.size <= _MOST_BYTES:
                        size += stat.size
                        yield file, stat

    def may_have_consoles(self, folders: Sequence[Place], unfinished_since: Callable[[], float | None]) -> bool:
        """False if `candidates` would give none, whatever the run's losses are."""
        for folder in folders:
            if (key := str(folder)) not in self._has_small_console:
                small = ((file, stat) for file, stat in self._listing(folder) if stat.size <= _MOST_BYTES)
                self._has_small_console[key] = any(len(self._printed_losses(file, stat)) for file, stat in small)
            if self._has_small_console[key]:
                return True
        has_large_logs = any(stat.size > _MOST_BYTES for folder in folders for _, stat in self._listing(folder))
        if not has_large_logs or (saved_at := unfinished_since()) is None:
            return False
        return any(len(self._printed_losses(file, stat)) for file, stat in self._written_since(folders, saved_at))

    def to_watch(self, origin: str, folders: Sequence[Place], saved_at: float) -> list[Place]:
        """The files whose growth may bring an unfinished run further points."""
        last = self._last_losses.get(origin)
        logs = [
            file
            for file, stat in self._written_since(folders, saved_at)
            if last is None or _has_stretch(self._printed_losses(file, stat), last)
        ]
        return [stream for file in logs for stream in (file, stderr_of(file)) if stream]

    def candidates(self, run: Run, folders: Sequence[Place]) -> list[Place]:
        """The logs that print the run's last losses, and a few others that begin with some of its losses."""
        losses = _losses(run.history)
        saved_at = (run.written_ms or 0) / 1000
        last = self._last_losses[str(run.origin)] = losses[-_TELLING_LOSSES:]
        candidates = {}
        if run.status != "finished":
            for file, stat in self._written_since(folders, saved_at):
                printed = self._printed_losses(file, stat)
                if _has_stretch(printed, last) or _has_stretch(losses, printed[:1]):
                    candidates[file.resolved] = file
        for file, stat in self._close_in_time(folders, saved_at):
            printed = self._printed_losses(file, stat)
            is_just_the_end = _has_stretch(losses[-len(printed) :], printed) and len(run.history.ending_rows)
            if _has_stretch(losses, printed[:2]) and not is_just_the_end:
                candidates[file.resolved] = file
        return list(candidates.values())


class Fit(NamedTuple):
    """How well a log fits a state."""

    agreed: int
    """How many results they share before they part."""
    diverges: bool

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
    shares_attempts: bool
    """One of the two was resumed from the other, so they have the same earlier attempts."""


class Siblings:
    """The runs beside a run's folder, and in the tree that it was found in. They are read when first needed."""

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

    def _shares_attempts(self, history: History, resume_path: object) -> bool:
        ours = self._run.history
        if shares_timings(ours, history, ()):
            return True
        shorter, longer = sorted((ours.body, history.body), key=len)
        return bool(resume_path or self._run.arguments.get("resume_from_checkpoint")) and is_prefix(shorter, longer)

    @cached_property
    def _with_same_first_loss(self) -> list[_Sibling]:
        ours = first_loss(self._folder)
        seen = {self._folder.place.resolved}
        siblings = []
        for other in self._folders():
            if other.place.resolved in seen:
                continue
            seen.add(other.place.resolved)
            theirs = first_loss(other)
            if ours is not None and theirs is not None and not math.isclose(ours, theirs, rel_tol=2e-3, abs_tol=2e-4):
                continue
            with suppress(OSError, PermanentError):
                for lineage in lineages_in(other, []):
                    arguments = first_readable(
                        "training_args.bin", [member.snapshot.files for member in lineage.members], []
                    )
                    history = lineage.state.history
                    shares_attempts = self._shares_attempts(history, arguments.get("resume_from_checkpoint"))
                    siblings.append(_Sibling(str(other.place), history, shares_attempts))
        return siblings

    def has_owner(self, evidence: Evidence, ours: Fit) -> bool:
        """Whether the log repeats more of a sibling's state than of the run's."""
        return any(Fit.of(sibling.history, evidence).agreed > ours.agreed for sibling in self._with_same_first_loss)

    def rival(self, evidence: Evidence, ours: Fit) -> str | None:
        """A sibling that the log may be of as well: it fits as far, or all of that state where it leaves the run's."""
        for sibling in self._with_same_first_loss:
            if sibling.shares_attempts:
                continue
            theirs = Fit.of(sibling.history, evidence)
            if theirs.agreed >= ours.agreed or (theirs.agreed and ours.diverges and not theirs.diverges):
                return sibling.name
        return None


def of_this_run(logs: Iterable[Evidence], run: Run, siblings: Siblings, notes: list[Note]) -> list[Evidence]:
    """The logs that repeat the run's values, and no sibling's as well.

    Only a log from after the run's checkpoint may go on past it.
    """
    kept = []
    last_step = run.history.curve(LOSS)[0][-1:].tolist()
    for evidence in logs:
        history = evidence.history.between(opening_rows(evidence.history), len(evidence.history))
        is_newer = evidence.written_ms >= (run.written_ms or 0) - 1000 * _CLOCK_SKEW_SECONDS
        goes_on = is_newer and np.isin(last_step, history.curve(LOSS)[0]).all()
        own = replace(evidence, history=history)
        fit = Fit.of(run.history, own)
        if not fit.agreed or not (fit.diverges or goes_on or evidence.abandoned) or siblings.has_owner(own, fit):
            continue
        if rival := siblings.rival(own, fit):
            text = f"{evidence.label} is left out, since it fits {rival} as well. Move it into its run's folder"
            notes += Note.warning(
                "log_fits_several", text, fit.diverges or history.highest_step > run.history.highest_step
            )
        elif fit.diverges or goes_on:
            kept.append(own)
        else:
            kept.append(replace(own, history=history.take(history.steps <= run.history.highest_step)))
    return kept
