"""Tells a log's format by its name and by a sample of its content."""

import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from ...errors import PermanentError, explain
from ...model import Note, Rank
from ...storage import Place
from ...storage.base import Stat
from . import card, console, jsonlines, notebook, table, verl
from .names import TABLES, may_be_log, stderr_of, suffix
from .text import pieces, uncoloured
from .training import Hints, Training, are_trainer_keys

Format = Literal["jsonlines", "console", "verl", "table", "notebook", "card"]
_GLANCE_BYTES = 2**16
_SAMPLE_BYTES = 8 * 2**20
_METRIC = re.compile(
    r"loss|acc(?:uracy)?(?![a-z])|reward|perplexity|learning_rate|(?<![a-z])(?:lr|ppl)(?![a-z])", re.IGNORECASE
)
_NUMBERED = re.compile(r'"([^"\n]{1,80})": ?[-\dN]')
_STATE = re.compile(rb'"log_history"|^[ \t|]*\[[\s|]{0,200}\{[\s|]{0,200}"', re.MULTILINE)
_BY_SUFFIX: dict[str, Format] = {".jsonl": "jsonlines", ".csv": "table", ".tsv": "table"}
_BY_SUFFIX |= {".log": "console", ".out": "console", ".err": "console"}
_READERS = {
    "jsonlines": jsonlines.read,
    "verl": verl.read,
    "table": table.read,
    "notebook": notebook.read,
    "card": card.read,
}
_searched: dict[tuple[str, bool], tuple[Stat, tuple[Format, bool] | None]] = {}


class Log(NamedTuple):
    file: Place
    format: Format
    trainer: bool
    """Whether a Trainer wrote it, as far as a sample shows."""

    @property
    def rank(self) -> Rank:
        return {"jsonlines": Rank.JSON_LINES, "console": Rank.CONSOLE}.get(self.format, Rank.TABLE)


def _sample(file: Place, size: int, *, with_end: bool) -> bytes:
    """The beginning and, of a long plain file, the end: rows can follow hours of other output."""
    head = b""
    for piece in pieces(file):
        if len(head := head + piece[:size]) >= size:
            break
    else:
        return head
    if not with_end or file.name.endswith(".gz"):
        return head
    return head + b"\n" + file.read_range(max(file.stat().size - size, 0), size)


def sniff(file: Place, *, named: bool) -> Log | None:
    """A watch asks at every poll. A glance settles most logs that grow, and a long search is not repeated in vain."""
    if not (found := None if suffix(file.name) == ".md" else _format(file, False, _GLANCE_BYTES)):
        key, stat = (file.resolved, named), file.stat()
        searched, found = _searched.get(key, (None, None))
        found = found if searched == stat else _format(file, named, _SAMPLE_BYTES)
        if stat.size > _GLANCE_BYTES:
            _searched[key] = stat, found
    return found and Log(file, *found)


def _as_text(sample: bytes, ending: str, named: bool) -> tuple[Format, bool] | None:
    if card.HEADER.search(sample):
        return "card", True
    if ending == ".md" and not named:  # it may well quote a log
        return None
    if console.ROW.search(sample := uncoloured(sample)):
        return "console", True
    return ("verl", False) if any(b"/" in line[2] for line in verl.LINE.finditer(sample)) else None


def _format(file: Place, named: bool, size: int) -> tuple[Format, bool] | None:
    """A file that was only found must also name a usual metric. One that was named may be a pasted state."""
    ending = suffix(file.name)
    rows_only = ending in (*TABLES, ".jsonl")
    sample = _sample(file, min(size, 2**20) if rows_only else size, with_end=not rows_only)
    if ending == ".ipynb":
        return ("notebook", True) if named or notebook.HEADER.search(sample) else None
    if row := jsonlines.first_row(sample):
        names = " ".join(_NUMBERED.findall(sample[: 2**16].decode(errors="replace")))
        trainer = any(key in row for key in jsonlines.WRAPPERS_STEPS) or are_trainer_keys(row)
        return ("jsonlines", trainer) if named or _METRIC.search(names) else None
    if not rows_only and (found := _as_text(sample, ending, named)):
        return found
    if _STATE.search(sample) or not (named or ending in TABLES):
        return None
    header = table.find_header(sample[: 2**20].decode(errors="replace"), None)
    if header and (_METRIC.search(" ".join(header.names)) or (named and ending in TABLES)):
        return "table", header.step.lower() != "epoch" and are_trainer_keys(header.names)
    return (_BY_SUFFIX[ending], False) if named and ending in _BY_SUFFIX else None


def recognised(files: Iterable[Place], notes: list[Note]) -> list[Log]:
    """Those of a folder's files that are logs."""
    logs = []
    for file in files:
        try:
            if may_be_log(file.name) and (log := sniff(file, named=False)):
                logs.append(log)
        except (PermanentError, OSError) as error:
            notes += Note.loss("file_unreadable", f"not searched: {explain(error, str(file))}", of="logs")
    return logs


def opened(log: Log, hints: Hints) -> Callable[[Hints], list[Training]]:
    """Reads the file. What it returns gives at least one training, whose notes say why if it has no points."""
    if log.format == "console":
        return console.Console(log.file, stderr_of(log.file)).trainings
    trainings = _READERS[log.format](log.file, hints)
    return lambda _: trainings
