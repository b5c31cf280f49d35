"""A run's colour follows from its name, so that it is the same in every figure and on the page."""

import hashlib
from collections.abc import Sequence

from .board import Board
from .rows import Row

# The first seven are Okabe and Ito's, which people with a colour deficiency can tell apart.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#222222", "#8c564b", "#7b3fbf", "#a6a300")


def _preferences(row: Row) -> list[str]:
    return sorted(PALETTE, key=lambda colour: hashlib.sha256(ascii((row.name, colour)).encode()).digest())


def _distinct(rows: Sequence[Row]) -> dict[int, str]:
    """Colours by each row's `id`.

    All first choices are served before any second one, in an order that no option changes.
    """
    ordered = sorted(rows, key=lambda row: (row.name, row.where))
    given: dict[int, str] = {}
    for choices in zip(*map(_preferences, ordered), strict=True):
        for row, colour in zip(ordered, choices, strict=True):
            if id(row) not in given and colour not in given.values():
                given[id(row)] = colour
    return given


def colours(board: Board, drawn: Sequence[Row]) -> list[str]:
    """A colour for each of the rows that are drawn. The first ten differ."""
    # Runs that are not drawn keep their claim as long as there are colours, or `--top` would move the others'.
    everyone = [*board.rows, *board.below_top]
    contenders = everyone if len(everyone) <= len(PALETTE) else [*drawn, *board.below_top][: len(PALETTE)]
    given = _distinct(contenders)
    return [given.get(id(row)) or _preferences(row)[0] for row in drawn]
