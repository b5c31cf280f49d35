"""Tables, histograms and text as MLflow tables: one file a key, with a step column.

A *part* is one asset in such a file, such as one step's table. For each file of ours a *parts list* says which rows
and columns each part has. Rows and cells that it does not list are somebody's, and stay. The list is written last, so
after a kill such rows may be ours: those are not added again.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count, groupby
from pathlib import Path
from typing import Any, NamedTuple

from ....errors import PermanentError, brief
from ....model import Asset, Content, Entry, as_bytes, as_json, digest, sha256
from ....model.asset import Kind
from ....toolkit import unused_name
from ..server.rest import overlapped
from . import table_tag
from .base import EDITED_IN_COPY, OWN_FOLDER, Fitted, StoredRun, safe_path
from .cells import Row, Table, from_table, row_key, to_table

_PARTS = f"{OWN_FOLDER}/table-parts/"


class _Part(NamedTuple):
    """An entry of a parts list. The names of the fields are stored."""

    step: int | None
    position: int
    time_ms: int | None
    columns: list[Any]
    """As the asset has them."""
    stored_columns: list[str]
    """Their names in the file, which are distinct and leave `step` free."""
    rows: int
    size: int
    version: str
    images: list[str]


class _PartRows(NamedTuple):
    part: _Part
    rows: list[Row]


class _PartsList(NamedTuple):
    kind: Kind
    name: str
    path: str
    parts: list[_Part]


def _parts_path(path: str) -> str:
    return f"{_PARTS}{digest(path)}.json"


def _images_folder(path: str) -> str:
    return f"table_images/{path.removesuffix('.json')}"


def _parts_list(run: StoredRun, parts_path: str) -> _PartsList | None:
    """None if the list is damaged, or its table is gone."""
    try:
        document = json.loads(run.read(parts_path))
        parts = [_Part(*(part[name] for name in _Part._fields)) for part in document["parts"]]
        if document["path"] not in run.files:
            return None
        return _PartsList(document["kind"], document["name"], document["path"], parts)
    except (ValueError, TypeError, KeyError):
        return None


def _rows(run: StoredRun, path: str) -> list[Row]:
    try:
        return Table.parse(run.read(path)).named_rows()
    except ValueError as error:
        raise PermanentError(f"The table {path} of run {run.id} is damaged: {brief(error)}.") from error


def _split(rows: list[Row], parts: list[_Part]) -> tuple[list[_PartRows], list[Row]]:
    """Each part with its rows, and the rows of no part."""
    stepped = any(part.step is not None for part in parts)
    by_step = defaultdict[object, list[int]](list)
    for at, row in enumerate(rows):
        step = row.get("step") if stepped else None
        # `log_table` turns the steps into floats once a row has none.
        by_step[step if isinstance(step, int | float) else None].append(at)
    by_part = []
    unlisted = dict(enumerate(rows))
    for part in parts:
        by_part.append(_PartRows(part, [unlisted.pop(at) for at in by_step[part.step][: part.rows]]))
        del by_step[part.step][: part.rows]
    return by_part, list(unlisted.values())


def _added_cells(part: _Part, row: Row) -> Row:
    ours = part.stored_columns if part.step is None else ["step", *part.stored_columns]
    return {name: cell for name, cell in row.items() if cell is not None and name not in ours}


def _our_tables(run: StoredRun) -> dict[str, _PartsList]:
    tables = overlapped(partial(_parts_list, run), [path for path in run.files if path.startswith(_PARTS)])
    return {parts_list.path: parts_list for parts_list in tables if parts_list}


def additions(run: StoredRun) -> Iterator[Entry]:
    """The rows and cells in our tables that belong to no asset."""
    for path, parts_list in _our_tables(run).items():
        try:
            by_part, unlisted = _split(_rows(run, path), parts_list.parts)
        except PermanentError as error:
            yield Entry("tables", path, f"it cannot be read: {brief(error)}")
            continue
        if unlisted:
            yield Entry("tables", f"rows of {path}", EDITED_IN_COPY, len(unlisted))
        if cells := sum(len(_added_cells(part, row)) for part, rows in by_part for row in rows):
            yield Entry("tables", f"cells of {path}", EDITED_IN_COPY, cells)


def _our_assets(run: StoredRun, parts_list: _PartsList, parts_of: Callable[[str], list[_PartRows]]) -> Iterator[Asset]:
    def fetch(at: int, _: Path) -> bytes:
        part, named_rows = parts_of(parts_list.path)[at]
        rows = [[row.get(name) for name in part.stored_columns] for row in named_rows]
        return from_table(parts_list.kind, Table(part.columns, rows), run.read)

    for at, part in enumerate(parts_list.parts):
        if all(image in run.files for image in part.images):
            yield Asset(
                kind=parts_list.kind,
                name=parts_list.name,
                step=part.step,
                position=part.position,
                time_ms=part.time_ms,
                size=part.size,
                version=part.version,
                paths=(parts_list.path, _parts_path(parts_list.path), *part.images),
                fetch=partial(fetch, at),
            )


def _logged_assets(run: StoredRun, path: str) -> list[Asset]:
    """A table that a job has logged, as an asset for each step. Only its rows have the steps, so they are read."""
    table = Table.parse(run.read(path))
    steps = table.steps()
    by_step: dict[int | None, Table] = {None: table}
    if steps and steps == sorted(steps):
        grouped = groupby(zip(steps, table.rows, strict=True), lambda pair: pair[0])
        by_step = {step: Table(table.columns, [row for _, row in pairs]) for step, pairs in grouped}

    def fetch(text: bytes, _: Path) -> bytes:
        return from_table("tables", Table.parse(text), run.read)

    assets = []
    for step, rows_of_step in by_step.items():
        text = rows_of_step.dumps()
        images = [image for image in rows_of_step.image_paths() if image in run.files]
        sizes = [run.files[image] for image in images]
        asset = Asset(
            kind="tables",
            name=path,
            step=step,
            size=len(text) + sum(sizes),
            version=digest([sha256(text), sizes]),
            paths=(path, *images),
            fetch=partial(fetch, text),
        )
        assets.append(asset)
    return assets


def listed(run: StoredRun, unreadable: list[Entry]) -> Iterator[Asset]:
    ours = _our_tables(run)

    @lru_cache(16)  # the assets of a file are fetched one by one
    def parts_of(path: str) -> list[_PartRows]:
        by_part, _ = _split(_rows(run, path), ours[path].parts)
        return by_part

    for parts_list in ours.values():
        yield from _our_assets(run, parts_list, parts_of)
    for path in table_tag.logged(run.tags):
        if path in run.files and path not in ours and path.endswith(".json"):
            try:
                yield from _logged_assets(run, path)
            except (ValueError, OSError, PermanentError) as error:
                unreadable.append(Entry("tables", path, f"it cannot be read: {brief(error)}"))


def _path(asset: Asset, table: Table) -> str:
    """A table that has an MLflow path for a name goes back there. Those with and without steps never share a file."""
    name = safe_path(asset.name).replace(",", "_")  # `load_table` refuses a comma
    is_path = asset.kind == "tables" and name == asset.name and name.endswith(".json")
    is_reserved = name.startswith((f"{OWN_FOLDER}/", "images/"))
    shows_its_step = (asset.step is not None) == ("step" in table.columns)
    if is_path and shows_its_step and not is_reserved:
        return name
    may_collide = name != asset.name or name != name.lower()
    suffix = f"-{digest(asset.name)[:6]}" if may_collide else ""
    if asset.step is None:
        position = f"-{asset.position}" if asset.position else ""
        return f"{OWN_FOLDER}/summary/{asset.kind}/{name}{suffix}{position}.json"
    return f"{OWN_FOLDER}/{asset.kind}/{name}{suffix}.json"


def fit(asset: Asset, content: Content) -> Fitted | None:
    text = as_bytes(content)
    try:
        # The path depends on the columns, and the cells' images on the path.
        table, _ = to_table(asset.kind, text, "")
        path = _path(asset, table)
        table, images = to_table(asset.kind, text, _images_folder(path))
        shown = from_table(asset.kind, table, images.__getitem__)
    except (ValueError, TypeError, AttributeError):
        return None
    return replace(asset, paths=(path, _parts_path(path), *images)), content if shown == text else shown


def _part_rows(asset: Asset, text: bytes, table: Table, images: list[str]) -> _PartRows:
    """A column `step` that has other values than the table's step gets another name."""
    step_cell = {} if asset.step is None else {"step": asset.step}
    has_its_step = table.steps() == [asset.step] * len(table.rows)
    reserved = () if has_its_step else tuple(step_cell)
    names = list[str]()
    for column in table.columns:
        names.append(unused_name(str(column), (*names, *reserved)))
    part = _Part(
        step=asset.step,
        position=asset.position,
        time_ms=asset.time_ms,
        columns=table.columns,
        stored_columns=names,
        rows=len(table.rows),
        size=len(text),
        version=sha256(text),
        images=images,
    )
    added_cells = {} if "step" in names else step_cell
    return _PartRows(part, [added_cells | dict(zip(names, row, strict=True)) for row in table.rows])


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


def _stored_part(run: StoredRun, path: str, asset: Asset, text: bytes, stored_images: set[str]) -> _PartRows:
    """Stores the images of the asset's cells, in another folder if their names are taken, and returns its rows."""
    folder = _images_folder(path)
    numbers = count(2)
    table, images = to_table(asset.kind, text, folder)
    while not _put_images(run, images, stored_images):
        table, images = to_table(asset.kind, text, f"{folder}/{next(numbers)}")
    return _part_rows(asset, text, table, list(images))


def _is_plain_copy(run: StoredRun, path: str) -> bool:
    """Whether it is the source's table, as `--files` brought it."""
    if not table_tag.is_copied(run.tags, path):
        return False
    return all(line.sha256 == sha256(run.read(path)) for line in run.index.values() if line.file == path)


def _held_parts(
    run: StoredRun, path: str, stored_images: set[str], *, stepped: bool
) -> tuple[list[_PartRows], list[Row]]:
    """The parts that the file has, and its other rows."""
    if not run.files.get(path):
        return [], []
    parts_path = _parts_path(path)
    if parts_path in run.files and (parts_list := _parts_list(run, parts_path)):
        return _split(_rows(run, path), parts_list.parts)
    if _is_plain_copy(run, path):
        return [], []
    rows = _rows(run, path)
    if stepped and path in table_tag.logged(run.tags):
        logged = _logged_assets(run, path)  # these count as held, and so have to stay assets
        if all(asset.step is not None for asset in logged):
            parts = [_stored_part(run, path, asset, as_bytes(asset.fetch(Path())), stored_images) for asset in logged]
            return parts, []
    return [], rows


def _renewed(old: _PartRows, new: _PartRows, unlisted: list[Row]) -> _PartRows:
    """Cells that people have added go to the same row of the new part. Without one, their row joins `unlisted`."""
    if old.part.version == new.part.version and len(old.rows) == len(new.rows):  # only an image was lost
        return old
    rows = list(new.rows)
    places = defaultdict[bytes, list[int]](list)
    for at, row in enumerate(rows):
        places[row_key(row)].append(at)
    for row in old.rows:
        added = _added_cells(old.part, row)
        if same := places[row_key({name: cell for name, cell in row.items() if name not in added})]:
            at = same.pop(0)
            rows[at] = rows[at] | added
        elif added:
            unlisted.append(row)
    return _PartRows(new.part, rows)


def _without(rows: list[Row], written: Counter[bytes]) -> list[Row]:
    """The rows, less so many of each as `written` counts. It uses `written` up."""
    rest = []
    for row in rows:
        if written[row_key(row)] > 0:
            written[row_key(row)] -= 1
        else:
            rest.append(row)
    return rest


def _extend(run: StoredRun, path: str, new: Sequence[Fitted]) -> _PartsList:
    """Writes the file again, with these assets added or renewed. Returns its new parts list."""
    first, _ = new[0]
    stored_images = set[str]()
    held, unlisted = _held_parts(run, path, stored_images, stepped=first.step is not None)
    by_place = {(old.part.step, old.part.position): old for old in held}
    if any((part.step is None) != (first.step is None) for part, _ in held):  # the source's table has changed its form
        unlisted += [row for part, rows in held for row in rows if _added_cells(part, row)]
        by_place = {}
    gained = Counter[bytes]()
    for asset, content in new:
        place = (asset.step, asset.position)
        stored = _stored_part(run, path, asset, as_bytes(content), stored_images)
        if old := by_place.get(place):
            stored = _renewed(old, stored, unlisted)
            gained.subtract(map(row_key, old.rows))
        gained.update(map(row_key, stored.rows))
        by_place[place] = stored
    ordered = [by_place[place] for place in sorted(by_place)]
    parts = [part for part, _ in ordered]
    rows = [row for _, rows in ordered for row in rows]
    rows += _without(unlisted, gained)
    columns = [*(rows[0] if rows else ()), *(column for part in parts for column in part.stored_columns)]
    if first.step is not None and "step" not in columns:
        columns.insert(0, "step")
    run.put({path: Table.of(columns, rows).dumps()})
    return _PartsList(first.kind, first.name, path, parts)


def add(run: StoredRun, tables: Sequence[Fitted]) -> None:
    by_path = defaultdict(list)
    for asset, content in tables:
        by_path[asset.paths[0]].append((asset, content))
    table_tag.add(run, by_path)
    for path, new in by_path.items():
        parts_list = _extend(run, path, new)
        parts = [part._asdict() for part in parts_list.parts]
        run.put({_parts_path(path): as_json(parts_list._asdict() | {"parts": parts})})
