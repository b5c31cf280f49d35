"""`trainer-sync show`: a leaderboard, one run's details, or curves."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...api import read_each
from ...compare import figure, tables
from ...compare.board import Board, Row, leaderboard
from ...compare.curves import Curves
from ...compare.metrics import unknown
from ...compare.summary import strict_json
from ...errors import UsageError, explain
from ...model import Run, RunReport, counted, listed
from ...pipeline.report import Result
from ...privacy import Kind, scrub
from ...storage import place
from ..notes import grouped_notes
from ..text import say, say_error, wrapped
from . import charts, terminal

_TABLES = {".csv": tables.as_csv, ".md": tables.as_markdown}
_PICTURES = (".png", ".svg")
_MOST_PANELS = 24
# Other notes are about what a push would do.
_AFFECT_THE_FIGURES = (
    "file_unreadable",
    "file_cut_off",
    "further",
    "later_points",
    "rows_left_out",
    "store_unreadable",
    "only_in_other_record",
)


@dataclass(frozen=True)
class View:
    curves: Curves
    sort: str | None
    top: int | None
    out: Sequence[Path]
    verbose: bool
    as_json: bool

    @property
    def pictures(self) -> list[Path]:
        return [path for path in self.out if path.suffix.lower() in _PICTURES]

    def check(self, sources: Sequence[Any]) -> None:
        """Before the reading, which may take minutes."""
        for path in self.out:
            if path.suffix.lower() not in (*_TABLES, *_PICTURES):
                raise UsageError(f"--out {path}: the name must end in .csv or .md for the table, or .png or .svg.")
            if not path.parent.is_dir():
                raise UsageError(f"--out {path}: there is no folder {path.parent}. Make it first.")
            if path.resolve() in {
                Path(it).resolve() for source in sources for it in (source, source.partition(":")[2])
            }:
                raise UsageError(f"--out {path} is a source too. Choose another name.")
        self._check_combination()
        if self.pictures:
            figure.require()
        if not 0 <= self.curves.smooth < 1:
            raise UsageError("--smooth is a weight from 0 to below 1, as in TensorBoard. Try 0.9.")

    def _check_combination(self) -> None:
        curves = self.curves
        if not (curves.plot or self.pictures) and (curves.smooth or curves.log_y or curves.axis != "step"):
            raise UsageError("--x, --smooth and --log-y are for curves. Add --plot METRIC, or --out with .png or .svg.")
        if curves.plot and self.as_json and not self.pictures:
            raise UsageError("--json prints no curves. Leave out --plot, or add --out with .png or .svg.")
        if self.verbose and (self.as_json or self.out or curves.plot):
            raise UsageError("--verbose is for the table in the terminal, which --json, --out and --plot replace.")


@dataclass
class _Reading:
    """Only the first run stays in memory."""

    first: Run | None = None
    rows: list[Row] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    other_records: list[str] = field(default_factory=list)
    """Where else these runs are recorded."""


def _read(sources: Sequence[Any], options: Mapping[str, Any], view: View) -> _Reading:
    found, curves = _Reading(), view.curves.or_main(view.sort) if view.pictures else view.curves
    for item, run in read_each(sources, options):
        if isinstance(run, Exception):
            found.failures.append({"name": item.name, "source": item.label, "error": scrub(str(run))})
            continue
        found.other_records += [note.facts["record"] for note in run.notes if note.kind == "other_record"]
        found.first = found.first or run
        found.rows.append(Row.of(run, item, curves.lines(run)))
    return found


def _notes(found: _Reading, board: Board) -> Iterator[str]:
    entries: list[RunReport] = []
    for summary in (row.summary for row in board.rows if row.summary["notes"] and len(found.rows) > 1):
        notes = list(summary["notes"])
        entries.append(entry := Result(summary["name"], summary["source"], "", notes).entry())
        entry.note_details = [note for note in entry.note_details if note.kind in _AFFECT_THE_FIGURES]
    yield from grouped_notes(entries, "warning", always_named=True)
    if (records := found.other_records) and len(found.rows) > 1:
        yield f"{counted(len(records), 'other record')} of these runs left out: {listed(records)}"


def _check_curves(board: Board, view: View, every: list[Row]) -> None:
    lines = [line for row in board.rows for line in row.lines]
    for wanted in view.curves.plot:
        if not any(wanted in line.wanted for row in every for line in row.lines):
            if any(view.curves.chooses(wanted, [it["name"] for it in row.summary["metrics"]]) for row in every):
                raise UsageError(f"No run with {wanted} has an epoch. Plot it against the step.")
            raise unknown(wanted, [row.summary | {"scores": {}} for row in every])
    if view.pictures and not lines:
        raise UsageError("These runs have no such curve to draw. Name a metric with --plot, or try --x step.")
    if view.pictures and (panels := len({line.metric for line in lines})) > _MOST_PANELS:
        raise UsageError(f"--plot chooses {panels:,} metrics, and a picture holds {_MOST_PANELS}. Narrow the glob.")


def _write(board: Board, view: View) -> None:
    for path in view.out:
        kind = path.suffix.lower()
        content = _TABLES[kind](board) if kind in _TABLES else figure.picture(board, view.curves, kind[1:])
        try:
            place(path).write(content)
        except OSError as error:
            raise explain(error, str(path)) from error
        say(f"Wrote {path}")


def _as_json(board: Board | None, failures: list[dict[str, str]]) -> str:
    runs = [row.summary | {"best": board.best_of(row)} for row in board.rows] if board else []
    head = (
        {"main_metrics": [column._asdict() for column in board.metrics], "differing_params": board.params}
        if board
        else {}
    )
    # Paths and notes may have a token too.
    return scrub(json.dumps({"version": 1, **head, "runs": strict_json(runs + failures)}, indent=2), Kind.DATA)


def _in_terminal(first: Run, board: Board, view: View) -> str:
    if board.total == 1 and not view.sort:
        return terminal.details(first, board, verbose=view.verbose)
    return terminal.overview(board, verbose=view.verbose)


def show_runs(sources: Sequence[Any], options: Mapping[str, Any], view: View, settings: Sequence[str]) -> int:
    """Print, and return the exit status."""
    view.check(sources)
    found = _read(sources, options, view)
    for failure in found.failures:
        say_error(f"Error: {failure['error']}")
    if found.first is None and not found.failures:
        raise UsageError("No run is chosen. `trainer-sync show SOURCE` lists the runs.")
    if found.first is None:
        if view.as_json:
            print(_as_json(None, found.failures))
        return 2
    board = leaderboard(found.rows, view.sort, view.top, every_metric=bool(options.get("include")))
    if view.pictures or not view.as_json:
        _check_curves(board, view, found.rows)
    _write(board, view)
    if view.as_json:
        print(_as_json(board, found.failures))
    elif view.curves.plot and not view.pictures:
        print(charts.plot([(board.label(row), line) for row in board.rows for line in row.lines], view.curves))
    elif not view.out:
        print(_in_terminal(found.first, board, view))
    notes = [wrapped(note, "- ") for note in _notes(found, board)]
    if (view.curves.plot or view.pictures) and (bare := [row.summary["name"] for row in board.rows if not row.lines]):
        lacking = "the metric or an epoch" if view.curves.axis == "epoch" else "the metric"
        notes.append(wrapped(f"{counted(len(bare), 'run')} not drawn, for lack of {lacking}: {listed(bare)}", "- "))
    if settings and options.keys() - {"jobs"}:
        notes.append(wrapped(f"Settings from {' and '.join(settings)}", rest="    "))
    if notes and not view.as_json:
        print(*(notes if view.out else ["", *notes]), sep="\n", flush=True)
    return int(bool(found.failures))
