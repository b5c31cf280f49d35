"""Tables, histograms and text as MLflow tables: one file a key, with a step column.

Beside each of ours lies a list of its parts, which says what each step's table was. Rows and cells that it does not
list are somebody's, and stay. It is written last, so after a kill such rows may be ours: those are not added again.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from ....errors import PermanentError, brief
from ....model import Asset, Content, Entry, as_bytes, as_json, digest, sha256
from ....model.asset import Kind
from ....toolkit import unused_name
from ..server.rest import overlapped
from . import table_tag
from .base import ADDED, OWN, Fitted, StoredRun, plain_path
from .cells import Row, Table, filled, from_table, to_table

_PARTS = f"{OWN}/table-parts/"


class _Part(NamedTuple):
    step: int | None
    position: int
    time_ms: int | None
    columns: list[Any]
    stored_columns: list[str]
    rows: int
    size: int
    version: str
    images: list[str]


_Piece: TypeAlias = tuple[_Part, list[Row]]


class _Contents(NamedTuple):
    kind: Kind
    name: str
    path: str
    parts: list[_Part]


def _parts_path(path: str) -> str:
    return f"{_PARTS}{digest(path)}.json"


def _images_folder(path: str) -> str:
    return f"table_images/{path.removesuffix('.json')}"


def _contents(run: StoredRun, parts_path: str) -> _Contents | None:
    try:
        document = json.loads(run.read(parts_path))
        parts = [_Part(*(part[name] for name in _Part._fields)) for part in document["parts"]]
        return (
            _Contents(document["kind"], document["name"], document["path"], parts)
            if document["path"] in run.files
            else None
        )
    except (ValueError, TypeError, KeyError):
        return None


def _rows(run: StoredRun, path: str) -> list[Row]:
    try:
        return Table.parse(run.read(path)).named_rows()
    except ValueError as error:
        raise PermanentError(f"The table {path} of run {run.id} is damaged: {brief(error)}.") from error


def _split(rows: list[Row], parts: list[_Part]) -> tuple[list[list[Row]], list[Row]]:
    """Each part's rows, and those of no part."""
    stepped = any(part.step is not None for part in parts)
    by_step = defaultdict[object, list[int]](list)
    for at, row in enumerate(rows):
        step = row.get("step") if stepped else None
        # `log_table` turns the steps into floats once a row has none.
        by_step[step if isinstance(step, int | float) else None].append(at)
    by_part = []
    unlisted = dict(enumerate(rows))
    for part in parts:
        by_part.append([unlisted.pop(at) for at in by_step[part.step][: part.rows]])
        del by_step[part.step][: part.rows]
    return by_part, list(unlisted.values())


def _added_cells(part: _Part, row: Row) -> Row:
    ours = part.stored_columns if part.step is None else ["step", *part.stored_columns]
    return {name: cell for name, cell in row.items() if cell is not None and name not in ours}


def _our_tables(run: StoredRun) -> dict[str, _Contents]:
    tables = overlapped(partial(_contents, run), [path for path in run.files if path.startswith(_PARTS)])
    return {contents.path: contents for contents in tables if contents}


def additions(run: StoredRun) -> Iterator[Entry]:
    """The rows and cells in our tables that belong to no asset."""
    for path, contents in _our_tables(run).items():
        try:
            by_part, unlisted = _split(_rows(run, path), contents.parts)
        except PermanentError as error:
            yield Entry("tables", path, f"it cannot be read: {brief(error)}")
            continue
        if unlisted:
            yield Entry("tables", f"rows of {path}", ADDED, len(unlisted))
        pieces = zip(contents.parts, by_part, strict=True)
        if cells := sum(len(_added_cells(part, row)) for part, rows in pieces for row in rows):
            yield Entry("tables", f"cells of {path}", ADDED, cells)


def _ours(run: StoredRun, contents: _Contents, rows_of: Callable[[str], list[list[Row]]]) -> Iterator[Asset]:
    def fetch(at: int, _: Path) -> bytes:
        part = contents.parts[at]
        rows = [[cells.get(name) for name in part.stored_columns] for cells in rows_of(contents.path)[at]]
        return from_table(contents.kind, Table(part.columns, rows), run.read)

    for at, part in enumerate(contents.parts):
        if all(image in run.files for image in part.images):
            yield Asset(
                kind=contents.kind,
                name=contents.name,
                **{name: getattr(part, name) for name in ("step", "position", "time_ms", "size", "version")},
                paths=(contents.path, _parts_path(contents.path), *part.images),
                fetch=partial(fetch, at),
            )


def _logged(run: StoredRun, path: str) -> list[Asset]:
    """MLflow keeps a table's steps nowhere but in its rows, so this listing has to read them."""
    table = Table.parse(run.read(path))
    steps = table.steps()
    pieces = dict[int | None, Table]({None: table})
    if steps and steps == sorted(steps):
        grouped = groupby(zip(steps, table.rows, strict=True), lambda pair: pair[0])
        pieces = {step: Table(table.columns, [row for _, row in pairs]) for step, pairs in grouped}

    def fetch(text: bytes, _: Path) -> bytes:
        return from_table("tables", Table.parse(text), run.read)

    assets = []
    for step, piece in pieces.items():
        text = piece.dumps()
        images = [image for image in piece.image_paths() if image in run.files]
        sizes = [run.files[image] for image in images]
        fields: dict[str, Any] = {"size": len(text) + sum(sizes), "paths": (path, *images)}
        version = digest([sha256(text), sizes])
        assets.append(Asset(kind="tables", name=path, step=step, version=version, fetch=partial(fetch, text), **fields))
    return assets


def listed(run: StoredRun, unreadable: list[Entry]) -> Iterator[Asset]:
    ours = _our_tables(run)
    rows_of = lru_cache(16)(lambda path: _split(_rows(run, path), ours[path].parts)[0])
    for contents in ours.values():
        yield from _ours(run, contents, rows_of)
    for path in table_tag.logged(run.tags):
        if path in run.files and path not in ours and path.endswith(".json"):
            try:
                yield from _logged(run, path)
            except (ValueError, OSError, PermanentError) as error:
                unreadable.append(Entry("tables", path, f"it cannot be read: {brief(error)}"))


def _path(asset: Asset, table: Table) -> str:
    """A table that has an MLflow path for a name goes back there. Those with and without steps never share a file."""
    name = plain_path(asset.name).replace(",", "_")  # `load_table` refuses a comma
    is_path = asset.kind == "tables" and name == asset.name and name.endswith(".json")
    if (
        is_path
        and not name.startswith((f"{OWN}/", "images/"))
        and (asset.step is not None) == ("step" in table.columns)
    ):
        return name
    may_collide = name != asset.name or name != name.lower()
    suffix = f"-{digest(asset.name)[:6]}" if may_collide else ""
    if asset.step is None:
        position = f"-{asset.position}" if asset.position else ""
        return f"{OWN}/summary/{asset.kind}/{name}{suffix}{position}.json"
    return f"{OWN}/{asset.kind}/{name}{suffix}.json"


def fit(asset: Asset, content: Content) -> Fitted | None:
    text = as_bytes(content)
    try:
        table = to_table(asset.kind, text, "")[0]
        table, images = to_table(asset.kind, text, _images_folder(path := _path(asset, table)))
        shown = from_table(asset.kind, table, images.__getitem__)
    except (ValueError, TypeError, AttributeError):
        return None
    return replace(asset, paths=(path, _parts_path(path), *images)), content if shown == text else shown


def _part(asset: Asset, text: bytes, table: Table, images: list[str]) -> _Piece:
    """A column `step` that has other values than the table's step gets another name."""
    first = {} if asset.step is None else {"step": asset.step}
    names = list[str]()
    reserved = () if table.steps() == [asset.step] * len(table.rows) else first
    for column in table.columns:
        names.append(unused_name(str(column), (*names, *reserved)))
    part = _Part(
        *asset.identity[2:], asset.time_ms, table.columns, names, len(table.rows), len(text), sha256(text), images
    )
    before = {} if "step" in names else first
    return part, [before | dict(zip(names, row, strict=True)) for row in table.rows]


def _put_images(run: StoredRun, images: dict[str, bytes], stored_images: set[str]) -> bool:
    """False if somebody has edited a file that has the name of one. `stored_images` gains those that are in place."""
    new = {}
    for name in images.keys() - stored_images:
        held = run.read(name) if name in run.files else b""
        if held == images[name]:
            stored_images.add(name)
        elif images[name].startswith(held):  # an upload may have been cut short
            new[name] = images[name]
    run.put(dict(new))
    stored_images.update(new)
    return stored_images.issuperset(images)


def _stored_piece(run: StoredRun, path: str, asset: Asset, text: bytes, stored_images: set[str]) -> _Piece:
    """Puts the images of its cells in place."""
    folder = _images_folder(path)
    numbers = count(2)
    table, images = to_table(asset.kind, text, folder)
    while not _put_images(run, images, stored_images):
        table, images = to_table(asset.kind, text, f"{folder}/{next(numbers)}")
    return _part(asset, text, table, list(images))


def _is_plain_copy(run: StoredRun, path: str) -> bool:
    """Whether it is the source's table, as `--files` brought it."""
    if not table_tag.is_copied(run.tags, path):
        return False
    return all(line.sha256 == sha256(run.read(path)) for line in run.index.values() if line.file == path)


def _held(run: StoredRun, path: str, stored_images: set[str], *, stepped: bool) -> tuple[list[_Piece], list[Row]]:
    """The pieces that the file has, and its other rows."""
    if not run.files.get(path):
        return [], []
    if contents := _contents(run, _parts_path(path)) if _parts_path(path) in run.files else None:
        by_part, unlisted = _split(_rows(run, path), contents.parts)
        return list(zip(contents.parts, by_part, strict=True)), unlisted
    if _is_plain_copy(run, path):
        return [], []
    rows = _rows(run, path)
    if stepped and path in table_tag.logged(run.tags):
        logged = _logged(run, path)  # these count as held, and so have to stay assets
        if all(asset.step is not None for asset in logged):
            return [
                _stored_piece(run, path, asset, as_bytes(asset.fetch(Path())), stored_images) for asset in logged
            ], []
    return [], rows


def _renewed(old: _Piece, new: _Piece, unlisted: list[Row]) -> _Piece:
    """Cells that people have added go to the same row of the new piece. Without one, their row joins `unlisted`."""
    if old[0].version == new[0].version and len(old[1]) == len(new[1]):  # only an image was lost
        return old
    rows = list(new[1])
    places = defaultdict[bytes, list[int]](list)
    for at, row in enumerate(rows):
        places[filled(row)].append(at)
    for row in old[1]:
        added = _added_cells(old[0], row)
        if same := places[filled({name: cell for name, cell in row.items() if name not in added})]:
            at = same.pop(0)
            rows[at] = rows[at] | added
        elif added:
            unlisted.append(row)
    return new[0], rows


def _without(rows: list[Row], written: Counter[bytes]) -> list[Row]:
    rest = []
    for row in rows:
        if written[filled(row)] > 0:
            written[filled(row)] -= 1
        else:
            rest.append(row)
    return rest


def _extend(run: StoredRun, path: str, new: Sequence[Fitted]) -> _Contents:
    first = new[0][0]
    stored_images = set[str]()
    held, unlisted = _held(run, path, stored_images, stepped=first.step is not None)
    pieces = {piece[0][:2]: piece for piece in held}
    if any((part.step is None) != (first.step is None) for part, _ in held):  # the source's table has changed its form
        unlisted += [row for part, rows in held for row in rows if _added_cells(part, row)]
        pieces = {}
    gained = Counter[bytes]()
    for asset, content in new:
        piece = _stored_piece(run, path, asset, as_bytes(content), stored_images)
        if old := pieces.get(asset.identity[2:]):
            piece = _renewed(old, piece, unlisted)
            gained.subtract(map(filled, old[1]))
        gained.update(map(filled, piece[1]))
        pieces[asset.identity[2:]] = piece
    ordered = [pieces[at] for at in sorted(pieces)]
    parts = [part for part, _ in ordered]
    rows = [row for _, rows in ordered for row in rows]
    rows += _without(unlisted, gained)
    columns = [*(rows[0] if rows else ()), *(column for part in parts for column in part.stored_columns)]
    if first.step is not None and "step" not in columns:
        columns.insert(0, "step")
    run.put({path: Table.of(columns, rows).dumps()})
    return _Contents(first.kind, first.name, path, parts)


def add(run: StoredRun, tables: Sequence[Fitted]) -> None:
    by_path = defaultdict(list)
    for asset, content in tables:
        by_path[asset.paths[0]].append((asset, content))
    table_tag.add(run, by_path)
    for path, new in by_path.items():
        contents = _extend(run, path, new)
        parts = [part._asdict() for part in contents.parts]
        run.put({_parts_path(path): as_json(contents._asdict() | {"parts": parts})})
