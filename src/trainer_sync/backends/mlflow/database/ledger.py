"""`Ledger` for a database. It counts rows, and never selects a value from a table that may hold secrets."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from ....model import UNKNOWN, Entry
from ....storage import place
from ....toolkit.leftovers import unclaimed
from ..artifacts import EXPERIMENT_DEPTH, MODEL_DEPTH, RUN_DEPTH, path_at
from ..environment import DEFAULT_WORKSPACE, workspace
from ..extras import LOGGED_MODELS, NO_PLACE, REGISTERED_MODELS, SOURCE_RUN, TRACES
from ..ledger import NOT_CARRIED, child_run, model_link, not_text, unknown
from ..store import Experiment, Header
from ..tags import PARENT
from .schema import EXPERIMENTS, PARAMS, RUNS, TAGS, table

# The tables that are read, with each column that is carried, or that only says where and when this store keeps a row.
_READ_COLUMNS = {
    "experiments": "experiment_id name artifact_location lifecycle_stage creation_time last_update_time workspace",
    "experiment_tags": "experiment_id key value",
    "runs": "run_uuid experiment_id name user_id status start_time end_time artifact_uri lifecycle_stage deleted_time "
    "source_type source_name source_version entry_point_name",
    "params": "run_uuid key value",
    "tags": "run_uuid key value",
    "metrics": "run_uuid key value timestamp step is_nan",
    "latest_metrics": "run_uuid key value timestamp step is_nan",
    "datasets": "dataset_uuid experiment_id name digest dataset_source_type dataset_source dataset_schema "
    "dataset_profile",
    "inputs": "input_uuid source_type source_id destination_type destination_id step",
    "input_tags": "input_uuid name value",
}
# Parts of the logged models, traces and registered names that `Extras` lists, each of which is an entry as a whole.
_LISTED_TABLES = {
    LOGGED_MODELS: "logged_models logged_model_params logged_model_tags logged_model_metrics",
    TRACES: "trace_info trace_tags trace_request_metadata trace_metrics spans span_metrics assessments",
    REGISTERED_MODELS: "registered_models registered_model_tags registered_model_aliases model_versions "
    "model_version_tags",
}
# The tables that `moving/` copies, with each column that it carries, or derives when it writes.
_MOVED_COLUMNS = {
    "logged_models": "model_id experiment_id name artifact_location creation_timestamp_ms last_updated_timestamp_ms "
    "status lifecycle_stage model_type source_run_id status_message",
    "logged_model_params": "model_id experiment_id param_key param_value",
    "logged_model_tags": "model_id experiment_id tag_key tag_value",
    "logged_model_metrics": "model_id metric_name metric_timestamp_ms metric_step metric_value experiment_id run_id "
    "dataset_uuid dataset_name dataset_digest",
    "registered_models": "name creation_time last_updated_time description workspace",
    "registered_model_tags": "name key value workspace",
    "registered_model_aliases": "name alias version workspace",
    "model_versions": "name version creation_time last_updated_time description user_id current_stage source run_id "
    "status status_message run_link storage_location workspace",
    "model_version_tags": "name version key value workspace",
    "trace_info": "request_id experiment_id timestamp_ms execution_time_ms status client_request_id request_preview "
    "response_preview db_payload_generation trace_name session_id input_tokens output_tokens total_tokens "
    "cache_read_input_tokens cache_creation_input_tokens cache_creation_input_tokens_above_1hr input_cost output_cost "
    "total_cost",
    "trace_tags": "request_id key value",
    "trace_request_metadata": "request_id key value",
    "trace_metrics": "request_id key value",
    "spans": "trace_id experiment_id span_id parent_span_id name type status start_time_unix_nano end_time_unix_nano "
    "duration_ns content input_cost output_cost total_cost model_name model_provider dimension_attributes",
    "span_metrics": "trace_id span_id key value",
    "assessments": "assessment_id trace_id name assessment_type value error created_timestamp last_updated_timestamp "
    "source_type source_id run_id span_id rationale overrides valid assessment_metadata experiment_id "
    "trace_timestamp_ms aggregate_value is_numeric_value",
    "evaluation_datasets": "dataset_id name schema profile digest created_time last_update_time created_by "
    "last_updated_by workspace",
    "evaluation_dataset_tags": "dataset_id key value",
    "evaluation_dataset_records": "dataset_record_id dataset_id inputs outputs expectations tags source source_id "
    "source_type created_time last_update_time created_by last_updated_by input_hash",
}
# The server's own state, and sums that it works out from the traces.
_IGNORED_TABLES = frozenset(
    {
        "alembic_version",
        "job_locks",
        "scheduler_leases",
        "sql_trace_metric_daily_rollups",
        "sql_span_cost_daily_rollups",
        "sql_assessment_daily_rollups",
        "sql_trace_rollup_rebuild_queue",
    }
)
# These only give `--accept` a better word than `unknown`. The first table has one row for each thing, and the others
# have its parts.
_NAMED_TABLES = {
    "evaluation datasets": "evaluation_datasets evaluation_dataset_tags evaluation_dataset_records",
    "scorers": "scorers scorer_versions scorer_tags online_scoring_configs",
    "label schemas": "label_schemas",
    "review queues": "review_queues review_queue_items review_queue_users review_queue_label_schemas",
    "issues": "issues issue_categories",
    "skills": "skills skill_versions skill_tags skill_version_tags skill_aliases",
    "mcp servers": "mcp_servers mcp_server_versions mcp_server_tags mcp_server_version_tags mcp_server_aliases "
    "mcp_access_endpoints",
    "secrets": "secrets",
    "webhooks": "webhooks webhook_events",
    "jobs": "jobs",
    "gateway endpoints": "endpoints endpoint_tags endpoint_bindings endpoint_model_mappings guardrail_configs",
    "gateway models": "model_definitions",
    "guardrails": "guardrails",
    "budgets": "budget_policies",
    "workspaces": "workspaces",
}
_KINDS = {name: kind for kind, names in (_LISTED_TABLES | _NAMED_TABLES).items() for name in names.split()}
_INPUTS = table("inputs", "source_type", "source_id", "destination_type", "destination_id")
_ASSOCIATIONS = table("entity_associations", "source_type", "source_id", "destination_type", "destination_id")
_RUN_ID = sql.bindparam("run_id", type_=sql.Text)


def _main_table(kind: str) -> str:
    """The table that has one row for each thing of a kind in `_NAMED_TABLES`."""
    return _NAMED_TABLES[kind].split()[0]


def _as_text(column: Any) -> Any:
    return sql.cast(column, sql.Text)


def _has_data(column: Any) -> Any:
    return column.is_not(None) & (_as_text(column) != "")


class DatabaseLedger:
    def __init__(
        self,
        rows: Callable[..., Sequence[Any]],
        tables: Callable[[], list[str]],
        columns: Callable[[str], set[str]],
        in_workspace: Callable[[str], Any],
        file: Path | None,
    ) -> None:
        """`file` is that of an SQLite database."""
        self._rows = rows
        self._in_workspace = in_workspace
        self._file = file
        self._table_names = cache(tables)
        self._table = cache(lambda name: table(name, *sorted(columns(name))))

    def _has(self, name: str) -> bool:
        return name in self._table_names()

    def _count(self, source: Any, *conditions: Any) -> int:
        return int(self._rows(sql.select(sql.func.count()).select_from(source).where(*conditions))[0][0])

    def _unknown_columns(self, name: str) -> list[Any]:
        if not self._has(name):
            return []
        return [
            column
            for column in self._table(name).c
            if column.name not in (_READ_COLUMNS | _MOVED_COLUMNS)[name].split()
        ]

    def _filled_unknown_columns(self, name: str, which: Callable[[Any], Any]) -> Iterator[Entry]:
        """An entry for each unknown column that has data. `which` chooses the rows, given the table's columns."""
        for column in self._unknown_columns(name):
            if count := self._count(column.table, _has_data(column), which(column.table.c)):
                yield unknown(f"the column {name}.{column.name}", count)

    def in_run(self, run: Header) -> Iterator[Entry]:
        for name in ("runs", "params", "tags", "metrics", "latest_metrics"):
            yield from self._filled_unknown_columns(name, lambda columns: columns.run_uuid == run.id)
        if self._has("inputs"):
            yield from self._inputs(run.id)
        if self._has("logged_model_metrics"):
            points = table("logged_model_metrics", "model_id", "run_id")
            for (model_id,) in self._rows(sql.select(points.c.model_id).where(points.c.run_id == run.id).distinct()):
                yield model_link(model_id)
        if self._file:  # other databases refuse such values
            for kind, source in (("params", PARAMS), ("tags", TAGS)):
                query = sql.select(source.c.key, sql.cast(source.c.value, sql.LargeBinary))
                for key, stored in self._rows(query.where(source.c.run_uuid == run.id)):
                    yield from not_text(kind, key, stored or b"")

    def _inputs(self, run_id: str) -> Iterator[Entry]:
        link = _INPUTS.c
        of_this_run = (link.source_id == run_id) | (link.destination_id == run_id)
        datasets = table("datasets", "dataset_uuid")
        for source_type, source_id, destination_type, destination_id in self._rows(
            sql.select(_INPUTS).where(of_this_run)
        ):
            if destination_type in ("MODEL_INPUT", "MODEL_OUTPUT"):
                yield model_link(destination_id)
            elif (source_type, destination_type) != ("DATASET", "RUN"):
                yield unknown(f"a row of the table inputs, from {source_type} to {destination_type}")
            elif not self._count(datasets, datasets.c.dataset_uuid == source_id):
                yield Entry(UNKNOWN, f"the input {source_id}", "the store no longer has that dataset")
        used: Any = sql.select(sql.column("input_uuid")).select_from(_INPUTS).where(of_this_run)
        for name in ("inputs", "input_tags"):
            yield from self._filled_unknown_columns(name, lambda columns: columns.input_uuid.in_(used))

    def referring_to(self, run: Header) -> Iterator[Entry]:
        nested = (TAGS.c.key == PARENT) & (TAGS.c.value == run.id) & (TAGS.c.run_uuid == RUNS.c.run_uuid)
        children = sql.select(RUNS.c.run_uuid, RUNS.c.name).where(nested, RUNS.c.lifecycle_stage != "deleted")
        for child_id, name in self._rows(children):
            yield child_run(child_id, name)
        for kind, name, query in self._searches:
            if count := self._rows(query, {"run_id": run.id})[0][0]:
                yield Entry(kind, name, "it names this run", count)

    @cached_property
    def _searches(self) -> list[tuple[str, str, Any]]:
        """For each place that may name a run: its kind, its name, and a query that counts the rows which do."""
        searches = []
        for name in self._table_names():
            source = self._table(name)
            columns = list(source.c)
            conditions = []
            if name in _READ_COLUMNS:
                columns = self._unknown_columns(name)
            elif name == "trace_request_metadata":
                columns = [source.c.value]
                conditions = [source.c.key == SOURCE_RUN]
            elif name == "logged_models":
                columns = [source.c.source_run_id]
                conditions = [source.c.lifecycle_stage != "deleted"]
            elif name == "model_versions":
                conditions = [sql.func.coalesce(source.c.current_stage, "") != "Deleted_Internal"]
            elif name in _IGNORED_TABLES or _KINDS.get(name) in (LOGGED_MODELS, TRACES):
                # These may be huge, and MLflow has one column for a run in them.
                columns = [column for column in columns if name == "assessments" and column.name == "run_id"]
            if columns:
                names_the_run = sql.or_(*(_as_text(column).contains(_RUN_ID) for column in columns))
                query = sql.select(sql.func.count()).select_from(source).where(names_the_run, *conditions)
                kind = TRACES if name == _ASSOCIATIONS.name else _KINDS.get(name, UNKNOWN)
                searches.append((kind, f"the table {name}", query))
        return searches

    def in_store(
        self, experiments: Sequence[Experiment], claimed: Collection[str], *, whole_store: bool
    ) -> Iterator[Entry]:
        ids = [experiment.id for experiment in experiments]
        for name in ("experiments", "experiment_tags", "datasets"):
            yield from self._filled_unknown_columns(name, lambda columns: _as_text(columns.experiment_id).in_(ids))
        for name in _MOVED_COLUMNS:
            yield from self._filled_unknown_columns(name, lambda _: sql.true())
        for name in self._table_names():
            if name not in _READ_COLUMNS and name not in _IGNORED_TABLES and _KINDS.get(name) not in _LISTED_TABLES:
                yield from self._other_table(name, ids, whole_store)
        if whole_store:
            yield from self._rows_of_no_run()
        if self._file:
            yield from self._files_of_no_run(self._file, ids, claimed, whole_store)

    def _other_table(self, name: str, ids: list[str], whole_store: bool) -> Iterator[Entry]:
        source = self._table(name)
        kind = _KINDS.get(name, UNKNOWN)
        conditions = [self._in_workspace(name)]
        if name == _ASSOCIATIONS.name:  # those of a trace or an evaluation dataset are a part of it
            conditions.append(source.c.source_type.not_in(["trace", "evaluation_dataset"]))
        elif kind != UNKNOWN and name != _main_table(kind):
            if self._count(table(_main_table(kind))):  # these rows are parts of what that table's entry counts
                return
        elif name == "workspaces":  # every store has the default one, and the source names those that are not read
            conditions += [source.c.name != DEFAULT_WORKSPACE, source.c.name == workspace()]
        elif name == "label_schemas" and "is_default" in source.c:  # a server adds it when somebody looks
            conditions.append(source.c.is_default == sql.false())
        if not whole_store:
            conditions.append(self._in_experiments(source, ids, is_known=kind != UNKNOWN))
        if count := self._count(source, *conditions):
            if kind == UNKNOWN:
                yield unknown(f"the table {name}", count)
            else:
                yield Entry(kind, f"the table {name}", NO_PLACE if name in _MOVED_COLUMNS else NOT_CARRIED, count)

    def _in_experiments(self, source: Any, ids: list[str], *, is_known: bool) -> Any:
        """The condition for a row to belong to these experiments. In an unknown table, one that does not say may."""
        if "experiment_id" in source.c:
            owner = source.c.experiment_id
            return _as_text(owner).in_(ids) if is_known else _as_text(owner).in_(ids) | owner.is_(None)
        if source.name == "evaluation_datasets":
            link = _ASSOCIATIONS.c
            linked = sql.select(link.source_id).where(
                link.destination_type == "experiment", link.destination_id.in_(ids)
            )
            return source.c.dataset_id.in_(linked)
        for name in ("run_uuid", "run_id"):
            if name in source.c:
                elsewhere = sql.select(RUNS.c.run_uuid).where(_as_text(RUNS.c.experiment_id).not_in(ids))
                return sql.func.coalesce(_as_text(source.c[name]), "").not_in(elsewhere)
        return sql.false() if is_known else sql.true()

    def _rows_of_no_run(self) -> Iterator[Entry]:
        """SQLite checks a foreign key only on request, so a row may outlive the one that it belongs to."""
        if not self._file:
            return
        for name, owner, column in (
            ("runs", EXPERIMENTS, "experiment_id"),
            ("metrics", RUNS, "run_uuid"),
            ("params", RUNS, "run_uuid"),
            ("tags", RUNS, "run_uuid"),
        ):
            source = table(name, column)
            has_owner = sql.exists().where(owner.c[column] == source.c[column])
            if count := self._count(source, ~has_owner):
                yield Entry(
                    UNKNOWN, f"rows of the table {name}", f"their owner is not in the table {owner.name}", count
                )

    def _locations(self, name: str, column: str, database_folder: Path, depth: int, *conditions: Any) -> list[Path]:
        """The folders on this machine that a column names."""
        if not self._has(name):
            return []
        query: Any = sql.select(sql.column(column)).select_from(table(name)).where(*conditions)
        paths = (path_at(uri, database_folder, depth) for (uri,) in self._rows(query) if uri)
        return [path.resolve() for path in paths if path]

    def _files_of_no_run(
        self, file: Path, ids: list[str], claimed: Collection[str], whole_store: bool
    ) -> Iterator[Entry]:
        """Files that no run owns, in the experiments' artifact folders that lie beside the database."""
        database_folder = file.parent.resolve()
        chosen = _as_text(sql.column("experiment_id")).in_(ids)
        folders = self._locations("experiments", "artifact_location", database_folder, EXPERIMENT_DEPTH, chosen)
        roots = {folder for folder in folders if folder.is_relative_to(database_folder)}
        owned = self._locations("runs", "artifact_uri", database_folder, RUN_DEPTH)
        owned += self._locations("logged_models", "artifact_location", database_folder, MODEL_DEPTH)
        is_location = sql.column("key") == "mlflow.artifactLocation"
        owned += self._locations("trace_tags", "value", database_folder, MODEL_DEPTH, is_location)
        owned += [database_folder / f"{file.name}{suffix}" for suffix in ("", "-wal", "-shm", "-journal")]
        if whole_store:
            # MLflow names an experiment's folder by its id, in a root that is the store's as a whole.
            roots |= {root.parent for root in roots if root.name in ids and database_folder not in (root, root.parent)}
        accounted = {*claimed, *map(str, owned)}
        for root in sorted(roots):
            if str(root) not in accounted and not any(above in roots for above in root.parents):
                prefix = f"{root.relative_to(database_folder).as_posix()}/".removeprefix("./")
                yield from unclaimed(place(root), accounted, prefix)
