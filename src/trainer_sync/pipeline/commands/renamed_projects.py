"""Copies stay where they are when a project is renamed, on either side, or when a run moves to another."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...contract import Removes
from ...errors import TrainerSyncError
from ...model import digest
from ...options import Options
from ..discover import Task
from ..match.catalog import Catalog
from .destination import Destination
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
