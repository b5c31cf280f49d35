"""Which metrics matter, which way is better, and what a name that the user types means in each run."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from ..errors import UsageError, suggestion
from ..model import Metric, listed
from ..model.evaluation import BETTER_TAG, STANDARD_ERROR
from ..model.metric import EVAL_LOSS, TRAIN_LOSS, resolve
from ..toolkit.conventions import is_measurement

Better = Literal["min", "max"]
Summary = dict[str, Any]

_LOWER_IS_BETTER = re.compile(r"loss|error|perplexity|(^|[/_])(ppl|wer|cer|mse|rmse|mae|nll|runtime)$", re.IGNORECASE)
_HIGHER_IS_BETTER = re.compile(
    r"acc(?!um|ept)|f1|precision|recall|bleu|rouge|meteor|auc|exact_match|pearson|spearman|matthews|ndcg|mrr|pass[@_]\d"
    r"|reward$|rewards/(margins|chosen)|(^|[/_])(map|m?iou|dice|score)([@_]?\d[\d.:_-]*)?(\(\w\))?$|per_second",
    re.IGNORECASE,
)


class Column(NamedTuple):
    name: str
    better: Better | None


@lru_cache(maxsize=4096)
def better_by_name(name: str) -> Better | None:
    if name.endswith(STANDARD_ERROR):
        return None
    if _LOWER_IS_BETTER.search(name):
        return "min"
    return "max" if _HIGHER_IS_BETTER.search(name) else None


def better_in(tags: Mapping[str, str], name: str) -> Better | None:
    """The direction that a benchmark's results give the metric, or else the one that its name suggests."""
    tagged = tags.get(BETTER_TAG + name)
    if not tagged and name.count("/") > 1:
        tagged = tags.get(BETTER_TAG + name.rpartition("/")[2])
    if tagged == "min":
        return "min"
    return "max" if tagged == "max" else better_by_name(name)


def names_in(summary: Summary) -> list[str]:
    return [*(metric["name"] for metric in summary["metrics"]), *summary["scores"]]


def figures(summary: Summary, wanted: str) -> dict[str, Any] | None:
    """A curve's figures. A final score stands in for a curve of one point, without a step."""
    curves = {metric["name"]: metric for metric in summary["metrics"]}
    if name := resolve(wanted, curves):
        curve: dict[str, Any] = curves[name]
        return curve
    if name := resolve(wanted, summary["scores"]):
        value = summary["scores"][name]
        extreme = value if value == value else None
        return {"name": name, "last": value, "min": extreme, "max": extreme, "better": better_in(summary["tags"], name)}
    return None


def unknown(wanted: str, summaries: Sequence[Summary]) -> UsageError:
    names = list(dict.fromkeys(name for summary in summaries for name in names_in(summary)))
    first = summaries[0]
    hint = suggestion(wanted, names) or f" {first['name']} has {listed(names_in(first), 20) or 'none'}."
    return UsageError(f"No run has the metric {wanted}.{hint}")


def column_of(wanted: str, summaries: Sequence[Summary]) -> Column | None:
    """The metric's column, with the name and the direction that most runs give it."""
    per_run = [values for summary in summaries if (values := figures(summary, wanted))]
    if not per_run:
        return None
    directions = Counter(values["better"] for values in per_run if values["better"])
    name = Counter(values["name"] for values in per_run).most_common(1)[0][0]
    return Column(name, directions.most_common(1)[0][0] if directions else None)


def split_sort(sort: str) -> Column:
    name, _, suffix = sort.rpartition(":")
    if name and suffix in ("min", "max"):
        return Column(name, "min" if suffix == "min" else "max")
    return Column(sort, None)


def _sorted_by(sort: str, summaries: Sequence[Summary]) -> Column:
    wanted, better = split_sort(sort)
    if (column := column_of(wanted, summaries)) is None:
        raise unknown(wanted, summaries)
    if not (better or column.better):
        raise UsageError(f"Nothing says which {column.name} is best. Use --sort {wanted}:min or --sort {wanted}:max.")
    return Column(column.name, better or column.better)


def _eval_loss(evaluated: Sequence[str], run_counts: Counter[str], runs: int) -> str | None:
    is_usual = 3 * sum(run_counts[name] for name in EVAL_LOSS) >= runs
    if is_usual and (standard := resolve(EVAL_LOSS[0], run_counts)):
        return standard
    return next((name for name in evaluated if name.endswith("loss")), None)


def _first_score(names: Sequence[str], summaries: Sequence[Summary]) -> str | None:
    """The first of these metrics that has a direction and is no loss."""
    tags = {name: value for summary in summaries for name, value in summary["tags"].items()}
    return next((name for name in names if better_in(tags, name) and "loss" not in name.lower()), None)


def _leading_names(summaries: Sequence[Summary], results: Sequence[str], run_counts: Counter[str]) -> list[str]:
    # A metric that few of the runs have ranks nothing.
    usual = [name for name in results if 3 * run_counts[name] >= len(summaries)]
    evaluated = [name for name in usual if re.match(r"eval|val|test", name)]
    targets = Counter(summary["best_metric_name"] for summary in summaries)
    target = next((name for name, _ in targets.most_common() if name in usual), None)
    eval_loss = _eval_loss(evaluated, run_counts, len(summaries))
    quality = target if target and target != eval_loss else _first_score([*evaluated, *usual], summaries)
    train_loss = resolve(TRAIN_LOSS[0], run_counts)
    # Without an evaluation, a reward says more than the loss does, and an accuracy on the training data less.
    last = [quality, train_loss] if quality in evaluated or "reward" in str(quality) else [train_loss, quality]
    return [name for name in (target, eval_loss, *last) if name]


def main_metrics(summaries: Sequence[Summary], sort: str | None, *, every: bool) -> list[Column]:
    """The leading one first: that of `--sort`, else the one by which the Trainer chose its best model, else a loss."""
    names = (name for summary in summaries for name in names_in(summary))
    run_counts = Counter(name for name in names if Metric.parse(name).name != "epoch")
    results = [name for name, _ in run_counts.most_common() if not is_measurement(name)]
    wanted = _leading_names(summaries, results, run_counts)
    if every:
        wanted.extend(run_counts)
    columns = [_sorted_by(sort, summaries)] if sort else []
    for name in wanted or results[:2]:
        column = column_of(name, summaries)
        if column and all(column.name != other.name for other in columns):
            columns.append(column)
    return columns
