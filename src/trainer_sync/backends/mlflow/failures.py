"""Sorts the failures of a database driver, or of MLflow's own store, into temporary and permanent."""

from collections.abc import Iterator
from contextlib import contextmanager

from ...errors import PermanentError, TemporaryError, TrainerSyncError, brief

_TEMPORARY = (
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
    "too many connections",
    "gone away",
    "lock wait timeout",
    "due to statement timeout",
    "idle-in-transaction",
    "connection timed out",
    # Another writer was first.
    "already exists",
    "unique constraint",
    "duplicate entry",
    "duplicate key",
)


@contextmanager
def as_our_errors(where: str) -> Iterator[None]:
    """Each driver has its own classes, and MLflow wraps them, so only the text says what happened."""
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
        cause = getattr(error, "orig", None) or error  # without the statement, which holds the user's text
        text = str(cause).lower()
        message = f"{where}: {brief(cause)}."
        if "disk is full" in text or "no space left" in text or "disk i/o error" in text:
            raise PermanentError(f"{message} Free some space and run the same command again.") from error
        if "authentication failed" in text or "access denied" in text or "no password" in text:
            raise PermanentError(f"{message} Check the user name and password.") from error
        if getattr(error, "connection_invalidated", False) or any(words in text for words in _TEMPORARY):
            raise TemporaryError(f"{message} Check the database, and run the same command again.") from error
        raise PermanentError(message) from error
