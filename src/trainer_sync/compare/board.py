"""The leaderboard as data: the runs or settings in order, the params that differ, and the main metrics."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..errors import UsageError
from .checkpoints import checkpoint_at
from .columns import Choice, chosen_columns
from .metrics import Column, Summary, figures, main_metrics
from .over import mean_cell, named_params, settings, telling_params
from .rows import Cell, Row, differing


def names_in_list(typed: str | Iterable[str] | None) -> list[str]:
    """An option may be repeated, or have commas."""
    parts = [typed] if isinstance(typed, str) else typed or ()
    return [name.strip() for part in parts for name in part.split(",") if name.strip()]


@dataclass(frozen=True)
class Ranking:
    """What the table is asked to show."""

    sort: str | None = None
    top: int | None = None
    over: Sequence[str] = ()
    columns: Sequence[str] = ()
    every_metric: bool = False


@dataclass
class Board:
    rows: list[Row]
    metrics: list[Column]
    params: list[str]
    total: int
    """How many rows there were before `--top`."""
    over: list[str] = field(default_factory=list)
    """The params that vary within a row. If there are any, the rows are settings."""
    columns: list[Choice] = field(default_factory=list)
    """The columns that the user has chosen, if any."""
    below_top: list[Row] = field(default_factory=list)
    """The rows that `--top` has cut."""

    @cached_property
    def namesakes(self) -> set[str]:
        return {name for name, uses in Counter(row.name for row in self.rows).items() if uses > 1}

    @cached_property
    def has_checkpoints(self) -> bool:
        return any(row.checkpoint for row in self.rows)

    @cached_property
    def needs_names(self) -> bool:
        """The params tell settings apart, unless two have the same."""
        looks = {str([row.params.get(name) for name in self.params]) for row in self.rows}
        return not (self.over and self.params) or len(looks) < len(self.rows)

    @property
    def noun(self) -> str:
        return "setting" if self.over else "run"

    @property
    def runs(self) -> list[Row]:
        return [run for row in self.rows for run in row.members or [row]]

    def label(self, row: Row) -> str:
        return f"{row.name} ({row.where})" if row.name in self.namesakes else row.name

    def best_of(self, row: Row) -> dict[str, Any] | None:
        """A run's leading metric, for the JSON."""
        if not row.cells or row.cells[0].best is None:
            return None
        exists, path = row.checkpoint or (None, None)
        best = {"metric": self.metrics[0].name, "value": row.cells[0].best, "step": row.cells[0].step}
        return best | {"checkpoint": path, "checkpoint_exists": exists and exists == "yes"}


def _cell(summary: Summary, column: Column) -> Cell:
    values = figures(summary, column.name) or {}
    best = "best" if "best" in values and column.better == values["better"] else column.better
    return Cell(values.get("last"), values.get(str(best)), values.get(f"{best}_step"))


def _ranked(rows: list[Row], column: Column) -> list[Row]:
    def place(row: Row) -> tuple[bool, float]:
        best = row.cells[0].best
        if best is None or math.isnan(best):
            return True, 0
        return False, -best if column.better == "max" else best

    return sorted(rows, key=place)


def _find_checkpoint(row: Row, metric: str) -> None:
    cell = row.cells[0]
    if row.folder and cell.best is not None and cell.step is not None:
        row.checkpoint = checkpoint_at(row.folder, cell.step, metric, cell.best)


def _settings(runs: list[Row], over: list[str], metrics: list[Column]) -> list[Row]:
    rows = settings(runs, over)
    for row in rows:
        for at, column in enumerate(metrics):
            row.cells.append(mean_cell([run.cells[at] for run in row.members], has_best=bool(column.better)))
    return rows


def _columns_and_metrics(runs: list[Row], ranking: Ranking) -> tuple[list[Choice], list[Column]]:
    """The columns that the user has chosen, and the metrics with the one to rank by first."""
    metrics = main_metrics([run.summary for run in runs], ranking.sort, every=ranking.every_metric)
    columns, metrics = chosen_columns(ranking.columns, runs, metrics)
    if not ranking.sort:  # the rows are not ranked by a metric that is out of sight
        in_sight = {choice.name for choice in columns if choice.kind == "metric"}
        metrics.sort(key=lambda metric: not (metric.name in in_sight and metric.better))
    if ranking.over and any(choice.part == "step" or choice == Choice("fixed", "checkpoint") for choice in columns):
        raise UsageError("--columns: a setting has no best step and no checkpoint, since each of its runs has its own.")
    return columns, metrics


def leaderboard(runs: list[Row], ranking: Ranking) -> Board:
    columns, metrics = _columns_and_metrics(runs, ranking)
    can_rank = bool(metrics and metrics[0].better)
    if ranking.top and not can_rank:
        raise UsageError("--top needs a metric to rank by. Add --sort METRIC.")
    for run in runs:
        run.cells = [_cell(run.summary, column) for column in metrics]
    over = named_params(ranking.over, runs)
    rows = _settings(runs, over, metrics) if over else runs
    if can_rank and (ranking.sort or ranking.top or over):
        rows = _ranked(rows, metrics[0])
    shown = rows[: ranking.top]
    if metrics:
        for row in shown:
            _find_checkpoint(row, metrics[0].name)
    params = telling_params(rows) if over else differing(shown)
    return Board(shown, metrics, params, len(rows), over, columns, below_top=rows[len(shown) :])
