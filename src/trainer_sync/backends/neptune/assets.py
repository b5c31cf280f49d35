"""A run's files, and the series that are no curves."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ...contract import UNKNOWN, Asset, Entry, Inventory, PermanentError
from ...toolkit import Place, as_json, unused_name
from .export import FILE_TYPES, Attribute
from .runs import MACHINE, NeptuneRun

_KINDS = dict.fromkeys(("png", "jpg", "jpeg", "gif", "webp", "bmp", "svg"), "images") | {"html": "text"}
_KINDS |= dict.fromkeys(("wav", "mp3", "flac", "ogg"), "audio") | dict.fromkeys(("mp4", "webm"), "video")


def _ordered(attribute: Attribute, column: str) -> list[Any]:
    return list(attribute.table[column].take(np.argsort(attribute.millionths, kind="stable")).to_pylist())


class RunContents:
    """A run's files and assets. `folder` is the project's, below the export's `files`."""

    def __init__(self, neptune_run: NeptuneRun, folder: Place) -> None:
        self._neptune_run = neptune_run
        self._folder = folder
        self.files: dict[str, Place] = {}
        self.inventory = Inventory()
        self.media: list[Place] = []
        """The files that its assets are read from."""
        self._seen = Counter[tuple[str, str, int]]()
        for attribute in neptune_run.table.attributes:
            if attribute.type in FILE_TYPES:
                self._add_files(attribute)
            elif attribute.type == "histogram_series":
                self._add_histograms(attribute)
            elif attribute.type not in ("float_series", "string_series"):
                self._lose(UNKNOWN, attribute.path, f"its type {attribute.type} is unknown")
            elif MACHINE.fullmatch(attribute.path):
                self.inventory.assets.append(_machine_asset(attribute))

    def _lose(self, kind: str, name: str, cause: str) -> None:
        self.inventory.others.append(Entry(kind, name, cause))

    def _rows(self, attribute: Attribute, column: str) -> Iterator[tuple[int, int | None, Any]]:
        """The step, time and value of each row that has a value, by step."""
        steps = self._neptune_run.steps(attribute).tolist()
        times = attribute.times_ms.tolist()
        rows = zip(steps, (time or None for time in times), attribute.table[column].to_pylist(), strict=True)
        return iter(sorted((row for row in rows if row[2]), key=lambda row: row[0]))

    def _asset_fields(self, kind: str, attribute: Attribute, step: int, time: int | None) -> dict[str, Any]:
        """Each call takes the next position at that step."""
        name = self._neptune_run.name(attribute.path)
        position = self._seen[kind, name, step]
        self._seen[kind, name, step] += 1
        return {"kind": kind, "name": name, "step": step, "position": position, "time_ms": time}

    def _add_histograms(self, attribute: Attribute) -> None:
        for step, time, histogram in self._rows(attribute, "histogram_value"):
            if len(histogram["edges"]) != len(histogram["values"]) + 1:
                self._lose("histograms", f"{attribute.path} at step {step}", "its edges do not fit its counts")
            buckets = list(zip(histogram["edges"], histogram["edges"][1:], histogram["values"], strict=False))
            fields = self._asset_fields("histograms", attribute, step, time)
            self.inventory.assets.append(Asset.of(as_json({"buckets": buckets}), **fields))

    def _add_files(self, attribute: Attribute) -> None:
        if attribute.type == "artifact":  # the export has the list of its files, and not their content
            self._lose("artifact contents", attribute.path, "the export has only the list of its files")
        for step, time, value in self._rows(attribute, "file_value"):
            path = PurePosixPath(str(value["path"]).replace("\\", "/"))
            file = self._folder / str(path)
            ending = path.suffix[1:].lower()
            name = attribute.path
            if path.is_absolute() or ".." in path.parts or ":" in str(path)[:2]:
                self._lose("files", name, f"its path {value['path']} leads outside the export")
            elif attribute.type == "file_series" and ending in _KINDS:
                size = file.stat().size if file.is_file() else 0
                fields = self._asset_fields(_KINDS[ending], attribute, step, time)
                self.media.append(file)
                fields["details"] = {"format": ending}
                self.inventory.assets.append(Asset(**fields, size=size, version=str(size), fetch=partial(_fetch, file)))
            elif file.is_file():
                if attribute.type == "file_series":
                    name += f"/{path.name}"
                self.files[unused_name(name.removesuffix(path.suffix) + path.suffix, self.files)] = file
            elif file.is_dir():
                for below, inner in file.files().items():
                    self.files[unused_name(f"{name}/{below}", self.files)] = inner
            else:
                self._lose("files", name, _missing(file))


def _missing(file: Place) -> str:
    return f"{file} is missing. Keep the export's files folder beside its data folder."


def _fetch(file: Place, folder: Path) -> Path:
    if not file.is_file():
        raise PermanentError(_missing(file))
    return file.fetch(folder)


def _machine_asset(attribute: Attribute) -> Asset:
    """Each process of a run has a namespace of its own, which stays in the name."""
    name = attribute.path.partition("/")[2]
    if attribute.type == "string_series":
        lines = (line.removesuffix("\n") + "\n" for line in _ordered(attribute, "string_value") if line is not None)
        return Asset.of("".join(lines).encode(), kind="console", name=name)
    values = [np.nan if value is None else value for value in _ordered(attribute, "float_value")]
    times = attribute.times_ms[np.argsort(attribute.millionths, kind="stable")].tolist()
    return Asset.of(
        as_json({"times_ms": times, "values": values}), kind="system", name=name, details={"naming": "neptune"}
    )
