"""Makes a run of one folder."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...errors import PermanentError
from ...model import Floats, Note, Run, Text, counted
from ...model.run import TIMES_TAG
from ...storage import Place, is_stray
from ...toolkit.conventions import LOSS, as_trainer_history
from ...toolkit.readers import leaves, unreadable, unused_name
from ...toolkit.yamlfile import read_settings
from ..trainer.sidefiles import json_object
from .curves import NO_TIME, Table, as_number, history_of, read_table
from .detect import PARAMS, SUMMARY
from .trainer_steps import is_from_callback, trainer_name, true_steps

AXIS_TAG = "trainer-sync.axis"
_CURVES = "plots/metrics/"
_HARDWARE = re.compile(r"system/(cpu|ram|disk|gpu|vram)/")


def metric_of(path: str) -> str | None:
    """The curve that a file holds. Hardware is sampled by the clock and not at steps, so its tables stay files."""
    if not (path.startswith(_CURVES) and path.endswith(".tsv")) or is_stray(path):
        return None
    name = path.removeprefix(_CURVES).removesuffix(".tsv")
    return None if _HARDWARE.match(name) else name


@dataclass(frozen=True)
class Folder:
    place: Place
    is_shared: bool
    """It has other things than DVCLive's."""
    is_growing: bool

    def records(self) -> dict[str, Place]:
        """The files that are read into the run, by their paths."""
        plots = {f"plots/{path}": file for path, file in (self.place / "plots").files().items()}
        tables = {path: plots[path] for path in sorted(plots) if metric_of(path)}
        return tables | {name: self.place / name for name in (SUMMARY, PARAMS) if (self.place / name).is_file()}

    def other_files(self) -> dict[str, int]:
        """The sizes of the images, plots, reports and all else."""
        if self.is_shared:
            sizes = {f"plots/{path}": size for path, size in (self.place / "plots").sizes().items()}
        else:
            sizes = self.place.sizes()
        records = self.records()
        return {path: size for path, size in sizes.items() if path not in records}


def _mapping(file: Place | None, read: Callable[[Place], dict[str, Any]], of: str, notes: list[Note]) -> dict[str, Any]:
    if file is None:
        return {}
    try:
        return read(file)
    except (PermanentError, OSError) as error:
        notes += unreadable(file, error, of)
        return {}


def _tables(records: dict[str, Place], summary: dict[str, Any], folder: Folder, notes: list[Note]) -> dict[str, Table]:
    tables = {}
    for path, file in records.items():
        if name := metric_of(path):
            try:
                tables[name] = read_table(file, name, summary.get(name), is_growing=folder.is_growing)
                notes += tables[name].notes()
            except (PermanentError, OSError) as error:
                notes += unreadable(file, error)
    return tables


def _with_summary(run: Run, summary: dict[str, Any], tables: dict[str, Table]) -> Run:
    """The run with the values that no table has: those of `plot=False`, and of `live.summary`."""
    scores = {}
    texts = list(run.texts)
    for path, value in summary.items():
        table = tables.get(path, Table(path))
        name = trainer_name(path) if run.trainer else path
        if path == "step" or value is None or _HARDWARE.match(path):
            continue
        if (score := as_number(value)) is None:
            if not any(text.value == value for text in table.texts):
                texts.append(Text(run.history.highest_step, name, value))
        elif not np.isclose(table.values, score, 0, 0, equal_nan=True).any():
            scores[f"final/{name}" if name in run.history.series else name] = score
    return run.replace(scores=scores, texts=texts)


def _at_true_steps(run: Run, steps: Floats) -> Run:
    is_sure = ~np.isnan(steps)
    history = replace(run.history, steps=np.where(is_sure, steps, 0).astype(np.int64))
    by_call = dict(zip(run.history.steps[is_sure].tolist(), history.steps[is_sure].tolist(), strict=True))
    texts = [text._replace(step=by_call[text.step]) for text in run.texts if text.step in by_call]
    count = history.take(~is_sure).points + len(run.texts) - len(texts)
    why = "DVCLive has no step for them. Push again once the Trainer has saved a later state"
    message = f"{counted(count, 'value')} left out: {why}"
    notes = run.notes + Note.loss("steps_unknown", message, count, of="points")
    return run.replace(history=history.take(is_sure), texts=texts, notes=notes)


def _as_trainer_run(run: Run, folder: Folder, last_whole_call: int) -> Run | None:
    """None while a followed job has logged too little to tell its steps."""
    names: dict[str, str] = {}
    for path in run.history.series:
        names[path] = unused_name(trainer_name(path), names.values())
    history = run.history.renamed(names)
    texts = [text._replace(name=trainer_name(text.name)) for text in run.texts]
    if folder.is_growing:  # a call writes one file after another
        history = history.take(history.steps <= last_whole_call)
        texts = [text for text in texts if text.step <= last_whole_call]
    if names["epoch"] not in history.series:
        return None
    has_ended = "train/train_loss" in history.series
    run = run.replace(history=history, texts=texts, trainer=True, arguments=run.params)
    run = run.replace(status="finished" if has_ended else "incomplete")
    if (steps := true_steps(history, run.params, folder.place)) is not None:
        run = _at_true_steps(run, steps)
        if isinstance(length := run.params.get("max_steps"), int) and length > 0:
            run.tags["trainer.progress"] = f"{run.history.highest_step}/{length}"
    elif folder.is_growing and not has_ended and len(history.curve(LOSS)[0]) < 3:
        return None
    else:
        run.tags[AXIS_TAG] = "log calls"
        run.notes += Note.warning(
            "axis_is_log_calls",
            "the steps count the Trainer's calls of log, since DVCLive is not told its steps. "
            "For the true ones, put the job's trainer_state.json beside the folder",
        )
    return run.replace(history=as_trainer_history(run.history))


def _dated(run: Run, written_ms: int) -> Run:
    history = run.history
    notes = run.notes
    is_estimated = not len(history) or bool((history.times_ms == NO_TIME).any())
    if is_estimated:
        history = replace(history, times_ms=np.maximum(written_ms + 1 + np.arange(-len(history), 0), 0))
        message = (
            "wall times are estimates, from the files' times alone: they keep the order, and say nothing of durations"
        )
        notes = notes + Note.remark("times_estimated", message)
    return run.replace(
        history=history,
        start_ms=int(history.times_ms.min()) if len(history) else written_ms,
        end_ms=int(history.times_ms.max()) if len(history) else written_ms,
        written_ms=written_ms,
        times_estimated=is_estimated,
        tags=run.tags | {TIMES_TAG: "estimated" if is_estimated else "logged"},
        notes=notes,
    )


def _written_ms(files: Iterable[Place]) -> int:
    return int(max(file.stat().mtime or time.time() for file in files) * 1000)


def read_run(folder: Folder, name: str) -> Run | None:
    """None for a followed folder whose first row is yet to come."""
    records = folder.records()
    notes: list[Note] = []
    # The summary is written after the tables, so it is read before them: they then have all its values.
    nested = _mapping(records.get(SUMMARY), json_object, "scores", notes)
    summary = {"/".join(path): value for path, value in leaves((), nested)}
    params = _mapping(records.get(PARAMS), read_settings, "params", notes)
    if folder.is_growing and (SUMMARY not in records or (notes and not summary)):
        return None  # `next_step` has not been called yet, or is writing the summary again
    tables = _tables(records, summary, folder, notes)
    history = history_of({path: table.curve for path, table in tables.items()})
    texts = sorted((text for table in tables.values() for text in table.texts), key=lambda text: text.step)
    run = Run(name=name, origin=folder.place.resolved, params=params, history=history, texts=texts, notes=notes)
    if is_from_callback(history, params):
        last_call = summary.get("step")
        trainer_run = _as_trainer_run(run, folder, last_call if isinstance(last_call, int) else 0)
        if trainer_run is None:
            return None
        run = trainer_run
    run = _with_summary(run, summary, tables)
    if not (len(run.history) or run.scores or run.texts):
        if folder.is_growing:
            return None
        raise PermanentError(f"{folder.place} gives no points: {'; '.join(run.notes) or 'no metric was logged'}.")
    return _dated(run, _written_ms(records.values()))
