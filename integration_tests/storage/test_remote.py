"""Sources and destinations behind fsspec: zip files, and a real S3 API on loopback."""

import shutil
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Parquet, TensorBoard
from tests.support import cli, closing, curves_in, curves_of, log_history, outcomes, rows, save
from trainer_sync.storage.remote import Remote


def test_a_zip_file_gives_the_same_run_as_its_folder(live):
    folder = live("basic")
    shutil.make_archive("runs", "zip", folder)
    [plain] = trainer_sync.read(folder / "output")
    for url in ("zip://::runs.zip", "zip://output::runs.zip"):
        [run] = trainer_sync.read(url)
        assert (run.name, curves_in(run), run.params, run.scores) == (
            "output",
            curves_in(plain),
            plain.params,
            plain.scores,
        )
        assert not run.times_estimated


@pytest.mark.heavy
def test_a_tree_on_s3_is_read_without_its_weights(bucket, live, monkeypatch):
    folder = live("basic") / "output"
    (folder / "checkpoint-10/model.safetensors").write_bytes(bytes(1000))
    bucket.put(str(folder), "bucket/jobs/one", recursive=True)
    opened, original = [], Remote.open
    monkeypatch.setattr(Remote, "open", lambda file: opened.append(file.name) or original(file))
    [run] = trainer_sync.read("s3://bucket/jobs")
    assert (run.name, curves_in(run), run.params["hub_token"]) == ("one", curves_of(log_history(folder)), "<HUB_TOKEN>")
    assert ("trainer_state.json" in opened, "model.safetensors" in opened) == (True, False)
    missing = cli("show", "s3://bucket/typo")
    assert (missing.returncode, "s3://bucket/typo: no such file" in missing.stderr) == (2, True)


@pytest.mark.heavy
@pytest.mark.parametrize(("kind", "reader"), [("tensorboard", TensorBoard), ("parquet", Parquet)])
def test_a_run_is_created_and_extended_on_s3(bucket, kind, reader):
    to, log = f"{kind}:s3://bucket/out", [*rows(12), closing(12)]
    assert outcomes(trainer_sync.push(save("run", log[:5]), to)) == ["created"]
    assert [outcomes(trainer_sync.push(save("run", log), to)) for _ in range(2)] == [["extended"], ["unchanged"]]
    assert outcomes(trainer_sync.verify("run", to)) == ["identical"]
    bucket.get("bucket/out", "copy", recursive=True)
    assert [run.curves for run in reader(Path("copy")).runs()] == [curves_of(log)]
    assert curves_in(trainer_sync.read("s3://bucket/out")[0]) == curves_of(log)
