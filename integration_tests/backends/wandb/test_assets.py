"""Images, tables, system metrics, artifacts and the rest, to and from W&B."""

import json
import shutil
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb, WandbOffline, _in_sdk
from integration_tests.wandb_rich import SAMPLE, assert_has_the_sample, expected, read_with_sdk, sha
from integration_tests.wandb_store import HISTORY
from tests.support import notes, outcomes

SOURCE = "wandb-offline:rich"


@pytest.fixture(autouse=True)
def rich(standin, tmp_path):
    """The sample's folder. The rate limit is lifted, since each table takes five queries."""
    standin.quota = 10_000
    return next(shutil.copytree(SAMPLE, tmp_path / "rich").glob("wandb/offline-run-*"))


def push(source, to, **options):
    return trainer_sync.push(source, to, all=True, **options)


def assert_whole(source, to, **options):
    report = trainer_sync.verify(source, to, all=True, **options)
    assert outcomes(report) == ["identical"], notes(report)


def sync_sample(standin, rich, monkeypatch):
    """The sample's records name its artifacts' files relative to its root."""
    with monkeypatch.context() as patch:
        patch.chdir(copy := shutil.copytree("rich", Path("synced").absolute()))
        _in_sdk(standin, ["-m", "wandb", "sync"], copy / "wandb" / rich.name)
    standin.dump()
    return standin.runs["me/rich/f3bd0683"]


@pytest.mark.heavy
def test_the_sample_arrives_on_the_service_and_comes_back_the_same(standin):
    assert outcomes(push(SOURCE, "wandb")) == ["created"]
    assert_has_the_sample(read_with_sdk(standin, "me/rich"))
    assert_whole(SOURCE, "wandb")
    del standin.calls[:]
    assert outcomes(push(SOURCE, "wandb")) == ["unchanged"]
    assert [call["op"] for call in standin.calls if "query" not in call] == ["download"]  # the index
    assert outcomes(push("wandb:rich", "wandb-offline:back")) == ["created"]
    assert_whole(SOURCE, "wandb-offline:back")


@pytest.mark.heavy
def test_the_sample_arrives_through_the_archive_a_folder_and_wandb_sync(standin):
    assert (
        outcomes(push(SOURCE, "parquet:backup"))
        == outcomes(push("parquet:backup", "wandb-offline:carry"))
        == ["created"]
    )
    WandbOffline("carry").sync(standin)
    assert_has_the_sample(read_with_sdk(standin, "me/rich"))
    assert_whole(SOURCE, "wandb")
    assert outcomes(push("wandb:rich", "parquet:again")) == ["created"]
    assert_whole(SOURCE, "parquet:again")


@pytest.mark.heavy
def test_a_run_that_the_sdk_has_uploaded_is_read_whole_from_the_service(standin, rich, monkeypatch):
    sync_sample(standin, rich, monkeypatch)
    standin.projects["me/rich"] = {"description": "KL weights"}
    numbers_only = trainer_sync.push("wandb:rich", "parquet:plain", carry="none")
    assert "artifacts (1), audio (3), console (1)" in notes(numbers_only)
    assert outcomes(trainer_sync.push("wandb:rich", "parquet:plain")) == ["extended"]
    assert_whole("wandb:rich", "parquet:plain")
    assert outcomes(push("wandb:rich", "wandb:other/copy")) == ["created"]
    assert_has_the_sample(read_with_sdk(standin, "other/copy"))
    assert_whole("wandb:rich", "wandb:other/copy")
    [copy] = [run for run in standin.runs.values() if run.project == "copy"]
    assert any(b'"description":"KL weights"' in content for content in copy.files.values())

    standin.projects["me/rich"]["reports"], standin.most_samples = 2, 4
    [verdict] = trainer_sync.verify("wandb:rich", "wandb:other/copy", all=True).verdicts
    assert (verdict.missing["reports"], verdict.missing["system"]) == (2, 2 + 4)  # samples, and their curves


def first(run, part):
    return next(name for name in sorted(run.files) if part in name)


def change_a_cell(standin, run):
    blobs = standin.artifacts.blobs
    key = next(key for key, blob in blobs.items() if b"177 apples" in blob)
    blobs[key] = blobs[key].replace(b"177 apples", b"178 apples")


def change_a_count(standin, run):
    at = next(at for at, row in enumerate(run.rows()) if "reward_spread" in row)
    run.rows()[at]["reward_spread"]["values"][0] += 1
    run.write(HISTORY, at, [json.dumps(run.rows()[at])])


DAMAGE = {
    "photo at step 42": lambda _, run: run.files.pop(first(run, "photo")),
    "val grid": lambda _, run: run.files.update({first(run, "val_grid"): run.files[first(run, "val_grid")][::-1]}),
    "completions at step 14": change_a_cell,
    "completions at step 28": lambda _, run: run.files.update(
        {first(run, "completions_28"): b'{"columns":[],"data":[]}'}
    ),
    "reward_spread at step 14": change_a_count,
    "adapter:v0": lambda standin, _: setattr(
        standin.artifacts.versions(("me", "rich", "adapter"))[0], "state", "DELETED"
    ),
    "baseline": lambda _, run: run.fields["tags"].remove("baseline"),
    "description": lambda _, run: run.fields.update(notes=""),
}


def test_verify_names_each_thing_that_is_lost_or_changed(standin):
    push(SOURCE, "wandb")
    standin.dump()
    [run] = standin.runs.values()
    assert_whole(SOURCE, "wandb")
    for damage in DAMAGE.values():
        damage(standin, run)
    report = trainer_sync.verify(SOURCE, "wandb", all=True)
    assert (outcomes(report), [name for name in DAMAGE if name not in notes(report)]) == (["different"], [])


def test_a_push_puts_a_deleted_image_of_a_list_back_without_a_second_row(standin):
    push(SOURCE, "wandb")
    [(path, before)] = standin.dump().items()
    del standin.runs[path].files[first(standin.runs[path], "val_grid_28")]
    assert push(SOURCE, "wandb").ok
    assert (standin.dump()[path]["history"], standin.dump()[path]["files"]) == (before["history"], before["files"])
    assert_whole(SOURCE, "wandb")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("op", "skip"),
    [("upload", 3), ("CommitArtifact", 0), ("CommitArtifact", 2), *(("file_stream", at) for at in range(3, 11))],
)
def test_a_request_that_takes_effect_and_then_fails_the_push_doubles_nothing(standin, op, skip):
    standin.faults[op] = {"status": 400, "skip": skip, "times": 1, "applied": True}
    push(SOURCE, "wandb")
    assert standin.faults[op]["times"] == 0
    assert push(SOURCE, "wandb").ok
    assert_whole(SOURCE, "wandb")
    [run] = standin.dump().values()
    assert (len(run["history"]), run["system_rows"], len(run["console"])) == (6 + 8 * 3 + 2, 6, 7)
    assert len(standin.artifacts.of_run(*standin.runs)) == 5


def test_media_that_was_never_downloaded_or_is_damaged_fails_by_name_and_arrives_later(standin, rich):
    next(rich.glob("files/media/images/photo*")).unlink()
    next(rich.glob("files/media/audio/speech/sample_3*")).write_bytes(b"cut")
    weights = next(file for file in Path("rich/artifacts/staging").iterdir() if file.stat().st_size == 512)
    weights.write_bytes(bytes(512))
    error = push(SOURCE, "wandb").runs[0].error
    assert error.startswith("All arrived but 3 assets: adapter:v0/weights/adapter.bin, speech/sample at step 14")
    assert "photo at step 42" in error
    shutil.copytree(SAMPLE, "rich", dirs_exist_ok=True)
    assert push(SOURCE, "wandb").ok
    assert_whole(SOURCE, "wandb")
    newest = standin.artifacts.versions(("me", "rich", "adapter"))[-1]
    assert (sorted(newest.manifest["contents"]), "best" in newest.aliases) == (
        sorted(expected("artifact")[0]["files"]),
        True,
    )


def test_a_folder_without_its_artifacts_gives_the_tables_that_its_run_files_hold_whole():
    shutil.rmtree("rich/artifacts")
    error = trainer_sync.push(SOURCE, "parquet:backup", carry=["tables"]).runs[0].error
    assert "1 asset: eval/predictions at step 42. The run file lacks the media of the column image" in error


def test_a_push_of_the_numbers_counts_what_it_leaves_and_sends_none_of_it(standin):
    counts = "artifacts (1), audio (3), console (1), histograms (6), images (13), system (4), tables (4), text (3)"
    assert f"not carried: {counts}" in notes(trainer_sync.push(SOURCE, "wandb", carry="none"))
    [run] = standin.dump().values()
    assert (run["system_rows"], run["console"], standin.artifacts.all) == (0, [], {})


LOGGER = """
import numpy, pathlib, wandb
pathlib.Path("clip.mp4").write_bytes(b"clip")
with wandb.init(project="odd", settings=wandb.Settings(console="off", x_disable_machine_info=True)) as run:
    run.log({"loss": 1, "big": wandb.Table(["n"], [[n] for n in range(10_050)])}, step=5)
    clips = [wandb.Video("clip.mp4", format="mp4", caption=text) for text in "ab"]
    run.log({"loss": 2, "nested": {"clips": clips}, "cloud": wandb.Object3D(numpy.ones((2, 3)))}, step=9)
    run.log({"arrays": wandb.Table(["matrix"], [[numpy.eye(2)]])}, step=9)
    run.summary["last"] = wandb.Html("<b>done</b>", inject=False)
    data = wandb.Artifact("corpus", "dataset")
    data.add_reference("s3://bucket/corpus.txt", name="corpus.txt", checksum=False)
    run.log_artifact(data).wait()
    run.use_artifact(data)
"""


@pytest.mark.heavy
def test_long_tables_clips_summaries_and_references_that_the_sdk_logged_arrive(standin):
    Wandb(standin).sdk(LOGGER)
    standin.dump()
    report = push("wandb:odd", "wandb:other/copy")
    assert (outcomes(report), "other media" in notes(report)) == (["created"], True)
    seen = read_with_sdk(standin, "other/copy")
    assert sorted(seen["tables"], key=json.dumps) == [
        {"columns": ["matrix"], "data": [[[[1, 0], [0, 1]]]]},
        {"columns": ["n"], "data": [[n] for n in range(10_050)]},
    ]
    [(step, clips)] = [
        (row["trainer_sync/step"], row["nested.clips"]) for row in seen["rows"] if row.get("nested.clips")
    ]
    assert (step, [(seen["files"][it["path"]], it["caption"]) for it in clips["videos"]]) == (
        9,
        [(sha(b"clip"), "a"), (sha(b"clip"), "b")],
    )
    assert seen["files"][seen["summary"]["last"]["path"]] == sha(b"<b>done</b>")
    assert seen["artifacts"]["corpus:v0"]["files"] == {"corpus.txt": "s3://bucket/corpus.txt"}
    [verdict] = trainer_sync.verify("wandb:odd", "wandb:other/copy", all=True).verdicts
    assert verdict.missing == {"other media": 1}
