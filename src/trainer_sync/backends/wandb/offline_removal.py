"""Which files in a copy's offline folders are ours, and deleting those and no others."""

import base64
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ...model import Entry
from ...storage import STAGING, Place, place
from . import layout
from .assets.base import checksum
from .offline_files import has_own_folder, is_derived, is_runs_litter, local_files, stray
from .offline_reader import RunFiles

_TRASH = f"{STAGING}-removed"


def _local(file: Place) -> Path:
    assert file.local is not None
    return file.local


def _is_blob(path: str, file: Path) -> bool:
    """We name an artifact's file by its MD5. A kill may leave one that no record names."""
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
    """What lies in the copy's folders and is neither ours nor given by `files`. `saved` is the survey's."""
    own = {_local(file) for file in run.files}
    later: set[str] = set()
    for file in {_local(file.parent): file for file in reversed(run.files)}.values():
        folder = file.parent
        if not has_own_folder(file, run.facts.id):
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
    """One step takes the folder out of the run, so that what a kill leaves is an earlier state of that."""
    home = _local(folder)
    present = dict(local_files(home))
    doomed = []
    for path, local in present.items():
        is_listed = path.startswith("files/") and path.removeprefix("files/") in files and not local.is_symlink()
        if is_listed or local in others or local in records or _is_bookkeeping(folder, path):
            doomed.append(path)
    if len(doomed) < len(present):
        for path in sorted(doomed, key=lambda path: present[path] not in records):
            present[path].unlink(missing_ok=True)
        folder.prune()
        return
    moved = home.rename(home.with_name(f"{_TRASH}-{os.urandom(6).hex()}"))
    for path in doomed:
        (moved / path).unlink(missing_ok=True)
    place(moved).prune()
    if moved.exists():  # somebody has just added to it
        moved.rename(home)


def remove_folders(run: RunFiles, files: Collection[str], others: Collection[Entry], wandb: Path) -> None:
    """The newest goes first. `files` and `others` are what the engine has looked at."""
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
        if not has_own_folder(file, run.facts.id):
            _local(file).unlink()
        elif not file.parent.is_link():
            _remove_folder(file.parent, records, files, listed)
        elif _local(file.parent) in listed:
            _local(file.parent).unlink()
