"""Makes and renames a destination's projects before any run is pushed, and tells the runs where to go.

A project that a run has made first would lack its id and its mark. One that is renamed later would leave the
command's runs behind under the old name.
"""

from collections.abc import Sequence
from dataclasses import replace

from ....model import EXPERIMENTS, Entity, Entry
from ....model.ledger import LINKS
from ...discover import Task
from ...report.entities import EntityResult
from ..contents import chooses_runs
from ..mirror import find_renamed_projects
from .pairs import Route, copies_of
from .transfer import transfer_entities


def prepare_projects(route: Route, projects: list[Entity], tasks: Sequence[Task], result: EntityResult) -> set[str]:
    """Returns the projects that are still absent. Should a run make one of those, it counts as made by this push."""
    route = replace(route, is_before_runs=True)
    # These go first, since a new project may have taken a name that one of them gives up.
    copied = [project for project, held in _with_copies(route, projects) if held and held.mark]
    transfer_entities(route, copied, result)
    route.destination.reset()  # its listings go by name
    _direct_runs(route, copied, tasks)

    done = {project.origin for project in copied}
    others = [project for project in projects if project.origin not in done]
    absent = [project for project, held in _with_copies(route, others) if not held]
    if new := _to_make(route, absent, tasks):
        transfer_entities(route, _keeping_ids_first(route, new), result)
        _direct_runs(route, new, tasks)
    return {project.name for project in absent} - {project.name for project in new}


def _with_copies(route: Route, projects: list[Entity]) -> list[tuple[Entity, Entity | None]]:
    return list(zip(projects, copies_of(route, projects), strict=True))


def _direct_runs(route: Route, projects: list[Entity], tasks: Sequence[Task]) -> None:
    """A copy may go by another name than its source: somebody has renamed it, or it is in an archive."""
    for project in projects:
        place = route.project_copies.get(project.name, project.name)
        if tasks and place != project.name:
            route.destination.renamed[tasks[0].address, project.name] = place


def _to_make(route: Route, absent: list[Entity], tasks: Sequence[Task]) -> list[Entity]:
    if not absent:
        return []
    destination = route.destination
    options = route.context.options
    if chooses_runs(options):  # which ones are needed shows only later, but no run may go to another's copy
        places = set(route.project_copies.values())
        return [project for project in absent if project.name in places]
    # One that was renamed in the source, and whose copy has no mark, would get an empty twin.
    find_renamed_projects(tasks, destination, options)
    elsewhere = {task.item.project for task in tasks if destination.former_project(task)}
    return [project for project in absent if project.name not in elsewhere]


def _keeping_ids_first(route: Route, projects: list[Entity]) -> list[Entity]:
    """A project that gets a new id must not take one that another could keep."""
    keeping: dict[str, Entity] = {}
    rest = []
    for project in projects:
        if project.id not in keeping and route.exporter.can_keep_id(project):
            keeping[project.id] = project
        else:
            rest.append(project)
    return [*keeping.values(), *rest]


def project_losses(route: Route) -> list[Entry]:
    """What shows only once the runs and all entities have gone."""
    entries = []
    for name, places in route.projects_of_runs.items():
        if name in route.project_copies and places != {route.project_copies[name]}:
            entries.append(Entry(EXPERIMENTS, name, "the copies of some of its runs are in another experiment"))
    for name, ids in route.ids_in_projects.items():
        if route.links.changed_among(ids):  # a project's fields are written before the new ids are known
            entries.append(
                Entry(LINKS, name, "its description or tags name a run or a model that has another id there")
            )
    return entries
