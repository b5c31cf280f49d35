"""Counts, lists and commands, as messages spell them."""

import os
import re
import shlex
from collections.abc import Iterable


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listed(things: Iterable[object], most: int = 5) -> str:
    words = [text if len(text) <= 120 else text[:117] + "..." for text in map(str, things)]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def quoted(word: str) -> str:
    """One word of a command that the user may paste. Windows' shells take only double quotes."""
    if os.name == "nt":
        return word if re.fullmatch(r"[\w:./\\-]+", word) else f'"{word}"'
    return shlex.quote(word)
