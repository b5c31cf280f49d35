"""MLflow as a folder, a database and a server, written by its own client."""

import re
import shutil
import sqlite3
from contextlib import closing
from functools import cached_property
from pathlib import Path

from integration_tests.planted.marks import marks_below
from integration_tests.planted.store import START, STEPS, Store, WithFiles, append, execute, write

PARENT = "mlflow.parentRunId"


class Mlflow(WithFiles):
    uri: str

    @property
    def spec(self):
        return f"mlflow:{self.uri}"

    @cached_property
    def client(self):
        from mlflow import MlflowClient

        return MlflowClient(self.uri, self.uri)

    def contents(self):
        """What is in the bin goes at the next `mlflow gc`. A child of a run there has lost its place."""
        binned = self._binned()
        orphans = {child for child, parent in self._parents().items() if parent in binned}
        return marks_below(self.folder, gone=binned | orphans)

    def files_folder(self, run):
        return Path(self.client.get_run(run).info.artifact_uri.removeprefix("file://"))

    def _experiment(self, run):
        return self.client.get_run(run).info.experiment_id

    def _log(self, run, step, **values):
        for name, value in values.items():
            self.client.log_metric(run, name, value, (START + step) * 1000, step)

    def log_run(self, name):
        tags = {"stage": self.marks.word("a tag"), "mlflow.note.content": self.marks.word("a description")}
        run = self.client.create_run("0", START * 1000, tags, name).info.run_id
        self.client.log_param(run, "architecture", self.marks.word("a param"))
        for step in STEPS:
            self._log(run, step, loss=self.marks.number("a point"), acc=self.marks.number("a point"))
        self.write_file(run, "README.md", self.marks.word("a file"))
        self.client.update_run(run, "FINISHED")
        return run

    def train_on(self, run):
        step = 1 + max(point.step for point in self.client.get_metric_history(run, "loss"))
        self._log(run, step, loss=self.marks.number("a later point"))

    def rewrite(self, run):
        self.plant_edited_tag(run)
        self.plant_note(run)
        self.plant_file_of_the_same_size(run)

    def lose_file(self, run):
        (self.files_folder(run) / "README.md").unlink()

    def lose_tag(self, run):
        self.client.delete_tag(run, "stage")

    def lose_note(self, run):
        self.client.delete_tag(run, "mlflow.note.content")

    def plant_points(self, run):
        self._log(run, 3, mmlu=self.marks.number("an added point"))

    def plant_system_metric(self, run):
        self._log(run, 0, **{"system/disk_usage_percentage": self.marks.number("a system metric")})

    def plant_tag(self, run):
        self.client.set_tag(run, "reviewer", self.marks.word("an added tag"))

    def plant_edited_tag(self, run):
        self.client.set_tag(run, "stage", self.marks.word("an edited tag"))

    def plant_unknown_reserved_tag(self, run):
        self.client.set_tag(run, "mlflow.review.verdict", self.marks.word("a tag below mlflow."))

    def plant_note(self, run):
        self.client.set_tag(run, "mlflow.note.content", self.marks.word("a note"))

    def plant_name(self, run):
        self.client.update_run(run, name=self.marks.word("a new name"))

    def plant_param(self, run):
        self.client.log_param(run, "dataset", self.marks.word("an added param"))

    def plant_child(self, run):
        child = self.client.create_run(self._experiment(run), tags={PARENT: run}, run_name="child").info.run_id
        self._log(child, 1, mmlu=self.marks.number("a child run"))
        self.client.update_run(child, "FINISHED")

    def plant_experiment_tag(self, run):
        self.client.set_experiment_tag(self._experiment(run), "owner", self.marks.word("an experiment's tag"))

    def plant_empty_experiment(self, run):
        self.client.create_experiment("planned", tags={"mlflow.note.content": self.marks.word("an experiment")})

    def plant_dataset(self, run):
        from mlflow.entities import Dataset, DatasetInput

        dataset = Dataset("train", "0", "local", self.marks.word("a dataset's source"))
        self.client.log_inputs(run, [DatasetInput(dataset)])

    def plant_registered_model(self, run):
        self.client.create_registered_model("best")
        about = self.marks.word("a registered model")
        self.client.create_model_version("best", f"runs:/{run}/model", run, description=about)

    def plant_logged_model(self, run):
        params = {"format": self.marks.word("a logged model")}
        self.client.create_logged_model(self._experiment(run), "model", source_run_id=run, params=params)


class OnDiskMlflow(Mlflow):
    def plant_link(self, run):
        self.link(self.files_folder(run))


class MlflowFolder(OnDiskMlflow):
    def __init__(self, folder, marks):
        super().__init__(folder, marks)
        self.uri = str(self.folder / "mlruns")

    def _runs(self):
        metas = Path(self.uri).glob("[0-9]*/*/meta.yaml")
        return {meta.parent.name: meta for meta in metas if re.fullmatch("[0-9a-f]{32}", meta.parent.name)}

    def _binned(self):
        return {run for run, meta in self._runs().items() if "lifecycle_stage: deleted" in meta.read_text()}

    def _parents(self):
        return {tag.parents[1].name: tag.read_text() for tag in Path(self.uri).glob(f"*/*/tags/{PARENT}")}

    def run_ids(self):
        return self._runs().keys() - self._binned()

    def plant_stray_file_in_the_store(self, run):
        write(Path(self.uri, "plans.txt"), self.marks.word("a stray file"))

    def plant_stray_file_in_the_run(self, run):
        write(self._runs()[run].with_name("notes.txt"), self.marks.word("a stray file"))

    def plant_unknown_field(self, run):
        append(self._runs()[run], f"approved_by: {self.marks.word('an unknown field')}\n")


class InDatabase(Store):
    @property
    def database(self):
        return self.folder / "mlflow.db"

    def _binned(self):
        return {run for (run,) in execute(self.database, "SELECT run_uuid FROM runs WHERE lifecycle_stage = 'deleted'")}

    def _parents(self):
        return dict(execute(self.database, "SELECT run_uuid, value FROM tags WHERE key = ?", PARENT))

    def run_ids(self):
        return {run for (run,) in execute(self.database, "SELECT run_uuid FROM runs")} - self._binned()


class MlflowDatabase(InDatabase, OnDiskMlflow):
    def __init__(self, folder, marks, empty_database):
        super().__init__(folder, marks)
        shutil.copyfile(empty_database, self.database)
        execute(self.database, "UPDATE experiments SET artifact_location = ?", str(self.folder / "mlruns/0"))
        self.uri = f"sqlite:///{self.database}"

    def plant_table(self, run):
        self.add_table(self.database, run)

    def plant_column(self, run):
        self.add_column(self.database, "runs", "run_uuid", run)


class MlflowServer(InDatabase, Mlflow):
    """Starting a server takes seconds, so each instance empties the same one."""

    def __init__(self, server, marks, empty_database):
        self.uri, self.folder = server
        self.marks = marks
        with closing(sqlite3.connect(empty_database)) as empty, closing(sqlite3.connect(self.database)) as served:
            empty.backup(served)
        execute(self.database, "UPDATE experiments SET artifact_location = 'mlflow-artifacts:/0'")
        shutil.rmtree(self.folder / "mlartifacts", ignore_errors=True)

    def files_folder(self, run):
        return self.folder / "mlartifacts" / self._experiment(run) / run / "artifacts"
