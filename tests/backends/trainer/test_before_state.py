"""A job's folder that has a log, and no state."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

import trainer_sync
from tests.consoles import Job, put
from tests.support import curves_in, outcomes
from tests.test_callback import Trainer

SIDE_FILES = {
    "training_args.bin": {"output_dir": "out/a", "learning_rate": 0.5},
    "config.json": {"model_type": "llama"},
    "adapter_config.json": {"r": 8},
}
PARAMS = {"output_dir": "out/a", "learning_rate": 0.5, "model_type": "llama", "peft_config.default.r": 8}


def put_side_files(folder, age=0, **arguments):
    for name, content in SIDE_FILES.items():
        put(Path(folder, name), json.dumps(content | (arguments if name.endswith(".bin") else {})))
        os.utime(Path(folder, name), (time.time() - age,) * 2)


def trained(**more):
    job = Job()
    job.train(**more)
    return job


@pytest.mark.parametrize("log", ["train.log", "slurm-1.out", "logs/train.log", "trainer_log.jsonl"])
def test_the_run_has_its_folders_name_and_params_and_stays_the_run_when_a_state_comes(log):
    job = trained()
    (job.factory_log if log.endswith(".jsonl") else job.write)(f"out/a/{log}")
    assert [run.name for run in trainer_sync.read("out")] == ["a"]
    put_side_files("out/a")
    for source in ("out", "out/a"):
        assert [(run.name, run.flat_params) for run in trainer_sync.read(source)] == [("a", PARAMS)]
    trainer_sync.push("out", "parquet:archive")
    job.save("out/a")
    assert outcomes(trainer_sync.push("out", "parquet:archive")) == ["extended"]
    assert [run.name for run in trainer_sync.read("parquet:archive")] == ["a"]


@pytest.mark.parametrize("stale", [{"age": 86400}, {"max_steps": 7777}])
def test_the_side_files_of_an_earlier_job_give_no_params(stale):
    trained(kill=15).write("out/a/train.log")
    put_side_files("out/a", **stale)
    assert [run.params for run in trainer_sync.read("out")] == [{}]


def test_of_several_logs_only_the_newest_is_the_folders():
    trained(seed=1).write("out/a/first.log")
    trained(seed=2).write("out/a/second.log")
    os.utime("out/a/first.log", (1e9, 1e9))
    assert [run.name for run in trainer_sync.read("out")] == ["a/first", "a/second"]
    put_side_files("out/a")
    assert {run.name: run.flat_params for run in trainer_sync.read("out")} == {"a/first": {}, "a": PARAMS}


@pytest.mark.parametrize("source", ["tree", "tree/output"])
def test_event_files_alone_make_the_run_that_the_state_will(source, live):
    whole = live("sft_lora") / "output"
    [expected] = trainer_sync.read(whole)
    shutil.copytree(whole, "tree/output", ignore=shutil.ignore_patterns("checkpoint-*", "trainer_state.json", "*.md"))
    [run] = trainer_sync.read(source)
    assert (run.name, run.params["peft_config"]) == (expected.name, expected.params["peft_config"])
    assert (run.params["model_type"], run.tags["trainer-sync.times"]) == (expected.params["model_type"], "logged")
    trainer_sync.push(source, "parquet:archive")
    shutil.copytree(whole, "tree/output", dirs_exist_ok=True)
    assert outcomes(trainer_sync.push(source, "parquet:archive")) in (["extended"], ["unchanged"])
    [copy] = trainer_sync.read("parquet:archive")
    assert (copy.name, curves_in(copy)["train/loss"]) == (expected.name, curves_in(expected)["train/loss"])
    assert outcomes(trainer_sync.verify(source, "parquet:archive")) == ["identical"]


def test_the_log_of_a_job_that_never_saves_is_the_run_that_its_callback_made():
    job = Job(steps=20).train()
    Trainer("parquet:archive", "out/a").train(job.rows)
    job.write("out/a/train.log")
    assert outcomes(trainer_sync.push("out", "parquet:archive")) == ["unchanged"]
    assert outcomes(trainer_sync.verify("out", "parquet:archive")) == ["identical"]
