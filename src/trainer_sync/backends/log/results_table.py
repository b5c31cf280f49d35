"""The table of results that a Trainer writes into a model card, and shows in a notebook.

With evaluation on it has a line for each evaluation, whose "Training Loss" is the last loss that was logged until then.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from ...model import Note, counted
from ...patterns import lazy_pattern
from ...storage import Place
from ...toolkit.conventions import LAST_LOGGED_LOSS
from ...toolkit.readers import number
from .attempts import stitch
from .text import document
from .training import Hints, Rows, Training, whole

TRAINING_LOSS = "Training Loss"
_KEYS = {"Validation Loss": "eval_loss", "Epoch": "epoch", "Input Tokens Seen": "num_input_tokens_seen"}
_COMMENT = lazy_pattern(r"#.*")
_SETTING = lazy_pattern(r"""\blogging_(steps|strategy)\b["'\]]*[ \t]*[=:][ \t]*([^,)}\n]*)""")
_ARGUMENTS = lazy_pattern(r"(?:TrainingArguments|(?:SFT|DPO|GRPO|KTO|ORPO|CPO|Reward)Config)\(")
CARD_HEADER = lazy_pattern(rb"Training Loss[ \t]*\|[^\r\n]{0,80}Step")


class Logging(NamedTuple):
    """When the Trainer logged its loss, if that is known."""

    steps: int | None = None
    is_by_epoch: bool = False

    @classmethod
    def set_in(cls, text: str) -> "Logging":
        """In Python or YAML. Unless all its trainings plainly have one setting, there is no telling whose is which."""
        text = _COMMENT.sub("", text)
        settings = [(name, value.strip("\"' \t\r")) for name, value in _SETTING.findall(text)]
        steps = [value for name, value in settings if name == "steps"]
        strategies = [value for name, value in settings if name == "strategy"]
        trainings = len(_ARGUMENTS.findall(text))
        if set(strategies) == {"epoch"} and len(strategies) >= trainings:
            return cls(is_by_epoch=True)
        is_one_interval = len(set(steps)) == 1 and len(steps) >= trainings and set(strategies) <= {"steps"}
        return cls(int(steps[0])) if is_one_interval and re.fullmatch(r"[1-9]\d{0,11}", steps[0]) else cls()


class _Line(NamedTuple):
    step: int
    loss: float | None
    others: dict[str, float]


def is_results(names: Sequence[str]) -> bool:
    return TRAINING_LOSS in names and ("Step" in names or "Epoch" in names)


@dataclass
class Table:
    names: Sequence[str]
    lines: Sequence[Sequence[str]]
    form: str
    """How it prints its numbers."""
    logging: Logging
    steps_of_epochs: dict[int, int] = field(default_factory=dict)
    """For a table without steps: where each of its epochs has ended, if that is sure."""
    cut_epoch: int | None = None
    """The epoch of a line that lies somewhere in the next one."""

    @property
    def counter(self) -> str:
        return "Step" if "Step" in self.names else "Epoch"

    @property
    def has_steps(self) -> bool:
        return self.counter == "Step" or bool(self.steps_of_epochs)

    def counts(self) -> list[int]:
        """The step or epoch of each whole line."""
        return [count for count, _ in self._numbers()]

    def _numbers(self) -> list[tuple[int, dict[str, float]]]:
        lines = []
        for cells in self.lines:
            if len(cells) != len(self.names):
                continue
            named = zip(self.names, map(number, cells), strict=True)
            numbers = {name: value for name, value in named if value is not None}
            if (count := whole(numbers.get(self.counter))) is not None:
                lines.append((count, numbers))
        return lines

    def placed(self) -> list[_Line]:
        lines = []
        for count, numbers in self._numbers():
            loss = numbers.pop(TRAINING_LOSS, None)
            if count == self.cut_epoch:
                del numbers["Epoch"]
            others = {_key(name): value for name, value in numbers.items() if name != "Step"}
            lines.append(_Line(self.steps_of_epochs.get(count, count), loss, others))
        return lines


def _key(name: str) -> str:
    return _KEYS.get(name, "eval_" + name.lower().replace(" ", "_"))


def _fits(lines: list[_Line], interval: int) -> bool:
    """Whether the losses fit the interval: one for each interval from the first on. A cell can be edited later."""
    if any(line.loss is None and line.step >= interval for line in lines):
        return False
    if len({repr(line.loss) for line in lines if 1 <= line.step < interval}) > 1:
        return False
    return not any(
        before.step // interval == after.step // interval > 0 and repr(before.loss) != repr(after.loss)
        for before, after in pairwise(lines)
    )


def _logs_at(table: Table, lines: list[_Line], hints: Hints) -> Callable[[int], bool]:
    """Whether the Trainer has surely logged a loss at a line's own step."""
    if len(table.names) == 2:  # without evaluation, a line is a logged loss
        return lambda _: True
    if table.logging.is_by_epoch:
        is_each_logged = table.counter == "Epoch" and all(line.loss is not None for line in lines if line.step)
        return lambda _: is_each_logged
    interval = table.logging.steps or hints.logging_steps
    if not (interval and _fits(lines, interval) and (table.has_steps or interval == 1)):
        return lambda _: False
    return lambda step: step % interval == 0


def training_of(table: Table, hints: Hints, where: object) -> Training:
    lines = table.placed()
    rows = Rows(where)
    is_logged_at = _logs_at(table, lines, hints)
    earlier_losses = 0
    previous = None
    for line in lines:
        # A run is known by its first record, which was an evaluation in the copies that have no Training Loss.
        if line.others:
            rows.add(line.step, line.others)
        # Each of several evaluation sets has a line.
        if line.loss is not None and (line.step, repr(line.loss)) != previous:
            is_own = is_logged_at(line.step)
            rows.add(line.step, {"loss" if is_own else LAST_LOGGED_LOSS.removeprefix("train/"): line.loss})
            if not is_own:
                earlier_losses += 1
        previous = line.step, repr(line.loss)

    text = (
        f"Training Loss is stored as {LAST_LOGGED_LOSS} at {counted(earlier_losses, 'evaluation')}, "
        "since it may have been logged at an earlier step"
    )
    notes = Note.remark("last_logged_loss", text, earlier_losses)
    broken = len(table.lines) - len(lines)
    text = f"{counted(broken, 'line')} of the table left out, since a step or a cell is missing"
    notes += Note.loss("rows_left_out", text, broken, of="points")
    axis = None if table.has_steps else "epoch"
    notes += Note.remark("epoch_axis", "the x axis is the epoch, since the table has no step", bool(axis and lines))
    return Training(rows.trainer_history(), True, formats={None: table.form}, notes=notes, axis=axis)


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def _param(text: str) -> int | float | str:
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    value = number(text)
    return text if value is None else value


def _params(lines: list[str]) -> dict[str, Any]:
    """A model card's hyper-parameters."""
    params: dict[str, Any] = {}
    start = next((at for at, line in enumerate(lines) if line.endswith("# Training hyperparameters")), len(lines))
    for line in takewhile(lambda line: not line.startswith("#"), lines[start + 1 :]):
        if match := re.fullmatch(r"[-*] (\w+): (.*)", line):
            name, text = match.groups()
            params[name] = _param(text)
    return params


def read_card(file: Place, hints: Hints) -> list[Training]:
    lines = [text for line in document(file).splitlines() if (text := line.strip())]
    logging = Logging.set_in("\n".join(lines))  # axolotl's cards quote its settings
    tables = []
    for at, line in enumerate(lines):
        if "|" in line and is_results(names := _cells(line)):
            body = takewhile(lambda line: "|" in line and not is_results(_cells(line)), lines[at + 1 :])
            cells = [_cells(line) for line in body if line.strip("|:- \t")]
            training = training_of(Table(names, cells, ".4f", logging), hints, file)
            tables.append(replace(training, params=_params(lines)))
    return stitch(tables, [], file)
