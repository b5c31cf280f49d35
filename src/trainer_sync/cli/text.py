"""Plain text for the terminal. Names come from users' files, so they are never markup or control codes."""

import re
import shutil
import sys
from collections.abc import Iterable, Sequence

from ..privacy import printable

# What must stay on one line to be pasted: a quotation, a command to the end of its clause, a flag with its value.
_UNBREAKABLE = re.compile(
    r"""(?:`[^`]*`|(?<!\w)'[^']*'(?!\w)|"[^"]*"|(?:trainer-sync (?:push|verify|show|remove)|pip install|wandb sync) """
    r""".*?(?=[;,] |\w\. (?!-)|$)|--[\w-]+ (?=[A-Z'"]|\S*[=:*/\d])|\S)+"""
)


def columns() -> int:
    """The terminal's width, or `COLUMNS`, or else 80."""
    return max(shutil.get_terminal_size().columns, 40)


def cells(text: str) -> int:
    """How many columns the text takes."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def wrapped(text: str, first: str = "", rest: str | None = None) -> str:
    """Text folded to the terminal's width, behind these indents. A URL, a path or a command is never broken."""
    if rest is None:
        rest = " " * len(first)
    width = columns()
    words = _UNBREAKABLE.findall(printable(text))
    if not words:
        return first
    lines = [first + words[0]]
    for word in words[1:]:
        if cells(lines[-1]) + 1 + cells(word) > width:
            lines.append(rest + word)
        else:
            lines[-1] += f" {word}"
    return "\n".join(lines)


def say(line: str) -> None:
    print(printable(line) + "\n", end="", file=sys.stderr, flush=True)  # in one piece, since threads share the stream


def say_error(message: str) -> None:
    """Folded for a person, and on one line for a log, where it is searched for."""
    lines = wrapped(message, rest="  ").splitlines() if sys.stderr.isatty() else [message]
    for line in lines:
        say(line)


def byte_size(size: int) -> str:
    for unit, name in ((10**12, "TB"), (10**9, "GB"), (10**6, "MB"), (10**3, "kB")):
        if size >= unit:
            return f"{size / unit:,.1f} {name}"
    return "1 byte" if size == 1 else f"{size} bytes"


def can_draw() -> bool:
    """Whether standard output takes block and braille characters."""
    return "utf" in (sys.stdout.encoding or "").lower()


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    texts = [[printable(cell) for cell in row] for row in (header, *rows)]
    # One very long name should not push every other row's numbers off the screen.
    widths = [max(min(cells(cell), 60) for cell in column) for column in zip(*texts, strict=True)]
    return "\n".join(
        "  ".join(cell + " " * (width - cells(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        for row in texts
    )
