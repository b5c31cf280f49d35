"""Sends a run's files and assets. One that is refused or unreadable does not keep the others back."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from ...contract import Downloads, Exporter, Limits, ShowsAssets
from ...errors import TemporaryError, unless_temporary
from ...model import (
    ASSETS,
    INDEX,
    Asset,
    Content,
    Identity,
    Index,
    IndexLine,
    digest,
    index_file,
    listed,
    sha256,
)
from ...model.asset import EARLIER
from ...storage import copy_progress
from ..read.contents import Fetched, fetch, is_safe
from ..read.scratch import Scratch

_BATCH_ASSETS = 1000
_BATCH_BYTES = 64 * 2**20
_INDEX_SECONDS = 60
_ENDINGS = {"tables": "json", "histograms": "json", "system": "json", "text": "txt", "console": "log"}


def _keeps_its_name(file: Asset, limits: Limits, *, has_images: bool) -> bool:
    if file.name == INDEX or file.name.startswith(f"{ASSETS}/"):
        return False
    reserved = [limits.refused_files, limits.files_hiding_images if has_images else None]
    return is_safe(file.name) and not any(re.fullmatch(pattern, file.name) for pattern in reserved if pattern)


def _line_for(asset: Asset, fetched: Fetched) -> IndexLine:
    return IndexLine.of(asset, fetched.size, fetched.sha256, masked=bool(fetched.is_masked))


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
    """Splits the assets into batches. An artifact's files stay together, and so do the values of one name and step."""

    def whole(asset: Asset) -> tuple[str, str, float]:
        name = asset.name.partition("/")[0] if asset.kind == "artifacts" else asset.name
        return asset.kind, name, -1 if asset.step is None else asset.step

    batch = list[Asset]()
    size = 0
    for _, group in groupby(sorted(assets, key=lambda asset: (*whole(asset), asset.position)), whole):
        if len(batch) >= _BATCH_ASSETS or size >= _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
        members = list(group)
        batch += members
        size += sum(asset.size for asset in members)
    if batch:
        yield batch


def _holds(asset: Asset, hash: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return sha256(asset.fetch(Path(scratch))) == hash
        except Exception as error:
            unless_temporary(error, str(asset))
            return False


class Uploads:
    """The files and assets of one write."""

    def __init__(self, exporter: Exporter, run_id: str, index: Index, copied: Callable[[int], None]) -> None:
        """`copied` hears how many further bytes are done, and may raise to stop."""
        self._exporter = exporter
        self._run_id = run_id
        self._copied = copied
        self.index = dict(index)
        self.refused: dict[str, str] = {}
        """The cause for each that has not arrived."""
        self.masked: list[str] = []
        self.stale: list[str] = []
        """Those of which the tracker goes on showing an earlier content."""
        self.held_back: dict[Identity, tuple[Asset, str]] = {}
        self.plain = Counter[str]()
        self.altered = Counter[str]()
        self._unconfirmed: dict[str, int] = {}
        self._due = 0
        self._native: dict[Identity, Asset] = {}
        self._taken: set[Identity] = set()
        """The native forms that stand for other assets."""
        self._has_images = False

    def send(self, assets: Sequence[Asset], *, after_a_kill: bool) -> None:
        """The index is written last. What a kill leaves unlisted there is found again by its content."""
        indexed_at = time.monotonic()
        self._note_what_is_shown(assets)
        if any(line.pending for line in self.index.values()):
            self._send_index()
        earlier = [asset for asset in assets if asset.kind == "files" and asset.name.startswith(EARLIER)]
        self._send_files(earlier)
        # A file is not replaced unless its earlier version is safe.
        unsafe = {name.split("/", 2)[-1] for name in self.refused}
        names = {asset.name for asset in earlier} | unsafe
        for batch in _batches(asset for asset in assets if asset.kind != "files" or asset.name not in names):
            self._send_files([asset for asset in batch if asset.kind == "files"])
            self._send_assets([asset for asset in batch if asset.kind != "files"], after_a_kill)
            if time.monotonic() > indexed_at + _INDEX_SECONDS:
                self._send_index()
                indexed_at = time.monotonic()
        self._send_index()
        self._confirm()

    def _note_what_is_shown(self, assets: Sequence[Asset]) -> None:
        """Notes the run's native forms, and which of them stand for other assets than those to send."""
        if isinstance(self._exporter, ShowsAssets) and any(asset.kind != "files" for asset in assets):
            self._native = {asset.identity: asset for asset in self._exporter.assets(self._run_id)}
        renewed = {asset.identity for asset in assets}
        self._taken = {line.shown for line in self.index.values() if line.shown and line.identity not in renewed}
        self._has_images = any(identity[0] == "images" for identity in (*renewed, *self.index))

    @contextmanager
    def _attempt(self, names: Iterable[object]) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failure = unless_temporary(error, self._exporter.location)
            self.refused.update(dict.fromkeys(map(str, names), str(failure)))

    def _advance(self, more: int) -> None:
        """Reports progress within one file or asset, and never more than its size."""
        more = min(more, self._due)
        self._due -= more
        self._copied(more)

    def _upload(self, path: str, content: Content, folder: Path) -> None:
        local = content if isinstance(content, Path) else folder / "upload"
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

    def _send_index(self) -> None:
        if self.index and isinstance(self._exporter, Downloads):
            with self._attempt([INDEX]), tempfile.TemporaryDirectory() as folder:
                self._upload(INDEX, index_file(self.index.values()), Path(folder))

    def _confirm(self) -> None:
        sizes = self._unconfirmed
        with self._attempt(sizes):
            held = self._exporter.files(self._run_id) if sizes else {}
            # A log that is still being written may have grown on its way.
            if lost := [path for path, size in sizes.items() if held.get(path, -1) < size]:
                raise TemporaryError(
                    f"{self._exporter.location} accepted {listed(lost)} but does not list it. Push again."
                )

    def _fetch(self, asset: Asset, folder: Path) -> Fetched | None:
        """The asset's content, or None if it is held back."""
        fetched = fetch(asset, folder)
        if fetched.held_back:
            self.held_back[asset.identity] = asset, fetched.held_back
            if fetched.is_as_written or asset.identity not in self.index:  # a sound version's line stays
                self.index[asset.identity] = IndexLine.of(asset, asset.size, "")._replace(held_back=fetched.held_back)
            return None
        if fetched.is_masked:
            self.masked.append(str(asset))
        return fetched

    def _send_files(self, files: list[Asset]) -> None:
        with closing(Scratch()) as scratch:
            for file in files:
                self._due = 0 if file.is_own_file else file.size
                with self._attempt([file]):
                    folder = scratch.empty()
                    if fetched := self._fetch(file, folder):
                        line = _line_for(file, fetched)._replace(file=self._path_for(file))
                        self._upload(str(line.file), fetched.content, folder)
                        self.index[file.identity] = line
                        if line.file != file.name:
                            self.plain["files"] += 1
                self._advance(file.size)

    def _path_for(self, file: Asset) -> str:
        if (line := self.index.get(file.identity)) and line.file and is_safe(line.file):
            return line.file
        keeps_its_name = _keeps_its_name(file, self._exporter.limits, has_images=self._has_images)
        return file.name if keeps_its_name else plain_path(file)

    def _send_assets(self, batch: list[Asset], after_a_kill: bool) -> None:
        if not batch:
            return
        additions: list[tuple[Asset, IndexLine, tuple[Asset, Content]]] = []
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "first")
            folder.mkdir()
            for at, asset in enumerate(batch):
                self._due = asset.size
                with self._attempt([asset]):
                    if any(folder.iterdir()):  # most fetches leave it empty
                        folder = Path(scratch, str(at))
                        folder.mkdir()
                    if fetched := self._fetch(asset, folder):
                        line, addition = self._place(asset, fetched, folder, after_a_kill)
                        if addition:
                            additions.append((asset, line, addition))
                        else:
                            self.index[line.identity] = line
                self._advance(asset.size)
            if additions and isinstance(self._exporter, ShowsAssets):
                with self._attempt(asset for asset, _, _ in additions):
                    self._exporter.add(self._run_id, [addition for _, _, addition in additions])
                    self.index.update({line.identity: line for _, line, _ in additions})

    def _place(
        self, asset: Asset, fetched: Fetched, folder: Path, after_a_kill: bool
    ) -> tuple[IndexLine, tuple[Asset, Content] | None]:
        """The asset's index line, and its native form if that is still to be added. Uploads a plain file if need be."""
        line = _line_for(asset, fetched)
        line, addition = self._native_form(asset, fetched, line, after_a_kill)
        earlier = self.index.get(asset.identity)
        if not line.shown and earlier and earlier.shown and earlier.shown in self._native:
            # The tracker goes on showing the earlier content, and the plain file has the present one.
            shown_sha256 = earlier.shown_sha256 or earlier.sha256
            if shown_sha256 != line.sha256:
                self.stale.append(str(asset))
            line = line._replace(shown=earlier.shown, shown_sha256=shown_sha256, shown_paths=earlier.shown_paths)
        if line.shown_sha256 or not line.shown:
            path = plain_path(asset)
            self._upload(path, fetched.content, folder)
            line = line._replace(file=path)
            if not line.shown:
                self.plain[asset.kind] += 1
        return line, addition

    def _native_form(
        self, asset: Asset, fetched: Fetched, line: IndexLine, after_a_kill: bool
    ) -> tuple[IndexLine, tuple[Asset, Content] | None]:
        """The line with the form in which the tracker shows the asset, and that form unless the run has it already."""
        if not isinstance(self._exporter, ShowsAssets):
            return line, None
        form = self._exporter.fit(replace(asset, paths=(), mask=None), fetched.content)
        if not form:
            return line, None
        shown, content = form
        shown_sha256 = line.sha256 if content is fetched.content else sha256(content)
        held = self._native.get(shown.identity)
        is_held = held is not None and _holds(held, shown_sha256)
        if shown.identity in self._taken or not (is_held or self._is_free(shown, asset, after_a_kill)):
            return line, None
        self._taken.add(shown.identity)
        paths = held.paths if held and is_held else shown.paths  # `--files` may have brought it
        line = line._replace(shown=shown.identity, shown_paths=paths)
        if shown_sha256 != line.sha256:
            line = line._replace(shown_sha256=shown_sha256)
            self.altered[asset.kind] += 1
        return line, None if is_held else form

    def _is_free(self, shown: Asset, asset: Asset, after_a_kill: bool) -> bool:
        """No tracker replaces the value of a step, or leaves a gap among a step's values."""
        if shown.identity in self._native:
            earlier = self.index.get(asset.identity)
            is_ours = after_a_kill or (earlier is not None and earlier.shown == shown.identity)
            if shown.step is not None or not is_ours:
                return False
        before = (*shown.identity[:3], shown.position - 1)
        return not shown.position or before in self._native or before in self._taken
