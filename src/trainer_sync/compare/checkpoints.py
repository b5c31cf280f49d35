"""Whether a Trainer's folder still has the model of a step."""

import re
from typing import Literal, NamedTuple

from ..backends.trainer.state import State
from ..errors import TrainerSyncError
from ..storage import Place

_WEIGHTS = re.compile(r"\.(safetensors|bin|pt|pth|ckpt|distcp)$")
_NOT_WEIGHTS = re.compile(r"training_args|optimizer|scheduler|scaler|rng_state")
_SHARDS = re.compile(r"global_step\d+|pytorch_model_fsdp.*")


class Checkpoint(NamedTuple):
    exists: Literal["yes", "no", "no weights"]
    path: str | None = None


def _has_weights(folder: Place) -> bool:
    """People delete the weights to save space, and keep the small files. A named adapter has a folder of its own."""
    return any(
        any(map(_SHARDS.fullmatch, listing.folders))
        or any(_WEIGHTS.search(name) and not _NOT_WEIGHTS.match(name) for name in listing.files)
        for _, _, listing in folder.walk()
    )


def _is_another_attempts(checkpoint: Place, step: int, metric: str, value: float) -> bool:
    """A job that was started again in the same folder leaves checkpoints of the same names."""
    if not (file := checkpoint / "trainer_state.json").is_file():
        return False
    steps, values = State.read(file).history.curve(metric)
    return bool((steps == step).any() and not (values[steps == step] == value).any())


def checkpoint_at(folder: Place, step: int, metric: str, value: float) -> Checkpoint | None:
    """The checkpoint of the model that scored this value. None where that cannot be told."""
    try:
        if not folder.is_dir():
            return None
        checkpoint = folder / f"checkpoint-{step}"
        if not checkpoint.is_dir() or _is_another_attempts(checkpoint, step, metric, value):
            return Checkpoint("no")
        return Checkpoint("yes" if _has_weights(checkpoint) else "no weights", str(checkpoint))
    except (OSError, TrainerSyncError):
        return None
