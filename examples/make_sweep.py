"""Trains the tiny runs of sweep/ and seeds/. Needs torch, transformers and accelerate. Run it in examples/."""

from contextlib import suppress

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed


def examples(count):
    """A fifth of the labels are wrong, so that a model can overfit."""
    labels = torch.randint(0, 2, (count,))
    noisy = labels ^ (torch.rand(count) < 0.2)
    return [{"input_ids": torch.randint(1, 12, (8,)) + 4 * a, "labels": b} for a, b in zip(labels, noisy, strict=True)]


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(-1) == prediction.label_ids).mean()}


class Mortal(Trainer):
    def training_step(self, *arguments, **more):
        if self.state.global_step == 130 and self.args.output_dir.endswith("crashed"):
            raise MemoryError
        return super().training_step(*arguments, **more)


def train(folder, rate, decay=0.0, **more):
    set_seed(more.get("seed", 0))
    config = BertConfig(
        vocab_size=16,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        max_position_embeddings=8,
    )
    arguments = TrainingArguments(
        folder,
        max_steps=200,
        learning_rate=rate,
        weight_decay=decay,
        per_device_train_batch_size=16,
        logging_steps=5,
        eval_strategy="steps",
        eval_steps=20,
        use_cpu=True,
        disable_tqdm=True,
        report_to=[],
        **more,
    )
    model = BertForSequenceClassification(config)
    trainer = Mortal(
        model, arguments, train_dataset=examples(160), eval_dataset=examples(200), compute_metrics=accuracy
    )
    with suppress(MemoryError):
        trainer.train()
        trainer.save_state()
    return trainer


for name, rate, decay in (("slow", 5e-4, 0.0), ("base", 3e-3, 0.0), ("fast", 2e-2, 0.0), ("crashed", 8e-3, 0.1)):
    train(f"sweep/{name}", rate, decay, save_steps=20, save_total_limit=1, save_only_model=True)

for rate in (5e-4, 3e-3, 2e-2):
    for seed in (1, 2, 3):
        folder = f"seeds/lr{rate}-seed{seed}"
        torch.save(train(folder, rate, seed=seed, save_strategy="no").args, f"{folder}/training_args.bin")
