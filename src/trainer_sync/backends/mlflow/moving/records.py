"""MLflow knows a dataset's record by its inputs, and masking changes those."""

from dataclasses import replace
from typing import Any

from ....model import Change, Entity
from ....privacy import mask_traced
from .forms import input_hash, record_path


def under_paths_of(wanted: Entity, held: Entity) -> Entity:
    """The copy, with each masked record under the path of the source's."""
    strangers = {f"records/{key}" for key in held.under("records/")} - wanted.fields.keys()
    if not strangers:
        return held
    paths: dict[str, str] = {}
    for key, record in sorted(wanted.under("records/").items()):
        if f"records/{key}" in held.fields:
            continue
        for form in (record, mask_traced(record)):
            path = record_path(input_hash(form["inputs"]))
            if path in strangers and (path not in paths or held.fields[path] == form):
                paths[path] = f"records/{key}"
                break
    fields = {paths.get(path, path): value for path, value in held.fields.items()}
    details = {paths.get(path, path): value for path, value in held.details.items()}
    return replace(held, fields=fields, details=details)


def to_write(change: Change) -> dict[str, Any]:
    """The records to write, by key.

    A record whose inputs have become those of another is left out, since the two would merge.
    """
    changed = change.under("records/")
    taken = {
        input_hash(record["inputs"]) for key, record in change.entity.under("records/").items() if key not in changed
    }
    records = {}
    for key, record in sorted(changed.items()):
        if input_hash(record["inputs"]) not in taken:
            taken.add(input_hash(record["inputs"]))
            records[key] = record
    return records


def superseded_ids(change: Change, written: dict[str, Any]) -> list[str]:
    """The ids of the held records that now come with other inputs, as after `--no-mask`."""
    if not change.held:
        return []
    held = change.held.under("records/")
    keys = (key for key, record in written.items() if key in held and held[key]["inputs"] != record["inputs"])
    return [change.held.details[f"records/{key}"]["dataset_record_id"] for key in keys]
