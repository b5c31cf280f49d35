"""Which fields of an entity a push writes. Its mark remembers what we last wrote: three sides."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...model import IN_PROJECT, Change, Entity, Mark, as_json, digest
from ...model.written import Written
from ...privacy import Kind, mask_traced, mask_value

# The mark is kept in a tag, which may have only 5,000 characters.
_MOST_REMEMBERED = 400


@dataclass
class Difference:
    """A source's entity beside its copy."""

    agreed: dict[str, Any] = field(default_factory=dict)
    send: dict[str, Any] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)
    """Of those two, the fields that had a secret."""
    edited: list[str] = field(default_factory=list)
    """Changed in the copy alone."""
    both_changed: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)
    """A snapshot has another value."""
    dropped: list[str] = field(default_factory=list)
    """We wrote them, and the source no longer has them. They stay."""
    is_untouched: bool = False
    """Nobody but us has changed the copy."""

    @property
    def source_only(self) -> list[str]:
        return [*self.send, *self.edited, *self.both_changed, *self.older]


def _is_same(one: Any, other: Any) -> bool:
    return bool(one == other) or as_json(one) == as_json(other)  # NaN equals nothing


def _masked(path: str, value: Any) -> Any:
    if isinstance(value, str):
        return mask_value(path.rpartition("/")[2], value)
    return mask_traced(value)


def _masked_once(path: str, value: Any, cache: dict[str, Any]) -> Any:
    if path not in cache:
        cache[path] = _masked(path, value)
    return cache[path]


def is_snapshot(entity: Entity, held: Entity | None, source: str) -> bool:
    """A backup may be older than the source that the copy follows, so it only adds what the copy lacks."""
    if not (entity.mark and held and held.mark):
        return False
    return source not in (entity.mark.follows, held.mark.follows)


def compare(entity: Entity, held: Entity | None, source: str, masked: dict[str, Any] | None) -> Difference:
    """`masked` is filled with the fields that had to be searched for secrets, for next time. With None, none is."""
    ours = entity.values
    theirs = held.values if held else {}
    mark = held.mark if held else None
    written = Written(mark.written if mark else None)
    difference = Difference(is_untouched=held is None or bool(mark and mark.whole == digest(theirs)))
    for path, clear in ours.items():
        # A copy that `--no-mask` has made keeps its secret.
        is_held = path in theirs and _is_same(clear, theirs[path])
        value = clear if is_held or masked is None else _masked_once(path, clear, masked)
        if value is not clear and not _is_same(value, clear):
            difference.masked.append(path)
        if is_held or (path in theirs and _is_same(value, theirs[path])):
            difference.agreed[path] = value
        elif path in theirs and is_snapshot(entity, held, source):
            difference.older.append(path)
        elif difference.is_untouched:
            difference.send[path] = value
        elif written.has(path, value):
            difference.edited.append(path)
        elif _may_overwrite(path, entity, theirs, mark, written):
            difference.send[path] = value
        else:
            difference.both_changed.append(path)
    difference.dropped = [path for path in theirs if path not in ours and written.knows(path)]
    return difference


def _may_overwrite(path: str, entity: Entity, theirs: Mapping[str, Any], mark: Mark | None, written: Written) -> bool:
    """Whether the copy's field is as we left it, so that nobody's edit is lost."""
    if written.knows(path):
        return path in theirs and written.has(path, theirs[path])
    if path not in theirs:
        return True
    # A write that was killed may have left a store's default.
    return bool(mark and mark.writing and path not in entity.essential)


def change(entity: Entity, held: Entity | None, difference: Difference, source: str, *, masks: bool) -> Change:
    """`source` is as in `Mark.follows`."""
    values = {**(held.values if held else {}), **difference.send}
    birth = entity.mark.birth if entity.mark else entity.birth
    mark = (held and held.mark) or Mark(entity.origin, entity.id, follows=source, birth=birth)
    if not is_snapshot(entity, held, source):
        mark = mark._replace(follows=source)
    # Or a push after a kill would take them for what this write has left unfinished.
    mark = remembering(mark, dict.fromkeys(difference.both_changed, "\0somebody else's"))
    goal = replace(
        entity,
        fields={path: value for path, value in values.items() if not path.startswith(IN_PROJECT)},
        projects=tuple(path.removeprefix(IN_PROJECT) for path in values if path.startswith(IN_PROJECT)),
        details=mask_value("", dict(entity.details), Kind.DATA) if masks else entity.details,
        mark=mark._replace(writing=True),
    )
    return Change(goal, held, frozenset(difference.send))


def remembering(mark: Mark, values: dict[str, Any]) -> Mark:
    """The first fields of an entity are the ones that there is always room for."""
    written = Written(mark.written)
    new = [path for path in values if not written.knows(path)]
    unfit = set(new[max(_MOST_REMEMBERED - len(written), 0) :])
    return mark._replace(written=written.updated({path: value for path, value in values.items() if path not in unfit}))


def final_mark(mark: Mark, held: Entity, difference: Difference, *, was_untouched: bool) -> Mark:
    """`held` and `difference` are as read back after the write."""
    values = held.values
    is_all_ours = was_untouched or (not difference.source_only and values.keys() == difference.agreed.keys())
    return remembering(mark, difference.agreed)._replace(writing=False, whole=digest(values) if is_all_ours else None)
