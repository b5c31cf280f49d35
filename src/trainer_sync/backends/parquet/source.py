"""The `parquet:` source."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from ...contract import Item, Scope, Source
from ...errors import PermanentError, UsageError
from ...model import Note, Run, counted, digest, listed
from ...storage import existing
from ...toolkit import description
from .archive import Archive
from .detect import ARCHIVE_RUNS


class ParquetSource(Source):
    def __init__(self, target: str | None) -> None:
        if target is None:
            raise UsageError("parquet needs a folder, as in parquet:archive.")
        self._target, self._archive = target, Archive(target)
        self.location, self.folder = self._archive.location, self._archive.root.local

    @property
    def address(self) -> str:
        return self._archive.address

    def discover(self, scope: Scope) -> Iterator[Item]:
        existing(self._target)
        stored_ids = self._archive.ids_with_data()  # first, since a push writes the description before the data
        run_ids = list(self._archive.run_ids())
        lost = sorted(stored_ids.difference(run_ids))
        said = f"{counted(len(lost), 'run')} without a file in {ARCHIVE_RUNS}/ left out: {listed(lost)}"
        scope.notes += Note.warning("damaged_runs", said, len(lost))
        for run_id in run_ids:
            label = f"{self.location}#{run_id}"
            try:
                stored = description.read(self._archive.description(run_id))
            except PermanentError:  # reading the run reports it
                yield Item(name=run_id, label=label, key=run_id, id=run_id)
                continue
            if not scope.projects or stored["project"] in scope.projects:
                version = digest(stored) if scope.watching else None
                yield Item(
                    name=stored["name"], label=label, key=run_id, id=run_id, depth=stored["depth"], version=version
                )

    def read(self, item: Item) -> Iterable[Run]:
        return [self._archive.read(item.key).but(id=f"parquet:{item.key}")]

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return self._archive.files(item.key).sizes()

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return (self._archive.files(item.key) / path).fetch(folder)
