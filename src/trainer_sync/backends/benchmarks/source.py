"""The `benchmarks:` source. An item is one file, and the engine decides which run its scores go to."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from ...contract import HasScores, Item, ListsStore, Scope, Scores, Source
from ...model import Entry, Evaluation, Note, Run, digest
from ...model.evaluation import Model
from ...registry import is_store
from ...storage import Place, existing, place
from ...storage.versions import version_of
from ...toolkit.leftovers import unclaimed
from ..log.files import sizes_of, times_of
from . import harnesses, models, table
from .detect import DATE, TABLES, BenchmarkDetector
from .harnesses import Results

_TIME_ZONE_S = 900
"""Every zone is a multiple of this away from UTC."""
_CLOCKS_DIFFER_S = 300


@dataclass(frozen=True)
class _Key:
    file: Place
    growing: bool

    @property
    def is_table(self) -> bool:
        return self.file.name.lower().endswith(TABLES)


def _item(file: Place, scope: Scope) -> Item:
    key = _Key(file, scope.watching)
    return Item(
        name=file.name.rpartition(".")[0],
        label=str(file),
        key=key,
        origin=file.resolved,
        named=False,
        version=version_of([file]) if scope.watching else None,
        paths=() if key.is_table else (file.resolved,),  # a table that joins no run is left to be read as a log
    )


def _time_in_name(file: Place) -> float | None:
    match = DATE.search(file.name)
    if not match:
        return None
    try:
        return datetime.fromisoformat("{}T{}:{}:{}+00:00".format(*match.groups())).timestamp()
    except ValueError:
        return None


def _is_outdated(model: Model, file: Place, written: float) -> bool:
    """File times tell only if nobody has copied the results, which the time in their name shows."""
    named = _time_in_name(file)
    if named is None or abs(written - named) > 14 * 3600 or (written - named + 1) % _TIME_ZONE_S > 6:
        return False
    return (models.saved_at(model) or 0) > written + _CLOCKS_DIFFER_S


def _evaluation(results: Results, model: Model, file: Place, written: float, row: int) -> Evaluation:
    home = models.home_of(file, results.model, model)
    if results.tool is None:
        home = file.resolved
    name = model.path or re.split(r"[/\\]", home)[-1].removesuffix(".csv").removesuffix(".tsv")
    if model.export:
        name += f"/{model.export}"
    if model.is_published:
        home = ""
    elif model.is_located:
        home = model.folders[-1]
    return Evaluation(
        label=str(file),
        model=model,
        scores=results.scores,
        better=results.better,
        tool=results.tool,
        order=(results.date or _time_in_name(file) or written, _time_in_name(file) or 0, written, row),
        date_ms=int(results.date * 1000) if results.date else None,
        is_outdated=_is_outdated(model, file, written),
        run_name="/".join(name.split("/")[-2:]).lstrip("/"),
        run_origin="\n".join([home, name, "final" if model.step is None else "steps"]),
    )


class BenchmarkSource(Source, ListsStore, HasScores):
    has_projects = False
    is_tracker = False

    def __init__(self, target: str | None) -> None:
        self._target = target or "."
        self._root = place(self._target)
        self.location = str(self._root)
        self.folder = self._root.local

    @property
    def address(self) -> str:
        """A run is made of several files, and follows whichever of them a command finds."""
        return "benchmarks"

    def discover(self, scope: Scope) -> Iterator[Item]:
        root = existing(self._target)
        if not root.is_dir():
            yield _item(root, scope)
            return
        for _, folder, listing in root.walk(scope.skip, scope.notes):
            if is_store(folder, listing):
                listing.folders.clear()
            else:
                yield from (_item(file, scope) for file in BenchmarkDetector().found_in(listing))

    def scores(self, item: Item) -> Scores:
        key: _Key = item.key
        file = key.file
        notes = list[Note]()
        as_log = None
        is_sure = True
        if key.is_table:
            layout, rows = table.read(file, notes, growing=key.growing)
            as_log = f"log:{file}" if "step" in layout.roles else None
            is_sure = layout.is_sure
        else:
            rows = [harnesses.read(file)]
        written = file.stat().mtime or 0
        identified = dict[tuple[str | None, int | None], Model]()
        evaluations = []
        for at, row in enumerate(rows):
            named = (row.model, row.step)
            if named not in identified:
                identified[named] = models.identify(row.model, row.revision, row.step, file, has_commit=row.has_commit)
            evaluations.append(_evaluation(row, identified[named], file, written, at))
        return Scores(evaluations, notes, is_sure, as_log)

    def read(self, item: Item) -> Iterable[Run]:
        """The run that results make alone. The engine adds their scores."""
        origin = item.origin or item.label
        return [Run(name=item.name, id=f"benchmarks:{digest(origin)}", times_estimated=True)]

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return sizes_of({item.key.file.name: item.key.file}, notes) if item.key else {}

    def stamps(self, item: Item) -> Mapping[str, float | str]:
        return times_of({item.key.file.name: item.key.file}) if item.key else {}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        key: _Key = item.key
        return key.file.fetch(folder)

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        root = existing(self._target)
        if not root.is_dir():
            return ()
        return unclaimed(root, {*claimed, *(item.origin or "" for item in self.discover(scope))})
