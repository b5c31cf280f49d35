"""Whose each row of a table is: which run's, which split's and, with a row for each point, which curve's."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....errors import PermanentError
from ....model import MAX_METRICS, Ints, Series
from ....toolkit.readers import unused_name
from ..attempts import MAX_ATTEMPTS
from ..presets import Preset
from ..training import equal_places
from ..vocabulary import is_evaluation, is_split, split_of
from .columns import Columns, alternate, count_repeats, order_of
from .sheet import Sheet

_NAMES = ("task", "benchmark", "key", "tag", "metric", "metric_name", "variable", "name")

_VALUES = ("value", "metric_value", "score", "val")

_SPLITS = re.compile(r"(data_?)?(split|phase|mode|stage|set|subset|type|kind|dataset)", re.IGNORECASE)

_PROCESSES = re.compile(r"((local|global)_)?(rank|gpu|worker|node|device|client|agent)(_?id)?", re.IGNORECASE)

_RUNS = re.compile(
    r"(run|seed|fold|trial|model|exp|experiment|rep|repeat|dir)([_ ]?(id|uuid|name|num|no))?", re.IGNORECASE
)

_CHART_COLUMN = re.compile(r"(.+?) - (.+?)(__MIN|__MAX)?")


def chart_runs(sheet: Sheet) -> list[Sheet]:
    """W&B exports a chart with the columns `RUN - METRIC`, and two twins of each for the range within a group."""
    series = sheet.numbers.series
    parts = {name: found for name in series if (found := _CHART_COLUMN.fullmatch(name))}
    if not any(found[3] for found in parts.values()):
        return [sheet]
    runs: dict[str, dict[str, Series]] = {}
    for name, found in parts.items():
        run, _, metric = name.removesuffix(found[3] or "").rpartition(" - ")
        main = series.get(f"{run} - {metric}")
        is_repeat = found[3] and main and np.array_equal(main.values, series[name].values, equal_nan=True)
        if not is_repeat and metric != "_step":
            runs.setdefault(run, {})[metric + (found[3] or "")] = series[name]
    shared = {name: it for name, it in series.items() if name not in parts}
    return [replace(sheet.with_series(own | shared), name=run) for run, own in runs.items()]


def _named(sheet: Sheet, names: tuple[str, ...]) -> list[str]:
    lowered = {name.lower(): name for name in sheet.columns}
    return [lowered[name] for name in names if name in lowered]


def name_columns(sheet: Sheet, columns: Columns) -> list[str]:
    """Those that name each row's curve, if the table has a row for each point."""
    if not any(name in sheet.numbers.series for name in _named(sheet, _VALUES)):
        return []
    names = [name for name in _named(sheet, _NAMES) if name in sheet.texts and name not in columns]
    return [name for name in names if name.lower() != "name" or len(names) == 1]


def _explains_repeats(sheet: Sheet, columns: Columns, name: str, known: Ints, whose: Ints) -> bool:
    """Whether the column's labels tell rows apart that the `known` labels do not."""
    rest = sheet.without([name])
    return count_repeats(rest, columns, known * (whose.max() + 1) + whose) < count_repeats(rest, columns, known)


def runs_in(sheet: Sheet, columns: Columns, names: list[str]) -> Iterator[Sheet]:
    """Parts the rows by a column such as `run` or `seed`, where that explains why steps come again."""
    candidates = [name for name in sheet.columns if _RUNS.fullmatch(name)]
    candidates += [name for name in sheet.texts if name not in candidates and not _SPLITS.fullmatch(name)]
    candidates = [name for name in candidates if name not in names and name not in columns]
    order = order_of(sheet, columns)
    known = _joined_labels(sheet, names)[1]
    if not (candidates and count_repeats(sheet, columns, known)):
        yield sheet
        return
    for name in candidates:
        labels, whose = sheet.labels(name)
        is_named = bool(_RUNS.fullmatch(name))
        is_few = 1 < len(labels) <= min(MAX_ATTEMPTS, len(sheet) if is_named else len(sheet) // 2)
        if not is_few or any(map(is_split, labels)) or not _explains_repeats(sheet, columns, name, known, whose):
            continue
        # A resume has another job's id too, but does not begin at the start.
        begin_alike = len({np.fmin.reduce(order[whose == at]) for at in range(len(labels))}) == 1
        if (is_named and (names or alternate(whose))) or (begin_alike and not alternate(whose)):
            for at, label in enumerate(labels):
                own = [sheet.name, None if name in sheet.texts else name, label]
                part = replace(sheet.take(whose == at).without([name]), name=" ".join(filter(None, own)))
                yield from runs_in(part, columns, names)
            return
    yield sheet


def _joined_labels(sheet: Sheet, names: list[str], prefixes: Collection[str] = ()) -> tuple[list[str], Ints]:
    """The cells of these columns, joined by slashes, and which of those texts each row has.

    In the columns that are only `prefixes`, the training needs no word, and a number needs its column's name.
    """
    labels = [""]
    which = np.zeros(len(sheet), np.int64)
    for name in names:
        own, whose = sheet.labels(name)
        if name in prefixes:
            own = ["" if is_split(it) and split_of(it) == "train" else it for it in own]
            own = own if name in sheet.texts else [it and f"{name} {it}" for it in own]
        pairs, which = np.unique(which * len(own) + whose, return_inverse=True)
        labels = ["/".join(filter(None, (labels[at // len(own)], own[at % len(own)]))) for at in pairs.tolist()]
    return labels, which


def _prefixes(sheet: Sheet, columns: Columns, names: list[str]) -> list[str]:
    """The columns that say whose each row is, such as `split` and `rank`."""
    used: list[str] = []
    for name in (name for name in sheet.columns if name not in columns and name not in names):
        is_named = bool(_SPLITS.fullmatch(name) or _PROCESSES.fullmatch(name))
        if not is_named and name not in sheet.texts:
            continue
        labels, whose = sheet.labels(name)
        if not 1 < len(labels) <= min(MAX_ATTEMPTS, len(sheet) if is_named else len(sheet) // 2 + 1):
            if len(labels) == 1 and _SPLITS.fullmatch(name) and is_split(labels[0]):
                used.append(name)
            continue
        words = [label for label in labels if len(label) < 30 and " " not in label]
        if (len(words) == len(labels) and any(map(is_evaluation, words))) or (
            alternate(whose) and _explains_repeats(sheet, columns, name, _joined_labels(sheet, used + names)[1], whose)
        ):
            used.append(name)
    return used


def _spread(sheet: Sheet, labels: list[str], which: Ints, columns: Columns, only: str | None = None) -> Sheet:
    """Each column becomes one for each label, as `LABEL/COLUMN`. The column `only` gets the label alone."""
    series: dict[str, Series] = {}
    for name, (rows, values) in sheet.numbers.series.items():
        if name in columns:
            series[name] = Series(rows, values)
            continue
        for at in equal_places(which[rows]):
            label = labels[which[rows[at[0]]]]
            own = label if name == only and label else f"{label}/{name}".removeprefix("/")
            is_counter = own in columns  # a dump of a Trainer's events has the tag `epoch`
            series[unused_name(own, {*series, *filter(None, columns)} if is_counter else series)] = Series(
                rows[at], values[at]
            )
    if len(series) > MAX_METRICS:
        raise PermanentError(f"The table has more than the limit of {MAX_METRICS:,} distinct metrics.")
    return sheet.with_series(series)


def _with_split_words(sheet: Sheet) -> Sheet:
    """A column such as `is_train` has true and false for the splits."""
    for name in sheet.columns:
        flag = re.fullmatch(r"(?:is_?)?([a-z]+)", name, re.IGNORECASE)
        if not (flag and is_split(flag[1])):
            continue
        labels, which = sheet.labels(name)
        if sorted(label.lower() for label in labels) in (["0", "1"], ["false", "true"]):
            otherwise = "eval" if split_of(flag[1]) == "train" else "train"
            words = [flag[1].lower() if label.lower() in ("1", "true") else otherwise for label in labels]
            cells = dict(zip(sheet.lines.tolist(), (words[at] for at in which.tolist()), strict=True))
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
    """For one run's rows. `names` are its `name_columns`."""
    if names:  # an export's id of its run is no text of each point
        ids = [name for name in sheet.texts if _RUNS.fullmatch(name) and len(sheet.labels(name)[0]) == 1]
        sheet = sheet.without(ids)
    sheet = _with_split_words(sheet)
    used = _prefixes(sheet, columns, names)
    splits, split_of_row = _joined_labels(sheet, used, used)
    labels, label_of_row = _joined_labels(sheet, used + names, used)
    if preset.evaluations_lack:
        splits = labels = ["", "eval"]
        split_of_row = label_of_row = np.isnan(sheet.column(preset.evaluations_lack)).astype(np.int64)
    is_evaluation_row = np.array([is_evaluation(split) for split in splits])[split_of_row]
    sheet = sheet.without(used + names)
    if any(labels):
        sheet = _spread(sheet, labels, label_of_row, columns, _named(sheet, _VALUES)[0] if names else None)
    return Labelled(sheet, label_of_row, np.where(is_evaluation_row, split_of_row + 1, 0), any(labels))
