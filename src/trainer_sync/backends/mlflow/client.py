"""Writes to a database or a folder through MLflow's own store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import PermanentError, TemporaryError, TrainerSyncError, brief
from ...model import History
from . import sdk
from .store import EXPERIMENT_KIND, Writer, batches, metric_batches

_PASSING = (
    "is locked",
    "deadlock",
    "connection refused",
    "could not connect",
    "can't connect",
    "closed the connection",
    "lost connection",
    "terminating connection",
    "timeout expired",
    "system is starting up",
    "system is shutting down",
    "too many clients",
    "already exists",
)


@contextmanager
def sorted_failures(where: str) -> Iterator[None]:
    """MLflow wraps the driver's error in its own, so only the text says what happened."""
    try:
        yield
    except (TrainerSyncError, OSError):
        raise
    except ImportError as error:
        raise PermanentError(
            f"The installed MLflow cannot open {where}: {brief(error)}. "
            'MLflow 2 needs an older SQLAlchemy: pip install "sqlalchemy<2.1"'
        ) from error
    except Exception as error:
        text, said = str(error).lower(), f"{where}: {brief(getattr(error, 'orig', None) or error)}."
        if "disk is full" in text or "no space left" in text or "disk i/o error" in text:
            raise PermanentError(f"{said} Free some space and run the same command again.") from error
        if "authentication failed" in text or "access denied" in text or "no password" in text:
            raise PermanentError(f"{said} Check the user name and password.") from error
        if any(words in text for words in _PASSING):
            raise TemporaryError(f"{said} Check the database, and run the same command again.") from error
        raise PermanentError(said) from error


class ClientWriter(Writer):
    def __init__(self, store: Any, where: str) -> None:
        self._store, self._where, self._types = store, where, sdk.entities()

    def create_experiment(self, name: str) -> str:
        with sorted_failures(self._where):
            return str(self._store.create_experiment(name, None, [self._types.ExperimentTag(*EXPERIMENT_KIND)]))

    def create_run(self, experiment_id: str, name: str, start_ms: int, tags: dict[str, str]) -> str:
        entries = [self._types.RunTag(*tag) for tag in tags.items()]
        with sorted_failures(self._where):
            run = self._store.create_run(experiment_id, tags.get("mlflow.user", ""), start_ms, entries, name)
        return str(run.info.run_id)

    def log(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None:
        with sorted_failures(self._where):
            for batch in batches(params):
                self._store.log_batch(run_id, [], [self._types.Param(*param) for param in batch.items()], [])
            for batch in batches(tags):
                self._store.log_batch(run_id, [], [], [self._types.RunTag(*tag) for tag in batch.items()])

    def set_status(self, run_id: str, status: str, end_ms: int | None) -> None:
        with sorted_failures(self._where):
            self._store.update_run_info(run_id, self._types.RunStatus.from_string(status), end_ms, None)

    def append(self, run_id: str, history: History) -> None:
        with sorted_failures(self._where):
            for batch in metric_batches(history, history.series):
                self._store.log_batch(run_id, [self._types.Metric(*point) for point in batch], [], [])
