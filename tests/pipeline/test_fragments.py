"""`--join`: which runs are one job, and what the joined run has. Other trackers are in the integration tests."""

import csv
import json
import shutil
import sqlite3
import threading
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboardX import summary

import trainer_sync
from tests.attempts import Scenario
from tests.support import ROOT, outcomes
from trainer_sync import History, Record, Run
from trainer_sync.model import Text
from trainer_sync.pipeline.assemble import jobs
from trainer_sync.pipeline.assemble.fragments import joined

LIGHTNING = ROOT / "tests/data/lightning"
SURVIVING = ((1, 22), (23, 68), (69, 114))
"""The steps that each of the Lightning job's attempts has left in its curves."""
ARGUMENTS = {"output_dir": "out", "seed": 1, "save_steps": 20, "logging_steps": 2, "max_steps": 100}
START = 1_700_000_000


def attempt(name, first, last, *, hour, every=2, seconds=10, ends=False, evals=(), loss=None, **changed):
    """A Trainer's event file. Its loss is its hour, which shows where a point has come from."""
    folder, now = Path("runs", name), START + hour * 3600
    folder.mkdir(parents=True)
    events = [(0, summary.text("args", json.dumps(ARGUMENTS | changed)))]
    steps = range(first, last + 1, every)
    for step in sorted({*steps, *evals}):
        names = ["train/loss"] * (step in steps) + ["eval/loss"] * (step in evals)
        events += [(step, summary.scalar(name, hour if loss is None else loss)) for name in names]
        events.append((step, summary.scalar("train/epoch", step / 50)))
    with (folder / f"events.out.tfevents.{now}.host").open("wb") as file:
        for step, values in events:
            event = Event(wall_time=now + max(step - first + 2 * every, 0) * seconds * bool(step), step=step)
            event.summary.ParseFromString(values.SerializeToString())
            RecordWriter(file).write(event.SerializeToString())
        if ends:
            event = Event(wall_time=event.wall_time + 1, step=last)
            event.summary.value.add(tag="train/train_runtime", simple_value=1)
            event.summary.value.add(tag="train/train_loss", simple_value=1)
            RecordWriter(file).write(event.SerializeToString())
    return folder


def read(source="tensorboard:runs", **options):
    return {run.name: run for run in trainer_sync.read(source, join=True, **options)}


def points(history, name="train/loss"):
    return list(zip(*(column.tolist() for column in history.curve(name)), strict=True))


def stretch(first, last, hour):
    return [(step, hour) for step in range(first, last + 1, 2)]


def kinds(run):
    return {note.kind for note in run.notes}


def shown(folder, name):
    return [(event.step, event.value) for event in EventAccumulator(str(folder)).Reload().Scalars(name)]


def test_a_fragment_that_ends_below_the_one_before_it_ends_the_curve():
    attempt("a", 2, 38, hour=0)
    attempt("b", 22, 26, hour=1)
    [run] = read().values()
    assert points(run.history) == stretch(2, 20, 0) + stretch(22, 26, 1)
    attempt("c", 22, 22, hour=2)
    [run] = read().values()
    assert (run.name, points(run.history)) == ("a", stretch(2, 20, 0) + stretch(22, 22, 2))
    assert [points(it.history) for it in run.abandoned] == [stretch(22, 38, 0), stretch(22, 26, 1)]


@pytest.mark.parametrize(
    ("earlier", "first"),
    [
        ({"save_strategy": "epoch"}, 52),
        ({"save_steps": 0.3}, 32),
        ({"save_steps": 25}, 26),
        ({"enable_jit_checkpoint": True}, 60),
    ],
)
def test_a_job_goes_on_from_wherever_it_may_have_saved(earlier, first):
    attempt("a", 2, 58, hour=0, **earlier)
    attempt("b", first, 70, hour=1, **earlier | {"output_dir": "elsewhere", "dataloader_num_workers": 8})
    [run] = read().values()
    assert points(run.history) == stretch(2, first - 2, 0) + stretch(first, 70, 1)


@pytest.mark.parametrize(
    ("earlier", "later", "is_named"),
    [
        ({}, {"first": 2}, False),
        ({}, {"first": 22, "every": 22, "last": 66}, False),
        ({}, {"seed": 2}, False),
        ({}, {"first": 28}, True),
        ({}, {"first": 62}, True),
        ({"ends": True}, {}, True),
        ({"seconds": 200}, {}, True),
        ({"train_file": "/data/a.json"}, {"train_file": "/data/b.json"}, True),
    ],
    ids=["afresh", "afresh with few logs", "seed", "no save", "far beyond", "finished", "overlap", "other data"],
)
def test_what_is_not_surely_a_resume_stays_apart(earlier, later, is_named):
    attempt("a", 2, 34, hour=0, **earlier)
    attempt("b", **{"first": 22, "last": 70, "hour": 1} | later)
    runs = read()
    assert points(runs["a"].history) == stretch(2, 34, 0)
    assert ("fragments_apart" in kinds(runs["b"])) == is_named


def test_a_fragment_that_fits_two_jobs_goes_with_its_own_folder_or_with_neither():
    attempt("a", 2, 34, hour=0, output_dir="one")
    attempt("b", 2, 34, hour=1, output_dir="two")
    attempt("c", 22, 50, hour=2, output_dir="three")
    attempt("d", 22, 50, hour=3, output_dir="one")
    runs = read()
    assert list(runs) == ["a", "b", "c"]
    assert points(runs["a"].history) == stretch(2, 20, 0) + stretch(22, 50, 3)
    assert "fragments_apart" in kinds(runs["c"])


def test_a_rollback_past_a_checkpoint_that_was_resumed_from_stays_apart():
    attempt("a", 2, 50, hour=0)
    attempt("b", 42, 56, hour=1)
    attempt("c", 22, 30, hour=2)
    assert list(read()) == ["a", "c"]


def test_rows_that_a_kill_has_lost_leave_a_gap_unless_another_attempt_may_have_saved():
    attempt("a", 2, 34, hour=0)
    attempt("c", 42, 50, hour=2)
    [run] = read().values()
    assert points(run.history) == stretch(2, 34, 0) + stretch(42, 50, 2)
    assert "fragments_gap" in kinds(run)
    attempt("b", 22, 0, hour=1)
    assert list(read()) == ["a", "b", "c"]


def test_a_fragment_without_points_is_an_attempt_once_a_later_one_shows_that():
    attempt("a", 2, 34, hour=0)
    attempt("b", 22, 0, hour=1, logging_dir="only b")
    assert "fragments_apart" in kinds(read()["b"])
    attempt("c", 22, 50, hour=2, logging_dir="c")
    [run] = read().values()
    assert points(run.history) == stretch(2, 20, 0) + stretch(22, 50, 2)
    assert (run.params["logging_dir"], run.tags["trainer-sync.earlier.logging_dir"]) == ("c", "only b")


@pytest.mark.parametrize(
    ("on_start", "evals", "expected"),
    [(True, [20, 25], [(20, 0), (20, 1), (25, 1)]), (False, [25], [(20, 0), (25, 1)])],
)
def test_an_evaluation_before_the_first_loss_is_the_checkpoints_or_a_later_one(on_start, evals, expected):
    arguments = {"every": 10, "save_steps": 5, "logging_steps": 10, "eval_on_start": on_start}
    attempt("a", 10, 30, hour=0, evals=[20, 25], **arguments)
    attempt("b", 30, 50, hour=1, evals=evals, **arguments)
    [run] = read().values()
    assert points(run.history, "eval/loss") == expected


@pytest.mark.parametrize("one_folder", [False, True])
@pytest.mark.parametrize(("baseline", "killed_at"), [([0], 34), ([], 34), ([0], 20)])
def test_an_evaluation_before_a_resume_is_no_baseline(baseline, killed_at, one_folder):
    def add(name, *steps, **more):
        [file] = attempt(name, *steps, **more).iterdir()
        if one_folder:
            file.rename(Path("runs/a", file.name))

    add("a", 2, killed_at, hour=0, evals=[*baseline, 20])
    add("b", 22, 0, hour=1, evals=[0])
    trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True, run="a")
    add("c", 22, 50, hour=2, evals=[0, 40])
    [run] = read().values()
    curve = [(step, 0) for step in baseline] + [(20, 0), (40, 2)]
    assert points(run.history, "eval/loss") == curve
    assert [point for it in run.abandoned for point in points(it.history, "eval/loss")] == [(0, 1), (0, 2)]
    assert outcomes(trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True)) == ["extended"]
    assert shown("copy/a", "eval/loss") == curve


@pytest.mark.parametrize(
    ("later", "is_joined"),
    [
        ({"run_name": "b"}, True),
        ({"run_name": "b", "output_dir": "./jobs/a/"}, True),
        ({"output_dir": "jobs/b"}, True),
        ({"run_name": "b", "output_dir": "jobs/b"}, False),
        ({"run_name": "b", "output_dir": "jobs/b", "resume_from_checkpoint": "None"}, False),
        ({"run_name": "b", "output_dir": "jobs/b", "resume_from_checkpoint": "True"}, False),
        ({"run_name": "b", "output_dir": "jobs/b", "resume_from_checkpoint": "jobs/a/checkpoint-20"}, True),
        ({"run_name": "b", "output_dir": "jobs/b", "resume_from_checkpoint": "/home/jobs/a/checkpoint-20/"}, True),
        ({"output_dir": "jobs/b", "resume_from_checkpoint": "jobs/b/checkpoint-20"}, False),
        ({"resume_from_checkpoint": "old/jobs/a/checkpoint-20"}, False),
    ],
)
def test_another_name_and_folder_take_proof_and_another_jobs_checkpoint_rules_it_out(later, is_joined):
    names = {"run_name": "a", "output_dir": "jobs/a"}
    attempt("a", 2, 34, hour=0, **names)
    attempt("b", 22, 50, hour=1, **names | later)
    runs = trainer_sync.read("tensorboard:runs", join=True)
    if is_joined:
        assert [points(run.history) for run in runs] == [stretch(2, 20, 0) + stretch(22, 50, 1)]
    else:
        assert [points(run.history) for run in runs] == [stretch(2, 34, 0), stretch(22, 50, 1)]
        assert "fragments_apart" in kinds(runs[1])


def test_jobs_that_are_named_as_their_folders_stay_apart():
    attempt("a", 2, 34, hour=0, run_name="one", output_dir="one")
    attempt("b", 22, 50, hour=1, run_name="two", output_dir="two")
    assert [points(run.history) for run in read().values()] == [stretch(2, 34, 0), stretch(22, 50, 1)]


@pytest.mark.parametrize(("step", "expected"), [(20, ["a"]), (40, ["a", "c"])])
def test_a_checkpoint_in_the_first_folder_fits_only_where_the_job_has_left_that_folder(step, expected):
    attempt("a", 2, 44, hour=0)
    attempt("b", 22, 44, hour=1, output_dir="new", resume_from_checkpoint="out/checkpoint-20")
    attempt("c", step + 2, 50, hour=2, output_dir="new", resume_from_checkpoint=f"out/checkpoint-{step}")
    assert list(read()) == expected


def test_another_jobs_attempt_without_points_is_no_fragment():
    attempt("a", 2, 34, hour=0)
    attempt("b", 22, 0, hour=1, run_name="b", output_dir="jobs/b")
    attempt("c", 22, 50, hour=2)
    assert list(read()) == ["a", "b"]


def test_an_evaluation_in_a_run_of_its_own_is_no_fragment():
    truth = Scenario("fragments", "job").advance_to(2)
    with sqlite3.connect("job/mlflow.db") as store:
        store.execute("create temp table one as select * from runs order by start_time desc limit 1")
        store.execute("update one set run_uuid = 'e', status = 'FINISHED', start_time = start_time + 20000")
        store.execute("insert into runs select * from one")
        for key in ("eval_loss", "eval_runtime", "eval_samples_per_second"):
            store.execute(
                "insert into metrics (key, value, timestamp, run_uuid, step, is_nan) "
                "select ?, 9, start_time + 1, 'e', 62, 0 from one",
                [key],
            )
    store.close()
    curves = [points(run.history, "eval/loss") for run in trainer_sync.read("sqlite:///job/mlflow.db", join=True)]
    assert sorted(curves) == sorted(
        [[(62, 9)], *(list(map(tuple, it["curves"]["eval/loss"])) for it in truth.values())]
    )


def test_conditions_apply_to_the_joined_run():
    attempt("a", 2, 34, hour=0, output_dir="old")
    attempt("b", 22, 100, hour=1, ends=True, output_dir="new")
    attempt("other", 2, 34, hour=2, seed=2)
    for options in ({"status": "finished"}, {"where": "output_dir=new"}, {"match": "a"}, {"match": "b"}):
        [run] = read(**options).values()
        assert points(run.history) == stretch(2, 20, 0) + stretch(22, 100, 1)
    assert list(read(status="incomplete")) == ["other"]


def test_nothing_that_only_an_earlier_fragment_has_is_dropped():
    def fragment(name, steps, **fields):
        history = History.from_records(Record(step, step, {"loss": 1.0}) for step in steps)
        return Run(name=name, id=f"t:{name}", history=history, params={"save_steps": 4}, **fields)

    texts = [(0, "set-up", "same"), (2, "sample", "kept"), (6, "sample", "dead")]
    texts = [Text(*text) for text in texts]
    first = fragment("a", range(1, 7), tags={"node": "n1", "by": "me"}, scores={"best": 1, "size": 7}, texts=texts)
    last = fragment("b", range(5, 9), tags={"node": "n2"}, scores={"best": 2}, texts=texts[:1], description="two")
    run = joined([first.replace(description="one", has_children=True)], last)
    assert (run.id, run.description, run.has_children) == ("t:a", "one\n\ntwo", True)
    assert run.tags == {
        "node": "n2",
        "by": "me",
        "trainer-sync.earlier_tag.node": "n1",
        "trainer-sync.fragments": "a (t:a); b (t:b)",
    }
    assert run.scores == {"best": 2, "size": 7}
    assert [points(it.history, "best") for it in run.abandoned] == [[], [(6, 1)]]
    assert run.texts == texts


@pytest.mark.parametrize("after_each", [False, True])
def test_every_fragments_files_arrive_and_the_last_has_the_plain_names(after_each):
    for hour, (first, files) in enumerate([(2, ["notes.txt", "only.txt"]), (22, ["notes.txt"])]):
        folder = attempt(str(hour), first, 34, hour=hour)
        for name in files:
            (folder / name).write_text(f"{name} of {hour}")
        if after_each or hour:
            trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True, all=True)
    stored = {str(path.relative_to("copy/0/files")): path.read_text() for path in Path("copy").rglob("*.txt")}
    assert stored == {
        "notes.txt": "notes.txt of 1",
        "only.txt": "only.txt of 0",
        "earlier-attempts/1/notes.txt": "notes.txt of 0",
    }
    assert trainer_sync.verify("tensorboard:runs", "tensorboard:copy", join=True, all=True).ok
    Path("runs/0/late.txt").write_text("not pushed")
    assert not trainer_sync.verify("tensorboard:runs", "tensorboard:copy", join=True, all=True).ok


def test_copies_that_were_migrated_one_for_one_can_be_joined_later():
    attempt("a", 2, 34, hour=0)
    attempt("b", 22, 50, hour=1)
    trainer_sync.push("tensorboard:runs", "parquet:archive")
    assert outcomes(trainer_sync.push("parquet:archive", "tensorboard:copy", join=True)) == ["created"]
    assert shown("copy/a", "train/loss") == stretch(2, 20, 0) + stretch(22, 50, 1)
    assert outcomes(trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True)) == ["unchanged"]


def test_a_watch_makes_one_run_although_an_attempt_begins_without_points():
    def grow():
        shutil.rmtree("runs/b")
        attempt("b", 22, 26, hour=1)

    class Polls(threading.Event):
        def wait(self, _=None):
            changes.pop(0)()

    stop = Polls()
    changes = [lambda: attempt("b", 22, 0, hour=1), grow, lambda: attempt("c", 22, 40, hour=2), stop.set]
    attempt("a", 2, 34, hour=0)
    report = trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True, watch=True, stop=stop)
    assert outcomes(report) == ["created"]
    assert [path.name for path in Path("copy").glob("[!.]*")] == ["a"]
    assert shown("copy/a", "train/loss") == stretch(2, 20, 0) + stretch(22, 40, 2)


def test_a_project_of_many_jobs_takes_one_comparison_for_each_resume(monkeypatch):
    def unit(job, first):
        history = History.from_records(Record(it, first * 100 + it, {"train/loss": 1.0}) for it in (first, first + 2))
        params = ARGUMENTS | {"output_dir": str(job), "save_steps": 4}
        run = Run(name="job", trainer=True, status="incomplete", params=params, history=history)
        return jobs.Job(jobs.fragment_of(run, "store", records_endings=True), [job])

    compared, compare = [], jobs.resume_step
    monkeypatch.setattr(jobs, "resume_step", lambda *pair: compared.append(pair) or compare(*pair))
    found = jobs.jobs_among(unit(job, first) for job in range(1000) for first in (2, 6))
    assert [job.keys for job in found] == [[job, job] for job in range(1000)]
    assert len(compared) == 1000


def lightning_files(layout):
    return sorted(path for path in (LIGHTNING / layout).rglob("*") if path.is_file() and path.suffix != ".yaml")


def logged(file, name):
    if file.suffix != ".csv":
        return shown(file, name)
    with file.open() as table:
        return [(int(row["step"]), float(row[name])) for row in csv.DictReader(table) if row[name]]


def lightning_attempt(file):
    folder = Path("logs", file.parent.name)
    folder.mkdir(parents=True, exist_ok=True)
    for each in (file, file.parent / "hparams.yaml"):
        shutil.copyfile(each, folder / each.name)


@pytest.mark.parametrize("after_each", [False, True])
@pytest.mark.parametrize("layout", ["events", "tables", "one_folder"])
def test_a_lightning_job_that_was_killed_twice_is_one_run(layout, after_each):
    files = lightning_files(layout)
    for file in files:
        lightning_attempt(file)
        if after_each or file == files[-1]:
            assert len(outcomes(trainer_sync.push("logs", "tensorboard:copy", join=True, all=True))) == 1
    [copy] = Path("copy").glob("[!.]*")
    [run] = trainer_sync.read("tensorboard:copy")
    for name in ("train_loss_step", "train_loss_epoch", "val_loss"):
        each = [(logged(file, name), *steps) for file, steps in zip(files, SURVIVING, strict=True)]
        true = [point for curve, first, last in each for point in curve if first <= point[0] <= last]
        assert shown(copy, name) == [(step, pytest.approx(value, rel=1e-6)) for step, value in true]
        dead = [point for curve, _, last in each for point in curve if point[0] > last]
        assert [point for it in run.abandoned for point in points(it.history, name)] == dead
    assert layout != "events" or shown(copy, "hp_metric") == [(0, -1)]
    assert trainer_sync.verify("logs", "tensorboard:copy", join=True, all=True).ok
    assert outcomes(trainer_sync.remove("logs", "tensorboard:copy", join=True)) == ["removed"]


@pytest.mark.parametrize("layout", ["events", "tables", "one_folder"])
@pytest.mark.parametrize("flags", [(False, True), (True, False, True)])
def test_lightning_pushed_with_and_without_the_flag_has_one_whole_copy(layout, flags):
    for file in lightning_files(layout):
        lightning_attempt(file)
    for join in flags:
        report = trainer_sync.push("logs", "tensorboard:copy", join=join)
    [entry] = report.runs
    assert [step for step, _ in shown(f"copy/{entry.run_id}", "train_loss_step")] == list(range(4, 115, 5))
    assert trainer_sync.verify("logs", "tensorboard:copy", join=True).ok
    assert set(outcomes(trainer_sync.push("logs", "tensorboard:copy"))) == {"unchanged"}
    assert len(Path(f"copy/{entry.run_id}/files/trainer-sync/abandoned.csv").read_text().splitlines()) == 1 + 14


def test_lightning_versions_in_other_folders_are_other_jobs():
    for number in (0, 1):
        shutil.copytree(LIGHTNING / f"events/version_{number}", f"logs/job{number}/version_{number}")
    assert len(read("logs")) == 2


def test_event_files_that_begin_afresh_in_one_folder_stay_as_they_are():
    first = attempt("a", 2, 34, hour=0)
    [again] = attempt("b", 2, 10, hour=1).iterdir()
    again.rename(first / again.name)
    [run] = read().values()
    assert points(run.history) == stretch(2, 34, 0) + stretch(2, 10, 1)
    assert "fragments_apart" in kinds(run)


def note_kinds(report):
    return {note.kind for entry in report.runs for note in entry.note_details}


def test_each_push_says_what_the_other_way_would_do_or_has_left():
    attempt("a", 2, 34, hour=0)
    attempt("other", 2, 34, hour=1, seed=2)
    assert "could_join" not in note_kinds(trainer_sync.push("tensorboard:runs", "tensorboard:copy"))
    attempt("b", 22, 50, hour=2)
    assert "could_join" in note_kinds(trainer_sync.push("tensorboard:runs", "tensorboard:copy"))
    assert "fragment_copies" in note_kinds(trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True))
    assert "joined_before" in note_kinds(trainer_sync.push("tensorboard:runs", "tensorboard:copy"))
    assert outcomes(trainer_sync.remove("tensorboard:runs", "tensorboard:copy", run="b")) == ["removed"]
    assert "fragment_copies" not in note_kinds(trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True))


def test_any_fragment_chooses_its_whole_job():
    truth, source = Scenario("fragments", "job").advance_to(3), "sqlite:///job/mlflow.db"
    ids = [run.id.removeprefix("mlflow:") for run in trainer_sync.read(source, where="seed=1")]
    with sqlite3.connect("job/mlflow.db") as store:
        store.execute("update tags set value = run_uuid where key = 'mlflow.runName'")
    store.close()
    assert len(ids) == 3
    for options in [{flag: id} for id in ids for flag in ("run", "match")]:
        [run] = trainer_sync.read(source, join=True, **options)
        assert points(run.history) == list(map(tuple, truth["job"]["curves"]["train/loss"]))
    trainer_sync.push(source, "parquet:copy", join=True, run=ids[1])
    assert not trainer_sync.verify(source, "parquet:copy", join=True, run=ids[1], all=True).ok


def test_a_fresh_copy_takes_the_place_of_one_that_has_an_earlier_fragments_file():
    for hour, first in enumerate((2, 22)):
        (attempt(str(hour), first, 34, hour=hour) / "notes.txt").write_text(f"of {hour}")
        trainer_sync.push("tensorboard:runs", "wandb-offline:copy", join=True, all=True)
    assert len(trainer_sync.read("wandb-offline:copy")) == 1


def test_an_exact_replay_that_ends_sooner_ends_the_copy_there():
    attempt("a", 2, 38, hour=0)
    trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True)
    attempt("b", 22, 26, hour=1, loss=0)
    trainer_sync.push("tensorboard:runs", "tensorboard:copy", join=True)
    assert shown("copy/a", "train/loss") == stretch(2, 26, 0)
