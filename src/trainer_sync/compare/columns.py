"""`--columns`: what each name that the user types means in the table."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from ..errors import UsageError, suggestion
from ..pipeline.discover import matches
from .metrics import Column, column_of, names_in
from .rows import Row

FIXED = ("name", "runs", "status", "progress", "checkpoint", "source")
_PARTS = ("last", "best", "step")


class Choice(NamedTuple):
    kind: Literal["fixed", "param", "metric"]
    name: str
    part: str | None = None
    """Of a metric: `last`, `best` or `step`. Without it, all that it has."""


def _metrics(wanted: str, rows: Sequence[Row]) -> list[Column]:
    summaries = [row.summary for row in rows]
    if exact := column_of(wanted, summaries):
        return [exact]
    names = dict.fromkeys(name for summary in summaries for name in names_in(summary) if matches(name, [wanted]))
    return [column for name in names if (column := column_of(name, summaries))]


def chosen_columns(typed: Sequence[str], rows: Sequence[Row], main: list[Column]) -> tuple[list[Choice], list[Column]]:
    """The choices in their order, and the main metrics followed by the others that they need."""
    params = list(dict.fromkeys(name for row in rows for name in row.params))
    metrics = {column.name: column for column in main}
    choices: list[Choice] = []
    for wanted in typed:
        stem, _, suffix = wanted.rpartition(":")
        name, part = (stem, suffix) if stem and suffix in _PARTS else (wanted, None)
        found_params = [param for param in params if matches(param, [wanted.removeprefix("params.")])]
        if wanted in FIXED:
            choices.append(Choice("fixed", wanted))
        elif found_params:
            choices += [Choice("param", param) for param in found_params]
        elif matching := _metrics(name, rows):
            for column in matching:
                if not metrics.setdefault(column.name, column).better and part in ("best", "step"):
                    raise UsageError(f"--columns {wanted}: nothing says which {column.name} is best. Try {name}:last.")
                choices.append(Choice("metric", column.name, part))
        else:
            valid_names = [*FIXED, *params, *(metric for row in rows for metric in names_in(row.summary))]
            raise UsageError(f"--columns {wanted}: no run has such a param or metric.{suggestion(name, valid_names)}")
    return list(dict.fromkeys(choices)), list(metrics.values())
