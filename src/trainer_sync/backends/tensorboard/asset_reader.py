"""Lists the assets in event files by where they lie. Content is read again when it is asked for."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf.unknown_fields import UnknownFieldSet
from google_crc32c import value as crc32c
from tensorboard.compat.proto.event_pb2 import Event

from ...errors import PermanentError, explain
from ...model import UNKNOWN, Asset, Entry, Fate, Identity, Inventory, as_json
from ...storage import Place
from .detect import is_our_event_file
from .encoding import ASSET_MARK, OWN_FIELDS, SYSTEM
from .merging import VOIDED, VOIDED_CAUSE
from .own_records import OwnRecords
from .reader import EventLog, EventReader, exact_value
from .values import Part, parts

_MEDIA = ("images", "audio")


class _Location(NamedTuple):
    """Where a value lies in an event file."""

    offset: int
    length: int
    checksum: int
    """Of the value's record."""
    value_index: int


class _Records:
    """Reads single records. It keeps the last, since the images of one step share one."""

    def __init__(self, file: Place) -> None:
        self._file = file
        self._location: _Location | None = None
        self._parts: list[Part] = []

    def content(self, where: _Location, plugin: str, literal: bool, position: int, _: Path) -> bytes:
        if self._location != where:
            record = self._file.read_range(where.offset, where.length)
            if crc32c(record) != where.checksum:
                raise PermanentError(
                    f"{self._file} has changed at byte {where.offset:,} since it was listed. Push again."
                )
            value = Event.FromString(record).summary.value[where.value_index]
            self._parts = parts(value, plugin, literal=literal) or []
            self._location = where
        part = self._parts[position]
        content = part.content()
        if not content and part.kind != "text":
            raise PermanentError(f"{self._file} holds it without any content, at byte {where.offset:,}.")
        return content


class AssetLog(EventReader):
    """An event file's assets. Their positions count within their event."""

    def __init__(self, file: Place) -> None:
        super().__init__()
        self.file = file
        self.is_ours = is_our_event_file(file.name)
        self.assets: list[tuple[int, Asset]] = []
        """Each with the number of restart markers before it."""
        self.samples: list[tuple[str, int, int, float]] = []
        """Of the system curves that trainer-sync wrote: name, number, time and value."""
        self.left_behind = Counter[str]()
        self._records = _Records(file)
        self._offset = 0
        self._record = b""
        self._captions: dict[str, str] = {}
        self.read_file(file, past_damage=not self.is_ours)
        self._record = b""

    def records(self, stream: IO[bytes], size: int, gaps: list[range] | None) -> Iterator[bytes]:
        start = 0
        own = OwnRecords()
        for record in super().records(stream, size, gaps):
            start = max(start, gaps[-1].stop) if gaps else start
            self._offset = start + 12
            self._record = record
            start += 16 + len(record)
            if not self.is_ours or record.endswith(ASSET_MARK) or not own.has(record):
                yield record

    def left(self, what: str) -> None:
        self.left_behind[what] += 1

    def event(self, event: Any, may_be_marked: bool) -> None:
        super().event(event, may_be_marked)
        if not event.WhichOneof("what"):  # it is counted whole
            return
        for field in UnknownFieldSet(event):  # type: ignore[attr-defined]
            if field.field_number not in OWN_FIELDS:
                self.left(f"field {field.field_number} of events")
        for value in event.summary.value:
            about = value.metadata
            is_media = value.WhichOneof("value") in ("image", "audio") or about.plugin_data.plugin_name in _MEDIA
            # Of an image or a clip, the description is the caption.
            if (about.summary_description and not is_media) or about.display_name not in value.tag:
                self.left("descriptions of tags")
        size = event.summary.ByteSize()
        event.summary.DiscardUnknownFields()
        if event.summary.ByteSize() != size:
            self.left("unknown fields of values")

    def marked(self, event: Any, time: int, mark: bytes) -> None:
        value = event.summary.value[0]
        details = json.loads(mark)
        if value.HasField("simple_value"):
            self.samples.append((value.tag.removeprefix(SYSTEM), event.step, time, exact_value(event)))
        else:
            self._list(value, 0, value.metadata.plugin_data.plugin_name, details["step"], time, details)

    def rich(self, value: Any, at: int, plugin: str, step: int, time: int) -> None:
        self._list(value, at, plugin, step, time, {})

    def _list(self, value: Any, at: int, plugin: str, step: int | None, time: int, mark: dict[str, Any]) -> None:
        if description := value.metadata.summary_description:  # TF1 writes it only with a tag's first value
            self._captions[value.tag] = description
        literal = mark.get("literal", False)
        captions = mark.get("captions")
        value_parts = parts(value, plugin, self._captions.get(value.tag, ""), literal=literal)
        if value_parts is None:
            self.left(f"unknown {plugin}" if plugin in ("images", "audio", "histograms", "text") else plugin)
            return
        where = _Location(self._offset, len(self._record), crc32c(self._record), at)
        for position, part in enumerate(value_parts):
            asset = Asset(
                kind=part.kind,
                name=value.tag.removesuffix("/text_summary") if plugin == "text" else value.tag,
                step=step,
                position=position,
                time_ms=time or None,
                details=part.details | ({"caption": captions[position]} if captions and captions[position] else {}),
                size=part.size,
                version=f"{where.checksum:08x}-{where.length}-{at}-{position}",
                fetch=partial(self._records.content, where, plugin, literal, position),
            )
            self.assets.append((len(self.log.restarts), asset))


def read_logs(files: Iterable[Place], inventory: Inventory) -> list[AssetLog]:
    """The files that can be read. What cannot be read or carried is added to `inventory`."""
    logs = []
    for file in files:
        try:
            log = AssetLog(file)
        except (PermanentError, PermissionError, FileNotFoundError) as error:
            inventory.others.append(Entry(UNKNOWN, str(file), str(explain(error, str(file))), fate=Fate.NOT_CHECKED))
            continue
        logs.append(log)
        for what, count in log.left_behind.items():
            kind = "graphs" if what in ("graphs", "graph profiles") else UNKNOWN
            inventory.others.append(Entry(kind, f"{what} in {file}", "no push carries them", count))
        # A torn write of ours was repeated in the next file, and the run's index tells of any other loss.
        if log.log.notes and not log.is_ours:
            inventory.others.append(Entry(UNKNOWN, f"records in {file}", "the file is damaged"))
    return logs


def _system_curves(logs: list[AssetLog]) -> Iterator[Asset]:
    curves: dict[str, tuple[list[int], list[float]]] = {}
    for log in logs:
        for name, number, time, value in log.samples:
            times, values = curves.setdefault(name, ([], []))
            # As in TensorBoard, a step that goes back voids the later ones.
            times[number:] = [time]
            values[number:] = [value]
    for name, (times, values) in curves.items():
        yield Asset.of(as_json({"times_ms": times, "values": values}), kind="system", name=name)


def _voided_from(logs: list[AssetLog], at: int) -> list[float]:
    """The step from which restart markers void a file's values, by how many of its own came before the value."""
    log: EventLog = logs[at].log
    last = max([int(log.history.times_ms.max(initial=0)), *(asset.time_ms or 0 for _, asset in logs[at].assets)])
    # A file that goes on after the marker has another writer, which has not been restarted.
    later = [step for other in logs[at + 1 :] for _, step, time in other.log.restarts if not time or last <= time]
    limits = [min(later, default=float("inf"))]
    for _, step, _ in reversed(log.restarts):
        limits.append(min(limits[-1], step))
    return limits[::-1]


def _own_groups(logs: list[AssetLog]) -> dict[Identity, list[Asset]]:
    """The assets that trainer-sync wrote, by kind, name and step. It writes a step's values anew when they change."""
    groups: dict[Identity, list[Asset]] = {}
    for log in logs:
        for _, asset in log.assets:
            if not asset.position:
                groups[asset.identity] = []
            groups[asset.kind, asset.name, asset.step, 0].append(asset)
    return groups


def _unvoided(logs: list[AssetLog], others: list[Entry] | None) -> Iterator[tuple[AssetLog, Asset]]:
    """The assets that other writers logged, without copies, params, and what a restart has voided."""
    logs = sorted(logs, key=lambda log: log.log.start_ms or 0)
    first_in: dict[tuple[Identity, int | None, str], AssetLog] = {}
    for at, log in enumerate(logs):
        limits = _voided_from(logs, at)
        params = {tag for tag in ("args", "model_config") if log.log.json_text(tag)}
        for restarts, asset in log.assets:
            is_copy = first_in.setdefault((asset.identity, asset.time_ms, asset.version), log) is not log
            if is_copy or (asset.kind == "text" and asset.name in params):
                continue
            if (asset.step or 0) < limits[restarts]:
                yield log, asset
            elif others is not None and asset.kind != "text":  # text travels with the scalars, void or not
                others.append(Entry(VOIDED, str(asset), VOIDED_CAUSE, fate=Fate.NOT_CHOSEN))


def assets_of(
    logs: list[AssetLog],
    belongs: Callable[[AssetLog, Asset], bool] = lambda *_: True,
    others: list[Entry] | None = None,
) -> list[Asset]:
    """The assets of one folder's files, without copies and params. What a restart has voided is added to `others`."""
    ours = [log for log in logs if log.is_ours]
    groups = _own_groups(ours)
    for log, asset in _unvoided([log for log in logs if not log.is_ours], others):
        if belongs(log, asset):
            group = groups.setdefault((asset.kind, asset.name, asset.step, 0), [])
            group.append(asset if asset.position == len(group) else replace(asset, position=len(group)))
    return [*(asset for group in groups.values() for asset in group), *_system_curves(ours)]
