"""What a run's folder holds that is neither read into its runs nor carried as a file."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...errors import PermanentError
from ...model import UNKNOWN, Entry, Fate, Run, listed
from ...model.manifest import FLOAT32
from ...patterns import lazy_pattern
from ...storage import Place
from ...toolkit.arguments import fixed_arguments
from ...toolkit.conventions import is_timing
from ...toolkit.lacking import as_runs, points_lacking
from ...toolkit.leftovers import unclaimed
from ...toolkit.readers import leaves, number
from ..benchmarks.detect import has_results
from .event_files import EventFiles
from .jsonfile import MAX_SIDE_FILE_BYTES
from .layout import RunFolder
from .lineages import Lineage
from .pickles import read_arguments
from .sidefiles import json_object
from .state import State

_WEIGHTS = lazy_pattern(r"(?<!training_args)\.(safetensors|bin|pt|pth|ckpt|distcp|gguf|h5|msgpack|onnx)$")
_NOT_COPIED = "the run lacks a part of it, and no push copies the file"
_ONLY_IN_EVENT_FILE = "only that event file has them; push it by name to keep them"


def stray_files(folder: Place, claimed: Collection[str]) -> Iterator[Entry]:
    """Entries for the files below the folder that are not `claimed`."""
    inside = folder.resolved
    for entry in unclaimed(folder, claimed):
        file = entry.key
        # A link such as `best` is only another name for something that is listed here.
        if file and file.is_link() and file.local.exists() and file.local.resolve().is_relative_to(inside):
            continue
        if _WEIGHTS.search(entry.name):
            yield replace(entry, kind="weights", cause="no push carries weights", fate=Fate.NOT_CHOSEN)
        else:
            yield entry


def in_states(folder: RunFolder, lineages: Sequence[Lineage], carried: Collection[str]) -> Iterator[Entry]:
    """Entries for what only the state files have. The newest state of a history has the rows of the older ones."""
    for lineage in lineages:
        for member in lineage.members:
            file = member.snapshot.state
            state = lineage.state
            fields = state.unread_fields if member is lineage.newest else state.fields_only_in(member.fields)
            if fields and file.resolved not in carried:
                yield Entry("state fields", f"{file}: {listed(fields)}", _NOT_COPIED, len(fields), Fate.NOT_CHOSEN)
        yield from _older_texts(lineage, carried)
    read = {str(member.snapshot.state) for lineage in lineages for member in lineage.members}
    for snapshot in folder.snapshots:
        if str(snapshot.state) not in read and snapshot.state.resolved not in carried:
            yield Entry(UNKNOWN, str(snapshot.state), "it cannot be read")


def _older_texts(lineage: Lineage, carried: Collection[str]) -> Iterator[Entry]:
    """Entries for texts that only an older state has, since states are sorted into histories by numbers alone."""
    seen = set(map(repr, lineage.state.texts))
    for member in lineage.members[1:]:
        if member.has_texts and (file := member.snapshot.state).resolved not in carried:
            texts = [text for text in State.read(file).texts if repr(text) not in seen]
            seen.update(map(repr, texts))
            if names := dict.fromkeys(text.name for text in texts):
                yield Entry("texts", f"{file}: {listed(names)}", _NOT_COPIED, len(texts), Fate.NOT_CHOSEN)


def _side_files(folder: RunFolder) -> list[Place]:
    groups = [folder.files, *(snapshot.files for snapshot in folder.snapshots)]
    return list({str(file): file for files in groups for file in files.values()}.values())


def in_side_files(folder: RunFolder, runs: Sequence[Run], carried: Collection[str]) -> Iterator[Entry]:
    """Entries for the settings and scores that no run has. Each checkpoint has copies, which are looked at once."""
    seen: set[bytes] = set()
    for file in sorted(_side_files(folder), key=lambda file: file.resolved not in carried):
        is_carried = file.resolved in carried
        try:
            content = file.read(MAX_SIDE_FILE_BYTES)
            names = [] if is_carried or content in seen else _fields_left_out(file, runs)
            seen.add(content)
        except (PermanentError, OSError):
            if not is_carried:
                yield Entry(UNKNOWN, str(file), "it cannot be read")
            continue
        if names:
            kind = "scores" if file.name.endswith("_results.json") else "params"
            yield Entry(kind, f"{file}: {listed(names)}", _NOT_COPIED, len(names), Fate.NOT_CHOSEN)


def _fields_left_out(file: Place, runs: Sequence[Run]) -> list[str]:
    if has_results(file):  # its own source answers for it
        return []
    content = read_arguments(file) if file.name.endswith(".bin") else json_object(file)
    if file.name.endswith("_results.json"):
        return ["/".join(path) for path, value in leaves((), content) if not _has_result(runs, path, value)]
    if file.name == "adapter_config.json":
        return _settings_missing_from(content, [run.params.get("peft_config", {}).get("default", {}) for run in runs])
    return _settings_missing_from(content, [run.params for run in runs])


def _settings_missing_from(settings: dict[str, Any], params_of_runs: Sequence[dict[str, Any]]) -> list[str]:
    # Values are compared as text, in which NaN equals NaN.
    return [
        name
        for name, value in settings.items()
        if not any(name in params and repr(params[name]) == repr(value) for params in params_of_runs)
    ]


def _has_result(runs: Sequence[Run], path: tuple[str, ...], value: Any) -> bool:
    if value is None or path in (("epoch",), ("step",)):  # a state has its checkpoint's
        return True
    if (score := number(value)) is None:
        return any(text.value == value for run in runs for text in run.texts)
    ending = path[-1].removeprefix("eval_").removeprefix("test_")
    for run in runs:
        curves = [series.values for name, series in run.history.series.items() if name.endswith(ending)]
        if curves and is_timing(path[-1]):  # it was only measured again
            return True
        if np.isclose(np.concatenate([*curves, list(run.scores.values())]), score, 0, 0, equal_nan=True).any():
            return True
    return False


def in_event_files(events: EventFiles, runs: Sequence[Run]) -> Iterator[Entry]:
    """Entries for the points and params that only an event file has.

    The model's config is passed over: it is `config.json` with the library's defaults.
    """
    for file, log in events.by_file:
        abandoned = as_runs(attempt for run in runs for attempt in run.abandoned)
        points = points_lacking([*runs, *abandoned], log.history, [FLOAT32], is_own_log=True)
        if count := points.history.points:
            name = f"{file}: {listed(points.history.series)}"
            yield Entry("points", name, _ONLY_IN_EVENT_FILE, count, Fate.NOT_CHOSEN, points)
        # The Trainer masks tokens, and writes objects in its own way.
        arguments = fixed_arguments(log.json_text("args"))
        settings = {name: value for name, value in arguments.items() if isinstance(value, int | float)}
        param_names = {name for run in runs for name in run.params}
        names = _settings_missing_from(settings, [run.params for run in runs])
        names += [name for name in log.hparams if name not in param_names]
        if names:
            yield Entry("params", f"{file}: {listed(names)}", _ONLY_IN_EVENT_FILE, len(names), Fate.NOT_CHOSEN)
