"""Tables. W&B keeps each twice: in full in an artifact, and as a run file that is cut and has no media."""

import base64
import io
import json
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from ....errors import PermanentError
from ....model import Asset, Content, as_bytes, as_json, digest, sha256
from . import artifacts, media
from .base import Artifact, Fitted, Member, StoredRun, safe_name

_RUN_FILE_ROWS = 10_000
_CELLS = {"image-file": "image", "audio-file": "audio", "video-file": "video", "html-file": "html"}
_CELL_TYPES = {name: type for type, name in _CELLS.items()}
_PLACEHOLDERS = ("Image", "Audio", "Video", "Html", "Object3D", "Molecule", "Plotly", "Bokeh", "Table")
_DERIVED = ("path", "sha256", "size", "width", "height")
_PLAIN = {str: "string", bool: "boolean", int: "number", float: "number"}


def _parsed(text: bytes) -> dict[str, Any]:
    try:
        table = json.loads(text)
        if all(isinstance(part, list) for part in (table["columns"], table["data"], *table["data"])):
            return dict(table)
    except (ValueError, TypeError, KeyError, RecursionError):
        pass
    raise PermanentError("Its file is damaged, and holds no table.")


def _inlined(cell: Any, read: Callable[[str], bytes]) -> Any:
    """The cell with the file's bytes in the place of each path, a mask's too."""
    if isinstance(cell, list):
        return [_inlined(part, read) for part in cell]
    if not isinstance(cell, dict):
        return cell
    inner = {key: _inlined(part, read) for key, part in cell.items()}
    if not (isinstance(type := cell.get("_type"), str) and isinstance(path := cell.get("path"), str)):
        return inner
    return {key: part for key, part in inner.items() if key not in _DERIVED} | {
        "_type": _CELLS.get(type, type),
        "format": PurePosixPath(path).suffix[1:].lower(),
        "base64": base64.b64encode(read(path)).decode(),
    }


def _arrays(column_type: Any) -> Mapping[str, str] | None:
    """Where a column of large arrays is stored. Such a column has empty cells, and a file of its own."""
    params = (column_type.get("params") if isinstance(column_type, dict) else None) or {}
    return params.get("serialization_path") or next(filter(None, map(_arrays, params.get("allowed_types", ()))), None)


def _whole(text: bytes, read: Callable[[str], bytes]) -> bytes:
    table = _parsed(text)
    data = _inlined(table["data"], read)
    types = (table.get("column_types") or {}).get("params", {}).get("type_map", {})
    for index, column in enumerate(table["columns"]):
        if stored := _arrays(types.get(str(column))):
            cells = np.load(io.BytesIO(read(stored["path"])), allow_pickle=False)[stored["key"]]
            for row, cell in zip(data, cells, strict=False):
                row[index] = cell.tolist()
    return as_json({"columns": table["columns"], "data": data})


def _from_artifact(run: StoredRun, address: str, folder: Path) -> bytes:
    def read(path: str) -> bytes:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            return as_bytes(artifacts.member_content(run, artifact, path, Path(scratch)))

    artifact, path = artifacts.addressed(run, address)
    return _whole(read(path), read)


def _from_run_file(run: StoredRun, value: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    text = run.file(value.get("path"), folder).read_bytes()
    if not sha256(text).startswith(media.recorded_hash(value)):
        raise PermanentError(f"Its file {value['path']} is damaged, or has been changed.")
    return _parsed(text)


def fetch(run: StoredRun, value: Mapping[str, Any], folder: Path, *, both: bool) -> bytes:
    """The whole table as JSON. With `both`, the run file and the artifact must each be undamaged."""
    lost = "The run file is its only copy."
    if isinstance(address := value.get("artifact_path"), str):
        try:
            if both:
                _from_run_file(run, value, folder)
            return _from_artifact(run, address, folder)
        except PermanentError as error:
            if both:
                raise
            lost = str(error)
    table = _from_run_file(run, value, folder)
    rows = table["data"]
    count = value.get("nrows")
    if value["_type"] == "table-file" and isinstance(count, int) and count > len(rows):
        raise PermanentError(f"The run file has only {len(rows):,} of its {count:,} rows. {lost}")
    for column, cells in zip(table["columns"], zip(*rows, strict=False), strict=False):
        words = {str(cell) for cell in cells if cell is not None}
        if address and len(words) == 1 and words <= {*_PLACEHOLDERS}:
            raise PermanentError(f"The run file lacks the media of the column {column}. {lost}")
    return as_json({"columns": table["columns"], "data": rows})


class Packed(NamedTuple):
    run_file: bytes
    full: bytes
    cell_files: dict[str, bytes]
    shape: dict[str, int]


def _column_type(cells: list[Any]) -> dict[str, Any]:
    def name(cell: Any) -> str:
        return (
            cell["_type"] if isinstance(cell, dict) and "sha256" in cell and cell.get("_type") in [*_CELLS] else "any"
        )

    names = {_PLAIN.get(type(cell)) or name(cell) for cell in cells if cell is not None}
    if len(names) != 1 or "any" in names:
        names = {"any"}
    return {"wb_type": "union", "params": {"allowed_types": [{"wb_type": wb_type} for wb_type in ("none", *names)]}}


def _packed(content: Content) -> Packed:
    table = _parsed(as_bytes(content))
    files = dict[str, bytes]()

    def with_paths(cell: Any) -> Any:
        if isinstance(cell, list):
            return list(map(with_paths, cell))
        if not isinstance(cell, dict):
            return cell
        inner = {key: with_paths(part) for key, part in cell.items()}
        if not (isinstance(type := cell.get("_type"), str) and isinstance(cell.get("base64"), str)):
            return inner
        data = base64.b64decode(inner.pop("base64"))
        path = f"media/cells/{sha256(data)[:20]}.{safe_name(cell.get('format') or 'bin', 10)}"
        files[path] = data
        dimensions = media.dimensions(data) if type == "image" else {}
        return inner | {"_type": _CELL_TYPES.get(type, type), "path": path, "sha256": sha256(data), **dimensions}

    def placeholder(cell: Any) -> Any:
        return str(cell["_type"]).title() if isinstance(cell, dict) and {"_type", "base64"} <= cell.keys() else cell

    columns = table["columns"]
    data = with_paths(table["data"])
    if len({*map(str, columns)}) < len(columns) or any(len(row) != len(columns) for row in data):
        raise ValueError("W&B tells columns apart by their names")
    types = {str(column): _column_type([row[index] for row in data]) for index, column in enumerate(columns)}
    shape = {"ncols": len(columns), "nrows": len(data)}
    full = {"_type": "table", "columns": columns, "data": data, **shape}
    full["column_types"] = {"wb_type": "typedDict", "params": {"type_map": types}}
    cut = {"columns": columns, "data": [list(map(placeholder, row)) for row in table["data"][:_RUN_FILE_ROWS]]}
    return Packed(as_json(cut), as_json(full), files, shape)


def fit(asset: Asset, content: Content) -> Fitted | None:
    try:
        packed = _packed(content)
        shown = _whole(packed.full, packed.cell_files.__getitem__)
    except (PermanentError, ValueError, KeyError, RecursionError):
        return None
    path = media.path_for(asset, sha256(shown), "table.json")
    return replace(asset, paths=(path,)), content if shown == as_bytes(content) else shown


def stored_forms(run_id: str, asset: Asset, content: Content) -> tuple[dict[str, Any], bytes, Artifact]:
    """The row's value, the run file and the artifact."""
    packed = _packed(content)
    parts = asset.name.split("/")
    entry = "/".join(safe_name(part) or "_" for part in parts[-4:]) + ".table.json"
    members = {path: Member.of(data) for path, data in (packed.cell_files | {entry: packed.full}).items()}
    name = f"run-{safe_name(run_id, 40)}-{safe_name(asset.name, 60)}-{digest(asset.name)[:6]}"
    artifact = artifacts.identified(run_id, Artifact(name=name, type="run_table", members=lambda: members))
    value = {
        "_type": "table-file",
        "path": asset.paths[0],
        "sha256": sha256(packed.run_file),
        "size": len(packed.run_file),
        "artifact_path": f"{artifacts.BY_CLIENT}://{artifact.client_id}/{entry}",
        "_latest_artifact_path": f"{artifacts.BY_CLIENT}://{artifact.sequence_id}:latest/{entry}",
    }
    return value | packed.shape, packed.run_file, artifact
