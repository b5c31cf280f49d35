"""Sources in memory: runs, a `log_history`, a Trainer's state. docs/guide/python.md shows how."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import ValidationError

from .contract import Item
from .errors import PermanentError, UsageError
from .model import History, KeyOptions, Note, Run, Series, digest
from .model.run import TIMES_TAG
from .model.values import json_safe
from .pipeline.assemble.identity import first_record, history_digest
from .pipeline.discover.memory import MEMORY, MemorySource
from .toolkit.conventions import as_trainer_history

_UNHASHED_FIELDS = frozenset({"seal", "project", "notes", "history"})
"""A run in another project is the same run."""


def _hash_of(run: Run) -> str:
    history = run.history
    fields = [(name, value) for name, value in vars(run).items() if name not in _UNHASHED_FIELDS]
    hasher = hashlib.sha256(ascii([fields, history.names, history.epoch_key]).encode())
    columns = (column for series in history.series.values() for column in series)
    for column in (history.steps, history.times_ms, history.ending_rows, *columns):
        hasher.update(np.ascontiguousarray(column).data)
    return hasher.hexdigest()


def sealed(run: Run) -> Run:
    """The run with a hash of itself, by which a push can tell whether it is still as it was read."""
    run = run.replace(evidence=())  # its points have been recovered by now
    return run.replace(seal=_hash_of(run))


def _warnings(run: Run) -> list[Note]:
    """What reading has lost is lost to the push too."""
    notes = [note for note in run.notes if note.level == "warning" and note.kind != "not_carried"]
    text = "its media and files are not in memory, so only a push of its source carries them"
    return notes + Note.warning("left_in_source", text, sum(run.uncarried.values()))


def _as_read(run: Run) -> Run:
    """A copy has its names, scores and texts back already, and its manifest must not have that done twice."""
    restored: dict[str, Any] = {"names": {}, "options": KeyOptions(), "score_times_ms": (), "assets": {}}
    manifest = run.manifest and run.manifest.replace(**restored, texts=None, has_uncut=False, has_abandoned=False)
    return run.replace(manifest=manifest, notes=_warnings(run), uncarried={})


def _checked_history(run: Run) -> History:
    history = run.history
    if not isinstance(history, History):
        raise UsageError(f"The history of {run.name} is not a History. Make one with History.from_records.")
    steps = np.asarray(history.steps)
    times = np.asarray(history.times_ms)
    if len(steps) != len(times) or (steps != steps.astype(np.int64)).any():
        raise UsageError(f"The history of {run.name} needs a whole step and a time for each record.")
    series = {}
    for name, (rows, values) in history.series.items():
        rows = np.asarray(rows, np.int64)
        if len(rows) != len(values) or (np.diff(rows, prepend=-1, append=len(steps)) < 1).any():
            raise UsageError(f"{name} of {run.name} does not fit its records. Use History.from_records.")
        series[name] = Series(rows, np.array(values, np.float64))
    history = replace(history, steps=steps.astype(np.int64), times_ms=times.astype(np.int64), series=series)
    history = history.pick(dict.fromkeys(series))
    return as_trainer_history(history) if run.trainer and not history.epoch_key else history


def _without_numpy(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_numpy(inner) for name, inner in value.items()}
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _as_new_run(run: Run) -> Run:
    """The run with an id that only it and its longer versions have, so that it cannot pass for its original."""
    history = _checked_history(run)
    run = run.replace(params=_without_numpy(run.params))
    original = run.manifest.fingerprint if run.manifest else run.id or run.origin
    text = "it was changed after reading, so it is a run of its own, and no copy of the original changes"
    try:
        own = Run(
            **run.replace(tags={str(name): str(value) for name, value in run.tags.items()}).labels,
            id=f"memory:{digest([original, run.name, json_safe(run.params), history_digest(first_record(history))])}",
            parent=run.parent,
            scores=run.scores,
            history=history,
            texts=run.texts,
            notes=_warnings(run) + Note.remark("changed", text, bool(original)),
        )
    except ValidationError as error:
        [problem, *_] = error.errors()
        raise UsageError(f"The field {problem['loc'][0]} of {run.name} is wrong: {problem['msg']}.") from None
    if len(history) and not history.times_ms.any():
        return _undated(own)
    return own


def _undated(run: Run) -> Run:
    """Gives times to a run whose records all have the time 0, as people write where they know none."""
    times = int(time.time() * 1000) - np.arange(len(run.history))[::-1]
    tags = run.tags | {TIMES_TAG: "estimated"}
    history = replace(run.history, times_ms=times)
    return run.replace(history=history, tags=tags, times_estimated=True, start_ms=int(times[0]), end_ms=int(times[-1]))


def _of_runs(runs: list[Run], removes: bool) -> list[Run]:
    prepared = []
    seen: set[tuple[str, str | None]] = set()
    new_runs: dict[tuple[str | None, ...], str] = {}
    new_ids: dict[str | None, str | None] = {}
    for run in runs:
        is_as_read = isinstance(run.history, History) and run.seal is not None and run.seal == _hash_of(run)
        if is_as_read and removes:
            raise UsageError(
                f"{run.name} was read from a source. Name that source, since a copy is removed only if its source "
                "still has everything."
            )
        if not is_as_read:
            own = _as_new_run(run)
            contents = _hash_of(own.replace(history=run.history, start_ms=None, end_ms=None))
            identity = (own.id, own.project, history_digest(own.history))
            if identity not in new_runs:
                prepared.append(own)
            if new_runs.setdefault(identity, contents) != contents:
                raise UsageError(f"Two runs named {run.name} have the same points and params. Give each a name.")
            if run.id:
                new_ids[run.id] = own.id
            if run.manifest:
                new_ids[run.manifest.fingerprint] = own.id
        elif (key := (str(run.seal), run.project)) not in seen:
            seen.add(key)
            prepared.append(_as_read(run))
    # A child that is as it was read stays under the original.
    return [run if run.seal else run.replace(parent=new_ids.get(run.parent, run.parent)) for run in prepared]


def _of_state(state: Any, name: str | None) -> Run:
    from .backends.trainer.live import run_of_state

    try:
        run = run_of_state(state)
    except PermanentError as error:
        raise UsageError(str(error)) from None
    if name and _is_log_history(state):  # a bare list has nothing else to tell two jobs that begin alike
        run = run.replace(id=f"memory:{digest([name, history_digest(first_record(run.history))])}")
    return run.replace(origin=run.id or f"memory:{digest([run.name, history_digest(first_record(run.history))])}")


def _items(runs: list[Run]) -> list[Item]:
    """Runs that could be confused share an item. The engine keeps those of one item apart."""
    groups: dict[tuple[str | None, ...], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.id, run.origin, run.project), []).append(run)
    return [
        Item(
            name=first.name,
            label=f"{MEMORY}#{number}",
            key=(first, *others),
            id=first.id.partition(":")[2] if first.id and first.seal else None,
            origin=first.origin,
            project=first.project,
            named=not others,
            depth=first.depth,
        )
        for number, (first, *others) in enumerate(groups.values(), 1)
    ]


def _is_state(given: Any) -> bool:
    return "log_history" in given if isinstance(given, Mapping) else hasattr(given, "log_history")


def _is_log_history(given: Any) -> bool:
    is_list = isinstance(given, list | tuple) and len(given) > 0
    return is_list and isinstance(given[0], Mapping) and not _is_state(given[0])


def _is_one_source(given: Any) -> bool:
    is_list = isinstance(given, Iterable) and not hasattr(given, "columns")  # a DataFrame would give its header
    return not is_list or isinstance(given, str | Run | Mapping) or _is_state(given) or _is_log_history(given)


def sources_in(given: Any, *, removes: bool = False, name: str | None = None) -> list[Any]:
    """The locations, and one source for all that is in memory."""
    sources = [given] if _is_one_source(given) else list(given)
    if _is_log_history(sources):  # its rows came from an iterator
        sources = [sources]
    locations: list[Any] = []
    runs: list[Run] = []
    states: list[Run] = []
    for source in sources:
        if isinstance(source, str | os.PathLike | MemorySource):
            locations.append(source)
        elif isinstance(source, Run):
            runs.append(source)
        elif _is_state(source) or _is_log_history(source):
            states.append(_of_state(source, name))
        else:
            raise UsageError(
                f"A source is a location, a Run, a log_history or a trainer.state, not a {type(source).__name__}."
            )
    items = _items(_of_runs(runs, removes) + states)
    return [*locations, MemorySource(items=items)] if items else locations
