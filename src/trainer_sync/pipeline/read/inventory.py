"""Lists a source run's assets, without reading them. Those of a run that we once stored are given back as they came."""

import re
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ...contract import HasAssets, Item, Source
from ...errors import PermanentError, unless_temporary
from ...model import INDEX, Asset, Content, Index, IndexLine, Inventory, as_bytes, parse_index, sha256
from ...privacy import mask_value, masked_copy


def is_safe(path: str) -> bool:
    """Whether a path stays inside its run."""
    parts = re.split(r"[/\\]", path)
    return not ({"", ".", ".."} & set(parts) or re.match(r"\w:", path) or "\0" in path)


def read_index(download: Callable[[str, Path], Path], files: Mapping[str, int]) -> Index:
    if INDEX not in files:
        return {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            return parse_index(download(INDEX, Path(folder)))
        except (ValueError, TypeError, AttributeError) as error:
            raise PermanentError(f"The run's {INDEX} is damaged. Delete it, and push the run again.") from error


def inventory(source: Source, item: Item, files: Mapping[str, int]) -> Inventory:
    found = source.assets(item) if isinstance(source, HasAssets) else Inventory()
    for entry in found.others:
        found.unsupported[entry.kind] = found.unsupported.get(entry.kind, 0) + entry.count
    native, download = {asset.identity: asset for asset in found.assets}, partial(source.download, item)
    try:
        index = read_index(download, files)
    except Exception as error:
        failure = unless_temporary(error, item.label)
        index, found.unreadable = {}, [*found.unreadable, str(failure)]
    stored = sum(item.run.manifest.assets.values()) if item.run and item.run.manifest else 0
    if len(index) < stored and not found.unreadable:
        found.unreadable = [f"{INDEX} is gone or cut short: it lists {len(index):,} of the run's {stored:,} assets"]
    restored = [
        _restored(entry, native.pop(entry.shown, None) if entry.shown else None, download) for entry in index.values()
    ]
    assets = [*restored, *(asset for asset in native.values() if asset.identity not in index)]
    return replace(found, assets=[_MASKS[asset.kind](asset) if asset.kind in _MASKS else asset for asset in assets])


@dataclass(slots=True)
class _Stored:
    """Fetches what an index lists, and checks its hash."""

    entry: IndexLine
    shown: Asset | None
    download: Callable[[str, Path], Path]

    def __call__(self, folder: Path) -> Content:
        file, shown = self.entry.file, self.shown
        content = self.download(file, folder) if file and is_safe(file) else shown and shown.fetch(folder)
        if isinstance(content, Path | bytes) and sha256(content) == self.entry.sha256:
            return content
        raise PermanentError("It is gone, or has changed since it was stored.")


def fetched(fetch: Callable[[Path], Content], folder: Path) -> tuple[Content, str]:
    """The content and its hash, which is worked out only once."""
    content = fetch(folder)
    return content, fetch.entry.sha256 if isinstance(fetch, _Stored) else sha256(content)


def _restored(entry: IndexLine, shown: Asset | None, download: Callable[[str, Path], Path]) -> Asset:
    fields = {name: getattr(entry, name) for name in ("kind", "name", "step", "position", "time_ms", "details", "size")}
    paths = (*(shown.paths if shown else entry.shown_paths), *filter(None, [entry.file]))
    return Asset(**fields, version=entry.sha256, paths=paths, fetch=_Stored(entry, shown, download))


def _masked_console(console: Asset) -> Asset:
    def fetch(folder: Path) -> Path:
        if isinstance(content := console.fetch(folder), bytes):
            (folder / "console").write_bytes(content)
        return masked_copy("console.log", folder / "console" if isinstance(content, bytes) else content, folder)[0]

    return replace(console, fetch=fetch)


def _masked_text(text: Asset) -> Asset:
    def fetch(folder: Path) -> bytes:
        logged = as_bytes(text.fetch(folder)).decode(errors="surrogateescape")
        return str(mask_value(text.name, logged)).encode(errors="surrogateescape")

    return replace(text, fetch=fetch)


_MASKS = {"console": _masked_console, "text": _masked_text}
