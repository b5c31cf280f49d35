"""The files that lie with a run's event files. They travel as the run's files, or are entries of its ledger."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from ...model import UNKNOWN, Entry, Fate, Note
from ...storage import NEVER_RUNS, Listing, Place, is_litter
from ...toolkit import NOT_OURS, unclaimed
from .detect import PROJECTOR, PUSHED_MARKER, is_event_file
from .folders import LogFolder

_NAMED_FILE = re.compile(rb'\b(?:tensor|metadata|bookmarks|image)_path: *"([^"\n]+)"')
_WEIGHTS = re.compile(r"\.(safetensors|bin|pt|pth|ckpt|distcp|gguf|h5|keras|msgpack|onnx|data-\d+-of-\d+)$")
# May be ignored: Python's cache, and the empty event file by which the profiler makes its run appear.
_IGNORED = re.compile(r"__pycache__|.*\.profile-empty")
_HIDDEN = "hidden files and installed packages are not copied"


@dataclass
class RunFiles:
    files: dict[str, Place] = field(default_factory=dict)
    others: list[Entry] = field(default_factory=list)


def _is_other_run(listing: Listing, logs: set[str]) -> bool:
    return any(
        str(file) not in logs for name, file in listing.files.items() if is_event_file(name) or name == PUSHED_MARKER
    )


def _prune(listing: Listing, prefix: str, skip: Collection[str], others: list[Entry]) -> None:
    """Take out the folders whose files do not travel."""
    for name, folder in list(listing.folders.items()):
        if folder.is_link():
            others.append(Entry(UNKNOWN, prefix + name, "it is a link"))
        elif _IGNORED.fullmatch(name):
            pass
        elif name.startswith(".") or name in NEVER_RUNS:
            if count := sum(1 for _ in unclaimed(folder, skip)):
                others.append(Entry("files", f"{prefix}{name}/", _HIDDEN, count, Fate.NOT_CHOSEN))
        else:
            continue
        del listing.folders[name]


def _all_files(run: LogFolder, skip: Collection[str]) -> RunFiles:
    """All below the run's folder, but for its logs, other runs, and the files that a push has stored."""
    contents = RunFiles()
    logs = {str(file) for file in run.logs}
    unsearched: list[Note] = []
    for parts, _, listing in run.place.walk(skip, unsearched, pruned=()):
        prefix = "".join(f"{part}/" for part in parts)
        if parts and _is_other_run(listing, logs):
            listing.folders.clear()
            continue
        if run.marker and not parts:
            listing.folders.pop("files", None)
        _prune(listing, prefix, skip, contents.others)
        for name in (*listing.dead_links, *listing.special):
            contents.others.append(Entry(UNKNOWN, prefix + name, "it is not a regular file"))
        for name, file in listing.files.items():
            if not (str(file) in logs or is_litter(name) or _IGNORED.fullmatch(name)):
                contents.files[prefix + name] = file
    contents.others += [Entry(UNKNOWN, note, fate=Fate.NOT_CHECKED) for note in unsearched]
    return contents


def _embeddings(contents: RunFiles) -> set[str]:
    """The files that the projector's settings name. One that is not there becomes an entry."""
    paths = set()
    for config, file in contents.files.items():
        if file.name != PROJECTOR:
            continue
        for named in _NAMED_FILE.findall(file.read(2**26)):
            path = config.removesuffix(PROJECTOR) + named.decode(errors="replace").replace("\\\\", "/")
            path = path.removeprefix("./")
            if path in contents.files:
                paths.add(path)
            else:
                contents.others.append(Entry("files", path, f"{file} names it, but it is not in the run's folder"))
    return paths


def run_files(run: LogFolder, skip: Collection[str]) -> RunFiles:
    """`skip` has the resolved paths of other runs and of destinations."""
    if run.is_one_file:
        return RunFiles()
    contents = _all_files(run, skip)
    if run.marker:  # its files are those in `files`, with which these would share their names
        return RunFiles(others=contents.others + [Entry(UNKNOWN, path, NOT_OURS) for path in contents.files])
    embeddings = _embeddings(contents)
    for path, file in list(contents.files.items()):
        if path in embeddings:
            continue
        if file.name.startswith("."):
            contents.others.append(Entry("files", path, _HIDDEN, fate=Fate.NOT_CHOSEN))
        elif _WEIGHTS.search(file.name):
            contents.others.append(Entry("weights", path, "no push carries a training's weights", fate=Fate.NOT_CHOSEN))
        else:
            continue
        del contents.files[path]
    return contents
