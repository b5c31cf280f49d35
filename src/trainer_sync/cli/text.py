"""Plain text for the terminal. Names come from users' files, so they are never markup or control codes."""

import sys
from collections.abc import Iterable, Sequence


def printable(text: object) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(text))


def say(line: str) -> None:
    print(printable(line) + "\n", end="", file=sys.stderr, flush=True)  # in one piece, since threads share the stream


def can_draw() -> bool:
    """Whether standard output takes block and braille characters."""
    return "utf" in (sys.stdout.encoding or "").lower()


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in (header, *rows)]
    # One very long name should not push every other row's numbers off the screen.
    widths = [max(min(cell_len(cell), 60) for cell in column) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in cells
    )
