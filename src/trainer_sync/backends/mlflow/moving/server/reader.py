"""Reads a server's entities."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

from .....errors import PermanentError
from .....model import Entity
from ... import sdk
from ...extras import EVALUATION_DATASETS, IS_PROMPT, PROMPTS, TRACES
from ...limits import MLFLOW
from ...server.http import Refused, ServerFault
from ...server.rest import V3, Api, entries, overlapped
from ...store import Artifacts, Experiment, NotFound, Store
from ...tags import MARK
from .. import forms, trace_json
from ..base import KINDS, Reader
from ..forms import Row
from . import fields
from .fields import with_unknown

_PROMPTS = f"tags.`{IS_PROMPT}` = 'true'"
"""A search hides prompts unless it is asked for them."""
_TRACES_A_REQUEST = 50  # their ids are in the URL, of which gunicorn takes 4,094 bytes
_EXPERIMENTS_A_SEARCH = 100
_RECORDS_A_PAGE = 1000


def quoted(text: str) -> str:
    """The text as a literal of a search filter, which has no escapes."""
    return f'"{text}"' if "'" in text else f"'{text}'"


def _model_row(info: Row) -> dict[str, Any]:
    status = info.get("status", "").removeprefix("LOGGED_MODEL_").removeprefix("UPLOAD_")
    times = {name: int(info.get(name) or 0) for name in ("creation_timestamp_ms", "last_updated_timestamp_ms")}
    return {"name": "", **info, **times, "status": forms.STATUSES.index(status) if status in forms.STATUSES else 0}


def _point_row(point: Row) -> dict[str, Any]:
    return {
        **point,
        "metric_name": point["key"],
        "metric_step": int(point.get("step") or 0),
        "metric_timestamp_ms": int(point.get("timestamp") or 0),
        "metric_value": float(point.get("value", "nan")),
    }


def _with_times(reply: Row) -> dict[str, Any]:
    names = {"creation_time": "creation_timestamp", "last_updated_time": "last_updated_timestamp"}
    return dict(reply) | {ours: int(reply[theirs]) for ours, theirs in names.items() if theirs in reply}


class ServerReader(Reader):
    def __init__(self, store: Store, api: Api, files_at: Callable[[str], Artifacts]) -> None:
        super().__init__(store)
        self._api = api
        self._files_at = files_at

    @cached_property
    def release(self) -> tuple[int, ...]:
        """Empty for a server that does not say, and for a service that only speaks MLflow's API."""
        if not self._api.service.name.startswith(MLFLOW.name):
            return ()
        try:
            return sdk.release(self._api.connection.send("GET", "/version").text)
        except PermanentError:
            return ()

    def kinds(self) -> Sequence[str]:
        if not self.release:
            return ()
        return [kind for kind in KINDS if kind != TRACES or self.release >= (3, 6)]  # it then gives their spans

    def files_at(self, location: str, depth: int) -> Artifacts:
        return self._files_at(location)

    def _links(self, run_id: str) -> list[tuple[str, forms.Link]]:
        """A run's links, each with the id of its model. A listing of runs omits the models that they have used."""
        try:
            run = self._api.run(run_id)
        except NotFound:
            return []
        return [
            (link["model_id"], forms.Link(role, run_id, int(link.get("step") or 0)))
            for role in ("inputs", "outputs")
            for link in (run.get(role) or {}).get(f"model_{role}", ())
        ]

    def models(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> list[Entity]:
        search = partial(self._api.optional, "POST", "logged-models/search", "models")
        models = [
            (experiment.name, model) for experiment in experiments for model in search(experiment_ids=[experiment.id])
        ]
        if not models:
            return []
        links = defaultdict[str, list[forms.Link]](list)
        for run_links in overlapped(self._links, list(run_ids)):
            for model_id, link in run_links:
                links[model_id].append(link)
        return [self._model(model, project, links[model["info"]["model_id"]]) for project, model in models]

    def _model(self, model: Row, project: str, links: list[forms.Link]) -> Entity:
        info = model["info"]
        data = model.get("data") or {}
        entity = forms.logged_model(
            _model_row(info),
            project,
            entries(data, "params"),
            entries(info, "tags"),
            map(_point_row, data.get("metrics", ())),
            links,
            partial(self._files_at, info.get("artifact_uri", "")),
        )
        return with_unknown(entity, model, fields.MODEL)

    def _search(self, noun: str, *conditions: str) -> Iterator[dict[str, Any]]:
        query = {"filter": " AND ".join(conditions)} if conditions else {}
        return self._api.optional("GET", f"{noun}/search", noun.replace("-", "_"), max_results=1000, **query)

    def registry(self, name: str | None = None) -> list[Entity]:
        if name is None:
            models = [*self._search("registered-models"), *self._search("registered-models", _PROMPTS)]
            versions = [*self._search("model-versions"), *self._search("model-versions", _PROMPTS)]
        else:
            try:
                models = [self._api.call("GET", "registered-models/get", name=name)["registered_model"]]
            except NotFound:
                return []
            hidden = [_PROMPTS] if entries(models[0], "tags").get(IS_PROMPT) == "true" else []
            versions = list(self._search("model-versions", f"name = {quoted(name)}", *hidden))
        by_name = defaultdict[str, list[dict[str, Any]]](list)
        for version in versions:
            by_name[version["name"]].append(version)
        distinct = {model["name"]: model for model in models}
        return [self._registered(model, by_name[name]) for name, model in distinct.items()]

    def _registered(self, model: dict[str, Any], versions: list[dict[str, Any]]) -> Entity:
        entity = forms.registered_model(
            _with_times(model),
            entries(model, "tags"),
            {alias["alias"]: alias["version"] for alias in model.get("aliases", ())},
            [(self._version_row(version), entries(version, "tags")) for version in versions],
            self.project_named,
        )
        return with_unknown(entity, model | {"versions": versions}, fields.REGISTERED)

    def _version_row(self, version: Row) -> Row:
        row = _with_times(version)
        if row.get("source", "").startswith("models:/") and not forms.owner_of(row["source"]):
            row["storage_location"] = self._download_uri(row["name"], row["version"])  # a copy of another version
        return row

    def _download_uri(self, name: str, number: object) -> str:
        reply = self._api.call("GET", "model-versions/get-download-uri", name=name, version=str(number))
        return str(reply["artifact_uri"])

    def version_location(self, registered: Entity, number: int) -> str:
        return self._download_uri(registered.name, number)

    def _infos(self, experiment_ids: Sequence[str], *conditions: str) -> Iterator[dict[str, Any]]:
        """The oldest first. A page token is an offset, so a trace that comes meanwhile then shifts none."""
        places = [{"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": id}} for id in experiment_ids]
        query = {"filter": " AND ".join(conditions), "max_results": 500, "order_by": ["timestamp_ms ASC"]}
        for start in range(0, len(places), _EXPERIMENTS_A_SEARCH):
            some = places[start : start + _EXPERIMENTS_A_SEARCH]
            yield from self._api.pages("POST", f"{V3}traces/search", "traces", locations=some, **query)

    def linked(self, experiment_ids: Sequence[str], links: Iterable[str], *conditions: str) -> dict[str, list[str]]:
        """For each trace, which of these links it has. They show in no trace, only in a search."""

        def search(link: str) -> list[str]:
            kind, _, target = link.partition("/")
            condition = f"{'run_id' if kind == 'runs' else 'prompt'} = {quoted(target)}"
            try:
                return [info["trace_id"] for info in self._infos(experiment_ids, condition, *conditions)]
            except Refused:  # it is from before such links
                if kind == "runs":
                    raise
                return []

        links_by_id = defaultdict[str, list[str]](list)
        links = list(links)
        for link, ids in zip(links, overlapped(search, links), strict=True):
            for id in ids:
                links_by_id[id].append(link)
        return links_by_id

    @cached_property
    def _prompt_links(self) -> list[str]:
        return [
            f"prompts/{version['name']}/{version['version']}" for version in self._search("model-versions", _PROMPTS)
        ]

    def traces(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> Iterator[Entity]:
        ids = [experiment.id for experiment in experiments]
        infos = self._infos(ids)
        links = None
        while some := list(islice(infos, 4 * _TRACES_A_REQUEST)):
            if links is None:
                links = self.linked(ids, [*(f"runs/{id}" for id in run_ids), *self._prompt_links])
            yield from self.with_spans(some, links)

    def _spans(self, ids: list[str]) -> dict[str, list[Row]]:
        traces = self._api.call("GET", f"{V3}traces/batchGet", trace_ids=ids).get("traces", ())
        spans_by_id = {trace["trace_info"]["trace_id"]: trace.get("spans", []) for trace in traces}
        for id in ids:
            if id not in spans_by_id:  # that call leaves out a trace which lacks some of its spans
                trace = self._api.call("GET", f"{V3}traces/get", trace_id=id, allow_partial="true")["trace"]
                spans_by_id[id] = trace.get("spans", [])
        return spans_by_id

    def _readable_spans(self, ids: list[str]) -> dict[str, list[Row] | None]:
        """None for a trace over which a server fails the whole request, as for an integer beyond 64 bits."""
        with suppress(ServerFault):
            return dict(self._spans(ids))
        if len(ids) > 1:
            return self._readable_spans(ids[: len(ids) // 2]) | self._readable_spans(ids[len(ids) // 2 :])
        self._api.call("POST", f"{V3}traces/batchGetInfos", trace_ids=ids)  # this raises if all else fails too
        with suppress(ServerFault):
            return dict(self._spans(ids))
        return {ids[0]: None}

    def with_spans(self, infos: Sequence[Row], links: dict[str, list[str]]) -> list[Entity]:
        ids = [
            info["trace_id"] for info in infos if info.get("tags", {}).get(forms.SPANS_LOCATION) == forms.IN_DATABASE
        ]
        requests = [ids[at : at + _TRACES_A_REQUEST] for at in range(0, len(ids), _TRACES_A_REQUEST)]
        spans: dict[str, list[Row] | None] = {}
        for some in overlapped(self._readable_spans, requests):
            spans |= some
        return [self._trace(info, spans.get(info["trace_id"], []), links.get(info["trace_id"], [])) for info in infos]

    def _trace(self, info: Row, spans: list[Row] | None, links: list[str]) -> Entity:
        entity = forms.trace(
            trace_json.info_row(info),
            self.project_named(trace_json.experiment_id_in(info)) or "",
            info.get("tags", {}),
            info.get("trace_metadata", {}),
            map(trace_json.span_row, spans or ()),
            map(trace_json.assessment_row, info.get("assessments", ())),
            links,
            self._files_at,
            is_listing_cheap=False,
        )
        if spans is None:
            return replace(entity, problem="the server fails to return its spans, which its database may yet give")
        return with_unknown(entity, {"info": info, "spans": spans}, fields.TRACE)

    def _records(self, dataset_id: str) -> Iterator[dict[str, Any]]:
        query: dict[str, Any] = {"max_results": _RECORDS_A_PAGE}
        while True:
            page = self._api.call("GET", f"{V3}datasets/{dataset_id}/records", **query)
            yield from json.loads(page.get("records") or "[]")
            if not page.get("next_page_token"):
                return
            query["page_token"] = page["next_page_token"]

    def _listed_datasets(self) -> list[tuple[dict[str, Any], forms.Tags]]:
        if self._api.connection.server_info().get("store_type") == "FileStore":
            return []
        datasets = self._api.optional("POST", f"{V3}datasets/search", "datasets", max_results=1000)
        return [(dataset, json.loads(dataset.get("tags") or "{}")) for dataset in datasets]

    def datasets(self, origins: Collection[str] | None = None) -> Iterator[Entity]:
        for dataset, tags in self._listed_datasets():
            if origins is None or forms.dataset_origin(dataset["dataset_id"], tags) in origins:
                yield self._dataset(dataset, tags)

    def _dataset(self, dataset: dict[str, Any], tags: forms.Tags) -> Entity:
        id = dataset["dataset_id"]
        experiment_ids = self._api.call("GET", f"{V3}datasets/{id}/experiment-ids").get("experiment_ids", ())
        times = {name: int(dataset[name]) for name in ("created_time", "last_update_time") if name in dataset}
        records = list(self._records(id))
        entity = forms.evaluation_dataset(
            dataset | times,
            filter(None, map(self.project_named, experiment_ids)),
            tags,
            [record | {"input_hash": forms.input_hash(record["inputs"])} for record in records],
        )
        return with_unknown(entity, dataset | {"records": records}, fields.DATASET)

    def marks(self, kind: str, experiment_ids: Sequence[str]) -> Iterator[tuple[str, str | None]]:
        """As `Holder._marks`."""
        if kind == TRACES:
            for info in self._infos(experiment_ids, f"tags.`{MARK}` != 'none'"):
                yield info["trace_id"], info.get("tags", {}).get(MARK)
        elif kind == EVALUATION_DATASETS:
            for dataset, tags in self._listed_datasets():
                yield dataset["name"], tags.get(MARK)
        else:
            conditions = [_PROMPTS] if kind == PROMPTS else []
            for model in self._search("registered-models", *conditions):
                if (entries(model, "tags").get(IS_PROMPT) == "true") == (kind == PROMPTS):  # older ones hide none
                    yield model["name"], entries(model, "tags").get(MARK)
