"""A database's tables as it has them, so that any schema's columns and types are read and written alike."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sql

from ...environment import workspace
from ...failures import as_our_errors
from ..forms import COST, TOKEN_USAGE, Row

TRACE_NAME = "mlflow.traceName"
SESSION = "mlflow.trace.session"
COSTS = ("input_cost", "output_cost", "total_cost")
TOKENS = (
    *("input_tokens", "output_tokens", "total_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
    "cache_creation_input_tokens_above_1hr",
)
PROMOTED = {TOKEN_USAGE: TOKENS, COST: COSTS}
"""The metadata that newer schemas keep in columns of `trace_info`."""
WRAPPED = "mlflow_wrapped"
"""The key under which a record's outputs are stored."""
_IDS_A_QUERY = 500
_JSON_COLUMNS = ("inputs", "outputs", "expectations", "tags", "source")


def _as_mlflow_declares(inspector: Any, table: sql.Table, column: Any) -> None:
    """MariaDB calls a JSON column a text, and its floats would be read as decimals of ten digits."""
    if table.name == "evaluation_dataset_records" and column["name"] in _JSON_COLUMNS:
        column["type"] = sql.JSON()
    elif isinstance(column["type"], sql.Float):
        column["type"] = sql.Double()


class Tables:
    def __init__(self, engine: sql.Engine, where: str, *, filters_workspace: bool) -> None:
        self._engine = engine
        self._where = where
        self._filters_workspace = filters_workspace
        self._metadata = sql.MetaData()
        sql.event.listen(self._metadata, "column_reflect", _as_mlflow_declares)
        with self.reading() as connection:
            self.names = set(sql.inspect(connection).get_table_names())

    @contextmanager
    def reading(self) -> Iterator[sql.Connection]:
        with as_our_errors(self._where), self._engine.connect() as connection:
            yield connection

    def get(self, connection: sql.Connection, name: str) -> sql.Table:
        if name not in self._metadata.tables:
            sql.Table(name, self._metadata, autoload_with=connection, resolve_fks=False)
        return self._metadata.tables[name]

    def _where_all(self, table: sql.Table, values: Mapping[str, Any]) -> list[Any]:
        conditions = [table.c[name] == value for name, value in values.items()]
        if self._filters_workspace and "workspace" in table.c:
            conditions.append(table.c.workspace == workspace())
        return conditions

    def rows(self, connection: sql.Connection, table_name: str, /, **values: Any) -> list[Row]:
        return list(self.each_row(connection, table_name, **values))

    def each_row(self, connection: sql.Connection, table_name: str, /, **values: Any) -> Iterator[Row]:
        if table_name in self.names:
            table = self.get(connection, table_name)
            yield from map(dict, connection.execute(table.select().where(*self._where_all(table, values))).mappings())

    def rows_by(self, connection: sql.Connection, name: str, column: str, ids: Collection[Any]) -> dict[Any, list[Row]]:
        """For each of the ids, the rows that have it in the column."""
        grouped = defaultdict[Any, list[Row]](list)
        if name in self.names:
            table = self.get(connection, name)
            wanted = list(ids)
            for start in range(0, len(wanted), _IDS_A_QUERY):
                query = table.select().where(table.c[column].in_(wanted[start : start + _IDS_A_QUERY]))
                for row in connection.execute(query).mappings():
                    grouped[row[column]].append(dict(row))
        return grouped

    def insert(self, connection: sql.Connection, name: str, rows: Iterable[Row]) -> None:
        """The rows have the same keys. A table or a column that this schema lacks is passed over."""
        if name in self.names and (rows := list(rows)):
            table = self.get(connection, name)
            columns = [column for column in rows[0] if column in table.c]
            space = {"workspace": workspace()} if "workspace" in table.c else {}
            connection.execute(table.insert(), [{column: row[column] for column in columns} | space for row in rows])

    def update(self, connection: sql.Connection, name: str, which: Row, changes: Row) -> None:
        table = self.get(connection, name)
        if storable := {column: value for column, value in changes.items() if column in table.c}:
            connection.execute(table.update().where(*self._where_all(table, which)).values(storable))

    def delete(self, connection: sql.Connection, name: str, which: Row) -> None:
        if name in self.names:
            table = self.get(connection, name)
            connection.execute(table.delete().where(*self._where_all(table, which)))

    def replace(self, connection: sql.Connection, name: str, which: Row, rest: Row) -> None:
        """Replaces a row that no other refers to. Each dialect spells an upsert its own way."""
        self.delete(connection, name, which)
        self.insert(connection, name, [{**which, **rest}])
