"""Stores assets in Trackio's own forms."""

import json
import sqlite3
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from ...contract import Asset, Content
from ...toolkit import Place, as_bytes, as_json, digest, sha256
from .folder import STREAMS, RunFolder
from .runs import AXIS, RESERVED
from .values import content_of, value_of
from .writer import INSERT_ROW, encoded, timestamps

_INSERT_SAMPLE = "INSERT INTO system_metrics (run_id, run_name, timestamp, metrics, log_id) VALUES (?, ?, ?, ?, ?)"


def _samples(content: Content) -> list[tuple[int, float]]:
    curve = json.loads(as_bytes(content))
    return sorted(zip(map(int, curve["times_ms"]), map(float, curve["values"]), strict=True), key=lambda pair: pair[0])


def fit(asset: Asset, content: Content) -> tuple[Asset, Content] | None:
    """The asset as it will be read back, which is found by writing it to memory. None if Trackio cannot show it."""
    files: dict[str, Content] = {}

    def store(file: Content, ending: str) -> str:
        path = f"{len(files)}.{ending}"
        files[path] = file
        return path

    if asset.kind == "console":
        return (asset, content) if asset.name in STREAMS else None
    if asset.name in RESERVED or not (content if isinstance(content, bytes) else content.stat().st_size):
        return None
    with suppress(ValueError, KeyError, TypeError):  # content that is not in its kind's form stays a plain file
        if asset.kind == "system" and asset.step is None and (samples := _samples(content)):
            times, values = zip(*samples, strict=True)
            return asset, as_json({"times_ms": times, "values": values})
        if asset.step is not None and (value := value_of(asset, content, store)):
            return asset, content_of(json.loads(encoded(value)), files.__getitem__)
    return None


def _write(file: Place, content: Content) -> None:
    if isinstance(content, bytes):
        file.write(content)
    else:
        file.copy_from(content)


class Addition:
    """Some assets on their way into a run. The files are written first, and then all rows in one transaction."""

    def __init__(self, assets: Sequence[tuple[Asset, Content]], folder: RunFolder, run_name: str) -> None:
        self._folder = folder
        self._values = list[tuple[Asset, dict[str, Any]]]()
        self._curves = dict[str, list[tuple[int, float]]]()
        for asset, content in assets:
            if asset.kind == "console":
                _write(folder.writable(folder.console(run_name, asset.name)), content)
            elif asset.kind == "system":
                self._curves[asset.name] = _samples(content)
            elif value := value_of(asset, content, self._store):
                # The Media page labels a value with its own `step`, if it has one, and else with the row's number.
                self._values.append((asset, value | {"step": asset.step, "position": asset.position}))

    def _store(self, content: Content, ending: str) -> str:
        """Equal content shares a file, unless somebody has edited that."""
        stem = sha256(content)[:32]
        numbers = count(2)
        file = self._folder.media / f"{stem}.{ending}"
        while file.is_file() and file.stat().st_size and not self._folder.is_own_media(file.name):
            file = self._folder.media / f"{stem}-{next(numbers)}.{ending}"
        _write(self._folder.writable(file), content)
        return "/".join(file.parts[-3:])

    def landmarks(self, connection: sqlite3.Connection, on_axis: bool) -> list[tuple[int, int, str]]:
        """The step, step column and time of each row. An asset is put beside the last one at or before its step."""
        step = f"json_extract(CAST(metrics AS TEXT), '$.\"{AXIS}\"')" if on_axis else "step"
        query = f"SELECT coalesce({step}, 0), step, timestamp FROM metrics WHERE run_id = ? ORDER BY 1, 2"
        return connection.execute(query, [self._folder.run_id]).fetchall() if self._values else []

    def insert(
        self, connection: sqlite3.Connection, name: str, on_axis: bool, landmarks: list[tuple[int, int, str]]
    ) -> None:
        run_id = self._folder.run_id
        for asset, value in self._values:
            step = asset.step or 0
            _, row, time = landmarks[max(bisect_right(landmarks, step, key=lambda mark: mark[0]) - 1, 0)]
            time = timestamps([asset.time_ms])[0] if asset.time_ms else time
            values = encoded({asset.name: value, AXIS: step} if on_axis else {asset.name: value})
            log_id = digest([run_id, asset.identity])
            connection.execute("DELETE FROM metrics WHERE log_id = ?", [log_id])
            connection.execute(INSERT_ROW, (run_id, name, time, row if on_axis else step, values, log_id))
        for metric, samples in self._curves.items():
            prefix = digest([run_id, metric])
            times = timestamps([time for time, _ in samples])
            connection.execute("DELETE FROM system_metrics WHERE log_id BETWEEN ?1 AND ?1 || 'g'", [prefix])
            rows = enumerate(zip(times, (encoded({metric: value}) for _, value in samples), strict=True))
            connection.executemany(_INSERT_SAMPLE, ((run_id, name, *row, f"{prefix}{at:08x}") for at, row in rows))
