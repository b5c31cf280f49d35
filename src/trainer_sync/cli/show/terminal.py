"""The leaderboard, and one run's details, as text."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from ...compare.board import Board
from ...compare.tables import grid, metric_parts, number
from ...model import Run, counted, listed
from ...privacy import printable
from ..notes import is_routine
from ..text import can_draw, cells, columns, table, wrapped
from .charts import sparkline

_MOST_PARAMS = 6
_LONG_NAME = 28


class _Group(NamedTuple):
    """Columns that stay together, as lines of one width: a title, the header, and a line for each run."""

    lines: list[str]
    width: int


def _param(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    return text if len(text) <= 32 else f"{text[:12]}...{text[-17:]}"


def _group(title: str, header: list[str], rows: list[list[Any]]) -> _Group:
    lines = [printable(title), *table(header, rows).split("\n")]
    width = max(min(cells(line), 60 * len(header)) for line in lines)
    return _Group([line + " " * (width - cells(line)) for line in lines], width)


def _dashed(line: Iterable[Any]) -> list[Any]:
    sign = "±" if can_draw() else "+-"
    return ["-" if cell in (None, "") else str(cell).replace(" ± ", f" {sign} ") for cell in line]


def _metric(board: Board, at: int) -> _Group:
    parts = metric_parts(board, at, for_reading=True)
    if at == 0 and board.has_checkpoints:
        parts["checkpoint"] = [row.checkpoint and row.checkpoint.exists for row in board.rows]
    header = ["step" if part == "best step" else part for part in parts]
    return _group(board.metrics[at].name, header, [_dashed(line) for line in zip(*parts.values(), strict=True)])


def _param_column(board: Board, name: str) -> _Group:
    return _group("", [name], [[_param(row.params.get(name, "-"))] for row in board.rows])


def _state(board: Board) -> _Group:
    header = ["status", "progress"]
    lines = [[row.summary[name] for name in header] for row in board.rows]
    if board.over:
        return _group(
            "", ["runs", *header], [[len(row.members), *line] for row, line in zip(board.rows, lines, strict=True)]
        )
    return _group("", header, lines)


def _fits(groups: list[_Group]) -> bool:
    return sum(group.width + 2 for group in groups) - 2 <= columns()


def _packed(blocks: list[list[_Group]], key: _Group, groups: list[_Group]) -> list[list[_Group]]:
    for group in groups:
        if blocks and _fits([*blocks[-1], group]):
            blocks = [*blocks[:-1], [*blocks[-1], group]]
        else:
            blocks = [*blocks, [key, group]]
    return blocks


def overview(board: Board, *, verbose: bool) -> str:
    """One table if the terminal is wide enough, and otherwise a few, one below the other."""
    if board.columns:
        header, *lines = grid(board, for_reading=True)
        return "\n\n".join([table(header, map(_dashed, lines)), *_footer(board, len(board.params))])
    rows = board.rows
    shown = board.params[: None if verbose else _MOST_PARAMS]
    names = _group("", ["setting" if board.over else "name"], [[row.name] for row in rows])
    state = _state(board)
    if board.over and names.width <= _LONG_NAME:  # a setting's name has its params
        board = replace(board, params=[])
        shown = []
    elif not board.needs_names:
        names = _row_numbers(board)
    metrics = [_metric(board, at) for at in range(len(board.metrics))]
    params = [_param_column(board, name) for name in shown]
    where = [_group("", ["where"], [[row.where] for row in rows])] if board.namesakes else []
    if _fits(whole := [names, state, *params, *metrics, *where]):
        return _text([whole], _footer(board, len(shown)))

    key = _row_numbers(board) if names.width > _LONG_NAME or board.namesakes else names
    first = [names] if key is names else [key, names]
    blocks, params_shown = _stacked(first, state, metrics, params, verbose=verbose)
    places = (
        printable(f"{at} is {row.where}") for at, row in enumerate(rows, 1) if row.summary["name"] in board.namesakes
    )
    return _text(blocks, [*places, *_footer(board, params_shown)])


def _row_numbers(board: Board) -> _Group:
    return _group("", ["#"], [[at] for at in range(1, len(board.rows) + 1)])


def _stacked(
    first: list[_Group], state: _Group, metrics: list[_Group], params: list[_Group], *, verbose: bool
) -> tuple[list[list[_Group]], int]:
    """Tables that each fit the terminal and begin with the same column, and how many params they show."""
    key = first[0]
    lead = metrics[:1]
    others = metrics[1:]
    if _fits([*first, state, *lead]):
        blocks = _packed([[*first, state, *lead]], key, others)
    else:
        blocks = _packed([[*first, *lead]], key, [state, *others])
    if len(blocks) > 1 and _fits([*blocks[-1], *params]):
        blocks[-1][1:1] = params
        return blocks, len(params)
    param_blocks = _packed([], key, params)
    if not verbose:
        param_blocks = param_blocks[:1]
    return blocks + param_blocks, sum(len(block) - 1 for block in param_blocks)


def _text(blocks: list[list[_Group]], footer: Iterable[str]) -> str:
    parts = [
        "\n".join("  ".join(line).rstrip() for line in zip(*(group.lines for group in block), strict=True)).lstrip("\n")
        for block in blocks
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(footer)]))


def _footer(board: Board, shown: int) -> Iterator[str]:
    if len(board.rows) < board.total:
        yield f"The best {len(board.rows):,} of {counted(board.total, board.noun)}."
    if hidden := board.params[shown:]:
        yield wrapped(f"Other params that differ: {listed(hidden, 3)}. --verbose and --out have them all.", rest="  ")


def _heading(run: Run, board: Board) -> str:
    [row] = board.rows
    progress = row.summary["progress"]
    title = printable(f"{run.name}: {run.status}, step {progress}, {counted(len(run.params), 'param')}")
    if not row.cells or row.cells[0].step is None:
        return title
    best = f"best {board.metrics[0].name}: {number(row.cells[0].best)} at step {row.cells[0].step}"
    if row.checkpoint:
        endings = {"yes": ", whose checkpoint exists", "no": ", which has no checkpoint"}
        best += endings.get(row.checkpoint.exists, ", whose checkpoint has no weights")
    return f"{title}\n{wrapped(best, rest='  ')}"


def _metrics_table(run: Run, title: str, metrics: list[dict[str, Any]]) -> str:
    metrics = sorted(metrics, key=lambda metric: metric["name"])
    header = (title, "count", "first", "last", "best", "NaN")
    rows = []
    for metric in metrics:
        values = [number(metric[name]) for name in ("first", "last", "best")]
        rows.append((metric["name"], metric["count"], *values, metric["nan"]))
    room = columns() - 2 - max(map(cells, table(header, rows).split("\n")))
    curves = [sparkline(run.history.series[metric["name"]].values, min(max(room, 8), 24)) for metric in metrics]
    return table((*header, "curve"), [(*row, curve) for row, curve in zip(rows, curves, strict=True)])


def details(run: Run, board: Board, *, verbose: bool) -> str:
    [row] = board.rows
    parts = [_heading(run, board)]
    for split in ("train", "eval", "test", None):
        if metrics := [metric for metric in row.summary["metrics"] if metric["split"] == split]:
            parts.append(_metrics_table(run, split or "metric", metrics))
    if run.scores:
        parts.append(table(("final score", "value"), [(name, number(value)) for name, value in run.scores.items()]))
    if notes := [note for note in run.notes if verbose or not is_routine(note)]:
        parts.append("\n".join(wrapped(note, "- ") for note in notes))
    return "\n\n".join(parts)
