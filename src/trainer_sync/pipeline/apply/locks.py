"""Lock files, by which pushes take turns: in the destination if it is a folder, and else on this machine."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from ...errors import PermanentError
from ...model import digest
from ...toolkit.waiting import holding, waiting


class LockFiles:
    """The locks of one destination."""

    def __init__(self, address: str, folder: Path | None, timeout: float | None) -> None:
        self._private = Path(tempfile.gettempdir(), f"trainer-sync-{os.getuid() if hasattr(os, 'getuid') else ''}")
        self._folder, self._timeout = folder or self._private / digest(address), timeout

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        from filelock import FileLock, Timeout

        if self._folder.parent == self._private:
            self._private.mkdir(mode=0o700, exist_ok=True)
        self._folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._folder / f"{name}.lock", mode=0o666)  # other accounts may share the destination
        with ExitStack() as held:
            try:
                with waiting(f"another push, which holds {lock.lock_file}"):
                    held.enter_context(holding(lock, self._timeout))
            except Timeout:
                raise PermanentError(f"Another push holds {lock.lock_file}. Let it finish, or end it.") from None
            yield

    @cached_property
    def holder(self) -> str:
        """Stands for the pushes that share these locks, and says nothing about the machine."""
        file = self._folder / "holder"
        with self.lock("holder"):
            if not (file.exists() and file.stat().st_size):
                file.write_text(os.urandom(6).hex())
            return file.read_text()
