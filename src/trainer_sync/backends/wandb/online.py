"""Reading a run from the service."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

from ...model import Run, Status
from .runs import Facts, Rows, run_from
from .service import Service

_STATUSES: dict[str, Status] = {"finished": "finished", "failed": "failed", "running": "running", "pending": "running"}


def _ms(text: str | None) -> int | None:
    moment = datetime.fromisoformat(text) if text else None
    return round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000) if moment else None


def _axes(definitions: list[dict[str, Any]]) -> dict[str, str]:
    """The config holds MetricRecords by field number: 1 name, 2 glob, 4 axis, 5 the axis's place in this list."""
    axes = {}
    for entry in definitions:
        index = entry.get("5", 0)
        axis = entry.get("4") or (definitions[index - 1].get("1") if 0 < index <= len(definitions) else None)
        if axis and (name := entry.get("1") or entry.get("2")):
            axes[name.replace("\\.", ".")] = axis.replace("\\.", ".")
    return axes


def read_run(service: Service, path: str) -> tuple[Run, int]:
    """The run at `ENTITY/PROJECT/ID`, and the `_step` of its next row."""
    header = service.call("header", path=path)
    rows = Rows().read(service.stream("rows", path=path, start=0))
    facts = Facts(
        **{name: header[name] for name in ("id", "name", "config", "labels", "description", "group", "sweep")},
        job_type=header["job_type"],
        summary=header["summary"] or {},
        project=path.split("/")[1],
        status=_STATUSES.get(header["state"], "incomplete"),
        start_ms=_ms(header["created"]),
        end_ms=_ms(header["heartbeat"]),
        axes=_axes(header["definitions"]),
        left_behind=Counter({"system metrics": header["system_metrics"]}),
    )
    times = rows.history.times_ms[rows.history.times_ms > 0]
    if len(times) and facts.start_ms and times.min() < facts.start_ms - 60_000:  # it was uploaded after it ran
        facts.start_ms, facts.end_ms = int(times.min()), int(times.max())
    if rows.count < header["lines"]:
        facts.notes.append(f"W&B counts {header['lines']:,} rows but returned {rows.count:,}; push again later")
    return run_from(facts, rows), rows.next_step
