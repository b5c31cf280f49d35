"""System curves as the metrics `system/*`, whose step counts samples."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ....errors import PermanentError, TemporaryError
from ....model import Asset, Content, Entry, History, Series, as_bytes, as_json
from ....patterns import lazy_pattern
from ..tags import SYSTEM, is_system, with_system
from .base import Fitted, StoredRun, safe_name

# W&B's name, MLflow's, and how many of W&B's units make one of MLflow's. W&B's `cpu` and `proc.*` are the process's
# figures and MLflow's are the machine's, so those keep their names.
_FROM_WANDB = (
    (r"gpu\.(\d+)\.gpu", r"gpu_\1_utilization_percentage", 1),
    (r"gpu\.(\d+)\.powerWatts", r"gpu_\1_power_usage_watts", 1),
    (r"gpu\.(\d+)\.powerPercent", r"gpu_\1_power_usage_percentage", 1),
    (r"gpu\.(\d+)\.memoryAllocated", r"gpu_\1_memory_usage_percentage", 1),
    (r"gpu\.(\d+)\.memoryAllocatedBytes", r"gpu_\1_memory_usage_megabytes", 10**6),
    (r"memory_percent", "system_memory_usage_percentage", 1),
    (r"network\.sent", "network_transmit_megabytes", 10**6),
    (r"network\.recv", "network_receive_megabytes", 10**6),
)
_BYTES_A_SAMPLE = 20
_LONGEST_NAME = 240  # with `system/`, it must fit a key
_LOGGED_BY_MLFLOW = lazy_pattern(r"system/([^/]+/)?(cpu|system_memory|gpu_\d+|disk|network)_\w+")


def _curve(run: StoredRun, key: str, _: Path | None = None) -> bytes:
    points = run.store.points(run.id, key).unclamped()
    order = np.lexsort((points.steps, points.times_ms))
    return as_json({"times_ms": points.times_ms[order].tolist(), "values": points.values[order].tolist()})


def listed(run: StoredRun) -> Iterator[Asset]:
    for key, (samples, version) in run.store.extras.system_metrics(run.id).items():
        if is_system(key, run.tags):
            yield Asset(
                kind="system",
                name=key.removeprefix("system/"),
                details={"naming": "mlflow"},
                size=samples * _BYTES_A_SAMPLE,
                version=version,
                fetch=partial(_curve, run, key),
            )


def lost_steps(run: StoredRun) -> Iterator[Entry]:
    """A script may log a `system/*` of its own at the training's steps, and a system curve has only times."""
    for key in run.store.extras.system_metrics(run.id):
        if is_system(key, run.tags) and not _LOGGED_BY_MLFLOW.fullmatch(key):
            steps = np.sort(run.store.points(run.id, key).steps)
            if steps.any() and not np.array_equal(steps, np.arange(len(steps))):
                yield Entry("system steps", key, "a system curve keeps its times, and not its steps")


def _name_and_unit(asset: Asset) -> tuple[str, int]:
    if asset.details.get("naming") == "wandb":
        for theirs, ours, unit in _FROM_WANDB:
            if match := re.fullmatch(theirs, asset.name):
                return match.expand(ours), unit
    # In MLflow's names a slash follows the node; in W&B's it is part of a disk's path.
    parts = asset.name.split("/") if asset.details.get("naming") == "mlflow" else [asset.name]
    name = "/".join(re.sub(r"[^\w .-]|^\.", "_", safe_name(part)) for part in parts)
    if len(name) > _LONGEST_NAME:
        name = name[:_LONGEST_NAME].rstrip("/. ")
    return name, 1


def fit(asset: Asset, content: Content) -> Fitted | None:
    name, unit = _name_and_unit(asset)
    try:
        text = as_bytes(content)
        curve = json.loads(text)
        samples = sorted(zip(map(int, curve["times_ms"]), curve["values"], strict=True), key=lambda sample: sample[0])
        # Adding 0.0 turns -0.0 into 0.0, as a database does.
        values = [math.nan if value is None else float(value) / unit + 0.0 for _, value in samples]
    except (ValueError, TypeError, KeyError, OverflowError):
        return None
    times = [time for time, _ in samples]
    if not times or times[0] < 0 or times[-1] >= 2**63 or asset.step is not None or asset.position:
        return None
    shown = as_json({"times_ms": times, "values": values})
    return replace(asset, name=name, details={"naming": "mlflow"}), content if shown == text else shown


def add(run: StoredRun, curves: Sequence[Fitted]) -> None:
    """MLflow cannot replace a point, so a curve only grows."""
    wanted = {f"system/{asset.name}": as_bytes(content) for asset, content in curves}
    held = run.store.extras.system_metrics(run.id)
    if taken := [key for key in wanted if key in held and not is_system(key, run.tags)]:
        raise PermanentError(f"The run has a metric {taken[0]} too. Give that another name with --rename.")
    # The tag comes first: without it, the points would be read as the run's history.
    tag = with_system(run.tags, wanted)
    longest = run.store.limits.max_tag_length
    if longest and len(tag) > longest:
        raise PermanentError(f"{run.store.location} has no room to list {len(tag.split()):,} system metrics of a run.")
    run.tag(SYSTEM, tag)
    for key, text in wanted.items():
        _extend(run, key, text, is_held=key in held)


def _extend(run: StoredRun, key: str, text: bytes, *, is_held: bool) -> None:
    """Adds the samples of the curve `text` that the run lacks, and reads the whole curve back."""
    curve = json.loads(text)
    before = _curve(run, key) if is_held else b'{"times_ms":[],"values":[]}'
    held_samples = len(json.loads(before)["values"])
    if before != as_json({name: column[:held_samples] for name, column in curve.items()}):
        raise PermanentError(
            f"{key} has different samples in the copy, which MLflow cannot replace. Push with --replace."
        )
    times = np.array(curve["times_ms"][held_samples:], np.int64)
    values = np.array(curve["values"][held_samples:], np.float64)
    rows = np.arange(len(times))
    writer = run.store.writer()
    new = History(rows + held_samples, times, {key: Series(rows, values)})
    for part in new.chunks(run.store.limits.batch_points):
        writer.append(run.id, part)
    if len(new) and run.store.kind == "server":
        writer.has_exactly(run.id, new)  # this waits for a server that lags
    if _curve(run, key) != text:
        raise TemporaryError(f"{run.store.location} accepted {key} but does not return it. Push again.")
