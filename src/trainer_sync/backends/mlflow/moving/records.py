"""Keeps track of a dataset's records. MLflow knows a record by its inputs, and masking changes those.

Records whose inputs differ only in a secret would merge. So in the copy the second has `***#2` for its first mask, the
third `***#3`, and so on. The engine sees each record without that number, and under the path of the source's.
"""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

from ....model import Change, Entity
from ....patterns import lazy_pattern
from ....privacy import mask_traced
from .forms import Row, input_hash, without_mask_numbers

_MASK = lazy_pattern(r"(?<![*\w])\*\*\*(?![*\w])")
_STORED_INPUTS = "stored_inputs"
"""Among the details of a held record."""


def _numbered(inputs: Any, number: int) -> Any:
    return json.loads(_MASK.sub(f"***#{number}", json.dumps(inputs, sort_keys=True), count=1))


def _without_number(record: Row) -> Row:
    return {**record, "inputs": without_mask_numbers(record["inputs"])}


def _records(dataset: Entity) -> dict[str, Row]:
    """By their whole paths."""
    return {f"records/{key}": record for key, record in sorted(dataset.under("records/").items())}


def _source_paths(wanted: Entity, copy_only: dict[str, Row], held: Entity) -> dict[str, str]:
    """For each of the copy's records that stands for a masked one of the source's, the path of that one."""
    unmatched = defaultdict[str, list[str]](list)
    for path, record in copy_only.items():
        unmatched[input_hash(record["inputs"])].append(path)
    source_paths = {}
    changed = {}
    for path, record in _records(wanted).items():
        if path in held.fields:
            continue
        # An archive's records are masked already.
        outgoing = record if input_hash(record["inputs"]) in unmatched else mask_traced(record)
        candidates = unmatched.get(input_hash(outgoing["inputs"]), [])
        if equal := next((candidate for candidate in candidates if copy_only[candidate] == outgoing), None):
            candidates.remove(equal)
            source_paths[equal] = path
        else:
            changed[path] = candidates
    for path, candidates in changed.items():  # last, so that none takes the copy of an unchanged record
        if candidates:
            source_paths[candidates.pop(0)] = path
    return source_paths


def under_paths_of(wanted: Entity, held: Entity) -> Entity:
    """The copy, with each masked record under the path of the source's."""
    copy_only = {path: _without_number(record) for path, record in _records(held).items() if path not in wanted.fields}
    if not copy_only:
        return held
    fields = dict(held.fields)
    details = dict(held.details)
    for path, source_path in _source_paths(wanted, copy_only, held).items():
        details[source_path] = details.pop(path) | {_STORED_INPUTS: fields.pop(path)["inputs"]}
        fields[source_path] = copy_only[path]
    return replace(held, fields=fields, details=details)


def _stored_inputs(held: Entity | None) -> dict[str, Any]:
    """The inputs that each held record really has, by key."""
    if not held:
        return {}
    records = held.under("records/")
    return {key: held.details[f"records/{key}"].get(_STORED_INPUTS, records[key]["inputs"]) for key in records}


def _free_inputs(inputs: Any, taken: set[str]) -> Any | None:
    """The inputs, with a number if another record has them. None if they have no mask to put one on."""
    numbered = inputs
    number = 1
    while input_hash(numbered) in taken:
        number += 1
        numbered = _numbered(inputs, number)
        if numbered == inputs:
            return None
    return numbered


def to_write(change: Change) -> dict[str, Any]:
    """The records to write, by key. One that would merge with another is left out, which the engine reports."""
    held_records = change.held.under("records/") if change.held else {}
    stored_inputs = _stored_inputs(change.held)
    taken = set(map(input_hash, stored_inputs.values()))
    records = {}
    for key, record in sorted(change.under("records/").items()):
        if key in held_records and held_records[key]["inputs"] == record["inputs"]:
            inputs = stored_inputs[key]
        else:
            inputs = _free_inputs(record["inputs"], taken)
        if inputs is not None:
            taken.add(input_hash(inputs))
            records[key] = record | {"inputs": inputs}
    return records


def superseded_ids(change: Change, written: dict[str, Any]) -> list[str]:
    """The ids of the held records that now come with other inputs, as after `--no-mask`."""
    if not change.held:
        return []
    stored_inputs = _stored_inputs(change.held)
    keys = [key for key, record in written.items() if key in stored_inputs and stored_inputs[key] != record["inputs"]]
    return [change.held.details[f"records/{key}"]["dataset_record_id"] for key in keys]
