"""Makes released/overmasked.tar.xz: copies in which db6df40 masked what is no secret. Never run it with later code.

git archive db6df40 | tar -x -C RELEASE
PYTHONPATH=RELEASE/src:RELEASE python -P tests/data/make_overmasked.py
"""

import contextlib
import os
import pickle
import shutil
import tarfile
from pathlib import Path

import fsspec

import trainer_sync
from tests.support import rows, save
from trainer_sync.model import Asset
from trainer_sync.testing.assets import attach

STORES = ["tensorboard:board", "parquet:archive", "trackio:./trackio", "wandb-offline:offline", "mlflow:mlflow.db"]
SCRATCH = Path("/tmp/released-stores")
ANSWER = "The secret: practice"

target = Path(__file__).resolve().parent / "released/overmasked.tar.xz"
SCRATCH.mkdir()
os.environ["LOGNAME"] = "someone"
with contextlib.chdir(SCRATCH):
    job = save("job", [*rows(12), {"step": 12, "epoch": 1.2, "answer": ANSWER}])
    arguments = {"output_dir": "job", "eos_token": "<|im_end|>", "data": {"lang_token": "en_XX"}, "hub_token": "sesame"}
    (job / "training_args.bin").write_bytes(pickle.dumps(arguments, 2))
    (job / "predictions.jsonl").write_text(f'{{"answer": "{ANSWER}", "predicted_token": "Paris"}}\n')
    for file in job.iterdir():
        fsspec.filesystem("memory").pipe(f"/jobs/job/{file.name}", file.read_bytes())
    assert trainer_sync.push("memory://jobs/job", STORES, files=True, tags={"motto": ANSWER}).ok

    [entry] = trainer_sync.push(save("rich-job", rows(2, seed=3)), "parquet:rich").runs
    shutil.rmtree("rich-job")
    text = Asset.of(ANSWER.encode(), kind="text", name="answer", step=1, time_ms=1_700_000_000_000)
    attach(Path("rich/_files", entry.run_id), [text, Asset.of(f"{ANSWER}\n".encode(), kind="console", name="stdout")])
    assert trainer_sync.push("parquet:rich", STORES, all=True).ok
    with tarfile.open(target, "w:xz") as archive:
        for path in sorted(Path().iterdir()):
            archive.add(path, filter=lambda entry: entry.replace(uname="", gname="", deep=False))
shutil.rmtree(SCRATCH)
