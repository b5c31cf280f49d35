"""What Trackio, neptune-exporter and Aim wrote, migrated and read back with each destination's own reader."""

import json
import re
import sys
from itertools import groupby

import pytest

import trainer_sync
from integration_tests.other_trackers import sample
from tests.support import outcomes, snapshot, spelled, tidy


def name_here(kind, run, name):
    """The documented name of a curve of expected.json."""
    if kind != "aim" or run == "by-hand":
        return name.removeprefix("finetuning/")
    key, subset, data_set = re.fullmatch(r"(\w+)(?:{subset=(\w+)(?:,sub_dataset=(\w+))?})?", name).groups()
    if subset == "eval":
        return f"eval/{data_set}_{key}" if data_set else f"eval/{key}"
    return f"train/train_{key}" if subset else f"train/{key}"


@pytest.mark.parametrize(
    "to", ["tensorboard", *(pytest.param(it, marks=pytest.mark.heavy) for it in ("sqlite", "wandb"))]
)
@pytest.mark.parametrize("kind", ["trackio", "trackio-old", "neptune", "aim"])
def test_every_point_arrives_from_a_bare_path_and_the_source_is_not_touched(kind, to, new_tracker):
    folder, tracker = sample(kind), new_tracker(to)
    before, options = snapshot(folder), {"all": True, **tracker.options}
    assert outcomes(trainer_sync.push(folder, tracker.to, **options)) == ["created"] * 3
    assert outcomes(trainer_sync.push(folder, tracker.to, **options)) == ["unchanged"] * 3
    assert outcomes(trainer_sync.verify(folder, tracker.to, **tracker.options)) == ["identical"] * 3
    assert snapshot(folder) == before
    seen = {run.name: {k: it for k, it in run.curves.items() if not k.startswith("system/")} for run in tracker.runs()}
    for name, run in json.loads((folder / "expected.json").read_text()).items():
        curves = {name_here(kind, name, curve): spelled(points) for curve, points in run["curves"].items()}
        if "train/epoch" in curves:  # rows at one step share their epoch
            curves["train/epoch"] = [point for point, _ in groupby(curves["train/epoch"])]
        assert seen.pop(name) == (tidy(curves) if to == "wandb" else curves)
    assert seen == {}


@pytest.mark.parametrize("kind", ["trackio", "neptune", "aim"])
def test_a_trainers_run_has_its_arguments_under_their_own_names(kind):
    [run] = trainer_sync.read(sample(kind), match="basic")
    assert (run.trainer, run.status) == (True, "finished")
    assert [run.params[name] for name in ("learning_rate", "max_steps", "hidden_size")] == [0.005, 20, 16]


@pytest.mark.parametrize(("kind", "module"), [("neptune", "pyarrow"), ("aim", "rocksdict")])
def test_a_missing_extra_names_its_install_command(kind, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(trainer_sync.UsageError, match=re.escape(f'pip install ".[{kind}]"')):
        trainer_sync.push(sample(kind), "tensorboard")
