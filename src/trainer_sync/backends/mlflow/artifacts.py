"""A run's files in a folder, and which artifact URIs mean one."""

from pathlib import Path
from urllib.parse import urlsplit

from ...storage import Place, place
from ...toolkit.stamps import stamp_of_folder
from .remote_artifacts import RemoteArtifacts
from .store import Artifacts

SERVED = "mlflow-artifacts:"
"""Begins a location whose files only the tracking server knows the place of."""


class FolderArtifacts(Artifacts):
    def __init__(self, root: Place) -> None:
        self._root = root

    def sizes(self, folder: str = "", *, deep: bool = True) -> dict[str, int]:
        inner = self._root / folder if folder else self._root
        by_name = inner.sizes() if deep else {name: file.stat().size for name, file in inner.listing().files.items()}
        return {f"{folder}/{name}": size for name, size in by_name.items()} if folder else by_name

    def times(self) -> dict[str, float]:
        return self._root.times()

    def stamp(self) -> object | None:
        return stamp_of_folder(self._root)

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


def below(location: str, *names: str) -> str:
    path, mark, query = location.partition("?") if "://" in location else (location, "", "")
    return "/".join((path.rstrip("/"), *names)) + mark + query


def is_remote(uri: str) -> bool:
    return "://" in uri and not uri.startswith("file:")


def artifacts_in(owner: Place, uri: str, remote: RemoteArtifacts) -> Artifacts:
    """The files of a run or a model in `mlruns/`.

    The recorded location is absolute, and so is wrong once that has moved.
    """
    own = owner / "artifacts"
    return FolderArtifacts(own) if own.is_dir() and not is_remote(uri) else artifacts_at(uri, remote)


def path_of_file_uri(uri: str) -> str:
    from urllib.request import url2pathname  # it brings a whole HTTP client

    return url2pathname(urlsplit(uri).path)


def path_at(uri: str, beside: Path | None = None, depth: int = 0) -> Path | None:
    """The folder on this machine that a location means, or None for one in a cloud or behind a server.

    `beside` is the database's folder. The path's last `depth` parts may have been moved along with it.
    """
    if len(urlsplit(uri).scheme) > 1 and not uri.startswith("file:"):
        return None
    path = Path(path_of_file_uri(uri) if uri.startswith("file:") else uri)
    if beside and not path.root:
        return beside / path
    if beside and not path.exists() and (moved := beside.joinpath(*path.parts[-depth:])).exists():
        return moved
    return path


def artifacts_at(uri: str, remote: RemoteArtifacts, beside: Path | None = None, depth: int = 0) -> Artifacts:
    path = path_at(uri, beside, depth)
    return FolderArtifacts(place(path)) if path else remote.at(uri)
