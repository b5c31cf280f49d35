"""Trackio's rich values, which are dicts with a `_type`, to and from the content of assets."""

import base64
import json
import re
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any

from ...contract import Asset, Content
from ...toolkit import as_bytes, as_json, number

Load = Callable[[str], Content]
"""Gives the file that a value's `file_path` names."""
Store = Callable[[Content, str], str]
"""Takes a file and its format, and gives its `file_path`."""
_IN_FILES = {"trackio.image": "images", "trackio.audio": "audio", "trackio.video": "video", "trackio.html": "text"}
KINDS: dict[str, Any] = _IN_FILES | {
    "trackio.markdown": "text",
    "trackio.table": "tables",
    "trackio.histogram": "histograms",
}
FIELDS = frozenset({"_type", "_value", "file_path", "file_format", "caption", "bins", "values", "step", "position"})
"""Those that an asset is made from. The first releases' `file_format` repeats the ending. The last two are ours."""
_CELLS = ("image", "audio", "video", "html", "object3d")


def details_of(value: Mapping[str, Any]) -> dict[str, Any]:
    ending = PurePosixPath(str(value.get("file_path", ""))).suffix[1:].lower()
    return {name: detail for name, detail in (("format", ending), ("caption", value.get("caption"))) if detail}


def _read_cell(cell: Any, load: Load) -> Any:
    if isinstance(cell, list):
        return [_read_cell(item, load) for item in cell]
    if not (isinstance(cell, dict) and "file_path" in cell and str(cell.get("_type")).startswith("trackio.")):
        return cell
    data = base64.b64encode(as_bytes(load(cell["file_path"]))).decode()
    return {"_type": cell["_type"].removeprefix("trackio."), "base64": data, **details_of(cell)}


def content_of(value: Mapping[str, Any], load: Load) -> Content:
    if value["_type"] in _IN_FILES:
        return load(value["file_path"])
    if value["_type"] == "trackio.markdown":
        return str(value["_value"]).encode()
    if value["_type"] == "trackio.histogram":
        edges, counts = ([number(item) for item in value[key]] for key in ("bins", "values"))
        return as_json({"buckets": list(zip(edges[:-1], edges[1:], counts, strict=True))})
    columns = list(dict.fromkeys(column for row in value["_value"] for column in row))
    data = [[_read_cell(row.get(column), load) for column in columns] for row in value["_value"]]
    return as_json({"columns": columns, "data": data})


def _in_file(kind: str, content: Content, details: Mapping[str, Any], store: Store) -> dict[str, Any]:
    ending = str(details.get("format"))
    path = store(content, ending if re.fullmatch(r"[a-z0-9]{1,10}", ending) else "bin")
    return {"_type": f"trackio.{kind}", "file_path": path, "caption": details.get("caption")}


def _write_cell(cell: Any, store: Store) -> Any:
    if isinstance(cell, list):
        return [_write_cell(item, store) for item in cell]
    if isinstance(cell, dict) and cell.get("_type") in _CELLS and "base64" in cell:
        return _in_file(cell["_type"], base64.b64decode(cell["base64"]), cell, store)
    return cell


def value_of(asset: Asset, content: Content, store: Store) -> dict[str, Any] | None:
    """None if Trackio has no such value."""
    if asset.kind in ("images", "audio", "video"):
        return _in_file(asset.kind.removesuffix("s"), content, asset.details, store)
    if asset.kind == "text" and asset.details.get("format") == "html":
        return _in_file("html", content, asset.details, store)
    if asset.kind == "text":
        return {"_type": "trackio.markdown", "_value": as_bytes(content).decode(errors="replace")}
    if asset.kind == "tables":
        table = json.loads(as_bytes(content))
        rows = ([_write_cell(cell, store) for cell in row] for row in table["data"])
        columns = list(map(str, table["columns"]))
        return {"_type": "trackio.table", "_value": [dict(zip(columns, row, strict=False)) for row in rows]}
    if asset.kind == "histograms" and (buckets := json.loads(as_bytes(content))["buckets"]):
        edges = [buckets[0][0], *(right for _, right, _ in buckets)]
        return {"_type": "trackio.histogram", "bins": edges, "values": [count for *_, count in buckets]}
    return None
