"""The scripts that people write. Each runs as a process of its own: python baselines.py NAME ARGUMENT..."""

import json
import os
import sys
import time
from pathlib import Path


def history(folder):
    for row in json.loads(Path(folder, "trainer_state.json").read_bytes())["log_history"]:
        yield row.pop("step"), {f"train/{key}": value for key, value in row.items()}


def parse(folder):
    from pydantic_core import from_json

    from_json(Path(folder, "trainer_state.json").read_bytes())


def tensorboard(folder, logdir):
    sys.modules["torch"] = None  # tensorboardX spends two seconds importing it if it is installed
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(Path(logdir, Path(folder).name))) as writer:
        for step, values in history(folder):
            for name, value in values.items():
                writer.add_scalar(name, value, step)


def _log_in_thousands(client, run_id, metrics):
    for start in range(0, len(metrics), 1000):
        client.log_batch(run_id, metrics[start : start + 1000])


def mlflow(folder, uri):
    from mlflow import MlflowClient
    from mlflow.entities import Metric

    client, now = MlflowClient(uri), int(time.time() * 1000)
    run_id = client.create_run("0", run_name=Path(folder).name).info.run_id
    metrics = [Metric(name, value, now, step) for step, values in history(folder) for name, value in values.items()]
    _log_in_thousands(client, run_id, metrics)
    client.set_terminated(run_id)


def wandb(folder, directory):
    import wandb

    Path(directory).mkdir(exist_ok=True)
    with wandb.init(mode="offline", dir=directory, name=Path(folder).name) as run:
        for step, values in history(folder):
            run.log(values | {"train/global_step": step})


def trackio(logdir, folder):
    os.environ["TRACKIO_DIR"] = folder
    from trackio import import_tf_events

    import_tf_events(logdir, "imported")


def tbparse(logdir):
    from tbparse import SummaryReader

    table = SummaryReader(logdir).scalars
    print(table.value.astype("float64").sum(), len(table))


def mlflow_frame(uri):
    import pandas as pd
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    points = [
        (run.info.run_name, point.key, point.step, point.timestamp, point.value)
        for run in client.search_runs(["0"])
        for key in run.data.metrics
        for point in client.get_metric_history(run.info.run_id, key)
    ]
    table = pd.DataFrame(points, columns=["run", "metric", "step", "time", "value"])
    print(table.value.sum(), len(table))


def lines(path):
    with Path(path).open(encoding="utf-8") as file:
        for _ in file:
            pass


def mlflow_to_mlflow(source_uri, destination_uri):
    from mlflow import MlflowClient
    from mlflow.entities import Param

    source, destination = MlflowClient(source_uri), MlflowClient(destination_uri)
    for run in source.search_runs(["0"]):
        run_id = destination.create_run("0", run.info.start_time, run_name=run.info.run_name).info.run_id
        destination.log_batch(run_id, params=[Param(*param) for param in run.data.params.items()])
        metrics = [point for key in run.data.metrics for point in source.get_metric_history(run.info.run_id, key)]
        _log_in_thousands(destination, run_id, metrics)
        destination.set_terminated(run_id, run.info.status, run.info.end_time)


def copy_and_hash(source, destination):
    import hashlib
    import shutil

    def copy(path, target):
        with open(shutil.copyfile(path, target), "rb") as file:  # noqa: PTH123
            hashlib.file_digest(file, "sha256")

    shutil.copytree(source, destination, copy_function=copy)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
