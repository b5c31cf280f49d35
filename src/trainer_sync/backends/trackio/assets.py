"""Lists what a run has besides its curves: rich values, system metrics, its console and its artifacts."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...contract import UNKNOWN, Asset, Content, Entry, Inventory, PermanentError
from ...toolkit import as_json, digest, number
from .database import NOT_CARRIED, Artifact, RawRun
from .folder import RunFolder
from .runs import LoggedValues, RichValue, times_of
from .values import FIELDS, KINDS, content_of, details_of


def _present(file: Path) -> Path:
    if not file.is_file():
        raise PermanentError(f"{file} is missing. Copy Trackio's whole folder, not only the database.")
    return file


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0


def _rich_asset(rich: RichValue, position: int, folder: RunFolder) -> Asset:
    def fetch(_: Path) -> Content:
        return content_of(rich.value, lambda path: _present(folder.logged_file(path)))

    text = as_json(rich.value)
    size = len(text)
    if "file_path" in rich.value:
        with suppress(PermanentError):  # fetching it says so
            size = _size(folder.logged_file(rich.value["file_path"]))
    return Asset(
        kind=KINDS[rich.value["_type"]],
        name=rich.name,
        step=rich.step,
        position=position,
        time_ms=rich.time_ms,
        details=details_of(rich.value),
        size=size,
        # Trackio never rewrites a file, and names each by chance, so the value tells of its content.
        version=digest(text.decode()),
        fetch=fetch,
    )


def _system_assets(raw_run: RawRun, left_behind: Counter[str]) -> Iterator[Asset]:
    curves: dict[str, dict[str, list[float]]] = {}
    for row, time in zip(raw_run.system, times_of(raw_run.system, []), strict=True):
        for name, value in row.values.items():
            if (point := number(value)) is not None:
                curve = curves.setdefault(name, {"times_ms": [], "values": []})
                curve["times_ms"].append(time)
                curve["values"].append(point)
            elif value is not None:
                left_behind[f"values of the system metric {name} that are no numbers"] += 1
    return (
        Asset.of(as_json(samples), kind="system", name=name, details={"naming": "trackio"})
        for name, samples in curves.items()
    )


def _console(name: str, chunks: list[Path]) -> Asset:
    size = sum(map(_size, chunks))
    return Asset(
        kind="console", name=name, size=size, version=str(size), fetch=lambda _: b"".join(map(Path.read_bytes, chunks))
    )


def _artifact(artifact: Artifact, folder: RunFolder) -> Iterator[Asset]:
    def fetch(sha256: str, _: Path) -> Path:
        return _present(folder.blob(sha256))

    name = f"{artifact.name}:v{artifact.version}"
    entries = json.loads(artifact.manifest)
    about = {
        "type": artifact.type,
        "description": artifact.description,
        "metadata": json.loads(artifact.metadata or "{}"),
    }
    about["aliases"] = sorted(json.loads(artifact.aliases))
    about["references"] = {entry["path"]: entry["ref"] for entry in entries if entry.get("ref")}
    yield Asset.of(as_json(about), kind="artifacts", name=name, details={"form": "artifact"})
    for entry in entries:
        if entry.get("ref"):
            continue
        path = f"{name}/{entry['path']}"
        sha256 = entry["digest"]
        yield Asset(kind="artifacts", name=path, size=entry["size"], version=sha256, fetch=partial(fetch, sha256))


def inventory(raw_run: RawRun, logged: LoggedValues, folder: RunFolder) -> Inventory:
    left_behind = Counter[str]()
    assets = []
    seen = Counter[tuple[str, str, int]]()
    for rich in logged.rich:
        if kind := KINDS.get(str(rich.value["_type"])):
            position = rich.value.get("position", seen[kind, rich.name, rich.step])
            seen[kind, rich.name, rich.step] = position + 1
            assets.append(_rich_asset(rich, position, folder))
            for field, content in rich.value.items():
                if field not in FIELDS and content is not None:
                    left_behind[f"the field {field} of {rich.name}"] += 1
        else:
            left_behind[f"{rich.value['_type']} values of {rich.name}"] += 1
    assets += _system_assets(raw_run, left_behind)
    assets += (_console(name, chunks) for name, chunks in folder.consoles(raw_run.name or "").items())
    assets += (asset for artifact in raw_run.artifacts for asset in _artifact(artifact, folder))
    others = [Entry(UNKNOWN, name, NOT_CARRIED, count) for name, count in left_behind.items()]
    return Inventory(assets, raw_run.others + others)
