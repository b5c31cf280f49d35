"""Runs as a pandas DataFrame. It is put together from their arrays, with no Python object for a point."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from ..contract import Item
from ..errors import UsageError, missing_extra, suggestion
from ..model import Floats, History, Ints, Run, Series
from ..model.values import typed

_NO_TIME = np.iinfo(np.int64).min
"""As numpy spells NaT."""
_COLUMNS = ("run", "metric", "step", "epoch", "time", "value")


class _Rows(NamedTuple):
    """A run's records, and one more, without a step, if it has final scores."""

    name: str
    where: str
    params: dict[str, Any]
    steps: Ints
    has_scores: bool
    epochs: Floats
    times: Ints
    series: dict[str, Series]


def require_pandas() -> None:
    if find_spec("pandas") is None:
        raise missing_extra("A DataFrame", "pandas")


def _flat(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, stored in params.items():
        if isinstance(value := typed(stored), dict) and value:
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _by_step(history: History) -> tuple[Ints, dict[str, Series]]:
    """For each row of a wide table its first record, and the metrics by those rows.

    A step has a second row where a metric has a second point at it.
    """
    distinct, ranks = np.unique(history.steps, return_inverse=True)
    keys = {}
    for name, (rows, _) in history.series.items():
        order = np.argsort(ranks[rows], kind="stable")
        in_order = ranks[rows][order]
        turn = np.empty(len(rows), np.int64)
        turn[order] = np.arange(len(rows)) - in_order.searchsorted(in_order)
        keys[name] = ranks[rows], turn
    heights = np.zeros(len(distinct), np.int64)
    for rank, turn in keys.values():
        np.maximum.at(heights, rank, turn + 1)
    starts = np.cumsum(heights) - heights
    first = np.full(heights.sum(), len(history))
    series = {}
    for name, (rank, turn) in keys.items():
        series[name] = Series(at := starts[rank] + turn, history.series[name].values)
        first[at] = np.minimum(first[at], history.series[name].rows)
    return first, series


def _rows_of(item: Item, run: Run, *, wide: bool, with_params: bool) -> _Rows:
    history = run.history
    steps = history.steps
    epochs = history.epochs()
    times = np.where((history.times_ms > 0) & run.has_logged_times, history.times_ms, _NO_TIME)
    series = {name: points for name, points in history.series.items() if name != history.epoch_name}
    if wide:
        first, series = _by_step(History(steps, times, series))
        steps = steps[first]
        epochs = epochs[first]
        times = times[first]
    if run.scores:
        for name, value in run.scores.items():
            score = Series(np.array([len(steps)]), np.array([value], np.float64))
            series[name] = Series.merge([series[name], score]) if name in series else score
        steps = np.append(steps, 0)
        epochs = np.append(epochs, np.nan)
        times = np.append(times, _NO_TIME)
    params = dict(_flat(run.params)) if with_params else {}
    return _Rows(run.name, item.id or item.label, params, steps, bool(run.scores), epochs, times, series)


def _labels(runs: Sequence[_Rows]) -> list[str]:
    """A label for each run.

    Namesakes are told apart as in the leaderboard, and by a number where that is not enough.
    """
    uses = Counter(run.name for run in runs)
    labels = dict[str, None]()
    for run in runs:
        label = first = run.name if uses[run.name] == 1 else f"{run.name} ({run.where})"
        number = 1
        while label in labels:
            number += 1
            label = f"{first} #{number}"
        labels[label] = None
    return list(labels)


def _categories(values: Sequence[str | None]) -> Any:
    import pandas as pd

    return pd.Categorical(values, sorted({value for value in values if value is not None}))


def param_column(values: list[Any]) -> Any:
    """A column with a value for each run. A list is text here, since a cell that is a list cannot be grouped by."""
    import pandas as pd

    values = [str(value) if isinstance(value, list | dict) else value for value in values]
    kinds = {type(value) for value in values if value is not None}
    largest = max((abs(value) for value in values if type(value) is int), default=0)
    if kinds == {bool}:
        return pd.array(values, "boolean")
    if kinds == {int} and largest < 2**63:
        return pd.array(values, "Int64")
    if kinds <= {int, float} and largest <= 2**53:
        return np.array(values, np.float64)
    return _categories(values) if kinds == {str} else np.array(values, object)


def _param_names(runs: Sequence[_Rows], wanted: bool | Collection[str]) -> list[str]:
    param_names = {name for run in runs for name in run.params}
    if isinstance(wanted, bool):
        return sorted(param_names)
    for name in wanted:
        if name not in param_names:
            raise UsageError(f"No run has the param {name}.{suggestion(name, param_names)}")
    return list(dict.fromkeys(wanted))


def _free(name: str, prefix: str, taken: Collection[str]) -> str:
    while name in taken:
        name = f"{prefix}.{name}"
    return name


def _record_columns(pieces: Sequence[tuple[_Rows, Ints]]) -> dict[str, Any]:
    """The records' columns, for these rows of each run."""
    import pandas as pd

    size = sum(len(rows) for _, rows in pieces)
    steps = np.empty(size, np.int64)
    times = np.empty(size, np.int64)
    epochs = np.empty(size)
    is_score = np.zeros(size, np.bool_)
    start = 0
    for run, rows in pieces:
        part = slice(start, start := start + len(rows))
        steps[part] = run.steps[rows]
        epochs[part] = run.epochs[rows]
        times[part] = run.times[rows]
        if run.has_scores:
            is_score[part] = rows == len(run.steps) - 1
    moments = pd.DatetimeIndex(times.view("datetime64[ms]"), copy=False).tz_localize("UTC")
    return {"step": pd.arrays.IntegerArray(steps, is_score), "epoch": epochs, "time": moments.array}


def _long(runs: Sequence[_Rows]) -> dict[str, Any]:
    curves = [(run, name, run.series[name]) for run in runs for name in sorted(run.series)]
    metrics = _categories([name for _, name, _ in curves]).repeat([len(series.rows) for *_, series in curves])
    records = _record_columns([(run, series.rows) for run, _, series in curves])
    values = np.concatenate([np.empty(0), *(series.values for *_, series in curves)])
    return {"metric": metrics, **records, "value": values}


def _wide(runs: Sequence[_Rows]) -> dict[str, Any]:
    columns = _record_columns([(run, np.arange(len(run.steps))) for run in runs])
    size = len(columns["epoch"])
    start = 0
    metrics = {name: np.full(size, np.nan) for name in sorted({name for run in runs for name in run.series})}
    for run in runs:
        for name, (rows, values) in run.series.items():
            metrics[name][start + rows] = values
        start += len(run.steps)
    own = {"run", *columns}
    for name, values in metrics.items():
        columns[_free(name, "metrics", {*own, *metrics}) if name in own else name] = values
    return columns


def frame_of(results: Iterable[tuple[Item, Run]], *, params: bool | Collection[str], wide: bool) -> Any:
    import pandas as pd

    runs = [_rows_of(item, run, wide=wide, with_params=bool(params)) for item, run in results]
    sizes = [len(run.steps) if wide else sum(len(rows) for rows, _ in run.series.values()) for run in runs]
    columns = {"run": _categories(_labels(runs)).repeat(sizes)} | (_wide(runs) if wide else _long(runs))
    for name in _param_names(runs, params):
        values = param_column([run.params.get(name) for run in runs])
        columns[_free(name, "params", {*_COLUMNS, *columns})] = values.repeat(sizes)
    return pd.DataFrame(columns, copy=False)
