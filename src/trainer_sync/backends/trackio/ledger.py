"""What a project holds besides what is read of its runs."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from ...contract import UNKNOWN, Entry, PermanentError
from ...toolkit import NOT_OURS, description, unclaimed_tables
from . import inbox
from .database import NOT_CARRIED, Database, Logs
from .folder import RunFolder
from .runs import DESCRIPTION_KEYS, description_in

# `id`, `log_id`, `space_id` and `created_at` are Trackio's bookkeeping.
_ROW = ("id", "run_id", "run_name", "timestamp", "metrics", "log_id", "space_id")
_READ: dict[str, Collection[str] | None] = {
    "metrics": (*_ROW, "step"),
    "system_metrics": _ROW,
    "configs": ("id", "run_id", "run_name", "config", "created_at"),
    "pending_uploads": None,  # may be ignored: it is a queue of files that lie in `media`
}
_COUNTED = ("alerts", "traces", "run_artifact_links", "external_run_artifact_links")
"""The tables whose rows are in `Logs.others`."""
_OF_PROJECT: dict[str, Collection[str] | None] = {
    "artifacts": ("id", "name", "type", "description", "created_at"),
    "artifact_aliases": ("artifact_id", "alias", "artifact_version_id"),
    "artifact_versions": (
        *("id", "artifact_id", "version", "manifest", "manifest_digest", "metadata", "size_bytes"),
        *("producer_run_id", "producer_run_name", "created_at"),
    ),
    "project_metadata": ("key", "value"),
}
_UNLOGGED_ARTIFACTS = """
SELECT name, version FROM artifact_versions AS versions JOIN artifacts ON artifacts.id = artifact_id
WHERE versions.id NOT IN (
    SELECT artifact_version_id FROM run_artifact_links
    WHERE direction = 'output' AND run_id IN (SELECT run_id FROM metrics)
)
"""


def _unknown_keys(database: Database, run: RunFolder) -> list[Entry]:
    where = f"the config of the run {run.run_id}"
    return description.unknown_keys(description_in(database.config(run.run_id), where) or {}, where, DESCRIPTION_KEYS)


def unread_of_run(database: Database, run: RunFolder) -> list[Entry]:
    """Its rows in unknown tables, its values in unknown columns, and unknown keys in a description of ours."""
    known = _READ | dict.fromkeys(_COUNTED)
    tables = unclaimed_tables(database.connection, known, run.database.name, (database.key, run.run_id))
    return [*tables, *_unknown_keys(database, run)]


def _is_own_row(log_id: object, log_ids: set[object]) -> bool:
    """An asset's row has 24 digits. Other rows count up from 0 behind 24, and Trackio's own have 32 by chance."""
    return isinstance(log_id, str) and (len(log_id) == 24 or log_id[:24] + "0" * 8 in log_ids)


def added_in_database(database: Database, run: RunFolder) -> list[Entry]:
    """What others have added to a copy's rows. The key of a table's entry is a tuple of its name."""
    name = run.database.name
    entries = [*unclaimed_tables(database.connection, _READ, name, ("run_id", run.run_id))]
    for table in ("metrics", "system_metrics"):
        if "log_id" not in database.columns(table):
            continue
        query = f"SELECT log_id FROM {table} WHERE run_id = ?1 AND log_id IS NOT ?1"
        log_ids = [log_id for (log_id,) in database.connection.execute(query, [run.run_id])]
        distinct = set(log_ids)
        if added := sum(not _is_own_row(log_id, distinct) for log_id in log_ids):
            entries.append(Entry(UNKNOWN, f"rows of {table} in {name}", "trainer-sync did not write them", added))
    return entries + _unknown_keys(database, run)


def added_on_disk(run: RunFolder, run_name: str) -> Iterator[Entry]:
    """What others have added to a copy's media, files and console, and its rows that wait in the inbox."""
    yield from run.stored_media.entries(run.is_own_media)
    yield from run.stored_files.entries()
    for chunks in run.consoles(run_name).values():
        for chunk in chunks:
            if chunk.parent != run.media and (chunk not in run.own_consoles(run_name) or chunk.is_symlink()):
                yield Entry(UNKNOWN, run.below_root(chunk), NOT_OURS, key=run.below_root(chunk))
    for fragment in inbox.fragments(run.root):
        if run.run_id.encode() in _content(fragment):
            yield Entry(UNKNOWN, run.below_root(fragment), "it has rows of the run that Trackio has yet to import")


def _content(fragment: Path) -> bytes:
    try:
        return fragment.read_bytes()
    except FileNotFoundError:  # it has just been imported
        return b""


def unread_of_project(database: Database, name: str, run_ids: Collection[str]) -> list[Entry]:
    """What belongs to none of these runs. `unread_of_run` has the rest."""
    connection = database.connection
    of_runs = []
    for (table,) in connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        if database.key in database.columns(table):
            of_runs.append(table)
    entries = list(unclaimed_tables(connection, _OF_PROJECT | dict.fromkeys(of_runs), name))
    for table in of_runs:
        for run_id, count in database.rows_by_run(table):
            if run_id not in run_ids and table != "pending_uploads":
                cause = "they belong to no run that Trackio lists"
                entries.append(Entry(UNKNOWN, f"rows of {run_id} in the table {table} in {name}", cause, count))
    if database.columns("project_metadata") >= {"key", "value"}:
        # `space_id` may be ignored: it is where the project was last uploaded to.
        for (key,) in connection.execute("SELECT key FROM project_metadata WHERE key != 'space_id'"):
            entries.append(Entry(UNKNOWN, f"the project's {key} in {name}", "no push carries it"))
    if database.columns("artifact_versions") and database.columns("run_artifact_links"):
        for artifact, version in connection.execute(_UNLOGGED_ARTIFACTS):
            entries.append(Entry(UNKNOWN, f"the artifact {artifact}:v{version} in {name}", NOT_CARRIED))
    return entries


def _logged_paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        if "_type" in value and "file_path" in value:
            yield value["file_path"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _logged_paths(item)


def files_of_run(logs: Logs, run: RunFolder) -> Iterator[Path]:
    """The files and folders that the run's files, assets and entries account for."""
    yield run.root / run.stored_files.path
    for chunks in run.consoles(logs.name or "").values():
        yield from chunks
    # A write that was killed may have left some that no row names.
    yield from (run.media / name for name in run.stored_media.sizes() if run.is_own_media(name))
    try:
        for row in logs.rows:
            yield from map(run.logged_file, _logged_paths(row.values))
        for artifact in logs.artifacts:
            yield from (run.blob(entry["digest"]) for entry in json.loads(artifact.manifest) if not entry.get("ref"))
    except PermanentError:  # a path leads outside, which fetching the asset reports
        return
