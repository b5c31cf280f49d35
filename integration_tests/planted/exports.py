"""A Neptune export and an Aim repository, which are only ever sources."""

import shutil
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal

from integration_tests.other_trackers import sample
from integration_tests.planted.marks import marks_in
from integration_tests.planted.store import START, STEPS, OnDisk, execute, write

_TEXT = b"\x04"
"""Aim begins each value with its type."""


class Neptune(OnDisk):
    """With the schema of a file that neptune-exporter made."""

    PROJECT = "acme_classifier-93c0cf2fb4ef2dbe"

    def __init__(self, folder, marks):
        import pyarrow.parquet

        super().__init__(folder, marks)
        self.spec = f"neptune:{self.folder}"
        self._schema = pyarrow.parquet.read_schema(next(sample("neptune").glob(f"data/{self.PROJECT}/*")))
        self._rows = {}

    def _part(self, run):
        return self.folder / "data" / self.PROJECT / f"{run}-{'0' * 16}_part_0.parquet"

    def _add(self, run, path, kind, step=None, **value):
        import pyarrow
        import pyarrow.parquet

        row = {"project_id": "acme/classifier", "run_id": run, "attribute_path": path, "attribute_type": kind}
        if step is not None:
            row |= {"step": Decimal(step), "timestamp": datetime.fromtimestamp(START + step, UTC)}
        self._rows.setdefault(run, []).append(row | value)
        self._part(run).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(self._rows[run], self._schema), self._part(run))

    def _write_file(self, run, name, content):
        write(self.folder / "files" / self.PROJECT / run / name, content)
        return {"path": f"{run}/{name}"}

    def log_run(self, name):
        self._add(name, "sys/name", "string", string_value=name)
        self._add(name, "sys/description", "string", string_value=self.marks.word("a description"))
        self._add(name, "sys/tags", "string_set", string_set_value=[self.marks.word("a tag")])
        self._add(name, "architecture", "string", string_value=self.marks.word("a param"))
        self._add(name, "card", "file", file_value=self._write_file(name, "card.md", self.marks.word("a file")))
        for step in STEPS:
            self._add(name, "loss", "float_series", step, float_value=self.marks.number("a point"))
        return name

    def plant_text(self, run):
        self._add(run, "answers", "string_series", 3, string_value=self.marks.word("logged text"))

    def plant_file_of_the_same_size(self, run):
        self._write_file(run, "card.md", self.marks.word("an edited file"))

    def plant_unknown_system_field(self, run):
        self._add(run, "sys/reviewer", "string", string_value=self.marks.word("a field below sys/"))

    def plant_unknown_record_type(self, run):
        self._add(run, "scene", "hologram", string_value=self.marks.word("an unknown type"))

    def plant_column(self, run):
        self.add_parquet_column(self._part(run))

    def plant_stray_file_in_the_run(self, run):
        self._write_file(run, "unlisted.bin", self.weights())

    def plant_stray_file_beside_the_parts(self, run):
        write(self._part(run).with_name("notes.txt"), self.marks.word("a stray file"))

    def plant_registered_model(self, run):
        write(self.folder / "model_files" / self.PROJECT / "best/model.bin", self.weights())

    def plant_link(self, run):
        self.link(self.folder / "files" / self.PROJECT / run)


class Aim(OnDisk):
    """The plain run of a repository that Aim wrote, with marks put into its keys."""

    RUN = "ba36e8351bf647f9b94d555f"

    def __init__(self, folder, marks):
        super().__init__(folder, marks)
        self.spec, self._root = f"aim:{self.folder}", self.folder / ".aim"
        self._database = self._root / "run_metadata.sqlite"
        self._in_trees = set()
        shutil.copytree(sample("aim") / ".aim", self._root)
        for chunk in self._root.glob("*/chunks/*"):
            if chunk.name != self.RUN:
                shutil.rmtree(chunk)
        execute(self._database, "DELETE FROM run WHERE hash != ?", self.RUN)
        execute(self._database, "DELETE FROM experiment WHERE id NOT IN (SELECT experiment_id FROM run)")

    def contents(self):
        """RocksDB compresses its files, and nothing but `_put` writes to them."""
        return super().contents() | self._in_trees

    def _put(self, tree, path, word):
        import rocksdict

        folder = self._root / tree / "chunks" / self.RUN
        with closing(rocksdict.Rdict(str(folder), rocksdict.Options(raw_mode=True))) as database:
            database[b"".join(part.encode() + b"\xfe" for part in path)] = _TEXT + word.encode()
        # rocksdict leaves its settings and its log, which Aim does not.
        for pattern in ("rocksdict-config.json", "LOG*", "OPTIONS-*"):
            for file in folder.glob(pattern):
                file.unlink()
        self._in_trees |= marks_in(word)

    def log_run(self, name):
        """The repository has only this run, under the name that was given last."""
        execute(self._database, "UPDATE run SET name = ?, description = ?", name, self.marks.word("a description"))
        self._put("meta", ("meta", "chunks", self.RUN, "attrs", name), self.marks.word("a param"))
        return self.RUN

    def plant_note(self, run):
        note = self.marks.word("a note")
        execute(self._database, "INSERT INTO note (content, run_id) SELECT ?, id FROM run", note)

    def plant_note_of_the_experiment(self, run):
        note = self.marks.word("an experiment's note")
        execute(self._database, "INSERT INTO note (content, experiment_id) SELECT ?, id FROM experiment", note)

    def plant_description_of_a_tag(self, run):
        execute(self._database, "UPDATE tag SET description = ?", self.marks.word("a tag's description"))

    def plant_table(self, run):
        self.add_table(self._database, run)

    def plant_column(self, run):
        self.add_column(self._database, "run", "hash", run)

    def plant_unknown_field(self, run):
        self._put("meta", ("meta", "chunks", run, "review"), self.marks.word("an unknown field"))

    def plant_unknown_record_type(self, run):
        self._put("seqs", ("seqs", "v9", "chunks", run, "scene"), self.marks.word("an unknown record type"))

    def plant_stray_file_in_the_store(self, run):
        write(self._root / "plans.txt", self.marks.word("a stray file"))

    def plant_stray_file_in_the_run(self, run):
        write(self._root / "seqs/chunks" / run / "notes.txt", self.marks.word("a stray file"))

    def plant_link(self, run):
        self.link(self._root)
