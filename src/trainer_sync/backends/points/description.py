"""All of a run but its points, as JSON in some of its rows."""

import hashlib
import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...model import History, Ints, Run, canonical, digest
from ...model.run import LABELS, SOURCE_ID_TAG

VERSION = 1


def _parent_id(known_as: str) -> str:
    """An id that differs from the original's, or a table that somebody has edited could pass for the original."""
    return f"points:{known_as if re.fullmatch('[0-9a-f]{24}', known_as) else digest(known_as)}"


def _original_id(run: Run) -> str | None:
    """The id by which a push knows the run, if it has come from a tracker."""
    if not run.manifest:
        return run.id
    earlier_ids = run.tags.get(SOURCE_ID_TAG, "").split()
    return next((run_id for run_id in earlier_ids if digest(run_id) == run.manifest.fingerprint), None)


def _seal(run: Run) -> str:
    """A hash of the name, params, points and scores."""
    hasher = hashlib.sha256(digest([run.name, run.params]).encode())
    for name in sorted(run.history.series):
        steps, values = run.history.curve(name)
        hasher.update(digest(name).encode() + steps.tobytes() + canonical(values).tobytes())
    hasher.update(ascii(sorted(run.scores.items())).encode())
    return hasher.hexdigest()[:24]


def _known_as(run: Run, fields: dict[str, Any]) -> str | None:
    """Unchanged, it is its original, and gets no twin. Changed, it must not pass for that by its first rows."""
    if "seal" not in fields:
        return run.id
    if fields["seal"] == _seal(run):
        return fields.get("original") or run.id
    return run.id or f"points:{digest([fields['seal'], run.name])}"


def with_original_ids(runs: list[tuple[Run, dict[str, Any]]]) -> list[Run]:
    """Takes each run with its description."""
    ids = [_known_as(run, fields) for run, fields in runs]
    new_ids = {run.id: new_id for (run, _), new_id in zip(runs, ids, strict=True) if run.id}
    return [
        run.replace(id=new_id, parent=new_ids.get(run.parent or "", run.parent))
        for (run, _), new_id in zip(runs, ids, strict=True)
    ]


def describe(run: Run, label: str, *, is_whole: bool) -> str:
    """`is_whole`: no option has left out or renamed any of the run's points."""
    fields = {"version": VERSION, **run.labels, "rounded": run.rounded, "epoch_key": run.history.epoch_key}
    fields["endings"] = run.history.ending_rows.tolist()
    if label == run.name:  # so that it can be changed in its column
        del fields["name"]
    if run.has_children:
        fields["id"] = _parent_id(run.manifest.fingerprint if run.manifest else run.id or label)
    if run.parent:
        fields["parent"] = _parent_id(run.parent)
    fields["seal"] = _seal(run)
    if is_whole and (original := _original_id(run)):
        fields["original"] = original
    return json.dumps(fields, separators=(",", ":"))


def described(fields: dict[str, Any], label: str, history: History, records: Ints) -> Run:
    """`records` has the number that each record of the history has in the table."""
    if fields.get("version", VERSION) > VERSION:
        raise ValueError("a newer trainer-sync wrote it, so upgrade")
    endings = np.flatnonzero(np.isin(records, fields.get("endings", ())))
    history = replace(history, epoch_key=fields.get("epoch_key"), ending_rows=endings)
    given = {name: fields[name] for name in (*LABELS, "id", "parent", "rounded") if name in fields}
    return Run.model_validate({"name": label, **given, "history": history})
