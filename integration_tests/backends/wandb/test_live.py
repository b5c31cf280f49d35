"""`--live complete` and undoing, in W&B, on what a real Trainer's own callback logged."""

import copy
import json
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb, WandbOffline
from integration_tests.wandb_standin import StandIn
from integration_tests.wandb_store import HISTORY, Run
from tests.support import ROOT, outcomes, rows, save

BASIC = ROOT / "tests/data/live/basic"
AXIS, LONG_AGO = "train/global_step", "2020-01-01T00:00:00Z"
CLOSING = ("train_runtime", "train_loss", "train_samples_per_second", "train_steps_per_second", "total_flos")


@pytest.fixture(scope="module")
def whole():
    with StandIn() as server:
        WandbOffline(BASIC).sync(server)
        server.dump()
        [run] = server.runs.values()
        return run


@pytest.fixture
def output(live):
    return live("basic") / "output"


def cut_short(standin, whole, state):
    run = standin.runs[whole.path] = copy.deepcopy(whole)
    kept = [row for row in whole.rows() if row[AXIS] <= 12]
    run.streams[HISTORY] = []
    run.write(HISTORY, 0, list(map(json.dumps, kept)))
    run.summary = json.dumps({key: value for row in kept for key, value in row.items()} | {"mine": 7})
    run.state, run.heartbeat = state, LONG_AGO
    return run


def complete(output, run, **options):
    return trainer_sync.push(output, "wandb", project=run.project, live="complete", recover=False, **options)


def trained(whole):
    """The rows up to the closing one. The script evaluated again after it had saved its state."""
    end = next(
        at for at, row in enumerate(whole.rows()) if all(key[0] == "_" or key in (AXIS, "train/epoch") for key in row)
    )
    return whole.rows()[: end + 1]


def points(logged):
    """Without the epochs, which the callback repeats in every row."""
    return sorted(
        (key, row[AXIS], value)
        for row in logged
        for key, value in row.items()
        if key[0] != "_" and key not in (AXIS, "train/epoch")
    )


@pytest.mark.parametrize(
    "state", ["finished", *(pytest.param(it, marks=pytest.mark.heavy) for it in ("failed", "crashed"))]
)
def test_complete_gives_a_run_that_was_cut_short_its_whole_curve_once(standin, whole, output, state):
    run = cut_short(standin, whole, state)
    before = standin.dump()[run.path]
    predicted, report = complete(output, run, dry_run=True), complete(output, run)
    assert (outcomes(report), report.runs[0].sent) == (["extended"], predicted.runs[0].sent), report.runs[0].error
    assert outcomes(complete(output, run)) == ["unchanged"]
    assert outcomes(trainer_sync.verify(output, "wandb", project=run.project, recover=False)) == ["identical"]
    assert outcomes(trainer_sync.remove(output, "wandb", project=run.project, force=True)) == ["missing"]
    standin.crashes_after = 0
    [seen] = Wandb(standin).runs()
    assert points(seen.raw["rows"]) == points(trained(whole))
    assert {(row[AXIS], row["train/epoch"]) for row in seen.raw["rows"] if "train/epoch" in row} == {
        (row[AXIS], row["train/epoch"]) for row in trained(whole) if "train/epoch" in row
    }
    after, closing = standin.dump()[run.path], {key: json.loads(whole.summary)[key] for key in CLOSING}
    assert after["history"][: len(before["history"])] == before["history"]
    assert (after["config"], after["fields"], seen.raw["state"]) == (before["config"], before["fields"], state)
    scores = {
        key.replace("_", "/", 1): it for key, it in json.loads((output / "test_results.json").read_text()).items()
    }
    assert seen.raw["summary"] == pytest.approx(before["summary"] | closing | scores, rel=1e-15)
    assert not [name for name in trainer_sync.read(f"wandb:{run.path}")[0].scores if name.startswith("final/")]


def test_final_scores_go_to_the_summary_and_earlier_steps_are_dated_before_the_runs_own(standin, whole, output):
    run = standin.runs[whole.path] = copy.deepcopy(whole)
    kept = [row for row in trained(whole) if row[AXIS] > 10]
    run.streams[HISTORY] = []
    run.write(HISTORY, 0, [json.dumps(row | {"_step": at}) for at, row in enumerate(kept)])
    run.summary = json.dumps({key: json.loads(whole.summary)[key] for key in CLOSING})
    assert [outcomes(complete(output, run)) for _ in range(2)] == [["extended"], ["unchanged"]]
    after = standin.dump()[run.path]
    assert points(after["history"]) == points(trained(whole))
    steps = [row[AXIS] for row in sorted(after["history"], key=lambda row: row["_timestamp"])]
    assert steps == sorted(steps)
    assert after["summary"]["test/loss"] == json.loads((output / "test_results.json").read_text())["test_loss"]


def test_a_plain_push_skips_a_whole_run_and_copies_beside_one_that_was_cut_short(standin, whole, output):
    standin.runs[whole.path] = copy.deepcopy(whole)
    assert outcomes(trainer_sync.push(output, "wandb", project=whole.project)) == ["skipped"]
    run = cut_short(standin, whole, "crashed")
    before = standin.dump()[run.path]
    reports = [trainer_sync.push(output, "wandb", project=run.project) for _ in range(2)]
    assert list(map(outcomes, reports)) == [["created"], ["unchanged"]]
    assert (len(standin.runs), standin.dump()[run.path]) == (2, before)
    [made] = trainer_sync.read(f"wandb:{run.path.rpartition('/')[0]}/{reports[0].runs[0].run_id}")
    assert made.tags["trainer-sync.live_runs"] == run.path.rpartition("/")[2]


def test_a_run_whose_heartbeat_is_alive_is_left_alone(standin, whole, output):
    run = cut_short(standin, whole, "running")
    run.write(HISTORY, 0, [json.dumps(row | {"_timestamp": 1.6e9 + row["_step"]}) for row in run.rows()])
    standin.file_stream(run, {})
    before, report = standin.dump(), complete(output, run)
    assert (outcomes(report), standin.dump()) == (["skipped"], before)
    assert "live_busy" in [note.kind for note in report.runs[0].note_details]


def test_a_live_run_of_another_job_with_the_same_name_is_not_touched(standin, whole, output):
    run = cut_short(standin, whole, "failed")
    run.fields["displayName"] = "basic"
    run.write(HISTORY, 0, [json.dumps(row | {"train/loss": 9.0}) for row in run.rows()])
    before = standin.dump()[run.path]
    assert (outcomes(complete(output, run, name="basic")), standin.dump()[run.path]) == (["created"], before)


def test_rows_whose_reply_was_lost_are_not_doubled(standin, whole, output):
    run = cut_short(standin, whole, "failed")
    standin.faults["file_stream"] = {"status": 500, "times": 3, "applied": True}
    assert complete(output, run).ok
    assert points(standin.dump()[run.path]["history"]) == points(trained(whole))


@pytest.mark.parametrize(("missing", "outcome"), [({13, 14, 15}, "extended"), ({7}, "failed")])
def test_a_run_that_was_logged_by_wandbs_own_step_gets_its_end_but_no_hole_filled(standin, missing, outcome):
    run = standin.runs["me/p/live"] = Run("me", "p", "live")
    logged = [{"_step": step, "_timestamp": 1.6e9 + step, "train/loss": 1 / step} for step in range(1, 16)]
    run.write(HISTORY, 0, [json.dumps(row) for row in logged if row["_step"] not in missing])
    run.state = "failed"
    report = complete(save("out", [{"step": step, "loss": 1 / step} for step in range(1, 16)]), run)
    assert report.runs[0].outcome == outcome, report.runs[0].error
    steps = [row["_step"] for row in standin.dump()[run.path]["history"] if row["train/loss"] == 1 / row["_step"]]
    assert steps == [step for step in range(1, 16) if outcome == "extended" or step not in missing]


@pytest.mark.parametrize("to", ["wandb", "wandb-offline:carry"])
def test_replace_finds_a_copy_in_the_wrong_project(standin, to):
    for count in (3, 5):
        trainer_sync.push(save("out", rows(count)), to, project="wrong")
    assert outcomes(trainer_sync.push("out", to, project="right", replace=True)) == ["replaced"]
    standin.dump(), standin.lag.update(listing=0)
    assert [run.project for run in trainer_sync.read("wandb:me/" if to == "wandb" else to)] == ["right"]
    assert len(list(Path("carry").rglob("*.wandb"))) == (to != "wandb")


def test_a_copy_that_somebody_has_tagged_or_annotated_is_kept(standin):
    trainer_sync.push(save("out", rows(3)), "wandb")
    [run] = standin.runs.values()
    run.fields["notes"] = "the one for the paper"
    report = trainer_sync.remove("out", "wandb")
    assert (outcomes(report), list(standin.runs.values())) == (["kept"], [run])
