"""Makes sure of a database's schema before MLflow sees it, because MLflow upgrades an old one without asking."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy
from sqlalchemy import Engine

from ...errors import PermanentError
from ...storage import STAGING
from . import sdk

_FIRST_TABLES = {"experiments", "runs", "tags", "metrics", "params"}
_LOCKS = {
    "postgresql": "SELECT pg_advisory_xact_lock(hashtext('trainer-sync schema'))",
    "mysql": "SELECT GET_LOCK('trainer-sync schema', 3600)",
}


@contextmanager
def locked(engine: Engine) -> Iterator[None]:
    """Keeps pushes on other machines from making the schema too, or from judging one that is half made."""
    if engine.dialect.name not in _LOCKS:
        yield
        return
    with engine.connect() as connection:
        connection.detach()  # so that it really closes, which frees the lock
        connection.exec_driver_sql(_LOCKS[engine.dialect.name])
        yield


def check(engine: Engine, where: str) -> bool:
    """Whether the database has the installed MLflow's schema. False if it has none yet; any other is refused."""
    tables = set(sqlalchemy.inspect(engine).get_table_names())
    with engine.connect() as connection:
        found = None
        if "alembic_version" in tables:
            found = connection.scalar(sqlalchemy.text("SELECT version_num FROM alembic_version"))
        # MLflow commits these five before it migrates them, so a kill in between leaves them there, empty.
        if found is None and not tables & _FIRST_TABLES and (not tables or engine.dialect.name != "sqlite"):
            return False
        if found is None and tables <= _FIRST_TABLES | {"alembic_version"} and "experiments" in tables:  # noqa: SIM102
            if not connection.scalar(sqlalchemy.text("SELECT count(*) FROM experiments")):
                return False
    if "runs" not in tables:
        raise PermanentError(f"{where} is not an MLflow database. Name another one, or a new file.")
    if found != sdk.schema_revision():
        raise PermanentError(
            f"{where} has the schema {found}, and the installed MLflow {sdk.version()} needs {sdk.schema_revision()}. "
            "Nothing was changed. Install the MLflow version that made it, or push to a server that serves it, "
            "or back it up and run `mlflow db upgrade`."
        )
    return True


def create_sqlite(path: Path) -> None:
    """Build the schema aside and move it into place, since a half-migrated file could never be opened again."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f"{STAGING}-{path.name.replace('.', '-')}")
    with FileLock(f"{staged}.lock"):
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
