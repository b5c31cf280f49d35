"""The folders in which a destination keeps a copy. Nothing here reads, writes or deletes through a link."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress

from ..errors import PermanentError, TemporaryError
from ..model import INDEX, UNKNOWN, Entry
from ..storage import Place, is_litter

NOT_OURS = "trainer-sync did not write it"


def first_link(root: Place, path: str) -> str | None:
    """The shortest beginning of a path below `root` that is a link."""
    parts = path.split("/")
    for count in range(1, len(parts) + 1):
        beginning = "/".join(parts[:count])
        if (root / beginning).is_link():
            return beginning
    return None


def writable(root: Place, path: str) -> Place:
    """The place of a path below `root`, unless a link is on the way."""
    if link := first_link(root, path):
        raise PermanentError(
            f"{root / link} is a link, and trainer-sync changes nothing through a link in a destination. "
            "Put what it leads to in its place."
        )
    return root / path


def remove_file(root: Place, path: str) -> None:
    """Of a link, only the link goes. What lies behind one is no part of the copy, and stays."""
    if first_link(root, path) in (None, path):
        with suppress(FileNotFoundError, NotADirectoryError):
            (root / path).remove()


def remove_entries(root: Place, entries: Iterable[Entry]) -> None:
    """Delete the files among the entries that `CopyFolder.entries` gave."""
    for entry in entries:
        if isinstance(entry.key, str):
            remove_file(root, entry.key)


def refuse_unlisted(now: Iterable[Entry], listed: Sequence[Entry]) -> None:
    """Raises if the copy has gained an entry since it was listed, which a removal would destroy unseen."""
    for entry in now:
        if entry not in listed:
            raise TemporaryError(f"The copy has just gained {entry.name}. Run the same command again.")


def _files_below(folder: Place, prefix: str = "") -> Iterator[tuple[str, Place, bool]]:
    """For everything but folders and litter: its path, its place, and whether it is a regular file."""
    listing = folder.entries()
    for name, child in (listing.files | listing.dead_links | listing.special | listing.folders).items():
        if is_litter(name):
            continue
        if name in listing.folders and not child.is_link():
            yield from _files_below(child, f"{prefix}{name}/")
        else:
            yield prefix + name, child, name in listing.files and not child.is_link()


class CopyFolder:
    """A folder that belongs to one copy. `path` leads to it from the destination's `root`."""

    def __init__(self, root: Place, path: str) -> None:
        self._root = root
        self.path = path
        self.place = root / path

    def _is_plain_file(self) -> bool:
        return self.place.local is not None and self.place.local.exists() and not self.place.is_dir()

    def sizes(self) -> dict[str, int]:
        """The size of each regular file in the folder, by its path."""
        if first_link(self._root, self.path) or self._is_plain_file():
            return {}
        return {path: file.stat().size for path, file, is_regular in _files_below(self.place) if is_regular}

    def entries(self, is_known: Callable[[str], bool] = lambda path: True) -> Iterator[Entry]:
        """Its links, its special files, and the files whose path is not known. A key is a path below the root."""
        if link := first_link(self._root, self.path):
            # A link further up serves other runs too, so it is not this copy's to delete.
            yield Entry(UNKNOWN, link, "it is a link", key=link if link == self.path else None)
            return
        if self._is_plain_file():
            yield Entry(UNKNOWN, self.path, NOT_OURS, key=self.path)
            return
        for path, file, is_regular in _files_below(self.place):
            whole = f"{self.path}/{path}"
            if file.is_link():
                yield Entry(UNKNOWN, whole, "it is a link", key=whole)
            elif not (is_regular and is_known(path)):
                yield Entry(UNKNOWN, whole, NOT_OURS, key=whole)

    def writable(self, path: str) -> Place:
        return writable(self._root, f"{self.path}/{path}")

    def remove(self, paths: Collection[str]) -> None:
        """In this order, but the run's index last: after a kill it still says which of the rest are ours."""
        for path in sorted(paths, key=lambda path: path == INDEX):
            if not first_link(self._root, f"{self.path}/{path}"):
                remove_file(self._root, f"{self.path}/{path}")

    def prune(self) -> None:
        if not first_link(self._root, self.path):
            self.place.prune()
