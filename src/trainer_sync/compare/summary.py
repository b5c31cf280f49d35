"""The figures that `show` has for a run. They are its JSON, too."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..contract import Item
from ..model import Bools, Floats, Ints, Run, Series
from ..model.metric import EVAL_LOSS, TRAIN_LOSS, resolve
from .metrics import Better, Summary, better_in


def _extremes(steps: Ints, values: Floats) -> dict[str, Any]:
    """A curve's count, ends and extremes. Of equal values the first counts, as it does for the Trainer's best model."""
    # A step may have been logged late, as an evaluation of an earlier checkpoint is.
    first = values[steps.argmin()]
    last = values[::-1][steps[::-1].argmax()]
    figures = {"count": len(values), "first": float(first), "last": float(last), "nan": 0}
    low = values.argmin()
    if math.isnan(values[low]):  # argmin stops at a NaN
        numbers = ~np.isnan(values)
        steps = steps[numbers]
        values = values[numbers]
        figures["nan"] = len(numbers) - len(values)
        if not len(values):
            return figures | dict.fromkeys(("min", "max", "min_step", "max_step"))
        low = values.argmin()
    high = values.argmax()
    steps_of = {"min_step": int(steps[low]), "max_step": int(steps[high])}
    return figures | {"min": float(values[low]), "max": float(values[high])} | steps_of


def _target(run: Run, metrics: dict[str, dict[str, Any]], best: float | None) -> tuple[str | None, Better | None]:
    """The metric by which the Trainer chose its best model. Without the arguments, its best value gives it away."""
    chosen = str(run.params.get("metric_for_best_model")).removeprefix("eval_")
    if name := resolve(f"eval/{chosen}", metrics):
        directions: dict[str, Better] = {"True": "max", "False": "min"}
        return name, directions.get(str(run.params.get("greater_is_better")))
    if best is None:
        return None, None
    for name, figures in metrics.items():
        if name.startswith("eval") and best in (figures["min"], figures["max"]):
            if figures["min"] == figures["max"]:
                return name, None
            return name, "min" if best == figures["min"] else "max"
    return None, None


def _hides_nan(run: Run) -> Bools:
    """The Trainer logs a loss of NaN as 0, which would rank first. A NaN gradient beside it gives it away."""
    steps, losses = run.history.curve("train/loss")
    is_zero: Bools = losses == 0
    if not is_zero.any():
        return is_zero
    norm_steps, norms = run.history.curve("train/grad_norm")
    return is_zero & np.isin(steps, norm_steps[np.isnan(norms)])


def summarize(run: Run, item: Item) -> Summary:
    metrics = {
        name: {"name": name, "split": metric.split, **_extremes(*run.history.curve(name))}
        for metric, name in zip(run.metrics, run.history.series, strict=True)
    }
    tag = run.tags.get("trainer.best_metric", "")
    best = float(tag) if re.fullmatch(r"-?(\d+(\.\d+)?(e[+-]\d+)?|inf|nan)", tag) else None
    target, direction = _target(run, metrics, best)
    for name, figures in metrics.items():
        better = (name == target and direction) or better_in(run.tags, name)
        figures |= {"better": better, "best": figures.get(str(better)), "best_step": figures.get(f"{better}_step")}
    if _hides_nan(run).any():
        lowest = _extremes(*with_nan_losses(run).history.curve("train/loss"))
        metrics["train/loss"] |= {"best": lowest["min"], "best_step": lowest["min_step"]}

    def last(*names: str) -> float | None:
        return next((metrics[name]["last"] for name in names if name in metrics), None)

    return {
        "name": run.name,
        "source": item.label,
        "id": item.id,
        "project": run.project,
        "status": run.status,
        "progress": run.tags.get("trainer.progress", str(run.history.highest_step)),
        "train_loss": last(*TRAIN_LOSS),
        "eval_loss": last(
            *EVAL_LOSS, *(name for name in metrics if name.startswith("eval/") and name.endswith("_loss"))
        ),
        "best_metric": best,
        "best_metric_name": target,
        "points": run.history.points + len(run.scores),
        "metrics": list(metrics.values()),
        "scores": run.scores,
        "params": run.params,
        "tags": run.tags,
        "notes": run.notes,
        "error": None,
    }


def strict_json(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings "NaN", "Infinity" and "-Infinity"."""
    if isinstance(value, dict):
        return {key: strict_json(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [strict_json(inner) for inner in value]
    if isinstance(value, float) and not math.isfinite(value):
        if math.isnan(value):
            return "NaN"
        return "Infinity" if value > 0 else "-Infinity"
    return value


def with_nan_losses(run: Run) -> Run:
    """The run with NaN again where the Trainer has logged 0 for it, so that no mean takes that for a good loss."""
    if not (is_hidden := _hides_nan(run)).any():
        return run
    rows, losses = run.history.series["train/loss"]
    series = {**run.history.series, "train/loss": Series(rows, np.where(is_hidden, np.nan, losses))}
    return run.replace(history=replace(run.history, series=series))
