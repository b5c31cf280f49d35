"""Trackio as a destination and a source, against Trackio's own SDK."""

import json
import math
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.other_trackers import AXIS, QUIET, Trackio, bare_sample, left_behind, sample, sql
from integration_tests.servers import eventually
from tests.support import awkward, curves_in, curves_of, notes, outcomes, rows, save, snapshot
from tests.support import closing as closing_row
from trainer_sync.backends.trackio.exporter import TrackioExporter
from trainer_sync.contract import Asset, TemporaryError
from trainer_sync.testing import ExporterConformance
from trainer_sync.testing.assets import attach, every_kind, png

pytestmark = pytest.mark.slow


class TestTrackio(ExporterConformance):
    @pytest.fixture
    def destination(self):
        return "trackio:tests"


def errors(report):
    return {entry.name: entry.error for entry in report.runs if entry.error}


def test_trackio_reads_a_backfill_exactly_with_the_rows_of_its_live_callback():
    folder, tracker = sample("trackio"), Trackio("home")
    logged = [
        (step, json.loads(text)) for step, text in sql(folder / "huggingface.db", "SELECT step, metrics FROM metrics")
    ]
    live = [values for _, values in logged[:14] if "sample" not in values]
    keys = {
        key: key.removeprefix("train/").replace("eval/", "eval_").replace("global_", "") for row in live for key in row
    }
    save("basic", [{keys[key]: value for key, value in row.items()} for row in live])
    save("awkward", [*awkward(), closing_row(100)], side={"config.json": {"flos": 10**25, "_Group": "mine"}})
    assert outcomes(trainer_sync.push(["basic", "awkward"], tracker.to)) == ["created"] * 2
    runs = {run.name: run for run in tracker.runs()}
    shown = runs["basic"].raw["rows"]
    assert [row.pop("step") for row in shown] == list(range(13))
    assert [{key: row[key] for key in row.keys() - {"timestamp"}} for row in shown] == live
    assert runs["awkward"].curves == curves_of([*awkward(), closing_row(100)])
    assert [runs["awkward"].params[name] for name in ("flos", "_Group", "_Group_")] == [1e25, None, "mine"]
    assert outcomes(trainer_sync.push(["basic", "awkward"], tracker.to)) == ["unchanged"] * 2


@pytest.mark.parametrize(
    ("to", "options", "file"),
    [
        ("trackio", {}, ".user/TRACKIO_DIR/huggingface.db"),
        ("trackio:my.model", {}, ".user/TRACKIO_DIR/mymodel.db"),
        ("trackio:./here", {"project": "../a b"}, "here/ab.db"),
        ("trackio:./here", {"project": "gpu_system"}, "here/gpu_system-runs.db"),
        ("trackio:here/one.db", {}, "here/one.db"),
    ],
)
def test_a_target_is_a_project_or_a_path_and_the_report_says_how_to_see_the_steps(to, options, file):
    report = trainer_sync.push(save("run", rows(3)), to, **options)
    assert list(Path().rglob("*.db")) == [Path(file)]
    assert f"x_axis={AXIS}" in report.views[to]
    assert [curves_in(run) for run in trainer_sync.read(to)] == [curves_of(rows(3))]


def test_a_run_survives_what_trackio_does_to_it_and_rows_that_it_adds_are_never_doubled():
    tracker = Trackio("home")
    trainer_sync.push([save("run", rows(3)), save("other", rows(3, seed=1))], tracker.to)
    tracker.sdk(
        "[other] = [run for run in trackio.Api().runs('huggingface') if run.name == 'other']\n"
        "other.rename('renamed')\n"
        "trackio.init('huggingface', name='run', resume='must')\n"
        f"trackio.log({{'train/epoch': 0.4, 'train/loss': 1 / 6, 'train/learning_rate': 4 * 1e-5, '{AXIS}': 4}})\n"
        "trackio.finish()"
    )
    assert outcomes(trainer_sync.push("run", tracker.to, tags={"a": "b"})) == ["unchanged"]
    report = trainer_sync.push([save("run", rows(6)), save("other", rows(6, seed=1))], tracker.to)
    assert outcomes(report) == ["extended"] * 2
    seen = {run.name: run.curves for run in tracker.runs()}
    assert seen == {"run": curves_of(rows(6)), "renamed": curves_of(rows(6, seed=1))}


@pytest.mark.heavy
def test_an_old_database_is_never_upgraded_and_its_runs_stay_themselves_when_trackio_upgrades_it():
    folder = sample("trackio-old")
    before = snapshot(folder)
    assert outcomes(trainer_sync.push(folder, "tensorboard:board")) == ["created"] * 3
    assert "before 0.24" in errors(trainer_sync.push(save("run", rows(3)), f"trackio:{folder}"))["run"]
    assert snapshot(folder) == before
    Trackio(folder).sdk("trackio.sqlite_storage.SQLiteStorage.migrate_all_projects()")
    assert len(sql(folder / "huggingface.db", "SELECT DISTINCT run_id FROM metrics")) == 3
    assert outcomes(trainer_sync.push(folder, "tensorboard:board")) == ["unchanged"] * 3


@pytest.mark.heavy
def test_runs_in_the_inbox_are_read_and_are_the_same_once_trackio_has_imported_them():
    tracker = Trackio("cluster")
    tracker.sdk(
        "trackio.init('my.sweep', name='a', group='lr', config={'lr': 0.1})\n"
        "for step, loss in ((0, 1.0), (0.5, float('nan')), (1.25, -0.0)): trackio.log({'loss': loss}, step=step)\n"
        "trackio.finish()",
        TRACKIO_STORAGE_MODE="jsonl",
    )
    [run] = trainer_sync.read("cluster")
    assert curves_in(run) == {"loss": [(0, "1.0"), (50, "nan"), (125, "-0.0")]}
    assert (run.project, run.group, run.params) == ("mysweep", "lr", {"lr": 0.1})
    assert "multiplied by 100" in notes(trainer_sync.push("cluster", "tensorboard:board"))
    fragments = snapshot("cluster/inbox")
    tracker.sdk("trackio.fragments.import_inbox_dir()")
    assert outcomes(trainer_sync.verify("cluster", "tensorboard:board")) == ["identical"]
    for path, content in fragments.items():  # as when the dashboard is killed before it has deleted them
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    path.with_name("00000099.jsonl").write_text('{"v": 1, "kind": "met')
    report = trainer_sync.push("cluster", "tensorboard:board")
    assert [entry.outcome for entry in report.runs] == ["failed", "unchanged"]
    assert "00000099.jsonl is damaged" in report.runs[0].error


def test_a_damaged_or_unknown_database_or_row_fails_by_name_and_the_other_runs_arrive():
    folder = sample("trackio")
    (folder / "cut.db").write_bytes((folder / "huggingface.db").read_bytes()[:5000])
    (folder / "text.db").write_text("not a database, though it is long enough for a header" * 3)
    sql(folder / "other.db", "CREATE TABLE metrics (a)")
    sql(folder / "huggingface.db", "UPDATE metrics SET metrics = '{\"a\": ' WHERE run_name = 'resumed' AND step = 3")
    sql(
        folder / "huggingface.db",
        "UPDATE metrics SET metrics = '{\"loss\": NaN}' WHERE run_name = 'by-hand' AND step = 0",
    )
    report = trainer_sync.push(folder, "parquet:archive")
    failed = errors(report)
    assert "cut.db cannot be read: database disk image is malformed" in failed.pop("cut.db")
    assert "text.db cannot be read: file is not a database" in failed.pop("text.db")
    assert "other.db is not a Trackio database of a known kind" in failed.pop("other.db")
    assert "huggingface.db is damaged" in failed.pop("resumed")
    runs = {run.name: run for run in trainer_sync.read("archive")}
    assert (failed, runs.keys()) == ({}, {"basic", "by-hand"})
    assert math.isnan(runs["by-hand"].history.curve("loss")[1][0])


def test_a_database_of_a_newer_trackio_is_not_written():
    trainer_sync.push(save("run", rows(3)), "trackio:./home")
    sql("home/huggingface.db", "PRAGMA user_version = 3")
    assert "newer Trackio" in errors(trainer_sync.push(save("run", rows(4)), "trackio:./home"))["run"]


def test_a_database_is_found_as_a_file_or_in_a_tree_and_hides_no_training_run():
    folder = sample("trackio")
    assert len(trainer_sync.read(folder / "huggingface.db")) == len(trainer_sync.read("samples")) == 3
    save(folder / "media/huggingface/files/copied", rows(2))
    assert len(trainer_sync.read(folder)) == 3
    save(folder / "output", rows(3))
    assert "output" in [run.name for run in trainer_sync.read(folder)]


def test_a_run_copied_back_to_its_project_is_not_doubled_and_another_project_gets_a_copy(monkeypatch):
    monkeypatch.setenv("TRACKIO_DIR", str(sample("trackio")))
    trainer_sync.push("trackio", "parquet:archive")
    assert outcomes(trainer_sync.push("archive", "trackio")) == ["unchanged"] * 3
    assert outcomes(trainer_sync.push("trackio:huggingface", "trackio:copy")) == ["created"] * 3


@pytest.mark.heavy
def test_a_live_run_is_completed_under_its_own_names():
    tracker = Trackio("home")
    logged = [{f"train/{key}".replace("/step", "/global_step"): it for key, it in row.items()} for row in rows(2)]
    tracker.sdk(
        f"trackio.sqlite_storage.SQLiteStorage.bulk_log('huggingface', 'live', {logged}, run_id='abc',"
        "timestamps=['2024-01-01T00:00:00+00:00'] * 2)"
    )
    sql("home/huggingface.db", "INSERT INTO configs VALUES (1, 'abc', 'live', '{\"output_dir\": \"out\"}', '')")
    folder = save("run", rows(6), side={"config.json": {"output_dir": "out"}})
    assert outcomes(trainer_sync.push(folder, tracker.to, live="complete")) == ["extended"]
    [run] = tracker.runs()
    assert (run.name, run.curves) == ("live", curves_of(rows(6)))


def test_assets_arrive_in_trackios_own_forms_and_a_deleted_image_is_restored():
    tracker = Trackio("home")
    [entry] = trainer_sync.push(save("run", rows(6)), "parquet:archive").runs
    attach(Path("archive/_files", entry.run_id), every_kind(2))
    assert outcomes(trainer_sync.push("archive", tracker.to, all=True)) == ["created"]
    [image] = [file for file in Path("home/media").rglob("*.png") if file.read_bytes() == png(12)]
    image.unlink()
    assert outcomes(trainer_sync.verify("archive", tracker.to, all=True)) == ["different"]
    assert outcomes(trainer_sync.push("archive", tracker.to, all=True)) == ["extended"]
    assert outcomes(trainer_sync.verify("archive", tracker.to, all=True)) == ["identical"]

    [run] = tracker.runs()
    shown = [
        (name, it) for row in run.raw["rows"] if row[AXIS] == 2 for name, it in row.items() if isinstance(it, dict)
    ]
    grids = [Path("home/media", it["file_path"]).read_bytes() for name, it in shown if name == "samples/grid"]
    assert sorted(grids) == sorted([png(12), png(22)])
    values = dict(shown)
    kinds = {name: values[name]["_type"][8:] for name in ("speech", "rollout", "answer", "report")}
    assert kinds == {"speech": "audio", "rollout": "video", "answer": "markdown", "report": "html"}
    assert (values["weights"]["bins"], values["weights"]["values"]) == ([-1, 0.1, 3], [3, 5])
    [cells] = values["completions"]["_value"]
    assert (cells["prompt"], Path("home/media", cells["image"]["file_path"]).read_bytes()) == ("a|b\n<script>", png(2))
    assert ([row["gpu.0.gpu"] for row in run.raw["system"]], run.raw["console"]) == ([1.1, 2.1], "step 1\nstep 2\n")
    assert run.curves == curves_of(rows(6))

    assert outcomes(trainer_sync.remove("archive", tracker.to)) == ["removed"]
    assert (snapshot("home/media"), sql("home/huggingface.db", "SELECT * FROM system_metrics")) == ({}, [])


_RICH = """
run = trackio.init('rich', name='run', capture_console=True)
trackio.log({'loss': 1.0, 'nested': {'a': 2}, 'said': 'hello'}, step=0)
trackio.log({'picture': trackio.Image('one.png', caption='grey'), 'note': trackio.Markdown('# hi'),
             'weights': trackio.Histogram(np_histogram=([1, 2], [0, 1, 4])),
             'table': trackio.Table(columns=['a', 'b'], data=[[1, trackio.Image('one.png')]])}, step=7)
trackio.log_system({'gpu/0/utilization': 50})
trackio.alert('hot')
print('printed')
artifact = trackio.Artifact('adapter', type='model')
artifact.add_file('one.png')
trackio.log_artifact(artifact, aliases=['best'])
trackio.finish()
"""


@pytest.mark.heavy
def test_all_that_trackio_logged_is_carried_or_counted():
    Path("one.png").write_bytes(png(1))
    Trackio("home").sdk(_RICH)
    report = trainer_sync.push("home", "parquet:archive", carry="none")
    assert all(f"{kind} (1)" in notes(report) for kind in ("images", "tables", "histograms", "system", "alerts"))
    assert outcomes(trainer_sync.push("home", "parquet:archive")) == ["extended"]
    assert outcomes(trainer_sync.push("home", "parquet:archive", all=True)) == ["unchanged"]
    [index] = Path("archive").rglob("assets.jsonl")
    entries = [json.loads(line) for line in index.read_text().splitlines()]
    found = {(it["name"], it["step"]): (index.parent.parent / it["file"]).read_bytes() for it in entries}
    assert found["picture", 7] == found["adapter:v0/one.png", None] == png(1)
    assert json.loads(found["weights", 7]) == {"buckets": [[0, 1, 1], [1, 4, 2]]}
    assert json.loads(found["table", 7])["data"][0][1]["_type"] == "image"
    assert json.loads(found["gpu/0/utilization", None])["values"] == [50]
    assert "best" in json.loads(found["adapter:v0", None])["aliases"]
    assert (found["note", 7], b"printed" in found["output", None]) == (b"# hi", True)
    assert curves_in(trainer_sync.read("archive")[0]) == {"loss": [(0, "1.0")], "nested/a": [(0, "2.0")]}
    verdict = trainer_sync.verify("home", "parquet:archive", all=True)
    assert (outcomes(verdict), verdict.verdicts[0].missing) == (["different"], {"alerts": 1}), notes(verdict)
    assert trainer_sync.verify("home", "parquet:archive", all=True, accept="alerts").ok

    Trackio("home").sdk(
        "trackio.init('rich', name='user'); trackio.log({'loss': 1.0}); trackio.use_artifact('adapter:best')\n"
        "trackio.save('one.png'); trackio.finish()"
    )
    assert left_behind("home") == {"alerts": 1, "artifact links": 1, "unknown": 1}


@pytest.mark.parametrize(("path", "cause"), [("huggingface/gone.png", "is missing"), ("../expected.json", "outside")])
def test_an_image_that_is_not_in_the_media_folder_fails_by_name_after_the_curves(path, cause):
    folder = sample("trackio")
    value = json.dumps({"sample": {"_type": "trackio.image", "file_path": path}})
    sql(folder / "huggingface.db", "UPDATE metrics SET metrics = ? WHERE id = 7", value)
    [error] = errors(trainer_sync.push(folder, "parquet:archive", all=True)).values()
    assert "sample at step 10" in error
    assert cause in error
    assert outcomes(trainer_sync.verify(folder, "parquet:archive", match="basic", carry="none")) == ["identical"]


_LOGGER = """
import pathlib, time
trackio.init('huggingface', name='live')
step = 0
while not pathlib.Path('stop').exists():
    trackio.log({'loss': float(step)}, step=step)
    step += 1
    time.sleep(0.005)
trackio.finish()
print('logged', step)
"""


@pytest.mark.heavy
def test_pushes_and_reads_while_trackio_logs_to_the_same_project_harm_neither():
    tracker = Trackio("home")
    command = [sys.executable, "-c", QUIET + _LOGGER]
    with subprocess.Popen(
        command, env=tracker.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as logger:

        def live_steps():
            found = [run for run in trainer_sync.read(tracker.to) if run.name == "live"]
            steps = found[0].history.curve("loss")[0].tolist() if found else []
            assert steps == list(range(len(steps)))
            return len(steps)

        try:
            pushes, first = 0, None
            eventually(lambda: trainer_sync.push(save("run", rows(1)), tracker.to).ok and live_steps())
            while pushes < 5 or live_steps() < (first := first or live_steps()) + 400:
                pushes += 1
                assert outcomes(trainer_sync.push(save("run", rows(200 * pushes)), tracker.to)) == ["extended"]
        finally:
            Path("stop").touch()
        output = logger.communicate()[0]
    count = int(output.split("logged")[-1])
    assert "warn" not in output.lower()
    assert {run.name: run.curves for run in tracker.runs()} == {
        "live": {"loss": [(step, f"{step}.0") for step in range(count)]},
        "run": curves_of(rows(200 * pushes)),
    }


def test_the_code_and_environment_that_trackio_records_travel_so_that_the_source_may_go():
    tracker = Trackio("home")
    program = "trackio.init(project='p', name='a', group='g'); trackio.log({'loss': 1.5}); trackio.finish()"
    tracker.sdk(f"import trackio; {program}", TRACKIO_RECORD_PROVENANCE="1")
    to = ["parquet:archive", "wandb-offline:folders"]
    assert trainer_sync.push(tracker.to, to, all=True).ok
    assert outcomes(trainer_sync.verify(tracker.to, to, all=True)) == ["identical"] * 2
    [run] = trainer_sync.read("parquet:archive")
    assert run.params["trackio.environment"]["python"] == platform.python_version()


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)


def log_row(database, values):
    """As one more call of `trackio.log` in the first run."""
    sql(
        database,
        "INSERT INTO metrics (run_id, run_name, timestamp, step, metrics, log_id) "
        "SELECT run_id, run_name, '2100-01-01T00:00:00+00:00', 99, ?, lower(hex(randomblob(16))) FROM metrics LIMIT 1",
        json.dumps(values),
    )


@pytest.mark.parametrize("kind", ["trackio", "trackio-old"])
def test_a_folder_that_trackio_wrote_may_go_after_a_push_of_all(kind):
    assert left_behind(bare_sample(kind)) == {}


@pytest.mark.parametrize(
    "statements",
    [
        ["CREATE TABLE reviews (text)", "INSERT INTO reviews VALUES ('good')"],
        ["CREATE TABLE reviews (run_id, text)", "INSERT INTO reviews SELECT run_id, 'good' FROM metrics LIMIT 1"],
        ["ALTER TABLE metrics ADD COLUMN remark", "UPDATE metrics SET remark = 'odd' WHERE id = 1"],
        ["INSERT INTO configs VALUES (NULL, 'unlisted', 'early', '{\"lr\": 1}', '')"],
        ["INSERT INTO project_metadata VALUES ('owner', 'vision')"],
    ],
)
def test_a_table_a_column_or_a_row_that_no_push_reads_keeps_the_source(statements):
    folder = bare_sample("trackio")
    for statement in statements:
        sql(folder / "huggingface.db", statement)
    assert left_behind(folder) == {"unknown": 1}


@pytest.mark.parametrize(
    "value",
    [
        {"_type": "trackio.hologram"},
        {"_type": "trackio.markdown", "_value": "# hi", "author": "me"},
        [{"_type": "trackio.image", "file_path": "huggingface/a.png"}, "is only text, so the file stays behind"],
    ],
)
def test_a_value_that_is_not_carried_whole_keeps_the_source(value):
    folder = bare_sample("trackio")
    if isinstance(value, list):
        write(folder / "media/huggingface/a.png", "pixels")
    log_row(folder / "huggingface.db", {"scene": value})
    assert left_behind(folder) == {"unknown": 1}


def test_a_stray_file_keeps_the_folder_and_only_its_own_project():
    folder = bare_sample("trackio")
    for path in ("notes.txt", "media/other/a.png", "media/huggingface/files/saved.txt", "media/.DS_Store"):
        write(folder / path, "mine")
    assert left_behind(f"trackio:{folder}") == {"unknown": 3}
    assert left_behind(f"trackio:{folder}/huggingface.db") == {"unknown": 1}


def test_the_inbox_is_accounted_for_and_so_is_a_project_that_is_not_chosen():
    folder = bare_sample("trackio")
    line = {"v": 1, "kind": "metric", "project": "queued", "run": "a", "step": 0, "metrics": {"loss": 1.0}}
    line["timestamp"] = "2024-01-01T00:00:00+00:00"
    lines = [line, line | {"step": 1, "mood": "good"}, line | {"kind": "alert"}, line | {"kind": "poem"}]
    write(folder / "inbox/writer/00000001.jsonl", "\n".join(map(json.dumps, lines)))
    assert left_behind(folder, from_project="huggingface") == {"projects": 1}
    assert left_behind(folder) == {"alerts": 1, "unknown": 2}


def test_a_resumed_run_shows_its_new_params_and_keeps_one_that_somebody_has_edited():
    tracker = Trackio("home")
    trainer_sync.push(save("run", rows(20), max_steps=20, side={"config.json": {"owner": "me"}}), tracker.to)
    edit = "UPDATE configs SET config = json_set(CAST(config AS TEXT), '$.owner', 'you')"
    sql("home/huggingface.db", edit)
    assert outcomes(trainer_sync.push(save("run", rows(40), max_steps=40), tracker.to)) == ["extended"]
    [run] = tracker.runs()
    assert (run.params["max_steps"], run.params["owner"]) == (40, "you")


@pytest.fixture
def copy():
    """The id of a copy in `home` that has every kind of asset. Its source is `archive`."""
    [entry] = trainer_sync.push(save("run", rows(6)), "parquet:archive", files=True).runs
    attach(Path("archive/_files", entry.run_id), every_kind(2))
    [entry] = trainer_sync.push("archive", "trackio:./home", all=True).runs
    return entry.run_id.partition("/")[2]


def test_a_copy_that_has_lost_an_image_or_a_file_says_so_as_a_source(copy):
    assert left_behind("trackio:./home") == {}
    shutil.rmtree("whole")
    next(file for file in Path("home/media").rglob("*.png") if file.read_bytes() == png(12)).unlink()
    Path(f"home/media/huggingface/files/run-{copy}/trainer_state.json").unlink()
    assert left_behind("trackio:./home").keys() >= {"images", "files"}


@pytest.mark.parametrize("row", ["min(id)", "min(id) + 2", "max(id)"])
def test_a_copy_that_has_lost_a_row_says_so_as_a_source(row):
    trainer_sync.push(save("run", rows(6)), "trackio:./home")
    sql("home/huggingface.db", f"DELETE FROM metrics WHERE id = (SELECT {row} FROM metrics)")
    assert "points" in left_behind("trackio:./home")


def test_a_folder_that_also_holds_a_trainers_output_may_go_after_a_push_of_all():
    folder = bare_sample("trackio")
    save(folder / "output", [*rows(3), closing_row(3)])
    assert left_behind(folder) == {}
    write(folder / "notes.txt", "mine")
    write(folder / "media/huggingface/notes.txt", "mine")
    assert left_behind(folder) == {"unknown": 2}


@pytest.mark.parametrize(
    "path", ["{id}/drawing.png", "{id}/" + "0" * 32 + ".png", "{id}/3/deep.png", "files/run-{id}/notes.md"]
)
def test_a_file_that_somebody_adds_to_a_copy_keeps_it(copy, path):
    write(Path("home/media/huggingface", path.format(id=copy)), "mine")
    before = snapshot("home/media")
    assert outcomes(trainer_sync.remove("archive", "trackio:./home")) == ["kept"]
    assert outcomes(trainer_sync.push("archive", "trackio:./home", replace=True)) == ["kept"]
    assert snapshot("home/media") == before
    assert outcomes(trainer_sync.remove("archive", "trackio:./home", force=True)) == ["removed"]
    assert snapshot("home/media") == {}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("call", "table"),
    [
        ("trackio.alert('hot')", "alerts"),
        ("trackio.log({'review': 'ship it'})", "metrics"),
        ("trackio.log_system({'gpu/0/temp': 70})", "system_metrics"),
    ],
)
def test_what_trackio_adds_to_a_copy_keeps_it_and_goes_with_it_by_force(call, table):
    tracker = Trackio("home")
    trainer_sync.push(save("run", rows(3)), tracker.to)
    tracker.sdk(f"trackio.init('huggingface', name='run', resume='must'); {call}; trackio.finish()")
    before = sql("home/huggingface.db", f"SELECT * FROM {table}")
    assert outcomes(trainer_sync.remove("run", tracker.to)) == ["kept"]
    assert sql("home/huggingface.db", f"SELECT * FROM {table}") == before != []
    assert outcomes(trainer_sync.remove("run", tracker.to, force=True)) == ["removed"]
    assert sql("home/huggingface.db", f"SELECT * FROM {table}") == []


def test_rows_that_wait_in_the_inbox_keep_a_copy(copy):
    line = {"v": 1, "kind": "metric", "project": "huggingface", "run": "run", "run_id": copy, "metrics": {"a": 1}}
    write("home/inbox/writer/00000001.jsonl", json.dumps(line))
    assert outcomes(trainer_sync.remove("archive", "trackio:./home")) == ["kept"]


def test_a_row_that_comes_after_the_listing_stops_the_removal(copy):
    exporter, run_id = TrackioExporter("./home"), f"huggingface/{copy}"
    listed = exporter.other_entries(run_id)
    log_row("home/huggingface.db", {"mmlu": 0.5})
    before = sql("home/huggingface.db", "SELECT * FROM metrics")
    with pytest.raises(TemporaryError):
        exporter.remove_listed(run_id, exporter.files(run_id), listed)
    assert sql("home/huggingface.db", "SELECT * FROM metrics") == before


def test_replace_mends_a_copy_that_has_lost_its_first_row():
    trainer_sync.push(save("run", rows(6)), "trackio:./home")
    sql("home/huggingface.db", "DELETE FROM metrics WHERE id = (SELECT min(id) FROM metrics)")
    assert outcomes(trainer_sync.push("run", "trackio:./home", replace=True)) == ["replaced"]
    assert [curves_in(run) for run in trainer_sync.read("trackio:./home")] == [curves_of(rows(6))]


@pytest.mark.parametrize("path", ["{id}", "files/run-{id}", "run"])
def test_not_even_force_deletes_through_a_link_in_a_copy(copy, path):
    folder = Path("home/media/huggingface", path.format(id=copy))
    folder.symlink_to(folder.rename("elsewhere").absolute())
    before = snapshot("elsewhere")
    assert outcomes(trainer_sync.remove("archive", "trackio:./home", force=True)) == ["removed"]
    assert snapshot("elsewhere") == before != {}


def test_a_project_is_listed_once_however_many_runs_are_written(monkeypatch):
    listings, find = [], TrackioExporter.find
    monkeypatch.setattr(TrackioExporter, "find", lambda *arguments: listings.append(1) or find(*arguments))
    folders = [save(f"out/{seed}", rows(3, seed=seed)) for seed in range(4)]
    assert outcomes(trainer_sync.push(folders, "trackio:./home", jobs=1)) == ["created"] * 4
    assert len(listings) == 1


def test_an_edited_media_file_stays_when_the_source_logs_the_original_again():
    def push(last):
        [entry] = trainer_sync.push(save("run", rows(last)), "parquet:archive").runs
        fields = {"kind": "images", "name": "sample", "details": {"format": "png"}}
        attach(Path("archive/_files", entry.run_id), [Asset.of(png(1), step=it + 1, **fields) for it in range(last)])
        assert trainer_sync.push("archive", tracker.to, all=True).ok

    tracker = Trackio("home")
    push(1)
    [image] = Path("home/media").rglob("*.png")
    image.write_bytes(png(2))
    push(3)
    [run] = tracker.runs()
    paths = [row["sample"]["file_path"] for row in run.raw["rows"] if "sample" in row]
    assert [Path("home/media", path).read_bytes() for path in paths] == [png(2), png(1), png(1)]
    assert outcomes(trainer_sync.remove("archive", tracker.to)) == ["kept"]
    assert outcomes(trainer_sync.remove("archive", tracker.to, force=True)) == ["removed"]
    assert snapshot("home/media") == {}


def test_an_edited_caption_keeps_a_copy(copy):
    sql("home/huggingface.db", "UPDATE metrics SET metrics = replace(CAST(metrics AS TEXT), 'step 1', 'mine')")
    assert outcomes(trainer_sync.remove("archive", "trackio:./home")) == ["kept"]
    assert outcomes(trainer_sync.push("archive", "trackio:./home", replace=True)) == ["kept"]
