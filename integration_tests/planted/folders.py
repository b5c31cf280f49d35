"""TensorBoard, the Parquet archive and Trackio."""

import json
from datetime import UTC, datetime

import trainer_sync
from integration_tests.planted.store import START, STEPS, OnDisk, WithFiles, execute, write
from tests.support import save


def _append_records(file, records):
    from tensorboard.summary.writer.record_writer import RecordWriter

    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as stream:
        for record in records:
            RecordWriter(stream).write(record)


def _event(step, **fields):
    from tensorboard.compat.proto.event_pb2 import Event

    return Event(step=step, wall_time=START + step, **fields).SerializeToString()


def write_events(file, points):
    events = [_event(step, summary={"value": [{"tag": tag, "simple_value": value}]}) for step, tag, value in points]
    _append_records(file, events)


def _edit_json(file, change):
    described = json.loads(file.read_text())
    change(described)
    file.write_text(json.dumps(described))


class Board(OnDisk, WithFiles):
    @property
    def spec(self):
        return f"tensorboard:{self.folder}"

    def run_ids(self):
        runs = self.folder.glob("[!.]*/")
        return {run.name for run in runs if any(run.glob("*tfevents*")) or (run / "trainer-sync.json").exists()}

    def files_folder(self, run):
        return self.folder / run / "files"

    def _last_file(self, run):
        return max((self.folder / run).glob("*tfevents*"))

    def _add_value(self, file, **value):
        _append_records(file, [_event(3, summary={"value": [value]})])

    def _add_string(self, file, tag, plugin, text):
        metadata = {"plugin_data": {"plugin_name": plugin}}
        self._add_value(file, tag=tag, metadata=metadata, tensor={"dtype": "DT_STRING", "string_val": [text.encode()]})

    def log_run(self, name):
        file = self.folder / name / f"events.out.tfevents.{START}.{name}"
        write_events(file, [(step, tag, self.marks.number("a point")) for step in STEPS for tag in ("loss", "acc")])
        self._add_string(file, "answer/text_summary", "text", self.marks.word("logged text"))
        self._add_value(file, tag="sample", image={"height": 1, "width": 1, "encoded_image_string": self.image()})
        return name

    def plant_points(self, run):
        file = self.folder / run / "events.out.tfevents.1900000000.evaluator"
        write_events(file, [(3, "mmlu", self.marks.number("an added point"))])

    def plant_points_in_the_same_file(self, run):
        write_events(self._last_file(run), [(3, "mmlu", self.marks.number("an added point"))])

    def plant_text(self, run):
        self._add_string(self._last_file(run), "review/text_summary", "text", self.marks.word("added text"))

    def plant_child(self, run):
        file = self.folder / run / "mmlu/events.out.tfevents.1900000000.evaluator"
        write_events(file, [(3, "accuracy", self.marks.number("a run below the run"))])

    def plant_stray_file_in_the_run(self, run):
        write(self.folder / run / "last.ckpt", self.weights())

    def plant_link(self, run):
        self.link(self.folder / run)

    def plant_link_among_the_files(self, run):
        self.link(self.files_folder(run))

    def plant_unknown_plugin(self, run):
        self._add_string(self._last_file(run), "attention", "heatmaps", self.marks.word("a plugin's value"))

    def plant_log_message(self, run):
        _append_records(self._last_file(run), [_event(3, log_message={"message": self.marks.word("a log message")})])

    def plant_unknown_record_type(self, run):
        field_77 = b"\xea\x04\x08" + self.marks.word("an unknown record type").encode()
        _append_records(self._last_file(run), [_event(3) + field_77])


class Archive(OnDisk, WithFiles):
    @property
    def spec(self):
        return f"parquet:{self.folder}"

    def run_ids(self):
        return {file.stem for file in self.folder.glob("_runs/*.json")}

    def files_folder(self, run):
        return self.folder / "_files" / run

    def _edit(self, run, change):
        _edit_json(self.folder / "_runs" / f"{run}.json", change)

    def _part(self, run):
        return max((self.folder / "points" / run).glob("*.parquet"))

    def log_run(self, name):
        """Nothing but trainer-sync writes an archive."""
        history = [{"step": step, "loss": self.marks.number("a point")} for step in STEPS]
        folder = save(self.folder.with_name(f"{self.folder.name}-{name}") / name, history)
        write(folder / "README.md", self.marks.word("a file"))
        [entry] = trainer_sync.push(folder, self.spec, files=True).runs
        return entry.run_id

    def plant_tag(self, run):
        self._edit(run, lambda described: described["tags"].update(reviewer=self.marks.word("an added tag")))

    def plant_edited_tag(self, run):
        self._edit(run, lambda described: described["tags"].update(stage=self.marks.word("an edited tag")))

    def plant_param(self, run):
        self._edit(run, lambda described: described["params"].update(dataset=self.marks.word("an added param")))

    def plant_edited_param(self, run):
        self._edit(run, lambda described: described["params"].update(architecture=self.marks.word("an edited param")))

    def plant_note(self, run):
        self._edit(run, lambda described: described.update(description=self.marks.word("a note")))

    def plant_unknown_field(self, run):
        self._edit(run, lambda described: described.update(approved_by=self.marks.word("an unknown field")))

    def plant_column(self, run):
        self.add_parquet_column(self._part(run))

    def plant_points(self, run):
        import pyarrow
        import pyarrow.parquet

        table = pyarrow.parquet.ParquetFile(self._part(run)).read()
        row = table.to_pylist()[-1] | {"metric": "mmlu", "split": None, "value": self.marks.number("an added point")}
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist([row], table.schema), self._part(run).with_name("evaluation.parquet")
        )

    def plant_stray_file_in_the_run(self, run):
        write(self.folder / "points" / run / "notes.txt", self.marks.word("a stray file"))

    def plant_link(self, run):
        self.link(self.files_folder(run))


class Trackio(OnDisk, WithFiles):
    """The rows are written as Trackio 0.47 writes them, since starting it takes seconds."""

    PROJECT = "huggingface"
    SCHEMA = (
        "configs (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL UNIQUE, run_name TEXT NOT NULL, "
        "config TEXT NOT NULL, created_at TEXT NOT NULL)",
        "metrics (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL, timestamp TEXT NOT NULL, "
        "run_name TEXT NOT NULL, step INTEGER NOT NULL, metrics TEXT NOT NULL, log_id TEXT, space_id TEXT)",
        "system_metrics (id INTEGER PRIMARY KEY AUTOINCREMENT, run_id TEXT NOT NULL, timestamp TEXT NOT NULL, "
        "run_name TEXT NOT NULL, metrics TEXT NOT NULL, log_id TEXT, space_id TEXT)",
    )

    @property
    def spec(self):
        return f"trackio:{self.folder}"

    def run_ids(self):
        ids = set()
        for database in self.folder.glob("*.db"):
            ids |= {run for (run,) in execute(database, "SELECT run_id FROM configs UNION SELECT run_id FROM metrics")}
        return ids

    def _database(self, run):
        databases = self.folder.glob("*.db")
        return next(file for file in databases if execute(file, "SELECT 1 FROM configs WHERE run_id = ?", run))

    def files_folder(self, run):
        return self.folder / "media" / self._database(run).stem / "files" / f"run-{run}"

    def _log(self, run, step, values, table="metrics"):
        database = self._database(run)
        [(name,)] = execute(database, "SELECT run_name FROM configs WHERE run_id = ?", run)
        time = datetime.fromtimestamp(START + step, UTC).isoformat()
        row = {"run_id": run, "timestamp": time, "run_name": name, "metrics": json.dumps(values).encode()}
        if table == "metrics":
            row["step"] = step
        execute(database, f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})", *row.values())

    def _configure(self, run, **params):
        database = self._database(run)
        [(config,)] = execute(database, "SELECT config FROM configs WHERE run_id = ?", run)
        changed = json.dumps(json.loads(config) | params).encode()
        execute(database, "UPDATE configs SET config = ? WHERE run_id = ?", changed, run)

    def log_run(self, name):
        database, run = self.folder / f"{self.PROJECT}.db", name.encode().hex().ljust(32, "0")
        for table in self.SCHEMA:
            execute(database, f"CREATE TABLE IF NOT EXISTS {table}")
        created = datetime.fromtimestamp(START, UTC).isoformat()
        execute(database, "INSERT INTO configs VALUES (NULL, ?, ?, '{}', ?)", run, name, created)
        self._configure(run, architecture=self.marks.word("a param"), _Created=created)
        for step in STEPS:
            self._log(run, step, {"loss": self.marks.number("a point"), "acc": self.marks.number("a point")})
        write(self.folder / "media" / self.PROJECT / name / "3/sample.png", self.image())
        image = {"_type": "trackio.image", "file_path": f"{self.PROJECT}/{name}/3/sample.png", "caption": None}
        self._log(run, 4, {"sample": image})
        return run

    def plant_points(self, run):
        self._log(run, 50, {"mmlu": self.marks.number("an added point")})

    def plant_text(self, run):
        self._log(run, 50, {"review": self.marks.word("added text")})

    def plant_system_metric(self, run):
        self._log(run, 50, {"gpu/0/temp": self.marks.number("a system metric")}, "system_metrics")

    def plant_param(self, run):
        self._configure(run, dataset=self.marks.word("an added param"))

    def plant_edited_param(self, run):
        self._configure(run, architecture=self.marks.word("an edited param"))

    def plant_unknown_reserved_key(self, run):
        self._configure(run, _Reviewer=self.marks.word("an unknown key of the config"))

    def plant_unknown_record_type(self, run):
        self._log(run, 50, {"scene": {"_type": "trackio.hologram", "data": self.marks.word("an unknown type")}})

    def plant_table(self, run):
        self.add_table(self._database(run), run)

    def plant_column(self, run):
        self.add_column(self._database(run), "metrics", "run_id", run)

    def plant_stray_file_in_the_run(self, run):
        write(self.folder / "media" / self._database(run).stem / run / "drawing.png", self.image())

    def plant_link(self, run):
        self.link(self.files_folder(run))
