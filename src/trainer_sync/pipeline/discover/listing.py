"""Lists one location: the items of every source in it and, for a verdict, what belongs to none of them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ... import registry
from ...contract import HasScores, Item, ListsStore, Scope
from ...errors import PermanentError, TemporaryError, TrainerSyncError, UsageError, explain
from ...model import Entry, Fate, Note
from ...storage import Place
from ...toolkit.leftovers import unclaimed
from .locations import Location, Sources
from .paths import is_within
from .trees import Search, Tree, search

_NO_FILES = (
    "holds no trainer_state.json and no tracker's files, nor a training log. "
    "Name a run's folder, or a state file or a log that has another name."
)


@dataclass
class Contents:
    """What a location holds. Its keys are sources, as `NAME:TARGET`."""

    location: Location
    scope: Scope
    tree: Tree | None = None
    items: dict[str, list[Item]] = field(default_factory=dict)
    """The preferred kind first."""
    places: dict[str, Place] = field(default_factory=dict)
    """Of the sources that are opened on a store in the tree, and not on the tree."""
    errors: dict[str, TrainerSyncError] = field(default_factory=dict)
    without_projects: list[str] = field(default_factory=list)
    """The sources that `--from-project` leaves out."""
    with_scores: set[str] = field(default_factory=set)
    """The sources of benchmark results. Those are no records of a job."""

    @property
    def has_items(self) -> bool:
        return any(self.items.values())

    @property
    def with_runs(self) -> list[str]:
        return [spec for spec, items in self.items.items() if items and spec not in self.with_scores]

    @property
    def claimed(self) -> set[str]:
        """The resolved files and folders that a run, a store or a destination answers for."""
        paths = {path for items in self.items.values() for item in items for path in item.paths}
        return paths | self.stores | {str(path) for path in self.scope.skip}

    @property
    def stores(self) -> set[str]:
        if not self.tree:
            return set()
        stores = {str(store) for stores in self.tree.stores.values() for store in stores}
        # A folder that only has a tracker's files among others is not that tracker's.
        return {place.resolved for place in self.places.values() if str(place) in stores or place.is_file()}

    @property
    def may_repeat_runs(self) -> bool:
        """Whether one job may be here twice: in two kinds of files, or as a copy beside its original."""
        if not self.tree:
            return False
        has_both = any(self.tree.files.get(kind) for kind in self.tree.stores)
        has_both |= any(len({item.rank for item in items}) > 1 for items in self.items.values())
        return has_both or len(self.with_runs) > 1

    def why_empty(self) -> str:
        problem = "holds no runs. Check the location."
        if self.tree and not (self.tree.stores or self.places or self.scope.projects):
            problem = _NO_FILES
        if self.tree and self.tree.archive:
            problem += f" {self.tree.archive} is an archive: unpack it."
        return " ".join([self.location.shown, problem, *(f"Note: {note}." for note in self.scope.notes)])


def contents_of(location: Location, sources: Sources, scope: Scope) -> Contents:
    contents = Contents(location, scope)
    if (spec := location.only_source()) is not None:
        _list(contents, spec, sources, scope)
    else:
        contents.tree = search(location.target, location.root(), scope)
        _list_tree(contents, contents.tree, sources)
    if contents.without_projects and not (contents.items or contents.errors):
        raise UsageError(f"--from-project does not apply to {location.shown}, which has no projects. Use --match.")
    if contents.errors and not contents.has_items:
        raise next(iter(contents.errors.values()))
    # Several sources have walked the same folders.
    scope.notes[:] = dict.fromkeys(scope.notes)
    return contents


def _list(contents: Contents, spec: str, sources: Sources, scope: Scope) -> None:
    """One store that cannot be listed does not keep the others' runs back."""
    try:
        if scope.projects and not sources[spec].has_projects:
            contents.without_projects.append(spec)
        else:
            contents.items[spec] = list(sources[spec].discover(scope))
            if isinstance(sources[spec], HasScores):
                contents.with_scores.add(spec)
    except TemporaryError:
        raise
    except (PermanentError, UsageError) as error:
        contents.errors[spec] = error


def _list_tree(contents: Contents, tree: Tree, sources: Sources) -> None:
    detectors = registry.detectors()
    # Where nothing is found, the sources say what they have noticed, such as a link that leads nowhere.
    for kind in tree.kinds or [kind for kind, detector in detectors.items() if detector.last_resort]:
        if not detectors[kind].searches_trees:
            for place in tree.stores.get(kind, []) + tree.files.get(kind, []):
                contents.places[f"{kind}:{place}"] = place
                _list(contents, f"{kind}:{place}", sources, contents.scope)
            continue
        spec = f"{kind}:{tree.target}"
        earlier = [item for items in contents.items.values() for item in items]
        rest = Search.of(tree, kind, earlier, contents.scope)
        if rest.is_needed or not tree.kinds:
            _list(contents, spec, sources, rest.scope)
        if spec in contents.items:
            contents.items[spec] = [item for item in contents.items[spec] if rest.wants(item)]


def unlisted_stores(contents: Contents) -> list[Note]:
    notes: list[Note] = []
    for spec, error in contents.errors.items():
        # Only one of a tree's stores need have the project that was asked for.
        if not (contents.scope.projects and isinstance(error, UsageError)):
            notes += Note.loss("store_unreadable", f"the runs of {spec} are left out: {error}", of="runs")
    return notes


def store_entries(contents: Contents, sources: Sources) -> list[Entry]:
    """All that the location holds apart from its runs, each thing once."""
    entries: dict[object, Entry] = {}
    for spec, entry in _every_entry(contents, sources):
        entries.setdefault(_path_of(entry) or (spec, entry), replace(entry, store=spec))
    return list(entries.values())


def _path_of(entry: Entry) -> str | None:
    """The resolved path of an entry that is a file. A link stands for itself, not for its target."""
    return f"{entry.key.parent.resolved}/{entry.key.name}" if isinstance(entry.key, Place) else None


def _every_entry(contents: Contents, sources: Sources) -> Iterator[tuple[str, Entry]]:
    """Each entry with the source that has listed it. Several sources may list the same file."""
    for spec in contents.without_projects:
        yield spec, Entry("other runs", spec, "the options do not choose them", fate=Fate.NOT_CHOSEN)
    for spec, error in contents.errors.items():
        yield spec, Entry("unlisted", spec, f"it cannot be listed: {error}", fate=Fate.NOT_CHECKED)
    if contents.tree:
        yield from _tree_entries(contents, contents.tree, sources)
        return
    for spec in contents.items:
        for entry in _entries_of(spec, sources, contents.scope, contents.claimed):
            yield spec, entry


def _tree_entries(contents: Contents, tree: Tree, sources: Sources) -> Iterator[tuple[str, Entry]]:
    claimed = contents.claimed
    searchers = [spec for spec, items in contents.items.items() if items and spec not in contents.places]
    for spec in contents.items:
        if spec in contents.places:
            for entry in _entries_of(spec, sources, contents.scope, claimed - {contents.places[spec].resolved}):
                yield spec, entry
        elif spec in searchers:
            for entry in _entries_of(spec, sources, contents.scope, claimed.copy()):
                # A source that searches the tree takes another kind's folder for stray files.
                if not is_within(_path_of(entry) or "", claimed):
                    yield spec, entry
    # A source that has the tree to itself knows best what may be ignored in it.
    is_listed = len(searchers) == 1 and isinstance(sources[searchers[0]], ListsStore)
    if not is_listed and tree.root.resolved not in claimed:
        for entry in unclaimed(tree.root, claimed):
            yield "", entry


def _entries_of(spec: str, sources: Sources, scope: Scope, claimed: set[str]) -> list[Entry]:
    source = sources[spec]
    if not isinstance(source, ListsStore):
        return [Entry("unlisted", source.location, "its plugin cannot list all that it holds", fate=Fate.NOT_CHECKED)]
    try:
        return list(source.store_entries(replace(scope, notes=[]), claimed))
    except Exception as error:
        cause = f"it cannot be listed: {explain(error, source.location)}"
        return [Entry("unlisted", source.location, cause, fate=Fate.NOT_CHECKED)]
