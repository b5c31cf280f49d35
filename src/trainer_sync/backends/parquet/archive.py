"""The archive's layout: for each run a JSON description, a folder of parts with its points, and one with its files."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from ...errors import PermanentError, TemporaryError, missing_extra
from ...model import UNKNOWN, Entry, History, Run
from ...storage import STAGING, Place, place
from ...toolkit import NOT_OURS, description, writable
from .detect import ARCHIVE_RUNS
from .hashes import field_losses, part_hash, part_losses, recorded_parts
from .parts import (
    added_columns,
    encode_points,
    encode_rows,
    is_cut_off,
    is_part,
    is_readable,
    name_and_project,
    read_history,
    rows_among,
)

POINTS = "points"
FILES = "_files"
_DESCRIPTION_KEYS = ("run_id", "parts", "part_sizes", "part_hashes", "field_hashes")
_SMALL_PART_BYTES = 2**18
_JOURNAL = f"{STAGING}-retraction"
"""A part with the points that are being taken back. They count as gone from the moment that this file appears."""


def id_in_source(stored: dict[str, Any]) -> str:
    """The id that a described run had in its last tracker, by which models and traces name it. Empty if it had none."""
    return Run(name="", tags=stored.get("tags", {})).source_id.partition(":")[2]


class Archive:
    """Readers of a Parquet folder skip names that begin with `_`, so the whole archive opens as one table."""

    def __init__(self, target: str) -> None:
        if find_spec("pyarrow") is None:
            raise missing_extra("A Parquet archive", "parquet")
        self.root = place(target)
        self.location = f"parquet:{self.root}"
        self.address = f"parquet:{self.root.resolved}"

    def description(self, run_id: str) -> Place:
        return self.root / ARCHIVE_RUNS / f"{run_id}.json"

    def read_description(self, run_id: str) -> dict[str, Any]:
        return description.read(self.description(run_id))

    def description_if_readable(self, run_id: str) -> dict[str, Any]:
        """The run's description, or an empty one if that is damaged."""
        _, stored = description.held(self.description(run_id), run_id, is_whole=lambda _: True)
        return stored

    def files(self, run_id: str) -> Place:
        return self.root / FILES / run_id

    def parts(self, run_id: str) -> dict[str, Place]:
        files = (self.root / POINTS / run_id).listing().files
        return {name: file for name, file in files.items() if is_part(name)}

    def run_ids(self) -> Iterator[str]:
        names = (self.root / ARCHIVE_RUNS).listing().files
        return (name.removesuffix(".json") for name in names if name.endswith(".json"))

    def ids_with_data(self) -> set[str]:
        """The runs that have points or files, whether or not they have a description."""
        return {run_id for folder in (POINTS, FILES) for run_id in (self.root / folder).listing().folders}

    def journal(self, run_id: str) -> Place:
        return self.root / POINTS / run_id / _JOURNAL

    # Reading

    def read(self, run_id: str, without_parts: Collection[str] = ()) -> Run:
        """The run as it is now. Its notes name what is lost, and what fails its hash."""
        stored = self.read_description(run_id)
        parts = {name: part for name, part in self.parts(run_id).items() if name not in without_parts}
        notes = field_losses(stored, f"{ARCHIVE_RUNS}/{run_id}.json")
        if self.journal(run_id).is_file():  # the description is behind the parts until the journal goes
            history = read_history(list(parts.values()), without=read_history([self.journal(run_id)]))
        else:
            history = read_history(list(parts.values()))
            notes += part_losses(stored, parts, f"{POINTS}/{run_id}")
        if notes and self.read_description(run_id) != stored:  # what looks like damage is a push at work
            raise TemporaryError(f"{self.description(run_id)} is being written. Try again.")
        return description.described_run(stored, history=history, notes=notes)

    def cut_parts(self, run_id: str, stored: dict[str, Any]) -> list[str]:
        """The names of the parts that have lost their end."""
        sizes = {name: record.size for name, record in recorded_parts(stored).items()}
        parts = self.parts(run_id)
        return [name for name in stored.get("parts", ()) if name in parts and is_cut_off(parts[name], sizes.get(name))]

    def unreadable_parts(self, run_id: str, stored: dict[str, Any]) -> list[str]:
        """The parts that are cut off, or that have changed and no longer open. This reads every part."""
        parts = self.parts(run_id)
        unreadable = self.cut_parts(run_id, stored)
        for name, record in recorded_parts(stored).items():
            if name in unreadable or name not in parts:
                continue
            if not (record.describes(parts[name]) or is_readable(parts[name])):
                unreadable.append(name)
        return unreadable

    def owner_of_parts(self, run_id: str) -> tuple[str, str | None] | None:
        """The name and the project of a run that has lost its description."""
        for part in self.parts(run_id).values():
            with suppress(PermanentError, FileNotFoundError):
                if owner := name_and_project(part):
                    return owner
        return None

    def additions(self, run_id: str) -> list[Entry]:
        """What others have put into the run's own files: keys in its description, and columns in its parts."""
        stored = self.read_description(run_id)
        entries = description.unknown_keys(stored, f"{ARCHIVE_RUNS}/{run_id}.json", _DESCRIPTION_KEYS)
        unreadable = self.unreadable_parts(run_id, stored)
        for name, part in self.parts(run_id).items():
            if name in unreadable:
                continue
            for column in added_columns(part):
                entries.append(Entry(UNKNOWN, f"the column {column} in {POINTS}/{run_id}/{name}", NOT_OURS))
        return entries

    # Writing

    def _writable_part(self, run_id: str, name: str) -> Place:
        return writable(self.root, f"{POINTS}/{run_id}/{name}")

    def add_part(self, run_id: str, history: History) -> tuple[str, str]:
        """Writes the points, and returns the name and the hash of their part.

        A small last part is replaced by a longer one, or following a job would leave thousands.
        """
        parts = {int(name.removesuffix(".parquet")): part for name, part in self.parts(run_id).items()}
        last_number = max(parts, default=-1)
        last = parts.get(last_number)
        if last and last.stat().size < _SMALL_PART_BYTES and not (last.is_link() or added_columns(last)):
            number = last_number
            history = History.join([read_history([last]), history])
        else:
            number = last_number + 1
        content = encode_points(history, run_id, self.read_description(run_id))
        name = f"{number:06}.parquet"
        self._writable_part(run_id, name).write(content)
        return name, part_hash(content)

    def begin_retraction(self, run_id: str, stored: dict[str, Any], points: History) -> None:
        """Writes the journal. Parts can only be replaced one by one, and the journal makes that one step."""
        for name in self.parts(run_id):
            self._writable_part(run_id, name)  # raises for a link, before any point counts as gone
        self._writable_part(run_id, _JOURNAL).write(encode_points(points, run_id, stored))

    def delete_points(self, run_id: str, points: History) -> None:
        """The newest part goes first, so that other readers find a prefix after a kill."""
        for name, part in reversed(self.parts(run_id).items()):
            is_gone = rows_among(part, points)
            if not is_gone.any():
                continue
            target = self._writable_part(run_id, name)
            if is_gone.all():
                target.remove()
            else:
                target.write(encode_rows(part, ~is_gone))
