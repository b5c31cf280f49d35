"""The `trainer:` source. An item is one run folder, and its key is a `RunFolder`."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from ...contract import Glance, Grows, HasStamps, Item, ListsStore, Resumes, Scope, Source, SourceStamp
from ...model import Entry, Inventory, Note, Run
from ...storage import Place, existing, place
from ...storage.versions import grown
from ...toolkit.attempts import parting_step
from ...toolkit.stamps import stamp_of
from ..log.files import sizes_of, times_of
from . import assets, ledger
from .ending import saved_weights
from .glance import glance_at, saved_at, unfinished_since
from .layout import RunFolder, run_folders, run_of
from .lineages import lineages_in
from .outside_logs import NearbyLogs, Siblings, of_this_run
from .runs import FolderContents


def _combine(one: Item, other: Item) -> Item:
    """One item for a folder that two locations have named parts of."""
    folder: RunFolder = one.key.joined(other.key)
    version = None if None in (one.version, other.version) else (one.version, other.version)
    return replace(one, label=str(folder.place), key=folder, version=version)


def _other_folders(folders: Iterable[Place], own: Place) -> tuple[Place, ...]:
    """Each of the folders once, without `own`."""
    by_path = {folder.resolved: folder for folder in folders}
    by_path.pop(own.resolved, None)
    return tuple(by_path.values())


def _changing_assets(folder: RunFolder) -> list[Place]:
    return [*folder.files_to_copy().values(), *folder.event_files, *assets.saved_tables(folder).values()]


class TrainerSource(ListsStore, Grows, Resumes, HasStamps, Source):
    has_projects = False
    is_tracker = False

    def __init__(self, target: str | None) -> None:
        self._target = target or "."
        self._root = place(self._target)
        self.location = str(self._root)
        self.folder = self._root.local
        self._nearby = NearbyLogs()

    @property
    def address(self) -> str:
        return f"trainer:{self._root.resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        self._nearby.forget_listings()
        root = existing(self._target)
        # A job is most often started in one of these, and leaves its console there.
        launch_folders = {folder.resolved: folder for folder in (place("."), root.parent)}
        for folder in run_folders(root, scope):
            origin = folder.place.resolved
            if folder.named_directly:
                nearby = _other_folders([place("."), folder.place.parent], folder.place)
            else:
                nearby = tuple(other for resolved, other in launch_folders.items() if resolved != origin)
            folder.logs = folder.logs.with_options(scope, nearby)
            version = None
            if scope.watching:
                asset_files = _changing_assets(folder) if scope.assets else []
                version = folder.version([*asset_files, *self._outside_logs_to_watch(folder)])
            yield Item(
                name=folder.name,
                label=str(self._root if folder.named_directly else folder.place),
                key=folder,
                origin=origin,
                named=False,
                version=version,
                combine=_combine,
                paths=(origin, *(file.resolved for file in (*folder.event_files, *folder.logs.files))),
            )

    def read(self, item: Item) -> Iterable[Run]:
        folder: RunFolder = item.key
        contents = FolderContents.read(folder)
        latest, *earlier = contents.runs_with_state(item.name)
        other_jobs = contents.runs_without_state(item.name)
        # Logs are only attached here, as evidence. The assemble stage takes from them the points that the state lacks.
        latest = folder.logs.added_to(latest, contents.event_files.by_file)
        latest = self._with_logs_outside(latest, item)
        return [latest, *earlier, *other_jobs]

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        """None if consoles lie nearby, since only the run's losses tell whether one of them is its own."""
        folder: RunFolder = item.key
        if self._nearby.may_have_consoles(folder.logs.nearby, lambda: unfinished_since(folder)):
            return None
        files = [*folder.read_files(), *assets.saved_tables(folder).values(), *saved_weights(folder)]
        if "files" in kinds:  # all else is then carried or counted
            files += folder.all_files(item.skip)
        stamp = stamp_of(files)
        parts = [folder.is_whole, [snapshot.checkpoint for snapshot in folder.snapshots]]
        return None if stamp is None else SourceStamp([parts, stamp])

    def _outside_logs_to_watch(self, folder: RunFolder) -> list[Place]:
        if not folder.logs.nearby or not (glance := glance_at(folder)) or glance.has_ended:
            return []
        return self._nearby.to_watch(folder.place.resolved, folder.logs.nearby, saved_at(folder))

    def _with_logs_outside(self, run: Run, item: Item) -> Run:
        """The run, with those consoles outside its folder that are its own as evidence."""
        folder: RunFolder = item.key
        home = folder.place
        search_in = list(folder.logs.nearby)
        if home.local:  # where an earlier push found some
            search_in += [place(os.path.normpath(home.local / path)) for path in item.log_folders]
        candidates = self._nearby.candidates(run, _other_folders(search_in, home))
        files = {str(file): file for file in candidates if file.resolved not in run.earlier_origins}
        self._nearby.accepted[home.resolved] = []
        if not files:
            return run

        notes = list(run.notes)
        parsed = folder.logs.evidence_outside(list(files.values()), run)
        own_logs = of_this_run(parsed, run, Siblings(folder, self._root, run), notes)
        agreeing = [files[log.label] for log in own_logs if parting_step(run.history, log.history, log.rounded) is None]
        self._nearby.accepted[home.resolved] = agreeing
        parents = [files[log.label].parent for log in own_logs]
        log_folders = [
            os.path.relpath(parent.resolved, home.resolved) for parent in parents if parent.local and home.local
        ]
        return run.replace(
            evidence=(*run.evidence, *own_logs),
            earlier_origins=(*run.earlier_origins, *(file.resolved for file in agreeing)),
            log_folders=tuple(dict.fromkeys(log_folders)),
            notes=notes,
        )

    def glance(self, item: Item) -> Glance | None:
        return glance_at(item.key)

    def tail(self, item: Item, before: Item, step: int) -> Run | None:
        folder: RunFolder = item.key
        change = grown(before.version, item.version)
        if not change:
            return None
        name, size = change
        return folder.logs.tail(name, size, step, self._nearby.accepted.get(folder.place.resolved, ()))

    def _files_to_copy(self, item: Item) -> dict[str, Place]:
        if item.run and item.run.id:  # another job, which has only its event files
            return {}
        folder: RunFolder = item.key
        to_copy = folder.files_to_copy()
        if folder.newest is None:
            folder.newest = [lineage.newest.snapshot for lineage in lineages_in(folder, [])]
        for snapshot in folder.newest:
            if snapshot.checkpoint:
                to_copy |= snapshot.files_to_copy()
        return {path: file for path, file in to_copy.items() if not item.skip or file.resolved not in item.skip}

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        """Weights are never copied."""
        return sizes_of(self._files_to_copy(item), notes)

    def stamps(self, item: Item) -> Mapping[str, float | str]:
        return times_of(self._files_to_copy(item))

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: RunFolder = item.key
        return (run.place / path if run.place.is_dir() else run.place).fetch(folder)

    def assets(self, item: Item) -> Inventory:
        folder: RunFolder = item.key
        contents = FolderContents.read(folder)
        runs = contents.runs_with_state(item.name)
        run = item.run or runs[0]
        for job in contents.other_jobs:
            if run.origin == job.place.resolved:
                from ..tensorboard.runs import read_assets

                return read_assets(job)
        event_files = [file for file, _ in contents.event_files.by_file]
        if run.is_abandoned:
            return assets.inventory(folder, event_files, run.history, None)

        # The latest run answers for the folder.
        inventory = assets.inventory(folder, event_files, run.history, [earlier.history for earlier in runs[1:]])
        to_copy = self._files_to_copy(item)
        carried = {to_copy[path].resolved for path in sizes_of(to_copy, [])}
        inventory.others += ledger.in_states(folder, [lineage for lineage, _ in contents.histories], carried)
        inventory.others += ledger.in_side_files(folder, runs, carried)
        inventory.others += ledger.in_event_files(contents.event_files, [run, *runs])
        if folder.place.is_dir():
            accounted_for = [*to_copy.values(), *folder.read_files(), *assets.saved_tables(folder).values()]
            inventory.others += ledger.stray_files(folder.place, item.skip | {file.resolved for file in accounted_for})
        return inventory

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        root = existing(self._target)
        # A run's folder, or a part of one, is that run's to list.
        if not root.is_dir() or root.resolved in claimed or run_of(root):
            return ()
        return ledger.stray_files(root, claimed)
