"""Stage 3: reads an item's runs as their source has them. A run that we once stored is given back as it was sent.

`read`, below, gives the runs. Their files and assets are listed apart, and only if a command needs them:

- `contents` lists and fetches those of a source run, and `joined` adds those of the tasks that were joined to it.
- `masking` says how each is searched for secrets.
- `copy` lists and fetches those of a copy in the destination.
- `scratch` has the folders to fetch into.

`entities` prepares what belongs to no run. `stamps` tells without reading whether an item has changed.
"""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...contract import Item, Source
from ...errors import PermanentError, explain
from ...model import (
    ABANDONED,
    INDEX,
    MAX_METRICS,
    OWN_FILES,
    TEXTS,
    UNCUT,
    Bools,
    Content,
    Fate,
    History,
    Note,
    Run,
    Text,
    as_bytes,
    listed,
    parse_index,
    sha256,
    within,
)
from ...model.attempt import parse_attempts
from ...model.run import EARLIER_PARAM_TAG, NEW_PARAM_TAG
from ..retry import retry


def read(source: Source, item: Item, timeout: float | None) -> list[Run]:
    runs = retry(lambda: list(source.read(item)), item.label, timeout)
    for run in runs:
        if (metrics := len(run.history.series)) > MAX_METRICS:
            raise PermanentError(f"{item.label} has {metrics:,} metrics, and the limit is {MAX_METRICS:,}.")
        if not run.manifest:
            continue
        if run.manifest.is_newer:
            raise PermanentError(f"{item.label} was written by a newer trainer-sync. Upgrade to read it.")
        if run.manifest.writing:
            run.notes += Note.warning(
                "source_interrupted", "the push that wrote this run was interrupted, so it may lack points"
            )
        if run.manifest.texts:
            _read_own_file(source, item, TEXTS, run)
        if run.manifest.has_uncut:
            _read_own_file(source, item, UNCUT, run)
        if run.manifest.has_abandoned:
            _read_own_file(source, item, ABANDONED, run)
    return [restore(run) for run in runs]


def _read_own_file(source: Source, item: Item, path: str, run: Run) -> None:
    """Puts back into the run what its store had no form for, from the file in which a push has kept that."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            content = as_bytes(source.download(item, path, Path(folder)))
        if _fails_its_hash(source, item, path, content, run):
            raise PermanentError("It has changed since it was written.")
        if path == TEXTS:
            ours = parse_texts(content)
            run.texts = ours + [text for text in run.texts if text not in ours]  # people may have logged more
        elif path == ABANDONED:
            run.abandoned = tuple(parse_attempts(content).values())
        else:
            _uncut(run, json.loads(content))
    except Exception as error:
        text = f"the data in {path} is left out, since that file cannot be read: {explain(error, item.label)}"
        run.notes += Note.loss("own_file_unreadable", text, of=OWN_FILES[path])


def _fails_its_hash(source: Source, item: Item, path: str, content: bytes, run: Run) -> bool:
    if run.manifest and run.manifest.writing:  # the index is written last
        return False
    try:
        with tempfile.TemporaryDirectory() as folder:
            line = parse_index(source.download(item, INDEX, Path(folder))).get(("files", path, None, 0))
    except Exception:  # an earlier release wrote none, and listing the run's files names one that is lost
        return False
    return line is not None and sha256(content) not in (line.sha256, *line.pending)


def parse_texts(content: Content) -> list[Text]:
    return [Text(**json.loads(line)) for line in as_bytes(content).splitlines()]


def _uncut(run: Run, uncut: dict[str, Any]) -> None:
    """Restores the values that a push had to cut. One that no longer begins the whole value was edited, and stays."""
    for values, whole in ((run.params, uncut.get("params", {})), (run.tags, uncut.get("tags", {}))):
        values.update({name: value for name, value in whole.items() if str(value).startswith(values.get(name, ""))})
    if run.description and uncut.get("description", "").startswith(run.description):
        run.description = uncut["description"]


def _with_present_params(run: Run) -> Run:
    """Where a tracker cannot change a param, a tag has the new value."""
    new = {tag: tag.removeprefix(NEW_PARAM_TAG) for tag in run.tags if tag.startswith(NEW_PARAM_TAG)}
    if not new:
        return run
    first = {EARLIER_PARAM_TAG + name: str(run.params[name]) for name in new.values() if name in run.params}
    return run.replace(
        params=run.params | {name: run.tags[tag] for tag, name in new.items()},
        tags=first | {tag: value for tag, value in run.tags.items() if tag not in new},
    )


def _with_scores_in_place(history: History) -> History:
    """Where points cannot be taken back, an early checkpoint's score that came late lies after later steps."""
    is_late = history.is_ending & (history.steps < np.maximum.accumulate(history.steps))
    if not is_late.any() or (np.diff(history.steps[~is_late]) < 0).any():
        return history
    return history.take(~is_late).with_endings(history.take(is_late))


def _with_scores_off_curves(run: Run, is_score: Bools, replaced: list[str]) -> Run:
    """The run without the records in which a push has stored its final scores."""
    history = run.history
    is_ending = history.is_ending
    kept: dict[str, Bools | None] = {}
    for name, (rows, _) in history.series.items():
        is_point = ~is_score[rows]
        # Where checkpoints were scored afterwards, the final score is a point of their curve.
        ends_a_curve = name in run.scores and is_ending[rows].all() and is_point.any()
        kept[name] = None if ends_a_curve else is_point
    history = history.pick(kept)
    scores = {name: value for name, value in run.scores.items() if name not in history.series}
    replaced = [name for name in replaced if name in scores]
    text = (
        f"these final scores were evaluated more than once, and only their last values are copied: {listed(replaced)}"
    )
    notes = Note.loss("earlier_scores", text, len(replaced), of="earlier scores", fate=Fate.NOT_CHOSEN)
    return run.replace(history=_with_scores_in_place(history), scores=scores, notes=run.notes + notes)


def restore(run: Run, *, keep_score_points: bool = False) -> Run:
    """A run that trainer-sync stored, with its names, endings and scores as they were."""
    manifest = run.manifest
    if manifest is None:
        return run
    history = run.history.renamed({stored: manifest.original_name(stored) for stored in run.history.series})
    ending = np.flatnonzero(within(history.times_ms, manifest.ending_times_ms))
    history = replace(history, epoch_key=manifest.epoch_key, ending_rows=ending)
    scores = {manifest.original_name(stored): value for stored, value in run.scores.items()}
    is_score = within(history.times_ms, [(time, time) for time in manifest.score_times_ms])
    replaced = []
    for record in history.take(is_score):
        replaced += [name for name, value in record.values.items() if scores.get(name, value) != value]
        scores.update(record.values)
    run = _with_present_params(run).replace(
        notes=list(run.notes),
        history=history,
        scores=scores,
        trainer=manifest.trainer,
        rounded=tuple(dict.fromkeys((*manifest.rounded, *run.rounded))),  # the store may add its own
        saved_step=manifest.saved_step,
        written_ms=manifest.written_ms,
        uncarried=run.uncarried | manifest.assets,
    )
    return run if keep_score_points else _with_scores_off_curves(run, is_score, replaced)
