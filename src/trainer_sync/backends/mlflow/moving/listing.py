"""A source's entities. What is deleted does not travel, so this settles what becomes of the links to it."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from ....model import EXPERIMENTS, Entity, Entry, Need, sha256
from ..artifacts import is_remote
from ..extras import EVALUATION_DATASETS, LOGGED_MODELS, TRACES
from ..store import Experiment, NotFound, Store
from . import forms
from .base import KINDS, MODEL_DEPTH, RUN_DEPTH, Reader
from .experiments import experiment_entity


class _Registry(NamedTuple):
    entities: list[Entity]
    """The registered models and the prompts."""
    stand_ins: dict[str, Entity]
    """By id, a made-up logged model for the files of each version that no run or logged model takes along."""


class EntityListing:
    def __init__(
        self,
        store: Store,
        reader: Reader,
        experiments: Sequence[Experiment],
        run_ids: Collection[str],
        *,
        is_whole: bool,
    ) -> None:
        """`run_ids` has the runs of these experiments that are read."""
        self._store = store
        self._reader = reader
        self._experiments = experiments
        self._is_whole = is_whole
        self._runs = run_ids

    def entities(self, kind: str) -> Iterator[Entity]:
        return (replace(entity, rank=KINDS.index(kind)) for entity in self._entities(kind))

    def _entities(self, kind: str) -> Iterator[Entity]:
        if kind == EXPERIMENTS:
            yield from self._experiment_entities()
        elif kind == LOGGED_MODELS:
            yield from self._models.values()
            yield from self._registry.stand_ins.values()
        elif kind == TRACES:
            yield from map(self._without_deleted_runs, self._reader.traces(self._experiments, self._runs))
        elif kind == EVALUATION_DATASETS:
            yield from self._datasets()
        else:
            yield from (entity for entity in self._registry.entities if entity.kind == kind)

    def _experiment_entities(self) -> Iterator[Entity]:
        for experiment in sorted(self._experiments, key=lambda experiment: (len(experiment.id), experiment.id)):
            entity = experiment_entity(experiment, self._store)
            if experiment.id != "0" or entity.fields != {"name": "Default"}:  # every store has that one
                yield entity

    def _datasets(self) -> Iterator[Entity]:
        datasets = list(map(self._in_scope, self._reader.datasets()))
        names = Counter(dataset.name for dataset in datasets)
        for dataset in datasets:
            if self._is_whole or dataset.projects:
                yield replace(dataset, details={**dataset.details, forms.HAS_NAMESAKE: names[dataset.name] > 1})

    def _in_scope(self, entity: Entity) -> Entity:
        names = {experiment.name for experiment in self._experiments}
        return replace(entity, projects=tuple(name for name in entity.projects if name in names))

    def _is_gone(self, run_id: str) -> bool:
        if run_id in self._runs:
            return False
        if self._is_whole:
            return True
        try:
            return self._store.header(run_id).deleted
        except NotFound:
            return True

    def _without_deleted_runs(self, entity: Entity) -> Entity:
        gone = [need for need in entity.needs if self._is_gone(need.id)]
        if not gone:
            return entity
        paths = {need.field for need in gone if need.field}
        points = {path: entity.fields[path] for path in paths if path.startswith("points/")}
        count = sum(map(len, points.values()))
        others = list(entity.others)
        if count:
            others.append(Entry("model metrics", entity.name, "a deleted run has logged them", count, key=points))
        return replace(
            entity,
            fields={path: value for path, value in entity.fields.items() if path not in paths},
            needs=[need for need in entity.needs if need not in gone],
            others=others,
        )

    @cached_property
    def _models(self) -> dict[str, Entity]:
        """The oldest first, since `runs:/RUN/NAME` is the newest of that name."""
        models = sorted(self._reader.models(self._experiments, self._runs), key=lambda model: model.position)
        return {model.id: self._without_deleted_runs(model) for model in models}

    @cached_property
    def _registry(self) -> _Registry:
        entities = []
        stand_ins = dict[str, Entity]()
        for entity in map(self._in_scope, self._reader.registry()):
            if self._is_whole or entity.projects or self._has_chosen_version(entity):
                entities.append(self._with_owners(entity, stand_ins))
        return _Registry(entities, stand_ins)

    def _has_chosen_version(self, entity: Entity) -> bool:
        """Whether a version names one of the listed runs or logged models."""
        for value in entity.under("versions/").values():
            id = value.get("owner") if isinstance(value, dict) else value
            if id in self._runs or id in self._models:
                return True
        return False

    def _with_owners(self, entity: Entity, stand_ins: dict[str, Entity]) -> Entity:
        """The entity, needing the run or logged model that has the files of each version. Adds to `stand_ins`."""
        fields = dict(entity.fields)
        needs = []
        for number in forms.version_numbers(entity):
            content = fields[f"versions/{number}"]
            if self._needs_stand_in(content):
                stand_in, path = self._stand_in(entity, number)
                stand_ins.setdefault(stand_in.id, stand_in)
                content = {"owner": stand_in.id, "path": path}
                fields[f"versions/{number}"] = content
            if "owner" in content:
                needs.append(Need(content["owner"]))
        return replace(entity, fields=fields, needs=needs)

    def _needs_stand_in(self, content: Mapping[str, str]) -> bool:
        """A version outlives its run and its logged model. Files of neither that lie in a bucket stay there."""
        if "uri" in content:
            return not is_remote(content["uri"]) or content["uri"].startswith("mlflow-artifacts:")
        owner = content.get("owner")
        if owner is None or owner in self._models:
            return False
        return self._is_whole if owner.startswith("m-") else self._is_gone(owner)

    def _stand_in(self, entity: Entity, number: int) -> tuple[Entity, str]:
        """A logged model with the version's files, and their path in that model."""
        location = self._reader.version_location(entity, number)
        owner, root, path = forms.owner_of(location) or forms.Owner("", location, "")
        model_id = owner
        depth = MODEL_DEPTH
        if not owner.startswith("m-"):
            root = root or self._location_of_run(owner)
            model_id = f"m-{sha256(f'{owner or location}/{path}'.encode())[:32]}"
            if path:
                depth += path.count("/")
                root = root and f"{root}/{path}"
                path = ""
            else:
                depth = RUN_DEPTH
        run_id = entity.fields.get(f"versions/{number}/run_id")
        # MLflow refuses these characters in the name of a logged model.
        name = f"{entity.name}-version-{number}".translate(str.maketrans("/:.%\"'", "______"))
        stand_in = Entity(
            kind=LOGGED_MODELS,
            id=model_id,
            name=f"{name} ({model_id})",
            identity=model_id,
            fields={"status": "READY"} | ({"run": run_id} if run_id else {}),
            details={"name": name},
            projects=(self._project_at(root),),
            needs=[Need(run_id)] if run_id and run_id in self._runs else (),
            is_linked=True,
            files=partial(forms.files_in, partial(self._reader.files_at, root, depth)) if root else tuple,
            expects_files=True,
        )
        return stand_in, path

    def _location_of_run(self, run_id: str) -> str:
        try:
            return self._store.header(run_id).artifact_uri
        except NotFound:
            return ""

    def _project_at(self, location: str) -> str:
        """MLflow names an experiment's folder by its id."""
        names = {experiment.id: experiment.name for experiment in self._experiments}
        projects = (names[part] for part in reversed(location.split("/")) if part in names)
        return next(projects, "Default")
