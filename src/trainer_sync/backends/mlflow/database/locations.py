"""Where a database's new experiments, runs and models keep their files. That is never where their source does."""

import os
import re
from pathlib import Path

import sqlalchemy as sql

from ....errors import PermanentError
from ..artifacts import SERVED, below, path_at
from ..store import SQLITE_SUFFIXES
from .schema import EXPERIMENTS, RUNS, table

_MODELS = table("logged_models", "model_id", "artifact_location")


def _as_location(folder: Path) -> str:
    return folder.as_uri() if os.name == "nt" else str(folder)


def _with_random_suffix(names: tuple[str, ...]) -> tuple[str, ...]:
    return (*names[:-1], f"{names[-1]}-{os.urandom(2).hex()}")


class Locations:
    def __init__(self, file: Path | None, database: str, *, is_served: bool) -> None:
        """`file` is that of an SQLite database. With `is_served`, a server passes the files on."""
        self._file = file
        self._is_served = is_served
        self._folder = file.parent if file else Path.cwd()
        self._mlruns = self._folder / "mlruns"
        self._own_root = self._folder / f"{Path(database).stem}-artifacts"
        """Used in place of an `mlruns/` that may be another store's."""
        self._is_shared: bool | None = None

    def _shares_mlruns(self, connection: sql.Connection) -> bool:
        """Whether `mlruns/` may be another store's, and be deleted with it."""
        if self._is_shared is None:
            self._is_shared = self._has_other_database() or self._has_foreign_folders(connection)
        return self._is_shared

    def _has_other_database(self) -> bool:
        files = self._folder.iterdir() if self._file else ()
        return any(file.suffix in SQLITE_SUFFIXES and file != self._file for file in files)

    def _has_foreign_folders(self, connection: sql.Connection) -> bool:
        """Whether `mlruns/` has the files of a run or a model that is not this database's."""
        if not self._mlruns.is_dir():
            return False
        ids = {run.name for run in self._mlruns.glob("*/*") if len(run.name) == 32}
        ids |= {model.name for model in self._mlruns.glob("*/models/m-*")}
        queries = [sql.select(RUNS.c.run_uuid, RUNS.c.artifact_uri)]
        if sql.inspect(connection).has_table(_MODELS.name):
            queries.append(sql.select(_MODELS))
        for query in queries:
            # A copy may have its source's id, but it then has its files elsewhere.
            ids -= {id for id, location in connection.execute(query) if self._own_root.name not in (location or "")}
        return bool(ids)

    def root(self, connection: sql.Connection) -> str:
        """Above new experiments: `mlruns/` as in MLflow, if that is this store's alone."""
        if self._is_served:
            return f"{SERVED}/"
        return _as_location(self._own_root if self._shares_mlruns(connection) else self._mlruns)

    def in_experiment(self, connection: sql.Connection, experiment_id: int, *names: str, has_old_id: bool) -> str:
        """The artifact location of a new run or model, whose id is the last name.

        With `has_old_id` that is its source's id, so the usual location could be its source's folder.
        """
        if not re.fullmatch(r"\w[\w.-]*", names[-1]):
            raise PermanentError(f"The id {names[-1]!r} cannot be the name of a folder.")
        query = sql.select(EXPERIMENTS.c.artifact_location).where(EXPERIMENTS.c.experiment_id == experiment_id)
        root = connection.scalar(query) or below(self.root(connection), str(experiment_id))
        if not has_old_id:
            return below(root, *names, "artifacts")
        folder = path_at(root, self._folder)
        if folder is None:  # two stores may have one bucket, and a listing would not show a run without files
            return below(root, *_with_random_suffix(names), "artifacts")
        is_taken = folder.joinpath(*names).exists()
        if is_taken or (folder.is_relative_to(self._mlruns) and self._shares_mlruns(connection)):
            root = below(_as_location(self._own_root), str(experiment_id))
            if self._own_root.joinpath(str(experiment_id), *names).exists():
                names = _with_random_suffix(names)
        return below(root, *names, "artifacts")
