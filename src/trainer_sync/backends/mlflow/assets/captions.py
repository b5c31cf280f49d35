"""MLflow has no captions, so those of a run's images and clips make one table."""

import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from ....model import Asset, Entry, Identity
from ..tags import manifest_in
from . import table_tag
from .base import EDITED_IN_COPY, OWN_FOLDER, StoredRun
from .cells import Row, Table, row_key

_COLUMNS = ("step", "kind", "key", "caption")
_PATH = f"{OWN_FOLDER}/captions.json"


def needed(asset: Asset) -> tuple[str, ...]:
    """The table's path, if this asset has a caption to go there."""
    return (_PATH,) if asset.details.get("caption") else ()


def paths(run: StoredRun) -> tuple[str, ...]:
    """The table's path, if the run has one."""
    return (_PATH,) if _PATH in run.files else ()


def _row(shown: Identity, caption: object) -> Row:
    kind, name, step, position = shown
    return {"step": step, "kind": kind, "key": f"{name}/{position}" if position else name, "caption": str(caption)}


def _subject(row: Row) -> bytes:
    """Which asset the row is the caption of."""
    return row_key({name: row.get(name) for name in ("step", "kind", "key")})


def _written(run: StoredRun) -> dict[bytes, bytes]:
    """The rows that pushes have written, each with its subject."""
    lines = [line for line in run.index.values() if line.details.get("caption")]
    rows = [_row(line.shown, line.details["caption"]) for line in lines if line.shown]
    return {row_key(row): _subject(row) for row in rows}


def additions(run: StoredRun) -> Iterator[Entry]:
    """The rows that are not as a push wrote them."""
    manifest = manifest_in(run.tags)
    if not manifest or _PATH not in run.files:
        return
    try:
        rows = Table.parse(run.read(_PATH)).named_rows()
    except ValueError:
        yield Entry("tables", _PATH, "somebody has changed it in the copy")
        return
    written = _written(run)
    added = [row for row in rows if row_key(row) not in written]
    if manifest.writing:  # a kill leaves captions that the index does not have yet
        indexed = set(written.values())
        added = [row for row in added if _subject(row) in indexed or row.keys() != set(_COLUMNS)]
    if added:
        yield Entry("tables", f"rows of {_PATH}", EDITED_IN_COPY, len(added))


def _merged(run: StoredRun, held: list[Row], new: list[Row]) -> list[Row]:
    """A new caption replaces only one of ours that nobody has edited."""
    present = set(map(row_key, held))
    new = [row for row in new if row_key(row) not in present]
    subjects = set(map(_subject, new))
    if subjects.isdisjoint(map(_subject, held)):
        return held + new
    written = _written(run)
    kept = [row for row in held if written.get(row_key(row)) not in subjects]
    edited = set(map(_subject, kept)).intersection(written.values())
    return kept + [row for row in new if _subject(row) not in edited]


def add(run: StoredRun, assets: Iterable[Asset]) -> None:
    rows = [_row(asset.identity, asset.details["caption"]) for asset in assets if _PATH in asset.paths]
    if not rows:
        return
    if _PATH in run.artifacts.sizes(OWN_FOLDER, deep=False):  # listing all images for each batch of them would be slow
        with tempfile.TemporaryDirectory() as folder:
            text = run.artifacts.download(_PATH, Path(folder)).read_bytes()
        try:
            held = Table.parse(text).named_rows() if text else []
        except ValueError:
            message = f"{_PATH} is no longer a table, so new captions are only in the run's index"
            run.store.caveats[message] = "warning"
            return
        rows = _merged(run, held, rows)
    run.put({_PATH: Table.of(_COLUMNS, rows).dumps()})
    table_tag.add(run, [_PATH])
