"""The media that a job logged only to one of its trackers, whose record lies in the same tree."""

from collections.abc import Sequence
from dataclasses import replace

from ...model import Fate, Run
from ...model.manifest import FLOAT32
from ...toolkit.attempts import parting_step
from ..discover import Task
from ..discover.locations import Sources
from . import read
from .contents import Contents, source_contents

MEDIA = frozenset({"images", "audio", "video", "tables", "histograms", "text"})


def add_media_of_records(
    contents: Contents, run: Run, records: Sequence[Task], sources: Sources, kinds: frozenset[str], *, masks: bool
) -> None:
    """The run's own come first. Where several records have a name at a step, that is one value, logged to each."""
    taken = {asset.identity[:3] for asset in contents.assets}
    for task in records:
        source = sources[task.source]
        for record in read(source, task.item, None):
            dead_from = parting_step(run.history, record.history, [*run.rounded, FLOAT32])
            assets = source_contents(source, task.item, record, kinds & MEDIA, masks=masks).assets
            for asset in assets:
                if dead_from is not None and (asset.step or 0) >= dead_from:
                    cause = f"an abandoned attempt logged it to {task.item.label}; push that by name to keep it"
                    contents.others.append(asset.entry(cause, Fate.NOT_CHOSEN))
                elif asset.identity[:3] in taken:
                    cause = f"the run has another record's, and {task.item.label} may have it in another form"
                    contents.others.append(asset.entry(cause, Fate.NOT_CHOSEN))
                else:
                    contents.assets.append(replace(asset, paths=()))
            taken = {asset.identity[:3] for asset in contents.assets}
