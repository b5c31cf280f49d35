"""Connections to a database, and the locks that its server keeps."""

import math
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import repeat
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from ....errors import PermanentError, TemporaryError, UsageError, missing_extra
from ....model import digest
from ....privacy import scrub_url
from ....toolkit import open_sqlite, poll, waiting
from ..failures import as_our_errors

_CONNECT_SECONDS = 4
_ANSWER_SECONDS = 120
_POLL_SECONDS = 0.1
# PostgreSQL's lock lasts for a transaction, so that it also holds behind PgBouncer.
_TRY_LOCK = {
    "postgresql": sql.text("SELECT pg_try_advisory_xact_lock(CAST(:number AS bigint))"),
    "mysql": sql.text("SELECT GET_LOCK(CONCAT('trainer-sync ', MD5(CONCAT(DATABASE(), :number))), 0)"),
}


def _is_write_ahead(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(19)[18:] == b"\2"


def _sqlite(path: Path, seconds: float, read_only: bool) -> sql.Engine:
    has_met_writer = False

    def met_writer() -> None:
        """The failed query is tried again, and must not meet the same end."""
        nonlocal has_met_writer
        has_met_writer = True

    def connect() -> sqlite3.Connection:
        if not read_only:
            connection = open_sqlite(path, "rw", seconds)  # SQLite can then roll back what a killed push left
        elif not has_met_writer and _is_write_ahead(path):
            connection = open_sqlite(path, "snapshot", seconds)
            connection.on_disturbed = met_writer
        else:
            connection = open_sqlite(path, "ro", seconds)
        connection.text_factory = _text
        connection.execute("PRAGMA cache_size = -65536")
        return connection

    def replace_if_disturbed(connection: Any, *_: Any) -> None:
        if connection.is_disturbed():
            raise sql.exc.DisconnectionError  # upon which the pool connects anew

    engine = sql.create_engine("sqlite://", creator=connect, poolclass=sql.QueuePool)
    if read_only:
        sql.event.listen(engine, "checkout", replace_if_disturbed)
    return engine


def _text(data: bytes) -> str:
    return data.decode(errors="replace")  # or one run's damaged tag would fail the listing of all


def open_engine(url: sql.URL, timeout: float | None, *, read_only: bool = False) -> sql.Engine:
    """Each wait gets half of `timeout`, which leaves time for another try."""
    dialect = url.get_backend_name()
    half = timeout and math.ceil(timeout / 2)
    if dialect == "sqlite":
        return _sqlite(Path(url.database or ""), min(half or 5, 5), read_only)
    options: dict[str, Any] = {} if dialect == "mssql" else {"connect_timeout": half or _CONNECT_SECONDS}
    try:
        if url.get_driver_name() in ("pymysql", "mysqldb"):  # their greeting, too, is only under this limit
            options |= dict.fromkeys(("read_timeout", "write_timeout"), half or _ANSWER_SECONDS)
        options = {name: value for name, value in options.items() if name not in url.query}
        engine = sql.create_engine(url, pool_pre_ping=True, connect_args=options)
    except ImportError as error:
        if dialect == "postgresql":
            raise missing_extra("PostgreSQL", "postgres") from error
        raise UsageError(f"{scrub_url(str(url))} needs a driver: pip install {error.name}") from error
    if half and dialect == "postgresql":
        limit = f"SET LOCAL statement_timeout = {half * 1000}"
        sql.event.listen(engine, "begin", lambda connection: connection.connection.cursor().execute(limit))
    return engine


@contextmanager
def advisory_lock(
    engine: sql.Engine, where: str, name: str, timeout: float | None
) -> Iterator[Callable[[], None] | None]:
    """The server frees it when the connection ends, however that happens. What it yields raises if it has ended."""
    if engine.dialect.name not in _TRY_LOCK:
        yield None
        return

    def check() -> None:
        try:
            connection.scalar(sql.select(1))
        except sql.exc.SQLAlchemyError as error:
            raise TemporaryError(f"The lock in {where} was lost when its connection closed. Push again.") from error

    def try_to_lock() -> bool:
        return bool(connection.scalar(_TRY_LOCK[engine.dialect.name], {"number": int(digest(name)[:15], 16)}))

    with as_our_errors(where):
        connection = engine.connect()
    try:
        if engine.dialect.name != "postgresql":
            connection.detach()  # so that it really closes
        with as_our_errors(where), waiting(f"another push, which holds a lock in {where}"):
            if not poll(try_to_lock, timeout, repeat(_POLL_SECONDS)):
                raise PermanentError(f"Another push holds a lock in {where}. Let it finish, or end it.")
        yield check
    finally:
        with suppress(sql.exc.SQLAlchemyError):
            connection.close()
