"""The verdict, `--accept`, and what keeps a copy, where the engine decides it for every backend."""

import json
import shutil
import sqlite3
import threading
from contextlib import closing as closed_afterwards
from pathlib import Path

import pytest

import trainer_sync
from tests.pipeline.test_three_sides import kinds
from tests.support import cli, closing, outcomes, rows, save, snapshot
from trainer_sync import UsageError
from trainer_sync.contract import Entry, Exporter, Limits, ListsCopies, Removes
from trainer_sync.testing import MemoryExporter, MemoryTracker
from trainer_sync.testing.polls import Polls

OLD, NEW = "parquet:old", "parquet:new"


@pytest.fixture
def old():
    for seed, name in enumerate("ab"):
        save(f"out/{name}", [*rows(5, seed=seed), closing(5)], side={"README.md": name})
    trainer_sync.push("out", OLD, files=True)


def verdict(source=OLD, to=NEW, **options):
    [found] = trainer_sync.verify(source, to, all=True, **options).verdicts
    return found


def test_a_whole_copy_gets_everything_and_counts_what_was_compared(old):
    trainer_sync.push(OLD, NEW, all=True)
    report = trainer_sync.verify(OLD, NEW, all=True)
    assert (report.ok, report.verdicts[0].everything) == (True, True)
    assert report.runs[0].ledger["files"] == {"copied": 2}
    assert report.runs[0].ledger["points"] == {"copied": report.runs[0].points}


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"all": True, "include": "train/loss"}, "metrics"),
        ({"carry": "none"}, "files"),
        ({"all": True, "match": "a"}, "runs"),
    ],
)
def test_what_a_push_did_not_choose_keeps_the_source(old, options, kind):
    trainer_sync.push(OLD, NEW, **options)
    assert (verdict().everything, list(verdict().missing)) == (False, [kind])


@pytest.mark.parametrize("choice", [{"match": "a"}, {"where": "trainer.progress=5/100", "match": "b"}])
def test_runs_that_verify_does_not_choose_keep_the_source(old, choice):
    trainer_sync.push(OLD, NEW, all=True)
    assert verdict(**choice).missing == {"other runs": 1}
    assert trainer_sync.verify(OLD, NEW, all=True, accept="other-runs", **choice).ok


def test_an_accepted_loss_is_listed_and_is_no_failure_and_no_other_loss_is_accepted_with_it(old):
    trainer_sync.push(OLD, NEW, all=True)
    Path("old/notes.txt").write_text("what these runs were for")
    assert cli("verify", OLD, "--to", NEW, "--all").returncode == 1
    done = cli("verify", OLD, "--to", NEW, "--all", "--accept", "unknown")
    assert (done.returncode, "notes.txt" in done.stdout, "Everything" in done.stdout) == (0, True, False)
    next(Path("new").rglob("README.md")).unlink()
    found = verdict(accept="unknown")
    assert (found.missing, found.accepted) == ({"files": 1}, {"unknown": 1})


def test_a_destination_inside_its_source_keeps_the_source(old):
    trainer_sync.push("out", "parquet:out/backup", all=True)
    assert "shared files" in verdict("out", "parquet:out/backup").missing
    assert trainer_sync.verify("out", "parquet:out/backup", files=True).ok


def test_a_file_that_is_only_a_link_to_the_sources_is_not_copied(old):
    trainer_sync.push("out/a", NEW, files=True)
    (copy := next(Path("new").rglob("README.md"))).unlink()
    copy.symlink_to(Path("out/a/README.md").absolute())
    assert outcomes(trainer_sync.verify("out/a", NEW, files=True)) == ["different"]


def test_not_even_force_deletes_a_file_that_the_source_links_to(old):
    trainer_sync.push("out/a", NEW, files=True)
    (source := Path("out/a/README.md")).unlink()
    source.symlink_to(next(Path("new").rglob("README.md")).absolute())
    assert outcomes(trainer_sync.remove("out/a", NEW, force=True)) == ["kept"]
    assert source.read_text() == '"a"'


@pytest.mark.parametrize("sources", [["tensorboard:board/a"], ["out/a", "tensorboard:board/a"], ["board/a/files"]])
def test_a_copy_that_is_among_the_sources_is_never_removed(old, sources):
    trainer_sync.push("out/a", "tensorboard:board", files=True)
    before = snapshot("board/a")
    assert set(outcomes(trainer_sync.remove(sources, "tensorboard:board", force=True))) == {"kept"}
    assert set(outcomes(trainer_sync.push(sources, "tensorboard:board", replace=True, force=True))) == {"kept"}
    assert snapshot("board/a") == before


def test_remove_with_another_project_leaves_a_destination_without_projects_alone(old):
    trainer_sync.push("out/a", "tensorboard:board", project="right")
    assert outcomes(trainer_sync.remove("out/a", "tensorboard:board", project="wrong")) == ["missing"]
    assert outcomes(trainer_sync.remove("out/a", "tensorboard:board", project="right")) == ["removed"]


def test_replace_brings_along_the_files_and_the_given_tags_of_the_old_copy(old):
    trainer_sync.push("out/a", NEW, files=True, tags={"team": "speech"})
    assert outcomes(trainer_sync.push("out/a", NEW, replace=True, name="better")) == ["replaced"]
    [described] = (json.loads(file.read_text()) for file in Path("new/_runs").iterdir())
    assert (described["name"], described["tags"]["team"]) == ("better", "speech")
    assert [file.read_text() for file in Path("new").rglob("README.md")] == ['"a"']


def test_a_tag_that_the_source_no_longer_has_keeps_its_copy():
    trainer_sync.push(save("out", rows(3)), OLD, tags={"review": "good"})
    trainer_sync.push(OLD, NEW)
    [file] = Path("old/_runs").iterdir()
    file.write_text(file.read_text().replace('"review": "good", ', "").replace(', "review": "good"', ""))
    [entry] = trainer_sync.remove(OLD, NEW).runs
    assert (entry.outcome, entry.ledger["tags"]["lost"]) == ("kept", 1)


def test_a_copy_that_somebody_has_renamed_is_kept():
    tracker = MemoryTracker()
    trainer_sync.push(save("out", rows(3)), tracker.exporter)
    next(iter(tracker.runs.values())).run.name = "the best"
    assert outcomes(trainer_sync.remove("out", tracker.exporter)) == ["kept"]


def test_exact_values_keep_a_copy_whose_source_now_has_them_only_rounded():
    log = "".join(
        f"{{'loss': '{1 / (step + 2):.4g}', 'learning_rate': '0.1', 'epoch': '{step / 10}'}}\n" for step in range(1, 6)
    )
    history = [{"step": step, "epoch": step / 10, "loss": 1 / (step + 2), "learning_rate": 0.1} for step in range(1, 6)]
    (save("out", history) / "train.log").write_text(log)
    trainer_sync.push("out", NEW)
    save("out", history[:2])
    [entry] = trainer_sync.remove("out", NEW, recover=True, logging_steps=1).runs
    assert (entry.outcome, "digits" in entry.ledger) == ("kept", True)


def test_what_is_added_to_the_old_copy_while_the_fresh_one_is_written_keeps_it():
    tracker = MemoryTracker()
    trainer_sync.push(save("out", rows(3)), tracker.exporter)
    [held] = tracker.runs.values()

    class Slow(MemoryExporter):
        def append(self, run_id, history):
            held.others.append(Entry("comments", "do not delete"))
            super().append(run_id, history)

    assert outcomes(trainer_sync.push("out", lambda: Slow(tracker), replace=True)) == ["kept"]
    held.others.clear()
    assert (outcomes(trainer_sync.push("out", tracker.exporter, replace=True)), len(tracker.runs)) == (["replaced"], 1)


def test_the_copy_of_a_plugin_that_cannot_list_it_goes_only_by_force():
    tracker = MemoryTracker()
    methods = {name: it for name, it in vars(MemoryExporter).items() if callable(it) and name != "other_entries"}
    plugin = type("Plugin", (Removes, Exporter), methods)
    assert not issubclass(plugin, ListsCopies)
    trainer_sync.push(save("out", rows(3)), lambda: plugin(tracker))
    [entry] = trainer_sync.remove("out", lambda: plugin(tracker)).runs
    assert (entry.outcome, entry.ledger["unlisted"]) == ("kept", {"not checked": 1})
    assert outcomes(trainer_sync.remove("out", lambda: plugin(tracker), force=True)) == ["removed"]


def test_files_that_a_plugin_cannot_give_back_are_not_checked(old):
    tracker = MemoryTracker()
    methods = {name: it for name, it in vars(MemoryExporter).items() if callable(it) and name != "download"}
    plugin = type("Plugin", (Exporter,), methods | {"limits": Limits(files=True)})
    trainer_sync.push(OLD, lambda: plugin(tracker), all=True)
    assert outcomes(trainer_sync.push(OLD, lambda: plugin(tracker), all=True)) == ["unchanged"] * 2
    report = trainer_sync.verify(OLD, lambda: plugin(tracker), all=True)
    assert (report.verdicts[0].everything, report.runs[0].ledger["files"]) == (False, {"not checked": 2})


def test_a_watch_takes_files_that_come_after_the_last_state():
    def job():
        Path("out/README.md").write_text("the model card")
        yield

    save("out", [*rows(5), closing(5)])
    report = trainer_sync.push("out", NEW, files=True, watch=True, stop=Polls(job()))
    assert "files" in kinds(report)
    assert [file.read_text() for file in Path("new").rglob("README.md")] == ["the model card"]


@pytest.mark.parametrize(
    "options",
    [
        {"live": "complete", "step_key": "tokens"},
        {"live": "skip", "step_key": "tokens"},
        {"force": True},
        {"interval": 5},
        {"stop": threading.Event()},
        {"jobs": 2, "scheduler": "tcp://127.0.0.1:9"},
        {"from_project": "speech"},
        {"replace": True, "new": True},
        {"step_key": "tokens", "all": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_options_that_mean_nothing_or_cannot_work_together_are_refused_before_any_write(options):
    with pytest.raises(UsageError):
        trainer_sync.push(save("out", rows(3)), NEW, **options)
    assert not Path("new").exists()


def test_replace_and_remove_keep_our_nested_runs_together():
    from mlflow import MlflowClient

    client = MlflowClient("sqlite:///old.db")
    parent = client.create_run("0", run_name="search").info.run_id
    child = client.create_run("0", run_name="trial", tags={"mlflow.parentRunId": parent}).info.run_id
    client.log_metric(child, "loss", 0.5)
    route = "mlflow:sqlite:///old.db", "mlflow:sqlite:///new.db"
    trainer_sync.push(*route)
    for chosen in ({"run": parent}, {}):
        assert set(outcomes(trainer_sync.push(*route, replace=True, **chosen))) == {"replaced"}
        runs = {run.info.run_name: run for run in MlflowClient("sqlite:///new.db").search_runs(["0"])}
        assert (len(runs), runs["trial"].data.tags["mlflow.parentRunId"]) == (2, runs["search"].info.run_id)
    assert outcomes(trainer_sync.remove(*route, run=parent)) == ["kept"]
    for dry_run in (True, False):
        assert outcomes(trainer_sync.remove(*route, dry_run=dry_run)) == ["removed", "removed"]


@pytest.mark.parametrize("sources", [["out/a", "out"], ["out", "out/a"]])
def test_a_run_that_two_sources_share_keeps_both(old, sources):
    trainer_sync.push("out/b", NEW, all=True)
    assert [found.everything for found in trainer_sync.verify(sources, NEW, all=True).verdicts] == [False, False]


def test_a_source_of_which_no_run_is_chosen_is_to_be_kept(old):
    trainer_sync.push("out/a", NEW, all=True)
    report = trainer_sync.verify(["out/a", "out/b"], NEW, all=True, match="a")
    assert ([found.everything for found in report.verdicts], report.ok) == ([True, False], False)


def test_a_result_with_a_timings_word_in_its_name_is_compared():
    history = [{"step": 1, "epoch": 0.1, "loss": 1.0}, {"step": 2, "epoch": 0.2, "loss": 0.5, "time_series_mae": 0.25}]
    trainer_sync.push(save("out", history), NEW)
    history[1]["time_series_mae"] = 0.75
    save("out", history)
    assert outcomes(trainer_sync.verify("out", NEW)) == ["different"]
    assert outcomes(trainer_sync.push("out", NEW)) == ["forked"]


def test_not_even_force_removes_a_copy_that_the_source_links_into_under_another_name(old):
    for store in (NEW, "tensorboard:new"):
        trainer_sync.push("out/a", store + "2", files=True)
        (link := Path("out/a/card")).symlink_to(next(Path("new2").rglob("README.md")).absolute())
        assert outcomes(trainer_sync.remove("out/a", store + "2", force=True)) == ["kept"]
        link.unlink()
        shutil.rmtree("new2")


def test_the_old_copy_stays_while_the_fresh_one_lacks_its_text():
    tracker = MemoryTracker()

    class WithFiles(MemoryExporter):
        limits = Limits(files=True)

    class Refusing(WithFiles):
        def upload(self, run_id, path, local):
            raise PermissionError(path)

    save("out", [{"step": 1, "loss": 1.0, "sample": "a reply"}])
    trainer_sync.push("out", lambda: WithFiles(tracker))
    [old] = tracker.runs
    assert not trainer_sync.push("out", lambda: Refusing(tracker), replace=True).ok
    assert old in tracker.runs
    assert outcomes(trainer_sync.push("out", lambda: WithFiles(tracker), replace=True)) == ["replaced"]
    assert [bool(held.files) for held in tracker.runs.values()] == [True]


def test_a_fresh_copy_has_the_earlier_values_of_a_param():
    for note in ("first", "second"):
        trainer_sync.push(save("out", rows(2), side={"config.json": {"note": note}}), NEW)
    assert outcomes(trainer_sync.push("out", NEW, replace=True)) == ["replaced"]
    assert trainer_sync.read(NEW)[0].tags["trainer-sync.earlier.note"] == "first"


@pytest.mark.parametrize(
    ("change", "kind"), [("value = 0 WHERE key = 'train/speed'", "points"), ("timestamp = step", "times")]
)
def test_speeds_and_wall_times_are_compared_where_nothing_was_resumed(change, kind):
    lines = (
        {"step": step, "loss": 1 / step, "train/speed": step, "timestamp": 1.7e9 + 3600 * step} for step in (1, 2, 3)
    )
    Path("log.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    trainer_sync.push("log.jsonl", "mlflow:a.db", all=True)
    assert verdict("log.jsonl", "mlflow:a.db").everything
    with closed_afterwards(sqlite3.connect("a.db", isolation_level=None)) as database:
        assert database.execute(f"UPDATE metrics SET {change}").rowcount
    assert kind in verdict("log.jsonl", "mlflow:a.db").missing


def test_two_folders_with_equal_curves_and_other_files_get_a_copy_each():
    for name in "ab":
        save(f"out/{name}", [*rows(5), closing(5)], side={"README.md": name})
    assert outcomes(trainer_sync.push("out", NEW)) == ["created", "unchanged"]
    assert outcomes(trainer_sync.push("out", NEW, all=True)) == ["extended", "created"]
    assert verdict("out").everything


@pytest.mark.parametrize(("to", "options"), [([NEW, "tensorboard:new"], {}), (NEW, {"include": "a", "exclude": "a"})])
def test_two_destinations_in_one_folder_and_a_metric_that_is_both_chosen_and_not_are_refused(to, options):
    with pytest.raises(UsageError):
        trainer_sync.push(save("out", rows(2)), to, **options)
    assert not Path("new").exists()


def test_not_even_force_removes_the_copy_of_a_sibling_that_goes_on_from_the_source():
    for name, last in (("a", 12), ("b", 20)):
        save(f"out/{name}", rows(last))
    assert outcomes(trainer_sync.push("out", NEW)) == ["created", "created"]
    assert outcomes(trainer_sync.remove("out/a", NEW, force=True)) == ["removed"]
    assert [run.name for run in trainer_sync.read(NEW)] == ["b"]


def test_a_second_run_with_the_same_curves_is_announced():
    for name, score in (("a", 0.5), ("b", 0.9)):
        folder = save(name, [*rows(12), closing(12)], side={"test_results.json": {"test_f1": score}})
        report = trainer_sync.push(folder, NEW)
    assert (outcomes(report), "lookalike" in kinds(report)) == (["created"], True)
