"""A Trainer in this process as a source. It gives the run that the Trainer's folder will give later."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from ...contract import Grows, Item, Scope, Source
from ...model import Run, digest
from ...storage import Place, place
from . import clock
from .sidefiles import combine_params, run_name
from .state import State


def _plain(value: Any) -> Any:
    """A copy as JSON would hold it, safe from the training thread."""
    if isinstance(value, dict):
        return {str(key): _plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set):
        return [_plain(inner) for inner in (sorted(value, key=str) if isinstance(value, set) else value)]
    if isinstance(value, Enum):
        return _plain(value.value)
    if hasattr(value, "tolist"):  # a tensor or a numpy number
        return _plain(value.tolist())
    return value if isinstance(value, str | int | float | None) else str(value)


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
    fields: dict[str, Any]
    rows: int
    descriptions: int = 0
    """How often the params have been taken."""


class LiveSource(Source, Grows):
    """`observe` runs on the training thread and only copies what is new; `read` runs on another."""

    is_tracker = False

    def __init__(self, target: str | None) -> None:
        self._folder = place(target or ".")
        self.location = str(self._folder)
        self._began_ms = int(time.time() * 1000)
        self._rows: list[dict[str, Any]] = []
        self._times: list[float] = []
        self._moment = _Moment({}, 0)
        self.has_logged, self._descriptions = False, 0
        self._arguments: dict[str, Any] = {}
        self._model: dict[str, Any] = {}
        self._adapter: dict[str, Any] = {}

    def describe(self, args: Any, model: Any) -> None:
        self._arguments, self._model = _plain(args.to_dict()), _model_config(model)
        adapter = getattr(model, "peft_config", {}).get("default")
        self._adapter = _plain(adapter.to_dict()) if adapter else {}
        self._descriptions += 1

    def observe(self, state: Any, *, just_logged: bool) -> None:
        new = state.log_history[len(self._rows) :]
        self._rows += map(_plain, new)
        self._times += [np.nan] * len(new)
        if new and just_logged:
            self._times[-1], self.has_logged = time.time() * 1000, True
        fields = {name: value for name, value in vars(state).items() if name != "log_history"}
        self._moment = _Moment(_plain(fields), len(self._rows), self._descriptions)

    def discover(self, scope: Scope) -> Iterable[Item]:
        moment = self._moment
        folder = self._run_folder(moment)
        item = Item(name=folder.name, label=self.location, key=moment, origin=folder.resolved)
        return [item] if moment.rows else []

    def _run_folder(self, moment: _Moment) -> Place:
        """The trials of a search share `output_dir`, and each is a run of its own in a folder below it."""
        if not (choices := moment.fields.get("trial_params")):
            return self._folder
        # Without `hp_name` the folder is named by the trial's number, which no callback is told.
        return self._folder / (moment.fields.get("trial_name") or f"trial-{digest(choices)[:8]}")

    def read(self, item: Item) -> Iterable[Run]:
        return self._from_row(0, item)

    def tail(self, item: Item, before: Item, step: int) -> Run | None:
        first: int = before.key.rows
        while first and self._rows[first - 1].get("step", step) >= step:
            first -= 1
        same_params = item.key.descriptions == before.key.descriptions
        return next((run for run in self._from_row(first, item) if same_params and not run.notes), None)

    def _from_row(self, first: int, item: Item) -> list[Run]:
        moment: _Moment = item.key
        state = State.parse(moment.fields | {"log_history": self._rows[first : moment.rows]}, self.location)
        history, notes = state.history, state.notes
        known = np.array(self._times[first : moment.rows])[history.times_ms]
        if not len(history):
            return []
        if np.isnan(known).all():
            times = clock.estimate(history, [], self._began_ms, notes)
        else:
            times = clock.from_events(history, known, self._began_ms, [])
        folder = self._run_folder(moment)
        run = state.as_run(run_name(self._arguments, state.settings, item.name), folder, times)
        params = combine_params(state.settings, self._model, self._adapter, self._arguments)
        return [run.but(params=params, arguments=self._arguments, saved_step=None)]
