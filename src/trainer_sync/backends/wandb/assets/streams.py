"""System metrics and console output.

The service samples the first and rewrites the second. So a run of ours has each twice: in the stream that W&B's pages
draw, and exactly, in a file. The ledger says which file is which, and how much of it is in the stream.
"""

import json
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from io import BytesIO
from typing import Any

from ....model import ASSETS, Asset, Content, as_bytes, as_json, digest
from ....toolkit.readers import LAST_MOMENT, number
from .base import AssetTarget, Fitted, StoredRun, safe_name, size_of

# MLflow's name, W&B's, and how many of W&B's units make one of MLflow's. W&B's `cpu` and `proc.*` are the process's
# figures and MLflow's are the machine's, so those keep their names.
_FROM_MLFLOW = (
    (r"gpu_(\d+)_utilization_percentage", r"gpu.\1.gpu", 1),
    (r"gpu_(\d+)_power_usage_watts", r"gpu.\1.powerWatts", 1),
    (r"gpu_(\d+)_power_usage_percentage", r"gpu.\1.powerPercent", 1),
    (r"gpu_(\d+)_memory_usage_percentage", r"gpu.\1.memoryAllocated", 1),
    (r"gpu_(\d+)_memory_usage_megabytes", r"gpu.\1.memoryAllocatedBytes", 10**6),
    ("system_memory_usage_percentage", "memory_percent", 1),
    ("network_transmit_megabytes", "network.sent", 10**6),
    ("network_receive_megabytes", "network.recv", 10**6),
)
_NAMING = {"naming": "wandb"}
_KEPT_LINES = 100_000
_LONGEST_LINE = 60_000


def curves(samples: Iterable[tuple[int, str, Any]]) -> Iterator[Asset]:
    """One asset for each system metric, from each reading's time, name and value."""
    points_by_name: dict[str, dict[int, float]] = {}
    for time, name, value in samples:
        if (point := number(value)) is not None:
            points_by_name.setdefault(name, {})[time] = point
    for name, points in points_by_name.items():
        times = sorted(points)
        content = as_json({"times_ms": times, "values": [points[time] for time in times]})
        yield Asset.of(content, kind="system", name=name, details=_NAMING)


def listed(run: StoredRun, ledger: Mapping[str, Any]) -> Iterator[Asset]:
    for path, (kind, name, _) in ledger.get("streams", {}).items():
        size = run.files.get(path, 0)
        is_system = kind == "system"
        paths = [path]
        if not is_system and "output.log" in run.files:  # the SDK's upload, or the service, renders the console again
            paths.append("output.log")
        yield Asset(
            kind=kind,
            name=name,
            details=_NAMING if is_system else {},
            size=size,
            version=str(size),
            paths=tuple(paths),
            fetch=partial(run.file, path),
        )


def _points(content: Content) -> list[tuple[int, float]]:
    curve = json.loads(as_bytes(content))
    pairs = zip(curve["times_ms"], curve["values"], strict=True)
    return [(int(time), math.nan if value is None else float(value)) for time, value in pairs]


def _from_mlflow(asset: Asset, content: Content, points: list[tuple[int, float]]) -> Fitted:
    """The system metric under W&B's name and in W&B's unit, if W&B has the same one."""
    for mlflow_name, wandb_name, unit in _FROM_MLFLOW:
        if match := re.fullmatch(mlflow_name, asset.name):
            if unit != 1:
                times = [time for time, _ in points]
                content = as_json({"times_ms": times, "values": [value * unit for _, value in points]})
            return replace(asset, name=match.expand(wandb_name), details=_NAMING), content
    return asset, content


def fit(asset: Asset, content: Content) -> Fitted | None:
    if asset.step is not None or asset.position:
        return None
    if asset.kind == "system":
        try:
            points = _points(content)
        except (ValueError, TypeError, KeyError, OverflowError):
            return None
        if not all(0 <= time < LAST_MOMENT * 1000 for time, _ in points):
            return None
        if asset.details.get("naming") == "mlflow":
            asset, content = _from_mlflow(asset, content, points)
    ending = "json" if asset.kind == "system" else "log"
    path = f"{ASSETS}/wandb/{asset.kind}/{safe_name(asset.name)}-{digest(asset.name)[:6]}.{ending}"
    return replace(asset, paths=(path,)), content


def _lines(content: Content, start: int) -> deque[str]:
    """The lines from byte `start` on, or as many of the last as the service keeps."""
    with BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
        file.seek(start)
        pieces = iter(lambda: file.readline(_LONGEST_LINE), b"")
        return deque((piece.decode(errors="replace") for piece in pieces), _KEPT_LINES)


def add(target: AssetTarget, additions: Sequence[Fitted]) -> None:
    """For one stream, whose next line and whose ledger entries must be saved together.

    The file comes last: the engine takes an asset whose file is there for done.
    """
    entries = target.ledger.setdefault("streams", {})
    sent = {}
    samples = dict[int, dict[str, float]]()
    lines = list[tuple[bool, str]]()
    for asset, content in additions:
        path = asset.paths[0]
        done = entries[path][-1] if path in entries else -1  # the last time, or the number of bytes, that was sent
        if asset.kind == "system":
            new = [(time, value) for time, value in _points(content) if time > done]
            for time, value in new:
                samples.setdefault(time, {})[asset.name] = value
            done = max((time for time, _ in new), default=done)
        else:
            lines += [(asset.name == "stderr", line) for line in _lines(content, max(done, 0))]
            done = max(done, size_of(content))
        sent[path] = [asset.kind, asset.name, done]
    target.put_samples(dict(sorted(samples.items())))
    target.put_lines(lines)
    entries |= sent
    target.save_ledger()
    target.put_files({asset.paths[0]: content for asset, content in additions})
