"""Verifies a chunk of entities against their copies."""

from ....errors import PermanentError, explain
from ....model import Entry, Fate, listed
from ....model.ledger import DIFFERENT, MISSING
from ...apply.entity_files import files_minus
from ...report.entities import EntityResult
from ...report.verdicts import is_failure
from .pairs import Pair, Route, look_up, losses, missing_folder, note_new_id


def verify_chunk(route: Route, chunk: list[Pair], result: EntityResult) -> None:
    look_up(route, chunk)
    carried = frozenset({result.kind, "files"})
    # All are compared before any is reported, since a fault has the chunk tried again.
    compared = [(pair, _entries(pair)) for pair in chunk if not pair.whole]
    for pair, entries in compared:
        fails = any(is_failure(entry, route.context.options, carried) for entry in entries)
        if pair.held:
            result.outcomes["different" if fails else "identical"] += 1
        else:
            result.outcomes["missing" if fails else "skipped"] += 1
        note_new_id(route, pair, result)
        result.add(entries + losses(route, pair))


def _entries(pair: Pair) -> list[Entry]:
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
    others = [entry for entry in files if entry.kind != entity.kind] + missing_folder(pair)
    differing = list(difference.source_only)
    for entry in files:
        if entry.kind == entity.kind and not entry.is_copied:
            differing.append(entry.name.removeprefix(f"{entity.name}: "))
    if differing:
        return [Entry(entity.kind, f"{entity.name} ({listed(differing, 3)})", DIFFERENT), *others]
    is_masked = bool(difference.masked) or any(entry.fate is Fate.MASKED for entry in files)
    return [Entry(entity.kind, entity.name, fate=Fate.MASKED if is_masked else Fate.COPIED), *others]
