"""The files in a folder, and the tables and columns in a database, that nobody has accounted for."""

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from ..model import UNKNOWN, Entry, Fate
from ..storage import Place, is_litter

if TYPE_CHECKING:
    import sqlite3

_NOT_READ = "no push carries them"


def unclaimed(folder: Place, claimed: Collection[str], prefix: str = "") -> Iterator[Entry]:
    """An entry for each file or link below the folder, but for the `claimed` resolved paths and a file manager's own.

    Its name is its path behind `prefix`, and its key its place. No link is followed.
    """
    try:
        listing = folder.listing()
    except OSError as error:
        cause = f"it cannot be listed: {error.strerror or error}"
        yield Entry(UNKNOWN, prefix or str(folder), cause, fate=Fate.NOT_CHECKED)
        return
    for name, child in (listing.files | listing.dead_links | listing.special | listing.folders).items():
        if is_litter(f"{name}/" if name in listing.folders else name) or child.resolved in claimed:
            continue
        if child.is_link():
            yield Entry(UNKNOWN, prefix + name, "it is a link", key=child)
        elif name in listing.folders:
            yield from unclaimed(child, claimed, f"{prefix}{name}/")
        elif name in listing.special:
            yield Entry(UNKNOWN, prefix + name, "it is not a regular file", key=child)
        else:
            yield Entry(UNKNOWN, prefix + name, "no push carries such a file", key=child)


def sql_name(name: str) -> str:
    """A table's or a column's name, quoted for a query."""
    return '"' + name.replace('"', '""') + '"'


def unclaimed_tables(
    connection: "sqlite3.Connection",
    claimed: Mapping[str, Collection[str] | None],
    where: str,
    only: tuple[str, str] | None = None,
) -> Iterator[Entry]:
    """An entry for each table that has rows and each column that has data, but for the `claimed` columns by table.

    None claims a whole table. `only` is a column and a value, to which the rows are then confined. The key of a
    table's entry is a tuple of its name.
    """
    query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*' ORDER BY name"
    for (table,) in connection.execute(query).fetchall():
        claimed_columns = claimed.get(table, ())
        defaults = dict(connection.execute("SELECT name, dflt_value FROM pragma_table_info(?)", [table]))
        if claimed_columns is None or (only and only[0] not in defaults):
            continue
        count_rows = f"SELECT count(*) FROM {sql_name(table)} WHERE " + (f"{sql_name(only[0])} = ?" if only else "1")
        values = [only[1]] if only else []
        if table not in claimed:
            if count := connection.execute(count_rows, values).fetchone()[0]:
                yield Entry(UNKNOWN, f"rows of the table {table} in {where}", _NOT_READ, count, key=(table,))
            continue
        for column, default in defaults.items():
            if column in claimed_columns:
                continue
            count_values = f"{count_rows} AND quote({sql_name(column)}) NOT IN ('NULL', quote(''), ?)"
            if count := connection.execute(count_values, [*values, default or "NULL"]).fetchone()[0]:
                yield Entry(UNKNOWN, f"values of the column {table}.{column} in {where}", _NOT_READ, count)
