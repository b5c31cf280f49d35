"""The files and assets of one of our copies, as they are now."""

import tempfile
from functools import cached_property, partial
from pathlib import Path

from ...contract import Downloads, Exporter, ShowsAssets
from ...errors import PermanentError
from ...model import ABANDONED, Asset, Attempt, Identity, Index, IndexLine, sha256
from ...model.attempt import parse_attempts
from .contents import Fetched, is_safe, read_index, real_file


class CopyContents:
    """Asks the destination for each listing of one copy, once, when that listing is first needed."""

    def __init__(self, exporter: Exporter, run_id: str) -> None:
        self.exporter = exporter
        self.run_id = run_id

    @cached_property
    def files(self) -> dict[str, int]:
        return dict(self.exporter.files(self.run_id)) if self.exporter.limits.files else {}

    @cached_property
    def index(self) -> Index:
        return read_index(self.download, self.files) if isinstance(self.exporter, Downloads) else {}

    @cached_property
    def native(self) -> dict[Identity, Asset]:
        if not isinstance(self.exporter, ShowsAssets):
            return {}
        return {asset.identity: asset for asset in self.exporter.assets(self.run_id)}

    @cached_property
    def abandoned(self) -> tuple[bytes, dict[int, Attempt]]:
        """The table of the points that were taken back, and its attempts by number."""
        if not (isinstance(self.exporter, Downloads) and self.files.get(ABANDONED)):
            return b"", {}
        with tempfile.TemporaryDirectory() as folder:
            table = self.download(ABANDONED, Path(folder)).read_bytes()
        try:
            attempts = parse_attempts(table)
        except ValueError as error:
            raise PermanentError(f"The run's {ABANDONED} is damaged: {error}. Repair it or move it away.") from error
        if not table.endswith(b"\n"):
            table += b"\n"
        return table, attempts

    def download(self, path: str, folder: Path) -> Path:
        if not isinstance(self.exporter, Downloads):
            raise PermanentError(f"{self.exporter.location} cannot give a file back.")
        if not is_safe(path):
            raise PermanentError("Its path leads outside the run.")
        return self.exporter.download(self.run_id, path, folder)

    def file(self, path: str) -> Asset:
        """A file that the index does not list."""
        return Asset(kind="files", name=path, size=self.files[path], version="", fetch=partial(self.download, path))

    def fetch(self, asset: Asset, folder: Path) -> Fetched:
        if line := self.index.get(asset.identity):
            return self._fetch_indexed(line, folder)
        content = asset.fetch(folder)
        return Fetched(content, sha256(content), real_file(content, folder), is_masked=None)

    def _fetch_indexed(self, line: IndexLine, folder: Path) -> Fetched:
        """Of an asset with a native form and a plain file, this is the form that has changed, if one has."""
        shown = self.native.get(line.shown) if line.shown else None
        is_whole = bool(shown) == bool(line.shown) and all(path in self.files for path in line.paths)
        if shown:
            content = shown.fetch(folder)
            checksum = sha256(content)
            is_as_written = checksum == (line.shown_sha256 or line.sha256)
            if not is_as_written or line.file not in self.files:
                if is_as_written:
                    checksum = line.sha256
                return Fetched(content, checksum, real_file(content, folder), line.masked, is_as_written, is_whole)
            folder = folder / "plain"
            folder.mkdir()
        if not line.file or line.file not in self.files:
            raise PermanentError("It is gone.")
        file = self.download(line.file, folder)
        checksum = sha256(file)
        is_as_written = checksum in (line.sha256, *line.pending)
        return Fetched(file, checksum, real_file(file, folder), line.masked, is_as_written, is_whole)
