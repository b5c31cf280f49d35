"""What is particular to W&B. The real SDK talks to the stand-in; the hosted service has not been tried."""

import json
import math
import socket
import sys
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb, WandbOffline, _in_sdk
from integration_tests.wandb_standin import Run as HeldRun
from tests.support import cli, closing, curves_in, curves_of, notes, outcomes, rows, save, spelled
from trainer_sync.backends.wandb import sdk
from trainer_sync.backends.wandb.offline import growth
from trainer_sync.backends.wandb.service.exporter import WandbExporter

pytestmark = pytest.mark.slow


def test_nothing_of_this_machine_or_its_settings_gets_into_a_run(standin, tmp_path):
    Path("config-defaults.yaml").write_text("stray:\n  value: stray\n")
    stray = {
        f"WANDB_{name}": "stray" for name in ("TAGS", "NOTES", "RUN_GROUP", "JOB_TYPE", "NAME", "RUN_ID", "SWEEP_ID")
    }
    assert cli("push", save("out", rows(3)), "--to", "wandb:team/proj", "--tag", "k=v", env=stray).returncode == 0
    [(path, run)] = standin.dump().items()
    assert path.startswith("team/proj/")
    sent = json.dumps(standin.calls) + repr(standin.runs[path].files)
    assert not [word for word in ("stray", str(tmp_path), f'"{socket.gethostname()}"', sys.prefix) if word in sent]
    assert (run["system_rows"], run["console"]) == (0, [])
    assert set(run["files"]) <= {"config.yaml", "wandb-summary.json"}
    assert run["fields"]["tags"] == ["trainer.progress=3/100", "k=v", "incomplete"]
    assert "train/global_step" in json.dumps(run["config"]["_wandb"]["m"])
    assert sorted(path.name for path in Path().glob("[!.]*")) == ["config-defaults.yaml", "out"]


def test_a_tag_added_in_wandb_survives_an_extension_and_an_unchanged_push_only_lists(standin):
    standin.lag["counts"] = 0  # a copy is read for as long as its counts lag
    trainer_sync.push(save("out", rows(3)), "wandb")
    [run] = standin.runs.values()
    run.fields["tags"].append("keep")
    trainer_sync.push(save("out", [*rows(5), closing(5)]), "wandb")
    assert sorted(run.fields["tags"]) == ["keep", "trainer.progress=5/100"]
    del standin.calls[:]
    assert outcomes(trainer_sync.push("out", "wandb")) == ["unchanged"]
    assert [call["op"] for call in standin.calls if call["op"].startswith(("Run", "Hist", "Upsert", "file"))] == [
        "Runs"
    ]


def test_no_key_is_named_with_the_way_out(standin, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    result = cli("push", save("out", rows(1)), "--to", "wandb")
    assert (result.returncode, "wandb login" in result.stderr, standin.runs) == (1, True, {})


def test_a_refused_login_is_named(standin):
    standin.faults = {op: {"status": 401} for op in ("Viewer", "GetViewer", "GetDefaultEntity")}
    assert "refused the login" in trainer_sync.push(save("out", rows(1)), "wandb").runs[0].error


def test_a_dead_server_is_named(monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    assert "127.0.0.1:9" in trainer_sync.push(save("out", rows(1)), "wandb").runs[0].error


def test_a_slow_import_of_the_sdk_is_not_taken_for_a_dead_server(standin, monkeypatch):
    slow = "import sys, time; sys.addaudithook(lambda e, a: e == 'import' and a[0] == 'wandb' and time.sleep(12))"
    Path("sitecustomize.py").write_text(slow)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    assert outcomes(trainer_sync.push(save("out", rows(1)), "wandb", dry_run=True)) == ["created"]


def test_a_refused_upload_is_a_failure_although_the_sdk_says_nothing(standin):
    standin.faults["file_stream"] = {"status": 400}
    assert trainer_sync.push(save("out", rows(5)), "wandb").runs[0].outcome == "failed"
    standin.faults.clear()
    assert outcomes(trainer_sync.push("out", "wandb")) == ["extended"]
    assert [run.curves for run in Wandb(standin).runs()] == [curves_of(rows(5))]


@pytest.mark.parametrize("fault", [{"status": 429}, {"status": 502}, {"status": 502, "applied": True}], ids=str)
def test_temporary_faults_and_lost_replies_leave_one_whole_run(standin, fault):
    standin.faults = {"Runs": fault | {"times": 1}, "UpsertBucket": fault | {"times": 4}}
    standin.faults["file_stream"] = fault | {"times": 2}
    assert trainer_sync.push(save("out", rows(50)), "wandb").ok
    assert [run.curves for run in Wandb(standin).runs()] == [curves_of(rows(50))]


def test_offline_mode_writes_folders_and_says_how_to_upload_them(standin):
    result = cli("push", save("out", rows(3)), "--to", "wandb:proj", env={"WANDB_MODE": "offline"})
    assert "nothing is uploaded yet" in result.stdout
    assert "trainer-sync push wandb-offline:. --to wandb" in result.stdout
    assert standin.calls == []
    trainer_sync.push(save("out", rows(8)), "wandb-offline", project="proj")
    assert len(list(Path("wandb").glob("[!.]*"))) == 2
    assert [outcomes(trainer_sync.push("wandb-offline", "wandb")) for _ in range(2)] == [["created"], ["unchanged"]]
    [run] = Wandb(standin).runs()
    assert (run.raw["path"].split("/")[1], run.curves) == ("proj", curves_of(rows(8)))


@pytest.mark.heavy
@pytest.mark.skipif(not sdk.announces_sync(), reason="with this SDK no folder grows")
def test_pushes_before_during_and_after_wandb_sync_upload_each_row_once(standin, monkeypatch):
    def sync():
        for folder in sorted(Path("wandb").glob("offline-run-*")):
            if not any(folder.glob("*.synced")):
                _in_sdk(standin, ["-m", "wandb", "sync"], folder.absolute())

    def push(*lasts):
        assert all(trainer_sync.push(save("out", rows(last)), "wandb-offline").ok for last in lasts)

    def at_first_request(*request):
        standin.route = route
        push(7, 8)
        return route(*request)

    monkeypatch.setattr(growth, "FIXED_FOLDERS", 1)
    push(1, 2, 6)
    route, standin.route = standin.route, at_first_request
    sync()
    assert len(list(Path("wandb").glob("offline-run-*"))) == 2
    push(9, 11)
    sync()
    [run] = Wandb(standin).runs()
    assert (run.curves, len(list(Path("wandb").glob("offline-run-*")))) == (curves_of(rows(11)), 2)
    assert [row["_step"] for row in run.raw["rows"]] == list(range(13))


@pytest.mark.parametrize("lost", [0, 4])
def test_a_push_after_wandb_sync_checks_it_and_fills_what_it_lost(standin, lost):
    trainer_sync.push(save("out", rows(9)), "wandb-offline")
    WandbOffline(".").sync(standin)
    [run] = standin.runs.values()
    history = run.streams["wandb-history.jsonl"]
    del history[len(history) - lost :]
    run.write("wandb-history.jsonl", 0, [])
    run.summary = history[-1]
    assert outcomes(trainer_sync.push("out", "wandb")) == ["extended" if lost else "unchanged"]
    assert [run.curves for run in Wandb(standin).runs()] == [curves_of(rows(9))]


LOGGING = """
import wandb
settings = wandb.Settings(console="off", x_save_requirements=False)
with wandb.init(project="src", id="sparse", settings=settings) as run:
    for at in range(1200):
        run.log({"loss": at / 4} | ({"rare": at} if at % 500 == 0 else {}), step=10**9 + 7 * at)
with wandb.init(project="other", id="axes", settings=settings) as run:
    run.define_metric("val/*", step_metric="round")
    run.define_metric("slow", step_metric="epoch")
    for at in range(3):
        run.log({"loss": at, "val/acc": at, "round": 10 * at, "slow": at, "epoch": at / 2})
    run.log({"weights": wandb.Histogram([1, 2])})
"""


def test_the_service_is_read_unsampled_and_against_each_metrics_declared_axis(standin):
    Wandb(standin).sdk(LOGGING)
    del standin.calls[:]
    [sparse] = trainer_sync.read("wandb:me/src/sparse")
    assert curves_in(sparse) == {
        "loss": [(10**9 + 7 * at, repr(at / 4)) for at in range(1200)],
        "rare": [(10**9 + 7 * at, repr(float(at))) for at in (0, 500, 1000)],
    }
    assert len(standin.calls) < 40
    [axes] = trainer_sync.read("wandb", run="axes")
    steps = {name: [step for step, _ in points] for name, points in curves_in(axes).items()}
    assert (steps["val/acc"], steps["loss"], steps["slow"]) == ([0, 10, 20], [0, 1, 2], [0, 1, 2])
    said = notes(trainer_sync.push("wandb:other", "tensorboard", carry=["none"]))
    assert "the axis epoch is not a whole number" in said
    assert "not carried: histograms (1)" in said


def test_runs_that_share_an_id_across_projects_stay_apart(standin):
    program = """
import wandb
for project, key in (("a", "loss"), ("b", "reward")):
    with wandb.init(project=project, id="baseline", name=project, settings=wandb.Settings(console="off")) as run:
        run.log({key: 1})
"""
    Wandb(standin).sdk(program)
    assert [outcomes(trainer_sync.push(f"wandb:{project}", "tensorboard")) for project in "ab"] == [["created"]] * 2
    assert outcomes(trainer_sync.push("wandb:a", "wandb:b")) == ["created"]


def test_a_run_is_read_in_its_own_project_although_one_that_is_listed_later_has_its_id(standin):
    for project in "ab":
        run = standin.runs[f"me/{project}/baseline"] = HeldRun("me", project, "baseline")
        run.write("wandb-history.jsonl", 0, [json.dumps({"_step": 0, project: 1})])
    lister, writer = WandbExporter(None), WandbExporter(None)  # each thread has its own
    listed = [held for project in "ab" for held in lister.find(project)]
    for exporter in (lister, writer):
        read = [(held.id, *exporter.read(held.id).history.names) for held in listed]
        exporter.close()
        assert read == [("baseline", "a"), ("baseline", "b")]


SWEEP = """
import sys, wandb
for rate in (1, 2):
    settings = wandb.Settings(sweep_id="s1", console="off", mode=sys.argv[1], root_dir=sys.argv[2])
    with wandb.init(project="Default", name=f"trial{rate}", settings=settings) as run:
        run.log({"loss": rate})
"""


@pytest.mark.parametrize(("mode", "source"), [("online", "wandb:Default"), ("offline", "wandb-offline:.")])
def test_a_sweep_becomes_one_parent_run(mode, source, standin, new_tracker):
    Wandb(standin).sdk(SWEEP, mode, Path.cwd())
    mlflow = new_tracker("sqlite")
    assert [outcomes(trainer_sync.push(source, mlflow.to)) for _ in range(2)] == [["created"] * 2, ["unchanged"] * 2]
    runs = mlflow.runs()
    names = {run.raw.info.run_id: run.name for run in runs}
    assert sorted((run.name, names.get(run.raw.data.tags.get("mlflow.parentRunId"))) for run in runs) == [
        ("sweep-s1", None),
        ("trial1", "sweep-s1"),
        ("trial2", "sweep-s1"),
    ]


TYPED = """
import sys, wandb
settings = wandb.Settings(x_history_value_encoding_typed=True, x_history_value_encoding_json=False)
with wandb.init(mode="offline", dir=sys.argv[1], settings=settings) as run:
    run.log({"loss": 0.1 + 0.2, "count": 3, "done": False, "nested": {"a": 0.0}, "say": "hello", "list": [1]})
    run.log({"loss": float("nan"), "count": 0, "done": True, "nothing": None})
"""


def test_a_folder_with_typed_values_is_read(standin):
    import wandb

    if "x_history_value_encoding_typed" not in wandb.Settings.model_fields:
        pytest.skip("this SDK writes no typed values")
    Wandb(standin).sdk(TYPED, Path.cwd())
    [file] = Path().glob("wandb/offline-run-*/*.wandb")
    [run] = trainer_sync.read(file)
    assert file.read_bytes()[6] == 1
    assert curves_in(run) == {
        "loss": [(0, "0.30000000000000004"), (1, "nan")],
        "count": [(0, "3.0"), (1, "0.0")],
        "done": [(0, "0.0"), (1, "1.0")],
        "nested.a": [(0, "0.0")],
    }
    assert sorted(run.texts) == [(0, "list", [1]), (0, "say", "hello")]


@pytest.mark.skipif(not sdk.reads_exports(), reason="this SDK knows no exported history")
@pytest.mark.parametrize("first", [0, 10**9])
def test_a_history_that_the_service_has_partly_exported_to_parquet_comes_whole(standin, first):
    import pyarrow.parquet

    logged = [
        {"_step": first + 7 * at, "_timestamp": 1.7e9 + at, "loss": math.nan if at == 3 else at / 4}
        | ({"rare": at} if at % 500 == 0 else {})
        for at in range(2200)
    ]
    run = standin.runs["me/src/old"] = HeldRun("me", "src", "old")
    run.write("wandb-history.jsonl", 0, list(map(json.dumps, logged)))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(logged[:1500]), "export.parquet")
    run.files["export.parquet"], run.parquet = Path("export.parquet").read_bytes(), ["export.parquet"]
    run.live_from, run.state = logged[1500]["_step"], "finished"
    assert curves_in(trainer_sync.read("wandb:me/src/old")[0]) == {
        key: spelled((row["_step"], row[key]) for row in logged if key in row) for key in ("loss", "rare")
    }


def test_a_push_names_the_server_the_account_and_a_new_project_before_it_writes(standin):
    first, second = (cli("push", save("out", rows(steps)), "--to", "wandb:p").stderr for steps in (3, 4))
    assert first.splitlines()[0] == f"Writing to the new project me/p on {standin.url}, as me."
    assert second.splitlines()[0] == f"Writing to the project me/p on {standin.url}, as me."
