"""The other jobs near a run's folder that begin as it does, whether or not the user has named them."""

from collections.abc import Iterator
from contextlib import suppress

from ...contract import Scope
from ...errors import PermanentError
from ...model import History
from ...storage import Place
from .glance import glance_at
from .histories import lineages_in
from .layout import RunFolder, run_folders, run_in


def _folders_near(folder: RunFolder, root: Place) -> Iterator[RunFolder]:
    for child in folder.place.parent.listing().folders.values():
        with suppress(OSError, PermanentError):
            if sibling := run_in(child):
                yield sibling
    if root.is_dir() and root.resolved not in (folder.place.resolved, folder.place.parent.resolved):
        yield from run_folders(root, Scope())


def siblings_of(folder: RunFolder, root: Place) -> list[tuple[str, History]]:
    """The name and history of each: those beside it, and those in the tree that it was found in."""
    ours, seen, found = glance_at(folder), {folder.place.resolved}, []
    for other in _folders_near(folder, root):
        theirs = None if other.place.resolved in seen else glance_at(other)
        seen.add(other.place.resolved)
        if theirs and (not ours or theirs.beginning == ours.beginning):
            with suppress(OSError, PermanentError):
                found += [(str(other.place), lineage.state.history) for lineage in lineages_in(other, [])]
    return found
