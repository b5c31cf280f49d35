"""Which of a source run's files and assets a command looks at."""

from ...contract import Exporter, HasAssets, HasEntities, HoldsEntities, Source
from ...model import EXPERIMENTS, Entry, Fate, Note
from ...options import Options
from ..assemble import SourceRun
from ..discover import Task
from ..read.contents import Contents, source_contents
from ..read.joined import MEDIA, add_media_of_records, add_results_files, with_earlier_attempts
from .load import Context


def run_contents(run: SourceRun, context: Context, kinds: frozenset[str]) -> Contents:
    task = run.task
    options = context.options
    if not task.source or not (kinds or options.lists_everything):
        return Contents()
    if options.names_kinds or options.lists_everything or "files" in kinds:
        return _listed(run, context, kinds)

    # A plain push of a training, which listing would read again.
    if not may_have_contents(run, kinds):
        return Contents()
    contents = _listed(run, context, kinds)
    contents.others = [entry for entry in contents.others if _was_logged(entry, kinds)]
    return contents


def may_have_contents(run: SourceRun, kinds: frozenset[str]) -> bool:
    """Whether listing the run's contents can find any. A job that has only event files has not counted them."""
    return bool(kinds and ("files" in kinds or any(run.whole.uncarried.values()) or run.whole.id or _records(run)))


def _records(run: SourceRun) -> list[Task]:
    tasks = (run.task, *(earlier.task for earlier in reversed(run.task.earlier)))
    return [record for task in tasks for record in task.records if run.is_latest]


def _was_logged(entry: Entry, kinds: frozenset[str]) -> bool:
    """False for the folder's own files and weights, which nobody has asked for."""
    return entry.kind in kinds or (entry.kind != "files" and entry.fate is not Fate.NOT_CHOSEN)


def _listed(run: SourceRun, context: Context, kinds: frozenset[str]) -> Contents:
    task = run.task
    masks = not context.options.no_mask
    source = context.sources[task.source]
    contents = source_contents(source, task.item, run.whole, kinds, masks=masks)
    if not (isinstance(source, HasAssets) or run.whole.manifest):
        cause = "the source's plugin only counts them"
        contents.others += [Entry(kind, "", cause, count) for kind, count in run.whole.uncarried.items() if count]
    contents.notes += _ahead_of_the_curves(contents, run, kinds)
    if kinds & MEDIA:
        add_media_of_records(contents, run.whole, _records(run), context.sources, kinds, masks=masks)
    if run.is_latest:
        add_results_files(contents, run.whole, task, context.sources, kinds, masks=masks)
    if task.earlier and run.is_latest:
        return with_earlier_attempts(contents, task, context.sources, kinds, masks=masks)
    return contents


def _ahead_of_the_curves(contents: Contents, run: SourceRun, kinds: frozenset[str]) -> list[Note]:
    """Such media become the run's with a further record, so a follower must not send that record alone."""
    last = run.whole.history.highest_step
    left = (entry for entry in contents.others if entry.kind in kinds and entry.fate is Fate.NOT_CHOSEN)
    ahead = [entry for entry in left if isinstance(entry.key, int) and entry.key > last]
    text = f"what was logged after step {last:,} is copied once the curves have got that far"
    return Note.remark("media_ahead", text, len(ahead))


def chooses_runs(options: Options) -> bool:
    return bool(options.match or options.run or options.is_choosing)


def is_same_store(source: Source, exporter: Exporter) -> bool:
    return exporter.address.partition("?")[0] == source.address


def moves(kind: str, source: Source, exporter: Exporter, options: Options, carried: frozenset[str]) -> bool:
    """Whether entities of this kind go there as what they are. Otherwise the ledger has them as the source lists them.

    `carried` has the kinds of assets that the options carry from this source.
    """
    if not (isinstance(source, HasEntities) and isinstance(exporter, HoldsEntities)):
        return False
    if options.watch or "artifacts" not in carried or is_same_store(source, exporter):
        return False
    if kind == EXPERIMENTS and options.project:
        return False
    return kind in source.entity_kinds() and exporter.holds(kind)
