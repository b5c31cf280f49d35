"""The files and assets of a job's earlier attempts, which lie in other folders or in other runs of a tracker."""

from dataclasses import replace

from ...model import Asset, Identity
from ..discover import Task
from ..discover.locations import Sources
from . import read
from .contents import Contents, source_contents

FOLDER = "earlier-attempts"


def set_apart(asset: Asset, number: int) -> Asset:
    if asset.kind == "artifacts":  # the first part of its name is the artifact's
        return replace(asset, name=f"attempt-{number}-{asset.name}")
    return replace(asset, name=f"{FOLDER}/{number}/{asset.name}")


def _place(asset: Asset) -> Identity:
    """The files of one folder or artifact stay together: half of one model and half of another would load."""
    if asset.kind in ("files", "artifacts"):
        return asset.kind, asset.name.partition("/")[0], asset.step, 0
    return asset.kind, asset.name, asset.step, 0


def with_earlier_attempts(
    contents: Contents, task: Task, sources: Sources, kinds: frozenset[str], *, masks: bool
) -> Contents:
    """A name belongs to the last attempt that has it. What that displaces, or a resume has abandoned, is set apart."""
    taken = set(map(_place, (*contents.assets, *contents.parts)))
    for number, (earlier, last_step) in reversed(list(enumerate(task.earlier, 1))):
        source = sources[earlier.source]
        for run in read(source, earlier.item, None)[:1]:
            found = source_contents(source, earlier.item, run, kinds, masks=masks)
            contents.others += found.others
            contents.notes += found.notes
            for asset in found.assets:
                is_abandoned = asset.step is not None and asset.step > last_step
                is_displaced = is_abandoned or _place(asset) in taken
                # Its paths are those in another run than the task's.
                contents.assets.append(replace(set_apart(asset, number) if is_displaced else asset, paths=()))
            taken.update(_place(it) for it in found.assets if it.step is None or it.step <= last_step)
    return contents
