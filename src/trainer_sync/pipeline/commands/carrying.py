"""Which of a source run's files and assets a command looks at."""

from ..assemble import SourceRun
from ..read.contents import Contents, source_contents
from ..read.earlier import with_earlier_attempts
from .load import Context


def run_contents(run: SourceRun, context: Context, kinds: frozenset[str]) -> Contents:
    task, masks = run.task, not context.options.no_mask
    if not (kinds and task.source):
        return Contents()
    contents = source_contents(context.sources[task.source], task.item, run.whole, kinds, masks=masks)
    if task.earlier and run.is_latest:
        return with_earlier_attempts(contents, task, context.sources, kinds, masks=masks)
    return contents
