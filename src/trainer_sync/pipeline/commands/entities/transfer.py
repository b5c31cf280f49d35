"""`push` and `verify` for what a store holds apart from its runs. Entities stream through in chunks of one kind."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from ....contract import HoldsEntities, Wanted
from ....errors import PermanentError, TemporaryError, TrainerSyncError, explain
from ....model import EXPERIMENTS, Asset, Entity, Entry, Fate, Mark, digest, listed
from ....model.ledger import DIFFERENT, LINKS, MISSING
from ....privacy import scrub
from ....toolkit.waiting import raise_if_stopped, shutdown, waiting
from ...apply.entity_files import Sent, files_minus, listing_digest, send_files, unsettled
from ...plan.entities import Difference, change, compare, final_mark, new_mark, remembering, up_to_date
from ...read.entities import outgoing_files
from ...read.links import Links, bare, ids_in, without_ids
from ...report import Result
from ...report.entities import EntityResult
from ...report.verdicts import is_failure
from ...retry import retry
from ..contents import chooses_runs
from ..destination import Destination
from ..load import Context

_CHUNK = 200
_LOCK = digest("entities")


@dataclass
class Route:
    """One source and one destination."""

    destination: Destination
    context: Context
    source: str
    """A hash of its address."""
    links: Links = field(default_factory=Links)
    projects: dict[str, str] = field(default_factory=dict)
    """For each of the source's projects, where its first run has gone. Its entities go there too."""
    projects_of_runs: dict[str, set[str]] = field(default_factory=dict)
    """The same for all its runs."""
    project_copies: dict[str, str] = field(default_factory=dict)
    """For each of the source's projects, the one that has been found as its copy."""
    new_projects: set[str] = field(default_factory=set)
    """Those that were not there before the runs, which may have made them."""
    visited_projects: set[str] = field(default_factory=set)
    """Where its entities have gone."""
    ids_in_projects: dict[str, set[str]] = field(default_factory=dict)
    """Those that the destination's projects have in their fields."""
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
class _Pair:
    """A source's entity, and its copy as last read."""

    entity: Entity
    whole: Entity | None = None
    """The source's, while `entity` lacks the fields that name entities whose ids are not known yet."""
    files: list[Asset] | None = None
    masked: dict[str, object] = field(default_factory=dict)
    held: Entity | None = None
    difference: Difference = field(default_factory=Difference)
    unsettled: list[Asset] = field(default_factory=list)
    first: tuple[Entity | None] | None = None
    """The copy before this command's first write to it."""
    sent: Sent = field(default_factory=Sent)

    @property
    def is_taken(self) -> bool:
        """Whether another entity is in this one's place. A project is never taken, but shared."""
        return self.held is not None and self.held.origin != self.entity.origin and self.entity.kind != EXPERIMENTS

    @property
    def clashes(self) -> list[str]:
        return [path for path in self.difference.both_changed if path in self.entity.essential]

    @property
    def is_writable(self) -> bool:
        """An original is never written to. A project is shared by all who push to it."""
        if self.is_taken or self.clashes:
            return False
        return not self.held or bool(self.held.mark) or self.entity.kind == EXPERIMENTS

    @property
    def needs_write(self) -> bool:
        mark = self.held and self.held.mark
        has_news = bool(mark and (mark.writing or up_to_date(mark, self.entity, self.difference) != mark))
        return self.is_writable and bool(not self.held or self.difference.send or self.unsettled or has_news)


def transfer_entities(route: Route, entities: Iterable[Entity], result: EntityResult) -> None:
    command = _verify if route.context.verb == "verify" else _push
    unfinished = []
    size = None if result.kind == EXPERIMENTS else _CHUNK  # two projects may swap their names
    for chunk in _chunks(_paired(route, _chosen(route, entities, result)), size):
        _one_by_one_on_failure(route, command, chunk, result)
        unfinished += [pair for pair in chunk if pair.whole]
    for chunk in _chunks(_completed(route, unfinished, result), size):
        _one_by_one_on_failure(route, command, chunk, result)


def _chunks(pairs: Iterator[_Pair], size: int | None) -> Iterator[list[_Pair]]:
    while chunk := list(islice(pairs, size)):
        raise_if_stopped()
        yield chunk
        shutdown.progressed.set()


def _paired(route: Route, entities: Iterator[Entity]) -> Iterator[_Pair]:
    """A model may name another model, or itself. That field waits until the whole kind is there."""
    if (first := next(entities, None)) is None:
        return
    entities = chain([first], entities)
    if not (first.is_linked and route.exporter.relinks):
        yield from (_Pair(_for_destination(route, entity)) for entity in entities)
        return
    of_the_kind = list(entities)
    ids = {bare(entity.id) for entity in of_the_kind}
    for entity in of_the_kind:
        waiting_paths = {path for path, value in entity.fields.items() if not ids.isdisjoint(ids_in(value))}
        yield _Pair(_for_destination(route, _without(entity, waiting_paths)), entity if waiting_paths else None)


def _completed(route: Route, pairs: list[_Pair], result: EntityResult) -> Iterator[_Pair]:
    for pair in pairs:
        assert pair.whole
        if route.context.verb != "verify" and (awaited := route.links.awaited_by(pair.whole)):
            _fail(route, pair, f"{pair.entity.name} waits for {awaited}, which has failed.", result)
        else:
            yield replace(pair, entity=_for_destination(route, pair.whole), whole=None)


def copies_of(route: Route, entities: Sequence[Entity]) -> Sequence[Entity | None]:
    wanted = [_for_destination(route, entity) for entity in entities]
    return route.exporter.find_entities(wanted) if wanted else []


def _one_by_one_on_failure(
    route: Route, command: Callable[[Route, list[_Pair], EntityResult], None], chunk: list[_Pair], result: EntityResult
) -> None:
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
            _fail(route, chunk[0], f"{chunk[0].entity.name}: {error}", result)
            return
        for pair in chunk:
            _one_by_one_on_failure(route, command, [pair], result)


def _fail(route: Route, pair: _Pair, error: str, result: EntityResult) -> None:
    entity = pair.entity
    pair.whole = None  # it gets no second turn
    result.fail(error)
    if route.context.verb == "verify":
        result.add([Entry(entity.kind, entity.name, fate=Fate.NOT_CHECKED)])
    if entity.is_linked:
        route.links.add_failure(entity.id, entity.name)


def _chosen(route: Route, entities: Iterable[Entity], result: EntityResult) -> Iterator[Entity]:
    """The entities that can go. The result gets all that is left out."""
    options = route.context.options
    links = route.links
    fate = Fate.NOT_CHOSEN if route.is_partial else Fate.LOST
    for entity in entities:
        absent = [need for need in entity.needs if need.id not in links.arrived]
        if chooses_runs(options) and not _has_chosen_run(route, entity):
            _leave(route, Entry(entity.kind, entity.name, "the options choose no run of it", fate=fate), result)
        elif entity.problem:
            _leave(route, Entry(entity.kind, entity.name, entity.problem), result)
        elif entity.kind == EXPERIMENTS:
            yield entity
        elif route.context.verb != "verify" and (awaited := links.awaited_by(entity)):
            _fail(route, _Pair(entity), f"{entity.name} waits for {awaited}, which has failed.", result)
        elif any(need.field is None for need in absent):
            _leave(route, Entry(entity.kind, entity.name, "a run or a model that it needs is not", fate=fate), result)
        else:
            paths = {need.field for need in absent}
            result.add(Entry(LINKS, f"{entity.name}: {path}", "that run is not", fate=fate) for path in paths)
            yield _without(entity, paths)


def _has_chosen_run(route: Route, entity: Entity) -> bool:
    if entity.kind == EXPERIMENTS:
        return route.is_before_runs or entity.name in route.projects
    return entity.run in route.links.arrived


def _without(entity: Entity, paths: Collection[str | None]) -> Entity:
    return replace(entity, fields={path: value for path, value in entity.fields.items() if path not in paths})


def _leave(route: Route, entry: Entry, result: EntityResult) -> None:
    is_missing = route.context.verb == "verify" and is_failure(entry, route.context.options, frozenset({entry.kind}))
    result.outcomes["missing" if is_missing else "skipped"] += 1
    result.add([entry])


def _for_destination(route: Route, entity: Entity) -> Entity:
    projects = [_project_there(route, name) for name in entity.projects]
    route.visited_projects.update(projects)
    if entity.kind != EXPERIMENTS:  # those are written before any link is known
        entity = route.links.applied_to(entity)
    return replace(entity, projects=tuple(dict.fromkeys(projects)))


def _project_there(route: Route, name: str) -> str:
    if place := route.projects.get(name) or route.project_copies.get(name):
        return place
    return route.destination.exporter.project(route.context.options.project or None, name) or name


def _look_up(route: Route, chunk: Sequence[_Pair]) -> None:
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


def _compare(route: Route, pair: _Pair) -> None:
    pair.difference = compare(pair.entity, pair.held, route.source, pair.masked if route.masks else None)


def _compare_project(route: Route, pair: _Pair, held: Entity) -> None:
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


def _plan(route: Route, chunk: Sequence[_Pair]) -> list[_Pair]:
    """Looks the pairs up, and returns those that need a write."""
    _look_up(route, chunk)
    for pair in chunk:
        pair.unsettled = unsettled(pair.files or [], pair.held) if pair.is_writable else []
        if pair.held and pair.unsettled and pair.difference.may_be_older:
            present = {file.name for file in pair.held.files()}
            pair.unsettled = [file for file in pair.unsettled if file.name not in present]
    return [pair for pair in chunk if pair.needs_write]


def _push(route: Route, chunk: list[_Pair], result: EntityResult) -> None:
    """A retry is a new push. Nothing is reported until the whole chunk has gone well."""
    if work := _plan(route, chunk):
        route.destination.check()
    if work and not route.context.options.dry_run:
        _announce(route, work, result)
        with _locked(route, work[0].entity):
            _write(route, _plan(route, work))
    for pair in chunk:
        if not pair.whole:
            _report_push(route, pair, result)


def _announce(route: Route, work: list[_Pair], result: EntityResult) -> None:
    destination = route.destination
    observer = route.context.observer
    for project in dict.fromkeys(name for pair in work for name in pair.entity.projects):
        if destination.is_new_to(project):
            destination.catalog(project)
            if introduction := destination.introduction(project):
                observer.about_to_write(scrub(introduction))
    if size := sum(file.size for pair in work for file in pair.unsettled):
        name = f"{result.kind} ({listed([pair.entity.id for pair in work], 1)})"
        observer.about_to_copy(Result(name, result.location, result.destination), size)


def _locked(route: Route, entity: Entity) -> AbstractContextManager[None]:
    if entity.kind == EXPERIMENTS:  # a lock in the store may need the project to be there
        return route.destination.locks.lock("project")
    project = next(iter(entity.projects or route.projects.values()), None)  # a server keeps the lock in one
    return route.destination.locked(Wanted(project=project, fingerprint=_LOCK, key=_LOCK, candidates=()))


def _put(route: Route, work: Sequence[_Pair]) -> None:
    if not work:
        return
    route.destination.check_leases()
    route.context.has_written = True
    changes = [change(pair.entity, pair.held, pair.difference, route.source, masks=route.masks) for pair in work]
    route.exporter.put_entities(changes)
    _look_up(route, work)
    if lost := [pair.entity.name for pair in work if pair.held is None]:
        raise TemporaryError(f"{route.destination.exporter.location} does not return {listed(lost)}. Push again.")


def _write(route: Route, work: list[_Pair]) -> None:
    """The mark says `writing` from the first call until the last."""
    were_untouched = [pair.difference.is_untouched for pair in work]
    for pair in work:
        pair.first = pair.first or (pair.held,)
    _put(route, [pair for pair in work if not pair.held])
    for pair in work:
        if pair.held and pair.unsettled:
            _send_files(route, pair, pair.held)
    # A new one may take some fields only now, as a model its status once it has its files.
    _put(route, [pair for pair in work if pair.difference.send])
    marks = []
    for pair, was_untouched in zip(work, were_untouched, strict=True):
        if pair.held and pair.held.mark:
            marks.append((pair.held, _final_mark(pair, pair.held, was_untouched=was_untouched)))
    route.destination.check_leases()
    route.exporter.mark_entities([(held, mark) for held, mark in marks if mark != held.mark])


def _send_files(route: Route, pair: _Pair, held: Entity) -> None:
    def upload(path: str, local: Path) -> None:
        raise_if_stopped()
        route.destination.check_leases()
        route.context.has_written = True
        route.exporter.upload_to_entity(held, path, local)
        sizes[path] = local.stat().st_size

    sizes: dict[str, int] = {}
    pair.sent = send_files(pair.entity, pair.unsettled, held, upload)
    if sizes and not sizes.items() <= {file.name: file.size for file in held.files()}.items():
        raise TemporaryError(f"{route.destination.exporter.location} does not list the files of {held.name} as sent.")


def _final_mark(pair: _Pair, held: Entity, *, was_untouched: bool) -> Mark:
    mark = final_mark(pair.entity, held, pair.difference, was_untouched=was_untouched)
    return remembering(mark, pair.sent.hashes)._replace(files=listing_digest(pair.files or []))


def _outcome(pair: _Pair, *, is_dry_run: bool) -> str:
    if is_dry_run and pair.needs_write:
        if not pair.held:
            return "created"
        return "extended" if pair.difference.send or pair.unsettled else "unchanged"
    if not pair.first:
        return "unchanged"
    [first] = pair.first
    if first is None:
        return "created"
    was_writing = first.mark is not None and first.mark.writing and not pair.difference.send
    has_changed = pair.held is not None and digest(first.values) != digest(pair.held.values)
    return "extended" if has_changed or was_writing or pair.sent.count else "unchanged"


def _refusal(route: Route, pair: _Pair) -> str | None:
    name = pair.entity.name
    mark = pair.held and pair.held.mark
    if pair.is_taken and mark and mark.follows == route.source:
        return f"has the copy of an earlier {name}, which is left as it is. Delete that copy, and push again."
    if pair.is_taken:
        return f"has another {name}, which is left as it is. Give one of the two another name."
    if pair.clashes:
        return (
            f"has other {listed(pair.clashes)} of {name}, so that is left as it is. "
            "Delete the source's, and make it again under a number that neither store has used."
        )
    return None


def _old_locations(route: Route, entity: Entity) -> list[Entry]:
    if entity.is_linked and route.links.changed_among(ids_in(entity.fields)):
        return [Entry(LINKS, entity.name, "it names a run or a model by its place in the source")]
    return []


def _not_carried(pair: _Pair) -> list[Entry]:
    """Without what an earlier push has brought. Its ids may be others, of runs that the source no longer has."""
    held = pair.held.fields if pair.held and pair.entity.others else {}
    kept = [(without_ids(path), value) for path, value in held.items() if path not in pair.entity.fields]

    def is_kept(fields: object) -> bool:
        return isinstance(fields, dict) and all(
            (without_ids(path), field_value) in kept for path, field_value in fields.items()
        )

    return [entry for entry in pair.entity.others if not is_kept(entry.key)]


def _report_push(route: Route, pair: _Pair, result: EntityResult) -> None:
    entity = pair.entity
    held = pair.held
    is_dry_run = route.context.options.dry_run
    if refusal := _refusal(route, pair):
        _fail(route, pair, f"{result.destination} {refusal}", result)
        return
    if entity.kind == EXPERIMENTS and entity.name in route.new_projects and held and held.mark:
        route.new_projects.remove(entity.name)
        result.outcomes["created"] += 1
    else:
        result.outcomes[_outcome(pair, is_dry_run=is_dry_run)] += 1
    result.bytes += sum(file.size for file in pair.unsettled) if is_dry_run else pair.sent.bytes
    if not held and entity.is_linked:
        route.links.add(entity.id, entity.id)
    _note_id(route, pair, result)
    result.add([*pair.sent.entries, *_missing_folder(pair), *_not_carried(pair), *_old_locations(route, entity)])
    _mention_fields(pair, result, is_dry_run=is_dry_run)


def _mention_fields(pair: _Pair, result: EntityResult, *, is_dry_run: bool) -> None:
    entity = pair.entity
    held = pair.held
    difference = pair.difference
    result.mention("fields_masked", entity.name, difference.masked if pair.first or is_dry_run else [])
    result.mention("fields_edited", entity.name, difference.edited)
    result.mention("fields_set_aside", entity.name, list(held.set_aside) if held else [])
    result.mention("fields_older", entity.name, difference.older)
    both_changed = list(difference.both_changed)
    not_taken = [] if is_dry_run and pair.is_writable else [*difference.send, *difference.postponed]
    if held and entity.kind == EXPERIMENTS and "name" in (*both_changed, *not_taken):
        result.mention_name("project_name_kept", f"{held.name} to {entity.name}")
        both_changed = [path for path in both_changed if path != "name"]
        not_taken = [path for path in not_taken if path != "name"]
    result.mention("fields_both_changed", entity.name, both_changed)
    result.mention("fields_dropped", (held or entity).name, difference.dropped)
    result.mention("fields_not_taken", entity.name, not_taken)


def _note_id(route: Route, pair: _Pair, result: EntityResult) -> None:
    entity = pair.entity
    held = pair.held
    if held and not pair.is_taken and held.id != entity.id and route.exporter.relinks and entity.kind != EXPERIMENTS:
        result.new_ids[entity.id] = held.id


def _missing_folder(pair: _Pair) -> list[Entry]:
    if pair.entity.expects_files and not pair.files:
        return [Entry("files", pair.entity.name, "its folder in the source is missing or empty")]
    return []


def _minus_copy(pair: _Pair) -> list[Entry]:
    """One entry for the entity, and any for files of it that count as another kind."""
    entity = pair.entity
    held = pair.held
    difference = pair.difference
    if held is None:
        return [Entry(entity.kind, entity.name, MISSING)]
    if pair.is_taken:
        return [Entry(entity.kind, entity.name, "another has its name there")]
    try:
        files = files_minus(entity, pair.files or [], held)
    except OSError as error:
        raise PermanentError(str(explain(error, entity.name))) from error
    others = [entry for entry in files if entry.kind != entity.kind] + _missing_folder(pair)
    differing = list(difference.source_only)
    for entry in files:
        if entry.kind == entity.kind and not entry.is_copied:
            differing.append(entry.name.removeprefix(f"{entity.name}: "))
    if differing:
        return [Entry(entity.kind, f"{entity.name} ({listed(differing, 3)})", DIFFERENT), *others]
    is_masked = bool(difference.masked) or any(entry.fate is Fate.MASKED for entry in files)
    return [Entry(entity.kind, entity.name, fate=Fate.MASKED if is_masked else Fate.COPIED), *others]


def _verify(route: Route, chunk: list[_Pair], result: EntityResult) -> None:
    _look_up(route, chunk)
    carried = frozenset({result.kind, "files"})
    # All are compared before any is reported, since a fault has the chunk tried again.
    compared = [(pair, _minus_copy(pair)) for pair in chunk if not pair.whole]
    for pair, entries in compared:
        fails = any(is_failure(entry, route.context.options, carried) for entry in entries)
        if pair.held:
            result.outcomes["different" if fails else "identical"] += 1
        else:
            result.outcomes["missing" if fails else "skipped"] += 1
        _note_id(route, pair, result)
        result.add(entries + _not_carried(pair) + _old_locations(route, pair.entity))
