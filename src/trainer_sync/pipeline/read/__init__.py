"""Stage 2: reads an item's runs as their source has them. A run that we once stored is given back as it was sent."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ...contract import Item, Source
from ...errors import PermanentError, explain
from ...model import MAX_METRICS, TEXTS, Note, Run, Text, within
from ..retry import retry


def read(source: Source, item: Item, timeout: float | None) -> list[Run]:
    runs = retry(lambda: list(source.read(item)), item.label, timeout)
    for run in runs:
        if (metrics := len(run.history.series)) > MAX_METRICS:
            raise PermanentError(f"{item.label} has {metrics:,} metrics, and the limit is {MAX_METRICS:,}.")
        if run.manifest and run.manifest.is_newer:
            raise PermanentError(f"{item.label} was written by a newer trainer-sync. Upgrade to read it.")
        if run.manifest and run.manifest.writing:
            run.notes += Note.warning(
                "source_interrupted", "the push that wrote this run was interrupted, so it may lack points"
            )
        if run.manifest and run.manifest.texts:
            try:
                run.texts = read_texts(partial(source.download, item))
            except Exception as error:
                run.notes += Note.warning(
                    "texts_unreadable", f"its list and text values are left behind: {explain(error, item.label)}"
                )
    return [restore(run) for run in runs]


def read_texts(download: Callable[[str, Path], Path]) -> list[Text]:
    with tempfile.TemporaryDirectory() as folder, download(TEXTS, Path(folder)).open("rb") as lines:
        return [Text(**json.loads(line)) for line in lines]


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
    for record in history.take(is_score):
        scores.update(record.values)
    if not keep_score_points:
        # Where checkpoints were scored afterwards, the final score is a point of their curve.
        is_ending, kept = history.is_ending, {name: ~is_score[rows] for name, (rows, _) in history.series.items()}
        joins = {name for name in scores if name in kept and is_ending[history.series[name].rows].all()}
        history = history.pick(kept | {name: None for name in joins if kept[name].any()})
        scores = {name: value for name, value in scores.items() if name not in history.series}
    return run.but(
        history=history,
        scores=scores,
        trainer=manifest.trainer,
        rounded=manifest.rounded,
        uncarried=run.uncarried | manifest.assets,
    )
