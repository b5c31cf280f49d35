"""Sparklines and plots in text."""

import os
import sys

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
    known = [mean for mean in means if mean is not None]
    low, span = min(known, default=0), max(known, default=0) - min(known, default=0)
    return "".join("!" if mean is None else levels[round((mean - low) / (span or 1) * 7)] for mean in means)


def plot(labelled: list[tuple[str, Line]], curves: Curves) -> str:
    import plotille

    lines = [line._replace(y=np.log10(line.y)) if curves.log_y else line for _, line in labelled]
    coloured = sys.stdout.isatty() and "NO_COLOR" not in os.environ
    figure = plotille.Figure()
    figure.width, figure.height = max(columns() - 24, 30) // 10 * 10, 18
    figure.x_label, figure.y_label, figure.origin, figure.with_colors = curves.axis_label, "value", False, coloured
    figure.x_ticks_fkt = figure.y_ticks_fkt = lambda low, _: f"{low:.4g}"
    if curves.log_y:
        figure.y_ticks_fkt = lambda low, _: f"{10**low:.4g}"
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
        unfit = "point" if curves.log_y else "NaN or infinite point"
        hidden = f" ({counted(each.hidden, unfit)} not drawn)" if each.hidden else ""
        label = printable(f"{labelled[at][0]}: {each.metric}")
        legend.append(f"{plotille.color(marker, colour) if coloured else marker} {label}{hidden}")
    picture: str = figure.show() if drawn else "Nothing to draw."
    if not can_draw():
        picture = picture.translate({0x2800: " "} | dict.fromkeys(range(0x2801, 0x2900), "."))
    return "\n".join([picture, *legend])
