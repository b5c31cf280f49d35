"""Stage 5: works out one write as plain data: what to send, under which names and times, and its manifest. No I/O."""

from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...contract import Held, Limits
from ...errors import PermanentError
from ...model import PROJECT_TAG as PROJECT_TAG
from ...model import History, Manifest, Note, Outcome, Run, digest
from ...model import Rounding as Rounding
from ..assemble import SourceRun
from ..match import Match
from ..match.diff import Diff
from ..match.files import Missing
from ..match.params import compare_params
from ..notes import remark, warning
from .labels import STATUS_TAG, labelled, with_hashes
from .manifest import for_held_run, for_new_run, for_older_source, merged_roundings
from .names import metric_names, wanted_name
from .params import stored_params, stored_project_tags
from .points import forced_changes, to_send
from .times import NOTICEABLE_MS, in_order, schedule


@dataclass
class Plan:
    outcome: Outcome
    held: Held | None
    """The run to write to; None makes a new one."""
    run: Run
    """Under its stored names, with only the params and scores that the destination lacks."""
    manifest: Manifest
    """As it is during the write."""
    writes: bool = True
    new: History = field(default_factory=History)
    lacking: Missing = field(default_factory=Missing)
    notes: list[Note] = field(default_factory=list)
    skipped: int = 0
    """How many of the source's rows `run` lacks, all before the new ones."""

    @property
    def points(self) -> int:
        return self.new.points + len(self.run.scores)

    @property
    def sizes(self) -> dict[str, dict[str, int]]:
        """The `count` and `bytes` to send, by kind."""
        sizes: dict[str, list[int]] = {"files": list(self.lacking.files.values())}
        for asset in self.lacking.assets:
            sizes.setdefault(asset.kind, []).append(asset.size)
        return {kind: {"count": len(each), "bytes": sum(each)} for kind, each in sizes.items() if each}

    @cached_property
    def bytes(self) -> int:
        return sum(size["bytes"] for size in self.sizes.values())

    @property
    def done(self) -> Held | None:
        """The held run, if it needs no write."""
        return None if self.writes else self.held

    @property
    def final_manifest(self) -> Manifest:
        """As it is after the write. An earlier write's planned times are kept only for rows beyond this source."""
        rows = self.skipped + len(self.run.history)
        pending = tuple(stretch for stretch in self.manifest.pending if stretch.knots[-1][0] > rows)
        texts = digest(self.run.texts) if self.lacking.texts else self.manifest.texts
        return self.manifest.but(writing=False, pending=pending, texts=texts)


class Target(NamedTuple):
    """Where a run goes."""

    location: str
    limits: Limits
    project: str | None
    former_project: str | None
    """Its project in the source, if the destination had to change the name."""
    parent: str | None


def plan(source: SourceRun, match: Match, lacking: Missing, target: Target) -> Plan:
    # Unhashed, the origin would tell a plugin where the run lies on this machine.
    run = source.chosen.but(project=target.project, parent=target.parent, manifest=None, origin=None)
    before, limits = match.copy.manifest if match.copy else None, target.limits
    if match.kind == "original":
        gained = sum(int(points.sum()) for points in match.diff.absent.values()) + len(match.diff.scores)
        notes = remark("original") + warning("original_lacks", gained)
        return Plan("unchanged", match.held, run.but(scores={}), source.manifest, writes=False, notes=notes)
    if match.copy and before and before.options != source.keys:
        raise PermanentError(
            f"{target.location} has this run as {match.copy.id}, pushed with {before.options.as_flags()}. "
            "Use those options to extend it, or add --new for a second run."
        )
    if before is None:
        run, goal = for_new_run(run, source.manifest, match, target.former_project)
    elif match.kind == "ahead":
        run, goal = for_older_source(run, before, match)
    else:
        goal = for_held_run(source.manifest, before, match)

    run, goal, notes = labelled(run, goal.but(writing=True), before, limits)
    notes += remark(
        "dated_by_upload", not limits.backdates, start=datetime.fromtimestamp((run.start_ms or 0) / 1000, UTC)
    )
    notes += remark("project_renamed", bool(target.former_project), old=target.former_project, new=run.project)
    same_project = bool(target.former_project) or target.project == source.whole.project
    project_tags, said = stored_project_tags(run, limits, same_project) if before is None else ({}, [])
    run, notes = run.but(project_tags=project_tags), notes + said
    notes += remark("no_parent", bool(source.whole.parent and not run.parent), name=run.group)
    notes += match.notes + lacking.notes + remark("files", names=list(lacking.files), size=sum(lacking.files.values()))
    notes += remark("assets", len(lacking.assets), counts=dict(Counter(asset.kind for asset in lacking.assets)))
    work = Plan("created", match.copy, run, goal, lacking=lacking, notes=notes)
    work = _with_params(_with_names(_with_points(work, match, before, limits), run, match, limits), match, limits)
    if before is None:
        return replace(work, outcome="forked" if match.kind == "diverged" else "created")
    ends = goal.status != before.status and goal.status in ("finished", "failed")
    if work.points or work.run.params or lacking.files or lacking.assets or before.writing or ends:
        return replace(work, outcome="extended")
    relabels = (goal.status, goal.tags) != (before.status, before.tags)
    notes = work.notes + remark("relabelled", relabels) + remark("texts_sent", lacking.texts)
    return replace(work, outcome="unchanged", writes=relabels or lacking.texts, notes=notes)


def plan_increment(run: Run, known: int, skipped: int, held: Held, goal: Manifest, target: Target) -> Plan:
    """For a follower, which knows that the destination lacks just the records that come after the first `known`."""
    before, limits = held.manifest, target.limits
    match = Match("behind", held, Diff({name: rows >= known for name, (rows, _) in run.history.series.items()}))
    run = run.but(project=target.project, parent=None, origin=None, params={}, project_tags={})
    run, goal, _ = labelled(run, goal.but(writing=True), before, limits)
    work = _with_points(Plan("extended", held, run, goal, skipped=skipped), match, before, limits)
    pending = (
        it._replace(knots=tuple((skipped + row, time) for row, time in it.knots)) for it in work.manifest.pending
    )
    return _with_names(replace(work, manifest=work.manifest.but(pending=tuple(pending))), run, match, limits)


def plan_closing(held: Held, before: Manifest, project: str | None) -> Plan:
    """Ends a run that a follower left `running` when it was killed."""
    run = Run(name=held.name, project=project, status="incomplete", end_ms=before.last_time_ms)
    run.tags = {STATUS_TAG: run.status}
    unconfirmed = before.writing or held.doubtful
    manifest = before.but(status=run.status, writing=True, history=None if unconfirmed else before.history)
    return Plan("unchanged", held, run, manifest.but(tags=with_hashes(before.tags, run.tags)))


def _with_points(work: Plan, match: Match, before: Manifest | None, limits: Limits) -> Plan:
    """Adds the records and scores that the destination lacks, with their times."""
    run, stored, goal = work.run, match.stored if before else None, work.manifest
    new, scores = to_send(run, match.diff if before else None, limits)
    rows, own = new.times_ms, in_order(run.history.times_ms)
    # One more row is for the scores, where they are stored as a record.
    times = np.append(own, own[-1] + 1 if len(own) else run.end_ms or run.start_ms or 0)
    same_ending = before is None or before.ending == goal.ending
    new, timed = schedule(
        new,
        times,
        stored.history if stored else None,
        before or goal,
        estimated=run.times_estimated,
        same_ending=same_ending,
    )
    logged = rows < len(own)
    moved = np.abs(new.times_ms[logged] - run.history.times_ms[rows[logged]]) > NOTICEABLE_MS
    rounded = merged_roundings((*goal.rounded, *run.rounded)) if len(new) else goal.rounded
    goal = goal.but(
        version=2 if rounded else goal.version,  # the first release would forget which values are rounded
        rounded=rounded,
        epoch_key=run.history.epoch_key or goal.epoch_key,
        score_times_ms=tuple(sorted({*goal.score_times_ms, *new.times_ms[~logged].tolist()})),
        **{name: getattr(timed, name) for name in ("pending", "ending_times_ms", "last_time_ms")},
    )
    whole = stored.history if stored and match.kind == "ahead" else replace(run.history, times_ms=own)
    end = None if goal.status == "running" else max(run.end_ms or 0, goal.last_time_ms or 0) or None
    notes = forced_changes(run, limits) + warning("times_moved", 0 if run.times_estimated else int(moved.sum()))
    run = run.but(history=whole, scores=scores, end_ms=end)
    return replace(work, run=run, new=new, manifest=goal, notes=work.notes + notes)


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
        run=work.run.but(history=work.run.history.renamed(names), scores=scores),
        new=work.new.renamed(names),
        manifest=goal.but(
            names=goal.names | {new: old for old, new in names.items() if goal.original_name(new) != old}
        ),
        notes=work.notes + notes,
    )


def _with_params(work: Plan, match: Match, limits: Limits) -> Plan:
    """Leaves the params that the destination lacks. No tracker can be relied on to change one."""
    (params, notes), kept = stored_params(work.run, limits), work.manifest.kept_params
    changed = list(kept)
    if match.copy:
        params, changed = compare_params(params, match.stored.params) if match.stored else ({}, changed)
    return replace(
        work,
        run=work.run.but(params=params),
        manifest=work.manifest.but(kept_params=tuple(sorted({*kept, *changed}))),
        notes=work.notes + notes + warning("params_kept", names=changed),
    )
