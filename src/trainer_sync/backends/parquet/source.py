"""The `parquet:` source."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...contract import HasEntities, HasStamps, Item, ListsStore, Scope, Source, SourceStamp
from ...errors import PermanentError, UsageError
from ...model import Entity, Entry, Fate, Inventory, Note, Run, counted, digest, listed
from ...storage import existing
from ...toolkit import description, stamp_of, stamp_of_folder, unclaimed
from .archive import FILES, POINTS, Archive, without_changed_fields
from .detect import ARCHIVE_RUNS, ENTITIES, ENTITY_COUNTS
from .entities import EntityArchive


class ParquetSource(ListsStore, HasEntities, HasStamps, Source):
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
        stored_ids = self._archive.ids_with_data()  # first, since a push writes the description before the data
        run_ids = list(self._archive.run_ids())
        lost = sorted(stored_ids.difference(run_ids))
        message = f"{counted(len(lost), 'run')} without a file in {ARCHIVE_RUNS}/ left out: {listed(lost)}"
        scope.notes += Note.loss("damaged_runs", message, len(lost), of="runs")
        for kind, count in self._entities.lost().items():
            scope.notes += Note.loss("damaged_runs", f"the archive has lost {count:,} of its {kind}", count, of=kind)
        for run_id in run_ids:
            label = f"{self.location}#{run_id}"
            try:
                stored = description.read(self._archive.description(run_id))
            except PermanentError:  # reading the run reports it
                yield Item(name=run_id, label=label, key=run_id, id=run_id)
                continue
            if not scope.projects or stored["project"] in scope.projects:
                version = self._version(run_id, stored, scope) if scope.watching else None
                yield Item(
                    name=stored["name"],
                    label=label,
                    key=run_id,
                    id=run_id,
                    listed_id=(stored["manifest"] or {}).get("listed_id"),
                    project=stored["project"],
                    depth=stored["depth"],
                    version=version,
                )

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
            models = self._entities.assets_of(self.known_as(item)[0])
            state.append([(asset.name, asset.version) for asset in models])
        return None if None in state else SourceStamp(state)

    def read(self, item: Item) -> Iterable[Run]:
        run = self._archive.read(item.key)
        if any(note.kind == "edited" for note in run.notes):
            run = without_changed_fields(run, description.read(self._archive.description(item.key)))
        return [run.replace(id=f"parquet:{item.key}")]

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return self._archive.files(item.key).sizes()

    def stamps(self, item: Item) -> Mapping[str, float]:
        return self._archive.files(item.key).times()

    def assets(self, item: Item) -> Inventory:
        parts = {part.resolved for part in self._archive.parts(item.key).values()}
        strays = unclaimed(self._archive.root / POINTS / item.key, parts, f"{POINTS}/{item.key}/")
        models = list(self._entities.assets_of(self.known_as(item)[0])) if self._kinds else []
        return Inventory(models, others=[*strays, *self._archive.additions(item.key)])

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        archive = self._archive
        of_runs = set[str]()
        for run_id in archive.run_ids():
            places = (archive.description(run_id), archive.root / POINTS / run_id, archive.root / FILES / run_id)
            of_runs.update(place.resolved for place in places)
            if not scope.projects:
                continue
            _, stored = description.held(archive.description(run_id), run_id, bool)
            if stored and stored["project"] not in scope.projects:
                yield Entry("runs", stored["name"], "--from-project leaves it out", fate=Fate.NOT_CHOSEN)
        yield from self._entities.entries()
        yield from unclaimed(
            archive.root, {*claimed, *of_runs, *((archive.root / name).resolved for name in (ENTITIES, ENTITY_COUNTS))}
        )

    @cached_property
    def _kinds(self) -> list[str]:
        return list(self._entities.folders())

    def entity_kinds(self) -> Sequence[str]:
        return self._kinds

    def known_as(self, item: Item) -> tuple[str, str | None]:
        _, stored = description.held(self._archive.description(item.key), item.key, bool)
        run = Run(name=item.name, tags=stored.get("tags", {}))
        return run.source_id.partition(":")[2], stored.get("project")

    @cached_property
    def _linked_ids(self) -> set[str]:
        runs = (self.known_as(Item(name=id, label=id, key=id))[0] for id in self._archive.run_ids())
        return {id[-32:] for id in (*runs, *self._entities.linked_ids())}

    def links_in(self, text: str) -> set[str]:
        return self._linked_ids.intersection(re.findall("[0-9a-f]{32}", text))

    def entities(self, kind: str, scope: Scope) -> Iterator[Entity]:
        for entity in self._entities.entities(kind):
            chosen = tuple(name for name in entity.projects if name in scope.projects)
            if not scope.projects or entity.problem:
                yield entity
            elif chosen or (entity.needs and not entity.projects):  # the engine sees whether those are chosen
                yield replace(entity, projects=chosen)

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return (self._archive.files(item.key) / path).fetch(folder)
