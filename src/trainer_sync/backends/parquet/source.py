"""The `parquet:` source."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...contract import HasEntities, HasStamps, Item, ListsStore, Scope, Source, SourceStamp
from ...errors import PermanentError, UsageError
from ...model import Asset, Entity, Entry, Fate, Inventory, Note, Run, counted, digest, listed
from ...storage import existing
from ...toolkit import stamp_of, stamp_of_folder, unclaimed
from .archive import FILES, POINTS, Archive, id_in_source
from .detect import ARCHIVE_RUNS, ENTITIES, ENTITY_COUNTS
from .entities import EntityArchive
from .hashes import without_changed_fields

_ID_DIGITS = 32


class ParquetSource(ListsStore, HasEntities, HasStamps, Source):
    is_archive = True

    def __init__(self, target: str | None) -> None:
        if target is None:
            raise UsageError("parquet needs a folder, as in parquet:archive.")
        self._target = target
        self._archive = Archive(target)
        self._entities = EntityArchive(self._archive.root)
        self.location = self._archive.location
        self.folder = self._archive.root.local

    @property
    def address(self) -> str:
        return self._archive.address

    def discover(self, scope: Scope) -> Iterator[Item]:
        existing(self._target)
        with_data = self._archive.ids_with_data()  # first, since a push writes the description before the data
        run_ids = list(self._archive.run_ids())
        scope.notes += self._losses(sorted(with_data.difference(run_ids)))
        for run_id in run_ids:
            label = f"{self.location}#{run_id}"
            try:
                stored = self._archive.read_description(run_id)
            except PermanentError:  # reading the run reports it
                yield Item(name=run_id, label=label, key=run_id, id=run_id)
                continue
            project = self._entities.project_of(stored)
            if not scope.projects or project in scope.projects:
                version = self._version(run_id, stored, scope) if scope.watching else None
                yield Item(
                    name=stored["name"],
                    label=label,
                    key=run_id,
                    id=run_id,
                    listed_id=(stored["manifest"] or {}).get("listed_id"),
                    project=project,
                    depth=stored["depth"],
                    version=version,
                )

    def _losses(self, undescribed: list[str]) -> list[Note]:
        """Notes on the runs that have lost their description, and on the models, traces and the like that are gone."""
        text = f"{counted(len(undescribed), 'run')} without a file in {ARCHIVE_RUNS}/ left out: {listed(undescribed)}"
        notes = Note.loss("damaged_runs", text, len(undescribed), of="runs")
        for kind, count in self._entities.lost().items():
            notes += Note.loss("damaged_runs", f"the archive has lost {count:,} of its {kind}", count, of=kind)
        return notes

    def _version(self, run_id: str, stored: dict[str, Any], scope: Scope) -> str:
        if not scope.assets:
            return digest(stored)
        files = self._archive.files(run_id)
        return digest([stored, files.sizes(), files.times()])

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        archive = self._archive
        folders = (archive.root / POINTS / item.key, archive.files(item.key))
        state = [stamp_of([archive.description(item.key)]), *map(stamp_of_folder, folders)]
        if "artifacts" in kinds and self._kinds:  # a logged model may have come since, and travels with its run
            state.append([(asset.name, asset.version) for asset in self._assets_of_entities(item)])
        return None if None in state else SourceStamp(state)

    def read(self, item: Item) -> Iterable[Run]:
        run = self._archive.read(item.key)
        if any(note.kind == "edited" for note in run.notes):
            run = without_changed_fields(run, self._archive.read_description(item.key))
        return [run.replace(id=f"parquet:{item.key}", project=item.project)]

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return self._archive.files(item.key).sizes()

    def stamps(self, item: Item) -> Mapping[str, float]:
        return self._archive.files(item.key).times()

    def assets(self, item: Item) -> Inventory:
        parts = {part.resolved for part in self._archive.parts(item.key).values()}
        strays = unclaimed(self._archive.root / POINTS / item.key, parts, f"{POINTS}/{item.key}/")
        return Inventory(self._assets_of_entities(item), others=[*strays, *self._archive.additions(item.key)])

    def _assets_of_entities(self, item: Item) -> list[Asset]:
        if not self._kinds:
            return []
        stored = self._archive.description_if_readable(item.key)
        return [*self._entities.assets_of(id_in_source(stored)), *self._entities.project_assets(stored)]

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        archive = self._archive
        accounted_for = {*claimed, *((archive.root / name).resolved for name in (ENTITIES, ENTITY_COUNTS))}
        for run_id in archive.run_ids():
            places = (archive.description(run_id), archive.root / POINTS / run_id, archive.root / FILES / run_id)
            accounted_for.update(place.resolved for place in places)
            if not scope.projects:
                continue
            stored = archive.description_if_readable(run_id)
            if stored and self._entities.project_of(stored) not in scope.projects:
                yield Entry("runs", stored["name"], "--from-project leaves it out", fate=Fate.NOT_CHOSEN)
        yield from self._entities.entries()
        yield from unclaimed(archive.root, accounted_for)

    @cached_property
    def _kinds(self) -> list[str]:
        return list(self._entities.folders())

    def entity_kinds(self) -> Sequence[str]:
        return self._kinds

    def known_as(self, item: Item) -> tuple[str, str | None]:
        stored = self._archive.description_if_readable(item.key)
        return id_in_source(stored), self._entities.project_of(stored)

    @cached_property
    def _linked_ids(self) -> set[str]:
        """The ids of the archive's runs and models in their source. A model's is without its prefix."""
        descriptions = map(self._archive.description_if_readable, self._archive.run_ids())
        return {id[-_ID_DIGITS:] for id in (*map(id_in_source, descriptions), *self._entities.linked_ids())}

    def links_in(self, text: str) -> set[str]:
        return self._linked_ids.intersection(re.findall(f"[0-9a-f]{{{_ID_DIGITS}}}", text))

    def entities(self, kind: str, scope: Scope) -> Iterator[Entity]:
        for entity in self._entities.entities(kind):
            chosen = tuple(name for name in entity.projects if name in scope.projects)
            if not scope.projects or entity.problem:
                yield entity
            elif chosen or (entity.needs and not entity.projects):  # the engine sees whether those are chosen
                yield replace(entity, projects=chosen)

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return (self._archive.files(item.key) / path).fetch(folder)
