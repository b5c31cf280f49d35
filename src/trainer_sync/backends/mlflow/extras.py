"""What a store keeps beside a run's params, tags and points: datasets, logged models, traces and the registry.

This is a short, read-only view, for a run's assets and for the ledger. `moving/` copies such things in full, and the
engine calls them entities there.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ...model import Entry

if TYPE_CHECKING:
    from .store import Artifacts

SOURCE_RUN = "mlflow.sourceRun"
"""In a trace's metadata."""
IS_PROMPT = "mlflow.prompt.is_prompt"
"""A prompt is a registered model with this tag."""
LOGGED_MODELS = "logged models"
REGISTERED_MODELS = "registered models"
PROMPTS = "prompts"
TRACES = "traces"
DATASET_LINKS = "dataset links"
EVALUATION_DATASETS = "evaluation datasets"
NO_PLACE = "only another MLflow's database or server, or an archive, takes them"


class Dataset(NamedTuple):
    name: str
    digest: str
    source_type: str
    source: str
    schema: str | None
    profile: str | None
    tags: dict[str, str]
    """The tags of the dataset's use in one run."""

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any], tags: dict[str, str]) -> "Dataset":
        """`fields` has the names of MLflow's API. An empty schema or profile is none."""
        return cls(
            name=fields.get("name", ""),
            digest=fields.get("digest", ""),
            source_type=fields.get("source_type", ""),
            source=fields.get("source", ""),
            schema=fields.get("schema") or None,
            profile=fields.get("profile") or None,
            tags=tags,
        )


class Model(NamedTuple):
    """From MLflow 3 on, a logged model has its files apart from its run's."""

    id: str
    name: str
    run_id: str
    experiment_id: str
    location: str
    type: str | None
    is_ready: bool
    params: dict[str, str]
    tags: dict[str, str]

    @property
    def entry(self) -> Entry:
        return Entry(LOGGED_MODELS, f"{self.name} ({self.id})", NO_PLACE, key=self.id)


class Version(NamedTuple):
    """A version of a registered model."""

    name: str
    number: str
    run_id: str
    source: str

    def is_from(self, run_id: str) -> bool:
        """A version that was registered by a path, such as `runs:/ID/model`, need not name its run otherwise."""
        return run_id == self.run_id or run_id in self.source

    @property
    def entry(self) -> Entry:
        return Entry(REGISTERED_MODELS, f"{self.name}, version {self.number}", NO_PLACE)


class Extras(Protocol):
    """Lists what lies beside runs, without deleted things. A store that is too old for a kind has none of it."""

    def datasets(self, run_id: str) -> list[Dataset]: ...
    def models(self, experiment_id: str) -> list[Model]: ...
    def model_files(self, model: Model) -> "Artifacts": ...
    def experiment_tags(self, experiment_id: str) -> Mapping[str, str]: ...
    def versions(self) -> list[Version]: ...

    def registered_names(self) -> dict[str, str]:
        """For each name in the registry, `REGISTERED_MODELS` or `PROMPTS`."""

    def traces(self, experiment_id: str) -> Counter[str]:
        """The number of traces by run id. The key is "" for traces of no run."""

    def system_metrics(self, run_id: str) -> Mapping[str, tuple[int, str]]:
        """For each `system/*`, about how many samples it has, and something that changes with them."""
