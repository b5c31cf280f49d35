"""A run's files: in a folder, behind the tracking server, or in a cloud's store."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from ...errors import TemporaryError
from ...storage import Place, place
from . import sdk
from .http import Connection
from .store import Artifacts


class FolderArtifacts(Artifacts):
    def __init__(self, root: Place) -> None:
        self._root = root

    def sizes(self, folder: str = "", *, deep: bool = True) -> dict[str, int]:
        inner = self._root / folder if folder else self._root
        found = inner.sizes() if deep else {name: file.stat().size for name, file in inner.listing().files.items()}
        return {f"{folder}/{name}": size for name, size in found.items()} if folder else found

    def times(self) -> dict[str, float]:
        return self._root.times()

    def is_out_of_reach(self) -> bool:
        """A run without files has no folder either. But if not even the place of `mlruns` exists, nobody can tell."""
        above = self._root.local.parents if self._root.local else ()
        return len(above) > 3 and not above[3].exists()

    def link(self, path: str, second: str) -> bool:
        """Whether the file could be given a second name."""
        if not (root := self._root.local):
            return False
        try:
            (root / second).hardlink_to(root / path)
        except OSError:
            return False
        return True

    def download(self, path: str, folder: Path) -> Path:
        return (self._root / path).fetch(folder)

    def upload(self, path: str, local: Path) -> None:
        (self._root / path).copy_from(local)


class _RepositoryArtifacts(Artifacts):
    """S3, Azure, DBFS and the like, through MLflow's own clients."""

    def __init__(self, repository: Any) -> None:
        self._repository = repository

    def _below(self, folder: str, deep: bool) -> Iterator[tuple[str, int]]:
        for entry in self._repository.list_artifacts(folder or None):
            if not entry.is_dir:
                yield entry.path, entry.file_size or 0
            elif deep:
                yield from self._below(entry.path, deep)

    def sizes(self, folder: str = "", *, deep: bool = True) -> dict[str, int]:
        return dict(self._below(folder, deep))

    def download(self, path: str, folder: Path) -> Path:
        return Path(self._repository.download_artifacts(path, str(folder)))

    def upload(self, path: str, local: Path) -> None:
        target = PurePosixPath(path)
        with tempfile.TemporaryDirectory() as folder:  # the repository takes the name from the local file
            named = shutil.copyfile(local, Path(folder, target.name))
            self._repository.log_artifact(str(named), str(target.parent) if "/" in path else None)


class _ProxiedArtifacts(Artifacts):
    def __init__(self, connection: Connection, root: str) -> None:
        self._connection, self._root = connection, root

    def _below(self, folder: str, deep: bool) -> Iterator[tuple[str, int]]:
        listing = self._connection.call("GET", "mlflow-artifacts/artifacts", path=f"{self._root}/{folder}".rstrip("/"))
        for entry in listing.get("files", ()):
            path = folder + entry["path"]
            if not entry.get("is_dir"):
                yield path, int(entry.get("file_size", 0))
            elif deep:
                yield from self._below(f"{path}/", deep)

    def sizes(self, folder: str = "", *, deep: bool = True) -> dict[str, int]:
        return dict(self._below(folder and f"{folder}/", deep))

    def _endpoint(self, path: str) -> str:
        return f"/api/2.0/mlflow-artifacts/artifacts/{quote(f'{self._root}/{path}')}"

    def download(self, path: str, folder: Path) -> Path:
        import requests

        with (
            self._connection.send("GET", self._endpoint(path), stream=True) as reply,
            (folder / "file").open("wb") as file,
        ):
            try:
                file.writelines(reply.iter_content(2**20))
            except requests.RequestException as error:
                raise TemporaryError(f"The download of {path} from {self._connection.shown} broke off.") from error
        return folder / "file"

    def upload(self, path: str, local: Path) -> None:
        with local.open("rb") as file:
            self._connection.send("PUT", self._endpoint(path), data=file)


def artifacts_behind(connection: Connection, uri: str) -> Artifacts:
    """The files of a server's run."""
    if uri.startswith("mlflow-artifacts:"):
        return _ProxiedArtifacts(connection, urlsplit(uri).path.strip("/"))
    if uri.startswith("dbfs:/databricks/mlflow-tracking/"):
        return _RepositoryArtifacts(sdk.databricks_repository(uri, connection.uri, connection.call))
    if uri.startswith("dbfs:"):
        return _RepositoryArtifacts(sdk.artifact_repository(uri, connection.uri))
    return artifacts_at(uri)


def is_remote(uri: str) -> bool:
    return "://" in uri and not uri.startswith("file:")


def artifacts_in(owner: Place, uri: str) -> Artifacts:
    """Of a run or a model in `mlruns/`. The recorded location is absolute, and so is wrong once that has moved."""
    own = owner / "artifacts"
    return FolderArtifacts(own) if own.is_dir() and not is_remote(uri) else artifacts_at(uri)


def path_at(uri: str, beside: Path | None = None, depth: int = 0) -> Path | None:
    """The folder on this machine that a location means, or None for one in a cloud or behind a server.

    `beside` is the database's folder. The path's last `depth` parts may have been moved along with it.
    """
    if len(urlsplit(uri).scheme) > 1 and not uri.startswith("file:"):
        return None
    path = Path(url2pathname(urlsplit(uri).path) if uri.startswith("file:") else uri)
    if beside and not path.root:
        return beside / path
    if beside and not path.exists() and (moved := beside.joinpath(*path.parts[-depth:])).exists():
        return moved
    return path


def artifacts_at(uri: str, beside: Path | None = None, depth: int = 0) -> Artifacts:
    path = path_at(uri, beside, depth)
    return FolderArtifacts(place(path)) if path else _RepositoryArtifacts(sdk.artifact_repository(uri))
