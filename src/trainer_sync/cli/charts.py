"""Sparklines and plots in text."""

import os
import shutil
import sys
from typing import NamedTuple

import numpy as np

from ..errors import UsageError
from ..model import Floats, Run, counted
from .text import can_draw, printable

_COLOURS = ("blue", "red", "green", "yellow", "magenta", "cyan")
_MARKERS = "ox+*#@%&"
_PLOT_POINTS = 1000


class Line(NamedTuple):
    label: str
    x: Floats
    y: Floats
    hidden: int


def sparkline(values: Floats, width: int = 24) -> str:
    levels = "▁▂▃▄▅▆▇█" if can_draw() else "_.-~=+*#"
    parts = [part[np.isfinite(part)] / 4 for part in np.array_split(values, min(width, len(values)))]
    means = [float((part / len(part)).sum()) if len(part) else None for part in parts]
    known = [mean for mean in means if mean is not None]
    low, span = min(known, default=0), max(known, default=0) - min(known, default=0)
    return "".join("!" if mean is None else levels[round((mean - low) / (span or 1) * 7)] for mean in means)


def line(run: Run, name: str, axis: str) -> Line:
    steps, y = run.history.curve(name)
    x = steps.astype(np.float64)
    if axis == "epoch":
        epoch_steps, epochs = run.history.curve(run.history.epoch_key or "epoch")
        if not len(epochs):
            raise UsageError(f"{run.name} has no epoch. Plot it against the step.")
        at_step = dict(zip(epoch_steps.tolist(), epochs.tolist(), strict=True))
        x = np.array([at_step.get(step, np.nan) for step in steps.tolist()])
    shown = np.isfinite(x) & (np.abs(y) < 1e300)
    x, y = x[shown], y[shown]
    if len(y) > _PLOT_POINTS:  # each stretch keeps its extremes, so that a spike still shows
        parts = np.array_split(np.arange(len(y)), _PLOT_POINTS // 2)
        kept = sorted({int(part[pick(y[part])]) for part in parts for pick in (np.argmin, np.argmax)})
        x, y = x[kept], y[kept]
    return Line(f"{run.name}: {name}", x, y, int((~shown).sum()))


def plot(lines: list[Line], axis: str) -> str:
    import plotille

    coloured = sys.stdout.isatty() and "NO_COLOR" not in os.environ
    figure = plotille.Figure()
    figure.width, figure.height = max(shutil.get_terminal_size().columns - 24, 30) // 10 * 10, 18
    figure.x_label, figure.y_label, figure.origin, figure.with_colors = axis, "value", False, coloured
    figure.x_ticks_fkt = figure.y_ticks_fkt = lambda low, _: f"{low:.4g}"
    drawn = [each for each in lines if len(each.y)]
    for set_limits, values in (
        (figure.set_x_limits, [e.x for e in drawn]),
        (figure.set_y_limits, [e.y for e in drawn]),
    ):
        if values:
            low, high = min(float(part.min()) for part in values), max(float(part.max()) for part in values)
            set_limits(low, high + ((high - low) / 50 or abs(high) / 10 or 1))
    legend = []
    for at, each in enumerate(lines):
        colour, marker = _COLOURS[at % len(_COLOURS)], _MARKERS[at % len(_MARKERS)]
        if len(each.y):
            figure.plot(each.x.tolist(), each.y.tolist(), lc=colour)
            sparse = slice(None, None, max(len(each.y) // 12, 1))
            figure.scatter(each.x[sparse].tolist(), each.y[sparse].tolist(), lc=colour, marker=marker)
        hidden = f" ({counted(each.hidden, 'NaN or infinite point')} not drawn)" if each.hidden else ""
        legend.append(f"{plotille.color(marker, colour) if coloured else marker} {printable(each.label)}{hidden}")
    picture: str = figure.show() if drawn else "Nothing to draw."
    if not can_draw():
        picture = picture.translate({0x2800: " "} | dict.fromkeys(range(0x2801, 0x2900), "."))
    return "\n".join([picture, *legend])
