"""`--all` from and to MLflow, read back with MLflow's own client."""

import json
import math
import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.mlflow_assets import Stored, sample, sha256, with_assets
from tests.support import migrate, notes, outcomes
from trainer_sync.backends.mlflow.artifacts import FolderArtifacts
from trainer_sync.contract import Asset
from trainer_sync.testing.assets import every_kind, png, wav
from trainer_sync.testing.bench import Killed
from trainer_sync.toolkit import as_json

pytestmark = pytest.mark.slow

STORES = ["sqlite", "mlruns", pytest.param("server", marks=pytest.mark.heavy)]
opens_the_sample = pytest.mark.skipif(version("mlflow").startswith("2."), reason="its database is MLflow 3's")


@pytest.fixture
def store(new_tracker, monkeypatch):
    def make(kind):
        tracker = new_tracker(kind)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", tracker.uri)  # the client looks there for a server's artifacts
        return tracker

    return make


def missing(source, copy):
    return dict(migrate(source, copy, trainer_sync.verify, all=True).verdicts[0].missing)


def note_kinds(report):
    assert report.ok
    return {note.kind for entry in report.runs for note in entry.note_details}


def assert_has_the_sample(tracker, expected):
    stored, by_kind = Stored(tracker), {}
    for (kind, key), entry in expected.items():
        by_kind.setdefault(kind, {})[key] = entry
    images = {}
    for key, entry in by_kind["image"].items():
        for at, (step, image) in enumerate(zip(entry["steps"], entry["values"], strict=True)):
            position = entry["steps"][:at].count(step)
            images[f"{key}/{position}" if position else key, step] = image["sha256"]
    assert stored.images() == images
    for path, entry in by_kind["table"].items():
        data = [row for table in entry["values"] for row in table["data"]]
        cells = [[cell["sha256"] if isinstance(cell, dict) else cell for cell in row] for row in data]
        assert stored.table(path) == [entry["values"][0]["columns"], *cells]
    for key, entry in by_kind["system"].items():
        assert [(step, value) for step, _, value in stored.curve(key)] == list(enumerate(entry["values"]))
    for path, entry in by_kind["file"].items():
        assert sha256(stored.files[path]) == entry["sha256"]
    [used], dataset = stored.client.get_run(stored.id).inputs.dataset_inputs, by_kind["dataset"]["sums-train"]
    assert (dict(used.dataset).items() <= dataset.items(), used.tags[0].value) == (True, dataset["context"])
    tags = stored.client.get_experiment_by_name(tracker.experiment).tags
    assert by_kind["experiment_tags"]["rich"]["tags"].items() <= tags.items()
    assert stored.run.data.tags["mlflow.note.content"] == by_kind["notes"]["mlflow.note.content"]["text"]


@pytest.mark.parametrize("kind", STORES)
def test_everything_in_the_sample_arrives_and_comes_back_through_an_archive(kind, store, new_tracker):
    (source, expected), copy = sample(), store(kind)
    report = migrate(source, copy, all=True)
    assert (outcomes(report), "tags are not copied" in notes(report)) == (["created"], False)
    assert_has_the_sample(copy, expected)
    assert (missing(source, copy), outcomes(migrate(source, copy, all=True))) == ({}, ["unchanged"])

    archive, home = new_tracker("parquet"), store("sqlite")
    assert migrate(copy, archive, all=True).ok and migrate(archive, home, all=True).ok
    assert_has_the_sample(home, expected)
    assert missing(source, home) == missing(copy, home) == {}
    assert len(home.client.load_table("0", "completions.json")) == 9
    assert outcomes(migrate(source, home, trainer_sync.remove)) == ["removed"]


def test_a_push_of_numbers_counts_what_it_leaves_and_files_alone_are_still_drawn(store):
    (source, _), copy = sample(), store("sqlite")
    said = notes(migrate(source, copy, carry="none"))
    assert all(count in said for count in ("datasets (1)", "images (12)", "system (4)", "tables (2)")), said
    assert "mlflow.loggedImages" not in copy.runs()[0].raw.data.tags
    assert migrate(source, copy, files=True).ok
    assert len(copy.client.load_table("0", "completions.json")) == 9
    assert copy.runs()[0].raw.data.tags["mlflow.loggedImages"] == "True"

    assert migrate(source, copy, all=True).ok
    assert (missing(source, copy), outcomes(migrate(source, copy, all=True))) == ({}, ["unchanged"])
    assert sum(path.startswith("images/") for path in Stored(copy).files) == 24
    assert len(copy.client.load_table("0", "completions.json")) == 9


def test_each_kind_from_another_tracker_has_its_form_and_grows(store):
    copy = store("sqlite")
    memory = {"times_ms": [5, 9], "values": [2_500_000, 21_474_836_480]}
    odd = {"columns": ["step", "x", "x"], "data": [["1", math.nan, 2]]}
    more = [
        Asset.of(as_json(memory), kind="system", name="gpu.1.memoryAllocatedBytes", details={"naming": "wandb"}),
        Asset.of(as_json(memory), kind="system", name="disk./.usageGB", details={"naming": "wandb"}),
        Asset.of(as_json(odd), kind="tables", name="completions", step=0),
    ]
    for last in (1, 2):
        assert trainer_sync.push(source := with_assets([*every_kind(last), *more], last), copy.to, all=True).ok
    assert outcomes(trainer_sync.verify(source, copy.to, all=True)) == ["identical"]
    stored = Stored(copy)
    assert {("samples/grid", 2): sha256(png(12)), ("samples/grid/1", 2): sha256(png(22))}.items() <= (
        stored.images().items()
    )
    assert stored.table("trainer-sync/captions.json")[1:] == [
        [n, "images", "samples/grid", f"step {n}"] for n in (1, 2)
    ]
    assert stored.table("trainer-sync/tables/completions.json") == [
        ["step", "step_2", "x", "x_2", "prompt", "reward", "image"],
        [0, "1", "NaN", 2, None, None, None],
        *([n, None, None, None, "a|b\n<script>", n / 3, sha256(png(n))] for n in (1, 2)),
    ]
    assert stored.table("trainer-sync/histograms/weights.json")[::4] == [
        ["step", "left", "right", "count"],
        [2, 0.1, 3, 5],
    ]
    assert stored.table("trainer-sync/text/answer.json") == [["step", "text"], [1, "奖励 1"], [2, "奖励 2"]]
    assert {
        "trainer-sync/audio/speech/step-000000002.wav": wav(2),
        "trainer-sync/html/report/step-000000001.html": b"<h1>1</h1>",
        "trainer-sync/console/stdout.log": b"step 1\nstep 2\n",
        "trainer-sync/artifacts/adapter/v0/files/weights/adapter.bin": b"\0weights",
    }.items() <= stored.files.items()
    assert json.loads(stored.files["trainer-sync/artifacts/adapter/v0/artifact.json"])["aliases"] == ["best"]
    start = 1_700_000_000_000
    assert stored.curve("system/gpu_0_utilization_percentage") == [(0, start + 1000, 1.1), (1, start + 2000, 2.1)]
    assert stored.curve("system/gpu_1_memory_usage_megabytes") == [(0, 5, 2.5), (1, 9, 21474.83648)]
    assert len(stored.curve("system/disk._.usageGB")) == 2
    assert not [name for name in trainer_sync.read(copy.to)[0].history.names if "system" in name]


def test_a_kill_after_any_file_loses_and_doubles_nothing(store, monkeypatch):
    def chosen(last):
        return [it for it in every_kind(last) if it.name in ("completions", "samples/grid") and not it.position]

    upload, finished, fuse = FolderArtifacts.upload, False, 0
    while not finished:
        copy, fuse = store("sqlite"), fuse + 1
        shutil.rmtree("board", ignore_errors=True)
        assert trainer_sync.push(with_assets(chosen(1), 1), copy.to, all=True).ok
        source, left = with_assets(chosen(2), 2), iter(range(fuse - 1))

        def mortal(*arguments, left=left):
            upload(*arguments)
            if next(left, None) is None:
                raise Killed

        with monkeypatch.context() as patch:
            patch.setattr(FolderArtifacts, "upload", mortal)
            try:
                finished = trainer_sync.push(source, copy.to, all=True).ok
            except Killed:
                finished = False
        assert trainer_sync.push(source, copy.to, all=True).ok
        assert outcomes(trainer_sync.verify(source, copy.to, all=True)) == ["identical"]
        stored = Stored(copy)
        assert list(stored.images()) == [("samples/grid", 1), ("samples/grid", 2)]
        for path in ("trainer-sync/tables/completions.json", "trainer-sync/captions.json"):
            assert [row[0] for row in stored.table(path)] == ["step", 1, 2]
    assert fuse > 5


def an_image(stored):
    return next(path for path in sorted(stored.folder.glob("images/*.png")) if "compressed" not in path.name)


def change_a_cell(stored):
    table = stored.folder / "completions.json"
    table.write_bytes(table.read_bytes().replace(b"1433", b"1434"))


def change_a_twin(stored):
    twin = next(stored.folder.glob("images/*compressed*"))
    other = twin.read_bytes()[::-1]
    twin.unlink()  # it may be the image under a second name
    twin.write_bytes(other)


DAMAGE = {
    "a deleted image": (lambda it: an_image(it).unlink(), {"images": 1}),
    "a deleted twin": (lambda it: next(it.folder.glob("images/*compressed*")).unlink(), {"images": 1}),
    "other bytes": (lambda it: an_image(it).write_bytes(an_image(it).read_bytes()[::-1]), {"images": 1}),
    "another twin": (change_a_twin, {"images": 1}),
    "the tag that draws images": (lambda it: it.client.delete_tag(it.id, "mlflow.loggedImages"), {"images": 12}),
    "the tag that draws tables": (lambda it: it.client.delete_tag(it.id, "mlflow.loggedArtifacts"), {"tables": 4}),
    "a changed cell": (change_a_cell, {"tables": 1}),
    "a cell's image": (lambda it: next(it.folder.glob("table_images/*/*/*")).unlink(), {"tables": 1}),
    "a lost tag": (lambda it: it.client.delete_tag(it.id, "kl"), {"tags": 1}),
    "a lost note": (lambda it: it.client.delete_tag(it.id, "mlflow.note.content"), {"description": 1}),
    "an experiment's tag": (lambda it: it.client.delete_experiment_tag("0", "team"), {"artifacts": 1}),
    "a further sample": (lambda it: it.client.log_metric(it.id, "system/gpu_0_power_usage_watts", 1), {"system": 1}),
}


def test_verify_finds_each_kind_of_damage_in_the_copy(store):
    source, _ = sample()
    for name, (damage, expected) in DAMAGE.items():
        copy = store("sqlite")
        assert migrate(source, copy, all=True).ok
        if name != "an experiment's tag" or hasattr(copy.client, "delete_experiment_tag"):
            damage(Stored(copy))
            assert missing(source, copy) == expected, name
    shutil.rmtree(Stored(copy).folder)
    assert missing(source, copy).items() >= {"images": 12, "tables": 4, "files": 6}.items()


def test_a_push_puts_deleted_images_and_tables_back(store):
    (source, expected), copy = sample(), store("sqlite")
    migrate(source, copy, all=True)
    for name in ("a deleted image", "a cell's image"):
        DAMAGE[name][0](Stored(copy))
    sorted(Stored(copy).folder.glob("images/*compressed*"))[-1].unlink()
    (Stored(copy).folder / "completions.json").unlink()
    assert migrate(source, copy, all=True).ok
    assert_has_the_sample(copy, expected)


def test_a_source_whose_artifact_root_is_gone_is_never_called_identical(store):
    (source, _), copy = sample(), store("sqlite")
    shutil.rmtree("rich/mlruns")
    assert "absent" in note_kinds(migrate(source, copy, all=True))
    assert missing(source, copy) == {"files": 1}


@opens_the_sample
def test_an_image_that_the_source_has_lost_and_an_experiment_without_runs_are_counted(store):
    (source, _), copy = sample(), store("mlruns")
    next(Path("rich").glob("mlruns/*/*/artifacts/images/*.png")).unlink()
    source.client.create_experiment("plans", tags={"mlflow.note.content": "What to try next."})
    assert {"not_carried", "absent"} <= note_kinds(trainer_sync.push(source.to, copy.to, all=True))
    [verdict] = trainer_sync.verify(source.to, copy.to, all=True).verdicts
    assert verdict.missing == {"images": 1, "experiments": 1}


@opens_the_sample
def test_a_copy_is_compared_with_its_original_by_content():
    original, _ = sample()

    def lacks():
        return trainer_sync.verify("parquet:copy", original.to, all=True).verdicts[0].missing

    trainer_sync.push(original.to, "parquet:copy", all=True)
    assert lacks() == {}
    [files] = Path("copy/_files").iterdir()
    (files / "added.txt").write_text("Only the copy has this.")
    image = next(Path("rich").glob("mlruns/*/*/artifacts/images/*.png"))
    image.write_bytes(image.read_bytes()[::-1])
    original.client.delete_tag(original.runs()[0].raw.info.run_id, "kl")
    assert lacks() == {"files": 1, "images": 1, "tags": 1}


def test_a_users_own_file_among_the_images_hides_none_and_a_cell_reads_no_other_file(store):
    (source, _), copy = sample(), store("sqlite")
    [files] = Path("rich").glob("mlruns/*/*/artifacts")
    (files / "images/cat.png").write_bytes(png(1))
    table = json.loads((files / "eval/predictions.json").read_bytes())
    table["data"][0][1]["filepath"] = "../../../../expected.json"
    (files / "eval/predictions.json").write_text(json.dumps(table))
    assert "All arrived but 1 asset: eval/predictions.json" in migrate(source, copy, all=True).runs[0].error
    stored = Stored(copy)
    assert (len(stored.images()), png(1) in stored.files.values()) == (12, True)
    assert Path("rich/expected.json").read_bytes() not in stored.files.values()
    assert missing(source, copy) == {"tables": 1}


def test_a_kind_of_record_that_a_later_mlflow_adds_is_named(store):
    (source, _), copy = sample(), store("sqlite")
    with closing(sqlite3.connect("rich/mlflow.db")) as database:
        database.executescript("CREATE TABLE polls (experiment_id INT); INSERT INTO polls VALUES (1), (1), (0)")
    assert "polls" in notes(migrate(source, copy, all=True))
    assert missing(source, copy) == {"unknown": 2}


def test_an_experiments_own_value_is_never_overwritten(store):
    (source, _), copy = sample(), store("sqlite")
    copy.client.set_experiment_tag("0", "team", "vision")
    assert "store_caveats" in note_kinds(migrate(source, copy, all=True))
    tags = copy.client.get_experiment("0").tags
    assert (tags["team"], tags["mlflow.note.content"]) == ("vision", "Runs that compare KL weights.")
    kept = json.loads(Stored(copy).files["trainer-sync/artifacts/experiment/v0/project.json"])
    assert (kept["metadata"], missing(source, copy)) == ({"team": "alignment"}, {})


@pytest.mark.parametrize("kind", STORES)
def test_logged_models_and_datasets_are_carried_and_traces_and_registered_models_counted(kind, store):
    from mlflow import entities

    copy, source = store("mlruns"), store(kind)
    client, source.experiment = source.client, f"with-{Path.cwd().name}"
    if not hasattr(client, "create_logged_model"):
        pytest.skip("before MLflow 3, a model is among its run's files")
    experiment = client.create_experiment(
        source.experiment, None if kind == "server" else str(Path("files").absolute())
    )
    run_id = client.create_run(experiment).info.run_id
    client.log_metric(run_id, "loss", 1)
    client.log_metric(run_id, "system/node-1/cpu_utilization_percentage", 50, 7)
    client.log_text(run_id, "hello", "a.txt")
    private = json.dumps({"url": "https://me:open-sesame@example.org/data"})
    client.log_inputs(run_id, [entities.DatasetInput(entities.Dataset(name, "0", "http", private)) for name in "ab"])
    model = client.create_logged_model(experiment, "policy", run_id, params={"rank": "8"})
    Path("weights.bin").write_bytes(b"\0weights")
    client.log_model_artifact(model.model_id, "weights.bin")
    client.create_model_version(client.create_registered_model(source.experiment).name, f"runs:/{run_id}/a", run_id)
    for metadata in ({"mlflow.sourceRun": run_id}, {}):
        location = entities.TraceLocation.from_experiment_id(experiment)
        trace = entities.TraceInfo(f"tr-{run_id[1:]}{len(metadata)}", location, 1, entities.TraceState.OK)
        trace.trace_metadata, trace.execution_duration = metadata, 1
        client._tracking_client.store.start_trace(trace)

    said = notes(migrate(source, copy, carry="none"))
    assert all(it in said for it in ("datasets (2)", "logged models (1)", "registered models (1)", "traces (1)")), said
    assert migrate(source, copy, all=True).ok
    assert missing(source, copy) == {"logged models": 1, "registered models": 1, "traces": 2}
    stored, folder = Stored(copy), f"trainer-sync/artifacts/policy/{model.model_id}"
    assert stored.files[f"{folder}/files/weights.bin"] == b"\0weights"
    assert json.loads(stored.files[f"{folder}/model.json"])["metadata"]["params"] == {"rank": "8"}
    assert stored.curve("system/node-1/cpu_utilization_percentage") == [(0, 7, 50)]
    sources = [used.dataset.source for used in stored.client.get_run(stored.id).inputs.dataset_inputs]
    assert [("example.org/data" in it, "open-sesame" in it) for it in sources] == [(True, False)] * 2


def assert_is_kept(source, copy):
    assert outcomes(trainer_sync.remove(source, copy.to)) == ["kept"]
    assert outcomes(trainer_sync.push(source, copy.to, replace=True)) == ["kept"]


def push_steps(copy, last, *names):
    source = with_assets([it for it in every_kind(last) if it.name in names], last)
    assert trainer_sync.push(source, copy.to, all=True).ok
    return source


@pytest.mark.parametrize("row", [{"step": 1}, {"step": 2}, {"step": 9}, {}])
def test_a_row_that_somebody_logs_to_a_table_stays_and_keeps_the_copy(store, row):
    copy, path = store("sqlite"), "trainer-sync/text/answer.json"
    source = push_steps(copy, 1, "answer")
    copy.client.log_table(Stored(copy).id, row | {"text": "mine"}, path)
    assert_is_kept(source, copy)
    push_steps(copy, 2, "answer")
    assert Stored(copy).table(path)[1:] == [[1, "奖励 1"], [2, "奖励 2"], [row.get("step"), "mine"]]
    assert outcomes(trainer_sync.verify(source, copy.to, all=True)) == ["identical"]
    assert_is_kept(source, copy)
    assert trainer_sync.push(copy.to, "parquet:onward", all=True).ok
    assert trainer_sync.verify(copy.to, "parquet:onward", all=True).verdicts[0].missing == {"tables": 1}


def test_a_table_without_steps_grows_around_an_added_row_and_column(store):
    def push(*answers):
        table = as_json({"columns": ["q"], "data": [[it] for it in answers]})
        source = with_assets([Asset.of(table, kind="tables", name="t.json")], len(answers))
        assert trainer_sync.push(source, copy.to, all=True).ok
        return source

    copy = store("sqlite")
    source, run_id = push("a"), Stored(copy).id
    copy.client.log_dict(run_id, {"columns": ["q", "grade"], "data": [["a", "good"]]}, "t.json")
    assert_is_kept(source, copy)
    copy.client.log_table(run_id, {"q": "mine"}, "t.json")
    push("a", "b")
    assert Stored(copy).table("t.json") == [["q", "grade"], ["a", "good"], ["b", None], ["mine", None]]


def test_a_table_that_somebody_logged_first_keeps_its_rows(store):
    copy = store("sqlite")
    push_steps(copy, 1)
    copy.client.log_table(copy.runs()[0].raw.info.run_id, {"q": "mine"}, "t.json")
    table = Asset.of(as_json({"columns": ["step", "q"], "data": [[2, "a"]]}), kind="tables", name="t.json", step=2)
    source = with_assets([table], 2)
    assert trainer_sync.push(source, copy.to, all=True).ok
    assert Stored(copy).table("t.json")[1:] == [[2, "a"], [None, "mine"]]
    assert_is_kept(source, copy)


def test_edited_and_added_captions_stay_and_keep_the_copy(store):
    copy, path = store("sqlite"), "trainer-sync/captions.json"
    source = push_steps(copy, 1, "samples/grid")
    assert outcomes(trainer_sync.push(source, copy.to, replace=True)) == ["replaced"]
    stored = Stored(copy)
    copy.client.log_text(stored.id, stored.files[path].decode().replace("step 1", "mine"), path)
    assert_is_kept(source, copy)
    copy.client.log_table(stored.id, {"step": 1, "kind": "images", "key": "samples/grid", "by": "me"}, path)
    next(stored.folder.glob("images/*grid+*compressed*")).unlink()  # so that it is sent again, with its caption
    push_steps(copy, 2, "samples/grid")
    assert [row[3:] for row in Stored(copy).table(path)[1:]] == [["mine", None], [None, "me"], ["step 2", None]]


def test_an_image_that_is_replaced_beside_its_preview_keeps_the_copy(store):
    copy = store("sqlite")
    source = push_steps(copy, 1, "a+b")
    image = an_image(Stored(copy))
    image.unlink()  # its preview may be the same file
    image.write_bytes(png(99))
    assert_is_kept(source, copy)


def test_an_edited_image_of_a_cell_stays_when_the_source_logs_the_original_again(store):
    copy = store("sqlite")
    [first] = [it for it in every_kind(1) if it.name == "completions"]
    assert trainer_sync.push(with_assets([first], 1), copy.to, all=True).ok
    [image] = Stored(copy).folder.glob("table_images/**/*.png")
    image.write_bytes(b"mine")
    source = with_assets([first, replace(first, step=2)], 2)
    assert trainer_sync.push(source, copy.to, all=True).ok
    table = Stored(copy).table("trainer-sync/tables/completions.json")
    assert [row[-1] for row in table[1:]] == [sha256(b"mine"), sha256(png(1))]
    assert_is_kept(source, copy)
