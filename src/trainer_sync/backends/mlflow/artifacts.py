"""A run's files, where they are not behind the tracking server."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ...storage import Place, place
from . import sdk
from .store import Artifacts


class FolderArtifacts:
    def __init__(self, root: Place) -> None:
        self._root = root

    def sizes(self) -> dict[str, int]:
        return self._root.sizes()

    def download(self, path: str, folder: Path) -> Path:
        return (self._root / path).fetch(folder)

    def upload(self, path: str, local: Path) -> None:
        (self._root / path).copy_from(local)


class _RepositoryArtifacts:
    """S3, Azure, DBFS and the like, through MLflow's own clients."""

    def __init__(self, uri: str) -> None:
        self._repository = sdk.artifact_repository(uri)

    def _below(self, folder: str | None) -> Iterator[tuple[str, int]]:
        for entry in self._repository.list_artifacts(folder):
            yield from self._below(entry.path) if entry.is_dir else [(entry.path, entry.file_size or 0)]

    def sizes(self) -> dict[str, int]:
        return dict(self._below(None))

    def download(self, path: str, folder: Path) -> Path:
        return Path(self._repository.download_artifacts(path, str(folder)))

    def upload(self, path: str, local: Path) -> None:
        target = PurePosixPath(path)
        with tempfile.TemporaryDirectory() as folder:  # the repository takes the name from the local file
            named = shutil.copyfile(local, Path(folder, target.name))
            self._repository.log_artifact(str(named), str(target.parent) if "/" in path else None)


def artifacts_at(uri: str, beside: Path | None = None) -> Artifacts:
    """`beside` is the database's folder. Its `mlruns` may have been moved along with it."""
    if len(urlsplit(uri).scheme) > 1 and not uri.startswith("file:"):
        return _RepositoryArtifacts(uri)
    path = Path(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else uri)
    if beside and not path.root:
        path = beside / path
    elif beside and not path.exists() and (moved := beside.joinpath(*path.parts[-4:])).exists():
        path = moved
    return FolderArtifacts(place(path))
