"""Writes entities into a database's tables, with their ids and times. One call is one transaction."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sql

from .....errors import PermanentError
from .....model import EXPERIMENTS, IN_PROJECT, Change, Entity, Mark
from ... import sdk
from ...artifacts import below
from ...database.locations import Locations
from ...database.writer import DatabaseWriter, free_experiment_id, is_keepable
from ...extras import EVALUATION_DATASETS, LOGGED_MODELS, PROMPTS, REGISTERED_MODELS, TRACES
from ...store import Experiment, Store
from ...tags import MARK
from .. import forms, records
from ..base import Holder
from ..experiments import ExperimentHolder
from ..forms import Row
from . import traces
from .reader import DatabaseReader
from .tables import WRAPPED, Tables

# For each kind: a table that it cannot do without, and the release of MLflow that first makes it.
_NEEDS = {
    LOGGED_MODELS: ("logged_models", (3, 0)),
    REGISTERED_MODELS: ("registered_model_aliases", (2, 3)),
    PROMPTS: ("registered_model_aliases", (2, 3)),
    TRACES: ("spans", (3, 4)),
    EVALUATION_DATASETS: ("evaluation_datasets", (3, 4)),
}
_OF_THE_REGISTRY = (
    "registered_models",
    "registered_model_tags",
    "model_versions",
    "model_version_tags",
    "registered_model_aliases",
)
_ROLES = {"outputs/": ("RUN_OUTPUT", "MODEL_OUTPUT"), "inputs/": ("RUN_INPUT", "MODEL_INPUT")}
_MODEL_COLUMNS = {"name": "name", "type": "model_type", "run": "source_run_id", "status message": "status_message"}


class _TagTable(NamedTuple):
    """A table of tags, and the names of its columns."""

    name: str
    owner: str
    key: str = "key"
    value: str = "value"


_TAG_TABLES = {
    LOGGED_MODELS: _TagTable("logged_model_tags", "model_id", "tag_key", "tag_value"),
    REGISTERED_MODELS: _TagTable("registered_model_tags", "name"),
    PROMPTS: _TagTable("registered_model_tags", "name"),
    TRACES: _TagTable("trace_tags", "request_id"),
    EVALUATION_DATASETS: _TagTable("evaluation_dataset_tags", "dataset_id"),
}


def _now() -> int:
    return int(time.time() * 1000)


def _last_update(change: Change, name: str) -> int:
    """The later of the source's and the copy's. A store whose times go back is taken for an old backup of itself."""
    held_time = change.held.details.get(name, 0) if change.held else 0
    return int(max(change.entity.details.get(name, _now()), held_time))


def _writing(store: Store, get_tables: Callable[[], Tables | None]) -> tuple[DatabaseWriter, Tables]:
    writer = store.writer()  # first, since this gives an empty database its schema
    tables = get_tables()
    assert isinstance(writer, DatabaseWriter) and tables
    return writer, tables


def _mark_of(change: Change) -> dict[str, str]:
    assert change.entity.mark
    return {MARK: change.entity.mark.dumps()}


class _Experiments(ExperimentHolder):
    def __init__(self, store: Store, tables: Callable[[], Tables | None]) -> None:
        super().__init__(store)
        self._tables = tables

    def _listed(self) -> Sequence[Experiment]:
        return self._store.experiments() if self._tables() else ()

    def can_keep_id(self, experiment: Entity) -> bool:
        if not (tables := self._tables()):
            return is_keepable(experiment.id)
        with tables.reading() as connection:
            return free_experiment_id(connection, experiment.id) is not None

    def _create(self, name: str, old_id: str, tags: dict[str, str]) -> str:
        writer = self._store.writer()
        with writer.together():
            id = writer.create_experiment(name, old_id)
            writer.tag_experiment(id, tags)
        return id

    def _set_tags(self, id: str, tags: dict[str, str]) -> None:
        writer, tables = _writing(self._store, self._tables)
        with writer.together() as connection:
            for key, value in tags.items():
                tables.replace(connection, "experiment_tags", {"experiment_id": int(id), "key": key}, {"value": value})

    def _rename(self, new_names: Sequence[tuple[str, str]]) -> None:
        writer, tables = _writing(self._store, self._tables)
        with writer.together() as connection:
            for id, name in new_names:
                columns = {"name": name, "last_update_time": _now()}
                tables.update(connection, "experiments", {"experiment_id": int(id)}, columns)


class DatabaseHolder(Holder):
    _reader: DatabaseReader

    def __init__(
        self, store: Store, reader: DatabaseReader, tables: Callable[[], Tables | None], locations: Locations
    ) -> None:
        super().__init__(store, reader, _Experiments(store, tables))
        self._tables = tables
        self._locations = locations

    def holds(self, kind: str) -> bool:
        if kind not in _NEEDS:
            return kind == EXPERIMENTS
        table, release = _NEEDS[kind]
        tables = self._tables()
        return table in tables.names if tables else sdk.release(sdk.version()) >= release

    def _find_traces(self, wanted: Sequence[Entity]) -> Iterable[Entity]:
        return self._reader.traces_with([entity.id for entity in wanted])

    def _marks(self, kind: str, experiment_ids: Sequence[str]) -> Iterable[tuple[str, str | None]]:
        return self._reader.marks(kind)

    def _put(self, kind: str, changes: Sequence[Change]) -> None:
        writer, tables = _writing(self._store, self._tables)
        experiments = {name: int(id) for name, id in self._experiment_ids(changes).items()}
        with writer.together() as connection:
            if kind == TRACES:
                traces.put(connection, tables, self._locations, changes, experiments)
                return
            rows = _Rows(connection, tables, self._locations, experiments)
            for change in changes:
                if kind == LOGGED_MODELS:
                    rows.put_model(change)
                elif kind == EVALUATION_DATASETS:
                    rows.put_dataset(change)
                else:
                    rows.put_registered(change)

    def _mark(self, marks: Sequence[tuple[Entity, Mark]]) -> None:
        writer, tables = _writing(self._store, self._tables)
        with writer.together() as connection:
            for held, mark in marks:
                tags = _TAG_TABLES[held.kind]
                tables.update(connection, tags.name, {tags.owner: held.id, tags.key: MARK}, {tags.value: mark.dumps()})


class _Rows:
    """The writes of one transaction."""

    def __init__(
        self, connection: sql.Connection, tables: Tables, locations: Locations, experiments: dict[str, int]
    ) -> None:
        self._connection = connection
        self._tables = tables
        self._locations = locations
        self._experiments = experiments

    def _first(self, table: str, **which: Any) -> Row | None:
        return next(iter(self._tables.rows(self._connection, table, **which)), None)

    def _insert(self, table: str, row: Row) -> None:
        self._tables.insert(self._connection, table, [row])

    def _replace(self, table: str, which: Row, **rest: Any) -> None:
        self._tables.replace(self._connection, table, which, rest)

    def _free_id(self, table: str, column: str, id: str) -> str:
        """An id that is unused in every workspace, also among deleted rows."""
        is_taken = self._tables.rows_by(self._connection, table, column, [id])
        return f"{id.partition('-')[0]}-{uuid.uuid4().hex}" if is_taken else id

    def _has_deleted_copy(self, model: Entity, experiment: int) -> bool:
        if not self._first("logged_models", model_id=model.id, experiment_id=experiment, lifecycle_stage="deleted"):
            return False
        tag = self._first("logged_model_tags", model_id=model.id, tag_key=MARK)
        mark = Mark.loads(tag["tag_value"]) if tag else None
        return mark is not None and mark.origin == model.origin

    def _new_model(self, model: Entity) -> str:
        experiment = self._experiments[model.projects[0]]
        if self._has_deleted_copy(model, experiment):  # it keeps the id, by which the team's code loads the model
            self._tables.update(
                self._connection, "logged_models", {"model_id": model.id}, {"lifecycle_stage": "active"}
            )
            return model.id
        id = self._free_id("logged_models", "model_id", model.id)
        location = self._locations.in_experiment(self._connection, experiment, "models", id, has_old_id=id == model.id)
        times = {
            name: model.details.get(name, _now()) for name in ("creation_timestamp_ms", "last_updated_timestamp_ms")
        }
        row = {
            "model_id": id,
            "experiment_id": experiment,
            "name": model.details["name"],
            "artifact_location": location,
        }
        self._insert(
            "logged_models", row | times | {"status": forms.STATUSES.index("PENDING"), "lifecycle_stage": "active"}
        )
        return id

    def put_model(self, change: Change) -> None:
        model = change.entity
        experiment = self._experiments[change.entity.projects[0]]
        which = {"model_id": change.held.id if change.held else self._new_model(model)}
        columns = {column: model.fields[path] for path, column in _MODEL_COLUMNS.items() if path in change.paths}
        if change.held and "status" in change.paths:  # a new one is pending until it has its files
            columns["status"] = forms.STATUSES.index(model.fields["status"])
        self._tables.update(self._connection, "logged_models", which, columns)
        for noun, values in (("param", change.under("params/")), ("tag", change.under("tags/") | _mark_of(change))):
            for key, value in values.items():
                rest = {f"{noun}_value": value, "experiment_id": experiment}
                self._replace(f"logged_model_{noun}s", which | {f"{noun}_key": key}, **rest)
        for role, (source_type, destination_type) in _ROLES.items():
            for run_id, step in change.under(role).items():
                link = {"source_type": source_type, "source_id": run_id, "destination_type": destination_type}
                self._replace(
                    "inputs", link | {"destination_id": which["model_id"]}, input_uuid=uuid.uuid4().hex, step=step
                )
        for name in change.under("points/"):
            for point in forms.model_points(model, f"points/{name}"):
                stamp = {
                    column: point.pop(column)
                    for column in ("metric_name", "metric_timestamp_ms", "metric_step", "run_id")
                }
                self._replace("logged_model_metrics", which | stamp, experiment_id=experiment, **point)

    def put_registered(self, change: Change) -> None:
        entity = change.entity
        held = change.held
        which = {"name": entity.fields["name"]}
        if held and "name" in change.paths:
            for table in _OF_THE_REGISTRY:  # not every database hands the change on
                self._tables.update(self._connection, table, {"name": held.name}, which)
        updated = _last_update(change, "last_updated_time")
        if not held:
            self._insert("registered_models", which | {"creation_time": entity.details.get("creation_time", _now())})
        about = {"description": entity.fields["description"]} if "description" in change.paths else {}
        self._tables.update(self._connection, "registered_models", which, about | {"last_updated_time": updated})
        tags = change.under("tags/") | _mark_of(change)
        if any(path.startswith(IN_PROJECT) for path in change.paths):
            ids = (str(self._experiments[name]) for name in entity.projects)
            tags[forms.PROMPT_EXPERIMENTS] = forms.with_experiments(held, ids)
        for key, value in tags.items():
            self._replace("registered_model_tags", which | {"key": key}, value=value)
        self._versions_and_aliases(change)

    def _versions_and_aliases(self, change: Change) -> None:
        entity = change.entity
        held = change.held
        which = {"name": entity.fields["name"]}
        used = {row["version"] for row in self._tables.rows(self._connection, "model_versions", **which)}
        live = set(forms.version_numbers(held)) if held else set()
        for number in forms.version_numbers(entity):
            if f"versions/{number}" in change.paths and number not in live:
                self._new_version(entity, number, used)
                live.add(number)
            if number in live:
                self._version(change, number)
        for number in set(map(int, change.under("numbers/"))) - used - live:  # as MLflow leaves a deleted one
            gone = {"current_stage": forms.DELETED, "source": "REDACTED-SOURCE-PATH", "run_id": "REDACTED-RUN-ID"}
            self._insert("model_versions", which | gone | {"version": number, "status": "READY"})
        for alias, number in change.under("aliases/").items():
            if number in live:
                self._replace("registered_model_aliases", which | {"alias": alias}, version=number)

    def _new_version(self, entity: Entity, number: int, used: set[int]) -> None:
        if number in used:
            raise PermanentError(
                f"The destination has deleted a version {number} of its own, and cannot use that number again. "
                "Register the source's under a number that neither store has used, and delete the old one."
            )
        details = {"creation_time": _now(), "last_updated_time": _now(), "status": "READY"}
        details |= entity.details.get(f"versions/{number}", {})
        self._insert("model_versions", details | {"name": entity.fields["name"], "version": number})

    def _version(self, change: Change, number: int) -> None:
        entity = change.entity
        path = f"versions/{number}"
        which = {"name": entity.fields["name"], "version": number}
        tags = change.under(f"{path}/tags/")
        columns = {name: value for name, value in change.under(f"{path}/").items() if "/" not in name}
        if "stage" in columns:
            columns["current_stage"] = columns.pop("stage")
        if path in change.paths:
            columns |= self._source(entity, number)
            tags = forms.version_tags(entity, number)
        self._tables.update(self._connection, "model_versions", which, columns)
        for key, value in tags.items():
            self._replace("model_version_tags", which | {"key": key}, value=value)

    def _source(self, entity: Entity, number: int) -> dict[str, str]:
        """The columns that say where a version's files are in this store."""
        content = entity.fields[f"versions/{number}"]
        if "owner" not in content:
            return dict.fromkeys(("source", "storage_location"), content.get("uri", forms.PROMPT_SOURCE))
        owner = content["owner"]
        path = [content["path"]] if content["path"] else []
        if run := self._first("runs", run_uuid=owner):
            return dict.fromkeys(("source", "storage_location"), below(run["artifact_uri"], *path))
        if not (model := self._first("logged_models", model_id=owner)):
            raise PermanentError(f"The destination no longer has {owner}, whose files are version {number}.")
        self._name_version(model, {"name": entity.fields["name"], "version": number})
        location = below(model["artifact_location"], *path)
        return {"source": location if path else f"models:/{owner}", "storage_location": location}

    def _name_version(self, model: Row, version: Row) -> None:
        """The page of a logged model shows its versions by this tag."""
        which = {"model_id": model["model_id"], "tag_key": forms.MODEL_VERSIONS}
        tag = self._first("logged_model_tags", **which)
        versions = json.loads(tag["tag_value"]) if tag else []
        value = json.dumps([*(other for other in versions if other != version), version])
        self._replace("logged_model_tags", which, tag_value=value, experiment_id=model["experiment_id"])

    def put_dataset(self, change: Change) -> None:
        dataset = change.entity
        held = change.held
        which = {"dataset_id": held.id if held else self._free_id("evaluation_datasets", "dataset_id", dataset.id)}
        about = {name: value for name, value in dataset.details.items() if not name.startswith("records/")}
        written = records.to_write(change)
        count = len(written.keys() | (held.under("records/") if held else {}))
        about |= {"name": dataset.fields["name"], "profile": json.dumps({"num_records": count})}
        if held:
            about["last_update_time"] = _last_update(change, "last_update_time")
            self._tables.update(self._connection, "evaluation_datasets", which, about)
        else:
            self._insert("evaluation_datasets", which | about)
        for key, value in (change.under("tags/") | _mark_of(change)).items():
            self._replace("evaluation_dataset_tags", which | {"key": key}, value=value)
        for name in dataset.projects:
            if IN_PROJECT + name not in change.paths:
                continue
            link = {
                "source_type": "evaluation_dataset",
                "source_id": which["dataset_id"],
                "destination_type": "experiment",
            }
            rest = {"association_id": f"a-{uuid.uuid4().hex}", "created_time": _now()}
            self._replace("entity_associations", link | {"destination_id": str(self._experiments[name])}, **rest)
        for id in records.superseded_ids(change, written):
            self._tables.delete(self._connection, "evaluation_dataset_records", which | {"dataset_record_id": id})
        for key, record in written.items():
            self._record(which, record, dataset.details.get(f"records/{key}", {}))

    def _record(self, dataset: Row, record: Row, details: Row) -> None:
        table = "evaluation_dataset_records"
        which = {**dataset, "input_hash": forms.input_hash(record["inputs"])}
        self._tables.delete(self._connection, table, which)
        source = record["source"]
        outputs = record["outputs"]
        row = {**which, **details, **record, "outputs": None if outputs is None else {WRAPPED: outputs}}
        row["dataset_record_id"] = self._free_id(table, "dataset_record_id", details.get("dataset_record_id", "dr-"))
        about = {
            "source_type": source.get("source_type"),
            "source_id": (source.get("source_data") or {}).get("trace_id"),
        }
        self._insert(table, row | about)
