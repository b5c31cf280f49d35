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
from typing import NamedTuple

from ....errors import PermanentError
from ....model import MAX_METRICS, Note, counted
from ....patterns import lazy_pattern
from ....storage import Place
from ....toolkit.readers import integers_rounded, is_rounded, number, unused_name
from ..attempts import stitch
from ..text import BLANK_CELLS, csv_rows, document, last_line_left_out, looks_cut
from ..training import Hints, Training, lines_left_out, no_step_note, step_name
from .shape import trainings_of
from .sheet import Sheet, SheetBuilder

_WRAPPED = lazy_pattern(r"(?:tensor|array|np\.\w+|tf\.Tensor)\(\[?([^,\])]+)\]?(?:,[^\[]*=.*)?\)|(.+?) ?%")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{other}\d{{3}})+(\{mark}\d+)?") for mark, other in (".,", ",.")}
"""By decimal mark: a number with its thousands set apart."""


@dataclass
class Header:
    line: int
    separator: str
    names: list[str]
    step: str


def _header_with(separator: str, line: str, line_number: int, step_key: str | None) -> Header | None:
    if not 0 < line.count(separator) <= 2 * MAX_METRICS:
        return None
    try:
        names = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return None
    if names[:1] == [""] and {"loss", "val_loss"} <= set(names) and not step_name(names, step_key):
        names[0] = "epoch"  # Keras's history as pandas saves it
    if sum(map(bool, names)) > 1 and (step := step_name(dict.fromkeys(names), step_key)):
        return Header(line_number, separator, names, step)
    return None


def find_header(text: str, step_key: str | None) -> Header | None:
    """The first line that names a step among other columns. A title may stand above it."""
    for line_number, line in enumerate(islice(io.StringIO(text[: 2**22], newline=None), 50), 1):
        candidates = [_header_with(separator, line, line_number, step_key) for separator in ",;\t|"]
        if any(candidates):
            return max(filter(None, candidates), key=lambda header: len(header.names))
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
    """Each row's line number, the names above it, and its cells. A logger that appends may write another header."""
    names = _names(header.names)
    for at, cells in csv_rows(text, header.line, header.separator, file):
        if cells and cells[0].startswith(("<<<<<<< ", ">>>>>>> ")):
            raise PermanentError(f"{file} has a Git conflict marker in line {at}. Resolve the conflict.")
        if cells and cells[0].startswith("\ufeff"):  # files that were joined
            cells[0] = cells[0][1:]
        if header.step in cells and len(cells) > 1 and all(number(cell) is None for cell in cells):
            names = _names(cells)
        elif any(cells):
            yield at, names, cells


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


class _MarkVotes(NamedTuple):
    """What the cells show of their decimal marks, by column."""

    counts: dict[str, Counter[str]]
    """For each mark, how many numbers can be read only with it."""
    ambiguous: dict[str, tuple[int, str]]
    """The line and the text of the first number that can be read with both."""


def _mark_votes(text: str, header: Header, file: Place) -> _MarkVotes:
    counts = defaultdict[str, Counter[str]](Counter)
    ambiguous = dict[str, tuple[int, str]]()
    has_commas = "," in text if header.separator != "," else bool(re.search(r'\d,\d[^"\n]{0,40}"', text))
    for at, names, cells in _lines(text, header, file):
        for column, cell in zip(names, cells, strict=False):
            if "," not in cell and "." not in cell:
                continue
            marks = [mark for mark in ".," if _value(cell, mark) is not None]
            if len(marks) == 1:
                counts[column][marks[0]] += 1
            elif marks and (has_commas or header.separator == ";"):
                ambiguous.setdefault(column, (at, cell))
        if counts and not has_commas:
            break
    return _MarkVotes(counts, ambiguous)


def _decimal_marks(text: str, header: Header, file: Place) -> dict[str, str]:
    """Each column's decimal mark: that of most of its unambiguous numbers, or else that of the other columns.

    A spreadsheet may convert some columns and leave the rest as text, so one file can have both.
    """
    votes = _mark_votes(text, header, file)
    marks = {column: max(".,", key=counts.__getitem__) for column, counts in votes.counts.items()}
    used = set(marks.values())
    for column, (at, cell) in votes.ambiguous.items():
        if column not in marks and len(used) != 1 and (used or "," in cell or header.separator == ";"):
            raise PermanentError(
                f"{file}, line {at}: {cell} may have a decimal mark or a thousands separator. "
                "Save the file with commas between its columns, and without thousands separators."
            )
    return defaultdict(lambda: max(used, default="."), marks)


def _without_cut_line(text: str, header: Header, file: Place) -> str:
    """The text, which has no last line end, without its last line if that looks cut short."""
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


def _sheet(text: str, header: Header, file: Place) -> tuple[Sheet | None, list[Note]]:
    """No sheet if most lines do not fit the header: the few that fit would do so by chance."""
    marks = _decimal_marks(text, header, file)
    builder = SheetBuilder(file)
    misshapen = []
    nameless = 0
    rounded = 0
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
            elif name and cell.lower() not in BLANK_CELLS:
                texts[name] = cell
        builder.add(at, values, texts)
        if "" in names[1:]:
            nameless += sum(bool(cell) for name, cell in zip(names[1:], cells[1:], strict=False) if not name)
    notes = lines_left_out(misshapen, f"since the number of cells is not the header's {len(header.names)}")
    if len(misshapen) > len(builder):
        return None, notes + no_step_note("mend the table, or name the column that counts with --step-key")
    message = f"{counted(nameless, 'cell')} left out, since the header gives the column no name"
    notes += Note.loss("cells_left_out", message, nameless, of="points")
    notes += integers_rounded(rounded, is_in_file=True)
    return builder.sheet(is_unended=text[-1] not in "\r\n"), notes


def read(file: Place, hints: Hints) -> list[Training]:
    text = document(file)
    if hints.growing:
        text = text[: text.rfind("\n") + 1]
    header = find_header(text, hints.step_key)
    if header is None:
        why = "no column is a step or an epoch. Name the one that counts with --step-key"
        return stitch([], no_step_note(why), file)
    notes = list[Note]()
    if text[-1] not in "\r\n" and text.rpartition("\n")[2].strip(" \t,;|"):
        length = len(text)
        text = _without_cut_line(text, header, file)
        if len(text) < length:
            notes += last_line_left_out()
    sheet, cell_notes = _sheet(text, header, file)
    notes += cell_notes
    if sheet is None:
        return stitch([], notes, file)
    return trainings_of(sheet, file, hints, notes)
