"""Builders of Trainer folders, and ways to run the command."""

import contextlib
import json
import math
import os
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

import trainer_sync

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "trainer_sync"]


def rows(last, *, first=1, bend=None, seed=0):
    """A history with an evaluation at every fifth step. From step `bend` on it takes another course."""
    history = []
    for step in range(first, last + 1):
        offset = seed + (0.5 if bend is not None and step >= bend else 0)
        history.append(
            {"step": step, "epoch": step / 10, "loss": offset + 1 / (step + 2), "learning_rate": step * 1e-5}
        )
        if step % 5 == 0:
            history.append({"step": step, "epoch": step / 10, "eval_loss": offset + 2 / (step + 2)})
    return history


def closing(step, runtime=50.0):
    return {"step": step, "epoch": step / 10, "train_loss": 1 / step, "train_runtime": runtime, "total_flos": 1e21}


def awkward():
    """The shapes of real KTO, PPO and GRPO states: NaN, step 0, a tiny epoch, -0.0, and two rows at one step."""
    return [
        {"step": 0, "epoch": 1.2e-05, "loss": -0.0, "val/ratio": 1.0000567436218262, "rewards/chosen": math.nan},
        {"step": 20, "epoch": 0.08, "loss": 785.5091, "grad_norm": math.inf, "rewards/chosen": math.nan},
        {"step": 100, "epoch": 0.38, "loss": 0.1 + 0.2, "grad_norm": math.nan, "rewards/chosen": 4.5},
        {"step": 100, "epoch": 0.38, "eval_loss": 0.039932698011398315, "eval_rewards/chosen": -math.inf},
    ]


def save(folder, history, *, max_steps=100, side=None, **fields):
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    step = max((row["step"] for row in history if isinstance(row.get("step"), int)), default=0)
    state = {"global_step": step, "max_steps": max_steps, "log_history": history, **fields}
    for name, content in {"trainer_state.json": state, **(side or {})}.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    return folder


def describe_as(file, **fields):
    """Gives a run in an archive other fields, as if a push had written them. A plain edit would be damage."""
    file.write_text(json.dumps(json.loads(file.read_text()) | fields | {"field_hashes": {}}))


def spelled(points):
    """Points with their values as text, so that NaN equals NaN and -0.0 differs from 0.0."""
    return [(int(step), repr(float(value))) for step, value in points]


def curves_of(history, keys="namespaced"):
    """What a `log_history` of numbers should become. It is written apart from the product's own rule."""
    curves = {}
    for row in history:
        for key, value in row.items():
            split = key[:4] if key[:5] in ("eval_", "test_") else None
            name = key if keys == "trainer" else f"{split}/{key[5:]}" if split else f"train/{key}"
            if key != "step":
                curves.setdefault(name, []).append((row["step"], value))
    return tidy(curves)


def all_spelled(curves):
    return {name: spelled(points) for name, points in curves.items()}


def tidy(curves):
    """Spelled curves, with the epoch once a step. It is for sources, since it would hide a doubled epoch."""
    curves = all_spelled(curves)
    return {name: list(dict.fromkeys(p)) if name in ("epoch", "train/epoch") else p for name, p in curves.items()}


def curves_in(run):
    return tidy({name: zip(*run.history.curve(name), strict=True) for name in run.history.names})


def log_history(folder):
    return json.loads(Path(folder, "trainer_state.json").read_text())["log_history"]


def outcomes(report):
    assert [entry.error for entry in report.runs if entry.error] == []
    return [entry.outcome for entry in report.runs]


def notes(report):
    return "\n".join(note for entry in report.runs for note in entry.notes)


def migrate(source, destination, verb=trainer_sync.push, **options):
    chosen = {"from_project": source.experiment} if hasattr(source, "experiment") else {}
    return verb(
        source.to, destination.to, **{"project": getattr(destination, "experiment", "there")} | chosen | options
    )


def cli(*arguments, env=None, **options):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | (env or {}), **options
    )
    assert "Traceback" not in result.stderr or "--debug" in arguments, result.stderr
    return result


def snapshot(folder):
    """Every file below a folder, with its content."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def unsigned(curves):
    """MLflow and W&B store -0.0 as 0.0."""
    return {name: [(step, "0.0" if v == "-0.0" else v) for step, v in points] for name, points in curves.items()}


def unpack_released(name):
    """Stores that a release made, into the working directory. MLflow's database has absolute locations."""
    with tarfile.open(ROOT / f"tests/data/released/{name}.tar.xz") as archive:
        archive.extractall(filter="data")
    with contextlib.closing(sqlite3.connect("mlflow.db", isolation_level=None)) as connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            query = f"UPDATE {table} SET {column} = replace({column}, '/tmp/released-stores', ?)"
            connection.execute(query, [str(Path.cwd())])
