"""What all planted stores share."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from integration_tests.planted.marks import marks_below
from trainer_sync.testing.assets import png

START = 1_700_000_000
STEPS = (1, 2, 3)


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())


def append(path, text):
    with Path(path).open("a") as file:
        file.write(text)


def execute(database, statement, *values):
    with closing(sqlite3.connect(database, isolation_level=None, timeout=60)) as connection:
        return connection.execute(statement, values).fetchall()


class Store:
    """A source or a destination, as its own users work with it.

    `log_run` makes an ordinary run, and returns its id. Each method whose name begins with `plant_` adds something
    to a run of that id or beside it, be it such a run or a copy of ours.
    """

    spec: str
    """As a source, and for `--to`."""

    def __init__(self, folder, marks):
        self.folder, self.marks = Path(folder).absolute(), marks
        self.folder.mkdir(parents=True)

    @classmethod
    def plants(cls):
        return [name.removeprefix("plant_") for name in dir(cls) if name.startswith("plant_")]

    @classmethod
    def losses(cls):
        """The methods that take something from a run."""
        return [name for name in dir(cls) if name.startswith("lose_")]

    def plant(self, name, run):
        before = self.contents()
        getattr(self, f"plant_{name}")(run)
        assert self.contents() - before, f"the search does not find {name} where it was planted"

    def contents(self):
        return marks_below(self.folder)

    def image(self):
        return png(7) + self.marks.word("an image").encode()

    def weights(self):
        return b"\0\xff" + self.marks.word("weights").encode()

    def link(self, place):
        """To a folder outside every store."""
        target = self.folder.parent / "elsewhere"
        write(target / "data.bin", b"\0" + self.marks.word("a link's target").encode())
        place.mkdir(parents=True, exist_ok=True)
        (place / self.marks.word("a link")).symlink_to(os.path.relpath(target, place))

    def add_table(self, database, run):
        execute(database, "CREATE TABLE reviews (run_id TEXT, verdict TEXT)")
        execute(database, "INSERT INTO reviews VALUES (?, ?)", run, self.marks.word("an unknown table"))

    def add_column(self, database, table, id_column, run):
        execute(database, f"ALTER TABLE {table} ADD COLUMN remark TEXT")
        execute(database, f"UPDATE {table} SET remark = ? WHERE {id_column} = ?", self.marks.word("a column"), run)

    def add_parquet_column(self, file):
        import pyarrow
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(file).read()
        remarks = pyarrow.array([self.marks.word("a column")] * len(table))
        pyarrow.parquet.write_table(table.append_column("remark", remarks), file)


class OnDisk(Store):
    def plant_stray_file_in_the_store(self, run):
        write(self.folder / "plans.docx", b"\0" + self.marks.word("a stray file").encode())


class WithFiles(Store):
    """Its runs have files."""

    def write_file(self, run, path, content):
        write(self.files_folder(run) / path, content)

    def plant_file(self, run):
        self.write_file(run, "evaluation/notes.txt", self.marks.word("an added file"))

    def plant_file_of_the_same_size(self, run):
        self.write_file(run, "README.md", self.marks.word("an edited file"))

    def plant_weights(self, run):
        self.write_file(run, "model.safetensors", self.weights())

    def plant_file_in_our_own_folder(self, run):
        self.write_file(run, "trainer-sync/mine.txt", self.marks.word("a file below trainer-sync/"))
