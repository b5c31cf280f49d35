"""`--include`, `--exclude`, `--rename` and `--step-key`."""

import re

from ...errors import UsageError
from ...model import Attempt, KeyOptions, Metric, Note, Run
from ..discover import matches
from ..notes import not_chosen, remark, warning
from .axis import on_axis


def _renamed(name: str, rules: tuple[tuple[str, str], ...]) -> str:
    for old, new in rules:
        if match := re.fullmatch("(.*)".join(map(re.escape, old.split("*"))), name, re.DOTALL):
            pieces = new.split("*")
            return "".join(piece + part for piece, part in zip(pieces[:-1], match.groups(), strict=False)) + pieces[-1]
    return name


def refuse_trainer_keys(run: Run, options: KeyOptions) -> None:
    """`--include loss` would make a run with nothing but its epoch, which then stands in the way of the right one."""
    if not run.trainer or any(matches(name, options.include) for name in (*run.history.series, *run.scores)):
        return
    for glob in options.include:
        meant = str(Metric.from_trainer_key(glob))
        if any(matches(name, (meant,)) for name in run.history.series):
            raise UsageError(f"--include takes the names that `show` prints. Did you mean {meant}, not {glob}?")


def _is_wanted(name: str, run: Run, options: KeyOptions) -> bool:
    is_included = not options.include or matches(name, options.include)
    return name == run.history.epoch_key or (is_included and not matches(name, options.exclude))


def _chosen(points: Attempt, run: Run, options: KeyOptions) -> Attempt:
    names = {name: _renamed(name, options.rename) for name in points.history.series if _is_wanted(name, run, options)}
    return Attempt(points.history.pick(dict.fromkeys(names)), points.rounded).renamed(names)


def _refuse_merging(names: dict[str, str], run: Run) -> None:
    owners: dict[str, str] = {}
    for old, new in names.items():
        if owners.setdefault(new, old) != old:
            raise UsageError(f"--rename would merge {owners[new]} and {old} of {run.name} into {new}. Keep them apart.")


def _unused_globs(metrics: list[str], options: KeyOptions) -> list[Note]:
    notes = []
    for flag, globs in (("--include", options.include), ("--exclude", options.exclude)):
        for glob in globs:
            if not any(matches(name, (glob,)) for name in metrics):
                notes += warning("unused", flag=flag, glob=glob)
    for old, _ in options.rename:
        # No metric has this new name, so one that stays as it is does not match.
        if all(_renamed(name, ((old, "\0"),)) == name for name in metrics):
            notes += warning("unused", flag="--rename", glob=old)
    return notes


def select(run: Run, options: KeyOptions) -> tuple[Run, list[Note]]:
    """The run with the chosen metrics under their new names."""
    notes: list[Note] = []
    if options.step_key:
        run, notes = on_axis(run, options.step_key)
    if not (options.include or options.exclude or options.rename):
        return run, notes
    metrics = [*run.history.series, *run.scores]
    names = {name: _renamed(name, options.rename) for name in metrics if _is_wanted(name, run, options)}
    _refuse_merging(names, run)
    logged = dict.fromkeys([*metrics, *(text.name for text in run.texts)])
    left_out = [name for name in logged if not _is_wanted(name, run, options)]
    notes += not_chosen(remark("left_out", names=left_out), of="metrics")
    notes += remark("renamed", names=[f"{old} -> {new}" for old, new in names.items() if old != new])
    notes += _unused_globs(metrics, options)
    return _with_chosen(run, names, options), notes


def _with_chosen(run: Run, names: dict[str, str], options: KeyOptions) -> Run:
    """`names` has the new name of each chosen metric."""
    curves = _chosen(Attempt(run.history, run.rounded), run, options)
    abandoned = (_chosen(attempt, run, options) for attempt in run.abandoned)
    return run.replace(
        history=curves.history,
        abandoned=tuple(attempt for attempt in abandoned if len(attempt.history)),
        scores={names[name]: value for name, value in run.scores.items() if name in names},
        rounded=curves.rounded,
        texts=[text for text in run.texts if _is_wanted(text.name, run, options)],
    )
