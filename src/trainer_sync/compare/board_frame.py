"""The leaderboard, and the mean curves of its settings, as pandas DataFrames."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..contract import Item
from ..model import Run
from ..model.values import typed
from .board import Board, Ranking
from .comparison import board_notes, board_of, check_plotted, read_rows, run_warnings
from .curves import Curves
from .files import Files
from .frame import param_column
from .tables import fields, param_header


def _table(board: Board) -> Any:
    import pandas as pd

    params = {param_header(name): name for row in board.rows for name in row.params}
    figures = tuple(f"{metric.name} " for metric in board.metrics)
    columns = {}
    for header, cells in fields(board, for_reading=False).items():
        if header in params:
            columns[header] = param_column([typed(row.params.get(params[header])) for row in board.rows])
        elif header.endswith((" step", " runs")) or header in ("step", "max steps"):
            columns[header] = param_column(cells)
        else:
            columns[header] = np.array(cells, np.float64) if header.startswith(figures) else cells
    return pd.DataFrame(columns)


def board_frame(runs: Iterable[tuple[Item, Run]], ranking: Ranking, files: Files) -> Any:
    """The leaderboard as a DataFrame. Also writes the files."""
    reading = read_rows(runs, ranking, files.curves_to_read)
    board = board_of(reading, ranking, files.curves_to_read)
    check_plotted(reading, files.curves)
    files.write(board)
    table = _table(board)
    warnings = [f"{entry.name}: {note.text}" for entry in run_warnings(board) for note in entry.note_details]
    table.attrs["notes"] = [*warnings, *board_notes(reading, board), *files.not_drawn(board)]
    return table


def mean_frame(runs: Iterable[tuple[Item, Run]], ranking: Ranking) -> Any:
    import pandas as pd

    curves = Curves(("*",), "step", 0, False, "step", keeps_names=True)
    reading = read_rows(runs, ranking, curves)
    board = board_of(reading, ranking, curves)
    names = ("setting", "metric", "step", "runs", "mean", "std")
    parts = []
    for row in board.rows:
        for curve in row.curves:
            columns = (board.label(row), curve.metric, curve.steps, curve.runs, curve.values, curve.std)
            parts.append(pd.DataFrame(dict(zip(names, columns, strict=True))))
    table = pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=names)
    table.attrs["notes"] = list(board_notes(reading, board))
    return table
