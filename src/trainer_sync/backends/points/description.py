"""All of a run but its points, as JSON in the first of its rows."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ...model import History, Ints, Run, digest
from ...model.run import LABELS

VERSION = 1


def _parent_id(known_as: str) -> str:
    """Not the original's id, or a table that somebody has edited could pass for the original."""
    return f"points:{known_as if re.fullmatch('[0-9a-f]{24}', known_as) else digest(known_as)}"


def describe(run: Run, label: str) -> str:
    fields = {"version": VERSION, **run.labels, "rounded": run.rounded, "epoch_key": run.history.epoch_key}
    fields["endings"] = run.history.ending_rows.tolist()
    if label == run.name:  # so that it can be changed in its column
        del fields["name"]
    if run.has_children:
        fields["id"] = _parent_id(run.manifest.fingerprint if run.manifest else run.id or label)
    if run.parent:
        fields["parent"] = _parent_id(run.parent)
    return json.dumps(fields, separators=(",", ":"))


def described(fields: dict[str, Any], label: str, history: History, records: Ints) -> Run:
    """`records` has the number that each record of the history has in the table."""
    if fields.get("version", VERSION) > VERSION:
        raise ValueError("a newer trainer-sync wrote it, so upgrade")
    endings = np.flatnonzero(np.isin(records, fields.get("endings", ())))
    history = replace(history, epoch_key=fields.get("epoch_key"), ending_rows=endings)
    known = {name: fields[name] for name in (*LABELS, "id", "parent", "rounded") if name in fields}
    return Run.model_validate({"name": label, **known, "history": history})
