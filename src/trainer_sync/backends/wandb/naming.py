"""Under which name, and against which axis, each key of a W&B run is read."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...model import Floats, History, Ints, Note, listed
from ...model.history import Series
from ...toolkit.readers import unused_name

NESTED = "\0"
"""Joins the keys of nested dicts, until it is known which names are free."""


def _are_one_curve(history: History, keys: Collection[str]) -> bool:
    if not all(key in history.series for key in keys):
        return False
    nested, *others = (history.series[key] for key in keys)
    for other in others:
        _, nested_at, other_at = np.intersect1d(nested.rows, other.rows, return_indices=True)
        # The SDK fills an axis's last nested value into a row that has only the flat one.
        is_filled_in = (nested_at > 0) & (nested.values[nested_at] == nested.values[nested_at - 1])
        if not (is_filled_in | (nested.values[nested_at] == other.values[other_at])).all():
            return False
    return True


def flat_names(history: History, other_keys: Iterable[str], separator: str) -> dict[str, str]:
    """A name for each nested key. Curves that are spelled alike share it, unless a row has two values."""
    names = {}
    every = dict.fromkeys((*history.series, *other_keys))
    keys_by_name = {key: [key] for key in every if NESTED not in key}
    for key in every:
        if NESTED not in key:
            continue
        name = key.replace(NESTED, separator)
        if name in keys_by_name and not _are_one_curve(history, [key, *keys_by_name[name]]):
            name = unused_name(name, keys_by_name.keys())
        names[key] = name
        keys_by_name.setdefault(name, []).append(key)
    return names


def flattened(history: History, names: Mapping[str, str]) -> History:
    """The history under the names of `flat_names`. Curves that share a name are joined."""
    series: dict[str, Series] = {}
    for key, points in history.series.items():
        name = names.get(key, key)
        if name in series:
            both = (series[name], points) if NESTED in key else (points, series[name])  # the flat value counts
            rows, first = np.unique(np.concatenate([curve.rows for curve in both]), return_index=True)
            series[name] = Series(rows, np.concatenate([curve.values for curve in both])[first])
        else:
            series[name] = points
    return replace(history.renamed(names), series=series)


def name_clash_notes(names: Mapping[str, str], separator: str) -> list[Note]:
    pairs = [(key.replace(NESTED, separator), name) for key, name in names.items()]
    renamed = [f"{wanted} as {name}" for wanted, name in pairs if wanted != name]
    text = f"a nested key and another key have the same name, so the nested one is renamed: {listed(renamed)}"
    return Note.remark("nested_key_apart", text, len(renamed))


def axis_of(name: str, axes: Mapping[str, str]) -> str | None:
    """The axis that is declared for this name, or for the longest glob that matches it."""
    globs = [glob for glob in axes if glob.endswith("*") and name.startswith(glob[:-1])]
    return axes.get(name) or (axes[max(globs, key=len)] if globs else None)


def _is_whole(values: Floats) -> bool:
    return bool((np.abs(values) < 2**63).all() and (values == np.floor(values)).all())


def steps_on(history: History, axis: str) -> Ints:
    """Each row's step. A row without the axis has its last value, as in W&B."""
    rows, values = history.series[axis]
    return np.append(0, values.astype(np.int64))[rows.searchsorted(np.arange(len(history)), "right")]


def on_axes(history: History, axes: Mapping[str, str], notes: list[Note]) -> History:
    """Each metric against its declared axis."""
    groups: dict[str | None, list[str]] = {}
    for name in history.series:
        axis = axis_of(name, axes) or (name if name in axes.values() else None)
        groups.setdefault(axis if axis in history.series else None, []).append(name)
    parts = []
    for axis, names in groups.items():
        steps = history.steps
        if axis is not None:
            if _is_whole(history.series[axis].values):
                steps = steps_on(history, axis)
            else:
                notes += Note.remark(
                    "axis_not_whole",
                    f"the axis {axis} is not a whole number, so W&B's _step is the step of {listed(names)}",
                )
        parts.append(replace(history, steps=steps).pick(dict.fromkeys(names)))
    return History.interleave(parts)


def tensorboard_axes(history: History) -> dict[str, str]:
    """The SDK puts an event's step into the row, as `global_step` or, in older versions, `FOLDER/global_step` too."""
    keys = sorted((name for name in history.series if name.rpartition("/")[2] == "global_step"), key=len, reverse=True)
    axes = {}
    for name, (rows, _) in history.series.items():
        # Its first row decides, so that the axis stays as the run grows.
        candidates = (
            key
            for key in keys
            if name.startswith(key.removesuffix("global_step")) and rows[0] in history.series[key].rows
        )
        if axis := next(candidates, None):
            axes[name] = axis
    return axes


@dataclass(frozen=True)
class Naming:
    names: Mapping[str, str]
    """The flat name of each nested key."""
    axes: Mapping[str, str]
    curves: Collection[str]
    usable: Collection[str]
    """The axes that have been logged, in whole numbers."""
    trainer: bool = False
    synced: bool = False
    """The SDK took the run's values from TensorBoard."""

    @classmethod
    def of(
        cls,
        history: History,
        names: Mapping[str, str],
        axes: Mapping[str, str],
        *,
        trainer: bool = False,
        synced: bool = False,
    ) -> "Naming":
        candidates = {*axes.values(), "global_step"} & history.series.keys()
        usable = {name for name in candidates if _is_whole(history.series[name].values)}
        return cls(names, axes, frozenset(history.series), usable, trainer, synced)

    def axis(self, name: str) -> str | None:
        """The key that is this metric's x axis, or None for W&B's own `_step`."""
        axis = axis_of(name, self.axes) or ("global_step" if self.synced and name not in self.curves else None)
        return axis if axis in self.usable else None
