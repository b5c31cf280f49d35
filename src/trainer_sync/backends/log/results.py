"""The table of results that a Trainer writes into a model card, and shows in a notebook."""

from collections.abc import Sequence

from ...model import History, Note, counted
from ...toolkit.readers import number
from .training import Hints, Rows, Training, whole

_STALE = "Training Loss"
_KEYS = {"Validation Loss": "eval_loss", "Epoch": "epoch", "Input Tokens Seen": "num_input_tokens_seen"}


def is_results(names: Sequence[str]) -> bool:
    return _STALE in names and ("Step" in names or "Epoch" in names)


def training_of(
    names: Sequence[str], lines: Sequence[Sequence[str]], form: str, hints: Hints, where: object
) -> Training:
    """`form` is how the table prints its numbers."""
    axis = "Step" if "Step" in names else "Epoch"
    if axis == "Epoch" and (hints.step_key or "").lower() not in ("epoch", "train/epoch"):
        why = "since its table has epochs and no steps. --step-key epoch makes the epoch the x axis"
        return Training(
            History(),
            notes=Note.loss(
                "evaluations_left_out", f"{counted(len(lines), 'evaluation')} left out, {why}", len(lines), of="points"
            ),
        )
    # With evaluation on there is a line for each evaluation, and it repeats the last loss that was logged before.
    evaluated = len(names) > 2
    keys = {name: _KEYS.get(name, "eval_" + name.lower().replace(" ", "_")) for name in names if name != "Step"}
    keys[_STALE] = "loss"
    rows, stale, broken = Rows(where), 0, 0
    for line in lines:
        numbers = {name: value for name, cell in zip(names, line, strict=False) if (value := number(cell)) is not None}
        if len(line) != len(names) or (step := whole(numbers.get(axis))) is None:
            broken += 1
            continue
        stale += evaluated and numbers.pop(_STALE, None) is not None
        if values := {keys[name]: value for name, value in numbers.items() if name != "Step"}:
            rows.add(step, values)
    notes = Note.loss(
        "losses_without_step",
        f"{counted(stale, 'value')} of Training Loss left out: each was logged at an earlier step, which the table "
        "does not give. The run's state or console log has them",
        stale,
        of="points",
    )
    notes += Note.loss(
        "rows_left_out",
        f"{counted(broken, 'line')} of the table left out, for want of a step or a cell",
        broken,
        of="points",
    )
    return Training(rows.trainer_history(), True, formats={None: form}, notes=notes)
