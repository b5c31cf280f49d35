"""Makes released/db6df40.tar.xz: what that commit wrote to each destination. Never run it with later code.

git archive db6df40 | tar -x -C RELEASE
PYTHONPATH=RELEASE/src:RELEASE python -P tests/data/make_db6df40.py

The sources are in the archive too, under `sources/`. MLflow and W&B record where a store's files lie, so all
is made in a folder whose name says nothing of the machine.
"""

import base64
import contextlib
import json
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import fsspec
from mlflow import MlflowClient

import trainer_sync
from integration_tests.wandb_standin import StandIn
from tests.consoles import Job
from tests.support import closing, rows, save
from trainer_sync.testing.assets import attach, every_kind

STORES = [
    "tensorboard:board",
    "parquet:archive",
    "trackio:./trackio",
    "wandb-offline:offline",
    "mlflow:mlflow.db",
    "mlflow:folder",
    "wandb",
]
SCRATCH = Path("/tmp/released-stores")
JOBS = Path("sources/jobs")
TRACKER = "sqlite:///sources/tracker.db"


def in_memory(name):
    """A run's origin is its path, and a path in memory is the same on every machine."""
    for file in (JOBS / name).rglob("*"):
        if file.is_file():
            fsspec.filesystem("memory").pipe(f"/jobs/{file.relative_to(JOBS)}", file.read_bytes())
    return f"memory://jobs/{name}"


def train(name, history, max_steps, files=None):
    folder = save(JOBS / name, history, max_steps=max_steps)
    arguments = {"output_dir": name, "learning_rate": 0.01, "logging_steps": 1, "max_steps": max_steps}
    (folder / "training_args.bin").write_bytes(pickle.dumps(arguments, 2))
    for path, text in (files or {}).items():
        (folder / path).write_text(text)
    return in_memory(name)


def push(source, stores=STORES, **options):
    report = trainer_sync.push(source, stores, **options)
    assert report.ok, [entry.error for entry in report.runs]
    return report


def push_finished():
    odd = {"step": 12, "epoch": 1.2, "eval_pass@1": 0.25, "sample": "a reply", "per_class": [0.5, 0.25]}
    files = {"test_results.json": '{"test_f1": 0.5}', "README.md": "# A model\n", "config.json": '{"layers": 2}'}
    push(train("finished", [*rows(12), odd, closing(12)], 12, files), files=True, tags={"team": "speech"})


def push_longer():
    push(train("longer", rows(10, seed=1), 10))
    push(train("longer", [*rows(20, seed=1), closing(20)], 20))


def push_growing():
    history = [*rows(12, seed=2), {"step": 12, "epoch": 1.2, "sample": "the first reply"}]
    push(train("growing", history, 30, {"notes.log": "started\n"}), files=True)


def push_crashed():
    job = Job().train(kill=38)
    job.save(JOBS / "crashed", 20)
    job.write(JOBS / "crashed/train.log")
    push(in_memory("crashed"), recover=True)


def push_assets():
    [entry] = push(train("rich", rows(2, seed=3), 3), "parquet:sources/rich").runs
    attach(Path("sources/rich/_files", entry.run_id), every_kind(2))
    push("parquet:sources/rich", all=True)


def push_family():
    client = MlflowClient(TRACKER)
    parent = client.create_run("0", 1_700_000_000_000, run_name="sweep").info.run_id
    tags = {"mlflow.parentRunId": parent, "mlflow.note.content": "Why we tried it.", "stage": "draft"}
    child = client.create_run("0", 1_700_000_001_000, tags, "trial").info.run_id
    client.log_param(child, "depth", "4")
    for step in range(3):
        client.log_metric(child, "accuracy", step / 4, 1_700_000_002_000 + step, step)
    client.set_terminated(child)
    client.set_terminated(parent)
    push(f"mlflow:{TRACKER}", project="family")


def encoded(contents):
    return {name: base64.b64encode(content).decode() for name, content in contents.items()}


def state_of(service):
    service.dump()
    runs = {}
    for path, run in service.runs.items():
        runs[path] = {name: getattr(run, name) for name in ("fields", "streams", "summary", "state")}
        runs[path]["files"] = encoded(run.files)
    kept = ("about", "state", "version", "aliases", "manifest", "manifest_key")
    artifacts = [{name: getattr(artifact, name) for name in kept} for artifact in service.artifacts.all.values()]
    return {"runs": runs, "artifacts": artifacts, "blobs": encoded(service.artifacts.blobs)}


target = Path(__file__).resolve().parent / "released/db6df40.tar.xz"
SCRATCH.mkdir()
with contextlib.chdir(SCRATCH), StandIn() as service:
    service.quota = 10_000
    os.environ.update(WANDB_BASE_URL=service.url, WANDB_API_KEY="0" * 40, MLFLOW_ALLOW_FILE_STORE="true")
    os.environ["LOGNAME"] = "someone"
    for fill in (push_finished, push_longer, push_growing, push_crashed, push_assets, push_family):
        fill()
    Path("service.json").write_text(json.dumps(state_of(service)))
    with tarfile.open(target, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=lambda entry: entry.replace(uname="", gname="", deep=False))
shutil.rmtree(SCRATCH)
