"""Matching, retries and options, against the in-memory destination."""

import os
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import trainer_sync
from tests.support import closing, curves_in, curves_of, notes, outcomes, rows, save
from trainer_sync import UsageError
from trainer_sync.contract import Limits, PermanentError
from trainer_sync.pipeline.plan.names import plain_names
from trainer_sync.testing import MemoryTracker


class Tracker(MemoryTracker):
    def push(self, *sources, **options):
        return trainer_sync.push(sources, self.exporter, **options)

    def verify(self, *sources, **options):
        return trainer_sync.verify(sources, self.exporter, **options)

    def curves(self):
        return [curves_in(self.exporter().read(run_id)) for run_id in self.runs]

    @property
    def only(self):
        [held] = self.runs.values()
        return held


@pytest.fixture
def tracker():
    return Tracker()


def with_arguments(folder, history, **arguments):
    save(folder, history)
    Path(folder, "training_args.bin").write_bytes(pickle.dumps(arguments))
    return folder


def test_a_repeated_push_lists_once_and_a_grown_run_is_not_read_before_it_is_written(tracker):
    for at in range(20):
        save(f"tree/{at}", rows(12, bend=at + 2))
    tracker.push("tree")
    del tracker.calls[:]
    assert set(outcomes(tracker.push("tree"))) == {"unchanged"}
    assert tracker.calls == ["find"]
    tracker.push(save("one", rows(3, seed=1)))
    del tracker.calls[:]
    tracker.push(save("one", rows(4, seed=1)))
    assert tracker.calls[:3] == ["find", "update", "append"]


@pytest.mark.parametrize(("held", "outcome"), [(3, "created"), (12, "extended")])
def test_a_moved_run_without_arguments_is_recognised_by_ten_records(tracker, held, outcome):
    tracker.push(save("here", rows(held)))
    assert outcomes(tracker.push(save("there", rows(20)))) == [outcome]


@pytest.mark.parametrize(
    ("length", "changes", "outcome"),
    [
        (3, {"logging_dir": "runs/later"}, "extended"),
        (3, {"output_dir": "elsewhere"}, "created"),
        (12, {"output_dir": "elsewhere"}, "created"),
        (12, {"save_steps": 7}, "extended"),
        (12, {"seed": 2}, "created"),
    ],
)
def test_arguments_settle_whether_a_run_from_elsewhere_is_the_same(tracker, length, changes, outcome):
    arguments = {"seed": 1, "output_dir": "out", "logging_dir": "runs/now"}
    tracker.push(with_arguments("here", rows(length), **arguments))
    assert outcomes(tracker.push(with_arguments("there", rows(20), **arguments | changes))) == [outcome]


def test_the_same_history_under_two_paths_is_one_run(tracker):
    report = tracker.push(save("a", rows(3)), save("b", rows(3)))
    assert outcomes(report) == ["created", "unchanged"]
    assert "the same history as a" in notes(report)


def test_a_held_run_goes_to_its_own_folder_even_if_a_lookalike_comes_first(tracker):
    tracker.push(save("tree/b", rows(20)))
    save("tree/a", rows(15))
    assert outcomes(tracker.push("tree")) == ["created", "unchanged"]
    assert outcomes(tracker.push("tree")) == ["unchanged", "unchanged"]
    assert tracker.curves() == [curves_of(rows(20)), curves_of(rows(15))]


def test_a_run_moved_aside_is_found_although_its_folder_has_a_new_run(tracker):
    tracker.push(save("tree/output", rows(12)))
    save("tree/archive", rows(15))
    save("tree/output", rows(3, seed=1))
    assert outcomes(tracker.push("tree")) == ["extended", "created"]


def test_a_run_pushed_before_its_first_record_is_the_one_that_grows(tracker):
    assert outcomes(tracker.push(save("out", []))) == ["created"]
    assert outcomes(tracker.push(save("out", rows(3)))) == ["extended"]
    assert outcomes(tracker.push("out")) == ["unchanged"]
    assert tracker.curves() == [curves_of(rows(3))]


def test_a_state_with_nothing_in_it_is_skipped(tracker):
    Path("empty.json").write_text('{"log_history": []}')
    assert outcomes(tracker.push("empty.json")) == ["skipped"]


def test_a_changed_ending_extends_and_a_lost_one_is_tolerated(tracker):
    tracker.push(save("out", [*rows(5), closing(5)]))
    assert outcomes(tracker.push(save("out", [*rows(5), closing(5, runtime=60)]))) == ["extended"]
    assert outcomes(tracker.push(save("out", rows(5)))) == ["unchanged"]
    assert tracker.curves()[0]["train/train_runtime"] == [(5, "50.0"), (5, "60.0")]
    assert tracker.only.run.status == "finished"


def test_a_score_that_later_appears_as_a_row_is_not_doubled(tracker):
    save("out", [*rows(5), closing(5)], side={"test_results.json": {"test_f1": 0.5}})
    tracker.push("out")
    save("out", [*rows(5), closing(5), {"step": 5, "epoch": 0.5, "test_f1": 0.5}])
    assert outcomes(tracker.push("out")) == ["unchanged"]
    assert tracker.curves()[0]["test/f1"] == [(5, "0.5")]


def test_an_ending_that_training_has_passed_is_not_sent_out_of_order(tracker):
    tracker.push(save("out/checkpoint-15", rows(15)))
    report = tracker.push(save("out", [*rows(10), closing(10)]) / "trainer_state.json")
    assert outcomes(report) == ["unchanged"]
    assert "3 points of final results left out" in notes(report)


def test_a_tag_has_the_new_value_of_a_param_that_the_tracker_cannot_change(tracker):
    tracker.push(save("out", rows(5), max_steps=5))
    report = tracker.push(save("out", rows(8), max_steps=50))
    assert "params_tagged" in [note.kind for note in report.runs[0].note_details]
    assert tracker.only.run.tags["trainer-sync.param.max_steps"] == "50"
    assert (tracker.only.run.params["max_steps"], tracker.only.run.status) == (5, "incomplete")
    assert outcomes(tracker.verify("out")) == ["identical"]


def test_times_rise_by_a_millisecond_across_extensions(tracker):
    tracker.push(save("out", rows(5)))
    os.utime(save("out", rows(10)) / "trainer_state.json", (1e9, 1e9))
    tracker.push("out")
    times = [record.time_ms for record in tracker.only.records]
    assert times == sorted(set(times))


def test_a_name_stays_with_its_curve_when_a_rival_appears_later(tracker):
    def strict():
        exporter = tracker.exporter()
        exporter.limits = replace(exporter.limits, refused_characters="@")
        return exporter

    history = [{"step": 1, "pass@1": 1}, {"step": 2, "pass@1": 2, "pass_1": 9}]
    for length in (1, 2):
        trainer_sync.push(save("out", history[:length]), strict)
    first, second = tracker.curves()[0].items()
    assert (first, second[1]) == (("train/pass_1", [(1, "1.0"), (2, "2.0")]), [(2, "9.0")])
    assert outcomes(trainer_sync.verify("out", strict)) == ["identical"]


def test_names_that_are_files_stay_apart_where_case_does_not_count():
    stored = plain_names(
        ["Loss", "loss", "LOSS/mean", "a/b", "A"],
        Limits(names_are_files=True, case_sensitive=False, max_name_length=250),
    )
    paths = [name.lower() for name in stored.values()]
    assert len(set(paths)) == 5
    assert not [(one, other) for one in paths for other in paths if other.startswith(f"{one}/")]


def test_include_exclude_and_rename_choose_curves_and_keep_the_epoch(tracker):
    options = {"include": ["*loss"], "exclude": ["train/*"], "rename": {"eval/*": "val/*"}}
    tracker.push(save("out", rows(5)), **options)
    assert outcomes(tracker.push(save("out", rows(10)), **options)) == ["extended"]
    whole = curves_of(rows(10))
    assert tracker.curves() == [{"train/epoch": whole["train/epoch"], "val/loss": whole["eval/loss"]}]


def test_a_rename_that_merges_two_metrics_is_a_usage_error(tracker):
    with pytest.raises(UsageError, match="would merge train/loss and eval/loss"):
        tracker.push(save("out", rows(5)), rename={"eval/loss": "train/loss"})
    assert not tracker.runs


def test_a_name_template_takes_params_and_cannot_reach_into_objects(tracker):
    save("out", rows(1), side={"config.json": {"rate": 0.00005}})
    tracker.push("out", name="{name}-{params[rate]:.0e}", tags={"team": "a"}, project="p")
    assert (tracker.only.run.name, tracker.only.run.tags["team"], tracker.only.run.project) == ("out-5e-05", "a", "p")
    with pytest.raises(UsageError, match="has no field"):
        tracker.push("out", name="{name.__class__}")
    assert "which out lacks" in tracker.push("out", name="{params[nope]}").runs[0].error


def test_a_new_tag_is_applied_once_to_an_unchanged_run(tracker):
    tracker.push(save("out", rows(2)))
    assert outcomes(tracker.push("out", tags={"team": "a"})) == ["unchanged"]
    assert tracker.only.run.tags["team"] == "a"
    del tracker.calls[:]
    tracker.push("out", tags={"team": "a"})
    assert tracker.calls == ["find"]
    assert outcomes(tracker.push("out")) == ["unchanged"]
    assert tracker.only.run.tags["team"] == "a"


def test_a_dry_run_predicts_the_push_and_writes_nothing(tracker):
    tracker.push(save("tree/grown", rows(3)))
    save("tree/grown", rows(6))
    save("tree/mixed/checkpoint-9", rows(9, seed=1))
    save("tree/mixed", rows(7, seed=1, bend=4))
    shutil.copytree("tree/grown", "tree/twin")
    del tracker.calls[:]
    predicted = tracker.push("tree", dry_run=True)
    assert set(tracker.calls) <= {"find", "read"}
    assert outcomes(predicted) == ["extended", "created", "forked", "unchanged"]
    assert [(e.outcome, e.sent) for e in predicted.runs] == [(e.outcome, e.sent) for e in tracker.push("tree").runs]


@pytest.mark.parametrize("applied", [False, True])
@pytest.mark.parametrize("call", range(5))
def test_a_temporary_fault_at_any_call_is_ridden_out(tracker, call, applied):
    tracker.fail(after=call, applied=applied)
    [entry] = tracker.push(save("out", rows(5))).runs
    assert (entry.outcome, entry.sent, entry.error) == ("created", entry.points, None)
    assert tracker.curves() == [curves_of(rows(5))]


def test_a_permanent_fault_fails_its_run_at_once_and_the_others_go_through(tracker):
    tracker.fail(after=2, error=PermanentError("Refused."))
    report = tracker.push(save("a", rows(2)), save("b", rows(2, seed=1)))
    assert [(entry.outcome, entry.error) for entry in report.runs] == [("failed", "Refused."), ("created", None)]
    assert tracker.calls.count("append") == 2
    assert not report.ok


def test_retries_are_bounded_and_a_dead_destination_is_not_retried_for_every_run(tracker):
    for call in range(1, 1000):
        tracker.fail(after=call)
    report = tracker.push(*(save(f"run{at}", rows(1, seed=at)) for at in range(10)))
    assert [entry.outcome for entry in report.runs] == ["failed"] * 10
    assert len(tracker.calls) == 1 + 6 + 9


def test_twins_from_two_machines_are_reported(tracker):
    other = Tracker()
    for each in (tracker, other):
        each.push(save("out", rows(3)))
    tracker.runs |= other.runs
    assert "has this run twice" in notes(tracker.push("out"))


def test_a_run_of_a_newer_format_is_not_written_to(tracker):
    tracker.push(save("out", rows(3)))
    tracker.only.run.manifest = tracker.only.run.manifest.model_copy(update={"version": 4})
    assert "newer trainer-sync" in tracker.push(save("out", rows(4))).runs[0].error


def change(records, at, **values):
    records[at] = records[at]._replace(values=records[at].values | {f"train/{k}": v for k, v in values.items()})


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (
            lambda held: change(held.records, 6, loss=0.125 + 1e-9),
            "train/loss: 1 different point, at step 6 (0.125000001",
        ),
        (lambda held: held.records.pop(2), "train/loss: 1 missing point, at step 3"),
        (lambda held: held.records.append(held.records[2]), "train/loss: 1 doubled point, at step 3"),
        (lambda held: held.records.append(held.records[-3]), "eval/loss: 1 doubled point, at step 10"),
        (lambda held: held.records.append(held.records[-2]), "train/train_loss: 1 doubled point, at step 10"),
        (lambda held: held.records.pop(-2), "train/train_loss: 1 missing point, at step 10"),
        (lambda held: held.records.pop(), "scores: 1 missing: test/f1"),
        (lambda held: held.run.params.clear(), "params: 1 missing: max_steps"),
        (lambda held: held.run.params.update(max_steps=1), "params: 1 different: max_steps"),
    ],
)
def test_verify_names_the_metric_and_step_of_each_fault(tracker, damage, said):
    save("out", [*rows(10), closing(10)], side={"test_results.json": {"test_f1": 0.5}})
    assert outcomes(tracker.verify("out")) == ["missing"]
    tracker.push("out")
    assert outcomes(tracker.verify("out")) == ["identical"]
    damage(tracker.only)
    report = tracker.verify("out")
    assert outcomes(report) == ["different"]
    assert said in notes(report)


def test_several_workers_give_the_same_report_as_one(tracker):
    for at in range(8):
        save(f"tree/{at}", rows(4, seed=at % 6))
    Path("tree/3/trainer_state.json").write_text("{")
    reports = [Tracker().push("tree", jobs=jobs).runs for jobs in (1, 2)]
    first, second = ([(e.name, e.outcome, e.sent, e.error) for e in runs] for runs in reports)
    assert first == second
    assert [outcome for _, outcome, *_ in first].count("unchanged") == 2


def test_a_small_push_starts_no_pool(tracker, monkeypatch):
    monkeypatch.setattr("trainer_sync.drivers.batch.load_in_pool", lambda *_: pytest.fail("a pool was started"))
    assert len(outcomes(tracker.push(*(save(f"run{at}", rows(1, seed=at)) for at in range(5)), jobs=None))) == 5


def test_the_notes_say_when_a_run_came_from_elsewhere_or_keeps_an_old_ending(tracker):
    tracker.push(save("here", rows(12)))
    said = notes(tracker.push(save("there", [*rows(15), closing(15)], side={"test_results.json": {"test_f1": 0.5}})))
    assert "recognised by its content as the run here" in said
    assert "earlier final results" not in notes(tracker.verify("there"))
    tracker.push(save("there", rows(20), side={"test_results.json": {}}))
    assert "also keeps 4 points that the source does not have" in notes(tracker.verify("there"))
    assert "other runs from the same folder are left as they are: here" in notes(
        tracker.push(save("there", rows(2, seed=1)))
    )


def test_a_trainer_key_in_include_is_refused_before_a_useless_run_is_made(tracker):
    with pytest.raises(UsageError, match="Did you mean train/loss"):
        tracker.push(save("out", rows(2)), include="loss")
    assert not tracker.runs


def test_bad_usage_that_shows_only_after_a_write_fails_its_run_and_keeps_the_report(tracker):
    report = tracker.push(save("a", rows(2)), save("b", rows(5, seed=1)), rename={"eval/loss": "train/loss"})
    assert [entry.outcome for entry in report.runs] == ["created", "failed"]
