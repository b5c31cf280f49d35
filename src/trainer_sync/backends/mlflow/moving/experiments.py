"""An experiment as an entity, and its copy in a destination.

A copy that a push has made has a mark, and follows its source in name and tags. Any other experiment of that name is
shared: it keeps its name and its own values, and only gains tags.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....errors import PermanentError
from ....model import EXPERIMENTS, Change, Entity, Mark, digest
from ....model.written import Written
from ....privacy import mask_value
from ..limits import EXPERIMENT_TAG_LENGTH
from ..store import Experiment, Store
from ..tags import DESCRIPTION, MARK, carried_experiment_tags
from .forms import last_change


def _path(key: str) -> str:
    return "description" if key == DESCRIPTION else f"tags/{key}"


def _tags(fields: Mapping[str, str]) -> dict[str, str]:
    tags = {path.removeprefix("tags/"): value for path, value in fields.items() if path.startswith("tags/")}
    if "description" in fields:
        tags[DESCRIPTION] = fields["description"]
    return tags


def experiment_entity(experiment: Experiment, store: Store) -> Entity:
    tags = carried_experiment_tags(experiment.tags)
    return Entity(
        kind=EXPERIMENTS,
        id=experiment.id,
        name=experiment.name,
        # Every store has the same small ids, and old ones have no times.
        identity=digest([experiment.id, experiment.created_ms or store.address]),
        fields={"name": experiment.name} | {_path(key): value for key, value in tags.items()},
        projects=(experiment.name,),
        progress=last_change(experiment.updated_ms),
        position=int(experiment.id) if experiment.id.isdecimal() else 0,
        mark=Mark.loads(experiment.tags.get(MARK)),
        key=tags,
    )


def _spare_key(source: Entity, key: str) -> str:
    """The tag for a source's value, where a shared experiment has its own."""
    return f"trainer-sync.{source.origin[:8]}.{key}"


def _spare_name(origin: str) -> str:
    """The name that a copy has for a moment, while another takes its old one."""
    return f"trainer-sync-renaming-{origin}"


def _as_own_copy(held: Entity) -> Entity:
    """A spare name that a killed push has left counts as written by us, so the next push replaces it."""
    if held.mark and held.name == _spare_name(held.origin):
        written = Written(held.mark.written).updated({"name": held.name})
        return replace(held, mark=held.mark._replace(written=written))
    return held


def _as_shared(held: Entity, wanted: Entity) -> Entity:
    """Without another source's mark. Where the experiment has its own value, the field is the spare tag."""
    fields = dict(held.fields)
    set_aside = []
    for key, clear in _tags(wanted.fields).items():
        forms = (clear, mask_value(key.rpartition("/")[2], clear))
        if key in held.key and held.key[key] not in forms:
            del fields[_path(key)]
            if (spare := held.key.get(_spare_key(wanted, key))) in forms:
                fields[_path(key)] = spare
                set_aside.append(_spare_key(wanted, key))
    return replace(held, fields=fields, set_aside=set_aside, mark=None)


class ExperimentHolder(ABC):
    """The experiments of a destination."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @abstractmethod
    def _listed(self) -> Sequence[Experiment]:
        """Empty if the store does not exist yet, or keeps its list to itself."""

    @abstractmethod
    def _create(self, name: str, old_id: str, tags: dict[str, str]) -> str:
        """Makes the experiment and its tags in one step, and returns its id."""

    @abstractmethod
    def _set_tags(self, id: str, tags: dict[str, str]) -> None: ...

    @abstractmethod
    def _rename(self, new_names: Sequence[tuple[str, str]]) -> None:
        """Gives each id its name, in this order."""

    def can_keep_id(self, experiment: Entity) -> bool:
        return False

    def named(self, name: str) -> Experiment | None:
        if (experiment := self._store.experiment(name)) and experiment.deleted:
            raise PermanentError(
                f"The experiment '{name}' in {self._store.location} is deleted, and keeps its name. "
                "Restore it with `mlflow experiments restore`, or choose another with --project."
            )
        return experiment

    def id_of(self, name: str) -> str:
        """The experiment is made if need be."""
        experiment = self.named(name)
        return experiment.id if experiment else self._store.writer().create_experiment(name)

    def find(self, wanted: Sequence[Entity]) -> list[Entity | None]:
        active = [experiment_entity(experiment, self._store) for experiment in self._listed() if not experiment.deleted]
        by_origin = {held.origin: held for held in active}
        by_name = {held.name: held for held in active}
        copies = list[Entity | None]()
        for entity in wanted:
            held = by_origin.get(entity.origin) or by_name.get(entity.projects[0])
            if not held and (experiment := self.named(entity.projects[0])):
                held = experiment_entity(experiment, self._store)
            if held is None:
                copies.append(None)
            elif held.mark and held.origin == entity.origin:
                copies.append(_as_own_copy(held))
            else:
                copies.append(_as_shared(held, entity))
        return copies

    def put(self, changes: Sequence[Change]) -> None:
        for change in changes:
            self._put_tags(change)
        self._follow_renames([change for change in changes if "name" in change.paths])

    def mark(self, held: Entity, mark: Mark) -> None:
        self._set_tags(held.id, {MARK: mark.dumps()})

    def _put_tags(self, change: Change) -> None:
        entity = change.entity
        held = change.held
        assert entity.mark
        tags = {}
        for key, value in _tags({path: entity.fields[path] for path in change.paths}).items():
            has_own_value = held and not held.mark and key in held.key
            stored_key = _spare_key(entity, key) if has_own_value else key
            if self._store.takes_name(stored_key) and len(value) <= EXPERIMENT_TAG_LENGTH:
                tags[stored_key] = value
        mark = {MARK: entity.mark.dumps()}
        if held:
            self._set_tags(held.id, mark | tags if held.mark else tags)
        elif not self.named(entity.projects[0]):  # an archive may have two of one name, and the second shares it
            self._set_tags(self._create(entity.projects[0], entity.id, mark), tags)

    def _follow_renames(self, changes: Sequence[Change]) -> None:
        """A name that is taken is left out, unless the experiment that has it is renamed too."""
        new_names = {}
        origins = {}
        for change in changes:
            if change.held and change.held.mark:
                new_names[change.held.id] = change.entity.fields["name"]
                origins[change.held.id] = change.held.origin
        occupants = {}
        for id, name in new_names.items():
            if (occupant := self._store.experiment(name)) and occupant.id != id:  # MySQL ignores a name's case
                occupants[id] = occupant.id
        while blocked := [id for id, occupant_id in occupants.items() if occupant_id not in new_names]:
            for id in blocked:
                del new_names[id], occupants[id]
        if new_names:
            in_the_way = [(id, _spare_name(origins[id])) for id in dict.fromkeys(occupants.values())]
            self._rename([*in_the_way, *new_names.items()])
