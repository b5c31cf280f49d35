"""The hashes by which a run is recognised. Manifests store them, so their definitions must never change."""

import hashlib
import os
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import numpy as np

from ...model import History, KeyOptions, Manifest, Run, canonical, digest
from ...toolkit.arguments import fixed_arguments, without_paths
from ...toolkit.conventions import is_timing


@lru_cache(maxsize=4096)
def _heading(name: str, points: int) -> bytes:
    return digest([name, points]).encode()


def history_digest(history: History) -> str:
    """Equal for histories with the same steps and values in each metric, whichever trackers they passed through."""
    hasher = hashlib.sha256()
    for name in sorted(history.series):
        steps, values = history.curve(name)
        if name == history.epoch_key:
            first = history.first_epochs()
            steps = steps[first]
            values = values[first]
        hasher.update(_heading(name, len(steps)))
        hasher.update(steps.astype("<i8", copy=False).data)
        hasher.update(canonical(values).astype("<i8", copy=False).data)
    return hasher.hexdigest()[:24]


def _ending_digest(run: Run) -> str | None:
    history = run.history
    scores = run.scores
    if not len(history.ending_rows) and not scores:
        return None
    ending = history.take(history.is_ending)
    ending = ending.pick({name: None for name in ending.series if name != history.epoch_key})
    bits = canonical(np.array(list(scores.values()), np.float64)).tolist()
    return digest([history_digest(ending), dict(zip(scores, bits, strict=True))])


def baseline_rows(history: History) -> int:
    """How many records are of an evaluation before `train()`. A callback puts those first, as endings at step 0."""
    if not len(history.ending_rows) or history.ending_rows[0] or history.steps[0]:
        return 0
    return int(history.is_ending.argmin())


def first_record(history: History) -> History:
    row = baseline_rows(history)
    return history.between(row, row + 1)


def _first_timings(run: Run) -> str | None:
    """A hash of the first evaluation's timings. Only a checkpoint has them exactly, so other runs have none."""
    history = run.history.between(baseline_rows(run.history), len(run.history))
    timings = {}
    for name, (rows, values) in history.series.items():
        if name.startswith("eval/") and is_timing(name) and run.saved_step is not None:
            timings[name] = int(history.steps[rows[0]]), float(values[0])
    first = min((step for step, _ in timings.values()), default=None)
    if first is None or first > (run.saved_step or 0):
        return None
    return digest({name: timing for name, timing in timings.items() if timing[0] == first})


def _resumed_folder(run: Run) -> list[str]:
    """The path is as it was typed, so a relative one is also followed from where `output_dir` was."""
    checkpoint = run.arguments.get("resume_from_checkpoint")
    output_dir = str(run.arguments.get("output_dir"))
    if not isinstance(checkpoint, str) or not (folder := PurePath(checkpoint).parent).name:
        return []
    spellings = [str(folder), f"{folder}/", f"./{folder}", f"./{folder}/"]
    if run.origin and folder.is_absolute() == PurePath(output_dir).is_absolute():
        spellings.append(os.path.normpath(PurePath(run.origin, os.path.relpath(folder, output_dir))))
    return spellings


def _recognition(run: Run) -> dict[str, Any]:
    if run.manifest and run.manifest.superseded:  # it is not to be taken for the copy that has replaced it
        apart = digest([run.manifest.origin, run.manifest.copy_id, run.manifest.generation])
        return {"fingerprint": apart, "origin": apart}
    if run.manifest:  # a migrated run stays who it was
        return run.manifest.contents()
    first = history_digest(first_record(run.history)) if len(run.history) else digest(run.params)
    hashes: dict[str, Any] = {
        "fingerprint": digest(run.id) if run.id else first,
        "origin": digest(run.origin or run.id or run.name),
    }
    hashes["first_timings"] = _first_timings(run)
    if not (arguments := run.arguments):
        return hashes
    fixed = fixed_arguments(arguments)
    return hashes | {
        "arguments": digest({name: value for name, value in arguments.items() if name != "logging_dir"}),
        "arguments_without_paths": digest(without_paths(arguments)),
        # Before version 3 other values were masked. The 3 keeps these two from being compared with those.
        "fixed_arguments": (digest([3, sorted(fixed)]), digest(fixed)),
        "output_dir": digest(arguments["output_dir"]) if "output_dir" in arguments else None,
        "resumed_from": tuple(map(digest, _resumed_folder(run))),
    }


def describe(run: Run, keys: KeyOptions) -> Manifest:
    body = run.history.body
    contents: dict[str, Any] = {"records": len(body), "history": history_digest(body), "params": digest(run.params)}
    return Manifest(
        **_recognition(run) | contents,
        options=keys,
        status=run.status,
        trainer=run.trainer,
        lengths=run.lengths,
        ending=_ending_digest(run),
        log_folders=run.log_folders,
        replaced_results=run.replaced_results,
        saved_step=run.saved_step,
        written_ms=run.written_ms,
    )
