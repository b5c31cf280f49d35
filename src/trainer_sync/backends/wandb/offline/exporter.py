"""Writes folders for `wandb sync`. Each holds only the rows that the earlier ones lack.

The files are made from the SDK's messages, not by `wandb.init`. A folder then appears whole or not at all, has the
run's true start, and says nothing about this machine.
"""

import os
import shutil
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ....contract import Exporter, Follows, Held, ListsCopies, Locking, Removes, Renames, Scope, ShowsAssets, Wanted
from ....errors import TemporaryError, UsageError
from ....model import Asset, Content, Entry, History, Manifest, Note, Run, listed, quoted
from ....storage import LOCKS, STAGING, place
from .. import additions, layout
from ..assets.base import LEDGER, Fitted
from ..assets.writer import AssetWriter
from ..runs import RunInfo
from .assets import FolderRun, Records, StagedFolder
from .files import foreign_files, remove_folders
from .framing import framed
from .growth import folder_name, has_sync_begun, open_folder
from .index import FolderIndex, is_whole
from .reader import RunFiles, find_runs, leading_summary, read_head
from .write import FolderWrite, records_of


def _state_before_write(held: RunFiles) -> tuple[RunInfo, int, bool]:
    """What a further write repeats, its first step, and whether the top of the newest file was enough to tell."""
    info = read_head(held.files[-1])
    summary = leading_summary(held.files[-1])
    stored = layout.description_in(info.config)
    if stored and summary is not None and (count := layout.row_count(stored)) is not None and is_whole(held, stored):
        info.summary = summary
        return info, count, True
    info, rows = held.read_rows()
    return info, rows.next_step, False


def _write_checked(file: Path, records: Iterable[bytes]) -> None:
    written = 0
    with file.open("wb") as stream:
        for piece in framed(records):
            written = zlib.crc32(piece, written)
            stream.write(piece)
    read_back = 0
    with file.open("rb") as stream:
        while block := stream.read(2**22):
            read_back = zlib.crc32(block, read_back)
    if read_back != written:
        raise TemporaryError(f"{file} does not hold what was just written. Check the disk, and push again.")


class OfflineExporter(Exporter, Follows, Locking, ShowsAssets, Removes, Renames, ListsCopies):
    limits = layout.LIMITS

    def __init__(self, target: str | None, entity: str | None = None, project: str | None = None) -> None:
        root = place(target or os.environ.get("WANDB_DIR") or ".")
        if root.local is None:
            raise UsageError(f"`wandb sync` needs a local folder, not {root}. For an object store, use parquet:URL.")
        self._root = root
        self._entity = entity or os.environ.get("WANDB_ENTITY")
        self._project = project
        self._wandb = root.local / "wandb"
        self.folder = self._wandb
        # Hidden, and without a `.wandb` file, so neither `wandb sync` nor `wandb/*` in a shell finds it.
        self.lock_folder = self._wandb / LOCKS
        self.location = f"wandb-offline:{root}"
        self.view = f"trainer-sync show {quoted(self.location)}"
        self._left_on_service: dict[str, None] = {}
        """The old copies that `wandb sync` had uploaded before a fresh one took their place."""
        self._index = FolderIndex(root / "wandb", self._takes_entity)
        self._listed: dict[str, object] = {}
        """The state of a run's `.wandb` files when its entries were listed."""
        self._write: FolderWrite | None = None
        self._asset_writer: AssetWriter | None = None

    @property
    def address(self) -> str:
        return f"wandb-offline:{self._root.resolved}"

    @property
    def identity(self) -> object:
        return self.address, self._entity

    @property
    def note(self) -> Note:  # type: ignore[override]
        if self._left_on_service:
            return Note.of(
                "old_copy_uploaded",
                "warning",
                f"the W&B service still has the old run {listed(self._left_on_service)}, which `wandb sync` uploaded "
                "and cannot correct; sync the new folders, and delete that run there when you no longer need it",
            )
        text = (
            f"nothing is uploaded yet{self._other_entities()}; "
            f"to upload: trainer-sync push {quoted(self.location)} --to wandb"
        )
        return Note.of("not_uploaded", "warning", text)

    def _takes_entity(self, entity: str | None) -> bool:
        """Whether this entity's runs are in this destination. One that names no entity is the whole folder."""
        return not self._entity or self._entity.lower() == (entity or "").lower()

    def _entity_for(self, run: Run) -> str | None:
        """The run's own entity if this destination would find the run there, and otherwise the destination's."""
        return run.entity if self._takes_entity(run.entity) else self._entity

    def _other_entities(self) -> str:
        """A clause for the note, since a copy among those runs is not this one."""
        names = sorted(entity or "your default entity" for entity in self._index.other_entities)
        return f" (the folder also has runs for {listed(names)}, which would be uploaded too)" if names else ""

    def _is_uploaded(self, run_id: str) -> bool:
        return any(file.local and has_sync_begun(file.local) for file in self._index.files_of(run_id).files)

    def project(self, chosen: str | None, inherited: str | None) -> str:
        return layout.project_name(chosen, self._project, inherited)

    def find(self, project: str | None) -> Iterator[Held]:
        return self._index.find(project)

    def lookup(self, wanted: Wanted) -> list[Held]:
        return self._index.lookup(wanted)

    def held(self, run_id: str, project: str | None) -> Held | None:
        return self._index.held(run_id)

    def read(self, run_id: str) -> Run:
        return self._index.files_of(run_id).read()

    def projects(self) -> list[str | None]:
        return [*dict.fromkeys(run.info.project for run in find_runs(self._root / "wandb", Scope()))]

    def other_entries(self, run_id: str) -> list[Entry]:
        run = self._index.files_of(run_id)
        records = Records(run)
        self._listed[run_id] = records.state
        info, _ = records.rows
        entries = [*FolderRun(records).inventory().others, *foreign_files(run, records.other_records.saved)]
        entries += [note.entry for note in info.notes if note.entry and note.entry.kind == "points"]
        if stored := records.description:
            entries += additions.changed_group(info, stored)
            # It then stays, and gets a folder whose upload renames and tags the run on the service.
            if stored["manifest"].get("superseded") == "pending" and self._is_uploaded(run_id):
                entries.append(Entry("uploads", f"the run {run_id} on the service", "`wandb sync` has uploaded it"))
        if info.name != (read_head(run.files[-1]).name or (stored or {}).get("name")):  # all that `find` reads
            entries.append(Entry("labels", f"the name {info.name}", "somebody has renamed the copy"))
        return entries

    def remove(self, run_id: str) -> None:
        self.remove_listed(run_id, self.files(run_id), self.other_entries(run_id))

    def remove_listed(self, run_id: str, files: Collection[str], others: Sequence[Entry]) -> None:
        run = self._index.files_of(run_id)
        state = self._listed.pop(run_id, None)
        if state is not None and state != Records(run).state:
            raise TemporaryError(f"Something is writing to {run.files[-1]}. Run the same command again.")
        if self._is_uploaded(run_id):
            self._left_on_service[run_id] = None
        remove_folders(run, files, others, self._wandb)
        run.files = []

    def _begin(
        self, run_id: str, run: Run, manifest: Manifest, before: RunInfo, first_step: int, may_grow: bool
    ) -> None:
        # Named by the fingerprint, whose lock is held, so that the next try clears what a kill has left.
        staged = self._wandb / f"{STAGING}-{manifest.fingerprint}"
        shutil.rmtree(staged, ignore_errors=True)
        (staged / "files").mkdir(parents=True)
        ledger = (layout.description_in(before.config) or {}).get(LEDGER, {})
        self._write = FolderWrite(
            run_id, run, StagedFolder(run_id, staged, run.history.last_step, ledger), before, first_step, may_grow
        )

    def create(self, run: Run, manifest: Manifest) -> str:
        # Not derived from the run: `wandb sync` appends to any id that the service knows, and fails on a deleted one.
        run_id = os.urandom(6).hex()
        self._index.runs[run_id] = RunFiles(RunInfo(run_id))
        self._begin(run_id, run, manifest, RunInfo(run_id, entity=self._entity_for(run)), 0, False)
        return run_id

    def append(self, run_id: str, history: History) -> None:
        assert self._write is not None
        self._write.parts.append(history)

    def confirm(self, run_id: str, sent: History) -> None:
        """The file opens with the final manifest, so the last `update` writes it and reads it back."""
        assert self._write is not None
        if (staged := sum(map(len, self._write.parts))) != len(sent):
            raise TemporaryError(f"{self.location} got {staged:,} of {len(sent):,} rows. Push again.")

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        if manifest.writing:
            self._begin(run_id, run, manifest, *_state_before_write(self._index.files_of(run_id)))
        else:
            assert self._write is not None
            self._finish(self._write, manifest)
            self._listed.pop(run_id, None)
            self._write = None

    def rename(self, run_id: str, name: str) -> None:
        assert self._write is not None
        self._write.new_name = name
        if self._is_uploaded(run_id):
            self._left_on_service[run_id] = None

    def _finish(self, write: FolderWrite, manifest: Manifest) -> None:
        files = self._index.files_of(write.run_id).files
        staged = write.staged
        name = f"run-{write.run_id}.wandb"
        newest = files[-1].local if files else None
        points = sum(part.points for part in write.parts)
        earlier = open_folder(newest, len(files), points) if newest and write.may_grow else None
        home = earlier.file.parent if earlier else self._wandb / folder_name(write.run_id, newest)
        stored = layout.describe(write.run, manifest, write.before.config, write.before.summary)
        stored = layout.finished(stored, manifest, write.first_step + sum(map(len, write.parts)) + len(staged.rows))
        stored["folders"] = len(files) if earlier else len(files) + 1
        if staged.ledger:
            stored[LEDGER] = staged.ledger
        stored["name"] = write.new_name or stored["name"]
        file = staged.folder / "partial"
        _write_checked(file, records_of(write, stored, write.before.entity or self._entity, home.absolute(), earlier))
        if earlier:
            earlier.take(staged.folder, file, list(staged.files))
            shutil.rmtree(staged.folder, ignore_errors=True)
        else:
            file.rename(staged.folder / name)
            staged.folder.rename(home)
            files.append(self._root / "wandb" / home.name / name)

    def files(self, run_id: str) -> Mapping[str, int]:
        return self._index.files_of(run_id).sizes() | (self._write.staged.files if self._write else {})

    def upload(self, run_id: str, path: str, local: Path) -> None:
        assert self._write is not None
        self._write.staged.put_files({path: local})

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        return self._index.files_of(run_id).file(path).fetch(folder)

    def assets(self, run_id: str) -> list[Asset]:
        records = Records(self._index.files_of(run_id))
        self._asset_writer = AssetWriter(FolderRun(records), *records.rows)
        return self._asset_writer.assets()

    def fit(self, asset: Asset, content: Content) -> Fitted | None:
        assert self._asset_writer is not None
        return self._asset_writer.fit(asset, content)

    def add(self, run_id: str, assets: Sequence[Fitted]) -> None:
        assert self._asset_writer is not None and self._write is not None
        self._asset_writer.add(self._write.staged, assets)

    def close(self) -> None:
        if self._write:
            shutil.rmtree(self._write.staged.folder, ignore_errors=True)
        self._write = None
