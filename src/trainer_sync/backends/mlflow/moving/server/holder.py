"""Writes entities through a server's API. Only traces keep their ids and times there."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from .....errors import PermanentError, TemporaryError
from .....model import EXPERIMENTS, IN_PROJECT, Change, Entity, Mark
from ...extras import EVALUATION_DATASETS, LOGGED_MODELS, PROMPTS, REGISTERED_MODELS, TRACES
from ...server.http import Refused
from ...server.rest import V3, Api, overlapped
from ...server.writer import spelled
from ...store import EXPERIMENT_KIND, Experiment, Points, Store
from ...tags import MARK
from .. import forms, records, trace_json
from ..base import Holder
from ..experiments import ExperimentHolder
from ..forms import Row
from .reader import ServerReader
from .registry import RegistryWrite, pairs

# The release of MLflow from which a server takes each kind.
# Traces need one that stores a span's JSON attributes as they are.
_SINCE = {
    EXPERIMENTS: (2, 0),
    REGISTERED_MODELS: (2, 3),
    PROMPTS: (2, 21),
    LOGGED_MODELS: (3, 0),
    EVALUATION_DATASETS: (3, 4),
    TRACES: (3, 7),
}
_STATUSES = {"READY": "LOGGED_MODEL_READY", "FAILED": "LOGGED_MODEL_UPLOAD_FAILED"}
_AT_ONCE = 100
_SPAN_BYTES = 2**19  # a proxy often takes 1 MB a request


def _batches(rows: Sequence[Any]) -> list[Sequence[Any]]:
    return [rows[start : start + _AT_ONCE] for start in range(0, len(rows), _AT_ONCE)]


def _tags_with_mark(change: Change) -> dict[str, str]:
    assert change.entity.mark
    return {MARK: change.entity.mark.dumps()} | change.under("tags/")


def _time_of(point: Row, history: Points) -> int | None:
    """When the run has this point. A copy's times may have moved by a little, to keep the order of its records."""
    value = np.nan if point["metric_value"] is None else point["metric_value"]
    is_same = (history.values == value) | (np.isnan(history.values) & np.isnan(value))
    times = history.times_ms[is_same & (history.steps == point["metric_step"])]
    return int(times[np.abs(times - point["metric_timestamp_ms"]).argmin()]) if len(times) else None


def _without_added_attributes(held: Entity, wanted: Entity) -> Entity:
    """A server adds attributes to a span that it stores, such as a cost by today's prices."""
    spans = {}
    for id, span in held.under("spans/").items():
        sent = wanted.fields.get(f"spans/{id}", span)["attributes"]
        attributes = {
            name: value for name, value in span["attributes"].items() if name in sent or not name.startswith("mlflow.")
        }
        spans[f"spans/{id}"] = span | {"attributes": attributes}
    return replace(held, fields={**held.fields, **spans})


class _Experiments(ExperimentHolder):
    def __init__(self, store: Store, api: Api) -> None:
        super().__init__(store)
        self._api = api

    def _listed(self) -> Sequence[Experiment]:
        try:
            return self._store.experiments()
        except Refused:
            return ()

    def _create(self, name: str, old_id: str, tags: dict[str, str]) -> str:
        reply = self._api.call("POST", "experiments/create", name=name, tags=pairs(dict([EXPERIMENT_KIND]) | tags))
        return str(reply["experiment_id"])

    def _set_tags(self, id: str, tags: dict[str, str]) -> None:
        self._store.writer().tag_experiment(id, tags)

    def _rename(self, new_names: Sequence[tuple[str, str]]) -> None:
        for id, name in new_names:
            self._api.call("POST", "experiments/update", experiment_id=id, new_name=name)


class ServerHolder(Holder):
    _reader: ServerReader

    def __init__(self, store: Store, reader: ServerReader, api: Api) -> None:
        super().__init__(store, reader, _Experiments(store, api))
        self._api = api

    @cached_property
    def _has_database(self) -> bool:
        """A server that keeps its runs in a folder has no evaluation datasets, and older ones do not say otherwise."""
        if self._reader.release < _SINCE[EVALUATION_DATASETS]:
            return False
        if store_type := self._api.connection.server_info().get("store_type"):
            return bool(store_type != "FileStore")
        try:
            self._api.call("POST", f"{V3}datasets/search", max_results=1)
        except (PermanentError, TemporaryError) as error:
            if isinstance(error, TemporaryError) and "FileStore" not in str(error):
                raise
            return False
        return True

    def holds(self, kind: str) -> bool:
        if kind not in _SINCE or self._reader.release < _SINCE[kind]:
            return False
        if kind == TRACES and not (find_spec("opentelemetry") and find_spec("opentelemetry.proto")):
            return False  # MLflow 2 does not bring it
        return kind not in (TRACES, EVALUATION_DATASETS) or self._has_database

    def _find_traces(self, wanted: Sequence[Entity]) -> Iterable[Entity]:
        reply = self._api.call("POST", f"{V3}traces/batchGetInfos", trace_ids=[entity.id for entity in wanted])
        infos = reply.get("trace_infos", [])
        links = dict[str, list[str]]()
        targets = {path for entity in wanted for path in entity.fields if path.startswith(("runs/", "prompts/"))}
        if infos and targets:
            times = [trace_json.milliseconds(info.get("request_time")) for info in infos]
            window = f"timestamp_ms >= {min(times)}", f"timestamp_ms <= {max(times)}"
            links = self._reader.linked(list({trace_json.experiment_id_in(info) for info in infos}), targets, *window)
        by_id = {entity.id: entity for entity in wanted}
        return [_without_added_attributes(held, by_id[held.id]) for held in self._reader.with_spans(infos, links)]

    def _marks(self, kind: str, experiment_ids: Sequence[str]) -> Iterable[tuple[str, str | None]]:
        return self._reader.marks(kind, experiment_ids)

    def _put(self, kind: str, changes: Sequence[Change]) -> None:
        ids = self._experiment_ids(changes)
        if kind == TRACES:
            self._put_traces(changes, ids)
            return
        for change in changes:  # in turn, since the order in which models are made counts
            if kind == LOGGED_MODELS:
                self._put_model(change, ids[change.entity.projects[0]])
            elif kind == EVALUATION_DATASETS:
                self._put_dataset(change, ids)
            else:
                RegistryWrite(self._api, change, ids).run()

    def _mark(self, marks: Sequence[tuple[Entity, Mark]]) -> None:
        def mark_one(pair: tuple[Entity, Mark]) -> None:
            held, mark = pair
            text = mark.dumps()
            if held.kind == LOGGED_MODELS:
                self._api.call("PATCH", f"logged-models/{held.id}/tags", tags=pairs({MARK: text}))
            elif held.kind == TRACES:
                self._api.call("PATCH", f"{V3}traces/{held.id}/tags", key=MARK, value=text)
            elif held.kind == EVALUATION_DATASETS:
                self._api.call("PATCH", f"{V3}datasets/{held.id}/tags", tags=json.dumps({MARK: text}))
            else:
                for number in held.key.placeholders:  # of a push that was killed after its last field
                    highest = {"key": forms.LAST_VERSION, "value": str(held.key.highest)}
                    self._api.call("POST", "registered-models/set-tag", name=held.name, **highest)
                    self._api.call("DELETE", "model-versions/delete", name=held.name, version=str(number))
                self._api.call("POST", "registered-models/set-tag", name=held.name, key=MARK, value=text)

        overlapped(mark_one, marks)

    def _put_model(self, change: Change, experiment_id: str) -> None:
        model = change.entity
        call = self._api.call
        if change.held:
            id = change.held.id
            call("PATCH", f"logged-models/{id}/tags", tags=pairs(_tags_with_mark(change)))
        else:
            about = {name: model.fields.get(path) for name, path in (("model_type", "type"), ("source_run_id", "run"))}
            about = {name: value for name, value in about.items() if value} | {"name": model.details["name"]}
            made = call(
                "POST", "logged-models", experiment_id=experiment_id, tags=pairs(_tags_with_mark(change)), **about
            )
            id = made["model"]["info"]["model_id"]
        # A server cannot change a param.
        params = {
            key: value
            for key, value in change.under("params/").items()
            if not change.held or f"params/{key}" not in change.held.fields
        }
        for batch in _batches(pairs(params)):
            call("POST", f"logged-models/{id}/params", model_id=id, params=batch)
        for run_id, step in change.under("outputs/").items():
            call("POST", "runs/outputs", run_id=run_id, models=[{"model_id": id, "step": step}])
        for run_id in change.under("inputs/"):
            call("POST", "runs/log-inputs", run_id=run_id, models=[{"model_id": id}])
        if self._has_database:  # a folder would store each point twice
            for rest in change.under("points/"):
                self._link_points(id, forms.model_points(model, f"points/{rest}"))
        if change.held and "status" in change.paths and model.fields["status"] in _STATUSES:
            call("PATCH", f"logged-models/{id}", model_id=id, status=_STATUSES[model.fields["status"]])

    def _link_points(self, model_id: str, points: Sequence[Row]) -> None:
        """A point that is sent again is linked. One that the run lacks would be added to its curve."""
        run_id = points[0]["run_id"]
        linked = []
        keys = dict.fromkeys(
            name for point in points for name in (point["metric_name"], forms.split_name(point["metric_name"]))
        )
        for key in keys:
            if not points:
                break
            history = self._api.history(run_id, key)
            rest = []
            for point in points:
                if (time := _time_of(point, history)) is None:
                    rest.append(point)
                    continue
                value = spelled(np.nan if point["metric_value"] is None else point["metric_value"])
                dataset = {name: point[name] for name in ("dataset_name", "dataset_digest") if point[name]}
                sent = {"key": key, "value": value, "timestamp": time, "step": point["metric_step"]}
                linked.append(sent | dataset | {"model_id": model_id})
            points = rest
        for batch in _batches(linked):
            self._api.call("POST", "runs/log-batch", run_id=run_id, metrics=batch)

    def _put_traces(self, changes: Sequence[Change], ids: dict[str, str]) -> None:
        # One that another experiment has cannot be moved.
        changes = [change for change in changes if not change.held or change.held.projects == change.entity.projects]

        def put_info(change: Change) -> None:
            info = trace_json.info_json(change.entity, ids[change.entity.projects[0]], _tags_with_mark(change))
            self._api.call("POST", f"{V3}traces", trace={"trace_info": info})

        overlapped(put_info, changes)
        spans = defaultdict[str, list[Row]](list)
        for change in changes:
            for span_id, span in change.under("spans/").items():
                spans[ids[change.entity.projects[0]]].append(trace_json.span_json(change.entity.id, span_id, span))
        for experiment_id, experiment_spans in spans.items():
            self._send_spans(experiment_id, experiment_spans)
        overlapped(lambda call: call(), [call for change in changes for call in self._further_calls(change)])

    def _send_spans(self, experiment_id: str, spans: Sequence[Row]) -> None:
        request = trace_json.otlp_request([dict(span) for span in spans])
        if len(request) > _SPAN_BYTES and len(spans) > 1:
            self._send_spans(experiment_id, spans[: len(spans) // 2])
            self._send_spans(experiment_id, spans[len(spans) // 2 :])
            return
        headers = {"Content-Type": "application/x-protobuf", "x-mlflow-experiment-id": experiment_id}
        self._api.connection.send("POST", "/v1/traces", data=request, extra_headers=headers)

    def _further_calls(self, change: Change) -> Iterable[Callable[[], object]]:
        trace = change.entity
        post = partial(self._api.call, "POST")
        if change.under("assessments/"):
            yield partial(self._put_assessments, change)
        for run_id in change.under("runs/"):
            yield partial(post, "traces/link-to-run", trace_ids=[trace.id], run_id=run_id)
        if prompts := [target.rpartition("/") for target in change.under("prompts/")]:
            versions = [{"name": name, "version": number} for name, _, number in prompts]
            yield partial(post, "traces/link-prompts", trace_id=trace.id, prompt_versions=versions)

    def _put_assessments(self, change: Change) -> None:
        """An assessment that overrides another goes after it, and the server then makes that one invalid.

        No call changes `valid` otherwise.
        """
        trace = change.entity
        changed = change.under("assessments/")
        held = change.held.under("assessments/") if change.held else {}
        every = trace.under("assessments/")
        endpoint = f"{V3}traces/{trace.id}/assessments"

        def depth(id: str) -> int:
            earlier = every[id].get("overrides")
            return 1 + depth(earlier) if earlier in every else 0

        for id in sorted(changed, key=depth):
            if id not in held:
                body = trace_json.assessment_json(trace, id)
                overridden = every.get(every[id].get("overrides"))
                # A server refuses to override a deleted assessment, and would let a withdrawn override count.
                if overridden is None or (overridden["valid"] and not every[id]["valid"]):
                    body.pop("overrides", None)
                self._api.call("POST", endpoint, assessment=body)
            elif held[id] | {"valid": changed[id]["valid"]} != changed[id]:
                body = trace_json.assessment_json(trace, id)
                mask = [name for name in ("feedback", "expectation", "rationale", "metadata") if body.get(name)]
                self._api.call("PATCH", f"{endpoint}/{id}", assessment=body, update_mask=",".join(mask))

    def _put_dataset(self, change: Change, ids: dict[str, str]) -> None:
        dataset = change.entity
        call = self._api.call
        tags = json.dumps(_tags_with_mark(change))
        experiment_ids = [ids[name] for name in dataset.projects if IN_PROJECT + name in change.paths]
        if change.held:
            id = change.held.id
            call("PATCH", f"{V3}datasets/{id}/tags", tags=tags)
            if experiment_ids:
                call("POST", f"{V3}datasets/{id}/add-experiments", experiment_ids=experiment_ids)
        else:
            made = call("POST", f"{V3}datasets/create", name=dataset.name, experiment_ids=experiment_ids, tags=tags)
            id = made["dataset"]["dataset_id"]
        written = records.to_write(change)
        for batch in _batches(list(written.values())):
            call("POST", f"{V3}datasets/{id}/records", records=json.dumps(batch))
        for batch in _batches(records.superseded_ids(change, written)):
            call("DELETE", f"{V3}datasets/{id}/records", dataset_record_ids=batch)
