"""A destination as the mirror of a whole store, in which people rename, move and delete things.

Before the runs, `find_renamed_projects` finds where their copies are, since copies stay where they were made. After
them, `name_deleted_runs` names the copies that have lost their source. Those stay too.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from ...contract import Removes
from ...errors import TrainerSyncError
from ...model import Manifest, digest
from ...options import Options
from ..discover import Task
from ..discover.memory import MEMORY
from ..match.catalog import Catalog
from ..notes import remark
from ..report import Result
from .destination import Destination
from .load import Context
from .transfer import project_for


class _SourceProject(NamedTuple):
    address: str
    project: str | None


def find_renamed_projects(tasks: Sequence[Task], destination: Destination, options: Options) -> None:
    """Finds the copies that lie in another project than usual. Fills `destination.renamed` and `destination.moved`."""
    exporter = destination.exporter
    if options.project or not (exporter.limits.projects and isinstance(exporter, Removes)):
        return
    source_ids = _source_ids(tasks, destination)
    try:
        if not source_ids or _names_its_project(destination, options):
            return
        usual = {key: project_for(destination, options, key.project) for key in source_ids}
        held_ids = {project: _ids_in(destination.catalog(project)) for project in usual.values()}
        # Listing every project is costly, so it takes a sign that most copies are elsewhere.
        if any(2 * len(ids & held_ids[usual[key]]) < len(ids) for key, ids in source_ids.items()):
            held_ids |= _ids_in_other_projects(exporter, destination, held_ids.keys())
    except TrainerSyncError:  # each run meets it again, and reports it
        return
    still_used = {usual[key] for key, ids in source_ids.items() if ids & held_ids[usual[key]]}
    for key, ids in source_ids.items():
        in_usual = ids & held_ids[usual[key]]
        elsewhere = _projects_of(ids - in_usual, held_ids)
        destination.moved |= elsewhere
        counts = Counter(elsewhere.values())
        fullest = max(counts, key=counts.__getitem__, default=None)
        # New runs join the others, unless that project is still the home of runs that have stayed in it.
        is_renamed = len(elsewhere) > len(in_usual) and fullest not in still_used
        destination.renamed[key] = fullest if is_renamed else None


def _ids_in_other_projects(
    exporter: Removes, destination: Destination, usual: Collection[str | None]
) -> dict[str | None, set[str]]:
    held_ids = {}
    for project in exporter.projects():
        if project not in usual and (catalog := destination.catalog_if_open(project)):
            held_ids[project] = _ids_in(catalog)
    return held_ids


def _names_its_project(destination: Destination, options: Options) -> bool:
    """Whether all runs go to one project, as with `wandb:PROJECT`, whichever they come from."""
    return project_for(destination, options, "one") == project_for(destination, options, "another")


def _source_ids(tasks: Sequence[Task], destination: Destination) -> dict[_SourceProject, set[str]]:
    """The hashes of the runs' lasting ids, for each project that has not been looked for yet."""
    uses = Counter(task.listed_id for task in tasks)
    ids: dict[_SourceProject, set[str]] = {}
    for task in tasks:
        key = _SourceProject(task.address, task.item.project)
        listed_id = task.listed_id
        # A store may hold two copies of one run, and then each keeps to its own project.
        if listed_id and uses[listed_id] == 1 and key not in destination.renamed:
            ids.setdefault(key, set()).add(listed_id)
    return ids


def _projects_of(ids: set[str], held_ids: dict[str | None, set[str]]) -> dict[str, str]:
    """For each of the ids that has a copy, the project of that copy."""
    projects = {}
    for project, held in held_ids.items():
        if project is not None:
            projects.update(dict.fromkeys(ids & held, project))
    return projects


def _ids_in(catalog: Catalog) -> set[str]:
    """The hashed source ids of a project's copies. A copy in a project that `--project` has chosen has none."""
    return {manifest.listed_id for manifest in catalog.copies.values() if manifest.listed_id}


def name_deleted_runs(results: Sequence[Result], destination: Destination, context: Context) -> None:
    """Names, in a note on the first result, the copies whose runs the source no longer has.

    It says nothing after a failure, since a run that has failed owns no copy and may well be there.
    """
    results = [result for result in results if result.destination == destination.exporter.location]
    if not (results and context.options.takes_every_run) or any(result.outcome == "failed" for result in results):
        return
    catalogs = _catalogs(results, destination, context)
    source = _SourceNow(results, destination, context, catalogs)
    deleted = []
    left_behind = []
    for catalog in catalogs:
        for run_id, manifest in catalog.copies.items():
            held = catalog.get(run_id)
            if held is None or run_id in destination.owners or source.has_its_run(manifest, catalog):
                continue
            name = f"{held.name} ({held.id})" if held.name in source.names and held.id != held.name else held.name
            if source.has_lost(manifest, source.addresses):
                deleted.append(name)
            elif source.has_lost(manifest, source.former_addresses):
                left_behind.append(name)
    results[0].notes += remark("deleted_in_source", names=deleted) + remark("not_in_moved_source", names=left_behind)


class _SourceNow:
    """What one command has found in its sources. Addresses are hashed, as in a manifest."""

    def __init__(
        self, results: Sequence[Result], destination: Destination, context: Context, catalogs: list[Catalog]
    ) -> None:
        self._owners = destination.owners
        self._folders = context.items.by_origin
        self.names = {result.name for result in results}
        self.addresses = {digest(address) for address, _ in context.items.ids if address != MEMORY}
        self.former_addresses = _former_addresses(catalogs, destination)
        self._fingerprints = {owner.manifest.fingerprint for owner in self._owners.values()}
        self._fingerprints |= {result.fingerprint for result in results if result.fingerprint}
        # A run that forks, or is logged live, may be the one of a copy that it does not own. Its own note says so.
        self._unsure_labels = {
            result.source
            for result in results
            if result.outcome == "forked"
            or not (result.outcome in ("created", "missing") or result.run_id in self._owners)
        }

    def has_its_run(self, copy: Manifest, catalog: Catalog) -> bool:
        """Whether the copy is a second one of a run that the source has: superseded, a twin, or with other keys."""
        if copy.superseded:
            return True
        owned = (held.manifest for held in catalog.with_origin(copy.origin) if held.id in self._owners)
        alike = (other for other in owned if other and other.fingerprint == copy.fingerprint)
        return any(other.options != copy.options or other.history == copy.history for other in alike)

    def has_lost(self, copy: Manifest, addresses: set[str]) -> bool:
        """Whether a copy without an owner came from one of these addresses, and its run is gone."""
        # The folders of a sweep may begin alike, so for a folder the fingerprint says nothing.
        if not addresses.isdisjoint((copy.listed_in, *copy.other_trees)) and self._has_left(copy.origin):
            return True
        return copy.follows in addresses and copy.fingerprint not in self._fingerprints

    def _has_left(self, origin: str) -> bool:
        """Whether the folder of a copy without an owner is gone, or surely holds only other jobs now."""
        task = self._folders.get(origin)
        return task is None or not (task.earlier or task.item.label in self._unsure_labels)


def _former_addresses(catalogs: list[Catalog], destination: Destination) -> set[str]:
    """The trees and stores of whose copies the sources own half or more. They may well have been moved."""
    copies = Counter[str]()
    owned = Counter[str]()
    for catalog in catalogs:
        for run_id, manifest in catalog.copies.items():
            addresses = set(filter(None, (manifest.listed_in, manifest.follows, *manifest.other_trees)))
            copies.update(addresses)
            owner = destination.owners.get(run_id)
            if owner and owner.task.is_in_a_tree and owner.task.address != MEMORY:
                owned.update(addresses)
    return {address for address, count in owned.items() if 2 * count >= copies[address]}


def _catalogs(results: Sequence[Result], destination: Destination, context: Context) -> list[Catalog]:
    """A whole project may be gone. Listing them all is costly, so only `verify --all` of a whole store does."""
    exporter = destination.exporter
    options = context.options
    projects = dict.fromkeys(result.project for result in results)
    catalogs = [destination.catalog(project) for project in projects]
    is_whole_store = context.items.has_projects and not (options.project or options.from_project)
    is_whole_store &= exporter.limits.projects
    if context.verb == "verify" and options.all and is_whole_store and isinstance(exporter, Removes):
        with suppress(TrainerSyncError):
            others = [project for project in exporter.projects() if project not in projects]
            catalogs += filter(None, map(destination.catalog_if_open, others))
    return catalogs
