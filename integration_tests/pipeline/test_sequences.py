"""The life of a run folder, pushed at each turn, in every destination."""

import json
import shutil
import subprocess
from pathlib import Path

import trainer_sync
from integration_tests.trackers import Mlflow, Wandb, WandbOffline
from tests.support import COMMAND, closing, curves_of, log_history, outcomes, rows, save


def pushed(source, tracker, **options):
    return outcomes(trainer_sync.push(source, tracker.to, **options))


def histories(tracker):
    return sorted(sorted(run.curves.items()) for run in tracker.runs())


def expected(*logs):
    return sorted(sorted(curves_of(log).items()) for log in logs)


def test_one_run_from_its_first_checkpoint_to_a_second_ending_stays_one_run(tracker):
    for step in (10, 20):
        save(f"out/checkpoint-{step}", rows(step), max_steps=20)
    assert pushed("out/checkpoint-10", tracker) == ["created"]
    finished = [*rows(20), closing(20), {"step": 20, "epoch": 2.0, "eval_loss": 2 / 22}]
    assert pushed(save("out", finished, max_steps=20), tracker) == ["extended"]
    assert pushed("out/checkpoint-10", tracker) == ["unchanged"]
    assert pushed(Path("out").rename("moved"), tracker) == ["unchanged"]

    Path("moved/test_results.json").write_text('{"test_f1": 0.75}')
    [entry] = trainer_sync.push("moved", tracker.to).runs
    assert (entry.outcome, entry.sent) == ("extended", 1)

    assert pushed(save("moved", [*rows(30), closing(30)], max_steps=30), tracker) == ["extended"]
    assert pushed("moved", tracker) == ["unchanged"]
    assert outcomes(trainer_sync.verify("moved", tracker.to)) == ["identical"]
    [run] = tracker.runs()
    if isinstance(tracker, Wandb | WandbOffline):
        assert (run.raw["summary"]["test/f1"], run.raw["summary"]["train_loss"]) == (0.75, 1 / 30)
        assert run.raw["tags"] == ["trainer.progress=30/30"]
    else:
        assert run.curves.pop("test/f1") == [(20, "0.75")]
    assert run.curves == curves_of([*finished, *rows(30, first=21), closing(30)])
    # A server cannot change a param, so a tag has the new value.
    tagged = run.raw.data.tags.get("trainer-sync.param.max_steps") if isinstance(tracker, Mlflow) else None
    assert float(tagged or run.params["max_steps"]) == 30


def test_a_resume_from_an_earlier_checkpoint_forks_and_leaves_the_old_run(tracker, live):
    folder = live("resumed")
    crashed, final = log_history(folder / "output_at_crash/checkpoint-20"), log_history(folder / "output")
    assert pushed(shutil.copytree(folder / "output_at_crash", "out"), tracker, recover=False) == ["created"]
    shutil.rmtree("out")
    report = trainer_sync.push(shutil.copytree(folder / "output", "out"), tracker.to)
    assert outcomes(report) == ["forked"]
    assert [note.facts["step"] for note in report.runs[0].note_details if note.kind == "forked"] == [12]
    assert pushed("out", tracker) == ["unchanged"]
    assert histories(tracker) == expected(crashed, final)


def test_a_folder_with_a_stale_checkpoint_gives_both_histories_once(tracker, live):
    folder = live("resumed_stale") / "output"
    assert pushed(folder / "checkpoint-10", tracker, recover=False) == ["created"]
    # The job was resumed with another seed, so the first checkpoint's run goes on as the abandoned attempt.
    assert pushed(folder, tracker, recover=False) == ["forked", "extended"]
    assert pushed(folder, tracker, recover=False) == ["unchanged", "unchanged"]
    assert histories(tracker) == expected(log_history(folder / "checkpoint-20"), log_history(folder / "checkpoint-30"))


def test_a_reused_folder_and_a_shared_first_row_make_other_runs(tracker):
    assert pushed(save("output", rows(6)), tracker) == ["created"]
    assert pushed(save("output", rows(4, seed=1)), tracker) == ["created"]
    assert pushed(save("other/output", rows(6, bend=2)), tracker) == ["created"]
    assert histories(tracker) == expected(rows(6), rows(4, seed=1), rows(6, bend=2))


def test_a_run_deleted_in_the_tracker_is_made_again(tracker):
    pushed(save("out", rows(3)), tracker)
    tracker.delete(tracker.runs()[0])
    assert pushed("out", tracker) == ["created"]
    assert histories(tracker) == expected(rows(3))


def test_other_key_options_are_refused_until_new_is_given(tracker):
    pushed(save("out", rows(3)), tracker, exclude="*rate")
    [entry] = trainer_sync.push("out", tracker.to, keys="trainer").runs
    assert "pushed with --keys namespaced --exclude '*rate'" in entry.error
    assert "--new" in entry.error
    assert [pushed("out", tracker, keys="trainer", new=True) for _ in range(2)] == [["created"], ["unchanged"]]
    assert sorted(sorted(run.curves) for run in tracker.runs()) == [
        ["epoch", "learning_rate", "loss"],
        ["train/epoch", "train/loss"],
    ]


def test_two_pushes_at_once_make_each_run_once(tracker):
    logs = [rows(40, seed=at) for at in range(3)]
    folders = [save(f"tree/{at}", log) for at, log in enumerate(logs)]
    pushes = [
        subprocess.Popen([*COMMAND, "push", *order, "--to", tracker.to, "--json"], stdout=subprocess.PIPE)
        for order in (folders, folders[::-1])
    ]
    reported = [run["outcome"] for push in pushes for run in json.loads(push.communicate()[0])["runs"]]
    assert sorted(reported) == ["created"] * 3 + ["unchanged"] * 3
    assert histories(tracker) == expected(*logs)
