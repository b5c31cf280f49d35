"""CSV files, as programs write them and as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from ....errors import PermanentError
from ....model import MAX_METRICS, Note, counted
from ....storage import Place
from ....toolkit.readers import integers_rounded, is_rounded, number, unused_name
from ..attempts import stitch
from ..text import document, last_line_left_out, looks_cut
from ..training import Hints, Training, lines_left_out, no_axis, step_name
from .shape import trainings_of
from .sheet import SheetBuilder

_WRAPPED = re.compile(r"(?:tensor|array|np\.\w+|tf\.Tensor)\(\[?([^,\])]+)\]?(?:,[^\[]*=.*)?\)|(.+?) ?%")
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
        for separator in (separator for separator in ",;\t|" if 0 < line.count(separator) <= 2 * MAX_METRICS):
            try:
                names = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
            except csv.Error:
                continue
            if names[:1] == [""] and {"loss", "val_loss"} <= set(names) and not step_name(names, step_key):
                names[0] = "epoch"  # Keras's history as pandas saves it
            if sum(map(bool, names)) > 1 and (step := step_name(dict.fromkeys(names), step_key)):
                found.append(Header(at, separator, names, step))
        if found:
            return max(found, key=lambda header: len(header.names))
    return None


def first_rows(text: str, header: Header) -> list[list[str]]:
    lines = islice(io.StringIO(text, newline=None), header.line, header.line + 200)
    with suppress(csv.Error):
        return [row for row in csv.reader(lines, delimiter=header.separator, skipinitialspace=True) if any(row)]
    return []


def _names(cells: list[str]) -> list[str]:
    names: list[str] = []
    for name in cells:  # pandas writes its index as a column without a name
        names.append(name and unused_name(name, names))
    return names


def _lines(text: str, header: Header, file: Place) -> Iterator[tuple[int, list[str], list[str]]]:
    """Each with its number, and the names above it: a logger that appends may write another header."""
    lines = islice(io.StringIO(text, newline=None), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    names = _names(header.names)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            at = header.line + reader.line_num
            if cells and cells[0].startswith(("<<<<<<< ", ">>>>>>> ")):
                raise PermanentError(f"{file} has a Git conflict marker in line {at}. Resolve the conflict.")
            if cells and cells[0].startswith("\ufeff"):  # files that were joined
                cells[0] = cells[0][1:]
            if header.step in cells and len(cells) > 1 and all(number(cell) is None for cell in cells):
                names = _names(cells)
            elif any(cells):
                yield at, names, cells
    except csv.Error as error:
        raise PermanentError(f"{file} is not valid CSV near line {header.line + reader.line_num}: {error}.") from error


def _value(cell: str, mark: str) -> float | None:
    if mark == "." and (value := number(cell)) is not None:
        return value
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-")
    if wrapped := _WRAPPED.fullmatch(cell):
        cell = wrapped[1] or wrapped[2]
    cell = re.sub(r"(?<=\d)[ '\u2019](?=\d{3}(?!\d))", "", cell)
    other = "," if mark == "." else "."
    if other in cell and not _GROUPED[mark].fullmatch(cell):
        return None
    return number(cell.replace(other, "").replace(mark, "."))


def _decimal_marks(text: str, header: Header, file: Place) -> dict[str, str]:
    """For each column, that of most of its numbers which can be read in only one way, or else that of the others.

    A spreadsheet may convert some columns and leave the rest as text, so one file can have both.
    """
    votes = defaultdict[str, Counter[str]](Counter)
    doubts = dict[str, tuple[int, str]]()
    has_commas = "," in text if header.separator != "," else bool(re.search(r'\d,\d[^"\n]{0,40}"', text))
    for at, names, cells in _lines(text, header, file):
        for column, cell in zip(names, cells, strict=False):
            by_point, by_comma = (_value(cell, mark) for mark in ".,") if "," in cell or "." in cell else (None, None)
            if (by_point is None) != (by_comma is None):
                votes[column]["." if by_comma is None else ","] += 1
            elif by_point is not None and (has_commas or header.separator == ";"):
                doubts.setdefault(column, (at, cell))
        if votes and not has_commas:
            break
    own = {column: max(".,", key=each.__getitem__) for column, each in votes.items()}
    used = set(own.values())
    for column, (at, cell) in doubts.items():
        if column not in own and len(used) != 1 and (used or "," in cell or header.separator == ";"):
            raise PermanentError(
                f"{file}, line {at}: {cell} may have a decimal mark or a thousands separator. "
                "Save the file with commas between its columns, and without thousands separators."
            )
    return defaultdict(lambda: max(used, default="."), own)


def _without_cut_line(text: str, header: Header, file: Place) -> str:
    """For a text without a last line end."""
    whole = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
    last = None
    if whole.count("\n") + whole.count("\r") < header.line:  # the header itself
        return text
    columns: dict[str, list[str]] = {}
    for _, names, cells in _lines(text, header, file):
        last = names[len(cells) - 1] if len(cells) == len(names) else None
        if last is not None:
            columns.setdefault(last, []).append(cells[-1])
    if last is None or text.count('"', len(whole)) % 2:
        return whole
    *earlier, cell = columns[last]
    is_numbers = any(number(other) is not None for other in earlier[-50:])
    is_half_a_word = bool(cell) and number(cell) is None and cell not in earlier and not is_numbers
    is_half_a_word &= any(other.startswith(cell) for other in earlier[-50:])
    return whole if is_half_a_word or (is_numbers and looks_cut(cell, earlier)) else text


def read(file: Place, hints: Hints) -> list[Training]:
    text = document(file)
    notes = list[Note]()
    if hints.growing:
        text = text[: text.rfind("\n") + 1]
    if (header := find_header(text, hints.step_key)) is None:
        return stitch([], no_axis("no column is a step or an epoch. Name the one that counts with --step-key"), file)
    if text[-1] not in "\r\n" and text.rpartition("\n")[2].strip(" \t,;|"):
        length = len(text)
        text = _without_cut_line(text, header, file)
        notes += last_line_left_out() if len(text) < length else []
    marks = _decimal_marks(text, header, file)
    builder = SheetBuilder(file)
    misshapen = []
    nameless = rounded = 0
    for at, names, cells in _lines(text, header, file):
        if any(cells[len(names) :]) or any(names[len(cells) :]):
            misshapen.append(at)
            continue
        values = {}
        texts = {}
        for name, cell in zip(names, cells, strict=False):
            if name and cell and (value := _value(cell, marks[name])) is not None:
                values[name] = value
                rounded += is_rounded(cell, value)
            elif name and cell.lower() not in _BLANKS:
                texts[name] = cell
        builder.add(at, values, texts)
        if "" in names[1:]:
            nameless += sum(bool(cell) for name, cell in zip(names[1:], cells[1:], strict=False) if not name)
    notes += lines_left_out(misshapen, f"as not having the header's {len(header.names)} cells")
    if len(misshapen) > len(builder):  # the few that fit would do so by chance
        return stitch([], notes + no_axis("mend the table, or name the column that counts with --step-key"), file)
    said = f"{counted(nameless, 'cell')} left out, since the header gives the column no name"
    notes += Note.loss("cells_left_out", said, nameless, of="points")
    notes += integers_rounded(rounded, is_in_file=True)
    return trainings_of(builder.sheet(is_unended=text[-1] not in "\r\n"), file, hints, notes)
