"""What every reader is told (`Hints`) and returns (`Training`), and the helpers that several readers need."""

import re
from array import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import PermanentError
from ...model import MAX_METRICS, Attempt, History, Ints, Metric, Note, Rounding, Run, Series, Text, counted, listed
from ...patterns import lazy_pattern
from ...toolkit.conventions import as_trainer_history
from ...toolkit.readers import unused_name
from .vocabulary import EPOCH_WORDS, STEP_WORDS, step_word_rank

NO_TIME = -1
"""The time of a row for which the log shows none. `runs` estimates it before the history leaves this package."""
FIRST_DATE_MS = 10**12
"""A later time is a date. An earlier one is the time since the attempt began."""
_BEFORE_STEP = lazy_pattern(r"^(\w+/|train(ing)?[_ ])", re.IGNORECASE)
_CLOCK = lazy_pattern(r"(?:(\d{1,4}) days?, )?(?:(\d{1,5}):)?(\d\d):(\d\d)")
_CLOCK_WITH_UNITS = lazy_pattern(r"(?:(\d{1,4})d )?(?:(\d\d?)h )?(?:(\d\d?)m )?(\d\d?)s")
WRAPPER_STEP_KEYS = "current_steps", "global_step/max_steps"
"""Of LLaMA-Factory and ms-swift."""
USUAL_STEP_KEYS = (
    *(*WRAPPER_STEP_KEYS, "train/global_step", "trainer/global_step", "global_step"),
    *("step", "_step", "steps", "iteration", "iter"),
)


@dataclass(frozen=True)
class Hints:
    """What helps to read a log, beyond its content."""

    logging_steps: int | None = None
    step_key: str | None = None
    growing: bool = False
    """A last line without its end may be only half written."""
    steps_per_epoch: int | None = None
    patterns: tuple[str, ...] = ()
    missing_step: str = "auto"
    is_tail: bool = False
    """The file is only the end of a log."""
    runs: Sequence[Run] = field(default=(), compare=False)
    """The runs that the log may belong to."""


@dataclass
class Training:
    """One training in a log, or one attempt at it."""

    history: History
    """Its times are the log's own: since the attempt began, since 1970, or `NO_TIME`."""
    trainer: bool = False
    lengths: tuple[int, ...] = ()
    """Each `max_steps` that it has had, the present one last."""
    formats: dict[str | None, str] = field(default_factory=dict)
    """How values were printed, by metric; None stands for all."""
    params: dict[str, Any] = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    texts: list[Text] = field(default_factory=list)
    abandoned: tuple[Attempt, ...] = ()
    name: str | None = None
    """Where a table names its runs."""
    axis: str | None = None
    """What its steps are, unless they are steps."""
    saved_step: int | None = None
    """Later points are from a last line without its end."""

    @property
    def rounded(self) -> tuple[Rounding, ...]:
        first = int(self.history.steps.min(initial=2**62))
        last = self.history.highest_step
        return tuple(Rounding(first, last, form, metric) for metric, form in self.formats.items() if first <= last)

    @property
    def closed(self) -> bool:
        history = self.history
        return bool(len(history) and (history.is_ending[-1] or self.lengths[-1:] == (history.last_step,)))


class Rows:
    """Gathers rows compactly: those with the same keys share one table."""

    def __init__(self, where: object) -> None:
        self._where = where
        self._keys = set[str]()
        self._tables: dict[tuple[str, ...], tuple[array[int], array[float]]] = {}
        self._steps = array("q")
        self._times = array("q")

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, step: int, values: dict[str, float], time_ms: int = NO_TIME) -> None:
        keys = tuple(values)
        table = self._tables.get(keys)
        if table is None:
            table = self._tables[keys] = array("q"), array("d")
            self._keys.update(keys)
            if len(self._keys) > MAX_METRICS:
                raise PermanentError(f"{self._where} has more than the limit of {MAX_METRICS:,} distinct metrics.")
        rows, cells = table
        rows.append(len(self._steps))
        cells.fromlist(list(values.values()))
        self._steps.append(step)
        self._times.append(time_ms)

    def history(self, rename: Callable[[str], str] = str) -> History:
        """Empties the tables, so call this once, when all rows are there."""
        parts: dict[str, list[Series]] = {}
        while self._tables:  # each is freed in turn
            keys = next(iter(self._tables))
            rows, values = self._tables.pop(keys)
            table = np.asarray(values).reshape(len(rows), len(keys))
            for at, key in enumerate(keys):
                parts.setdefault(key, []).append(Series(np.asarray(rows), table[:, at].copy()))
        series: dict[str, Series] = {}
        for key, pieces in parts.items():
            series[unused_name(rename(key), series)] = Series.merge(pieces)
        return History(np.asarray(self._steps), np.asarray(self._times), series)

    def trainer_history(self) -> History:
        return as_trainer_history(self.history(trainer_name))


def is_dated(history: History) -> bool:
    return bool(len(history) and history.times_ms.min() > FIRST_DATE_MS)


def trainer_name(key: str) -> str:
    return str(Metric.from_trainer_key(key))


def are_trainer_keys(keys: Collection[str]) -> bool:
    """Whether these are the keys of a `log_history`. Keras has the first three too, but no step."""
    usual = "loss" in keys and "learning_rate" in keys and "epoch" in keys
    return usual or "eval_runtime" in keys or "train_runtime" in keys


def epoch_name(keys: Collection[str]) -> str | None:
    named = [key for key in keys if re.fullmatch(rf"(\w+/)?({EPOCH_WORDS})", key, re.IGNORECASE)]
    return min(named, key=lambda key: key.lower() != "epoch", default=None)


def step_names(keys: Collection[str]) -> list[str]:
    """The keys that may hold the step, the likeliest first."""
    lowered = {key.lower(): key for key in reversed(list(keys))}
    ranks = {key: step_word_rank(_BEFORE_STEP.sub("", key)) for key in keys}
    others = sorted((key for key in keys if ranks[key] < len(STEP_WORDS)), key=ranks.__getitem__)
    return list(dict.fromkeys([*(lowered[name] for name in USUAL_STEP_KEYS if name in lowered), *others]))


def step_name(keys: Collection[str], chosen: str | None) -> str | None:
    """The key that counts the rows. Without a step it is the chosen key, or else the epoch."""
    return next(iter(step_names(keys)), None) or (chosen if chosen in keys else epoch_name(keys))


def whole(value: float | None) -> int | None:
    return int(value) if value is not None and abs(value) < 2**63 and value == int(value) else None


def clock_ms(text: Any) -> int:
    """A duration as tqdm, LLaMA-Factory or ms-swift prints it: `01:04`, `1 day, 0:08:23` or `1m 4s`."""
    match = _CLOCK.fullmatch(str(text)) or _CLOCK_WITH_UNITS.fullmatch(str(text))
    if not match:
        return NO_TIME
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000


def lines_left_out(numbers: Sequence[int], why: str) -> list[Note]:
    noun = "lines" if len(numbers) > 1 else "line"
    text = f"{counted(len(numbers), 'line')} left out, {why}: {noun} {listed(numbers)}"
    return Note.loss("rows_left_out", text, len(numbers), of="points")


def no_step_note(text: str) -> list[Note]:
    return Note.loss("no_step", text, of="points")


def indices_by_label(labels: np.ndarray) -> list[Ints]:
    """The indices at which each distinct label stands."""
    if not len(labels):
        return []
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
