"""`--live`: the destination may have this training as a run that its own logger wrote."""

import time
from contextlib import nullcontext, suppress
from copy import deepcopy

from ...contract import Completes
from ...errors import PermanentError, TemporaryError, unless_temporary
from ...model import Entry, Fate, Run
from ..match.live import Live, is_this_training, overlap
from ..notes import from_plugin, remark, warning
from ..plan import Completion
from ..plan.live import absent_points, plan_completion
from .transfer import Transfer, find_match, locked, record_match, retrying, wanted, write

# A plain push reads this many of other people's runs at most, just to mention one.
_MOST_READ = 3
_FIRST_RECORDS = 50


def mention_live_run(transfer: Transfer) -> None:
    result = transfer.result
    if transfer.options.live != "copy":
        return
    with suppress(TemporaryError):  # the run has arrived, and only a note is at stake
        if live := _find(transfer):
            result.notes = [note for note in result.notes if note.kind != "live_namesake"]
            result.notes += remark("live_copy", name=live.held.name)


def live_run_instead(transfer: Transfer) -> Live | None:
    """A copy of our own goes on as it is."""
    return None if transfer.options.live == "copy" or find_match(transfer).copy else _find(transfer)


def _find(transfer: Transfer) -> Live | None:
    source, catalog, found = transfer.run.whole, transfer.catalog, []
    limits = transfer.exporter.limits
    runs = [] if source.id else list(catalog.live.values())
    if transfer.options.live == "copy" and len(runs) > _MOST_READ:
        runs = [held for held in runs if held.name == source.name][:_MOST_READ]
    for held in runs:
        if (seen := catalog.first_records.get(held.id)) and overlap(source, seen, limits).contradicted:
            continue
        try:
            live = transfer.exporter.read(held.id)
        except Exception as error:
            unless_temporary(error, transfer.exporter.location)
            live = Run(name=held.name)
        catalog.first_records[held.id] = deepcopy(Run(name="", history=live.history.between(0, _FIRST_RECORDS)))
        if is_this_training(source, live, shared := overlap(source, live, limits)):
            found.append(Live(held, live, shared))
    if len(found) > 1:
        transfer.result.notes += warning("live_unclear", names=[live.held.name for live in found])
    return found[0] if len(found) == 1 else None


def use_live_run(transfer: Transfer) -> bool:
    """Skip or complete the live run. False if there is none."""
    if transfer.options.live == "copy":
        return False
    skips = transfer.options.live != "complete"
    with retrying(transfer) as attempts:
        for attempt in attempts:
            with attempt, nullcontext() if skips else locked(transfer):
                if skips:
                    transfer.destination.look_up(wanted(transfer))
                if live := live_run_instead(transfer):
                    record_match(transfer, live.held, owned=False)
                    (_skip if skips else _complete)(transfer, live)
    if live:
        transfer.result.notes += from_plugin([transfer.exporter.note])
    return live is not None


def _skip(transfer: Transfer, live: Live) -> None:
    lacking = absent_points(transfer.run, live.overlap.absent).points
    transfer.result.outcome = "skipped"
    transfer.result.notes += remark("live_skipped", name=live.held.name, lacking=f"{lacking:,}")


def _complete(transfer: Transfer, live: Live) -> None:
    run, result, exporter, name = transfer.run, transfer.result, transfer.exporter, live.held.name
    if not isinstance(exporter, Completes):
        raise PermanentError(f"{exporter.location} cannot add to the live run {name}. Use --live copy or skip.")
    additions = plan_completion(run, live, exporter.limits, time.time() * 1000)
    result.sent = max(result.sent, additions.new.points)
    if additions.new.points and not transfer.options.dry_run:
        transfer.context.has_written = True
        write(transfer, Completion(live.held, additions.new))
        absent = overlap(run.whole, exporter.read(live.held.id), exporter.limits).absent
        if absent_points(run, absent).points > additions.left_out:
            raise PermanentError(
                f"{exporter.location} accepted points for {name} but does not return them all. Check that run."
            )
    if additions.is_busy:
        result.outcome = "skipped"
    else:
        result.outcome = "extended" if result.sent else "unchanged"
    result.notes += additions.notes


def minus_live_run(transfer: Transfer, live: Live) -> list[Entry]:
    record_match(transfer, live.held, owned=False)
    entries = []
    if lacking := absent_points(transfer.run, live.overlap.absent).points:
        entries.append(Entry("points", live.held.name, "the live run lacks them", lacking))
    if transfer.options.all:
        cause = "a run that was logged live is compared only by its points"
        entries.append(Entry("live runs", live.held.name, cause, fate=Fate.NOT_CHECKED))
    return entries
