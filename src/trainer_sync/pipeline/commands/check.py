"""`check`: an archive's runs against the hashes that were stored with them. It needs no source."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...errors import PermanentError, unless_temporary
from ...model import KINDS, OWN_FILES, Asset, Entity, Entry, Fate, Index, KeyOptions, Manifest
from ...model.asset import index_digests
from ...model.written import Written
from ..assemble import SourceRun
from ..read.contents import fetch, file_at, read_index
from ..report import Result
from ..report.entities import EntityResult
from ..report.entries import absent
from .contents import run_contents
from .load import Context

_CHANGED = "they have changed since they were written"


def _points(run: SourceRun, stored: Manifest) -> Iterator[Entry]:
    """Reading has checked each part's hash. The first releases stored only one of all that the source had."""
    has_all_of_the_source = stored.options == KeyOptions(keys=stored.options.keys) and not stored.retimed
    if stored.writing:
        yield Entry("runs", run.whole.name, "the push that wrote it was interrupted")
    elif stored.version < 3 and has_all_of_the_source and stored.history not in (None, run.manifest.history):
        yield Entry("points", run.whole.name, _CHANGED, run.whole.history.points)
    else:
        yield Entry("points", "", count=run.whole.history.points, fate=Fate.COPIED)


def _labels(run: SourceRun, stored: Manifest) -> Iterator[Entry]:
    """Reading has left out, as losses, those of a field that fails its hash."""
    for kind, values, hashes in (
        ("params", run.whole.params, stored.written_params),
        ("tags", run.whole.tags, stored.written_labels),
    ):
        written = Written(hashes)
        for name in filter(written.knows, values):
            if written.has(name, values[name]):
                yield Entry(kind, name, fate=Fate.COPIED)
            else:
                yield Entry(kind, name, _CHANGED)


def _contents(run: SourceRun, context: Context) -> Iterator[Entry]:
    contents = run_contents(run, context, frozenset(KINDS))
    source = context.sources[run.task.source]
    item = run.task.item
    yield from contents.not_carried
    for line in _index(run, context).values():
        if line.file in OWN_FILES:  # reading has taken them into the run
            contents.assets.append(replace(file_at(source, item, line.file, masks=False), sha256=line.sha256))
    yield from map(_by_its_hash, contents.assets)


def _by_its_hash(asset: Asset) -> Entry:
    if asset.sha256 is None:
        return asset.entry("no hash of them was stored", Fate.NOT_CHECKED)
    try:
        with tempfile.TemporaryDirectory() as folder:
            is_whole = fetch(asset, Path(folder)).is_as_written
    except Exception as error:
        return asset.entry(str(unless_temporary(error, str(asset))))
    return asset.entry(fate=Fate.COPIED) if is_whole else asset.entry(_CHANGED)


def _index(run: SourceRun, context: Context) -> Index:
    source = context.sources[run.task.source]
    item = run.task.item
    return read_index(partial(source.download, item), source.files(item, []))


def check(run: SourceRun, context: Context, result: Result) -> None:
    stored = run.whole.manifest
    if stored is None:
        raise PermanentError(f"{run.task.item.label} has no manifest, and so no hashes.")
    entries = [*_points(run, stored), *_labels(run, stored), *_contents(run, context)]
    result.notes = absent(entries) + [note for note in result.notes if note.entry and note.entry.fate is Fate.LOST]
    of_the_listing = [note.entry for note in run.task.notes]
    result.entries = [
        *entries,
        *(entry for entry in run.losses if entry.fate is not Fate.NOT_CHOSEN and entry not in of_the_listing),
    ]
    result.outcome = "identical" if all(entry.is_copied for entry in result.entries) else "different"
    result.run_id = run.task.item.id
    result.project = run.whole.project
    result.points = run.whole.history.points
    result.digests = stored.digests | index_digests(_index(run, context))


def check_entity(entity: Entity, result: EntityResult) -> None:
    """Reading it has compared its description with that file's own hash."""
    if entity.problem:
        entries = [Entry(entity.kind, entity.name, entity.problem)]
    else:
        files = (replace(entry, name=f"{entity.name}: {entry.name}") for entry in map(_by_its_hash, entity.files()))
        entries = [Entry(entity.kind, entity.name, fate=Fate.COPIED), *entity.others, *files]
    result.add(entries)
    result.outcomes["identical" if all(entry.is_copied for entry in entries) else "different"] += 1
