"""The hashes by which a run is recognised. Manifests store them, so their definitions must never change."""

import hashlib
import re
from functools import cached_property
from typing import Any

import numpy as np

from ..model import History, Run, canonical, digest

_PATH_ARGUMENT = re.compile(r"(_dir|_path|_file)s?$|^(run_name|resume_from_checkpoint|hub_model_id)$")


def history_digest(history: History) -> str:
    """Equal for histories with the same steps and values in each metric, whichever trackers they passed through."""
    hasher = hashlib.sha256()
    for name in sorted(history.series):
        steps, values = history.curve(name)
        if name == history.epoch_key:
            first = history.first_epochs()
            steps, values = steps[first], values[first]
        hasher.update(digest([name, len(steps)]).encode())
        hasher.update(steps.astype("<i8", copy=False).data)
        hasher.update(canonical(values).astype("<i8", copy=False).data)
    return hasher.hexdigest()[:24]


def _without_paths(arguments: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in arguments.items()
        if not _PATH_ARGUMENT.search(name) and not (isinstance(value, str) and re.match(r"\.{0,2}/|\w:[/\\]", value))
    }


class Identity:
    """A source run's hashes, taken before any key option applies."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.arguments = self.arguments_without_paths = None
        if run.manifest:
            self.fingerprint, self.origin = run.manifest.fingerprint, run.manifest.origin
            self.arguments = run.manifest.arguments
            self.arguments_without_paths = run.manifest.arguments_without_paths
            return
        if run.id:
            self.fingerprint = digest(run.id)
        elif len(run.history):
            self.fingerprint = history_digest(run.history.between(0, 1))
        else:
            self.fingerprint = self.params
        self.origin = digest(run.origin or run.id or run.name)
        if run.arguments:
            self.arguments = digest({name: value for name, value in run.arguments.items() if name != "logging_dir"})
            self.arguments_without_paths = digest(_without_paths(run.arguments))

    @cached_property
    def _body_rows(self) -> Any:
        return np.flatnonzero(~self._run.history.is_ending)

    @property
    def records(self) -> int:
        """How many records the history has, its endings aside."""
        return len(self._body_rows)

    def rows_of_first(self, records: int) -> int:
        """How many rows of the whole history it takes to cover that many records of the body."""
        return int(self._body_rows[records - 1]) + 1 if records else 0

    def history_of_first(self, records: int) -> str:
        head = self._run.history.between(0, self.rows_of_first(records))
        return history_digest(head.take(~head.is_ending))

    @cached_property
    def history(self) -> str:
        return self.history_of_first(self.records)

    @cached_property
    def ending(self) -> str | None:
        history, scores = self._run.history, self._run.scores
        if not len(history.ending_rows) and not scores:
            return None
        ending = history.take(history.is_ending)
        ending = ending.pick({name: None for name in ending.series if name != history.epoch_key})
        bits = canonical(np.array(list(scores.values()), np.float64)).tolist()
        return digest([history_digest(ending), dict(zip(scores, bits, strict=True))])

    @cached_property
    def params(self) -> str:
        return digest(self._run.params)
