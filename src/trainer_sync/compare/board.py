"""The leaderboard as data: the runs in order, the params that differ, and the main metrics."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ..contract import Item
from ..errors import UsageError
from ..model import Run
from ..model.values import comparable
from ..storage import Place, place
from ..toolkit.arguments import fixed_arguments
from .checkpoints import Checkpoint, checkpoint_at
from .curves import Line
from .metrics import Column, Summary, figures, main_metrics
from .summary import summarize

# These differ between any two runs, and explain nothing.
_LABELS = frozenset({"output_dir", "logging_dir", "run_name", "trial_name", "hub_model_id", "resume_from_checkpoint"})
_USUALLY_TUNED = re.compile(
    r"(^|[./])(learning_rate|lr|_?name_or_path|model(_name.*)?|r|lora_(r|rank|alpha)|(per_device_train_)?batch_size"
    r"|weight_decay|warmup.*|num_train_epochs|gradient_accumulation_steps|lr_scheduler_type|optim|beta|seed)$"
)


class Cell(NamedTuple):
    last: float | None = None
    best: float | None = None
    step: int | None = None


@dataclass
class Row:
    """What is kept of a run once its history is gone."""

    summary: Summary
    params: dict[str, Any]
    folder: Place | None
    lines: list[Line]
    cells: list[Cell] = field(default_factory=list)
    checkpoint: Checkpoint | None = None
    """That of the leading metric's best step."""

    @classmethod
    def of(cls, run: Run, item: Item, lines: list[Line]) -> "Row":
        folder = place(run.origin) if run.trainer and run.origin and not (run.id or run.manifest) else None
        return cls(summarize(run, item), run.but(trainer=False).flat_params, folder, lines)

    @property
    def where(self) -> str:
        return str(self.summary["id"] or self.summary["source"])


@dataclass
class Board:
    rows: list[Row]
    metrics: list[Column]
    params: list[str]
    total: int
    """How many runs there were before `--top`."""

    @cached_property
    def namesakes(self) -> set[str]:
        return {name for name, uses in Counter(row.summary["name"] for row in self.rows).items() if uses > 1}

    @cached_property
    def has_checkpoints(self) -> bool:
        return any(row.checkpoint for row in self.rows)

    def label(self, row: Row) -> str:
        name: str = row.summary["name"]
        return f"{name} ({row.where})" if name in self.namesakes else name

    def best_of(self, row: Row) -> dict[str, Any] | None:
        """The leading metric, for the JSON."""
        if not row.cells or row.cells[0].best is None:
            return None
        exists, path = row.checkpoint or (None, None)
        found = {"metric": self.metrics[0].name, "value": row.cells[0].best, "step": row.cells[0].step}
        return found | {"checkpoint": path, "checkpoint_exists": exists and exists == "yes"}


def _cell(summary: Summary, column: Column) -> Cell:
    found = figures(summary, column.name) or {}
    best = "best" if "best" in found and column.better == found["better"] else column.better
    return Cell(found.get("last"), found.get(str(best)), found.get(f"{best}_step"))


def differing(rows: Sequence[Row]) -> list[str]:
    """The likeliest causes first. A param that some runs lack says little, since they may lack the file."""
    texts: dict[str, set[str]] = {}
    holders = Counter(name for row in rows for name in row.params)
    for row in rows:
        for name, value in row.params.items():
            texts.setdefault(name, set()).add(str(value))
    varied = {name for name, seen in texts.items() if len(seen) > 1 and len(set(map(comparable, seen))) > 1}
    # An adapter's rank, which the full fine-tunes beside it lack, is a difference all the same.
    varied |= {name for name in texts if holders[name] < len(rows) and re.fullmatch(r"peft_config\.\w+\.r", name)}
    varied -= {"train_batch_size"} if "per_device_train_batch_size" in varied else set()
    names = [name for name in texts if name in varied and name not in _LABELS]
    fixed = fixed_arguments(dict.fromkeys(names))

    def rank(name: str) -> tuple[bool, ...]:
        rare = 2 * holders[name] < len(rows) and not name.endswith(".r")
        return name not in ("learning_rate", "lr"), rare, not _USUALLY_TUNED.search(name), name not in fixed

    return sorted(names, key=rank)


def leaderboard(rows: list[Row], sort: str | None, top: int | None, *, every_metric: bool) -> Board:
    columns = main_metrics([row.summary for row in rows], sort, every=every_metric)
    for row in rows:
        row.cells = [_cell(row.summary, column) for column in columns]
    if top and not (columns and columns[0].better):
        raise UsageError("--top needs a metric to rank by. Add --sort METRIC.")
    if sort or top:
        sign = -1 if columns[0].better == "max" else 1
        rows = sorted(rows, key=lambda row: (row.cells[0].best is None, sign * (row.cells[0].best or 0)))
    for row in rows[:top] if columns else ():
        _, best, step = row.cells[0]
        if row.folder and best is not None and step is not None:
            row.checkpoint = checkpoint_at(row.folder, step, columns[0].name, best)
    return Board(rows[:top], columns, differing(rows[:top]), len(rows))
