"""Pushes a chunk of entities: plan, lock, plan again, write, read back, and report."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ....contract import Wanted
from ....errors import TemporaryError
from ....model import EXPERIMENTS, Entity, Mark, digest, listed
from ....privacy import scrub
from ....toolkit.waiting import raise_if_stopped
from ...apply.entity_files import files_to_compare, listing_digest, send_files
from ...plan.entities import change, final_mark, remembering
from ...report import Result
from ...report.entities import EntityResult
from .pairs import Pair, Route, fail, look_up, losses, missing_folder, note_new_id

_LOCK = digest("entities")


def push_chunk(route: Route, chunk: list[Pair], result: EntityResult) -> None:
    """A retry is a new push. Nothing is reported until the whole chunk has gone well."""
    if work := _plan(route, chunk):
        route.destination.check()
    if work and not route.context.options.dry_run:
        _announce(route, work, result)
        with _locked(route, work[0].entity):
            _write(route, _plan(route, work))
    for pair in chunk:
        if not pair.whole:
            _report(route, pair, result)


def _plan(route: Route, chunk: Sequence[Pair]) -> list[Pair]:
    """Looks the pairs up, and returns those that need a write."""
    look_up(route, chunk)
    for pair in chunk:
        files = pair.files if pair.files and pair.is_writable else []
        pair.files_to_compare = files_to_compare(files, pair.held, only_absent=pair.difference.may_be_older)
    return [pair for pair in chunk if pair.needs_write]


def _announce(route: Route, work: list[Pair], result: EntityResult) -> None:
    destination = route.destination
    observer = route.context.observer
    for project in dict.fromkeys(name for pair in work for name in pair.entity.projects):
        if destination.is_new_to(project):
            destination.catalog(project)
            if introduction := destination.introduction(project):
                observer.about_to_write(scrub(introduction))
    if size := sum(file.size for pair in work for file in pair.files_to_compare):
        name = f"{result.kind} ({listed([pair.entity.id for pair in work], 1)})"
        observer.about_to_copy(Result(name, result.location, result.destination), size)


def _locked(route: Route, entity: Entity) -> AbstractContextManager[None]:
    if entity.kind == EXPERIMENTS:  # a lock in the store may need the project to be there
        return route.destination.locks.lock("project")
    project = next(iter(entity.projects or route.projects.values()), None)  # a server keeps the lock in one
    return route.destination.locked(Wanted(project=project, fingerprint=_LOCK, key=_LOCK, candidates=()))


def _write(route: Route, work: list[Pair]) -> None:
    """The mark says `writing` from the first call until the last."""
    were_untouched = [pair.difference.is_untouched for pair in work]
    for pair in work:
        if not pair.was_written:  # by an earlier attempt
            pair.was_written = True
            pair.held_before = pair.held
    _put(route, [pair for pair in work if not pair.held])
    for pair in work:
        if pair.held and pair.files_to_compare:
            _send_files(route, pair, pair.held)
    # A new copy may take some fields only now, as a model its status once it has its files.
    _put(route, [pair for pair in work if pair.difference.send])
    marks = []
    for pair, was_untouched in zip(work, were_untouched, strict=True):
        if pair.held and pair.held.mark:
            marks.append((pair.held, _final_mark(pair, pair.held, was_untouched=was_untouched)))
    route.destination.check_leases()
    route.exporter.mark_entities([(held, mark) for held, mark in marks if mark != held.mark])


def _put(route: Route, work: Sequence[Pair]) -> None:
    if not work:
        return
    route.destination.check_leases()
    route.context.has_written = True
    changes = [change(pair.entity, pair.held, pair.difference, route.source, masks=route.masks) for pair in work]
    route.exporter.put_entities(changes)
    look_up(route, work)
    if lost := [pair.entity.name for pair in work if pair.held is None]:
        raise TemporaryError(f"{route.destination.exporter.location} does not return {listed(lost)}. Push again.")


def _send_files(route: Route, pair: Pair, held: Entity) -> None:
    sizes: dict[str, int] = {}

    def upload(path: str, local: Path) -> None:
        raise_if_stopped()
        route.destination.check_leases()
        route.context.has_written = True
        route.exporter.upload_to_entity(held, path, local)
        sizes[path] = local.stat().st_size

    pair.sent = send_files(pair.entity, pair.files_to_compare, held, upload)
    if sizes and not sizes.items() <= {file.name: file.size for file in held.files()}.items():
        raise TemporaryError(f"{route.destination.exporter.location} does not list the files of {held.name} as sent.")


def _final_mark(pair: Pair, held: Entity, *, was_untouched: bool) -> Mark:
    mark = final_mark(pair.entity, held, pair.difference, was_untouched=was_untouched)
    return remembering(mark, pair.sent.hashes)._replace(files=listing_digest(pair.files or []))


def _report(route: Route, pair: Pair, result: EntityResult) -> None:
    if refusal := _refusal(route, pair):
        fail(route, pair, f"{result.destination} {refusal}", result)
        return
    is_dry_run = route.context.options.dry_run
    result.outcomes[_outcome(route, pair)] += 1
    result.bytes += sum(file.size for file in pair.files_to_compare) if is_dry_run else pair.sent.bytes
    if not pair.held and pair.entity.is_linked:  # in a dry run
        route.links.add(pair.entity.id, pair.entity.id)
    note_new_id(route, pair, result)
    result.add([*pair.sent.entries, *missing_folder(pair), *losses(route, pair)])
    _mention_fields(pair, result, is_dry_run=is_dry_run)


def _refusal(route: Route, pair: Pair) -> str | None:
    """Why nothing is written, as words that follow the destination's name."""
    name = pair.entity.name
    mark = pair.held and pair.held.mark
    if pair.is_taken and mark and mark.follows == route.source:
        return f"has the copy of an earlier {name}, which is left as it is. Delete that copy, and push again."
    if pair.is_taken:
        return f"has another {name}, which is left as it is. Give one of the two another name."
    if pair.clashes:
        return (
            f"has a {name} whose {listed(pair.clashes)} is not the source's, so that {name} is left as it is. "
            "Delete that version in the source, and register it again under a number that neither store has used."
        )
    return None


def _outcome(route: Route, pair: Pair) -> str:
    entity = pair.entity
    if entity.kind == EXPERIMENTS and entity.name in route.new_projects and pair.held and pair.held.mark:
        route.new_projects.remove(entity.name)  # a run of this push has made it
        return "created"
    if route.context.options.dry_run and pair.needs_write:
        if not pair.held:
            return "created"
        return "extended" if pair.difference.send or pair.files_to_compare else "unchanged"
    if not pair.was_written:
        return "unchanged"
    before = pair.held_before
    if before is None:
        return "created"
    has_finished_a_write = before.mark is not None and before.mark.writing and not pair.difference.send
    has_changed = pair.held is not None and digest(before.values) != digest(pair.held.values)
    return "extended" if has_changed or has_finished_a_write or pair.sent.count else "unchanged"


def _mention_fields(pair: Pair, result: EntityResult, *, is_dry_run: bool) -> None:
    entity = pair.entity
    held = pair.held
    difference = pair.difference
    if pair.was_written or is_dry_run:
        result.mention("fields_masked", entity.name, difference.masked)
    result.mention("fields_edited", entity.name, difference.edited)
    if held:
        result.mention("fields_set_aside", entity.name, list(held.set_aside))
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
