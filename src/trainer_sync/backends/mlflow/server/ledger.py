"""`Ledger` for a server. It cannot be asked what kinds of thing it has, so it is asked for each that its API lists."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from ....errors import PermanentError, TemporaryError
from ....model import CHILD_RUNS, Entry, Fate
from ..extras import LOGGED_MODELS, REGISTERED_MODELS, SOURCE_RUN, TRACES
from ..ledger import NOT_CARRIED, child_run, dataset_link, model_link, not_listed, unknown
from ..store import Experiment, Header
from ..tags import PARENT
from .extras import model_from, version_from
from .http import Refused, Unsupported
from .rest import V3, Api, header_from, unknown_paths


class _Listing(NamedTuple):
    """How to ask for one kind of thing."""

    kind: str
    method: str
    endpoint: str
    field: str


# For each part of a run's JSON, the fields that are carried, are listed below, or only say where the run is kept.
_FIELDS = {
    "": "info data inputs outputs",
    "info": "run_id run_uuid run_name experiment_id user_id status start_time end_time artifact_uri lifecycle_stage",
    "data": "metrics params tags",
    "data.metrics": "key value timestamp step run_id model_id dataset_name dataset_digest",
    "data.params": "key value",
    "data.tags": "key value",
    "inputs": "dataset_inputs model_inputs",
    "inputs.dataset_inputs": "dataset tags",
    "inputs.dataset_inputs.dataset": "name digest source_type source schema profile",
    "inputs.dataset_inputs.tags": "key value",
    "outputs": "model_outputs",
}
# Label schemas are missing on purpose: a server that is asked for them writes one into the experiment.
_OF_AN_EXPERIMENT = (
    _Listing("scorers", "GET", f"{V3}scorers/list", "scorers"),
    _Listing("issues", "POST", f"{V3}issues/search", "issues"),
    _Listing("review queues", "GET", f"{V3}review-queues/list", "review_queues"),
    _Listing("jobs", "POST", f"{V3}prompt-optimization/jobs/search", "jobs"),
)
_EVALUATION_DATASETS = _Listing("evaluation datasets", "POST", f"{V3}datasets/search", "datasets")
_WEBHOOKS = _Listing("webhooks", "GET", "webhooks", "webhooks")
_OF_THE_STORE = (
    _EVALUATION_DATASETS,
    _Listing("secrets", "GET", f"{V3}gateway/secrets/list", "secrets"),
    _Listing("gateway endpoints", "GET", f"{V3}gateway/endpoints/list", "endpoints"),
    _Listing("gateway models", "GET", f"{V3}gateway/model-definitions/list", "model_definitions"),
    _Listing("guardrails", "GET", f"{V3}gateway/guardrails/list", "guardrails"),
    _Listing("budgets", "GET", f"{V3}gateway/budgets/list", "budget_policies"),
    _Listing("mcp servers", "GET", f"{V3}mcp-servers", "mcp_servers"),
    _Listing("skills", "GET", f"{V3}skills", "skills"),
)
ASKED_FOR = ", ".join(
    ["experiments, runs and their files, logged models, traces, registered models, prompts"]
    + [listing.kind for listing in (*_OF_AN_EXPERIMENT, *_OF_THE_STORE, _WEBHOOKS)]
)
_EXPERIMENTS_A_SEARCH = 100
_MOST_COUNTED = 5000


class ServerLedger:
    def __init__(self, api: Api, experiments: Callable[[], list[Experiment]]) -> None:
        self._api = api
        self._experiments = experiments

    def in_run(self, run: Header) -> Iterator[Entry]:
        reply = self._api.run(run.id)
        for path in dict.fromkeys(unknown_paths(reply, _FIELDS)):
            yield unknown(f"the field {path}")
        points = (reply.get("data") or {}).get("metrics") or []
        links = [*points, *(reply.get("inputs") or {}).get("model_inputs", ())]
        links += (reply.get("outputs") or {}).get("model_outputs", ())
        yield from (model_link(link["model_id"]) for link in links if link.get("model_id"))
        yield from (dataset_link(point["key"]) for point in points if point.get("dataset_name"))

    def referring_to(self, run: Header) -> Iterator[Entry]:
        ids = [run.experiment_id]
        try:
            ids = [experiment.id for experiment in self._experiments() if not experiment.deleted]
        except PermanentError as error:
            yield not_listed(CHILD_RUNS, "those in other experiments", error)
        searches = [(REGISTERED_MODELS, partial(self._versions, run.id))]
        for start in range(0, len(ids), _EXPERIMENTS_A_SEARCH):
            chunk = ids[start : start + _EXPERIMENTS_A_SEARCH]
            for kind, search in ((CHILD_RUNS, self._children), (LOGGED_MODELS, self._models), (TRACES, self._traces)):
                searches.append((kind, partial(search, run.id, chunk)))
        for kind, ask in searches:
            try:
                yield from ask()
            except PermanentError as error:  # a fault that may pass has the removal tried again
                yield not_listed(kind, "those of this run", error)

    def _filtered(self, ask: Callable[..., Iterable[dict[str, Any]]], condition: str) -> list[dict[str, Any]]:
        """At least what meets the condition. Some services refuse one, and others ignore it."""
        try:
            return list(ask(filter=condition))
        except Unsupported:
            raise
        except Refused:
            return list(ask())

    def _children(self, run_id: str, experiment_ids: list[str]) -> Iterator[Entry]:
        query = {"experiment_ids": experiment_ids, "max_results": self._api.service.runs_a_page}
        search = partial(self._api.pages, "POST", "runs/search", "runs", **query)
        for child in map(header_from, self._filtered(search, f"tags.`{PARENT}` LIKE '{run_id}'")):
            if child.tags.get(PARENT) == run_id and not child.deleted:
                yield child_run(child.id, child.name)

    def _models(self, run_id: str, experiment_ids: list[str]) -> Iterator[Entry]:
        search = partial(self._api.optional, "POST", "logged-models/search", "models", experiment_ids=experiment_ids)
        for model in map(model_from, self._filtered(search, f"source_run_id = '{run_id}'")):
            if model.run_id == run_id:
                yield model.entry

    def _traces(self, run_id: str, experiment_ids: list[str]) -> Iterator[Entry]:
        # This also finds a trace that was linked to the run later, which nothing in the trace shows.
        query = {"experiment_ids": experiment_ids, "filter": f"request_metadata.`{SOURCE_RUN}` = '{run_id}'"}
        if count := self._count("GET", "traces", "traces", max_results=500, **query):
            yield Entry(TRACES, "its traces", "they name this run", count)

    def _versions(self, run_id: str) -> Iterator[Entry]:
        search = partial(self._api.optional, "GET", "model-versions/search", "model_versions", max_results=1000)
        by_id = self._filtered(search, f"run_id = '{run_id}'")
        by_path = self._filtered(search, f"source_path LIKE '%{run_id}%'")
        for version in dict.fromkeys(map(version_from, by_id + by_path)):
            if version.is_from(run_id):
                yield version.entry

    def _count(self, method: str, endpoint: str, field: str, **query: Any) -> int:
        return sum(1 for _ in islice(self._api.optional(method, endpoint, field, **query), _MOST_COUNTED))

    def _counted(self, listing: _Listing, name: str, **query: Any) -> Iterator[Entry]:
        """Reports only how many there are, since a webhook's address or a gateway's settings may have a secret."""
        try:
            if count := self._count(listing.method, listing.endpoint, listing.field, **query):
                yield Entry(listing.kind, name, NOT_CARRIED, count)
        except (PermanentError, TemporaryError) as error:
            yield not_listed(listing.kind, name, error)

    def in_store(
        self, experiments: Sequence[Experiment], claimed: Collection[str], *, whole_store: bool
    ) -> Iterator[Entry]:
        for experiment in experiments:
            for field in experiment.unknown_fields:
                yield unknown(f"the field {field} of the experiment {experiment.name}")
        info = self._server_info()
        # A server that keeps its runs in a folder has no place for the rest, and answers 500 when it is asked.
        is_file_store = info.get("store_type") == "FileStore"
        if not is_file_store:
            yield from self._in_its_database(experiments, whole_store)
        if whole_store:
            # These are with the registry, which may have a database of its own.
            for entry in self._counted(_WEBHOOKS, "those of the server"):
                if not (is_file_store and entry.fate is Fate.NOT_CHECKED):
                    yield entry
            if info.get("workspaces_enabled"):
                yield Entry("workspaces", "all but one", "only MLFLOW_WORKSPACE is read", fate=Fate.NOT_CHECKED)

    def _server_info(self) -> dict[str, Any]:
        try:
            return self._api.connection.server_info()
        except TemporaryError:  # it is then asked for everything, as older servers are
            return {}

    def _in_its_database(self, experiments: Sequence[Experiment], whole_store: bool) -> Iterator[Entry]:
        for experiment in experiments:
            name = f"those of the experiment {experiment.name}"
            for listing in _OF_AN_EXPERIMENT:
                yield from self._counted(listing, name, experiment_id=experiment.id)
            if not whole_store:
                yield from self._counted(_EVALUATION_DATASETS, name, experiment_ids=[experiment.id])
        if whole_store:
            for listing in _OF_THE_STORE:
                yield from self._counted(listing, "those of the server")
