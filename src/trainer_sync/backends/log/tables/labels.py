"""Which run and which split each row of a table belongs to and, with a row for each point, which metric."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....errors import PermanentError
from ....model import MAX_METRICS, Bools, Ints, Series
from ....patterns import lazy_pattern
from ....toolkit.readers import unused_name
from ..attempts import MAX_ATTEMPTS
from ..presets import Preset
from ..training import indices_by_label
from ..vocabulary import is_evaluation, is_split, split_of
from .columns import Columns, count_repeats, labels_alternate, order_of
from .sheet import Sheet

_NAMES = ("task", "benchmark", "key", "tag", "metric", "metric_name", "variable", "name")

_VALUES = ("value", "metric_value", "score", "val")

_SPLITS = lazy_pattern(r"(data_?)?(split|phase|mode|stage|set|subset|type|kind|dataset)", re.IGNORECASE)

_PROCESSES = lazy_pattern(r"((local|global)_)?(rank|gpu|worker|node|device|client|agent)(_?id)?", re.IGNORECASE)

_RUNS = lazy_pattern(
    r"(run|seed|fold|trial|model|exp|experiment|rep|repeat|dir)([_ ]?(id|uuid|name|num|no))?", re.IGNORECASE
)

_CHART_COLUMN = lazy_pattern(r".+? - .+?(?P<suffix>__MIN|__MAX)?")


def chart_runs(sheet: Sheet) -> list[Sheet]:
    """W&B exports a chart with the columns `RUN - METRIC`, and two twins of each for the range within a group."""
    series = sheet.numbers.series
    suffixes = {name: match["suffix"] or "" for name in series if (match := _CHART_COLUMN.fullmatch(name))}
    if not any(suffixes.values()):
        return [sheet]
    runs: dict[str, dict[str, Series]] = {}
    for name, suffix in suffixes.items():
        run, _, metric = name.removesuffix(suffix).rpartition(" - ")
        main = series.get(f"{run} - {metric}")
        is_repeat = suffix and main and np.array_equal(main.values, series[name].values, equal_nan=True)
        if not is_repeat and metric != "_step":
            runs.setdefault(run, {})[metric + suffix] = series[name]
    shared = {name: column for name, column in series.items() if name not in suffixes}
    return [replace(sheet.with_series(own | shared), name=run) for run, own in runs.items()]


def _named(sheet: Sheet, names: tuple[str, ...]) -> list[str]:
    lowered = {name.lower(): name for name in sheet.columns}
    return [lowered[name] for name in names if name in lowered]


def has_value(sheet: Sheet) -> Bools:
    """In a table with a row for each point: the rows whose value is a number or a text, and not empty."""
    column = _named(sheet, _VALUES)[0]
    is_filled = np.isin(sheet.lines, list(sheet.texts.get(column, ())))
    if column in sheet.numbers.series:
        is_filled[sheet.numbers.series[column].rows] = True
    return is_filled


def name_columns(sheet: Sheet, columns: Columns) -> list[str]:
    """The columns that name each row's metric, if the table has a row for each point."""
    if not any(name in sheet.numbers.series for name in _named(sheet, _VALUES)):
        return []
    names = [name for name in _named(sheet, _NAMES) if name in sheet.texts and name not in columns]
    return [name for name in names if name.lower() != "name" or len(names) == 1]


def _explains_repeats(sheet: Sheet, columns: Columns, name: str, earlier_labels: Ints, label_of_row: Ints) -> bool:
    """Whether the labels of the column `name` tell rows apart that `earlier_labels` do not."""
    rest = sheet.without([name])
    both = earlier_labels * (label_of_row.max() + 1) + label_of_row
    return count_repeats(rest, columns, both) < count_repeats(rest, columns, earlier_labels)


def _tells_runs_apart(sheet: Sheet, columns: Columns, name: str, metric_of_row: Ints, has_row_per_point: bool) -> bool:
    labels, label_of_row = sheet.labels(name)
    is_named = bool(_RUNS.fullmatch(name))
    is_few = 1 < len(labels) <= min(MAX_ATTEMPTS, len(sheet) if is_named else len(sheet) // 2)
    if not is_few or any(map(is_split, labels)):
        return False
    if not _explains_repeats(sheet, columns, name, metric_of_row, label_of_row):
        return False
    if is_named and has_row_per_point:
        return True
    if labels_alternate(label_of_row):
        return is_named
    # A resume has another job's id too, but does not begin at the start.
    order = order_of(sheet, columns)
    return len({np.fmin.reduce(order[label_of_row == at]) for at in range(len(labels))}) == 1


def _run_column(sheet: Sheet, columns: Columns, names: list[str]) -> str | None:
    """A column such as `run` or `seed` that explains why steps come again."""
    candidates = [name for name in sheet.columns if _RUNS.fullmatch(name)]
    candidates += [name for name in sheet.texts if name not in candidates and not _SPLITS.fullmatch(name)]
    candidates = [name for name in candidates if name not in names and name not in columns]
    _, metric_of_row = _joined_labels(sheet, names)
    if not (candidates and count_repeats(sheet, columns, metric_of_row)):
        return None
    for name in candidates:
        if _tells_runs_apart(sheet, columns, name, metric_of_row, has_row_per_point=bool(names)):
            return name
    return None


def runs_in(sheet: Sheet, columns: Columns, names: list[str]) -> Iterator[Sheet]:
    """A sheet for each run. `names` are the `name_columns`."""
    column = _run_column(sheet, columns, names)
    if column is None:
        yield sheet
        return
    labels, label_of_row = sheet.labels(column)
    for at, label in enumerate(labels):
        words = [sheet.name, None if column in sheet.texts else column, label]
        part = replace(sheet.take(label_of_row == at).without([column]), name=" ".join(filter(None, words)))
        yield from runs_in(part, columns, names)


def _joined_labels(sheet: Sheet, names: list[str], prefixes: Collection[str] = ()) -> tuple[list[str], Ints]:
    """The cells of these columns, joined by slashes, and the index of each row's text among those.

    In the columns that are only `prefixes`, the training needs no word, and a number needs its column's name.
    """
    labels = [""]
    label_of_row = np.zeros(len(sheet), np.int64)
    for name in names:
        cells, cell_of_row = sheet.labels(name)
        if name in prefixes:
            cells = ["" if is_split(cell) and split_of(cell) == "train" else cell for cell in cells]
            if name not in sheet.texts:
                cells = [f"{name} {cell}" if cell else "" for cell in cells]
        pairs, label_of_row = np.unique(label_of_row * len(cells) + cell_of_row, return_inverse=True)
        indices = (divmod(pair, len(cells)) for pair in pairs.tolist())
        labels = ["/".join(filter(None, (labels[label], cells[cell]))) for label, cell in indices]
    return labels, label_of_row


def _is_prefix(sheet: Sheet, columns: Columns, name: str, earlier: list[str]) -> bool:
    """`earlier` are the columns that already go into the names."""
    is_named = bool(_SPLITS.fullmatch(name) or _PROCESSES.fullmatch(name))
    if not is_named and name not in sheet.texts:
        return False
    labels, label_of_row = sheet.labels(name)
    if len(labels) == 1:
        return bool(_SPLITS.fullmatch(name)) and is_split(labels[0])
    if not 1 < len(labels) <= min(MAX_ATTEMPTS, len(sheet) if is_named else len(sheet) // 2 + 1):
        return False
    are_words = all(len(label) < 30 and " " not in label for label in labels)
    if are_words and any(map(is_evaluation, labels)):
        return True
    if not labels_alternate(label_of_row):
        return False
    _, earlier_labels = _joined_labels(sheet, earlier)
    return _explains_repeats(sheet, columns, name, earlier_labels, label_of_row)


def _prefixes(sheet: Sheet, columns: Columns, names: list[str]) -> list[str]:
    """The columns whose cells go before the metrics' names, such as `split` and `rank`."""
    prefixes: list[str] = []
    for name in sheet.columns:
        if name not in columns and name not in names and _is_prefix(sheet, columns, name, prefixes + names):
            prefixes.append(name)
    return prefixes


def _pivoted(sheet: Sheet, labels: list[str], label_of_row: Ints, columns: Columns, only: str | None = None) -> Sheet:
    """Each column becomes one for each label, as `LABEL/COLUMN`. The column `only` gets the label alone."""
    series: dict[str, Series] = {}
    for name, (rows, values) in sheet.numbers.series.items():
        if name in columns:
            series[name] = Series(rows, values)
            continue
        for points in indices_by_label(label_of_row[rows]):
            label = labels[label_of_row[rows[points[0]]]]
            metric = label if name == only and label else f"{label}/{name}".removeprefix("/")
            # A dump of a Trainer's events has the tag `epoch`, which must not replace the counter.
            taken = {*series, *filter(None, columns)} if metric in columns else series
            series[unused_name(metric, taken)] = Series(rows[points], values[points])
    if len(series) > MAX_METRICS:
        raise PermanentError(f"The table has more than the limit of {MAX_METRICS:,} distinct metrics.")
    return sheet.with_series(series)


def _with_split_words(sheet: Sheet) -> Sheet:
    """A column such as `is_train` has true and false for the splits."""
    for name in sheet.columns:
        flag = re.fullmatch(r"(?:is_?)?([a-z]+)", name, re.IGNORECASE)
        if not (flag and is_split(flag[1])):
            continue
        labels, label_of_row = sheet.labels(name)
        if sorted(label.lower() for label in labels) in (["0", "1"], ["false", "true"]):
            otherwise = "eval" if split_of(flag[1]) == "train" else "train"
            words = [flag[1].lower() if label.lower() in ("1", "true") else otherwise for label in labels]
            cells = dict(zip(sheet.lines.tolist(), (words[at] for at in label_of_row.tolist()), strict=True))
            sheet = sheet.without([name])
            return replace(sheet, texts=sheet.texts | {unused_name("split", sheet.columns): cells})
    return sheet


class Labelled(NamedTuple):
    sheet: Sheet
    """With a column for each curve."""
    labels: Ints
    """Equal for the rows of one split, or of one curve."""
    evaluations: Ints
    """0 for a row of the training, and a number of its own for each other split."""
    has_labels: bool


def labelled(sheet: Sheet, columns: Columns, names: list[str], preset: Preset) -> Labelled:
    """One run's sheet with a column for each curve. `names` are its `name_columns`."""
    if names:  # an export's id of its run is no text of each point
        ids = [name for name in sheet.texts if _RUNS.fullmatch(name) and len(sheet.labels(name)[0]) == 1]
        sheet = sheet.without(ids)
    sheet = _with_split_words(sheet)
    prefixes = _prefixes(sheet, columns, names)
    splits, split_of_row = _joined_labels(sheet, prefixes, prefixes)
    labels, label_of_row = _joined_labels(sheet, prefixes + names, prefixes)
    if preset.evaluations_lack:
        splits = labels = ["", "eval"]
        split_of_row = label_of_row = np.isnan(sheet.column(preset.evaluations_lack)).astype(np.int64)
    is_evaluation_row = np.array([is_evaluation(split) for split in splits])[split_of_row]
    sheet = sheet.without(prefixes + names)
    if any(labels):
        sheet = _pivoted(sheet, labels, label_of_row, columns, _named(sheet, _VALUES)[0] if names else None)
    return Labelled(sheet, label_of_row, np.where(is_evaluation_row, split_of_row + 1, 0), any(labels))
