"""Where points cannot be taken back in place: a fresh copy, and then the old one is removed or marked `superseded`.

The old copy's manifest is marked first. So after a kill, the next push knows what is left to do.
"""

from dataclasses import replace

import numpy as np

from ...contract import Held, Removes
from ...model import History, Run
from ...model.run import EARLIER_PARAM_TAG, FORK_TAGS, TIMES_TAG
from ..assemble.identity import baseline_rows
from ..match import Match
from ..notes import remark, warning
from ..plan import params
from ..plan.labels import is_derived, was_written
from ..plan.relabelling import plan_setting_aside, plan_superseding
from .abandoned import can_keep_table, table_of
from .remove import RemovalCheck, check_removal, delete, is_a_source, is_given
from .transfer import Transfer, match_superseded, superseded_copies, write


def set_aside(transfer: Transfer, match: Match) -> Held:
    """Marks the old copy, which from here on is no match for its source."""
    assert match.held and match.held.manifest and match.revision
    work = plan_setting_aside(match, transfer.run.manifest, transfer.project)
    held = replace(match.held, manifest=work.final_manifest) if transfer.options.dry_run else write(transfer, work)
    transfer.catalog.add(held)
    return held


def _with_times_of(match: Match, run: Run) -> Run | None:
    """The run with the old copy's logged times, where the source can only estimate them. Otherwise None."""
    old = match.revision.kept if match.revision else match.stored
    if not old or old.tags.get(TIMES_TAG) not in ("logged", "mixed") or run.tags.get(TIMES_TAG) == "logged":
        return None
    held = old.history.body
    rows = np.flatnonzero(~run.history.is_ending)[: len(held)]
    if not (len(rows) and np.array_equal(run.history.steps[rows], held.steps)):
        return None
    times = run.history.times_ms.copy()
    times[: rows[-1]] = 0  # an ending among them follows the record before it
    times[rows] = held.times_ms
    times[: rows[0]] = held.times_ms[0]
    return run.replace(
        history=replace(run.history, times_ms=np.maximum.accumulate(times)),
        start_ms=old.start_ms,
        times_estimated=False,
        tags=run.tags | {TIMES_TAG: "mixed"},
    )


def _with_baseline_of(old: Run | None, run: Run) -> Run:
    """The run with the old copy's evaluation from before `train()`, which only the first attempt had."""
    if not (old and (rows := baseline_rows(old.history))) or baseline_rows(run.history):
        return run
    history = History.join([old.history.between(0, rows), run.history])
    return run.replace(history=history, start_ms=min(run.start_ms or 0, int(history.times_ms[0])))


def _with_scores_of(match: Match, run: Run) -> Run:
    """The run with the old copy's scores of checkpoints whose results have gone. Those rows have no epoch."""
    old = match.revision.kept if match.revision else match.stored
    if not (old and match.held and match.held.manifest):
        return run
    history = old.history
    is_score = history.is_ending & ~np.isin(history.times_ms, match.held.manifest.score_times_ms)
    for name in history.series.keys() & {history.epoch_key, "train/train_runtime"}:
        is_score[history.series[name].rows] = False
    scores = history.take(is_score)
    names = (name for name in scores.series if name not in run.scores)
    gone = scores.pick({name: ~np.isin(scores.curve(name)[0], run.history.curve(name)[0]) for name in names})
    return run.replace(history=run.history.with_endings(gone)) if len(gone) else run


def take_over_from(transfer: Transfer, old: Held) -> None:
    """The fresh copy gets the old one's name, its table and what is now abandoned, and all that `--replace` brings."""
    match = match_superseded(transfer, old)
    inherit(transfer, old, check_removal(transfer, match))
    run = transfer.run
    revision = match.revision
    assert old.manifest
    attempts = (*table_of(transfer, old), *run.chosen.abandoned, *(revision.abandoned if revision else ()))
    # Params follow as they would in place.
    changed = params.for_held_copy(run.chosen, old.manifest, match, transfer.exporter.limits, no_mask=False).tags
    tags = run.chosen.tags | {name: value for name, value in changed.items() if name.startswith(EARLIER_PARAM_TAG)}
    chosen = _with_baseline_of(match.stored, _with_times_of(match, run.chosen) or run.chosen)
    chosen = _with_scores_of(match, chosen)
    transfer.run = replace(run, chosen=chosen.replace(name=old.name, abandoned=attempts, tags=tags))
    transfer.replaces = transfer.project, old


def _check_against_fresh(transfer: Transfer, match: Match, fresh: Held) -> RemovalCheck:
    """The old copy's ledger minus the fresh one's. Only what that one's table turns out to have is safe."""
    is_planned = transfer.options.dry_run and can_keep_table(transfer.exporter)
    kept = transfer.run.chosen.abandoned if is_planned else tuple(table_of(transfer, fresh))
    chosen = transfer.run.chosen.replace(abandoned=kept)
    if _with_times_of(match, chosen):  # so none of the old copy's logged times is lost
        chosen = chosen.replace(tags=chosen.tags | {TIMES_TAG: "logged"})
    return check_removal(replace(transfer, run=replace(transfer.run, chosen=chosen)), match)


def _supersede(transfer: Transfer, match: Match, fresh: Held) -> Held:
    assert match.held
    work = plan_superseding(match, fresh, transfer.project)
    held = replace(match.held, manifest=work.final_manifest) if transfer.options.dry_run else write(transfer, work)
    transfer.catalog.add(held)
    return held


def retire(transfer: Transfer, old: Held, fresh: Held) -> None:
    """Removes the old copy, or marks it as superseded. The fresh copy is whole, and the run is locked."""
    exporter = transfer.exporter
    result = transfer.result
    match = match_superseded(transfer, old)
    check = _check_against_fresh(transfer, match, fresh)
    is_whole = not any(note.kind in ("own_file_refused", "own_files_unchecked") for note in result.notes)
    may_go = isinstance(exporter, Removes) and not (exporter.limits.keeps_superseded or is_a_source(transfer, old))
    result.notes += remark("renewed")
    if may_go and is_whole and not check.copy_only:
        for older in superseded_copies(transfer, "kept"):  # their tags must not name a run that is gone
            _supersede(transfer, match_superseded(transfer, older), fresh)
        delete(transfer, check)
        return
    result.notes += warning("superseded_has_more", names=list(dict.fromkeys(entry.kind for entry in check.copy_only)))
    result.notes += remark("superseded_stays", name=_supersede(transfer, match, fresh).name, id=old.id)


def inherit(transfer: Transfer, old: Held, old_contents: RemovalCheck) -> None:
    """Gives a fresh copy the old one's kinds of assets, its tags from `--tag`, its earlier params and its fork tags."""
    run = transfer.run
    manifest = old.manifest
    assert manifest
    kinds = {asset.kind for asset in old_contents.ledger.assets.values() if not asset.is_own_file}
    if run.keys.step_key and (
        stepped := [asset for asset in old_contents.ledger.assets.values() if asset.step is not None]
    ):
        old_contents.entries += [asset.entry("--step-key moves only curves") for asset in stepped]
        kinds -= {asset.kind for asset in stepped}
    transfer.kinds |= kinds
    tags = {
        name: value
        for name, value in old_contents.ledger.run.tags.items()
        if is_given(name, run.whole, manifest)
        and was_written(manifest, name, value)
        and not (is_derived(name, run.whole) or name in transfer.options.tags)
    }
    transfer.given_tags |= tags.keys()
    tags |= {
        name: value
        for name, value in old_contents.ledger.run.tags.items()
        if name.startswith((EARLIER_PARAM_TAG, *FORK_TAGS))
    }
    if tags:
        transfer.add_tags(tags)
