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
from ..runs import Rows, RunInfo, naming_of
from . import artifacts, media, streams, tables
from .base import LEDGER, Artifact, StoredRun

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


def _logged(info: RunInfo, rows: Rows) -> Iterator[tuple[str, int | None, int | None, Any]]:
    """The name, step, time and value of all that is no number."""
    naming = naming_of(info, rows)
    summary = Rows(keep_media=True)
    history = flattened(rows.history, naming.names)
    steps = {axis: [0, *steps_on(history, axis).tolist()] for axis in naming.usable}
    for logged in rows.media:
        name = naming.names.get(logged.key, logged.key)
        if isinstance(logged.value, dict) and logged.value.get(STEPLESS):
            step = None
        elif axis := naming.axis(name):
            step = steps[axis][logged.records]
        else:
            step = logged.step
        yield name, step, logged.time_ms, logged.value
    in_rows = {(logged.key.replace(NESTED, "."), _content_key(logged.value)) for logged in rows.media}
    names = {name for name, _ in in_rows}
    for logged in summary.read([info.summary]).media:
        if not isinstance(logged.value, dict):
            continue
        name = logged.key.replace(NESTED, ".")
        content = _content_key(logged.value)
        # The summary repeats a row's value, unless somebody has put another there.
        if name not in names or (content and (name, content) not in in_rows):
            yield name, None, None, logged.value


def _file(run: StoredRun, value: Mapping[str, Any], folder: Path, *, checked: bool) -> Content:
    if "path" not in value and isinstance(address := value.get("artifact_path"), str):
        raise PermanentError(f"It is only in the artifact at {address}.")
    local = run.file(value.get("path"), folder)
    if checked and not sha256(local).startswith(media.recorded_hash(value)):
        raise PermanentError(f"Its file {value['path']} is damaged, or has been changed.")
    return local


def _asset(run: StoredRun, kind: Kind, value: Mapping[str, Any], *, is_copy: bool, **where: Any) -> Asset:
    if kind == "histograms":
        size = 60 * len(counts) if isinstance(counts := value.get("values"), list) else 0
        version = digest([value.get(key) for key in ("bins", "packedBins", "values")])
        return Asset(kind=kind, **where, size=size, version=version, fetch=lambda _: media.histogram(value))
    path = value.get("path")
    hash = media.recorded_hash(value)
    paths = (path,) if isinstance(path, str) else ()
    size = max(run.files.get(str(path), 0), 0)
    if kind == "tables":
        version = digest([hash, value.get("nrows"), value.get("artifact_path")])
        whole = partial(tables.fetch, run, value, both=is_copy)
        return Asset(kind=kind, **where, size=size, version=version, paths=paths, fetch=whole)
    fetch = partial(_file, run, value, checked=not is_copy)
    details = media.details_of(value)
    return Asset(kind=kind, **where, details=details, size=size, version=hash or str(size), paths=paths, fetch=fetch)


def _in_rows(run: StoredRun, info: RunInfo, rows: Rows, *, is_copy: bool) -> Inventory:
    by_identity = {}
    counts = Counter[tuple[Kind, str, int | None]]()
    left_out: dict[str, Counter[str]] = {}
    for name, step, time_ms, value in _logged(info, rows):
        where: dict[str, Any] = {"name": name, "step": step, "time_ms": time_ms or None}
        if isinstance(value, dict):
            singles = media.singles(value, left_out.setdefault(name, Counter()))
            assets = [_asset(run, *single, is_copy=is_copy, **where) for single in singles]
        else:
            assets = [Asset.of(value.encode(errors="replace"), kind="text", **where)]
        if step is None and assets:  # a later one replaces it
            counts[assets[0].identity[:3]] = 0
        for asset in assets:
            asset = replace(asset, position=counts[asset.identity[:3]])
            counts[asset.identity[:3]] += 1
            by_identity[asset.identity] = asset
    others = [
        Entry("other media", f"{name} ({type})", "no other tracker has a form for it", count)
        for name, types in left_out.items()
        for type, count in types.items()
    ]
    return Inventory(list(by_identity.values()), others)


def _number(artifact: Artifact) -> int:
    return int(artifact.version.removeprefix("v"))


def _held_artifacts(
    run: StoredRun, logged: Sequence[Artifact], stored: Mapping[str, Any] | None
) -> dict[str, Artifact]:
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
    theirs = [version for version in logged if _number(version) > newest.get(version.name, -1)]
    return {
        f"{version.name}:{version.version}": version for version in theirs if layout.is_users_artifact(version.type)
    } | held


def _artifacts_left_out(logged: Sequence[Artifact], info: RunInfo, rows: Rows) -> Iterator[Entry]:
    for artifact in logged:
        name = f"{artifact.name}:{artifact.version}"
        for link in artifact.links:
            yield Entry("registry links", f"{name} in {link}", "no push carries them")
        if artifact.type.startswith("wandb-") and artifact.type not in layout.EXPORT_TYPES:
            yield Entry(UNKNOWN, f"the artifact {name}", f"W&B reserves the type {artifact.type}")
    stored = layout.description_in(info.config)
    if not (stored and stored["manifest"].get("writing")):  # a write logs a table's artifact before its row
        values = [value for _, _, _, value in _logged(info, rows) if isinstance(value, dict)]
        addresses = {str(value["artifact_path"]) for value in values if value.get("artifact_path")}
        tables = {(artifact.name, artifact.version) for artifact in logged if artifact.type == "run_table"}
        if len(tables) > len(addresses):
            cause = "neither a row nor the summary points to them"
            yield Entry("unused tables", "run_table artifacts", cause, len(tables) - len(addresses))


def list_assets(run: StoredRun, info: RunInfo, rows: Rows, *, is_copy: bool = False) -> Inventory:
    """Without the system metrics and the console of a run that was logged live. `is_copy` reads it for comparing."""
    stored = layout.description_in(info.config)
    inventory = _in_rows(run, info, rows, is_copy=is_copy)
    if stored:
        inventory.assets += streams.listed(run, stored.get(LEDGER, {}))
        inventory.others += additions.in_rows_and_summary(info, rows, stored)
    try:
        logged = run.logged()
        held = _held_artifacts(run, logged, stored)
    except PermanentError as error:
        cause = f"they cannot be listed: {error}"
        inventory.others.append(Entry("artifacts", "the run's artifacts", cause, fate=Fate.NOT_CHECKED))
        return inventory
    inventory.others += _artifacts_left_out(logged, info, rows)
    for name, artifact in held.items():
        try:
            inventory.assets += list(artifacts.listed(run, name, artifact))
        except PermanentError as error:
            inventory.others.append(Entry("artifacts", name, f"it cannot be read: {error}"))
    return inventory
