"""Finds run folders, tells their checkpoints from runs of their own, and lists the small files of each.

Start at `run_folders`.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...contract import Scope
from ...model import Note
from ...patterns import lazy_pattern
from ...registry import is_store
from ...storage import Listing, Place, place
from ...storage.versions import version_of
from ..log.names import logs_of_run
from ..tensorboard.detect import PUSHED_MARKER, is_event_file
from .detect import SIDE_FILES, STATE_FILES, loose_states, state_in
from .logs import FolderLogs

EVENT_FOLDERS = ("logs", "runs", "tensorboard")
_TEXT_FILES = (".json", ".jsonl", ".md", ".txt", ".log", ".csv", ".tsv", ".yaml", ".yml")
_PICTURES = (".png", ".jpg", ".svg", ".pdf")
_SMALL_BYTES = 2**20

_CHECKPOINT = lazy_pattern(r"checkpoint-\d+|last-checkpoint")
# Ray wraps each checkpoint in a folder, which it numbers or, in Ray Train 2, dates.
_RAY = lazy_pattern(r"checkpoint_(0\d{5}|\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d\.\d{6})")
_INSIDE_RAY = lazy_pattern(r"checkpoint(-\d+)?")
# What a link such as `best` becomes in a zip file or an object store, and what people call a copy that they keep.
_COPY = lazy_pattern(
    r"(checkpoint[-_])?(best|last|latest)([-_](model|checkpoint|ckpt))?"
    r"|checkpoint-\d+([-_. ]+(best|backup|bak|keep|copy))?( \d+| \(\d+\))?",
    re.IGNORECASE,
)


@dataclass
class Snapshot:
    """A state file, and the side files in its folder."""

    state: Place
    files: dict[str, Place]
    checkpoint: str | None = None
    """The checkpoint's path below the run's folder. None for the root state, which lies at the folder's top."""

    @property
    def number(self) -> int | None:
        """The N of `checkpoint-N`."""
        digits = (self.checkpoint or "").rpartition("-")[2]
        return int(digits) if digits.isdecimal() else None

    def files_to_copy(self) -> dict[str, Place]:
        """What `--files` copies of a checkpoint that has its run's newest state. Each one repeats the tokenizer."""
        files = {self.state.name: self.state}
        with suppress(FileNotFoundError):  # the Trainer has just rotated it out
            for name, file in self.state.parent.listing().files.items():
                if name.endswith(_TEXT_FILES) and file.stat().size <= _SMALL_BYTES:
                    files[name] = file
        return {f"{self.checkpoint}/{name}": file for name, file in files.items()}


@dataclass
class RunFolder:
    """The files of one `output_dir`, listed but not yet read."""

    place: Place
    """The run's folder, or its file if that is a loose one."""
    name: str
    snapshots: list[Snapshot]
    files: dict[str, Place] = field(default_factory=dict)
    """The side files at the folder's top, by name."""
    event_files: list[Place] = field(default_factory=list)
    logs: FolderLogs = field(default_factory=FolderLogs)
    named_directly: bool = False
    """The user named a state file or a checkpoint, and so wants only that state."""
    is_whole: bool = False
    """The folder was found by searching, and so the other jobs in its `runs/` are wanted too."""
    newest: list[Snapshot] | None = None
    """Once the states have been read: the newest of each history."""

    def joined(self, other: "RunFolder") -> "RunFolder":
        """What two locations have named of one folder."""
        snapshots = {snapshot.checkpoint: snapshot for snapshot in other.snapshots + self.snapshots}
        whole = replace(self, snapshots=list(snapshots.values()), files=other.files | self.files)
        return replace(whole, named_directly=False, is_whole=self.is_whole or other.is_whole)

    def files_to_copy(self) -> dict[str, Place]:
        """What `--files` copies: the reports and pictures at the folder's top and its logs, or a loose state."""
        if not self.place.is_dir():
            return {self.place.name: self.place}
        files = self.place.listing().files
        to_copy = {name: file for name, file in files.items() if name.endswith(_TEXT_FILES + _PICTURES)}
        for file in self.logs.files:
            is_at_top = str(files.get(file.name)) == str(file)
            to_copy[file.name if is_at_top else f"{file.parent.name}/{file.name}"] = file
        return to_copy

    def read_files(self) -> list[Place]:
        """All the files that the folder's runs are read from."""
        saved = (file for snapshot in self.snapshots for file in (snapshot.state, *snapshot.files.values()))
        return [*self.files.values(), *saved, *self.event_files, *self.logs.files]

    def all_files(self, skip: Collection[str]) -> list[Place]:
        if not self.place.is_dir():
            return []
        return [file for _, _, listing in self.place.walk(skip, pruned=()) for file in listing.files.values()]

    def version(self, further_files: Iterable[Place] = ()) -> object:
        """A value that changes when a watch has to read the folder again."""
        files = list(self.files.values())
        for snapshot in self.snapshots:
            files += [snapshot.state, *snapshot.files.values()]
        if self.logs.recover:  # these grow at every step, and otherwise bring no new point
            files += [*self.event_files, *self.logs.files]
        files += further_files
        return version_of({str(file): file for file in files}.values())


def _side_files(listing: Listing) -> dict[str, Place]:
    files = listing.files | listing.dead_links
    return {name: file for name, file in files.items() if name in SIDE_FILES or name.endswith("_results.json")}


def _snapshot(listing: Listing, checkpoint: str | None) -> Snapshot | None:
    state = state_in(listing)
    return Snapshot(state, _side_files(listing), checkpoint) if state else None


def _is_run(listing: Listing) -> bool:
    return state_in(listing) is not None or any(name.startswith("checkpoint-") for name in listing.folders)


def _event_files(listing: Listing) -> list[Place]:
    files = [file for name, file in listing.files.items() if is_event_file(name)]
    for name in sorted(listing.folders.keys() & EVENT_FOLDERS):
        try:
            for _, _, below in listing.folders[name].walk(notes=[]):
                if PUSHED_MARKER in below.files or _is_run(below):
                    below.folders.clear()
                else:
                    files += [file for name, file in below.files.items() if is_event_file(name)]
        except OSError:
            continue
    return files


def _run_folder(place: Place, name: str, listing: Listing, snapshots: list[Snapshot]) -> RunFolder:
    return RunFolder(
        place, name or "run", snapshots, _side_files(listing), _event_files(listing), FolderLogs(logs_of_run(listing))
    )


def _snapshots(checkpoints: Iterable[tuple[str, Listing]]) -> list[Snapshot]:
    return [snapshot for name, listing in checkpoints if (snapshot := _snapshot(listing, name))]


def _part_of_run(checkpoint: Place) -> RunFolder | None:
    """The run of a checkpoint: only that state, with its folder's identity."""
    folder, checkpoints = run_of(checkpoint) or (checkpoint, [])
    if not (snapshots := _snapshots(checkpoints)):
        return None
    run = _run_folder(folder, folder.name, folder.listing(), snapshots)
    run.files = {name: file for name, file in run.files.items() if name in SIDE_FILES}
    return run


def _loose(state: Place, folders: tuple[str, ...]) -> RunFolder:
    """The run of a state file that was saved under another name."""
    name = "/".join((*folders, state.name.rpartition(".")[0] or state.name))
    return RunFolder(state, name, [Snapshot(state, {})])


def _named_directly(root: Place) -> RunFolder | None:
    """The run of a state file or a checkpoint. None if `root` is any other folder."""
    if root.is_dir():
        return _part_of_run(root)
    if root.name not in STATE_FILES:
        return _loose(root, ())
    if run := _part_of_run(root.parent):
        run.snapshots[0].state = root
        return run
    listing = root.parent.listing()
    return _run_folder(root.parent, root.parent.name, listing, [Snapshot(root, _side_files(listing))])


def run_in(folder: Place) -> RunFolder | None:
    """The run of just this folder, if it has one. Nothing below it is searched."""
    listing = folder.listing()
    snapshots = [state] if (state := _snapshot(listing, None)) else []
    for child in listing.folders.values():
        snapshots += _snapshots(checkpoints_in(child))
    return RunFolder(folder, folder.name, snapshots) if snapshots else None


def run_folders(root: Place, scope: Scope) -> Iterator[RunFolder]:
    """The runs that a location names: that of one state or checkpoint, or all those in a tree."""
    if direct := _named_directly(root):
        direct.named_directly = True
        yield direct
    else:
        yield from _runs_below(root, (), scope)


def _runs_in_checkpoints(
    checkpoints: list[tuple[str, Listing]], above: tuple[str, ...], scope: Scope
) -> Iterator[RunFolder]:
    """A job that starts from a checkpoint may keep its output there."""
    for checkpoint, listing in checkpoints:
        for name, child in listing.folders.items():
            if not (child.is_link() or Path(child.resolved) in scope.skip):
                yield from _runs_below(child, (*above, checkpoint, name), scope)


def _runs_below(root: Place, above: tuple[str, ...], scope: Scope) -> Iterator[RunFolder]:
    for below, folder, listing in root.walk(scope.skip, scope.notes):
        parts = (*above, *below)
        path = "/".join(parts) or folder.name
        if is_store(folder, listing):
            listing.folders.clear()
        else:
            yield from (_loose(state, parts) for state in loose_states(listing))
        # A link to a checkpoint has the origin of that checkpoint's run, with which it is then combined.
        if parts and folder.is_link() and (linked := _part_of_run(folder)):
            listing.folders.clear()
            linked.name = path
            yield linked
            continue
        snapshots = [state] if (state := _snapshot(listing, None)) else []
        for name, child in list(listing.folders.items()):
            try:
                checkpoints = list(checkpoints_in(child))
            except OSError as error:
                scope.notes += Note.loss(
                    "file_unreadable", f"{child} was not searched: {error.strerror or error}", of="points"
                )
                del listing.folders[name]
                continue
            snapshots += _snapshots(checkpoints)
            yield from _runs_in_checkpoints(checkpoints, parts, scope)
            if checkpoints or name.startswith("tmp-checkpoint-"):
                del listing.folders[name]
        if snapshots:
            run = _run_folder(folder, path, listing, snapshots)
            run.is_whole = True
            yield run


def _has_checkpoints(listing: Listing) -> bool:
    return any(_CHECKPOINT.fullmatch(name) or _RAY.fullmatch(name) for name in listing.folders)


def _is_copy(folder: Place) -> bool:
    """Whether the folder is a copy of a checkpoint.

    A job that is merely called `best` has checkpoints of its own, or none beside it.
    """
    if not _COPY.fullmatch(folder.name) or folder.is_link() or not _has_checkpoints(folder.parent.listing()):
        return False
    listing = folder.listing()
    return state_in(listing) is not None and not _has_checkpoints(listing)


def checkpoints_in(folder: Place) -> Iterator[tuple[str, Listing]]:
    """The checkpoints that a sub-folder of a run is or wraps, each with its path below the run."""
    if _CHECKPOINT.fullmatch(folder.name) or _is_copy(folder):
        yield folder.name, folder.listing()
    elif _RAY.fullmatch(folder.name):
        listing = folder.listing()
        inner = [(name, child.listing()) for name, child in listing.folders.items() if _INSIDE_RAY.fullmatch(name)]
        # A job that was given such a name as its `output_dir` has its final state beside its checkpoints.
        if not state_in(listing):
            yield from ((f"{folder.name}/{name}", inner_listing) for name, inner_listing in inner)
        elif not inner:
            yield folder.name, listing


def run_of(folder: Place) -> tuple[Place, list[tuple[str, Listing]]] | None:
    """If the folder is a checkpoint, or a link to one: its run's folder, and what `checkpoints_in` gives for it."""
    if folder.is_link() and not _CHECKPOINT.fullmatch(folder.name):
        folder = place(folder.resolved)
    parent = folder.parent
    wrapped = dict(checkpoints_in(parent)) if _RAY.fullmatch(parent.name) else {}
    if (path := f"{parent.name}/{folder.name}") in wrapped:
        return parent.parent, [(path, wrapped[path])]
    checkpoints = list(checkpoints_in(folder))
    return (parent, checkpoints) if checkpoints else None
