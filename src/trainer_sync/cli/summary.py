"""The figures that `show` prints for a run."""

import math
import re
from typing import Any

import numpy as np

from ..contract import Item
from ..model import Floats, Run

_LOWER_IS_BETTER = re.compile(r"loss|error|perplexity|(^|[/_])(ppl|wer|cer|mse|rmse|mae|nll|runtime)$", re.IGNORECASE)
_HIGHER_IS_BETTER = re.compile(
    r"acc|f1|precision|recall|bleu|rouge|meteor|auc|exact_match|pearson|spearman|matthews|ndcg|mrr|pass[@_]\d"
    r"|reward$|rewards/(margins|chosen)|(^|[/_])(map|m?iou|score)$|per_second",
    re.IGNORECASE,
)


def _best(run: Run, name: str, values: Floats) -> float | None:
    """None where the name does not say which way is better."""
    numbers = values[~np.isnan(values)]
    chosen = str(run.params.get("metric_for_best_model")).removeprefix("eval_")
    if name == f"eval/{chosen}" and str(run.params.get("greater_is_better")) in ("True", "False"):
        higher = str(run.params["greater_is_better"]) == "True"
    elif _LOWER_IS_BETTER.search(name) or _HIGHER_IS_BETTER.search(name):
        higher = not _LOWER_IS_BETTER.search(name)
    else:
        return None
    return float(numbers.max() if higher else numbers.min()) if len(numbers) else None


def _last(run: Run, *names: str) -> float | None:
    return next((float(run.history.series[name].values[-1]) for name in names if name in run.history.series), None)


def summarize(run: Run, item: Item) -> dict[str, Any]:
    metrics = []
    for metric, (name, (_, values)) in zip(run.metrics, run.history.series.items(), strict=True):
        numbers = values[~np.isnan(values)]
        metrics.append(
            {
                "name": name,
                "split": metric.split,
                "count": len(values),
                "first": float(values[0]),
                "last": float(values[-1]),
                "best": _best(run, name, values),
                "min": float(numbers.min()) if len(numbers) else None,
                "max": float(numbers.max()) if len(numbers) else None,
                "nan": len(values) - len(numbers),
            }
        )
    eval_losses = [name for name in run.history.series if name.startswith("eval/") and name.endswith("_loss")]
    best = run.tags.get("trainer.best_metric", "")
    return {
        "name": run.name,
        "source": item.label,
        "id": item.id,
        "project": run.project,
        "status": run.status,
        "progress": run.tags.get("trainer.progress", str(run.history.last_step)),
        "train_loss": _last(run, "train/loss", "loss", "train_loss", "train/epoch_loss", "train/train_loss"),
        "eval_loss": _last(run, "eval/loss", "val_loss", "val/loss", *eval_losses),
        "best_metric": float(best) if re.fullmatch(r"-?(\d+(\.\d+)?(e[+-]\d+)?|inf|nan)", best) else None,
        "points": run.history.points + len(run.scores),
        "metrics": metrics,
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
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value
