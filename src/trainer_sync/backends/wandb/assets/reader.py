"""Lists what a run holds in W&B's native forms, without reading any file."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ....errors import PermanentError
from ....model import UNKNOWN, Asset, Content, Entry, Fate, Inventory, digest, sha256
from ....model.asset import Kind
from .. import additions, layout
from ..naming import NESTED, flattened, steps_on
from ..runs import Facts, Rows, naming_of
from . import artifacts, media, streams, tables
from .base import LEDGER, Artifact, Stored

STEPLESS = "trainer_sync_stepless"
"""In a value of ours: its asset has no step, although a row must have one."""


def _content_key(value: Any) -> str | None:
    """Tells media of one name apart. None for a value of which the service's summary has only the type."""
    if not isinstance(value, dict):
        return None
    for field in ("path", "filenames", "values"):
        if value.get(field):
            return repr(value[field])
    return None


def _logged(facts: Facts, rows: Rows) -> Iterator[tuple[str, int | None, int | None, Any]]:
    """The name, step, time and value of all that is no number."""
    naming = naming_of(facts, rows)
    summary = Rows(keep_media=True)
    history = flattened(rows.history, naming.names)
    steps = {axis: [0, *steps_on(history, axis).tolist()] for axis in naming.usable}
    for each in rows.media:
        axis = naming.axis(name := naming.names.get(each.key, each.key))
        is_stepless = isinstance(each.value, dict) and each.value.get(STEPLESS)
        yield name, None if is_stepless else steps[axis][each.records] if axis else each.step, each.time_ms, each.value
    in_rows = {(each.key.replace(NESTED, "."), _content_key(each.value)) for each in rows.media}
    names = {name for name, _ in in_rows}
    for each in summary.read([facts.summary]).media:
        if not isinstance(each.value, dict):
            continue
        name = each.key.replace(NESTED, ".")
        content = _content_key(each.value)
        # The summary repeats a row's value, unless somebody has put another there.
        if name not in names or (content and (name, content) not in in_rows):
            yield name, None, None, each.value


def _file(run: Stored, value: Mapping[str, Any], folder: Path, *, checked: bool) -> Content:
    if "path" not in value and isinstance(address := value.get("artifact_path"), str):
        raise PermanentError(f"It is only in the artifact at {address}.")
    local = run.file(value.get("path"), folder)
    if checked and not sha256(local).startswith(media.promised_hash(value)):
        raise PermanentError(f"Its file {value['path']} is damaged, or has been changed.")
    return local


def _asset(run: Stored, kind: Kind, value: Mapping[str, Any], *, is_copy: bool, **where: Any) -> Asset:
    if kind == "histograms":
        size = 60 * len(counts) if isinstance(counts := value.get("values"), list) else 0
        version = digest([value.get(key) for key in ("bins", "packedBins", "values")])
        return Asset(kind=kind, **where, size=size, version=version, fetch=lambda _: media.histogram(value))
    path = value.get("path")
    hash = media.promised_hash(value)
    paths = (path,) if isinstance(path, str) else ()
    size = max(run.files.get(str(path), 0), 0)
    if kind == "tables":
        version = digest([hash, value.get("nrows"), value.get("artifact_path")])
        whole = partial(tables.fetch, run, value, both=is_copy)
        return Asset(kind=kind, **where, size=size, version=version, paths=paths, fetch=whole)
    fetch = partial(_file, run, value, checked=not is_copy)
    details = media.details_of(value)
    return Asset(kind=kind, **where, details=details, size=size, version=hash or str(size), paths=paths, fetch=fetch)


def _in_rows(run: Stored, facts: Facts, rows: Rows, *, is_copy: bool) -> Inventory:
    found = {}
    counts = Counter[tuple[Kind, str, int | None]]()
    left_out: dict[str, Counter[str]] = {}
    for name, step, time_ms, value in _logged(facts, rows):
        where: dict[str, Any] = {"name": name, "step": step, "time_ms": time_ms or None}
        if isinstance(value, dict):
            singles = media.singles(value, left_out.setdefault(name, Counter()))
            each = [_asset(run, *single, is_copy=is_copy, **where) for single in singles]
        else:
            each = [Asset.of(value.encode(errors="replace"), kind="text", **where)]
        if step is None and each:  # a later one replaces it
            counts[each[0].identity[:3]] = 0
        for asset in each:
            asset = replace(asset, position=counts[asset.identity[:3]])
            counts[asset.identity[:3]] += 1
            found[asset.identity] = asset
    others = [
        Entry("other media", f"{name} ({type})", "no other tracker has a form for it", count)
        for name, types in left_out.items()
        for type, count in types.items()
    ]
    return Inventory(list(found.values()), others)


def _number(artifact: Artifact) -> int:
    return int(artifact.version.removeprefix("v"))


def _held_artifacts(run: Stored, logged: Sequence[Artifact], stored: Mapping[str, Any] | None) -> dict[str, Artifact]:
    """Ours under the names that they came with, and those that the run logged itself."""
    held = {}
    newest: dict[str, float] = {}
    if stored:
        for name, id in stored.get(LEDGER, {}).get("artifacts", {}).items():
            collection = artifacts.collection(name)
            if artifact := run.artifact(artifacts.BY_CLIENT, id):
                held[name] = replace(artifact, aliases=())
                newest[collection] = max(newest.get(collection, -1), _number(artifact))
            if stored["manifest"].get("writing"):  # it may have logged a version that it has not noted yet
                newest[collection] = math.inf
    # Each further file has made another version of ours. A later one than those is somebody else's.
    theirs = [each for each in logged if _number(each) > newest.get(each.name, -1)]
    return {f"{each.name}:{each.version}": each for each in theirs if layout.is_users_artifact(each.type)} | held


def _artifacts_left_out(logged: Sequence[Artifact], facts: Facts, rows: Rows) -> Iterator[Entry]:
    for artifact in logged:
        name = f"{artifact.name}:{artifact.version}"
        for link in artifact.links:
            yield Entry("registry links", f"{name} in {link}", "no push carries them")
        if artifact.type.startswith("wandb-") and artifact.type not in layout.EXPORT_TYPES:
            yield Entry(UNKNOWN, f"the artifact {name}", f"W&B keeps the type {artifact.type} for itself")
    stored = layout.description_in(facts.config)
    if not (stored and stored["manifest"].get("writing")):  # a write logs a table's artifact before its row
        values = [value for _, _, _, value in _logged(facts, rows) if isinstance(value, dict)]
        addresses = {str(value["artifact_path"]) for value in values if value.get("artifact_path")}
        tables = {(artifact.name, artifact.version) for artifact in logged if artifact.type == "run_table"}
        if len(tables) > len(addresses):
            cause = "neither a row nor the summary points to them"
            yield Entry("unused tables", "run_table artifacts", cause, len(tables) - len(addresses))


def inventory(run: Stored, facts: Facts, rows: Rows, *, is_copy: bool = False) -> Inventory:
    """Without the system metrics and the console of a run that was logged live. `is_copy` reads it for comparing."""
    stored = layout.description_in(facts.config)
    found = _in_rows(run, facts, rows, is_copy=is_copy)
    if stored:
        found.assets += streams.listed(run, stored.get(LEDGER, {}))
        found.others += additions.in_rows_and_summary(facts, rows, stored)
    try:
        logged = run.logged()
        held = _held_artifacts(run, logged, stored)
    except PermanentError as error:
        cause = f"they cannot be listed: {error}"
        found.others.append(Entry("artifacts", "the run's artifacts", cause, fate=Fate.NOT_CHECKED))
        return found
    found.others += _artifacts_left_out(logged, facts, rows)
    for name, artifact in held.items():
        try:
            found.assets += list(artifacts.listed(run, name, artifact))
        except PermanentError as error:
            found.others.append(Entry("artifacts", name, f"it cannot be read: {error}"))
    return found
