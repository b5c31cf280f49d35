"""What a bare path holds: one walk, in which every detector sees every folder."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from ... import registry
from ...contract import Item, Scope
from ...storage import Place
from .paths import is_within, with_folders_above

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")


@dataclass
class Tree:
    """The trackers' stores and the training files below one folder, by the kind of source that reads them."""

    target: str
    root: Place
    stores: dict[str, list[Place]] = field(default_factory=dict)
    files: dict[str, list[Place]] = field(default_factory=dict)
    """A file may yet turn out to be a part of a run of another kind."""
    attachments: list[Place] = field(default_factory=list)
    """Folders in which a tracker keeps its runs' files."""
    archive: Place | None = None

    @property
    def kinds(self) -> list[str]:
        """The preferred one first."""
        return [kind for kind in registry.detectors() if self.stores.get(kind) or self.files.get(kind)]

    def folders_of_others(self, kind: str) -> set[str]:
        """The folders whose content belongs to the runs of another tracker than `kind`."""
        stores = [store for other, stores in self.stores.items() if other != kind for store in stores]
        return {folder.resolved for folder in stores + self.attachments}


def search(target: str, root: Place, scope: Scope) -> Tree:
    tree = _walk(Tree(target, root), scope, into_attachments=False)
    if tree.attachments and not tree.kinds:  # the files are all that is left of their tracker
        return _walk(Tree(target, root), scope, into_attachments=True)
    return tree


def _walk(tree: Tree, scope: Scope, *, into_attachments: bool) -> Tree:
    detectors = registry.detectors()
    preferred = next(iter(detectors), None)
    for parts, folder, listing in tree.root.walk(scope.skip, notes=[]):
        if not tree.archive:
            tree.archive = next((file for name, file in listing.files.items() if name.endswith(_ARCHIVES)), None)
        if parts and not into_attachments and registry.holds_attachments(folder, listing):
            tree.attachments.append(folder)
            listing.folders.clear()
            continue
        for kind, detector in detectors.items():
            if detector.is_store(folder, listing):
                listing.folders.clear()
                tree.stores.setdefault(kind, []).append(folder)
            elif kind == preferred and detector.searches_trees and tree.files.get(kind):
                continue  # its source finds the others, and no run of another kind can take them
            elif files := list(detector.found_in(listing)):
                if not detector.searches_trees:
                    files = [file for file in files if Path(file.resolved) not in scope.skip]
                tree.files.setdefault(kind, []).extend(files)
    return tree


@dataclass
class Search:
    """What is left of a tree for one kind, once the runs of the preferred kinds have taken their own files."""

    scope: Scope
    is_needed: bool
    _taken: set[str]
    """The files that runs of a preferred kind have claimed, and their folders."""
    _foreign: set[str]
    """The folders of other trackers."""

    @classmethod
    def of(cls, tree: Tree, kind: str, earlier: list[Item], scope: Scope) -> "Search":
        claimed = {path for item in earlier for path in item.paths}
        taken = []
        left = tree.stores.get(kind, []).copy()
        for file in tree.files.get(kind, ()):
            if claimed and file.resolved in claimed:
                taken.append(file)
            else:
                left.append(file)
        if not left:
            return cls(scope, False, set(), set())
        foreign = tree.folders_of_others(kind)
        # A second walk through a thousand run folders would cost more than the one file that it is for.
        unneeded = claimed - with_folders_above(file.parent.resolved for file in left) if claimed else set()
        skip = scope.skip | {Path(path) for path in foreign | unneeded}
        origins = {place.resolved for file in taken for place in (file, file.parent)}
        return cls(replace(scope, skip=skip), True, origins, foreign)

    def wants(self, item: Item) -> bool:
        return not (item.origin and (item.origin in self._taken or is_within(item.origin, self._foreign)))
