"""The leaderboard as a file. Names and params are users' text, so none becomes a formula or markup."""

import csv
import io
import re
from typing import Any

from ..model.values import comparable
from ..privacy import printable
from .board import Board


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def _grid(board: Board, *, for_reading: bool) -> list[list[Any]]:
    """The header and the rows. A spreadsheet would read the progress `3/10` as a date, so it gets two numbers."""
    header = ["name", "status", *(["progress"] if for_reading else ["step", "max steps"])]
    taken = {*header, "source", "checkpoint"}
    header += [f"params.{name}" if name in taken else name for name in board.params]
    parts = [("last", "best", "best step")[: 3 if column.better else 1] for column in board.metrics]
    with_source, grid = bool(board.namesakes) or not for_reading, []
    for at, (column, some) in enumerate(zip(board.metrics, parts, strict=True)):
        header += [f"{column.name} {part}" for part in some]
        if at == 0 and board.has_checkpoints:
            header.append("checkpoint")
    for row in board.rows:
        step, _, goal = (progress := row.summary["progress"]).partition("/")
        line = [row.summary["name"], row.summary["status"], *([progress] if for_reading else [step, goal])]
        line += [str(row.params.get(name, "")) for name in board.params]
        for at, (cell, some) in enumerate(zip(row.cells, parts, strict=True)):
            line += [number(it) if for_reading and isinstance(it, float) else it for it in cell[: len(some)]]
            if at == 0 and board.has_checkpoints:
                line.append(row.checkpoint and row.checkpoint.exists)
        grid.append([*line, row.summary["source"]] if with_source else line)
    return [[*header, "source"] if with_source else header, *grid]


def _no_formula(cell: Any) -> Any:
    """A leading apostrophe marks text. Where the locale's separator is a semicolon, a cell begins after that too."""
    if not isinstance(cell, str) or not isinstance(comparable(cell), str):
        return cell
    return re.sub(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""", r"\1'", printable(cell))


def as_csv(board: Board) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_no_formula, line) for line in _grid(board, for_reading=False))
    # Without the mark, Excel reads UTF-8 in the local code page.
    return text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig")


def _no_markup(cell: Any) -> str:
    """An underscore inside a word is plain text already, and an escaped one is hard to read in the source."""
    return "" if cell is None else re.sub(r"[\\|`*\[\]<>&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(cell))


def as_markdown(board: Board) -> bytes:
    header, *rows = ([_no_markup(cell) for cell in line] for line in _grid(board, for_reading=True))
    return "".join(f"| {' | '.join(line)} |\n" for line in (header, ["---"] * len(header), *rows)).encode()
