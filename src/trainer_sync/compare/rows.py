"""One row of the leaderboard, and which params tell the rows apart."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from ..contract import Item
from ..model import Run
from ..model.values import comparable, typed
from ..storage import Place, place
from ..toolkit.arguments import fixed_arguments, in_one_order
from .checkpoints import Checkpoint
from .curves import Curve, Line
from .metrics import Summary
from .summary import summarize

# These differ between any two runs, and explain nothing.
_LABEL = re.compile(r"(^|[./])((output|out|log|logging|save|run|work)_?dir|run_(name|id)|trial_name|hub_model_id)$")
_USUALLY_TUNED = re.compile(
    r"(^|[./])(learning_rate|lr|_?name_or_path|model(_name.*)?|r|lora_(r|rank|alpha)|(per_device_train_)?batch_size"
    r"|weight_decay|warmup.*|num_train_epochs|gradient_accumulation_steps|lr_scheduler_type|optim|beta|seed)$"
)


class Cell(NamedTuple):
    """One metric in one row. For a setting, `last` and `best` are means over the `runs` that have the metric."""

    last: float | None = None
    best: float | None = None
    step: int | None = None
    last_std: float | None = None
    best_std: float | None = None
    runs: int | None = None


@dataclass
class Row:
    """What is kept of a run once its history is gone, or of a setting: the runs that `--over` takes together."""

    summary: Summary
    params: dict[str, Any]
    folder: Place | None = None
    lines: list[Line] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    """With every point, while there are means to take."""
    members: list["Row"] = field(default_factory=list)
    """The runs of a setting."""
    cells: list[Cell] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    """That of the leading metric's best step."""

    @classmethod
    def of(cls, run: Run, item: Item) -> "Row":
        folder = place(run.origin) if run.trainer and run.origin and not (run.id or run.manifest) else None
        params = {name: in_one_order(name, value) for name, value in run.replace(trainer=False).flat_params.items()}
        # A job that was resumed from its own checkpoint is no other job for that.
        checkpoint = PurePath(str(params.get("resume_from_checkpoint")))
        if checkpoint.name in ("None", "True", "False") or checkpoint.parent == PurePath(str(params.get("output_dir"))):
            params.pop("resume_from_checkpoint", None)
        return cls(summarize(run, item), params, folder)

    @property
    def name(self) -> str:
        return str(self.summary["name"])

    @property
    def where(self) -> str:
        return str(self.summary["id"] or self.summary["source"])


def param_key(value: Any) -> int | float | str:
    """Equal for equal params, whether a tracker has kept their types or not. The versions 1.1 and 1.10 differ."""
    value = typed(value)
    return value if isinstance(value, str) else comparable(value)


def is_label(param: str) -> bool:
    return bool(_LABEL.search(param)) and "data" not in param  # the output of a data set is an input here


def differing(rows: Sequence[Row], *, by_absence: bool = False) -> list[str]:
    """The likeliest causes first. A param that some runs lack says little, since they may lack the file."""
    texts: dict[str, set[str]] = {}
    holders = Counter(name for row in rows for name in row.params)
    for row in rows:
        for name, value in row.params.items():
            texts.setdefault(name, set()).add(str(value))
    varied = {name for name, seen in texts.items() if len(seen) > 1 and len(set(map(param_key, seen))) > 1}
    partial = {name for name in texts if holders[name] < len(rows)}
    # An adapter's rank, which the full fine-tunes beside it lack, is a difference all the same.
    varied |= {name for name in partial if by_absence or re.fullmatch(r"peft_config\.\w+\.r", name)}
    if "per_device_train_batch_size" in varied:
        varied.discard("train_batch_size")
    names = [name for name in texts if name in varied and not is_label(name)]
    fixed = fixed_arguments(dict.fromkeys(names))

    def rank(name: str) -> tuple[bool, ...]:
        rare = 2 * holders[name] < len(rows) and not name.endswith(".r")
        return name not in ("learning_rate", "lr"), rare, not _USUALLY_TUNED.search(name), name not in fixed

    return sorted(names, key=rank)
