"""What a store holds apart from its runs: an experiment, a logged or a registered model, a trace."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .asset import Asset
from .ledger import Entry
from .manifest import digest

EXPERIMENTS = "experiments"
"""The kind of the entities that are projects. They are written before the runs.

Such an entity has the field `name`, and its one project is the one in which its store has its runs.
"""
IN_PROJECT = "projects/"
"""Before a project's name: the field which says that an entity is in it."""


class Mark(NamedTuple):
    """What trainer-sync stores with each entity that it makes. To a plugin it is opaque: store `dumps()` whole."""

    origin: str
    source_id: str
    writing: bool = False
    written: str = ""
    """The fields and files that a push last wrote, as `Written` stores them."""
    whole: str | None = None
    """A digest of all the copy's fields, for as long as nobody else has changed any."""
    files: str | None = None
    """A digest of the source's listing of its files, when they were last compared."""
    follows: str | None = None
    """A hash of the address of the source that it came from."""
    birth: str | None = None
    """That of its original."""
    progress: dict[str, int] | None = None
    """That of the source, when the copy last followed it."""

    def dumps(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value}, separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | None) -> "Mark | None":
        """None if there is none: such an entity is somebody else's."""
        try:
            stored = json.loads(text or "")
            return cls(**{name: value for name, value in stored.items() if name in cls._fields})
        except (ValueError, TypeError, AttributeError):
            return None


class Need(NamedTuple):
    id: str
    """Of a run, or of an entity that `is_linked`."""
    field: str | None = None
    """The one that is left out if the destination lacks that. With None, the whole entity is."""


@dataclass(frozen=True, kw_only=True)
class Entity:
    """The engine compares and masks its fields, and puts the destination's ids in them, but gives them no meaning."""

    kind: str
    """As in the ledger, such as `traces`."""
    id: str
    name: str
    identity: str
    """Tells it from every other of its kind, in any store."""
    birth: str | None = None
    """Where the name is part of the identity: what a rename leaves of it, such as the time of creation."""
    fields: Mapping[str, Any]
    """JSON data, by a path such as `tags/team`. Each field follows the source, or stays as it was edited, on its own.
    A string is masked as a setting with the path's last part for a name, and anything else as a call's arguments."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON data that not every store can keep, such as times. It is handed on, and not compared."""
    projects: tuple[str, ...] = ()
    run: str | None = None
    """The id of the run that it goes with when options choose among the runs."""
    needs: Sequence[Need] = ()
    essential: Sequence[str] = ()
    """The fields that others rest on. Where somebody else has put another value in one, nothing is written."""
    births: Mapping[str, int] = field(default_factory=dict)
    """When some of the essential fields were made. A field with another birth does not replace its copy."""
    when_deleted: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """For fields whose value is a dict: the keys to change in a copy's, once the source has deleted the field."""
    progress: Mapping[str, int] = field(default_factory=dict)
    """Numbers that never shrink, such as the time of the last change. A source with a smaller one is an old backup."""
    is_linked: bool = False
    """Others may have its id in their fields. Like a run's, that id ends with 32 random hexadecimal digits."""
    rank: int = 0
    position: int = 0
    """These two give the order of its kind among the source's, and its own among its kind. An archive keeps them."""
    files: Callable[[], Sequence[Asset]] = tuple
    expects_files: bool = False
    linking_files: Sequence[str] = ()
    """The small text files that have ids in them."""
    others: Sequence[Entry] = ()
    """What it holds that no push carries. One whose `key` is a dict of fields is no loss if the copy has those."""
    set_aside: Sequence[str] = ()
    """In a shared copy: the names under which it has those of the source's values for which it has its own."""
    problem: str | None = None
    """Why it cannot be carried at all, as a clause that can follow "since"."""
    mark: Mark | None = None
    """Set if trainer-sync made it."""
    key: Any = None
    """Whatever the backend needs to find it again."""

    @property
    def origin(self) -> str:
        """The same for an entity and for all its copies."""
        return self.mark.origin if self.mark else digest([self.kind, self.identity])

    @property
    def values(self) -> dict[str, Any]:
        """All that is compared, apart from files."""
        if self.kind == EXPERIMENTS:
            return dict(self.fields)
        return {**self.fields, **{IN_PROJECT + name: True for name in self.projects}}

    def under(self, prefix: str) -> dict[str, Any]:
        """The fields whose paths begin so, by the rest of their paths."""
        return {path.removeprefix(prefix): value for path, value in self.fields.items() if path.startswith(prefix)}


class Change(NamedTuple):
    """A write to one entity."""

    entity: Entity
    """As it is to be: with the destination's ids and projects, and with the mark that it has during the write."""
    held: Entity | None
    """As `find_entities` gave it. None makes a new one, with the entity's own id if the store allows."""
    paths: frozenset[str]
    """Those of its `values` that are new or have changed. All else stays."""

    def under(self, prefix: str) -> dict[str, Any]:
        """As `Entity.under`, of what is to be written."""
        return {rest: value for rest, value in self.entity.under(prefix).items() if prefix + rest in self.paths}
