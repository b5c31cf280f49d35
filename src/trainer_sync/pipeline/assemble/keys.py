"""`--include`, `--exclude`, `--rename` and `--step-key`."""

import re
from collections.abc import Callable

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


def _chosen(points: Attempt, options: KeyOptions, wanted: Callable[[str], bool]) -> Attempt:
    names = {name: _renamed(name, options.rename) for name in points.history.series if wanted(name)}
    return Attempt(points.history.pick(dict.fromkeys(names)), points.rounded).renamed(names)


def select(run: Run, options: KeyOptions) -> tuple[Run, list[Note]]:
    """The run with the chosen metrics under their new names."""
    run, notes = on_axis(run, options.step_key) if options.step_key else (run, [])
    if not (options.include or options.exclude or options.rename):
        return run, notes
    history = run.history

    def wanted(name: str) -> bool:
        included = not options.include or matches(name, options.include)
        return name == history.epoch_key or (included and not matches(name, options.exclude))

    everything = [*history.series, *run.scores]
    names = {name: _renamed(name, options.rename) for name in everything if wanted(name)}
    owners: dict[str, str] = {}
    for old, new in names.items():
        if owners.setdefault(new, old) != old:
            raise UsageError(f"--rename would merge {owners[new]} and {old} of {run.name} into {new}. Keep them apart.")
    texts = dict.fromkeys(text.name for text in run.texts)
    left_out = [name for name in (*everything, *texts) if not wanted(name)]
    notes += not_chosen(remark("left_out", names=list(dict.fromkeys(left_out))), of="metrics")
    notes += remark("renamed", names=[f"{old} -> {new}" for old, new in names.items() if old != new])
    for flag, globs in (("--include", options.include), ("--exclude", options.exclude)):
        for glob in globs:
            notes += warning("unused", not any(matches(name, (glob,)) for name in everything), flag=flag, glob=glob)
    for old, _ in options.rename:
        unused = all(_renamed(name, ((old, "\0"),)) == name for name in everything)
        notes += warning("unused", unused, flag="--rename", glob=old)
    curves = _chosen(Attempt(history, run.rounded), options, wanted)
    abandoned = (_chosen(attempt, options, wanted) for attempt in run.abandoned)
    return run.but(
        history=curves.history,
        abandoned=tuple(attempt for attempt in abandoned if len(attempt.history)),
        scores={names[name]: value for name, value in run.scores.items() if name in names},
        rounded=curves.rounded,
        texts=[text for text in run.texts if wanted(text.name)],
    ), notes
