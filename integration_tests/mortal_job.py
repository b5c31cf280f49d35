"""Attempts at real trainings with the callback, each in a process of its own.

It reads a line of JSON for each attempt, and answers with its exit status. Forking spares importing torch each time.
"""

import json
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from trainer_sync import SyncCallback


class Fate(TrainerCallback):
    """Writes down what is logged, and ends the attempt once the callback has pushed all of it."""

    def __init__(self, sync, dies_at, error):
        self.sync, self.dies_at, self.error = sync, dies_at, error

    def on_log(self, args, state, control, **_):
        with Path("logged.jsonl").open("a") as file:
            print(json.dumps(state.log_history[-1]), file=file)

    def on_step_begin(self, args, state, control, **_):
        if state.global_step == self.dies_at and self.error:
            raise MemoryError
        if state.global_step == self.dies_at:
            assert self.sync._follower.ask(wait=120)
            os.kill(os.getpid(), signal.SIGKILL)


def examples(count):
    labels = torch.randint(0, 2, (count,))
    return [{"input_ids": torch.randint(1, 16, (8,)) + 16 * label, "labels": label} for label in labels]


def attempt(to, output, resume=None, dies_at=None, error=None, baseline=False, drift=0, saves_state=True, **arguments):
    """With another `drift` it has other data, and so other losses, as a GPU's resume has."""
    os.dup2(2, 1)
    torch.manual_seed(0)
    config = BertConfig(vocab_size=32, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    model, held_out = BertForSequenceClassification(config), examples(8)
    torch.manual_seed(drift)
    usual = {"max_steps": 40, "logging_steps": 2, "eval_strategy": "steps", "eval_steps": 10, "save_steps": 10}
    arguments = TrainingArguments(output, use_cpu=True, disable_tqdm=True, **usual | {"report_to": []} | arguments)
    sync = SyncCallback(to=to, interval=0.1)
    callbacks = [sync, Fate(sync, dies_at, error)]
    trainer = Trainer(model, arguments, train_dataset=examples(56), eval_dataset=held_out, callbacks=callbacks)
    if baseline:
        trainer.evaluate()
    try:
        trainer.train(resume_from_checkpoint=resume)
    except MemoryError:
        if error != "caught":
            raise
        while sync._training:
            time.sleep(0.05)
        with sync._lock:  # as a notebook that is never shut down in good order
            os.kill(os.getpid(), signal.SIGKILL)
    trainer.save_model()
    if saves_state:
        trainer.save_state()


def _in_its_place(order):
    os.chdir(order.pop("cwd"))
    os.environ.update(order.pop("environment"))
    attempt(**order)


if __name__ == "__main__":
    for line in sys.stdin:
        process = multiprocessing.get_context("fork").Process(target=_in_its_place, args=(json.loads(line),))
        process.start()
        process.join()
        print(process.exitcode, flush=True)
