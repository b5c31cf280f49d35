"""Trains a tiny model for a few seconds, with SyncCallback. Needs torch, transformers and accelerate.

python examples/train.py --to tensorboard
"""

import argparse
import os

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

from trainer_sync import SyncCallback

parser = argparse.ArgumentParser()
parser.add_argument("--to", action="append", required=True)
parser.add_argument("--output", default="output")
parser.add_argument("--resume", help="a checkpoint to go on from")
parser.add_argument("--crash-at", type=int, help="die at this step, as a pre-empted job does")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()


def examples(count):
    labels = torch.randint(0, 2, (count,))
    return [{"input_ids": torch.randint(1, 16, (8,)) + 16 * label, "labels": label} for label in labels]


class Mortal(Trainer):
    def training_step(self, *arguments, **more):
        if self.state.global_step == options.crash_at:
            input("Press Enter to crash.\n")
            os._exit(3)
        return super().training_step(*arguments, **more)


set_seed(options.seed)
config = BertConfig(vocab_size=32, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
arguments = TrainingArguments(
    options.output,
    max_steps=40,
    learning_rate=5e-3,
    logging_steps=2,
    eval_strategy="steps",
    eval_steps=10,
    save_steps=10,
    use_cpu=True,
    disable_tqdm=True,
    report_to=[],
)
trainer = Mortal(
    BertForSequenceClassification(config),
    arguments,
    train_dataset=examples(56),
    eval_dataset=examples(16),
    callbacks=[SyncCallback(to=options.to, interval=1)],
)
trainer.train(resume_from_checkpoint=options.resume)
trainer.save_model()
trainer.save_state()
