"""Files and folders on a local disk."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ..errors import PermanentError
from .base import STAGING, Listing, Place, Stat, is_litter, staging_name


class Local(Place):
    __slots__ = ("_absolute", "_listed_as_link", "_shown")

    def __init__(self, shown: str, absolute: str) -> None:
        self._listed_as_link: bool | None = None
        # The absolute form keeps its meaning in a worker with another working directory.
        self._shown = shown
        self._absolute = absolute

    def __str__(self) -> str:
        return self._shown

    @property
    def local(self) -> Path:  # type: ignore[override]
        return Path(self._absolute)

    @property
    def whole(self) -> str:
        return self._absolute

    @property
    def name(self) -> str:
        return os.path.basename(os.path.normpath(self._absolute))  # noqa: PTH119, as making a Path costs more

    @property
    def parent(self) -> Place:
        shown = Path(self._shown)
        above = shown / ".." if shown.name in ("", "..") else shown.parent
        return Local(str(above), str(Path(os.path.normpath(self._absolute)).parent))

    @property
    def resolved(self) -> str:
        return os.path.realpath(self._absolute)

    def __truediv__(self, name: str) -> "Local":
        return Local(name if self._shown == "." else f"{self._shown}{os.sep}{name}", f"{self._absolute}{os.sep}{name}")

    def is_dir(self) -> bool:
        return self.local.is_dir()

    def is_file(self) -> bool:
        return self.local.is_file()

    def is_link(self) -> bool:
        if self._listed_as_link is None:
            return os.path.islink(self._absolute)  # noqa: PTH114, as making a Path costs more than the call
        return self._listed_as_link

    def stat(self) -> Stat:
        try:
            status = os.stat(self._absolute)  # noqa: PTH116, as making a Path costs more than the call
        except FileNotFoundError:
            if self.local.is_symlink():
                raise PermanentError(f"{self} is a link that leads nowhere. Copy it again, as with `cp -L`.") from None
            raise
        if not stat.S_ISREG(status.st_mode):
            raise PermanentError(f"{self} is not a regular file. Save its content to a file first.")
        return Stat(status.st_size, status.st_mtime)

    def entries(self) -> Listing:
        listing = Listing({}, {}, {}, {})
        try:
            entries = sorted(os.scandir(self._absolute), key=lambda entry: entry.name)
        except FileNotFoundError:
            return listing
        for entry in entries:
            if entry.name.startswith(STAGING):
                continue
            child = self / entry.name
            child._listed_as_link = entry.is_symlink()
            try:
                if entry.is_dir():
                    listing.folders[entry.name] = child
                elif entry.is_file():
                    listing.files[entry.name] = child
                elif entry.is_symlink():
                    listing.dead_links[entry.name] = child
                else:
                    listing.special[entry.name] = child
            except OSError:  # a link that leads to itself
                listing.dead_links[entry.name] = child
        return listing

    def open(self) -> IO[bytes]:
        return open(self._absolute, "rb")  # noqa: PTH123, as making a Path costs more than the call

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        path = self.local
        if not path.parent.is_dir():
            path.parent.mkdir(parents=True, exist_ok=True)
        # One name for each target, so that the next try reuses what a kill left behind.
        staged = path.with_name(f"{STAGING}-{path.name[-100:].replace('.', '-')}")
        try:
            with staged.open("wb") as file:
                yield file
            staged.replace(path)
        except BaseException:
            staged.unlink(missing_ok=True)
            raise

    def remove(self) -> None:
        self.local.unlink()

    def prune(self) -> None:
        if self.is_link() or not self.is_dir():
            return
        for entry in list(os.scandir(self._absolute)):
            if entry.is_dir(follow_symlinks=False):
                (self / entry.name).prune()
            elif is_litter(entry.name):
                (self / entry.name).remove()
        with suppress(OSError):  # something is left in it
            self.local.rmdir()

    def claim(self, name: str, content: bytes) -> bool:
        path = self.local
        if path.exists():
            return False
        staged = path.with_name(staging_name(content))
        staged.mkdir(parents=True, exist_ok=True)
        try:
            (staged / name).write_bytes(content)
            staged.rename(path)
        except OSError:
            shutil.rmtree(staged, ignore_errors=True)
            if path.exists():
                return False
            raise
        return True
