"""Links from runs to other runs and to models. Their ids in a destination are known only once all have arrived."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from ..errors import explain
from ..model import Entry, Fate
from ..model.ledger import LINKS
from ..pipeline.assemble import SourceRun
from ..pipeline.commands.curves_first import CurvesFirst
from ..pipeline.commands.destination import Destination
from ..pipeline.commands.entities.pairs import Route
from ..pipeline.commands.load import Context, load
from ..pipeline.commands.push import push
from ..pipeline.commands.transfer import Transfer
from ..pipeline.discover import Task
from ..pipeline.notes import warning
from ..pipeline.read.links import Link, Links
from ..pipeline.read.stamps import command_stamp, stamped
from ..pipeline.report import Result
from ..pipeline.report.entries import absent
from ..pipeline.report.verdicts import is_failure
from .threads import Writers


def verify_links(route: Route, results: Sequence[Result]) -> None:
    options = route.context.options
    for result in results:
        entries = [entry for link in result.links if (entry := _loss(link, route))]
        result.notes += absent(entries)
        result.add_entries(entries)
        if any(is_failure(entry, options, frozenset()) for entry in entries):
            result.outcome = "different"


def _loss(link: Link, route: Route) -> Entry | None:
    """A link that leads nowhere in the source is no loss, nor is one to what the ledger misses anyway."""
    id = route.links.id_there(link.source_id)
    if id and id != link.copy_id:
        return Entry(LINKS, link.place, "the run or model that it names has another id there")
    if not id and route.is_partial and link.copy_id == link.source_id:
        return Entry(LINKS, link.place, "the options do not choose the run or model it names", fate=Fate.NOT_CHOSEN)
    return None


def relink(route: Route, results: Sequence[Result], task_of: Callable[[Result], Task]) -> None:
    """Push again each run whose links are not yet as they should be."""
    context = route.context
    links = route.links
    due = [
        result
        for result in results
        if result.outcome != "failed" and any(_is_due(link, links) for link in result.links)
    ]
    count = min(context.options.jobs or 4, len(due), route.destination.exporter.limits.writers)
    curves_first = CurvesFirst()
    context.stopping.clear()
    try:
        with closing(Writers(route.destination, context, count)) as writers:
            for result in due:
                if run := _read_again(task_of(result), result, context):
                    writers.submit(run, partial(_push_again, run, result, links, curves_first))
            writers.drain()
    finally:
        context.stopping.set()
    for result in results:
        result.notes += warning("links_wait", any(link.copy_id is None for link in result.links))


def _is_due(link: Link, links: Links) -> bool:
    if link.copy_id is None:
        return not links.may_still_arrive(link.source_id)
    return links.id_there(link.source_id) not in (None, link.copy_id)


def _read_again(task: Task, result: Result, context: Context) -> SourceRun | None:
    options = context.options
    if options.uses_stamps:
        task = stamped(task, context.sources, command_stamp(options))
    loaded = load(task, context.sources, options)
    if loaded.error:
        result.outcome = "failed"
        result.error = str(loaded.error)
    return next((run for run in loaded.runs if run.manifest.fingerprint == result.fingerprint), None)


def _push_again(
    run: SourceRun, result: Result, links: Links, curves_first: CurvesFirst, destination: Destination, context: Context
) -> None:
    ids = {link.source_id for link in result.links}
    again = replace(result, notes=list(run.notes), linked_ids=ids)
    try:
        transfer = Transfer.of(run, destination, context, again)
        transfer.project = result.project or transfer.project
        transfer.stamped_run = run
        copy = transfer.catalog.get(result.run_id or "")
        if copy and copy.manifest and copy.manifest.stamp:
            transfer.may_be_fragment = copy.manifest.stamp.may_be_fragment
        transfer.settled_ids = {id: links.id_there(id) for id in ids if not links.may_still_arrive(id)}
        curves_first.carry_out(push, transfer)
    except Exception as error:
        result.outcome = "failed"
        result.error = str(explain(error, result.destination))
        return
    result.links = again.links
    result.notes += [note for note in again.notes if note.kind in ("relinked", "stale_links")]
    if result.outcome == "unchanged":
        result.outcome = again.outcome
        result.notes = [note for note in result.notes if note.kind != "not_read"]
