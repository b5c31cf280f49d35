"""With `--join`, the runs that one job has left make one task, which is the last one's."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, runtime_checkable

from ...contract import Item, Source
from ...model import Entry, Fate, Note, Run, listed
from ...options import Options
from ..assemble.jobs import Fragment, Job, fragment_of, jobs_among
from ..discover import Earlier, Task, matches
from ..discover.locations import Sources
from ..read import read
from .folders import may_be_fragment


@runtime_checkable
class Splits(Protocol):
    """A source that reads several attempts as one run, as TensorBoard does with the event files of a folder."""

    def attempts(self, item: Item) -> list[Item]:
        """An item for each, the oldest first, if there are several. The last one has the files."""


class _Piece(NamedTuple):
    """Where a fragment comes from. `name` and `origin` are its run's, which a listing may not know."""

    at: int
    """Its position among the tasks."""
    item: Item
    name: str
    origin: str


class _Reading(NamedTuple):
    version: object
    fragments: list[Fragment]
    attempts: list[Item]
    """One for each fragment, if the item is split."""
    doubt: str | None = None


def summarised(run: Run, task: Task, source: Source) -> Fragment:
    return fragment_of(run, task.address, records_endings=source.has_projects)


@dataclass
class FragmentJoiner:
    """Reads each run once more than a plain push does, and in a watch only the runs that have changed."""

    sources: Sources
    options: Options
    _readings: dict[tuple[str, str], _Reading] = field(default_factory=dict)

    def join(self, tasks: list[Task]) -> list[Task]:
        """The tasks without the earlier fragments. `--run` and `--match` choose a job by any of its fragments."""
        kept = dict(enumerate(tasks))
        jobs = list(jobs_among(self._units(tasks, kept)))
        for job in jobs:
            own = {}
            for piece in job.keys:
                if piece.at in kept:
                    own[piece.at] = kept.pop(piece.at)
            kept[job.keys[0].at] = self._as_task(job, own)
        if self.options.watch:
            _hold_back_empty(jobs, kept)
        return self._chosen([kept[at] for at in sorted(kept)])

    def _units(self, tasks: list[Task], kept: dict[int, Task]) -> Iterator[Job[_Piece]]:
        before = self._readings
        self._readings = {}
        for at, task in enumerate(tasks):
            if task.error or not may_be_fragment(task, self.sources[task.source]):
                continue
            key = task.source, task.item.label
            reading = before.get(key)
            if not reading or task.item.version is None or reading.version != task.item.version:
                # A run that cannot be read just now must not make the rest of its job a run of its own.
                reading = self._read(task) or reading
            if not reading:
                continue
            self._readings[key] = reading
            if reading.doubt:
                kept[at] = replace(task, notes=(*task.notes, *Note.warning("fragments_apart", reading.doubt)))
            if reading.fragments:
                [unit] = _jobs_in(reading, at, task.item)
                yield unit

    def _read(self, task: Task) -> _Reading | None:
        source = self.sources[task.source]
        version = task.item.version
        try:
            attempts = source.attempts(task.item) if isinstance(source, Splits) else []
            runs_by_attempt = [read(source, item, self.options.timeout) for item in attempts or [task.item]]
        except Exception:  # it fails again when its own turn comes, and is reported then
            return None
        if any(len(runs) != 1 or runs[0].evidence for runs in runs_by_attempt):
            return _Reading(version, [], [])
        reading = _Reading(version, [summarised(run, task, source) for [run] in runs_by_attempt], attempts)
        if len(jobs := _jobs_in(reading, 0, task.item)) == 1:
            return reading
        why = next((job.doubt.why for job in jobs if job.doubt), "it begins afresh or has other params")
        return _Reading(version, [], [], f"its event files are not joined, so its steps go back: of a later one, {why}")

    def _as_task(self, job: Job[_Piece], own: dict[int, Task]) -> Task:
        """The job goes by its first fragment's label, so that a watch reports it once."""
        *earlier, last = job.keys
        task = own[last.at]
        if job.doubt:
            text = f"not joined to {job.doubt.others}, although the params agree: {job.doubt.why}"
            task = replace(task, notes=(*task.notes, *Note.warning("fragments_apart", text)))
        if not earlier:
            return task
        names = [name for piece in job.keys for name in (piece.name, piece.item.name)]
        for at, other in own.items():
            if at != last.at:
                task = task.answering_for(other)
        versions = tuple(other.item.version for other in own.values())
        item = replace(
            last.item,
            name=next((name for name in names if matches(name, self.options.match)), earlier[0].item.name),
            label=earlier[0].item.label,
            version=None if None in versions else versions,
        )
        attempts = (
            Earlier(replace(own[piece.at], item=piece.item), step)
            for piece, step in zip(earlier, job.steps, strict=True)
        )
        parts = tuple(piece.origin for piece in job.keys if piece.origin != earlier[0].origin)
        notes = (*task.notes, *_gap_notes(job.gaps))
        return replace(task, item=item, earlier=tuple(attempts), parts=parts, notes=notes)

    def _chosen(self, tasks: list[Task]) -> list[Task]:
        """What the listing has attached to the others goes to the first chosen task of their location."""
        chosen: list[Task] = []
        others: dict[str, list[Task]] = {}
        for task in tasks:
            if task.error or self._is_chosen(task):
                chosen.append(task)
            else:
                others.setdefault(task.location, []).append(task)
        for at, task in enumerate(chosen):
            if left_out := others.pop(task.location, None):
                chosen[at] = _answering_for_unchosen(task, left_out, self.options)
        return chosen

    def _is_chosen(self, task: Task) -> bool:
        items = [task.item, *(earlier.task.item for earlier in task.earlier)]
        options = self.options
        if options.run and not any(item.id in options.run for item in items):
            return False
        return not (options.match and task.item.named) or matches(task.item.name, options.match)


def _jobs_in(reading: _Reading, at: int, item: Item) -> list[Job[_Piece]]:
    items = [replace(item, key=attempt.key) for attempt in reading.attempts] or [item]
    pairs = zip(reading.fragments, items, strict=True)
    jobs = list(jobs_among(Job(fragment, [_Piece(at, own, fragment.name, fragment.origin)]) for fragment, own in pairs))
    job, *others = jobs
    if not (job.whole.stretch and all(other.follows is job for other in others)):
        return jobs
    # In the job's own folder an attempt without a curve cannot wait apart. Its step 0 must stay off the curve.
    for other in others:
        job.keys += other.keys
        job.steps.append(job.whole.stretch.last)
    return [job]


def _gap_notes(gaps: list[tuple[int, int]]) -> list[Note]:
    spans = listed(f"{first:,} to {last:,}" for first, last in gaps)
    text = f"no fragment has the points of steps {spans}: the job was killed before its logger had written them"
    return Note.warning("fragments_gap", text, len(gaps))


def _hold_back_empty(jobs: list[Job[_Piece]], kept: dict[int, Task]) -> None:
    """An attempt opens its run before its first point. A copy that was made then would be left over."""
    for job in jobs:
        if job.follows:
            waiting = kept.pop(job.keys[0].at)
            at = job.follows.keys[0].at
            text = f"{waiting.item.label} may be its next attempt, and is left out until it has a point"
            notes = [note for note in waiting.notes if note.kind != "fragments_apart"]
            notes += Note.remark("fragment_waits", text)
            kept[at] = kept[at].answering_for(replace(waiting, notes=tuple(notes)))


def _answering_for_unchosen(task: Task, others: list[Task], options: Options) -> Task:
    for other in others:
        if not (other.notes or other.store_entries):
            continue
        notes = tuple(note for note in other.notes if not note.kind.startswith("fragment"))
        task = task.answering_for(replace(other, notes=notes))
    if options.watch or not options.lists_everything:
        return task
    names = listed(other.item.name for other in others)
    entry = Entry("other runs", names, "the options do not choose them", len(others), Fate.NOT_CHOSEN)
    return replace(task, store_entries=(*task.store_entries, entry))
