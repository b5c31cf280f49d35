"""The files in and around a run's offline folders.

Tells the run's own files from W&B's litter and from strays, and deletes a copy's files and no others.
"""

import base64
import filecmp
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....model import UNKNOWN, Entry
from ....storage import STAGING, Place, is_litter, is_stray, place
from ....toolkit import unclaimed
from .. import details, layout
from ..assets.base import checksum
from .reader import RUN_FOLDER, RunFiles

_RUNS_LITTER = re.compile(r"logs/(core-)?debug[\w.-]*\.log|[^/]+\.wandb\.(synced|syncstate|lock)")
"""In a run's folder: the SDK's logs of itself, and the marks that `wandb sync` leaves."""
_STORES_LITTER = re.compile(
    r"(^|/)wandb/(latest-run|settings|wandb-resume\.json|\.gitignore|(logs/)?(core-)?debug[\w.-]*\.log)$"
)
"""Beside the runs: the SDK's logs and settings, and its two pointers to the last run."""


def has_own_folder(file: Place, run_id: str) -> bool:
    """Whether the `.wandb` file is in its run's folder, and has not been moved among other things."""
    name = file.parent.name
    return name.startswith(("run-", "offline-run-")) and (run_id in name or bool(RUN_FOLDER.fullmatch(name)))


def run_paths(run: RunFiles) -> tuple[str, ...]:
    paths = []
    for file in run.files:
        if has_own_folder(file, run.info.id):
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
    accounted_for = {*claimed, *(file.resolved for file in run.files)}
    folders = {file.parent.resolved: file.parent for file in run.files if has_own_folder(file, run.info.id)}
    for folder in folders.values():
        prefix = f"{folder.name}/"
        for entry in unclaimed(folder, {*accounted_for, (folder / "files").resolved}, prefix):
            if not _RUNS_LITTER.fullmatch(entry.name.removeprefix(prefix)):
                yield entry


def strays_outside_runs(root: Place, claimed: Collection[str]) -> Iterator[Entry]:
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
    """Whether a path in a run's folder is a log or a marker of the SDK, or the litter of an operating system."""
    return bool(_RUNS_LITTER.fullmatch(path)) or is_litter(path.rpartition("/")[2])


def stray(name: str, key: Path) -> Entry:
    return Entry(UNKNOWN, name, "it is a link" if key.is_symlink() else "no push wrote it", key=key)


_TRASH = f"{STAGING}-removed"


def _local(file: Place) -> Path:
    assert file.local is not None
    return file.local


def _is_blob(path: str, file: Path) -> bool:
    """Whether this is an artifact's file, which we name by its MD5. A kill may leave one that no record names."""
    named = re.fullmatch(r"artifacts/([0-9a-f]{32})", path)
    return named is not None and base64.b64decode(checksum(file)).hex() == named[1]


def _is_bookkeeping(folder: Place, path: str) -> bool:
    """Whether the file goes with the run, although the engine never hears of it."""
    file = folder / path
    if is_runs_litter(path):
        return True
    if file.is_link() or not file.is_file():
        return False
    if path.startswith("files/"):
        return is_derived(path.removeprefix("files/"), file)
    return _is_blob(path, _local(file))


def foreign_files(run: RunFiles, saved: dict[str, set[str]]) -> Iterator[Entry]:
    """What lies in the copy's folders and is neither ours nor given by `files`. `saved` is `OtherRecords.saved`."""
    own = {_local(file) for file in run.files}
    later: set[str] = set()
    for file in {_local(file.parent): file for file in reversed(run.files)}.values():
        folder = file.parent
        if not has_own_folder(file, run.info.id):
            continue
        if folder.is_link():
            yield stray(folder.name, _local(folder))
            continue
        ours = saved.get(str(file), set())
        for path, local in local_files(_local(folder)):
            if (local in own and not local.is_symlink()) or _is_bookkeeping(folder, path):
                continue
            name = path.removeprefix("files/")
            is_run_file = name != path and layout.is_users_file(name) and local.is_file() and not local.is_symlink()
            # Of several with one path, `files` gives the newest. An earlier one of ours has been replaced.
            if not is_run_file or (name in later and name not in ours) or STAGING in path:
                yield stray(f"{folder.name}/{path}", local)
            if is_run_file:
                later.add(name)


def _remove_folder(folder: Place, records: list[Path], files: Collection[str], others: set[Path]) -> None:
    """Delete our files. One step takes the folder out of the run, so a kill leaves an earlier state of the run."""
    local_folder = _local(folder)
    present = dict(local_files(local_folder))
    to_delete = []
    for path, local in present.items():
        is_listed = path.startswith("files/") and path.removeprefix("files/") in files and not local.is_symlink()
        if is_listed or local in others or local in records or _is_bookkeeping(folder, path):
            to_delete.append(path)
    if len(to_delete) < len(present):
        for path in sorted(to_delete, key=lambda path: present[path] not in records):
            present[path].unlink(missing_ok=True)
        folder.prune()
        return
    moved = local_folder.rename(local_folder.with_name(f"{_TRASH}-{os.urandom(6).hex()}"))
    for path in to_delete:
        (moved / path).unlink(missing_ok=True)
    place(moved).prune()
    if moved.exists():  # somebody has just added to it
        moved.rename(local_folder)


def remove_folders(run: RunFiles, files: Collection[str], others: Collection[Entry], wandb: Path) -> None:
    """Delete a copy's folders, newest first. `files` and `others` are what the engine has looked at."""
    listed = {entry.key for entry in others if isinstance(entry.key, Path)}
    records = [_local(file) for file in run.files]
    # A kill has left these, in folders that held nothing but what was to go.
    for trash in wandb.glob(f"{_TRASH}*"):
        if not trash.is_symlink():
            for _, leftover in local_files(trash):
                leftover.unlink(missing_ok=True)
            place(trash).prune()
    for file in reversed(run.files):
        if not file.is_file():  # a second copy in a folder that has just gone
            continue
        if not has_own_folder(file, run.info.id):
            _local(file).unlink()
        elif not file.parent.is_link():
            _remove_folder(file.parent, records, files, listed)
        elif _local(file.parent) in listed:
            _local(file.parent).unlink()
