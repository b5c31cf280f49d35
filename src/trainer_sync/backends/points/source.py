"""The `points:` source."""

from collections.abc import Collection, Iterable

from ...contract import Item, ListsStore, Scope, Source
from ...errors import PermanentError, UsageError
from ...model import Entry, Run
from ...storage import existing, place
from ...storage.versions import version_of
from .reader import read_runs


class PointsSource(ListsStore, Source):
    has_projects = False
    is_tracker = False

    def __init__(self, target: str | None) -> None:
        if target is None:
            raise UsageError("points needs a file that `show --points` wrote, as in points:runs.csv.")
        self._target = target
        self._file = place(target)
        self.location = str(self._file)
        self.folder = self._file.local

    @property
    def address(self) -> str:
        return f"points:{self._file.resolved}"

    def discover(self, scope: Scope) -> Iterable[Item]:
        file = existing(self._target)
        version = version_of([file]) if scope.watching else None
        origin = file.resolved
        return [Item(name=file.name, label=str(file), origin=origin, paths=(origin,), named=False, version=version)]

    def read(self, item: Item) -> Iterable[Run]:
        if not (runs := read_runs(self._file)):
            raise PermanentError(f"{self._file} has a header and no rows.")
        return runs

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        return ()
