"""The files and assets that a run gets from the tasks that were joined to it.

Those are its earlier attempts, the trackers' records of its job, and its files of benchmark results.
"""

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from ...model import Asset, Fate, Identity, Run
from ...model.manifest import FLOAT32
from ...toolkit.attempts import parting_step
from ..discover import Task
from ..discover.locations import Sources
from . import read
from .contents import Contents, source_contents

_EARLIER_FOLDER = "earlier-attempts"
MEDIA = frozenset({"images", "audio", "video", "tables", "histograms", "text"})
_BENCHMARKS_FOLDER = "benchmarks"


def set_apart(asset: Asset, number: int) -> Asset:
    if asset.kind == "artifacts":  # the first part of its name is the artifact's
        return replace(asset, name=f"attempt-{number}-{asset.name}")
    return replace(asset, name=f"{_EARLIER_FOLDER}/{number}/{asset.name}")


def _place(asset: Asset) -> Identity:
    """The files of one folder or artifact stay together: half of one model and half of another would load."""
    if asset.kind in ("files", "artifacts"):
        return asset.kind, asset.name.partition("/")[0], asset.step, 0
    return asset.kind, asset.name, asset.step, 0


def _is_after(asset: Asset, step: int) -> bool:
    return asset.step is not None and asset.step > step


def _without_position(asset: Asset) -> tuple[str, str, int | None]:
    return asset.kind, asset.name, asset.step


def with_earlier_attempts(
    contents: Contents, task: Task, sources: Sources, kinds: frozenset[str], *, masks: bool
) -> Contents:
    """A name belongs to the last attempt that has it. What that displaces, or a resume has abandoned, is set apart."""
    taken = set(map(_place, (*contents.assets, *contents.parts)))
    for number, (earlier, last_step) in reversed(list(enumerate(task.earlier, 1))):
        source = sources[earlier.source]
        for run in read(source, earlier.item, None)[:1]:
            earlier_contents = source_contents(source, earlier.item, run, kinds, masks=masks)
            contents.others += earlier_contents.others
            contents.notes += earlier_contents.notes
            for asset in earlier_contents.assets:
                is_displaced = _is_after(asset, last_step) or _place(asset) in taken
                # Its paths are those in another run than the task's.
                contents.assets.append(replace(set_apart(asset, number) if is_displaced else asset, paths=()))
            taken.update(_place(asset) for asset in earlier_contents.assets if not _is_after(asset, last_step))
    return contents


def add_media_of_records(
    contents: Contents, run: Run, records: Sequence[Task], sources: Sources, kinds: frozenset[str], *, masks: bool
) -> None:
    """Adds the media that the job logged only to one of its trackers, whose record lies in the same tree.

    The run's own come first. Where several records have a name at a step, that is one value, logged to each.
    """
    taken = set(map(_without_position, contents.assets))
    for task in records:
        source = sources[task.source]
        for record in read(source, task.item, None):
            dead_from = parting_step(run.history, record.history, [*run.rounded, FLOAT32])
            assets = source_contents(source, task.item, record, kinds & MEDIA, masks=masks).assets
            for asset in assets:
                if dead_from is not None and (asset.step or 0) >= dead_from:
                    cause = f"an abandoned attempt logged it to {task.item.label}; push that by name to keep it"
                    contents.others.append(asset.entry(cause, Fate.NOT_CHOSEN))
                elif _without_position(asset) in taken:
                    cause = f"it is taken from another record, and {task.item.label} may have it in another form"
                    contents.others.append(asset.entry(cause, Fate.NOT_CHOSEN))
                else:
                    contents.assets.append(replace(asset, paths=()))
            taken = set(map(_without_position, contents.assets))


def _results_file_name(file: str, home: str) -> str:
    """The file's path in the run's folder `home`, or else from the nearest folder that has both."""
    file = file.replace("\\", "/")
    home = home.replace("\\", "/")
    if file.startswith(f"{home}/"):
        return file.removeprefix(f"{home}/")
    parts = file.split("/")
    shared = len(posixpath.commonprefix([parts, home.split("/")]))
    own_parts = parts[shared:] or parts[-1:]
    return "/".join([_BENCHMARKS_FOLDER, *own_parts[-4:]])


def add_results_files(
    contents: Contents, run: Run, task: Task, sources: Sources, kinds: frozenset[str], *, masks: bool
) -> None:
    """Adds the files that the run's benchmark results came from. They have settings that its curves do not."""
    taken = {asset.name for asset in contents.assets if asset.kind == "files"}
    taken |= {entry.name for entry in contents.others}
    for file, _ in task.scored:
        name = _results_file_name(file.item.origin or file.item.label, (task.item.origin or "").partition("\n")[0])
        if name in taken and not name.startswith(f"{_BENCHMARKS_FOLDER}/"):  # the run's own source lists it
            continue
        file_contents = source_contents(sources[file.source], file.item, run, kinds, masks=masks)
        contents.assets += [replace(asset, name=name) for asset in file_contents.assets]
        contents.others += [replace(entry, name=name) for entry in file_contents.others]
        contents.notes += file_contents.notes
