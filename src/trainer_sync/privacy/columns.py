"""Credentials in a table, where a column's header is their name."""

import csv
import json
import re
import tempfile
from collections.abc import Iterator
from typing import IO

from ..patterns import lazy_pattern
from .blocks import strides, widened
from .names import Grade, grade_of, looks_random
from .search import Span

_BEGINNING = 2**16
_LARGEST_JSON = 2**28
_MARK = b"\xef\xbb\xbf\xff\xfe\0"
"""The bytes of any byte order mark."""
_JSON_HEADER = lazy_pattern(rb'\s*\{(?:"_type": ?"table", ?)?\s*"columns":\s*(\[[^\]]*\])')
_JSON_CELL = lazy_pattern(rb'"((?:[^"\\]|\\.)*)"')


def _credential_columns(header: list[object]) -> list[int]:
    """The indices of the columns whose name is a credential's. In records, a mere `key` is an id."""
    names = (str(name).strip()[:200] for name in header)
    return [at for at, name in enumerate(names) if grade_of(name) is not Grade.NONE and name.lower() != "key"]


def _cells(line: bytes, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line.decode("latin-1").strip("\r\n")], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:
        return []


def _in_rows(file: IO[bytes], first: bytes) -> Iterator[Span]:
    """CSV, TSV or Markdown."""
    delimiter = max(",;\t|", key=lambda mark: first.count(mark.encode()))
    header = _cells(first.lstrip(_MARK), delimiter)
    is_header = all(re.fullmatch(r"[\w ./()%#\x80-\xff-]{0,80}", name) for name in header)
    if not (is_header and (columns := _credential_columns([*header]))):
        return
    at = file.seek(len(first))
    while line := file.readline(2**22):
        cells = _cells(line, delimiter)
        named_cells = [cells[column].strip() for column in columns if column < len(cells)]
        for cell in named_cells:
            if looks_random(cell) and (start := line.find(cell.encode())) >= 0:
                yield at + start, at + start + len(cell)
        at += len(line)


def _in_json(file: IO[bytes], header: bytes) -> Iterator[Span]:
    """`{"columns": [...], "data": [[...]]}`, as W&B, MLflow and we store a table."""
    try:
        if not (columns := _credential_columns(json.loads(header))):
            return
        file.seek(0)
        data = file.read(_LARGEST_JSON)
        cells = [row[column] for row in json.loads(data)["data"] for column in columns]
    except (ValueError, TypeError, LookupError):
        return
    if secrets := {cell for cell in cells if isinstance(cell, str) and looks_random(cell)}:
        spelled = {json.dumps(secret)[1:-1].encode() for secret in secrets}
        spelled |= {secret.replace(b"/", b"\\/") for secret in spelled}  # as pandas writes it
        yield from (match.span(1) for match in _JSON_CELL.finditer(data) if match[1] in spelled)


def _in_table(file: IO[bytes]) -> Iterator[Span]:
    file.seek(0)
    beginning = file.read(_BEGINNING)
    if header := _JSON_HEADER.match(beginning):
        return _in_json(file, header[1])
    return _in_rows(file, beginning[: beginning.find(b"\n") + 1])


def columns_in(file: IO[bytes]) -> Iterator[Span]:
    yield from _in_table(file)
    file.seek(0)
    for first, width in strides(file.read(_BEGINNING))[1:]:
        file.seek(0)
        with tempfile.TemporaryFile() as narrow:
            while block := file.read(_BEGINNING):
                narrow.write(block[first::width])
            yield from (widened(span, first, width) for span in _in_table(narrow))
