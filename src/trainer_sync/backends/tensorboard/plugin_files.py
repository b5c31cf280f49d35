"""The files that lie with a run's event files. Those that TensorBoard's tabs show are the run's files."""

import re
from dataclasses import dataclass, field

from .detect import PROJECTOR, PUSHED_MARKER, is_event_file
from .folders import LogFolder

_NAMED_FILE = re.compile(rb'\b(?:tensor|metadata|bookmarks|image)_path: *"([^"\n]+)"')
_PROFILE = re.compile(r"(^|/)plugins/")


@dataclass
class Beside:
    shown: dict[str, int] = field(default_factory=dict)
    """The sizes of the projector's embeddings and the profiler's traces."""
    others: int = 0
    missing: list[str] = field(default_factory=list)


def files_beside(run: LogFolder) -> Beside:
    if run.is_one_file:
        return Beside()
    read = {str(file) for file in (*(file for _, file in run.files), *run.below, run.settings, run.marker)}
    files = {}
    for parts, _, listing in run.place.walk(notes=(unsearched := list[str]())):
        events = {str(file) for name, file in listing.files.items() if is_event_file(name) or name == PUSHED_MARKER}
        if parts and ((events and not events & read) or (run.marker and parts == ("files",))):
            listing.folders.clear()  # another run, or the files that a push has stored
            continue
        for name, file in listing.files.items():
            if str(file) not in read and not name.endswith(".profile-empty"):
                files["/".join((*parts, name))] = file
    shown, missing = {path for path in files if _PROFILE.search(path)}, unsearched
    for config in [path for path in files if path.rpartition("/")[2] == PROJECTOR]:
        shown.add(config)
        for named in _NAMED_FILE.findall(files[config].read(2**26)):
            path = config.removesuffix(PROJECTOR) + named.decode(errors="replace").replace("\\\\", "/")
            if path.removeprefix("./") in files:
                shown.add(path.removeprefix("./"))
            else:
                missing.append(f"{files[config]} names {path}, which is not in the run's folder")
    if run.marker:  # a push onward takes only what a push has stored
        shown = set()
    return Beside({path: files[path].stat().size for path in sorted(shown)}, len(files) - len(shown), missing)
