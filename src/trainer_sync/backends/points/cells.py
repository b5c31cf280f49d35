"""Users' text in a CSV cell: no spreadsheet takes it for a formula, and it reads back the same."""

import re

# Where the locale's separator is a semicolon or a tab, a cell begins after those too, and after a line break.
_BEGINNING = r"(?:^|(?<=[;\t\r\n]))"
_NEEDS_MARK = re.compile(_BEGINNING + r"""(?='|[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")
_MARK = re.compile(_BEGINNING + "'")


def as_cell(text: str) -> str:
    """A leading apostrophe marks text."""
    marked = _NEEDS_MARK.sub("'", text)
    return '"' + marked.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', marked) else marked


def unmarked(cell: str) -> str:
    return _MARK.sub("", cell)
