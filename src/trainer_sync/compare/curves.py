"""The curves that `--plot` chooses, ready to be drawn."""

from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..model import Floats, Metric, Run
from ..pipeline.discover import matches
from .metrics import EVAL_LOSS, TRAIN_LOSS, resolve, split_sort

_PLOT_POINTS = 2000


class Line(NamedTuple):
    metric: str
    wanted: tuple[str, ...]
    """The values of `--plot` that chose it."""
    x: Floats
    y: Floats
    raw: tuple[Floats, Floats] | None
    """As logged, if the line is smoothed."""
    hidden: int
    band: tuple[Floats, Floats] | None = None
    """Of a mean over runs: one standard deviation below and above it."""


def smoothed(values: Floats, weight: float) -> Floats:
    """TensorBoard's moving average, which is corrected for its start at zero."""
    sums = accumulate(values.tolist(), lambda mean, value: weight * mean + (1 - weight) * value, initial=0.0)
    means: Floats = np.fromiter(sums, np.float64)[1:] / (1 - weight ** np.arange(1, len(values) + 1))
    return means


def _thinned(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Each stretch keeps its extremes, so that a spike still shows."""
    if len(y) <= _PLOT_POINTS:
        return x, y
    size = -(-len(y) // (_PLOT_POINTS // 2))
    stretches = np.pad(y, (0, -len(y) % size), mode="edge").reshape(-1, size)
    starts = np.arange(len(stretches)) * size
    kept = np.unique(np.concatenate([starts + stretches.argmin(1), starts + stretches.argmax(1), [0, len(y) - 1]]))
    return x[kept], y[kept]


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

    def lines(self, run: Run) -> list[Line]:
        chosen: dict[str, list[str]] = {}
        for wanted in self.plot:
            for name in self.chooses(wanted, run.history.series):
                chosen.setdefault(name, []).append(wanted)
        # Each framework has a name of its own for a loss, and they belong in one panel.
        panels = {
            found: names[0] for names in (TRAIN_LOSS, EVAL_LOSS) if (found := resolve(names[0], run.history.series))
        }
        found_lines = (self._line(run, name, panels.get(name, name), wanted) for name, wanted in chosen.items())
        return [line for line in found_lines if line]

    def _line(self, run: Run, name: str, panel: str, wanted: list[str]) -> Line | None:
        steps, y = run.history.curve(name)
        x = steps.astype(np.float64)
        if self.axis == "epoch":
            epoch_steps, epochs = run.history.curve(run.history.epoch_key or "epoch")
            if not len(epochs):
                return None
            order = np.argsort(epoch_steps, kind="stable")
            x = np.interp(x, epoch_steps[order], epochs[order], left=np.nan, right=np.nan)
        shown = np.isfinite(x) & (np.abs(y) < 1e300) & ((y > 0) | (not self.log_y))
        x, y = x[shown], y[shown]
        raw = _thinned(x, y)
        drawn = _thinned(x, smoothed(y, self.smooth)) if self.smooth else raw
        return Line(panel, tuple(wanted), *drawn, raw if self.smooth else None, int((~shown).sum()))
