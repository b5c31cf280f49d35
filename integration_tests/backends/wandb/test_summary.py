"""The run table shows the summary, which has the values of the highest step, whatever was sent last."""

from contextlib import closing

import pytest

import trainer_sync
from tests.support import outcomes, rows, save
from trainer_sync import registry
from trainer_sync.contract import History, Manifest, Record, Run


@pytest.mark.parametrize("kind", ["wandb", "wandb-offline"])
def test_a_late_score_of_an_early_checkpoint_does_not_move_the_summary_back(kind, new_tracker):
    tracker = new_tracker(kind)
    save("job/checkpoint-12", rows(12))
    save("job/checkpoint-30", rows(30), side={"eval_results.json": {"eval_accuracy": 0.75}})
    save("job/checkpoint-40", rows(40))
    trainer_sync.push("job", tracker.to)
    scores = {"eval_accuracy": 0.5, "epoch": 1.2}
    save("job/checkpoint-12", rows(12), side={"eval_results.json": scores})
    assert outcomes(trainer_sync.push("job", tracker.to)) == ["extended"]
    [run] = tracker.runs()
    assert sorted(run.curves["eval/accuracy"]) == [(12, "0.5"), (30, "0.75")]
    expected = {"train/global_step": 40, "train/epoch": 4.0, "eval/loss": 2 / 42, "eval/accuracy": 0.75}
    assert {name: run.raw["summary"][name] for name in expected} == pytest.approx(expected)
    assert outcomes(trainer_sync.remove("job", tracker.to)) == ["removed"]


@pytest.mark.parametrize("kind", ["wandb", "wandb-offline"])
def test_a_followers_writes_keep_the_value_of_the_highest_step(kind, new_tracker):
    tracker = new_tracker(kind)
    steps = {"back": [8, 9, 3, 4, 5], "past": [6, 7, 3, 8, 9]}
    records = [
        Record(step, 1_700_000_000_000 + 2 * at + (name == "past"), {name: step / 8})
        for at in range(5)
        for name, step in ((name, its[at]) for name, its in steps.items())
    ]
    manifest, run_id = Manifest(fingerprint="f", origin="o"), None
    with closing(registry.open_exporter(tracker.to)) as exporter:
        for at in range(0, len(records), 2):
            run = Run(name="job", project="p", history=History.from_records(records[max(at - 2, 0) : at + 2]))
            new = History.from_records(records[at : at + 2])
            if run_id:
                exporter.update(run_id, run, manifest.replace(writing=True))
            else:
                run_id = exporter.create(run, manifest.replace(writing=True))
            exporter.append(run_id, new)
            exporter.confirm(run_id, new)
            exporter.update(run_id, run, manifest)
    summary = tracker.runs()[0].raw["summary"]
    assert (summary["back"], summary["past"], summary["trainer_sync/step"]) == (9 / 8, 9 / 8, 9)
