"""A `Plan`, and how one is made from a source run and its match."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...contract import Held, Limits
from ...errors import PermanentError
from ...model import Asset, Entry, History, Ints, Manifest, Note, Outcome, Run, Stamp
from ...model.manifest import VERSION
from ..assemble import SourceRun
from ..match import Match
from ..match.contents import Changes
from ..match.diff import Diff
from ..notes import remark, warning
from . import labels, params
from .fitting import fitted_project_tags, label_notes
from .manifest import for_held_run, for_new_run, for_older_source, merged_roundings
from .names import metric_names, plain_names, wanted_name
from .points import forced_changes, to_send
from .retraction import Retraction, plan_retraction, revised
from .times import NOTICEABLE_MS, in_order, schedule, without_lost_times


@dataclass
class Plan:
    """A write to one of our copies."""

    outcome: Outcome
    held: Held | None
    """The run to write to; None makes a new one."""
    run: Run
    """Under its stored names, with only the params, labels and scores that are to be sent."""
    manifest: Manifest
    """The manifest as it is during the write."""
    writes: bool = True
    new: History = field(default_factory=History)
    contents: Changes = field(default_factory=Changes)
    notes: list[Note] = field(default_factory=list)
    skipped: int = 0
    """How many of the source's rows `run` lacks, all before the new ones."""
    when_written: dict[str, Any] = field(default_factory=dict)
    """The manifest's fields that become true only once the write has ended."""
    retraction: Retraction | None = None
    table: Asset | None = None
    """The table of abandoned points. It arrives before any point is taken back."""
    new_name: str | None = None
    stamp: Stamp | None = None
    """The source's stamp, which the copy gets once all has arrived."""

    @property
    def points(self) -> int:
        return self.new.points + len(self.run.scores)

    @cached_property
    def sizes(self) -> dict[str, dict[str, int]]:
        """The `count` and `bytes` to send, by kind."""
        sizes: dict[str, dict[str, int]] = {}
        for asset in sorted(self.contents.send, key=lambda asset: asset.kind != "files"):
            if not asset.is_own_file:
                size = sizes.setdefault(asset.kind, {"count": 0, "bytes": 0})
                size["count"] += 1
                size["bytes"] += asset.size
        return sizes

    @cached_property
    def bytes(self) -> int:
        return sum(size["bytes"] for size in self.sizes.values())

    def without(self, assets: Collection[Asset]) -> "Plan":
        """The plan without these assets, which have turned out to be held back."""
        if not assets:
            return self
        unsent = {asset.identity for asset in assets}
        contents = Changes([asset for asset in self.contents.send if asset.identity not in unsent])
        notes = [note for note in self.notes if note.kind not in ("files", "assets")]
        return replace(self, contents=contents, notes=notes + _contents_notes(contents))

    @property
    def final_manifest(self) -> Manifest:
        """The manifest after the write. An earlier write's planned times are kept only for rows beyond this source."""
        rows = self.skipped + len(self.run.history)
        pending = tuple(stretch for stretch in self.manifest.pending if stretch.knots[-1][0] > rows)
        return self.manifest.replace(writing=False, pending=pending, stamp=self.stamp, **self.when_written)


class Completion(NamedTuple):
    """Points to add to a run that was logged live."""

    held: Held
    new: History


class Removal(NamedTuple):
    """One of our copies, and what the ledger has listed of it."""

    held: Held
    files: Collection[str]
    others: list[Entry]


class Target(NamedTuple):
    """Where a run goes."""

    location: str
    limits: Limits
    project: str | None
    former_project: str | None = None
    """Its project in the source, if the destination had to change the name."""
    parent: str | None = None
    given_tags: Collection[str] = ()
    """The names of the tags that come from the command, and not from the source."""
    no_mask: bool = False


def plan(source: SourceRun, match: Match, contents: Changes, target: Target, table: Asset | None = None) -> Plan:
    """The write that makes the destination hold the source run. `table` has abandoned points that the copy lacks."""
    work = _plan(source, revised(match), contents, target)
    if table:
        outcome = "extended" if work.held else work.outcome
        work = replace(
            work, table=table, writes=True, outcome=outcome, manifest=work.manifest.replace(has_abandoned=True)
        )
    if retraction := plan_retraction(match, work.manifest, target.limits):
        work = replace(work, retraction=retraction, writes=True, outcome="extended")
    return work


def _plan(source: SourceRun, match: Match, contents: Changes, target: Target) -> Plan:
    # Unhashed, the origin would tell a plugin where the run lies on this machine.
    run = source.chosen.replace(project=target.project, parent=target.parent, manifest=None, origin=None)
    if match.revision:
        run = run.replace(history=match.revision.source.history)
    before = match.copy.manifest if match.copy else None
    if match.kind == "original":
        gained = sum(int(points.sum()) for points in match.diff.absent.values()) + len(match.diff.scores)
        notes = remark("original") + warning("original_lacks", gained)
        return Plan("unchanged", match.held, run.replace(scores={}), source.manifest, writes=False, notes=notes)
    if match.copy and before and before.options != source.keys:
        raise PermanentError(
            f"{target.location} has this run as {match.copy.id}, pushed with {before.options.as_flags()}. "
            "Use those options to extend it, or add --new for a second run."
        )
    work = _for_held_copy(source, run, before, match, target) if before else _for_new_copy(source, run, match, target)
    work = _with_names(_with_points(work, match, before, target.limits), run, match, target.limits)
    given = {*work.manifest.given_tags, *plain_names(target.given_tags, target.limits).values()}
    work = replace(
        work,
        contents=contents,
        manifest=work.manifest.replace(version=VERSION, writing=True, given_tags=tuple(sorted(given))),
        notes=_run_notes(source, run, target) + match.notes + _contents_notes(contents) + work.notes,
    )
    return _with_outcome(work, before) if before else work


def _for_new_copy(source: SourceRun, run: Run, match: Match, target: Target) -> Plan:
    run, goal = for_new_run(run, source.manifest, match, target.former_project)
    new_labels = labels.for_new_copy(run, target.limits)
    new_params = params.for_new_copy(run, target.limits)
    same_project = bool(target.former_project) or target.project == source.whole.project
    project_tags = fitted_project_tags(run, target.limits, same_project)
    return Plan(
        "forked" if match.kind == "diverged" else "created",
        None,
        new_labels.put_on(run).replace(params=new_params.send, project_tags=project_tags.values),
        goal.replace(written_labels=new_labels.written, written_params=new_params.written),
        notes=project_tags.notes + new_params.notes,
    )


def _for_held_copy(source: SourceRun, run: Run, before: Manifest, match: Match, target: Target) -> Plan:
    if match.kind == "ahead":
        run, goal = for_older_source(run, before, match)
    else:
        goal = for_held_run(source.manifest, before, match)
    run = run.replace(status=goal.status, project_tags={})
    new_labels = labels.for_held_copy(run, before, match, target.limits, target.given_tags)
    new_params = params.for_held_copy(run, before, match, target.limits, no_mask=target.no_mask)
    run = new_labels.put_on(run)
    return Plan(
        "extended",
        match.copy,
        run.replace(params=new_params.send, tags=run.tags | new_params.tags),
        goal.replace(kept_params=new_params.both_changed),
        notes=new_labels.notes + new_params.notes,
        when_written={"written_labels": new_labels.written, "written_params": new_params.written},
    )


def _run_notes(source: SourceRun, run: Run, target: Target) -> list[Note]:
    """What the destination does to the run as a whole."""
    start = datetime.fromtimestamp((run.start_ms or 0) / 1000, UTC)
    notes = label_notes(run, target.limits) + remark("dated_by_upload", not target.limits.backdates, start=start)
    notes += remark("project_renamed", bool(target.former_project), old=target.former_project, new=run.project)
    return notes + remark("no_parent", bool(source.whole.parent and not target.parent), name=run.group)


def _contents_notes(contents: Changes) -> list[Note]:
    files = [asset for asset in contents.send if asset.kind == "files" and not asset.is_own_file]
    assets = Counter(asset.kind for asset in contents.send if asset.kind != "files")
    notes = remark("files", names=[file.name for file in files], size=sum(file.size for file in files))
    return contents.notes + notes + remark("assets", assets.total(), counts=dict(assets))


def _with_outcome(work: Plan, before: Manifest) -> Plan:
    """For a copy that exists: whether it is extended, only brought up to date, or left alone."""
    run = work.run
    status = work.manifest.status
    ends = status != before.status and status in ("finished", "failed")
    if work.points or run.params or work.sizes or before.writing or ends:
        return work
    relabels = bool(status != before.status or run.tags or run.description or run.parent)
    own_files = [asset.name for asset in work.contents.send]
    # Otherwise every later push would read the copy again to find this out.
    has_learnt = work.contents.rewrites_index or work.when_written["written_labels"] != (before.written_labels or "")
    has_learnt |= (work.manifest.saved_step, work.manifest.former_origins) != (before.saved_step, before.former_origins)
    has_learnt |= work.manifest.origin != before.origin
    notes = work.notes + remark("relabelled", relabels) + remark("own_files_sent", names=own_files)
    return replace(work, outcome="unchanged", writes=relabels or bool(own_files) or has_learnt, notes=notes)


def plan_increment(run: Run, held_rows: int, skipped: int, held: Held, goal: Manifest, target: Target) -> Plan:
    """The plan of a follower, which knows that the copy lacks just the records after the first `held_rows`."""
    before = held.manifest
    limits = target.limits
    assert before
    match = Match("behind", held, Diff({name: rows >= held_rows for name, (rows, _) in run.history.series.items()}))
    tags = {name: value for name, value in run.tags.items() if labels.is_derived(name, run)}
    run = run.replace(project=target.project, status=goal.status, tags=tags, description=None, parent=None)
    new_labels = labels.for_held_copy(run, before, match, limits)
    run = new_labels.put_on(run).replace(origin=None, params={}, project_tags={})
    work = Plan("extended", held, run, goal.replace(version=VERSION, writing=True), skipped=skipped)
    work = _with_points(replace(work, when_written={"written_labels": new_labels.written}), match, before, limits)
    pending = (
        stretch._replace(knots=tuple((skipped + row, time) for row, time in stretch.knots))
        for stretch in work.manifest.pending
    )
    return _with_names(replace(work, manifest=work.manifest.replace(pending=tuple(pending))), run, match, limits)


def _with_points(work: Plan, match: Match, before: Manifest | None, limits: Limits) -> Plan:
    """Adds the records and scores that the destination lacks, with their times."""
    run = work.run
    stored = match.stored if before else None
    goal = work.manifest
    new, scores = to_send(run, match.diff if before else None, limits)
    if before and stored and match.diff.behind and not match.revision:
        before = without_lost_times(before, stored.history)
        goal = goal.replace(score_times_ms=before.score_times_ms)
    source_rows = new.times_ms  # until they are scheduled, the records' times are their rows in the source
    source_times = in_order(run.history.times_ms)
    # One more row is for the scores, where they are stored as a record.
    times = np.append(source_times, _time_of_scores(run, source_times))
    same_ending = before is None or before.ending == goal.ending
    new, timed = schedule(
        new,
        times,
        stored.history if stored else None,
        before or goal,
        estimated=run.times_estimated,
        same_ending=same_ending,
    )
    is_logged = source_rows < len(source_times)
    goal = goal.replace(
        rounded=merged_roundings((*goal.rounded, *run.rounded)) if len(new) else goal.rounded,
        epoch_key=run.history.epoch_key or goal.epoch_key,
        score_times_ms=tuple(sorted({*goal.score_times_ms, *new.times_ms[~is_logged].tolist()})),
        pending=timed.pending,
        ending_times_ms=timed.ending_times_ms,
        last_time_ms=timed.last_time_ms,
    )
    notes = forced_changes(run, limits)
    if not run.times_estimated:
        shifts_ms = np.abs(new.times_ms[is_logged] - run.history.times_ms[source_rows[is_logged]])
        notes += warning("times_moved", int((shifts_ms > NOTICEABLE_MS).sum()))
    whole = stored.history if stored and match.kind == "ahead" else replace(run.history, times_ms=source_times)
    run = run.replace(history=whole, scores=scores, end_ms=_end_ms(run, goal))
    return replace(work, run=run, new=new, manifest=goal, notes=work.notes + notes)


def _time_of_scores(run: Run, source_times: Ints) -> int:
    if len(source_times):
        return int(source_times[-1]) + 1
    return run.end_ms or run.start_ms or 0


def _end_ms(run: Run, goal: Manifest) -> int | None:
    if goal.status == "running":
        return None
    return max(run.end_ms or 0, goal.last_time_ms or 0) or None


def _with_names(work: Plan, source: Run, match: Match, limits: Limits) -> Plan:
    """Puts the metrics under names that the destination accepts. A curve that it has keeps its name."""
    if match.copy and match.stored:
        held = [*match.stored.history.series, *match.stored.scores]
    else:
        held = [name for name in source.history.series if match.copy and not np.all(match.diff.absent.get(name, False))]
    goal = work.manifest
    names = metric_names(source, goal, limits, held)
    wanted = ((wanted_name(name, source, goal), names[name]) for name in (*source.history.series, *source.scores))
    notes = remark("metrics_renamed", names=[f"{old} -> {new}" for old, new in wanted if old != new])
    scores = {names[name]: value for name, value in work.run.scores.items()}
    return replace(
        work,
        run=work.run.replace(history=work.run.history.renamed(names), scores=scores),
        new=work.new.renamed(names),
        manifest=goal.replace(
            names=goal.names | {new: old for old, new in names.items() if goal.original_name(new) != old}
        ),
        notes=work.notes + notes,
    )
