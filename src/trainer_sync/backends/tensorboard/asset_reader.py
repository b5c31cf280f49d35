"""Lists the assets in event files by where they lie. Content is read again when it is asked for."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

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


class _Records:
    """Reads single records. It keeps the last, since the images of one step share one."""

    def __init__(self, file: Place) -> None:
        self._file = file
        self._last: tuple[tuple[int, ...], list[Part]] = ((), [])

    def content(self, where: tuple[int, int, int, int], plugin: str, literal: bool, part: int, _: Path) -> bytes:
        offset, length, checksum, value = where
        if self._last[0] != where:
            record = self._file.read_range(offset, length)
            if crc32c(record) != checksum:
                raise PermanentError(f"{self._file} has changed at byte {offset:,} since it was listed. Push again.")
            self._last = where, parts(Event.FromString(record).summary.value[value], plugin, literal=literal) or []
        if not (content := (found := self._last[1][part]).content()) and found.kind != "text":
            raise PermanentError(f"{self._file} holds it without any content, at byte {offset:,}.")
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
            start = start + 16 + len(record)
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
        said = json.loads(mark)
        if value.HasField("simple_value"):
            self.samples.append((value.tag.removeprefix(SYSTEM), event.step, time, exact_value(event)))
        else:
            self._list(value, 0, value.metadata.plugin_data.plugin_name, said["step"], time, said)

    def rich(self, value: Any, at: int, plugin: str, step: int, time: int) -> None:
        self._list(value, at, plugin, step, time, {})

    def _list(self, value: Any, at: int, plugin: str, step: int | None, time: int, said: dict[str, Any]) -> None:
        if description := value.metadata.summary_description:  # TF1 writes it only with a tag's first value
            self._captions[value.tag] = description
        literal = said.get("literal", False)
        captions = said.get("captions")
        found = parts(value, plugin, self._captions.get(value.tag, ""), literal=literal)
        if found is None:
            return self.left(plugin if plugin not in ("images", "audio", "histograms", "text") else f"unknown {plugin}")
        where = self._offset, len(self._record), crc32c(self._record), at
        for position, part in enumerate(found):
            asset = Asset(
                kind=part.kind,
                name=value.tag.removesuffix("/text_summary") if plugin == "text" else value.tag,
                step=step,
                position=position,
                time_ms=time or None,
                details=part.details | ({"caption": captions[position]} if captions and captions[position] else {}),
                size=part.size,
                version=f"{where[2]:08x}-{where[1]}-{at}-{position}",
                fetch=partial(self._records.content, where, plugin, literal, position),
            )
            self.assets.append((len(self.log.restarts), asset))
        return None


def read_logs(files: Iterable[Place], found: Inventory) -> list[AssetLog]:
    """What cannot be read or carried is added to `found`."""
    logs = []
    for file in files:
        try:
            logs.append(log := AssetLog(file))
        except (PermanentError, PermissionError, FileNotFoundError) as error:
            found.others.append(Entry(UNKNOWN, str(file), str(explain(error, str(file))), fate=Fate.NOT_CHECKED))
            continue
        for what, count in log.left_behind.items():
            kind = "graphs" if what in ("graphs", "graph profiles") else UNKNOWN
            found.others.append(Entry(kind, f"{what} in {file}", "no push carries them", count))
        # A torn write of ours was repeated in the next file, and the run's index tells of any other loss.
        if log.log.notes and not log.is_ours:
            found.others.append(Entry(UNKNOWN, f"records in {file}", "the file is damaged"))
    return logs


def _system_curves(logs: list[AssetLog]) -> Iterator[Asset]:
    curves: dict[str, tuple[list[int], list[float]]] = {}
    for name, number, time, value in (sample for log in logs for sample in log.samples):
        times, values = curves.setdefault(name, ([], []))
        times[number:], values[number:] = [time], [value]  # as in TensorBoard, a step that goes back voids the later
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


def assets_of(
    logs: list[AssetLog],
    belongs: Callable[[AssetLog, Asset], bool] = lambda *_: True,
    others: list[Entry] | None = None,
) -> list[Asset]:
    """The assets of one folder's files, without copies and params. What a restart has voided is added to `others`."""
    groups: dict[Identity, list[Asset]] = {}
    for log in (ours := [log for log in logs if log.is_ours]):
        for _, asset in log.assets:  # we write a step's values anew when they change
            if not asset.position:
                groups[asset.identity] = []
            groups[asset.kind, asset.name, asset.step, 0].append(asset)
    theirs = sorted((log for log in logs if not log.is_ours), key=lambda log: log.log.start_ms or 0)
    first_in: dict[tuple[Identity, int | None, str], AssetLog] = {}
    for at, log in enumerate(theirs):
        limits = _voided_from(theirs, at)
        params = {tag for tag in ("args", "model_config") if log.log.json_text(tag)}
        for restarts, asset in log.assets:
            is_copy = first_in.setdefault((asset.identity, asset.time_ms, asset.version), log) is not log
            if is_copy or (asset.kind == "text" and asset.name in params):
                continue
            if (asset.step or 0) >= limits[restarts]:
                if others is not None and asset.kind != "text":  # text travels with the scalars, void or not
                    others.append(Entry(VOIDED, str(asset), VOIDED_CAUSE, fate=Fate.NOT_CHOSEN))
            elif belongs(log, asset):
                group = groups.setdefault((asset.kind, asset.name, asset.step, 0), [])
                group.append(asset if asset.position == len(group) else replace(asset, position=len(group)))
    return [*(asset for group in groups.values() for asset in group), *_system_curves(ours)]
