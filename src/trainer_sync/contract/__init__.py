"""What a plugin implements: a `Source` reads runs, an `Exporter` stores them.

The engine owns identity, names, diffing, retries and the report. A plugin only moves data, and says what went wrong
with a `TemporaryError` (the engine looks again and sends what is still missing) or a `PermanentError` (the run fails).
Each instance is used by one thread at a time. A constructor does no I/O that can wait, and creates nothing.

`exporter.py` and `source.py` have what is required, and `abilities.py` what is optional. Import all from here.
"""

from ..errors import PermanentError, TemporaryError, UsageError
from ..model import (
    CHILD_RUNS,
    UNKNOWN,
    Asset,
    Content,
    Entry,
    Evaluation,
    Evidence,
    Fate,
    History,
    Inventory,
    Manifest,
    Note,
    Rank,
    Record,
    Rounding,
    Run,
    Text,
)
from .abilities import (
    Completes,
    Downloads,
    Follows,
    Glance,
    Grows,
    HasAssets,
    HasScores,
    HasTimeout,
    ListsCopies,
    ListsStore,
    Locking,
    Logs,
    Removes,
    Renames,
    Resumes,
    Retracts,
    Scores,
    ShowsAssets,
    Wanted,
)
from .exporter import Exporter, Held, Limits
from .source import Detector, Item, Scope, Source

SourceNote = Note

__all__ = [
    "CHILD_RUNS",
    "UNKNOWN",
    "Asset",
    "Completes",
    "Content",
    "Detector",
    "Downloads",
    "Entry",
    "Evaluation",
    "Evidence",
    "Exporter",
    "Fate",
    "Follows",
    "Glance",
    "Grows",
    "HasAssets",
    "HasScores",
    "HasTimeout",
    "Held",
    "History",
    "Inventory",
    "Item",
    "Limits",
    "ListsCopies",
    "ListsStore",
    "Locking",
    "Logs",
    "Manifest",
    "Note",
    "PermanentError",
    "Rank",
    "Record",
    "Removes",
    "Renames",
    "Resumes",
    "Retracts",
    "Rounding",
    "Run",
    "Scope",
    "Scores",
    "ShowsAssets",
    "Source",
    "SourceNote",
    "TemporaryError",
    "Text",
    "UsageError",
    "Wanted",
]
