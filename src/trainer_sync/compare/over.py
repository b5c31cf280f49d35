"""`--over`: runs that differ only in some params, such as the seed, are one setting."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from ..errors import UsageError, suggestion
from ..model import Floats, counted, listed
from ..pipeline.discover import matches
from .curves import Curve
from .rows import Cell, Row, differing, is_label, param_key

_SEED = re.compile(r"(^|[._/])(seed|random_state)$", re.IGNORECASE)


def named_params(wanted: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """The params that these names and globs choose."""
    params = list(dict.fromkeys(name for row in rows for name in row.params))
    for name in wanted:
        if not any(matches(param, [name]) for param in params):
            raise UsageError(f"--over {name}: no run has such a param.{suggestion(name, params)}")
    return [param for param in params if matches(param, wanted)]


def _groups(rows: Sequence[Row], over: Collection[str]) -> list[list[Row]]:
    """A run that lacks a param may not agree with those that have it. One without any of `over` is alone."""
    groups: dict[object, list[Row]] = {}
    for at, row in enumerate(rows):
        setting = frozenset((name, param_key(value)) for name, value in _setting(row, over).items())
        is_repeat = any(name in row.params for name in over)
        groups.setdefault((row.summary["project"], setting) if is_repeat else at, []).append(row)
    return [part for members in groups.values() for part in _by_name(members, over)]


def _values(row: Row, over: Collection[str]) -> tuple[object, ...]:
    return tuple(param_key(row.params.get(name, "")) for name in over)


def _stem(row: Row, over: Collection[str]) -> str:
    """The run's name without its seed: `imdb-*` for `imdb-42`."""
    name = row.name
    for param in over:
        if param not in row.params:
            continue
        value = re.escape(str(row.params[param]))
        name = re.sub(rf"(.*)(?<!\d){value}(?![^\W_])", r"\1*", name, count=1)
    return name


def _by_name(members: list[Row], over: Collection[str]) -> list[list[Row]]:
    """Where the seeds repeat, the runs differ in what no param records, such as the data. Their names may show it."""
    if len({_values(row, over) for row in members}) == len(members):
        return [members]
    parts: dict[object, list[Row]] = {}
    for row in members:
        parts.setdefault(_stem(row, over), []).append(row)
    return list(parts.values()) if len(parts) < len(members) else [members]


def _setting(row: Row, over: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in row.params.items() if name not in over and not is_label(name)}


def _last_step(row: Row) -> str:
    return str(row.summary["progress"]).partition("/")[0]


def _progress(members: Sequence[Row]) -> str:
    steps = sorted({_last_step(row) for row in members}, key=lambda step: (len(step), step))
    reached = steps[0] if len(steps) == 1 else f"{steps[0]} to {steps[-1]}"
    goals = {str(row.summary["progress"]).partition("/")[2] for row in members}
    return f"{reached}/{goals.pop()}".rstrip("/") if len(goals) == 1 else reached


def _status(members: Sequence[Row]) -> str:
    statuses = Counter(str(row.summary["status"]) for row in members)
    if len(statuses) == 1:
        return next(iter(statuses))
    return ", ".join(f"{count} {status}" for status, count in statuses.most_common())


def settings(rows: Sequence[Row], over: Collection[str]) -> list[Row]:
    setting_rows = []
    for members in _groups(rows, over):
        summary = {"id": None, "status": _status(members), "progress": _progress(members)}
        summary["source"] = ", ".join(row.where for row in members)
        setting_rows.append(Row(summary, _setting(members[0], over), members=members))
    if len({row.members[0].summary["project"] for row in setting_rows}) > 1:
        for row in setting_rows:
            row.params = {"project": row.members[0].summary["project"]} | row.params
    params = telling_params(setting_rows)
    names = [
        ", ".join(f"{param}={row.params[param]}" for param in params if param in row.params) for row in setting_rows
    ]
    uses = Counter(names)
    for row, name in zip(setting_rows, names, strict=True):
        stems = listed(dict.fromkeys(_stem(member, over) for member in row.members), 3)
        if not name:
            row.summary["name"] = stems
        else:
            row.summary["name"] = name if uses[name] == 1 else f"{stems}: {name}"
    return setting_rows


def telling_params(rows: Sequence[Row]) -> list[str]:
    """The params that differ between settings. Where two would look alike, also the params that only some have."""
    params = differing(rows)
    looks = {tuple(param_key(row.params.get(name, "")) for name in params) for row in rows}
    return params if len(looks) == len(rows) else differing(rows, by_absence=True)


def _mean_and_std(values: Sequence[float]) -> tuple[float, float | None]:
    """A NaN stays: leaving out the run that diverged would flatter its setting."""
    if all(abs(value) < 1e300 for value in values):  # exactly, so that equal values have no deviation
        return statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None
    return sum(value / len(values) for value in values), math.nan if len(values) > 1 else None


def mean_cell(cells: Sequence[Cell], *, has_best: bool) -> Cell:
    lasts = [cell.last for cell in cells if cell.last is not None]
    if not lasts:
        return Cell(runs=0)
    last, last_std = _mean_and_std(lasts)
    if not has_best:
        return Cell(last, last_std=last_std, runs=len(lasts))
    bests = [math.nan if cell.best is None else cell.best for cell in cells if cell.last is not None]
    best, best_std = _mean_and_std(bests)
    return Cell(last, best, None, last_std, best_std, len(lasts))


def mean_curves(members: Sequence[Row]) -> list[Curve]:
    by_metric: dict[str, list[Curve]] = {}
    for row in members:
        for curve in row.curves:
            by_metric.setdefault(curve.metric, []).append(curve)
    return [_mean_curve(curves) for curves in by_metric.values()]


def _mean_curve(curves: Sequence[Curve]) -> Curve:
    """The mean at each step, over the runs that logged it. Of a run's values at one step, the last counts."""
    lasts = [len(curve.steps) - 1 - np.unique(curve.steps[::-1], return_index=True)[1] for curve in curves]
    kept = list(zip(curves, lasts, strict=True))
    steps, at = np.unique(np.concatenate([curve.steps[last] for curve, last in kept]), return_inverse=True)
    values = np.concatenate([curve.values[last] for curve, last in kept])
    x: Floats = np.full(len(steps), np.nan)
    np.fmax.at(x, at, np.concatenate([curve.x[last] for curve, last in kept]))
    runs = np.bincount(at)
    with np.errstate(all="ignore"):
        mean = np.bincount(at, values) / runs
        std = np.sqrt(np.bincount(at, (values - mean[at]) ** 2) / (runs - 1))
    wanted = tuple(dict.fromkeys(name for curve in curves for name in curve.wanted))
    return Curve(curves[0].metric, wanted, steps, x, mean, std, runs)


def _notes_on_setting(row: Row, over: Sequence[str], metrics: Sequence[str]) -> Iterator[str]:
    if len(set(map(_last_step, row.members))) > 1:
        ends = listed(f"{member.name} at {_last_step(member)}" for member in row.members)
        yield f"The runs of {row.name} end at different steps ({ends}), so its means mix them."
    repeats = Counter(_values(member, over) for member in row.members)
    if (most := max(repeats.values())) > 1:
        yield f"{most} runs of {row.name} have the same {listed(over)}. Each counts."
    for at, (metric, cell) in enumerate(zip(metrics, row.cells, strict=True)):
        if diverged := [run.name for run in row.members if math.isnan(run.cells[at].last or 0)]:
            yield f"In {row.name}, {metric} ends as NaN in {listed(diverged)}."
        if cell.runs and cell.runs < len(row.members):
            yield f"Only {cell.runs} of the {counted(len(row.members), 'run')} of {row.name} logged {metric}."


def setting_notes(rows: Sequence[Row], over: Sequence[str], metrics: Sequence[str]) -> Iterator[str]:
    """What a reader of the means must know."""
    if len(rows) > 1 and all(len(row.members) == 1 for row in rows):
        others = listed(telling_params(rows))
        yield "Every setting has one run." + (f" They also differ in {others}; --over takes several." if others else "")
    for row in rows:
        yield from _notes_on_setting(row, over, metrics)
    if alone := [run.name for row in rows for run in row.members if not any(name in run.params for name in over)]:
        yield f"{counted(len(alone), 'run')} without {listed(over)}, each a setting of its own: {listed(alone)}"


def lead_note(rows: Sequence[Row], metric: str) -> Iterator[str]:
    """How the gap between the two best settings compares with their spread."""
    if len(rows) < 2:
        return
    first = rows[0].cells[0]
    second = rows[1].cells[0]
    if first.best is None or second.best is None or not (first.best_std and second.best_std):
        return
    gap = abs(first.best - second.best)
    if math.isfinite(share := gap / max(first.best_std, second.best_std)):
        yield (
            f"In the best {metric} the first setting leads the second by {gap:.3g}: "
            f"{share:.2g} times the larger standard deviation."
        )


def seed_hint(rows: Sequence[Row]) -> Iterator[str]:
    seeds = [name for name in differing(rows) if _SEED.search(name)]
    if seeds and any(len(members) > 1 for members in _groups(rows, seeds)):
        flags = " ".join(f"--over {name}" for name in seeds)
        yield f"Some runs differ only in {listed(seeds)}. {flags} gives their mean and spread."
