"""Sorts runs into jobs, from a small summary of each. docs/reference/matching.md has these rules in prose. No I/O."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, TypeVar

from ...model import Run, digest, listed
from ...toolkit.arguments import fixed_arguments, model_settings, without_paths
from .job_names import JobNames, names_of
from .resume_points import Stretch, resume_step, stretch_of

Key = TypeVar("Key")

_VERSION = re.compile(r"(.*?)version_(\d{1,18})(?:[/\\][^/\\]+\.csv)?", re.DOTALL)
_MAY_CHANGE = re.compile(r"max_epochs|num_workers|slurm_.*|job_id|host(name)?", re.IGNORECASE)
"""Beyond what a resumed Trainer may change."""
_OUTPUT = re.compile(
    r"(?<![a-z])(out(put)?|log(s|ging)?|save|ckpt|checkpoints?|cache|resume|run|hub|work|te?mp"
    r"|default_root)(dir)?(?![a-z])",
    re.IGNORECASE,
)
_CHECKPOINT = re.compile(r"checkpoint-\d+[/\\]?$|\.ckpt$")
_COPYING_MS = 5000
_UNFLUSHED_MS = 120_000
"""A logger loses at most this much in a kill. It is the interval of PyTorch's writer of event files."""
_MOST_RIVALS = 100


@dataclass(frozen=True, slots=True)
class Fragment:
    """All that is kept of a run, since a project may not fit in memory. It can stand for several, once joined."""

    name: str
    origin: str
    """As a manifest has it."""
    family: str
    """The same for runs that may be one job: of their place, and of the params that no resume changes."""
    home: str
    """Its output folder, or else its name. It tells the jobs of a family apart."""
    names: JobNames
    inputs: tuple[tuple[str, str], ...]
    """The params that name a model's or a data set's path."""
    order: int
    began_ms: int
    last_ms: int
    """The time of its last point. A killed run has no end."""
    ms_per_step: float | None
    """None if its times are estimates."""
    has_ended: bool
    has_children: bool
    is_empty: bool
    stretch: Stretch | None

    def followed_by(self, later: "Fragment", step: int) -> "Fragment":
        assert self.stretch and later.stretch
        return replace(
            later,
            name=self.name,
            origin=self.origin,
            names=self.names.followed_by(later.names),
            inputs=tuple((dict(later.inputs) | dict(self.inputs)).items()),
            order=self.order,
            began_ms=self.began_ms,
            has_children=self.has_children,
            stretch=self.stretch.followed_by(later.stretch, step),
        )


def _settings(run: Run) -> dict[str, str]:
    """As text, since that is all that some trackers keep."""
    settings = fixed_arguments(run.params if run.trainer else run.flat_params)
    if run.trainer:
        return {name: str(value) for name, value in model_settings(settings, {}).items()}
    leaves = {name: name.replace("/", ".").rpartition(".")[2] for name in settings}
    fixed = {leaf for leaf in fixed_arguments(dict.fromkeys(leaves.values())) if not _MAY_CHANGE.fullmatch(leaf)}
    return {name: str(value) for name, value in settings.items() if leaves[name] in fixed}


def _inputs(run: Run) -> tuple[tuple[str, str], ...]:
    params = run.replace(trainer=False).flat_params
    paths = {name: str(params[name]) for name in params.keys() - without_paths(params).keys()}
    return tuple(
        (name, path) for name, path in sorted(paths.items()) if not (_OUTPUT.search(name) or _CHECKPOINT.search(path))
    )


def has_ended(run: Run, *, records_endings: bool) -> bool:
    """Event files and tables are read as finished, although only a Trainer's show how the job ended."""
    is_known = run.arguments or len(run.history.ending_rows) or (records_endings and not _VERSION.fullmatch(run.name))
    return run.status == "finished" and bool(is_known)


def _family_hash(run: Run, store: str, version: re.Match[str] | None, *, records_endings: bool) -> str:
    """`version` is the match of a Lightning folder such as `version_3`."""
    settings = _settings(run)
    place = None
    if version:
        place = version[1]
    elif not settings:  # without params, only its place says what a run is
        place = run.name
    if not records_endings and (version or settings):  # each folder may have been named as a source of its own
        store = store.partition(":")[0]
    keys = run.manifest and run.manifest.options.model_dump_json()
    return digest([[store, run.project, run.parent, run.trainer, keys, place], settings])


def fragment_of(run: Run, store: str, *, records_endings: bool) -> Fragment:
    """`store` is the address of the run's source."""
    history = run.history
    stretch = stretch_of(run)
    version = _VERSION.fullmatch(run.origin or "") or _VERSION.fullmatch(run.name)
    times = history.times_ms[history.steps > 0]
    began_ms = run.start_ms or int(times.min(initial=2**62))
    ms_per_step = None
    if stretch and stretch.last > stretch.opening and not run.times_estimated:
        ms_per_step = int(times.max() - times.min()) / (stretch.last - stretch.opening)
    return Fragment(
        name=run.name,
        origin=run.manifest.origin if run.manifest else digest(run.origin or run.id or run.name),
        family=_family_hash(run, store, version, records_endings=records_endings),
        home=str(run.params.get("output_dir") or run.name),
        names=names_of(run),
        inputs=_inputs(run),
        order=int(version[2]) if version and run.times_estimated else began_ms,
        began_ms=began_ms + _COPYING_MS if run.times_estimated else began_ms,
        last_ms=int(history.times_ms.max(initial=began_ms)),
        ms_per_step=ms_per_step,
        has_ended=has_ended(run, records_endings=records_endings),
        has_children=run.has_children,
        is_empty=not len(times),
        stretch=stretch,
    )


def _may_have_reached(earlier: Fragment, later: Fragment, step: int) -> bool:
    """Beyond its last point, a run may have lost a few rows in the kill, but not those of a whole checkpoint."""
    stretch = earlier.stretch
    assert stretch
    if step < stretch.last + (stretch.interval or stretch.first):
        return True
    if earlier.ms_per_step is None or stretch.last_save(step - 2) > stretch.last:
        return False
    return (step - stretch.last) * earlier.ms_per_step <= min(_UNFLUSHED_MS, later.began_ms - earlier.last_ms)


def _step_or_obstacle(earlier: Fragment, later: Fragment) -> int | str:
    """The step that the later one goes on from, or else why it does not."""
    assert earlier.stretch and later.stretch
    inputs = dict(earlier.inputs)
    if earlier.has_ended:
        return "the earlier one has finished"
    if later.began_ms < earlier.last_ms:
        return "their times overlap"
    if other := [name for name, value in later.inputs if inputs.get(name, value) != value]:
        return f"they differ in {listed(other)}"
    if (step := resume_step(earlier.stretch, later.stretch)) is None:
        return f"its first step, {later.stretch.first:,}, does not follow one at which the earlier one may have saved"
    if why := earlier.names.obstacle(later.names, repeats_resume=step == earlier.stretch.resumed_at):
        return why
    if not _may_have_reached(earlier, later, step):
        return f"the earlier one ends at step {earlier.stretch.last:,}, long before {step:,}"
    if later.has_children:
        return "its child runs would lose their parent"
    return step


class Doubt(NamedTuple):
    """Why a run stays apart from earlier ones that it may belong to."""

    others: str
    why: str


@dataclass(eq=False)
class Job(Generic[Key]):
    whole: Fragment
    keys: list[Key]
    """What the caller knows each fragment by, the oldest first."""
    steps: list[int] = field(default_factory=list)
    """For each fragment but the last, the step that the job went on from."""
    gaps: list[tuple[int, int]] = field(default_factory=list)
    """The first and last step of what a kill has lost."""
    doubt: Doubt | None = None
    follows: "Job[Key] | None" = None
    """For a run without points: the unfinished job that it may turn out to go on from."""

    def extend(self, later: "Job[Key]", step: int, between: Iterable["Job[Key]"] = ()) -> None:
        """`between` are the attempts that died before their first point."""
        stretch = self.whole.stretch
        assert stretch
        if step >= stretch.last + (stretch.interval or stretch.first):
            self.gaps.append((stretch.last + 1, step))
        empty = [key for job in between for key in job.keys]
        self.keys += empty + later.keys
        self.steps += [step] * (1 + len(empty)) + later.steps
        self.gaps += later.gaps
        self.whole = self.whole.followed_by(later.whole, step)


@dataclass
class _Family(Generic[Key]):
    """Takes its runs in the order in which they began."""

    jobs: dict[Job[Key], None] = field(default_factory=dict)
    _unfinished: dict[str | None, dict[Job[Key], None]] = field(default_factory=dict)
    """By home, and all of them under None."""
    _latest: dict[str | None, Job[Key]] = field(default_factory=dict)
    _empty: dict[Job[Key], list[Job[Key]]] = field(default_factory=dict)
    _strays: dict[str | None, int] = field(default_factory=dict)
    """When the last run began that is no fresh start and has joined no job."""

    def add(self, job: Job[Key]) -> None:
        fragment = job.whole
        home = fragment.home if fragment.home in self._latest else None
        if home in self._latest and not (fragment.stretch and fragment.stretch.is_fresh):
            if not fragment.stretch:
                self._set_aside(job, home)
            elif earlier := self._join(job, home):
                self._enter(earlier)
                return
            self._strays[None] = self._strays[fragment.home] = fragment.began_ms
        self.jobs[job] = None
        if fragment.stretch:
            self._enter(job)

    def _enter(self, job: Job[Key]) -> None:
        for home in (None, job.whole.home):
            self._latest[home] = job
            if not job.whole.has_ended:
                self._unfinished.setdefault(home, {})[job] = None

    def _set_aside(self, job: Job[Key], home: str | None) -> None:
        """Only a later fragment can show that a run without a curve was an attempt, and no fresh start."""
        rivals = self._unfinished.get(home, {})
        if not rivals or job.whole.has_ended:
            return
        earlier = next(reversed(rivals))
        why = earlier.whole.names.obstacle(job.whole.names, repeats_resume=True)
        job.doubt = Doubt(earlier.whole.name, why or "it has no training curve to show where it began")
        if why:
            return
        if job.whole.is_empty and not job.whole.has_children and job.whole.began_ms >= earlier.whole.last_ms:
            job.follows = earlier
            if len(rivals) == 1:
                self._empty.setdefault(earlier, []).append(job)

    def _join(self, job: Job[Key], home: str | None) -> Job[Key] | None:
        """The one earlier job that it fits, extended by it."""
        rivals = self._unfinished.get(home) or {self._latest[home]: None}
        if len(rivals) > _MOST_RIVALS:
            job.doubt = Doubt(f"any of {len(rivals):,} earlier runs", "they are too many to tell apart")
            return None
        outcomes = {rival: self._fit(rival, job, home) for rival in rivals}
        fits = {rival: step for rival, step in outcomes.items() if isinstance(step, int)}
        if len(fits) > 1:
            job.doubt = Doubt(listed(rival.whole.name for rival in fits), "it could go on from each of them")
        elif not fits:
            rival, obstacle = outcomes.popitem()
            job.doubt = Doubt(rival.whole.name, str(obstacle))
        else:
            [(earlier, step)] = fits.items()
            for place in (None, earlier.whole.home):
                del self._unfinished[place][earlier]
            between = self._empty.pop(earlier, [])
            for empty in between:
                del self.jobs[empty]
            earlier.extend(job, step, between)
            return earlier
        return None

    def _fit(self, earlier: Job[Key], later: Job[Key], home: str | None) -> int | str:
        step = _step_or_obstacle(earlier.whole, later.whole)
        stretch = earlier.whole.stretch
        assert stretch
        # The checkpoint may be that of a run in between, and then the earlier one's last points are dead.
        if isinstance(step, int) and step > stretch.last and self._strays.get(home, 0) > earlier.whole.last_ms:
            return f"another run lies between them, which may have saved at step {step:,}"
        return step


def jobs_among(units: Iterable[Job[Key]]) -> Iterator[Job[Key]]:
    """Extends some of the units by others. A run is compared only with the unfinished ones that have its params."""
    families: dict[str, _Family[Key]] = {}
    for unit in sorted(units, key=lambda unit: unit.whole.order):
        families.setdefault(unit.whole.family, _Family()).add(unit)
    for family in families.values():
        yield from family.jobs
