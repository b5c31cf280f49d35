"""Which of a source run's files and assets a command looks at."""

from ...model import Fate
from ..assemble import SourceRun
from ..read.contents import Contents, source_contents
from ..read.earlier import with_earlier_attempts
from .load import Context


def run_contents(run: SourceRun, context: Context, kinds: frozenset[str]) -> Contents:
    task, options = run.task, context.options
    if not task.source or not (kinds or options.lists_everything):
        return Contents()
    if options.names_kinds or options.lists_everything or "files" in kinds:
        return _listed(run, context, kinds)

    # A plain push of a training. Listing means reading it again, and reading has counted what it has logged.
    if not (any(run.whole.uncarried.values()) or task.earlier):
        return Contents()
    contents = _listed(run, context, kinds)
    contents.others = [it for it in contents.others if it.kind in kinds or it.fate is not Fate.NOT_CHOSEN]
    return contents


def _listed(run: SourceRun, context: Context, kinds: frozenset[str]) -> Contents:
    task, masks = run.task, not context.options.no_mask
    contents = source_contents(context.sources[task.source], task.item, run.whole, kinds, masks=masks)
    if task.earlier and run.is_latest:
        return with_earlier_attempts(contents, task, context.sources, kinds, masks=masks)
    return contents
