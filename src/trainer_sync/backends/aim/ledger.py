"""What a repository holds besides what is read of its runs."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from ...contract import UNKNOWN, Entry, Fate, PermanentError
from ...toolkit import place, read_sqlite, unclaimed, unclaimed_tables
from . import tree
from .detect import METADATA
from .runs import AimRun
from .tree import Part

# Each artifact's reference begins with `artifacts_uri`.
_READ_KEYS = ("attrs", "contexts", "traces", "end_time", "artifacts", "artifacts_uri")
# May be ignored: the indexes of names and types that Aim's search uses.
_INDEXES = [("meta", key) for key in ("attrs", "contexts", "traces", "traces_types")]
_BOOKKEEPING = ("id", "uuid", "created_at", "updated_at")
_TABLES: dict[str, Collection[str] | None] = {
    "run": (*_BOOKKEEPING, "hash", "name", "description", "is_archived", "experiment_id", "finalized_at"),
    "experiment": (*_BOOKKEEPING, "name", "is_archived"),
    "tag": (*_BOOKKEEPING, "name", "is_archived", "color"),
    "run_tag": ("run_id", "tag_id"),
    "note": (*_BOOKKEEPING, "content", "run_id"),
    # `before_edit` is a text that the note no longer has, so that one counts.
    "note_audit_log": ("id", "note_id", "datetime", "action", "after_edit"),
    # May be ignored: the schema's version, and which notifications were sent.
    "alembic_version": None,
    "run_info": None,
}
_UI_DATABASE = "aim_db"
"""It has the dashboards, bookmarks and reports that people have saved."""
# May be ignored: locks, signs of life, and the index that `aim storage reindex` builds.
_IGNORED = ("locks", "check_ins", "progress", "meta/index", "meta/progress", "meta/locks", "seqs/locks")
_ROCKSDB_FILE = re.compile(r"CURRENT|IDENTITY|LOCK|LOG(\.old\.\d+)?|(MANIFEST|OPTIONS)-\d+|\d+\.(log|sst|blob)")


def _unread_keys(folder: Path, read: list[tuple[Part, ...]], depth: int) -> Iterator[Entry]:
    """Entries for the keys outside `read`, counted together by the first `depth` parts of their paths."""
    with tree.opened(folder) as opened:
        counts = Counter("/".join(map(str, path[:depth])) for path in opened.outside(read))
    for path, count in counts.items():
        yield Entry(UNKNOWN, f"the keys below {path}", "no push carries them", count)


def unread_of_run(root: Path, run_hash: str, aim_run: AimRun) -> Iterator[Entry]:
    own = ("meta", "chunks", run_hash)
    # `typed_traces` is another index, and the blobs of `traces` repeat each series' first and last value.
    read: list[tuple[Part, ...]] = [(*own, key) for key in (*_READ_KEYS, "typed_traces")]
    yield from _unread_keys(root / "meta" / "chunks" / run_hash, [*read, *_INDEXES, ("BLOBS", *own, "traces")], 5)
    series = root / "seqs" / "chunks" / run_hash
    if (series / "CURRENT").exists():
        blobs = [("BLOBS", *tracked.path) for tracked in aim_run.objects]
        yield from _unread_keys(series, [*aim_run.series_paths, *blobs], 6)


def _unread_tables(file: Path, read: Mapping[str, Collection[str] | None]) -> list[Entry]:
    try:
        return read_sqlite(file, lambda connection: list(unclaimed_tables(connection, read, file.name)))
    except PermanentError as error:
        return [Entry(UNKNOWN, file.name, str(error), fate=Fate.NOT_CHECKED)]


def unread_of_repository(root: Path, hashes: Iterable[str], claimed: Collection[str]) -> Iterator[Entry]:
    yield from _unread_tables(root / METADATA, _TABLES)
    if (root / _UI_DATABASE).is_file():
        yield from _unread_tables(root / _UI_DATABASE, {"alembic_version": None})
    folder = place(root)
    databases = [name + side for name in (METADATA, _UI_DATABASE) for side in ("", "-wal", "-shm", "-journal")]
    accounted_for = {*claimed, *((folder / name).resolved for name in ("VERSION", *databases, *_IGNORED))}
    for run_hash in hashes:
        for kind in ("meta", "seqs"):
            files = (folder / kind / "chunks" / run_hash).listing().files
            accounted_for.update(file.resolved for name, file in files.items() if _ROCKSDB_FILE.fullmatch(name))
    yield from unclaimed(folder, accounted_for)
