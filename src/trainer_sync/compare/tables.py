"""The leaderboard as a file. Names and params are users' text, so none becomes a formula or markup."""

import csv
import io
import math
import re
from typing import Any

from ..model.values import comparable
from ..privacy import printable
from .board import Board
from .columns import FIXED, Choice
from .rows import Cell, Row

_OWN_HEADERS = (*FIXED, "step", "max steps", "lowest step", "highest step")


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def _for_reading(value: float | None, std: float | None, cell: Cell, row: Row) -> str | None:
    if value is None:
        return None
    text = number(value) if std is None or not math.isfinite(std) else f"{number(value)} ± {std:.2g}"
    return f"{text} (n={cell.runs})" if cell.runs and cell.runs < len(row.members) else text


Fields = dict[str, list[Any]]
"""The cells of some columns, by their headers."""


def _usual_columns(board: Board, *, for_reading: bool) -> list[Choice]:
    first = ["name", "runs", "status", "progress"] if board.over else ["name", "status", "progress"]
    if for_reading and not board.needs_names:
        first.remove("name")
    columns = [Choice("fixed", name) for name in first] + [Choice("param", name) for name in board.params]
    for at, metric in enumerate(board.metrics):
        columns.append(Choice("metric", metric.name))
        if at == 0 and board.has_checkpoints:
            columns.append(Choice("fixed", "checkpoint"))
    if board.namesakes or not for_reading:
        columns.append(Choice("fixed", "source"))
    return columns


def _chosen_columns(board: Board) -> list[Choice]:
    """The name comes first, unless the user has placed it, or params stand for it."""
    name = Choice("fixed", "name")
    has_params = bool(board.over) and any(choice.kind == "param" for choice in board.columns)
    return board.columns if name in board.columns or has_params else [name, *board.columns]


def _fixed(board: Board, name: str, *, for_reading: bool) -> Fields:
    rows = board.rows
    if name == "runs":
        return {name: [len(row.members) or 1 for row in rows]}
    if name == "checkpoint":
        return {name: [row.checkpoint and row.checkpoint.exists for row in rows]}
    if name != "progress" or for_reading:
        return {name: [row.summary[name] for row in rows]}
    # A spreadsheet would read `3/10` as a date.
    parts = [str(row.summary["progress"]).partition("/") for row in rows]
    goals = {"max steps": [_whole(goal) for _, _, goal in parts]}
    if not board.over:
        return {"step": [_whole(step) for step, _, _ in parts]} | goals
    ends = [steps.split(" to ") for steps, _, _ in parts]
    return {
        "lowest step": [_whole(steps[0]) for steps in ends],
        "highest step": [_whole(steps[-1]) for steps in ends],
    } | goals


def _whole(text: str) -> int | str | None:
    return int(text) if text.isdecimal() else text or None


def metric_parts(board: Board, at: int, *, for_reading: bool) -> Fields:
    """The last value, and where it is known which is best, that too."""
    cells = [row.cells[at] for row in board.rows]
    ranks = bool(board.metrics[at].better)
    parts: Fields = {}
    for part in ("last", "best") if ranks else ("last",):
        values = [getattr(cell, part) for cell in cells]
        stds = [getattr(cell, f"{part}_std") for cell in cells]
        if for_reading:
            parts[part] = list(map(_for_reading, values, stds, cells, board.rows))
        elif board.over:
            parts |= {f"{part} mean": values, f"{part} std": stds}
        else:
            parts[part] = values
    if board.over and not for_reading:
        parts["runs"] = [cell.runs for cell in cells]
    if ranks and not board.over:
        parts["best step"] = [cell.step for cell in cells]
    return parts


def _metric(board: Board, choice: Choice, *, for_reading: bool) -> Fields:
    at = [metric.name for metric in board.metrics].index(choice.name)
    parts = metric_parts(board, at, for_reading=for_reading)
    wanted = ["best step"] if choice.part == "step" else [choice.part, f"{choice.part} mean", f"{choice.part} std"]
    return {f"{choice.name} {part}": cells for part, cells in parts.items() if not choice.part or part in wanted}


def param_header(name: str) -> str:
    return f"params.{name}" if name in _OWN_HEADERS else name


def fields(board: Board, *, for_reading: bool) -> Fields:
    """For reading, numbers are rounded and a mean shares a cell with its deviation."""
    by_header: Fields = {}
    for choice in _chosen_columns(board) if board.columns else _usual_columns(board, for_reading=for_reading):
        if choice.kind == "fixed":
            by_header |= _fixed(board, choice.name, for_reading=for_reading)
        elif choice.kind == "metric":
            by_header |= _metric(board, choice, for_reading=for_reading)
        else:
            by_header[param_header(choice.name)] = [str(row.params.get(choice.name, "")) for row in board.rows]
    return by_header


def grid(board: Board, *, for_reading: bool) -> list[list[Any]]:
    """The header and the rows."""
    by_header = fields(board, for_reading=for_reading)
    return [list(by_header), *map(list, zip(*by_header.values(), strict=True))]


def _no_formula(cell: Any) -> Any:
    """A leading apostrophe marks text. Where the locale's separator is a semicolon, a cell begins after that too."""
    if not isinstance(cell, str) or not isinstance(comparable(cell), str):
        return cell
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""", r"\1'", printable(cell))


def as_csv(board: Board) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_no_formula, line) for line in grid(board, for_reading=False))
    # Without the mark, Excel reads UTF-8 in the local code page.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _no_markup(cell: Any) -> str:
    """An underscore inside a word is plain text already, and an escaped one is hard to read in the source."""
    return "" if cell is None else re.sub(r"[\\|`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(cell))


def as_markdown(board: Board) -> bytes:
    header, *rows = ([_no_markup(cell) for cell in line] for line in grid(board, for_reading=True))
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows)).encode()
