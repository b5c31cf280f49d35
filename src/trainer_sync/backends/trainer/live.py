"""A Trainer in this process as a source. It gives the run that the Trainer's folder will give later.

`TrainCall` and `only_evaluates` tell what a callback can learn only from the call stack: no hook is called when
`train()` raises.
"""

import math
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Reversible
from dataclasses import dataclass, replace
from enum import Enum
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ...contract import Grows, Item, Scope, Source
from ...errors import PermanentError
from ...model import Attempt, History, Note, Run, digest
from ...storage import Place, place
from . import clock
from .sidefiles import combine_params, run_name
from .state import State

Row = dict[str, Any]


def _plain(value: Any) -> Any:
    """A copy as JSON would hold it, safe from the training thread."""
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(inner) for inner in (sorted(value, key=str) if isinstance(value, set) else value)]
    if isinstance(value, Enum):
        return _plain(value.value)
    if hasattr(value, "tolist"):  # a tensor or a numpy number
        return _plain(value.tolist())
    return value if isinstance(value, str | int | float | None) else str(value)


def run_of_state(given: Any) -> Run:
    """A `log_history` or a state, as a dict or as the Trainer's object, that a program has handed over."""
    state = State.parse(
        _plain(vars(given) if hasattr(given, "log_history") and not isinstance(given, Mapping) else given),
        "What is given",
    )
    if not len(state.history):
        raise PermanentError("The log_history has no row with a number. Push it once something is logged.")
    times = clock.estimate(state.history, [], time.time() * 1000, [])
    run = state.as_run(run_name({}, state.settings, "run"), place("."), times)
    notes = run.notes + Note.remark("times_estimated", "wall times are estimates, which end now")
    # No checkpoint is known, so none of a copy's points can be taken for those of a dead attempt.
    return run.replace(params=combine_params(state.settings, {}, {}, {}), saved_step=None, notes=notes)


def _model_config(model: Any) -> dict[str, Any]:
    if not hasattr(getattr(model, "config", None), "to_dict"):
        return {}
    config: dict[str, Any] = _plain(model.config.to_dict())
    # save_pretrained fills these in, and a param cannot be changed afterwards.
    precision = "dtype" if "dtype" in config else "torch_dtype"
    saved = {
        "architectures": [type(model).__name__],
        precision: str(getattr(model, "dtype", "")).removeprefix("torch."),
    }
    return config if hasattr(model, "peft_config") else config | saved


@dataclass(frozen=True)
class _Moment:
    """The Trainer's state at one call of the callback, which another thread may read while training goes on."""

    fields: dict[str, Any]
    rows: int
    descriptions: int = 0
    """How often the params have been taken."""
    saved_step: int | None = None
    written_ms: int | None = None
    is_timed: bool = True
    """Every row's time is known."""


class _Rows:
    """Every row that the callback has seen, and when. The script may trim or replace `log_history`."""

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.times: list[float] = []
        """NaN for a row that was in `log_history` without having been announced, as a checkpoint's are."""
        self.untimed = 0
        self._step = 0
        self._at_step: list[tuple[object, str]] = []
        """The rows at the latest step: each as the script has it, and as text, by which a copy of it is known."""
        self._announced: object = None

    def _new_rows(self, log_history: Reversible[Any]) -> list[Any]:
        new_rows = []
        for row in reversed(log_history):
            text = repr(_plain(row)) if self._at_step else None
            is_older = _step_of(row, self._step) < self._step
            if is_older or any(row is seen or text == seen_text for seen, seen_text in self._at_step):
                break
            new_rows.append(row)
        return new_rows[::-1]

    def _add(self, row: Any, time_ms: float) -> None:
        self.rows.append(_plain(row))
        self.times.append(time_ms)
        if math.isnan(time_ms):
            self.untimed += 1
        if (step := _step_of(row, self._step)) != self._step:
            self._step = step
            self._at_step = []
        self._at_step.append((row, repr(self.rows[-1])))

    def update(self, state: Any, logs: Row | None) -> None:
        """The row in `log_history` is preferred to `logs`, which the callbacks before this one may have changed."""
        new_rows = self._new_rows(state.log_history or [])
        step = state.global_step
        logged = None
        if logs is not None and new_rows and _step_of(new_rows[-1], step) == step:
            logged = new_rows.pop()
        elif logs and not (logs is self._announced and step == self._step):
            logged = {**logs, "step": step}
        for row in new_rows:
            self._add(row, np.nan)
        if logged is not None:
            self._add(logged, time.time() * 1000)
            self._announced = logs


def _step_of(row: Any, default: int) -> int:
    step = row.get("step") if isinstance(row, dict) else None
    return step if isinstance(step, int) else default


def _with_baseline(run: Run, baseline: Run) -> Run:
    """No state has the baseline. As an ending it has no say in who the run is, so the folder is still the same run."""
    history = baseline.history
    if run.history.steps[0] == history.last_step:  # `eval_on_start`, whose row has that step's epoch
        history = history.pick(dict.fromkeys(history.series.keys() - {history.epoch_key}))
    return run.replace(
        history=History.join([replace(history, ending_rows=np.arange(len(history))), run.history]),
        start_ms=baseline.start_ms,
        texts=baseline.texts + run.texts,
    )


class LiveSource(Source, Grows):
    """`observe` runs on the training thread and only copies what is new; `read` runs on another."""

    is_tracker = False

    def __init__(self, target: str | None) -> None:
        self._folder = place(target or ".")
        self.location = str(self._folder)
        self._began_ms = int(time.time() * 1000)
        self._logged = _Rows()
        self._moment = _Moment({}, 0)
        self.has_logged = False
        self._descriptions = 0
        self._arguments: dict[str, Any] = {}
        self._model: dict[str, Any] = {}
        self._adapter: dict[str, Any] = {}
        self.baseline: LiveSource | None = None
        """What was logged before `train()`, which begins a new state."""
        self.is_resumed = False

    @property
    def has_rows(self) -> bool:
        return self._moment.rows > 0

    def describe(self, args: Any, model: Any) -> None:
        self._arguments = _plain(args.to_dict())
        self._model = _model_config(model)
        adapter = getattr(model, "peft_config", {}).get("default")
        self._adapter = _plain(adapter.to_dict()) if adapter else {}
        self._descriptions += 1

    def observe(self, state: Any, *, logs: Row | None = None, is_saved: bool = False) -> None:
        """`logs` were logged just now. `is_saved`: no resume will go back before the state's step."""
        logged_rows = self._logged
        before = self._moment
        logged_rows.update(state, logs)
        self.has_logged |= logs is not None
        self._moment = _Moment(
            fields=_plain({name: value for name, value in vars(state).items() if name != "log_history"}),
            rows=len(logged_rows.rows),
            descriptions=self._descriptions,
            saved_step=state.global_step if is_saved else before.saved_step,
            written_ms=int(time.time() * 1000) if len(logged_rows.rows) > before.rows else before.written_ms,
            is_timed=not logged_rows.untimed,
        )

    def discover(self, scope: Scope) -> Iterable[Item]:
        moment = self._moment
        folder = self._run_folder(moment)
        version = moment.rows, moment.descriptions, moment.saved_step
        item = Item(name=folder.name, label=self.location, key=moment, origin=folder.resolved, version=version)
        return [item] if moment.rows else []

    def _run_folder(self, moment: _Moment) -> Place:
        """The trials of a search share `output_dir`, and each is a run of its own in a folder below it."""
        if not (choices := moment.fields.get("trial_params")):
            return self._folder
        # Without `hp_name` the folder is named by the trial's number, which no callback is told.
        return self._folder / (moment.fields.get("trial_name") or f"trial-{digest(choices)[:8]}")

    def read(self, item: Item) -> Iterable[Run]:
        run = self._run_from(0, item.key, item.name)
        baseline = self.baseline and self.baseline._run_from(0, self.baseline._moment, item.name)
        if not (run and baseline):
            return [run] if run else []
        if not self.is_resumed:
            return [_with_baseline(run, baseline)]
        # It is logged at step 0, whether the script had loaded the first weights or the checkpoint's.
        return [run.replace(abandoned=(Attempt(baseline.history),), texts=baseline.texts + run.texts)]

    def tail(self, item: Item, before: Item, step: int) -> Run | None:
        first: int = before.key.rows
        while first and _step_of(self._logged.rows[first - 1], step) >= step:
            first -= 1
        run = self._run_from(first, item.key, item.name)
        return run if run and item.key.descriptions == before.key.descriptions and not run.notes else None

    def _run_from(self, first: int, moment: _Moment, name: str) -> Run | None:
        state = State.parse(moment.fields | {"log_history": self._logged.rows[first : moment.rows]}, self.location)
        history = state.history
        if not len(history):
            return None
        logged_ms = np.array(self._logged.times[first : moment.rows])[history.times_ms]
        if np.isnan(logged_ms).all():
            times = clock.estimate(history, [], self._began_ms, state.notes)
        else:
            times = clock.from_events(history, logged_ms, self._began_ms, [])
            times = times._replace(basis="logged" if moment.is_timed else "mixed")
        run = state.as_run(run_name(self._arguments, state.settings, name), self._run_folder(moment), times)
        return run.replace(
            params=combine_params(state.settings, self._model, self._adapter, self._arguments),
            arguments=self._arguments,
            saved_step=moment.saved_step,
            resumed_ms=self._began_ms,
            written_ms=moment.written_ms,
        )


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _calling_method(name: str) -> FrameType | None:
    methods = (frame for frame in _frames(sys._getframe()) if frame.f_code.co_varnames[:1] == ("self",))
    return next((frame for frame in methods if frame.f_code.co_name == name), None)


@dataclass(frozen=True)
class TrainCall:
    """A call of a Trainer's `train`. It holds no frame, which would keep the model's memory after an error."""

    thread: int
    code: CodeType

    @classmethod
    def current(cls) -> "TrainCall | None":
        frame = _calling_method("train")
        return cls(threading.get_ident(), frame.f_code) if frame else None

    def is_running(self) -> bool:
        """Any thread may ask."""
        return any(frame.f_code is self.code for frame in _frames(sys._current_frames().get(self.thread)))


def only_evaluates() -> bool:
    """Whether the Trainer that is logging has nothing to train on."""
    frame = _calling_method("log")
    return frame is not None and getattr(frame.f_locals["self"], "train_dataset", True) is None
