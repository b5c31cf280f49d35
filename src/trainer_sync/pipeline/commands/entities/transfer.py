"""Chooses the entities that can go, and hands them to `push` or `verify` in chunks of one kind."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from ....errors import TemporaryError, TrainerSyncError
from ....model import EXPERIMENTS, Entity, Entry, Fate
from ....model.ledger import LINKS
from ....toolkit.waiting import raise_if_stopped, shutdown, waiting
from ...read.links import bare, ids_in
from ...report.entities import EntityResult
from ...report.verdicts import is_failure
from ..contents import chooses_runs
from .pairs import Pair, Route, fail, for_destination
from .push import push_chunk
from .verify import verify_chunk

_CHUNK = 200


def transfer_entities(route: Route, entities: Iterable[Entity], result: EntityResult) -> None:
    command = verify_chunk if route.context.verb == "verify" else push_chunk
    unfinished = []
    size = None if result.kind == EXPERIMENTS else _CHUNK  # two projects may swap their names
    for chunk in _chunks(_paired(route, _chosen(route, entities, result)), size):
        _carry_out(route, command, chunk, result)
        unfinished += [pair for pair in chunk if pair.whole]
    for chunk in _chunks(_with_all_fields(route, unfinished, result), size):
        _carry_out(route, command, chunk, result)


def _chosen(route: Route, entities: Iterable[Entity], result: EntityResult) -> Iterator[Entity]:
    """The entities that can go. The result gets all that is left out."""
    options = route.context.options
    links = route.links
    fate = Fate.NOT_CHOSEN if route.is_partial else Fate.LOST
    for entity in entities:
        absent = [need for need in entity.needs if need.id not in links.arrived]
        if chooses_runs(options) and not _has_chosen_run(route, entity):
            _leave_out(route, Entry(entity.kind, entity.name, "the options choose no run of it", fate=fate), result)
        elif entity.problem:
            _leave_out(route, Entry(entity.kind, entity.name, entity.problem), result)
        elif entity.kind == EXPERIMENTS:
            yield entity
        elif route.context.verb != "verify" and (awaited := links.awaited_by(entity)):
            fail(route, Pair(entity), f"{entity.name} waits for {awaited}, which has failed.", result)
        elif any(need.field is None for need in absent):
            _leave_out(
                route, Entry(entity.kind, entity.name, "a run or a model that it needs is not there", fate=fate), result
            )
        else:
            paths = {need.field for need in absent}
            result.add(Entry(LINKS, f"{entity.name}: {path}", "that run is not there", fate=fate) for path in paths)
            yield _without(entity, paths)


def _has_chosen_run(route: Route, entity: Entity) -> bool:
    if entity.kind == EXPERIMENTS:
        return route.is_before_runs or entity.name in route.projects
    return entity.run in route.links.arrived


def _without(entity: Entity, paths: Collection[str | None]) -> Entity:
    return replace(entity, fields={path: value for path, value in entity.fields.items() if path not in paths})


def _leave_out(route: Route, entry: Entry, result: EntityResult) -> None:
    is_missing = route.context.verb == "verify" and is_failure(entry, route.context.options, frozenset({entry.kind}))
    result.outcomes["missing" if is_missing else "skipped"] += 1
    result.add([entry])


def _paired(route: Route, entities: Iterator[Entity]) -> Iterator[Pair]:
    """A model may name another model, or itself. Such a field waits until the whole kind is there."""
    first = next(entities, None)
    if first is None:
        return
    if not (first.is_linked and route.exporter.relinks):
        yield from (Pair(for_destination(route, entity)) for entity in chain([first], entities))
        return
    linked = [first, *entities]
    ids = {bare(entity.id) for entity in linked}
    for entity in linked:
        waiting_paths = {path for path, value in entity.fields.items() if not ids.isdisjoint(ids_in(value))}
        pair = Pair(for_destination(route, _without(entity, waiting_paths)))
        if waiting_paths:
            pair.whole = entity
        yield pair


def _with_all_fields(route: Route, pairs: list[Pair], result: EntityResult) -> Iterator[Pair]:
    for pair in pairs:
        assert pair.whole
        if route.context.verb != "verify" and (awaited := route.links.awaited_by(pair.whole)):
            fail(route, pair, f"{pair.entity.name} waits for {awaited}, which has failed.", result)
        else:
            yield replace(pair, entity=for_destination(route, pair.whole), whole=None)


def _chunks(pairs: Iterator[Pair], size: int | None) -> Iterator[list[Pair]]:
    while chunk := list(islice(pairs, size)):
        raise_if_stopped()
        yield chunk
        shutdown.progressed.set()


def _carry_out(
    route: Route, command: Callable[[Route, list[Pair], EntityResult], None], chunk: list[Pair], result: EntityResult
) -> None:
    """Pushes or verifies a chunk. If that fails, each entity gets its own turn, so that only the faulty one fails."""

    def attempt() -> None:
        with waiting(f"{result.destination} to take the {result.kind}, {max(result.outcomes.total(), 0):,} by now"):
            command(route, chunk, result)

    try:
        route.retry(attempt)
    except TemporaryError:
        if not route.is_before_runs:
            route.destination.down.set()
        raise
    except TrainerSyncError as error:
        if len(chunk) == 1:
            fail(route, chunk[0], f"{chunk[0].entity.name}: {error}", result)
            return
        for pair in chunk:
            _carry_out(route, command, [pair], result)
