"""Leases on a server's runs. They are tags of the experiment, so a run can have one before it exists.

A tag is one writer's entry: `HOLDER FINGERPRINT TIME`. MLflow 2 cannot delete an experiment's tag, so there an entry is
blanked, and a later writer takes it over rather than add one more.
"""

import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from ....errors import TemporaryError
from ....toolkit import lease, sleep
from ..store import Experiment, NotFound
from ..tags import LEASE
from .http import Refused, Unsupported
from .rest import Api

_KEPT_SECONDS = 300  # since its last write, for which a writer goes on using its tag
_ABANDONED_SECONDS = 900  # after which another writer may take that tag over
_CLAIM_SECONDS = 1.0
_NO_LEASE = "this server grants no lease on a run, so do not push the same runs from two machines at once"


class _Entry(NamedTuple):
    holder: str
    fingerprint: str
    time: float
    """The expiry, or when a blank entry was last used."""

    def __str__(self) -> str:
        return f"{self.holder} {self.fingerprint} {self.time:.3f}"


class _Slot:
    """This writer's tag in one experiment."""

    def __init__(self, api: Api, experiment: Experiment) -> None:
        self._api = api
        self._experiment = experiment
        self._key: str | None = None
        self._written_at = 0.0
        self._value = ""
        self._can_delete = True
        self._has_shown_a_write = False

    def _tags(self) -> dict[str, str]:
        experiment = self._api.experiment(self._experiment.name)
        return {key: value for key, value in experiment.tags.items() if key.startswith(LEASE)} if experiment else {}

    @staticmethod
    def _entries(tags: dict[str, str]) -> Iterator[tuple[str, _Entry]]:
        for key, value in tags.items():
            with suppress(ValueError):
                holder, fingerprint, when = value.split()
                yield key, _Entry(holder, fingerprint, float(when))

    def _set(self, key: str, entry: _Entry) -> None:
        self._key = None  # a write that fails may still land, and must not undo a later one
        tag = {"experiment_id": self._experiment.id, "key": key, "value": str(entry)}
        self._api.call("POST", "experiments/set-experiment-tag", **tag)
        self._key = key
        self._value = str(entry)
        self._written_at = time.time()

    def _own_key(self) -> str | None:
        return self._key if time.time() - self._written_at < _KEPT_SECONDS else None

    def _claim(self) -> str:
        """The key for a tag of our own: an abandoned one, or else a new one."""
        token = os.urandom(6).hex()
        long_ago = time.time() - _ABANDONED_SECONDS
        if abandoned := [key for key, entry in self._entries(self._tags()) if entry.time < long_ago]:
            # Of two writers that choose the same tag, the later one finds its claim still there.
            key = random.choice(abandoned)
            self._set(key, _Entry(token, "-", time.time()))
            sleep(_CLAIM_SECONDS)
            if self._tags().get(key) == self._value:
                return key
        return f"{LEASE}.{token}"

    def write(self, entry: _Entry) -> None:
        self._set(self._own_key() or self._claim(), entry)

    def read(self) -> list[_Entry]:
        tags = self._tags()
        if tags.get(self._key or "") != self._value:
            self._key = None
            message = f"{self._api.connection.shown} does not return the lease that it has accepted."
            if self._has_shown_a_write:
                raise TemporaryError(f"{message} Run the same command again.")
            raise Unsupported(message)
        self._has_shown_a_write = True
        return [entry for _, entry in self._entries(tags)]

    def clear(self) -> None:
        if not (key := self._own_key()):
            return
        if self._can_delete:
            try:
                self._key = None  # as in `_set`
                self._api.call("POST", "experiments/delete-experiment-tag", experiment_id=self._experiment.id, key=key)
                self._key = key
                return
            except (Refused, NotFound):
                self._can_delete = False
        self._set(key, _Entry("-", "-", time.time()))


@dataclass
class _RunEntries:
    """The entries for one fingerprint, as the toolkit wants them."""

    slot: _Slot
    fingerprint: str
    holder: str

    def read(self) -> dict[str, float]:
        entries = sorted(entry for entry in self.slot.read() if entry.fingerprint == self.fingerprint)
        return {entry.holder: entry.time for entry in entries}

    def write(self, holder: str, expiry: float) -> None:
        self.slot.write(_Entry(holder, self.fingerprint, expiry))

    def remove(self, holder: str) -> None:
        if holder == self.holder:  # a dead writer's entry is taken over in time
            self.slot.clear()


class ExperimentLeases:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._is_supported = True
        self._slots: dict[str, _Slot] = {}

    @contextmanager
    def lease(self, experiment: Experiment, fingerprint: str, holder: str) -> Iterator[Callable[[], None] | None]:
        with ExitStack() as stack:
            check = None
            # Where a tag keeps its first value, a lease could be neither renewed nor given back.
            if self._is_supported and self._api.service.overwrites_tags is not False:
                slot = self._slots.setdefault(experiment.id, _Slot(self._api, experiment))
                entries = _RunEntries(slot, fingerprint, holder)
                try:
                    check = stack.enter_context(lease(entries, holder, self._api.timeout()))
                except Refused:
                    self._is_supported = False
            if check is None:
                self._api.caveats[_NO_LEASE] = "warning"
            yield check
