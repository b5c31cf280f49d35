"""The W&B service: all that a project holds is carried or is an entry, and what people add to a copy is kept."""

import json
import math
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb, _in_sdk
from integration_tests.wandb_store import CONSOLE, EVENTS, HISTORY, Run
from tests.support import closing, outcomes, rows, save, snapshot
from trainer_sync.backends.wandb.service.exporter import WandbExporter
from trainer_sync.backends.wandb.service.write import Write
from trainer_sync.errors import TemporaryError

ARCHIVE = "parquet:archive"


@pytest.fixture(autouse=True)
def prompt_service(standin):
    standin.quota, standin.lag = 10_000, dict.fromkeys(standin.lag, 0)


def logged(standin):
    run = standin.runs["me/src/a"] = Run("me", "src", "a")
    run.write(HISTORY, 0, [json.dumps({"_step": 0, "_timestamp": 1.7e9, "loss": 0.5})])
    run.state = "finished"
    return run


def verdict(source="wandb:src"):
    assert trainer_sync.push(source, ARCHIVE, all=True).ok
    [found] = trainer_sync.verify(source, ARCHIVE, all=True).verdicts
    return found


def archived():
    return b"".join(snapshot("archive").values())


def log_artifact(standin, run_name, project="src", type="dataset"):
    about = {"entityName": "me", "projectName": project, "runName": run_name, "clientID": "theirs", "digest": "0"}
    about |= {"artifactCollectionName": "data", "artifactTypeName": type, "description": "theirs"}
    made = standin.artifacts.CreateArtifact({"input": about})
    artifact = standin.artifacts.all[made["createArtifact"]["artifact"]["id"]]
    artifact.state, artifact.version, artifact.manifest = "COMMITTED", 0, {"contents": {}}
    standin.artifacts.blobs[artifact.manifest_key] = json.dumps(artifact.manifest).encode()
    return artifact


def change_config(run, **values):
    run.fields["config"] = json.dumps(run.config() | {name: {"value": value} for name, value in values.items()})


def change_summary(run, values):
    run.summary = json.dumps(json.loads(run.summary) | values)


def test_a_whole_project_is_everything_that_was_asked_for(standin):
    run = logged(standin)
    run.files["wandb-metadata.json"] = b'{"host": "node-17"}'
    run.fields["commit"] = "c0ffee"
    change_config(run, _wandb={"e": {"w": {"program": "/a/train.py", "args": ["-v"], "git": {"remote": "repo.git"}}}})
    standin.projects["me/src"] = {"description": "KL weights"}
    found = verdict()
    assert (found.everything, "reports" in found.asked_for) == (True, True)
    assert b"node-17" in archived()
    assert b"KL weights" in archived()
    [described] = Path("archive/_runs").glob("*.json")
    tags = json.loads(described.read_text())["tags"]
    names = ("user", "command", "git.commit", "git.remote")
    assert [tags[f"wandb.{name}"] for name in names] == ["me", "train.py -v", "c0ffee", "repo.git"]


IN_A_PROJECT = {
    "reports": lambda standin, _: standin.projects.update({"me/src": {"reports": 1}}),
    "sweeps": lambda standin, _: standin.projects.update({"me/src": {"sweeps": ["s1"]}}),
    "artifacts of no run": lambda standin, _: log_artifact(standin, "deleted"),
    "artifact labels": lambda standin, _: log_artifact(standin, "a").tags.append("approved"),
    "unused tables": lambda standin, _: log_artifact(standin, "a", type="run_table"),
    "unknown": lambda standin, _: log_artifact(standin, "a", type="wandb-novelty"),
    "other media": lambda _, run: change_summary(run, {"cloud": {"_type": "novel-file"}}),
}


@pytest.mark.parametrize("kind", IN_A_PROJECT)
def test_what_a_project_holds_and_no_push_carries_is_an_entry(kind, standin):
    IN_A_PROJECT[kind](standin, logged(standin))
    assert verdict().missing == {kind: 1}
    assert trainer_sync.verify("wandb:src", ARCHIVE, all=True, accept=[kind]).ok


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        ("GetSweeps", "sweeps"),
        ("ProjectArtifactCollections", "artifacts of no run"),
        ("RunInputArtifacts", "artifacts"),
    ],
)
def test_what_the_service_refuses_to_list_is_not_taken_for_nothing(op, kind, standin):
    logged(standin)
    standin.faults[op] = {"status": 400}
    assert verdict().missing == {kind: 1}


def test_one_run_as_a_source_does_not_answer_for_its_project(standin):
    logged(standin)
    standin.projects["me/src"] = {"reports": 1}
    assert verdict("wandb:me/src/a").everything


def test_a_file_that_has_changed_and_kept_its_size_is_sent_again_and_no_other_is_fetched(standin):
    run = logged(standin)
    run.files |= {"same.txt": b"the same", "changed.txt": b"before"}
    trainer_sync.push("wandb:src", ARCHIVE, files=True)
    run.files["changed.txt"] = b"after!"
    del standin.calls[:]
    assert trainer_sync.push("wandb:src", ARCHIVE, files=True).ok
    assert {name for call in standin.calls for name in call.get("vars", {}).get("fileNames", ())} == {"changed.txt"}
    assert b"after!" in archived()


def pushed(standin, history=None, **config):
    side = {"config.json": config, "test_results.json": {"test_f1": 0.9333333333333333}}
    assert trainer_sync.push(save("out", history or rows(3), side=side), "wandb:p", tags={"team": "a"}).ok
    standin.catch_up(math.inf)
    [run] = standin.runs.values()
    return run


ADDED = {
    "score": lambda _, run: change_summary(run, {"mmlu": 0.625}),
    "nested score": lambda _, run: change_summary(run, {"bench": {"mmlu": 0.625}}),
    "changed score": lambda _, run: change_summary(run, {"test/f1": 0.5}),
    "changed last value": lambda _, run: change_summary(run, {"train/loss": 7.5}),
    "summary text": lambda _, run: change_summary(run, {"verdict": "good"}),
    "summary media": lambda _, run: change_summary(run, {"cloud": {"_type": "object3D-file"}}),
    "row": lambda _, run: run.write(HISTORY, 3, [json.dumps({"_step": 3, "own": 1})]),
    "param": lambda _, run: change_config(run, owner="ada"),
    "chart": lambda _, run: change_config(run, _wandb={"visualize": {"roc": {}}}),
    "file": lambda _, run: run.files.update({"notes.txt": b"theirs"}),
    "file with a name of W&B's": lambda _, run: run.files.update({"config.yaml": b"theirs: 1"}),
    "notes": lambda _, run: run.fields.update(notes="Keep this."),
    "tag": lambda _, run: run.fields["tags"].append("paper"),
    "name": lambda _, run: run.fields.update(displayName="baseline"),
    "group": lambda _, run: run.fields.update(groupName="ablations"),
    "sweep": lambda _, run: run.fields.update(sweep="s1"),
    "console": lambda _, run: run.write(CONSOLE, 0, ["2025-01-01T00:00:00 hello"]),
    "system metric": lambda _, run: run.write(EVENTS, 0, [json.dumps({"_timestamp": 1, "system.cpu": 1})]),
    "artifact": lambda standin, run: log_artifact(standin, run.name, "p"),
    "table": lambda standin, run: log_artifact(standin, run.name, "p", type="run_table"),
    "used artifact": lambda standin, run: log_artifact(standin, "other").users.add(run.path),
}


@pytest.mark.parametrize("added", ADDED)
def test_what_people_add_keeps_a_copy_from_remove_and_replace(added, standin):
    run = pushed(standin)
    ADDED[added](standin, run)
    assert outcomes(trainer_sync.remove("out", "wandb:p")) == ["kept"]
    assert outcomes(trainer_sync.push("out", "wandb:p", replace=True)) == ["kept"]
    assert list(standin.runs.values()) == [run]


def test_a_copy_that_nobody_has_touched_is_replaced_and_removed(standin):
    pushed(standin)
    pushed(standin, [*rows(7), closing(7)])
    assert outcomes(trainer_sync.push("out", "wandb:p", replace=True)) == ["replaced"]
    assert outcomes(trainer_sync.remove("out", "wandb:p")) == ["removed"]
    assert standin.runs == {}


@pytest.mark.parametrize("added", ["file", "score", "notes", "row"])
def test_what_comes_after_the_listing_stops_the_removal(added, standin):
    run = pushed(standin)
    exporter = WandbExporter("p")
    [held] = exporter.find("p")
    listing = held.id, list(exporter.files(held.id)), exporter.other_entries(held.id)
    ADDED[added](standin, run)
    with pytest.raises(TemporaryError):
        exporter.remove_listed(*listing)
    exporter.close()
    assert list(standin.runs.values()) == [run]


def test_an_extension_reverts_no_edit_and_has_the_sources_new_param(standin):
    run = pushed(standin, width=1, depth=1)
    run.fields |= {"displayName": "baseline", "notes": "Keep this.", "tags": ["team=b"], "groupName": "ablations"}
    change_config(run, depth=5)
    change_summary(run, {"mmlu": 0.625, "train/loss": 7.5, "test/f1": 0.5})
    pushed(standin, rows(6), width=2, depth=1)
    [now] = standin.dump().values()
    labels = [now["fields"][name] for name in ("displayName", "notes", "tags", "groupName")]
    assert labels == ["baseline", "Keep this.", ["team=b", "trainer.progress=6/100"], "ablations"]
    assert (now["config"]["width"], now["config"]["depth"]) == (2, 5)
    assert [now["summary"][name] for name in ("mmlu", "train/loss", "test/f1", "train/epoch")] == [0.625, 7.5, 0.5, 0.6]


def test_edits_during_a_long_write_stay(standin, monkeypatch):
    run, append = pushed(standin), Write.append
    change_summary(run, {"mmlu": 0.5})

    def edit_and_append(write, history):
        run.fields["tags"].append("paper")
        change_config(run, owner="ada")
        change_summary(run, {"mmlu": 0.625, "gsm8k": 0.25})
        write._check_at = 0  # the lease is due
        append(write, history)

    monkeypatch.setattr(Write, "append", edit_and_append)
    pushed(standin, rows(6))
    [now] = standin.dump().values()
    assert ("paper" in now["fields"]["tags"], now["config"]["owner"]) == (True, "ada")
    assert (now["summary"]["mmlu"], now["summary"]["gsm8k"]) == (0.625, 0.25)


def test_a_score_that_somebody_has_added_travels_when_the_copy_is_a_source(standin):
    change_summary(pushed(standin), {"mmlu": 0.625})
    assert verdict("wandb:p").everything
    assert trainer_sync.read(ARCHIVE)[0].scores["mmlu"] == 0.625


@pytest.mark.slow
def test_a_score_that_the_sdk_adds_to_the_summary_keeps_the_copy_until_force(standin):
    pushed(standin)
    Wandb(standin).sdk("import wandb; [run] = wandb.Api().runs('me/p'); run.summary['mmlu'] = 0.625; run.update()")
    [entry] = trainer_sync.remove("out", "wandb:p").runs
    assert (entry.outcome, [kind for kind, fates in entry.ledger.items() if "lost" in fates]) == ("kept", ["scores"])
    assert outcomes(trainer_sync.remove("out", "wandb:p", force=True)) == ["removed"]


LOGGER = """
import pathlib, sys, wandb
settings = wandb.Settings(git_commit="c0ffee", git_remote_url="https://git.example.org/repo.git")
with wandb.init(project="src", dir=".", mode=sys.argv[1], tags=["a"], notes="n", settings=settings) as run:
    run.define_metric("loss", summary="min")
    run.log({"loss": 0.5})
    run.log({"loss": 0.75})
    print("hello")
    pathlib.Path("saved.txt").write_text("saved by the run")
    run.save("saved.txt")
    run.summary["best"] = 3
"""


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "source"), [("offline", "wandb-offline:wandb"), ("online", "wandb:src")])
def test_all_that_the_installed_sdk_records_of_an_ordinary_run_is_carried(mode, source, standin):
    Wandb(standin).sdk(LOGGER, mode)
    standin.catch_up(math.inf)
    assert verdict(source).missing == {}
    wanted = [b"c0ffee", b"saved by the run"]
    if mode == "offline":
        wanted.append(b"https://git.example.org/repo.git")
    assert [each for each in wanted if each not in archived()] == []


@pytest.mark.slow
def test_a_copy_that_wandb_sync_has_uploaded_can_be_removed_in_both_places(standin):
    trainer_sync.push(save("out", [*rows(5), closing(5)]), "wandb-offline:carry", files=True)
    [folder] = Path("carry/wandb").glob("offline-run-*")
    _in_sdk(standin, ["-m", "wandb", "sync"], folder)
    standin.catch_up(math.inf)
    assert [outcomes(trainer_sync.remove("out", to)) for to in ("wandb", "wandb-offline:carry")] == [["removed"]] * 2


@pytest.mark.slow
def test_a_copy_that_the_sdk_has_resumed_offline_is_not_removed(standin):
    [entry] = trainer_sync.push(save("out", rows(3)), "wandb-offline:carry", project="p").runs
    resume = """
import sys, wandb
with wandb.init(project="p", id=sys.argv[1], dir="carry", mode="offline") as run:
    run.log({"own": 1})
"""
    Wandb(standin).sdk(resume, entry.run_id)
    before = sorted(Path("carry").rglob("*.wandb"))
    assert outcomes(trainer_sync.remove("out", "wandb-offline:carry", project="p")) == ["kept"]
    assert sorted(Path("carry").rglob("*.wandb")) == before
