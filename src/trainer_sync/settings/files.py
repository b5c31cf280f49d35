"""Where settings may lie, and where they may not."""

import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import chdir, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from .. import registry
from ..errors import TrainerSyncError
from ..pipeline.discover.locations import Sources, locate
from ..privacy.trust import user_folder

PREFIX = "TRAINER_SYNC_"
PROJECT_FILE = "trainer-sync.toml"
PYPROJECT = "pyproject.toml"

_OUR_TABLE = re.compile(rb"""(?m)^[^#\n]*\btool\s*\.\s*["']?trainer-sync\b""")
_PART_OF_A_RUN = re.compile(r"trainer_state\.json|log_history\.json|checkpoint-\d+|last-checkpoint")


class Spec(NamedTuple):
    """A destination as a file spells it."""

    text: str
    folder: Path | None
    """What a relative path in it is relative to, if not the working directory."""

    def anchored(self) -> str:
        """The same place from each of a project's sub-folders. Only the plugin knows what in it is a path."""
        name = self.text.partition(":")[0]
        if self.folder is None or self.folder == Path.cwd() or name not in registry.names("exporter"):
            return self.text
        with chdir(self.folder):
            exporter = registry.open_exporter(self.text)
            return exporter.address if exporter.folder and exporter.address.startswith(f"{name}:") else self.text


class SettingsFile(NamedTuple):
    path: Path
    of_project: bool
    """False for the user's own file."""


def files() -> Iterator[SettingsFile]:
    """The projects' files, the nearest first, and then the user's."""
    here = Path.cwd()
    for folder in (here, *here.parents):
        with suppress(OSError):
            if folder != here and folder.stat().st_mode & stat.S_ISVTX:  # anyone may put a file in /tmp or /scratch
                break
            if (folder / PROJECT_FILE).is_file():
                yield SettingsFile(folder / PROJECT_FILE, of_project=True)
            elif _OUR_TABLE.search((folder / PYPROJECT).read_bytes()):
                yield SettingsFile(folder / PYPROJECT, of_project=True)
    with suppress(OSError, RuntimeError):  # a batch job may have no home
        if (path := user_folder() / "config.toml").is_file():
            yield SettingsFile(path, of_project=False)


def source_folders(typed: Iterable[Any]) -> list[Path]:
    """The local folders that are read. A state or a checkpoint stands for its run's folder."""
    folders = []
    with closing(Sources(None)) as sources:
        for source in typed:
            with suppress(TrainerSyncError):  # the command reports it
                if folder := locate(source, sources).folder:
                    folder = folder.resolve()
                    while _PART_OF_A_RUN.fullmatch(folder.name):
                        folder = folder.parent
                    folders.append(folder)
    return folders
