"""Runs that a program hands over, as a source."""

from collections.abc import Collection, Iterable, Sequence

from ...contract import Item, ListsStore, Scope, Source
from ...model import Entry, Fate, Run

MEMORY = "<memory>"
"""Its name, which no plugin and no path of a user has."""


class MemorySource(ListsStore, Source):
    """An item has its runs in its key, so a thread or a worker reads it with an empty instance."""

    location = MEMORY
    is_tracker = False

    def __init__(self, target: str | None = None, items: Sequence[Item] = ()) -> None:
        self._items = items

    def discover(self, scope: Scope) -> Iterable[Item]:
        return [item for item in self._items if not scope.projects or item.project in scope.projects]

    def read(self, item: Item) -> Iterable[Run]:
        return [run.replace(notes=list(run.notes)) for run in item.key]

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        cause = "only what is in memory was compared, so verify those before you delete them"
        return [Entry("unlisted", "the files or trackers that these runs came from", cause, fate=Fate.NOT_CHECKED)]
