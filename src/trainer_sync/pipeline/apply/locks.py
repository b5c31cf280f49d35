"""Lock files, by which pushes take turns: in the destination if it is a folder, and else on this machine."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path

from ...errors import PermanentError
from ...model import digest
from ...storage import LOCKS
from ...toolkit.waiting import holding, waiting

_TRIES = 10
"""To make a lock file, whose folder another push may remove at that very moment."""


class LockFiles:
    """The locks of one destination."""

    def __init__(self, address: str, folder: Path | None, timeout: float | None) -> None:
        self._private = Path(tempfile.gettempdir(), f"trainer-sync-{os.getuid() if hasattr(os, 'getuid') else ''}")
        self._folder = folder or self._private / digest(address)
        self._timeout = timeout

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        from filelock import Timeout

        file = self._folder / f"{name}.lock"
        with ExitStack() as held:
            try:
                with waiting(f"another push, which holds {file}"):
                    self._acquire(file, held, self._timeout)
            except Timeout:
                raise PermanentError(f"Another push holds {file}. Let it finish, or end it.") from None
            yield

    def lock_if_free(self, name: str, held: ExitStack) -> bool:
        """Takes the lock for as long as `held` lasts, unless another push has it."""
        from filelock import Timeout

        try:
            self._acquire(self._folder / f"{name}.lock", held, timeout=0)
        except Timeout:
            return False
        return True

    def _acquire(self, file: Path, held: ExitStack, timeout: float | None) -> None:
        from filelock import FileLock

        for tries_left in reversed(range(_TRIES)):
            try:
                self._make_folder()
                # Other accounts may share the destination.
                held.enter_context(holding(FileLock(file, mode=0o666), timeout))
                return
            except (FileNotFoundError, FileExistsError):
                if not tries_left:
                    raise

    def _own_folders(self) -> list[Path]:
        """The folders that hold nothing but our locks, the outer one first. A plugin's `lock_folder` may hold more."""
        if self._folder.name == LOCKS:
            return [self._folder]
        if self._folder.parent.name == LOCKS:
            return [self._folder.parent, self._folder]
        return []

    def _make_folder(self) -> None:
        if self._folder.is_dir():
            return
        if self._folder.parent == self._private:
            self._private.mkdir(mode=0o700, exist_ok=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        for folder in self._own_folders():
            # Whoever may write the destination may lock it, whatever the umask of the account that came first.
            with suppress(OSError):
                shutil.copymode(folder.parent, folder)

    def tidy(self, written: Path | None) -> None:
        """Removes the locks that nobody holds, where they lie among the user's own files.

        That is in the working directory, or outside `written`, the destination's file or folder. Inside a store they
        stay, since many machines may be at work there, and network disks are slow to learn of a removal.
        """
        folders = self._own_folders()
        with suppress(OSError):  # a lock that stays does no harm
            if not folders or not folders[0].is_dir():
                return
            parent = folders[0].parent.resolve()
            if written and parent.is_relative_to(written.resolve()) and parent != Path.cwd():
                return
            for file in self._folder.glob("*.lock"):
                _remove_unless_held(file)
            for folder in reversed(folders):
                with suppress(OSError):  # another push is using it
                    folder.rmdir()

    @cached_property
    def holder(self) -> str:
        """Stands for the pushes that share these locks, and says nothing about the machine."""
        file = self._folder / "holder"
        with self.lock("holder"):
            if not (file.exists() and file.stat().st_size):
                file.write_text(os.urandom(6).hex())
            return file.read_text()


def _remove_unless_held(file: Path) -> None:
    """The file goes while it is locked. In a push that has already opened it, filelock notices, and starts over."""
    from filelock import FileLock

    with suppress(OSError), holding(FileLock(file, mode=0o666), timeout=0):  # filelock's Timeout is an OSError
        file.unlink()
