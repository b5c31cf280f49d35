"""Has a real release of a tracker write a small store into releases/.

usage: PYTHON make_releases.py mlflow|wandb|tensorflow|torch

Run it once with each interpreter that has a release installed; the folder is named after the version. The fixtures
are from mlflow 1.0, 1.30 and 2.22, wandb 0.10, 0.12, 0.17 and 0.22, TensorFlow 2.22, and torch 2.13 with Lightning
and tensorboardX. It has to run on Python 3.7.
"""

import lzma
import os
import re
import shutil
import socket
import sqlite3
import sys
import tempfile
from pathlib import Path

LOSSES = [0.5, 0.1 + 0.2, float("nan"), 0.125]


def mlflow_stores():
    import mlflow
    from mlflow.tracking import MlflowClient

    has_nan = not mlflow.__version__.startswith("1.0")
    for uri in ("mlruns", "sqlite:///mlflow.db"):
        client = MlflowClient(uri)
        experiment = client.create_experiment("old")

        def start(name, client=client, experiment=experiment, **tags):
            tags["mlflow.runName"] = name
            return client.create_run(experiment, start_time=1500000000000, tags=tags).info.run_id

        parent = start("sweep")
        child = start("trial", **{"mlflow.parentRunId": parent, "team": "a"})
        client.log_param(child, "rate", 0.1)
        for step, loss in enumerate(LOSSES):
            if has_nan or loss == loss:
                client.log_metric(child, "loss", loss, 1500000001000 + step, step * 10)
        client.log_metric(child, "val/acc", 0.75, 1500000002000, 30)
        client.set_terminated(child, "FAILED", 1500000003000)
        client.delete_run(start("gone"))

    here = str(Path.cwd())
    for meta in Path("mlruns").rglob("meta.yaml"):
        meta.write_text(meta.read_text().replace(here, "/moved"))
    database = sqlite3.connect("mlflow.db", isolation_level=None)
    for table, column in (("runs", "artifact_uri"), ("experiments", "artifact_location")):
        database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '/moved')", [here])
    database.execute("VACUUM")
    database.close()
    Path("mlflow.db.xz").write_bytes(lzma.compress(Path("mlflow.db").read_bytes()))
    Path("mlflow.db").unlink()
    return "mlflow-" + mlflow.__version__


def wandb_folder():
    import wandb

    settings = wandb.Settings(console="off", host="host", program="train.py", disable_code=True)
    config = {"rate": 0.1, "model": {"layers": 2}, "long": "x" * 70000}  # spans three blocks of the file
    run = wandb.init(id="old", name="trial", project="old", group="sweep", tags=["a"], config=config, settings=settings)
    for step, loss in enumerate(LOSSES):
        run.log({"loss": loss, "nested": {"a": step}}, step=step * 10)
    run.log({"val/acc": 0.75, "weights": wandb.Histogram([1, 2, 3])}, step=40)
    run.summary["best"] = 0.9
    run.finish()
    for path in list(Path().rglob("*")):
        if (path.is_symlink() or path.is_file()) and path.suffix != ".wandb":
            path.unlink()
    return "wandb-" + wandb.__version__


def tensorflow_logs():
    import numpy as np
    import tensorflow as tf

    with tf.summary.create_file_writer("tf2").as_default():
        for step, loss in enumerate(LOSSES):
            tf.summary.scalar("loss", loss, step * 10)
        tf.summary.histogram("weights", [1, 2, 3], 0, buckets=2)
        tf.summary.image("picture", np.zeros((1, 1, 1, 1)), 0)

    model = tf.keras.Sequential([tf.keras.Input((1,)), tf.keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    data = np.ones((4, 1)), np.ones((4, 1))
    board = tf.keras.callbacks.TensorBoard("keras", write_graph=False)
    model.fit(*data, validation_data=data, epochs=3, callbacks=[board], verbose=0)

    from tensorboard.plugins.scalar import summary as scalars

    with tf.Graph().as_default():
        writer = tf.compat.v1.summary.FileWriter("tf1")
        for step, loss in enumerate(LOSSES):  # it keeps the metadata only with the first
            writer.add_summary(scalars.pb("loss", loss), step * 10)
        writer.close()
    return "tensorflow-" + tf.__version__


def torch_logs():
    import tensorboardX
    import torch
    from lightning.pytorch.loggers import TensorBoardLogger
    from torch.utils.tensorboard import SummaryWriter

    styles = {"plain": {}, "tensor": {"new_style": True}, "double": {"new_style": True, "double_precision": True}}
    for name, style in styles.items():
        with SummaryWriter(name) as writer:
            for step, loss in enumerate(LOSSES):
                writer.add_scalar("loss", loss, step * 10, **style)
            if name == "plain":
                writer.add_hparams({"rate": 0.1, "optimizer": "sgd"}, {"best": 0.75})
                writer.add_text("remark", "fine", 10)
    lightning = TensorBoardLogger(".", name="lightning")
    lightning.log_hyperparams({"rate": 0.1})
    with tensorboardX.SummaryWriter("tensorboardx") as writer:
        for step, loss in enumerate(LOSSES):
            writer.add_scalar("loss", loss, step * 10)
            lightning.log_metrics({"loss": loss}, step * 10)
    lightning.finalize("success")
    return "torch-" + torch.__version__.partition("+")[0]


if __name__ == "__main__":
    releases = Path(__file__).resolve().parent / "releases"
    socket.gethostname = lambda: "host"
    switches = ("X_DISABLE_MACHINE_INFO", "_DISABLE_META", "_DISABLE_STATS", "DISABLE_GIT", "SILENT")
    os.environ.update({"WANDB_" + name: "true" for name in switches})
    os.environ.update(WANDB_MODE="dryrun", WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9")
    os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", USER="user", LOGNAME="user")
    writers = {"mlflow": mlflow_stores, "wandb": wandb_folder, "tensorflow": tensorflow_logs, "torch": torch_logs}
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        target = releases / writers[sys.argv.pop()]()
        shutil.rmtree(target, ignore_errors=True)
        for file in [path for path in Path().rglob("*") if path.is_file()]:
            # TensorFlow puts the machine's name into a file's name by itself.
            copy = target / re.sub(r"(?<=\d\.)" + re.escape(os.uname().nodename) + r"\b", "host", str(file))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
