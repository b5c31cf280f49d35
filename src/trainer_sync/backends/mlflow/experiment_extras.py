"""Shares out among the runs what a store keeps apart from them: logged models, traces and registered versions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...model import Entry
from .extras import LOGGED_MODELS, NO_PLACE, PROMPTS, REGISTERED_MODELS, TRACES, Extras, Model, Version
from .ledger import not_listed
from .store import Experiment


class RunExtras(NamedTuple):
    models: list[Model]
    versions: list[Version]
    traces: int

    @property
    def counts(self) -> Counter[str]:
        return Counter({LOGGED_MODELS: len(self.models), REGISTERED_MODELS: len(self.versions), TRACES: self.traces})

    def entries(self) -> list[Entry]:
        entries = [model.entry for model in self.models] + [version.entry for version in self.versions]
        if self.traces:
            entries.append(Entry(TRACES, "its traces", NO_PLACE, self.traces))
        return entries


class ExperimentExtras:
    """A push of curves should not fail for these, so a listing that fails becomes an entry."""

    def __init__(self, extras: Extras, experiments: Sequence[Experiment]) -> None:
        self._extras = extras
        self._untaken: list[Entry] = []
        self._models = defaultdict[str, list[Model]](list)
        self._versions = defaultdict[str, list[Version]](list)
        self._traces = Counter[str]()
        for experiment in experiments:
            self._include(experiment)
        try:
            for version in extras.versions():
                self._versions[version.run_id].append(version)
        except Exception as error:
            self._untaken.append(not_listed(REGISTERED_MODELS, "the registry's versions", error))
        self._names_with_versions = {version.name for versions in self._versions.values() for version in versions}

    def _include(self, experiment: Experiment) -> None:
        name = f"those of the experiment {experiment.name}"
        try:
            for model in self._extras.models(experiment.id):
                self._models[model.run_id].append(model)
        except Exception as error:
            self._untaken.append(not_listed(LOGGED_MODELS, name, error))
        try:
            self._traces += self._extras.traces(experiment.id)
        except Exception as error:
            self._untaken.append(not_listed(TRACES, name, error))

    def take(self, run_id: str) -> RunExtras:
        return RunExtras(self._models.pop(run_id, []), self._versions.pop(run_id, []), self._traces.pop(run_id, 0))

    def leave(self, run_id: str) -> None:
        """Records that a run of the experiments is not read.

        Its versions then count even without the whole registry.
        """
        self._untaken += [version.entry for version in self._versions.pop(run_id, [])]

    def of_no_run(self) -> Iterator[Entry]:
        """What the experiments have, and no run has taken."""
        yield from self._untaken
        for models in self._models.values():
            yield from (model.entry for model in models)
        if self._traces:
            yield Entry(TRACES, "traces of no run", NO_PLACE, self._traces.total())

    def rest_of_registry(self) -> Iterator[Entry]:
        """The registry is the store's, and not an experiment's."""
        kinds: dict[str, str] = {}
        try:
            kinds = self._extras.registered_names()
        except Exception as error:
            yield not_listed(REGISTERED_MODELS, "the registry", error)
            yield not_listed(PROMPTS, "the registry", error)
        for versions in self._versions.values():
            yield from (version.entry for version in versions if kinds.get(version.name) != PROMPTS)
        for name, kind in kinds.items():
            if kind == PROMPTS or name not in self._names_with_versions:
                yield Entry(kind, name, NO_PLACE)
