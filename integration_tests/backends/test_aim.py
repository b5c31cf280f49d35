"""Aim repositories. The heavy tests log with real Aim, which has an environment of its own."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.other_trackers import bare_sample, left_behind, sample, sql
from tests.support import ROOT, curves_in, notes, outcomes, snapshot
from trainer_sync.backends.aim.names import curve_names

RESUMED = "60e30670f279407fb22b332d"


def test_a_run_has_its_experiment_description_tags_and_nested_params():
    folder = sample("aim")
    for path in (folder, folder / ".aim", folder / ".aim/run_metadata.sqlite", f"aim:{folder}"):
        [run] = trainer_sync.read(path, from_project="scratch")
        assert (run.name, run.description) == ("by-hand", "A plain loop.")
        assert run.tags == {"baseline": "", "trainer-sync.source_id": run.id}
        assert run.params == {"hparams": {"lr": 0.01, "optimizer": {"name": "sgd", "momentum": 0.9}}}


def test_contexts_become_splits_and_two_curves_never_share_a_name():
    contexts = [
        {},
        {"subset": "train"},
        {"subset": "val"},
        {"subset": "eval"},
        {"split": "Test", "lang": "de"},
        {"k": 5},
    ]
    names = curve_names({(at, "loss"): it for at, it in enumerate(contexts)} | {(0, "train/loss"): {}}, False, [])
    assert sorted(names.values()) == sorted(
        ["loss", "train/loss", "train/loss_2", "val/loss", "eval/loss", "test/loss/lang_de", "loss/k_5"]
    )
    assert names[2, "loss"] == "val/loss"


@pytest.mark.parametrize("damage", ["cut", "flipped", "lost"])
def test_a_damaged_run_fails_by_name_and_the_others_arrive(damage):
    folder = sample("aim")
    table = folder / ".aim/seqs/chunks" / RESUMED / "000018.sst"
    data = table.read_bytes()
    if damage == "lost":
        shutil.rmtree(table.parent)
    else:
        table.write_bytes(data[:-100] if damage == "cut" else data[:20_000] + bytes(2000) + data[22_000:])
    report = trainer_sync.push(folder, "tensorboard:board")
    assert [entry.outcome for entry in report.runs] == ["created", "failed", "created"]
    assert f"{RESUMED} cannot be read" in report.runs[1].error


@pytest.mark.parametrize(("file", "cause"), [("VERSION", "unknown format"), ("run_metadata.sqlite", "not a database")])
def test_an_unknown_or_damaged_repository_is_named_and_other_sources_go_through(file, cause):
    (sample("aim") / ".aim" / file).write_text("9.0 " * 100)
    report = trainer_sync.push(["samples/aim", sample("trackio")], "tensorboard:board")
    assert [entry.outcome for entry in report.runs] == ["failed", "created", "created", "created"]
    assert cause in report.runs[0].error


def log_with_aim(program):
    setup = "import aim, numpy as np, os\nQUIET = dict(repo='repo', system_tracking_interval=None)\n"
    Path("repo").mkdir(exist_ok=True)
    result = subprocess.run([ROOT / ".venv-aim/bin/python", "-c", setup + program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.heavy
def test_a_killed_run_is_read_from_its_log_and_extended_once_it_is_resumed():
    log_with_aim("""
run = aim.Run(**QUIET, capture_terminal_logs=False, log_system_params=True)
run.name, run['list'] = 'killed', [1, {'a': None}, True]
for step in (254, 0, 1, 65278):  # 254 is the byte that ends a part of a key
    run.track(float('nan') if step == 1 else step / 7, 'loss', step, epoch=step // 200, context={'subset': 'val'})
open('hash', 'w').write(run.hash)
os._exit(0)
""")
    before = snapshot("repo")
    [run] = trainer_sync.read("repo")
    losses = [(0, "0.0"), (1, "nan"), (254, repr(254 / 7)), (65278, repr(65278 / 7))]
    assert curves_in(run) == {"eval/loss": losses, "epoch": [(0, "0.0"), (1, "0.0"), (254, "1.0"), (65278, "326.0")]}
    assert (run.status, run.params) == ("incomplete", {"list": [1, {"a": None}, True]})
    assert "system params (1)" in notes(trainer_sync.push("repo", "parquet:archive"))
    assert snapshot("repo") == before
    log_with_aim("""
run = aim.Run(open('hash').read(), **QUIET, capture_terminal_logs=False, force_resume=True)
run.track(1, 'loss', 70000, context={'subset': 'val'})
run.close()
""")
    [entry] = trainer_sync.push("repo", "parquet:archive").runs
    assert (entry.outcome, entry.sent) == ("extended", 1)


@pytest.mark.heavy
def test_all_that_aim_tracked_is_carried_or_counted():
    log_with_aim("""
run = aim.Run(**QUIET, capture_terminal_logs=True)
run.track(1.0, 'loss', 0)
run.track([aim.Image(np.full((2, 2), shade, np.uint8), caption='grey') for shade in (1, 2)], 'grid', 5)
run.track(aim.Text('奖励'), 'answer', 5, context={'subset': 'test'})
run.track(aim.Audio(b'RIFF', format='wav'), 'speech', 5)
run.track(aim.Distribution(hist=np.array([1, 2]), bin_range=(0, 4)), 'weights', 5)
run.track(12.5, '__system__cpu', 0)
run.log_info('a record')
open('model.txt', 'w').write('weights')
run.set_artifacts_uri('file://' + os.path.abspath('store'))
run.log_artifact('model.txt', block=True)
print('printed')
run.close()
""")
    assert outcomes(trainer_sync.push("repo", "parquet:archive", all=True)) == ["created"]
    [index] = Path("archive").rglob("assets.jsonl")
    entries = [json.loads(line) for line in index.read_text().splitlines()]
    found = {(it["name"], it["step"], it["position"]): (index.parents[1] / it["file"]).read_bytes() for it in entries}
    assert found["grid", 5, 0][:4] == found["grid", 5, 1][:4] == b"\x89PNG"
    assert found["grid", 5, 0] != found["grid", 5, 1]
    assert (found["test/answer", 5, 0].decode(), found["speech", 5, 0]) == ("奖励", b"RIFF")
    assert json.loads(found["weights", 5, 0]) == {"buckets": [[0, 2, 1], [2, 4, 2]]}
    assert json.loads(found["cpu", None, 0])["values"] == [12.5]
    assert b"printed\n" in found["output", None, 0]
    assert json.loads(found["artifacts:v0", None, 0])["references"]["model.txt"].endswith("/model.txt")
    verdict = trainer_sync.verify("repo", "parquet:archive", all=True)
    assert (outcomes(verdict), verdict.verdicts[0].missing) == (["different"], {"unknown": 1}), notes(verdict)


@pytest.mark.heavy
def test_keys_and_epochs_that_no_push_reads_keep_the_repository():
    log_with_aim("""
run = aim.Run(**QUIET, capture_terminal_logs=False)
run.track(1.0, 'loss', 0, epoch=1)
run.track(1.0, 'accuracy', 0, epoch=2)
run.meta_run_tree['review'] = 'ship it'
run.series_run_trees[1]['review'] = 'twice'
run.close()
""")
    assert left_behind("repo") == {"unknown": 2, "epoch labels": 2}


def test_a_repository_may_go_after_a_push_of_all_but_not_of_one_experiment():
    folder = bare_sample("aim")
    assert left_behind(folder, from_project="scratch") == {"runs": 2}
    sql(folder / ".aim/aim_db", "CREATE TABLE dashboards (name)")
    assert left_behind(folder) == {}


@pytest.mark.parametrize(
    ("database", "statements"),
    [
        ("run_metadata.sqlite", ["CREATE TABLE reviews (text)", "INSERT INTO reviews VALUES ('good')"]),
        ("run_metadata.sqlite", ["UPDATE experiment SET description = 'Why.' WHERE name = 'scratch'"]),
        ("run_metadata.sqlite", ["INSERT INTO note (content, experiment_id) VALUES ('Why.', 1)"]),
        ("run_metadata.sqlite", ["INSERT INTO note_audit_log (note_id, before_edit) VALUES (1, 'At first.')"]),
        ("aim_db", ["CREATE TABLE dashboards (name)", "INSERT INTO dashboards VALUES ('best runs')"]),
    ],
)
def test_what_belongs_to_no_run_keeps_the_repository(database, statements):
    folder = bare_sample("aim")
    for statement in statements:
        sql(folder / ".aim" / database, statement)
    assert left_behind(folder) == {"unknown": 1}


def test_a_stray_file_keeps_the_repository_wherever_it_lies():
    folder = bare_sample("aim")
    for path in ("notes.txt", f"seqs/chunks/{RESUMED}/notes.txt", "meta/.DS_Store"):
        (folder / ".aim" / path).write_text("mine")
    assert left_behind(folder) == {"unknown": 2}
