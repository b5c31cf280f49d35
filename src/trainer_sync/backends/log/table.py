"""CSV files with a step or an epoch: Lightning's, Keras's, Ultralytics', and any other."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from ...errors import PermanentError
from ...model import Note, counted
from ...storage import Place
from ...toolkit.readers import LAST_MOMENT, integers_rounded, is_rounded, number, unreadable, unused_name
from ...toolkit.yamlfile import read_settings
from .attempts import stitch, trainings_in
from .text import document, plain_name
from .training import NO_TIME, Hints, Rows, Training, are_trainer_keys, lines_left_out, no_axis, step_name, whole

_SETTINGS = {"metrics.csv": "hparams.yaml", "results.csv": "args.yaml"}
_DATES = ("wall time", "wall_time", "_timestamp", "timestamp")
_BLANKS = frozenset({"", "-", "na", "n/a", "#n/a", "null", "none"})
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d+)?") for mark, other in (".,", ",.")}
"""By decimal mark: a number with its thousands set apart."""


@dataclass
class Header:
    line: int
    separator: str
    names: list[str]
    step: str


def find_header(text: str, step_key: str | None) -> Header | None:
    """The first line that names a step among other columns. A title may stand above it."""
    for at, line in enumerate(islice(io.StringIO(text[: 2**22], newline=None), 50), 1):
        found = []
        for separator in ",;\t|":
            try:
                names = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            except csv.Error:
                continue
            if sum(map(bool, names)) > 1 and (step := step_name(names, step_key)):
                found.append(Header(at, separator, names, step))
        if found:
            return max(found, key=lambda header: len(header.names))
    return None


def _lines(text: str, header: Header, file: Place) -> Iterator[tuple[int, list[str]]]:
    lines = islice(io.StringIO(text, newline=None), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    try:
        for row in reader:
            cells, at = [cell.strip() for cell in row], header.line + reader.line_num
            if cells and cells[0].startswith(("<<<<<<< ", ">>>>>>> ")):
                raise PermanentError(f"{file} has a Git conflict marker in line {at}. Resolve the conflict.")
            if any(cells) and cells != header.names:
                yield at, cells
    except csv.Error as error:
        raise PermanentError(f"{file} is not valid CSV near line {header.line + reader.line_num}: {error}.") from error


def _value(cell: str, mark: str) -> float | None:
    if mark == "." and (value := number(cell)) is not None:
        return value
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    cell = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", cell)
    other = "," if mark == "." else "."
    if other in cell and not _GROUPED[mark].fullmatch(cell):
        return None
    return number(cell.replace(other, "").replace(mark, "."))


def _decimal_marks(text: str, header: Header, file: Place) -> list[str]:
    """For each column, that of most of its numbers which can be read in only one way, or else that of the others.

    A spreadsheet may convert some columns and leave the rest as text, so one file can have both.
    """
    votes, doubts = [Counter[str]() for _ in header.names], dict[int, tuple[int, str]]()
    has_commas = "," in text if header.separator != "," else bool(re.search(r'\d,\d[^"\n]{0,40}"', text))
    for at, cells in _lines(text, header, file):
        for column, cell in enumerate(cells[: len(votes)]):
            by_point, by_comma = (_value(cell, mark) for mark in ".,") if "," in cell or "." in cell else (None, None)
            if (by_point is None) != (by_comma is None):
                votes[column]["." if by_comma is None else ","] += 1
            elif by_point is not None and (has_commas or header.separator == ";"):
                doubts.setdefault(column, (at, cell))
        if any(votes) and not has_commas:
            break
    own = [max(".,", key=each.__getitem__) if each else None for each in votes]
    used = {mark for mark in own if mark}
    for column, (at, cell) in doubts.items():
        if not own[column] and len(used) != 1 and (used or "," in cell or header.separator == ";"):
            raise PermanentError(
                f"{file}, line {at}: {cell} may have a decimal mark or a thousands separator. "
                "Save the file with commas between its columns, and without thousands separators."
            )
    return [mark or max(used, default=".") for mark in own]


def settings_of(file: Place) -> Place | None:
    name = _SETTINGS.get(plain_name(file))
    return file.parent / name if name and (file.parent / name).is_file() else None


def _params(file: Place, notes: list[Note]) -> dict[str, object]:
    try:
        return read_settings(settings) if (settings := settings_of(file)) else {}
    except (PermanentError, OSError) as error:
        notes += unreadable(file, error, of="params")
        return {}


def read(file: Place, hints: Hints) -> list[Training]:
    text = document(file)
    if hints.growing:
        text = text[: text.rfind("\n") + 1]
    if (header := find_header(text, hints.step_key)) is None:
        return stitch([], no_axis("no column is a step or an epoch. Name the one that counts with --step-key"), file)
    names: list[str] = []
    for name in header.names:  # pandas writes its index as a column without a name
        names.append(name and unused_name(name, names))
    marks, width = _decimal_marks(text, header, file), len(names)
    rows = Rows(file)
    misshapen, stepless = [], []
    unnamed = [column for column, name in enumerate(names) if column and not name]
    nameless = rounded = 0
    for at, cells in _lines(text, header, file):
        if any(cells[width:]) or any(names[len(cells) :]):
            misshapen.append(at)
            continue
        values, texts = {}, {}
        for name, cell, mark in zip(names, cells, marks, strict=False):
            if name and cell and (value := _value(cell, mark)) is not None:
                values[name] = value
                rounded += is_rounded(cell, value)
            elif name and name != header.step and cell.lower() not in _BLANKS:
                texts[name] = cell
        if (step := whole(values.get(header.step))) is None:
            stepless.append(at)
            continue
        if header.step != hints.step_key:
            del values[header.step]
        date = next((name for name in values if name.lower() in _DATES and 1e9 < values[name] < LAST_MOMENT), None)
        seconds = values.pop(date) if date else values.get("time", -1) if "train/box_loss" in values else -1
        if values:
            rows.add(step, values, round(seconds * 1000) if 0 <= seconds < LAST_MOMENT else NO_TIME)
        if texts:
            rows.add_texts(step, texts)
        if unnamed:
            nameless += sum(any(cells[column : column + 1]) for column in unnamed)
    notes = lines_left_out(misshapen, f"as not having the header's {width} cells")
    notes += lines_left_out(stepless, f"for want of a whole number as {header.step}")
    if max(len(misshapen), len(stepless)) > len(rows):  # the few that fit would do so by chance
        return stitch([], notes + no_axis("mend the table, or name the column that counts with --step-key"), file)
    said = f"{counted(nameless, 'cell')} left out, since the header gives the column no name"
    notes += Note.loss("cells_left_out", said, nameless, of="points")
    notes += integers_rounded(rounded, is_in_file=True)
    trainer = header.step.lower() != "epoch" and are_trainer_keys(rows.keys)
    history = rows.trainer_history() if trainer else rows.history()
    return trainings_in(
        Training(history, trainer, params=_params(file, notes), notes=notes), file, rows.named_texts(trainer)
    )
