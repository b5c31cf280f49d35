"""Makes released/misread.tar.xz: copies of logs that db6df40 read otherwise. Never run it with later code.

git archive db6df40 | tar -x -C RELEASE
PYTHONPATH=RELEASE/src python -P tests/data/make_misread.py
"""

import contextlib
import os
import shutil
import tarfile
from pathlib import Path

import fsspec

import trainer_sync

STORES = ["tensorboard:board", "parquet:archive", "trackio:./trackio", "wandb-offline:offline", "mlflow:mlflow.db"]
SCRATCH = Path("/tmp/released-stores")
LOGS = {
    "plain.csv": "step,loss\n1,2.5\n2,2.25\n3,2.125\n",
    "split.csv": "step,split,loss\n1,train,2.5\n2,train,2.25\n2,val,3.25\n3,train,2.125\n",
    "header.csv": "step,loss,acc\n1,2.5,0.25\nstep,acc,loss\n2,0.5,2.25\n3,0.75,2.125\n",
    "cut.csv": "step,loss,lr\n1,2.5,1.1e-05\n2,2.25,1.2e-05\n3,2.125,1.3",
    "batches.csv": "epoch,step,loss\n0,0,2.75\n0,1,2.5\n1,0,2.25\n1,1,2.125\n2,0,1.75\n2,1,1.5\n",
    "chart.csv": "Step,a - loss,a - loss__MIN,b - loss,b - loss__MIN\n1,2.5,2.5,3.5,3.5\n2,2.25,2.25,3.25,3.25\n",
    "wrapped.jsonl": '{"step": 1, "data": {"actor/loss": 2.5}}\n{"step": 2, "data": {"actor/loss": 2.25}}\n',
}

target = Path(__file__).resolve().parent / "released/misread.tar.xz"
SCRATCH.mkdir()
os.environ["LOGNAME"] = "someone"
with contextlib.chdir(SCRATCH):
    Path("logs").mkdir()
    for name, text in LOGS.items():
        Path("logs", name).write_text(text)
        fsspec.filesystem("memory").pipe(f"/logs/{name}", text.encode())
        assert trainer_sync.push(f"memory://logs/{name}", STORES).ok
    with tarfile.open(target, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=lambda entry: entry.replace(uname="", gname="", deep=False))
shutil.rmtree(SCRATCH)
