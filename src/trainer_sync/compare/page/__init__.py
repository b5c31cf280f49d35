"""The table and the curves as one HTML file that needs no network. BokehJS draws, and page.js tells it what."""

import base64
import json
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib.resources import files
from importlib.resources.abc import Traversable
from string import Template
from typing import Any

import numpy as np

from ...errors import missing_extra
from ...model import Floats, Metric, counted, listed
from ...privacy import printable
from ...toolkit.conventions import is_measurement
from ..board import Board
from ..colours import PALETTE, colours
from ..comparison import run_warnings
from ..curves import Curves, lines_of
from ..over import lead_note, setting_notes
from ..tables import grid
from ..traces import Trace

MOST_CHARTS = 100
# The first limit is for the file's size, and the second for the time that a chart takes to draw.
_PAGE_POINTS = 500_000
_CHART_POINTS = 40_000
_FEWEST_POINTS = 20

Chart = dict[int, Trace]
"""By the number of the row."""


def require() -> Traversable:
    """The folder of BokehJS."""
    try:
        return files("bokeh") / "server" / "static" / "js"
    except ImportError as error:
        raise missing_extra("--out with .html", "html") from error


def _metrics(board: Board) -> list[str]:
    """The table's first, then those that most rows have as a curve, and last how fast and how far they went."""
    main = [
        line.metric for column in board.metrics for row in board.rows for line in lines_of([column.name], row.lines)
    ]
    curves: Counter[str] = Counter()
    for row in board.rows:
        curves.update({line.metric: int(line.length > 1) for line in row.lines})
    rest = sorted(curves, key=lambda name: (Metric.parse(name).name == "epoch", is_measurement(name), -curves[name]))
    return list(dict.fromkeys([*main, *rest]))


def _share(traces: Iterable[Trace], points: int) -> int:
    """How many points each may have. What short curves do not need goes to the long ones."""
    lengths = np.array([len(trace.x) for trace in traces])
    shares = range(_FEWEST_POINTS, points)
    fitting = bisect_right(shares, points, key=lambda share: np.minimum(lengths, share).sum())
    return shares[max(fitting - 1, 0)]


def _charts(board: Board, metrics: Sequence[str]) -> dict[str, Chart]:
    charts: dict[str, Chart] = {metric: {} for metric in metrics}
    for at, row in enumerate(board.rows):
        for line in row.lines:
            if line.trace and line.metric in charts:
                charts[line.metric][at] = line.trace
    page_share = _share((trace for chart in charts.values() for trace in chart.values()), _PAGE_POINTS)
    for chart in charts.values():
        share = min(page_share, _share(chart.values(), _CHART_POINTS))
        chart.update({at: trace.thinned(share) for at, trace in chart.items()})
    return charts


def _rounded(values: Floats) -> Floats:
    """To eight digits. The bytes that become zero take no room, and unlike a float32 this keeps the range."""
    fractions, exponents = np.frexp(values)
    rounded: Floats = np.ldexp(np.round(fractions * 2**29), exponents - 29)
    return rounded


def _packed(chart: Chart) -> str:
    """Doubles, with all first bytes before all second ones, which compresses far better."""
    arrays = [array for trace in chart.values() for array in (trace.x, _rounded(trace.values).ravel())]
    planes = np.concatenate(arrays).astype("<f8").view(np.uint8).reshape(-1, 8).T
    return base64.b64encode(zlib.compress(planes.tobytes())).decode()


def _described(metric: str, chart: Chart) -> dict[str, Any]:
    lines = [
        {
            "run": at,
            "points": len(trace.x),
            "parts": trace.values.shape[1],
            "stretch": trace.stretch,
            "gaps": trace.gaps.tolist(),
            "notFinite": trace.not_finite,
            "notPositive": trace.not_positive,
            "unplaced": trace.unplaced,
        }
        for at, trace in chart.items()
    ]
    return {"metric": printable(metric), "lines": lines, "packed": _packed(chart)}


def _table(board: Board) -> str:
    """Written here, so that a viewer that runs no scripts shows it too."""
    header, *rows = (
        ["" if cell is None else escape(printable(cell)) for cell in line] for line in grid(board, for_reading=True)
    )
    head = "".join(f'<th scope="col"><button type="button">{cell}</button></th>' for cell in header)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<thead><tr>{head}</tr></thead>\n<tbody>\n{body}\n</tbody>"


def left_out(board: Board) -> list[str]:
    """A note, if there are more metrics than charts."""
    rest = _metrics(board)[MOST_CHARTS:]
    if not rest:
        return []
    return [
        f"A page holds {MOST_CHARTS} charts, so it lacks {counted(len(rest), 'metric')}: {listed(rest)}. "
        "Choose with --plot."
    ]


def _notes(board: Board) -> Iterator[str]:
    """Who is sent the page has not seen what the command printed."""
    if board.over:
        yield "A cell or a band is the mean ± the sample standard deviation of a setting's runs."
        metrics = [column.name for column in board.metrics]
        yield from setting_notes(board.rows, board.over, metrics)
        if metrics:
            yield from lead_note(board.rows, metrics[0])
    for run in run_warnings(board):
        yield from (f"{run.name}: {note.text}" for note in run.note_details if note.level == "warning")
    yield from left_out(board)
    if bare := [board.label(row) for row in board.rows if not row.lines]:
        yield f"No curve to draw for {listed(bare)}."


def _title(board: Board) -> str:
    title = counted(board.total, board.noun)
    if board.below_top:
        title = f"The best {len(board.rows):,} of {title}"
    return f"{title}, over {listed(board.over)}" if board.over else title


def page(board: Board, curves: Curves) -> bytes:
    charts = _charts(board, _metrics(board)[:MOST_CHARTS])
    runs = zip(board.rows, colours(board, board.rows), strict=True)
    report = {
        "runs": [{"label": printable(board.label(row)), "colour": colour} for row, colour in runs],
        "noun": board.noun,
        "distinct": len(PALETTE),
        "axis": printable(curves.axis_label),
        "weights": curves.weights,
        "smooth": curves.smooth,
        "log": curves.log_y,
        "charts": [_described(metric, chart) for metric, chart in charts.items()],
    }
    own = files(__name__)
    text = Template((own / "page.html").read_text("utf-8")).substitute(
        title=escape(printable(_title(board))),
        notes="".join(f"<p>{escape(printable(note))}</p>" for note in _notes(board)),
        table=_table(board),
        # Only `<` can end a script element.
        report=json.dumps(report, separators=(",", ":")).replace("<", r"\u003c"),
        style=(own / "page.css").read_text("utf-8"),
        bokeh="\n".join((require() / name).read_text("utf-8") for name in ("bokeh.min.js", "bokeh-api.min.js")),
        script=(own / "page.js").read_text("utf-8"),
    )
    return text.encode()
