"""The hashes by which a run is recognised. Manifests store them, so their definitions must never change."""

import hashlib
from functools import lru_cache
from typing import Any

import numpy as np

from ...model import History, KeyOptions, Manifest, Run, canonical, digest
from ...toolkit.arguments import fixed_arguments, without_paths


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
            steps, values = steps[first], values[first]
        hasher.update(_heading(name, len(steps)))
        hasher.update(steps.astype("<i8", copy=False).data)
        hasher.update(canonical(values).astype("<i8", copy=False).data)
    return hasher.hexdigest()[:24]


def _ending_digest(run: Run) -> str | None:
    history, scores = run.history, run.scores
    if not len(history.ending_rows) and not scores:
        return None
    ending = history.take(history.is_ending)
    ending = ending.pick({name: None for name in ending.series if name != history.epoch_key})
    bits = canonical(np.array(list(scores.values()), np.float64)).tolist()
    return digest([history_digest(ending), dict(zip(scores, bits, strict=True))])


def _recognition(run: Run) -> dict[str, Any]:
    if run.manifest:  # a migrated run stays who it was
        return run.manifest.contents()
    first = history_digest(run.history.between(0, 1)) if len(run.history) else digest(run.params)
    found = {"fingerprint": digest(run.id) if run.id else first, "origin": digest(run.origin or run.id or run.name)}
    if not (arguments := run.arguments):
        return found
    fixed = fixed_arguments(arguments)
    return found | {
        "arguments": digest({name: value for name, value in arguments.items() if name != "logging_dir"}),
        "arguments_without_paths": digest(without_paths(arguments)),
        # Before version 3 other values were masked. The 3 keeps these two from being compared with those.
        "fixed_arguments": (digest([3, sorted(fixed)]), digest(fixed)),
        "output_dir": digest(arguments["output_dir"]) if "output_dir" in arguments else None,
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
    )
