"""One `trainer_state.json`, and what it says about its run."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ...errors import PermanentError
from ...model import History, Note, Run, Status, Text
from ...model.run import TIMES_TAG
from ...storage import Place
from ...toolkit.arguments import STATE_SETTINGS
from . import log_history
from .clock import Clock
from .jsonfile import MAX_STATE_BYTES, read_json

_TAGGED = ("global_step", "best_metric", "best_global_step", "best_model_checkpoint")
# What a resume needs, which process wrote the file, and what the history or `trial_params` says too.
_BOOKKEEPING = (
    "stateful_callbacks",
    "is_local_process_zero",
    "is_world_process_zero",
    "is_hyper_param_search",
    "epoch",
)
_TOTALS = ("total_flos", "num_input_tokens_seen")


def _as_count(value: Any) -> int:
    """The value as a whole number, or 0 if it is no usable one."""
    return int(value) if isinstance(value, int | float) and 0 <= value < 2**63 else 0


@dataclass
class State:
    """A parsed `trainer_state.json`."""

    fields: dict[str, Any]
    """The state without its `log_history`."""
    history: History
    """Its `times_ms` are row numbers, until `as_run` puts wall times in their place."""
    texts: list[Text]
    notes: list[Note]

    @classmethod
    def parse(cls, data: Any, where: object) -> "State":
        """From a state's parsed JSON, or from a bare `log_history`. `where` names the state in messages."""
        if isinstance(data, list) and any(isinstance(row, dict) and ("step" in row or "epoch" in row) for row in data):
            data = {"log_history": data}
        if not isinstance(data, dict) or not isinstance(data.get("log_history"), list):
            raise PermanentError(f"{where} is not a Trainer state: it has no log_history. Name a trainer_state.json.")
        notes: list[Note] = []
        history, texts = log_history.history_from([data["log_history"]], where, notes)
        return cls({name: value for name, value in data.items() if name != "log_history"}, history, texts, notes)

    @classmethod
    def read(cls, file: Place) -> "State":
        if file.name.endswith(".json") and (state := cls._read_in_blocks(file)):
            return state
        return cls.parse(read_json(file, MAX_STATE_BYTES), file)

    @classmethod
    def _read_in_blocks(cls, file: Place) -> "State | None":
        """Saves memory. None for a small file, and for a paste or any damage, which `read_json` can explain."""
        before = file.stat()
        if not 4 * log_history.BLOCK_BYTES < before.size <= MAX_STATE_BYTES:
            return None
        fields: dict[str, Any] = {}
        notes: list[Note] = []
        with suppress(ValueError, PermanentError), file.open() as stream:
            history, texts = log_history.history_from(log_history.row_blocks(stream, fields), file, notes)
            if file.stat() == before:  # the Trainer writes in place, and the blocks must be of one version
                return cls(fields, history, texts, notes)
        return None

    @property
    def step(self) -> int:
        return _as_count(self.fields.get("global_step")) or self.history.last_step

    @property
    def max_steps(self) -> int:
        """0 if the state does not say."""
        return _as_count(self.fields.get("max_steps"))

    @property
    def status(self) -> Status:
        should_stop: Any = self.fields
        for name in ("stateful_callbacks", "TrainerControl", "args", "should_training_stop"):
            should_stop = should_stop.get(name) if isinstance(should_stop, dict) else None
        has_closing_row = len(self.history) and self.history.is_ending[-1] and self.history.last_step >= self.step
        has_reached_max_steps = 0 < self.max_steps <= self.step
        return "finished" if has_closing_row or has_reached_max_steps or should_stop is True else "incomplete"

    @property
    def settings(self) -> dict[str, Any]:
        return {name: self.fields[name] for name in STATE_SETTINGS if self.fields.get(name) is not None}

    @property
    def tags(self) -> dict[str, str]:
        """What changes as training goes on. A tracker's params cannot be changed, and its tags can."""
        max_steps = self.max_steps
        checkpoint = self.fields.get("best_model_checkpoint")
        tags = {
            "progress": f"{self.step}/{max_steps}" if max_steps else self.step,
            "best_metric": self.fields.get("best_metric"),
            "best_step": self.fields.get("best_global_step"),
            "best_checkpoint": checkpoint and re.split(r"[/\\]", str(checkpoint).rstrip("/\\"))[-1],
        }
        return {f"trainer.{name}": str(value) for name, value in tags.items() if value is not None}

    @property
    def unread_fields(self) -> list[str]:
        """The names of the fields that have a value which the run does not get."""
        unread = []
        for name, value in self.fields.items():
            is_read = name in (*STATE_SETTINGS, *_TAGGED, *_BOOKKEEPING)
            if not value or is_read:
                continue
            _, logged = self.history.curve(f"train/{name}")
            if logged[-1:].tolist() != [value]:
                unread.append(name)
        return unread

    def fields_only_in(self, earlier: dict[str, Any]) -> list[str]:
        """The fields of an earlier state whose values this state lacks. The Trainer's own are merely out of date."""
        standard = (*STATE_SETTINGS, *_TAGGED, *_BOOKKEEPING, *_TOTALS)
        custom = {name: value for name, value in earlier.items() if value and name not in standard}
        return [name for name, value in custom.items() if repr(value) != repr(self.fields.get(name))]

    def as_run(self, name: str, folder: Place, clock: Clock) -> Run:
        """The run as far as the state alone tells."""
        return Run(
            name=name,
            origin=folder.resolved,
            trainer=True,
            status=self.status,
            start_ms=clock.start_ms,
            end_ms=int(clock.times_ms.max(initial=clock.start_ms)),
            times_estimated=clock.basis == "estimated",
            tags=self.tags | {TIMES_TAG: clock.basis},
            history=replace(self.history, times_ms=clock.times_ms),
            saved_step=self.step,
            texts=self.texts,
            notes=self.notes,
        )
