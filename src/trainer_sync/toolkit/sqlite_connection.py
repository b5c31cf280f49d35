"""The connection that `open_sqlite` gives."""

import os
import sqlite3
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, Self

from .waiting import TURN_SECONDS, backoff, poll

Mode = Literal["snapshot", "ro", "rw", "rwc"]
"""SQLite's own modes, and `snapshot`: as `ro`, but a file that nobody is writing is read without a lock.

Even read-only, a write-ahead database gets two side files, which a snapshot avoids. In return it is valid only until
somebody writes, and from then on its queries fail as if the file were locked.
"""


def is_locked(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_LOCKED"))


def _stamp_at_rest(file: Path) -> tuple[int, int, int] | None:
    """What changes with any write. None while a log beside the file shows that somebody is writing it."""
    stat = file.stat()
    if os.access(f"{file}-wal", os.F_OK) or os.access(f"{file}-journal", os.F_OK):
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


class Connection(sqlite3.Connection):
    def __init__(self, file: Path, mode: Mode, seconds: float) -> None:
        self._file = file.resolve()
        self._seconds = seconds
        self._stamp = _stamp_at_rest(self._file) if mode == "snapshot" else None
        self.on_disturbed: Callable[[], None] = lambda: None
        """Hears that a query has failed because of a writer."""
        if mode == "snapshot":
            mode = "ro"
        query = "immutable=1" if self._stamp else f"mode={mode}"
        super().__init__(f"{self._file.as_uri()}?{query}", TURN_SECONDS, uri=True, check_same_thread=False)

    def is_disturbed(self) -> bool:
        """Whether this is a snapshot of a file that has since been written to."""
        return self._stamp is not None and _stamp_at_rest(self._file) != self._stamp

    def checked(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """A disturbed snapshot mixes old and new pages, so neither its rows nor its errors mean anything."""
        try:
            return call(*arguments)
        finally:
            if self.is_disturbed():
                self.on_disturbed()
                raise sqlite3.OperationalError("database is locked: another program has begun to write it")

    def when_unlocked(self, call: Callable[..., object], *arguments: Any) -> None:
        """SQLite's own wait is deaf to signals. A statement that meets a lock has done nothing, and can be repeated."""
        refusals: list[sqlite3.Error] = []

        def attempt() -> bool:
            try:
                self.checked(call, *arguments)
            except sqlite3.OperationalError as error:
                # Only these pass by waiting. The others ask for a new transaction.
                if getattr(error, "sqlite_errorname", "") not in ("SQLITE_BUSY", "SQLITE_BUSY_RECOVERY"):
                    raise
                refusals.append(error)
                return False
            return True

        if not (attempt() or poll(attempt, self._seconds, backoff(0.001, 0.01))):
            raise refusals[-1]

    def cursor(self, factory: Any = None) -> Any:
        return super().cursor(factory or _Cursor)

    def execute(self, sql: str, parameters: Any = (), /) -> Any:
        return self.cursor().execute(sql, parameters)

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> Any:
        return self.cursor().executemany(sql, parameters)

    def commit(self) -> None:
        self.when_unlocked(super().commit)


class _Cursor(sqlite3.Cursor):
    connection: Connection

    def execute(self, sql: str, parameters: Any = (), /) -> Self:
        self.connection.when_unlocked(super().execute, sql, parameters)
        return self

    def executemany(self, sql: str, parameters: Iterable[Any], /) -> Self:
        if self.connection.isolation_level is None and not self.connection.in_transaction:
            for row in parameters:  # each is committed by itself, and must not be repeated for a later one
                self.execute(sql, row)
        else:  # the lock is taken for the first row, which an iterator would not give again
            self.connection.when_unlocked(super().executemany, sql, list(parameters))
        return self

    def fetchone(self) -> Any:
        return self.connection.checked(super().fetchone)

    def fetchmany(self, size: int | None = None) -> Any:
        return self.connection.checked(super().fetchmany, self.arraysize if size is None else size)

    def fetchall(self) -> Any:
        return self.connection.checked(super().fetchall)
