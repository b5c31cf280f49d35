"""Copy training runs into MLflow, W&B, TensorBoard and Trackio, and move them between trackers.

The public names are those below, and those of `contract`, `toolkit` and `testing`. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "1.0.0"

if TYPE_CHECKING:
    from .api import check, frame, leaderboard, push, read, remove, verify
    from .callback import SyncCallback
    from .errors import TrainerSyncError, UsageError
    from .model import History, Metric, Record, Report, Run, RunReport

__all__ = [
    "History",
    "Metric",
    "Record",
    "Report",
    "Run",
    "RunReport",
    "SyncCallback",
    "TrainerSyncError",
    "UsageError",
    "check",
    "frame",
    "leaderboard",
    "push",
    "read",
    "remove",
    "verify",
]

# Loaded on first use, so that `--help` is quick and transformers stays optional.
_HOMES = {
    "check": "api",
    "frame": "api",
    "leaderboard": "api",
    "push": "api",
    "read": "api",
    "remove": "api",
    "verify": "api",
    "SyncCallback": "callback",
    "TrainerSyncError": "errors",
    "UsageError": "errors",
}


def __dir__() -> list[str]:
    """For `help()` and completion."""
    return sorted({*globals(), *__all__})


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES.get(name, 'model')}", __name__), name)
