"""The curves that `--plot` chooses, ready to be drawn."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..model import Floats, Ints, Metric, Run
from ..model.metric import EVAL_LOSS, TRAIN_LOSS, resolve
from ..pipeline.discover import matches
from .traces import Trace, points_to_draw, smoothed

_NO_POINTS: Floats = np.empty(0)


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
    """A curve as it is drawn. The fields from `x` to `band` are for a picture or the terminal."""

    metric: str
    wanted: tuple[str, ...]
    length: int
    """How many points the whole curve has."""
    x: Floats = _NO_POINTS
    y: Floats = _NO_POINTS
    raw: tuple[Floats, Floats] | None = None
    """As logged, if the line is smoothed."""
    hidden: int = 0
    """How many points have no place on the axes."""
    band: tuple[Floats, Floats] | None = None
    """Of a mean over runs: one standard deviation below and above it. NaN where only one run has a point."""
    trace: Trace | None = None
    """The same curve for the page, whose reader chooses the smoothing and the scale."""


def lines_of(metrics: Sequence[str], lines: Sequence[Line]) -> list[Line]:
    """The lines of one row that these names mean, in the names' order."""
    by_metric = {line.metric: line for line in lines}
    names = dict.fromkeys(resolve(metric, by_metric) for metric in metrics)
    return [by_metric[metric] for metric in names if metric]


def _loss_panels(run: Run) -> dict[str, str]:
    """The panel for each of the run's losses. Each framework has names of its own for them."""
    panels = {}
    for panel in (TRAIN_LOSS[0], EVAL_LOSS[0]):
        if logged := resolve(panel, run.history.series):
            panels[logged] = panel
    return panels


class Curves(NamedTuple):
    """Which curves to draw, and how."""

    plot: tuple[str, ...]
    axis: str
    smooth: float
    log_y: bool
    axis_label: str
    for_picture: bool = True
    """Or for the terminal."""
    for_page: bool = False
    keeps_names: bool = False
    """Otherwise every framework's losses are drawn as `train/loss` and `eval/loss`."""

    @property
    def weights(self) -> tuple[float, ...]:
        """The smoothings that the page offers."""
        return tuple(sorted({0, 0.6, 0.9, 0.99, self.smooth}))

    def for_files(self, *, picture: bool, page: bool) -> "Curves":
        """A picture's default needs every metric too: which one ranks the runs is known when all have been read."""
        return self._replace(plot=self.plot or ("*",), for_picture=picture, for_page=page)

    @staticmethod
    def chooses(wanted: str, names: Collection[str]) -> list[str]:
        globs = (wanted, str(Metric.from_trainer_key(wanted)) if wanted.startswith(("eval_", "test_")) else wanted)
        return [name for name in names if matches(name, globs)] or list(filter(None, [resolve(wanted, names)]))

    def of(self, run: Run) -> list[Curve]:
        chosen: dict[str, list[str]] = {}
        for wanted in self.plot:
            for name in self.chooses(wanted, run.history.series):
                chosen.setdefault(name, []).append(wanted)
        panels = {} if self.keeps_names else _loss_panels(run)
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
        line = self._picture_line(curve) if self.for_picture else Line(curve.metric, curve.wanted, len(curve.x))
        if self.for_page:
            return line._replace(trace=Trace.of(curve.x, curve.values, curve.std, self.weights))
        return line

    def _picture_line(self, curve: Curve) -> Line:
        shown = np.isfinite(curve.x) & (np.abs(curve.values) < 1e300) & ((curve.values > 0) | (not self.log_y))
        x = curve.x[shown]
        y = curve.values[shown]
        raw = None
        if self.smooth:
            kept = points_to_draw(y)
            raw = x[kept], y[kept]
            y = smoothed(y, self.smooth)
        kept = points_to_draw(y)
        band = None
        if curve.std is not None:
            std = curve.std[shown]
            if self.smooth:
                std[np.isfinite(std)] = smoothed(std[np.isfinite(std)], self.smooth)
            band = (y - std)[kept], (y + std)[kept]
        return Line(curve.metric, curve.wanted, len(curve.x), x[kept], y[kept], raw, int((~shown).sum()), band)
