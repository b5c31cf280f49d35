"""A table's shape is decided before its values are read."""

import json

import pytest

import trainer_sync
from tests.consoles import put
from tests.logs import curves, losses, only
from trainer_sync import TrainerSyncError

LOSS = [(1, 2.5), (2, 2.25), (3, 2.125)]
SCORE = [(1, 3.5), (2, 3.25), (3, 3.125)]


def as_json_lines(table):
    names, *rows = (line.split(",") for line in table.splitlines())
    cells = ({name: cell for name, cell in zip(names, row, strict=True) if cell} for row in rows)
    typed = ({name: json.loads(cell) if cell[-1].isdigit() else cell for name, cell in row.items()} for row in cells)
    return "".join(json.dumps(row) + "\n" for row in typed)


@pytest.fixture(params=["log.csv", "log.tsv", "log.jsonl", "log.txt"])
def read(request):
    """The same table in each form."""
    form = {"log.csv": str, "log.tsv": lambda text: text.replace(",", "\t")}.get(request.param, as_json_lines)
    return lambda table, **options: trainer_sync.read(put(request.param, form(table)), **options)


@pytest.mark.parametrize("column", ["split", "phase", "which"])
def test_a_split_column_parts_the_curves(read, column):
    rows = (f"{step},train,{loss}\n{step},val,{score}\n" for (step, loss), (_, score) in zip(LOSS, SCORE, strict=True))
    (run,) = read(f"step,{column},loss\n" + "".join(rows))
    assert (curves(run), run.abandoned) == ({"loss": LOSS, "val/loss": SCORE}, ())


@pytest.mark.parametrize(("column", "training", "other"), [("train", "True", "False"), ("is_eval", "0", "1")])
def test_a_flag_parts_the_curves_too(read, column, training, other):
    (run,) = read(f"step,{column},loss\n1,{training},2.5\n2,{training},2.25\n3,{other},3.5\n4,{training},2.125\n")
    assert curves(run) == {"loss": [(1, 2.5), (2, 2.25), (4, 2.125)], "eval/loss": [(3, 3.5)]}


def test_one_row_that_goes_back_between_the_others_is_no_resume(read):
    (run,) = read("step,loss\n1,2.5\n2,2.25\n3,2.125\n2,9.5\n4,2.0625\n")
    assert (curves(run), losses(run)) == ({"loss": [*LOSS, (4, 2.0625)]}, {"rows_left_out": 1})


def test_a_row_for_each_point_names_its_curve(read):
    points = [("loss", *point) for point in LOSS] + [("val_loss", *point) for point in SCORE]
    for order in (points, sorted(points, key=lambda point: point[1])):
        (run,) = read("tag,step,value\n" + "".join(f"{name},{step}.0,{value}\n" for name, step, value in order))
        assert curves(run) == {"loss": LOSS, "val_loss": SCORE}


def test_the_newest_row_may_come_first(read):
    (run,) = read("step,loss\n" + "".join(f"{step},{value}\n" for step, value in reversed(LOSS)))
    assert curves(run) == {"loss": LOSS}


def test_a_step_that_restarts_in_each_epoch_is_one_training(read):
    rows = (f"{epoch},{step},{epoch}.{step}5\n" for epoch in range(3) for step in range(3))
    (run,) = read("epoch,step,loss\n" + "".join(rows))
    assert curves(run)["loss"] == [(step, float(f"{step // 3}.{step % 3}5")) for step in range(9)]


def test_a_column_of_runs_or_seeds_parts_the_runs(read):
    rows = (f"7,{step},{loss}\n8,{step},{score}\n" for (step, loss), (_, score) in zip(LOSS, SCORE, strict=True))
    runs = read("seed,step,loss\n" + "".join(rows))
    assert {run.name: curves(run) for run in runs} == {"log/seed 7": {"loss": LOSS}, "log/seed 8": {"loss": SCORE}}


def test_two_unnamed_rows_at_every_step_are_no_resume(read):
    rows = (f"{step},{1 + step / 8}\n{step},{5 + step / 8}\n" for step in range(1, 8))
    with pytest.raises(TrainerSyncError, match="several times"):
        read("step,loss\n" + "".join(rows))


def test_rows_that_go_back_once_are_a_resume(read):
    (run,) = read("step,loss\n1,2.5\n2,2.25\n3,9.5\n4,9.25\n3,2.125\n")
    assert (curves(run), run.abandoned[0].history.points) == ({"loss": LOSS}, 2)


def test_a_header_that_comes_again_names_the_columns_below_it():
    run = only("log.csv", "step,loss,acc\n1,2.5,3.5\nacc,step,lr,loss\n3.25,2,0.5,2.25\n3.125,3,0.5,2.125\n")
    assert curves(run) == {"loss": LOSS, "acc": SCORE, "lr": [(2, 0.5), (3, 0.5)]}


def test_mlflows_download_is_a_run_for_each_id_with_its_times():
    rows = (
        f"{run},loss,{value},{step},{1_800_000_000_000 + step}\n"
        for run, points in (("aa", LOSS), ("bb", SCORE))
        for step, value in points
    )
    first, second = trainer_sync.read(put("all.csv", "run_id,key,value,step,timestamp\n" + "".join(rows)))
    assert (curves(first), curves(second)) == ({"loss": LOSS}, {"loss": SCORE})
    assert first.history.times_ms.tolist() == [1_800_000_000_001, 1_800_000_000_002, 1_800_000_000_003]


def test_a_wandb_charts_export_is_a_run_for_each_of_its_lines():
    names = [f"{run} - train/loss{twin}" for run in ("a - 1", "b") for twin in ("", "__MIN", "__MAX")]
    rows = "1,2.5,2.5,2.5,,,\n2,2.25,2.25,2.25,3.25,3.25,3.25\n"
    runs = trainer_sync.read(put("chart.csv", ",".join(["Step", *names]) + "\n" + rows))
    expected = {"chart/a - 1": {"train/loss": LOSS[:2]}, "chart/b": {"train/loss": SCORE[1:2]}}
    assert {run.name: curves(run) for run in runs} == expected


def test_kerass_history_as_pandas_saves_it_counts_epochs():
    run = only("history.csv", ",loss,val_loss\n0,2.5,3.5\n1,2.25,3.25\n")
    assert (curves(run)["val_loss"], run.tags["trainer-sync.axis"]) == ([(0, 3.5), (1, 3.25)], "epoch")


def test_a_list_of_rows_is_read_as_their_lines_are():
    rows = [{"epoch": step, "loss": value} for step, value in LOSS]
    put("tree/history.json", json.dumps(rows, indent=2))
    assert [curves(run) for path in ("tree", "tree/history.json") for run in trainer_sync.read(path)] == [
        {"loss": LOSS}
    ] * 2


def test_a_split_may_be_spelled_in_several_ways_and_a_total_is_no_point():
    run = only("log.csv", "step,split,loss\n1,Train,2.5\n2,train,2.25\n2,VAL,3.25\n3,\x1b[1mtrain\x1b[0m,2.125\n")
    assert curves(run) == {"loss": LOSS, "val/loss": SCORE[1:2]}
    run = only("long.csv", "key,step,value\nloss,1,2.5\nloss,2,2.25\n,3,4.75\n")
    assert (curves(run), losses(run)) == ({"loss": LOSS[:2]}, {"rows_left_out": 1})


@pytest.mark.parametrize(
    "header", ["step,loss,eval_step,val_loss", "train_step,loss,val_step,val_loss", "step,loss,step,val_loss"]
)
def test_an_evaluation_beside_the_training_may_have_steps_of_its_own(header):
    run = only("log.csv", f"{header}\n1,2.5,2,3.25\n2,2.25,3,3.125\n3,2.125,,\n")
    assert curves(run) == {"loss": LOSS, "val_loss": SCORE[1:]}


def test_a_second_training_may_log_less_often(read):
    first, second = read("step,loss\n1,2.5\n2,2.25\n3,2.125\n2,5.5\n4,5.25\n6,5.125\n")
    assert (curves(first), curves(second)) == ({"loss": LOSS}, {"loss": [(2, 5.5), (4, 5.25), (6, 5.125)]})


def test_numbers_may_be_tensors_and_percentages():
    run = only("log.csv", "step,loss,acc\n1,\"tensor(2.5000, device='cuda:0')\",3.5%\n2,tensor(2.25),3.25 %\n")
    assert curves(run) == {"loss": LOSS[:2], "acc": SCORE[:2]}


def test_an_evaluators_step_of_minus_one_is_the_end_of_its_epoch():
    table = "epoch,steps,accuracy\n0,-1,3.5\n1,-1,3.25\n"
    assert curves(only("results.csv", table))["accuracy"] == [(0, 3.5), (1, 3.25)]
    assert curves(only("results.csv", "epoch,steps,accuracy\n0,5,0.5\n" + table[21:], steps_per_epoch=8))[
        "accuracy"
    ] == [
        (5, 0.5),
        (8, 3.5),
        (16, 3.25),
    ]


@pytest.mark.parametrize("cell", ["1.3", "1.3e", "1.3e-0", "1"])
def test_half_a_number_is_no_point(cell):
    run = only("log.csv", f"step,lr\n1,1.1e-05\n2,1.2e-05\n3,{cell}")
    assert (curves(run), list(losses(run))) == ({"lr": [(1, 1.1e-05), (2, 1.2e-05)]}, ["last_line_cut"])


def test_mmengines_evaluation_lies_at_the_end_of_the_epoch_that_it_calls_its_step():
    rows = []
    for epoch in (1, 2):
        for step in (6 * epoch - 3, 6 * epoch):
            rows.append({"loss": 1 / step, "time": 0.5, "data_time": 0.1, "epoch": epoch, "iter": step, "step": step})
        rows.append({"coco/AP (M)": epoch / 4, "time": 9.5, "data_time": 0.2, "step": epoch})
    put("work/20310304_050607/vis_data/config.py", "import os\nseed = 3\noptim = dict(lr=0.01)\n")
    for name in ("scalars.json", "20310304_050607.json"):
        put(f"work/20310304_050607/vis_data/{name}", "".join(json.dumps(row) + "\n" for row in rows))
    so_far = only("scalars.json", "".join(json.dumps(row) + "\n" for row in rows[:3]))
    assert "eval/coco/AP (M)" not in curves(so_far)  # nothing shows yet how long an epoch is
    (run,) = trainer_sync.read("work")
    assert curves(run)["eval/coco/AP (M)"] == [(6, 0.25), (12, 0.5)]
    assert ({value for _, value in curves(run)["time"]}, run.params) == ({0.5}, {"seed": 3, "optim": {"lr": 0.01}})


def test_a_ray_trial_has_its_config_as_params_and_not_as_curves():
    job = {"time_total_s": 1.5, "pid": 7, "hostname": "node", "config": {"lr": 0.5}}
    rows = ({"score": value, "training_iteration": step, **job} for step, value in LOSS)
    put("trial/result.json", "".join(json.dumps(row) + "\n" for row in rows))
    put("trial/params.json", '{"lr": 0.5}')
    (run,) = trainer_sync.read("trial")
    assert (sorted(curves(run)), curves(run)["score"], run.params) == (["score", "time_total_s"], LOSS, {"lr": 0.5})


@pytest.mark.parametrize(
    ("name", "text", "metric"),
    [
        ("progress.csv", "rollout/ep_rew_mean,time/iterations,time/total_timesteps\n{v},,{s}\n", "rollout/ep_rew_mean"),
        ("summary.csv", "epoch,train_loss,eval_top1\n{s},{v},50.5\n", "train_loss"),
        ("metrics.json", '{{"iteration": {s}, "total_loss": {v}, "data_time": 0.5, "bbox/APs": NaN}}\n', "total_loss"),
        ("log.txt", '{{"train_loss": {v}, "test_acc1": 50.5, "epoch": {s}}}\n', "train_loss"),
        ("run.jsonl", '{{"step": {s}, "data": {{"actor/pg_loss": {v}}}}}\n', "actor/pg_loss"),
        ("logging.jsonl", '{{"loss": {v}, "iteration": "{s}/30"}}\n', "loss"),
    ],
)
def test_a_frameworks_table_is_found_in_a_tree(name, text, metric):
    put(f"tree/job/{name}", "".join(text.format(s=step, v=value) for step, value in LOSS))
    (run,) = trainer_sync.read("tree")
    assert curves(run)[metric] == LOSS


def test_an_empty_value_in_a_row_for_each_point_is_named(tmp_path):
    (table := tmp_path / "points.csv").write_text("run,metric,step,value\na,loss,1,1\nb,loss,1,2\nc,loss,1,\n")
    runs = trainer_sync.read(table)
    assert [run.history.curve("loss")[1].tolist() for run in runs] == [[1], [2]]
    assert [note.kind for run in runs for note in run.notes if note.entry] == ["rows_left_out"]
