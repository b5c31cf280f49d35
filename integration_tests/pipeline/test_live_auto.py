"""A plain push, and `--live complete`, in an MLflow project that has live runs of this job and of others."""

import shutil
import time

import pytest

import trainer_sync
from integration_tests.trackers import Mlflow
from tests.attempts import Scenario
from tests.support import closing, curves_of, log_history, outcomes, rows, save, tidy
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.testing.polls import Polls

pytestmark = pytest.mark.slow

TAG = "trainer-sync.live_runs"
OWN_LOGGER = {"output_dir": "job", "seed": 1}
CALLBACK = OWN_LOGGER | {"per_device_train_batch_size": 8}
HOUR = 3600


@pytest.fixture
def tracker(new_tracker):
    return new_tracker("sqlite")


@pytest.fixture
def reads(monkeypatch):
    """The id of each run whose history is read."""
    ids, read = [], MlflowExporter.read
    monkeypatch.setattr(MlflowExporter, "read", lambda self, run_id: ids.append(run_id) or read(self, run_id))
    return ids


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock by which a live run's silence is judged."""

    def move(seconds):
        later = round((time.time() + seconds) * 1000)
        monkeypatch.setattr("trainer_sync.pipeline.commands.live._now_ms", lambda: later)

    return move


def log(tracker, history, params=CALLBACK, *, ago=HOUR, name=None, keys=None):
    """A run that its logger has left `RUNNING`, with a step a second."""
    from mlflow.entities import Metric, Param

    client, began = tracker.client, round((time.time() - ago) * 1000)
    found = client.get_experiment_by_name(tracker.experiment)
    experiment = found.experiment_id if found else client.create_experiment(tracker.experiment)
    run_id = client.create_run(experiment, began, run_name=name).info.run_id
    metrics = [
        Metric((keys or {}).get(key, key), value, began + 1000 * row["step"], row["step"])
        for row in history
        for key, value in row.items()
        if key != "step"
    ]
    client.log_batch(run_id, metrics, [Param(key, str(value)) for key, value in params.items()])
    return run_id


def job(history, folder="job", params=CALLBACK):
    return save(folder, history, max_steps=40, side={"config.json": params})


def seen(tracker, run_id):
    return Mlflow.read(tracker.client, tracker.client.get_run(run_id))


def kinds(report):
    return [note.kind for entry in report.runs for note in entry.note_details]


@pytest.mark.parametrize("params", [CALLBACK, OWN_LOGGER])
def test_a_copy_has_the_live_runs_names_and_every_later_command_agrees_without_a_flag(tracker, params):
    live = log(tracker, rows(12), params)
    before = seen(tracker, live).curves
    job(rows(20))
    assert outcomes(trainer_sync.verify("job", tracker.to)) == ["different"]
    predicted, report = (trainer_sync.push("job", tracker.to, dry_run=dry_run) for dry_run in (True, False))
    assert (outcomes(predicted), outcomes(report)) == (["created"], ["created"])
    assert predicted.runs[0].sent == report.runs[0].sent
    made = seen(tracker, report.runs[0].run_id)
    assert (made.curves, made.raw.data.tags[TAG]) == (curves_of(rows(20), "trainer"), live)

    job(rows(30))
    assert [outcomes(trainer_sync.push("job", tracker.to)) for _ in range(2)] == [["extended"], ["unchanged"]]
    report = trainer_sync.push("job", tracker.to, replace=True)
    made = seen(tracker, report.runs[0].run_id)
    assert (outcomes(report), made.raw.data.tags[TAG]) == (["replaced"], live)
    assert (made.curves, seen(tracker, live).curves) == (curves_of(rows(30), "trainer"), before)

    tracker.client.delete_run(live)
    job(rows(35))
    assert outcomes(trainer_sync.push("job", tracker.to)) == ["extended"]
    report = trainer_sync.verify("job", tracker.to)
    assert (outcomes(report), "other_options" in kinds(report)) == (["identical"], False)
    assert (outcomes(trainer_sync.remove("job", tracker.to)), tracker.runs()) == (["removed"], [])


@pytest.mark.parametrize("options", [{"rename": {"eval/*": "val/*"}}, {"keys": "namespaced"}])
def test_names_that_the_user_has_chosen_win(tracker, options):
    log(tracker, rows(12))
    reports = [trainer_sync.push(job(rows(20)), tracker.to, **options) for _ in range(2)]
    assert list(map(outcomes, reports)) == [["created"], ["unchanged"]]
    assert "train/loss" in seen(tracker, reports[0].runs[0].run_id).curves


def timed(history, runtime):
    return [row | {"eval_runtime": runtime + row["step"]} if "eval_loss" in row else row for row in history]


@pytest.mark.parametrize("live", ["auto", "skip", "complete"])
@pytest.mark.parametrize(
    ("ours", "params", "theirs"),
    [
        (rows(20), CALLBACK | {"output_dir": "sibling"}, rows(20)),
        (rows(20), {}, rows(30)),
        (timed(rows(20), 0.5), CALLBACK, timed(rows(20), 0.25)),
        ([*rows(20), closing(20)], CALLBACK, rows(30)),
    ],
    ids=["another folder", "no arguments", "other timings", "stopped sooner"],
)
def test_a_sibling_with_the_same_values_is_not_taken_for_the_live_run(tracker, ours, params, theirs, live):
    log(tracker, theirs, name="job")
    report = trainer_sync.push(job(ours, params=params), tracker.to, live=live)
    assert (outcomes(report), TAG in seen(tracker, report.runs[0].run_id).raw.data.tags) == (["created"], False)


def test_equal_timings_prove_a_live_run_that_has_no_params(tracker):
    log(tracker, timed(rows(30), 0.5), {})
    assert outcomes(trainer_sync.push(job(timed(rows(20), 0.5), params={}), tracker.to)) == ["skipped"]


def test_a_resumed_job_gets_one_copy_that_is_linked_to_each_fragment_and_its_sibling_none(tmp_path):
    scenario, found = Scenario("fragments", tmp_path / "work"), []
    tracker = Mlflow(f"sqlite:///{tmp_path / 'work/mlflow.db'}")
    for number in (1, 2, 3):
        scenario.advance_to(number)
        [experiment] = {run.project for run in trainer_sync.read(tracker.to)}
        found.append(outcomes(trainer_sync.push("work/outputs", tracker.to, project=experiment)))
    assert found == [["skipped"], ["created", "skipped"], ["created", "skipped"]]
    runs = Mlflow(tracker.uri, experiment).runs()
    [made] = [run for run in runs if TAG in run.raw.data.tags]
    fragments = [run for run in runs if run is not made and run.params["output_dir"] == "outputs/job"]
    assert made.raw.data.tags[TAG].split(",") == [run.raw.info.run_id for run in fragments]
    true = curves_of(log_history(tmp_path / "work/outputs/job"), "trainer")
    assert (len(fragments), made.curves) == (3, true)


def test_a_later_attempt_is_linked_too_and_the_copy_keeps_its_names(tracker):
    first = log(tracker, rows(12), ago=3 * HOUR)
    trainer_sync.push(job(rows(20), "job/checkpoint-20"), tracker.to)
    second = log(tracker, rows(30, first=21))
    report = trainer_sync.push(job(rows(30), "job/checkpoint-30").parent, tracker.to)
    made = seen(tracker, report.runs[0].run_id)
    assert (made.curves, made.raw.data.tags[TAG]) == (curves_of(rows(30), "trainer"), f"{first},{second}")


@pytest.mark.parametrize("kind", ["sqlite", "server"])
def test_a_linked_copy_keeps_its_names_and_links_when_a_resume_takes_points_back(new_tracker, kind):
    tracker, now = new_tracker(kind), time.time()
    first = log(tracker, rows(12), ago=3 * HOUR)
    job(rows(20), "job/checkpoint-20")
    events("job/runs/first", rows(25, bend=21), lambda step: now - 2 * HOUR + step)
    assert outcomes(trainer_sync.push("job", tracker.to)) == ["created"]
    second = log(tracker, rows(30, first=21))
    job(rows(30), "job/checkpoint-30")
    assert outcomes(trainer_sync.push("job", tracker.to)) == ["extended"]
    [made] = [run for run in tracker.runs() if TAG in run.raw.data.tags]
    assert (made.curves, made.raw.data.tags[TAG]) == (curves_of(rows(30), "trainer"), f"{first},{second}")
    assert outcomes(trainer_sync.push("job", tracker.to)) == ["unchanged"]


def test_a_resumed_job_waits_for_its_last_fragment_to_end(tracker, wait):
    log(tracker, rows(25, bend=21))
    log(tracker, rows(30, first=21), ago=30)
    report = trainer_sync.push(job(rows(30)), tracker.to)
    assert (outcomes(report), "live_busy" in kinds(report)) == (["skipped"], True)
    wait(HOUR)
    report = trainer_sync.push("job", tracker.to)
    assert len(seen(tracker, report.runs[0].run_id).raw.data.tags[TAG].split(",")) == 2


def test_a_live_run_that_has_no_point_yet_is_waited_for(tracker, wait):
    log(tracker, [], ago=0)
    assert outcomes(trainer_sync.push(job(rows(3)), tracker.to)) == ["skipped"]
    assert outcomes(trainer_sync.verify("job", tracker.to)) == ["missing"]
    wait(HOUR)
    assert outcomes(trainer_sync.push("job", tracker.to)) == ["created"]


def test_a_watched_job_that_dies_gets_a_copy_and_polls_read_no_run_twice(tracker, wait, reads):
    other, live = log(tracker, rows(10, seed=1)), log(tracker, rows(10), ago=10)
    job(rows(10), "job/checkpoint-10")

    def training():
        for step in (15, 20):
            job(rows(step), f"job/checkpoint-{step}")
            yield
        assert (len(tracker.runs()), sorted(reads)) == (2, sorted([other, live]))
        wait(HOUR)
        yield
        assert len(tracker.runs()) == 3
        job(rows(25), "job/checkpoint-25")
        yield

    report = trainer_sync.push("job", tracker.to, watch=True, stop=Polls(training()))
    [made] = [run for run in tracker.runs() if TAG in run.raw.data.tags]
    assert (outcomes(report), reads.count(other), made.curves) == (["created"], 1, curves_of(rows(25), "trainer"))


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_the_listing_rules_other_peoples_runs_out_and_none_is_read_once_there_is_a_copy(new_tracker, kind, reads):
    tracker = new_tracker(kind)
    live = log(tracker, rows(20), ago=50 * HOUR)
    for seed in range(20):
        log(tracker, rows(1, seed=seed + 1), {"output_dir": "theirs"}, name="job")
    assert (outcomes(trainer_sync.push(job(rows(20)), tracker.to)), reads) == (["skipped"], [live])
    assert outcomes(trainer_sync.push(job(rows(25)), tracker.to)) == ["created"]
    reads.clear()
    assert (outcomes(trainer_sync.push("job", tracker.to)), reads) == (["unchanged"], [])


def test_where_too_many_runs_could_be_it_the_reading_ends_and_a_copy_is_made(tracker, reads):
    log(tracker, rows(20), ago=50 * HOUR)
    for seed in range(20):
        log(tracker, rows(1, seed=seed + 1))
    assert (outcomes(trainer_sync.push(job(rows(20)), tracker.to)), len(reads)) == (["created"], 16)


@pytest.mark.parametrize(
    ("params", "keys"),
    [
        (OWN_LOGGER, {}),
        (CALLBACK, {}),
        (OWN_LOGGER, {"eval_loss": "val_loss"}),
        (CALLBACK, {"eval_loss": "val_loss"}),
    ],
)
def test_complete_keeps_to_the_live_runs_names_and_its_steps_rise_in_time(tracker, params, keys):
    history = [*rows(40), closing(40)]
    live = log(tracker, [row for row in rows(30, first=11) if row["step"] not in (17, 18)], params, keys=keys)
    save("job", history, max_steps=40, side={"config.json": params, "test_results.json": {"test_f1": 0.5}})
    reports = [trainer_sync.push("job", tracker.to, live="complete") for _ in range(2)]
    assert list(map(outcomes, reports)) == [["extended"], ["unchanged"]]
    true = curves_of([*history, {"step": 40, "test_f1": 0.5}], "trainer")
    assert tidy(seen(tracker, live).curves) == {keys.get(key, key): points for key, points in true.items()}


def test_complete_leaves_out_a_name_that_the_store_cannot_take_before_it_writes(new_tracker):
    tracker = new_tracker("mlruns")
    live = log(tracker, rows(12))
    history = [row | {"loss/mean": 2.0 + row["step"]} if row["step"] > 12 else row for row in rows(20)]
    report = trainer_sync.push(job(history), tracker.to, live="complete")
    assert (outcomes(report), "live_clash" in kinds(report)) == (["extended"], True)
    assert tidy(seen(tracker, live).curves) == curves_of(rows(20), "trainer")


def events(folder, history, time_of):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    shutil.rmtree(folder, ignore_errors=True)
    writer = EventFileWriter(folder)
    for row in history:
        for tag, [(step, value)] in curves_of([row]).items():
            summary = {"value": [{"tag": tag, "simple_value": float(value)}]}
            writer.add_event(Event(step=step, wall_time=time_of(step), summary=summary))
    writer.close()


def test_complete_adds_no_point_that_a_resume_could_abandon(tracker):
    live = log(tracker, rows(12))
    job(rows(20), "job/checkpoint-20")
    events("job/runs/first", rows(27), lambda step: time.time() - 60 + step)
    report = trainer_sync.push("job", tracker.to, live="complete")
    assert (outcomes(report), "live_provisional" in kinds(report)) == (["extended"], True)
    assert tidy(seen(tracker, live).curves) == curves_of(rows(20), "trainer")
    assert outcomes(trainer_sync.verify("job", tracker.to)) == ["different"]


def test_points_that_complete_has_added_are_no_sign_of_a_logger(tracker):
    live, now = log(tracker, rows(12), ago=6 * HOUR), time.time()
    for last in (20, 30):
        job(rows(last), f"job/checkpoint-{last}")
        events("job/runs/first", rows(last), lambda step: now - 30 + step)
        assert outcomes(trainer_sync.push("job", tracker.to, live="complete")) == ["extended"]
    assert tidy(seen(tracker, live).curves) == curves_of(rows(30), "trainer")
    last = max(point.timestamp for point in tracker.client.get_metric_history(live, "loss"))
    assert last == pytest.approx(now * 1000, abs=1000)


SCORES = {
    "eval_results.json": {"eval_loss": 0.125},
    "test_results.json": {"test_f1 (macro)": 0.75},
    "predict_results.json": {"predict_bleu": 0.25},
}


@pytest.mark.parametrize("params", [CALLBACK, OWN_LOGGER])
def test_complete_recognises_every_kind_of_score_that_it_has_added(tracker, params):
    history = [*rows(20), closing(20)]
    live = log(tracker, history, params)
    save("job/checkpoint-10", rows(10), max_steps=40, side={"eval_results.json": {"eval_loss": 0.5}})
    save("job", history, max_steps=40, side={"config.json": params, **SCORES})
    reports = [trainer_sync.push("job", tracker.to, live="complete") for _ in range(2)]
    assert list(map(outcomes, reports)) == [["extended"], ["unchanged"]]
    assert outcomes(trainer_sync.verify("job", tracker.to, live="complete")) == ["identical"]
    added = {
        key: points for key, points in seen(tracker, live).curves.items() if key not in curves_of(history, "trainer")
    }
    assert added == {
        "final/eval_loss": [(20, "0.125")],
        "test_f1 _macro_": [(20, "0.75")],
        "predict_bleu": [(20, "0.25")],
        "checkpoint/eval/loss": [(10, "0.5")],
    }


@pytest.mark.parametrize("live", ["auto", "skip", "complete"])
@pytest.mark.parametrize(
    ("ours", "theirs", "history", "is_ours"),
    [
        ("B", "A", rows(20), False),
        (None, "A", rows(20), False),
        ("job", None, rows(20), True),
        ("B", "A", timed(rows(20), 0.5), True),
    ],
)
def test_another_run_name_rules_a_live_run_out_unless_timings_prove_it(tracker, ours, theirs, history, is_ours, live):
    run_id = log(tracker, history, CALLBACK | {"run_name": theirs})
    report = trainer_sync.push(job(history, params=CALLBACK | {"run_name": ours}), tracker.to, live=live)
    assert (report.runs[0].run_id == run_id, len(tracker.runs())) == (is_ours, 1 if is_ours else 2)


@pytest.mark.parametrize("live", ["auto", "skip", "complete"])
def test_a_live_run_that_fits_two_jobs_stands_for_neither(tracker, live):
    run_id = log(tracker, rows(20))
    for folder, score in (("a", 0.25), ("b", 0.5)):
        save(folder, rows(20), max_steps=40, side={"config.json": CALLBACK, "test_results.json": {"test_f1": score}})
    report = trainer_sync.push(["a", "b"], tracker.to, live=live)
    assert [seen(tracker, it.run_id).curves["test/f1"] for it in report.runs] == [[(20, "0.25")], [(20, "0.5")]]
    assert tidy(seen(tracker, run_id).curves) == curves_of(rows(20), "trainer")
    assert trainer_sync.verify(["a", "b"], tracker.to).ok


def test_a_live_run_stands_for_the_job_that_has_its_timings(tracker):
    log(tracker, timed(rows(20), 0.5))
    folders = [job(rows(20), "a"), job(timed(rows(20), 0.5), "b")]
    assert outcomes(trainer_sync.push(folders, tracker.to)) == ["created", "skipped"]


@pytest.mark.parametrize(("runtime", "is_ours"), [(0.5, True), (0.75, False)])
def test_what_was_evaluated_after_training_counts_although_it_is_a_run_of_its_own(tracker, runtime, is_ours):
    scores = {"test_f1": 0.25, "test_runtime": 0.5, "test_samples_per_second": 8.0}
    history = [*rows(20), closing(20)]
    log(tracker, history)
    log(tracker, [{"step": 20, **scores, "test_runtime": runtime}], {})
    save("job", history, max_steps=40, side={"config.json": CALLBACK, "test_results.json": scores})
    report = trainer_sync.push("job", tracker.to)
    assert (outcomes(report), "live_lacks_scores" in kinds(report)) == (["skipped"], not is_ours)


def test_a_copy_is_linked_to_the_training_and_to_its_later_evaluations(live):
    folder = live("multi_eval")  # the callback has dropped its nested metrics
    to = f"mlflow:sqlite:///{folder / 'mlflow.db'}"
    logged = sorted(trainer_sync.read(to), key=lambda run: run.start_ms)
    report = trainer_sync.push(folder / "output", to, project=logged[0].project)
    made = seen(Mlflow(to.removeprefix("mlflow:")), report.runs[0].run_id)
    assert (len(logged), made.raw.data.tags[TAG]) == (2, ",".join(run.id.removeprefix("mlflow:") for run in logged))
