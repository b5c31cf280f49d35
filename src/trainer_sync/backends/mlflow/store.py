"""What the three kinds of MLflow store have in common."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from ...contract import HasTimeout, Limits
from ...errors import PermanentError, UsageError
from ...model import Bools, Floats, History, Ints, Note
from ...model.note import Level
from .extras import Dataset, Extras, Model
from .ledger import Ledger
from .limits import LIMITS
from .tally import Tally

if TYPE_CHECKING:
    from .moving.base import Holder, Reader

# Without this tag, MLflow 3 opens an experiment in its view for LLM traces.
EXPERIMENT_KIND = ("mlflow.experimentKind", "custom_model_development")
SQLITE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_LONGEST_ESCAPE = 12  # bytes of JSON for one character

Kind = Literal["server", "database", "folder"]
Lock = AbstractContextManager[Callable[[], None] | None]
"""Entering it may give a function, which raises once the lock is lost."""


class NotFound(PermanentError):
    """No such run or experiment."""


class Experiment(NamedTuple):
    id: str
    name: str
    deleted: bool
    tags: Mapping[str, str]
    nameless: bool = False
    """Its meta.yaml is lost, so `name` is made up, and MLflow does not show the experiment."""
    unknown_fields: tuple[str, ...] = ()
    """The fields of a server's reply that have a value, and that are not read."""
    created_ms: int | None = None
    updated_ms: int | None = None


@dataclass(slots=True)
class Header:
    """A run without its params and points."""

    id: str
    experiment_id: str
    name: str
    status: str
    start_ms: int | None
    end_ms: int | None
    artifact_uri: str
    deleted: bool
    tags: dict[str, str] = field(default_factory=dict)
    fields: dict[str, str | None] = field(default_factory=dict)
    """The fields named in `FIELD_TAGS`, as far as the store has them."""
    logged: int | str = 0
    """In a listing for a watch: a hash that changes when the run gets a param, a metric or a further point."""
    last_point_ms: int = 0
    """In a server's listing for a watch: the time of the run's latest point."""
    problem: str | None = None
    """Why the run cannot be read, and the way out. The other fields then hold what could be made out."""
    output_dir: str | None = None
    """The Trainer's param, in a listing of an experiment."""


class Points(NamedTuple):
    """The points of one metric."""

    steps: Ints
    times_ms: Ints
    values: Floats

    @classmethod
    def of(cls, points: list[tuple[int, int, float]]) -> "Points":
        """From (step, time, value)."""
        table = np.array(points, [("step", np.int64), ("time", np.int64), ("value", np.float64)])
        return cls(table["step"], table["time"], table["value"])

    def part(self, which: "slice | Bools") -> "Points":
        return Points(self.steps[which], self.times_ms[which], self.values[which])

    def unclamped(self) -> "Points":
        """With infinity in place of the largest float, which is how a database stores it."""
        clamped = np.abs(self.values) == sys.float_info.max
        return self._replace(values=np.where(clamped, np.copysign(np.inf, self.values), self.values))


def points_by_key(history: History) -> dict[str, Points]:
    return {
        key: Points(history.steps[rows], history.times_ms[rows], values)
        for key, (rows, values) in history.series.items()
    }


def batches(entries: Mapping[str, str]) -> Iterator[dict[str, str]]:
    """Params or tags in parts that fit a request: 100 entries, and well under 1 MB even when escaped."""
    batch: dict[str, str] = {}
    size = 0
    for name, value in entries.items():
        text = name + value
        cost = len(text) * (2 if text.isascii() else _LONGEST_ESCAPE)
        if batch and (len(batch) == 100 or size + cost > 800_000):
            yield batch
            batch = {}
            size = 0
        batch[name] = value
        size += cost
    if batch:
        yield batch


def metric_batches(metrics: Mapping[str, Points], most: int = 1000) -> Iterator[list[tuple[str, float, int, int]]]:
    """(key, value, time, step) in parts that fit a request, each metric's points in their order."""
    batch: list[tuple[str, float, int, int]] = []
    size = 0
    for name, (steps, times, values) in metrics.items():
        cost = 100 + len(name) * (1 if name.isascii() else _LONGEST_ESCAPE)
        for point in zip(values.tolist(), times.tolist(), steps.tolist(), strict=True):
            if len(batch) == most or size + cost > 900_000:
                yield batch
                batch = []
                size = 0
            batch.append((name, *point))
            size += cost
    if batch:
        yield batch


class Content(NamedTuple):
    """A run with its params and points."""

    header: Header
    params: dict[str, str]
    metrics: dict[str, Points]
    notes: list[Note]
    datasets: int
    """How many the run has used."""


class Artifacts(Protocol):
    """The files of one run or model."""

    def sizes(self, folder: str = "", *, deep: bool = True) -> Mapping[str, int]:
        """The sizes of the files in a folder, by their whole paths."""

    def times(self) -> Mapping[str, float]:
        """When each file was last written. No listing of a server or a cloud's store says so."""
        return {}

    def download(self, path: str, folder: Path) -> Path: ...
    def upload(self, path: str, local: Path) -> None: ...


class Writer(Protocol):
    def create_experiment(self, name: str, old_id: str | None = None) -> str:
        """Returns the new experiment's id. That is `old_id` if that is free, and if this store lets a writer choose."""

    def tag_experiment(self, experiment_id: str, tags: dict[str, str]) -> None: ...
    def create_run(self, experiment_id: str, name: str, start_ms: int, tags: dict[str, str], old_id: str | None) -> str:
        """The run gets `old_id` if that is free, and if this store lets a writer choose."""

    def log(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None: ...
    def set_status(self, run_id: str, status: str, end_ms: int | None) -> None: ...
    def rename(self, run: Header, name: str) -> None: ...
    def append(self, run_id: str, history: History) -> None: ...
    def log_datasets(self, run: Header, datasets: Sequence[Dataset]) -> None: ...
    def delete_run(self, run_id: str) -> None: ...

    def together(self) -> AbstractContextManager[object]:
        """A database commits the writes inside once, since a commit costs more than a small write."""
        return nullcontext()

    def has_exactly(self, run_id: str, sent: History) -> bool:
        """True if there is a quick proof that the run has these new points, once each."""
        return False


class DirectWriter(Writer, Protocol):
    """What no server's API offers."""

    def retract(self, run_id: str, points: History) -> None: ...
    def set_start(self, run_id: str, start_ms: int) -> None: ...

    def tally(self, run_id: str, before: Tally | None) -> Tally:
        """The run's tally at the end of a write.

        `before` is the tally at its start, where that can spare counting the whole run.
        """


class Store(ABC):
    """Reading never changes a store. Only `writer` can."""

    kind: Kind
    location: str
    address: str
    extras: Extras
    ledger: Ledger
    path: Path | None = None
    lock_folder: Path | None = None
    served_from: str | None = None
    """For a server's database: where that server keeps the files."""
    limits: Limits = LIMITS
    """As far as they are known. `detect_limits`, `check_writable` and a server's refusal may narrow them."""
    timeout: float | None = None

    @cached_property
    def caveats(self) -> dict[str, Level]:
        """The promises that this store has turned out not to keep, in the order in which they were found."""
        return {}

    @property
    def asked_for(self) -> str | None:
        """What `ledger` asks for, where it cannot go through everything."""
        return None

    @property
    def workspace(self) -> str | None:
        """The workspace that is read and written, if the store is known to have several."""
        return None

    def other_workspaces(self) -> list[str]:
        """The workspaces that are left out, where the store can tell."""
        return []

    def description(self) -> str | None:
        """As in "on SERVER, as ACCOUNT". It costs no request."""
        return None

    def experiment_with_id(self, id: str) -> Experiment | None:
        with suppress(UsageError):  # there is no store yet
            return next((experiment for experiment in self.experiments() if experiment.id == id), None)
        return None

    def takes_name(self, key: str) -> bool:
        """Whether a metric, param or tag may have this name."""
        refused = self.limits.refused_characters
        longest = self.limits.max_name_length
        if not key or (longest and len(key) > longest):
            return False
        return not (refused and re.search(refused, key))

    @abstractmethod
    def experiments(self) -> list[Experiment]: ...

    @abstractmethod
    def experiment(self, name: str) -> Experiment | None:
        """None also if the store does not exist yet."""

    @abstractmethod
    def runs(self, experiment: Experiment, *, watching: bool = False) -> Iterable[Header]:
        """Deleted runs too."""

    @abstractmethod
    def runs_with(self, experiment: Experiment, fingerprint: str) -> Iterable[Header]:
        """At least the runs whose manifest has this fingerprint, as they are now, for much less than `runs` costs."""

    @abstractmethod
    def header(self, run_id: str) -> Header:
        """Raises `NotFound` for a run that has gone."""

    @abstractmethod
    def content(self, run_id: str) -> Content: ...

    @abstractmethod
    def points(self, run_id: str, key: str) -> Points:
        """The points of one metric that the run has."""

    @abstractmethod
    def stamp(self, header: Header) -> object | None:
        """Plain data that changes with the run's params, points and datasets. None if nothing can show that."""

    @abstractmethod
    def artifacts(self, header: Header) -> Artifacts: ...

    def folders(self, header: Header, models: Sequence[Model]) -> list[str]:
        """The resolved folders outside the store's own that have the files of a run and of its logged models."""
        return []

    def file_roots(self) -> list[Path | None]:
        """For a local store: where its experiments and runs keep their files. None stands for a server or a cloud."""
        return [None]

    @property
    def entity_reader(self) -> "Reader | None":
        """For `moving/`. None if this store cannot give its models, traces and registry."""
        return None

    @property
    def entity_holder(self) -> "Holder | None":
        """For `moving/`. None if this store cannot take models, traces and a registry."""
        return None

    def default_experiment(self) -> str:
        return "Default"

    def experiment_for(self, project: str) -> str:
        """The name here for a project of another tracker."""
        return project

    def url(self, experiment: Experiment, run_id: str) -> str | None:
        return None

    def detect_limits(self) -> None:  # noqa: B027
        """Find out what `limits` should be."""

    def lock(self, experiment: Callable[[], Experiment], fingerprint: str, holder: str) -> Lock:
        """Keeps out writers on other machines. `experiment()` returns the experiment, and makes it if need be."""
        return nullcontext()

    def check_writable(self) -> None:  # noqa: B027
        """Raise if `writer` would."""

    @abstractmethod
    def writer(self) -> Writer: ...

    def close(self) -> None:  # noqa: B027
        pass


class DirectStore(Store):
    """A database or a folder."""

    @abstractmethod
    def writer(self) -> DirectWriter: ...

    @abstractmethod
    def altered(self, written: Mapping[str, Tally], most_rows: int | None) -> set[str]:
        """Which of these runs no longer fit their tallies. A database counts only so many rows, small runs first."""


class OnStore(HasTimeout):
    """For the source and the exporter, whose timeout is their store's."""

    _store: Store

    @property
    def timeout(self) -> float | None:
        return self._store.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._store.timeout = seconds
