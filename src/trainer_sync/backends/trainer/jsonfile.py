"""Reads JSON as the Trainer writes it and as people paste it."""

import re
from typing import Any

from pydantic_core import from_json

from ...errors import PermanentError
from ...patterns import lazy_pattern
from ...storage import Place, as_text, refuse_archive
from ...toolkit.readers import refuse_lfs_pointer

MAX_STATE_BYTES = 2 * 2**30
MAX_SIDE_FILE_BYTES = 64 * 2**20

_HEAD_BYTES = 2**12
_JSON_START = lazy_pattern(r'^[ \t]*(?:\{\s*["}]|\[\s*[{\]])', re.MULTILINE)
_CLEAN_START = lazy_pattern(r'\s*(?:\{\s*["}]|\[\s*[{\]])')
_TABLE_RULE = lazy_pattern(r"[|:\- \t]*")


def _cell(line: str) -> str:
    if not line.lstrip().startswith("|"):
        return line
    return "" if _TABLE_RULE.fullmatch(line) else line.strip("| \t").replace("\\|", "|")


def _unwrapped(text: str) -> str:
    """The JSON in a paste: under a title, in a Markdown fence, or as table rows. Line numbers are kept."""
    if _CLEAN_START.match(text):
        return text
    text = "\n".join(map(_cell, re.split(r"\r\n|\r|\n", text)))
    start = _JSON_START.search(text)
    if start is None:
        return text
    return "\n" * text.count("\n", 0, start.start()) + re.split(r"\n[ \t]*(?:```|~~~)", text[start.start() :])[0]


def read_json(file: Place, limit: int) -> Any:
    if not file.name.endswith(".json"):  # before gigabytes are read
        refuse_archive(file)
    return parse_json(file.read(limit), file)


def parse_json(data: bytes, file: Place) -> Any:
    refuse_lfs_pointer(data, file)
    text = as_text(data)
    head = data[:_HEAD_BYTES]
    del data  # a large state would otherwise be in memory three times
    try:
        return from_json(_unwrapped(text), cache_strings="keys")
    except ValueError as error:
        refuse_archive(file, head)
        if b"{\0" in head:
            raise PermanentError(f"{file} seems to be UTF-16 without a byte order mark. Save it as UTF-8.") from error
        if "EOF while parsing" in str(error):
            state = f"cut off ({error})" if text.strip() else "empty"
            raise PermanentError(f"{file} is {state}. Copy it again, or wait until it is written.") from error
        if "recursion limit" in str(error):
            raise PermanentError(f"{file} nests deeper than the limit of 200 levels.") from error
        raise PermanentError(f"{file} is not valid JSON: {error}. Use the file as the Trainer wrote it.") from error
