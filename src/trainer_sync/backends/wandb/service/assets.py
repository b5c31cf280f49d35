"""Assets on the service."""

import base64
import json
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ....contract import SourceStamp
from ....errors import PermanentError
from ....model import UNKNOWN, Asset, Content, Entry, Fate, Inventory, sha256
from ....toolkit.readers import number
from .. import additions, details, layout
from ..assets import artifacts, streams
from ..assets.base import LEDGER, Artifact, AssetTarget, StoredRun
from ..assets.reader import list_assets
from ..layout import MediaRow
from ..naming import NESTED
from ..runs import Rows, RunInfo
from . import asset_queries
from .client import Header, RunPath, Service
from .ingestion import wait_until_shown
from .reader import Reading, read_rows
from .write import Write

_COUNTS = {"wandb-events.jsonl": "eventsLineCount", "output.log": "logLineCount"}
_STREAM_KINDS = {"wandb-events.jsonl": "system", "output.log": "console"}
_EDITABLE = ("displayName", "notes", "tags", "group", "config", "summaryMetrics", "historyLineCount", *_COUNTS.values())
_MD5 = re.compile(r"[A-Za-z0-9+/]{22}==|[0-9a-f]{32}")


class HostedRun(StoredRun):
    def __init__(self, service: Service, path: RunPath, header: Header | None = None) -> None:
        self._service = service
        self._path = path
        self._given_header = header
        self._artifact_cache = dict[tuple[str, str], Artifact | None]()
        self._nodes = {node["name"]: node for node in service.file_nodes(path)}
        self.files = {name: int(node["sizeBytes"] or 0) for name, node in self._nodes.items()}

    def download(self, path: str, folder: Path) -> Path:
        return self._service.save(self._nodes[path]["url"], folder)

    def logged(self) -> Sequence[Artifact]:
        return [artifact for _, artifact in asset_queries.artifacts_of(self._service, self._path, "outputArtifacts")]

    def artifact(self, scheme: str, id: str) -> Artifact | None:
        if (scheme, id) not in self._artifact_cache:
            is_client = scheme == artifacts.BY_CLIENT
            server_id = (
                asset_queries.server_id(self._service, id)
                if is_client
                else base64.b64encode(bytes.fromhex(id)).decode()
            )
            self._artifact_cache[scheme, id] = (
                asset_queries.artifact_by_id(self._service, server_id) if server_id else None
            )
        return self._artifact_cache[scheme, id]

    @cached_property
    def _header(self) -> Header:
        return self._given_header or self._service.header(self._path)

    @property
    def state(self) -> object:
        """Changes with whatever people do to the run, but for its artifacts, which outlive it."""
        files = {name: (size, self.md5(name)) for name, size in self.files.items()}
        return files, [self._header.node[field] for field in _EDITABLE]

    def stamp(self) -> SourceStamp:
        """A stamp of the run's files and artifacts. A version's members never change."""
        files = sorted((name, size, self.md5(name)) for name, size in self.files.items())
        linked = [
            (
                field,
                project,
                artifact.name,
                artifact.version,
                artifact.description,
                artifact.metadata,
                artifact.aliases,
                artifact.links,
            )
            for field in ("outputArtifacts", "inputArtifacts")
            for project, artifact in asset_queries.artifacts_of(self._service, self._path, field)
        ]
        without_md5 = {name: size for name, size, md5 in files if not md5 and layout.is_users_file(name)}
        return SourceStamp([files, linked], without_md5)

    def _content(self, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return self.download(path, Path(folder)).read_bytes()

    def _reserved_files(self) -> list[str]:
        """The files under W&B's own names that W&B has not rendered from the rest of the run."""
        reserved = (path for path, size in self.files.items() if size and not layout.is_users_file(path))
        return [path for path in reserved if not details.is_derived(path, partial(self._content, path))]

    @cached_property
    def offered(self) -> dict[str, str | bytes]:
        """By the path that a copy gives it: the name of one of the run's files, or the content of its details."""
        files: dict[str, str | bytes] = {path: path for path in self.files if layout.is_users_file(path)}
        header = self._header
        if layout.description_in(header.config):
            return files
        folder = details.unused_folder(files)
        about = {field: header.node.get(field) for field in ("user", "commit", "state")}
        parts = {"run": [about | {"entity": self._path.entity}], "config": details.sdk_config(header.config)}
        if header.node["state"] != "running":
            parts["summary"] = header.summary
        files[f"{folder}/details.json"] = details.details_file(parts)
        return files | {f"{folder}/{path}": path for path in self._reserved_files()}

    def md5(self, path: str) -> str | None:
        """The file's checksum. None where the service has no real one, as for a file that it has not heard of yet."""
        md5 = self._nodes[path].get("md5")
        return md5 if isinstance(md5, str) and _MD5.fullmatch(md5) else None

    def _system(self, header: Header) -> Inventory:
        count = header.node["eventsLineCount"] or 0
        rows = asset_queries.events(self._service, self._path, count) if count else []
        readings = []
        unusable = Counter[str]()
        for row in rows:
            time = number(row.get("_timestamp"))
            for key, value in Rows().leaves(row):
                name = key.replace(NESTED, ".").removeprefix("system.")
                if time is None or number(value) is None:
                    unusable[name] += 1
                else:
                    readings.append((round(time * 1000), name, value))
        inventory = Inventory(list(streams.curves(readings)))
        for name, values in unusable.items():
            cause = "its values have no time, or are not numbers"
            inventory.others.append(Entry(UNKNOWN, f"the system metric {name}", cause, values))
        if len(rows) < count:
            inventory.others.append(Entry("system", "samples", "W&B does not return them all", count - len(rows)))
        return inventory

    def _console(self, header: Header) -> Iterator[Asset]:
        """The file is uploaded when a run ends. One that has crashed has only the lines that it streamed."""
        where: dict[str, Any] = {"kind": "console", "name": "output"}
        if size := self.files.get("output.log"):
            fetch = partial(self.download, "output.log")
            yield Asset(**where, size=size, version=str(size), paths=("output.log",), fetch=fetch)
        elif count := header.node["logLineCount"]:
            fetch = partial(asset_queries.console, self._service, self._path)
            yield Asset(**where, size=80 * count, version=f"{count} lines", fetch=fetch)

    def _added_to_copy(self, header: Header, stored: Mapping[str, Any]) -> Iterator[Entry]:
        for path in self._reserved_files():
            yield Entry("files", path, additions.ADDED)
        if commit := header.node.get("commit"):
            yield Entry("run details", f"the commit {commit}", additions.ADDED)
        if details.sdk_config(header.config).get("e"):
            yield Entry("run details", "the environment of a process that logged to it", additions.ADDED)
        ledger = stored.get(LEDGER, {})
        kinds = {kind for kind, _, _ in ledger.get("streams", {}).values()}
        for stream, kind in _STREAM_KINDS.items():
            ours = ledger.get("lines", {}).get(stream)
            # Neither `wandb sync` nor a write that was cut short has noted how many lines it sent.
            is_uncounted = kind in kinds if ours is None else stored["manifest"].get("writing")
            extra = (header.node[_COUNTS[stream]] or 0) - (ours or 0)
            if extra > 0 and not is_uncounted:
                yield Entry(kind, f"lines of {stream}", "somebody has added them to the copy", extra)

    def _used(self, inventory: Inventory) -> list[tuple[str, Artifact]]:
        """The artifacts that the run has read, each with its address."""
        try:
            used = list(asset_queries.artifacts_of(self._service, self._path, "inputArtifacts"))
        except PermanentError as error:
            cause = f"they cannot be listed: {error}"
            inventory.others.append(Entry("artifacts", "the artifacts that the run used", cause, fate=Fate.NOT_CHECKED))
            return []
        # The SDK makes a job of the run's own code and settings, which travel.
        return [
            (f"{project}/{artifact.name}:{artifact.version}", artifact)
            for project, artifact in used
            if artifact.type != "job"
        ]

    def _inventory(self, header: Header, info: RunInfo, rows: Rows) -> Inventory:
        inventory = list_assets(self, info, rows)
        if stored := layout.description_in(info.config):
            inventory.others += self._added_to_copy(header, stored)
            return inventory
        try:
            system = self._system(header)
        except PermanentError as error:
            unread = Entry("system", "system metrics", f"they cannot be read: {error}", fate=Fate.NOT_CHECKED)
            system = Inventory(others=[unread])
        inventory.assets += [*system.assets, *self._console(header)]
        inventory.others += system.others
        return inventory

    def inventory(self, reading: Reading, project_description: str | None) -> Inventory:
        inventory = self._inventory(reading.header, reading.info, reading.rows)
        for address, used in self._used(inventory):
            inventory.assets += artifacts.used(address, used, inventory.assets)
        if project_description:
            about = Artifact(name="project", type="project", description=project_description)
            name = f"project:{sha256(project_description.encode())[:8]}"
            inventory.assets.append(artifacts.described(name, about, "project"))
        return inventory

    def other_entries(self) -> list[Entry]:
        """What a copy holds besides its points, files and assets, for the check before a removal."""
        info, rows = read_rows(self._service, self._path, self._header, keep_media=True)
        inventory = self._inventory(self._header, info, rows)
        for address, _ in self._used(inventory):
            inventory.others.append(Entry("artifacts", address, "somebody has recorded that the copy used it"))
        if stored := layout.description_in(info.config):
            inventory.others += additions.changed_group(info, stored)
            if not stored["manifest"].get("writing"):  # the rows of such a write are read only up to a gap
                inventory.others += [note.entry for note in info.notes if note.entry]
        return inventory.others


class HostedTarget(AssetTarget):
    def __init__(self, write: Write) -> None:
        self._write = write
        self.run_id = write.path.name
        self.last_step = write.run.history.last_step
        self.ledger = write.stored.setdefault(LEDGER, {})

    def save_ledger(self) -> None:
        self._write.save()

    def put_files(self, files: Mapping[str, Content]) -> None:
        if files:
            self._write.upload(files)
            self._write.files()

    def put_artifact(self, artifact: Artifact) -> None:
        asset_queries.log_artifact(self._write.service, self._write.path, artifact, self._write.keep_lease)

    def put_rows(self, rows: Sequence[MediaRow]) -> None:
        if rows:
            self._write.append_media(layout.media_rows(rows, self._write.stored, self._write.accepted.stop))

    def _stream(self, name: str, lines: Sequence[str]) -> None:
        """Send lines to the offset that the ledger gives, so a repeat after a kill replaces lines with themselves."""
        if not lines:
            return
        write = self._write
        counts = self.ledger.setdefault("lines", {})

        def held() -> int:
            write.keep_lease()
            return int(write.service.header(write.path).node[_COUNTS[name]] or 0)

        if name not in counts:
            counts[name] = held()
            self.save_ledger()
        write.post_lines(name, counts[name], lines)
        wait_until_shown(write.service, f"lines of {name}", len(lines), lambda: held() - counts[name])
        counts[name] += len(lines)

    def put_samples(self, samples: Mapping[int, Mapping[str, float]]) -> None:
        start = self._write.stored["start_ms"] or 0
        rows = (
            {f"system.{name}": value for name, value in values.items()}
            | {"_wandb": True, "_timestamp": time / 1000, "_runtime": max(time - start, 0) / 1000}
            for time, values in samples.items()
        )
        self._stream("wandb-events.jsonl", [json.dumps(row) for row in rows])

    def put_lines(self, lines: Iterable[tuple[bool, str]]) -> None:
        start = datetime.fromtimestamp((self._write.stored["start_ms"] or 0) / 1000, UTC)
        stamp = start.strftime("%Y-%m-%dT%H:%M:%S.%f")
        stamped = []
        for is_error, line in lines:
            # A terminal shows only what follows a line's last carriage return.
            visible = line.rstrip("\r\n").rpartition("\r")[2]
            level = "ERROR " if is_error else ""
            stamped.append(f"{level}{stamp} {visible}")
        self._stream("output.log", stamped)
