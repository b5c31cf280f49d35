"""Writes each run to a sub-folder: its event files, and a `trainer-sync.json` that holds the manifest."""

import json
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google_crc32c import extend as crc32c

from ...contract import Completes, Exporter, Held, Limits, ListsCopies, Removes, Retracts, Scope, ShowsAssets
from ...errors import PermanentError, TemporaryError
from ...model import Asset, Content, Entry, History, Manifest, Run, digest, quoted, sha256
from ...storage import NEVER_RUNS, STAGING, Place, is_stray, place, refuse_read_only
from ...toolkit import CopyFolder, FolderLocking, description, refuse_unlisted, remove_entries, writable
from . import encoding
from .asset_writer import AssetWriter, label_records
from .copies import WHOLE, additions, file_number, is_numbered_file, superseded
from .detect import PUSHED_MARKER, is_event_file
from .folders import LogFolder, log_folders
from .runs import read_assets, read_run

_WINDOWS_DEVICES = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\..*)?")
_SMALL_OBJECT_BYTES = 2**19
_EMPTIED_FILES = 10
"""How many stay. The Python loader stops following a run if the file that it has got to is deleted."""


def _safe_name(name: str) -> str:
    safe = re.sub(r"[^\w@=+,.() -]", "_", name.replace("tfevents", "tf-events")).strip(". ")
    safe = safe.encode()[:200].decode(errors="ignore").replace("..", "_") or "run"
    if is_stray(safe) or safe in NEVER_RUNS:  # listings would pass over it
        return f"{safe}_"
    return f"_{safe}" if _WINDOWS_DEVICES.fullmatch(safe) else safe


def _event_sizes(folder: Place) -> dict[str, int]:
    return {name: file.stat().size for name, file in folder.listing().files.items() if is_event_file(name)}


def _write_atomically(file: Place, pieces: Sequence[bytes]) -> None:
    """Write an event file whole or not at all. TensorBoard would load a staged one that has `tfevents` in its name."""
    if file.local is None:
        file.write(b"".join(pieces))
        return
    staged = file.local.with_name(f"{STAGING}-events")
    staged.unlink(missing_ok=True)
    try:
        with staged.open("xb") as stream:
            stream.writelines(pieces)
            stream.flush()
            os.fsync(stream.fileno())  # the files that it replaces are emptied next
        staged.replace(file.local)
    finally:
        staged.unlink(missing_ok=True)


def _held(run_id: str, folder: LogFolder) -> Held:
    if folder.marker is None:
        stamps = [
            int(seconds) for _, file in folder.files for seconds in re.findall(r"tfevents\.(\d{10})\b", file.name)
        ]
        return Held(run_id, run_id, None, folder.id, start_ms=1000 * min(stamps) if stamps else None)
    sizes = {file.name: file.stat().size for _, file in folder.files}
    held = description.held(folder.marker, run_id, lambda stored: stored.get("event_files") == sizes)[0]
    # TensorBoard shows the folder's name, so whoever renames the folder renames the run.
    name = folder.place.name
    is_as_made = _safe_name(held.name) in (name, re.sub(r"-[0-9a-f]{6}\Z", "", name))
    return held if is_as_made or held.problem else replace(held, name=name)


class _Written(NamedTuple):
    """Bytes that have been added to a file, and have yet to be read back."""

    file: Place
    offset: int
    length: int
    checksum: int


class TensorBoardExporter(FolderLocking, ShowsAssets, ListsCopies, Removes, Retracts, Completes, Exporter):
    limits = Limits(
        changes_params=True,  # in the Text tab; the HParams table keeps a run's first row
        one_epoch_a_step=True,
        shows_repeated_steps=False,
        projects=False,
        files=True,
        refused_files=".*tfevents.*",
    )

    def __init__(self, target: str | None) -> None:
        refuse_read_only(target or "")
        self._root = place(target or "tensorboard")
        super().__init__(self._root)
        self.location = f"tensorboard:{self._root}"
        self.folder = self._root.local
        self.view = f"tensorboard --logdir {quoted(str(self._root))}"
        # From here to `_writer`: the state of the current write, which `_begin` resets.
        self._file: Place | None = None
        """The event file that is appended to. With None, the next records begin a new one."""
        self._start_ms = 0
        self._next_number = 0
        self._appended_records = 0
        self._written: list[_Written] = []
        self._run_id = ""
        self._scalars = list[str]()
        self._labels_hash = ""
        self._is_torn = False
        self._writer: AssetWriter | None = None
        self._corrupt: set[str] = set()
        """Runs in which a reading has met a bad record. Nobody would read what is appended behind it."""

    @property
    def address(self) -> str:
        return f"tensorboard:{self._root.resolved}"

    def check(self) -> None:
        if self._root.is_file():
            raise PermanentError(f"{self._root} is a file. Name a folder, as in tensorboard:DIR.")
        if (self._root / PUSHED_MARKER).is_file():
            raise PermanentError(f"{self._root} is one run's folder. Name the log directory above it.")

    def find(self, project: str | None) -> Iterator[Held]:
        self.check()
        return (_held(folder.name, folder) for folder in log_folders(self._root, Scope()))

    def held(self, run_id: str, project: str | None) -> Held | None:
        folder = self._root / run_id
        return _held(run_id, next(log_folders(folder, Scope()))) if (folder / PUSHED_MARKER).is_file() else None

    def _stored(self, run_id: str) -> dict[str, Any]:
        return description.read(self._root / run_id / PUSHED_MARKER)

    def _folder(self, run_id: str) -> LogFolder:
        folder = self._root / run_id
        return next(log_folders(folder if folder.is_dir() else self._root, Scope()))

    def read(self, run_id: str) -> Run:
        run = read_run(self._folder(run_id))
        if any(note.kind == "file_cut_off" for note in run.notes):
            self._corrupt.add(run_id)
        times = run.history.times_ms
        if (np.diff(times) < 0).any():  # a record has been taken back from among others, and has come again
            return run.replace(history=run.history.reordered(np.argsort(times, kind="stable")))
        return run

    def create(self, run: Run, manifest: Manifest) -> str:
        stored: dict[str, Any] = description.describe(run, manifest) | {"event_files": {}}
        name = _safe_name(run.name)
        suffix = manifest.fingerprint + manifest.origin
        run_id = name
        while True:
            self.announce(run_id, manifest)
            if (self._root / run_id).claim(PUSHED_MARKER, json.dumps(stored).encode()):
                break
            suffix = digest(suffix)[:6]
            run_id = f"{name}-{suffix}"
        self._begin(run_id, run, manifest, stored)
        return run_id

    def _begin(self, run_id: str, run: Run, manifest: Manifest, stored: dict[str, Any]) -> None:
        """Start a write: choose the file to append to, and write the opening records that the run lacks."""
        folder = self._root / run_id
        start = stored["start_ms"] or 0
        sizes = self._clear_superseded(run_id)
        self._written = []
        self._appended_records = 0
        # A running TensorBoard follows the newest file. After a torn write that file stays as it is, and a new one
        # that sorts later takes over: both loaders get past a cut-off tail, and neither survives a rewrite.
        is_intact = bool(sizes) and sizes == stored["event_files"] and run_id not in self._corrupt
        self._corrupt.discard(run_id)
        own = list(filter(is_numbered_file, sizes))
        self._start_ms = start
        self._next_number = 1 + max(map(file_number, own), default=-1)
        self._file = None
        if is_intact and own:
            last = folder / max(own)
            if not last.is_link() and (folder.local or sizes[last.name] < _SMALL_OBJECT_BYTES):
                self._file = last
        self._run_id = run_id
        self._writer = None
        self._is_torn = False
        self._scalars = [*run.history.series, *run.scores]
        self._labels_hash = stored.get("labels", "") if is_intact else ""
        opening = b""
        if run.trainer and not is_intact:
            opening += encoding.layout_record(manifest.trainer_keys, start)
        if stored["params"] and (run.params or not is_intact):
            opening += encoding.params_records(run, stored["params"], start)
        self._write_records(run_id, opening)

    def _next_file(self, run_id: str, ending: str = "") -> Place:
        name = f"events.out.tfevents.{self._start_ms // 1000:010}.trainer-sync.{self._next_number:06}{ending}"
        self._next_number += 1
        return writable(self._root, f"{run_id}/{name}")

    def _write_records(self, run_id: str, records: bytes) -> None:
        if not records:
            return
        file = self._file
        offset = 0
        if file is None:
            file = self._next_file(run_id)
            records = encoding.version_record(self._start_ms) + records
        if file.local is None:  # an object store cannot append, so a small file is replaced by a longer one
            before = file.read(_SMALL_OBJECT_BYTES) if self._file else b""
            offset = len(before)
            file.write(before + records)
            self._file = file if offset + len(records) < _SMALL_OBJECT_BYTES else None
        else:
            with file.local.open("ab") as stream:
                offset = stream.tell()
                stream.write(records)
            self._file = file
        self._written.append(_Written(file, offset, len(records), crc32c(0, records)))

    def append(self, run_id: str, history: History) -> None:
        self._write_records(run_id, encoding.scalar_records(history))
        self._appended_records += len(history)

    def retract(self, run_id: str, points: History) -> None:
        """A running TensorBoard misses any change to a file that it has read, so all that stays goes into a new one."""
        from .rewriting import rewritten

        self._read_back()
        folder = self._root / run_id
        names = _event_sizes(folder).keys()
        current = sorted(names - set(superseded(names)))
        own = [writable(self._root, f"{run_id}/{name}") for name in current if is_numbered_file(name)]
        others = [folder / name for name in current if not is_numbered_file(name)]
        file = self._next_file(run_id, WHOLE)
        # A restart marker would also hide the values of somebody's file that is loaded before ours.
        may_restart = all(other.name > file.name for other in others)
        pieces = rewritten(own, others, points, self._start_ms, may_restart=may_restart)
        _write_atomically(file, pieces)
        length = sum(map(len, pieces))
        checksum = 0
        for piece in pieces:
            checksum = crc32c(checksum, piece)
        self._written = [_Written(file, 0, length, checksum)]
        try:
            self._read_back()
        except TemporaryError:
            file.remove()
            raise
        self._file = None
        self._writer = None
        stored = self._stored(run_id) | {"event_files": self._clear_superseded(run_id), "labels": self._labels_hash}
        writable(self._root, f"{run_id}/{PUSHED_MARKER}").write(json.dumps(stored).encode())

    def _clear_superseded(self, run_id: str) -> dict[str, int]:
        """Empty the files that a whole one has replaced, and delete the oldest. Returns the sizes of all that stay."""
        sizes = _event_sizes(self._root / run_id)
        replaced = superseded(sizes)
        for name in replaced[:-_EMPTIED_FILES]:
            writable(self._root, f"{run_id}/{name}").remove()
            del sizes[name]
        for name in replaced[-_EMPTIED_FILES:]:
            if sizes[name]:
                _write_atomically(writable(self._root, f"{run_id}/{name}"), [])
                sizes[name] = 0
        return sizes

    def confirm(self, run_id: str, sent: History) -> None:
        if self._appended_records != len(sent):
            raise TemporaryError(
                f"{self._root / run_id} got {self._appended_records:,} of {len(sent):,} records. Push again."
            )
        self._read_back()

    def _read_back(self) -> None:
        written = self._written
        self._written = []
        for file, offset, length, checksum in written:
            if crc32c(0, file.read_range(offset, length)) != checksum:
                raise TemporaryError(f"{file} does not hold what was just written. Check the disk, and push again.")

    def assets(self, run_id: str) -> list[Asset]:
        assets = read_assets(self._folder(run_id)).assets
        if run_id == self._run_id:
            self._writer = AssetWriter(assets, self._scalars, self._start_ms)
        return assets

    @property
    def _asset_writer(self) -> AssetWriter:
        """Of the run that is being written."""
        if self._writer is None:
            self._writer = AssetWriter(self.assets(self._run_id) if self._run_id else (), self._scalars, self._start_ms)
        return self._writer

    def fit(self, asset: Asset, content: Content) -> tuple[Asset, Content] | None:
        return self._asset_writer.fit(asset, content)

    def add(self, run_id: str, assets: Sequence[tuple[Asset, Content]]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            records = b"".join(self._asset_writer.records(assets, Path(scratch)))
        try:
            self._write_records(run_id, records)
        except OSError:
            self._file = None  # nothing is read past a torn record
            self._is_torn = True
            raise
        self._read_back()

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        marker = writable(self._root, f"{run_id}/{PUSHED_MARKER}")
        before = self._stored(run_id)
        stored = description.describe(run, manifest, before)
        if not manifest.writing:
            # The HParams table keeps a run's first status, so only a final one is written.
            if stored["params"] and run.status in ("finished", "failed"):
                self._write_records(
                    run_id, encoding.status_record(run.status, run.end_ms or manifest.last_time_ms or 0)
                )
            self._show_labels(run_id, stored)
            stored["event_files"] = {} if self._is_torn else _event_sizes(self._root / run_id)
        marker.write(json.dumps(stored).encode())
        if manifest.writing:
            self._begin(run_id, run, manifest, stored)

    def _show_labels(self, run_id: str, stored: dict[str, Any]) -> None:
        tags = {name: value for name, value in stored["tags"].items() if not name.startswith("trainer-sync.")}
        is_followed = self._labels_hash and stored["status"] == "running"  # its tags change at every poll
        if not is_followed and (labels := label_records(stored["description"], tags, stored["start_ms"] or 0)):
            stored["labels"] = sha256(labels)[:24]
            if stored["labels"] != self._labels_hash:
                self._write_records(run_id, labels)

    def _files(self, run_id: str) -> CopyFolder:
        return CopyFolder(self._root, f"{run_id}/files")

    def _additions(self, run_id: str) -> list[Entry]:
        listed = (self._root / run_id).listing().files
        own = [file for name, file in listed.items() if is_numbered_file(name)]
        return additions(self._stored(run_id), own, f"{run_id}/")

    def other_entries(self, run_id: str) -> list[Entry]:
        def is_known(path: str) -> bool:
            return path == PUSHED_MARKER or path.startswith("files/") or is_numbered_file(path)

        return [*CopyFolder(self._root, run_id).entries(is_known), *self._additions(run_id)]

    def remove(self, run_id: str) -> None:
        self.remove_listed(run_id, self.files(run_id), ())

    def remove_listed(self, run_id: str, files: Collection[str], others: Sequence[Entry]) -> None:
        folder = CopyFolder(self._root, run_id)
        marker = f"{run_id}/{PUSHED_MARKER}"
        if folder.place.is_link() and any(entry.key == run_id for entry in others):
            remove_entries(self._root, others)
            return
        writable(self._root, run_id)
        refuse_unlisted(self._additions(run_id), others)
        # The newest events go first and the marker last, so a kill leaves a run with a prefix of its points.
        # Before them go the files that they have replaced, which would count again.
        own = sorted(filter(is_numbered_file, _event_sizes(folder.place)), reverse=True)
        folder.remove(list(dict.fromkeys([*superseded(own), *own])))
        self._files(run_id).remove(files)
        remove_entries(self._root, [entry for entry in others if entry.key != marker])
        folder.prune()
        (self._root / marker).remove()
        folder.prune()

    def complete(self, run_id: str, history: History) -> None:
        writable(self._root, run_id)
        folder = self._folder(run_id)
        if folder.has_splits:
            raise PermanentError(f"{folder.place} has a folder for each split. Use --live copy.")
        # TensorBoard reads a run's files in the order of their names.
        last = max(file.name for _, file in folder.files)
        stamps = [int(stamp) + 1 for stamp in re.findall(r"tfevents\.(\d+)", last)]
        name = f"events.out.tfevents.{max([int(history.times_ms[0]) // 1000, *stamps]):010}.trainer-sync.completed"
        (folder.place / name).write(
            encoding.version_record(int(history.times_ms[0])) + encoding.scalar_records(history)
        )

    def files(self, run_id: str) -> Mapping[str, int]:
        return self._files(run_id).sizes()

    def upload(self, run_id: str, path: str, local: Path) -> None:
        self._files(run_id).writable(path).copy_from(local)

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        return (self._root / run_id / "files" / path).fetch(folder)
