"""What a store holds besides a run's own rows: datasets, logged models, traces, the registry, and all the rest."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ...errors import brief
from ...model import CHILD_RUNS, UNKNOWN, Entry, Fate
from ...privacy import scrub

if TYPE_CHECKING:
    from .store import Artifacts, Experiment, Header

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
NOT_CARRIED = "no push carries them"
NO_PLACE = "only another MLflow's database or server, or an archive, takes them"


class Dataset(NamedTuple):
    name: str
    digest: str
    source_type: str
    source: str
    schema: str | None
    profile: str | None
    tags: dict[str, str]
    """Of its use in one run."""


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
    """Of a registered model."""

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


def child_run(run_id: str, name: str) -> Entry:
    return Entry(CHILD_RUNS, name or run_id, "it is nested under this run", key=run_id)


def model_link(model_id: str) -> Entry:
    """The run has used that model, made it, or logged a point for it."""
    return Entry(LOGGED_MODELS, f"the link to the model {model_id}", NO_PLACE, key=model_id)


def dataset_link(metric: str) -> Entry:
    return Entry(DATASET_LINKS, metric, "a copied point does not say which dataset it was measured on")


def unknown(name: str, count: int = 1) -> Entry:
    return Entry(UNKNOWN, name, "trainer-sync does not know what it holds", count)


def not_listed(kind: str, name: str, error: Exception) -> Entry:
    return Entry(kind, name, f"the listing failed: {scrub(brief(error))}", fate=Fate.NOT_CHECKED)


def not_text(kind: str, name: str, stored: bytes) -> list[Entry]:
    """The ledger's entry for a param or tag that is not UTF-8, which is read with a stand-in for each byte that is no
    text.
    """
    try:
        stored.decode()
    except UnicodeDecodeError:
        return [Entry(kind, name, "its value is damaged, or is not UTF-8")]
    return []


class Entities(Protocol):
    """A store that is too old for one of these has none. Deleted ones are left out."""

    def datasets(self, run_id: str) -> list[Dataset]: ...
    def models(self, experiment_id: str) -> list[Model]: ...
    def model_files(self, model: Model) -> "Artifacts": ...
    def experiment_tags(self, experiment_id: str) -> Mapping[str, str]: ...
    def versions(self) -> list[Version]: ...

    def registered_names(self) -> dict[str, str]:
        """For each name in the registry, `REGISTERED_MODELS` or `PROMPTS`."""

    def traces(self, experiment_id: str) -> Counter[str]:
        """How many each run has. The key for those of no run is empty."""

    def system_metrics(self, run_id: str) -> Mapping[str, tuple[int, str]]:
        """For each `system/*`, about how many samples it has, and something that changes with them."""


class Ledger(Protocol):
    """Goes through all that a store has, and lists what neither `Store` nor `Entities` gives."""

    def in_run(self, run: "Header") -> Iterable[Entry]:
        """What the run's own rows, folder or fields hold."""

    def referring_to(self, run: "Header") -> Iterable[Entry]:
        """What names the run from anywhere in the store, as it is now. Models, traces and versions are among it."""

    def in_store(
        self, experiments: Sequence["Experiment"], claimed: Collection[str], *, whole_store: bool
    ) -> Iterable[Entry]:
        """What these experiments hold apart from their runs, and with `whole_store` also what is of no experiment."""
