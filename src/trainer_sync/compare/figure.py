"""The curves as a picture for a report: a panel for each metric, and one colour for each run in all of them."""

import io
import math
import warnings
from typing import Any

import numpy as np

from ..errors import missing_extra
from ..model import counted
from ..privacy import printable
from .board import Board
from .curves import Curves
from .rows import Row

_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#d55e00",
    "#cc79a7",
    "#56b4e9",
    "#222222",
    "#8c564b",
    "#7b3fbf",
    "#a6a300",
)
_GREY = "#c4c4c4"
_STYLE = {
    "text.parse_math": False,  # a name may hold a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "trainer-sync",
    "font.size": 9.5,
    "axes.titlesize": 11,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.useoffset": False,
    "grid.color": "#ebebeb",
    "legend.frameon": False,
}


def require() -> Any:
    try:
        import matplotlib
    except ImportError as error:
        raise missing_extra("--out with .png or .svg", "plot") from error
    return matplotlib


def _short(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def _panel(axes: Any, metric: str, rows: list[Row], curves: Curves) -> None:
    from matplotlib import ticker

    hidden = 0
    sparse = not curves.smooth and all(len(it.y) <= 25 for row in rows for it in row.lines if it.metric == metric)
    for at, row in enumerate(rows):
        coloured = at < len(_COLOURS)
        colour, layer = (_COLOURS[at], 3 - at / 100) if coloured else (_GREY, 1)
        for line in (line for line in row.lines if line.metric == metric):
            hidden += line.hidden
            if line.raw and coloured:
                axes.plot(*line.raw, color=colour, linewidth=0.8, alpha=0.25, zorder=2)
            marker = "o" if (sparse and coloured) or len(line.y) == 1 else None  # one point alone makes no line
            width = 1.5 if coloured else 0.7
            axes.plot(line.x, line.y, color=colour, linewidth=width, marker=marker, markersize=3, zorder=layer)
    axes.set_title(_short(metric, 48))
    axes.set_xlabel(curves.axis_label)
    if hidden:
        note = f"{counted(hidden, 'point')} not drawn"
        axes.set_title(note, loc="right", fontsize=8, color="#666666")
    if curves.axis == "step":
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        if np.abs(axes.get_xlim()).max() >= 10_000:
            axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    if curves.log_y and any(len(line.get_ydata()) for line in axes.lines):
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        # The default labels are formulas, which are switched off.
        plain = ticker.FuncFormatter(lambda value, _: f"{value:g}")
        axes.yaxis.set_major_formatter(plain)
        axes.yaxis.set_minor_formatter(plain if high < 10 * low else ticker.NullFormatter())


def picture(board: Board, curves: Curves, kind: str) -> bytes:
    matplotlib = require()
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    rows = [row for row in board.rows if row.lines]
    metrics = list(dict.fromkeys(line.metric for row in rows for line in row.lines))
    across = min(len(metrics), 2 if len(metrics) == 4 else 3)
    down = math.ceil(len(metrics) / across)
    width, height = (6.8, 3.9) if across == 1 else (4.4, 3.2)
    labels = [_short(label, 60) for label in map(board.label, rows[: len(_COLOURS)])]
    if len(rows) > len(labels):
        labels.append(counted(len(rows) - len(labels), "other run"))
    legend_columns = max(1, min(len(labels), int(width * across / (0.085 * max(map(len, labels)) + 0.6))))
    legend_height = 0.22 * (math.ceil(len(labels) / legend_columns) + bool(curves.smooth))

    with style.context("default"), matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width * across, height * down + legend_height), layout="constrained")
        for at, metric in enumerate(metrics, 1):
            _panel(figure.add_subplot(down, across, at), metric, rows, curves)
        handles = [Line2D([], [], color=colour, linewidth=2) for colour in (*_COLOURS, _GREY)[: len(labels)]]
        title = f"smoothed with weight {curves.smooth:g}; the faint lines are as logged" if curves.smooth else None
        legend = figure.legend(
            handles,
            ["run"] * len(labels),
            loc="outside lower center",
            ncols=legend_columns,
            title=title,
            title_fontsize=8,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):  # it would drop one that begins with `_`
            text.set_text(label)
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi=200, metadata={"Date": None} if kind == "svg" else None)
    return content.getvalue()
