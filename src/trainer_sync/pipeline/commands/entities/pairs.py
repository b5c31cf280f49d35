"""A source's entity beside its copy, and the steps that `push` and `verify` share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ....contract import HoldsEntities
from ....model import EXPERIMENTS, Asset, Entity, Entry, Fate
from ....model.ledger import LINKS
from ...apply.entity_files import Sent
from ...plan.entities import Difference, compare, new_mark, up_to_date
from ...read.entities import outgoing_files
from ...read.links import Links, ids_in, without_ids
from ...report.entities import EntityResult
from ...retry import retry
from ..contents import chooses_runs
from ..destination import Destination
from ..load import Context


@dataclass
class Route:
    """One source and one destination."""

    destination: Destination
    context: Context
    source: str
    """A hash of the source's address."""
    links: Links = field(default_factory=Links)
    projects: dict[str, str] = field(default_factory=dict)
    """For each of the source's projects, where its first run has gone. Its entities go there too."""
    projects_of_runs: dict[str, set[str]] = field(default_factory=dict)
    """The same for all its runs."""
    project_copies: dict[str, str] = field(default_factory=dict)
    """For each of the source's projects, the one that has been found as its copy."""
    new_projects: set[str] = field(default_factory=set)
    """The projects that were absent before the runs, which may have made them."""
    visited_projects: set[str] = field(default_factory=set)
    """The projects that the source's entities have gone to."""
    ids_in_projects: dict[str, set[str]] = field(default_factory=dict)
    """The ids in the fields of the destination's projects, by name."""
    is_before_runs: bool = False
    """Only projects go then, and nothing is tried twice, since they get another turn after the runs."""

    @property
    def exporter(self) -> HoldsEntities:
        assert isinstance(self.destination.exporter, HoldsEntities)
        return self.destination.exporter

    @property
    def is_partial(self) -> bool:
        return chooses_runs(self.context.options) or bool(self.context.options.from_project)

    @property
    def masks(self) -> bool:
        return not self.context.options.no_mask

    def retry(self, step: Callable[[], None]) -> None:
        is_down = self.is_before_runs or self.destination.down.is_set()
        retry(step, self.destination.exporter.location, self.context.options.timeout, is_down)


@dataclass
class Pair:
    """A source's entity, and its copy as last read."""

    entity: Entity
    whole: Entity | None = None
    """The source's, while `entity` lacks the fields that name entities whose ids are not known yet."""
    files: list[Asset] | None = None
    """The source's, as the destination is to have them. None until the first look-up."""
    masked: dict[str, object] = field(default_factory=dict)
    """A cache for `compare`."""
    held: Entity | None = None
    difference: Difference = field(default_factory=Difference)
    files_to_compare: list[Asset] = field(default_factory=list)
    was_written: bool = False
    held_before: Entity | None = None
    """The copy before this command's first write to it."""
    sent: Sent = field(default_factory=Sent)

    @property
    def is_taken(self) -> bool:
        """Whether another entity is in this one's place. A project is never taken, but shared."""
        return self.held is not None and self.held.origin != self.entity.origin and self.entity.kind != EXPERIMENTS

    @property
    def clashes(self) -> list[str]:
        """The essential fields in which the copy has somebody else's value."""
        return [path for path in self.difference.both_changed if path in self.entity.essential]

    @property
    def is_writable(self) -> bool:
        """An original is never written to. A project is shared by all who push to it."""
        if self.is_taken or self.clashes:
            return False
        return not self.held or bool(self.held.mark) or self.entity.kind == EXPERIMENTS

    @property
    def needs_write(self) -> bool:
        if not self.is_writable:
            return False
        if not self.held or self.difference.send or self.files_to_compare:
            return True
        mark = self.held.mark
        return mark is not None and (mark.writing or up_to_date(mark, self.entity, self.difference) != mark)


def for_destination(route: Route, entity: Entity) -> Entity:
    """The entity, with the projects and the ids that the destination has."""
    projects = [_project_there(route, name) for name in entity.projects]
    route.visited_projects.update(projects)
    if entity.kind != EXPERIMENTS:  # those are written before any link is known
        entity = route.links.applied_to(entity)
    return replace(entity, projects=tuple(dict.fromkeys(projects)))


def _project_there(route: Route, name: str) -> str:
    if place := route.projects.get(name) or route.project_copies.get(name):
        return place
    return route.destination.exporter.project(route.context.options.project or None, name) or name


def copies_of(route: Route, entities: Sequence[Entity]) -> Sequence[Entity | None]:
    wanted = [for_destination(route, entity) for entity in entities]
    return route.exporter.find_entities(wanted) if wanted else []


def look_up(route: Route, chunk: Sequence[Pair]) -> None:
    """Reads the copies, and compares them with the source's entities."""
    copies = route.exporter.find_entities([pair.entity for pair in chunk]) if chunk else []
    for pair, held in zip(chunk, copies, strict=True):
        entity = pair.entity
        pair.held = held
        if held and entity.kind == EXPERIMENTS:
            _compare_project(route, pair, held)
        else:
            _compare(route, pair)
        if pair.files is None:
            pair.files = outgoing_files(entity, route.links.in_text, masks=route.masks)
        if held and entity.is_linked and held.origin == entity.origin:
            route.links.add(entity.id, held.id if route.exporter.relinks else entity.id)


def _compare(route: Route, pair: Pair) -> None:
    pair.difference = compare(pair.entity, pair.held, route.source, pair.masked if route.masks else None)


def _compare_project(route: Route, pair: Pair, held: Entity) -> None:
    name = pair.entity.name
    pair.entity = replace(pair.entity, projects=held.projects)
    route.project_copies[name] = held.projects[0]
    route.ids_in_projects[held.name] = ids_in(held.fields)
    if not held.mark and held.name == name and name in route.new_projects:  # a run of this push has made it
        pair.held = replace(held, mark=new_mark(pair.entity, route.source))
    _compare(route, pair)
    # The runs of this command have been sent to the old name, and may be sent again for their links.
    if "name" in pair.difference.send and not (route.is_before_runs or route.context.options.dry_run):
        del pair.difference.send["name"]
        pair.difference.postponed.append("name")


def fail(route: Route, pair: Pair, error: str, result: EntityResult) -> None:
    entity = pair.entity
    pair.whole = None  # it gets no second turn
    result.fail(error)
    if route.context.verb == "verify":
        result.add([Entry(entity.kind, entity.name, fate=Fate.NOT_CHECKED)])
    if entity.is_linked:
        route.links.add_failure(entity.id, entity.name)


def note_new_id(route: Route, pair: Pair, result: EntityResult) -> None:
    entity = pair.entity
    held = pair.held
    if held and not pair.is_taken and held.id != entity.id and route.exporter.relinks and entity.kind != EXPERIMENTS:
        result.new_ids[entity.id] = held.id


def missing_folder(pair: Pair) -> list[Entry]:
    if pair.entity.expects_files and not pair.files:
        return [Entry("files", pair.entity.name, "its folder in the source is missing or empty")]
    return []


def losses(route: Route, pair: Pair) -> list[Entry]:
    """What the copy lacks although its fields and files are the source's."""
    entity = pair.entity
    entries = [entry for entry in entity.others if not _is_held_from_earlier(entry, pair)]
    if entity.is_linked and route.links.changed_among(ids_in(entity.fields)):
        entries.append(Entry(LINKS, entity.name, "it names a run or a model by its place in the source"))
    return entries


def _is_held_from_earlier(entry: Entry, pair: Pair) -> bool:
    """Whether an earlier push has brought the entry's fields. Their paths may have other ids, of runs now deleted."""
    if not (pair.held and isinstance(entry.key, dict)):
        return False
    held_fields = pair.held.fields
    copy_only = [(without_ids(path), held_fields[path]) for path in held_fields if path not in pair.entity.fields]
    return all((without_ids(path), value) in copy_only for path, value in entry.key.items())
