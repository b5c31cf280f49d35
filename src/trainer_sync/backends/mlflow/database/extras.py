"""`Extras` in a database."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sql

from ..artifacts import MODEL_DEPTH
from ..extras import IS_PROMPT, PROMPTS, REGISTERED_MODELS, SOURCE_RUN, Dataset, Model, Version
from ..store import Artifacts, Header
from .schema import EXPERIMENT_TAGS, METRICS, table

_FIELDS = ("name", "digest", "dataset_source_type", "dataset_source", "dataset_schema", "dataset_profile")
_DATASETS = table("datasets", "dataset_uuid", "experiment_id", *_FIELDS)
_INPUTS = table("inputs", "input_uuid", "source_type", "source_id", "destination_type", "destination_id")
_INPUT_TAGS = table("input_tags", "input_uuid", "name", "value")
_MODEL_FIELDS = ("model_id", "name", "source_run_id", "artifact_location", "model_type", "status")
_MODELS = table("logged_models", *_MODEL_FIELDS, "experiment_id", "lifecycle_stage")
_READY = 2


def _links_dataset_to(run_id: str) -> Any:
    link = _INPUTS.c
    return (link.source_type == "DATASET") & (link.destination_type == "RUN") & (link.destination_id == run_id)


class DatabaseExtras:
    def __init__(
        self,
        rows: Callable[[Any], Sequence[Any]],
        tables: Callable[[], list[str]],
        files_at: Callable[[str, int], Artifacts],
        in_workspace: Callable[[str], Any],
    ) -> None:
        self._in_workspace = in_workspace
        self._rows = rows
        self._tables = cache(tables)
        self._files_at = files_at

    def _has(self, name: str) -> bool:
        return name in self._tables()

    def _registry(self, name: str, *columns: str) -> Sequence[Any]:
        """Each workspace has a registry of its own."""
        return self._rows(sql.select(table(name, *columns)).where(self._in_workspace(name))) if self._has(name) else []

    def datasets(self, run_id: str) -> list[Dataset]:
        if not self._has("inputs"):
            return []
        link = _INPUTS.c
        fields = (_DATASETS.c[name] for name in _FIELDS)
        query = sql.select(link.input_uuid, *fields).where(
            _links_dataset_to(run_id), link.source_id == _DATASETS.c.dataset_uuid
        )
        datasets = []
        for id, name, digest, kind, source, schema, profile in self._rows(query):
            tags = self._rows(sql.select(_INPUT_TAGS.c.name, _INPUT_TAGS.c.value).where(_INPUT_TAGS.c.input_uuid == id))
            datasets.append(
                Dataset(name, digest, kind, source, schema or None, profile or None, dict(map(tuple, tags)))
            )
        return datasets

    def _by_model(self, noun: str, experiment_id: str) -> dict[str, dict[str, str]]:
        """The params or the tags of the experiment's models, by model id. `noun` is "param" or "tag"."""
        entries = table(f"logged_model_{noun}s", "model_id", f"{noun}_key", f"{noun}_value", "experiment_id")
        by_model = defaultdict[str, dict[str, str]](dict)
        for id, key, value, _ in self._rows(sql.select(entries).where(entries.c.experiment_id == int(experiment_id))):
            by_model[id][key] = value
        return by_model

    def models(self, experiment_id: str) -> list[Model]:
        if not self._has("logged_models"):
            return []
        here = (_MODELS.c.experiment_id == int(experiment_id)) & (_MODELS.c.lifecycle_stage != "deleted")
        rows = self._rows(sql.select(*(_MODELS.c[name] for name in _MODEL_FIELDS)).where(here))
        if not rows:
            return []
        params = self._by_model("param", experiment_id)
        tags = self._by_model("tag", experiment_id)
        return [
            Model(id, name, run_id or "", experiment_id, location, kind or None, status == _READY, params[id], tags[id])
            for id, name, run_id, location, kind, status in rows
        ]

    def model_files(self, model: Model) -> Artifacts:
        return self._files_at(model.location, MODEL_DEPTH)

    def experiment_tags(self, experiment_id: str) -> dict[str, str]:
        tags = EXPERIMENT_TAGS.c
        rows = self._rows(sql.select(tags.key, tags.value).where(tags.experiment_id == int(experiment_id)))
        return {key: value or "" for key, value in rows}

    def traces(self, experiment_id: str) -> Counter[str]:
        if not self._has("trace_info"):
            return Counter()
        trace = table("trace_info", "request_id", "experiment_id")
        metadata = table("trace_request_metadata", "request_id", "key", "value")
        joined = trace.outerjoin(
            metadata, (metadata.c.request_id == trace.c.request_id) & (metadata.c.key == SOURCE_RUN)
        )
        query = sql.select(metadata.c.value, sql.func.count()).select_from(joined).group_by(metadata.c.value)
        rows = self._rows(query.where(trace.c.experiment_id == int(experiment_id)))
        return Counter({run_id or "": count for run_id, count in rows})

    def versions(self) -> list[Version]:
        rows = self._registry("model_versions", "name", "version", "run_id", "source", "current_stage")
        return [
            Version(name, str(number), run_id or "", source or "")
            for name, number, run_id, source, stage in rows
            if stage != "Deleted_Internal"
        ]

    def registered_names(self) -> dict[str, str]:
        kinds = {name: REGISTERED_MODELS for (name,) in self._registry("registered_models", "name")}
        for name, key, value in self._registry("registered_model_tags", "name", "key", "value"):
            if (key, value) == (IS_PROMPT, "true"):
                kinds[name] = PROMPTS
        return kinds

    def system_metrics(self, run_id: str) -> dict[str, tuple[int, str]]:
        metric = METRICS.c
        query = sql.select(metric.key, sql.func.count(), sql.func.max(metric.timestamp)).group_by(metric.key)
        rows = self._rows(query.where(metric.run_uuid == run_id, metric.key.like("system/%")))
        return {key: (count, f"{count} {time}") for key, count, time in rows}


def log_datasets(connection: sql.Connection, run: Header, datasets: Sequence[Dataset]) -> None:
    """Links datasets to a run as MLflow does: the runs of an experiment share the dataset of a name and a digest."""
    dataset_columns = _DATASETS.c
    experiment = int(run.experiment_id)
    for dataset in datasets:
        same = (
            (dataset_columns.experiment_id == experiment)
            & (dataset_columns.name == dataset.name)
            & (dataset_columns.digest == dataset.digest)
        )
        dataset_id = connection.scalar(sql.select(dataset_columns.dataset_uuid).where(same))
        if dataset_id is None:
            dataset_id = uuid.uuid4().hex
            row = {"dataset_uuid": dataset_id, "experiment_id": experiment}
            connection.execute(_DATASETS.insert(), row | dict(zip(_FIELDS, dataset, strict=False)))
        links = sql.select(_INPUTS.c.input_uuid).where(_links_dataset_to(run.id), _INPUTS.c.source_id == dataset_id)
        if connection.scalar(links):
            continue
        link = {
            "input_uuid": uuid.uuid4().hex,
            "source_type": "DATASET",
            "source_id": dataset_id,
            "destination_type": "RUN",
            "destination_id": run.id,
        }
        connection.execute(_INPUTS.insert(), link)
        for name, value in dataset.tags.items():
            connection.execute(_INPUT_TAGS.insert(), {"input_uuid": link["input_uuid"], "name": name, "value": value})
