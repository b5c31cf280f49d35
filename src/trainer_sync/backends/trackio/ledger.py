"""What a project holds besides what is read of its runs."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ...contract import UNKNOWN, Entry, PermanentError
from ...toolkit import NOT_OURS, description, unclaimed_tables
from . import inbox
from .database import NOT_CARRIED, Database, RawRun
from .folder import RunFolder
from .runs import DESCRIPTION_KEYS, LoggedValues, RichValue, description_in
from .values import KINDS, content_of

# `id`, `log_id`, `space_id` and `created_at` are Trackio's bookkeeping.
_ROW = ("id", "run_id", "run_name", "timestamp", "metrics", "log_id", "space_id")
_READ: dict[str, Collection[str] | None] = {
    "metrics": (*_ROW, "step"),
    "system_metrics": _ROW,
    "configs": ("id", "run_id", "run_name", "config", "created_at"),
    "pending_uploads": None,  # may be ignored: it is a queue of files that lie in `media`
}
_OWN_ID = re.compile(r"[0-9a-f]{24}(00[0-9a-f]{6})?")
_COUNTED = ("alerts", "traces", "run_artifact_links", "external_run_artifact_links")
"""The tables whose rows are in `RawRun.others`."""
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


def _count_added(log_ids: list[object]) -> int:
    """Trackio's ids are 32 random digits. Ours have 24 for an asset, and else count up from 0 behind a batch's 24."""
    texts = [log_id for log_id in log_ids if isinstance(log_id, str)]
    batches = Counter(log_id[:24] for log_id in texts)
    own = sum(
        bool(_OWN_ID.fullmatch(log_id)) and (log_id[24:] in ("", "00000000") or batches[log_id[:24]] > 1)
        for log_id in texts
    )
    return len(log_ids) - own


def added_in_database(database: Database, run: RunFolder) -> list[Entry]:
    """What others have added to a copy's rows. The key of a table's entry is a tuple of its name."""
    name = run.database.name
    entries = [*unclaimed_tables(database.connection, _READ, name, ("run_id", run.run_id))]
    for table in ("metrics", "system_metrics"):
        if "log_id" not in database.columns(table):
            continue
        query = f"SELECT log_id FROM {table} WHERE run_id = ?1 AND log_id IS NOT ?1"
        log_ids = [log_id for (log_id,) in database.connection.execute(query, [run.run_id])]
        if added := _count_added(log_ids):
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


def _carried_files(rich: RichValue, run: RunFolder) -> list[Path]:
    """The files that fetching a value would read."""
    files = []

    def note(path: str) -> bytes:
        files.append(run.logged_file(path))
        return b""

    if str(rich.value["_type"]) in KINDS:
        with suppress(PermanentError, KeyError, TypeError, ValueError, AttributeError):  # fetching it says so
            content_of(rich.value, note)
    return files


def files_of_run(raw_run: RawRun, logged: LoggedValues, run: RunFolder) -> Iterator[Path]:
    """The files and folders that the run's files and assets account for."""
    yield run.root / run.stored_files.path
    for chunks in run.consoles(raw_run.name or "").values():
        yield from chunks
    named = {file for rich in logged.rich for file in _carried_files(rich, run)}
    yield from named
    for name in run.stored_media.sizes():
        # A write that was killed may have left some that no row names.
        if run.media / name not in named and run.is_own_media(name):
            yield run.media / name
    for artifact in raw_run.artifacts:
        yield from (run.blob(entry["digest"]) for entry in json.loads(artifact.manifest) if not entry.get("ref"))
