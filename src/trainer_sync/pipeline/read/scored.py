"""The files that a run's benchmark results came from. They have settings that its curves do not."""

import posixpath
from dataclasses import replace

from ...model import Run
from ..discover import Task
from ..discover.locations import Sources
from .contents import Contents, source_contents

FOLDER = "benchmarks"


def _name(file: str, home: str) -> str:
    """Its path in the run's folder, or else from the nearest folder that has both."""
    file, home = file.replace("\\", "/"), home.replace("\\", "/")
    if file.startswith(f"{home}/"):
        return file.removeprefix(f"{home}/")
    parts = file.split("/")
    shared = len(posixpath.commonprefix([parts, home.split("/")]))
    return "/".join([FOLDER, *parts[max(min(shared, len(parts) - 1), len(parts) - 4) :]])


def add_results_files(
    contents: Contents, run: Run, task: Task, sources: Sources, kinds: frozenset[str], *, masks: bool
) -> None:
    taken = {it.name for it in contents.assets if it.kind == "files"} | {it.name for it in contents.others}
    for file, _ in task.scored:
        name = _name(file.item.origin or file.item.label, (task.item.origin or "").partition("\n")[0])
        if name in taken and not name.startswith(f"{FOLDER}/"):  # the run's own source lists it
            continue
        found = source_contents(sources[file.source], file.item, run, kinds, masks=masks)
        contents.assets += [replace(asset, name=name) for asset in found.assets]
        contents.others += [replace(entry, name=name) for entry in found.others]
        contents.notes += found.notes
