"""A follower's push, which pays only for the records that have come since its last one.

A `Cursor` says how far a run has been brought, and `send_increment` sends what is new. That is a short cut for the
usual case alone: further records of known metrics. All else takes an ordinary push.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from google_crc32c import extend as crc32c

from ...contract import Follows, Held, Wanted
from ...model import History, Manifest, Run, canonical
from ...options import Options
from ...privacy import mask
from ...toolkit.conventions import is_timing
from ..assemble import SourceRun
from ..assemble.identity import history_digest
from ..assemble.keys import select
from ..plan import Target, plan_increment
from ..plan.labels import is_derived
from ..plan.manifest import saved_step
from .transfer import Transfer, write

_UNCHANGING = (
    "id",
    "project",
    "status",
    "description",
    "parent",
    "params",
    "arguments",
    "lengths",
    "scores",
    "texts",
    "uncarried",
)
"""The fields of a `Run` in which any change takes an ordinary push."""


def _checksums(history: History, before: Mapping[str | None, int]) -> dict[str | None, int]:
    """A checksum of the steps and one of each metric. Unlike a digest, they can be extended by further records."""
    columns = {None: history.steps} | {name: series.values for name, series in history.series.items()}
    return {**before, **{name: crc32c(before.get(name, 0), column.tobytes()) for name, column in columns.items()}}


def _last_points(history: History) -> History:
    wanted = np.zeros(len(history), np.bool_)
    wanted[[series.rows[-1] for series in history.series.values()]] = True
    return history.take(wanted)


def _record(history: History, row: int) -> dict[str, int]:
    return {name: int(canonical(values)[0]) for name, (_, values) in history.between(row, row + 1).series.items()}


def _given_tags(run: Run) -> dict[str, str]:
    """Somebody may have edited these in the copy, which only an ordinary push looks at."""
    return {name: value for name, value in run.tags.items() if not is_derived(name, run)}


def _abandoned(run: Run) -> int:
    return sum(attempt.history.points for attempt in run.abandoned)


class NewRecords(NamedTuple):
    records: History
    run: Run
    """With the tags and the rounding as they are now."""


@dataclass(frozen=True)
class Cursor:
    """A destination holds exactly the first `rows` records of a source run."""

    source: SourceRun
    """Its history is cut down to the last record of each metric."""
    held: Held
    manifest: Manifest
    rows: int
    chosen_rows: int
    points: int
    checksums: Mapping[str | None, int]

    @classmethod
    def after(cls, source: SourceRun, held: Held, points: int) -> "Cursor | None":
        """Where an ordinary push has left the run, if it can be followed from there."""
        run = source.whole
        manifest = held.manifest
        ours = source.manifest
        if not len(run.history) or run.history.is_ending[-1] or run.scores or run.unordered or run.manifest:
            return None
        if not manifest or manifest.pending or (manifest.origin, manifest.history) != (ours.origin, ours.history):
            return None
        return cls(
            source=_trimmed(source, run),
            held=held,
            manifest=manifest,
            rows=len(run.history),
            chosen_rows=len(source.chosen.history),
            points=points,
            checksums=_checksums(run.history, {}),
        )

    @property
    def step(self) -> int:
        return self.source.whole.history.last_step

    def advanced(self, run: Run, new: History, held: Held, chosen_rows: int, points: int) -> "Cursor":
        """The cursor after a write of the `new` records, with which `run` ends. The key options kept `chosen_rows`."""
        assert held.manifest
        return Cursor(
            source=_trimmed(self.source, run),
            held=held,
            manifest=held.manifest,
            rows=self.rows + len(new),
            chosen_rows=self.chosen_rows + chosen_rows,
            points=self.points + points,
            checksums=_checksums(new, self.checksums),
        )

    def begins(self, run: Run) -> bool:
        """Whether the run still begins with what the destination holds."""
        return _checksums(run.history.between(0, self.rows), {}) == self.checksums

    def new_in(self, run: Run) -> NewRecords | None:
        """The new records of the whole run, which `begins` with what is held. None if anything else has changed."""
        if any(getattr(run, name) != getattr(self.source.whole, name) for name in _UNCHANGING):
            return None
        if _given_tags(run) != _given_tags(self.source.whole) or _abandoned(run) != _abandoned(self.source.whole):
            return None
        return self._if_usual(run.history.between(self.rows, len(run.history)), run)

    def new_in_tail(self, tail: Run, options: Options) -> NewRecords | None:
        """The new records among a run's last ones. None unless the last held record is among them, once."""
        run = self.source.whole
        history = tail.history
        last = _record(run.history, len(run.history) - 1)
        last_held_rows = [
            row for row in np.flatnonzero(history.steps == self.step).tolist() if _record(history, row) == last
        ]
        ends = (tail.status == "finished") != (run.status == "finished")
        if (
            len(last_held_rows) != 1
            or ends
            or tail.texts
            or tail.abandoned
            or tail.lengths[-1:] not in ((), run.lengths[-1:])
        ):
            return None
        step = history.highest_step
        rounded = tuple(span._replace(last_step=step) if span.last_step >= self.step else span for span in run.rounded)
        tags = {name: value for name, value in tail.tags.items() if name not in options.tags}
        tags = run.tags | (tags if options.no_mask else mask(tags))
        run = run.replace(
            tags=tags, rounded=rounded, written_ms=tail.written_ms, saved_step=tail.saved_step or run.saved_step
        )
        return self._if_usual(history.between(last_held_rows[0] + 1, len(history)), run)

    def _if_usual(self, new: History, run: Run) -> NewRecords | None:
        """None for a new metric, a step that goes back, or an ending: those take the ordinary flow."""
        has_no_new_metric = new.series.keys() <= self.source.whole.history.series.keys()
        if self._vouches_for_first_timings(new, run):
            return None
        goes_on = (np.diff(new.steps, prepend=self.step) >= 0).all()
        return NewRecords(new, run) if has_no_new_metric and goes_on and not len(new.ending_rows) else None

    def _vouches_for_first_timings(self, new: History, run: Run) -> bool:
        """A resume into a new folder is known by them, and only an ordinary push enters them in the manifest."""
        if self.manifest.first_timings or run.saved_step in (None, self.manifest.saved_step):
            return False
        names = (*self.source.whole.history.body.series, *new.series)
        return any(name.startswith("eval/") and is_timing(name) for name in names)


def _trimmed(source: SourceRun, run: Run) -> SourceRun:
    run = run.replace(history=_last_points(run.history), other_axes={})
    return replace(source, whole=run, chosen=select(run, source.keys)[0])


log = logging.getLogger("trainer_sync")


def send_increment(transfer: Transfer, cursor: Cursor, added: NewRecords) -> Cursor | None:
    """Sends the new records, and returns the cursor after them. None leaves the run to an ordinary push."""
    source = cursor.source
    new = added.records
    result = transfer.result
    run = added.run.replace(history=History.join([source.whole.history, new]))
    sent = 0
    if len(new):
        # A digest cannot be carried on. Without one, a push after a kill compares the points themselves.
        goal = cursor.manifest.replace(records=cursor.manifest.records + len(new), history=None)
        chosen = select(run, source.keys)[0]
        goal = goal.replace(saved_step=saved_step(run.saved_step, goal.saved_step), written_ms=run.written_ms)
        if not (held := _write(transfer, cursor, chosen, goal)):
            return None
        sent = transfer.writes[0].points
        cursor = cursor.advanced(run, new, held, len(chosen.history) - len(source.chosen.history), sent)
    result.outcome = "extended" if sent else "unchanged"
    result.points = cursor.points
    result.sent = sent
    result.name = cursor.held.name
    result.run_id = cursor.held.id
    result.url = transfer.exporter.url(transfer.project, cursor.held.id)
    return cursor


def restore_digest(transfer: Transfer, cursor: Cursor, run: Run) -> None:
    """Give the manifest its digest back, which spares an ordinary push reading the destination's points."""
    manifest = cursor.manifest
    if manifest.history is None:
        digest = history_digest(run.history.body.between(0, manifest.records))
        _write(transfer, cursor, cursor.source.chosen, manifest.replace(history=digest))


def _write(transfer: Transfer, cursor: Cursor, run: Run, goal: Manifest) -> Held | None:
    """Writes to the cursor's copy, unless another writer has changed it. None if it has, or on any fault."""
    exporter = transfer.exporter
    held_rows = len(cursor.source.chosen.history)
    assert isinstance(exporter, Follows)
    target = Target(exporter.location, exporter.limits, transfer.project)
    work = plan_increment(run, held_rows, cursor.chosen_rows - held_rows, cursor.held, goal, target)
    transfer.writes.append(work)
    wanted = Wanted(project=transfer.project, fingerprint=goal.fingerprint, key=goal.key, candidates=[cursor.held])
    try:
        with transfer.destination.locked(wanted):
            now = exporter.held(cursor.held.id, transfer.project)
            if not (now and now.manifest and now.manifest.dumps() == cursor.manifest.dumps()) or now.may_be_damaged:
                return None
            held = write(transfer, work)
    except Exception as error:
        log.debug("%s takes a whole push", cursor.held.name, exc_info=error)
        return None
    return held
