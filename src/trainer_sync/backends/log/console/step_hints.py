"""What helps to count the rows of an attempt: a state that has some of them, and bars that pair with none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ....model import EPOCH, Run
from ....toolkit.conventions import LOSS
from ..training import whole
from .epochs import Marks
from .rows import ConsoleRows, epoch_errors, has_two_places
from .scan import Draw
from .tqdm_steps import Bar

_IDENTIFYING_METRICS = (LOSS, "train/grad_norm", "train/learning_rate")


@dataclass(frozen=True)
class StepHints:
    marks: Marks | None = None
    anchors: dict[int, int] = field(default_factory=dict)
    """The steps of the rows that a state also has."""
    logging_steps: int | None = None
    eval_steps: int | None = None
    length: int | None = None
    last_step: int | None = None
    """That of the closing row."""
    reached: int = 0
    """How far a bar was seen to get."""

    def for_next(self, marks: Marks) -> "StepHints":
        """What still holds if the next attempt is a resume of the one with these marks."""
        return StepHints(marks if marks.steps.any() else None, {}, self.logging_steps, self.eval_steps, self.length)


def _signatures(rows: ConsoleRows, names: Sequence[str]) -> dict[tuple[str, ...], int]:
    """Each loss row by its printed values; -1 where several have the same."""
    by_signature: dict[tuple[str, ...], int] = {}
    losses = np.flatnonzero(rows.is_loss)
    for row, *values in zip(losses.tolist(), *(rows.column(name)[losses].tolist() for name in names), strict=True):
        signature = tuple(f"{value:.4g}" for value in values)
        by_signature[signature] = -1 if signature in by_signature else row
    return by_signature


def _setting(run: Run, name: str) -> int | None:
    value = run.params.get(name)
    return whole(value) if isinstance(value, int | float) and value >= 1 else None


def _logging_steps(run: Run) -> int:
    """A state holds `logging_steps` even where it logs by epoch, so its rows say more."""
    losses, _ = run.history.curve(LOSS)
    gaps = np.diff(losses[losses > 1], prepend=0)
    if len(gaps) > 2:
        return int(np.median(gaps))
    return _setting(run, "logging_steps") or int(losses[-1] - losses[:-1].max(initial=0))


def _eval_steps(run: Run, state: ConsoleRows) -> int | None:
    """A state holds the number whatever its strategy was. The last evaluation may be the one at the end."""
    every = _setting(run, "eval_steps")
    steps = run.history.steps[~state.is_loss & ~run.history.is_ending]
    if every and len(steps) > 1:
        return None if (steps[:-1] % every).any() else every
    return every if run.params.get("eval_strategy", run.params.get("evaluation_strategy")) == "steps" else None


def from_state(rows: ConsoleRows, run: Run) -> StepHints | None:
    """The hints that a state gives. None unless its run has some of these very rows."""
    state = ConsoleRows(run.history, offsets=np.zeros(len(run.history), np.int64))  # a state is in no log
    anchors = {}
    names = [name for name in _IDENTIFYING_METRICS if name in run.history.series and name in rows.history.series]
    state_rows = _signatures(state, names)
    for signature, row in _signatures(rows, names).items():
        at = state_rows.get(signature, -1)
        if min(row, at) >= 0 and abs(rows.epochs[row] - state.epochs[at]) < 0.006 + rows.errors[row]:
            anchors[row] = int(run.history.steps[at])
    if not anchors:
        return None
    steps, epochs = run.history.curve(EPOCH)
    return StepHints(
        Marks(steps, epochs, epoch_errors(epochs, ".2f" if has_two_places(epochs) else ".8f")),
        anchors,
        logging_steps=_logging_steps(run),
        eval_steps=_eval_steps(run, state),
        length=run.lengths[-1] if run.lengths else None,
    )


def speed_slack(runtime: float, speed: float) -> float:
    """By how many steps a closing row's runtime times its speed may miss, since both are printed rounded."""
    return runtime * (0.0005 + speed * 0.0011)


def with_bars(step_hints: StepHints, rows: ConsoleRows, bar: Bar | None, draws: list[Draw]) -> StepHints:
    """A bar that does not pair with the rows can still show where they end."""
    if rows.end:
        # Any loop can draw a bar, but only the training's has as many steps as the closing row's speed implies.
        runtime, speed = (rows.column(f"train/train_{name}")[rows.end - 1] for name in ("runtime", "steps_per_second"))
        slack = speed_slack(runtime, speed)
        ends = {total for _, step, total in draws if step == total and abs(runtime * speed - total) <= slack}
        if bar and bar.clears.step[0] < bar.clears.step[-1] == bar.total and runtime * speed <= bar.total + slack:
            ends = {bar.total}
        if len(ends) == 1:
            return replace(step_hints, last_step=ends.pop())
        # Coarse epochs do not show rows that were lost here and there, as by W&B's console capture.
        coarse = rows.errors[rows.end - 1] * 4 * rows.is_loss.sum() > rows.epochs[rows.end - 1]
        if coarse and not step_hints.anchors and 0 < runtime * speed < 2**53:
            return replace(step_hints, reached=int(runtime * speed - slack))
    return replace(step_hints, reached=_furthest_draw(rows, draws))


def _furthest_draw(rows: ConsoleRows, draws: list[Draw]) -> int:
    """The highest step of the commonest bar between the first row and the last."""
    during = [draw for draw in draws if rows.offsets[0] < draw.offset < rows.offsets[-1] and draw.step < draw.total]
    totals = [draw.total for draw in during]
    total = max(set(totals), key=totals.count, default=0)
    return max((draw.step for draw in during if draw.total == total), default=0)
