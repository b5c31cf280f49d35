"""All that `show` has to say of some runs. Each is read, summed up and let go, so memory stays small."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from ..contract import Item
from ..errors import UsageError
from ..model import Run, RunReport, counted, listed
from ..pipeline.report import Result
from ..privacy import scrub
from .board import Board, Ranking, leaderboard
from .curves import Curves
from .metrics import unknown
from .over import lead_note, mean_curves, seed_hint, setting_notes
from .rows import Row
from .summary import with_nan_losses

# Other notes are about what a push would do.
AFFECT_THE_FIGURES = (
    "file_unreadable",
    "file_cut_off",
    "further",
    "later_points",
    "rows_left_out",
    "store_unreadable",
    "only_in_other_record",
)


@dataclass
class Reading:
    first: Run | None = None
    """The only run that stays in memory."""
    rows: list[Row] = field(default_factory=list)
    failures: list[dict[str, str]] = field(default_factory=list)
    other_records: list[str] = field(default_factory=list)
    """Where else these runs are recorded."""


def read_rows(results: Iterable[tuple[Item, Run | Exception]], ranking: Ranking, curves: Curves) -> Reading:
    reading = Reading()
    for item, run in results:
        if isinstance(run, Exception):
            reading.failures.append({"name": item.name, "source": item.label, "error": scrub(str(run))})
            continue
        reading.other_records += [note.facts["record"] for note in run.notes if note.kind == "other_record"]
        reading.first = reading.first or run
        if ranking.over:
            honest = with_nan_losses(run)
            row = Row.of(honest, item)
            row.curves = curves.of(honest)
        else:
            row = Row.of(run, item)
            row.lines = [curves.line(curve) for curve in curves.of(run)]
        reading.rows.append(row)
    return reading


def board_of(reading: Reading, ranking: Ranking, curves: Curves) -> Board:
    board = leaderboard(reading.rows, ranking)
    if board.over:
        for row in board.rows:
            row.curves = mean_curves(row.members)
            row.lines = [curves.line(curve) for curve in row.curves]
    return board


def check_plotted(reading: Reading, curves: Curves) -> None:
    """Each name in `--plot` chooses a curve of some run, if perhaps not of those that `--top` has left."""
    drawn = {name for row in reading.rows for line in row.lines for name in line.wanted}
    drawn |= {name for row in reading.rows for curve in row.curves for name in curve.wanted}
    for wanted in curves.plot:
        if wanted in drawn:
            continue
        if any(curves.chooses(wanted, [metric["name"] for metric in row.summary["metrics"]]) for row in reading.rows):
            raise UsageError(f"No run with {wanted} has an epoch. Plot it against the step.")
        raise unknown(wanted, [row.summary | {"scores": {}} for row in reading.rows])


def run_warnings(board: Board) -> Iterator[RunReport]:
    """The notes of each run that bear on its figures."""
    for run in board.runs:
        if notes := list(run.summary["notes"]):
            entry = Result(run.name, run.summary["source"], "", notes).entry()
            entry.note_details = [note for note in entry.note_details if note.kind in AFFECT_THE_FIGURES]
            yield entry


def board_notes(reading: Reading, board: Board) -> Iterator[str]:
    if (records := reading.other_records) and len(reading.rows) > 1:
        yield f"{counted(len(records), 'other record')} of these runs left out: {listed(records)}"
    if not board.over:
        yield from seed_hint(reading.rows)
        return
    yield from setting_notes(board.rows, board.over, [column.name for column in board.metrics])
    if board.metrics:
        yield from lead_note(board.rows, board.metrics[0].name)
