"""A Trainer's folder, a folder of logs, and a tree with several kinds of runs."""

import json
import shutil

from integration_tests.planted.folders import Board, Trackio, write_events
from integration_tests.planted.mlflow import MlflowFolder
from integration_tests.planted.store import STEPS, OnDisk, WithFiles, append, write
from integration_tests.planted.wandb import WandbOffline
from tests.support import log_history, save


class Trainer(OnDisk, WithFiles):
    @property
    def spec(self):
        return str(self.folder)

    def files_folder(self, run):
        return self.folder / run

    def _row(self, step):
        loss, rate = self.marks.number("a point"), self.marks.number("a point")
        return {"step": step, "epoch": step / 10, "loss": loss, "learning_rate": rate}

    def _add_row(self, run, row):
        save(self.folder / run, [*log_history(self.folder / run), row])

    def log_run(self, name):
        history = [self._row(step) for step in STEPS]
        history.append({"step": 3, "epoch": 0.3, "sample": self.marks.word("logged text")})
        save(self.folder / name, history)
        self.plant_edited_param(name)
        self.write_file(name, "README.md", self.marks.word("a file"))
        return name

    def train_on(self, run):
        self.plant_points(run)
        step = log_history(self.folder / run)[-1]["step"]
        self._add_row(run, {"step": step, "epoch": step / 10, "sample": self.marks.word("later text")})

    def rewrite(self, run):
        self.plant_edited_param(run)
        self.plant_file_of_the_same_size(run)

    def lose_file(self, run):
        (self.folder / run / "README.md").unlink()

    def lose_content_of_file(self, run):
        self.write_file(run, "README.md", "")

    def lose_params(self, run):
        (self.folder / run / "config.json").unlink()

    def lose_text(self, run):
        save(self.folder / run, [row for row in log_history(self.folder / run) if "sample" not in row])

    def lose_points(self, run):
        save(self.folder / run, log_history(self.folder / run)[:2])

    def plant_points(self, run):
        self._add_row(run, self._row(log_history(self.folder / run)[-1]["step"] + 1))

    def plant_edited_param(self, run):
        self.write_file(run, "config.json", json.dumps({"architecture": self.marks.word("a param")}))

    def plant_score(self, run):
        scores = {"test_f1": self.marks.number("a score"), "test_set": self.marks.word("text among the scores")}
        self.write_file(run, "test_results.json", json.dumps(scores))

    def plant_hidden_file(self, run):
        self.write_file(run, ".hydra/overrides.yaml", self.marks.word("a hidden file"))

    def plant_link(self, run):
        self.link(self.folder / run)

    def plant_unknown_field_of_a_checkpoint(self, run):
        history = log_history(self.folder / run)[:2]
        save(self.folder / run / "checkpoint-2", history, curriculum=self.marks.word("a field of a state"))

    def plant_file_of_a_checkpoint(self, run):
        checkpoint = save(self.folder / run / "checkpoint-2", log_history(self.folder / run)[:2])
        write(checkpoint / "samples.txt", self.marks.word("a checkpoint's file"))

    def plant_abandoned_attempt(self, run):
        save(self.folder / run / "checkpoint-2", [log_history(self.folder / run)[0], self._row(2)])

    def plant_run_below_the_run(self, run):
        save(self.folder / run / "distilled", [self._row(1)])

    def plant_curve_in_its_event_file(self, run):
        points = [(row["step"], "train/loss", row["loss"]) for row in log_history(self.folder / run) if "loss" in row]
        points.append((2, "gpu/temperature", self.marks.number("a curve that only an event file has")))
        write_events(self.folder / run / "runs/today/events.out.tfevents.1700000000.host", points)

    def plant_points_in_its_log(self, run):
        logged = [row for row in log_history(self.folder / run) if "loss" in row]
        logged.append(self._row(logged[-1]["step"] + 1) | {"answer": self.marks.word("text that only a log has")})
        self.write_file(run, "logs/metrics.jsonl", "".join(json.dumps(row) + "\n" for row in logged))


class Logs(OnDisk):
    """Each run is a file of JSON lines."""

    @property
    def spec(self):
        return f"log:{self.folder}"

    def _log(self, run, **row):
        append(self.folder / f"{run}.jsonl", json.dumps(row) + "\n")

    def log_run(self, name):
        for step in STEPS:
            self._log(name, step=step, loss=self.marks.number("a point"), accuracy=self.marks.number("a point"))
        return name

    def plant_points(self, run):
        self._log(run, step=4, loss=self.marks.number("a point"))

    def plant_text_and_a_list(self, run):
        self._log(run, step=4, loss=1, answer=self.marks.word("text"), per_class=[self.marks.number("a list"), 1])

    def plant_nested_record(self, run):
        self._log(run, step=4, loss=1, judge={"votes": [{"name": self.marks.word("a nested value")}]})

    def plant_record_without_a_step(self, run):
        self._log(run, event="start", commit=self.marks.word("a record of another type"))

    def plant_free_line(self, run):
        append(self.folder / f"{run}.jsonl", f"Warning: {self.marks.word('a line that is no record')}\n")
        self.plant_points(run)

    def plant_second_attempt(self, run):
        self._log(run, step=2, loss=self.marks.number("a point of a second attempt"))

    def plant_table_with_a_column_of_text(self, run):
        lines = [f"{step},{self.marks.number('a point')},{self.marks.word('a column')}\n" for step in STEPS]
        write(self.folder / "metrics.csv", "step,loss,remark\n" + "".join(lines))

    def plant_link(self, run):
        self.link(self.folder)


class Tree(OnDisk):
    """A Trainer's folder, event files and a table, given as one bare path."""

    def __init__(self, folder, marks):
        super().__init__(folder, marks)
        self.spec = str(self.folder)
        self._trainer, self._board = Trainer(self.folder / "jobs", marks), Board(self.folder / "board", marks)

    def log_run(self, name):
        self._board.log_run(name)
        lines = [f"{step},{self.marks.number('a point')}\n" for step in STEPS]
        write(self.folder / "tables" / name / "metrics.csv", "step,loss\n" + "".join(lines))
        return self._trainer.log_run(name)

    def plant_stray_file_beside_a_table(self, run):
        write(self.folder / "tables" / run / "model.ckpt", self.weights())

    def plant_stray_file_beside_event_files(self, run):
        self._board.plant_stray_file_in_the_run(run)

    def plant_unknown_event(self, run):
        self._board.plant_unknown_record_type(run)

    def plant_link(self, run):
        self.link(self.folder)

    def plant_archive(self, run):
        packed = Trainer(self.folder.parent / "packed", self.marks)
        packed.log_run("old")
        shutil.make_archive(self.folder / "old", "tar", packed.folder)

    def plant_event_files_below_a_run(self, run):
        Board(self.folder / "jobs" / run / "probes", self.marks).log_run("linear")

    def plant_mlflow_store(self, run):
        MlflowFolder(self.folder / "tracking", self.marks).log_run("tracked")

    def plant_trackio_store(self, run):
        Trackio(self.folder / "trackio", self.marks).log_run("tracked")

    def plant_wandb_folder_below_a_run(self, run):
        WandbOffline(self.folder / "jobs" / run / "tracking", self.marks).log_run("tracked")
