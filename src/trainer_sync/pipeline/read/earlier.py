"""The files and assets of a job's earlier attempts, which lie in other folders or in other runs of a tracker."""

from dataclasses import replace

from ...model import Asset, Fate
from ..discover import Task
from ..discover.locations import Sources
from . import read
from .contents import Contents, source_contents

FOLDER = "earlier-attempts"


def _set_apart(asset: Asset, number: int) -> Asset:
    """Each attempt has its own console and files, often under the same names."""
    if asset.kind == "artifacts":  # the first part of its name is the artifact's
        return replace(asset, name=f"attempt-{number}-{asset.name}", paths=())
    return replace(asset, name=f"{FOLDER}/{number}/{asset.name}", paths=())


def with_earlier_attempts(
    contents: Contents, task: Task, sources: Sources, kinds: frozenset[str], *, masks: bool
) -> Contents:
    taken = {asset.identity for asset in contents.assets}
    for number, (earlier, last_step) in enumerate(task.earlier, 1):
        source = sources[earlier.source]
        for run in read(source, earlier.item, None)[:1]:
            found = source_contents(source, earlier.item, run, kinds, masks=masks)
            contents.others += found.others
            contents.notes += found.notes
            for asset in found.assets:
                if asset.step is None:
                    contents.assets.append(_set_apart(asset, number))
                elif asset.step > last_step:
                    contents.others.append(asset.entry("an abandoned attempt logged it", Fate.NOT_CHOSEN))
                elif asset.identity not in taken:
                    taken.add(asset.identity)
                    contents.assets.append(asset)
    return contents
