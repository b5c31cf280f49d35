"""Between the content of a table, a histogram or a text, and the rows of an MLflow table. No I/O."""

import base64
import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from ....model import as_json, sha256
from ....model.asset import Kind
from .base import format_of

Row: TypeAlias = dict[str, Any]
_BUCKET_COLUMNS = ["left", "right", "count"]


class Table(NamedTuple):
    columns: list[Any]
    rows: list[list[Any]]

    @classmethod
    def parse(cls, text: bytes, constant: Callable[[str], Any] | None = None) -> "Table":
        """Raises `ValueError` for what is no table."""
        try:
            document = json.loads(text, parse_constant=constant)
            table = cls(document["columns"], document["data"])
        except (KeyError, TypeError, RecursionError) as error:
            raise ValueError("it has no columns and data") from error
        are_lists = isinstance(table.columns, list) and isinstance(table.rows, list)
        if not (are_lists and all(isinstance(row, list) and len(row) == len(table.columns) for row in table.rows)):
            raise ValueError("its rows do not fit its columns")
        return table

    @classmethod
    def of(cls, columns: Iterable[str], rows: list[Row]) -> "Table":
        """A table with these columns first, and then any other that a row has."""
        names = list(dict.fromkeys([*columns, *(name for row in rows for name in row)]))
        return cls(names, [[row.get(name) for name in names] for row in rows])

    def named_rows(self) -> list[Row]:
        return [dict(zip(map(str, self.columns), row, strict=True)) for row in self.rows]

    def dumps(self) -> bytes:
        return as_json({"columns": self.columns, "data": self.rows})

    def steps(self) -> list[int] | None:
        """Each row's step, if a column has them."""
        if "step" not in self.columns:
            return None
        at = self.columns.index("step")
        return [row[at] for row in self.rows] if all(type(row[at]) is int for row in self.rows) else None

    def image_paths(self) -> list[str]:
        cells = (cell for row in self.rows for cell in row if _is_image(cell))
        paths = (cell.get(name) for cell in cells for name in ("filepath", "compressed_filepath"))
        return list(dict.fromkeys(path for path in paths if isinstance(path, str)))


def row_key(row: Row) -> bytes:
    """What rows are compared by. Empty cells do not count, since another row's new column brings them."""
    return as_json({name: cell for name, cell in row.items() if cell is not None})


def _is_image(cell: Any) -> bool:
    return isinstance(cell, dict) and cell.get("type") == "image" and isinstance(cell.get("filepath"), str)


def to_table(kind: Kind, content: bytes, folder: str) -> tuple[Table, dict[str, bytes]]:
    """The content as a table, and the images of its cells by their paths in `folder`.

    Raises `ValueError` if there is no such table.
    """
    if kind == "text":
        return Table(["text"], [[content.decode()]]), {}
    # The page cannot parse a bare NaN, so it becomes text.
    if kind == "histograms":
        buckets = json.loads(content, parse_constant=str).get("buckets")
        return Table.parse(as_json({"columns": _BUCKET_COLUMNS, "data": buckets})), {}
    table = Table.parse(content, str)
    images = {}
    if table.image_paths():
        raise ValueError("a cell would be taken for one of the run's files")

    def as_file(cell: Any) -> Any:
        if not (isinstance(cell, dict) and cell.get("_type") == "image" and isinstance(cell.get("base64"), str)):
            return cell
        image = base64.b64decode(cell["base64"])
        path = f"{folder}/{sha256(image)[:20]}.{format_of(cell.get('format'), 'png')}"
        images[path] = image
        return {"type": "image", "filepath": path, "compressed_filepath": path}

    return Table(table.columns, [list(map(as_file, row)) for row in table.rows]), images


def from_table(kind: Kind, table: Table, read: Callable[[str], bytes]) -> bytes:
    """The inverse of `to_table`. `read` gives the bytes of an image by its path."""
    if kind == "text":
        return "".join(str(row[0]) for row in table.rows).encode()
    if kind == "histograms":
        return as_json({"buckets": [list(map(float, row)) for row in table.rows]})

    def inlined(cell: Any) -> Any:
        if not _is_image(cell):
            return cell
        form = format_of(cell["filepath"].rpartition(".")[2], "png")
        return {"_type": "image", "format": form, "base64": base64.b64encode(read(cell["filepath"])).decode()}

    return Table(table.columns, [list(map(inlined, row)) for row in table.rows]).dumps()
