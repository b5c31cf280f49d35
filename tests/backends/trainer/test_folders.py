"""Finding runs in trees, and what lies beside their states."""

import json
import os
import pickle
import shutil
import sqlite3
from contextlib import closing as closed
from datetime import UTC, datetime
from pathlib import Path

import pytest

import trainer_sync
from tests.support import closing, curves_in, curves_of, log_history, notes, outcomes, rows, save
from trainer_sync.testing import MemoryTracker


def names(*sources, **options):
    return [run.name for run in trainer_sync.read(sources, **options)]


def wallclock(folder, event):
    lines = map(json.loads, (folder / "wallclock.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == event]


def restore_file_times(folder):
    for line in wallclock(folder, "save"):
        if (state := folder / f"output/checkpoint-{line['step']}/trainer_state.json").exists():
            os.utime(state, (line["time"], line["time"]))
    if (root := folder / "output/trainer_state.json").exists():
        os.utime(root, (wallclock(folder, "log")[-1]["time"],) * 2)


def test_checkpoints_fold_into_one_run_with_or_without_a_root_state():
    for step in (5, 10, 20):
        save(f"out/checkpoint-{step}", rows(step))
    save("out/last-checkpoint", rows(22))
    save("out/tmp-checkpoint-30", rows(30))
    [run] = trainer_sync.read("out")
    assert (run.name, curves_in(run)) == ("out", curves_of(rows(22)))
    save("out", [*rows(25), closing(25)])
    [run] = trainer_sync.read("out")
    assert (run.status, curves_in(run)) == ("finished", curves_of([*rows(25), closing(25)]))


def test_a_finished_run_that_trains_on_keeps_its_old_ending_in_place():
    save("out", [*rows(10), closing(10)], side={"test_results.json": {"test_f1": 1}})
    save("out/checkpoint-15", rows(15))
    [run] = trainer_sync.read("out")
    assert curves_in(run) == curves_of([*rows(10), closing(10), *rows(15, first=11)])
    assert (run.status, run.scores) == ("incomplete", {})


@pytest.mark.parametrize("evidence", ["file times", "event files"])
def test_the_history_written_last_gets_the_plain_name_though_its_checkpoint_is_lower(live, evidence):
    folder = live("resumed_stale")
    if evidence == "file times":
        restore_file_times(folder)
        shutil.rmtree(folder / "output/runs")
    else:
        os.utime(folder / "output/checkpoint-30/trainer_state.json")
    assert [(run.name, curves_in(run)) for run in trainer_sync.read(folder / "output", recover=False)] == [
        ("resumed_stale", curves_of(log_history(folder / "output/checkpoint-20"))),
        ("resumed_stale@checkpoint-30", curves_of(log_history(folder / "output/checkpoint-30"))),
    ]


def test_the_old_bare_list_is_read():
    Path("old/checkpoint-5").mkdir(parents=True)
    Path("old/checkpoint-5/log_history.json").write_text(json.dumps(rows(5)))
    [run] = trainer_sync.read("old")
    assert curves_in(run) == curves_of(rows(5))


def test_three_hundred_folders_called_output_get_distinct_names_however_they_are_given():
    folders = [save(f"sweep/lr{at}/output", rows(1, seed=at)) for at in range(300)]
    wanted = {f"lr{at}/output" for at in range(300)}
    assert set(names("sweep")) == set(names(*folders)) == wanted
    assert names("sweep", match="lr29?/*") == [f"lr{at}/output" for at in range(290, 300)]


def test_links_loops_and_overlapping_sources_give_each_run_once():
    save("tree/run", rows(2))
    Path("tree/a-latest").symlink_to("run")
    Path("tree/run/loop").symlink_to("..")
    Path("tree/self").symlink_to("self")
    assert names("tree") == names("tree", "tree/run") == ["run"]


def test_an_unreadable_folder_is_noted_and_weights_are_never_opened(monkeypatch):
    save("tree/run", rows(2))
    os.mkfifo("tree/run/model.safetensors")  # opening it would hang
    Path("tree/locked").mkdir()
    scandir = os.scandir

    def refusing(path):  # file modes do not stop root
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    report = trainer_sync.push("tree", "tensorboard", files=True)
    assert outcomes(report) == ["created"]
    assert "locked was not searched: Permission denied" in notes(report)


def test_a_cut_off_root_state_falls_back_to_the_newest_whole_checkpoint():
    for step in (5, 10):
        save(f"out/checkpoint-{step}", rows(step))
    Path("out/trainer_state.json").write_text('{"log_history": [{"st')
    [run] = trainer_sync.read("out")
    assert curves_in(run) == curves_of(rows(10))
    assert run.notes[0].startswith("checkpoint-10 is used, and this state is left out: out/trainer_state.json is cut")


@pytest.mark.parametrize("name", ["config.json", "training_args.bin", "all_results.json", "events.out.tfevents.1"])
def test_a_damaged_side_file_costs_only_its_own_content(name):
    save("out", rows(3), side={"adapter_config.json": {"r": 8}, "test_results.json": {"test_f1": 0.5}})
    Path("out", name).write_bytes(b"\x80\x02not what it should be")
    [run] = trainer_sync.read("out")
    assert (curves_in(run), run.scores) == (curves_of(rows(3)), {"test/f1": 0.5})
    assert run.params["peft_config"] == {"default": {"r": 8}}
    assert any(name in note for note in run.notes)


@pytest.mark.parametrize(("name", "limit"), [("config.json", 64), ("all_results.json", 64), ("training_args.bin", 4)])
def test_a_side_file_is_read_up_to_its_limit_and_left_out_past_it(name, limit):
    content = pickle.dumps({"test_f1": 0.5}) if name.endswith(".bin") else b'{"test_f1": 0.5}'
    for extra in (0, 1):
        (save("out", rows(3)) / name).write_bytes(content.ljust(limit * 2**20 + extra))
        [run] = trainer_sync.read("out")
        assert (0.5 in (run.params | run.scores).values(), curves_in(run)) == (not extra, curves_of(rows(3)))
        assert any(f"the limit is {limit} MiB" in note for note in run.notes) == bool(extra)


def test_a_link_that_leads_nowhere_is_named_wherever_a_runs_file_was_expected():
    save("tree/a", rows(1))
    for link in ("tree/a/config.json", "tree/b/trainer_state.json", "logs/events.out.tfevents.1", "logs/run-a.wandb"):
        Path(link).parent.mkdir(exist_ok=True)
        Path(link).symlink_to("blob")
    whole, lost = trainer_sync.push("tree", "tensorboard").runs
    assert any("config.json is a link that leads nowhere" in note for note in whole.notes)
    assert "trainer_state.json is a link that leads nowhere" in lost.error
    for source in ("tensorboard:logs", "wandb-offline:logs"):
        with pytest.raises(trainer_sync.TrainerSyncError, match="a link that leads nowhere"):
            trainer_sync.read(source)


def test_what_a_listing_has_to_say_reaches_a_run_that_is_chosen():
    save("tree/a", rows(1))
    save("tree/b", rows(1, seed=1))
    Path("tree/mlflow.db").write_bytes(b"SQLite format 3\0, and no more")
    [run] = trainer_sync.read("tree", match="b")
    assert "store_unreadable" in [note.kind for note in run.notes]


def test_results_become_final_scores_and_leave_the_curves_as_logged():
    history = [*rows(5), {"step": 5, "eval_runtime": 2.0, "eval_acc": 0.5}, closing(5)]
    evaluated = {"epoch": 0.5, "eval_loss": 0.1, "eval_acc": 0.5, "eval_runtime": 3.0, "perplexity": 7.0}
    side = {"eval_results.json": evaluated, "all_results.json": evaluated | {"test_loss": 0.2, "predict_f1": 0.3}}
    [run] = trainer_sync.read(save("out", history, side=side))
    assert run.scores == {"final/eval/loss": 0.1, "eval/perplexity": 7.0, "test/loss": 0.2, "test/predict_f1": 0.3}
    assert curves_in(run) == curves_of(history)
    assert "1 timing in the results files left out, since the history has its own" in run.notes


@pytest.mark.parametrize(("max_steps", "scores"), [(5, {"test/f1": 1.0}), (50, {})])
def test_without_a_root_state_results_belong_only_to_a_finished_run(max_steps, scores):
    save("out/checkpoint-5", rows(5), max_steps=max_steps)
    Path("out/test_results.json").write_text('{"test_f1": 1}')
    assert trainer_sync.read("out")[0].scores == scores


@pytest.mark.parametrize("pickled", [True, False])
def test_params_match_those_of_the_live_run(live, pickled):
    folder = live("basic")
    for file in [] if pickled else list(folder.rglob("training_args.bin")):
        file.unlink()
    [run] = trainer_sync.read(folder / "output")
    with closed(sqlite3.connect(folder / "mlflow.db")) as database:
        logged = dict(database.execute("SELECT key, value FROM params"))
    assert len(logged) == 146
    assert sum(name in run.params and str(run.params[name]) == value for name, value in logged.items()) >= 130
    assert run.params["hub_token"] == "<HUB_TOKEN>"


def test_best_metric_checkpoint_and_progress_are_tags():
    save("out", rows(5), best_metric=0.25, best_model_checkpoint="C:\\Users\\me\\out\\checkpoint-5")
    tags = trainer_sync.read("out")[0].tags
    assert [tags[f"trainer.{name}"] for name in ("best_metric", "best_checkpoint", "progress")] == [
        "0.25",
        "checkpoint-5",
        "5/100",
    ]


@pytest.mark.parametrize(("events", "worst"), [(True, 0.2), (False, 2)])
def test_wall_times_come_close_to_the_true_ones(live, events, worst):
    folder = live("paced")
    restore_file_times(folder)
    if not events:
        shutil.rmtree(folder / "output/runs")
    [run] = trainer_sync.read(folder / "output")
    true = [line["time"] for line in wallclock(folder, "log")]
    assert (run.history.times_ms / 1000).tolist() == pytest.approx(true, abs=worst)
    assert run.times_estimated == (not events) == any("estimates" in note for note in run.notes)


def test_event_files_of_another_run_lend_no_times(live):
    save(live("paced") / "output", rows(40))
    assert trainer_sync.read("live/paced/output/trainer_state.json")[0].times_estimated


def test_points_that_only_the_event_files_hold_are_added_or_else_counted(live):
    folder = live("resumed") / "output_at_crash"
    [whole], [saved] = trainer_sync.read(folder), trainer_sync.read(folder, recover=False)
    assert (whole.history.highest_step, whole.saved_step, saved.history.highest_step) == (26, 20, 20)
    assert [note.number for note in saved.notes if note.kind == "further"] == [12]


def test_start_time_moves_an_estimated_run_and_keeps_its_duration():
    start, tracker = datetime(2024, 3, 1, tzinfo=UTC), MemoryTracker()
    trainer_sync.push(save("out", [*rows(10), closing(10, runtime=50)]), tracker.exporter, start_time=start)
    [held] = tracker.runs.values()
    assert held.run.start_ms == start.timestamp() * 1000
    assert held.run.end_ms - held.run.start_ms == pytest.approx(50_000, abs=5)


def test_a_state_that_a_tracker_holds_as_a_file_is_no_second_run():
    save("work/out", rows(3))
    stores = ["tensorboard:work/board", "parquet:work/archive", "wandb-offline:work"]
    assert trainer_sync.push("work/out", stores, files=True).ok
    assert len(list(Path("work").rglob("trainer_state.json"))) == 4
    assert names("work") == names("work/board") == names("work/archive") == names("work/wandb") == ["out"]


def test_folders_that_only_look_like_a_store_or_a_secret_are_searched():
    save("work/_runs/a", rows(1))
    (save("work/sweep/0", rows(2)) / "meta.yaml").write_text("seed: 0")
    for key in (1, 2):
        save(f"work/key={key}", rows(2 + key))
    shutil.make_archive("work", "zip", "work")
    assert names("work") == names("zip://::work.zip") == ["_runs/a", "key=1", "key=2", "sweep/0"]


def test_results_files_that_disagree_with_each_other_are_noted():
    side = {"all_results.json": {"eval_acc": 0.7}, "eval_results.json": {"eval_acc": 0.5}}
    [run] = trainer_sync.read(save("out", rows(2), side=side))
    assert run.scores == {"eval/acc": 0.5}
    assert "eval/acc is 0.5 in eval_results.json, not 0.7" in run.notes[0]
