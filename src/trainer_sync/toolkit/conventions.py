"""The Trainer's habits, by which its runs are understood in any format."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..model import EPOCH, Bools, History
from ..patterns import lazy_pattern

LOSS = "train/loss"
LAST_LOGGED_LOSS = "train/last_logged_loss"
"""What a model card or a notebook shows beside an evaluation. It only repeats points of `LOSS`, at later steps."""
CLOSING_KEYS = ("train_runtime", "train_loss", "train_samples_per_second", "train_steps_per_second", "total_flos")
_MEASUREMENT = lazy_pattern(
    r"(?<![a-z])(runtime|times?|timing|elapsed|duration|latency|eta|speed|throughput|mfu|tflops|mem|memory|vram"
    r"|(it|iter|samples|steps|tokens?)(/|_per_)s(ec)?|per_sec(ond)?)(?![a-z])",
    re.IGNORECASE,
)
_RESULT = lazy_pattern(
    r"(?<![a-z])(loss(es)?|acc|accuracy|mae|mape|r?mse|err|error|f1|auc|auroc|precision|recall|score|rewards?|ppl"
    r"|perplexity|bleu|rouge|wer|nll|r2|corr|series)(?![a-z])",
    re.IGNORECASE,
)


def as_trainer_history(history: History) -> History:
    """Mark the epoch and the endings in a history that has namespaced names."""

    def has(*keys: str) -> Bools:
        flags = np.zeros(len(history), np.bool_)
        for key in keys:
            if series := history.series.get(f"train/{key}"):
                flags[series.rows] = True
        return flags

    # With token counting on, every row has train_runtime, so that alone does not mark the end.
    closing = has("train_runtime") & has(*CLOSING_KEYS[1:]) & ~has("loss")
    stretch = np.cumsum(np.diff(history.steps, prepend=history.steps[:1]) != 0)
    last_closing = np.maximum.accumulate(np.where(closing, stretch, -1)) if len(history) else stretch
    return replace(history, epoch_key=EPOCH, ending_rows=np.flatnonzero(last_closing == stretch))


def without_repeated_losses(history: History) -> History:
    """For a record beside one that has each loss at its own step."""
    if LAST_LOGGED_LOSS not in history.series:
        return history
    return history.pick({name: None for name in history.series if name != LAST_LOGGED_LOSS})


def as_live_mlflow_key(name: str) -> str:
    """The Trainer's callback for MLflow puts `_` for most punctuation, and for all that is not ASCII."""
    return re.sub(r"[^0-9A-Za-z_. :/-]", "_", name)


def is_timing(name: str) -> bool:
    return name.endswith(("runtime", "_per_second", "_preparation_time", "_compilation_time"))


def is_restarted_counter(name: str) -> bool:
    """TRL's trainers count tokens from 0 again after a resume."""
    return name.rpartition("/")[2] in ("num_tokens", "eval_num_tokens")


def is_measurement(name: str) -> bool:
    """A timing, a speed, a memory figure or such a counter. A resume that logs the same losses has other values."""
    return is_restarted_counter(name) or (bool(_MEASUREMENT.search(name)) and not _RESULT.search(name))


def chosen_name(arguments: dict[str, Any]) -> str | None:
    """The user's `run_name`. transformers 4 fills it with `output_dir` when there is none."""
    name = arguments.get("run_name")
    return name if isinstance(name, str) and name and name != arguments.get("output_dir") else None
