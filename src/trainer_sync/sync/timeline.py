"""The times that records are written with, and how endings and scores are found again by those times."""

from dataclasses import replace

import numpy as np

from ..model import Bools, History, Ints, Manifest, Record, Run

Spans = tuple[tuple[int, int], ...]


def rising(times: Ints, after: int) -> Ints:
    """The nearest times that come after `after` and rise by at least 1 ms a record."""
    ramp = np.arange(len(times))
    return np.maximum.accumulate(np.maximum(times - ramp, after + 1)) + ramp


def _within(times: Ints, spans: Spans) -> Bools:
    inside = np.zeros(len(times), np.bool_)
    for first, last in spans:
        inside |= (times >= first) & (times <= last)
    return inside


def _ending_spans(history: History) -> Spans:
    rows = history.ending_rows
    stretches = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1) if len(rows) else []
    return tuple((int(history.times_ms[part[0]]), int(history.times_ms[part[-1]])) for part in stretches)


def with_scores(history: History, scores: dict[str, float], step: int, time_ms: int) -> History:
    """The history with the scores as one more record, for a destination that has no summary."""
    record = History.from_records([Record(step, time_ms, scores)])
    return History.join([history, replace(record, ending_rows=np.arange(len(record)))])


def _resumes_in_place(new: History, held: History, manifest: Manifest) -> bool:
    """Whether the rest of an interrupted write can keep its times, although some metrics have got further."""
    spans = manifest.ending_times_ms
    return (
        manifest.writing
        and bool((np.diff(new.times_ms) > 0).all())
        and np.array_equal(_within(new.times_ms, spans), new.is_ending)
        and all(
            new.times_ms[rows[0]] > held.times_ms[held.series[name].rows[-1]]
            for name, (rows, _) in new.series.items()
            if name in held.series
        )
    )


def schedule(new: History, has_scores: bool, held: History | None, manifest: Manifest) -> tuple[History, Manifest]:
    """Give the new records their times, and enter those in the manifest. Any scores are the last record."""
    if not len(new):
        return new, manifest
    spans = manifest.ending_times_ms
    after = -1 if manifest.last_time_ms is None else manifest.last_time_ms
    if held is None or not _resumes_in_place(new, held, manifest):
        if held is not None and len(held):
            after = max(after, int(held.times_ms.max()))
        new = replace(new, times_ms=rising(new.times_ms, after))
        spans += _ending_spans(new)
    last = int(new.times_ms[-1])
    score_times = tuple(sorted({*manifest.score_times_ms, last})) if has_scores else manifest.score_times_ms
    update = {"ending_times_ms": spans, "score_times_ms": score_times, "last_time_ms": max(last, after)}
    return new, manifest.model_copy(update=update)


def restore(run: Run, *, keep_score_points: bool = False) -> Run:
    """A run that trainer-sync stored, with its names, endings and scores as they were."""
    manifest = run.manifest
    if manifest is None:
        return run
    history = run.history.renamed({stored: manifest.original_name(stored) for stored in run.history.series})
    ending = np.flatnonzero(_within(history.times_ms, manifest.ending_times_ms))
    history = replace(history, epoch_key=manifest.epoch_key, ending_rows=ending)
    scores = {manifest.original_name(stored): value for stored, value in run.scores.items()}
    is_score = _within(history.times_ms, tuple((time, time) for time in manifest.score_times_ms))
    for record in history.take(is_score):
        scores.update(record.values)
    curves = history.take(~is_score)
    if not keep_score_points:
        history, scores = curves, {name: value for name, value in scores.items() if name not in curves.series}
    return run.but(history=history, scores=scores, trainer=manifest.trainer)
