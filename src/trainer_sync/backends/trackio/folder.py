"""Where Trackio keeps a project, and what a target names."""

import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from ...contract import PermanentError, UsageError
from ...toolkit import CopyFolder, Place, place, sha256, writable

STREAMS = ("stdout", "stderr", "output")
_OWN_MEDIA = re.compile(r"[0-9a-f]{32}(-[0-9]+)?\.[a-z0-9]{1,10}")
# Trackio refuses these, since they would collide with another project's side files.
_RESERVED = re.compile(
    r"registry-.*|.+_(system|configs|traces|artifacts|artifact_versions|artifact_aliases|run_artifact_links)"
)


def file_name(project: str) -> str:
    """Trackio takes all names with the same file name for one project."""
    return "".join(char for char in project if char.isalnum() or char in "-_") or "default"


def writable_name(project: str) -> str:
    name = file_name(project)
    return re.sub("^registry-", "registry_", name) + "-runs" if _RESERVED.fullmatch(name) else name


def default_root() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    home = Path(os.path.expandvars(os.environ.get("HF_HOME") or cache))
    return Path(os.environ.get("TRACKIO_DIR") or home / "trackio").expanduser().absolute()


class Folder:
    """A target is a project of the default folder, or a path: a folder, or one project's `.db` file."""

    def __init__(self, target: str | None) -> None:
        self.root = default_root()
        self.project = target
        self.named_file = False
        if target and re.search(r"[/\\]|\.db$|^(\.\.?|~)$", target):
            if (path := place(target).local) is None:
                raise UsageError("Trackio's databases must be on a disk. Copy the folder there, and name the copy.")
            self.named_file = path.suffix == ".db" and not path.is_dir()
            self.root, self.project = (path.parent, path.stem) if self.named_file else (path, None)
        elif target:
            self.project = file_name(target)
        self.location = f"trackio:{target}" if target else "trackio"

    @property
    def path(self) -> Path:
        return self.database(self.project) if self.project else self.root

    @property
    def address(self) -> str:
        return f"trackio:{self.path.resolve()}"

    def database(self, project: str) -> Path:
        return self.root / f"{project}.db"


class RunFolder(NamedTuple):
    """The places of one run. Those that we fill go by its id, since its name may change, or be no file name."""

    root: Path
    project: str
    run_id: str

    @property
    def database(self) -> Path:
        return self.root / f"{self.project}.db"

    @property
    def media(self) -> Path:
        return self.root / "media" / self.project / file_name(self.run_id)

    @property
    def files(self) -> Place:
        """On the project's Files page, since Trackio has no files of a run."""
        return place(self.media.parent / "files" / f"run-{self.media.name}")

    def media_files(self) -> int:
        return len(place(self.media).listing().files)

    def below_root(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def writable(self, file: Path) -> Place:
        return writable(place(self.root), self.below_root(file))

    @property
    def stored_media(self) -> CopyFolder:
        return CopyFolder(place(self.root), self.below_root(self.media))

    @property
    def stored_files(self) -> CopyFolder:
        return CopyFolder(place(self.root), f"media/{self.project}/files/run-{self.media.name}")

    def own_consoles(self, run_name: str) -> list[Path]:
        return [self.console(run_name, stream) for stream in STREAMS]

    def is_own_media(self, name: str) -> bool:
        """We name a media file by its content's hash. A console lies there if the run's name is no folder's."""
        if _OWN_MEDIA.fullmatch(name):
            return sha256(self.media / name).startswith(name[:32])
        return name in (file.name for file in self.own_consoles(""))

    def _inside(self, top: str, path: str) -> Path:
        base = os.path.normpath(self.root.absolute() / top)
        if not (file := Path(os.path.normpath(Path(base, path)))).is_relative_to(base):
            raise PermanentError(f"Its path {path} leads outside {self.root / top}.")
        return file

    def logged_file(self, path: str) -> Path:
        """The first releases counted a value's path from the folder above `media`."""
        path = str(path).replace("\\", "/")
        return self._inside("media", path.removeprefix("media/") if path.startswith(f"media/{self.project}/") else path)

    def blob(self, digest: str) -> Path:
        return self._inside("artifacts", f"{self.project}/blobs/sha256/{digest[:2]}/{digest}")

    def console(self, run_name: str, stream: str) -> Path:
        """Where the dashboard looks, unless the run's name leads elsewhere."""
        parts = re.split(r"[/\\]", run_name)
        usable = all(part.strip(". ") and len(part.encode()) < 250 and not re.search("[:\0]", part) for part in parts)
        folder = self.media.parent / run_name if usable and parts[0] != "files" else self.media
        return folder / f"console-{stream}-{hashlib.sha256(self.run_id.encode()).hexdigest()}-0000.log"

    def consoles(self, run_name: str) -> dict[str, list[Path]]:
        """Each stream's chunks. Where ours have the stream in their name, Trackio's own have a date."""
        pattern = self.console(run_name, "*")
        streams = dict[str, list[Path]]()
        for chunk in sorted(pattern.parent.glob(pattern.name.replace("-0000.", "-*."))):
            stream = chunk.name.split("-")[1]
            streams.setdefault(stream if stream in STREAMS else "output", []).append(chunk)
        return streams
