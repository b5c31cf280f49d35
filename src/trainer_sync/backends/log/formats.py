"""Tells a log's format by its name and by a sample of its content."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from ...errors import PermanentError, explain
from ...model import Note, Rank
from ...patterns import lazy_pattern
from ...storage import Place, refuse_archive
from ...storage.base import Stat
from ...toolkit.readers import leaves, number
from ..points.detect import is_header as is_table_of_points
from . import console, notebook, printed, results_table, verl
from .names import TABLES, is_named_like_log, may_be_log, stderr_of, suffix
from .presets import GENERAL, Preset, for_table
from .tables import csv_file, jsonlines
from .text import SAMPLE_BYTES, head, plain_name, uncoloured
from .training import WRAPPER_STEP_KEYS, Hints, Training, are_trainer_keys, epoch_name, step_name
from .vocabulary import has_training_metric

Format = Literal["jsonlines", "console", "verl", "table", "notebook", "card", "printed", "pattern", "text"]
"""`text` is a file that the user has named, and whose sample shows no rows."""
_GLANCE_BYTES = 2**16
_MOST_MISSES = 100
"""A folder with this many other texts and no log among them is a data set."""
_LIST_OF_ROWS = lazy_pattern(rb'^[ \t|]*\[[\s|]{0,200}\{[\s|]{0,200}"', re.MULTILINE)
_DICT_WITH_EPOCH = lazy_pattern(rb"'epoch': ")
_NO_TEXT = lazy_pattern(rb"\s*(\{(?!')|\[\s*[{\]]|```|$)|PK|PAR1|\x80")
"""The beginning of JSON, a pasted block, an empty file, a zip or Parquet file, or a pickle."""
_BY_SUFFIX: dict[str, Format] = {".jsonl": "jsonlines", ".csv": "table", ".tsv": "table"}
_READERS = {
    "jsonlines": jsonlines.read,
    "verl": verl.read,
    "table": csv_file.read,
    "card": results_table.read_card,
}
_searched: dict[tuple[str, bool], tuple[Stat, "Log | None"]] = {}


class Log(NamedTuple):
    file: Place
    format: Format
    trainer: bool
    """Whether a Trainer wrote it, as far as a sample shows."""
    preset: Preset = GENERAL

    @property
    def rank(self) -> Rank:
        return {"jsonlines": Rank.JSON_LINES, "console": Rank.CONSOLE}.get(self.format, Rank.TABLE)


def _sample(file: Place, size: int, *, with_end: bool) -> bytes:
    """The beginning and, of a long plain file, the end: rows can follow hours of other output."""
    beginning = head(file, size)
    if len(beginning) < size or not with_end or file.name.endswith(".gz"):
        return beginning
    return beginning + b"\n" + file.read_range(max(file.stat().size - size, 0), size)


def sniff(file: Place, *, named: bool) -> Log | None:
    """The file as a log, if it is one. `named` says that the user has named the file.

    A watch asks at every poll. A glance settles most logs that grow, and a long search is not repeated in vain.
    """
    stat = file.stat()
    if suffix(file.name) not in (".md", ".ipynb"):
        log = _recognise(file, False, _GLANCE_BYTES)
        if log and log.format != "printed":  # printed rows count only where no Trainer's follow
            return log
        # A file can grow as it is unpacked or decoded.
        has_seen_all = stat.size < _GLANCE_BYTES and len(head(file, _GLANCE_BYTES)) < _GLANCE_BYTES
        if has_seen_all and not named:
            return log
    key = (file.resolved, named)
    searched, log = _searched.get(key, (None, None))
    has_only_grown = searched and log and log.format == "printed" and SAMPLE_BYTES < searched.size <= stat.size
    if searched != stat and not has_only_grown:
        log = _recognise(file, named, SAMPLE_BYTES)
    if stat.size > _GLANCE_BYTES:
        _searched[key] = stat, log
    return log and log._replace(file=file)


def _as_console(file: Place, sample: bytes) -> Log | None:
    if console.ROW.search(sample):
        return Log(file, "console", True)
    return Log(file, "verl", False) if any(b"/" in line[2] for line in verl.LINE.finditer(sample)) else None


def _as_notebook(file: Place, sample: bytes, named: bool) -> Log | None:
    if notebook.HEADER.search(sample):
        return Log(file, "notebook", True)
    consoles = notebook.consoles(file) if b'"stream"' in sample else ()
    logs = [log for output in consoles if (log := sniff(output, named=False))]
    return Log(file, "notebook", any(log.trainer for log in logs)) if logs or named else None


def _is_in_order(counts: list[float | None]) -> bool:
    """A data set may have a column `step` too."""
    rises = [later - earlier for earlier, later in pairwise(count for count in counts if count is not None)]
    falls = sum(rise < 0 for rise in rises)
    return len(rises) < 20 or 4 * min(falls, sum(rise > 0 for rise in rises)) < len(rises)


def _are_samples(rows: list[dict[str, object]], counter: str) -> bool:
    """A data set's or an evaluation's lines may have a step and a reward too."""
    counts = [number(row.get(counter)) for row in rows]
    is_constant = len(rows) >= 10 and len(set(counts)) == 1 and counter != epoch_name([counter])
    with_prose = sum(any(isinstance(value, str) and len(value.split()) > 8 for value in row.values()) for row in rows)
    return is_constant or not _is_in_order(counts) or (len(rows) >= 10 and with_prose == len(rows))


def _numeric_keys(rows: list[dict[str, object]]) -> list[str]:
    cells = (cell for row in rows for cell in row.items())
    return list({name for name, value in cells if not isinstance(value, str) and number(value) is not None})


def _as_json_lines(file: Place, sample: bytes, named: bool) -> Log | None:
    rows = [{"/".join(path): value for path, value in leaves((), row)} for row in jsonlines.first_rows(sample)]
    first = next((row for row in rows if step_name(row, None)), None)
    if not first:
        return None
    preset = for_table(plain_name(file), {name.partition("/")[0] for row in rows for name in row})
    log = Log(file, "jsonlines", any(key in first for key in WRAPPER_STEP_KEYS) or are_trainer_keys(first), preset)
    if named or (preset.columns and not preset.wrapper):
        return log
    is_data = not log.trainer and _are_samples(rows, step_name(first, None) or "")
    return log if has_training_metric(_numeric_keys(rows)) and not is_data else None


def _has_row_per_point(header: csv_file.Header) -> bool:
    return any(name.lower() == "value" for name in header.names)


def _possible_metrics(header: csv_file.Header, rows: list[list[str]]) -> list[str]:
    """The header's names and, in a table with a row for each point, the short cells."""
    if not _has_row_per_point(header):
        return header.names
    return [*header.names, *(cell for row in rows for cell in row if len(cell) < 60)]


def _as_table(file: Place, sample: bytes, named: bool) -> Log | None:
    text = sample[: 2**20].decode(errors="replace")
    is_csv = suffix(file.name) in TABLES
    if not (header := csv_file.find_header(text, None)):
        return None
    rows = csv_file.first_rows(text, header)
    whole = [dict(zip(header.names, row, strict=True)) for row in rows if len(row) == len(header.names)]
    if not is_csv and (2 * len(whole) < len(rows) or not (named or whole)):
        return None
    preset = for_table(plain_name(file), header.names)
    log = Log(file, "table", header.step.lower() != "epoch" and are_trainer_keys(header.names), preset)
    if named and is_csv:
        return log
    if not (preset.columns or has_training_metric(_possible_metrics(header, rows))):
        return None
    if named or _has_row_per_point(header):
        return log
    counter = epoch_name(header.names) or header.step
    return log if _is_in_order([number(row[counter]) for row in whole]) else None


def _as_printed(file: Place, sample: bytes, *, named: bool) -> Log | None:
    preset = printed.preset_of(sample)
    return Log(file, "printed", False, preset) if printed.has_rows(sample, preset, named=named) else None


def _as_named_file(file: Place, sample: bytes, holds_only_rows: bool) -> Log | None:
    """The likeliest format of a file that the user has named, and that is not clearly of any."""
    if _DICT_WITH_EPOCH.search(sample) and b"%|" in sample:  # a Trainer may log other keys than the usual
        return Log(file, "text", False)
    if log := _as_printed(file, sample, named=not holds_only_rows):
        return log
    ending = suffix(file.name)
    if ending in _BY_SUFFIX:
        return Log(file, _BY_SUFFIX[ending], False)
    is_console = ending in (".log", ".out", ".err") or b"%|" in sample
    return Log(file, "text", False) if is_console or not _NO_TEXT.match(sample) else None


def _by_rows(file: Place, sample: bytes, named: bool, holds_only_rows: bool) -> Log | None:
    if not holds_only_rows and (log := _as_console(file, sample)):
        return log
    if b'"log_history"' in sample or _LIST_OF_ROWS.search(sample, 0, _GLANCE_BYTES):  # a pasted state
        return None
    if log := _as_table(file, sample, named):
        return log
    if named:
        return _as_named_file(file, sample, holds_only_rows)
    # A folder may have a hundred texts, such as predictions, and parsing each would slow every push.
    is_worth_parsing = not holds_only_rows and (is_named_like_log(file.name) or printed.has_training_words(sample))
    return _as_printed(file, sample, named=False) if is_worth_parsing else None


def _recognise(file: Place, named: bool, size: int) -> Log | None:
    """A file that was only found must clearly be a training's. One that was named may be a pasted state."""
    ending = suffix(file.name)
    holds_only_rows = ending in (*TABLES, ".jsonl", ".json")
    sample = _sample(file, min(size, 2**20) if holds_only_rows else size, with_end=not holds_only_rows)
    if ending == ".ipynb":
        return _as_notebook(file, sample, named)
    if not named and is_table_of_points(sample[:1024].partition(b"\n")[0]):  # it only repeats other runs
        return None
    log = _as_json_lines(file, sample, named)
    if log or ending == ".json":
        return log
    if not holds_only_rows and results_table.CARD_HEADER.search(sample):
        return Log(file, "card", True)
    if ending == ".md" and not named:  # it may well quote a log
        return None
    return _by_rows(file, uncoloured(sample), named, holds_only_rows)


def by_patterns(file: Place, patterns: Sequence[str]) -> Log | None:
    if patterns and suffix(file.name) == ".ipynb":
        has_matches = any(by_patterns(output, patterns) for output in notebook.consoles(file))
        return Log(file, "notebook", False) if has_matches else None
    sample = _sample(file, SAMPLE_BYTES, with_end=True) if patterns else b""
    return Log(file, "pattern", False, printed.preset_of(sample)) if printed.has_matches(sample, patterns) else None


def recognised(files: Iterable[Place], notes: list[Note], patterns: Sequence[str] = ()) -> list[Log]:
    """The logs among a folder's files."""
    logs = list[Log]()
    misses = 0
    for file in files:
        is_likely = is_named_like_log(file.name)
        if not (is_likely or (may_be_log(file.name) and (logs or misses < _MOST_MISSES))):
            continue
        try:
            if log := by_patterns(file, patterns) or sniff(file, named=False):
                logs.append(log)
            elif not is_likely:
                misses += 1
        except (PermanentError, OSError) as error:
            text = f"not searched: {explain(error, str(file))}"
            notes += Note.loss("file_unreadable", text, is_likely, of="logs")
    return logs


def _as_any_text(file: Place, hints: Hints) -> list[Training]:
    """As a Trainer's console, or else as printed rows. If neither gives a point, the notes say why."""
    if not file.name.endswith(".gz"):
        refuse_archive(file)
    by_bars = console.Console(file, stderr_of(file)).trainings(hints)
    if len(by_bars[0].history):
        return by_bars
    trainings = printed.read(file, hints, printed.preset_of(head(file, SAMPLE_BYTES)))
    return trainings if len(trainings[0].history) or not by_bars[0].notes else by_bars


def _as_cell(output: Place, hints: Hints, named: bool) -> list[Training]:
    log = by_patterns(output, hints.patterns) or sniff(output, named=named)
    return opened(log, hints)(hints) if log else []


def opened(log: Log, hints: Hints) -> Callable[[Hints], list[Training]]:
    """Reads the file, and returns a function from hints to trainings: only a console's steps depend on later hints.

    There is at least one training. If it has no points, its notes say why.
    """
    if log.format == "console":
        return console.Console(log.file, stderr_of(log.file)).trainings
    if log.format == "notebook":
        trainings = notebook.read(log.file, hints, _as_cell)
    elif log.format == "printed":
        trainings = printed.read(log.file, hints, log.preset)
    elif log.format == "pattern":
        trainings = printed.read_by_patterns(log.file, hints, log.preset)
    else:
        trainings = _READERS.get(log.format, _as_any_text)(log.file, hints)
    return lambda _: trainings
