"""What is too large for one request to W&B's object store, or too long for one of its fields."""

import random
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.trackers import Wandb, WandbOffline
from tests.support import outcomes, rows, save
from trainer_sync.backends.wandb.service import multipart
from trainer_sync.model import Asset, as_json
from trainer_sync.testing.assets import attach

WEIGHTS = random.Random(0).randbytes(25_000)
SOURCE = "tensorboard:board"


@pytest.fixture
def model(standin, monkeypatch):
    """A source with an artifact, one of whose files takes three parts."""
    monkeypatch.setattr(multipart, "FROM_BYTES", 15_000)
    monkeypatch.setattr(multipart, "PART_BYTES", 10_000)
    standin.quota, standin.largest_put = 10_000, 20_000
    [entry] = trainer_sync.push(save("out", rows(2)), SOURCE).runs
    about = {"type": "model", "description": None, "metadata": {}, "aliases": [], "references": {}}
    assets = [
        Asset.of(as_json(about), kind="artifacts", name="model:v0", details={"form": "artifact"}),
        Asset.of(b"{}", kind="artifacts", name="model:v0/config.json"),
        Asset.of(WEIGHTS, kind="artifacts", name="model:v0/weights.bin"),
    ]
    attach(Path("board", entry.run_id, "files"), assets)


def push():
    return trainer_sync.push(SOURCE, "wandb:p", carry=["artifacts"])


def assert_arrived_once(standin):
    [version] = standin.artifacts.versions(("me", "p", "model"))
    assert version.manifest["contents"].keys() == {"config.json", "weights.bin"}
    assert WEIGHTS in standin.artifacts.blobs.values()
    assert outcomes(trainer_sync.verify(SOURCE, "wandb:p", carry=["artifacts"])) == ["identical"]


def parts_sent(standin):
    return [call["op"] for call in standin.calls].count("part")


@pytest.mark.slow
def test_a_large_file_goes_up_in_parts_and_the_sdk_downloads_it(standin, model):
    assert outcomes(push()) == ["created"]
    assert parts_sent(standin) == 3
    assert_arrived_once(standin)
    download = "import sys, wandb; [*wandb.Api().runs('me/p')[0].logged_artifacts()][0].download(sys.argv[1])"
    Wandb(standin).sdk(download, Path("got").absolute())
    assert Path("got/weights.bin").read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("op", "fault"),
    [
        ("part", {"status": 503, "skip": 1}),
        ("part", {"status": 503, "skip": 1, "applied": True}),
        ("part", {"status": 403, "skip": 2, "message": "Request has expired"}),
        ("CompleteMultipartUploadArtifact", {"status": 502}),
        ("CompleteMultipartUploadArtifact", {"status": 502, "applied": True}),
    ],
)
def test_one_push_gets_past_a_fault_in_an_upload_in_parts(op, fault, standin, model):
    standin.faults[op] = fault | {"times": 1}
    assert push().ok
    assert standin.faults[op]["times"] == 0
    assert_arrived_once(standin)


def test_an_upload_that_breaks_off_leaves_no_version_and_the_next_push_makes_it(standin, model, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(multipart, "_COMPLETE", None)
        query = multipart.Service.query
        patch.setattr(multipart.Service, "query", lambda *args, **more: (query if args[1] else die)(*args, **more))
        push()
    assert (parts_sent(standin), standin.artifacts.versions(("me", "p", "model"))) == (3, [])
    assert push().ok
    assert_arrived_once(standin)


def test_a_server_that_takes_no_parts_gets_one_request_and_its_refusal_fails_the_push(standin, model):
    standin.artifacts.takes_parts = False
    assert "EntityTooLarge" in push().runs[0].error
    standin.largest_put = len(WEIGHTS)
    assert push().ok
    assert_arrived_once(standin)


@pytest.mark.parametrize("size", [2 * 2**30, 10_000 * 100 * 2**20 + 1, 5 * 2**40])
def test_parts_are_as_few_and_as_large_as_s3_demands(size):
    assert size <= 10_000 * multipart.part_size(size)
    assert 5 * 2**20 <= multipart.part_size(size) <= 5 * 2**30


@pytest.mark.parametrize("route", ["online", pytest.param("wandb sync", marks=pytest.mark.slow)])
def test_a_long_job_type_is_cut_on_the_page_and_comes_back_whole(route, standin):
    tags = {"wandb.job_type": "sweep-" * 20}
    assert trainer_sync.push(save("out", rows(2)), "wandb" if route == "online" else "wandb-offline", tags=tags).ok
    if route == "wandb sync":
        WandbOffline(".").sync(standin)
    [run] = standin.runs.values()
    assert run.fields["jobType"] == tags["wandb.job_type"][:64]
    assert trainer_sync.read("wandb")[0].tags["wandb.job_type"] == tags["wandb.job_type"]
    run.fields["jobType"] = "edited"
    assert trainer_sync.read("wandb")[0].tags["wandb.job_type"] == "edited"
