"""The Trainer's rule for names, in both directions."""

from typing import Literal, NamedTuple

EPOCH = "train/epoch"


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
