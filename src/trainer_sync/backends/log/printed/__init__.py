"""A console whose rows print their step or epoch: any framework's, or a loop's own.

`scan` sorts the lines by `grammar`, `placing` gives each row its step, and `curves` keeps quantities apart.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....model import History, Note, Series, counted, listed
from ....storage import Place
from ..attempts import at_steps, stray_rows, trainings_in, with_unended_line, without_strays
from ..params import params_beside, printed_params
from ..presets import Preset, for_console
from ..text import blocks, last_line_left_out, uncoloured
from ..training import Hints, Training, no_axis
from ..vocabulary import are_a_trainings, counts_batches
from .curves import Curves, curves_of
from .grammar import EPOCH_WORD
from .pattern import Matches, suggestion
from .scan import Scan, in_lines
from .steps import Placed, place

_WINDOW_BYTES = 2**15
_HEAD_BYTES = 8 * 2**20
_SIGNS = [re.compile(word + rb"\w{0,12}\W{1,6}\d") for word in (rb"oss", rb"OSS", rb"ew", rb"trl")]
"""Each begins with plain letters, which makes a search through megabytes quick."""
_POINTS_THAT_CONVINCE = 3


def _windows(sample: bytes) -> list[bytes]:
    """Where the rows of a long text are likeliest to show: at its start, at the first losses, and at its end."""
    if len(sample) <= 2 * _WINDOW_BYTES:
        return [sample]
    starts = {0, len(sample) - _WINDOW_BYTES}
    for sign in _SIGNS:
        at = 0
        for _ in range(3):
            if found := sign.search(sample, at):
                starts.add(max(found.start() - 2**11, 0))
                at = found.start() + _WINDOW_BYTES
    return [
        sample[start : start + _WINDOW_BYTES].partition(b"\n")[2] if start else sample[:_WINDOW_BYTES]
        for start in sorted(starts)
    ]


def preset_of(sample: bytes) -> Preset:
    return for_console(uncoloured(b"\n".join(_windows(sample))).decode(errors="replace"))


def _may_be_a_trainings(each: Placed) -> bool:
    """Not a build's steps, nor the batches of a job that only evaluates."""
    has_fractions = any((np.nan_to_num(values, nan=0.5) % 1).any() for values in each.group.values.values())
    is_only_tested = (
        each.is_evaluation and each.epochs is None and each.totals is not None and counts_batches(each.word or "")
    )
    return (has_fractions or len(each.group) > 5) and not is_only_tested


def has_rows(sample: bytes, *, named: bool) -> bool:
    """A file that was only found must clearly be a training's."""
    preset = preset_of(sample)
    for window in _windows(sample):
        placed, _ = place(Scan([window], preset).groups, preset, Hints())
        counting = [each for each in placed if each.steps is not None or each.epochs is not None]
        if named and counting:
            return True
        names = [name for each in counting for name in each.group.values]
        results = [each for each in counting if preset.name or are_a_trainings(list(each.group.values))]
        results = [each for each in results if preset.name or _may_be_a_trainings(each)]
        counts = [column for each in results for column in (each.steps, each.epochs) if column is not None]
        rises = sum(int((np.diff(column) > 0).sum()) - int((np.diff(column) < 0).sum()) for column in counts)
        is_enough = sum(len(each.group) for each in results) >= _POINTS_THAT_CONVINCE and rises > 0
        if (preset.name and results) or (is_enough and are_a_trainings(names)):
            return True
    return False


def has_matches(sample: bytes, patterns: Sequence[str]) -> bool:
    return any(group.values for group in Matches(in_lines([sample + b"\n"]), patterns).groups)


def _head(file: Place) -> bytes:
    head = b""
    for block in blocks(file):
        if len(head := head + block) >= _HEAD_BYTES:
            break
    return head[:_HEAD_BYTES]


def _losses(scan: Scan | Matches, curves: Curves) -> list[Note]:
    def lost(kind: str, count: int, noun: str, why: str) -> list[Note]:
        return Note.loss(kind, f"{counted(count, noun)} {why}", count, of="points")

    unplaced = (
        f"of {listed(curves.unplaced)} left out, since the log does not show at which step they lie. "
        "--steps-per-epoch N places those that end an epoch, and --missing-step previous or next the others"
    )
    crowded = (
        f"of {listed(curves.crowded)} left out, since several stand at one step and nothing tells them apart. "
        "--pattern can name a counter or a split"
    )
    stepless = "left out, since the console has no step for them. Push the job's folder instead"
    unread = "left out as no number, such as `1.2.3`. --pattern can read them"
    return [
        *lost("values_without_step", curves.unplaced.total(), "value", unplaced),
        *lost("values_without_step", curves.crowded.total(), "value", crowded),
        *lost("values_without_step", scan.stepless_scores, "evaluation", stepless),
        *lost("values_not_read", scan.unread, "value", unread),
        *lost(
            "values_of_batches", curves.progress, "value", "left out, since their counter is not the training's step"
        ),
        *lost("rows_left_out", scan.cut_rows, "row", "left out, since other output has run into them"),
        *(last_line_left_out() if scan.is_cut else []),
    ]


def _advice(scan: Scan | Matches, head: bytes) -> list[Note]:
    said = (
        "no line matches --pattern" if isinstance(scan, Matches) and not scan.groups else "it has no row with a metric"
    )
    advice = suggestion(b"".join(in_lines([head[: 2**18]])))
    return no_axis(f"{said}. {advice}" if advice else said)


def read(file: Place, hints: Hints) -> list[Training]:
    head = _head(file)
    preset = preset_of(head)
    return _trainings(Scan(blocks(file), preset, growing=hints.growing), file, head, preset, hints)


def read_by_patterns(file: Place, hints: Hints) -> list[Training]:
    head = _head(file)
    matches = Matches(in_lines(blocks(file)), hints.patterns, growing=hints.growing)
    return _trainings(matches, file, head, preset_of(head), hints)


def _trainings(scan: Scan | Matches, file: Place, head: bytes, preset: Preset, hints: Hints) -> list[Training]:
    placed, axis = place(scan.groups, preset, hints)
    curves = curves_of(placed, file)
    notes = _losses(scan, curves)
    if not len(curves.history):
        return [Training(curves.history, notes=notes + ([] if hints.growing else _advice(scan, head)))]
    if hints.is_tail and any(each.word is None for each in placed):  # such rows take the whole log to place
        return [Training(History())]
    if preset.setting_line:
        params = printed_params(head.decode(errors="replace"), preset.setting_line)
    else:
        params = params_beside(file, preset, notes)
    history, strays = without_strays(curves.history, stray_rows(curves.history, at_end=True), file)
    whole = Training(history, params=params, notes=axis.notes + notes + strays, axis=axis.name)
    trainings = [at_steps(training, axis.per_step) for training in trainings_in(whole, file)]
    if axis.is_epoch and hints.step_key == EPOCH_WORD:
        trainings = [replace(it, history=_with_epochs(it.history)) for it in trainings]
    if scan.unended_row == curves.last_row:
        trainings[-1] = with_unended_line(trainings[-1], trainings[-1].history.last_step)
    return trainings


def _with_epochs(history: History) -> History:
    """`--step-key epoch` needs them as a curve."""
    epochs = Series(np.arange(len(history)), history.steps.astype(np.float64))
    return replace(history, series={**history.series, EPOCH_WORD: epochs})
