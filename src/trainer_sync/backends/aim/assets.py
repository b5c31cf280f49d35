"""A run's tracked objects, hardware curves and terminal, as assets."""

import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...contract import UNKNOWN, Asset, Entry, Fate, Inventory, PermanentError
from ...toolkit import as_json
from .runs import AimRun, TrackedObject
from .tree import TYPE, Tree, opened

_KINDS: dict[str, Any] = {
    "aim.image": "images",
    "aim.audio": "audio",
    "aim.distribution": "histograms",
    "aim.text": "text",
    "aim.figure": "text",
}
_LINE = "aim.log_line"
_READ_FIELDS = (TYPE, "data", "format", "caption", "dtype", "bin_count", "range")
# May be ignored: what follows from the content, and which library made it.
_DERIVED_FIELDS = ("width", "height", "mode", "source", "version")


class _Blobs:
    """Opens the database when content is first wanted, and keeps it open as long as one of its assets lives."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _tree(self) -> Tree:
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        return stack.enter_context(opened(self._folder))

    def content(self, tracked: TrackedObject, _: Path | None = None) -> bytes:
        data = self._tree.blob(*tracked.path, "data")
        if tracked.fields[TYPE] != "aim.distribution":
            return data.encode() if isinstance(data, str) else bytes(data)
        counts = np.frombuffer(data, tracked.fields["dtype"], tracked.fields["bin_count"]).astype(float).tolist()
        edges = np.linspace(tracked.fields["range"][0], tracked.fields["range"][1], len(counts) + 1).tolist()
        return as_json({"buckets": list(zip(edges[:-1], edges[1:], counts, strict=True))})


def _objects(aim_run: AimRun, blobs: _Blobs, measured: bool) -> Iterator[Asset]:
    positions = Counter[tuple[str, str, int]]()
    for tracked in aim_run.objects:
        if (kind := _KINDS.get(tracked.fields[TYPE])) is None:
            continue
        details = {name: tracked.fields[name] for name in ("format", "caption") if tracked.fields.get(name)}
        if tracked.fields[TYPE] == "aim.figure":
            details["format"] = "json"
        size = 0
        if measured:
            with suppress(PermanentError):  # fetching it says so
                size = len(blobs.content(tracked))
        yield Asset(
            kind=kind,
            name=tracked.name,
            step=tracked.step,
            position=positions[kind, tracked.name, tracked.step],
            time_ms=tracked.time_ms,
            details=details,
            size=size,
            version=str(tracked.time_ms),
            fetch=partial(blobs.content, tracked),
        )
        positions[kind, tracked.name, tracked.step] += 1


def _left_behind(aim_run: AimRun) -> list[Entry]:
    unknown = Counter[str]()
    for tracked in aim_run.objects:
        if tracked.fields[TYPE] in (*_KINDS, _LINE):
            fields = [field for field in tracked.fields if field not in (*_READ_FIELDS, *_DERIVED_FIELDS)]
            unknown.update(f"the field {field} of {tracked.name}" for field in fields)
        else:
            unknown[f"{tracked.fields[TYPE]} values of {tracked.name}"] += 1
    entries = [Entry(UNKNOWN, name, "no push carries them", count) for name, count in unknown.items()]
    if aim_run.has_system_params:
        cause = "they hold the environment's variables, and so its secrets"
        entries.append(Entry("system params", "__system_params", cause, fate=Fate.NOT_CHOSEN))
    if count := aim_run.lost_epochs():
        entries.append(
            Entry(
                "epoch labels",
                "the epoch of tracked values",
                "they disagree with each other, or with the epoch's curve",
                count,
            )
        )
    return entries


def inventory(aim_run: AimRun, series: Path, *, measured: bool) -> Inventory:
    """Aim records no sizes, so they are 0 unless `measured`, which reads each object."""
    blobs = _Blobs(series)
    assets = list(_objects(aim_run, blobs, measured))
    for name, curve in aim_run.system.items():
        samples = as_json({"times_ms": curve.times_ms.tolist(), "values": curve.values.tolist()})
        assets.append(Asset.of(samples, kind="system", name=name, details={"naming": "aim"}))
    if lines := [tracked for tracked in aim_run.objects if tracked.fields[TYPE] == _LINE]:
        text = b"".join(blobs.content(line).removesuffix(b"\n") + b"\n" for line in lines if measured)
        assets.append(Asset.of(text, kind="console", name="output"))
    if aim_run.artifacts:  # their files lie outside the repository
        about: dict[str, Any] = {"type": "files", "description": None, "metadata": {}, "aliases": []}
        content = as_json(about | {"references": aim_run.artifacts})
        assets.append(Asset.of(content, kind="artifacts", name="artifacts:v0", details={"form": "artifact"}))
    return Inventory(assets, _left_behind(aim_run))
