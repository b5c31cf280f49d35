"""Reading a run from the service."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain, pairwise
from typing import Any, NamedTuple

from ....model import Note, Status
from .. import details, layout, provenance, sdk, summary_file
from ..runs import TENSORBOARD_FEATURES, Rows, RunInfo
from . import ingestion
from .client import Header, RunPath, Service
from .lease import lease_in

_STATUSES: dict[str, Status] = {"finished": "finished", "failed": "failed", "running": "running", "pending": "running"}
_PAGE = 1000
_WIDEST_PAGE = 2**31 - 1


def as_ms(text: str | None) -> int | None:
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


def _windows(service: Service, path: RunPath, header: Header) -> list[tuple[int, int, int]]:
    """Step ranges to scan, each with its page width. A page spans steps, not rows, so gaps need wide pages."""
    stop = header.next_step
    if stop <= 5 * (header.expected_lines + _PAGE):
        return [(0, stop, _PAGE)]
    sample = sorted({int(row["_step"]) for row in service.sample(path) if "_step" in row})
    stride = max(_PAGE * len(sample) // max(header.lines, 1), 1)
    edges = [0, *(step for step in sample[::stride] if 0 < step < stop), stop]
    return [(low, high, min(high - low, _WIDEST_PAGE)) for low, high in pairwise(edges)]


def _before_gap(rows: Iterable[dict[str, Any]], first: int | None) -> Iterator[dict[str, Any]]:
    """The rows of an unfinished write, from `first` on, may show in any order. What follows a gap counts as unsent."""
    for row in rows:
        if first is not None and (step := row.get("_step", 0)) >= first:
            if step > first:
                return
            first += 1
        yield row


def _rows(service: Service, path: RunPath, header: Header, uncounted: list[dict[str, Any]], keep_media: bool) -> Rows:
    windows = _windows(service, path, header)
    unconfirmed = lease_in(header).get("steps", [None])[0]
    pages = ((start, min(start + width, high)) for low, high, width in windows for start in range(low, high, width))
    counted = (row for page in pages for row in service.rows(path, *page))
    rows = Rows(keep_media=keep_media).read(_before_gap(chain(counted, uncounted), unconfirmed))
    if rows.count - len(uncounted) < max(header.expected_lines, min(header.next_step, 1)) and service.has_exports(path):
        exported = sdk.scan_history(path, windows, service.login.as_variables())
        scanned = Rows(keep_media=keep_media).read(_before_gap(chain(exported, uncounted), unconfirmed))
        return scanned if scanned.count > rows.count else rows
    return rows


def _provenance(header: Header) -> dict[str, str]:
    """Newer SDKs keep each writer's environment in the config. Of older ones, only `wandb-metadata.json` has it."""
    tags: dict[str, str] = {}
    writers = details.sdk_config(header.config).get("e")
    if isinstance(writers, dict):
        for _, environment in sorted(writers.items()):
            tags |= provenance.tags_from(environment)
    user = header.node.get("user") or {}
    return tags | provenance.tags_from({"username": user.get("username"), "git": {"commit": header.node.get("commit")}})


def read_rows(service: Service, path: RunPath, header: Header, *, keep_media: bool = False) -> tuple[RunInfo, Rows]:
    header, uncounted, notes = ingestion.latest(service, path, header)
    rows = _rows(service, path, header, uncounted, keep_media)
    config = header.config
    node = header.node
    internal = config["_wandb"] if isinstance(config.get("_wandb"), dict) else {}
    info = RunInfo(
        id=header.id,
        name=header.name,
        project=path.project,
        status=_STATUSES.get(node["state"], "incomplete"),
        start_ms=as_ms(node["createdAt"]),
        end_ms=as_ms(node["heartbeatAt"]),
        config=config,
        summary=header.summary,
        axes=_axes(internal.get("m") or []),
        # Field 3 of the SDK's telemetry lists the features that the run has used.
        from_tensorboard=not TENSORBOARD_FEATURES.isdisjoint((internal.get("t") or {}).get("3") or ()),
        labels=header.labels,
        description=node["notes"],
        group=node["group"],
        sweep=node["sweepName"],
        job_type=node["jobType"],
        provenance=_provenance(header),
        notes=notes,
        left_behind=Counter(
            system=sum(not name.startswith("_") for name in header.parsed("systemMetrics")),
            console=int(bool(node["logLineCount"])),
            artifacts=sum(map(layout.is_users_artifact, header.artifact_types)),
        ),
    )
    times = rows.history.times_ms[rows.history.times_ms > 0]
    if len(times) and info.start_ms and times.min() < info.start_ms - 60_000:  # it was uploaded after it ran
        info.start_ms = int(times.min())
        if info.status != "running":  # a running run keeps its last heartbeat as its end
            info.end_ms = int(times.max())
    expected = header.expected_lines
    if rows.count < expected:
        text = f"the run has {expected:,} rows but W&B returned {rows.count:,}; push again later"
        info.notes += Note.loss("rows_not_returned", text, expected - rows.count, of="points")
    if (url := header.summary_url) and info.status != "running" and not layout.description_in(config):
        where = f"{summary_file.NAME} of {path}"
        saved = summary_file.parse(lambda: service.request("GET", url).content, where, info.notes)
        summary_file.add_missing(info, rows, saved)
    return info, rows


class Reading(NamedTuple):
    """All that one reading of a run has given."""

    path: RunPath
    header: Header
    info: RunInfo
    rows: Rows


def read_source_run(service: Service, path: RunPath, *, keep_media: bool) -> Reading:
    header = service.header(path, artifacts=True)
    return Reading(path, header, *read_rows(service, path, header, keep_media=keep_media))
