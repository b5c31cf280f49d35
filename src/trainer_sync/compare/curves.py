"""The curves that `--plot` chooses, ready to be drawn."""

from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..model import Floats, Ints, Metric, Run
from ..pipeline.discover import matches
from .metrics import EVAL_LOSS, TRAIN_LOSS, resolve, split_sort

_PLOT_POINTS = 2000


class Curve(NamedTuple):
    """Every point of one metric: of a run, or the mean of a setting's runs."""

    metric: str
    wanted: tuple[str, ...]
    """The values of `--plot` that chose it."""
    steps: Ints
    x: Floats
    """The step or the epoch. NaN where that is not known."""
    values: Floats
    std: "Floats | None" = None
    runs: "Ints | None" = None
    """How many logged each step."""


class Line(NamedTuple):
    """A curve as it is drawn."""

    metric: str
    wanted: tuple[str, ...]
    x: Floats
    y: Floats
    raw: tuple[Floats, Floats] | None
    """As logged, if the line is smoothed."""
    hidden: int
    band: tuple[Floats, Floats] | None = None
    """Of a mean over runs: one standard deviation below and above it. NaN where only one run has a point."""


def smoothed(values: Floats, weight: float) -> Floats:
    """TensorBoard's moving average, which is corrected for its start at zero."""
    sums = accumulate(values.tolist(), lambda mean, value: weight * mean + (1 - weight) * value, initial=0.0)
    means: Floats = np.fromiter(sums, np.float64)[1:] / (1 - weight ** np.arange(1, len(values) + 1))
    return means


def _telling(y: Floats) -> Ints:
    """Which points to draw. Each stretch keeps its extremes, so that a spike still shows."""
    if len(y) <= _PLOT_POINTS:
        return np.arange(len(y))
    size = -(-len(y) // (_PLOT_POINTS // 2))
    stretches = np.pad(y, (0, -len(y) % size), mode="edge").reshape(-1, size)
    starts = np.arange(len(stretches)) * size
    return np.unique(np.concatenate([starts + stretches.argmin(1), starts + stretches.argmax(1), [0, len(y) - 1]]))


class Curves(NamedTuple):
    """Which curves to draw, and how."""

    plot: tuple[str, ...]
    axis: str
    smooth: float
    log_y: bool
    axis_label: str

    def or_main(self, sort: str | None) -> "Curves":
        main = (*([split_sort(sort).name] if sort else []), TRAIN_LOSS[0], EVAL_LOSS[0])
        return self._replace(plot=self.plot or main)

    @staticmethod
    def chooses(wanted: str, names: Collection[str]) -> list[str]:
        globs = (wanted, str(Metric.from_trainer_key(wanted)) if wanted.startswith(("eval_", "test_")) else wanted)
        return [name for name in names if matches(name, globs)] or list(filter(None, [resolve(wanted, names)]))

    def of(self, run: Run) -> list[Curve]:
        chosen: dict[str, list[str]] = {}
        for wanted in self.plot:
            for name in self.chooses(wanted, run.history.series):
                chosen.setdefault(name, []).append(wanted)
        # Each framework has a name of its own for a loss, and they belong in one panel.
        panels = {
            found: names[0] for names in (TRAIN_LOSS, EVAL_LOSS) if (found := resolve(names[0], run.history.series))
        }
        curves = (self._curve(run, name, panels.get(name, name), wanted) for name, wanted in chosen.items())
        return [curve for curve in curves if curve]

    def _curve(self, run: Run, name: str, panel: str, wanted: list[str]) -> Curve | None:
        steps, values = run.history.curve(name)
        x = steps.astype(np.float64)
        if self.axis == "epoch":
            epoch_steps, epochs = run.history.curve(run.history.epoch_key or "epoch")
            if not len(epochs):
                return None
            order = np.argsort(epoch_steps, kind="stable")
            x = np.interp(x, epoch_steps[order], epochs[order], left=np.nan, right=np.nan)
        return Curve(panel, tuple(wanted), steps, x, values)

    def line(self, curve: Curve) -> Line:
        shown = np.isfinite(curve.x) & (np.abs(curve.values) < 1e300) & ((curve.values > 0) | (not self.log_y))
        x, y = curve.x[shown], curve.values[shown]
        raw = None
        if self.smooth:
            kept = _telling(y)
            raw = x[kept], y[kept]
            y = smoothed(y, self.smooth)
        kept = _telling(y)
        band = None
        if curve.std is not None:
            std = curve.std[shown]
            if self.smooth:
                std[np.isfinite(std)] = smoothed(std[np.isfinite(std)], self.smooth)
            band = (y - std)[kept], (y + std)[kept]
        return Line(curve.metric, curve.wanted, x[kept], y[kept], raw, int((~shown).sum()), band)
