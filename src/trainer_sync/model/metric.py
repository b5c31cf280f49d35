"""The Trainer's rule for names, in both directions, and what a name that a user types means."""

from collections.abc import Collection
from functools import lru_cache
from typing import Literal, NamedTuple

EPOCH = "train/epoch"
TRAIN_LOSS = ("train/loss", "loss", "train_loss", "train/epoch_loss", "train/train_loss")
EVAL_LOSS = ("eval/loss", "eval_loss", "val_loss", "val/loss", "eval/epoch_loss")


class Metric(NamedTuple):
    """A split and a name. `str(metric)` is the name that `show` prints, such as `eval/loss`."""

    split: Literal["train", "eval", "test"] | None
    name: str

    @classmethod
    def from_trainer_key(cls, key: str) -> "Metric":
        if key.startswith("eval_"):
            return cls("eval", key[5:])
        if key.startswith("test_"):
            return cls("test", key[5:])
        return cls("train", key)

    @classmethod
    def parse(cls, namespaced: str) -> "Metric":
        head, slash, name = namespaced.partition("/")
        for split in ("train", "eval", "test"):
            if slash and head == split:
                return cls(split, name)
        return cls(None, namespaced)

    @property
    def trainer_key(self) -> str:
        """The key as `log_history` spells it."""
        return self.name if self.split in (None, "train") else f"{self.split}_{self.name}"

    def __str__(self) -> str:
        return f"{self.split}/{self.name}" if self.split else self.name


@lru_cache(maxsize=4096)
def _spellings(wanted: str) -> tuple[str, ...]:
    """`eval_loss` and `accuracy` work too, as people know them from the state. Frameworks name the losses their way."""
    spellings = [wanted]
    # A bare `accuracy` is the evaluation's, as in metric_for_best_model, but a bare `loss` is the training's.
    if wanted != "loss":
        spellings.append(f"eval/{wanted}")
    spellings += [str(Metric.from_trainer_key(wanted)), Metric.parse(wanted).trainer_key]
    for losses in (TRAIN_LOSS, EVAL_LOSS):
        if wanted in losses:
            spellings += losses
    return tuple(spellings)


def resolve(wanted: str, names: Collection[str]) -> str | None:
    """The one of `names` that a user means by `wanted`, if any."""
    return next((name for name in _spellings(wanted) if name in names), None)
