"""How an MLflow database or folder is recognised."""

import re
from itertools import islice
from pathlib import Path

from ...contract import Detector
from ...errors import PermanentError, TemporaryError
from ...storage import Listing, Place
from ...toolkit.sqlite import read_sqlite


def _has_meta(folder: Place, field: bytes) -> bool:
    try:
        with (folder / "meta.yaml").open() as meta:
            return field in meta.read(4096)
    except OSError:
        return False


def _is_experiment(folder: Place) -> bool:
    """An experiment that has lost its own meta.yaml is known by its runs."""
    if _has_meta(folder, b"artifact_location"):
        return True
    try:
        runs = (run for name, run in folder.listing().folders.items() if len(name) == 32)
        return any(_has_meta(run, b"artifact_uri") for run in islice(runs, 3))
    except OSError:
        return False


def _has_tables(file: Path) -> bool:
    query = "SELECT count(*) FROM pragma_table_info('runs') WHERE name IN ('run_uuid', 'experiment_id')"
    try:
        return bool(read_sqlite(file, lambda connection: connection.execute(query).fetchone()[0] == 2))
    except (PermanentError, TemporaryError, OSError):
        return False


class MlflowDetector(Detector):
    priority = 40
    searches_trees = False
    schemes = ("sqlite", "postgresql", "mysql", "mssql")

    def reads(self, file: Place) -> bool:
        try:
            file.stat()
            with file.open() as head:
                return head.read(16) == b"SQLite format 3\0"
        except OSError:
            return False

    def is_store(self, folder: Place, listing: Listing) -> bool:
        numbered = (child for name, child in listing.folders.items() if name.isdecimal())
        return any(map(_is_experiment, islice(numbered, 3)))

    def holds_attachments(self, folder: Place, listing: Listing) -> bool:
        """A database keeps each run's files in `EXPERIMENT/RUN/artifacts`, and a logged model's likewise."""
        return "artifacts" in listing.folders and bool(re.fullmatch(r"(m-)?[0-9a-f]{32}", folder.name))

    def found_in(self, listing: Listing) -> list[Place]:
        """The stores in a folder.

        A file that is named after MLflow counts even if it is damaged, so that it is reported.
        """
        stores = []
        for name, file in listing.files.items():
            is_named = "mlflow" in name.lower()
            may_be_database = is_named or ".db" in name.lower() or ".sqlite" in name.lower()
            if may_be_database and file.local and self.reads(file) and (is_named or _has_tables(file.local)):
                stores.append(file)
        return stores
