"""A destination as the mirror of a whole store, in which people rename, move and delete things.

Before the runs, `find_renamed_projects` finds where their copies are, since copies stay where they were made. After
them, `name_deleted_runs` names the copies that have lost their source. Those stay too.
"""

from collections import Counter
from collections.abc import Sequence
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
            for project in exporter.projects():
                if project not in held_ids and (catalog := destination.catalog_if_open(project)):
                    held_ids[project] = _ids_in(catalog)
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


def _names_its_project(destination: Destination, options: Options) -> bool:
    """Whether all runs go to one project, as with `wandb:PROJECT`, whichever they come from."""
    return project_for(destination, options, "one") == project_for(destination, options, "another")


def _source_ids(tasks: Sequence[Task], destination: Destination) -> dict[_SourceProject, set[str]]:
    """The hashes of the runs' lasting ids, for each project that has not been looked for yet."""
    uses = Counter(task.item.lasting_id for task in tasks)
    ids: dict[_SourceProject, set[str]] = {}
    for task in tasks:
        key = _SourceProject(task.address, task.item.project)
        lasting_id = task.item.lasting_id
        # A store may hold two copies of one run, and then each keeps to its own project.
        if lasting_id and uses[lasting_id] == 1 and key not in destination.renamed:
            ids.setdefault(key, set()).add(digest(lasting_id))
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
    stores = {digest(address) for address, _ in context.items.ids if address != MEMORY}
    fingerprints = {owner.manifest.fingerprint for owner in destination.owners.values()}
    fingerprints |= {result.fingerprint for result in results if result.fingerprint}
    names = []
    for catalog in _catalogs(results, destination, context):
        for run_id, manifest in catalog.copies.items():
            if run_id in destination.owners or not _has_lost_its_source(manifest, stores, fingerprints, context):
                continue
            if held := catalog.get(run_id):
                names.append(held.name)
    results[0].notes += remark("deleted_in_source", names=names)


def _has_lost_its_source(copy: Manifest, stores: set[str], fingerprints: set[str], context: Context) -> bool:
    """Whether the copy came from one of the command's `stores`, whose runs now have these `fingerprints`."""
    if copy.superseded:
        return False
    # The folders of a sweep may begin alike, so for a folder the fingerprint says nothing.
    if copy.listed_in in stores and copy.origin not in context.items.by_origin:
        return True
    return copy.follows in stores and copy.fingerprint not in fingerprints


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
