"""Sparklines and plots in text."""

import os
import sys
from typing import Any

import numpy as np

from ...compare.curves import Curves, Line
from ...model import Floats, counted
from ...privacy import printable
from ..text import can_draw, columns

_COLOURS = ("blue", "red", "green", "yellow", "magenta", "cyan")
_MARKERS = "ox+*#@%&"


def sparkline(values: Floats, width: int = 24) -> str:
    levels = "▁▂▃▄▅▆▇█" if can_draw() else "_.-~=+*#"
    parts = [part[np.isfinite(part)] / 4 for part in np.array_split(values, min(width, len(values)))]
    means = [float((part / len(part)).sum()) if len(part) else None for part in parts]
    finite = [mean for mean in means if mean is not None]
    low = min(finite, default=0)
    span = max(finite, default=0) - low
    return "".join("!" if mean is None else levels[round((mean - low) / (span or 1) * 7)] for mean in means)


def _limits(arrays: list[Floats]) -> tuple[float, float]:
    """The range of an axis, with some room at its upper end."""
    low = min(float(array.min()) for array in arrays)
    high = max(float(array.max()) for array in arrays)
    return low, high + ((high - low) / 50 or abs(high) / 10 or 1)


def _empty_figure(curves: Curves, *, coloured: bool) -> Any:
    import plotille

    figure = plotille.Figure()
    figure.width = max(columns() - 24, 30) // 10 * 10
    figure.height = 18
    figure.x_label = curves.axis_label
    figure.y_label = "value"
    figure.origin = False
    figure.with_colors = coloured
    figure.x_ticks_fkt = figure.y_ticks_fkt = lambda low, _: f"{low:.4g}"
    if curves.log_y:
        figure.y_ticks_fkt = lambda low, _: f"{10**low:.4g}"
    return figure


def plot(labelled: list[tuple[str, Line]], curves: Curves) -> str:
    import plotille

    lines = [line._replace(y=np.log10(line.y)) if curves.log_y else line for _, line in labelled]
    coloured = sys.stdout.isatty() and "NO_COLOR" not in os.environ
    figure = _empty_figure(curves, coloured=coloured)
    drawn = [line for line in lines if len(line.y)]
    if drawn:
        figure.set_x_limits(*_limits([line.x for line in drawn]))
        figure.set_y_limits(*_limits([line.y for line in drawn]))
    hidden_noun = "point" if curves.log_y else "NaN or infinite point"
    legend = []
    for at, line in enumerate(lines):
        colour = _COLOURS[at % len(_COLOURS)]
        marker = _MARKERS[at % len(_MARKERS)]
        if len(line.y):
            figure.plot(line.x.tolist(), line.y.tolist(), lc=colour)
            sparse = slice(None, None, max(len(line.y) // 12, 1))
            figure.scatter(line.x[sparse].tolist(), line.y[sparse].tolist(), lc=colour, marker=marker)
        hidden = f" ({counted(line.hidden, hidden_noun)} not drawn)" if line.hidden else ""
        label = printable(f"{labelled[at][0]}: {line.metric}")
        legend.append(f"{plotille.color(marker, colour) if coloured else marker} {label}{hidden}")
    picture: str = figure.show() if drawn else "Nothing to draw."
    if not can_draw():
        picture = picture.translate({0x2800: " "} | dict.fromkeys(range(0x2801, 0x2900), "."))  # Braille dots
    return "\n".join([picture, *legend])
