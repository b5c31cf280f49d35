"""What we write in a database, and whether its schema can take that. An existing schema is never changed."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy
from sqlalchemy import Engine

from ....errors import PermanentError
from ....model import listed
from ....storage import STAGING
from ....toolkit import holding, waiting
from .. import sdk
from ..limits import PARAM_LENGTH, TAG_LENGTH


def table(name: str, *columns: str) -> Any:
    return sqlalchemy.table(name, *map(sqlalchemy.column, columns))


_POINT = ("run_uuid", "key", "value", "timestamp", "step", "is_nan")
METRICS = table("metrics", *_POINT)
LATEST = table("latest_metrics", *_POINT)
TAGS = table("tags", "run_uuid", "key", "value")
PARAMS = table("params", "run_uuid", "key", "value")
EXPERIMENT_TAGS = table("experiment_tags", "experiment_id", "key", "value")
EXPERIMENTS = table(
    "experiments",
    *("experiment_id", "name", "artifact_location", "lifecycle_stage", "creation_time", "last_update_time"),
    "workspace",  # only where the schema has it
)
RUNS = table(
    "runs",
    *("run_uuid", "experiment_id", "name", "user_id", "status", "start_time", "end_time", "artifact_uri"),
    *("lifecycle_stage", "source_type", "source_name", "source_version", "entry_point_name"),
)
# These have not changed from MLflow 2.0 to 3.18. A metric's key is what makes a repeated point harmless.
_PRIMARY_KEYS = {
    EXPERIMENTS: {"experiment_id"},
    EXPERIMENT_TAGS: {"experiment_id", "key"},
    RUNS: {"run_uuid"},
    TAGS: {"run_uuid", "key"},
    PARAMS: {"run_uuid", "key"},
    METRICS: set(_POINT),
    LATEST: {"run_uuid", "key"},
}
_FIRST_TABLES = {"experiments", "runs", "tags", "metrics", "params"}


class Schema(NamedTuple):
    """What differs between the schemas that can be written."""

    param_length: int
    tag_length: int
    has_workspaces: bool


def measure(engine: Engine) -> Schema:
    inspector = sqlalchemy.inspect(engine)

    def types(name: str) -> dict[str, Any]:
        return {column["name"]: column["type"] for column in inspector.get_columns(name)}

    def length(name: str, most: int) -> int:
        return min(getattr(types(name).get("value"), "length", None) or most, most)

    return Schema(length("params", PARAM_LENGTH), length("tags", TAG_LENGTH), "workspace" in types("experiments"))


def _obstacles(engine: Engine, tables: set[str]) -> Iterator[str]:
    """Judged by the tables and not by the revision, so that a schema newer than any that we know can pass."""
    inspector = sqlalchemy.inspect(engine)
    yield from (f"{name} is left from an upgrade that broke off" for name in tables if name.startswith("_alembic_tmp"))
    for ours, key in _PRIMARY_KEYS.items():
        if ours.name not in tables:
            yield f"it has no table {ours.name}"
            continue
        columns = {column["name"]: column for column in inspector.get_columns(ours.name)}
        if missing := [name for name in ours.c.keys() if name not in columns and name != "workspace"]:  # noqa: SIM118
            yield f"{ours.name} lacks {listed(missing)}"
        elif set(inspector.get_pk_constraint(ours.name)["constrained_columns"]) != key:
            yield f"{ours.name} has another primary key"
        for name, column in columns.items():
            if obstacle := _column_obstacle(ours, name, column):
                yield obstacle


def _column_obstacle(ours: sqlalchemy.TableClause, name: str, column: Mapping[str, Any]) -> str | None:
    fills_itself = column["nullable"] or column["default"] is not None or {"computed", "identity"} & column.keys()
    if name not in ours.c and not fills_itself:
        return f"{ours.name}.{name} needs a value that trainer-sync does not know"
    if ours in (METRICS, LATEST) and name == "value" and not isinstance(column["type"], sqlalchemy.Float):
        return f"{ours.name}.value is {column['type']}, which does not hold every number"
    return None


def check(engine: Engine, where: str) -> bool:
    """Whether the database has a schema. One that cannot be written safely is refused."""
    tables = set(sqlalchemy.inspect(engine).get_table_names())
    with engine.connect() as connection:
        revision = None
        if "alembic_version" in tables:
            revision = connection.scalar(sqlalchemy.text("SELECT version_num FROM alembic_version"))
        # MLflow commits these five before it migrates them, so a kill in between leaves them there, empty.
        if revision is None and not tables & _FIRST_TABLES and (not tables or engine.dialect.name != "sqlite"):
            return False
        if revision is None and tables <= _FIRST_TABLES | {"alembic_version"} and "experiments" in tables:  # noqa: SIM102
            if not connection.scalar(sqlalchemy.text("SELECT count(*) FROM experiments")):
                return False
    if "runs" not in tables:
        raise PermanentError(f"{where} is not an MLflow database. Name another one, or a new file.")
    if obstacle := next(_obstacles(engine, tables), None):
        raise PermanentError(
            f"{where} has the schema {revision or 'of no revision'}, which cannot be written safely: {obstacle}. "
            "Nothing was changed. If it is from before MLflow 2, back it up and run `mlflow db upgrade`. "
            "Otherwise push to a server that serves it, or upgrade trainer-sync."
        )
    return True


def create(engine: Engine, path: Path | None) -> None:
    """Gives an empty database the installed MLflow's schema."""
    with waiting("MLflow to make the tables of a new database"):
        if path:
            engine.dispose()
            _create_sqlite(path)
        else:
            sdk.create_schema(engine)


def _create_sqlite(path: Path) -> None:
    """Build the schema aside and move it into place, since a half-migrated file could never be opened again."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f"{STAGING}-{path.name.replace('.', '-')}")
    with holding(FileLock(f"{staged}.lock")):
        if not path.exists() or not path.stat().st_size:
            with tempfile.TemporaryDirectory() as folder:
                built = Path(folder, "mlflow.db")
                engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=str(built)))
                sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = OFF"))
                sdk.create_schema(engine)
                engine.dispose()
                try:
                    with built.open("rb") as source, staged.open("wb") as target:
                        shutil.copyfileobj(source, target)
                        target.flush()
                        os.fsync(target.fileno())
                    staged.replace(path)
                finally:
                    staged.unlink(missing_ok=True)
    Path(f"{staged}.lock").unlink(missing_ok=True)
