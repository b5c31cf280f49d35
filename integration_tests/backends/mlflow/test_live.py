"""`--live complete` and `remove` in MLflow, on what a real Trainer's own callback logged."""

import json
import re
import subprocess
import sys
import time

import pytest

import trainer_sync
from integration_tests.trackers import Mlflow
from tests.support import closing, log_history, notes, outcomes, rows, save, spelled, tidy

pytestmark = pytest.mark.slow

STORES = ["sqlite", "mlruns", "server"]


def points_of(client, run_id):
    keys = client.get_run(run_id).data.metrics
    return [point for key in keys for point in client.get_metric_history(run_id, key)]


def logged_live(tracker, folder, keep, params=None, shift=0.0):
    """The sample's first live run as it would be in this store, had only some steps arrived. Returns it as it was."""
    from mlflow.entities import Metric, Param

    recorded = Mlflow(f"sqlite:///{folder / 'mlflow.db'}").client
    experiments = [experiment.experiment_id for experiment in recorded.search_experiments()]
    whole, client = recorded.search_runs(experiments, order_by=["start_time ASC"])[0], tracker.client
    found = client.get_experiment_by_name(tracker.experiment)
    experiment = found.experiment_id if found else client.create_experiment(tracker.experiment)
    run_id = client.create_run(experiment, whole.info.start_time, run_name=whole.info.run_name).info.run_id
    # The sample was logged a moment ago for all that this machine's clock knows.
    age = whole.info.start_time - int(time.time() * 1000) + 3_600_000
    metrics = [
        Metric(it.key, it.value + shift * (it.key == "loss" and it.step > 8), it.timestamp - age, it.step)
        for it in points_of(recorded, whole.info.run_id)
        if keep(it.step)
    ]
    client.log_batch(run_id, metrics, [Param(*param) for param in (whole.data.params | (params or {})).items()])
    return state_of(tracker, run_id)


def state_of(tracker, run_id):
    run = tracker.client.get_run(run_id)
    points = {(it.key, it.step, it.timestamp, repr(it.value)) for it in points_of(tracker.client, run_id)}
    return run_id, dict(run.info), run.data.params, run.data.tags, points


def curves_by_step(tracker, run_id):
    """With the repeats of the epoch, which the Trainer logs in every row, taken out."""
    curves = Mlflow.read(tracker.client, tracker.client.get_run(run_id)).curves
    ordered = {key: sorted(points, key=lambda point: point[0]) for key, points in curves.items()}
    return ordered | {"epoch": sorted(set(ordered["epoch"]))}


def expected_curves(history):
    curves = {}
    for row in history:
        for key in row.keys() - {"step"}:
            curves.setdefault(re.sub(r"[^\w./ -]", "_", key), []).append((row["step"], row[key]))
    curves = {key: spelled(points) for key, points in curves.items()}
    return curves | {"epoch": sorted(set(curves["epoch"]))}


def complete(output, tracker, verb=trainer_sync.push):
    return verb(output, tracker.to, live="complete", recover=False, **tracker.options)


@pytest.mark.parametrize(
    ("kind", "scenario", "keep"),
    [
        *((kind, "basic", lambda step: step <= 12) for kind in STORES),
        ("sqlite", "basic", lambda step: step <= 4 or 12 < step <= 16),
        ("sqlite", "basic", lambda step: step > 10),
        *(("sqlite", name, lambda step: step <= 6) for name in ("basic_v4", "diverged", "sft_lora")),
    ],
)
def test_a_live_run_that_was_cut_short_gets_its_whole_curve_once_and_nothing_else(
    kind, scenario, keep, live, new_tracker
):
    tracker, output = new_tracker(kind), (folder := live(scenario)) / "output"
    run_id, *labels, points = logged_live(tracker, folder, keep)
    assert outcomes(complete(output, tracker, trainer_sync.verify)) == ["different"]
    assert [outcomes(complete(output, tracker)) for _ in range(2)] == [["extended"], ["unchanged"]]
    assert outcomes(complete(output, tracker, trainer_sync.verify)) == ["identical"]
    assert trainer_sync.verify(output, tracker.to, live="complete", all=True, **tracker.options).verdicts[0].missing
    assert outcomes(trainer_sync.remove(output, tracker.to, force=True, **tracker.options)) == ["missing"]
    _, *labels_after, points_after = state_of(tracker, run_id)
    assert (len(tracker.runs()), labels_after, points <= points_after) == (1, labels, True)
    results = output / "test_results.json"
    scores = (
        {key: spelled([(20, it)]) for key, it in json.loads(results.read_text()).items()} if results.exists() else {}
    )
    assert curves_by_step(tracker, run_id) == expected_curves(log_history(output)) | scores
    steps = [step for _, step, _, _ in sorted(points_after, key=lambda point: (point[2], point[1]))]
    assert steps == sorted(steps)


def test_two_metrics_that_the_callback_spells_alike_never_share_a_curve(live, new_tracker):
    tracker, output = new_tracker("sqlite"), (folder := live("multi_eval")) / "output"
    run_id, *_ = logged_live(tracker, folder, lambda step: step <= 6)
    reports = [complete(output, tracker) for _ in range(2)]
    assert list(map(outcomes, reports)) == [["extended"], ["unchanged"]]
    assert "eval/code_pass@1" in notes(reports[1])
    assert outcomes(complete(output, tracker, trainer_sync.verify)) == ["different"]
    logged = [(row["step"], row["eval_wiki_pass_1"]) for row in log_history(output) if "eval_wiki_pass_1" in row]
    assert curves_by_step(tracker, run_id)["eval_wiki_pass_1"] == spelled(logged)


@pytest.mark.parametrize("other", [{"params": {"seed": "7"}}, {"params": {"output_dir": "else"}}, {"shift": 0.01}])
def test_a_live_run_of_another_job_with_the_same_name_is_not_touched(other, live, new_tracker):
    tracker, folder = new_tracker("sqlite"), live("basic")
    before = logged_live(tracker, folder, lambda step: step <= 12, **other)
    report = trainer_sync.push(folder / "output", tracker.to, live="complete", name=before[1]["run_name"])
    assert (outcomes(report), state_of(tracker, before[0])) == (["created"], before)


def test_keys_that_the_callback_respelled_or_never_reached_get_the_names_that_it_would_give(new_tracker):
    tracker, history = new_tracker("sqlite"), [row | {"pass@1": row["step"] / 16} for row in rows(14)]
    history.insert(3, {"step": history[2]["step"], "epoch": history[2]["epoch"], "probe (mean)": 0.5})
    client, history = tracker.client, [*history, closing(14)]
    run_id = client.create_run("0").info.run_id
    for name in ("per_device_train_batch_size", "output_dir"):
        client.log_param(run_id, name, "8")
    for at, row in enumerate(history):
        for key in row.keys() - {"step"} if row["step"] <= 12 and "probe (mean)" not in row else ():
            client.log_metric(run_id, key.replace("@", "_"), row[key], 1_600_000_000_000 + at, row["step"])
    output = save("out", history, max_steps=14)
    assert [outcomes(complete(output, tracker)) for _ in range(2)] == [["extended"], ["unchanged"]]
    assert curves_by_step(tracker, run_id) == expected_curves(history)


@pytest.mark.parametrize("kind", STORES)
def test_a_removed_run_lies_in_mlflows_bin_and_can_be_restored(kind, new_tracker):
    tracker = new_tracker(kind)
    run_id = trainer_sync.push(save("out", rows(3)), tracker.to).runs[0].run_id
    before = tidy(tracker.runs()[0].curves)
    assert (outcomes(trainer_sync.remove("out", tracker.to)), tracker.runs()) == (["removed"], [])
    assert tracker.client.get_run(run_id).info.lifecycle_stage == "deleted"
    if kind != "server":  # `mlflow gc --older-than` goes by the time of deletion
        assert tracker.client._tracking_client.store._get_deleted_runs(older_than=3_600_000) == []
        assert tracker.client._tracking_client.store._get_deleted_runs() == [run_id]
    tracker.client.restore_run(run_id)
    assert (tidy(tracker.runs()[0].curves), outcomes(trainer_sync.push("out", tracker.to))) == (before, ["unchanged"])


@pytest.mark.parametrize("kind", ["sqlite", "mlruns"])
def test_replace_moves_a_run_out_of_the_wrong_experiment(kind, new_tracker):
    tracker = new_tracker(kind)
    assert outcomes(trainer_sync.push(save("out", rows(3)), tracker.to, project="wrong", replace=True)) == ["created"]
    report = trainer_sync.push("out", tracker.to, project="right", replace=True)
    assert (outcomes(report), "wrong" in notes(report)) == (["replaced"], True)
    assert [len(Mlflow(tracker.uri, name).runs()) for name in ("wrong", "right")] == [0, 1]


TRAINING = """
import mlflow, torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

class Outage(TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 13:
            mlflow.log_metrics = lambda **_: None

data = [{"input_ids": torch.randint(1, 16, (8,)), "labels": torch.tensor(at % 2)} for at in range(24)]
config = BertConfig(vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8)
arguments = TrainingArguments(
    "output", max_steps=24, logging_steps=3, eval_strategy="steps", eval_steps=6, use_cpu=True, report_to=["mlflow"]
)
trainer = Trainer(
    BertForSequenceClassification(config), arguments, train_dataset=data, eval_dataset=data, callbacks=[Outage()],
    compute_metrics=lambda found: {"pass@1": float(found.predictions.mean())},
)
trainer.train()
trainer.save_model()
trainer.save_state()
"""


@pytest.mark.heavy
def test_a_real_trainer_whose_logger_lost_its_connection_is_completed(new_tracker, monkeypatch):
    tracker = new_tracker("sqlite")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracker.uri)
    job = subprocess.run([sys.executable, "-c", TRAINING], capture_output=True, text=True)
    assert job.returncode == 0, job.stderr
    [run] = tracker.runs()
    run_id, *labels, points = state_of(tracker, run.raw.info.run_id)
    assert max(step for _, step, *_ in points) == 12
    later = time.time() + 600
    monkeypatch.setattr("trainer_sync.pipeline.commands.live.time.time", lambda: later)
    assert [outcomes(complete("output", tracker)) for _ in range(2)] == [["extended"], ["unchanged"]]
    _, *labels_after, points_after = state_of(tracker, run_id)
    assert (len(tracker.runs()), labels_after, points <= points_after) == (1, labels, True)
    assert curves_by_step(tracker, run_id) == expected_curves(log_history("output"))
