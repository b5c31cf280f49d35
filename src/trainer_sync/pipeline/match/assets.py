"""Which of a run's assets the destination lacks: by its index for a push, and by content for `verify`."""

import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from ...contract import Downloads, Exporter, ShowsAssets
from ...errors import unless_temporary
from ...model import Asset, Content, Index, IndexLine, Note
from ..notes import warning
from ..read.inventory import fetched, is_safe


def still_shown(index: Index, exporter: Exporter, run_id: str) -> Index:
    """The index without what has lost its native form, for a run that something has damaged."""
    native = {asset.identity for asset in exporter.assets(run_id)} if isinstance(exporter, ShowsAssets) else set()
    return {identity: entry for identity, entry in index.items() if entry.shown in native or not entry.shown}


def unsent(assets: Iterable[Asset], index: Index, files: Mapping[str, int], *, older: bool) -> list[Asset]:
    """It reads no content. An `older` snapshot of the run replaces nothing."""

    def is_held(asset: Asset, entry: IndexLine | None) -> bool:
        if entry is None or not (older or asset.version in (entry.version, entry.sha256)):
            return False
        return all(path in files for path in entry.shown_paths) and (
            not entry.file or files.get(entry.file) == entry.size
        )

    return [asset for asset in assets if not is_held(asset, index.get(asset.identity))]


def hashed(fetch: Callable[[Path], Content], scratch: Path) -> str | None:
    """The content's hash, or None if it cannot be read. `scratch` is an empty folder, and is left so."""
    try:
        return fetched(fetch, scratch)[1]
    except Exception as error:
        unless_temporary(error, "It")
        return None
    finally:
        if any(scratch.iterdir()):  # most fetches leave nothing, and making a folder costs more than hashing an image
            shutil.rmtree(scratch)
            scratch.mkdir()


def differences(
    assets: list[Asset], index: Index, files: Mapping[str, int], exporter: Exporter, run_id: str
) -> list[Note]:
    """Reads both sides. An asset that has a native form and a plain file must be whole in both."""
    shows = isinstance(exporter, ShowsAssets) and any(entry.shown for entry in index.values())
    native = {it.identity: it for it in exporter.assets(run_id)} if shows and isinstance(exporter, ShowsAssets) else {}

    def fault(asset: Asset, ours: str, scratch: Path) -> str | None:
        entry = index.get(asset.identity)
        path = entry.file if entry else asset.name if asset.kind == "files" else None
        if not (entry or path) or (path and not (path in files and is_safe(path))):
            return "missing"
        if entry and not all(part in files for part in entry.shown_paths):
            return "missing"
        if not isinstance(exporter, Downloads):
            return "that cannot be read back"
        copies = [(hashed(partial(exporter.download, run_id, path), scratch), ours)] if path else []
        if entry and entry.shown:
            shown = hashed(native[entry.shown].fetch, scratch) if entry.shown in native else None
            copies += [(shown, entry.shown_sha256 or ours)]
        if any(found is None for found, _ in copies):
            return "missing"
        same = all(found == wanted for found, wanted in copies) and (not entry or entry.details == asset.details)
        return None if same else "with other content"

    return _faults(assets, fault)


def differences_from(assets: list[Asset], others: list[Asset]) -> list[Note]:
    held = {other.identity: other for other in others}

    def fault(asset: Asset, ours: str, scratch: Path) -> str | None:
        theirs = hashed(held[asset.identity].fetch, scratch) if asset.identity in held else None
        return None if theirs == ours else "with other content" if theirs else "missing"

    return _faults(assets, fault)


def _faults(assets: list[Asset], fault: Callable[[Asset, str, Path], str | None]) -> list[Note]:
    """`fault` is given an asset, its hash and an empty folder."""
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        for asset in assets:
            ours = hashed(asset.fetch, Path(scratch))
            if found := fault(asset, ours, Path(scratch)) if ours else "unreadable in the source":
                faults[asset.kind, found].append(str(asset))
    return [
        note
        for (kind, why), names in faults.items()
        for note in warning("assets_differ", what=kind, fault=why, names=names)
    ]
