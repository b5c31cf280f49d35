"""Compares an entity's files with its copy's, and sends those that the copy should get."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import PermanentError
from ...model import Asset, Content, Entity, Entry, Fate, digest, sha256
from ...model.ledger import CHANGED, CHANGED_FILES, DIFFERENT, HELD_BACK, MISSING, SAME_FILE
from ...model.written import Written
from ..read.contents import Fetched, fetch, is_safe
from ..read.scratch import two_scratch_folders

_FILE = "\0file/"
"""Before a path, so that files and fields can share one memory."""


@dataclass
class Sent:
    """What `send_files` has done."""

    hashes: dict[str, str] = field(default_factory=dict)
    """Of the files that the copy now has as the source has them, for its mark."""
    entries: list[Entry] = field(default_factory=list)
    """What has not been sent as it is."""
    count: int = 0
    bytes: int = 0


def listing_digest(files: Sequence[Asset]) -> str | None:
    return digest(sorted((file.name, file.version) for file in files)) if files else None


def files_to_compare(files: Sequence[Asset], held: Entity | None, *, only_absent: bool) -> list[Asset]:
    """The files that the copy lacks. Without `only_absent`, all files if the source's listing has changed."""
    if not (files and held and held.mark):
        return list(files)
    if not only_absent and held.mark.files != listing_digest(files):
        return list(files)
    present = {file.name for file in held.files()}
    return [file for file in files if file.name not in present]


def _is_same(ours: Fetched, theirs: Fetched) -> bool:
    """A copy that `--no-mask` has made keeps its secret."""
    return theirs.sha256 == ours.sha256 or (ours.original is not None and theirs.sha256 == sha256(ours.original))


def _entry(entity: Entity, file: Asset, ours: Fetched, theirs: Fetched | None) -> Entry:
    name = f"{entity.name}: {file.name}"
    if theirs and ours.file and theirs.file and ours.file.resolve() == theirs.file.resolve():
        return Entry(entity.kind, name, SAME_FILE)
    if not ours.is_as_written:
        return Entry(CHANGED_FILES, name, CHANGED)
    if theirs and _is_same(ours, theirs):
        return Entry(entity.kind, name, fate=Fate.MASKED if ours.is_masked else Fate.COPIED)
    if ours.held_back:
        return Entry(HELD_BACK, name, ours.held_back)
    return Entry(entity.kind, name, DIFFERENT if theirs else MISSING)


def _pairs(files: Sequence[Asset], held: Entity) -> Iterator[tuple[Asset, Fetched, Fetched | None]]:
    """Each file, with the source's content and the copy's. Those last until the next is asked for."""
    copies = {file.name: file for file in held.files()} if files else {}
    with two_scratch_folders() as scratch:
        for file in files:
            if not is_safe(file.name):
                raise PermanentError(f"The path {file.name} leads outside {held.name}.")
            ours = fetch(file, scratch[0].empty())
            theirs = fetch(copies[file.name], scratch[1].empty()) if file.name in copies else None
            yield file, ours, theirs


def files_minus(entity: Entity, files: Sequence[Asset], held: Entity) -> list[Entry]:
    """An entry for each file that the copy does not have as it is."""
    entries = (_entry(entity, *pair) for pair in _pairs(files, held))
    return [entry for entry in entries if entry.fate is not Fate.COPIED]


def _as_file(content: Content, folder: Path) -> Path:
    if isinstance(content, Path):
        return content
    (folder / "file").write_bytes(content)
    return folder / "file"


def send_files(entity: Entity, files: Sequence[Asset], held: Entity, upload: Callable[[str, Path], None]) -> Sent:
    assert held.mark
    sent = Sent()
    written = Written(held.mark.written)
    with two_scratch_folders() as scratch:
        for file, ours, theirs in _pairs(files, held):
            entry = _entry(entity, file, ours, theirs)
            path = _FILE + file.name
            # A file that we do not remember is of a write that was killed, and may be cut short.
            is_ours = not theirs or written.has(path, theirs.sha256) or (held.mark.writing and not written.knows(path))
            if entry.cause in (MISSING, DIFFERENT) and is_ours:
                upload(file.name, _as_file(ours.content, scratch[0].empty()))
                sent.count += 1
                sent.bytes += ours.size
                entry = Entry(entity.kind, entry.name, fate=Fate.MASKED if ours.is_masked else Fate.COPIED)
                sent.hashes[path] = ours.sha256
            elif entry.is_copied and theirs:
                sent.hashes[path] = theirs.sha256
            if entry.fate is not Fate.COPIED:
                sent.entries.append(entry)
    return sent
