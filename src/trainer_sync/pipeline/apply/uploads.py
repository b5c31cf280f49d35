"""Sends a run's files and assets. One that is refused or unreadable does not keep the others back."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ...contract import Exporter, ShowsAssets
from ...errors import TemporaryError, unless_temporary
from ...model import ASSETS, INDEX, Asset, Content, Identity, Index, IndexLine, digest, index_file, listed, sha256
from ...storage import copy_progress
from ..match.assets import hashed
from ..match.files import hides_images, is_accepted
from ..read.inventory import fetched

_BATCH_ASSETS, _BATCH_BYTES = 1000, 64 * 2**20
_INDEX_SECONDS = 60
_ENDINGS = {"tables": "json", "histograms": "json", "system": "json", "text": "txt", "console": "log"}


def plain_path(asset: Asset) -> str:
    """Where an asset lies among the run's files. It is made of safe characters, whatever the source called it."""

    def safe(text: object, most: int) -> str:
        return re.sub(r"[^A-Za-z0-9_.-]|\.(?=\.|$)|^\.|(?<=tf)(?=events)", "_", str(text)[-most:])

    folder, slash, file = asset.name.partition("/") if asset.kind == "artifacts" else (asset.name, "", "")
    if asset.kind == "files" or slash:
        leaf = f"{digest(asset.identity)[:6]}-{safe(file or folder, 100)}"
    else:
        ending = safe(
            asset.details.get("format") or _ENDINGS.get(asset.kind, "json" if asset.kind == "artifacts" else "bin"), 10
        )
        leaf = f"{'all' if asset.step is None else format(asset.step, '09')}-{asset.position}.{ending}"
    return f"{ASSETS}/{asset.kind}/{safe(folder, 80)}-{digest(folder)[:6]}/{leaf}"


def _batches(assets: Iterable[Asset]) -> Iterator[list[Asset]]:
    """An artifact's files stay together, and so do the values of one name and step."""

    def whole(asset: Asset) -> tuple[str, str, float]:
        name = asset.name.partition("/")[0] if asset.kind == "artifacts" else asset.name
        return asset.kind, name, -1 if asset.step is None else asset.step

    batch, size = list[Asset](), 0
    for _, group in groupby(sorted(assets, key=lambda asset: (*whole(asset), asset.position)), whole):
        if len(batch) >= _BATCH_ASSETS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch += (members := list(group))
        size += sum(asset.size for asset in members)
    yield from filter(None, [batch])


def _holds(asset: Asset, hash: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        return hashed(asset.fetch, Path(scratch)) == hash


class Uploads:
    def __init__(self, exporter: Exporter, run_id: str, copied: Callable[[int], None]) -> None:
        """`copied` hears how many further bytes are done, and may raise to stop."""
        self._exporter, self._run_id, self._copied = exporter, run_id, copied
        self._unconfirmed: dict[str, int] = {}
        self._due = 0
        self.refused: dict[str, str] = {}
        """The cause for each that has not arrived."""
        self.plain, self.altered = Counter[str](), Counter[str]()

    @contextmanager
    def _attempt(self, names: Iterable[object]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failure = unless_temporary(error, self._exporter.location)
            self.refused.update(dict.fromkeys(map(str, names), str(failure)))

    def _upload(self, path: str, content: Content, folder: Path) -> None:
        local = content if isinstance(content, Path) else folder / "content"
        if isinstance(content, bytes):
            local.write_bytes(content)
        size = local.stat().st_size
        listening = copy_progress.set(self._advance)
        try:
            self._exporter.upload(self._run_id, path, local)
        finally:
            copy_progress.reset(listening)
            if local is not content:
                local.unlink()
        self._unconfirmed[path] = size

    def _advance(self, more: int) -> None:
        """Within one file or asset."""
        more = min(more, self._due)
        self._due -= more
        self._copied(more)

    def send_file(self, path: str, fetch: Callable[[Path], Content], size: int = 0) -> None:
        self._due = size
        with self._attempt([path]), tempfile.TemporaryDirectory() as folder:
            self._upload(path, fetch(Path(folder)), Path(folder))
        self._advance(size)

    def confirm(self) -> None:
        sizes, self._unconfirmed = self._unconfirmed, {}
        with self._attempt(sizes):
            held = self._exporter.files(self._run_id) if sizes else {}
            # A log that is still being written may have grown on its way.
            if lost := [path for path, size in sizes.items() if held.get(path, -1) < size]:
                raise TemporaryError(
                    f"{self._exporter.location} accepted {listed(lost)} but does not list it. Push again."
                )

    def send_assets(self, assets: Sequence[Asset], index: Index) -> None:
        """The index is written last. What a kill leaves unlisted there is found again by its content."""
        exporter, indexed = self._exporter, time.monotonic()
        native = {it.identity: it for it in exporter.assets(self._run_id)} if isinstance(exporter, ShowsAssets) else {}
        renewed = {asset.identity for asset in assets}
        taken = {entry.shown for entry in index.values() if entry.shown and entry.identity not in renewed}
        for batch in _batches(assets):
            entries, additions = dict[str, IndexLine](), dict[str, tuple[Asset, Content]]()
            with tempfile.TemporaryDirectory() as scratch:
                (folder := Path(scratch, "first")).mkdir()
                for at, asset in enumerate(batch):
                    self._due = asset.size
                    with self._attempt([asset]):
                        if any(folder.iterdir()):  # most fetches leave it empty
                            (folder := Path(scratch, str(at))).mkdir()
                        entry, addition = self._place(asset, folder, native, taken)
                        entries[str(at)] = entry
                        additions |= {str(at): addition} if addition else {}
                    self._advance(asset.size)
                if additions and isinstance(exporter, ShowsAssets):
                    waiting = {at: entries.pop(at) for at in additions}
                    with self._attempt(batch[int(at)] for at in additions):
                        exporter.add(self._run_id, list(additions.values()))
                        entries |= waiting
            index.update({entry.identity: entry for entry in entries.values()})
            if time.monotonic() > indexed + _INDEX_SECONDS:
                self.send_file(INDEX, lambda _: index_file(index.values()))
                indexed = time.monotonic()
        self.send_file(INDEX, lambda _: index_file(index.values()))

    def _place(
        self, asset: Asset, folder: Path, native: dict[Identity, Asset], taken: set[Identity]
    ) -> tuple[IndexLine, tuple[Asset, Content] | None]:
        """Its index entry, and its native form if that is still to be added. Uploads a plain file if it needs one."""
        exporter, (content, own_hash) = self._exporter, fetched(asset.fetch, folder)
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        entry = IndexLine(*asset.identity, asset.time_ms, asset.details, size, asset.version, own_hash)
        fitted = None
        if isinstance(exporter, ShowsAssets) and asset.kind != "files":
            fitted = exporter.fit(replace(asset, paths=()) if asset.paths else asset, content)
        if fitted:
            shown, hash = fitted[0], entry.sha256 if fitted[1] is content else sha256(fitted[1])
            there, before = native.get(shown.identity), (*shown.identity[:3], shown.position - 1)
            is_there = there is not None and _holds(there, hash)
            # No tracker replaces the value of a step, or leaves a gap among a step's values.
            is_free = (there is None or shown.step is None) and (
                not shown.position or before in native or before in taken
            )
            if shown.identity not in taken and (is_there or is_free):
                taken.add(shown.identity)
                exact = hash == entry.sha256
                paths = there.paths if there and is_there else shown.paths  # `--files` may have brought it
                entry = entry._replace(shown=shown.identity, shown_sha256=None if exact else hash, shown_paths=paths)
                self.altered[asset.kind] += not exact
            fitted = fitted if entry.shown and not is_there else None
        if entry.shown_sha256 or not entry.shown:
            as_it_is = asset.kind == "files" and is_accepted(asset.name, exporter.limits)
            as_it_is = as_it_is and not hides_images(asset.name, exporter.limits)
            self._upload(path := asset.name if as_it_is else plain_path(asset), content, folder)
            entry = entry._replace(file=path)
            self.plain[asset.kind] += not (entry.shown or as_it_is)
        return entry, fitted
