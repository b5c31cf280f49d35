"""The Trainer's habits, by which its runs are understood in any format."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import PermanentError
from ..model import EPOCH, Bools, History
from ..storage import Place

CLOSING_KEYS = ("train_runtime", "train_loss", "train_samples_per_second", "train_steps_per_second", "total_flos")
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.IGNORECASE | re.ASCII)


def number(value: Any) -> float | None:
    """A logged value as a number, if it is one or spells one."""
    if isinstance(value, str):
        return float(value) if _NUMBER.fullmatch(value.strip()) else None
    try:
        return float(value) if isinstance(value, int | float) else None
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def refuse_lfs_pointer(head: bytes, file: Place) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise PermanentError(f"{file} is a Git LFS pointer, not the file itself. Run `git lfs pull`.")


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


def not_carried(kinds: Mapping[str, int]) -> list[str]:
    """The note on what a source holds besides scalars, by kind."""
    counts = ", ".join(f"{kind} ({count:,})" for kind, count in sorted(kinds.items()) if count)
    return [f"not carried: {counts}"] if counts else []


def is_timing(name: str) -> bool:
    return name.endswith(("runtime", "_per_second", "_preparation_time", "_compilation_time"))


def unused_name(name: str, taken: Collection[str]) -> str:
    """Keeps two source keys from sharing a curve."""
    number, free = 1, name
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free


def chosen_name(arguments: dict[str, Any]) -> str | None:
    """The user's `run_name`. transformers 4 fills it with `output_dir` when there is none."""
    name = arguments.get("run_name")
    return name if isinstance(name, str) and name and name != arguments.get("output_dir") else None
