"""The files that Trackio writes instead of a database on a network file system, until its dashboard imports them."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...contract import UNKNOWN, Entry, PermanentError
from ...toolkit import brief
from .database import NOT_CARRIED, RawRun, Row
from .folder import file_name

_FIELDS = {"v", "kind", "project", "run", "run_id", "metrics", "step", "timestamp", "config", "log_id", "space_id"}


def fragments(root: Path) -> list[Path]:
    return sorted((root / "inbox").glob("*/*.jsonl"))


def entries(fragment: Path) -> list[dict[str, Any]]:
    """The fragment's lines, each with the `project` and `run_id` that the import gives it."""
    try:
        lines = [json.loads(line) for line in fragment.read_bytes().splitlines() if line.strip()]
        if unknown := [entry["v"] for entry in lines if entry["v"] != 1]:
            raise PermanentError(f"{fragment} has the unknown version {unknown[0]}. Upgrade trainer-sync to read it.")
        return [
            entry | {"project": file_name(entry["project"]), "run_id": entry.get("run_id") or entry["run"]}
            for entry in lines
        ]
    except FileNotFoundError:  # it has just been imported
        return []
    except (ValueError, KeyError, TypeError) as error:
        raise PermanentError(
            f"{fragment} is damaged ({type(error).__name__}: {brief(error)}), so a run lacks its rows. Copy it again."
        ) from error


def _merged(rows: list[Row], waiting: Iterable[dict[str, Any]]) -> list[Row]:
    rows = list(rows)
    log_ids = {row.log_id for row in rows} - {None}
    last_step = max((row.step for row in rows), default=-1)
    for entry in waiting:
        if (log_id := entry.get("log_id")) is None or log_id not in log_ids:
            log_ids.add(log_id)
            step = last_step + 1 if entry.get("step") is None else entry["step"]
            rows.append(Row(entry.get("timestamp") or "", step, entry.get("metrics") or {}, log_id))
            last_step = max(last_step, step)
    return sorted(rows, key=lambda row: row.timestamp)


def _left_behind(waiting: list[dict[str, Any]]) -> list[Entry]:
    counts = Counter[tuple[str, str]]()
    for entry in waiting:
        kind = entry.get("kind")
        if kind in ("metric", "system_metric"):
            counts.update((UNKNOWN, f"the field {field} in the inbox") for field in entry if field not in _FIELDS)
        else:
            counts["alerts" if kind == "alert" else UNKNOWN, f"{kind} lines in the inbox"] += 1
    return [Entry(kind, name, NOT_CARRIED, count) for (kind, name), count in counts.items()]


def imported(raw_run: RawRun, waiting: list[dict[str, Any]]) -> RawRun:
    """The run as it will be once the dashboard has imported these entries."""
    if not waiting:
        return raw_run
    kinds = {kind: [entry for entry in waiting if entry.get("kind") == kind] for kind in ("metric", "system_metric")}
    return RawRun(
        raw_run.name or waiting[0]["run"],
        next((entry["config"] for entry in reversed(waiting) if entry.get("config")), raw_run.config),
        _merged(raw_run.rows, kinds["metric"]),
        _merged(raw_run.system, kinds["system_metric"]),
        raw_run.artifacts,
        raw_run.others + _left_behind(waiting),
    )
