"""`--live`: the destination may have this training as runs that its own logger wrote.

`push` calls `use_live_run`, which waits for such a run, skips the source, adds what the run lacks, or lets the push go
on to a copy. `verify` calls `live_run_instead` and `minus_live_run`.
"""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...contract import Completes, Held
from ...errors import PermanentError, TemporaryError, unless_temporary
from ...model import Asset, Entry, Fate, Identity, Note, Run, Text, counted, listed, sha256
from ...model.ledger import DIFFERENT
from ..assemble.event_runs import is_trainers_events
from ..discover import Task
from ..match.live import Live, compare_live, fits_as_well, has_other_arguments, quiet_from_ms
from ..match.live_search import LiveRuns, LiveSearch, shortlist
from ..match.params import compare_params
from ..notes import from_plugin
from ..plan import Completion
from ..plan.live import count_values, plan_completion, source_only, without_final_values
from ..read.copy import CopyContents
from .transfer import (
    Transfer,
    contents_of,
    find_match,
    is_from_its_folder,
    locked,
    record_match,
    retrying,
    wanted,
    write,
)

LIVE_TAG = "trainer-sync.live_runs"
"""On our copy: the ids of the runs in which the same job was logged live."""
_MOST_READ_TO_MENTION = 3
_BUFFERING_MS = 10_000
"""How long after a job's first point its run may appear. Trackio makes it with the first batch that it writes."""


def _now_ms() -> int:
    return round(time.time() * 1000)


def _mode(transfer: Transfer) -> str:
    options = transfer.options
    asks_for_a_copy = options.new or options.step_key or transfer.replaces
    if transfer.context.verb == "callback" or (options.live == "auto" and asks_for_a_copy):
        return "copy"
    return options.live


def _may_have_live_runs(transfer: Transfer) -> bool:
    """A tracker's run has none, since it is one. A Trainer's event files stand for its job, except where they lie."""
    run = transfer.run
    if not run.whole.id:
        return True
    return is_trainers_events(run.whole) and transfer.catalog.original(run.manifest.fingerprint) is None


def live_candidates(transfer: Transfer) -> list[Held]:
    source = transfer.run.whole
    if source.has_children or not _may_have_live_runs(transfer):
        return []
    return shortlist(source, list(transfer.catalog.live.values()), is_bounded=_mode(transfer) in ("auto", "copy"))


def _read(transfer: Transfer, held: Held) -> Run:
    try:
        return transfer.exporter.read(held.id)
    except Exception as error:  # somebody else's damaged run is no reason to fail this one
        unless_temporary(error, transfer.exporter.location)
        return Run(name=held.name)


def _search(transfer: Transfer, candidates: Iterable[Held]) -> LiveRuns:
    source = transfer.run.whole
    memory = transfer.destination.live_memory
    read = partial(_read, transfer)
    needs_proof = _mode(transfer) != "complete"
    search = LiveSearch(source, transfer.project, transfer.exporter.limits, memory, read, _now_ms(), needs_proof)
    return search.among(candidates)


def _our_copy(transfer: Transfer) -> Held | None:
    """Our copy of the run, which may be one that a killed push was about to replace with a fresh one."""
    candidates = transfer.catalog.candidates(transfer.run)
    if not candidates:
        return None
    if transfer.replaces:
        return transfer.replaces[1]
    set_aside = (held for held in candidates if held.manifest and held.manifest.superseded == "pending")
    return find_match(transfer).copy or next((held for held in set_aside if is_from_its_folder(transfer, held)), None)


def _live_runs(transfer: Transfer) -> LiveRuns:
    """The job's live runs. There are none once we have a copy, which goes on as it is."""
    candidates = live_candidates(transfer)
    if not candidates or _our_copy(transfer):
        return LiveRuns()
    live_runs = _search(transfer, candidates)
    # A listing may lag behind a copy that has just been made.
    if live_runs.agreeing and transfer.destination.look_up(wanted(transfer)) and _our_copy(transfer):
        return LiveRuns()
    live_runs.agreeing = [live for live in live_runs.agreeing if not _is_contested(transfer, live)]
    return live_runs


def _is_contested(transfer: Transfer, live: Live) -> bool:
    """Whether another job among the sources fits the live run too. One live run stands for one job."""
    if live.overlap.shares_a_timing and not _missing_points(transfer, live):
        return False
    rival = _rival_for(transfer, live, needs_proof=_mode(transfer) != "complete")
    if rival:
        text = f"the live run {live.held.name} fits {rival} at least as well, so it is not taken for this training"
        transfer.result.notes += Note.remark("live_contested", text)
    return rival is not None


def _missing_points(transfer: Transfer, live: Live) -> int:
    return without_final_values(source_only(transfer.run, live.overlap), transfer.run.whole).points


def _missing_kinds(transfer: Transfer, live: Live) -> list[str]:
    """The kinds of text and media that the live run lacks."""
    return list(dict.fromkeys(entry.kind for entry in _missing_contents(transfer, live)))


def _fullest(transfer: Transfer, live_runs: LiveRuns) -> Live | None:
    """The live run that lacks the least."""

    def lacks(live: Live) -> tuple[int, int]:
        return _missing_points(transfer, live), count_values(source_only(transfer.run, live.overlap))

    live = min(live_runs.agreeing, key=lacks, default=None)
    if live is None or _mode(transfer) == "complete":  # that makes one run whole
        return live
    return live._replace(overlap=live.overlap.together_with(later.overlap for later in live_runs.evaluations))


# Our copy beside the live runs


def _use_trainer_keys(transfer: Transfer) -> None:
    """Gives the copy the Trainer's names for its metrics, unless the user has chosen the names."""
    run = transfer.run
    if not (run.keys.rename or transfer.options.has_chosen_keys):
        transfer.run = replace(run, keys=run.keys.model_copy(update={"keys": "trainer"}))


def _link(transfer: Transfer, parts: Iterable[str]) -> None:
    transfer.add_tags({LIVE_TAG: ",".join(parts)})
    transfer.given_tags |= {LIVE_TAG}  # the manifest lists these, and so tells a later push that the copy is linked


def _is_linked(held: Held) -> bool:
    return held.manifest is not None and LIVE_TAG in held.manifest.given_tags


def _follow_linked_copy(transfer: Transfer) -> bool:
    """A copy that has a live run's names keeps them without a flag, even once that run is deleted."""
    run = transfer.run
    if transfer.options.new or not _may_have_live_runs(transfer):
        return False
    if not any(map(_is_linked, transfer.catalog.candidates(run))):
        return False
    copy = _our_copy(transfer)
    if not (copy and copy.manifest and _is_linked(copy)):
        return False
    if copy.manifest.options.keys == "trainer":
        _use_trainer_keys(transfer)
    transfer.given_tags |= {LIVE_TAG}
    return True


def _link_later_attempts(transfer: Transfer) -> None:
    """Each resume begins another live run."""
    key = transfer.run.manifest.key
    memory = transfer.destination.live_memory
    if transfer.catalog.seems_to_hold(transfer.run) and not transfer.replaces:
        return
    part_ids = memory.parts.get(key, [])
    candidates = live_candidates(transfer)
    if _search(transfer, (held for held in candidates if held.id not in part_ids)).parts:
        part_ids = [held.id for held in _search(transfer, candidates).parts]
        memory.parts[key] = part_ids
    if part_ids:
        _link(transfer, part_ids)


def _prepare_linked_copy(transfer: Transfer, live_runs: LiveRuns) -> None:
    parts = live_runs.parts
    fullest = _fullest(transfer, live_runs)
    if (fullest or live_runs.abandoned[0]).overlap.names.uses_trainer_keys:
        _use_trainer_keys(transfer)
    ids = [held.id for held in parts]
    transfer.destination.live_memory.parts[transfer.run.manifest.key] = ids
    _link(transfer, ids)
    names = listed(dict.fromkeys(held.name for held in parts))
    if len(parts) - len(live_runs.evaluations) > 1:
        text = f"this training was logged live in {len(parts)} runs ({names}), so this is one whole copy"
    elif fullest and (points := _missing_points(transfer, fullest)):
        text = f"what was logged live ({names}) lacks {counted(points, 'point')}, so this is a whole copy"
    elif fullest and not _asks_for_assets(transfer) and (kinds := _missing_kinds(transfer, fullest)):
        text = f"what was logged live ({names}) lacks the source's {listed(kinds)}, so this is a whole copy"
    else:
        text = f"the live run {names} cannot be given all that was asked for, so this is a whole copy"
    transfer.result.notes += Note.remark("live_linked", f"{text}; its tag {LIVE_TAG} links them")


def mention_live_run(transfer: Transfer) -> None:
    """Adds a note to a run that has just been created, if its training was logged live too."""
    result = transfer.result
    is_named = LIVE_TAG in transfer.given_tags
    if transfer.options.live == "copy" and transfer.context.verb != "callback":
        with suppress(TemporaryError):  # the run has arrived, and only a note is at stake
            if live := _fullest(transfer, _search(transfer, live_candidates(transfer)[:_MOST_READ_TO_MENTION])):
                is_named = True
                result.notes += Note.remark("live_copy", f"the run {live.held.name} is this training too, logged live")
    if is_named:
        result.notes = [note for note in result.notes if note.kind != "live_namesake"]


# A live run in place of a copy


def use_live_run(transfer: Transfer) -> bool:
    """Skip or complete the live run. With False the push goes on, perhaps in a live run's names and linked to it."""
    mode = _mode(transfer)
    is_used = False
    was_down = transfer.destination.down.is_set()
    with retrying(transfer) as attempts:
        for attempt in attempts:
            with attempt:
                if _follow_linked_copy(transfer):
                    if mode != "copy" or transfer.replaces:
                        _link_later_attempts(transfer)
                elif mode != "copy":
                    is_used = _is_awaited(transfer) or _is_about_to_appear(transfer) or _use(transfer, mode)
    if is_used:
        _warn_of_unused_options(transfer)
        transfer.result.notes += from_plugin([transfer.exporter.note])
    elif was_down:  # this may have asked the destination nothing, and so is no sign that it is back
        transfer.destination.down.set()
    return is_used


def _warn_of_unused_options(transfer: Transfer) -> None:
    """Names and tags are only given to a copy, so the report must not show them as applied."""
    options = transfer.options
    result = transfer.result
    given = {
        "--name": options.name,
        "--rename": options.rename,
        "--tag": options.tags,
        "--keys": options.has_chosen_keys,
    }
    flags = [flag for flag, value in given.items() if value]
    if options.name:
        result.name = transfer.run.task.item.name
    result.notes = [note for note in result.notes if note.kind != "renamed"]
    text = f"{listed(flags)} had no effect, since the live run stands for this training; --live copy applies them"
    result.notes += Note.warning("live_options_unused", text, len(flags))


def _is_about_to_appear(transfer: Transfer) -> bool:
    """Whether the event files have a job's first points, which its logger for the destination may still be holding."""
    source = transfer.run.whole
    tracker = transfer.exporter.location.partition(":")[0]
    if not is_trainers_events(source) or source.status == "finished" or not len(source.history):
        return False
    if tracker not in ("trackio", "wandb") or _now_ms() - int(source.history.times_ms.min()) > _BUFFERING_MS:
        return False
    if tracker not in str(source.arguments.get("report_to", tracker)) or _our_copy(transfer):
        return False
    text = f"it has only just begun, and its live run may not be in {tracker} yet; push again, or use --live copy"
    transfer.result.outcome = "skipped"
    transfer.result.is_waiting = True
    transfer.result.notes += (Note.remark if transfer.options.watch else Note.warning)("live_awaited", text)
    return True


def _is_awaited(transfer: Transfer) -> bool:
    """Under `--watch`: whether it is known without reading that the job's own logger is at work."""
    source = transfer.run.whole
    memory = transfer.destination.live_memory
    if not transfer.options.watch or source.status != "running":
        return False
    held, quiet_ms = memory.busy.get(transfer.run.manifest.key, (None, 0))
    if held and quiet_ms > _now_ms():
        _wait_for(transfer, held, quiet_ms)
        return True
    # The logger makes its run only after the job has written its first files.
    tracker = transfer.exporter.location.partition(":")[0]
    if len(source.history) or tracker not in str(source.arguments.get("report_to")) or _our_copy(transfer):
        return False
    transfer.result.outcome = "skipped"
    transfer.result.notes += Note.remark("live_awaited", f"it has no point yet, and will be logged live to {tracker}")
    return True


def _asks_for_assets(transfer: Transfer) -> bool:
    """Whether a flag asks for assets that the run has. Only a copy can get them."""
    return bool(transfer.options.kinds and contents_of(transfer, transfer.kinds).assets)


def _use(transfer: Transfer, mode: str) -> bool:
    if not live_candidates(transfer):
        return False
    with locked(transfer) if mode == "complete" else nullcontext():
        live_runs = _live_runs(transfer)
        if not (mode == "auto" and live_runs.parts and _asks_for_assets(transfer)) and _wait_skip_or_complete(
            transfer, live_runs, mode
        ):
            return True
    if live_runs.parts:
        _prepare_linked_copy(transfer, live_runs)
    return False


def _wait_skip_or_complete(transfer: Transfer, live_runs: LiveRuns, mode: str) -> bool:
    """Lets a live run stand for the source. False if none can, so that a copy is needed."""
    fullest = _fullest(transfer, live_runs)
    source = transfer.run.whole
    is_whole = fullest is not None and _is_whole(transfer, fullest, mode)
    has_nothing_to_add = fullest is not None and not count_values(source_only(transfer.run, fullest.overlap))
    quiet_ms, busy = max(
        ((quiet_from_ms(source, live.run), live.held) for live in live_runs.agreeing + live_runs.starting),
        key=lambda pair: pair[0],
        default=(0, None),
    )
    if busy and quiet_ms > _now_ms():
        transfer.destination.live_memory.busy[transfer.run.manifest.key] = busy, quiet_ms
        if not (has_nothing_to_add if mode == "complete" else is_whole):
            _wait_for(transfer, busy, quiet_ms)
            return True
    if not fullest or not (is_whole or (mode != "auto" and len(live_runs.agreeing) == 1)):
        return False
    record_match(transfer, fullest.held, owned=False)
    if mode == "complete":
        _complete(transfer, fullest)
    else:
        _skip(transfer, fullest)
    if mode != "auto":
        kinds = _missing_kinds(transfer, fullest)
        text = f"the live run lacks the source's {listed(kinds)}; --live copy makes a run that has them"
        transfer.result.notes += Note.warning("live_not_carried", text, len(kinds))
    return True


def _is_whole(transfer: Transfer, live: Live, mode: str) -> bool:
    """Whether the live run has all points, and under `--live auto` also all text and media."""
    if _missing_points(transfer, live):
        return False
    return mode != "auto" or not _missing_kinds(transfer, live)


def _wait_for(transfer: Transfer, held: Held, quiet_ms: int) -> None:
    record_match(transfer, held, owned=False)
    seconds = math.ceil((quiet_ms - _now_ms()) / 1000)
    text = (
        f"the live run {held.name} may lack points but is still being logged, so it is left alone; "
        f"push again when it has been silent for {seconds:,} s more, or use --live copy"
    )
    transfer.result.outcome = "skipped"
    transfer.result.is_waiting = True
    transfer.result.notes += (Note.remark if transfer.options.watch else Note.warning)("live_busy", text)


def _skip(transfer: Transfer, live: Live) -> None:
    result = transfer.result
    name = live.held.name
    absent = source_only(transfer.run, live.overlap)
    points = without_final_values(absent, transfer.run.whole)
    final = [name for name in (*absent.scores, *absent.history.series) if name not in points.series]
    result.outcome = "skipped"
    result.notes += Note.remark("live_skipped", f"the run {name} is this training, logged live")
    remedy = "--live complete adds them"
    text = f"the live run lacks {counted(points.points, 'point')}; {remedy}"
    result.notes += Note.warning("live_lacks_points", text, points.points)
    text = f"the live run lacks the final values of {listed(final)}; {remedy}"
    result.notes += Note.warning("live_lacks_scores", text, len(final))


def _complete(transfer: Transfer, live: Live) -> None:
    """Adds what the live run lacks, and reads it back. The run is locked."""
    run = transfer.run
    result = transfer.result
    exporter = transfer.exporter
    name = live.held.name
    if not isinstance(exporter, Completes):
        raise PermanentError(f"{exporter.location} cannot add to the live run {name}. Use --live copy or skip.")
    additions = plan_completion(run, live, exporter.limits, _now_ms())
    result.sent = max(result.sent, count_values(source_only(run, live.overlap)) - additions.left_out)
    if len(additions.new) and not transfer.options.dry_run:
        transfer.context.has_written = True
        write(transfer, Completion(live.held, additions.new))
        if (
            count_values(source_only(run, compare_live(run.whole, exporter.read(live.held.id), exporter.limits)))
            > additions.left_out
        ):
            raise PermanentError(
                f"{exporter.location} accepted points for {name} but does not return them all. Check that run."
            )
    result.outcome = "extended" if result.sent else "unchanged"
    text = f"the live run {name} is this training, so only what it lacks is added to it"
    result.notes += Note.remark("live_completed", text) + additions.notes


# verify


def live_run_instead(transfer: Transfer) -> Live | None:
    """The live run to compare with, if we have no copy."""
    if _follow_linked_copy(transfer) or _mode(transfer) == "copy":
        return None
    return _fullest(transfer, _live_runs(transfer))


def _missing_numbers(transfer: Transfer, live: Live) -> list[Entry]:
    """Only `--live complete` sets out to give a live run the final values."""
    absent = source_only(transfer.run, live.overlap)
    cause = f"the live run {live.held.name} lacks them"
    final = Fate.LOST if _mode(transfer) == "complete" else Fate.NOT_CHOSEN
    points = without_final_values(absent, transfer.run.whole)
    entries = []
    for metric, series in absent.history.series.items():
        lost = len(points.curve(metric)[0])
        entries.append(Entry("points", metric, cause, lost))
        entries.append(Entry("points", metric, cause, len(series.rows) - lost, final))
    for name in absent.scores:
        entries.append(Entry("scores", name, DIFFERENT if name in live.overlap.names.held else cause, fate=final))
    return [entry for entry in entries if entry.count]


def minus_live_run(transfer: Transfer, live: Live) -> list[Entry]:
    record_match(transfer, live.held, owned=False)
    run = transfer.run
    name = live.held.name
    entries = _missing_numbers(transfer, live) + _missing_contents(transfer, live)
    entries += contents_of(transfer, transfer.kinds).not_carried
    missing, different = compare_params(run.whole.params, live.run.params)
    cause = "no push writes params to a live run"
    entries += [Entry("params", param, cause, fate=Fate.NOT_CHOSEN) for param in (*missing, *different)]
    cause = "a live run's labels, times and last digits are not compared"
    return [*entries, Entry("live runs", name, cause, fate=Fate.NOT_CHECKED)]


# Text and media that a live run lacks


def _hash(asset: Asset) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return sha256(asset.fetch(Path(folder)))


def _has_asset(held: dict[Identity, Asset], asset: Asset) -> bool:
    return asset.identity in held and _hash(held[asset.identity]) == _hash(asset)


def _has_text(held: dict[Identity, Asset], text: Text) -> bool:
    """TensorBoard's callback logs a string as text."""
    theirs = held.get(("text", text.name, text.step, 0))
    return theirs is not None and _hash(theirs) == sha256(str(text.value).encode(errors="replace"))


def _missing_contents(transfer: Transfer, live: Live) -> list[Entry]:
    """The text and media that a copy would get and the live run lacks. What cannot be compared counts too."""
    assets = contents_of(transfer, transfer.kinds).assets
    texts = [text for text in transfer.run.chosen.texts if text not in live.run.texts]
    if not (assets or texts):
        return []
    try:
        held = CopyContents(transfer.exporter, live.held.id).native
        assets = [asset for asset in assets if not _has_asset(held, asset)]
        texts = [text for text in texts if not _has_text(held, text)]
    except Exception as error:
        unless_temporary(error, transfer.exporter.location)
    cause = f"the live run {live.held.name} lacks them"
    counts = Counter(text.name for text in texts)
    return [asset.entry(cause) for asset in assets] + [Entry("texts", name, cause, n) for name, n in counts.items()]


# Other jobs that fit a live run


def _jobs(transfer: Transfer, task: Task) -> list[Run]:
    """The task's runs, other than a tracker's, which have no live runs."""
    return [run.whole for run in transfer.context.reload(task) or () if not run.whole.id]


def _arguments(transfer: Transfer, origin: str, task: Task) -> list[Run]:
    """The task's jobs with only their arguments. They are cached, or each job of a sweep would read all others."""
    by_origin = transfer.destination.live_memory.arguments
    if origin not in by_origin or by_origin[origin][0] != task.item.version:
        jobs = _jobs(transfer, task)
        by_origin[origin] = (
            task.item.version,
            [Run(name="", arguments=job.arguments, params=job.params) for job in jobs],
        )
    return by_origin[origin][1]


def _rival_for(transfer: Transfer, live: Live, *, needs_proof: bool) -> str | None:
    """The label of another job among the sources that fits the live run too, even one that is still to come."""
    source = transfer.run
    limits = transfer.exporter.limits
    for origin, task in transfer.context.items.by_origin.items():
        if task.item.origin == source.task.item.origin or task.item.id:  # a tracker's runs have ids
            continue
        if all(has_other_arguments(job, live.run) for job in _arguments(transfer, origin, task)):
            continue
        if any(fits_as_well(job, source.whole, live, limits, needs_proof=needs_proof) for job in _jobs(transfer, task)):
            return task.item.label
    return None
