"""Sets up one trial: its own folder, its marks, its stores and its seeded choices."""

import itertools
import os
import random
import tempfile

import pytest

from integration_tests.planted.exports import Aim, Neptune
from integration_tests.planted.folders import Archive, Board, Trackio
from integration_tests.planted.marks import Marks
from integration_tests.planted.mlflow import MlflowDatabase, MlflowFolder, MlflowServer
from integration_tests.planted.trainings import Logs, Trainer, Tree
from integration_tests.planted.wandb import WandbOffline, WandbService
from trainer_sync.options import Options

DESTINATIONS = {
    "tensorboard": Board,
    "parquet": Archive,
    "trackio": Trackio,
    "mlflow-database": MlflowDatabase,
    "mlflow-folder": MlflowFolder,
    "mlflow-server": MlflowServer,
    "wandb-folder": WandbOffline,
    "wandb-service": WandbService,
}
SOURCES = {"trainer": Trainer, "log": Logs, "tree": Tree, "neptune": Neptune, "aim": Aim} | DESTINATIONS

SEED = os.environ.get("PLANTED_SEED", "0")
"""Another one tries other combinations."""
IS_EXHAUSTIVE = bool(os.environ.get("PLANTED_ALL"))
"""Whether the tests that try a sample try all."""
SLOW = ("mlflow-server", "mlflow-database", "wandb-service")

HARMLESS_OPTIONS = {
    "keys": "trainer",
    "rename": {"*loss": "*objective"},
    "name": "copy-of-{name}",
    "tags": {"team": "speech"},
    "recover": True,
    "live": "skip",
}
"""With these, a push can still carry everything."""
OPTIONS = HARMLESS_OPTIONS | {
    "all": True,
    "files": True,
    "carry": "images,text",
    "include": "*loss",
    "exclude": "*loss",
    "match": "first",
    "step_key": "acc",
    "new": True,
    "dry_run": True,
}


def kinds(stores):
    return [pytest.param(kind, marks=pytest.mark.slow) if kind in SLOW else kind for kind in stores]


def some(choices, count, *description):
    """A seeded sample."""
    choices = list(choices)
    if IS_EXHAUSTIVE or len(choices) <= count:
        return choices
    return random.Random(" ".join([SEED, *description])).sample(choices, count)


def unknown_first(kind):
    """A store's plants, beginning with those that no backend knows."""
    return sorted(SOURCES[kind].plants(), key=lambda plant: not _is_unknown(plant))


def _is_unknown(plant):
    return plant.startswith(("stray_", "unknown_")) or plant in ("table", "column")


def plants_of(kind):
    """All that no backend knows, and a sample of the rest."""
    plants = SOURCES[kind].plants()
    unknown = [plant for plant in plants if _is_unknown(plant)]
    return unknown + some([plant for plant in plants if plant not in unknown], 3, kind)


def in_pairs(options):
    return [dict(pair) for pair in itertools.combinations(options.items(), 2)]


def taken_by(verb, options):
    """Those of the options that a command has."""
    return {name: value for name, value in options.items() if name in Options.of(verb)}


def assert_none(complaints):
    said = "\n".join(complaints)
    assert not said, said


class Trial:
    def __init__(self, request, *description):
        """The description is the seed, and begins each complaint."""
        self._request = request
        self._description = [str(part) for part in description]
        self.random = random.Random(" ".join([SEED, *self._description]))
        self.marks = Marks()
        self.folder = tempfile.mkdtemp(dir=request.getfixturevalue("tmp_path"))
        patches = request.getfixturevalue("monkeypatch")
        patches.chdir(self.folder)
        patches.setenv("MLFLOW_ALLOW_FILE_STORE", "true")

    def store(self, kind, name):
        fixture = self._request.getfixturevalue
        if kind == "mlflow-database":
            return MlflowDatabase(name, self.marks, fixture("empty_database"))
        if kind == "mlflow-server":
            return MlflowServer(fixture("disposable_mlflow"), self.marks, fixture("empty_database"))
        if kind == "wandb-service":
            return WandbService(fixture("standin"), self.marks)
        return SOURCES[kind](name, self.marks)

    def other_destination(self, kind):
        """One that is quick to set up."""
        return self.random.choice([other for other in DESTINATIONS if other not in (kind, *SLOW)])

    def note(self, *happened):
        self._description += map(str, happened)

    def complaint(self, problem):
        return f"{', '.join(self._description)}: {problem}"
