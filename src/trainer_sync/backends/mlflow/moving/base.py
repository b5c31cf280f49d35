"""What each kind of store implements: a `Reader` of its entities, and a `Holder` that writes them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from ....errors import PermanentError
from ....model import EXPERIMENTS, Change, Entity, Mark
from ..extras import EVALUATION_DATASETS, LOGGED_MODELS, PROMPTS, REGISTERED_MODELS, TRACES
from ..store import Artifacts, Experiment, Store
from . import records
from .experiments import ExperimentHolder
from .forms import HAS_NAMESAKE

RUN_DEPTH = 4
MODEL_DEPTH = 5
"""For `Reader.files_at`. A trace's files lie as deep as a logged model's."""
KINDS = (EXPERIMENTS, LOGGED_MODELS, REGISTERED_MODELS, PROMPTS, TRACES, EVALUATION_DATASETS)
"""Each after those that it needs."""


class Reader(ABC):
    """Reads a store's entities, without deleted ones. A store that is too old for a kind has none of that kind."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._names: dict[str, str | None] = {}

    def project_named(self, experiment_id: object) -> str | None:
        """None for an experiment that is deleted, or of another workspace."""
        if str(experiment_id) not in self._names:
            self._names[str(experiment_id)] = None
            self._names |= {
                experiment.id: None if experiment.deleted else experiment.name
                for experiment in self._store.experiments()
            }
        return self._names[str(experiment_id)]

    @abstractmethod
    def kinds(self) -> Sequence[str]:
        """The kinds of entity that this reader gives whole."""

    @abstractmethod
    def models(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> list[Entity]:
        """The experiments' logged models, each with its links to these runs, at least."""

    @abstractmethod
    def registry(self, name: str | None = None) -> list[Entity]:
        """The registered models and the prompts, or the one of this name."""

    @abstractmethod
    def traces(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> Iterable[Entity]:
        """The experiments' traces, each with its links to these runs, at least."""

    @abstractmethod
    def datasets(self, origins: Collection[str] | None = None) -> Iterable[Entity]:
        """The evaluation datasets, or those of these origins."""

    @abstractmethod
    def files_at(self, location: str, depth: int) -> Artifacts:
        """`depth` counts the parts of the path from `mlruns` on, by which the files of a moved store are found."""

    def version_location(self, registered: Entity, number: int) -> str:
        """Where a version's files lie, also if their run or logged model is deleted."""
        return str(registered.key.locations[number])


class Holder(ABC):
    """Finds and writes entities in a destination, as `HoldsEntities` describes."""

    def __init__(self, store: Store, reader: Reader, experiments: ExperimentHolder) -> None:
        self._store = store
        self._reader = reader
        self.experiments = experiments

    @abstractmethod
    def holds(self, kind: str) -> bool: ...

    @abstractmethod
    def _find_traces(self, wanted: Sequence[Entity]) -> Iterable[Entity]: ...

    @abstractmethod
    def _marks(self, kind: str, experiment_ids: Sequence[str]) -> Iterable[tuple[str, str | None]]:
        """The name and the mark's tag of each entity that has one, and of every dataset. Not for logged models."""

    @abstractmethod
    def _put(self, kind: str, changes: Sequence[Change]) -> None: ...

    @abstractmethod
    def _mark(self, marks: Sequence[tuple[Entity, Mark]]) -> None: ...

    def _experiment_ids(self, changes: Sequence[Change]) -> dict[str, str]:
        """The experiment ids of the changes' projects, which are made if need be."""
        names = dict.fromkeys(name for change in changes for name in change.entity.projects)
        return {name: self.experiments.id_of(name) for name in names}

    def find(self, wanted: Sequence[Entity]) -> list[Entity | None]:
        kind = wanted[0].kind
        if kind == EXPERIMENTS:
            return self.experiments.find(wanted)
        if kind in (REGISTERED_MODELS, PROMPTS):
            return self._find_registered(wanted)
        if kind == TRACES:
            by_id = {held.id: held for held in self._find_traces(wanted)}
            return [by_id.get(entity.id) for entity in wanted]
        if kind == EVALUATION_DATASETS:
            return self._find_datasets(wanted)
        by_origin = {held.origin: held for held in self._find_models(wanted)}
        return [by_origin.get(entity.origin) for entity in wanted]

    def _find_datasets(self, wanted: Sequence[Entity]) -> list[Entity | None]:
        copies = {held.origin: held for held in self._reader.datasets({entity.origin for entity in wanted})}
        return [
            records.under_paths_of(entity, copies[entity.origin]) if entity.origin in copies else self._namesake(entity)
            for entity in wanted
        ]

    def _namesake(self, dataset: Entity) -> Entity | None:
        """MLflow lets two datasets have one name, but `get_dataset(name=...)` then fails for both."""
        for name, text in self._marks(EVALUATION_DATASETS, ()):
            mark = Mark.loads(text)
            if name == dataset.name and not (mark and dataset.details.get(HAS_NAMESAKE)):
                return Entity(kind=EVALUATION_DATASETS, id=name, name=name, identity=name, fields={}, mark=mark)
        return None

    def marks(self, kind: str, projects: Collection[str]) -> Iterator[tuple[str, Mark]]:
        experiments = []
        if kind in (LOGGED_MODELS, TRACES):
            experiments = [
                experiment
                for experiment in map(self._store.experiment, projects)
                if experiment and not experiment.deleted
            ]
        if kind == LOGGED_MODELS:
            yield from ((model.name, model.mark) for model in self._reader.models(experiments, ()) if model.mark)
            return
        for name, text in self._marks(kind, [experiment.id for experiment in experiments]):
            if mark := Mark.loads(text):
                yield name, mark

    def _registered(self, name: str) -> Entity | None:
        return next(iter(self._reader.registry(name)), None)

    def _find_registered(self, wanted: Sequence[Entity]) -> list[Entity | None]:
        """By name, or else by origin, since either side may have been renamed."""
        copies = list[Entity | None]()
        names_by_origin = None
        for entity in wanted:
            held = self._registered(entity.name)
            if held is None or held.origin != entity.origin:
                if names_by_origin is None:
                    names_by_origin = {mark.origin: name for name, mark in self.marks(entity.kind, ())}
                if entity.origin in names_by_origin:
                    held = self._registered(names_by_origin[entity.origin])
            copies.append(held)
        return copies

    def _refuse_taken_name(self, change: Change) -> None:
        if change.held and "name" in change.paths:
            name = change.entity.fields["name"]
            other = self._registered(name)
            if other and other.name != change.held.name:  # MySQL finds it under its new case too
                raise PermanentError(
                    f"Its copy {change.held.name} cannot follow the rename, since {self._store.location} has another "
                    f"{name}. Rename one of the two."
                )

    def _find_models(self, wanted: Sequence[Entity]) -> Iterable[Entity]:
        for name in dict.fromkeys(entity.projects[0] for entity in wanted):
            run_ids = set[str]()
            for model in wanted:
                if model.projects[0] == name:
                    run_ids.update(model.under("inputs/"), model.under("outputs/"))
            if experiment := self.experiments.named(name):
                yield from self._reader.models([experiment], run_ids)

    def _without_others_prompts(self, changes: Sequence[Change]) -> list[Change]:
        """A trace names its prompt. Where that name is another team's, a link would put the trace in their lineage."""
        links = {path for change in changes for path in change.paths if path.startswith("prompts/")}
        names = {link: link.removeprefix("prompts/").rpartition("/")[0] for link in links}
        prompts = {name: self._registered(name) for name in set(names.values())}
        taken = {name for name, prompt in prompts.items() if prompt and not prompt.mark}
        wrong = {link for link in links if names[link] in taken}
        return [change._replace(paths=change.paths - wrong) for change in changes]

    def put(self, changes: Sequence[Change]) -> None:
        kind = changes[0].entity.kind
        if kind == EXPERIMENTS:
            self.experiments.put(changes)
            return
        if kind in (REGISTERED_MODELS, PROMPTS):
            for change in changes:
                self._refuse_taken_name(change)
        if kind == TRACES:
            changes = self._without_others_prompts(changes)
        self._put(kind, changes)

    def mark(self, marks: Sequence[tuple[Entity, Mark]]) -> None:
        if marks and marks[0][0].kind == EXPERIMENTS:
            for held, mark in marks:
                self.experiments.mark(held, mark)
        elif marks:
            self._mark(marks)

    def upload(self, held: Entity, path: str, local: Path) -> None:
        held.key().upload(path, local)
