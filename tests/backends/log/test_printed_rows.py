"""Consoles whose rows print their step or epoch."""

import json
import re
import shlex
from pathlib import Path

import pytest

import trainer_sync
from tests.consoles import put
from tests.logs import curves, losses, only
from trainer_sync import TrainerSyncError, UsageError

TRAINING = [(10, 2.75), (20, 2.25), (30, 1.875), (40, 1.625)]
EVALUATION = [(20, 2.375), (40, 1.9375)]
BOX = (
    "-" * 30 + "\n| rollout/           |      |\n|    ep_rew_mean | {v} |\n| time/ |  |\n|    total_timesteps | {s} |\n"
)
# A training row and its curve's name, and an evaluation's row and its curve's name.
FORMS = {
    "loop": ("step {s}, loss: {v}", "loss", "step {s}, val_loss: {v}", "val_loss"),
    "dated": (
        "2031-03-04 05:06:07,890 - main.py:51 - INFO - Iter [{s}/400] Loss={v}",
        "Loss",
        "2031-03-04 05:06:07,890 - main.py:60 - INFO - [eval] Iter [{s}/400] Loss={v}",
        "eval/Loss",
    ),
    "no word": ("{s} train {v}", "train", "{s} val {v}", "val"),
    "split before its counter": ("iter {s:5} | loss {v} | 3s", "loss", "  eval {s}: val {v}", "val"),
    "nanoGPT": (
        "step:{s}/400 train_loss:{v} train_time:81ms step_avg:nanms",
        "train_loss",
        "step:{s}/400 val_loss:{v} train_time:81ms step_avg:nanms",
        "val_loss",
    ),
    "llm.c": ("s:{s} trl:{v} lr:0.000002 norm:3.5", "trl", "s:{s} tel:{v}", "eval/tel"),
    "MLX-LM": (
        "Iter {s}: Train loss {v}, Learning Rate 2.000e-05, It/sec 3.5, Peak mem 4.250 GB",
        "Train loss",
        "Iter {s}: Val loss {v}, Val took 1.5s\nIter {s}: Saved adapter weights to adapters/00{s}.safetensors",
        "Val loss",
    ),
    "Megatron": (
        "3:  [2031-03-04 05:06:07] iteration {s:8}/     400 | consumed samples: 64 | lm loss: {v:.6E} |",
        "lm loss",
        "3:  validation loss at iteration {s} | lm loss value: {v:.6E} | lm loss PPL: 9.1E+00 |",
        "eval/lm loss value",
    ),
    "NeMo": (
        "Training epoch 0, iteration 7/399 | lr: 2e-06 | global_step: {s} | reduced_train_loss: {v}",
        "reduced_train_loss",
        None,
        None,
    ),
    "torchtitan": (
        "[rank0]:\x1b[31mstep: {s:2}  \x1b[32mloss: {v:7}  \x1b[36mmemory:  3.25GiB(8.10%)  tps: 12,345",
        "loss",
        "[rank0]:\x1b[33mvalidate step: {s:2}  \x1b[32mloss: {v:7}  \x1b[36mmemory:  3.25GiB(8.10%)  tps: 2,345",
        "eval/loss",
    ),
    "torchtune": ("Step {s} | loss:{v} lr:4.5e-05 tokens_per_second_per_gpu:55.5 ", "loss", None, None),
    "OpenRLHF": (
        "(Actor pid=77) Global step {s}: {{'reward': np.float64({v}), 'kl': tensor(0.5)}}",
        "reward",
        None,
        None,
    ),
    "fairseq": (
        '[05:06:07,890][train_inner][INFO] - {{"epoch": 1, "update": 0.5, "loss": "{v}", "num_updates": "{s}"}}',
        "loss",
        '[05:06:07,890][valid][INFO] - {{"epoch": 1, "valid_loss": "{v}", "valid_num_updates": "{s}"}}',
        "valid_loss",
    ),
    "Detectron2": (
        "[03/04 05:06:07] d2.utils.events INFO:  eta: 0:10:11  iter: {s}  total_loss: {v}  time: 0.25  max_mem: 900M",
        "total_loss",
        None,
        None,
    ),
    "Stable-Baselines3": (BOX + "-" * 30, "rollout/ep_rew_mean", None, None),
}


def console(training, evaluation):
    lines = ["epochs: 400", "Loading 3 shards from /data/set-1.2"]
    for step, value in TRAINING:
        lines.append(training.format(s=step, v=value))
        if evaluation and step in dict(EVALUATION):
            lines += [evaluation.format(s=step, v=dict(EVALUATION)[step]), f"saving checkpoint at step {step}"]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("form", FORMS)
def test_a_frameworks_rows_give_its_curves_with_training_and_evaluation_apart(form):
    training, loss, evaluation, score = FORMS[form]
    put("job/train.log", console(training, evaluation))
    (run,) = trainer_sync.read("job/train.log")
    assert (curves(run)[loss], losses(run)) == (TRAINING, {})
    assert not evaluation or curves(run)[score] == EVALUATION
    if form != "no word":  # nothing in it says that it is a training's
        put("other/notes.txt", console(training, evaluation))
        for folder in ("job", "other"):
            assert [repr(curves(found)) for found in trainer_sync.read(folder)] == [repr(curves(run))]


def test_numbers_are_read_as_they_are_printed():
    row = (
        "step {}: loss nan | tps: 6,697 | acc 25/100=0.25 | mean 2.19 (2.21) | mem 1.5GiB | 230 ms/iter | top-1 -0.5%\n"
    )
    found = curves(only("train.log", row.format(1) + row.format(2)))
    assert repr(found.pop("loss")) == "[(1, nan), (2, nan)]"
    expected = {"tps": 6697, "acc": 0.25, "mean": 2.19, "mean (avg)": 2.21, "mem": 1.5, "ms/iter": 230, "top-1": -0.5}
    assert {name: points[0][1] for name, points in found.items()} == expected


def test_a_name_that_stands_twice_in_a_line_is_two_curves():
    row = "Epoch {0} | Train Loss: 1.{0} | Acc: 0.{0} | Val Loss: 2.{0} | Acc: 0.0{0}\n"
    run = only("train.log", row.format(1) + row.format(2))
    assert (curves(run)["Acc"], curves(run)["Val Acc"]) == ([(1, 0.1), (2, 0.2)], [(1, 0.01), (2, 0.02)])
    assert run.tags["trainer-sync.axis"] == "epoch"


def by_batches(row, closing="", first=1):
    text = ""
    for epoch in range(first, first + 3):
        text += "".join(row.format(e=epoch, b=batch, v=f"{epoch}.{batch + 5}") + "\n" for batch in (10, 20))
        text += closing.format(e=epoch, v=f"0.{epoch}5") + "\n"
    return text


@pytest.mark.parametrize(
    "row",
    [
        "Epoch [{e}/3], Step [{b}/25], Loss: {v}",
        "Epoch: [{e}][{b}/25]\tLoss {v}",
        "epoch {e} batch {b}/25 Loss={v}",
        "2031/03/04 05:06:07 - mmengine - INFO - Epoch(train) [{e}][{b}/25]  Loss: {v}",
    ],
)
def test_a_batch_that_restarts_in_each_epoch_is_one_training(row):
    found = curves(only("train.log", by_batches(row, "Epoch {e} done | Avg Loss: {v}")))
    assert found["Loss"] == [(10, 1.15), (20, 1.25), (35, 2.15), (45, 2.25), (60, 3.15), (70, 3.25)]
    assert found["Avg Loss"] == [(25, 0.15), (50, 0.25), (75, 0.35)]


def test_without_the_length_of_an_epoch_the_epoch_is_the_axis_until_it_is_given():
    text = by_batches("Epoch: [{e}][{b}] Loss {v}", first=0)
    run = only("train.log", text)
    assert [step for step, _ in curves(run)["Loss"]] == [0, 0, 1, 1, 2, 2]
    assert "batches_by_epoch" in [note.kind for note in run.notes]
    assert [step for step, _ in curves(only("train.log", text, steps_per_epoch=28))["Loss"]] == [10, 20, 38, 48, 66, 76]


def test_an_evaluations_own_batches_are_no_steps():
    batches = "Test: [0/9] Loss 7.5\nTest: [4/9] Loss 7.25\nTest: [8/9] Loss 7.125"
    run = only("train.log", by_batches("Epoch: [{e}][{b}/25] Loss {v}", batches))
    assert (sorted(curves(run)), losses(run)) == (["Loss", "epoch"], {"values_of_batches": 9})


def test_mmengine_has_its_scores_in_an_evaluations_last_row():
    head = "2031/03/04 05:06:07 - mmengine - INFO - "
    evaluation = head + "Epoch(val) [{e}][3/6]  time: 0.5\n" + head + "Epoch(val) [{e}][6/6]  accuracy/top1: {v}"
    found = curves(only("train.log", by_batches(head + "Epoch(train) [{e}][{b}/25]  loss: {v}", evaluation)))
    assert (found["eval/accuracy/top1"], "eval/time" in found) == ([(25, 0.15), (50, 0.25), (75, 0.35)], False)


@pytest.mark.parametrize(
    ("draw", "last"),
    [
        ("\r 3/9 [=====>....] - ETA: 2s - loss: 9.5\b\b\b", "\r9/9 [==========] - 3s 22ms/step - "),
        (" 3/9 ━━━━━━━━━━ 1s 20ms/step - loss: 9.5\n", "9/9 ━━━━━━━━━━ 3s 22ms/step - "),
        ("", "9/9 - 3s - "),
    ],
)
def test_only_kerass_last_draw_is_the_epochs_value(draw, last):
    text = "".join(f"Epoch {epoch}/2\n{draw}{last}loss: 0.{epoch}5 - val_loss: 1.{epoch}5\n" for epoch in (1, 2))
    found = curves(only("fit.log", text))
    assert found == {"loss": [(1, 0.15), (2, 0.25)], "val_loss": [(1, 1.15), (2, 1.25)]}


def test_a_table_under_its_header_is_rows():
    text = "iter  train_loss  tok/s\n" + "".join(f"{step:4}  {value} ▼  900\n" for step, value in TRAINING)
    assert curves(only("lora.log", text))["train_loss"] == TRAINING


def sparse(steps, evaluated_before):
    lines = [
        f"validation loss: 3.{step + 100}\n" * (step in evaluated_before) + f"step {step} | loss: 2.{step + 100}\n"
        for step in steps
    ]
    return "".join(lines)


def test_an_evaluation_without_a_step_is_left_out_until_its_place_is_given():
    text = sparse(range(10, 100, 10), (40, 70))
    run = only("train.log", text)
    assert (list(curves(run)), losses(run)) == (["loss"], {"values_without_step": 2})
    assert curves(only("train.log", text, missing_step="previous"))["validation loss"] == [(30, 3.14), (60, 3.17)]
    assert curves(only("train.log", text, missing_step="next"))["validation loss"] == [(40, 3.14), (70, 3.17)]


@pytest.mark.parametrize(("before", "steps"), [((0, 5, 10, 15), [0, 5, 10, 15]), ((6, 11, 16), [5, 10, 15])])
def test_where_every_step_is_printed_an_evaluation_at_every_nth_has_its_step(before, steps):
    assert [step for step, _ in curves(only("train.log", sparse(range(18), before)))["validation loss"]] == steps


def test_several_losses_under_one_epoch_have_no_step():
    text = "".join(f"Epoch {e} loss 1.{e}1\nEpoch {e} loss 1.{e}2\nEpoch {e} val acc 0.{e}\n" for e in (1, 2, 3))
    run = only("train.log", text)
    assert (list(curves(run)), losses(run)) == (["val acc"], {"values_without_step": 6})


def test_detectron2s_console_says_that_its_scores_are_left_out():
    text = console(FORMS["Detectron2"][0], "[03/04 05:06:07] d2.evaluation.testing INFO: copypaste: {v},9.5")
    assert losses(only("log.txt", text)) == {"values_without_step": 2}


def test_a_resume_goes_on_and_a_fresh_start_is_another_run():
    def rows(*points):
        return "".join(f"step {step} loss {value}\n" for step, value in points)

    text = rows(*TRAINING) + rows((30, 1.75), (40, 1.5), (50, 1.25)) + rows((10, 5.5), (20, 4.5))
    first, second = trainer_sync.read(put("train.log", text))
    assert curves(first)["loss"] == [*TRAINING[:2], (30, 1.75), (40, 1.5), (50, 1.25)]
    assert (second.name, curves(second)["loss"]) == ("train@2", [(10, 5.5), (20, 4.5)])


def test_the_rows_of_two_processes_are_two_curves():
    text = "".join(f"[rank {rank}] step {step} loss {value + rank}\n" for step, value in TRAINING for rank in (0, 1))
    found = curves(only("train.log", text))
    assert (found["rank 0/loss"], found["rank 1/loss"]) == (TRAINING, [(step, value + 1) for step, value in TRAINING])


@pytest.mark.parametrize(
    ("text", "steps", "lost"),
    [
        ("[Step 1] loss: 2.5 [Step 2] loss: 2.25 [Step 3] loss: 2.125\n", [1, 2, 3], 0),
        ("step 1 loss 2.5\nstep 2 loss 2.step 3 loss 2.125\n", [1, 3], 1),
        ("step 1 loss 2.5\nstep 2 lostep 2 loss 2.25\nstep 3 loss 2.125\n", [1, 2, 3], 1),
        ("05:06:07 step 1 loss 2.5\n05:06:08 step 2 loss 2.205:06:09 step 3 loss 2.125\n", [1, 3], 1),
    ],
)
def test_rows_in_one_line_are_parted_and_one_that_may_be_cut_is_a_loss(text, steps, lost):
    run = only("train.log", text)
    assert curves(run) == {"loss": [(step, 2 + 0.5**step) for step in steps]}
    assert losses(run).get("rows_left_out", 0) == lost


@pytest.mark.parametrize(
    "row", ["step {:,} | loss {}", "step={:,} loss={}", "Iter {:_}/10_000: loss {}", "{:,} loss {}"]
)
def test_a_counter_may_have_its_thousands_set_apart(row):
    points = [(500, 2.75), (1000, 2.5), (1500, 2.25), (1_000_000, 2.125)]
    assert curves(only("train.log", "".join(row.format(*point) + "\n" for point in points))) == {"loss": points}


def test_a_damaged_counter_costs_only_its_row():
    run = only("train.log", console("step {s} loss {v}", None) + "step 1e999 loss 1.5\n")
    assert (curves(run), losses(run)) == ({"loss": TRAINING}, {"values_without_step": 1})


def test_a_rounded_counter_is_no_step():
    run = only("train.log", "step 500 loss 2.75\nstep 900 loss 2.5\nstep 1k loss 2.25\nstep 2k loss 2.125\n")
    assert (curves(run), losses(run)) == ({"loss": [(500, 2.75), (900, 2.5)]}, {"values_without_step": 4})


def test_a_unit_that_changes_becomes_the_curves_first():
    text = "step 1 loss 2.5 tokens 900K time 950ms gain 0.5\nstep 2 loss 2.25 tokens 1.5M time 1.25s gain \u22120.5\n"
    found = {name: [value for _, value in points] for name, points in curves(only("train.log", text)).items()}
    assert found == {"loss": [2.5, 2.25], "tokens": [900, 1500], "time": [950, 1250], "gain": [0.5, -0.5]}


def test_two_numbers_with_a_slash_are_two_curves_and_one_in_a_sentence_is_none():
    row = "Epoch {0} D(G(z)): 0.5 / 0.25\nAccuracy of the network on the 500 test images: 4{0}.5%\n"
    found = curves(only("train.log", row.format(1) + row.format(2)))
    assert {name: points[1][1] for name, points in found.items()} == {
        "D(G(z)) (1)": 0.5,
        "D(G(z)) (2)": 0.25,
        "Accuracy of the network on the 500 test images": 42.5,
    }


@pytest.mark.parametrize(
    ("row", "name"),
    [
        ("[{s}]\ttrain-logloss:{v}\teval-logloss:9.5", "train-logloss"),
        ("[{s}]\ttraining's l2: {v}\tvalid_1's l2: 9.5", "training l2"),
        ("global_step={s}, episodic_return=[{v}]", "episodic_return"),
    ],
)
def test_boosting_rounds_and_returns_are_rows(row, name):
    assert curves(only("train.log", console(row, None)))[name] == TRAINING


@pytest.mark.parametrize(("training", "testing"), [("/25", "/8"), ("", "")])
def test_an_evaluations_batches_that_look_like_the_trainings_are_no_resume(training, testing):
    batches = f"Validating...\nEpoch {{e}} [4{testing}] loss 9.5\nEpoch {{e}} [8{testing}] loss 9.25"
    run = only("train.log", by_batches(f"Epoch {{e}} [{{b}}{training}] loss {{v}}", batches), steps_per_epoch=25)
    assert curves(run)["loss"] == [(10, 1.15), (20, 1.25), (35, 2.15), (45, 2.25), (60, 3.15), (70, 3.25)]
    assert list(losses(run).values()) == [6]


@pytest.mark.parametrize("after", ["", "step 50 loss 1.5\n"])
@pytest.mark.parametrize(("value", "lost"), [(2.25, {}), (2.5, {"rows_left_out": 1})])
def test_one_row_that_goes_back_is_no_resume(after, value, lost):
    run = only("train.log", console("step {s} loss {v}", None) + f"Best checkpoint:\nstep 20 loss {value}\n{after}")
    assert (curves(run)["loss"][:4], run.abandoned, losses(run)) == (TRAINING, (), lost)


def test_two_jobs_in_one_file_are_refused():
    steps = [10, 20, 30, 10, 40, 20, 50, 30, 60]
    with pytest.raises(TrainerSyncError, match="several runs"):
        only("train.log", "".join(f"step {step} loss 2.{at}5\n" for at, step in enumerate(steps)))


def test_an_episodes_length_is_no_step():
    text = "".join(f"Episode {at}\tstep: {n}\treward: {n}.5\n" for at, n in enumerate([12, 30, 19, 25, 44, 50], 1))
    assert [step for step, _ in curves(only("train.log", text))["reward"]] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    "cut",
    [
        "lr 1.3",
        "lr 1.3e-04 loss 2.slurmstepd: error: *** JOB 12 ON n1 ***",
        "lr 1.3e-04 loss 2.1Killed",
        "lr 1.3e-04 loss 2.1[rank0]: Traceback",
    ],
)
def test_a_row_that_a_kill_has_cut_is_a_loss_although_its_line_ends(cut):
    run = only("train.log", f"step 1 lr 1.5e-04 loss 2.500\nstep 2 lr 1.4e-04 loss 2.250\nstep 3 {cut}\n")
    assert curves(run) == {"lr": [(1, 1.5e-4), (2, 1.4e-4)], "loss": [(1, 2.5), (2, 2.25)]}
    assert losses(run) == {"rows_left_out": 1}


def test_a_whole_row_with_a_message_glued_to_it_is_read():
    text = "step 1 loss 2.500\nstep 2 loss 2.250\nstep 3 loss 2.125Saving state, iter: 3\n"
    assert curves(only("train.log", text)) == {"loss": [(1, 2.5), (2, 2.25), (3, 2.125)]}


def test_a_very_long_line_costs_only_itself_and_is_counted_if_it_begins_as_a_row():
    dump = "[0.5, 0.25] " * 100_000
    run = only("train.log", f"step 1 loss 2.5\nsample: {dump}\nstep 2 loss 2.25 logits {dump}\nstep 3 loss 2.125\n")
    assert (curves(run), losses(run)) == ({"loss": [(1, 2.5), (3, 2.125)]}, {"rows_left_out": 1})


@pytest.mark.parametrize("key", ["Fold {}", "Run: {}", "Global Round : {}", "(train pid={})"])
def test_each_fold_round_or_process_has_whole_curves_of_its_own(key):
    text = "".join(
        f"{key.format(own)} | Epoch {at}, Loss: {own}.{at}, lr 0.5\n" for own in (1, 2) for at in range(1, 6)
    )
    runs = trainer_sync.read(put("train.log", text))
    found = [points for run in runs for name, points in curves(run).items() if name.endswith("Loss")]
    assert found == [[(at, float(f"{own}.{at}")) for at in range(1, 6)] for own in (1, 2)]
    assert [losses(run) for run in runs] == [{}] * len(runs)


def test_a_summary_before_the_next_training_is_no_resume():
    rows = [(100, 0.5), (200, 0.375), (300, 0.4), (241, 0.25), (100, 0.75), (200, 0.625)]
    first, second = trainer_sync.read(put("train.log", "".join(f"[{s}]\tvalid_0's l2: {v}\n" for s, v in rows)))
    assert [*curves(first).values(), *curves(second).values()] == [rows[:3], rows[4:]]


def test_episodes_that_have_more_than_their_steps_are_the_axis():
    text = "".join(f"Episode {at}, Steps: {n}, Reward: {n}.5\n" for at, n in [(0, 21), (100, 45), (200, 120)])
    assert [step for step, _ in curves(only("train.log", text))["Reward"]] == [0, 100, 200]


def test_durations_and_rates_keep_one_unit():
    text = "step 1 loss 2.5 time 58s speed 2.0it/s\nstep 2 loss 2.25 time 1m 2s speed 4.0s/it\n"
    found = curves(only("train.log", text))
    assert (found["time"], found["speed"]) == ([(1, 58), (2, 62)], [(1, 2), (2, 0.25)])


def test_lists_of_results_and_cocos_summary_are_curves():
    coco = " Average Precision  (AP) @[ IoU=0.50:0.95 | area=   all | maxDets=100 ] = 0.{0}25\n"
    row = "epoch: {0}, loss: 1.{0}, dice: [np.float32(0.{0}), np.float32(0.5)], lr:(2.000e-04,)\n" + coco
    found = curves(only("train.log", "".join(row.format(epoch) for epoch in (1, 2, 3))))
    expected = {
        "loss": 1.2,
        "dice (1)": 0.2,
        "dice (2)": 0.5,
        "lr": 2e-4,
        "AP@IoU_0.50_0.95_area_all_maxDets_100": 0.225,
    }
    assert {name: dict(points)[2] for name, points in found.items()} == expected


@pytest.mark.parametrize("line", ["Epoch loaded: 2 - test loss: 9.5", "Best epoch: 3, val_acc: 73, test_acc: 66.5"])
def test_a_test_score_in_a_sentence_is_counted_as_left_out(line):
    run = only("train.log", console("step {s} loss {v}", None) + line + "\n")
    assert (curves(run), losses(run)) == ({"loss": TRAINING}, {"values_without_step": 1})


def test_with_accumulation_the_counter_that_tells_the_rows_apart_is_the_step():
    text = (
        "".join(f"iter {at} step {at // 4}: loss 2.{at + 10}\n" for at in range(1, 9)) + "iter 8 step 2: val loss 3.5\n"
    )
    found = curves(only("train.log", text))
    assert ([step for step, _ in found["loss"]], found["val loss"]) == ([*range(1, 9)], [(8, 3.5)])


@pytest.mark.parametrize(
    ("head", "row", "name"),
    [
        ("", "{s} [D loss: {v}, acc.: 50.00%] [G loss: 9.5]", "D loss"),
        ("epoch     train_loss  valid_loss  time\n", "{s}        {v}    9.5    00:05", "train_loss"),
        ("", "---------\n|  AverageEpRet |  {v} |\n| TotalEnvInteracts |  {s} |\n---------", "AverageEpRet"),
    ],
)
def test_a_gans_fastais_and_spinning_ups_rows(head, row, name):
    assert curves(only("train.log", head + console(row, None)))[name] == TRAINING


def test_a_second_fit_that_repeats_an_epoch_is_a_resume():
    text = "".join(f"Epoch {epoch}/5\n9/9 - 3s - loss: 0.{at}5\n" for at, epoch in enumerate([1, 2, 3, 3, 4]))
    run = only("fit.log", text)
    assert (curves(run)["loss"][2], curves(run.abandoned[0])) == ((3, 0.35), {"loss": [(3, 0.25)]})


def test_the_running_means_of_an_evaluations_last_batch_are_its_scores():
    batches = "Test: [ 0/9] Acc@1: 9.5 ( 9.5)\nTest: [ 9/9] Acc@1: 8.5 ({v})"
    found = curves(only("train.log", by_batches("Epoch: [{e}][{b}/25] Loss {v}", batches)))
    assert (found["test/Acc@1 (avg)"], "test/Acc@1" in found) == ([(25, 0.15), (50, 0.25), (75, 0.35)], False)


def test_mmengines_scores_by_iterations_can_be_placed():
    head = "03/04 05:06:07 - mmengine - INFO - "
    text = console(head + "Iter(train) [{s}/40]  loss: {v}", head + "Iter(val) [5/5]  mIoU: {v}")
    assert curves(only("train.log", text, missing_step="previous"))["eval/mIoU"] == EVALUATION


def test_numbered_evaluation_sets_are_two_curves():
    rows = "step {s} | valid on 'valid' subset | loss {v}\nstep {s} | valid on 'valid1' subset | loss 9.{s}"
    found = curves(only("train.log", console("step {s} | loss {v}", rows)))
    assert sorted(found.values()) == sorted([TRAINING, EVALUATION, [(20, 9.2), (40, 9.4)]])


def test_a_length_of_an_epoch_that_the_counter_passes_is_refused():
    with pytest.raises(TrainerSyncError, match="counts to 20"):
        only("train.log", by_batches("Epoch: [{e}][{b}] Loss {v}"), steps_per_epoch=15)


@pytest.mark.parametrize("count", [1, 3])
def test_an_episodes_steps_are_no_axis_although_they_rise(count):
    text = "".join(f"Episode {at} | steps {at * at + 11} | reward {at}.5\n" for at in range(1, count + 1))
    assert [step for step, _ in curves(only("train.log", text))["reward"]] == [*range(1, count + 1)]


def test_a_password_of_digits_is_no_curve():
    assert curves(only("train.log", console("step {s} | loss {v} | db_password=48291736", None))) == {"loss": TRAINING}


def test_a_row_after_an_evaluations_heading_is_the_trainings_only_if_it_keeps_its_interval():
    text = "step 10 loss 2.75\nstep 20 loss 2.25\nEvaluating...\n{}step 30 loss 1.875\nstep 40 loss 1.625\n"
    assert curves(only("train.log", text.format("step 21 loss 3.5\n"))) == {"loss": TRAINING, "eval/loss": [(21, 3.5)]}
    assert curves(only("train.log", text.format(""))) == {"loss": TRAINING}
    every_other = "".join(f"step {s} loss 2.{s}5\n" + "Evaluating...\n" * (s % 2) for s in range(1, 8))
    assert list(curves(only("train.log", every_other))) == ["loss"]


def test_two_fields_need_no_space_between_them():
    found = curves(only("train.log", "step 1 loss: 2.5Accuracy: 0.25\nstep 2 loss: 2.25Accuracy: 0.5\n"))
    assert found == {"loss": [(1, 2.5), (2, 2.25)], "Accuracy": [(1, 0.25), (2, 0.5)]}


def test_kerass_evaluation_after_the_training_is_counted_as_left_out():
    text = "".join(f"Epoch {epoch}/2\n9/9 - 3s - loss: 0.{epoch}5\n" for epoch in (1, 2)) + "4/4 - 1s - loss: 0.9\n"
    run = only("fit.log", text)
    assert (curves(run), losses(run)) == ({"loss": [(1, 0.15), (2, 0.25)]}, {"values_without_step": 1})


def test_a_password_among_a_logs_settings_is_masked():
    put("a/train.log", "  db_password ......... hunter2pass\n" + console(*FORMS["Megatron"][::2]))
    put("b/metrics.jsonl", '{"step": 1, "loss": 2.5, "password": "hunter2pass"}\n')
    put(
        "c/train.log",
        "\u251c\u2500\u2500 password\n\u2502   \u2514\u2500\u2500 hunter2pass\n" + console("step {s} loss {v}", None),
    )
    assert trainer_sync.push(["a", "b", "c"], "tensorboard:board", all=True).ok
    files = [path for path in Path("board").rglob("*") if path.is_file()]
    assert {"train.log", "metrics.jsonl"} <= {path.name for path in files}
    assert [path for path in files if b"hunter2pass" in path.read_bytes()] == []


def test_a_command_line_is_no_row():
    text = console(*FORMS["MLX-LM"][::2]) + "python lora.py --iters 40  85.5s user 39.5s system 22% cpu\n"
    assert "system" not in curves(only("train.log", text))


def test_params_come_from_the_frameworks_own_file_or_lines():
    settings = "  hidden_size ..................... 256\n  lr .............. 0.001\n  save ....... runs/a\n"
    run = only("a/train.log", settings + console(*FORMS["Megatron"][::2]))
    assert run.params == {"hidden_size": 256, "lr": 0.001, "save": "runs/a"}
    put("b/adapter_config.json", json.dumps({"iters": 40}))
    assert only("b/train.log", console(*FORMS["MLX-LM"][::2])).params == {"iters": 40}


ODD = "".join(f"<{step}> => {value}\n" for step, value in TRAINING)


def test_a_log_that_is_not_understood_shows_a_line_and_a_pattern_that_reads_it():
    with pytest.raises(TrainerSyncError, match=r"<10> => 2\.75") as refusal:
        only("odd.log", ODD)
    (pattern,) = shlex.split(re.search(r"--pattern (.*)\.$", str(refusal.value))[1])
    assert list(curves(only("odd.log", ODD, pattern=pattern)).values()) == [TRAINING]


def test_patterns_name_the_step_the_split_and_the_metric():
    put("tree/odd.log", "1;fit;a;0.5\n1;dev;a;0.75\n2;fit;a;0.25\n@2 0.125\n")
    patterns = [r"^(?P<step>\d+);(fit|(?P<split>dev));(?P<name>\w+);(?P<value>\S+)", r"@(?P<step>\d+) (?P<b>\S+)"]
    (run,) = trainer_sync.read("tree", pattern=patterns)
    assert curves(run) == {"a": [(1, 0.5), (2, 0.25)], "dev/a": [(1, 0.75)], "b": [(2, 0.125)]}


@pytest.mark.parametrize("pattern", ["(", r"(?P<loss>\d+)", r"(?P<step>\d+)"])
def test_a_pattern_without_a_counter_and_a_metric_is_refused(pattern):
    with pytest.raises(UsageError, match="--pattern"):
        only("odd.log", ODD, pattern=pattern)


LOOK_ALIKES = {
    "test.log": "Test: [{n}/100] Loss 0.1{n} Acc@1 71.5\n",
    "build.log": "Step {n}/12 : ENV LR=0.{n}\n",
    "bench.log": "Iteration {n}: 59{n}.7 us/op\n",
    "solver.log": "Time = {n}\nSolving for p, Final residual = 7.{n}e-06, No Iterations {n}\n",
    "ping.out": "step {n}: 4 packets transmitted, {n}% packet loss, time 30{n}ms\n",
    "access.log": '10.0.0.{n} - - [04/Mar/2031:05:06:0{n} +0000] "GET /step/{n} HTTP/1.1" 200 51{n}\n',
    "walk/log.txt": "day {n}: steps: {n}204, distance: {n}.5 km\n",
    "games/log.txt": "round {n}: wins {n} loss 2 draws 1\n",
    "metrics.json": '{{"step": {n}, "cpu": 0.{n}, "memory": 51{n}}}\n',
    "scored.jsonl": '{{"step": 1, "doc_id": {n}, "acc": 1.0}}\n',
    "traces.jsonl": '{{"step": {n}, "reward": 0.{n}, "thought": "first I look at the page and then I click on it"}}\n',
    "progress.csv": "{n},TRANSFER,18{n}.5\n",
    "md.out": "{n}00  30{n}.5  -4.{n}\n",
}
HEADS = {"progress.csv": "step,type,amount\n", "md.out": "Step  Temp  E_pair\n"}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_file_that_only_looks_like_a_trainings_is_no_run(name):
    put(Path("tree", name), HEADS.get(name, "") + "".join(LOOK_ALIKES[name].format(n=n) for n in range(1, 12)))
    put("tree/job/train.log", console(*FORMS["loop"][::2]))
    assert [run.name for run in trainer_sync.read("tree")] == ["job/train"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", "finished"),
        ("Traceback (most recent call last):\n  loss = f(2)\nRuntimeError: out of memory\n", "incomplete"),
        ("Traceback (most recent call last):\nOSError: retried\nstep 9 loss 0.1\n", "finished"),
        ("Exception ignored in: <function f>\nTraceback (most recent call last):\nOSError: gone\n", "finished"),
    ],
)
def test_a_log_that_ends_in_a_traceback_is_incomplete(ending, status, tmp_path):
    (log := tmp_path / "train.log").write_text(
        "".join(f"step {step} loss 0.{9 - step}\n" for step in range(8)) + ending
    )
    assert [run.status for run in trainer_sync.read(log)] == [status]
