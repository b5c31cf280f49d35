"""A log travels as a file too, since its run has only the rows of it."""

from collections.abc import Mapping
from contextlib import suppress

from ...model import Note
from ...storage import Place

MAX_FILE_BYTES = 64 * 2**20


def sizes_of(files: Mapping[str, Place], notes: list[Note]) -> dict[str, int]:
    sizes = {}
    for path, file in files.items():
        try:
            size = file.stat().size
        except FileNotFoundError:  # a job has just rotated it out
            continue
        if size > MAX_FILE_BYTES:
            text = f"{path} is not copied, since it is over {MAX_FILE_BYTES // 2**20} MiB"
            notes += Note.loss("file_held_back", text, of="files")
        else:
            sizes[path] = size
    return sizes


def times_of(files: Mapping[str, Place]) -> dict[str, float]:
    times = {}
    for path, file in files.items():
        with suppress(FileNotFoundError):
            if (time := file.stat().mtime) is not None:
                times[path] = time
    return times
