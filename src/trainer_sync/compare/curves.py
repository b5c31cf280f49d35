"""The curves that `--plot` chooses, ready to be drawn."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..model import Floats, Ints, Metric, Run
from ..model.metric import EVAL_LOSS, TRAIN_LOSS, resolve
from ..pipeline.discover import matches
from .traces import Trace, smoothed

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
    trace: Trace | None = None
    """The same curve for the page, whose reader chooses the smoothing and the scale."""


def lines_of(metrics: Sequence[str], lines: Sequence[Line]) -> list[Line]:
    """The lines of one row that these names mean, in the names' order."""
    by_metric = {line.metric: line for line in lines}
    names = dict.fromkeys(resolve(metric, by_metric) for metric in metrics)
    return [by_metric[metric] for metric in names if metric]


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
    for_page: bool = False
    keeps_names: bool = False
    """Otherwise every framework's losses are drawn as `train/loss` and `eval/loss`."""

    @property
    def weights(self) -> tuple[float, ...]:
        """The smoothings that the page offers."""
        return tuple(sorted({0, 0.6, 0.9, 0.99, self.smooth}))

    def for_files(self, *, page: bool) -> "Curves":
        """A picture's default needs every metric too: which one ranks the runs is known when all have been read."""
        return self._replace(plot=self.plot or ("*",), for_page=page)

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
            logged: names[0] for names in (TRAIN_LOSS, EVAL_LOSS) if (logged := resolve(names[0], run.history.series))
        }
        if self.keeps_names:
            panels = {}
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
        x = curve.x[shown]
        y = curve.values[shown]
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
        trace = Trace.of(curve.x, curve.values, curve.std, self.weights) if self.for_page else None
        return Line(curve.metric, curve.wanted, x[kept], y[kept], raw, int((~shown).sum()), band, trace)
