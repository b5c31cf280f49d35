"""`trainer-sync show`: a leaderboard, one run's details, or curves.

`compare` works out the figures. `terminal` lays them out as tables, `charts` draws in text, and `points` is `--points`.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...api import read_each
from ...compare.board import Board, Ranking
from ...compare.comparison import Reading, board_notes, board_of, check_plotted, read_rows, run_warnings
from ...compare.curves import Curves
from ...compare.files import Files
from ...compare.rows import Row
from ...compare.summary import strict_json
from ...errors import UsageError
from ...model import Run
from ...privacy import Kind, scrub
from ..notes import grouped_notes
from ..text import say, say_error, wrapped
from . import charts, terminal


@dataclass(frozen=True)
class View:
    """What the user has asked to see."""

    curves: Curves
    ranking: Ranking
    out: Sequence[Path]
    verbose: bool
    as_json: bool

    @property
    def files(self) -> Files:
        return Files(self.out, self.curves)

    def check(self, sources: Sequence[Any]) -> None:
        files = self.files
        files.check(sources)
        if self.curves.plot and self.as_json and not files.has_curves:
            raise UsageError("--json prints no curves. Leave out --plot, or add --out with .png or .html.")
        prints_table = not (self.out or self.curves.plot or self.as_json)
        if self.ranking.columns and not prints_table and len(files.pictures) == len(self.out):
            raise UsageError("--columns is for a table, in the terminal or in --out. --json and --plot print none.")
        if self.verbose and not prints_table:
            raise UsageError("--verbose is for the table in the terminal, which --json, --out and --plot replace.")


def _notes(reading: Reading, board: Board) -> Iterator[str]:
    if len(reading.rows) > 1:
        yield from grouped_notes(list(run_warnings(board)), "warning", always_named=True)
    yield from board_notes(reading, board)


def _setting(board: Board, row: Row) -> dict[str, Any]:
    metrics = [
        {"name": metric.name, "runs": cell.runs}
        | {"last_mean": cell.last, "last_std": cell.last_std, "best_mean": cell.best, "best_std": cell.best_std}
        for metric, cell in zip(board.metrics, row.cells, strict=True)
    ]
    runs = [{"name": run.name, "source": run.summary["source"], "id": run.summary["id"]} for run in row.members]
    params = {name: row.params[name] for name in board.params if name in row.params}
    return {"name": row.name, "params": params, "progress": row.summary["progress"], "runs": runs, "metrics": metrics}


def _as_json(board: Board | None, failures: list[dict[str, str]]) -> str:
    runs = [row.summary | {"best": board.best_of(row)} for row in board.runs] if board else []
    head: dict[str, Any] = {}
    if board:
        head = {"main_metrics": [column._asdict() for column in board.metrics], "differing_params": board.params}
    if board and board.over:
        head |= {"over": board.over, "settings": strict_json([_setting(board, row) for row in board.rows])}
    # Paths and notes may have a token too.
    return scrub(json.dumps({"version": 1, **head, "runs": strict_json(runs + failures)}, indent=2), Kind.DATA)


def _in_terminal(first: Run, board: Board, view: View) -> str:
    if board.total == 1 and not (view.ranking.sort or board.over or board.columns):
        return terminal.details(first, board, verbose=view.verbose)
    return terminal.overview(board, verbose=view.verbose)


def _print_board(first: Run, board: Board, failures: list[dict[str, str]], view: View) -> None:
    if view.as_json:
        print(_as_json(board, failures))
    elif view.curves.plot and not view.files.has_curves:
        print(charts.plot([(board.label(row), line) for row in board.rows for line in row.lines], view.curves))
    elif not view.out:
        print(_in_terminal(first, board, view))


def show_runs(sources: Sequence[Any], options: Mapping[str, Any], view: View, settings: Sequence[str]) -> int:
    """Print, and return the exit status."""
    view.check(sources)
    files = view.files
    curves = files.curves_to_read
    reading = read_rows(read_each(sources, options), view.ranking, curves)
    for failure in reading.failures:
        say_error(f"Error: {failure['error']}")
    if reading.first is None and not reading.failures:
        raise UsageError("No run is chosen. `trainer-sync show SOURCE` lists the runs.")
    if reading.first is None:
        if view.as_json:
            print(_as_json(None, reading.failures))
        return 2
    board = board_of(reading, view.ranking, curves)
    check_plotted(reading, view.curves)
    files.write(board)
    for path in view.out:
        say(f"Wrote {path}")
    _print_board(reading.first, board, reading.failures, view)
    notes = [wrapped(note, "- ") for note in (*_notes(reading, board), *files.not_drawn(board))]
    if settings and options.keys() - {"jobs"}:
        notes.append(wrapped(f"Settings from {' and '.join(settings)}", rest="    "))
    if notes and not view.as_json:
        print(*(notes if view.out else ["", *notes]), sep="\n", flush=True)
    return int(bool(reading.failures))
