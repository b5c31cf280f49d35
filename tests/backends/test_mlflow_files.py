"""`mlruns/` folders and databases as crashes, copies and file managers leave them."""

import lzma
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Mlflow
from tests.support import ROOT, curves_in, curves_of, notes, outcomes, rows, save
from trainer_sync.backends.mlflow.folder.metric_files import parse

RELEASE = ROOT / "tests/data/releases/mlflow-2.22.5"


@pytest.fixture
def experiment():
    shutil.copytree(RELEASE / "mlruns", "mlruns")
    [folder] = [each for each in Path("mlruns").iterdir() if each.name != "0"]
    return folder


def trial_in(experiment):
    return next(experiment.glob("*/metrics/loss")).parent.parent


def contents(source):
    return {run.name: (run.project, run.params, run.tags, curves_in(run)) for run in trainer_sync.read(source)}


def points(text):
    found, damaged = parse(text)
    return list(zip(*(column.tolist() for column in found), strict=True)), damaged


@pytest.mark.parametrize("torn", ["1700000001000 0.25 17", "1700000001000 2.5e-05 17 wiki 5f3a9c1e"])
@pytest.mark.parametrize("filler", ["", "\0" * 9])
def test_a_line_cut_anywhere_and_appended_to_costs_that_line_alone(torn, filler):
    for cut in range(1, len(torn) + 1):
        text = f"1700000000000 0.5 0\n{torn[:cut]}{filler}1700000002000 3.0 18\n1700000003000 0.125 19\n"
        assert points(text) == ([(0, 1700000000000, 0.5), (18, 1700000002000, 3.0), (19, 1700000003000, 0.125)], 1)


def test_whole_lines_of_every_form_are_not_taken_for_damage():
    lines = ["1700000000000 0.1234567890123456 5 2024 ab12", "1700000001000 0.5", "1700000002000 1 1000000000000"]
    assert points("\r\n".join([*lines, "0 2.0 7 my data ab12", ""])) == (
        [(5, 1700000000000, 0.1234567890123456), (0, 1700000001000, 0.5), (10**12, 1700000002000, 1.0), (7, 0, 2.0)],
        0,
    )
    assert points("1701000000000000 0.5 1\n") == ([(1, 1701000000000000, 0.5)], 0)  # microseconds
    assert points(f"{10**30} 0.5 1\n1 0.5 1.5\n1700000000000 0.5 1") == ([], 3)


def test_a_push_goes_on_after_a_line_that_its_own_kill_cut_short(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    trainer_sync.push(save("out", rows(3)), "mlflow:mlruns")
    with next(Path("mlruns").glob("0/*/metrics/train/loss")).open("a") as lines:
        lines.write("1700000001000 0.1")
    assert outcomes(trainer_sync.push(save("out", rows(6)), "mlflow:mlruns")) == ["extended"]
    assert [run.curves for run in Mlflow(str(Path("mlruns").absolute())).runs()] == [curves_of(rows(6))]


def test_files_from_finder_and_explorer_are_no_part_of_a_run(experiment):
    clean = contents("mlruns")
    for path in [Path("mlruns"), *Path("mlruns").rglob("*")]:
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7\0\2\0\0Mac OS X")
        for name in (".DS_Store", "Thumbs.db", "desktop.ini") if path.is_dir() else ():
            (path / name).write_bytes(b"\0\0\0\1Bud1\xff")
    assert contents("mlruns") == clean
    assert "damaged" not in notes(trainer_sync.push("mlruns", "parquet:copy"))


@pytest.mark.parametrize("meta", [None, b"", b"\0" * 200, b"artifact_location: file:///x\nexperim"])
def test_the_runs_of_an_experiment_without_its_description_are_carried(experiment, meta):
    clean = contents("mlruns")
    shutil.rmtree("mlruns/0")
    (experiment / "meta.yaml").unlink() if meta is None else (experiment / "meta.yaml").write_bytes(meta)
    assert contents("mlruns") == {name: (f"experiment-{experiment.name}", *rest) for name, (_, *rest) in clean.items()}


def test_a_run_with_an_unreadable_tag_fails_alone(experiment):
    (trial_in(experiment) / "tags/team").write_text("version https://git-lfs.github.com/spec/v1\n")
    found = {entry.name: entry for entry in trainer_sync.push("mlruns", "parquet:copy").runs}
    assert (found["sweep"].outcome, "Git LFS pointer" in found["trial"].error) == ("created", True)


def test_our_run_without_its_meta_file_fails_alone_and_gets_no_twin(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    [first] = trainer_sync.push(save("tree/a", rows(3)), "mlflow:mlruns").runs
    Path("mlruns/0", first.run_id, "meta.yaml").write_text("")
    save("tree/b", rows(3, seed=1))
    damaged, other = trainer_sync.push("tree", "mlflow:mlruns").runs
    assert ("meta.yaml is missing or damaged" in damaged.error, other.outcome) == (True, "created")


@pytest.mark.parametrize(
    ("damage", "outcome"),
    [
        ("UPDATE tags SET value = CAST(x'ff61' AS TEXT) WHERE key = 'team'", "created"),
        ("UPDATE metrics SET value = 'high' WHERE key = 'val/acc'", "failed"),
    ],
)
def test_damage_in_a_database_costs_at_most_its_run(damage, outcome):
    Path("mlflow.db").write_bytes(lzma.decompress((RELEASE / "mlflow.db.xz").read_bytes()))
    with closing(sqlite3.connect("mlflow.db")) as database, database:
        database.execute(damage)
    found = {entry.name: entry.outcome for entry in trainer_sync.push("mlflow.db", "parquet:copy").runs}
    assert found == {"sweep": "created", "trial": outcome}


def test_a_line_that_cannot_be_read_keeps_a_copy_in_a_folder(monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    trainer_sync.push(save("out", rows(2)), "mlflow:store")
    with next(Path("store").rglob("loss")).open("a") as file:
        file.write("the best so far\n")
    assert outcomes(trainer_sync.remove("out", "mlflow:store")) == ["kept"]
