"""A project that was renamed, in the source or in the destination, keeps its copies together where they are."""

from collections.abc import Iterable, Sequence

from ...contract import Removes
from ...errors import TrainerSyncError
from ...model import digest
from ...options import Options
from ..discover import Task
from ..discover.locations import Sources
from .destination import Destination
from .transfer import project_for


def find_renamed_projects(tasks: Sequence[Task], destination: Destination, sources: Sources, options: Options) -> None:
    """Fills `destination.renamed`."""
    exporter = destination.exporter
    if options.project or not (exporter.limits.projects and isinstance(exporter, Removes)):
        return
    ids: dict[tuple[str, str | None], set[str]] = {}
    for task in tasks:
        key = task.address, task.item.project
        if task.source and sources[task.source].has_lasting_ids and task.item.id and key not in destination.renamed:
            ids.setdefault(key, set()).add(digest(task.item.id))
    projects: list[str | None] | None = None
    for key, its_ids in ids.items():
        try:
            usual = project_for(destination, options, key[1])
            destination.renamed[key] = None
            # Listing every project is costly, so it takes a sign that most copies are elsewhere.
            if 2 * len(destination.catalog(usual).copies) < len(its_ids):
                projects = list(exporter.projects()) if projects is None else projects
                destination.renamed[key] = _home(its_ids, usual, projects, destination)
        except TrainerSyncError:  # each run meets it again, and reports it
            destination.renamed.pop(key, None)


def _home(ids: set[str], usual: str | None, projects: Iterable[str | None], destination: Destination) -> str | None:
    """Another project that has copies of these runs. One that `--project` has chosen does not count."""
    for project in projects:
        if project == usual or not (catalog := destination.catalog_if_open(project)):
            continue
        if any(manifest.listed_id in ids for manifest in catalog.copies.values()):
            return project
    return None
