"""What the first release stored, and a plugin written for its contract, still open, verify and extend."""

import json
import runpy
import shutil
import tarfile
from functools import partial
from pathlib import Path

import fsspec
import pytest

import trainer_sync
from integration_tests import trackers
from integration_tests.wandb_standin import Run as HeldRun
from tests.support import ROOT, closing, curves_in, curves_of, log_history, outcomes, rows, save

PLUGIN = runpy.run_path(ROOT / "tests/data/released/plainsql.py")
JOBS = ["finished", "growing", "interrupted"]


def at_its_old_path(name):
    for file in Path("jobs", name).iterdir():
        fsspec.filesystem("memory").pipe(f"/jobs/{name}/{file.name}", file.read_bytes())
    return f"memory://jobs/{name}"


class Plugin:
    to = partial(PLUGIN["PlainSqlExporter"], "plain.db")

    def runs(self):
        source = PLUGIN["PlainSqlSource"]("plain.db")
        stored = [run for item in source.discover(PLUGIN["Scope"]()) for run in source.read(item)]
        return [trackers.Seen(run.name, curves_in(run)) for run in stored]


def served(standin):
    for path, stored in json.loads(Path("service.json").read_text()).items():
        run = standin.runs[path] = HeldRun(*path.split("/"))
        files = {name: text.encode() for name, text in stored["files"].items()}
        for name, value in (stored | {"files": files}).items():
            setattr(run, name, value)
    return trackers.Wandb(standin)


def moved_here(folder):
    """MLflow records where a store's files were when it was made."""
    for meta in Path(folder).rglob("meta.yaml"):
        head, _, tail = meta.read_text().partition("file://")
        meta.write_text(f"{head}{Path(folder).absolute().as_uri()}{tail.partition(f'/{folder}')[2]}" if tail else head)
    return trackers.Mlflow(str(Path(folder).absolute()))


SLOW = ["offline", "mlruns", "wandb"]


@pytest.fixture(
    params=["board", "archive", "sqlite", "plugin", *(pytest.param(kind, marks=pytest.mark.heavy) for kind in SLOW)]
)
def store(request, monkeypatch):
    with tarfile.open(ROOT / "tests/data/released/stores.tar.xz") as archive:
        archive.extractall(filter="data")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    yield {
        "board": lambda: trackers.TensorBoard("board"),
        "archive": lambda: trackers.Parquet("archive"),
        "offline": lambda: trackers.WandbOffline("offline"),
        "sqlite": lambda: trackers.Mlflow(f"sqlite:///{Path('mlflow.db').absolute()}"),
        "mlruns": lambda: moved_here("folder"),
        "wandb": lambda: served(request.getfixturevalue("standin")),
        "plugin": Plugin,
    }[request.param]()
    fsspec.filesystem("memory").store.clear()


def losses(store):
    return sorted((run.curves["train/loss"], run.curves["train/epoch"]) for run in store.runs())


def expected(*logs):
    return sorted((curves["train/loss"], curves["train/epoch"]) for curves in map(curves_of, logs))


def test_released_runs_are_recognised_finished_and_extended(store):
    sources = list(map(at_its_old_path, JOBS))
    # The plugin holds no files, so the logged text never arrived there.
    verify = partial(trainer_sync.verify, accept="texts" if isinstance(store, Plugin) else ())
    assert outcomes(verify(sources[:2], store.to)) == ["identical"] * 2
    # An offline folder appears whole or not at all, so there the interrupted write has left nothing.
    resumed = "created" if isinstance(store, trackers.WandbOffline) else "extended"
    assert outcomes(trainer_sync.push(sources, store.to)) == ["unchanged", "unchanged", resumed]

    grown = [*rows(30, seed=1), closing(30)]
    save("jobs/growing", grown, max_steps=30)
    assert outcomes(trainer_sync.push(at_its_old_path("growing"), store.to)) == ["extended"]
    assert outcomes(verify(sources, store.to)) == ["identical"] * 3
    assert outcomes(trainer_sync.push(shutil.move("jobs", "moved"), store.to)) == ["unchanged"] * 3
    finished = [row | {"sample": 0} for row in log_history("moved/finished")]
    assert losses(store) == expected(finished, grown, log_history("moved/interrupted"))
