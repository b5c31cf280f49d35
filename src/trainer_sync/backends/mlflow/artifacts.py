"""A run's files in a folder, and which artifact URIs mean one."""

from pathlib import Path
from urllib.parse import urlsplit

from ...storage import Place, place
from ...toolkit.stamps import stamp_of_folder
from .remote_artifacts import RemoteArtifacts
from .store import Artifacts

SERVED = "mlflow-artifacts:"
"""Begins a location whose files only the tracking server knows the place of."""
# How many parts of a location lie below the folder of a database, and move with that.
EXPERIMENT_DEPTH = 2  # mlruns/EXPERIMENT
RUN_DEPTH = 4  # mlruns/EXPERIMENT/RUN/artifacts
MODEL_DEPTH = 5  # mlruns/EXPERIMENT/models/MODEL/artifacts, and likewise for a trace


class FolderArtifacts(Artifacts):
    def __init__(self, root: Place) -> None:
        self._root = root

    def sizes(self, folder: str = "", *, deep: bool = True) -> dict[str, int]:
        inner = self._root / folder if folder else self._root
        sizes = inner.sizes() if deep else {name: file.stat().size for name, file in inner.listing().files.items()}
        return {f"{folder}/{name}": size for name, size in sizes.items()} if folder else sizes

    def times(self) -> dict[str, float]:
        return self._root.times()

    def stamp(self) -> object | None:
        return stamp_of_folder(self._root)

    def is_out_of_reach(self) -> bool:
        """Whether the folder around `mlruns/EXPERIMENT/RUN/artifacts` is missing, as on another machine.

        A run without files has no folder either, so a missing part further down says nothing.
        """
        above = self._root.local.parents if self._root.local else ()
        return len(above) >= RUN_DEPTH and not above[RUN_DEPTH - 1].exists()

    def link(self, path: str, second: str) -> bool:
        """Gives the file a second name, by a hard link. False if that is not possible."""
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
    """The location of a path inside this one. A URL keeps its query at the end."""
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


def path_at(uri: str, store_folder: Path | None = None, depth: int = 0) -> Path | None:
    """The folder on this machine that a location means, or None for one in a cloud or behind a server.

    The path's last `depth` parts may have been moved along with the store, which is now in `store_folder`.
    """
    if len(urlsplit(uri).scheme) > 1 and not uri.startswith("file:"):
        return None
    path = Path(path_of_file_uri(uri) if uri.startswith("file:") else uri)
    if store_folder and not path.root:
        return store_folder / path
    if store_folder and not path.exists() and (moved := store_folder.joinpath(*path.parts[-depth:])).exists():
        return moved
    return path


def artifacts_at(uri: str, remote: RemoteArtifacts, store_folder: Path | None = None, depth: int = 0) -> Artifacts:
    path = path_at(uri, store_folder, depth)
    return FolderArtifacts(place(path)) if path else remote.at(uri)
