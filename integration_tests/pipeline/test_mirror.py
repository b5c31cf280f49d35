"""A repeated push: stamps, renames, deletions, the receipt, and `check`."""

import json
import os
import shutil
import sqlite3
from contextlib import closing as closed
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.proxies import Proxy
from tests.backends.tensorboard.test_event_assets import scalar, write
from tests.consoles import Job, put
from tests.support import cli, closing, curves_in, curves_of, outcomes, rows, save, snapshot
from trainer_sync.pipeline.read import stamps
from trainer_sync.testing import MemoryTracker

pytestmark = pytest.mark.slow

LONG_AGO = 1_700_000_000_000
ARCHIVE = "parquet:archive"
DESTINATIONS = ["tensorboard", "sqlite", "mlruns", "wandb", "wandb-offline", "parquet", "trackio"]


@pytest.fixture
def standin(standin):
    """A run is read for as long as its counts lag, so whether a stamp spares that would be a race."""
    standin.lag = dict.fromkeys(standin.lag, 0)
    return standin


def kinds(report):
    return [note.kind for entry in report.runs for note in entry.note_details]


def push(source, to=ARCHIVE, **options):
    """The outcome of the only run, which is `not read` if its stamp has spared that."""
    report = trainer_sync.push(source, to, **options)
    [outcome] = outcomes(report)
    return "not read" if "not_read" in kinds(report) else outcome


def pushed(source, to=ARCHIVE, **options):
    assert [push(source, to, **options) for _ in range(2)] == ["created", "not read"]


def copied(to=ARCHIVE):
    [run] = trainer_sync.read(to)
    return run


def old_run(client, experiment="churn", name="train", **tags):
    known = client.get_experiment_by_name(experiment)
    experiment_id = known.experiment_id if known else client.create_experiment(experiment)
    run_id = client.create_run(experiment_id, LONG_AGO, tags, name).info.run_id
    for step in (1, 5):
        client.log_metric(run_id, "loss", 1 / step, LONG_AGO + step, step)
    client.set_terminated(run_id, end_time=LONG_AGO + 9)
    return run_id


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_an_unchanged_folder_is_not_read_and_has_the_same_report(kind, new_tracker):
    tracker = new_tracker(kind)
    save("job", [*rows(10), closing(10)])
    first, second = (trainer_sync.push("job", tracker.to).runs[0] for _ in range(2))
    assert [note.kind for note in second.note_details if note.kind == "not_read"] == ["not_read"]
    assert (second.outcome, second.sent) == ("unchanged", 0)
    same = ("name", "project", "run_id", "url", "points", "digests")
    assert [getattr(second, name) for name in same] == [getattr(first, name) for name in same]
    assert push("job", tracker.to, reread=True) == "unchanged"


@pytest.mark.parametrize("kind", DESTINATIONS)
def test_each_kind_of_source_has_a_stamp_that_shows_further_points(kind, new_tracker, request):
    source = new_tracker(kind)
    location = "wandb:p" if kind == "wandb" else source.to

    def log(last):
        trainer_sync.push(save("job", rows(last)), source.to, project="p")
        for run in request.getfixturevalue("standin").runs.values() if kind == "wandb" else ():
            run.heartbeat = "2024-01-01T00:00:00"

    log(5)
    pushed(location)
    log(10)
    assert [push(location) for _ in range(2)] == ["extended", "not read"]
    assert curves_in(copied()) == curves_of(rows(10))


def test_event_files_that_grow_are_read_again():
    write("logs/events.out.tfevents.1", scalar(1, 0.5, "loss"))
    pushed("logs")
    write("logs/events.out.tfevents.2", scalar(2, 0.25, "loss"))
    assert [push("logs") for _ in range(2)] == ["extended", "not read"]


def test_a_file_that_is_changed_at_once_and_keeps_its_size_and_time_is_read_again():
    config = save("job", rows(5), side={"config.json": {"layers": 1}}) / "config.json"
    tracker = MemoryTracker()
    for layers in range(2, 10):
        assert push("job", tracker.exporter) != "not read"
        before = config.stat()
        config.write_text(json.dumps({"layers": layers}, indent=2))
        os.utime(config, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("where", ["job/train.log", "slurm-1.out"])
def test_a_log_that_comes_later_gives_its_points(where):
    job = Job().train(kill=38)
    job.save("job", 20)
    pushed("job")
    job.write(where)
    assert push("job") == "extended"
    assert copied().history.highest_step == 35


def test_benchmark_results_that_come_later_are_pushed():
    save("job/checkpoint-10", rows(10))
    pushed("job")
    results = {"arc": {"acc,none": 0.5}}
    content = {"results": results, "config": {"model": "hf", "model_args": "pretrained=job/checkpoint-10"}}
    put("job/checkpoint-10/results_2025-01-01T00-00-00.json", json.dumps(content | {"n-shot": {"arc": 0}}))
    assert push("job") == "extended"
    assert curves_in(copied())["eval/arc/acc"] == [(10, "0.5")]


def test_other_options_and_another_version_read_the_run_again(monkeypatch):
    put(save("job", rows(5)) / "README.md", "notes")
    pushed("job")
    assert push("job", tags={"team": "a"}) == "unchanged"
    assert copied().tags["team"] == "a"
    assert [push("job", all=True) for _ in range(2)] == ["extended", "not read"]
    assert push("job", all=True, jobs=2, timeout=5, match="job", status="incomplete", since="1d") == "not read"
    put("job/README.md", "other")
    assert push("job", all=True) == "extended"
    monkeypatch.setattr(stamps, "_our_version", lambda: "next")
    assert [push("job", all=True) for _ in range(2)] == ["unchanged", "not read"]


@pytest.mark.parametrize("lost", ["points/*/*.parquet", "_files/*/README.md", "_files/*/trainer-sync/assets.jsonl"])
def test_a_copy_that_has_lost_something_is_mended_despite_its_stamp(lost):
    put(save("job", rows(5)) / "README.md", "notes")
    pushed("job", all=True)
    [file] = Path("archive").glob(lost)
    file.unlink()
    assert push("job", all=True) != "not read"
    assert trainer_sync.verify("job", ARCHIVE, all=True).ok


def test_a_warning_is_given_at_every_push():
    put(save("job", rows(5)) / "config.json", "{")
    assert ["file_unreadable" in kinds(trainer_sync.push("job", ARCHIVE)) for _ in range(2)] == [True, True]


def test_a_sibling_that_begins_alike_does_not_take_a_copy_that_was_not_read():
    save("tree/b", rows(5))
    pushed("tree")
    save("tree/a", rows(10))
    assert outcomes(trainer_sync.push("tree", ARCHIVE)) == ["created", "unchanged"]


def test_verify_trusts_no_stamp_and_names_the_way_to_mend_what_one_has_hidden(new_tracker):
    source = new_tracker("sqlite")
    run_id = old_run(source.client)
    source.client.log_metric(run_id, "loss", 0.5, LONG_AGO + 3, 3)
    pushed(source.to)
    with closed(sqlite3.connect(source.uri.removeprefix("sqlite:///"))) as database, database:
        database.execute("UPDATE metrics SET value = 0.6 WHERE step = 3")
    report = trainer_sync.verify(source.to, ARCHIVE)
    assert (outcomes(report), "stamped" in kinds(report)) == (["different"], True)
    assert outcomes(trainer_sync.remove(source.to, ARCHIVE)) == ["missing"]
    assert push(source.to, reread=True) == "forked"


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_each_change_of_an_mlflow_run_is_pushed(kind, new_tracker):
    source = new_tracker(kind)
    client, chosen = source.client, {"from_project": "churn" if kind != "server" else source.experiment}
    run_id = old_run(client, chosen["from_project"])
    client.log_text(run_id, "one", "notes.txt")
    pushed(source.to, **chosen)
    for change in (
        lambda: client.log_metric(run_id, "loss", 0.1, LONG_AGO + 7, 7),
        lambda: client.log_param(run_id, "lr", "0.1"),
        lambda: client.set_tag(run_id, "review", "done"),
        lambda: client.log_text(run_id, "two", "notes.txt"),
        lambda: client.log_text(run_id, "new", "more.txt"),
        lambda: client.set_terminated(run_id, "FAILED", LONG_AGO + 9),
    ):
        change()
        assert push(source.to, **chosen) != "not read"
        assert outcomes(trainer_sync.verify(source.to, ARCHIVE, **chosen)) == ["identical"]
        assert push(source.to, **chosen) == "not read"


def test_a_server_is_asked_for_the_histories_of_recent_runs_only(mlflow_url, new_tracker):
    source = new_tracker("server")
    old, recent = (old_run(source.client, source.experiment, name) for name in ("old", "recent"))
    source.client.log_metric(recent, "loss", 0.1, step=9)
    with Proxy(mlflow_url) as proxy:
        route = (f"mlflow:{proxy.url}", ARCHIVE)
        trainer_sync.push(*route, from_project=source.experiment)
        proxy.seen.clear()
        report = trainer_sync.push(*route, from_project=source.experiment)
    unread = {it.source_id for it in report.runs if "not_read" in [note.kind for note in it.note_details]}
    assert unread == {old}
    assert sum("get-history" in endpoint for endpoint, _, _ in proxy.seen) == 1


@pytest.mark.parametrize("kind", ["sqlite", "wandb"])
def test_a_copy_follows_a_rename_unless_somebody_has_named_it(kind, new_tracker):
    source, tracker = new_tracker("sqlite"), new_tracker(kind)
    there = "wandb:churn" if kind == "wandb" else tracker.to
    run_id = old_run(source.client)
    pushed(source.to, tracker.to)
    source.client.update_run(run_id, name="released")
    assert "run_renamed" in kinds(trainer_sync.push(source.to, tracker.to))
    assert (copied(there).name, copied(there).tags["trainer-sync.earlier.name"]) == ("released", "train")
    assert outcomes(trainer_sync.verify(source.to, tracker.to, all=True)) == ["identical"]
    if kind == "sqlite":
        tracker.client.update_run(trainer_sync.push(source.to, tracker.to).runs[0].run_id, name="ours")
        source.client.update_run(run_id, name="withdrawn")
        trainer_sync.push(source.to, tracker.to)
        assert copied(there).name == "ours"


def test_a_name_from_an_option_stays(new_tracker):
    source, tracker = new_tracker("sqlite"), new_tracker("sqlite")
    old_run(source.client)
    trainer_sync.push(source.to, tracker.to, name="old/{name}")
    trainer_sync.push(source.to, tracker.to)
    assert copied(tracker.to).name == "old/train"


@pytest.mark.parametrize("kind", ["sqlite", "parquet", "trackio"])
def test_a_renamed_experiment_is_not_copied_again(kind, new_tracker):
    source, tracker = new_tracker("sqlite"), new_tracker(kind)
    old_run(source.client)
    pushed(source.to, tracker.to)
    source.client.rename_experiment(source.client.get_experiment_by_name("churn").experiment_id, "retention")
    assert [push(source.to, tracker.to) for _ in range(2)] == ["unchanged", "not read"]
    old_run(source.client, "retention", "later")
    report = trainer_sync.push(source.to, tracker.to)
    assert sorted(outcomes(report)) == ["created", "unchanged"]
    assert len({entry.project for entry in report.runs}) == 1
    assert outcomes(trainer_sync.verify(source.to, tracker.to)) == ["identical"] * 2


def test_a_trackio_run_is_followed_into_a_renamed_project():
    trainer_sync.push(save("job", rows(5)), "trackio:./source", project="old")
    assert push("trackio:./source") == "created"
    Path("source/old.db").rename("source/new.db")
    assert push("trackio:./source") == "unchanged"


@pytest.mark.parametrize("kind", ["parquet", "tensorboard", "wandb-offline"])
def test_a_point_that_is_dated_between_earlier_ones_joins_the_copy(kind, new_tracker):
    source, tracker = new_tracker("sqlite"), new_tracker(kind)
    run_id = old_run(source.client)
    pushed(source.to, tracker.to)
    source.client.log_metric(run_id, "loss", 0.75, LONG_AGO + 3, 3)
    assert push(source.to, tracker.to) == "extended"
    assert copied(tracker.to).history.curve("loss")[0].tolist() == [1, 3, 5]


def test_a_tracked_run_that_has_lost_its_beginning_gets_no_twin(new_tracker):
    source = new_tracker("sqlite")
    old_run(source.client)
    pushed(source.to)
    with closed(sqlite3.connect(source.to.partition(":///")[2])) as database, database:
        database.execute("DELETE FROM metrics WHERE step = 1")
    assert push(source.to) == "unchanged"
    assert copied().history.curve("loss")[0].tolist() == [1, 5]


def test_a_deleted_folder_and_a_deleted_experiment_are_named(new_tracker):
    def named(report):
        return [
            note.facts["names"] for it in report.runs for note in it.note_details if note.kind == "deleted_in_source"
        ]

    save("tree/a", rows(5))
    save("tree/b", rows(6, seed=1))
    assert named(trainer_sync.push("tree", ARCHIVE)) == []
    shutil.rmtree("tree/b")
    assert named(trainer_sync.push("tree", ARCHIVE)) == [["b"]]
    source = new_tracker("sqlite")
    old_run(source.client)
    gone = source.client.get_run(old_run(source.client, "other", "gone"))
    trainer_sync.push(source.to, ARCHIVE)
    source.client.delete_experiment(gone.info.experiment_id)
    assert named(trainer_sync.verify(source.to, ARCHIVE, all=True)) == [["gone"]]


def test_reread_mends_damage_that_no_listing_shows(new_tracker):
    tracker = new_tracker("sqlite")
    save("job", rows(200), side={"config.json": {"layers": 12}})
    targets = [ARCHIVE, "tensorboard:board", tracker.to]
    trainer_sync.push("job", targets)
    for file in (*Path("archive").glob("points/*/*.parquet"), *Path("board").rglob("events.*")):
        _flip_a_byte(file)
    with closed(sqlite3.connect(tracker.to.partition(":///")[2])) as database, database:
        database.execute("DELETE FROM params")
    assert outcomes(trainer_sync.verify("job", targets)) == ["different"] * 3
    assert trainer_sync.push("job", targets, reread=True).ok
    assert outcomes(trainer_sync.verify("job", targets)) == ["identical"] * 3


def test_reread_leaves_an_edited_value_and_makes_no_twin(new_tracker):
    tracker = new_tracker("sqlite")
    pushed(save("job", rows(5)), tracker.to)
    with closed(sqlite3.connect(tracker.to.partition(":///")[2])) as database, database:
        database.execute("UPDATE metrics SET value = 42 WHERE step = 3 AND key = 'train/loss'")
    report = trainer_sync.push("job", tracker.to, reread=True)
    assert (outcomes(report), "copy_edited" in kinds(report)) == (["unchanged"], True)


def test_points_that_a_copy_has_lost_come_back_with_their_times(new_tracker):
    source = new_tracker("sqlite")
    old_run(source.client)
    pushed(source.to)
    next(Path("archive").glob("points/*/*.parquet")).unlink()
    assert push(source.to) == "extended"
    assert copied().history.times_ms.tolist() == [LONG_AGO + 1, LONG_AGO + 5]


def test_a_folder_that_is_renamed_in_its_tree_is_followed():
    pushed(save("tree/old", rows(3), max_steps=9).parent)
    Path("tree/old").rename("tree/new")
    assert [push("tree") for _ in range(3)] == ["unchanged", "unchanged", "not read"]
    save("tree/new", rows(5), max_steps=9)
    assert push("tree") == "extended"


def test_a_folder_that_is_renamed_and_evaluated_again_gets_no_twin():
    save("tree/old", [*rows(3), closing(3)], side={"test_results.json": {"test_f1": 0.5}})
    pushed("tree")
    Path("tree/old").rename("tree/best")
    Path("tree/best/test_results.json").write_text('{"test_f1": 0.75}')
    assert push("tree") == "extended"
    assert copied().scores == {"test/f1": 0.75}


def test_a_copy_from_an_archive_is_followed_through_a_rename_of_its_experiment(new_tracker):
    source = new_tracker("sqlite")
    run = source.client.get_run(old_run(source.client))
    pushed(source.to)
    assert push(ARCHIVE, "parquet:restored") == "created"
    source.client.rename_experiment(run.info.experiment_id, "retention")
    assert push(source.to, "parquet:restored") == "unchanged"
    assert push(source.to, "parquet:direct") == "created"
    assert push(ARCHIVE, "parquet:direct") == "unchanged"


def test_check_finds_that_an_archive_has_lost_its_models(new_tracker):
    source = new_tracker("sqlite")
    old_run(source.client)
    source.client.create_registered_model("churn")
    trainer_sync.push(source.to, ARCHIVE)
    assert trainer_sync.check("archive").ok
    assert trainer_sync.verify(ARCHIVE, "parquet:other", all=True).verdicts[0].missing.keys().isdisjoint({"unknown"})
    shutil.rmtree("archive/_entities")
    assert not trainer_sync.check("archive").ok


def test_check_does_not_blame_a_whole_run_for_anothers_lost_description():
    for seed in (0, 1):
        trainer_sync.push(save(f"job{seed}", rows(3, seed=seed)), ARCHIVE)
    next(Path("archive/_runs").iterdir()).unlink()
    assert outcomes(trainer_sync.check("archive")) == ["identical", "different"]


def test_a_copy_that_has_lost_its_description_gets_no_twin():
    pushed(save("job", rows(5)))
    next(Path("archive/_runs").iterdir()).unlink()
    assert (trainer_sync.push("job", ARCHIVE).ok, len(list(Path("archive/points").iterdir()))) == (False, 1)


def test_an_offline_copy_whose_newest_file_is_cut_at_its_top_gets_no_twin():
    trainer_sync.push(save("job", rows(5)), "wandb-offline:copy")
    trainer_sync.push(save("job", rows(9)), "wandb-offline:copy")
    newest = max(Path("copy").rglob("*.wandb"))
    newest.write_bytes(newest.read_bytes()[:100])
    assert push("job", "wandb-offline:copy") == "extended"
    assert curves_in(copied("wandb-offline:copy")) == curves_of(rows(9))


def test_a_copy_in_a_chosen_project_is_no_sign_of_a_rename(new_tracker):
    source = new_tracker("sqlite")
    old_run(source.client)
    assert [push(source.to, project="aside"), push(source.to)] == ["created", "created"]


def test_what_the_source_has_deleted_stays_and_is_named(new_tracker):
    source = new_tracker("sqlite")
    kept, deleted = old_run(source.client, review="pending"), old_run(source.client, name="withdrawn")
    trainer_sync.push(source.to, ARCHIVE)
    assert "deleted_in_source" not in kinds(trainer_sync.push(source.to, ARCHIVE, match="train"))
    source.client.delete_run(deleted)
    source.client.delete_tag(kept, "review")
    for verb in (trainer_sync.push, trainer_sync.verify):
        report = verb(source.to, ARCHIVE)
        named = {note.kind: note.facts.get("names") for note in report.runs[0].note_details}
        assert (report.ok, named["deleted_in_source"]) == (True, ["withdrawn"])
    assert named["tags_deleted"] == ["review"]
    assert len(trainer_sync.read(ARCHIVE)) == 2


@pytest.mark.parametrize("verb", ["push", "verify"])
def test_a_night_without_a_recent_run_is_no_error(verb):
    os.utime(save("job", rows(5)) / "trainer_state.json", (LONG_AGO / 1000,) * 2)
    for _ in range(2):
        done = cli(verb, "job", "--to", ARCHIVE, "--since", "2d", "--json")
        assert (done.returncode, json.loads(done.stdout)["totals"]["runs"]) == (0, 0)
        trainer_sync.push("job", ARCHIVE)
    assert cli(verb, "job", "--to", ARCHIVE, "--since", "2d", "--where", "typo=1").returncode == 2


def test_the_report_is_a_receipt(new_tracker):
    source = new_tracker("sqlite")
    source.client.log_text(run_id := old_run(source.client), "one", "notes.txt")
    trainer_sync.push(source.to, ARCHIVE)
    receipt = trainer_sync.verify(source.to, ARCHIVE, all=True).model_dump()
    assert (receipt["ok"], receipt["trainer_sync"]) == (True, trainer_sync.__version__)
    assert receipt["time"].endswith("+00:00")
    assert receipt["totals"] == {"runs": 1, "identical": 1, "points": 2, "sent": 0}
    [entry] = receipt["runs"]
    assert (entry["source_id"], entry["ledger"]["files"]) == (run_id, {"copied": 1})
    assert Path(f"archive/_runs/{entry['run_id']}.json").exists()
    assert entry["digests"].keys() == {"points", "params", "files"}
    assert trainer_sync.check("archive").runs[0].digests == entry["digests"]


def _flip_a_byte(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 3] ^= 1
    file.write_bytes(content)


def _drop_the_params(file):
    file.write_text(json.dumps(json.loads(file.read_text()) | {"params": {}}))


def _edit_a_param(file):
    file.write_text(file.read_text().replace('"layers": 12', '"layers": 13'))


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("points/*/*.parquet", _flip_a_byte),
        ("points/*/*.parquet", Path.unlink),
        ("_files/*/README.md", _flip_a_byte),
        ("_files/*/README.md", Path.unlink),
        ("_files/*/trainer-sync/assets.jsonl", Path.unlink),
        ("_files/*/trainer-sync/texts.jsonl", _flip_a_byte),
        ("_files/*/trainer-sync/texts.jsonl", Path.unlink),
        ("_runs/*.json", _edit_a_param),
        ("_runs/*.json", _drop_the_params),
        ("_runs/*.json", Path.unlink),
    ],
)
def test_check_finds_damage_to_an_archive_whose_source_is_gone(pattern, damage):
    history = [*rows(10), {"step": 10, "sample": "a long answer " * 9}, closing(10)]
    put(save("tree/a", history, side={"config.json": {"layers": 12}}) / "README.md", "some notes")
    trainer_sync.push("tree", ARCHIVE, all=True)
    [file] = Path("archive").glob(pattern)
    trainer_sync.push(save("tree/b", rows(3, seed=1)), ARCHIVE, keys="trainer", exclude="learning_rate")
    shutil.rmtree("tree")
    before = snapshot("archive")
    assert outcomes(trainer_sync.check("archive")) == ["identical"] * 2
    assert snapshot("archive") == before
    damage(file)
    assert not trainer_sync.check(ARCHIVE).ok


@pytest.mark.parametrize("pattern", ["*logged-models/*/weights.bin", "*logged-models/*.json"])
def test_check_finds_damage_to_a_model(pattern, new_tracker):
    source = new_tracker("sqlite")
    run = source.client.get_run(old_run(source.client))
    model = source.client.create_logged_model(run.info.experiment_id, "model", run.info.run_id)
    source.client.log_model_artifact(model.model_id, str(put("weights.bin", "0123456789")))
    trainer_sync.push(source.to, ARCHIVE)
    assert trainer_sync.check("archive").ok
    [file] = Path("archive").rglob(pattern)
    _flip_a_byte(file)
    assert not trainer_sync.check("archive").ok
