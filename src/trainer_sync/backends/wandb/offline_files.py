"""The files in and around a run's offline folders: which are the run's, which are W&B's litter, and which are stray."""

import filecmp
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...model import UNKNOWN, Entry
from ...storage import Place, is_litter, is_stray
from ...toolkit import unclaimed
from . import details, layout
from .offline_reader import RUN_FOLDER, RunFiles

_RUNS_LITTER = re.compile(r"logs/(core-)?debug[\w.-]*\.log|[^/]+\.wandb\.(synced|syncstate|lock)")
"""In a run's folder: the SDK's logs of itself, and the marks that `wandb sync` leaves."""
_STORES_LITTER = re.compile(
    r"(^|/)wandb/(latest-run|settings|wandb-resume\.json|\.gitignore|(logs/)?(core-)?debug[\w.-]*\.log)$"
)
"""Beside the runs: the SDK's logs and settings, and its two pointers to the last run."""


def has_own_folder(file: Place, run_id: str) -> bool:
    """False if somebody has moved the `.wandb` file among other things."""
    name = file.parent.name
    return name.startswith(("run-", "offline-run-")) and (run_id in name or bool(RUN_FOLDER.fullmatch(name)))


def run_paths(run: RunFiles) -> tuple[str, ...]:
    paths = []
    for file in run.files:
        if has_own_folder(file, run.facts.id):
            paths.append(file.parent.resolved)
        else:
            paths += [file.resolved, (file.parent / "files").resolved]
    return tuple(dict.fromkeys(paths))


def is_derived(path: str, file: Place) -> bool:
    return file.is_file() and details.is_derived(path, partial(file.read_range, 0, 2**24))


def _is_same(one: Place, other: Place) -> bool:
    if not (one.is_file() and other.is_file()):
        return one.is_file() == other.is_file()
    if one.local and other.local:
        return filecmp.cmp(one.local, other.local, shallow=False)
    return one.stat().size == other.stat().size <= 2**26 and one.read(2**26) == other.read(2**26)


def hidden_files(run: RunFiles) -> Iterator[tuple[Place, str, bool]]:
    """What is in a `files` folder and `RunFiles.sizes` leaves out, each with its `.wandb` file and its path.

    That is a file under one of W&B's own names, or, with the flag set, one that a later folder has with other content.
    """
    newest: dict[str, Place] = {}
    for file in reversed(run.files):
        for path in (file.parent / "files").sizes():
            copy = file.parent / "files" / path
            if is_stray(path) or is_derived(path, copy):
                continue
            if path not in newest:
                newest[path] = copy
                if not layout.is_users_file(path):
                    yield file, path, False
            elif not _is_same(copy, newest[path]):
                yield file, path, True


def strays_of(run: RunFiles, claimed: Collection[str]) -> Iterator[Entry]:
    """What lies in the run's own folders, outside `files`."""
    known = {*claimed, *(file.resolved for file in run.files)}
    folders = {file.parent.resolved: file.parent for file in run.files if has_own_folder(file, run.facts.id)}
    for folder in folders.values():
        prefix = f"{folder.name}/"
        for entry in unclaimed(folder, {*known, (folder / "files").resolved}, prefix):
            if not _RUNS_LITTER.fullmatch(entry.name.removeprefix(prefix)):
                yield entry


def strays_beside_runs(root: Place, claimed: Collection[str]) -> Iterator[Entry]:
    for entry in unclaimed(root, claimed):
        if not _STORES_LITTER.search(f"{root.name}/{entry.name}"):
            yield entry


def local_files(folder: Path, prefix: str = "") -> Iterator[tuple[str, Path]]:
    """Everything below the folder that is no folder, by its relative path. No link is followed."""
    with suppress(FileNotFoundError), os.scandir(folder) as scanned:
        for entry in list(scanned):
            if entry.is_dir(follow_symlinks=False):
                yield from local_files(Path(entry.path), f"{prefix}{entry.name}/")
            else:
                yield prefix + entry.name, Path(entry.path)


def is_runs_litter(path: str) -> bool:
    """For a path in a run's folder."""
    return bool(_RUNS_LITTER.fullmatch(path)) or is_litter(path.rpartition("/")[2])


def stray(name: str, key: Path) -> Entry:
    return Entry(UNKNOWN, name, "it is a link" if key.is_symlink() else "no push wrote it", key=key)
