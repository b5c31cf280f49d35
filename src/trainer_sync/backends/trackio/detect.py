"""How Trackio's folder and databases are recognised."""

from ...contract import Detector, PermanentError, TemporaryError
from ...toolkit import STAGING, Listing, Place, read_sqlite

_OWN_FOLDERS = {"media", "inbox", "artifacts", "traces"}


def is_database(file: Place) -> bool:
    """By its columns or, since it may be damaged, by what Trackio keeps beside it."""
    if not (file.local and file.name.endswith(".db")):
        return False
    query = "SELECT count(*) FROM pragma_table_info('metrics') WHERE name IN ('run_name', 'metrics')"
    try:
        return bool(read_sqlite(file.local, lambda connection: connection.execute(query).fetchone()[0] == 2))
    except (PermanentError, TemporaryError, OSError):
        return file.local.with_suffix(".lock").exists() or (file.local.parent / "media" / file.local.stem).is_dir()


def holds_runs(listing: Listing) -> bool:
    inbox = listing.folders.get("inbox")
    if inbox and inbox.local and next(inbox.local.glob(f"*/{'[0-9]' * 8}.jsonl"), None):
        return True
    return any(map(is_database, listing.files.values()))


class TrackioDetector(Detector):
    priority = 35  # before MLflow, which takes any SQLite file
    searches_trees = False

    def reads(self, file: Place) -> bool:
        return is_database(file)

    def is_store(self, folder: Place, listing: Listing) -> bool:
        """Not if it has other folders: a database that was copied beside training runs must not hide them."""
        folders = {name for name in listing.folders if not name.startswith(STAGING)}
        return bool(folders) and folders <= _OWN_FOLDERS and holds_runs(listing)

    def found_in(self, listing: Listing) -> list[Place]:
        if not holds_runs(listing):
            return []
        any_child = next(iter((listing.files | listing.folders).values()))
        return [any_child.parent]
