"""The entries of a ledger: each thing that a store holds, and what has become of it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

UNKNOWN = "unknown"
"""The kind of whatever a backend does not understand: a stray file, a table, a column, a record type."""
CHILD_RUNS = "child runs"
"""The kind of a run that is nested under another. The entry's `key` is the child's id."""

LINKS = "links"
"""The kind of a link to a run or a model that leads nowhere in the destination."""

HELD_BACK = "held back"
"""The kind of a file that has a secret which cannot be masked, or that could not be searched for one."""

CHANGED_FILES = "changed files"
"""The kind of a file in one of our copies that fails the hash which was stored with it."""

# The causes that a comparison gives.
OVERMASKED = "the copy masks more of it"
IN_CLEAR = "the copy has its secret in clear text"
MISSING = "it is missing"
DIFFERENT = "it has other content"
SAME_FILE = "the source and the copy share one file"
OVERWRITTEN = "it is not what a push once stored in the source"
"""Of a file that was copied as it is now. That may be an edit or damage, so the user must look."""
CHANGED = "the source's content fails the hash that was stored with it"
"""As the cause of a loss in reading, it says that the run still has the wrong content, and must not be pushed."""


class Fate(StrEnum):
    COPIED = "copied"
    MASKED = "masked"
    """Copied without its secrets."""
    NOT_CHOSEN = "not chosen"
    """The options leave it out, or a push is not meant to carry it."""
    LOST = "lost"
    NOT_CHECKED = "not checked"
    """It could not be listed or read back, so it counts as absent."""


@dataclass(frozen=True, slots=True)
class Entry:
    """Something that a store holds, or `count` things that are alike."""

    kind: str
    """In the plural, as `--accept` takes it: `points`, `params`, `files`, `traces`, or `unknown`."""
    name: str
    """What a person would look for: a path, a metric, a table."""
    cause: str = ""
    """Why it has this fate, as a clause that can follow "since"."""
    count: int = 1
    fate: Fate = Fate.LOST
    key: Any = field(default=None, compare=False)
    """Whatever the backend needs to find it again."""
    store: str = ""
    """Set by the engine for what belongs to no run: the source that has listed it."""

    @property
    def is_copied(self) -> bool:
        return self.fate in (Fate.COPIED, Fate.MASKED)
