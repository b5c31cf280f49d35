"""Values that occur nowhere else, and the search for them in files of every format."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

_MARK = re.compile(rb"mark\d{4}|(?<![\d.])7\d{3}\.25(?!\d)")


class Marks:
    """All words have one length. The numbers are exact in float32."""

    def __init__(self):
        self._purposes = {}

    def word(self, purpose):
        word = f"mark{len(self._purposes):04}"
        self._purposes[word] = purpose
        return word

    def number(self, purpose):
        number = 7000.25 + len(self._purposes)
        self._purposes[str(number)] = purpose
        return number

    def explain(self, marks):
        return sorted({self._purposes[mark] for mark in marks})


def marks_in(content):
    if not isinstance(content, bytes):
        content = str(content).encode()
    return {mark.decode() for mark in _MARK.findall(content)}


def marks_below(folder, gone=()):
    """In names and contents. No link is followed. A path, row or `meta.yaml` with an id from `gone` does not count."""
    marks = set()
    for path in Path(folder).rglob("*"):
        name = str(path.relative_to(folder))
        if _mentions(name, gone) or ".trainer-sync-staging" in name:
            continue
        marks |= marks_in(name)
        if path.is_file() and not path.is_symlink():
            marks |= _marks_in_file(path, gone)
    return marks


def _mentions(text, ids):
    return any(each in text for each in ids)


def _marks_in_file(file, gone):
    content = file.read_bytes()
    if content.startswith(b"SQLite format 3"):
        return marks_in([row for row in _rows_of_database(file) if not _mentions(str(row), gone)])
    if file.name.endswith(("-journal", "-wal")):
        return set()
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(file).read(use_threads=False)
        return marks_in([table.to_pylist(), table.schema.metadata])
    if "tfevents" in file.name:
        return marks_in(content) | marks_in(_scalars_of_events(content))
    if file.suffix == ".wandb":
        return marks_in(_without_chunk_headers(content))
    if file.name == "meta.yaml" and _mentions(content.decode(), gone):
        return set()
    return marks_in(content)


def _rows_of_database(file):
    """Not its bytes, which keep what was deleted."""
    rows = []
    with closing(sqlite3.connect(file, timeout=60)) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            rows += database.execute(f'SELECT * FROM "{table}"')
    return rows


def _scalars_of_events(content):
    from tensorboard.compat.proto.event_pb2 import Event

    scalars, start = [], 0
    while start + 12 <= len(content):
        end = start + 12 + int.from_bytes(content[start : start + 8], "little")
        if end + 4 > len(content):
            break
        scalars += [value.simple_value for value in Event.FromString(content[start + 12 : end]).summary.value]
        start = end + 4
    return scalars


def _without_chunk_headers(content):
    """A record that crosses into the next block of 32 KiB has seven bytes in its middle."""
    return b"".join(content[start + 7 : start + 32768] for start in range(0, len(content), 32768))
