"""What commit db6df40 stored in each destination still opens whole, verifies, extends, and can be removed.

tests/data/make_db6df40.py says what each run stands for.
"""

import base64
import json
import sqlite3
import tarfile
from contextlib import closing as closed_afterwards
from pathlib import Path

import fsspec
import pytest

import trainer_sync
from integration_tests import trackers
from integration_tests.other_trackers import Trackio
from integration_tests.wandb_artifacts import Artifact
from integration_tests.wandb_store import Run as HeldRun
from tests.consoles import Job
from tests.support import ROOT, closing, curves_in, curves_of, log_history, notes, outcomes, rows, save, spelled
from trainer_sync.model.run import EARLIER_PARAM_TAG
from trainer_sync.testing.assets import attach, every_kind

pytestmark = pytest.mark.slow

MADE_IN = "/tmp/released-stores"
JOBS = Path("sources/jobs")
RICH, FAMILY = "parquet:sources/rich", "mlflow:sqlite:///sources/tracker.db"
OPTIONS = {
    "finished": {"files": True},
    "longer": {},
    "growing": {"files": True},
    "crashed": {"recover": True},
    "rich": {"all": True},
    "family": {"project": "family"},
}
"""What each source was pushed with."""


def source(name):
    if name == "rich":
        return RICH
    if name == "family":
        return FAMILY
    return at_its_old_path(name)


def at_its_old_path(name):
    for file in (JOBS / name).rglob("*"):
        if file.is_file():
            fsspec.filesystem("memory").pipe(f"/jobs/{file.relative_to(JOBS)}", file.read_bytes())
    return f"memory://jobs/{name}"


def unpack():
    """MLflow records where a store's files were when it was made."""
    with tarfile.open(ROOT / "tests/data/released/db6df40.tar.xz") as archive:
        archive.extractall(filter="data")
    here = str(Path.cwd())
    for database in ("mlflow.db", "sources/tracker.db"):
        with closed_afterwards(sqlite3.connect(database, isolation_level=None)) as connection:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [MADE_IN, here])
    for meta in Path("folder").rglob("meta.yaml"):
        meta.write_text(meta.read_text().replace(MADE_IN, here))


def decoded(contents):
    return {name: base64.b64decode(text) for name, text in contents.items()}


def served(standin):
    state = json.loads(Path("service.json").read_text())
    for path, stored in state["runs"].items():
        standin.runs[path] = HeldRun(*path.split("/"))
        for name, value in (stored | {"files": decoded(stored["files"])}).items():
            setattr(standin.runs[path], name, value)
    for number, stored in enumerate(state["artifacts"], start=1):
        artifact = Artifact(number, stored["about"])
        vars(artifact).update(stored)
        standin.artifacts.all[artifact.id] = artifact
        standin.artifacts._client_ids[stored["about"]["clientID"]] = artifact
    standin.artifacts.blobs.update(decoded(state["blobs"]))
    standin.quota = 10_000
    return trackers.Wandb(standin)


@pytest.fixture(params=["board", "archive", "trackio", "offline", "sqlite", "mlruns", "service"])
def store(request, monkeypatch):
    unpack()
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    yield {
        "board": lambda: trackers.TensorBoard("board"),
        "archive": lambda: trackers.Parquet("archive"),
        "trackio": lambda: Trackio("trackio"),
        "offline": lambda: trackers.WandbOffline("offline"),
        "sqlite": lambda: trackers.Mlflow(f"sqlite:///{Path('mlflow.db').absolute()}"),
        "mlruns": lambda: trackers.Mlflow(str(Path("folder").absolute())),
        "service": lambda: served(request.getfixturevalue("standin")),
    }[request.param]()
    fsspec.filesystem("memory").store.clear()


def as_source(store):
    return "wandb:me/" if isinstance(store, trackers.Wandb) else store.to


def stored(store):
    runs = trainer_sync.read(as_source(store))
    by_name = {run.name: run for run in runs}
    assert len(by_name) == len(runs)
    return by_name


def assert_outcomes(expected, verb, store, name, /, **options):
    report = verb(source(name), store.to, **OPTIONS[name] | options)
    assert (name, set(outcomes(report)), report.ok) == (name, {expected}, True), notes(report)
    return report


def file_of(store, name, path):
    """A file of a stored run, as a migration brings it to a log directory."""
    assert trainer_sync.push(as_source(store), "tensorboard:onward", match=name, files=True).ok
    return Path("onward", name, "files", path).read_text()


def losses(history):
    return spelled((row["step"], row["loss"]) for row in history if "loss" in row)


def recovered_losses(history):
    """The console had four digits of those after the checkpoint."""
    exact = losses(row for row in history if row["step"] <= 20)
    rounded = [(step, repr(float(f"{float(value):.4g}"))) for step, value in losses(history) if 20 < step <= 35]
    return exact + rounded + losses(row for row in history if row["step"] > 35)


def train_on(store):
    """Each unfinished job goes on to its end. Returns the losses that the copies should then have."""
    grown = [*log_history(JOBS / "growing"), *rows(30, first=13, seed=2)]
    grown += [{"step": 30, "epoch": 3.0, "sample": "the last reply"}, closing(30)]
    save(JOBS / "growing", grown, max_steps=30)
    (JOBS / "growing/notes.log").write_text("started\nended\n")

    job = Job().train(kill=38).train(resume=20)
    job.save(JOBS / "crashed")
    job.write(JOBS / "crashed/train.log")

    save(JOBS / "rich", rows(3, seed=3), max_steps=3)
    [entry] = trainer_sync.push(at_its_old_path("rich"), RICH).runs
    attach(Path("sources/rich/_files", entry.run_id), every_kind(3))
    keeps_rounded = isinstance(store, trackers.Wandb | trackers.WandbOffline)  # it cannot take points back
    crashed = recovered_losses(job.rows) if keeps_rounded else losses(job.rows)
    return {"growing": losses(grown), "crashed": crashed, "rich": losses(rows(3, seed=3))}


def test_each_run_opens_whole_as_a_source(store):
    runs = stored(store)
    assert runs.keys() == {"finished", "longer", "growing", "crashed", "rich", "sweep", "trial"}
    assert curves_in(runs["longer"]) == curves_of(log_history(JOBS / "longer"))
    assert curves_in(runs["crashed"])["train/loss"] == recovered_losses(Job().train(kill=38).rows)
    finished, trial = runs["finished"], runs["trial"]
    assert (finished.scores, finished.tags["team"], str(finished.params["layers"])) == ({"test/f1": 0.5}, "speech", "2")
    assert (trial.description, trial.tags["stage"], trial.group) == ("Why we tried it.", "draft", "sweep")
    assert file_of(store, "finished", "README.md") == "# A model\n"
    assert sorted(finished.texts) == [(12, "train/per_class", [0.5, 0.25]), (12, "train/sample", "a reply")]


def test_every_asset_goes_on_to_another_store_as_its_source_had_it(store):
    assert outcomes(trainer_sync.push(as_source(store), "parquet:onward", all=True, match="rich")) == ["created"]
    [index] = Path("onward").glob("_files/*/trainer-sync/assets.jsonl")
    arrived = {}
    for line in map(json.loads, index.read_text().splitlines()):
        if line["kind"] != "files":
            identity = line["kind"], line["name"], line["step"], line["position"]
            arrived[identity] = (index.parents[1] / line["file"]).read_bytes()
    assert arrived == {asset.identity: asset.fetch(None) for asset in every_kind(2)}


def test_each_run_verifies_and_a_second_push_sends_nothing(store):
    for name in OPTIONS:
        assert_outcomes("identical", trainer_sync.verify, store, name)
        if name == "longer":  # it was resumed with another max_steps, which db6df40 only warned of
            [entry] = assert_outcomes("extended", trainer_sync.push, store, name).runs
            assert (entry.sent, stored(store)[name].tags[f"{EARLIER_PARAM_TAG}max_steps"]) == (0, "10")
        report = assert_outcomes("unchanged", trainer_sync.push, store, name)
        assert [(entry.sent, entry.assets) for entry in report.runs] == [(0, {})] * len(report.runs)
        assert_outcomes("identical", trainer_sync.verify, store, name)
    assert len(stored(store)) == 7


def test_a_state_that_does_not_go_on_from_the_stored_one_leaves_that_alone():
    unpack()
    stored_state = Path("board/growing/files/trainer_state.json")
    edited = stored_state.read_text().replace("the first reply", "a corrected reply")
    stored_state.write_text(edited)
    train_on(trackers.TensorBoard("board"))
    [entry] = trainer_sync.push(source("growing"), "tensorboard:board", files=True).runs
    fsspec.filesystem("memory").store.clear()
    assert "files_both_changed" in [note.kind for note in entry.note_details]
    assert stored_state.read_text() == edited


def test_unfinished_runs_get_their_further_points_text_files_and_assets(store):
    expected = train_on(store)
    for name in expected:
        assert_outcomes("extended", trainer_sync.push, store, name)
        assert_outcomes("identical", trainer_sync.verify, store, name)
    runs = stored(store)
    assert {name: curves_in(runs[name])["train/loss"] for name in expected} == expected
    growing = runs["growing"]
    assert (growing.status, growing.tags["trainer.progress"]) == ("finished", "30/30")
    assert [text.value for text in growing.texts] == ["the first reply", "the last reply"]
    assert file_of(store, "growing", "notes.log") == "started\nended\n"
    assert file_of(store, "growing", "trainer_state.json") == (JOBS / "growing/trainer_state.json").read_text()


def test_the_trackers_own_reader_shows_the_old_points_and_then_the_new(store):
    expected = train_on(store)
    for name in expected:
        assert_outcomes("extended", trainer_sync.push, store, name)
    for name in ("finished", "longer"):
        expected[name] = losses(log_history(JOBS / name))
    shown = [(run.name, run.curves["train/loss"]) for run in store.runs() if "train/loss" in run.curves]
    assert sorted(shown) == sorted(expected.items())


def test_each_copy_can_be_removed(store):
    """The tag that `--tag` gave, and the param from before the resume, are ours and do not keep a copy."""
    for name in ("finished", "longer", "growing", "rich"):
        assert outcomes(trainer_sync.remove(source(name), store.to)) == ["removed"], name
    assert outcomes(trainer_sync.remove(source("crashed"), store.to, recover=True)) == ["removed"]
    assert stored(store).keys() == {"sweep", "trial"}


def test_each_copy_can_be_replaced_by_one_that_holds_as_much(store):
    before = stored(store)
    for name in ("finished", "longer", "growing", "crashed", "rich"):
        labels = {"name": "new-{name}", "tags": {"team": "speech"}}
        assert_outcomes("replaced", trainer_sync.push, store, name, replace=True, **labels)
        assert_outcomes("identical", trainer_sync.verify, store, name)
    after = {name.removeprefix("new-"): run for name, run in stored(store).items()}
    assert len(stored(store)) == len(before)
    assert {name: curves_in(run) for name, run in after.items()} == {n: curves_in(run) for n, run in before.items()}
    assert file_of(store, "new-finished", "README.md") == "# A model\n"
