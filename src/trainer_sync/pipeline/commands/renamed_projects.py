"""Copies stay where they are when a project is renamed, on either side, or when a run moves to another."""

from collections import Counter
from collections.abc import Sequence

from ...contract import Removes
from ...errors import TrainerSyncError
from ...model import digest
from ...options import Options
from ..discover import Task
from ..match.catalog import Catalog
from .destination import Destination
from .transfer import project_for


def find_renamed_projects(tasks: Sequence[Task], destination: Destination, options: Options) -> None:
    """Fills `destination.renamed` and `destination.moved`."""
    exporter = destination.exporter
    if options.project or not (exporter.limits.projects and isinstance(exporter, Removes)):
        return
    uses = Counter(task.item.lasting_id for task in tasks)
    ids: dict[tuple[str, str | None], set[str]] = {}
    for task in tasks:
        key, lasting_id = (task.address, task.item.project), task.item.lasting_id
        # A store may hold two copies of one run, and then each keeps to its own project.
        if lasting_id and uses[lasting_id] == 1 and key not in destination.renamed:
            ids.setdefault(key, set()).add(digest(lasting_id))
    try:
        usual = {key: project_for(destination, options, key[1]) for key in ids}
        here = {project: _ids_in(destination.catalog(project)) for project in usual.values()}
        # Listing every project is costly, so it takes a sign that most copies are elsewhere.
        if any(2 * len(ids[key] & here[usual[key]]) < len(ids[key]) for key in ids):
            for project in exporter.projects():
                if project not in here and (catalog := destination.catalog_if_open(project)):
                    here[project] = _ids_in(catalog)
    except TrainerSyncError:  # each run meets it again, and reports it
        return
    for key, its_ids in ids.items():
        elsewhere = {
            listed_id: project
            for project, held in here.items()
            for listed_id in (its_ids & held) - here[usual[key]]
            if project is not None
        }
        destination.moved |= elsewhere
        homes = Counter(elsewhere.values())
        home = max(homes, key=homes.__getitem__, default=None)
        # New runs join the others, unless that project is still the home of runs that have stayed in it.
        is_left = home is not None and not any(usual[it] == home and ids[it] & here[home] for it in ids)
        is_renamed = is_left and len(elsewhere) > len(its_ids & here[usual[key]])
        destination.renamed[key] = home if is_renamed else None


def _ids_in(catalog: Catalog) -> set[str]:
    """A copy in a project that `--project` has chosen has none."""
    return {manifest.listed_id for manifest in catalog.copies.values() if manifest.listed_id}
