"""The manifest that a write aims at, for each kind of match."""

import os

from ...model import PROJECT_TAG, Manifest, Rounding, Run, Status
from ...model.evaluation import REMEMBERED
from ...model.run import FORKED_AT_TAG, FORKED_FROM_TAG
from ..match import Match


def for_new_run(run: Run, ours: Manifest, match: Match, former_project: str | None) -> tuple[Run, Manifest]:
    tags = {PROJECT_TAG: former_project} if former_project else {}
    if match.held:
        tags[FORKED_FROM_TAG] = match.held.id
        if steps := (match.diff.conflicts or match.diff.behind).values():
            tags[FORKED_AT_TAG] = str(min(steps))
    return run.replace(tags=run.tags | tags), ours.replace(copy_id=os.urandom(8).hex())


def former_origins(ours: Manifest, before: Manifest, match: Match) -> tuple[str, ...]:
    """The folders that have handed the job on. Each of them still finds the run."""
    left = [before.origin] if match.is_heir or ours.origin in before.former_origins else []
    origins = (*before.former_origins, *ours.former_origins, *left)
    return tuple(dict.fromkeys(origin for origin in origins if origin != ours.origin))


def saved_step(ours: int | None, before: int | None) -> int | None:
    """A checkpoint that was once seen vouches for its points, although the source has lost it."""
    return max((step for step in (ours, before) if step is not None), default=None)


def replaced_results(ours: Manifest | Run, before: Manifest) -> tuple[tuple[str, str], ...]:
    return tuple(dict.fromkeys((*before.replaced_results, *ours.replaced_results)))[-REMEMBERED:]


def for_held_run(ours: Manifest, before: Manifest, match: Match) -> Manifest:
    """The destination will hold all of this source, so the source's digests describe it."""
    lengths = tuple(sorted({*(before.lengths or ()), *(ours.lengths or ())}))
    followed = {"origin": before.origin, "params": before.params} if match.is_snapshot else {"follows": ours.follows}
    return before.replace(
        **ours.contents() | followed | {"ending": ours.ending or _held_ending(before, match), "lengths": lengths},
        status=_status(ours, before, match),
        former_origins=before.former_origins if match.is_snapshot else former_origins(ours, before, match),
        log_folders=tuple(dict.fromkeys((*before.log_folders, *ours.log_folders))),
        replaced_results=replaced_results(ours, before),
        saved_step=saved_step(ours.saved_step, before.saved_step),
        written_ms=before.written_ms if match.is_snapshot else ours.written_ms or before.written_ms,
        trainer=ours.trainer or before.trainer,
        retimed=before.retimed or bool(match.diff.retimed) or before.version < 3,
    )


def _status(ours: Manifest, before: Manifest, match: Match) -> Status:
    """A state that has lost its ending says nothing new about a finished run."""
    stays = match.kind == "same" and not before.writing and before.status == "finished" and ours.status != "failed"
    return before.status if stays else ours.status


def _held_ending(before: Manifest, match: Match) -> str | None:
    """The digest of the copy's ending, or `partial` if the copy has an ending that no digest describes."""
    if before.ending and not before.writing:
        return before.ending
    if match.stored and (len(match.stored.history.ending_rows) or match.stored.scores):
        return "partial"
    return None


def for_older_source(run: Run, before: Manifest, match: Match) -> tuple[Run, Manifest]:
    """The source is an older snapshot, so the run keeps its labels. Only a dead follower's `running` is ended."""
    abandoned = before.writing or (before.status == "running" and run.status != "running")
    # With points from both sides, no digest describes the destination, and the next push has to read it.
    mixed = before.writing or match.diff.absent or match.diff.scores or (match.held and match.held.may_be_damaged)
    status = "incomplete" if abandoned else before.status
    if run.lacks_end and not before.writing:  # the end of the job has deleted its last checkpoint
        status = "finished"
    goal = before.replace(status=status, history=None if mixed else before.history)
    goal = goal.replace(replaced_results=replaced_results(run, before))
    return run.replace(tags={}, description=None, parent=None), goal


def merged_roundings(rounded: tuple[Rounding, ...]) -> tuple[Rounding, ...]:
    """One span for each format and metric, so that following a log does not grow the manifest."""
    merged: dict[tuple[str, str | None], Rounding] = {}
    for span in rounded:
        key = (span.format, span.metric)
        so_far = merged.get(key, span)
        merged[key] = span._replace(
            first_step=min(so_far.first_step, span.first_step), last_step=max(so_far.last_step, span.last_step)
        )
    return tuple(merged.values())
