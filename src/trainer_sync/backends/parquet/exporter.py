"""Writes runs to a Parquet archive. Every file appears whole or not at all."""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...contract import Downloads, Exporter, Held, HoldsEntities, Limits, ListsCopies, Removes, Retracts
from ...errors import TemporaryError, UsageError
from ...model import UNKNOWN, Change, Entity, Entry, History, Manifest, Mark, Run, quoted
from ...storage import refuse_read_only
from ...toolkit import CopyFolder, FolderLocking, description, refuse_unlisted, remove_entries, writable
from .archive import FILES, POINTS, Archive, id_in_source
from .detect import ARCHIVE_RUNS
from .entities import EntityArchive
from .hashes import content_of, field_hashes, hashes_after_update, part_hash, recorded_parts
from .parts import is_cut_off, is_part, read_history, rows_among


class ParquetExporter(FolderLocking, Downloads, ListsCopies, Removes, Retracts, HoldsEntities, Exporter):
    relinks = False
    limits = Limits(one_epoch_a_step=True, changes_params=True, files=True, batch_points=1_000_000)

    def __init__(self, target: str | None) -> None:
        if target is None:
            raise UsageError("parquet needs a folder, as in --to parquet:archive.")
        refuse_read_only(target)
        self._archive = Archive(target)
        self._entities = EntityArchive(self._archive.root)
        super().__init__(self._archive.root)
        self.location = self._archive.location
        self.folder = self._archive.root.local
        self.view = f"trainer-sync show {quoted(self.location)}"
        self._new_hashes: dict[str, str] = {}
        """By name, the hashes of the parts that this write has added or replaced."""
        self._unreadable: dict[str, list[str]] = {}
        """By run, the parts that its last reading has passed over."""

    @property
    def address(self) -> str:
        return self._archive.address

    def find(self, project: str | None) -> Iterator[Held]:
        with_data = self._archive.ids_with_data()  # first, since a push writes the description before the data
        run_ids = list(self._archive.run_ids())
        yield from (held for run_id in run_ids if (held := self.held(run_id, project)))
        for run_id in sorted(with_data.difference(run_ids)):
            owner = self._archive.owner_of_parts(run_id)
            if owner is None:
                continue
            name, its_project = owner
            if its_project == project:  # a new copy beside these points would double them
                problem = (
                    f"{self._archive.description(run_id)} is gone. Restore it, or delete {POINTS}/{run_id} and "
                    f"{FILES}/{run_id} there, and push again."
                )
                yield Held(run_id, name, None, problem=problem)

    def held(self, run_id: str, project: str | None) -> Held | None:
        def is_whole(stored: dict[str, Any]) -> bool:
            return stored["project"] != project or self._has_its_parts(run_id, stored)  # spares others' listings

        try:
            held, stored = description.held(self._archive.description(run_id), run_id, is_whole)
        except FileNotFoundError:
            return None
        # A damaged description does not say its project, so it is listed in each.
        return held if stored.get("project", project) == project else None

    def _has_its_parts(self, run_id: str, stored: dict[str, Any]) -> bool:
        """Whether the parts have the names and sizes that were recorded. It reads no points."""
        parts = self._archive.parts(run_id)
        if stored.get("parts") != list(parts):
            return False
        recorded = recorded_parts(stored)
        if not recorded:  # earlier releases recorded no sizes
            return not any(is_cut_off(part, None) for part in parts.values())
        return all(parts[name].stat().size == record.size for name, record in recorded.items())

    def read(self, run_id: str) -> Run:
        stored = self._archive.read_description(run_id)
        self._unreadable[run_id] = self._archive.unreadable_parts(run_id, stored)
        return self._archive.read(run_id, self._unreadable[run_id])

    def create(self, run: Run, manifest: Manifest) -> str:
        run_id = os.urandom(8).hex()
        self._new_hashes = {}
        self.announce(run_id, manifest)
        described = description.describe(run, manifest)
        self._write_description(run_id, described | {"field_hashes": field_hashes(described)})
        return run_id

    def _write_description(self, run_id: str, stored: dict[str, Any]) -> None:
        """Stores the description, with the size and hash of each part that the run has now."""
        new_hashes = self._new_hashes
        self._new_hashes = {}
        recorded = recorded_parts(stored)
        parts = self._archive.parts(run_id)
        sizes = {name: part.stat().size for name, part in parts.items()}
        hashes = []
        for name, part in parts.items():
            if name in new_hashes:
                hashes.append(new_hashes[name])
            elif name in recorded and recorded[name].size == sizes[name]:
                hashes.append(recorded[name].hash)
            else:  # of a write that was killed, or of an earlier release
                hashes.append(part_hash(content_of(part)))
        stored |= {"run_id": run_id, "parts": list(parts), "part_sizes": list(sizes.values()), "part_hashes": hashes}
        writable(self._archive.root, f"{ARCHIVE_RUNS}/{run_id}.json").write(json.dumps(stored).encode())

    def append(self, run_id: str, history: History) -> None:
        name, hashed = self._archive.add_part(run_id, history)
        self._new_hashes[name] = hashed

    def confirm(self, run_id: str, sent: History) -> None:
        parts = (self._points(run_id).place / name for name in self._new_hashes)
        if sum(int(rows_among(part, sent).sum()) for part in parts) != sent.points:
            raise TemporaryError(
                f"{self.location} does not hold what was just written. Check the disk, and push again."
            )

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        stored = self._archive.read_description(run_id)
        if manifest.writing:
            self._remove_unreadable_parts(run_id, stored)
            if (journal := self._archive.journal(run_id)).is_file():  # of a write that was killed
                stored = self._finish_retraction(run_id, stored, read_history([journal]))
        described = description.describe(run, manifest, stored)
        self._write_description(run_id, described | {"field_hashes": hashes_after_update(stored, described)})

    def _remove_unreadable_parts(self, run_id: str, stored: dict[str, Any]) -> None:
        """Such a part has no row that can be read, and keeps other readers from opening the archive at all."""
        if self._unreadable.pop(run_id, None):  # only then is it worth reading every part again
            names = self._archive.unreadable_parts(run_id, stored)
        else:
            names = self._archive.cut_parts(run_id, stored)
        self._points(run_id).remove(names)

    def retract(self, run_id: str, points: History) -> None:
        if len(points):
            stored = self._archive.read_description(run_id)
            self._archive.begin_retraction(run_id, stored, points)
            self._finish_retraction(run_id, stored, points)

    def _finish_retraction(self, run_id: str, stored: dict[str, Any], points: History) -> dict[str, Any]:
        """Deletes the journal's points and then the journal. Returns the new description."""
        self._archive.delete_points(run_id, points)
        self._new_hashes = {}
        self._write_description(run_id, stored | {"part_hashes": []})  # a part may have changed and kept its size
        self._archive.journal(run_id).remove()
        return self._archive.read_description(run_id)

    def close(self) -> None:
        self._new_hashes = {}

    def _points(self, run_id: str) -> CopyFolder:
        return CopyFolder(self._archive.root, f"{POINTS}/{run_id}")

    def _files(self, run_id: str) -> CopyFolder:
        return CopyFolder(self._archive.root, f"{FILES}/{run_id}")

    def other_entries(self, run_id: str) -> list[Entry]:
        entries = [*self._points(run_id).entries(is_part), *self._files(run_id).entries()]
        if self._archive.description(run_id).is_link():
            entries.append(Entry(UNKNOWN, f"{ARCHIVE_RUNS}/{run_id}.json", "it is a link"))
        entries += self._entities.hanging_on(id_in_source(self._archive.read_description(run_id)))
        return entries + self._archive.additions(run_id)

    def remove(self, run_id: str) -> None:
        self.remove_listed(run_id, self.files(run_id), ())

    def remove_listed(self, run_id: str, files: Collection[str], others: Sequence[Entry]) -> None:
        for shared in (ARCHIVE_RUNS, POINTS, FILES):
            writable(self._archive.root, shared)  # raises for a link, before anything is deleted
        refuse_unlisted(self._archive.additions(run_id), others)
        points = self._points(run_id)
        run_files = self._files(run_id)
        # The newest part goes first and the description last, so that a kill leaves a run with a prefix of its points.
        points.remove(sorted(filter(is_part, points.sizes()), reverse=True))
        run_files.remove(files)
        remove_entries(self._archive.root, others)
        points.prune()
        run_files.prune()
        self._archive.description(run_id).remove()

    def projects(self) -> set[str | None]:
        descriptions = map(self._archive.description_if_readable, self._archive.run_ids())
        return {stored["project"] for stored in descriptions if stored}

    def holds(self, kind: str) -> bool:
        return re.fullmatch("[a-z ]+", kind) is not None  # any kind that can name a folder

    def find_entities(self, wanted: Sequence[Entity]) -> list[Entity | None]:
        return [self._entities.find(entity) for entity in wanted]

    def marks(self, kind: str, projects: Collection[str], but: Collection[str]) -> Iterator[tuple[str, Mark]]:
        return self._entities.marks(kind, but)

    def put_entities(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self._entities.put(change.entity, change.held)
        if grown := {change.entity.kind for change in changes if not change.held}:
            self._entities.count(grown)

    def upload_to_entity(self, held: Entity, path: str, local: Path) -> None:
        self._entities.upload(held, path, local)

    def mark_entities(self, marks: Sequence[tuple[Entity, Mark]]) -> None:
        for held, mark in marks:
            self._entities.mark(held, mark)

    def files(self, run_id: str) -> Mapping[str, int]:
        return self._files(run_id).sizes()

    def upload(self, run_id: str, path: str, local: Path) -> None:
        self._files(run_id).writable(path).copy_from(local)

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        return (self._archive.files(run_id) / path).fetch(folder)
