"""What proves, without reading them, that some files are as they were at an earlier push."""

import os
import time
from collections.abc import Iterable

from ..errors import PermanentError
from ..storage import Place
from ..storage.local import Local
from .waiting import sleep

_SECOND = 10**9
_TICK = 20_000_000
"""In nanoseconds. A file system's clock moves in steps, so a second write within one leaves the same times."""
_COARSE_TICK = 3 * _SECOND
"""Where times are whole seconds, or even ones."""


def _size_and_times(file: Place) -> tuple[int, int, int]:
    """A size and two times. Tools such as `cp -p` set the time of modification, but none can set that of change."""
    if isinstance(file, Local):
        status = os.stat(file.whole)  # noqa: PTH116, as making a Path costs more than the call
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    size, modified = file.stat()
    if modified is None:
        raise PermanentError(f"{file} has no time.")
    return size, int(modified * _SECOND), 0


def stamp_of(files: Iterable[Place]) -> list[object] | None:
    """For `SourceStamp.state`. None if the files could change and keep it.

    Whatever is read after this call is at least as new as the stamp.
    """
    try:
        facts = [(file.name, *_size_and_times(file)) for file in files]
    except (OSError, PermanentError):
        return None
    newest = max((max(modified, changed) for _, _, modified, changed in facts), default=0)
    age = time.time_ns() - newest
    if age < (0 if newest % _SECOND else _COARSE_TICK):
        return None
    if age < _TICK:
        sleep((_TICK - age) / _SECOND)
    return [*facts]


def stamp_of_folder(folder: Place) -> list[object] | None:
    """The same for all that lies below a folder, which need not exist."""
    try:
        files = folder.files()
    except (OSError, PermanentError):
        return None
    stamp = stamp_of(files.values())
    return None if stamp is None else [list(files), stamp]
