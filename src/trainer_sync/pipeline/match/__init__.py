"""Stage 4: finds the held run that is this job, if any, and what it lacks. It reads the destination."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from ...contract import Held
from ...errors import PermanentError
from ...model import Manifest, Note, Run
from ...model.run import EARLIER_PARAM_TAG
from ...model.written import Written
from ...toolkit.overlap import overlap
from ..assemble import SourceRun
from ..discover import Task
from ..notes import remark, warning
from . import rules
from .catalog import Catalog
from .diff import Diff, compare
from .params import as_text, compare_params
from .rules import Comparison, is_comparable


@dataclass
class Match:
    kind: Literal["new", "same", "behind", "ahead", "diverged", "original"]
    """`behind` and `ahead` are said of the held run. For `diverged` it is the one to fork from."""
    held: Held | None = None
    diff: Diff = field(default_factory=Diff)
    stored: Run | None = None
    notes: list[Note] = field(default_factory=list)
    is_followed: bool = True
    """The source is the one that the copy follows."""

    @property
    def is_snapshot(self) -> bool:
        """It is another source, and has nothing to show that it is newer."""
        return self.kind == "same" and not (self.is_followed or self.diff.absent or self.diff.scores)

    @property
    def copy(self) -> Held | None:
        """Our copy of the source run."""
        return self.held if self.kind in ("same", "behind", "ahead") else None


class Owner(NamedTuple):
    """The source run that a held run belongs to in this push. The run itself is not kept, to bound memory."""

    task: Task
    position: int
    manifest: Manifest

    @classmethod
    def of(cls, run: SourceRun) -> "Owner":
        return cls(run.task, run.position, run.manifest)


@dataclass
class Matcher:
    """Decides for all runs of a push together, by who owns which held run. Its I/O is handed in."""

    catalog: Catalog
    owners: dict[str, Owner]
    read: Callable[[Held], Run]
    load: Callable[[Task], list[SourceRun] | None]
    folders: dict[str, Task]
    """Every folder among the sources, by origin, whether or not it has had its turn."""
    new: bool = False
    """`--new`: a copy with other key options is no match."""
    trust_manifests: bool = True
    ignored: Collection[str] = ()
    have_other_files: Callable[[SourceRun, SourceRun], bool] | None = None
    """If files or assets are carried: whether two runs have one of the same name with other contents."""

    def match(self, run: SourceRun) -> Match:
        if original := self._original(run):
            return original
        candidates = [
            (held, held.manifest)
            for held in self.catalog.candidates(run)
            if held.manifest and held.id not in self.ignored
        ]
        if newer := [held.id for held, manifest in candidates if manifest.is_newer]:
            raise PermanentError(f"Run {newer[0]} was written by a newer trainer-sync. Upgrade to continue it.")
        best: tuple[tuple[int, ...], Match] | None = None
        fork = Match("new")
        for held, manifest in sorted(candidates, key=lambda pair: _rank(run, *pair), reverse=True):
            if (self.new and manifest.options != run.keys) or (best and _rank(run, held, manifest) <= best[0]):
                continue
            if manifest.origin == run.manifest.origin:
                found = self._own(run, held, manifest)
            elif manifest.origin in run.earlier_origins:
                found = self._from_its_log(run, held, manifest)
            else:
                found = self._from_elsewhere(run, held, manifest)
            if found and found.copy:
                rank = _rank(run, held, manifest, found.diff)
                best = best if best and rank <= best[0] else (rank, found)
            elif found and manifest.options == run.keys and (not fork.held or found.diff.agreed >= fork.diff.agreed):
                fork = found
        if best is None:
            return self._unmatched(run, fork)
        twins = [held.id for held, _ in candidates if best[1].held and _are_duplicates(best[1].held, held)]
        return replace(best[1], notes=best[1].notes + warning("twins", names=twins))

    def _compare(self, run: SourceRun, held: Held, manifest: Manifest) -> Comparison:
        if self.trust_manifests and not held.doubtful and (found := rules.by_digests(run, manifest)):
            return found
        stored = self.read(held)
        return Comparison(run, manifest, compare(run.under(manifest.options), stored), stored)

    def _own(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """A run that was pushed from this folder: its copy, or else the one to fork from."""
        found, owner = self._compare(run, held, manifest), self.owners.get(held.id)
        if why := rules.why_another_job(found):
            related = found.diff.agreed or manifest.fingerprint == run.manifest.fingerprint
            return self._fork(held, found, why) if related else None
        # The runs of one folder are distinct histories, though they may begin alike.
        taken = owner and owner.task.item.label == run.task.item.label and owner.position != run.position
        return None if taken else _agreeing(held, found)

    def _from_its_log(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """A run that was pushed from one of this run's logs, before there was a state."""
        owner = self.owners.get(held.id)
        taken = owner and (owner.task.item.label, owner.position) != (run.task.item.label, run.position)
        stored, ours = self.read(held), run.under(manifest.options)
        if taken or not overlap(ours.history, stored.history, ours.rounded + stored.rounded).agreed:
            return None
        found = Comparison(run, manifest, compare(ours, stored), stored)
        if why := rules.why_another_job(found):
            return self._fork(held, found, why)
        return _agreeing(held, found)

    def _fork(self, held: Held, found: Comparison, why: list[Note]) -> Match:
        old = f"{held.name} ({held.id})" if self.catalog.run_id(held) not in (None, held.name) else held.name
        notes = [note.prefixed(f"forked from {old}, ") for note in why]
        return Match("diverged", held, found.diff, found.stored, notes)

    def _from_elsewhere(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """A run from another folder, which is this one only if that folder was moved or copied."""
        owner = self.owners.get(held.id)
        if not rules.could_be_copy(run, manifest) or (owner and not self._is_same_job(run, owner)):
            return None
        try:
            found = self._compare(run, held, manifest)
            if found.diff.conflicts and manifest.history == run.manifest.history:  # somebody has changed our copy
                return self._fork(held, found, rules.why_another_job(found))
            if not rules.is_copy(found) or _has_other_params(found):
                return None
            if not owner and (owner := self._original_owner(held, manifest)) and not self._is_same_job(run, owner):
                return None
        except PermanentError:  # another run's damage is no reason to fail this one
            return None
        if owner and owner.manifest.history == run.manifest.history:
            return _agreeing(held, found, remark("same_history", other=owner.task.item.label))
        return _agreeing(held, found, warning("from_elsewhere", name=held.name))

    def _original_owner(self, held: Held, manifest: Manifest) -> Owner | None:
        """The run in the folder that it was pushed from, if that is among the sources and still holds this job."""
        folder = self.folders.get(manifest.origin)
        runs = self.load(folder) if folder else []
        if runs is None:
            raise PermanentError("The run's own folder cannot be read just now, and still owns it.")
        for run in runs:
            if held in self.catalog.candidates(run) and not rules.why_another_job(self._compare(run, held, manifest)):
                return Owner.of(run)
        return None

    def _is_same_job(self, run: SourceRun, owner: Owner) -> bool:
        """Whether two folders surely hold one job. Unfinished jobs that merely agree so far are kept apart."""
        ours, theirs = run.manifest, owner.manifest
        if not rules.could_be_copy(run, theirs):
            return False
        is_equal = (ours.history, ours.ending) == (theirs.history, theirs.ending)
        if is_equal and ours.params == theirs.params and not self.have_other_files:
            return True
        if ours.history != theirs.history and not (ours.output_dir and theirs.output_dir):
            return False
        if not (others := (self.load(owner.task) or [])[owner.position :]):
            return False
        other = others[0].whole
        if is_equal:  # one copy could not follow two folders that disagree
            has_other_files = self.have_other_files and self.have_other_files(run, others[0])
            return not (has_other_files or compare_params(run.whole.params, other.params)[1])
        return rules.is_copy(Comparison(run, theirs, compare(run.whole, other), other))

    def _original(self, run: SourceRun) -> Match | None:
        """The run that the source is a copy of, if the destination is where it came from."""
        held, copied = self.catalog.original(run.manifest.fingerprint), run.whole.manifest
        if held is None:
            return None
        grown = copied and (copied.history, copied.ending) != (run.manifest.history, run.manifest.ending)
        if held.name == run.whole.name and self.trust_manifests and not grown:
            return Match("original", held)
        stored = self.read(held)
        diff = compare(run.chosen, stored)
        # People choose their own W&B ids, so the same id under another name may be another run.
        alike = not diff.conflicts and (diff.agreed or not (diff.behind or diff.ahead))
        return Match("original", held, diff, stored) if held.name == run.whole.name or alike else None

    def _lookalikes(self, run: SourceRun) -> Iterator[str]:
        for held in self.catalog.with_fingerprint(run.manifest.fingerprint):
            same_points = run.manifest.records and held.manifest and held.manifest.history == run.manifest.history
            if same_points and held.id not in self.ignored and not self.new:
                yield held.name

    def _unmatched(self, run: SourceRun, fork: Match) -> Match:
        damaged = list(self.catalog.damaged.values())
        if problem := next((held.problem for held in damaged if held.name == run.whole.name), None):
            raise PermanentError(problem)
        notes = warning("damaged_neighbours", names=[held.id for held in damaged])
        if fork.held:
            return replace(fork, notes=fork.notes + notes)
        notes += remark("live_namesake", any(held.name == run.whole.name for held in list(self.catalog.live.values())))
        earlier = [held.name for held in self.catalog.with_origin(run.manifest.origin) if held.id not in self.ignored]
        notes += warning("lookalike", names=[name for name in self._lookalikes(run) if name not in earlier])
        return Match("new", notes=notes + remark("same_folder", names=earlier))


def _rank(run: SourceRun, held: Held, manifest: Manifest, diff: Diff | None = None) -> tuple[int, ...]:
    """Higher for a likelier copy. Without a diff it is an upper bound, so lower candidates need not be read."""
    ours = run.manifest
    proven = manifest.history and not (manifest.writing or held.doubtful)
    return (
        manifest.options == ours.options,
        manifest.origin == ours.origin,
        not (manifest.lengths and ours.lengths) or manifest.lengths[-1] == ours.lengths[-1],
        diff.agreed if diff else min(ours.records, manifest.records) if proven else ours.records,
        manifest.history == ours.history,
        not manifest.writing,
    )


def _agreeing(held: Held, found: Comparison, notes: list[Note] | None = None) -> Match:
    diff, run, manifest = found.diff, found.run, found.manifest
    # A metric that somebody has added to the copy does not make the source an older one.
    is_ahead = bool(diff.ahead) and (
        manifest.records > run.manifest.records
        or not diff.ahead.keys().isdisjoint(run.under(manifest.options).history.series)
    )
    said = remark("goes_further") if is_ahead else remark("old_ending", len(diff.old_ending))
    said += remark("superseded", diff.superseded) + remark("retimed", sum(diff.retimed.values()), names=[*diff.retimed])
    kind: Literal["ahead", "behind", "same"] = "ahead" if is_ahead else "behind" if diff.behind else "same"
    return Match(kind, held, diff, found.stored, (notes or []) + said, _is_followed(run, manifest))


def _is_followed(run: SourceRun, held: Manifest) -> bool:
    if run.store is not None:
        # Before version 3 no copy said. A copy that is made from a folder follows no archive of it.
        return held.follows == run.store or held.version < 3 or (held.follows is None and not run.whole.manifest)
    return held.origin == run.manifest.origin or held.origin in run.earlier_origins


def _has_other_params(found: Comparison) -> bool:
    """Whether a folder with just the copy's points has a param that the copy's own source never had."""
    if not found.stored or found.diff.behind or found.diff.ahead or found.run.store is not None:
        return False
    params, written = found.run.whole.params, Written(found.manifest.written_params)
    return any(
        is_comparable(name, params[name], found.stored.params.get(name))
        and not (written.has(name, params[name]) or written.has(name, as_text(name, params[name])))
        and not (name in found.manifest.kept_params or EARLIER_PARAM_TAG + name in found.stored.tags)
        for name in compare_params(params, found.stored.params)[1]
        if name in found.stored.params
    )


def _are_duplicates(one: Held, other: Held) -> bool:
    ours, theirs = one.manifest, other.manifest
    if one.id == other.id or not (ours and theirs and ours.history):
        return False
    return all(getattr(ours, name) == getattr(theirs, name) for name in ("key", "history", "params", "lengths"))
