"""Files and folders, on a local disk or behind an fsspec URL. fsspec is imported only for a URL."""

import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO, Any, NamedTuple

from .errors import PermanentError, UsageError, brief, missing_extra
from .privacy import scrub_url

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_NEVER_RUNS = frozenset({".git", "__pycache__", "node_modules", "site-packages"})
STAGING = ".trainer-sync-staging"
"""Begins the name of whatever is still being written."""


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

    @abstractmethod
    def stat(self) -> Stat: ...

    @abstractmethod
    def listing(self) -> "Listing":
        """The folder's content; nothing, if there is no such folder."""

    @abstractmethod
    def open(self) -> IO[bytes]: ...

    @abstractmethod
    def replacing(self) -> AbstractContextManager[IO[bytes]]:
        """A file to write, which takes this place whole or not at all."""

    def read(self, limit: int) -> bytes:
        size = self.stat().size
        if size > limit:
            raise PermanentError(f"{self} has {size / 2**20:,.0f} MiB, and the limit is {limit // 2**20:,} MiB.")
        with self.open() as file:
            return file.read()

    def write(self, data: bytes) -> None:
        with self.replacing() as file:
            file.write(data)

    def copy_from(self, local: Path) -> None:
        with local.open("rb") as source, self.replacing() as target:
            shutil.copyfileobj(source, target)

    def fetch(self, folder: Path) -> Path:
        """The file on a local disk: itself, or a copy in `folder`."""
        if self.local:
            return self.local
        with self.open() as source, (folder / "download").open("wb") as target:
            shutil.copyfileobj(source, target)
        return folder / "download"

    def sizes(self) -> dict[str, int]:
        """The size of each file below this folder, by its relative path."""
        return {
            "/".join((*parts, name)): file.stat().size
            for parts, _, found in self.walk()
            for name, file in found.files.items()
        }

    def walk(
        self, skip: Collection[Path] = (), notes: list[str] | None = None
    ) -> Iterator[tuple[tuple[str, ...], "Place", "Listing"]]:
        """Each folder once, with its path below this one. Remove a name from `Listing.folders` to prune it."""
        seen = {str(path) for path in skip}
        pending: deque[tuple[tuple[str, ...], Place]] = deque([((), self)])
        while pending:
            parts, folder = pending.popleft()
            if parts and folder.resolved in seen:
                continue
            seen.add(folder.resolved)
            try:
                found = folder.listing()
            except OSError as error:
                if notes is None or not parts:
                    raise
                notes.append(f"{folder} was not searched: {error.strerror or error}")
                continue
            yield parts, folder, found
            below = [((*parts, name), child) for name, child in found.folders.items() if name not in _NEVER_RUNS]
            # Links wait until the end, so that a folder is found under its own name and not as `latest`.
            links = [entry for entry in below if entry[1].local and entry[1].local.is_symlink()]
            pending.extendleft(entry for entry in reversed(below) if entry not in links)
            pending.extend(links)


class Listing(NamedTuple):
    files: dict[str, Place]
    folders: dict[str, Place]


class _Local(Place):
    __slots__ = ("_shown", "_whole")

    def __init__(self, shown: str, whole: str) -> None:
        # The absolute form keeps its meaning in a worker with another working directory.
        self._shown, self._whole = shown, whole

    def __str__(self) -> str:
        return self._shown

    @property
    def local(self) -> Path:  # type: ignore[override]
        return Path(self._whole)

    @property
    def name(self) -> str:
        return Path(os.path.normpath(self._whole)).name

    @property
    def parent(self) -> Place:
        shown = Path(self._shown)
        above = shown / ".." if shown.name in ("", "..") else shown.parent
        return _Local(str(above), str(Path(os.path.normpath(self._whole)).parent))

    @property
    def resolved(self) -> str:
        return os.path.realpath(self._whole)

    def __truediv__(self, name: str) -> Place:
        return _Local(name if self._shown == "." else f"{self._shown}{os.sep}{name}", f"{self._whole}{os.sep}{name}")

    def is_dir(self) -> bool:
        return self.local.is_dir()

    def is_file(self) -> bool:
        return self.local.is_file()

    def stat(self) -> Stat:
        found = self.local.stat()
        if not stat.S_ISREG(found.st_mode):
            raise PermanentError(f"{self} is not a regular file. Save its content to a file first.")
        return Stat(found.st_size, found.st_mtime)

    def listing(self) -> Listing:
        found = Listing({}, {})
        try:
            entries = sorted(os.scandir(self._whole), key=lambda entry: entry.name)
        except FileNotFoundError:
            return found
        for entry in entries:
            try:
                if not entry.name.startswith(STAGING) and (entry.is_dir() or entry.is_file()):
                    (found.folders if entry.is_dir() else found.files)[entry.name] = self / entry.name
            except OSError:  # a link that leads to itself
                continue
        return found

    def open(self) -> IO[bytes]:
        return self.local.open("rb")

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        path = self.local
        path.parent.mkdir(parents=True, exist_ok=True)
        # One name for each target, so that the next try reuses what a kill left behind.
        staged = path.with_name(f"{STAGING}-{path.name[-100:].replace('.', '-')}")
        try:
            with staged.open("wb") as file:
                yield file
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


class _Remote(Place):
    local = None

    def __init__(self, filesystem: Any, path: str, pattern: tuple[str, str], info: Any = None) -> None:
        self._fs, self._path, self._pattern, self._info = filesystem, path, pattern, info

    def __str__(self) -> str:
        return scrub_url(self._path.join(self._pattern))

    @property
    def name(self) -> str:
        return (self._path or self._pattern[1]).rpartition("/")[2]

    @property
    def parent(self) -> Place:
        return _Remote(self._fs, self._path.rpartition("/")[0], self._pattern)

    @property
    def resolved(self) -> str:
        head, tail = self._pattern
        if tail and "://" not in tail:
            tail = "::" + os.path.realpath(tail[2:])
        return scrub_url(head + self._path + tail)

    def __truediv__(self, name: str) -> Place:
        return _Remote(self._fs, f"{self._path}/{name}" if self._path else name, self._pattern)

    def _described(self) -> Any:
        try:
            return self._info or self._fs.info(self._path)
        except FileNotFoundError:
            return {}

    def is_dir(self) -> bool:
        return not self._path or self._described().get("type") == "directory"

    def is_file(self) -> bool:
        return bool(self._path) and self._described().get("type") == "file"

    def stat(self) -> Stat:
        info = self._info or self._fs.info(self._path)
        changed = info.get("LastModified") or info.get("mtime")
        if "date_time" in info:  # a zip entry
            changed = datetime(*info["date_time"])
        return Stat(info["size"], changed.timestamp() if isinstance(changed, datetime) else changed)

    def listing(self) -> Listing:
        found = Listing({}, {})
        self._fs.invalidate_cache()
        try:
            entries = self._fs.ls(self._path, detail=True)
        except FileNotFoundError:
            return found
        for info in sorted(entries, key=lambda info: str(info["name"])):
            path = info["name"].rstrip("/")
            if path != self._path:
                child = _Remote(self._fs, path, self._pattern, info)
                (found.folders if info["type"] == "directory" else found.files)[child.name] = child
        return found

    def open(self) -> IO[bytes]:
        file: IO[bytes] = self._fs.open(self._path, "rb")
        return file

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        # Closing commits an upload, so a write that fails must not be closed into place.
        with self._fs.open(self._path, "wb", autocommit=False) as file:
            yield file
        file.commit()
        self._fs.invalidate_cache()


def place(target: str | os.PathLike[str]) -> Place:
    text = os.fspath(target).removeprefix("file://")
    if "://" not in text:
        path = Path(text).expanduser()
        return _Local(str(path), str(path.absolute()))

    import fsspec

    first, chained, rest = text.partition("::")
    protocol = first.partition("://")[0]
    try:
        filesystem, path_there = fsspec.core.url_to_fs(text)
    except ImportError as error:
        needed = next((scheme for scheme in _EXTRAS if f"{scheme}://" in text), None)
        if needed:
            raise missing_extra(f"{needed}://", _EXTRAS[needed]) from error
        raise UsageError(f"{scrub_url(text)}: {brief(error)}.") from error
    except Exception as error:
        form = " The form is zip://FOLDER::ARCHIVE.zip." if protocol == "zip" else ""
        raise UsageError(f"{scrub_url(text)} cannot be opened: {brief(error)}.{form}") from error
    head = "" if "://" in path_there else f"{protocol}://"
    return _Remote(filesystem, path_there.rstrip("/"), (head, chained + rest))


def existing(target: str) -> Place:
    found = place(target)
    if not (found.local.exists() if found.local else found.is_dir() or found.is_file()):
        raise UsageError(f"{found}: no such file or folder. Check the path.")
    return found
