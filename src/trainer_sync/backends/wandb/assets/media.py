"""Between assets and the values of history rows: images, clips, HTML, histograms and text. No I/O but for headers."""

import json
import math
import re
import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any

from ....errors import PermanentError
from ....model import Asset, Content, as_bytes, as_json, sha256
from ....model.asset import Kind
from ....toolkit.readers import number
from .base import Fitted, safe_name, size_of

SINGLE: dict[str, Kind] = {
    "image-file": "images",
    "audio-file": "audio",
    "video-file": "video",
    "html-file": "text",
    "histogram": "histograms",
    "table-file": "tables",
    "incremental-table-file": "tables",
}
_TYPES = {"images": "image-file", "audio": "audio-file", "video": "video-file", "text": "html-file"}
_FOLDERS = {"images": "images", "audio": "audio", "video": "videos", "text": "html", "tables": "table"}
_LISTS = ("audio", "videos", "html")
_MOST_BUCKETS = 512
_LONGEST_TEXT = 100_000


def singles(value: Mapping[str, Any], left_out: Counter[str]) -> Iterator[tuple[Kind, Mapping[str, Any]]]:
    """Each thing in a row's value, which may be a list of them. `left_out` counts those that are no kind of asset."""
    type = str(value.get("_type"))
    for key in ("masks", "boxes", "all_masks", "all_boxes"):
        if value.get(key):
            left_out[key.removeprefix("all_")] += 1
    if type == "images/separated" and isinstance(paths := value.get("filenames"), list):
        captions = value["captions"] if isinstance(value.get("captions"), list) else []
        for index, path in enumerate(paths):
            yield "images", {"path": path, "caption": captions[index] if index < len(captions) else None}
    elif type in _LISTS and isinstance(members := value.get(type), list):
        for member in members:
            yield from singles(member if isinstance(member, dict) else {}, left_out)
    elif type in SINGLE:
        yield SINGLE[type], value
    else:
        left_out[safe_name(type, 40)] += 1


def details_of(value: Mapping[str, Any]) -> dict[str, Any]:
    ending = PurePosixPath(str(value.get("path") or "")).suffix[1:].lower()
    details = {"format": "html" if value.get("_type") == "html-file" else ending, "caption": value.get("caption")}
    return {key: detail for key, detail in details.items() if detail not in (None, "")}


def recorded_hash(value: Mapping[str, Any]) -> str:
    """The file's SHA-256, or its start: the images of a list have it only in their names."""
    named = re.search(r"_([0-9a-f]{20})\.\w+$", str(value.get("path")))
    return str(value.get("sha256") or (named[1] if named else ""))


def histogram(value: Mapping[str, Any]) -> bytes:
    try:
        edges = value.get("bins")
        counts = value["values"]
        if edges is None:  # how the service gives even buckets back
            packed = value["packedBins"]
            edges = [packed["min"] + at * packed["size"] for at in range(len(counts) + 1)]
        pairs = zip(pairwise(edges), counts, strict=True)
        return as_json({"buckets": [[float(left), float(right), float(count)] for (left, right), count in pairs]})
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise PermanentError("Its edges and counts do not make a histogram.") from error


def _as_histogram(content: Content) -> dict[str, Any] | None:
    """The histogram in W&B's form, whose buckets touch each other and are 512 at most. None if it is invalid."""
    edges = list[float]()
    counts = list[float]()
    try:
        for bucket in json.loads(as_bytes(content))["buckets"]:
            left, right, count = map(float, bucket)
            if not edges:
                edges.append(left)
            elif left > edges[-1]:  # an empty bucket fills the gap
                counts.append(0.0)
                edges.append(left)
            edges.append(right)
            counts.append(count)
    except (KeyError, TypeError, ValueError, OverflowError):
        return None
    if not counts or not all(map(math.isfinite, edges + counts)) or edges != sorted(edges):
        return None
    width = math.ceil(len(counts) / _MOST_BUCKETS)
    merged = [sum(counts[at : at + width], 0.0) for at in range(0, len(counts), width)]
    values = [int(count) if count.is_integer() and count < 2**53 else count for count in merged]
    return {"_type": "histogram", "bins": [*edges[:-1:width], edges[-1]], "values": values}


def dimensions(content: Content) -> dict[str, int]:
    """Width and height, from the header of a PNG, a GIF or a JPEG. W&B's page lays its images out by them."""
    if isinstance(content, bytes):
        head = content
    else:
        with content.open("rb") as file:
            head = file.read(2**17)
    size = None
    offset = 2
    if head.startswith(b"\x89PNG") and len(head) >= 24:
        size = struct.unpack_from(">II", head, 16)
    elif head.startswith(b"GIF8") and len(head) >= 10:
        size = struct.unpack_from("<HH", head, 6)
    while head.startswith(b"\xff\xd8") and not size and offset + 9 <= len(head):
        marker, length = struct.unpack_from(">HH", head, offset)
        size = struct.unpack_from(">HH", head, offset + 5)[::-1] if 0xFFC0 <= marker <= 0xFFC3 else None
        offset += 2 + length
    return {"width": size[0], "height": size[1]} if size else {}


def path_for(asset: Asset, hash: str, ending: str) -> str:
    step = "summary" if asset.step is None else asset.step
    return f"media/{_FOLDERS[asset.kind]}/{safe_name(asset.name)}_{step}_{hash[:20]}.{ending}"


def is_inline(asset: Asset) -> bool:
    return asset.kind == "histograms" or (asset.kind == "text" and asset.details.get("format") != "html")


def fit(asset: Asset, content: Content) -> Fitted | None:
    if not is_inline(asset):
        ending = safe_name(asset.details.get("format") or "bin", 10).lower()
        return replace(asset, paths=(path_for(asset, sha256(content), ending),)), content
    if asset.kind == "histograms":
        value = _as_histogram(content)
        if value is None:
            return None
        shown = histogram(value)
        return asset, content if shown == as_bytes(content) else shown
    if asset.step is None or size_of(content) > _LONGEST_TEXT:
        return None
    try:
        text = as_bytes(content).decode()
    except UnicodeDecodeError:
        return None
    return None if number(text) is not None else (asset, content)  # that would be read as a point


def _single(asset: Asset, content: Content) -> dict[str, Any]:
    [path] = asset.paths
    caption = asset.details.get("caption")
    value = {"_type": _TYPES[asset.kind], "path": path, "sha256": sha256(content), "size": size_of(content)}
    if asset.kind == "images":
        value |= {"format": path.rpartition(".")[2], **dimensions(content)}
    return value | ({} if caption is None else {"caption": str(caption)})


def values_for(group: Sequence[Fitted]) -> list[Any]:
    """The row values for assets of one form, name and step. Files make a list, and the others a row each."""
    first, _ = group[0]
    if is_inline(first):
        if first.kind == "text":
            return [as_bytes(content).decode() for _, content in group]
        return [_as_histogram(content) for _, content in group]
    members = [_single(asset, content) for asset, content in group]
    if len(members) == 1:
        return members
    captions = [member.get("caption", "") for member in members]
    shared = {"count": len(members)} | ({"captions": captions} if any(captions) else {})
    if first.kind != "images":
        return [{"_type": _FOLDERS[first.kind], _FOLDERS[first.kind]: members} | shared]
    look = {key: members[0][key] for key in ("format", "width", "height") if key in members[0]}
    return [{"_type": "images/separated", "filenames": [member["path"] for member in members]} | look | shared]
