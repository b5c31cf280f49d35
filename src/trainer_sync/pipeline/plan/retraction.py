"""The part of a write that takes points back, and what the manifest says before and after it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...contract import Limits
from ...model import History, Manifest, Rounding, within
from ..match import Match
from .names import metric_names


class Retraction(NamedTuple):
    points: History
    """Under their stored names."""
    manifest: Manifest
    """As it is while they go."""


def describing(manifest: Manifest, history: History) -> Manifest:
    """The manifest without the times of records that are gone, so that new records can have those times."""
    times = history.times_ms[history.times_ms <= (manifest.last_time_ms or 0)]
    spans = [times[within(times, [span])] for span in manifest.ending_times_ms]
    return manifest.replace(
        pending=(),
        last_time_ms=int(times.max()) if len(times) else None,
        ending_times_ms=tuple((int(span.min()), int(span.max())) for span in spans if len(span)),
        score_times_ms=tuple(np.intersect1d(manifest.score_times_ms, times).astype(np.int64).tolist()),
    )


def revised(match: Match) -> Match:
    """The match as it will be once the revision's points are gone."""
    revision = match.revision
    held = match.held
    if not (revision and held and held.manifest):
        return match
    manifest = held.manifest
    if len(revision.points) or manifest.is_retracting:
        kept = revision.kept.history
        manifest = describing(manifest, kept).replace(
            history=None,
            ending=None,
            abandoned_from=None,
            is_retracting=False,
            rounded=_still_rounded(manifest.rounded, revision.exact_until, kept.highest_step),
        )
    return replace(match, held=replace(held, manifest=manifest), diff=revision.diff, stored=revision.kept)


def _still_rounded(rounded: tuple[Rounding, ...], exact_until: int | None, last_step: int) -> tuple[Rounding, ...]:
    """The spans of rounded values that are left in a copy which now ends at `last_step`."""
    spans = []
    for span in rounded:
        if not span.is_last_digit:  # those values stay, since they need no correction
            first_step = span.first_step if exact_until is None else max(span.first_step, exact_until + 1)
            span = span._replace(first_step=first_step, last_step=min(span.last_step, last_step))
        if span.first_step <= span.last_step:
            spans.append(span)
    return tuple(spans)


def plan_retraction(match: Match, goal: Manifest, limits: Limits) -> Retraction | None:
    """The points to take back, if any, with a manifest from which the same source can go on after a kill."""
    revision = match.revision
    before = match.held and match.held.manifest
    if not (revision and before and len(revision.points)):
        return None
    assert match.stored
    stored_names = metric_names(match.stored, before, limits, match.stored.history.names)
    manifest = before.replace(
        version=goal.version,
        writing=True,
        pending=(),
        is_retracting=True,
        abandoned_from=revision.abandoned_from,
        origin=goal.origin,
        former_origins=goal.former_origins,
        has_abandoned=goal.has_abandoned,
    )
    return Retraction(revision.points.renamed(stored_names), manifest)
