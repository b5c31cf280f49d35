"""W&B's offline folders, and the stand-in for its service."""

import json
import math

from integration_tests.planted.marks import marks_in
from integration_tests.planted.store import START, STEPS, OnDisk, WithFiles, write
from integration_tests.wandb_store import CONSOLE, ENTITY, EVENTS, HISTORY, Run
from trainer_sync.backends.wandb.offline import framing

PROJECT = "huggingface"


def _items(values):
    return [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]


def _record(**fields):
    from wandb.proto.wandb_internal_pb2 import Record

    return Record(**fields).SerializeToString()


class WandbOffline(OnDisk, WithFiles):
    @property
    def spec(self):
        return f"wandb-offline:{self.folder}"

    def run_ids(self):
        return {file.stem.removeprefix("run-") for file in self.folder.glob("wandb/offline-run-*/run-*.wandb")}

    def _file(self, run):
        return max(self.folder.glob(f"wandb/offline-run-*/run-{run}.wandb"))

    def files_folder(self, run):
        return self._file(run).with_name("files")

    def _add(self, run, record):
        """Before the record that ends the run."""
        with self._file(run).open("rb") as file:
            *records, ending = framing.payloads(file)
        write(self._file(run), b"".join(framing.framed([*records, record, ending])))

    def _row(self, step, **values):
        return _record(history={"item": _items({"_step": step, "_timestamp": START + step} | values)})

    def log_run(self, name):
        about = {"run_id": name, "project": PROJECT, "display_name": name, "start_time": {"seconds": START}}
        about["config"] = {"update": _items({"architecture": self.marks.word("a param")})}
        about |= {"notes": self.marks.word("a description"), "tags": [self.marks.word("a tag")]}
        rows = [self._row(step, loss=self.marks.number("a point"), acc=self.marks.number("a point")) for step in STEPS]
        file = self.folder / f"wandb/offline-run-20231114_221320-{name}/run-{name}.wandb"
        write(file, b"".join(framing.framed([_record(run=about), *rows, _record(exit={})])))
        self.write_file(name, "README.md", self.marks.word("a file"))
        return name

    def plant_points(self, run):
        self._add(run, self._row(50, mmlu=self.marks.number("an added point")))

    def plant_unknown_type_of_value(self, run):
        self._add(run, self._row(50, scene={"_type": "hologram", "data": self.marks.word("an unknown type")}))

    def plant_score(self, run):
        self._add(run, _record(summary={"update": _items({"mmlu": self.marks.number("a summary value")})}))

    def plant_text_in_the_summary(self, run):
        self._add(run, _record(summary={"update": _items({"verdict": self.marks.word("text in the summary")})}))

    def plant_param(self, run):
        self._add(run, _record(config={"update": _items({"dataset": self.marks.word("an added param")})}))

    def plant_alert(self, run):
        self._add(run, _record(alert={"title": "Diverged", "text": self.marks.word("an alert")}))

    def plant_console(self, run):
        self._add(run, _record(output_raw={"line": self.marks.word("the console") + "\n"}))

    def plant_command_line(self, run):
        metadata = {"program": "train.py", "args": ["--data", self.marks.word("the command line")]}
        self.write_file(run, "wandb-metadata.json", json.dumps(metadata))

    def plant_unknown_record_type(self, run):
        field_77 = b"\xea\x04\x08" + self.marks.word("an unknown record type").encode()
        self._add(run, field_77)

    def plant_stray_file_in_the_run(self, run):
        write(self._file(run).with_name("notes.txt"), self.marks.word("a stray file"))

    def plant_link(self, run):
        self.link(self.files_folder(run))


class WandbService(WithFiles):
    """Each instance empties the same stand-in."""

    spec = f"wandb:{ENTITY}/{PROJECT}"

    def __init__(self, standin, marks):
        self.standin, self.marks = standin, marks
        standin.catch_up(math.inf)
        standin.quota, standin.lag = 10**6, dict.fromkeys(standin.lag, 0)
        for held in (standin.runs, standin.deleted, standin.projects, standin.artifacts.all, standin.artifacts.blobs):
            held.clear()

    def run_ids(self):
        return set(self.standin.runs)

    def contents(self):
        with self.standin.lock:
            self.standin.catch_up(math.inf)
            held = [(run.fields, run.streams, run.summary, run.files) for run in self.standin.runs.values()]
            return marks_in([held, self.standin.projects, self.standin.artifacts.blobs])

    def write_file(self, run, path, content):
        self.standin.runs[run].files[path] = content if isinstance(content, bytes) else content.encode()

    def _add_line(self, run, stream, line):
        held = self.standin.runs[run]
        held.write(stream, len(held.streams[stream]), [line])

    def _log(self, run, **values):
        step = len(self.standin.runs[run].streams[HISTORY])
        self._add_line(run, HISTORY, json.dumps({"_step": step, "_timestamp": START + step} | values))

    def _configure(self, run, **params):
        fields = self.standin.runs[run].fields
        config = json.loads(fields.get("config", "{}")) | {name: {"value": value} for name, value in params.items()}
        fields["config"] = json.dumps(config)

    def _summarize(self, run, **values):
        held = self.standin.runs[run]
        held.summary = json.dumps(json.loads(held.summary) | values)

    def log_run(self, name):
        held = Run(ENTITY, PROJECT, name)
        held.state = "finished"
        held.fields = {"notes": self.marks.word("a description"), "tags": [self.marks.word("a tag")]}
        self.standin.runs[held.path] = held
        self._configure(held.path, architecture=self.marks.word("a param"))
        for _ in STEPS:
            self._log(held.path, loss=self.marks.number("a point"), acc=self.marks.number("a point"))
        self.write_file(held.path, "README.md", self.marks.word("a file"))
        return held.path

    def plant_points(self, run):
        self._log(run, mmlu=self.marks.number("an added point"))

    def plant_unknown_type_of_value(self, run):
        self._log(run, scene={"_type": "hologram", "data": self.marks.word("an unknown type")})

    def plant_score(self, run):
        self._summarize(run, mmlu=self.marks.number("a summary value"))

    def plant_text_in_the_summary(self, run):
        self._summarize(run, verdict=self.marks.word("text in the summary"))

    def plant_unknown_type_in_the_summary(self, run):
        self._summarize(run, scene={"_type": "hologram", "data": self.marks.word("an unknown type")})

    def plant_param(self, run):
        self._configure(run, dataset=self.marks.word("an added param"))

    def plant_edited_param(self, run):
        self._configure(run, architecture=self.marks.word("an edited param"))

    def plant_tag(self, run):
        fields = self.standin.runs[run].fields
        fields["tags"] = [*fields.get("tags", []), self.marks.word("an added tag")]

    def plant_note(self, run):
        self.standin.runs[run].fields["notes"] = self.marks.word("a note")

    def plant_name(self, run):
        self.standin.runs[run].fields["displayName"] = self.marks.word("a new name")

    def plant_group(self, run):
        self.standin.runs[run].fields["groupName"] = self.marks.word("a group")

    def plant_commit(self, run):
        self.standin.runs[run].fields["commit"] = self.marks.word("the commit")

    def plant_system_metric(self, run):
        sample = {"_timestamp": START, "system.disk.in": self.marks.number("a system metric")}
        self._add_line(run, EVENTS, json.dumps(sample))

    def plant_console(self, run):
        self._add_line(run, CONSOLE, f"2023-11-14T22:13:20.000000 {self.marks.word('the console')}")

    def plant_command_line(self, run):
        metadata = {"program": "train.py", "args": ["--data", self.marks.word("the command line")]}
        self.write_file(run, "wandb-metadata.json", json.dumps(metadata))

    def plant_project_description(self, run):
        self.standin.projects[run.rpartition("/")[0]] = {"description": self.marks.word("a project's description")}
