"""Opens another program's SQLite file, which it may be writing."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..errors import PermanentError, TemporaryError, brief

if TYPE_CHECKING:
    import sqlite3

    from .sqlite_connection import Connection, Mode

T = TypeVar("T")
_READ_SECONDS = 8


def open_sqlite(file: Path, mode: "Mode", seconds: float) -> "Connection":
    """A connection that waits `seconds` for a lock, in a way that Ctrl-C ends."""
    from .sqlite_connection import Connection  # most commands need no SQLite

    return Connection(file, mode, seconds)


def read_sqlite(file: Path, read: "Callable[[sqlite3.Connection], T]") -> T:
    """The result of `read`, which sees one state of the file. It is called again if a writer got in its way."""
    import sqlite3

    from .sqlite_connection import is_locked

    try:
        with closing(open_sqlite(file, "snapshot", _READ_SECONDS)) as connection:
            try:
                connection.execute("BEGIN")
                result = read(connection)
                if not connection.is_disturbed():
                    return result
            except Exception:
                if not connection.is_disturbed():
                    raise
        with closing(open_sqlite(file, "ro", _READ_SECONDS)) as connection:
            connection.execute("BEGIN")
            return read(connection)
    except sqlite3.Error as error:
        if is_locked(error):
            raise TemporaryError(f"{file} is locked by another program. Run the same command again.") from error
        raise PermanentError(f"{file} cannot be read: {brief(error)}. Check that it was copied whole.") from error
