"""Empty folders to fetch into."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Scratch:
    """Most fetches leave their folder empty, and making one costs more than hashing an image. So it is used again."""

    def __init__(self) -> None:
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def empty(self) -> Path:
        """The folder, after deleting whatever was fetched into it before."""
        self._folder = self._folder or tempfile.TemporaryDirectory()
        folder = Path(self._folder.name)
        if any(folder.iterdir()):
            shutil.rmtree(folder)
            folder.mkdir(mode=0o700)
        return folder

    def close(self) -> None:
        if self._folder:
            self._folder.cleanup()


@contextmanager
def two_scratch_folders() -> Iterator[tuple[Scratch, Scratch]]:
    """One for each side of a comparison."""
    one = Scratch()
    other = Scratch()
    try:
        yield one, other
    finally:
        one.close()
        other.close()
