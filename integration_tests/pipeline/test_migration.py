"""From any tracker to any other."""

import lzma
import math
import shutil
import sqlite3
import tracemalloc
from contextlib import closing as closed
from pathlib import Path

import numpy as np
import pytest

import trainer_sync
from tests.support import (
    ROOT,
    awkward,
    closing,
    curves_in,
    curves_of,
    log_history,
    migrate,
    notes,
    outcomes,
    rows,
    save,
    snapshot,
    spelled,
    unsigned,
)

pytestmark = pytest.mark.slow

KINDS = ["tensorboard", "sqlite", "mlruns", "server", "wandb", "wandb-offline", "parquet"]
RELEASES = ROOT / "tests/data/releases"
LOSSES = spelled([(0, 0.5), (10, 0.1 + 0.2), (20, math.nan), (30, 0.125)])


@pytest.mark.parametrize("kind", KINDS)
def test_every_source_goes_to_every_destination(kind, new_tracker):
    log = [*awkward(), {"step": 100, "epoch": 0.38, "eval_loss": 0.5}, closing(100) | {"epoch": 0.38}]
    source = new_tracker(kind)
    trainer_sync.push(
        save("out", log, side={"config.json": {"rate": 0.5}}), source.to, project=getattr(source, "experiment", "here")
    )
    for other in KINDS:
        destination = new_tracker(other)
        if other == kind == "wandb":
            destination.to = "wandb:there"
        if kind == "wandb":
            source.to = "wandb:here"
        assert [outcomes(migrate(source, destination)) for _ in range(2)] == [["created"], ["unchanged"]], other
        assert outcomes(migrate(source, destination, trainer_sync.verify)) == ["identical"], other
        run = destination.runs()[-1]
        assert (run.name, unsigned(run.curves), float(run.params["rate"])) == ("out", unsigned(curves_of(log)), 0.5), (
            other
        )


@pytest.mark.parametrize("kind", KINDS[1:])
def test_runs_are_copied_between_two_projects_of_one_store(kind, new_tracker):
    store, old, new = new_tracker(kind).to, f"old-{kind}", f"new-{kind}"
    trainer_sync.push(save("out", rows(6)), store, project=old)
    for half in ({}, {"project": new}, {"from_project": old}, {"from_project": old, "project": old}):
        with pytest.raises(trainer_sync.UsageError, match="--from-project OLD --project NEW"):
            trainer_sync.push(store, store, **half)
    verbs = (trainer_sync.push, trainer_sync.push, trainer_sync.verify)
    done = [outcomes(verb(store, store, from_project=old, project=new)) for verb in verbs]
    assert done == [["created"], ["unchanged"], ["identical"]]
    for project in (old, new):
        assert [curves_in(run) for run in trainer_sync.read(store, from_project=project)] == [curves_of(rows(6))]


def test_a_run_is_exact_and_is_itself_after_five_hops(new_tracker):
    log = [*awkward()[1:], {"step": 120, "epoch": 0.5, "pass@1": 1 / 3, "list": [1]}, closing(120) | {"epoch": 0.5}]
    save("out", log, side={"test_results.json": {"test_f1": 0.1}})
    hops = [new_tracker(kind) for kind in ("tensorboard", "sqlite", "wandb-offline", "parquet", "sqlite")]
    for source, destination in zip(["out", *(hop.to for hop in hops)], hops, strict=False):
        assert outcomes(trainer_sync.push(source, destination.to)) == ["created"]
    [first], [last] = trainer_sync.read("out"), trainer_sync.read(hops[-1].to)
    assert (curves_in(last), last.scores, last.texts) == (curves_in(first), first.scores, first.texts)
    assert (last.start_ms, last.status) == (first.start_ms, "finished")
    assert curves_of(awkward()[1:])["eval/loss"] == hops[-1].runs()[0].curves["eval/loss"]
    assert outcomes(trainer_sync.push("out", hops[-1].to)) == ["unchanged"]
    assert outcomes(trainer_sync.push(save("out", log[:-1] + rows(130, first=121)), hops[-1].to)) == ["extended"]


@pytest.mark.parametrize("source", ["tensorboard:{}/output/runs", "mlflow:{}/mlflow.db", "wandb-offline:{}"])
def test_each_live_log_of_a_trainer_migrates_with_its_steps_and_splits(source, live, new_tracker):
    folder = live("diverged")
    logged = curves_of(log_history(folder / "output"))
    if source.startswith("tensorboard"):
        logged = {name: spelled((s, np.float32(v)) for s, v in points) for name, points in logged.items()}
    for kind in {"tensorboard", "sqlite", "wandb"} - {source.partition(":")[0].replace("mlflow", "sqlite")}:
        destination = new_tracker(kind)
        assert outcomes(trainer_sync.push(source.format(folder), destination.to, project="Default")) == ["created"]
        [run] = destination.runs()
        if kind == "wandb" and source.startswith("wandb"):  # the closing values stay in the summary
            run.curves |= {
                name: spelled([(20, run.raw["summary"][name])]) for name in logged.keys() - run.curves.keys()
            }
        assert (run.name, run.curves, float(run.params["learning_rate"])) == ("diverged", logged, 0.005)


@pytest.fixture
def old_mlflow():
    def copy(version):
        folder = Path(shutil.copytree(RELEASES / f"mlflow-{version}", version))
        (folder / "mlflow.db").write_bytes(lzma.decompress((folder / "mlflow.db.xz").read_bytes()))
        return folder

    return copy


@pytest.mark.parametrize("store", ["mlflow.db", "mlruns"])
@pytest.mark.parametrize("version", ["1.0.0", "1.30.1", "2.22.5"])
def test_a_store_of_an_old_mlflow_migrates_without_a_byte_of_it_changing(version, store, old_mlflow, new_tracker):
    folder, destination = old_mlflow(version), new_tracker("sqlite")
    before = snapshot(folder)
    report = trainer_sync.push(f"mlflow:{folder / store}", destination.to)
    assert (outcomes(report), snapshot(folder)) == (["created", "created"], before)
    assert "1 deleted run" in notes(report)
    destination.experiment = "old"
    runs = {run.name: run for run in destination.runs()}
    trial = runs["trial"].raw
    losses = [point for point in LOSSES if point[1] != "nan" or version != "1.0.0"]
    assert runs["trial"].curves == {"loss": losses, "val/acc": [(30, "0.75")]}
    assert (trial.info.start_time, trial.info.end_time, trial.info.status) == (1500000000000, 1500000003000, "FAILED")
    assert (trial.data.params, trial.data.tags["team"]) == ({"rate": "0.1"}, "a")
    assert trial.data.tags["mlflow.parentRunId"] == runs["sweep"].raw.info.run_id
    history = destination.client.get_metric_history(trial.info.run_id, "loss")
    assert [point.timestamp - 1500000001000 for point in history] == [step // 10 for step, _ in losses]


def test_a_write_ahead_database_is_read_without_making_its_side_files(old_mlflow):
    folder = old_mlflow("2.22.5")
    with closed(sqlite3.connect(folder / "mlflow.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
    before = folder.stat().st_mtime_ns
    assert len(trainer_sync.read(folder / "mlflow.db")) == 2
    assert folder.stat().st_mtime_ns == before


@pytest.mark.parametrize("version", ["0.10.33", "0.12.21", "0.17.9", "0.22.3"])
def test_a_folder_of_an_old_wandb_migrates_with_its_group_as_a_parent(version, new_tracker):
    destination = new_tracker("sqlite")
    report = trainer_sync.push(RELEASES / f"wandb-{version}", destination.to)
    assert report.runs[0].assets["histograms"]["count"] == 1
    assert outcomes(trainer_sync.push(RELEASES / f"wandb-{version}", destination.to)) == ["unchanged"]
    destination.experiment = "old"
    runs = {run.name: run for run in destination.runs()}
    nested = spelled((10 * at, at) for at in range(4))
    assert {name: it for name, it in runs["trial"].curves.items() if not name.startswith("system/")} == {
        "loss": LOSSES,
        "nested.a": nested,
        "val/acc": [(40, "0.75")],
        "best": [(40, "0.9")],
    }
    assert (runs["trial"].params["model.layers"], runs["trial"].raw.data.tags["a"]) == ("2", "")
    assert runs["trial"].raw.data.tags["mlflow.parentRunId"] == runs["sweep"].raw.info.run_id
    assert [(run.name, run.group) for run in trainer_sync.read(destination.to)] == [("trial", "sweep")]


def test_event_files_of_every_library_are_read():
    runs = {run.name: run for run in trainer_sync.read([*RELEASES.glob("tensorflow-*"), *RELEASES.glob("torch-*")])}
    rounded = spelled((step, np.float32(value)) for step, value in LOSSES)
    for name in ("tf2", "plain", "tensor", "tensorboardx", "lightning/version_0"):
        assert curves_in(runs[name])["loss"] == rounded
    assert curves_in(runs["tf1"]) == {"loss/scalar_summary": rounded}
    assert curves_in(runs["double"]) == {"loss": LOSSES}
    assert runs["tf2"].uncarried == {"histograms": 1, "images": 1}
    plain = runs["plain"]
    assert (plain.params, plain.scores) == ({"rate": 0.1, "optimizer": "sgd"}, {"best": 0.75})
    assert (plain.texts, runs["lightning/version_0"].params) == ([(10, "remark", "fine")], {"rate": 0.1})
    keras = runs["keras"].history
    assert [keras.curve(f"{split}/epoch_loss")[0].tolist() for split in ("train", "eval")] == [[0, 1, 2]] * 2


@pytest.mark.heavy
def test_a_history_longer_than_a_page_comes_whole_from_a_server(new_tracker):
    tracker, log = new_tracker("server"), [{"step": step, "loss": step / 3} for step in range(26_000)]
    trainer_sync.push(save("out", log), tracker.to)
    assert curves_in(trainer_sync.read(tracker.to, from_project=tracker.experiment)[0]) == curves_of(log)


def test_memory_is_bounded_by_the_largest_run_and_not_by_the_project():
    def peak(count):
        for at in range(count):
            save(f"tree{count}/{at}", rows(3000, seed=at))
        trainer_sync.push(f"tree{count}", f"parquet:archive{count}")
        tracemalloc.start()
        assert trainer_sync.push(f"parquet:archive{count}", f"tensorboard:board{count}").ok
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(20) < 1.5 * peak(2)


def test_params_that_mlflow_has_flattened_or_made_text_are_the_same_params(new_tracker):
    side = {"adapter_config.json": {"r": 8, "pattern": {}}, "config.json": {"id2label": {"0": "no"}, "rope": {"a": 1}}}
    mlflow = new_tracker("sqlite")
    trainer_sync.push(save("out", rows(3), side=side), [mlflow.to, "tensorboard:direct"])
    trainer_sync.push(mlflow.to, "tensorboard:hopped")
    for source, board in (("out", "tensorboard:hopped"), (mlflow.to, "tensorboard:direct")):
        assert outcomes(trainer_sync.verify(source, board)) + outcomes(trainer_sync.push(source, board)) == [
            "identical",
            "unchanged",
        ]
