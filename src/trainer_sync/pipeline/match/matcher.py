"""Picks, among the held runs that could be a source run's copy, the one that is."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

from ...contract import Held
from ...errors import PermanentError
from ...model import Attempt, Fate, Manifest, Note, Run, digest
from ...model.ledger import CHANGED
from ...model.run import EARLIER_PARAM_TAG
from ...model.written import Written
from ...toolkit.lacking import as_runs, points_lacking
from ...toolkit.overlap import overlap
from ..assemble import SourceRun
from ..assemble.descent import shows_descent
from ..discover import Task
from ..notes import remark, warning
from . import rules
from .catalog import Catalog
from .diff import Diff, compare
from .params import as_text, compare_params
from .rereading import is_other_reading, rewriting
from .revision import Revision, Sides, has_worse_times, is_in_table, is_shown_abandoned, outdated_from, revise
from .rules import Comparison, is_comparable


@dataclass
class Match:
    """How a source run relates to the runs that a destination holds."""

    kind: Literal["new", "same", "behind", "ahead", "diverged", "original"]
    """`behind` and `ahead` describe the held run. With `diverged`, the held run is the one to fork from."""
    held: Held | None = None
    diff: Diff = field(default_factory=Diff)
    stored: Run | None = None
    notes: list[Note] = field(default_factory=list)
    is_followed: bool = True
    """The source is the one that the copy follows."""
    revision: Revision | None = None
    """The points to take back. `kind` describes the copy without them, `diff` and `stored` the copy as it is."""
    outdated_from: int | None = None
    """The source ends with an attempt that the copy has left behind, from this step on."""
    is_heir: bool = False
    """The source is a new folder into which the job was resumed."""

    @property
    def is_snapshot(self) -> bool:
        """Whether the copy follows another source, and this source has nothing to show that it is newer."""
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


class _OtherReading(NamedTuple):
    """A copy that an earlier push made of the same log, and the revision that corrects it."""

    held: Held
    comparison: Comparison
    revision: Revision


@dataclass
class Matcher:
    """Matches the runs of one push, so that no two of them take the same held run. All I/O is handed in."""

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
    read_table: Callable[[Held], Iterable[Attempt]] = lambda _: ()
    improves: bool = False
    """The destination takes points back in place, so exact values and logged times are worth it too."""
    sees_every_folder: bool = False
    """No option chooses among the runs, so a folder that `folders` lacks is gone."""
    fingerprints: dict[str, set[str]] = field(default_factory=dict)
    """Those of each folder's runs, as far as they have been read. It spares reading a tree again for each run."""

    def match(self, run: SourceRun) -> Match:
        """The run's original, else its copy, else the held run to fork from, else `new`."""
        if original := self._original(run):
            return original
        candidates = [
            (held, held.manifest) for held in self.catalog.candidates(run) if held.manifest and self._is_current(held)
        ]
        if newer := [held.id for held, manifest in candidates if manifest.is_newer]:
            raise PermanentError(f"Run {newer[0]} was written by a newer trainer-sync. Upgrade to continue it.")
        match, fork = self._best_copy_and_fork(run, candidates)
        readings = self._other_readings(run, besides=match.held if match else None)
        if match is None:
            if not readings:
                return self._unmatched(run, fork)
            reading = readings.pop(0)
            match = _agreeing(reading.held, reading.comparison, remark("read_otherwise"), reading.revision)
        twins = [held.id for held, _ in candidates if match.held and _are_duplicates(match.held, held)]
        notes = warning("twins", names=twins)
        notes += warning("read_otherwise_in_parts", names=[reading.held.name for reading in readings])
        return replace(match, notes=match.notes + notes)

    def _best_copy_and_fork(
        self, run: SourceRun, candidates: list[tuple[Held, Manifest]]
    ) -> tuple[Match | None, Match]:
        """The likeliest copy among the candidates, if any, and the match that applies if there is none."""
        best = None
        best_rank: tuple[int, ...] = ()
        fork = Match("new")
        for held, manifest in sorted(candidates, key=lambda pair: _rank(run, *pair), reverse=True):
            has_same_options = manifest.options == run.keys
            if self.new and not has_same_options:
                continue
            if best and _rank(run, held, manifest) <= best_rank:
                continue
            match = self._match_one(run, held, manifest)
            if match is None:
                continue
            if match.copy:
                rank = _rank(run, held, manifest, match.revision.diff if match.revision else match.diff)
                if rank > best_rank:
                    best = match
                    best_rank = rank
            elif has_same_options and (not fork.held or match.diff.agreed >= fork.diff.agreed):
                fork = match
        return best, fork

    def superseded(self, run: SourceRun, held: Held) -> Match:
        """Compares the source with an old copy that has made way for a fresh one."""
        assert held.manifest
        comparison = self._compare(run, held, held.manifest)
        return _agreeing(
            held, comparison, revision=self._revision(held, comparison) or self._rewriting(held, comparison)
        )

    def _other_readings(self, run: SourceRun, besides: Held | None) -> list[_OtherReading]:
        """The copies from the same log that have its values under other names or at other steps."""
        if self.new or not run.is_log:
            return []
        readings = []
        for held in sorted(self.catalog.with_origin(run.manifest.origin), key=lambda held: held.name):
            manifest = held.manifest
            if not (manifest and manifest.options == run.keys and self._is_current(held)):
                continue
            if (owner := self.owners.get(held.id)) and owner.position != run.position:
                continue
            if besides and (held.id == besides.id or manifest.version >= 3):  # only a release has split a training up
                continue
            stored = self.read(held)
            comparison = Comparison(run, manifest, compare(run.chosen, stored), stored)
            if revision := self._rewriting(held, comparison):
                readings.append(_OtherReading(held, comparison, revision))
        return readings

    def _rewriting(self, held: Held, comparison: Comparison) -> Revision | None:
        """The revision that rewrites the copy, if the copy is an earlier reading of the same log."""
        run = comparison.run
        manifest = comparison.manifest
        if not (run.is_log and comparison.stored):
            return None
        runs = self.load(run.task) or [run]
        others = [
            log_run.manifest.fingerprint for log_run in runs if log_run.manifest.fingerprint != run.manifest.fingerprint
        ]
        sides = self._sides(held, comparison)
        if manifest.fingerprint in others or not is_other_reading(
            sides, [log_run.under(manifest.options) for log_run in runs]
        ):
            return None
        return rewriting(sides)

    def _is_current(self, held: Held) -> bool:
        """False for a held run that is about to be removed, or has made way for a fresh copy."""
        return held.id not in self.ignored and not (held.manifest and held.manifest.superseded)

    def _match_one(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """Picks the rule by where the held run was pushed from. None if the two runs are unrelated."""
        is_former = run.manifest.origin in manifest.former_origins
        if run.manifest.origin == manifest.origin or (is_former and run.whole.saved_step is not None):
            return self._own(run, held, manifest)
        if manifest.origin in run.manifest.former_origins:
            return self._own(run, held, manifest)
        if manifest.origin in run.earlier_origins:
            return self._from_its_log(run, held, manifest)
        if is_former or not set(manifest.former_origins).isdisjoint(run.earlier_origins):
            if run.whole.saved_step is None:
                return self._from_one_attempt(run, held, manifest)
            # The job's first folder is where it was, and its last one has been moved, or is another than before.
            moved = self._from_elsewhere(run, held, manifest)
            return moved or self._from_one_attempt(run, held, manifest) or self._from_a_relative(run, held, manifest)
        return self._from_elsewhere(run, held, manifest) or self._from_a_relative(run, held, manifest)

    def _compare(self, run: SourceRun, held: Held, manifest: Manifest) -> Comparison:
        """Compares by the manifest's digests where that is enough, and else reads the held run."""
        may_be_revised = manifest.is_retracting or (self.improves and has_worse_times(run.chosen, manifest))
        if self.trust_manifests and not (held.may_be_damaged or may_be_revised):
            comparison = rules.by_digests(run, manifest)
            if comparison:
                return comparison
        stored = self.read(held)
        return Comparison(run, manifest, compare(run.under(manifest.options), stored), stored)

    def _sides(self, held: Held, comparison: Comparison) -> Sides:
        assert comparison.stored
        source = comparison.run.under(comparison.manifest.options)
        return Sides(source, comparison.stored, comparison.manifest, comparison.diff, partial(self.read_table, held))

    def _revision(self, held: Held, comparison: Comparison) -> Revision | None:
        if comparison.stored is None:
            return None
        run = comparison.run
        manifest = comparison.manifest
        return revise(
            self._sides(held, comparison),
            has_new_scores=_is_followed(run, manifest) and run.manifest.ending != manifest.ending,
            is_damaged=bool(comparison.diff.conflicts and manifest.history and _is_surely_its_copy(run, manifest)),
            improves=self.improves,
        )

    def _outdated(self, held: Held, comparison: Comparison) -> Match | None:
        """The match, if the source ends with an attempt that the copy has left behind."""
        if not (comparison.stored and (comparison.diff.conflicts or comparison.diff.retimed)):
            return None
        step = outdated_from(self._sides(held, comparison))
        return None if step is None else Match("ahead", held, comparison.diff, comparison.stored, outdated_from=step)

    def _same_job_or_fork(self, held: Held, comparison: Comparison) -> Match:
        """Matches a held run whose origin says that it may be this job."""
        if outdated := self._outdated(held, comparison):
            return outdated
        if _has_lost_its_beginning(comparison):
            return Match("ahead", held, Diff(), comparison.stored, remark("goes_further"), is_followed=False)
        revision = self._revision(held, comparison)
        if why := rules.why_another_job(comparison.after(revision)):
            return self._fork(held, comparison, why)
        return _agreeing(held, comparison, revision=revision)

    def _own(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """Matches a held run that was pushed from this folder: as the copy, or else as the run to fork from."""
        comparison = self._compare(run, held, manifest)
        owner = self.owners.get(held.id)
        match = self._same_job_or_fork(held, comparison)
        if match.kind == "diverged":
            return match if comparison.diff.agreed or manifest.fingerprint == run.manifest.fingerprint else None
        # The runs of one folder are distinct histories, though they may begin alike.
        taken = owner and owner.task.item.label == run.task.item.label and owner.position != run.position
        return None if taken else match

    def _from_its_log(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """Matches a held run that was pushed from one of this run's logs, before there was a state."""
        owner = self.owners.get(held.id)
        taken = owner and (owner.task.item.label, owner.position) != (run.task.item.label, run.position)
        stored = self.read(held)
        ours = run.under(manifest.options)
        begins_later = len(ours.history) and ours.history.steps[0] > stored.history.steps.min(initial=2**62)
        if begins_later and run.whole.saved_step is None and (match := self._from_one_attempt(run, held, manifest)):
            return match
        if taken or not overlap(ours.history, stored.history, ours.rounded + stored.rounded).agreed:
            return None
        return self._same_job_or_fork(held, Comparison(run, manifest, compare(ours, stored), stored))

    def _from_one_attempt(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """Matches one attempt's log or event file, which has no checkpoint, if the copy has all its points."""
        stored = self.read(held)
        ours = run.under(manifest.options)
        if len(points_lacking([stored, *as_runs(self.read_table(held))], ours.history, ours.rounded).history):
            return None
        dead = points_lacking([stored], ours.history, ours.rounded).history
        outdated = int(dead.steps.min()) if len(dead) else None
        notes = remark("resumed_elsewhere", name=held.name)
        return Match("ahead", held, Diff(), stored, notes, is_followed=False, outdated_from=outdated)

    def _fork(self, held: Held, comparison: Comparison, why: list[Note]) -> Match:
        old = f"{held.name} ({held.id})" if self.catalog.run_id(held) not in (None, held.name) else held.name
        notes = [note.prefixed(f"forked from {old}, ") for note in why]
        return Match("diverged", held, comparison.diff, comparison.stored, notes)

    def _from_elsewhere(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """Matches a held run from another folder, which is this job only if that folder was moved or copied."""
        owner = self.owners.get(held.id)
        if not rules.could_be_copy(run, manifest) or (owner and not self._is_same_job(run, owner)):
            return None
        try:
            if not owner and (renamed := self._after_rename(run, held, manifest)):
                return renamed
            comparison = self._compare(run, held, manifest)
            revision = self._revision(held, comparison)
            # A sibling with the same seed parts from the copy just as a resume does, unless its logs tell.
            if revision and revision.abandoned_from is not None and not self._has_moved(held, comparison):
                return None
            if comparison.diff.conflicts and manifest.history == run.manifest.history and not revision:
                return self._fork(held, comparison, rules.why_another_job(comparison))  # somebody has changed our copy
            if not self._is_copy(held, comparison.after(revision)):
                return None
            if not owner:
                owner = self._original_owner(held, manifest)
                if owner and not self._is_same_job(run, owner):
                    return None
        except PermanentError:  # another run's damage is no reason to fail this one
            return None
        return self._moved_or_copied(held, comparison, revision, owner)

    def _is_copy(self, held: Held, comparison: Comparison) -> bool:
        """Whether a held run from another folder is this job."""
        if rules.is_copy(comparison):
            return not _has_other_params(comparison)
        is_possible = held.id not in self.owners and rules.is_uncontradicted(comparison)
        return is_possible and self._is_short_copy(comparison.run, held, comparison.manifest)

    def _is_short_copy(self, run: SourceRun, held: Held, manifest: Manifest) -> bool:
        """Whether something else proves that a held run of only a few rows is this job, from before a move."""
        source = run.under(manifest.options)
        stored = self.read(held)
        comparison = Comparison(run, manifest, compare(source, stored), stored)
        if not comparison.diff.agreed:
            return False
        if rules.has_the_same_times(source, stored):
            return True
        has_other_times = source.has_logged_times and stored.has_logged_times
        if has_other_times or not (self._was_renamed(run, manifest) and rules.continues_exactly(comparison)):
            return False
        return not self._has_a_sibling(run, held, stored)

    def _has_a_sibling(self, run: SourceRun, held: Held, stored: Run) -> bool:
        """Whether a third run, held or among the sources, begins like the held one too, as in a sweep with one seed."""
        fingerprint = run.manifest.fingerprint
        for other in self.catalog.with_fingerprint(fingerprint):
            if other.id != held.id and self._is_current(other) and not compare(self.read(other), stored).conflicts:
                return True
        for origin, task in self.folders.items():
            # A folder may have been used again since it got its copy, so none is passed over.
            if origin == run.manifest.origin or fingerprint not in self.fingerprints.get(origin, {fingerprint}):
                continue
            runs = self.load(task)
            if runs is None:
                return True
            self.fingerprints[origin] = {sibling.manifest.fingerprint for sibling in runs}
            alike = (sibling for sibling in runs if sibling.manifest.fingerprint == fingerprint)
            if any(not compare(sibling.chosen, stored).conflicts for sibling in alike):
                return True
        return False

    def _moved_or_copied(
        self, held: Held, comparison: Comparison, revision: Revision | None, owner: Owner | None
    ) -> Match:
        """The match with a copy that was pushed from another folder of the same job. `owner` is that folder's run."""
        run = comparison.run
        if owner and owner.manifest.history == run.manifest.history:
            return _agreeing(held, comparison, remark("same_history", other=owner.task.item.label), revision)
        match = _agreeing(held, comparison, warning("from_elsewhere", name=held.name), revision)
        if not owner and self._was_renamed(run, comparison.manifest):
            return replace(match, is_followed=True)
        return match

    def _after_rename(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """A renamed folder that its id, or all its points and params, prove to be this job is judged as its own."""
        is_proven = run.whole.id or (manifest.history, manifest.params) == (run.manifest.history, run.manifest.params)
        if not (is_proven and manifest.records and self._was_renamed(run, manifest)):
            return None
        match = self._same_job_or_fork(held, self._compare(run, held, manifest.replace(origin=run.manifest.origin)))
        if not (match.copy and match.diff.agreed):
            return None
        return replace(match, notes=match.notes + warning("from_elsewhere", name=held.name))

    def _was_renamed(self, run: SourceRun, manifest: Manifest) -> bool:
        """Whether the copy's own folder has gone from the tree that this run lies in. A backup leaves that there."""
        is_same_tree = manifest.listed_in == digest(run.task.address)
        return self.sees_every_folder and is_same_tree and manifest.origin not in self.folders

    def _has_moved(self, held: Held, comparison: Comparison) -> bool:
        """Whether the job's folder was moved between two attempts. One that is still among the sources has not."""
        is_claimed = held.id in self.owners or comparison.manifest.origin in self.folders
        sides = self._sides(held, comparison)
        return not is_claimed and is_shown_abandoned(sides) and outdated_from(sides) is None

    def _from_a_relative(self, run: SourceRun, held: Held, manifest: Manifest) -> Match | None:
        """Matches a held run from a folder that this one was resumed out of or into. A branch forks."""
        if not (shows_descent(run.manifest, manifest) or shows_descent(manifest, run.manifest)):
            return None
        try:
            stored = self.read(held)
        except PermanentError:  # another run's damage is no reason to fail this one
            return None
        comparison = Comparison(run, manifest, compare(run.under(manifest.options), stored), stored)
        # A backup of the folder has its `output_dir`. A branch that has not saved yet is only older.
        outdated = self._outdated(held, comparison)
        if outdated and outdated.outdated_from is not None:
            is_backup = manifest.output_dir is not None and manifest.output_dir == run.manifest.output_dir
            if is_backup or is_in_table(self._sides(held, comparison), outdated.outdated_from):
                return outdated
        # Where both folders are among the sources, it has been decided from their files that they are two runs.
        is_free = held.id not in self.owners and manifest.origin not in self.folders
        if is_free and rules.is_ancestor(comparison):
            return outdated or _agreeing(held, comparison, remark("resumed_elsewhere", name=held.name))
        if is_free and rules.is_catching_up(comparison):
            return _agreeing(held, comparison, remark("resumed_from_elsewhere", name=held.name))
        revision = self._revision(held, comparison)
        if is_free and rules.is_heir(comparison.after(revision), abandons=bool(revision and revision.abandoned)):
            match = _agreeing(held, comparison, remark("resumed_from_elsewhere", name=held.name), revision)
            return replace(match, is_heir=True)
        return self._branch(held, comparison)

    def _branch(self, held: Held, comparison: Comparison) -> Match | None:
        """A fork from the held run, if the source begins like that run and then parts from it."""
        diff = comparison.diff
        parting_steps = diff.conflicts or diff.behind
        if not (diff.agreed and parting_steps):
            return None
        return self._fork(held, comparison, warning("branched", step=min(parting_steps.values())))

    def _original_owner(self, held: Held, manifest: Manifest) -> Owner | None:
        """The source run in the folder that the copy was pushed from, if that still holds this job."""
        folder = self.folders.get(manifest.origin)
        runs = self.load(folder) if folder else []
        if runs is None:
            raise PermanentError("The run's own folder cannot be read just now, and still owns it.")
        for run in runs:
            is_candidate = held in self.catalog.candidates(run)
            if is_candidate and self._same_job_or_fork(held, self._compare(run, held, manifest)).copy:
                return Owner.of(run)
        return None

    def _is_same_job(self, run: SourceRun, owner: Owner) -> bool:
        """Whether two folders surely hold one job. Unfinished jobs that merely agree so far are kept apart."""
        ours = run.manifest
        theirs = owner.manifest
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
        held = self.catalog.original(run.manifest.fingerprint)
        copied = run.whole.manifest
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
        """The names of the held runs with exactly this run's curves."""
        for held in self.catalog.with_fingerprint(run.manifest.fingerprint):
            same_points = run.manifest.records and held.manifest and held.manifest.history == run.manifest.history
            if same_points and self._is_current(held) and not self.new:
                yield held.name

    def _too_short(self, run: SourceRun) -> Iterator[str]:
        """The names of the held runs that this one goes on from, and that may be this job from before a move."""
        for held in self.catalog.with_fingerprint(run.manifest.fingerprint):
            copy = held.manifest
            if not copy or copy.origin in self.folders or held.id in self.owners or not self._is_current(held):
                continue
            is_short = 0 < copy.records < min(run.manifest.records, rules.RECORDS_THAT_PROVE_IDENTITY)
            is_unfinished = copy.status != "finished" or not copy.trainer  # only a Trainer's run shows its end
            if is_short and is_unfinished and rules.could_be_copy(run, copy) and rules.begins_with(run, copy):
                yield held.name

    def _unmatched(self, run: SourceRun, fork: Match) -> Match:
        """The match of a run without a copy, with notes on the held runs that look like one."""
        damaged = list(self.catalog.damaged.values())
        if problem := next((held.problem for held in damaged if held.name == run.whole.name), None):
            raise PermanentError(problem)
        notes = warning("damaged_neighbours", names=[held.id for held in damaged])
        if fork.held:
            return replace(fork, notes=fork.notes + notes)
        notes += remark("live_namesake", any(held.name == run.whole.name for held in list(self.catalog.live.values())))
        earlier = [held.name for held in self.catalog.with_origin(run.manifest.origin) if self._is_current(held)]
        notes += warning("lookalike", names=[name for name in self._lookalikes(run) if name not in earlier])
        notes += warning("too_short", names=[] if self.new else list(self._too_short(run)))
        return Match("new", notes=notes + remark("same_folder", names=earlier))


def refuse_changed_source(run: SourceRun) -> None:
    """Raises if the run has content that fails its own hash, and that reading could not leave out."""
    for loss in run.losses:
        # Another program may have written a part again, with the same points.
        if loss.cause == CHANGED and not (loss.kind == "points" and rules.has_its_stored_points(run)):
            raise PermanentError(f"The source is damaged, so this run is not pushed: {loss.name}.")


def refuse_incomplete_source(run: SourceRun, match: Match, *, replaces: bool) -> None:
    """One of our copies that has lost a part can be saved to a new run. It must not fork, revise or replace one."""
    if not run.whole.manifest:
        return
    lost = {loss.kind: loss.name for loss in run.losses if loss.fate is Fate.LOST}
    if rules.has_its_stored_points(run):
        lost.pop("points", None)
    if "points" in lost and _changes_curves(run, match):
        raise PermanentError(
            f"The source is damaged, so the run in the destination is left as it is: {lost['points']}. "
            "Restore the source, or push what is left of it to another --project or destination."
        )
    for kind in ("points", "params", "tags"):
        if replaces and kind in lost:
            raise PermanentError(f"The source is damaged, so it replaces nothing: {lost[kind]}.")


def _changes_curves(run: SourceRun, match: Match) -> bool:
    """Whether the push would fork, revise or extend a held run, other than an interrupted copy of this very source."""
    if match.kind == "diverged" or match.revision:
        return True
    held = match.held.manifest if match.held else None
    return bool(match.diff.absent and held and held.history != run.manifest.history)


def _rank(run: SourceRun, held: Held, manifest: Manifest, diff: Diff | None = None) -> tuple[int, ...]:
    """Higher for a likelier copy. Without a diff it is an upper bound, so lower candidates need not be read."""
    ours = run.manifest
    if diff:
        agreed_records = diff.agreed
    elif manifest.history and not (manifest.writing or held.may_be_damaged):
        agreed_records = min(ours.records, manifest.records)
    else:
        agreed_records = ours.records
    return (
        manifest.options == ours.options,
        manifest.origin == ours.origin,
        not (manifest.lengths and ours.lengths) or manifest.lengths[-1] == ours.lengths[-1],
        agreed_records,
        manifest.history == ours.history,
        not manifest.writing,
    )


def _agreeing(
    held: Held, comparison: Comparison, notes: list[Note] | None = None, revision: Revision | None = None
) -> Match:
    """The match with a held run that is known to be this job's copy."""
    diff = comparison.after(revision).diff
    run = comparison.run
    manifest = comparison.manifest
    # A metric that somebody has added to the copy does not make the source an older one.
    is_ahead = bool(diff.ahead) and (
        manifest.records > run.manifest.records
        or not diff.ahead.keys().isdisjoint(run.under(manifest.options).history.series)
    )
    kind: Literal["ahead", "behind", "same"]
    notes = list(notes or [])
    if is_ahead:
        kind = "ahead"
        notes += remark("goes_further")
    else:
        kind = "behind" if diff.behind else "same"
        notes += remark("old_ending", len(diff.old_ending))
    notes += remark("superseded", diff.superseded)
    notes += remark("retimed", sum(diff.retimed.values()), names=list(diff.retimed))
    return Match(kind, held, comparison.diff, comparison.stored, notes, _is_followed(run, manifest), revision)


def _is_surely_its_copy(run: SourceRun, held: Manifest) -> bool:
    """Whether the digests or a tracker's id prove it. A tracker's run may gain a point between earlier ones."""
    has_its_id = bool(run.task.item.lasting_id) and not run.whole.manifest and held.origin == run.manifest.origin
    return has_its_id or rules.begins_with(run, held)


def _has_lost_its_beginning(comparison: Comparison) -> bool:
    """Whether a tracker's run is now just the end of its copy, as when the folder of a first attempt is deleted."""
    ours = comparison.run.under(comparison.manifest.options)
    if not (ours.id and comparison.stored and comparison.diff.conflicts and len(ours.history)):
        return False
    begins_later = ours.history.steps[0] > comparison.stored.history.steps.min()
    return bool(begins_later) and not len(points_lacking([comparison.stored], ours.history, ours.rounded).history)


def _is_followed(run: SourceRun, held: Manifest) -> bool:
    """Whether this source is the one that the copy follows."""
    if run.store is not None:
        # Before version 3 no copy said. A copy that is made from a folder follows no archive of it.
        return held.follows == run.store or held.version < 3 or (held.follows is None and not run.whole.manifest)
    return held.origin == run.manifest.origin or held.origin in run.earlier_origins


def _has_other_params(comparison: Comparison) -> bool:
    """Whether a folder with just the copy's points has a param that the copy's own source never had."""
    if not comparison.stored or comparison.diff.behind or comparison.diff.ahead or comparison.run.store is not None:
        return False
    params = comparison.run.whole.params
    written = Written(comparison.manifest.written_params)
    return any(
        is_comparable(name, params[name], comparison.stored.params.get(name))
        and not (written.has(name, params[name]) or written.has(name, as_text(name, params[name])))
        and not (name in comparison.manifest.kept_params or EARLIER_PARAM_TAG + name in comparison.stored.tags)
        for name in compare_params(params, comparison.stored.params)[1]
        if name in comparison.stored.params
    )


def _are_duplicates(one: Held, other: Held) -> bool:
    ours = one.manifest
    theirs = other.manifest
    if one.id == other.id or not (ours and theirs and ours.history):
        return False
    return all(getattr(ours, name) == getattr(theirs, name) for name in ("key", "history", "params", "lengths"))
