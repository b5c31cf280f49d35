"""Follows an entity through a rename in the source, and names the copies of those that were deleted there."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ....errors import PermanentError
from ....model import EXPERIMENTS, Entity, Mark
from ...report.entities import EntityResult
from .pairs import Route
from .transfer import transfer_entities

log = logging.getLogger("trainer_sync")


def mirror_kind(route: Route, entities: Iterable[Entity], result: EntityResult) -> None:
    """`entities` are all that the source gives of one kind."""
    origins = set[str]()
    renameable = list[Entity]()
    is_complete = not route.is_partial

    def not_renameable() -> Iterator[Entity]:
        nonlocal is_complete
        for entity in entities:
            origins.add(entity.origin)
            if entity.problem:  # a damaged one may not know its origin
                is_complete = False
            if entity.birth and not entity.mark:
                renameable.append(entity)
            else:
                yield entity

    transfer_entities(route, not_renameable(), result)
    former = _former_origins(route, renameable)
    origins.update(former.values())
    # These go first, since a new one may have taken a name that they had.
    renamed = [_with_origin(entity, former[entity.id], route) for entity in renameable if entity.id in former]
    transfer_entities(route, renamed, result)
    transfer_entities(route, (entity for entity in renameable if entity.id not in former), result)
    if is_complete and result.kind != EXPERIMENTS:
        _name_deleted(route, origins, result)


def _with_origin(entity: Entity, origin: str, route: Route) -> Entity:
    """A renamed entity, with the origin that it had under its former name."""
    mark = Mark(origin, entity.id, follows=route.source, birth=entity.birth, progress=dict(entity.progress))
    return replace(entity, mark=mark, progress={})


def _former_origins(route: Route, entities: list[Entity]) -> dict[str, str]:
    """The origins that renamed entities had under their former names, by id.

    An entity counts as renamed if it has no copy under its name, and one copy and nothing else has its birth.
    """
    if not entities:
        return {}
    marks = [mark for _, mark in route.exporter.marks(entities[0].kind, route.visited_projects, ())]
    copied = {mark.origin for mark in marks}
    in_source = Counter(entity.birth for entity in entities)
    in_destination = Counter(mark.birth for mark in marks)
    by_birth = {mark.birth: mark.origin for mark in marks}
    return {
        entity.id: by_birth[entity.birth]
        for entity in entities
        if entity.origin not in copied and in_source[entity.birth] == in_destination[entity.birth] == 1
    }


def _name_deleted(route: Route, origins: set[str], result: EntityResult) -> None:
    projects = {*route.visited_projects, *route.projects.values()}
    try:
        for name, mark in route.exporter.marks(result.kind, projects, origins):
            if mark.follows == route.source:
                result.mention_name("entities_deleted", name)
    except PermanentError:  # all has arrived, and a remark is not worth a failure
        log.debug("The %s of %s cannot be listed", result.kind, result.destination, exc_info=True)
