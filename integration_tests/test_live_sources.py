"""`--watch`, `--dry-run` and `show` on a tracker as the source."""

import json
from pathlib import Path

import pytest

import trainer_sync
from tests.support import Script, cli, closing, curves_of, outcomes, rows, save, snapshot, spelled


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
    report = trainer_sync.push(source.to, board.to, watch=True, stop=Script(logging()), **only(source))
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
        source.to, copy.to, project="Default", watch=True, stop=Script(logging()), **only(source)
    ).ok
    assert held()[2] == {"split": "test"}
