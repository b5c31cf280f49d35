"""A console whose rows print their step or epoch: any framework's, or a loop's own.

`numbers` takes the numbers out of the lines, `grammar` parses what is left, and `scan` gathers the rows into `groups`,
one for each `print`. With `--pattern`, `pattern` does all that instead. `steps` then gives each row its step, and
`curves` keeps quantities apart and names them.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ....model import History, Note, Series, counted, listed
from ....privacy.search import next_match
from ....storage import Place
from ..attempts import at_steps, out_of_order_rows, trainings_in, with_unended_line, without_out_of_order_rows
from ..params import params_from_file, printed_params
from ..presets import PRESETS, Preset, for_console
from ..text import SAMPLE_BYTES, blocks, head, last_line_left_out, uncoloured
from ..training import Hints, Training, no_step_note
from ..vocabulary import RESULT_IN_TEXT, counts_batches, has_training_metric
from .curves import Curves, curves_of
from .grammar import EPOCH_WORD
from .pattern import PatternScan, suggestion
from .scan import PrintedScan, in_lines
from .steps import PlacedGroup, place_rows

_WINDOW_BYTES = 2**15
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
            if match := sign.search(sample, at):
                starts.add(max(match.start() - 2**11, 0))
                at = match.start() + _WINDOW_BYTES
    return [
        sample[start : start + _WINDOW_BYTES].partition(b"\n")[2] if start else sample[:_WINDOW_BYTES]
        for start in sorted(starts)
    ]


def preset_of(sample: bytes) -> Preset:
    return for_console(uncoloured(b"\n".join(_windows(sample))).decode(errors="replace"))


def has_training_words(sample: bytes) -> bool:
    """Without a result's name or a framework's mark, no rows are clearly a training's. This is far quicker to ask."""
    marks = [RESULT_IN_TEXT, *(preset.printed for preset in PRESETS if preset.printed)]
    return next_match("(?m)" + "|".join(marks), sample, 0) is not None


def _may_be_training(placed: PlacedGroup) -> bool:
    """False for a build's steps, and for the batches of a job that only evaluates."""
    has_fractions = any((np.nan_to_num(values, nan=0.5) % 1).any() for values in placed.group.values.values())
    has_total_of_batches = placed.totals is not None and counts_batches(placed.word or "")
    is_only_tested = placed.is_evaluation and placed.epochs is None and has_total_of_batches
    return (has_fractions or len(placed.group) > 5) and not is_only_tested


def _mostly_rise(groups: list[PlacedGroup]) -> bool:
    """Whether the steps and epochs rise more often than they fall."""
    changes = [np.diff(counts) for placed in groups for counts in (placed.steps, placed.epochs) if counts is not None]
    return sum(int((change > 0).sum()) - int((change < 0).sum()) for change in changes) > 0


def _are_clearly_training(groups: list[PlacedGroup]) -> bool:
    results = [placed for placed in groups if has_training_metric(list(placed.group.values))]
    results = list(filter(_may_be_training, results))
    if sum(len(placed.group) for placed in results) < _POINTS_THAT_CONVINCE or not _mostly_rise(results):
        return False
    return has_training_metric([name for placed in groups for name in placed.group.values])


def has_rows(sample: bytes, preset: Preset, *, named: bool) -> bool:
    """Whether the sample has rows with a counter. A file that the user has not named must clearly be a training's."""
    for window in _windows(sample):
        groups, _ = place_rows(PrintedScan([window], preset).groups, preset, Hints())
        counting = [placed for placed in groups if placed.steps is not None or placed.epochs is not None]
        if counting and (named or preset.name or _are_clearly_training(counting)):
            return True
    return False


def has_matches(sample: bytes, patterns: Sequence[str]) -> bool:
    return any(group.values for group in PatternScan(in_lines([sample + b"\n"]), patterns).groups)


def _losses(scan: PrintedScan | PatternScan, curves: Curves) -> list[Note]:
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
    unread = "left out, since they are not numbers, as `1.2.3` is not. --pattern can read them"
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


def _advice(scan: PrintedScan | PatternScan, file: Place) -> list[Note]:
    """Why the log gives no points, and a pattern that may read it."""
    has_no_match = isinstance(scan, PatternScan) and not scan.groups
    cause = "no line matches --pattern" if has_no_match else "it has no row with a metric"
    advice = suggestion(b"".join(in_lines([head(file, 2**18)])))
    return no_step_note(f"{cause}. {advice}" if advice else cause)


def read(file: Place, hints: Hints, preset: Preset) -> list[Training]:
    return _trainings(PrintedScan(blocks(file), preset, growing=hints.growing), file, preset, hints)


def read_by_patterns(file: Place, hints: Hints, preset: Preset) -> list[Training]:
    return _trainings(PatternScan(in_lines(blocks(file)), hints.patterns, growing=hints.growing), file, preset, hints)


def _trainings(scan: PrintedScan | PatternScan, file: Place, preset: Preset, hints: Hints) -> list[Training]:
    groups, axis = place_rows(scan.groups, preset, hints)
    curves = curves_of(groups, file)
    notes = _losses(scan, curves)
    if not len(curves.history):
        if not hints.growing:
            notes += _advice(scan, file)
        return [Training(curves.history, notes=notes)]
    if hints.is_tail and any(placed.word is None for placed in groups):  # such rows take the whole log to place
        return [Training(History())]
    if preset.setting_line:
        params = printed_params(head(file, SAMPLE_BYTES).decode(errors="replace"), preset.setting_line)
    else:
        params = params_from_file(file, preset, notes)
    is_out_of_order = out_of_order_rows(curves.history, at_end=True)
    history, order_notes = without_out_of_order_rows(curves.history, is_out_of_order, file)
    whole = Training(history, params=params, notes=axis.notes + notes + order_notes, axis=axis.name)
    trainings = [at_steps(training, axis.per_step) for training in trainings_in(whole, file)]
    if axis.is_epoch and hints.step_key == EPOCH_WORD:
        trainings = [replace(training, history=_with_epochs(training.history)) for training in trainings]
    if scan.unended_row == curves.last_row:
        trainings[-1] = with_unended_line(trainings[-1], trainings[-1].history.last_step)
    return trainings


def _with_epochs(history: History) -> History:
    """The history with its epochs as a curve, which `--step-key epoch` needs."""
    epochs = Series(np.arange(len(history)), history.steps.astype(np.float64))
    return replace(history, series={**history.series, EPOCH_WORD: epochs})
