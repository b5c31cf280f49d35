"""Lists a source run's files and assets, and reads one of them. A file is an asset of the kind `files`."""

import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ...contract import HasAssets, Item, ListsStore, Source
from ...errors import PermanentError, unless_temporary
from ...model import (
    INDEX,
    OWN_FILES,
    OWN_FOLDER,
    TEXTS,
    Asset,
    Content,
    Entry,
    Fate,
    Index,
    IndexLine,
    Inventory,
    Note,
    Run,
    as_bytes,
    parse_index,
    sha256,
)
from ...model.ledger import CHANGED
from ...privacy import HeldBack
from ...storage import is_stray
from ..notes import remark

Download = Callable[[str, Path], Path]
_COARSE_SECONDS = 2
_BLOCK = 2**20


@dataclass
class Contents:
    """All that a run holds besides its points, params and labels."""

    assets: list[Asset] = field(default_factory=list)
    parts: list[Asset] = field(default_factory=list)
    """The files that those assets consist of. They are not copied as files too."""
    others: list[Entry] = field(default_factory=list)
    """What no push carries."""
    notes: list[Note] = field(default_factory=list)

    @property
    def not_carried(self) -> list[Entry]:
        return self.others + [note.entry for note in self.notes if note.entry]


@dataclass(frozen=True)
class Fetched:
    """An asset's content."""

    content: Content
    sha256: str
    file: Path | None = None
    """Where it lies, if that is on this machine."""
    is_masked: bool | None = False
    """None in a copy from before version 3, which does not say."""
    is_as_written: bool = True
    """False in a copy of ours whose index has another hash for it."""
    is_whole: bool = True
    """False in a copy that has lost one of its forms."""
    original: Content | None = None
    """In a source: the content with its secrets, if it has any."""
    held_back: str | None = None
    """In a source: why the content is not copied. It has a secret that cannot be masked, or is `CHANGED`."""

    @property
    def size(self) -> int:
        return len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size

    def begins(self, other: "Fetched") -> bool:
        """Whether the other content only goes on from this one, as a log does."""
        if self.size > other.size:
            return False
        if isinstance(self.content, bytes) or isinstance(other.content, bytes):
            return as_bytes(other.content).startswith(as_bytes(self.content))
        with self.content.open("rb") as short, other.content.open("rb") as long:
            return all(long.read(len(block)) == block for block in iter(partial(short.read, _BLOCK), b""))


def is_safe(path: str) -> bool:
    """Whether a path stays inside its run."""
    parts = re.split(r"[/\\]", path)
    return not ({"", ".", ".."} & set(parts) or re.match(r"\w:", path) or "\0" in path)


def read_index(download: Download, files: Mapping[str, int]) -> Index:
    if INDEX not in files:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            return parse_index(download(INDEX, Path(folder)))
        except (ValueError, TypeError, AttributeError) as error:
            raise PermanentError(f"The run's {INDEX} is damaged. Delete it, and push the run again.") from error


def real_file(content: Content, folder: Path) -> Path | None:
    """The file that a fetch has returned, unless that is a download into `folder`."""
    return content if isinstance(content, Path) and not str(content).startswith(f"{folder}{os.sep}") else None


def fetch(asset: Asset, folder: Path) -> Fetched:
    """A source's asset as it may leave this machine. `folder` is empty, and is removed afterwards."""
    original = asset.fetch(folder)
    try:
        content, is_masked = asset.mask(original, folder) if asset.mask else (original, False)
    except HeldBack as cause:
        return Fetched(original, sha256(original), real_file(original, folder), held_back=str(cause))
    fetched = Fetched(content, sha256(content), real_file(original, folder))
    if is_masked:
        fetched = replace(fetched, is_masked=True, original=original)
    if asset.sha256 in (None, fetched.sha256) or (is_masked and asset.sha256 == sha256(original)):
        return fetched
    if asset.may_be_edited:
        return replace(fetched, is_as_written=False)
    if asset.kind == "files":  # under a fresh hash it would pass for sound
        return replace(fetched, is_as_written=False, held_back=CHANGED)
    raise PermanentError("It is gone, or has changed since it was stored.")


def source_contents(source: Source, item: Item, run: Run, kinds: frozenset[str], *, masks: bool) -> Contents:
    """Lists a run's files and assets of these kinds, without reading any. Those of other kinds become `others`.

    If the run is a copy of ours, they are given back as they came to it.
    """
    item = replace(item, run=run)
    contents = Contents()
    download = partial(source.download, item)
    files = dict(source.files(item, contents.notes))
    # Listing native forms may mean reading the whole run again.
    inventory = source.assets(item) if isinstance(source, HasAssets) and kinds != {"files"} else Inventory()
    contents.others += inventory.others
    if not isinstance(source, ListsStore):
        cause = "its plugin cannot list all that a run holds"
        contents.others.append(Entry("unlisted", item.label, cause, fate=Fate.NOT_CHECKED))
    index = _source_index(download, files, run, contents.others)

    assets = _assets(index, inventory, download)
    for asset in assets:
        if asset.kind in kinds:
            contents.assets.append(asset)
        else:
            contents.others.append(Entry(asset.kind, str(asset), fate=Fate.NOT_CHOSEN))

    parts = {path for asset in contents.assets for path in asset.paths}
    own_paths = _own_paths(run, assets)
    files = {path: size for path, size in files.items() if path not in own_paths}
    stamps = source.stamps(item) if files and "files" in kinds else {}
    for file in _files(files, stamps, index, download, contents, may_be_edited=not source.is_archive):
        if file.name in parts:
            contents.parts.append(file)
        elif "files" in kinds:
            contents.assets.append(file)
        else:
            contents.others.append(Entry("files", file.name, fate=Fate.NOT_CHOSEN))
    if masks:
        from .masking import with_masking

        contents.assets = with_masking(contents.assets)
        contents.parts = with_masking(contents.parts)
    return contents


def _assets(index: Index, inventory: Inventory, download: Download) -> list[Asset]:
    """The assets that a push has stored in the run, and then those that were logged to it directly."""
    native = {asset.identity: asset for asset in inventory.assets}
    assets = []
    for line in index.values():
        if line.kind != "files" and not line.held_back:
            shown = native.pop(line.shown, None) if line.shown else None
            assets.append(_restored(line, shown, download))
    return assets + [asset for asset in native.values() if asset.identity not in index]


def _own_paths(run: Run, assets: list[Asset]) -> set[str]:
    """The files that a push has made for its own use, which are not the user's to copy."""
    paths = {INDEX, *(path for asset in assets for path in asset.paths if path.startswith(OWN_FOLDER))}
    if run.manifest:  # `read` has put their content back into the run
        paths |= {path for path in OWN_FILES if path != TEXTS or run.manifest.texts}
    return paths


def file_at(source: Source, item: Item, path: str, *, masks: bool) -> Asset:
    """A file that `Source.files` does not list, so fetching it may fail."""
    from .masking import with_masking

    def download(folder: Path) -> Path:
        if not is_safe(path):
            raise PermanentError("Its path leads outside the run.")
        return source.download(item, path, folder)

    file = Asset(kind="files", name=path, size=0, version="", fetch=download)
    return with_masking([file])[0] if masks else file


def _source_index(download: Download, files: Mapping[str, int], run: Run, losses: list[Entry]) -> Index:
    try:
        index = read_index(download, files)
    except Exception as error:
        losses.append(Entry("files", INDEX, str(unless_temporary(error, run.name)), fate=Fate.NOT_CHECKED))
        return {}
    stored = sum(run.manifest.assets.values()) if run.manifest else 0
    if len(index) < stored:
        cause = f"it is gone or cut short: it lists {len(index):,} of the run's {stored:,} files and assets"
        losses.append(Entry("files", INDEX, cause))
    return index


def _restored(line: IndexLine, shown: Asset | None, download: Download) -> Asset:
    def fetch_stored(folder: Path) -> Content:
        if line.file and is_safe(line.file):
            return download(line.file, folder)
        if shown:
            return shown.fetch(folder)
        raise PermanentError("It is gone, or has changed since it was stored.")

    paths = shown.paths if shown else line.shown_paths
    if line.file:
        paths = (*paths, line.file)
    return line.as_asset(fetch_stored, paths)


def _files(
    sizes: Mapping[str, int],
    stamps: Mapping[str, float | str],
    index: Index,
    download: Download,
    contents: Contents,
    *,
    may_be_edited: bool,
) -> list[Asset]:
    """The files that may be copied. The rest are added to `contents.others`."""
    lines = {line.file: line for line in index.values() if line.kind == "files" and line.file}
    for line in lines.values():
        if line.file not in sizes and line.name not in OWN_FILES:
            contents.others.append(Entry("files", line.name, "the run once stored it, and it is gone"))
    contents.notes += remark("stray_file", names=[path for path in sizes if is_stray(path)])
    files = []
    for path, size in sizes.items():
        if is_stray(path):
            continue
        if cause := _why_not_copied(path, size):
            contents.others.append(Entry("files", path, cause))
            continue
        stamp = stamps.get(path)
        time_ms = int(stamp * 1000) if isinstance(stamp, int | float) else None
        version = _version(size, stamp)
        file = Asset(
            kind="files", name=path, time_ms=time_ms, size=size, version=version, fetch=partial(download, path)
        )
        if path in OWN_FILES:  # the run's own will take this name
            file = replace(file, name=f"{path}.found")
        elif path in lines:
            line = lines[path]
            file = replace(file, name=line.name, time_ms=line.time_ms, sha256=line.sha256, may_be_edited=may_be_edited)
        files.append(file)
    return files


def _why_not_copied(path: str, size: int) -> str | None:
    if size < 0:
        return "it is a link that leads nowhere"
    if not is_safe(path):
        return "the path leads outside the run"
    return None


def _version(size: int, stamp: float | str | None) -> str:
    """A file's `Asset.version`. Empty if the listing cannot show a change."""
    # Where times are whole seconds, a fresh file may change again within one.
    is_too_fresh = isinstance(stamp, int | float) and stamp == int(stamp) and time.time() - stamp < _COARSE_SECONDS
    return "" if stamp is None or is_too_fresh else f"{size} {stamp}"
