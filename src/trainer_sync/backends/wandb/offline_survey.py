"""All that a run's `.wandb` files hold besides its rows, from one pass over their records."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from google.protobuf.message import DecodeError

from ...storage import Place
from ...toolkit.readers import Damaged
from .offline_fields import kept_part, unknown_fields
from .offline_reader import RunFiles, records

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
                if (kind := record.WhichOneof("record_type")) in ("output_raw", "output"):
                    if 0 < (time := getattr(record, kind).timestamp.ToNanoseconds()) <= before:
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
    """Old SDKs nest some, as in `network: {"sent": 0, "recv": 0}`."""
    if text.startswith("{"):
        with suppress(ValueError):
            yield from ((f"{name}.{key}", value) for key, value in json.loads(text).items())
            return
    yield name, text.strip('"')


class Survey:
    def __init__(self, run: RunFiles) -> None:
        self.artifacts: list[tuple[Place, Any]] = []
        self.used: list[Any] = []
        self.registry_links = 0
        self.readings: list[tuple[int, str, Any]] = []
        """Of the system metrics, each with its time and name."""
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
