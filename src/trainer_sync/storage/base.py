"""What a file or folder offers, wherever it lies."""

import hashlib
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from typing import IO, NamedTuple

from ..errors import PermanentError
from ..model import Fate, Note
from ..patterns import lazy_pattern

NEVER_RUNS = frozenset({".git", "__pycache__", "node_modules", "site-packages"})
"""Folders that are not searched for runs."""
STAGING = ".trainer-sync-staging"
"""Begins the name of whatever is still being written."""
LOCKS = f"{STAGING}-locks"
"""The folder of a destination's lock files or leases. Under this name no source looks into it."""
_STRAY_FOLDERS = (
    r"__MACOSX|\.AppleDouble|\.Trash(?:es|-\d+)?|\.Spotlight-V100|\.fseventsd|\.TemporaryItems"
    r"|\$RECYCLE\.BIN|System Volume Information|@eaDir"
)
_STRAY_FILES = r"\._[^/]*|\.DS_Store|Icon\r|(?:eh)?Thumbs\.db|desktop\.ini|[^/]*(?:Zone\.Identifier|\.lnk)"
_STRAY = lazy_pattern(rf"(?:^|/)(?:(?:{_STRAY_FOLDERS})(?:/|$)|(?:{_STRAY_FILES})$)", re.IGNORECASE)
_BLOCK = 2**20
copy_progress = ContextVar[Callable[[int], None]]("copy_progress", default=lambda _: None)
"""Is called with each further number of bytes that a large file has stored, and may raise to stop the copy."""


def is_stray(path: str) -> bool:
    """Whether Finder or Explorer left this behind. `._NAME` holds the attributes of NAME, and none of its content."""
    return bool(_STRAY.search(path))


def is_litter(name: str) -> bool:
    """Whether a file manager or an unfinished write of ours left this file or folder behind."""
    return name.startswith(STAGING) or is_stray(name)


def is_stray_folder(name: str) -> bool:
    """`._NAME` is litter only as a file. lm-eval names a folder `.__out` after the model `./out`."""
    return is_stray(f"{name}/")


def staging_name(content: bytes) -> str:
    """A temporary name that depends only on the content, so that a retry recognises what a kill has left."""
    return f"{STAGING}-{hashlib.sha256(content).hexdigest()[:24]}"


class Stat(NamedTuple):
    size: int
    mtime: float | None


class Place(ABC):
    """A file or folder. `str(place)` is for people, `place.resolved` for identity."""

    __slots__ = ()
    local: Path | None

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def parent(self) -> "Place": ...

    @property
    @abstractmethod
    def resolved(self) -> str: ...

    @abstractmethod
    def __truediv__(self, name: str) -> "Place": ...

    @abstractmethod
    def is_dir(self) -> bool: ...

    @abstractmethod
    def is_file(self) -> bool: ...

    def is_link(self) -> bool:
        return False

    @abstractmethod
    def stat(self) -> Stat: ...

    @abstractmethod
    def entries(self) -> "Listing":
        """All that the folder holds; nothing, if there is no such folder."""

    def listing(self) -> "Listing":
        """The folder's content, without strays."""
        entries = self.entries()
        return Listing(
            files=_without(entries.files, is_stray),
            folders=_without(entries.folders, is_stray_folder),
            dead_links=_without(entries.dead_links, is_stray),
            special=_without(entries.special, is_stray),
        )

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def replacing(self) -> AbstractContextManager[IO[bytes]]:
        """A file to write, which takes this place whole or not at all."""

    @abstractmethod
    def remove(self) -> None:
        """Delete this file. Of a link, only the link goes."""

    def prune(self) -> None:
        """Delete the litter and the empty folders below this folder, and then itself if it is empty.

        Litter is what a file manager or a killed write has left behind. No link is followed.
        """
        listing = self.entries()
        for name, file in listing.files.items():
            if is_litter(name):
                file.remove()
        for folder in listing.folders.values():
            folder.prune()

    @abstractmethod
    def claim(self, name: str, content: bytes) -> bool:
        """Make this folder with one file in it, unless it is taken. Of writers that race, at most one succeeds."""

    def read(self, limit: int) -> bytes:
        size = self.stat().size
        if size > limit:
            raise PermanentError(f"{self} has {size / 2**20:,.0f} MiB, and the limit is {limit // 2**20:,} MiB.")
        with self.open() as file:
            return file.read()

    def read_range(self, offset: int, length: int) -> bytes:
        with self.open() as file:
            file.seek(offset)
            return file.read(length)

    def write(self, data: bytes) -> None:
        with self.replacing() as file:
            file.write(data)

    def copy_from(self, local: Path) -> None:
        with local.open("rb") as source, self.replacing() as target:
            while block := source.read(_BLOCK):
                target.write(block)
                if len(block) == _BLOCK:
                    copy_progress.get()(_BLOCK)

    def fetch(self, folder: Path) -> Path:
        """The file on a local disk: itself, or a copy in `folder`."""
        if self.local:
            return self.local
        with self.open() as source, (folder / "download").open("wb") as target:
            shutil.copyfileobj(source, target)
        return folder / "download"

    def files(self) -> dict[str, "Place"]:
        """Every file below this folder, by its relative path."""
        return {
            "/".join((*parts, name)): file
            for parts, _, listing in self.walk(pruned=())
            for name, file in listing.files.items()
        }

    def times(self) -> dict[str, float]:
        """The time of modification of every file below this folder that has one, as `Source.stamps` gives them."""
        return {path: time for path, file in self.files().items() if (time := file.stat().mtime) is not None}

    def sizes(self) -> dict[str, int]:
        """The size of every file below this folder, and -1 for whatever has no content to copy.

        That is a link that leads nowhere, a link to a folder that is listed under another name, and a special file.
        Strays are listed too, so that whoever copies a run's files can say what is left behind.
        """
        sizes: dict[str, int] = {}
        for parts, _, listing in self.walk(pruned=(), strays=True):
            sizes.pop("/".join(parts), None)
            for name, file in listing.files.items():
                sizes["/".join((*parts, name))] = file.stat().size
            # A folder stays in the result only if the walk never enters it.
            for name in (*listing.dead_links, *listing.special, *listing.folders):
                sizes["/".join((*parts, name))] = -1
        return sizes

    def walk(
        self,
        skip: Collection[Path | str] = (),
        notes: list[Note] | None = None,
        pruned: Collection[str] = NEVER_RUNS,
        *,
        strays: bool = False,
    ) -> Iterator[tuple[tuple[str, ...], "Place", "Listing"]]:
        """Each folder once, with its path below this one. Remove a name from `Listing.folders` to prune it.

        The files and folders whose resolved paths are in `skip` are in no listing.
        """
        skipped = {str(path) for path in skip}
        seen: set[str] = set()
        pending: deque[tuple[tuple[str, ...], Place]] = deque([((), self)])
        while pending:
            parts, folder = pending.popleft()
            if (resolved := folder.resolved) in seen:
                continue
            seen.add(resolved)
            try:
                listing = folder.entries() if strays else folder.listing()
            except OSError as error:
                if notes is None or not parts:
                    raise
                text = f"{folder} was not searched: {error.strerror or error}"
                notes += Note.loss("file_unreadable", text, of="runs", fate=Fate.NOT_CHECKED)
                continue
            if skipped:
                _leave_out(listing, skipped, resolved if self.local else None)
            yield parts, folder, listing
            subfolders = []
            for name, child in listing.folders.items():
                if name in pruned:
                    continue
                # Links wait until the end, so that a folder is found under its own name and not as `latest`.
                if child.is_link():
                    pending.append(((*parts, name), child))
                else:
                    subfolders.append(((*parts, name), child))
            pending.extendleft(reversed(subfolders))


class Listing(NamedTuple):
    files: dict[str, Place]
    folders: dict[str, Place]
    dead_links: dict[str, Place]
    """Copying a folder off a machine leaves the targets of its links behind. A link that loops is dead too."""
    special: dict[str, Place]
    """Pipes, sockets and devices."""


def _without(places: dict[str, Place], is_unwanted: Callable[[str], bool]) -> dict[str, Place]:
    return {name: child for name, child in places.items() if not is_unwanted(name)}


def _leave_out(listing: Listing, skipped: set[str], local_folder: str | None) -> None:
    """Resolving a path asks the disk about each of its parts, so on a disk that is done only for links."""
    for group in listing:
        for name, child in list(group.items()):
            if local_folder is None or child.is_link():
                resolved = child.resolved
            else:
                resolved = local_folder.rstrip(os.sep) + os.sep + name
            if resolved in skipped:
                del group[name]
