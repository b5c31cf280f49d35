"""Reads a database's entities."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import sqlalchemy as sql

from .....model import Entity
from ...artifacts import path_at
from ...extras import EVALUATION_DATASETS, IS_PROMPT, PROMPTS, TRACES
from ...store import Artifacts, Experiment, Store
from ...tags import MARK
from .. import forms
from ..base import KINDS, MODEL_DEPTH, Reader
from ..forms import Row
from .tables import PROMOTED, SESSION, TRACE_NAME, WRAPPED, Tables

_TRACES_AT_ONCE = 100
_ROLES = {"MODEL_OUTPUT": "outputs", "MODEL_INPUT": "inputs"}
_LINKS = {"run": "runs", "prompt_version": "prompts"}


def _pairs(rows: Iterable[Row], prefix: str = "") -> dict[str, str]:
    return {row[f"{prefix}key"]: row[f"{prefix}value"] or "" for row in rows}


def _grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    groups = defaultdict[Any, list[Row]](list)
    key = itemgetter(*columns)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def _in_columns(row: Row) -> dict[str, str]:
    """The metadata of a trace that newer schemas keep in columns of its row."""
    metadata = {SESSION: row["session_id"]} if row.get("session_id") is not None else {}
    for key, columns in PROMOTED.items():
        if amounts := {name: row[name] for name in columns if row.get(name) is not None}:
            metadata[key] = json.dumps(amounts, default=float)
    return metadata


class DatabaseReader(Reader):
    def __init__(
        self, store: Store, tables: Callable[[], Tables | None], files_at: Callable[[str, int], Artifacts]
    ) -> None:
        """`tables` gives None until the database has a schema."""
        super().__init__(store)
        self._tables = tables
        self._files_at = files_at

    def kinds(self) -> Sequence[str]:
        return KINDS

    def files_at(self, location: str, depth: int) -> Artifacts:
        return self._files_at(location, depth)

    def models(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> list[Entity]:
        return [model for experiment in experiments for model in self._models(experiment)]

    def _models(self, experiment: Experiment) -> list[Entity]:
        if not (tables := self._tables()):
            return []
        with tables.reading() as connection:
            rows = tables.rows(connection, "logged_models", experiment_id=int(experiment.id))
            models = {row["model_id"]: row for row in rows if row["lifecycle_stage"] != "deleted"}
            params = tables.rows_by(connection, "logged_model_params", "model_id", models)
            tags = tables.rows_by(connection, "logged_model_tags", "model_id", models)
            points = tables.rows_by(connection, "logged_model_metrics", "model_id", models)
            links = tables.rows_by(connection, "inputs", "destination_id", models)
        return [
            forms.logged_model(
                row,
                experiment.name,
                _pairs(params[id], "param_"),
                _pairs(tags[id], "tag_"),
                points[id],
                [
                    forms.Link(_ROLES[link["destination_type"]], link["source_id"], link["step"] or 0)
                    for link in links[id]
                    if link["destination_type"] in _ROLES
                ],
                partial(self.files_at, row["artifact_location"], MODEL_DEPTH),
            )
            for id, row in models.items()
        ]

    def registry(self, name: str | None = None) -> list[Entity]:
        if not (tables := self._tables()):
            return []
        which = {} if name is None else {"name": name}
        with tables.reading() as connection:
            models = tables.rows(connection, "registered_models", **which)
            tags = _grouped(tables.rows(connection, "registered_model_tags", **which), "name")
            aliases = _grouped(tables.rows(connection, "registered_model_aliases", **which), "name")
            versions = _grouped(tables.rows(connection, "model_versions", **which), "name")
            version_tags = _grouped(tables.rows(connection, "model_version_tags", **which), "name", "version")
        return [
            forms.registered_model(
                row,
                _pairs(tags[row["name"]]),
                {alias["alias"]: alias["version"] for alias in aliases[row["name"]]},
                [(version, _pairs(version_tags[row["name"], version["version"]])) for version in versions[row["name"]]],
                self.project_named,
                lists_deleted=True,
            )
            for row in models
        ]

    def traces(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> Iterator[Entity]:
        return (trace for experiment in experiments for trace in self._traces(experiment))

    def _traces(self, experiment: Experiment) -> Iterator[Entity]:
        tables = self._tables()
        last = ""
        while tables and "trace_info" in tables.names:
            with tables.reading() as connection:
                info = tables.get(connection, "trace_info").c
                # `+ 0` keeps the planner on the primary key, rather than sorting the experiment for each page.
                query = sql.select(info.request_id).where(info.experiment_id + 0 == int(experiment.id))
                query = query.where(info.request_id > last).order_by(info.request_id).limit(_TRACES_AT_ONCE)
                ids = list(connection.scalars(query))
            if not ids:
                return
            yield from self.traces_with(ids)
            last = ids[-1]

    def traces_with(self, ids: Sequence[str]) -> list[Entity]:
        if not (tables := self._tables()):
            return []
        with tables.reading() as connection:
            infos = tables.rows_by(connection, "trace_info", "request_id", ids)
            tags = tables.rows_by(connection, "trace_tags", "request_id", infos)
            metadata = tables.rows_by(connection, "trace_request_metadata", "request_id", infos)
            spans = tables.rows_by(connection, "spans", "trace_id", infos)
            assessments = tables.rows_by(connection, "assessments", "trace_id", infos)
            links = tables.rows_by(connection, "entity_associations", "source_id", infos)
        traces = []
        for id, [row] in infos.items():
            trace_tags = _pairs(tags[id])
            if row.get("trace_name") is not None:
                trace_tags[TRACE_NAME] = row["trace_name"]
            entity = forms.trace(
                row,
                self.project_named(row["experiment_id"]) or "",
                trace_tags,
                _pairs(metadata[id]) | _in_columns(row),
                [{**span, "content": json.loads(span["content"])} for span in spans[id] if span["content"]],
                assessments[id],
                [
                    f"{_LINKS.get(link['destination_type'], link['destination_type'])}/{link['destination_id']}"
                    for link in links[id]
                ],
                partial(self.files_at, depth=MODEL_DEPTH),
                is_listing_cheap=path_at(trace_tags.get(forms.TRACE_LOCATION, "")) is not None,
            )
            traces.append(entity)
        return traces

    def marks(self, kind: str) -> Iterator[tuple[str, str | None]]:
        """As `Holder._marks`."""
        if not (tables := self._tables()):
            return
        with tables.reading() as connection:
            if kind == TRACES:
                for tag in tables.each_row(connection, "trace_tags", key=MARK):
                    yield tag["request_id"], tag["value"]
            elif kind == EVALUATION_DATASETS:
                tags = tables.rows(connection, "evaluation_dataset_tags", key=MARK)
                marks = {tag["dataset_id"]: tag["value"] for tag in tags}
                for row in tables.rows(connection, "evaluation_datasets"):
                    yield row["name"], marks.get(row["dataset_id"])
            else:
                flags = tables.rows(connection, "registered_model_tags", key=IS_PROMPT, value="true")
                prompts = {flag["name"] for flag in flags}
                for tag in tables.rows(connection, "registered_model_tags", key=MARK):
                    if (tag["name"] in prompts) == (kind == PROMPTS):
                        yield tag["name"], tag["value"]

    def datasets(self, origins: Collection[str] | None = None) -> Iterator[Entity]:
        if not (tables := self._tables()):
            return
        with tables.reading() as connection:
            rows = {row["dataset_id"]: row for row in tables.rows(connection, "evaluation_datasets")}
            tags = tables.rows_by(connection, "evaluation_dataset_tags", "dataset_id", rows)
            links = tables.rows_by(connection, "entity_associations", "source_id", rows)
        for id, row in rows.items():
            if origins is not None and forms.dataset_origin(id, _pairs(tags[id])) not in origins:
                continue
            with tables.reading() as connection:
                records = tables.rows(connection, "evaluation_dataset_records", dataset_id=id)
            records = [{**record, "outputs": (record.get("outputs") or {}).get(WRAPPED)} for record in records]
            projects = (self.project_named(link["destination_id"]) for link in links[id])
            yield forms.evaluation_dataset(row, filter(None, projects), _pairs(tags[id]), records)
