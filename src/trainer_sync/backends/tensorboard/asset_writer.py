"""Gives assets the forms that TensorBoard's tabs show."""

import json
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import PermanentError
from ...model import Asset, Content, Identity, as_bytes, as_json
from . import encoding
from .values import fenced, file_format

_MOST_BYTES = 64 * 2**20
_MOST_ROWS = 1000
"""The server renders every cell of a table for each request."""
_FORMATS = {"images": ("png", "jpg", "gif", "bmp"), "audio": ("wav",)}


def _cell(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _without_media(value: dict[str, Any]) -> Any:
    return f"({value['_type']})" if "_type" in value and "base64" in value else value


def _native_content(asset: Asset, data: bytes) -> bytes | None:
    """Raises one of the built-in errors for content that is not of its kind's form."""
    if asset.kind in _FORMATS:
        return data if file_format(data[:12]) in _FORMATS[asset.kind] else None
    if asset.kind == "text":
        return None if asset.details.get("format") == "html" else data.decode().encode()
    if asset.position:  # TensorBoard shows one table, histogram or curve of a name and step
        return None
    if asset.kind == "tables":
        table = json.loads(data, object_hook=_without_media)
        rows = [list(map(_cell, row)) for row in (table["columns"], *table["data"][:_MOST_ROWS])]
        "".join(cell for row in rows for cell in row).encode()  # half of a surrogate pair has no UTF-8
        is_even = rows[0] and all(len(row) == len(rows[0]) for row in rows)
        return as_json({"columns": rows[0], "data": rows[1:]}) if is_even else None
    if asset.kind == "histograms":
        return as_json({"buckets": [[float(a), float(b), float(n)] for a, b, n in json.loads(data)["buckets"]]})
    curve = json.loads(data)
    times = list(map(int, curve["times_ms"]))
    values = list(map(float, curve["values"]))
    is_whole = len(times) == len(values) > 0 and 0 < min(times) <= max(times) < 10**14 and asset.step is None
    return as_json({"times_ms": times, "values": values}) if is_whole else None


def _tag(asset: Asset) -> str:
    if asset.kind == "system":
        return encoding.SYSTEM + asset.name
    return f"{asset.name}/text_summary" if asset.kind in ("text", "tables") else asset.name


def _value(first: Asset, contents: list[bytes], captions: list[str]) -> bytes:
    tag = _tag(first)
    if first.kind == "images":
        # TensorBoard takes the size from each image, and passes over these two.
        size = struct.unpack(">II", contents[0][16:24].ljust(8)) if file_format(contents[0]) == "png" else (0, 0)
        return encoding.strings_value(tag, "images", [len(contents) + 2], [*map(str, size), *contents])
    if first.kind == "audio":
        clips = [string for pair in zip(contents, captions, strict=True) for string in pair]
        return encoding.strings_value(tag, "audio", [len(contents), 2], clips)
    if first.kind == "text":
        shape = [len(contents)] if len(contents) > 1 else []
        return encoding.strings_value(tag, "text", shape, contents)
    content = json.loads(contents[0])
    if first.kind == "histograms":
        return encoding.histogram_value(tag, np.array(content["buckets"], "<f8").reshape(-1, 3))
    rows = [content["columns"], *content["data"]]
    literal = not first.details.get("markdown")
    cells = [(fenced(cell) if literal else cell).encode(errors="replace") for row in rows for cell in row]
    return encoding.strings_value(tag, "text", [len(rows), len(rows[0])], cells)


def label_records(description: str | None, tags: dict[str, str], time_ms: int) -> bytes:
    """A run's notes and tags, for the Text tab."""
    values = []
    if description:
        values.append(encoding.strings_value(encoding.NOTES, "text", [], [description]))
    if tags:
        values.append(encoding.json_value(encoding.TAGS, tags))
    return b"".join(encoding.value_record(time_ms, 0, value) for value in values)


class AssetWriter:
    """The assets in one run's event files, and those on their way there."""

    def __init__(self, assets: Iterable[Asset], scalars: Iterable[str], start_ms: int) -> None:
        self._held = {asset.identity: asset for asset in assets}
        self._start_ms = start_ms
        # A tag has one plugin. A value of another kind under it would hide the first kind's, even a scalar's points.
        self._owners: dict[str, object] = dict.fromkeys((*scalars, *encoding.RESERVED_TAGS))
        self._last_steps: dict[str, int] = {}
        for asset in self._held.values():
            self._claim(asset)
            step = asset.step or 0
            self._last_steps[_tag(asset)] = max(step, self._last_steps.get(_tag(asset), step))

    def _claim(self, asset: Asset) -> bool:
        """Take the asset's tag for its kind. False if another kind has the tag."""
        owner = asset.kind, asset.step is None
        return self._owners.setdefault(_tag(asset), owner) == owner

    def fit(self, asset: Asset, content: Content) -> tuple[Asset, Content] | None:
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        # A step's values share one record, which is read whole.
        if asset.kind in ("video", "console", "artifacts", "files") or size * (asset.position + 1) > _MOST_BYTES:
            return None
        try:
            asset.name.encode()  # half of a surrogate pair has no UTF-8
            data = as_bytes(content)
            native = _native_content(asset, data)
        except (ValueError, TypeError, KeyError, OverflowError):
            return None
        if native is None or not asset.name or not -(2**63) <= (asset.step or 0) < 2**63:
            return None
        while not self._claim(asset):
            asset = replace(asset, name=f"{asset.name}/{asset.kind}")
        # Where a tag's step goes back, the default loader drops the values of all later steps.
        if asset.identity not in self._held and (asset.step or 0) < self._last_steps.get(_tag(asset), -(2**63)):
            return None
        return asset, content if native == data else native

    def records(self, assets: Sequence[tuple[Asset, Content]], scratch: Path) -> Iterator[bytes]:
        def step_of(pair: tuple[Asset, Content]) -> Identity:
            return (*pair[0].identity[:3], 0)

        for _, group in groupby(assets, step_of):
            members = {asset.position: (asset, as_bytes(content)) for asset, content in group}
            first, data = next(iter(members.values()))
            if first.kind == "system":
                yield self._further_samples(first, data, scratch)
                continue
            # Of two events with one tag and step TensorBoard shows the later, so that one has all the step's values.
            position = 0
            while (held := self._held.get((*first.identity[:3], position))) or position in members:
                if held and position not in members:
                    members[position] = held, as_bytes(held.fetch(scratch))
                position += 1
            if position != len(members):
                raise PermanentError(f"The run has lost the values before {first}. Push it again with --replace.")
            yield self._step_record([members[position] for position in sorted(members)])

    def _step_record(self, members: list[tuple[Asset, bytes]]) -> bytes:
        first = members[0][0]
        step = first.step or 0
        captions = [str(asset.details.get("caption") or "").encode(errors="replace").decode() for asset, _ in members]
        time_ms = first.time_ms or self._start_ms
        records = b""
        mark: dict[str, Any] = {"step": first.step}
        if first.kind == "tables":
            mark["literal"] = not first.details.get("markdown")
        if any(captions):
            # A tag's own description is that of its first value. The captions go first, so that no kill loses them.
            mark["captions"] = captions
            tag = f"{first.name}/captions/text_summary"
            lines = [f"sample {at + 1}:\n\n{fenced(caption)}" for at, caption in enumerate(captions) if caption]
            if self._owners.setdefault(tag, "captions") == "captions":
                shown = encoding.strings_value(tag, "text", [], ["\n\n".join(lines)])
                records = encoding.value_record(time_ms, step, shown)
        value = _value(first, [data for _, data in members], captions)
        return records + encoding.value_record(time_ms, step, value, as_json(mark))

    def _further_samples(self, curve: Asset, data: bytes, scratch: Path) -> bytes:
        def samples(content: Content) -> list[tuple[int, float]]:
            parsed = json.loads(as_bytes(content))
            return list(zip(parsed["times_ms"], parsed["values"], strict=True))

        held = self._held.get(curve.identity)
        new = samples(data)
        old = samples(held.fetch(scratch)) if held else []
        # Compared as text, since NaN equals nothing. A curve that has not just grown begins again.
        start = len(old) if repr(new[: len(old)]) == repr(old) else 0
        return b"".join(encoding.sample_record(_tag(curve), at, *new[at]) for at in range(start, len(new)))
