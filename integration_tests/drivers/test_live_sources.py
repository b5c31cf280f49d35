"""A tracker as the source while its runs still change: `--watch`, repeated pushes, `--dry-run` and `show`."""

import json
import shutil
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb
from tests.support import ROOT, cli, closing, curves_of, notes, outcomes, rows, save, snapshot, spelled
from trainer_sync.testing.polls import Polls

pytestmark = pytest.mark.slow


@pytest.fixture(params=["tensorboard", "sqlite", "mlruns", "server", "wandb", "wandb-offline", "parquet"])
def source(request, new_tracker):
    return new_tracker(request.param)


def only(source):
    """The options that keep other tests' runs on a shared server out."""
    return {"from_project": source.experiment} if hasattr(source, "experiment") else {}


def test_watch_follows_a_tracker_as_its_runs_grow_and_appear(source, new_tracker):
    board, finished = new_tracker("tensorboard"), [*rows(9), closing(9)]

    def held():
        return {run.name: run.curves for run in board.runs()}

    def logging():
        assert held() == {"a": curves_of(rows(3))}
        assert trainer_sync.push(save("a", rows(6)), source.to).ok
        yield
        assert held() == {"a": curves_of(rows(6))}
        assert trainer_sync.push([save("a", finished), save("b", rows(2, seed=1))], source.to).ok
        yield

    trainer_sync.push(save("a", rows(3)), source.to)
    report = trainer_sync.push(source.to, board.to, watch=True, stop=Polls(logging()), **only(source))
    assert [(entry.outcome, entry.sent - entry.points) for entry in report.runs] == [("created", 0)] * 2
    assert held() == {"a": curves_of(finished), "b": curves_of(rows(2, seed=1))}


def test_a_dry_run_and_show_change_nothing_and_foretell_the_push(source, new_tracker):
    trainer_sync.push(save("a", rows(5)), source.to)
    archive, before = new_tracker("parquet"), snapshot(".")
    foretold = trainer_sync.push(source.to, archive.to, dry_run=True, **only(source))
    flags = [f"--from-project={name}" for name in only(source).values()]
    [shown] = json.loads(cli("show", source.to, "--json", *flags).stdout)["runs"]
    assert (snapshot("."), Path(archive.folder).exists()) == (before, False)
    assert (shown["name"], shown["train_loss"], shown["eval_loss"]) == ("a", 1 / 7, 2 / 7)
    done = trainer_sync.push(source.to, archive.to, **only(source))
    assert outcomes(foretold) == outcomes(done) == ["created"]
    assert foretold.runs[0].sent == done.runs[0].sent == 16


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_watch_follows_a_live_mlflow_run_and_what_is_logged_to_it_after_its_end(kind, new_tracker):
    source, copy = new_tracker(kind), new_tracker("sqlite")
    client, source.experiment = source.client, f"live-{Path.cwd().name}"
    run_id = client.create_run(client.create_experiment(source.experiment), run_name="live").info.run_id
    client.log_metric(run_id, "loss", 1, step=0)

    def held():
        [run] = copy.runs()
        return run.raw.info.status, run.curves, run.params

    def logging():
        assert held() == ("RUNNING", {"loss": spelled([(0, 1)])}, {})
        client.log_metric(run_id, "loss", 0.5, step=1)
        client.set_terminated(run_id)
        yield
        losses = {"loss": spelled([(0, 1), (1, 0.5)])}
        assert held() == ("FINISHED", losses, {})
        client.log_metric(run_id, "test_f1", 0.25, step=1)  # as a separate evaluation job does
        yield
        assert held() == ("FINISHED", losses | {"test_f1": spelled([(1, 0.25)])}, {})
        client.log_param(run_id, "split", "test")
        yield

    assert trainer_sync.push(
        source.to, copy.to, project="Default", watch=True, stop=Polls(logging()), **only(source)
    ).ok
    assert held()[2] == {"split": "test"}


def test_what_a_script_logs_beside_a_trainer_keeps_its_name_before_and_after_training_begins(new_tracker):
    source, copy = new_tracker("sqlite"), new_tracker("sqlite")
    client = source.client
    run_id = client.create_run("0").info.run_id

    def log(second, step, values):
        for at, (key, value) in enumerate(values.items()):  # one request each, as old Trainers do it
            client.log_metric(run_id, key, value, 1000 * second + 30 * at, step)
        return outcomes(trainer_sync.push(source.to, copy.to))

    assert log(1, 0, {"baseline/acc": 0.25, "train/loss": 9}) == ["created"]
    for name in ("output_dir", "per_device_train_batch_size"):
        client.log_param(run_id, name, "1")
    assert log(60, 0, {"eval_loss": 2, "eval_runtime": 1}) == ["extended"]
    assert log(70, 5, {"loss": 1, "rewards/chosen": 3, "epoch": 0.5}) == ["extended"]
    assert log(80, 0, {"test/acc": 0.5}) == ["extended"]
    own = {"baseline/acc": 0.25, "train/loss": 9, "test/acc": 0.5}
    trainers = {"eval/loss": 2, "eval/runtime": 1, "train/loss_2": 1, "train/rewards/chosen": 3, "train/epoch": 0.5}
    assert {name: float(value) for name, [(_, value)] in copy.runs()[0].curves.items()} == own | trainers


LOGGING = """
import json, sys, wandb
with wandb.init(project="Default", id="live", resume="allow", settings=wandb.Settings(console="off")) as run:
    run.define_metric("val", step_metric="round")
    for row in json.loads(sys.argv[1]):
        run.log(row)
    run.summary["best"] = float(sys.argv[2])
"""


def test_the_summary_of_a_running_wandb_run_waits_for_its_end(standin, new_tracker):
    copy = new_tracker("sqlite")
    Wandb(standin).sdk(LOGGING, json.dumps([{"loss": 3}, {"loss": 2}]), 0.5)
    [run] = standin.runs.values()
    history = run.streams["wandb-history.jsonl"]
    run.state, run.streams["wandb-history.jsonl"] = "running", []  # the SDK sends a summary ahead of its rows
    run.fields["config"] = json.dumps(run.config() | {"rate": {"value": 1}})
    report = trainer_sync.push("wandb:Default", copy.to)
    assert "left out until the run has ended: 2 values that only its summary has" in notes(report)
    run.state = "finished"
    run.write("wandb-history.jsonl", 0, history)
    assert outcomes(trainer_sync.push("wandb:Default", copy.to)) == ["extended"]
    assert [run.curves for run in copy.runs()] == [{"loss": spelled([(0, 3), (1, 2)]), "best": [(1, "0.5")]}]


def test_a_changed_score_is_mlflows_latest_although_the_last_row_has_another_axis(standin, new_tracker):
    copy = new_tracker("sqlite")
    for logged, best in (([{"loss": at} for at in range(9)], 0.5), ([{"val": 1, "round": 1}], 0.75)):
        Wandb(standin).sdk(LOGGING, json.dumps(logged), best)
        assert trainer_sync.push("wandb:Default", copy.to).ok
    assert [run.raw.data.metrics["best"] for run in copy.runs()] == [0.75]


def test_a_keras_run_is_one_run_before_and_after_its_first_validation(new_tracker):
    [keras], copy = ROOT.glob("tests/data/releases/tensorflow-*/keras"), new_tracker("parquet")
    for split, outcome in (("train", "created"), ("validation", "extended")):
        shutil.copytree(keras / split, f"logs/fit/{split}")
        assert outcomes(trainer_sync.push("logs", copy.to)) == [outcome]
    [run] = copy.runs()
    assert (run.name, [len(run.curves[f"{split}/epoch_loss"]) for split in ("train", "eval")]) == ("fit", [3, 3])
