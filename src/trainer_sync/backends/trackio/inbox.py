"""The files that Trackio writes instead of a database on a network file system, until its dashboard imports them."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...contract import UNKNOWN, Entry, PermanentError
from ...toolkit import brief
from .database import NOT_CARRIED, Row, StoredRun
from .folder import file_name

_FIELDS = {"v", "kind", "project", "run", "run_id", "metrics", "step", "timestamp", "config", "log_id", "space_id"}


def fragments(root: Path) -> list[Path]:
    return sorted((root / "inbox").glob("*/*.jsonl"))


def entries(fragment: Path) -> list[dict[str, Any]]:
    """Its lines, each with the `project` and `run_id` that the import gives it."""
    try:
        found = [json.loads(line) for line in fragment.read_bytes().splitlines() if line.strip()]
        if unknown := [entry["v"] for entry in found if entry["v"] != 1]:
            raise PermanentError(f"{fragment} has the unknown version {unknown[0]}. Upgrade trainer-sync to read it.")
        return [
            entry | {"project": file_name(entry["project"]), "run_id": entry.get("run_id") or entry["run"]}
            for entry in found
        ]
    except FileNotFoundError:  # it has just been imported
        return []
    except (ValueError, KeyError, TypeError) as error:
        raise PermanentError(
            f"{fragment} is damaged ({type(error).__name__}: {brief(error)}), so a run lacks its rows. Copy it again."
        ) from error


def _merged(rows: list[Row], waiting: Iterable[dict[str, Any]]) -> list[Row]:
    rows, known = list(rows), {row.log_id for row in rows} - {None}
    last = max((row.step for row in rows), default=-1)
    for entry in waiting:
        if (log_id := entry.get("log_id")) is None or log_id not in known:
            known.add(log_id)
            step = last + 1 if entry.get("step") is None else entry["step"]
            rows.append(Row(entry.get("timestamp") or "", step, entry.get("metrics") or {}, log_id))
            last = max(last, step)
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


def imported(logs: StoredRun, waiting: list[dict[str, Any]]) -> StoredRun:
    """The run as it will be once the dashboard has imported these entries."""
    if not waiting:
        return logs
    kinds = {kind: [entry for entry in waiting if entry.get("kind") == kind] for kind in ("metric", "system_metric")}
    return StoredRun(
        logs.name or waiting[0]["run"],
        next((entry["config"] for entry in reversed(waiting) if entry.get("config")), logs.config),
        _merged(logs.rows, kinds["metric"]),
        _merged(logs.system, kinds["system_metric"]),
        logs.artifacts,
        logs.others + _left_behind(waiting),
    )
