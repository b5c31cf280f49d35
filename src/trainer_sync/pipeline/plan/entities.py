"""Which fields of an entity a push writes. Its mark remembers what we last wrote: three sides."""

from dataclasses import dataclass, field, replace
from typing import Any

from ...model import EXPERIMENTS, IN_PROJECT, Change, Entity, Mark, as_json, digest
from ...model.written import Written
from ...privacy import Kind, mask_traced, mask_value

# The mark is kept in a tag, which may have only 5,000 characters.
_MOST_REMEMBERED = 400
_BIRTH = "\0birth/"
"""Before a path, so that fields and their births can share one memory."""


@dataclass
class Difference:
    """How a source's entity differs from its copy, by the paths of their fields."""

    agreed: dict[str, Any] = field(default_factory=dict)
    send: dict[str, Any] = field(default_factory=dict)
    masked: list[str] = field(default_factory=list)
    """The source's fields that have a secret."""
    edited: list[str] = field(default_factory=list)
    """Changed in the copy alone."""
    both_changed: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)
    """A source that may be older has another value."""
    postponed: list[str] = field(default_factory=list)
    """Left for the next push."""
    dropped: list[str] = field(default_factory=list)
    """A push wrote these, and the source no longer has them. They stay."""
    is_untouched: bool = False
    """Only pushes have changed the copy."""
    may_be_older: bool = False
    """The source may be older than the one that the copy has followed, so it only adds what the copy lacks."""

    @property
    def source_only(self) -> list[str]:
        return [*self.send, *self.edited, *self.both_changed, *self.older, *self.postponed]


def _is_same(one: Any, other: Any) -> bool:
    return bool(one == other) or as_json(one) == as_json(other)  # NaN equals nothing


def _masked(path: str, value: Any) -> Any:
    if isinstance(value, str):
        return mask_value(path.rpartition("/")[2], value)
    return mask_traced(value)


def _progress(entity: Entity) -> dict[str, int]:
    """A copy remembers its original's. Its own counts apart, since it may have been made much later."""
    if not entity.mark:
        return dict(entity.progress)
    own = {f"copy {name}": number for name, number in entity.progress.items()}
    return (entity.mark.progress or {}) | own


def _may_be_older(entity: Entity, mark: Mark | None, source: str) -> bool:
    """Whether the source is another copy than the one that is followed, or has been restored from a backup."""
    if mark is None:
        return False
    if entity.mark and source not in (entity.mark.follows, mark.follows):
        return True
    reached = mark.progress or {}
    return any(number < reached.get(name, number) for name, number in _progress(entity).items())


class _Comparison:
    """Sorts the fields of an entity and of its copy into a `Difference`."""

    def __init__(self, entity: Entity, held: Entity | None, source: str, masked: dict[str, Any] | None) -> None:
        self._entity = entity
        self._masked = masked
        self._held_values = held.values if held else {}
        self._mark = mark = held.mark if held else None
        self._written = Written(mark.written if mark else None)
        self.difference = Difference(
            is_untouched=held is None or bool(mark and mark.whole == digest(self._held_values)),
            may_be_older=_may_be_older(entity, mark, source),
        )

    def add_field(self, path: str, clear: Any) -> None:
        difference = self.difference
        if self._is_held(path, clear):  # a copy that `--no-mask` has made keeps its secret
            difference.agreed[path] = clear
            return
        value = self._outgoing(path, clear)
        if self._is_held(path, value):
            difference.agreed[path] = value
        elif self._is_made_anew(path):
            difference.both_changed.append(path)
        elif difference.may_be_older and path in self._held_values:
            difference.older.append(path)
        elif difference.is_untouched:
            difference.send[path] = value
        elif self._written.has(path, value):
            difference.edited.append(path)
        elif self._may_overwrite(path):
            difference.send[path] = value
        else:
            difference.both_changed.append(path)

    def add_copy_only_field(self, path: str, when_deleted: dict[str, Any] | None) -> None:
        difference = self.difference
        # The mark has no room for every field. In an untouched copy, a push has written those too.
        was_pushed = self._written.knows(path) or (when_deleted and difference.is_untouched)
        if difference.may_be_older or not was_pushed:
            return
        difference.dropped.append(path)
        if not when_deleted:
            return
        value = self._held_values[path] | when_deleted
        if self._is_held(path, value):
            difference.agreed[path] = value
        elif difference.is_untouched or self._may_overwrite(path):
            difference.send[path] = value
        else:
            difference.both_changed.append(path)

    def _is_held(self, path: str, value: Any) -> bool:
        return path in self._held_values and _is_same(value, self._held_values[path])

    def _outgoing(self, path: str, clear: Any) -> Any:
        if self._masked is None:
            return clear
        if path not in self._masked:
            self._masked[path] = _masked(path, clear)
        value = self._masked[path]
        if value is not clear and not _is_same(value, clear):
            self.difference.masked.append(path)
        return value

    def _is_made_anew(self, path: str) -> bool:
        """Whether the path now stands for another thing, as when a restored registry gives a number again."""
        if path not in self._entity.births or not self._written.knows(_BIRTH + path):
            return False
        return not self._written.has(_BIRTH + path, self._entity.births[path])

    def _may_overwrite(self, path: str) -> bool:
        """Whether the copy's field is as we left it, so that nobody's edit is lost."""
        if self._written.knows(path):
            return path in self._held_values and self._written.has(path, self._held_values[path])
        if path not in self._held_values:
            return True
        # A write that was killed may have left a store's default.
        return bool(self._mark and self._mark.writing and path not in self._entity.essential)


def compare(entity: Entity, held: Entity | None, source: str, masked: dict[str, Any] | None) -> Difference:
    """`source` is as in `Mark.follows`. `masked` caches the masked fields for next time. With None, none is masked."""
    comparison = _Comparison(entity, held, source, masked)
    values = entity.values
    for path, value in values.items():
        comparison.add_field(path, value)
    if held:
        for path in held.values:
            if path not in values:
                comparison.add_copy_only_field(path, held.when_deleted.get(path))
    return comparison.difference


def new_mark(entity: Entity, source: str) -> Mark:
    birth = entity.mark.birth if entity.mark else entity.birth
    return Mark(entity.origin, entity.id, writing=True, follows=source, birth=birth)


def change(entity: Entity, held: Entity | None, difference: Difference, source: str, *, masks: bool) -> Change:
    """The write that brings the copy what `difference` is to send."""
    values = (held.values if held else {}) | difference.send
    mark = held.mark if held and held.mark else new_mark(entity, source)
    if not difference.may_be_older:
        mark = mark._replace(follows=source, progress=_progress(entity) or None)
    # Or a push after a kill would take them for what this write has left unfinished.
    mark = remembering(mark, dict.fromkeys(difference.both_changed, "\0somebody else's"))
    projects = tuple(path.removeprefix(IN_PROJECT) for path in values if path.startswith(IN_PROJECT))
    goal = replace(
        entity,
        fields={path: value for path, value in values.items() if not path.startswith(IN_PROJECT)},
        projects=entity.projects if entity.kind == EXPERIMENTS else projects,
        details=mask_value("", dict(entity.details), Kind.DATA) if masks else entity.details,
        mark=mark._replace(writing=True),
    )
    return Change(goal, held, frozenset(difference.send))


def remembering(mark: Mark, values: dict[str, Any]) -> Mark:
    """The mark, with these values among the written ones. Where room runs out, the first ones get it."""
    written = Written(mark.written)
    new = [path for path in values if not written.knows(path)]
    room = max(_MOST_REMEMBERED - len(written), 0)
    left_out = set(new[room:])
    fitting = {path: value for path, value in values.items() if path not in left_out}
    return mark._replace(written=written.updated(fitting))


def up_to_date(mark: Mark, entity: Entity, difference: Difference) -> Mark:
    """The mark, with what the source and the copy now agree on, and with how far the source has got."""
    mark = remembering(mark, difference.agreed)
    if difference.may_be_older:
        return mark
    births = {_BIRTH + path: birth for path, birth in entity.births.items() if path in difference.agreed}
    if births:
        mark = remembering(mark, births)
    return mark._replace(progress=_progress(entity) or None)


def final_mark(entity: Entity, held: Entity, difference: Difference, *, was_untouched: bool) -> Mark:
    """The mark that ends a write. `held` and `difference` are as read back after that write."""
    assert held.mark
    values = held.values
    is_all_ours = was_untouched or (not difference.source_only and values.keys() == difference.agreed.keys())
    whole = digest(values) if is_all_ours else None
    return up_to_date(held.mark, entity, difference)._replace(writing=False, whole=whole)
