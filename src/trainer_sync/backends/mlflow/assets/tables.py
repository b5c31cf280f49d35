"""Tables, histograms and text as MLflow tables: one file a key, with a step column.

Beside each of ours lies a list of its parts, which says what each step's table was. It is written last, and rows that
it does not list are dropped at the next write, so a kill doubles none.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from ....errors import PermanentError, brief
from ....model import Asset, Content, Entry, as_bytes, as_json, digest, sha256
from ....model.asset import Kind
from ....toolkit import unused_name
from ..rest import overlapped
from . import table_tag
from .base import OWN, Fitted, StoredRun, plain_path
from .cells import Table, from_table, to_table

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
        found = json.loads(run.read(parts_path))
        parts = [_Part(*(part[name] for name in _Part._fields)) for part in found["parts"]]
        return _Contents(found["kind"], found["name"], found["path"], parts) if found["path"] in run.files else None
    except (ValueError, TypeError, KeyError):
        return None


def _rows_by_part(run: StoredRun, contents: _Contents) -> list[list[dict[str, Any]]]:
    try:
        table = Table.parse(run.read(contents.path))
    except ValueError as error:
        raise PermanentError(f"The table {contents.path} of run {run.id} is damaged: {brief(error)}.") from error
    by_step, stepped = defaultdict(list), any(part.step is not None for part in contents.parts)
    for row in table.rows:
        cells = dict(zip(map(str, table.columns), row, strict=True))
        by_step[repr(cells.get("step") if stepped else None)].append(cells)
    found = []
    for part in contents.parts:
        rows = by_step[repr(part.step)]
        found.append(rows[: part.rows])
        del rows[: part.rows]
    return found


def _ours(run: StoredRun, contents: _Contents, rows_of: Callable[[str], list[list[dict[str, Any]]]]) -> Iterator[Asset]:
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
    steps, pieces = table.steps(), dict[int | None, Table]({None: table})
    if steps and steps == sorted(steps):
        grouped = groupby(zip(steps, table.rows, strict=True), lambda pair: pair[0])
        pieces = {step: Table(table.columns, [row for _, row in pairs]) for step, pairs in grouped}

    def fetch(text: bytes, _: Path) -> bytes:
        return from_table("tables", Table.parse(text), run.read)

    assets = []
    for step, piece in pieces.items():
        text, images = piece.dumps(), [image for image in piece.image_paths() if image in run.files]
        sizes = [run.files[image] for image in images]
        fields: dict[str, Any] = {"size": len(text) + sum(sizes), "paths": (path, *images)}
        version = digest([sha256(text), sizes])
        assets.append(Asset(kind="tables", name=path, step=step, version=version, fetch=partial(fetch, text), **fields))
    return assets


def listed(run: StoredRun, unreadable: list[Entry]) -> Iterator[Asset]:
    found = overlapped(partial(_contents, run), [path for path in run.files if path.startswith(_PARTS)])
    ours = {contents.path: contents for contents in found if contents}
    rows_of = lru_cache(16)(lambda path: _rows_by_part(run, ours[path]))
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
    suffix = f"-{digest(asset.name)[:6]}" * (name != asset.name or name != name.lower())
    if asset.step is None:
        return f"{OWN}/summary/{asset.kind}/{name}{suffix}{f'-{asset.position}' * bool(asset.position)}.json"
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


def _part(asset: Asset, text: bytes, table: Table, images: list[str]) -> tuple[_Part, list[dict[str, Any]]]:
    """A column `step` that has other values than the table's step gets another name."""
    first = {} if asset.step is None else {"step": asset.step}
    names, reserved = list[str](), () if table.steps() == [asset.step] * len(table.rows) else first
    for column in table.columns:
        names.append(unused_name(str(column), (*names, *reserved)))
    part = _Part(
        *asset.identity[2:], asset.time_ms, table.columns, names, len(table.rows), len(text), sha256(text), images
    )
    before = {} if "step" in names else first
    return part, [before | dict(zip(names, row, strict=True)) for row in table.rows]


def _extend(run: StoredRun, path: str, additions: Sequence[Fitted]) -> _Contents:
    held = _contents(run, _parts_path(path)) if _parts_path(path) in run.files else None
    pieces = {}
    if held and additions[0][0].step is not None:
        pieces = {part[:2]: (part, rows) for part, rows in zip(held.parts, _rows_by_part(run, held), strict=True)}
    elif additions[0][0].step is not None and path in run.files and path in table_tag.logged(run.tags):
        with suppress(ValueError):  # rows without a list of parts count as held, and so have to stay
            additions = [*((it, it.fetch(Path())) for it in _logged(run, path) if it.step is not None), *additions]
    for asset, content in additions:
        table, images = to_table(asset.kind, text := as_bytes(content), _images_folder(path))
        run.put({name: image for name, image in images.items() if run.files.get(name) != len(image)})
        pieces[asset.identity[2:]] = _part(asset, text, table, list(images))
    ordered = [pieces[at] for at in sorted(pieces)]
    parts, rows = [part for part, _ in ordered], [row for _, rows in ordered for row in rows]
    columns = list(dict.fromkeys([*(rows[0] if rows else ()), *(it for part in parts for it in part.stored_columns)]))
    if parts[0].step is not None and "step" not in columns:
        columns.insert(0, "step")
    run.put({path: Table(columns, [[cells.get(name) for name in columns] for cells in rows]).dumps()})
    return _Contents(additions[0][0].kind, additions[0][0].name, path, parts)


def add(run: StoredRun, tables: Sequence[Fitted]) -> None:
    by_path = defaultdict(list)
    for asset, content in tables:
        by_path[asset.paths[0]].append((asset, content))
    table_tag.add(run, by_path)
    for path, additions in by_path.items():
        contents = _extend(run, path, additions)
        parts = [part._asdict() for part in contents.parts]
        run.put({_parts_path(path): as_json(contents._asdict() | {"parts": parts})})
