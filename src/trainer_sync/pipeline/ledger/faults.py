"""What is wrong with a copy's curves although it has all their values: doubled or extra points, or another order."""

from collections import Counter, defaultdict

import numpy as np

from ...model import Entry, Rounding, Run
from ...model.ledger import DIFFERENT, MISSING
from ...model.run import TIMES_TAG
from ...toolkit.conventions import is_measurement
from ...toolkit.overlap import agree
from ..match.diff import Curve, Diff, curves
from ..plan.times import in_order

_FAR_OFF_MS = 60_000
FAULTS = {
    "missing": MISSING,
    "different": DIFFERENT,
    "doubled": "the copy has them twice",
    "extra": "only the copy has them",
    "reordered": "the copy has them in another order",
}


def curve_faults(run: Run, held: Run, diff: Diff, ledger_entries: list[Entry], *, once_a_step: bool) -> list[Entry]:
    """`ledger_entries` are not repeated. `once_a_step` says how the copy holds epochs."""
    reported = {entry.name for entry in ledger_entries if entry.kind == "points" and not entry.is_copied}
    ours_ending = run.history.is_ending
    theirs_ending = held.history.is_ending
    entries = []
    for name in dict.fromkeys((*run.history.series, *run.scores)):
        ours, theirs = curves(run, held, name, ours_ending, theirs_ending)
        faults: dict[str, list[str]] = {}
        if name in diff.conflicts or name in diff.absent:
            faults = _by_step(name, ours, theirs, [*run.rounded, *held.rounded])
            if name in diff.absent:
                faults["missing"] += map(str, ours.steps[ours.ending[diff.absent[name][ours.ending]]].tolist())
            if not any(faults.values()):
                faults["reordered"] = [str(diff.conflicts[name])]
            if name in reported:
                faults["missing"] = faults["different"] = []
        elif len(theirs.steps) > len(ours.body):
            is_epoch = once_a_step and name == held.history.epoch_key and not run.unordered
            faults = {"doubled": _doubled(ours, theirs, held, once_a_step=is_epoch)}
        entries += [
            Entry("points", name, FAULTS[fault], len(steps), key=steps) for fault, steps in faults.items() if steps
        ]
    return entries


def time_faults(run: Run, held: Run) -> list[Entry]:
    """A write moves a few times to keep their order. Where most of a curve's are far off, somebody has changed them."""
    is_logged = not run.times_estimated and held.tags.get(TIMES_TAG) == run.tags.get(TIMES_TAG) != "mixed"
    names = [name for name in run.history.series if name in held.history.series]
    if not (is_logged and names) or run.unordered:
        return []
    name = max(names, key=lambda name: (name != run.history.epoch_key, len(run.history.series[name].rows)))
    ours = in_order(run.history.times_ms)[run.history.series[name].rows]
    theirs = held.history.times_ms[held.history.series[name].rows]
    shared = min(len(ours), len(theirs))
    if np.median(np.abs(ours[:shared] - theirs[:shared])) <= _FAR_OFF_MS:
        return []
    return [Entry("times", name, "the copy has other wall times")]


def _by_step(name: str, ours: Curve, theirs: Curve, rounded: list[Rounding]) -> dict[str, list[str]]:
    """One metric's faults by kind, each with its step."""
    wanted: dict[int, Counter[int]] = defaultdict(Counter)
    held: dict[int, Counter[int]] = defaultdict(Counter)
    for points, curve in ((wanted, ours), (held, theirs)):
        for step, bits in curve.pairs(curve.body):
            points[step][bits] += 1
    faults: dict[str, list[str]] = defaultdict(list)
    last = max(wanted, default=None)
    for step in sorted(wanted.keys() | held.keys()):
        source_only = list((wanted[step] - held[step]).elements())
        for bits in (held[step] - wanted[step]).elements():
            if wanted[step][bits]:
                faults["doubled"].append(str(step))
            elif source_only:
                theirs_value, value = np.array([[bits], [source_only.pop()]]).view(np.float64)
                if not (is_measurement(name) or agree(name, np.array([step]), value, theirs_value, rounded)[0]):
                    faults["different"].append(f"{step} ({theirs_value.item()!r}, not {value.item()!r})")
            elif last is not None and step <= last:
                faults["extra"].append(str(step))
        faults["missing"] += [str(step)] * len(source_only)
    return faults


def _doubled(ours: Curve, theirs: Curve, held: Run, *, once_a_step: bool) -> list[str]:
    """Doubles that agreement lets pass: an epoch, or a point in an ending or after the source's last."""
    # A later ending may well repeat a value of the curve, as evaluate() does after train(); it never repeats a time.
    checked = np.setdiff1d(np.arange(len(theirs.steps)), theirs.body[: len(ours.body)], assume_unique=True)
    times = held.history.times_ms[theirs.rows]
    unique, counts = np.unique(times, return_counts=True)
    steps = set(theirs.steps[checked[np.isin(times[checked], unique[counts > 1])]].tolist())
    further = theirs.body[len(ours.body) :]
    if once_a_step:
        further = checked[~held.history.is_ending[theirs.rows[checked]]]
    if len(further):
        source_counts = Counter(ours.pairs(np.append(ours.body, ours.ending)))
        held_counts = Counter(theirs.pairs(np.concatenate([np.union1d(theirs.body, further), theirs.ending])))
        steps |= {pair[0] for pair in theirs.pairs(further) if 0 < source_counts[pair] < held_counts[pair]}
    return [str(step) for step in sorted(steps)]
