"""The curves as a picture for a report: a panel for each metric, and one colour for each run in all of them."""

import io
import math
import warnings
from typing import Any

import numpy as np

from ..errors import missing_extra
from ..model import counted, listed
from ..model.metric import EVAL_LOSS, TRAIN_LOSS
from ..privacy import printable
from .board import Board
from .colours import PALETTE, colours
from .curves import Curves, Line, lines_of

_GREY = "#c4c4c4"
# Without a date, the same runs give the same file.
_METADATA = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_STYLE = {
    "text.parse_math": False,  # a name may hold a dollar sign
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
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
        raise missing_extra("--out with .png, .svg or .pdf", "plot") from error
    return matplotlib


def _short(text: str, most: int) -> str:
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"


def drawn(board: Board, curves: Curves) -> list[list[Line]]:
    """Each row's lines in a picture. Without `--plot` these are the metric that ranks the runs, and the losses."""
    main = [*(column.name for column in board.metrics[:1]), TRAIN_LOSS[0], EVAL_LOSS[0]]
    if not any(lines_of(main, row.lines) for row in board.rows):  # a final score may rank them
        main = [column.name for column in board.metrics]
    return [row.lines if curves.plot else lines_of(main, row.lines) for row in board.rows]


def _draw(axes: Any, lines: list[tuple[Line, str]], curves: Curves) -> None:
    sparse = not curves.smooth and all(len(line.y) <= 25 for line, _ in lines)
    for at, (line, colour) in enumerate(lines):
        coloured = colour != _GREY
        if line.band and coloured:
            axes.fill_between(line.x, *line.band, color=colour, alpha=0.16, linewidth=0, zorder=1.5)
        if line.raw and coloured:
            axes.plot(*line.raw, color=colour, linewidth=0.8, alpha=0.25, zorder=2)
        marker = "o" if (sparse and coloured) or len(line.y) == 1 else None  # one point alone makes no line
        width = 1.5 if coloured else 0.7
        layer = 3 - at / 100 if coloured else 1
        axes.plot(line.x, line.y, color=colour, linewidth=width, marker=marker, markersize=3, zorder=layer)


def _panel(axes: Any, metric: str, lines: list[tuple[Line, str]], curves: Curves) -> None:
    from matplotlib import ticker

    _draw(axes, lines, curves)
    axes.set_title(_short(metric, 48))
    axes.set_xlabel(curves.axis_label)
    if hidden := sum(line.hidden for line, _ in lines):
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


def _captions(board: Board, curves: Curves) -> list[str]:
    captions = []
    if board.over:
        captions.append(f"mean ± standard deviation over {_short(listed(board.over), 40)}")
    if curves.smooth:
        captions.append(f"smoothed with weight {curves.smooth:g}; the faint lines are as logged")
    return captions


def picture(board: Board, curves: Curves, kind: str) -> bytes:
    matplotlib = require()
    from matplotlib import style
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    chosen = drawn(board, curves)
    rows = [row for row, lines in zip(board.rows, chosen, strict=True) if lines]
    inks = colours(board, rows)[: len(PALETTE)] + [_GREY] * (len(rows) - len(PALETTE))
    metrics: dict[str, list[tuple[Line, str]]] = {}
    for lines, colour in zip(filter(None, chosen), inks, strict=True):
        for line in lines:
            metrics.setdefault(line.metric, []).append((line, colour))
    across = min(len(metrics), 2 if len(metrics) == 4 else 3)
    down = math.ceil(len(metrics) / across)
    width, height = (6.8, 3.9) if across == 1 else (4.4, 3.2)
    labels = [_short(label, 60) for label in map(board.label, rows[: len(PALETTE)])]
    if len(rows) > len(labels):
        labels.append(counted(len(rows) - len(labels), f"other {board.noun}"))
    legend_columns = max(1, min(len(labels), int(width * across / (0.085 * max(map(len, labels)) + 0.6))))
    captions = _captions(board, curves)
    legend_height = 0.22 * (math.ceil(len(labels) / legend_columns) + len(captions))

    with style.context("default"), matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width * across, height * down + legend_height), layout="constrained")
        for at, metric in enumerate(metrics, 1):
            _panel(figure.add_subplot(down, across, at), metric, metrics[metric], curves)
        handles = [Line2D([], [], color=colour, linewidth=2) for colour in inks[: len(labels)]]
        legend = figure.legend(
            handles,
            ["run"] * len(labels),
            loc="outside lower center",
            ncols=legend_columns,
            title="\n".join(captions),
            title_fontsize=8,
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):  # it would drop one that begins with `_`
            text.set_text(label)
        content = io.BytesIO()
        figure.savefig(content, format=kind, dpi=200, metadata=_METADATA.get(kind))
    return content.getvalue()
