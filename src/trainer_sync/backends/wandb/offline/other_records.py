"""All that a run's `.wandb` files hold besides rows, from one pass over their records.

The three tables say what becomes of each record type and field. Whatever they do not name is reported as unknown.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from ....storage import Place
from ....toolkit.readers import Damaged
from .reader import RunFiles, records

_READ = {
    "Record": "history summary config run exit files stats artifact output output_raw output_logger noop_link_artifact",
    "HistoryRecord": "item step",
    "HistoryItem": "key nested_key value_json none boolean integer number text json",
    "HistoryStep": "num",
    "SummaryRecord": "update remove",
    "SummaryItem": "key nested_key value_json",
    "ConfigRecord": "update remove",
    "ConfigItem": "key nested_key value_json",
    "RunRecord": "run_id project config summary run_group job_type display_name notes tags sweep_id start_time",
    "FilesRecord": "files",
    "FilesItem": "path",
    "StatsRecord": "timestamp item",
    "StatsItem": "key value_json",
    "OutputRecord": "output_type line",
    "OutputRawRecord": "output_type line",
    "OutputLoggerRecord": "line",
    "ArtifactRecord": "type name description metadata aliases manifest",
    "ArtifactManifest": "contents manifest_file_path",
    "ArtifactManifestEntry": "path digest ref size extra",
    "ExtraItem": "key value_json",
    "Timestamp": "seconds nanos",
}
"""By message: the fields that become points, params, labels, files and assets, or entries of their own."""
_KEPT = {
    "Record": "environment metric alert tbrecord use_artifact preempting",
    "RunRecord": "entity host git branch_point",
    "RunExitRecord": "exit_code not_complete",
    "StatsRecord": "sample",
    "ArtifactRecord": "tags ttl_duration_seconds base_id use_after_commit",
}
"""The fields that travel whole, as JSON, in the run's details."""
_IGNORED = {
    # The SDK's telemetry, and the marks of the file's start and end.
    "Record": "telemetry header final footer num uuid control",
    # How the SDK was to resume, and times that follow from the rows. 14, 20 and 22 are those fields in older SDKs.
    "RunRecord": "telemetry storage_id segment_id resume resume_mode resumed starting_step runtime forked 14 20 22",
    "RunExitRecord": "runtime relative_time_ms",
    "HistoryRecord": "relative_time_ms",
    "SummaryItem": "latest_from_history",
    "StatsRecord": "stats_type",
    # A console travels as text, without the moment at which each piece was printed.
    "OutputRecord": "timestamp",
    "OutputRawRecord": "timestamp",
    # Orders to the uploader.
    "FilesItem": "policy type",
    "ArtifactRecord": """run_id project entity digest digest_algorithm client_id sequence_client_id user_created
        finalize distributed_id incremental_beta1""",
    "ArtifactManifest": "version storage_policy storage_policy_config",
    "ArtifactManifestEntry": "local_path mimetype birth_artifact_id skip_cache",
}
_ROUTING = "_info"
"""Nearly every message has this field, by which the SDK's processes pass it on."""


class _Fields(NamedTuple):
    read: frozenset[str]
    kept: frozenset[str]
    ignored: frozenset[str]


@cache
def _fields(message: str) -> _Fields:
    read = frozenset(_READ.get(message, "").split())
    kept = frozenset(_KEPT.get(message, "").split())
    return _Fields(read, kept, frozenset([*_IGNORED.get(message, "").split(), _ROUTING]))


@cache
def _is_all_named(descriptor: Any) -> bool:
    """Whether the tables name every field that the installed SDK has for such a message, at any depth."""
    read, kept, ignored = _fields(descriptor.name)
    for field in descriptor.fields:
        if field.name in read:
            if field.message_type and not _is_all_named(field.message_type):
                return False
        elif field.name not in kept | ignored:
            return False
    return True


def _has_undecoded_fields(message: Any) -> bool:
    decoded = type(message)()
    decoded.CopyFrom(message)
    decoded.DiscardUnknownFields()
    return bool(decoded.ByteSize() != message.ByteSize())


def unknown_fields(message: Any, *, is_kept: bool = False) -> Iterator[str]:
    """The path of each field that is set and not named above. One that the SDK does not know either has a number."""
    # Looking at each item of each row would take longer than reading the run.
    if (is_kept or _is_all_named(message.DESCRIPTOR)) and not _has_undecoded_fields(message):
        return
    read, kept, ignored = _fields(message.DESCRIPTOR.name)
    undecoded: Any = UnknownFieldSet(message)
    for number in dict.fromkeys(str(field.field_number) for field in undecoded):
        if number not in ignored:
            yield number
    for field, value in message.ListFields():
        if field.name in ignored:
            continue
        if not (is_kept or field.name in read or field.name in kept):
            yield field.name
        elif field.message_type and not field.message_type.GetOptions().map_entry:
            members = [value] if hasattr(value, "ListFields") else value
            for member in members:
                for path in unknown_fields(member, is_kept=is_kept or field.name in kept):
                    yield f"{field.name}.{path}"


def kept_part(record: Any, kind: str) -> dict[str, Any] | None:
    """What of a record goes into the run's details."""
    message = getattr(record, kind)
    if kind in _fields("Record").kept:
        return {name: value for name, value in MessageToDict(message).items() if name not in ("Info", _ROUTING)}
    kept = _fields(message.DESCRIPTOR.name).kept
    if not kept:
        return None
    part: dict[str, Any] = {}
    for field, value in message.ListFields():
        if field.name not in kept:
            continue
        if field.message_type:
            part[field.name] = MessageToDict(value)
        else:
            part[field.name] = value if isinstance(value, str | int) else list(value)
    return {name: value for name, value in part.items() if value} or None


STDERR = 0
STDOUT = 1
_SDKS_FILE = 1
"""The type, in a `files` record, of a file that the SDK has made itself."""


def walk(run: RunFiles) -> Iterator[tuple[Place, str | None, Any]]:
    """Each record with its file and type, but for the output that a copied folder repeats."""
    latest = 0
    for file in run.files:
        before = latest
        with suppress(Damaged, DecodeError):  # reading the run records that loss
            for record in records(file):
                kind = record.WhichOneof("record_type")
                if kind in ("output_raw", "output"):
                    time = getattr(record, kind).timestamp.ToNanoseconds()
                    if 0 < time <= before:
                        continue
                    latest = max(latest, time)
                yield file, kind, record


def output_in(kind: str | None, record: Any) -> tuple[str, bytes] | None:
    """The stream and the text, if the record is a piece of the console."""
    if kind not in ("output_raw", "output", "output_logger"):
        return None
    piece = getattr(record, kind)
    if kind == "output_logger":
        return "output", piece.line.encode()
    return "stderr" if piece.output_type == STDERR else "stdout", piece.line.encode()


def _readings(name: str, text: str) -> Iterator[tuple[str, Any]]:
    """The names and values in one item of system metrics. Old SDKs nest some, as in `network: {"sent": 0}`."""
    if text.startswith("{"):
        with suppress(ValueError):
            yield from ((f"{name}.{key}", value) for key, value in json.loads(text).items())
            return
    yield name, text.strip('"')


class OtherRecords:
    def __init__(self, run: RunFiles) -> None:
        self.artifacts: list[tuple[Place, Any]] = []
        self.used: list[Any] = []
        self.registry_links = 0
        self.readings: list[tuple[int, str, Any]] = []
        """The time, name and value of each reading of a system metric."""
        self.console_sizes = Counter[str]()
        self.console_hashes: dict[str, Any] = {}
        self.console_times: set[int] = set()
        self.saved: dict[str, set[str]] = {}
        """By `.wandb` file, the paths that it has W&B upload, without the SDK's own."""
        self.kept: dict[str, dict[str, None]] = {}
        """By record type, what goes into the details, as JSON. The keys drop what a copied folder repeats."""
        self.unknown = Counter[str]()
        for file, kind, record in walk(run):
            self._add(file, kind, record)

    def _add(self, file: Place, kind: str | None, record: Any) -> None:
        for path in unknown_fields(record):
            self.unknown[path] += 1
        if kind is None or kind in ("history", "summary"):
            return
        if (part := kept_part(record, kind)) is not None:
            if kind == "artifact":
                part["name"] = record.artifact.name
            self.kept.setdefault(kind, {})[json.dumps(part, sort_keys=True)] = None
        if kind == "artifact":
            self.artifacts.append((file, record.artifact))
        elif kind == "use_artifact":
            self.used.append(record.use_artifact)
        elif kind == "noop_link_artifact":
            self.registry_links += 1
        elif kind == "files":
            paths = (item.path for item in record.files.files if item.type != _SDKS_FILE)
            self.saved.setdefault(str(file), set()).update(paths)
        elif kind == "stats":
            time = record.stats.timestamp.ToMilliseconds()
            for item in record.stats.item:
                self.readings += [(time, name, value) for name, value in _readings(item.key, item.value_json)]
        elif output := output_in(kind, record):
            stream, text = output
            self.console_sizes[stream] += len(text)
            self.console_hashes.setdefault(stream, hashlib.sha256()).update(text)
            self.console_times.add(record.output_raw.timestamp.ToMilliseconds())
