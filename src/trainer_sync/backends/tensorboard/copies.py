"""Tells what trainer-sync wrote into a run's folder from what others have added, and what has been lost."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ...model import UNKNOWN, Entry, Note
from ...storage import Place
from ...toolkit import NOT_OURS, description
from .detect import PUSHED_MARKER
from .framing import DamagedAt, whole_payloads

if TYPE_CHECKING:
    from .folders import LogFolder
    from .reader import EventLog

MARKER_KEYS = ("event_files", "labels")
"""What `trainer-sync.json` has besides the description."""
WHOLE = ".whole"
"""Ends the name of an event file that has all that counts of those before it."""
_NUMBERED_FILE = re.compile(r"events\.out\.tfevents\.-?[0-9]+\.trainer-sync\.[0-9]{6,}(?:\.whole)?")


def is_numbered_file(name: str) -> bool:
    """Whether an event file has the name that the exporter gives those of a copy."""
    return bool(_NUMBERED_FILE.fullmatch(name))


def file_number(name: str) -> int:
    return int(name.removesuffix(WHOLE).rpartition(".")[2])


def superseded(names: Iterable[str]) -> list[str]:
    """The copy's files that a whole one has replaced, in order. They are empty unless a kill came first."""
    own = sorted(filter(is_numbered_file, names), key=file_number)
    return own[: max((at for at, name in enumerate(own) if name.endswith(WHOLE)), default=0)]


def current_files(folder: "LogFolder") -> list[tuple[str, Place]]:
    """The event files that make up the run."""
    replaced = superseded(file.name for _, file in folder.files)
    return [(prefix, file) for prefix, file in folder.files if file.name not in replaced]


def additions(stored: dict[str, Any], files: Iterable[Place], prefix: str) -> list[Entry]:
    """What others have put into the copy's own files: keys in its marker, and records or bytes in its event files."""
    from .own_records import OwnRecords

    entries = description.unknown_keys(stored, prefix + PUSHED_MARKER, MARKER_KEYS)
    own = OwnRecords()
    for file in files:
        name = prefix + file.name
        size = file.stat().size
        gaps: list[range] = []
        added = 0
        with file.open() as stream:
            try:
                for record in whole_payloads(stream, size, gaps):
                    added += not own.has(record)
            except DamagedAt as damage:
                # A kill leaves a record cut off. A write that ended has left the file at the recorded size.
                has_grown = size > stored["event_files"].get(file.name, size) and not stored["manifest"]["writing"]
                if has_grown or not damage.is_cut_off:
                    gaps.append(range(damage.offset, size))
        if added:
            entries.append(Entry(UNKNOWN, f"events in {name}", "trainer-sync did not write them", added))
        if gaps:
            entries.append(Entry(UNKNOWN, f"what follows byte {gaps[0].start:,} of {name}", NOT_OURS))
    return entries


def losses(stored: dict[str, Any], logs: list[tuple[Place, "EventLog"]], *, is_one_file: bool) -> list[Note]:
    """The marker has the size of each event file, so a copy knows when one is gone or has been cut short."""
    recorded: dict[str, int] = stored.get("event_files", {})
    notes: list[Note] = []
    for file, log in logs:
        if not is_numbered_file(file.name):
            notes += log.notes
        elif (size := file.stat().size) < recorded.get(file.name, 0):
            text = f"{file} has only {size:,} of the {recorded[file.name]:,} bytes that were written"
            notes += Note.loss("file_cut_off", text, of="points")
        elif not log.is_cut_off:  # what a kill has cut off is sent again, into the next file
            notes += log.notes
    present = {file.name for file, _ in logs}
    replaced = superseded({*recorded, *present})
    for name in recorded:
        if is_numbered_file(name) and name not in present and name not in replaced:
            cause = "only one of its event files is named, without" if is_one_file else "it has lost the event file"
            notes += Note.loss("file_lost", f"points are missing: {cause} {name}", of="points")
    return notes
