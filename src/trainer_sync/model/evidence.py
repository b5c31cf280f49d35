"""Another record of a training than the one that its run was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from .attempt import Attempt
from .history import History
from .manifest import Rounding
from .note import Note


class Rank(IntEnum):
    """Where several files have a point, the lowest rank wins. A state beats them all."""

    JSON_LINES = 1
    EVENT_FILE = 2
    CONSOLE = 3
    TABLE = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Evidence:
    """One training in a log or an event file. It may turn out to be another job's."""

    label: str
    """The file, as reports name it."""
    rank: Rank
    history: History
    """Under the Trainer's names. It is empty if no row could be given a step."""
    rounded: tuple[Rounding, ...] = ()
    lengths: tuple[int, ...] = ()
    """Each `max_steps` that the training has had, as far as the file says."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    written_ms: int = 0
    dated: bool = False
    """The history's times are true ones."""
    is_in_folder: bool = False
    """It lies in the run's folder, so it may be a resume that shares no point with the run."""
    fills: bool = False
    """The run is itself from a log, and gains the metrics that this has and it lacks."""
    is_found_outside: bool = False
    """Nobody has named it, and it lies among the logs of other jobs. So nothing is said of it unless it fits."""
    abandoned: tuple[Attempt, ...] = ()
    """What the file itself shows that a resume has left behind."""
    notes: tuple[Note, ...] = ()
