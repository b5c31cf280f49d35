"""DVCLive's folders as a source."""

import json
import math
import random
import shutil
from pathlib import Path

import pytest
import yaml

import trainer_sync
from tests.support import curves_in, curves_of, outcomes, save, spelled
from trainer_sync.errors import TrainerSyncError
from trainer_sync.testing import MemoryTracker
from trainer_sync.testing.polls import Polls

BOARD = "tensorboard:board"


class Live:
    """Writes what `dvclive.Live` writes."""

    def __init__(self, folder="job/dvclive", **params):
        self.folder = Path(folder)
        self.step = 0
        self.summary = {}
        shutil.rmtree(self.folder / "plots", ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "metrics.json").unlink(missing_ok=True)
        if params:
            (self.folder / "params.yaml").write_text(yaml.safe_dump(params))

    def table(self, name):
        return self.folder / "plots/metrics" / f"{name}.tsv"

    def log(self, name, value, *, time=None, plot=True):
        *folders, last = name.split("/")
        level = self.summary
        for folder in folders:
            level = level.setdefault(folder, {})
        level[last] = str(value) if isinstance(value, float) and not math.isfinite(value) else value
        if plot:
            self.table(name).parent.mkdir(parents=True, exist_ok=True)
            with self.table(name).open("a") as file:
                if not file.tell():
                    file.write(f"timestamp\tstep\t{last}\n" if time else f"step\t{last}\n")
                file.write(f"{time}\t{self.step}\t{value}\n" if time else f"{self.step}\t{value}\n")

    def next_step(self):
        (self.folder / "metrics.json").write_text(json.dumps(self.summary | {"step": self.step}))
        self.step += 1

    def train(self, count):
        for _ in range(count):
            self.log("train/loss", 1 / (self.step + 3))
            self.next_step()
        return self

    def hear(self, history):
        """As the Trainer's callback."""
        for row in history:
            for key, value in row.items():
                if key != "step":
                    self.log(key.replace("train_", "train/").replace("eval_", "eval/"), value)
            self.next_step()
        return self


def trainer_rows(last, *, every=2, evaluate=5, batches=10, accumulate=1, first_step=False, ends=False):
    per_epoch = math.ceil(batches / accumulate)
    history = []
    for step in range(1, last + 1):
        whole, part = divmod(step, per_epoch)
        common = {"epoch": whole + part * accumulate / batches, "step": step}
        if step % every == 0 or (first_step and step == 1):
            history.append({"loss": 1 / (step + 2), "learning_rate": step * 1e-5, **common})
        if step % evaluate == 0:
            history.append({"eval_loss": 2 / (step + 2), "eval_runtime": step / 7, **common})
    if ends:
        history.append({"train_runtime": 9.5, "train_samples_per_second": 3.5, "train_loss": 0.7, **common})
    return history


def arguments(**changes):
    return {"output_dir": "out", "logging_strategy": "steps", "logging_steps": 2, "eval_strategy": "steps"} | changes


def only_run(source="job"):
    [run] = trainer_sync.read(source)
    return run


def kinds(run):
    return [note.kind for note in run.notes]


def missing(source):
    assert trainer_sync.push(source, BOARD).ok
    [verdict] = trainer_sync.verify(source, BOARD, all=True).verdicts
    return verdict.missing


def test_a_curve_is_named_by_its_path_and_the_rest_of_the_folder_arrives():
    live = Live(lr=1e-3, model={"depth": 4})
    for value in (0.5, math.nan):
        for name in ("loss", "train/loss", "loss_by/val"):
            live.log(name, value + len(name))
        live.log("is_best", value == 0.5)
        live.log("phase", "warm up")
        live.next_step()
    live.log("test/accuracy", 0.9, plot=False)
    live.log("loss", 0.25, plot=False)
    live.next_step()

    run = only_run()
    assert (run.name, run.params) == ("job", {"lr": 1e-3, "model": {"depth": 4}})
    assert curves_in(run) == {
        "loss": [(0, "4.5"), (1, "nan")],
        "train/loss": [(0, "10.5"), (1, "nan")],
        "loss_by/val": [(0, "11.5"), (1, "nan")],
        "is_best": [(0, "1.0"), (1, "0.0")],
    }
    assert run.scores == {"test/accuracy": 0.9, "final/loss": 0.25}
    assert run.texts == [(0, "phase", "warm up"), (1, "phase", "warm up")]
    assert missing("job/dvclive") == {}
    assert outcomes(trainer_sync.push("job", BOARD)) == ["unchanged"]


def test_steps_that_repeat_or_fall_keep_their_points_and_fractions_are_a_loss():
    live = Live()
    logged = [(-1, 9.0), (0, 8.0), (0, 7.0), (5, 6.0), (2, 5.0), (2.5, 4.0), (3.0, 3.0)]
    for live.step, value in logged:
        live.log("loss", value)
        if value % 2:
            live.log("odd", value)
    live.next_step()
    whole = [point for point in logged if point[0] != 2.5]
    expected = {"loss": spelled(whole), "odd": spelled(point for point in whole if point[1] % 2)}
    assert curves_in(only_run()) == expected
    assert missing("job") == {"points": 1}
    assert curves_in(only_run(BOARD)) == expected


def test_times_are_logged_only_if_every_step_has_one():
    live = Live()
    live.log("loss", 0.5, time=1_700_000_000_000)
    live.next_step()
    assert only_run().history.times_ms.tolist() == [1_700_000_000_000]
    live.log("loss", 0.25)
    live.next_step()
    assert only_run().times_estimated
    assert curves_in(only_run()) == {"loss": [(0, "0.5"), (1, "0.25")]}


@pytest.mark.parametrize("time", [None, 1_700_000_000_000])
def test_a_table_that_is_cut_at_any_byte_gives_only_true_points(time):
    live = Live().train(1)
    logged = [(1, 1.3e-05), (2, 125.0), (3, 1.35e-05)]
    for _, value in logged:
        live.log("lr", value, time=time)
        live.next_step()
    whole = live.table("lr").read_bytes()
    for size in range(len(whole) + 1):
        live.table("lr").write_bytes(whole[:size])
        points = curves_in(only_run()).get("lr", [])
        assert points == spelled(logged)[: len(points)]
        assert (len(points) == 3) == (size >= len(whole) - 1)


def test_a_row_that_a_resume_has_joined_to_a_cut_one_is_no_point():
    live = Live().train(2)
    with live.table("train/loss").open("a") as file:
        file.write("2\t0.")
    live.train(2)
    assert only_run().history.curve("train/loss")[0].tolist() == [0, 1, 3]
    assert "rows_left_out" in kinds(only_run())


def test_every_other_file_travels_and_what_cannot_be_read_is_on_the_ledger():
    live = Live().train(3)
    live.log("system/cpu/usage (%)", 12.5, time=1_700_000_000_000)
    live.next_step()
    files = {"plots/images/a.png": b"\x89PNG", "plots/sklearn/roc.json": b"{}", "notes.bin": b"?", "plots/up.tsv": b"1"}
    for path, content in files.items():
        (live.folder / path).parent.mkdir(exist_ok=True)
        (live.folder / path).write_bytes(content)
    assert missing("job") == {}
    copied = {path.name for path in Path("board").rglob("*")}
    assert {"a.png", "roc.json", "notes.bin", "up.tsv", "usage (%).tsv"} <= copied

    live.table("step").write_text("step\n1\n")
    Path("job/dvc.yaml").write_text("metrics: []\n")
    assert missing("job") == {"points": 1, "unknown": 1}


def test_a_tree_yields_each_folder_once_also_where_it_shares_a_folder_with_other_things():
    Live("tree/a/dvclive").train(2)
    Live("tree/results").train(3)
    Live("tree/project").train(4)
    save("tree/project/out", [{"step": 1, "loss": 7.0}])
    Path("tree/data/plots/metrics").mkdir(parents=True)
    Path("tree/data/plots/metrics/cities.tsv").write_text("name\tsize\nOslo\t3\n")
    runs = {run.name: len(run.history) for run in trainer_sync.read("tree")}
    assert runs == {"a": 2, "results": 3, "project": 4, "project/out": 1}


def test_a_folder_with_only_a_summary_gives_final_scores_and_an_empty_one_says_so():
    live = Live()
    live.next_step()
    with pytest.raises(TrainerSyncError, match="no points"):
        only_run()
    live.log("accuracy", 0.75, plot=False)
    live.next_step()
    assert only_run().scores == {"accuracy": 0.75}


def test_a_trainers_calls_are_put_at_its_steps_or_the_run_says_that_they_are_calls():
    draw = random.Random(0)
    derived = 0
    for _ in range(60):
        shape = {"every": draw.randint(1, 7), "first_step": draw.random() < 0.3}
        history = trainer_rows(
            30, evaluate=draw.randint(3, 11), batches=draw.randint(4, 40), accumulate=draw.randint(1, 4), **shape
        )
        resumed_at = draw.choice([0, 0, 0, 9, 14])
        history = [row for row in history if row["step"] > resumed_at]
        Live(**arguments(logging_steps=shape["every"], logging_first_step=shape["first_step"])).hear(history)
        run = only_run()
        if "axis_is_log_calls" in kinds(run):
            assert run.history.steps.tolist() == list(range(len(history)))
            assert run.tags["trainer-sync.axis"] == "log calls"
        else:
            assert curves_in(run) == curves_of(history)
            derived += 1
    assert derived >= 30


def test_rounded_epochs_give_no_steps():
    history = [row | {"epoch": round(row["epoch"], 2)} for row in trainer_rows(8, batches=204)]
    Live(output_dir="out", logging_strategy="steps", logging_steps=2).hear(history)
    assert "axis_is_log_calls" in kinds(only_run())


@pytest.mark.parametrize("params", [arguments(), arguments(logging_strategy="epoch"), {}])
@pytest.mark.parametrize("state", ["job", "job/out"])
def test_beside_its_state_the_folder_is_a_part_of_that_run(params, state):
    history = trainer_rows(20, ends=True)
    Live(**params).hear(history)
    save(state, history, max_steps=20)
    assert curves_in(only_run("job/dvclive")) == curves_of(history)
    assert curves_in(only_run()) == curves_of(history)
    assert "other_record" in kinds(only_run())


def test_another_jobs_state_gives_no_steps():
    history = trainer_rows(20, ends=True)
    Live().hear(history)
    save("job/out", [row | {"loss": 5.0} if "loss" in row else row for row in history])
    assert "axis_is_log_calls" in kinds(only_run("job/dvclive"))
    assert len(list(trainer_sync.read("job"))) == 2


@pytest.mark.parametrize("params", [arguments(), arguments(logging_strategy="epoch")])
def test_a_killed_job_gains_the_points_after_its_checkpoint(params):
    Live(**params).hear(trainer_rows(17))
    save("job/out/checkpoint-10", trainer_rows(10))
    assert curves_in(only_run()) == curves_of(trainer_rows(17))


def test_rows_after_the_state_are_a_loss_where_their_epochs_may_be_rounded():
    Live(output_dir="out", logging_strategy="epoch", logging_steps=500).hear(trainer_rows(14))
    save("job/out/checkpoint-10", trainer_rows(10))
    run = only_run("job/dvclive")
    assert curves_in(run) == curves_of(trainer_rows(10))
    assert "steps_unknown" in kinds(run)


def test_a_resume_that_has_not_saved_yet_goes_on_from_its_checkpoint():
    resumed = [row for row in trainer_rows(16) if row["step"] > 10]
    Live(**arguments()).hear(resumed)
    save("job/out/checkpoint-10", trainer_rows(10), side={"training_args.bin": arguments()})
    assert curves_in(only_run("job/dvclive")) == curves_of(resumed)
    assert curves_in(only_run()) == curves_of(trainer_rows(16))


def followed(tracker):
    return [curves_in(tracker.exporter().read(id)) for id in list(tracker.runs)]


def test_watch_follows_a_folder_through_half_written_rows_and_into_the_next_job():
    tracker = MemoryTracker()

    def training():
        live = Live()
        live.log("train/loss", 0.5)
        yield
        live.next_step()
        yield
        assert followed(tracker) == [{"train/loss": [(0, "0.5")]}]
        with live.table("train/loss").open("a") as file:
            file.write("1\t1.3")
            file.flush()
            yield
            assert followed(tracker) == [{"train/loss": [(0, "0.5")]}]
            file.write("e-05\n")
        live.log("accuracy", 0.75)
        yield
        first = {"train/loss": [(0, "0.5"), (1, "1.3e-05")], "accuracy": [(1, "0.75")]}
        assert followed(tracker) == [first]
        Live().train(1)
        yield
        assert followed(tracker) == [first, {"train/loss": spelled([(0, 1 / 3)])}]

    assert trainer_sync.push(Path("job"), tracker.exporter, watch=True, stop=Polls(training())).ok


def test_watch_keeps_a_trainers_job_one_run_from_its_first_rows_to_its_state():
    tracker = MemoryTracker()
    history = trainer_rows(20, ends=True)

    def training():
        live = Live(**arguments())
        for count, row in enumerate(history, 1):
            live.hear([row])
            if row["step"] % 10 == 0 and "eval_loss" in row:
                save(f"job/out/checkpoint-{row['step']}", history[:count])
            yield
            assert followed(tracker) == ([curves_of(history[:count])] if count > 1 else [])

    assert trainer_sync.push(Path("job"), tracker.exporter, watch=True, stop=Polls(training())).ok
