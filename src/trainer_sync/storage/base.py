"""What a file or folder offers, wherever it lies."""

import hashlib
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
from ..model import Note

_NEVER_RUNS = frozenset({".git", "__pycache__", "node_modules", "site-packages"})
STAGING = ".trainer-sync-staging"
"""Begins the name of whatever is still being written."""
_STRAY_FOLDERS = (
    r"__MACOSX|\.AppleDouble|\.Trash(?:es|-\d+)?|\.Spotlight-V100|\.fseventsd|\.TemporaryItems"
    r"|\$RECYCLE\.BIN|System Volume Information|@eaDir"
)
_STRAY_FILES = r"\._[^/]*|\.DS_Store|Icon\r|(?:eh)?Thumbs\.db|desktop\.ini|[^/]*(?:Zone\.Identifier|\.lnk)"
_STRAY = re.compile(rf"(?:^|/)(?:(?:{_STRAY_FOLDERS})(?:/|$)|(?:{_STRAY_FILES})$)", re.IGNORECASE)
_BLOCK = 2**20
copy_progress = ContextVar[Callable[[int], None]]("copy_progress", default=lambda _: None)
"""Hears how many further bytes of a large file have been stored, and may raise to stop."""


def is_stray(path: str) -> bool:
    """Whether Finder or Explorer left this behind. `._NAME` holds the attributes of NAME, and none of its content."""
    return bool(_STRAY.search(path))


def staging_name(content: bytes) -> str:
    """The same for each try, so that the next one knows what a kill has left behind as its own."""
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
        return self.local is not None and self.local.is_symlink()

    @abstractmethod
    def stat(self) -> Stat: ...

    @abstractmethod
    def entries(self) -> "Listing":
        """All that the folder holds; nothing, if there is no such folder."""

    def listing(self) -> "Listing":
        """The folder's content, without strays."""
        return Listing(*({name: it for name, it in group.items() if not is_stray(name)} for group in self.entries()))

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def replacing(self) -> AbstractContextManager[IO[bytes]]:
        """A file to write, which takes this place whole or not at all."""

    @abstractmethod
    def remove(self) -> None:
        """Delete this file."""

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

    def remove_all(self, *, last: str = "") -> None:
        """Delete this folder, in falling order of names, and the file `last` last. Of a link, only the link goes."""
        found = self.listing()
        for name, entry in sorted((found.files | found.folders | found.dead_links).items(), reverse=True):
            if name in found.folders and not (entry.local and entry.local.is_symlink()):
                entry.remove_all()
            elif name != last:
                entry.remove()
        if last in found.files:
            found.files[last].remove()
        if self.local:  # with it go the strays and staged files that no listing shows
            shutil.rmtree(self.local, ignore_errors=True)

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
            for parts, _, found in self.walk(pruned=())
            for name, file in found.files.items()
        }

    def times(self) -> dict[str, float]:
        """The time of modification of every file below this folder that has one, as `Source.stamps` gives them."""
        return {path: time for path, file in self.files().items() if (time := file.stat().mtime) is not None}

    def sizes(self) -> dict[str, int]:
        """The size of every file below this folder, and -1 for a link that leads nowhere.

        Strays are among them, so that whoever copies a run's files can say what is left behind.
        """
        sizes: dict[str, int] = {}
        for parts, _, found in self.walk(pruned=(), strays=True):
            here = {name: file.stat().size for name, file in found.files.items()} | dict.fromkeys(found.dead_links, -1)
            sizes |= {"/".join((*parts, name)): size for name, size in here.items()}
        return sizes

    def walk(
        self,
        skip: Collection[Path] = (),
        notes: list[Note] | None = None,
        pruned: Collection[str] = _NEVER_RUNS,
        *,
        strays: bool = False,
    ) -> Iterator[tuple[tuple[str, ...], "Place", "Listing"]]:
        """Each folder once, with its path below this one. Remove a name from `Listing.folders` to prune it."""
        seen = {str(path) for path in skip}
        pending: deque[tuple[tuple[str, ...], Place]] = deque([((), self)])
        while pending:
            parts, folder = pending.popleft()
            if (resolved := folder.resolved) in seen and parts:
                continue
            seen.add(resolved)
            try:
                found = folder.entries() if strays else folder.listing()
            except OSError as error:
                if notes is None or not parts:
                    raise
                notes += Note.warning("file_unreadable", f"{folder} was not searched: {error.strerror or error}")
                continue
            yield parts, folder, found
            below = [((*parts, name), child) for name, child in found.folders.items() if name not in pruned]
            # Links wait until the end, so that a folder is found under its own name and not as `latest`.
            links = [entry for entry in below if entry[1].is_link()]
            pending.extendleft(entry for entry in reversed(below) if entry not in links)
            pending.extend(links)


class Listing(NamedTuple):
    files: dict[str, Place]
    folders: dict[str, Place]
    dead_links: dict[str, Place]
    """Copying a folder off a machine leaves the targets of its links behind."""
