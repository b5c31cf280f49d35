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
from ...storage import Place, refuse_read_only
from ...toolkit import CopyFolder, FolderLocking, description, refuse_unlisted, remove_entries, writable
from .archive import (
    FILES,
    POINTS,
    Archive,
    content_of,
    count_among,
    field_hashes,
    hashes_after_update,
    is_cut_off,
    is_part,
    part_hash,
    recorded_parts,
)
from .detect import ARCHIVE_RUNS
from .entities import EntityArchive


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
        self._added: dict[str, tuple[Place, str]] = {}
        """The parts of this write, with their hashes."""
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
            if owner and owner[1] == project:  # a new copy beside these points would double them
                problem = (
                    f"{self._archive.description(run_id)} is gone. Restore it, or delete {POINTS}/{run_id} and "
                    f"{FILES}/{run_id} there, and push again."
                )
                yield Held(run_id, owner[0], None, problem=problem)

    def held(self, run_id: str, project: str | None) -> Held | None:
        def has_its_parts(stored: dict[str, Any]) -> bool:
            if stored["project"] != project:
                return True
            parts = self._archive.parts(run_id)
            if stored.get("parts") != list(parts):
                return False
            if not (recorded := recorded_parts(stored)):  # earlier releases recorded no sizes
                return not any(is_cut_off(part, None) for part in parts.values())
            return all(parts[name].stat().size == size for name, (size, _) in recorded.items())

        try:
            held, stored = description.held(self._archive.description(run_id), run_id, has_its_parts)
        except FileNotFoundError:
            return None
        return held if stored.get("project", project) == project else None

    def read(self, run_id: str) -> Run:
        stored = description.read(self._archive.description(run_id))
        self._unreadable[run_id] = self._archive.unreadable_parts(run_id, stored)
        return self._archive.read(run_id, self._unreadable[run_id])

    def create(self, run: Run, manifest: Manifest) -> str:
        run_id = os.urandom(8).hex()
        self._added = {}
        self.announce(run_id, manifest)
        described = description.describe(run, manifest)
        self._describe(run_id, described | {"field_hashes": field_hashes(described)})
        return run_id

    def _describe(self, run_id: str, stored: dict[str, Any]) -> None:
        added = self._added
        self._added = {}
        recorded = recorded_parts(stored)
        parts = self._archive.parts(run_id)
        sizes = []
        hashes = []
        for name, part in parts.items():
            sizes.append(size := part.stat().size)
            if name in added:
                hashes.append(added[name][1])
            elif name in recorded and recorded[name][0] == size:
                hashes.append(recorded[name][1])
            else:  # of a write that was killed, or of an earlier release
                hashes.append(part_hash(content_of(part)))
        stored |= {"run_id": run_id, "parts": list(parts), "part_sizes": sizes, "part_hashes": hashes}
        writable(self._archive.root, f"{ARCHIVE_RUNS}/{run_id}.json").write(json.dumps(stored).encode())

    def append(self, run_id: str, history: History) -> None:
        part, hashed = self._archive.add_part(run_id, description.read(self._archive.description(run_id)), history)
        self._added[part.name] = part, hashed

    def confirm(self, run_id: str, sent: History) -> None:
        if sum(count_among(part, sent) for part, _ in self._added.values()) != sent.points:
            raise TemporaryError(
                f"{self.location} does not hold what was just written. Check the disk, and push again."
            )

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        stored = description.read(self._archive.description(run_id))
        if manifest.writing:
            # Such a part has no row that can be read, and keeps readers from opening the archive at all.
            unreadable = self._archive.cut_parts(run_id, stored)
            if self._unreadable.pop(run_id, None):
                unreadable = self._archive.unreadable_parts(run_id, stored)
            self._points(run_id).remove(unreadable)
            if (journal := self._archive.journal(run_id)).is_file():  # of a write that was killed
                stored = self._finish_retraction(run_id, stored, self._archive.read_parts([journal]))
        described = description.describe(run, manifest, stored)
        self._describe(run_id, described | {"field_hashes": hashes_after_update(stored, described)})

    def retract(self, run_id: str, points: History) -> None:
        if len(points):
            stored = description.read(self._archive.description(run_id))
            self._archive.begin_retraction(run_id, stored, points)
            self._finish_retraction(run_id, stored, points)

    def _finish_retraction(self, run_id: str, stored: dict[str, Any], points: History) -> dict[str, Any]:
        """Returns the new description."""
        self._archive.delete_points(run_id, points)
        self._added = {}
        self._describe(run_id, stored | {"part_hashes": []})  # a part may have changed and kept its size
        self._archive.journal(run_id).remove()
        return description.read(self._archive.description(run_id))

    def close(self) -> None:
        self._added = {}

    def _points(self, run_id: str) -> CopyFolder:
        return CopyFolder(self._archive.root, f"{POINTS}/{run_id}")

    def _files(self, run_id: str) -> CopyFolder:
        return CopyFolder(self._archive.root, f"{FILES}/{run_id}")

    def other_entries(self, run_id: str) -> list[Entry]:
        entries = [*self._points(run_id).entries(is_part), *self._files(run_id).entries()]
        if self._archive.description(run_id).is_link():
            entries.append(Entry(UNKNOWN, f"{ARCHIVE_RUNS}/{run_id}.json", "it is a link"))
        tags = description.read(self._archive.description(run_id)).get("tags", {})
        entries += self._entities.hanging_on(Run(name=run_id, tags=tags).source_id.partition(":")[2])
        return entries + self._archive.additions(run_id)

    def remove(self, run_id: str) -> None:
        self.remove_listed(run_id, self.files(run_id), ())

    def remove_listed(self, run_id: str, files: Collection[str], others: Sequence[Entry]) -> None:
        for shared in (ARCHIVE_RUNS, POINTS, FILES):
            writable(self._archive.root, shared)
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
        descriptions = (description.held(self._archive.description(id), id, bool)[1] for id in self._archive.run_ids())
        return {stored["project"] for stored in descriptions if stored}

    def holds(self, kind: str) -> bool:
        return re.fullmatch("[a-z ]+", kind) is not None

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
