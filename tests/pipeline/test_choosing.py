"""`--where`, `--status` and `--since` in every verb, and the templates of `--tag`."""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

import trainer_sync
from tests.support import cli, curves_in, curves_of, outcomes, rows, save
from trainer_sync import UsageError
from trainer_sync.testing import MemoryTracker
from trainer_sync.testing.polls import Polls

DAY = 86400


@pytest.fixture
def tracker():
    return MemoryTracker()


@pytest.fixture
def sweep():
    configs = {
        "a": {"learning_rate": 1e-5, "bf16": True, "model": "llama 7b", "seed": 2**63 + 1, "lora": {"r": 8}},
        "b": {"learning_rate": "1e-4", "bf16": "false", "model": "llama*", "seed": 2**63, "lora": {"r": 16}},
        "c": {"model": "qwen and co", "seed": None, "learning_rate": "auto"},
    }
    for at, (name, config) in enumerate(configs.items()):
        folder = save(f"tree/{name}", rows(10, seed=at), max_steps=20 if at else 10, side={"config.json": config})
        os.utime(folder / "trainer_state.json", (time.time() - 3 * at * DAY,) * 2)
    return "tree"


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"where": "learning_rate<1e-4"}, "a"),
        ({"where": " learning_rate <= 0.0001 "}, "ab"),
        ({"where": "learning_rate==0.0001"}, "b"),
        ({"where": "learning_rate!=1e-4"}, "ac"),
        ({"where": "bf16=TRUE"}, "a"),
        ({"where": "bf16!=true"}, "b"),
        ({"where": "seed=none"}, "c"),
        ({"where": f"seed={2**63}"}, "b"),
        ({"where": "model=llama*"}, "ab"),
        ({"where": "model='llama*'"}, "b"),
        ({"where": 'model="qwen and co" and max_steps>10'}, "c"),
        ({"where": ["lora.r>=8", "params.max_steps=20"]}, "b"),
        ({"where": "tags.trainer.progress=10/10"}, "a"),
        ({"where": "trainer.progress=10/20", "match": "c"}, "c"),
        ({"status": "finished"}, "a"),
        ({"status": "failed, incomplete"}, "bc"),
        ({"since": "4d"}, "ab"),
        ({"since": "12h"}, "a"),
        ({"since": datetime(2001, 1, 1, tzinfo=UTC)}, "abc"),
        ({"since": "4d", "status": ["incomplete"]}, "b"),
    ],
)
def test_the_runs_that_meet_every_condition_are_chosen(sweep, options, names):
    assert "".join(run.name for run in trainer_sync.read(sweep, **options)) == names


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"where": "lr<1"}, "No run has the param or tag lr. Did you mean learning_rate"),
        ({"where": "seed=1 and modle!=x"}, "modle. Did you mean model"),
        ({"where": "lora.r>99"}, "In the 3 runs found, lora.r is 8, 16."),
        ({"status": "failed"}, "the status is finished, incomplete"),
        ({"status": "done"}, "Choose from: finished"),
        ({"since": "yesterday"}, "--since takes a date"),
        ({"where": "seed<abc"}, "compares numbers"),
        ({"status": "running", "watch": True}, "must include finished"),
        *(
            ({"where": text}, "--where cannot read")
            for text in ("", "seed", "=1", "seed=", "seed=1 or seed=2", "seed!=1,a=2", "seed=1 and", "1<seed<3")
        ),
        ({"where": "seed==__import__('os').mkdir('ran')"}, "--where cannot read"),
    ],
)
def test_a_mistake_writes_nothing_and_says_the_way_out(sweep, tracker, options, said):
    with pytest.raises(UsageError) as raised:
        trainer_sync.push(sweep, tracker.exporter, **options)
    assert said in str(raised.value)
    assert not tracker.runs
    assert not Path("ran").exists()


def test_push_verify_and_remove_take_the_same_choice(sweep, tracker):
    assert outcomes(trainer_sync.push(sweep, tracker.exporter, where="lora.r>0", jobs=2)) == ["created"] * 2
    assert outcomes(trainer_sync.verify(sweep, tracker.exporter)) == ["identical", "identical", "missing"]
    report = trainer_sync.verify(sweep, tracker.exporter, since="4d", all=True)
    assert (len(report.runs), report.verdicts[0].partial) == (2, True)
    assert outcomes(trainer_sync.remove(sweep, tracker.exporter, status="incomplete")) == ["removed", "missing"]
    assert [held.run.name for held in tracker.runs.values()] == ["a"]


def test_the_command_has_the_flags(sweep):
    out = cli("show", sweep, "--where", "lora.r>0", "--status", "incomplete", "--since", "1w").stdout
    assert out.startswith("b: incomplete")


def test_a_folder_that_is_not_chosen_keeps_its_own_run_from_a_sibling_that_agrees_so_far(tracker):
    trainer_sync.push(save("tree/a", rows(15)), tracker.exporter)
    os.utime("tree/a/trainer_state.json", (1e9, 1e9))
    save("tree/b", rows(20))
    assert outcomes(trainer_sync.push("tree", tracker.exporter, since="1d")) == ["created"]
    held = [curves_in(tracker.exporter().read(run_id)) for run_id in tracker.runs]
    assert held == [curves_of(rows(15)), curves_of(rows(20))]


def test_a_note_about_the_source_is_not_lost_with_its_first_run(sweep, tracker):
    Path("tree/mlflow.db").write_bytes(b"SQLite format 3\0, and no more")
    report = trainer_sync.push(sweep, tracker.exporter, status="incomplete")
    assert report.runs[0].name == "b"
    assert "store_unreadable" in [note.kind for note in report.runs[0].note_details]


def test_a_watch_for_finished_runs_takes_a_run_when_it_ends(tracker):
    def job():
        assert not tracker.runs
        save("out", rows(20), max_steps=20)
        yield

    save("out", rows(10), max_steps=20)
    report = trainer_sync.push("out", tracker.exporter, status="finished", watch=True, stop=Polls(job()))
    assert outcomes(report) == ["created"]


def test_the_log_of_a_run_that_is_not_chosen_is_not_shown_in_its_place():
    save("tree/done", history := rows(10), max_steps=10)
    save("tree/cut", rows(5, seed=1))
    lines = (f"{row['step']},{row['loss']}\n" for row in history if "loss" in row)
    Path("tree/metrics.csv").write_text("step,loss\n" + "".join(lines))
    os.utime("tree/done/trainer_state.json", (1e9, 1e9))
    assert cli("show", "tree", "--since", "1d").stdout.startswith("cut: incomplete")


def test_a_tag_is_a_template_and_other_braces_stay_text(sweep, tracker):
    tags = {"rank": "r{params[lora.r]:02d}", "from": "{path}", "json": '{"a": {b}}'}
    report = trainer_sync.push(sweep, tracker.exporter, tags=tags, name="{name}-{tags[rank]}", where="lora.r>0")
    assert outcomes(report) == ["created"] * 2, "the run without that param is not chosen, and so does not fail"
    held = {it.run.name: [it.run.tags[name] for name in tags] for it in tracker.runs.values()}
    assert held == {"a-r08": ["r08", "a", '{"a": {b}}'], "b-r16": ["r16", "b", '{"a": {b}}']}


def test_a_tag_cannot_spell_out_a_secret_and_a_mistyped_param_gets_the_nearest(tracker):
    save("out", rows(2), side={"config.json": {"api_key": "Qsame7x9Kp2mT7vB4nR8", "learning_rate": 1}})
    [entry] = trainer_sync.push("out", tracker.exporter, tags={"rate": "{params[lr]}"}).runs
    assert entry.error == "--tag needs params[lr], which out lacks. Did you mean learning_rate?"
    trainer_sync.push("out", tracker.exporter, tags={"note": "{params[api_key]}"})
    assert [it.run.tags["note"] for it in tracker.runs.values()] == ["<API_KEY>"]
