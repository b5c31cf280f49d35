"""What helps to count the rows of an attempt: a state that has some of them, and bars that pair with none."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ....model import EPOCH, Run
from ....toolkit.conventions import LOSS
from ..training import whole
from .epochs import Marks
from .rows import Printed, epoch_errors, two_places
from .scan import Draw
from .tqdm_steps import Bar

_TELLING = (LOSS, "train/grad_norm", "train/learning_rate")


@dataclass(frozen=True)
class Known:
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

    def for_next(self, marks: Marks) -> "Known":
        """What still holds if the next attempt is a resume of the one with these marks."""
        return Known(marks if marks.steps.any() else None, {}, self.logging_steps, self.eval_steps, self.length)


def _signatures(rows: Printed, names: Sequence[str]) -> dict[tuple[str, ...], int]:
    """Each loss row by its printed values; -1 where several have the same."""
    found: dict[tuple[str, ...], int] = {}
    losses = np.flatnonzero(rows.is_loss)
    for row, *values in zip(losses.tolist(), *(rows.column(name)[losses].tolist() for name in names), strict=True):
        signature = tuple(f"{value:.4g}" for value in values)
        found[signature] = -1 if signature in found else row
    return found


def _setting(run: Run, name: str) -> int | None:
    value = run.params.get(name)
    return whole(value) if isinstance(value, int | float) and value >= 1 else None


def _eval_steps(run: Run, state: Printed) -> int | None:
    """A state holds the number whatever its strategy was. The last evaluation may be the one at the end."""
    every = _setting(run, "eval_steps")
    steps = run.history.steps[~state.is_loss & ~run.history.is_ending]
    if every and len(steps) > 1:
        return None if (steps[:-1] % every).any() else every
    return every if run.params.get("eval_strategy", run.params.get("evaluation_strategy")) == "steps" else None


def from_state(rows: Printed, run: Run) -> Known | None:
    """None unless the run has some of these very rows."""
    state = Printed(run.history, None)
    anchors = {}
    names = [name for name in _TELLING if name in run.history.series and name in rows.history.series]
    theirs = _signatures(state, names)
    for signature, row in _signatures(rows, names).items():
        at = theirs.get(signature, -1)
        if min(row, at) >= 0 and abs(rows.epochs[row] - state.epochs[at]) < 0.006 + rows.errors[row]:
            anchors[row] = int(run.history.steps[at])
    if not anchors:
        return None
    (steps, epochs) = run.history.curve(EPOCH)
    losses = run.history.curve(LOSS)[0]
    # A state holds `logging_steps` even where it logs by epoch, so its rows say more.
    gaps = np.diff(losses[losses > 1], prepend=0)
    return Known(
        Marks(steps, epochs, epoch_errors(epochs, ".2f" if two_places(epochs) else ".8f")),
        anchors,
        logging_steps=int(np.median(gaps))
        if len(gaps) > 2
        else _setting(run, "logging_steps") or int(losses[-1] - losses[:-1].max(initial=0)),
        eval_steps=_eval_steps(run, state),
        length=run.lengths[-1] if run.lengths else None,
    )


def speed_slack(runtime: float, speed: float) -> float:
    """By how many steps a closing row's runtime times its speed may miss, since both are printed rounded."""
    return runtime * (0.0005 + speed * 0.0011)


def with_bars(known: Known, rows: Printed, bar: Bar | None, draws: list[Draw]) -> Known:
    """A bar that does not pair with the rows can still show where they end."""
    if rows.end:
        # Any loop can draw a bar, but only the training's has as many steps as the closing row's speed implies.
        runtime, speed = (rows.column(f"train/train_{name}")[rows.end - 1] for name in ("runtime", "steps_per_second"))
        slack = speed_slack(runtime, speed)
        ends = {total for _, step, total in draws if step == total and abs(runtime * speed - total) <= slack}
        if bar and bar.wipes.step[0] < bar.wipes.step[-1] == bar.total and runtime * speed <= bar.total + slack:
            ends = {bar.total}
        if len(ends) == 1:
            return replace(known, last_step=ends.pop())
        # Coarse epochs do not show rows that were lost here and there, as by W&B's console capture.
        coarse = rows.errors[rows.end - 1] * 4 * rows.is_loss.sum() > rows.epochs[rows.end - 1]
        if coarse and not known.anchors and 0 < runtime * speed < 2**53:
            return replace(known, reached=int(runtime * speed - slack))
    during = [draw for draw in draws if rows.at[0] < draw.at < rows.at[-1] and draw.step < draw.total]
    totals = [draw.total for draw in during]
    total = max(set(totals), key=totals.count, default=0)
    return replace(known, reached=max((draw.step for draw in during if draw.total == total), default=0))
