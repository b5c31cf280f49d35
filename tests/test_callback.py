"""The callback's threads, driven by hand. A real Trainer drives it in the heavy tests."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from itertools import pairwise
from types import SimpleNamespace

import pytest

import trainer_sync
from integration_tests.servers import eventually
from tests.attempts import abandoned_in
from tests.support import ROOT, closing, curves_in, curves_of, outcomes, rows, save
from trainer_sync.backends.trainer.live import LiveSource
from trainer_sync.contract import PermanentError, Scope
from trainer_sync.testing import MemoryTracker

ARGS = SimpleNamespace(output_dir="out", to_dict=lambda: {"seed": 1, "hub_token": "sesame"})


def train(callback, before, new, main=True):
    state = SimpleNamespace(log_history=list(before), max_steps=100, global_step=0, is_world_process_zero=main)
    callback.on_train_begin(ARGS, state, None)
    for row in new:
        state.log_history.append(row)
        state.global_step = row["step"]
        callback.on_log(ARGS, state, None, logs=row)
        yield
    callback.on_train_end(ARGS, state, None)


def test_a_slow_tracker_never_holds_up_logging_and_gets_everything_in_the_end():
    tracker, release, threads = MemoryTracker(), threading.Event(), set()

    def slow():
        exporter = tracker.exporter()
        find = exporter.find

        def waiting(project):
            threads.add(threading.current_thread())
            assert release.wait(30)
            return find(project)

        exporter.find = waiting
        return exporter

    history = [*rows(12), closing(12)]
    callback = trainer_sync.SyncCallback(to=slow, interval=0.01)
    for logged, _ in enumerate(train(callback, history[:4], history[4:]), 5):
        if logged == len(history):
            assert not tracker.runs
            release.set()
    assert threading.current_thread() not in threads
    [(run_id, held)] = tracker.runs.items()
    assert curves_in(tracker.exporter().read(run_id)) == curves_of(history)
    assert (held.run.status, held.run.params["hub_token"]) == ("finished", "<HUB_TOKEN>")
    assert outcomes(trainer_sync.push(save("out", history), tracker.exporter)) == ["unchanged"]


def test_a_failing_tracker_is_reported_once_and_never_raises(caplog):
    tracker = MemoryTracker()
    for call in range(100):
        tracker.fail(after=call, error=PermanentError("No."))
    callback = trainer_sync.SyncCallback(to=tracker.exporter, interval=0.01)
    assert len(list(train(callback, [], rows(5)))) == 6
    assert [record.getMessage()[:17] for record in caplog.records] == ["trainer-sync: No."]
    assert not callback.report.ok


def test_only_the_main_process_pushes():
    tracker = MemoryTracker()
    list(train(trainer_sync.SyncCallback(to=tracker.exporter), [], rows(3), main=False))
    assert tracker.calls == []


def test_a_mistyped_destination_fails_before_training():
    with pytest.raises(trainer_sync.UsageError, match="Unknown destination"):
        trainer_sync.SyncCallback(to="mlfow")


def test_the_runs_url_is_printed_once(capsys):
    tracker = MemoryTracker()

    def with_urls():
        exporter = tracker.exporter()
        exporter.url = lambda project, run_id: f"https://tracker.example/{run_id}"
        return exporter

    callback = trainer_sync.SyncCallback(to=with_urls, interval=0.01)
    list(train(callback, [], rows(3)))
    list(train(callback, rows(3), rows(6, first=4)))
    [run_id] = tracker.runs
    assert capsys.readouterr().err == f"\ntrainer-sync: view this run at https://tracker.example/{run_id}\n"


class Trainer:
    """Calls the hooks as the real one does, from methods of the same names."""

    train_dataset = ("an example",)

    def __init__(self, to, output_dir="out", callback=None):
        self.args = SimpleNamespace(output_dir=output_dir, to_dict=lambda: {"output_dir": output_dir})
        self.callback = callback or trainer_sync.SyncCallback(to=to, interval=0)
        self._begin_state([], 0)

    def _begin_state(self, history, max_steps):
        step = history[-1]["step"] if history else 0
        self.state = SimpleNamespace(
            log_history=list(history), max_steps=max_steps, global_step=step, is_world_process_zero=True
        )

    def call(self, hook, **more):
        getattr(self.callback, hook)(self.args, self.state, None, **more)

    def log(self, row, between=lambda state: None):
        self.state.global_step = row["step"]
        self.state.log_history.append(dict(row))
        between(self.state)
        self.call("on_log", logs={key: value for key, value in row.items() if key != "step"})

    def train(self, new, *, resumed=(), error=None, between=lambda state: None, saves=()):
        self._begin_state(resumed, 20)
        self.call("on_train_begin")
        for row, following in pairwise([*new, {}]):
            self.log(row, between)
            if row["step"] in saves and following.get("step") != row["step"]:
                self.call("on_save")
        if error:
            raise error
        self.call("on_train_end")

    def crash(self, new, **more):
        """The script catches the error, and lives on."""
        with pytest.raises(MemoryError):
            self.train(new, error=MemoryError(), **more)
        eventually(lambda: not self.callback._training)
        with self.callback._lock:  # the last push has ended
            pass


def only_run(to="parquet:archive"):
    [run] = trainer_sync.read(to)
    return run


def _keep_two(state):
    del state.log_history[:-2]


def _copy(state):
    state.log_history = copy.deepcopy(state.log_history[-3:])


def _drop_evaluations(state):
    state.log_history = [row for row in state.log_history if "eval_loss" not in row]


@pytest.mark.parametrize("meddle", [_keep_two, _copy, _drop_evaluations, lambda state: state.log_history.clear()])
def test_every_row_arrives_once_whatever_the_script_does_to_log_history(meddle):
    history = [*rows(20), closing(20)]
    Trainer("parquet:archive").train(history[6:], resumed=history[:6], between=meddle)
    assert curves_in(only_run()) == curves_of(history)


def test_a_row_that_the_script_appends_itself_arrives_with_an_estimated_time():
    def append(state):
        if state.global_step == 3:
            state.log_history.insert(-1, {"step": 2, "reward": 0.5})

    Trainer("parquet:archive").train(rows(4), between=append)
    assert curves_in(only_run()) == curves_of([*rows(4), {"step": 2, "reward": 0.5}])
    assert only_run().tags["trainer-sync.times"] == "mixed"


@pytest.mark.parametrize(("inherited", "basis"), [(0, "logged"), (6, "mixed")])
def test_times_are_called_logged_only_if_no_row_was_inherited(inherited, basis):
    Trainer("parquet:archive").train(rows(12)[inherited:], resumed=rows(12)[:inherited])
    assert only_run().tags["trainer-sync.times"] == basis


def test_the_run_ends_when_training_raises_and_the_script_lives_on():
    Trainer("parquet:archive").crash(rows(7))
    assert (only_run().status, curves_in(only_run())) == ("incomplete", curves_of(rows(7)))


def test_a_resume_takes_back_what_came_after_the_last_save_and_nothing_before():
    Trainer("parquet:archive").crash(rows(14), saves=[5, 10])
    second = Trainer("parquet:archive")
    second.crash(rows(17, first=11, bend=11), resumed=rows(10))
    assert curves_in(only_run()) == curves_of(rows(17, bend=11))
    kept = abandoned_in("parquet:archive", second.callback.report.runs[0])
    assert kept["train/loss"] == [(row["step"], row["loss"]) for row in rows(14, first=11)]

    Trainer("parquet:archive").crash(rows(8, first=6, bend=6), resumed=rows(5))
    assert len(list(trainer_sync.read("parquet:archive"))) == 2


def test_the_source_says_how_far_a_checkpoint_vouches_and_changes_with_a_save():
    source, state = LiveSource("out"), SimpleNamespace(log_history=rows(4), global_step=4, max_steps=20)
    source.observe(state, logs=state.log_history[-1])
    [before] = source.discover(Scope())
    source.observe(state, is_saved=True)
    [after] = source.discover(Scope())
    [unsaved], [saved], tail = source.read(before), source.read(after), source.tail(after, before, 4)
    assert (unsaved.saved_step, saved.saved_step, tail.saved_step) == (None, 4, 4)
    assert before.version != after.version
    assert saved.written_ms == tail.written_ms == pytest.approx(saved.end_ms, abs=1000)


BASELINE = {"step": 0, "epoch": 0, "eval_loss": 9.0, "eval_runtime": 0.25}


def test_an_evaluation_before_training_is_the_runs_first_point():
    trainer = Trainer("parquet:archive")
    trainer.log(BASELINE)
    trainer.crash([])  # out of memory, and tried again
    trainer.train([*rows(20), closing(20)])
    assert curves_in(only_run()) == curves_of([BASELINE, *rows(20), closing(20)])


def test_a_trainer_that_cannot_train_has_its_evaluation_pushed_at_once():
    trainer = Trainer("parquet:archive")
    trainer.train_dataset = None
    trainer.log(BASELINE)
    assert curves_in(only_run()) == curves_of([BASELINE])


def test_an_evaluation_that_no_training_follows_is_pushed_at_exit():
    script = "from tests.test_callback import *; Trainer('parquet:archive').log(BASELINE)"
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    hidden = f"import sys; sys.modules['transformers'] = None; {script}"  # it is slow to import
    subprocess.run([sys.executable, "-c", hidden], env=os.environ | {"PYTHONPATH": path}, check=True)
    assert curves_in(only_run()) == curves_of([BASELINE])


def test_trainers_that_share_a_callback_keep_their_own_baselines():
    first = Trainer("parquet:archive", "a")
    first.train(rows(5))
    second = Trainer(None, "b", first.callback)
    second.log(BASELINE)
    second.train(rows(5, seed=1))
    seen = {run.name: curves_in(run) for run in trainer_sync.read("parquet:archive")}
    assert seen == {"a": curves_of(rows(5)), "b": curves_of([BASELINE, *rows(5, seed=1)])}


def test_a_callback_that_has_been_used_can_be_pickled_and_used_again():
    first = Trainer("parquet:archive")
    first.train(rows(5))
    Trainer(None, callback=pickle.loads(pickle.dumps(first.callback))).train(rows(9, first=6), resumed=rows(5))
    assert curves_in(only_run()) == curves_of(rows(9))


@pytest.mark.parametrize("bend", [None, 11, 13], ids=["exact", "drifts at once", "drifts later"])
def test_a_resume_into_a_new_folder_is_the_same_run_at_every_push(bend):
    def timed(history):
        return [row | {"eval_runtime": 0.5} if "eval_loss" in row else row for row in history]

    def pushed(trainer):
        def wait(_):
            assert trainer.callback._follower.ask(wait=60)
            assert "forked" not in outcomes(trainer.callback.report)

        return wait

    first, second = Trainer("parquet:archive", "a"), Trainer("parquet:archive", "b")
    first.log(BASELINE)
    first.crash(timed(rows(14)), saves=[10], between=pushed(first))
    history = timed(rows(16, bend=bend))
    second.train(history[12:], resumed=history[:12], between=pushed(second))
    assert curves_in(only_run()) == curves_of([BASELINE, *history])
