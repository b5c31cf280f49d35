"""`trainer-sync show`: a leaderboard, one run's details, or curves."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...api import read_each
from ...compare import figure, latex, page, tables
from ...compare.board import Board, Ranking
from ...compare.comparison import Reading, board_notes, board_of, check_plotted, read_rows, run_warnings
from ...compare.curves import Curves
from ...compare.rows import Row
from ...compare.summary import strict_json
from ...errors import UsageError, explain
from ...model import Run, counted, listed
from ...privacy import Kind, scrub
from ...storage import place
from ..notes import grouped_notes
from ..text import say, say_error, wrapped
from . import charts, terminal

_TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown, ".tex": latex.as_latex}
_PICTURES = (".png", ".svg", ".pdf")
_PAGE = ".html"
_MOST_PANELS = 24


def check_place(path: Path, sources: Sequence[Any]) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"--out {path}: there is no folder {path.parent}. Make it first.")
    if path.resolve() in {Path(it).resolve() for source in sources for it in (source, source.partition(":")[2])}:
        raise UsageError(f"--out {path} is a source too. Choose another name.")


@dataclass(frozen=True)
class View:
    curves: Curves
    ranking: Ranking
    out: Sequence[Path]
    verbose: bool
    as_json: bool

    @property
    def pictures(self) -> list[Path]:
        return [path for path in self.out if path.suffix.lower() in _PICTURES]

    @property
    def has_page(self) -> bool:
        return any(path.suffix.lower() == _PAGE for path in self.out)

    @property
    def writes_curves(self) -> bool:
        return bool(self.pictures) or self.has_page

    def check(self, sources: Sequence[Any]) -> None:
        """Before the reading, which may take minutes."""
        for path in self.out:
            if path.suffix.lower() not in (*_TABLES, *_PICTURES, _PAGE):
                raise UsageError(
                    f"--out {path}: the name must end in .csv, .md or .tex for the table, .png, .svg or .pdf for the "
                    "curves, or .html for both. With --points it ends in .csv or .parquet."
                )
            check_place(path, sources)
        self._check_combination()
        if self.pictures:
            figure.require()
        if self.has_page:
            page.require()
        if not 0 <= self.curves.smooth < 1:
            raise UsageError("--smooth is a weight from 0 to below 1, as in TensorBoard. Try 0.9.")

    def _check_combination(self) -> None:
        curves = self.curves
        if not (curves.plot or self.writes_curves) and (curves.smooth or curves.log_y or curves.axis != "step"):
            raise UsageError(
                "--x, --smooth and --log-y are for curves. Add --plot METRIC, or --out with .png or .html."
            )
        if curves.plot and self.as_json and not self.writes_curves:
            raise UsageError("--json prints no curves. Leave out --plot, or add --out with .png or .html.")
        has_table = any(path not in self.pictures for path in self.out) or not (self.out or curves.plot or self.as_json)
        if self.ranking.columns and not has_table:
            raise UsageError("--columns is for a table, in the terminal or in --out. --json and --plot print none.")
        if self.verbose and (self.as_json or self.out or curves.plot):
            raise UsageError("--verbose is for the table in the terminal, which --json, --out and --plot replace.")


def _notes(found: Reading, board: Board) -> Iterator[str]:
    if len(found.rows) > 1:
        yield from grouped_notes(list(run_warnings(board)), "warning", always_named=True)
    yield from board_notes(found, board)


def _check_curves(found: Reading, board: Board, view: View) -> None:
    check_plotted(found, view.curves)
    lines = [line for lines in figure.drawn(board, view.curves) for line in lines]
    if view.pictures and not lines:
        raise UsageError("These runs have no such curve to draw. Name a metric with --plot, or try --x step.")
    if view.pictures and (panels := len({line.metric for line in lines})) > _MOST_PANELS:
        raise UsageError(f"--plot chooses {panels:,} metrics, and a picture holds {_MOST_PANELS}. Narrow the glob.")


def _content(kind: str, board: Board, curves: Curves) -> bytes:
    if kind in _TABLES:
        return _TABLES[kind](board)
    return page.page(board, curves) if kind == _PAGE else figure.picture(board, curves, kind[1:])


def _not_drawn(board: Board, view: View) -> Iterator[str]:
    if view.has_page:
        yield from page.left_out(board)
    if not (view.curves.plot or view.pictures):
        return
    chosen = zip(board.rows, figure.drawn(board, view.curves), strict=True)
    if bare := [row.name for row, lines in chosen if not lines]:
        lacking = "the metric or an epoch" if view.curves.axis == "epoch" else "the metric"
        yield f"{counted(len(bare), board.noun)} not drawn, for lack of {lacking}: {listed(bare)}"


def _write(board: Board, view: View) -> None:
    for path in view.out:
        content = _content(path.suffix.lower(), board, view.curves)
        try:
            place(path).write(content)
        except OSError as error:
            raise explain(error, str(path)) from error
        say(f"Wrote {path}")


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
    head: dict[str, Any] = (
        {"main_metrics": [column._asdict() for column in board.metrics], "differing_params": board.params}
        if board
        else {}
    )
    if board and board.over:
        head |= {"over": board.over, "settings": strict_json([_setting(board, row) for row in board.rows])}
    # Paths and notes may have a token too.
    return scrub(json.dumps({"version": 1, **head, "runs": strict_json(runs + failures)}, indent=2), Kind.DATA)


def _in_terminal(first: Run, board: Board, view: View) -> str:
    if board.total == 1 and not (view.ranking.sort or board.over or board.columns):
        return terminal.details(first, board, verbose=view.verbose)
    return terminal.overview(board, verbose=view.verbose)


def show_runs(sources: Sequence[Any], options: Mapping[str, Any], view: View, settings: Sequence[str]) -> int:
    """Print, and return the exit status."""
    view.check(sources)
    curves = view.curves.for_files(page=view.has_page) if view.writes_curves else view.curves
    found = read_rows(read_each(sources, options), view.ranking, curves)
    for failure in found.failures:
        say_error(f"Error: {failure['error']}")
    if found.first is None and not found.failures:
        raise UsageError("No run is chosen. `trainer-sync show SOURCE` lists the runs.")
    if found.first is None:
        if view.as_json:
            print(_as_json(None, found.failures))
        return 2
    board = board_of(found, view.ranking, curves)
    if view.writes_curves or not view.as_json:
        _check_curves(found, board, view)
    _write(board, view)
    if view.as_json:
        print(_as_json(board, found.failures))
    elif view.curves.plot and not view.writes_curves:
        print(charts.plot([(board.label(row), line) for row in board.rows for line in row.lines], view.curves))
    elif not view.out:
        print(_in_terminal(found.first, board, view))
    notes = [wrapped(note, "- ") for note in (*_notes(found, board), *_not_drawn(board, view))]
    if settings and options.keys() - {"jobs"}:
        notes.append(wrapped(f"Settings from {' and '.join(settings)}", rest="    "))
    if notes and not view.as_json:
        print(*(notes if view.out else ["", *notes]), sep="\n", flush=True)
    return int(bool(found.failures))
