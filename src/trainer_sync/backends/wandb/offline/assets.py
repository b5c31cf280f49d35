"""Assets in offline folders."""

import base64
import json
import os
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

from ....errors import PermanentError
from ....model import UNKNOWN, Asset, Content, Entry, Inventory
from ....storage import Place, place
from ....toolkit.readers import number
from .. import details, layout
from ..additions import ADDED
from ..assets import artifacts, streams
from ..assets.base import LEDGER, Artifact, AssetTarget, Member, StoredRun
from ..assets.reader import list_assets
from ..layout import MediaRow
from ..runs import Rows, RunInfo
from ..sdk import record_class
from .files import hidden_files
from .other_records import STDERR, STDOUT, OtherRecords, output_in, walk
from .reader import RunFiles, newest_description

_POLICY = {
    "storage_policy": "wandb-storage-policy-v1",
    "storage_policy_config": [{"key": "storageLayout", "value_json": '"V2"'}],
}


def _hex(digest: str) -> str:
    return base64.b64decode(digest).hex()


def _copies(file: Place, entry: Any) -> Iterator[Place]:
    """Where an artifact's file may be. The SDK keeps it outside the run's folder, and moves it once it is uploaded."""
    name = entry.local_path.replace("\\", "/").rpartition("/")[2]
    folder = file.parent
    if name.strip("."):
        yield folder / "artifacts" / name
        yield folder.parent.parent / "artifacts" / "staging" / name
    if file.local:
        data = os.environ.get("WANDB_DATA_DIR")
        cached = os.environ.get("WANDB_CACHE_DIR")
        yield place(Path("/", entry.local_path))
        yield place(Path(data or "~/.local/share/wandb", "artifacts", "staging", name).expanduser())
        hex = _hex(entry.digest)
        caches = ("~/.cache/wandb", "~/Library/Caches/wandb")
        for root in [cached] if cached else caches:
            yield place(Path(root, "artifacts", "obj", "md5", hex[:2], hex[2:]).expanduser())


def _member(file: Place, entry: Any) -> Member:
    def fetch(folder: Path) -> Path:
        """Only a file with the recorded checksum is taken, wherever the record points."""
        for copy in _copies(file, entry):
            with suppress(OSError):
                if copy.is_file() and copy.stat().size == entry.size and member.is_content(local := copy.fetch(folder)):
                    return local
        raise PermanentError(
            f"{entry.path} is missing or damaged. W&B keeps an artifact's files outside the run's folder: "
            "set WANDB_DATA_DIR to the folder that has artifacts/staging."
        )

    extra = {item.key: json.loads(item.value_json) for item in entry.extra}
    member = Member(entry.digest, entry.size, None if entry.ref else fetch, entry.ref or None, extra)
    return member


def _artifact(file: Place, record: Any, version: int) -> Artifact:
    @cache
    def members() -> Mapping[str, Member]:
        if getattr(record.manifest, "manifest_file_path", ""):
            raise PermanentError("Its list of files is not in the run's folder. Upload it with `wandb sync` first.")
        return {entry.path: _member(file, entry) for entry in record.manifest.contents}

    return Artifact(
        name=record.name,
        type=record.type,
        version=f"v{version}",
        description=record.description,
        metadata=json.loads(record.metadata or "{}") or {},
        aliases=list(record.aliases),
        members=members,
        client_id=record.client_id,
    )


def _state(run: RunFiles) -> object:
    return run.info.id, [file.resolved for file in run.files], run.stats()


class Records:
    """What a run's `.wandb` files hold. Each part is read when it is first needed."""

    def __init__(self, run: RunFiles) -> None:
        self.run = run
        self.state = _state(run)

    def is_of(self, run: RunFiles) -> bool:
        return self.state == _state(run)

    @cached_property
    def rows(self) -> tuple[RunInfo, Rows]:
        return self.run.read_rows(keep_media=True)

    @cached_property
    def other_records(self) -> OtherRecords:
        return OtherRecords(self.run)

    @cached_property
    def description(self) -> dict[str, Any] | None:
        """The description of a copy, or None for any other run."""
        return newest_description(self.run.files)

    @cached_property
    def _rendered(self) -> dict[str, bytes]:
        info, _ = self.rows
        kept = self.other_records.kept
        parts: dict[str, Any] = {kind: list(map(json.loads, kept[kind])) for kind in kept if kind != "stats"}
        parts |= {"config": details.sdk_config(info.config), "summary": info.summary}
        files = {"details.json": details.details_file(parts)}
        if "stats" in kept:
            files["system.jsonl"] = "".join(f"{line}\n" for line in kept["stats"]).encode()
        return files

    def details(self, taken: Collection[str]) -> dict[str, bytes | Place]:
        """The further files of a run that was logged live, beside those with the `taken` paths."""
        if self.description:
            return {}
        files: dict[str, bytes | Place] = dict(self._rendered)
        for file, path, is_earlier in hidden_files(self.run):
            name = f"{file.parent.name}/{path}" if is_earlier else path
            files[name] = file.parent / "files" / path
        folder = details.unused_folder(taken)
        return {f"{folder}/{name}": content for name, content in files.items()}


class FolderRun(StoredRun):
    def __init__(self, records: Records) -> None:
        self._records = records
        self._run = records.run
        self.files = records.run.sizes()

    def download(self, path: str, folder: Path) -> Path:
        return self._run.file(path).fetch(folder)

    @cached_property
    def _artifacts(self) -> list[Artifact]:
        """The logged artifacts, numbered as in a new project: one that equals its predecessor is the same version."""
        logged = []
        digests = dict[str, list[str]]()
        for file, record in self._records.other_records.artifacts:
            versions = digests.setdefault(record.name, [])
            if versions[-1:] != [record.digest]:
                versions.append(record.digest)
            logged.append(_artifact(file, record, len(versions) - 1))
        return logged

    @cached_property
    def _by_client_id(self) -> dict[str, Artifact]:
        return {artifact.client_id: artifact for artifact in self._artifacts}

    def logged(self) -> Sequence[Artifact]:
        return self._artifacts

    def artifact(self, scheme: str, id: str) -> Artifact | None:
        return self._by_client_id.get(id) if scheme == artifacts.BY_CLIENT else None

    def artifact_files(self) -> set[str]:
        """The resolved paths at which the files of its artifacts may lie."""
        paths = set()
        for file, record in self._records.other_records.artifacts:
            for entry in record.manifest.contents:
                with suppress(ValueError):  # a reference's digest is no checksum
                    for copy in _copies(file, entry):
                        paths.add(copy.resolved)
        return paths

    def _console(self, name: str, folder: Path) -> Path:
        target = folder / "output"
        with target.open("wb") as file:
            pieces = filter(None, (output_in(kind, record) for _, kind, record in walk(self._run)))
            file.writelines(text for stream, text in pieces if stream == name)
        return target

    def _live_streams(self) -> Inventory:
        other_records = self._records.other_records
        inventory = Inventory(list(streams.curves(other_records.readings)))
        words = Counter(name for _, name, value in other_records.readings if number(value) is None and value != "null")
        for name, count in words.items():
            inventory.others.append(Entry(UNKNOWN, f"the system metric {name}", "its values are not numbers", count))
        rendered = ("output.log",) if "output.log" in self.files else ()
        for name, size in (+other_records.console_sizes).items():
            version = other_records.console_hashes[name].hexdigest()
            fetch = partial(self._console, name)
            inventory.assets.append(
                Asset(kind="console", name=name, size=size, version=version, paths=rendered, fetch=fetch)
            )
        return inventory

    def _foreign_records(self, stored: Mapping[str, Any]) -> Iterator[Entry]:
        """The records that somebody else has added to a copy."""
        other_records = self._records.other_records
        ours = {
            "metric": [
                {"name": stored["axis"]},
                {"globName": "*", "stepMetric": stored["axis"], "options": {"stepSync": True}},
            ],
            "exit": [{"exit_code": 1}],
        }
        for kind, parts in other_records.kept.items():
            foreign = [part for part in map(json.loads, parts) if part not in ours.get(kind, ())]
            if kind == "run":
                foreign = [part for part in foreign if part.keys() != {"entity"}]
            if foreign:
                yield Entry("run details", f"{kind} records", "somebody has added them to the copy", len(foreign))
        sent = {(kind, name): end for kind, name, end in stored.get(LEDGER, {}).get("streams", {}).values()}
        readings = Counter(name for time, name, _ in other_records.readings if time > sent.get(("system", name), -1))
        for name, count in readings.items():
            yield Entry("system", name, ADDED, count)
        # Our lines all have the time of the run's start.
        times = {stored["start_ms"] or 0} if any(kind == "console" for kind, _ in sent) else set()
        if other_records.console_times - times:
            yield Entry("console", "output", ADDED)

    def inventory(self) -> Inventory:
        info, rows = self._records.rows
        other_records = self._records.other_records
        inventory = list_assets(self, info, rows)
        for path, count in other_records.unknown.items():
            name = f"the field {path}" if "." in path else f"records of type {path}"
            inventory.others.append(Entry(UNKNOWN, name, "trainer-sync does not know it", count))
        if other_records.registry_links:
            cause = "no push carries them"
            inventory.others.append(
                Entry("registry links", "link_artifact records", cause, other_records.registry_links)
            )
        for record in other_records.used:  # the details have them all
            if record.name and record.type != "job":
                inventory.assets += artifacts.used(
                    record.name, Artifact(name=record.name, type=record.type), inventory.assets
                )
        if stored := layout.description_in(info.config):
            inventory.others += self._foreign_records(stored)
        else:
            live = self._live_streams()
            inventory.assets += live.assets
            inventory.others += live.others
        return inventory

    def files_left_behind(self, assets: Sequence[Asset]) -> Iterator[Entry]:
        """For a source: the files that `wandb.save` named and that are gone, and those that a copy cannot offer."""
        saved = self._records.other_records.saved
        if self._records.description:
            for file, path, is_earlier in hidden_files(self._run):
                if not (is_earlier and path in saved.get(str(file), ())):
                    yield Entry("files", f"{file.parent.name}/files/{path}", ADDED)
            return
        present = {"output.log", *self.files, *(path for asset in assets for path in asset.paths)}
        for path in sorted(set[str]().union(*saved.values()) - present):
            is_pattern = any(character in path for character in "*?[")  # as an old SDK records it
            if layout.is_users_file(path) and not (is_pattern and any(fnmatch(name, path) for name in present)):
                yield Entry("files", path, "the run saved it, and it is not in the run's folder")


class StagedFolder(AssetTarget):
    """The folder of one write, before it has its `.wandb` file and its name."""

    def __init__(self, run_id: str, folder: Path, last_step: int, ledger: dict[str, Any]) -> None:
        self.run_id = run_id
        self.folder = folder
        self.last_step = last_step
        self.ledger = ledger
        self.files: dict[str, int] = {}
        self.rows: list[MediaRow] = []
        self._artifacts: dict[str, Artifact] = {}
        self._samples: dict[int, dict[str, float]] = {}
        self._lines: list[tuple[bool, str]] = []

    def _store(self, path: str, content: Content) -> int:
        target = self.folder / path
        target.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            return target.write_bytes(content)
        return shutil.copyfile(content, target).stat().st_size

    def save_ledger(self) -> None:
        """Nothing to do: the ledger is written with the `.wandb` file."""

    def put_files(self, files: Mapping[str, Content]) -> None:
        self.files |= {path: self._store(f"files/{path}", content) for path, content in files.items()}

    def put_artifact(self, artifact: Artifact) -> None:
        for member in artifact.members().values():
            if member.fetch:
                self._store(f"artifacts/{_hex(member.digest)}", member.fetch(self.folder))
        members = {path: replace(member, fetch=None) for path, member in artifact.members().items()}
        self._artifacts[artifact.client_id] = replace(artifact, members=lambda: members)

    def put_rows(self, rows: Sequence[MediaRow]) -> None:
        self.rows += rows

    def put_samples(self, samples: Mapping[int, Mapping[str, float]]) -> None:
        for time, values in samples.items():
            self._samples.setdefault(time, {}).update(values)

    def put_lines(self, lines: Iterable[tuple[bool, str]]) -> None:
        self._lines += lines

    def records(self, home: Path, project: str, entity: str, start_ms: int) -> Iterator[Any]:
        """`home` is where the folder will be: `wandb sync` finds an artifact's files only by a whole path."""
        make = record_class()
        for artifact in self._artifacts.values():
            contents = [
                {"path": path, "digest": member.digest, "size": member.size}
                | {"extra": [{"key": key, "value_json": json.dumps(value)} for key, value in member.extra.items()]}
                | ({"ref": member.ref} if member.ref else {"local_path": str(home / "artifacts" / _hex(member.digest))})
                for path, member in artifact.members().items()
            ]
            yield make(
                artifact={
                    "run_id": self.run_id,
                    "project": project,
                    "entity": entity,
                    "finalize": True,
                    "name": artifact.name,
                    "type": artifact.type,
                    "description": artifact.description or "",
                    "digest": artifact.digest,
                    "aliases": [*dict.fromkeys(["latest", *artifact.aliases])],
                    "client_id": artifact.client_id,
                    "sequence_client_id": artifact.sequence_id,
                    "metadata": json.dumps(artifact.metadata) if artifact.metadata else "",
                    "manifest": {"version": 1, "contents": contents, **_POLICY},
                }
            )
        for time, values in sorted(self._samples.items()):
            record = make(
                stats={"item": [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]}
            )
            record.stats.timestamp.FromMilliseconds(time)
            yield record
        for is_error, line in self._lines:
            record = make(output_raw={"output_type": STDERR if is_error else STDOUT, "line": line})
            record.output_raw.timestamp.FromMilliseconds(start_ms)
            yield record
