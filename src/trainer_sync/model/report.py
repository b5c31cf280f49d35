"""What `push` and `verify` return, and print with `--json`."""

import os
import re
import shlex
from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Outcome = Literal[
    "created", "extended", "unchanged", "forked", "skipped", "failed", "identical", "different", "missing"
]


class RunReport(BaseModel):
    """What happened to one run in one destination."""

    model_config = ConfigDict(defer_build=True)

    name: str
    source: str
    destination: str
    run_id: str | None = None
    url: str | None = None
    outcome: Outcome = "failed"
    points: int = 0
    sent: int = 0
    notes: list[str] = []
    error: str | None = None


class Report(BaseModel):
    model_config = ConfigDict(defer_build=True)

    version: int = 1
    dry_run: bool = False
    runs: list[RunReport] = []
    views: dict[str, str] = Field(default={}, exclude=True)
    """For each destination that has no URL, the command that shows its runs."""
    interrupted: bool = Field(default=False, exclude=True)
    nothing_read: bool = Field(default=False, exclude=True)

    @property
    def ok(self) -> bool:
        return not self.interrupted and all(run.outcome not in ("failed", "different", "missing") for run in self.runs)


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
