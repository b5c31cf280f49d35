"""How a Trainer's folder is recognised."""

import re

from ...contract import Detector
from ...errors import PermanentError
from ...patterns import lazy_pattern
from ...storage import Listing, Place, as_text

STATE_FILES = ("trainer_state.json", "log_history.json")
SIDE_FILES = ("training_args.bin", "config.json", "adapter_config.json")
# Only a title or a fence stands before a pasted state. A log that prints one has more.
_STATE = lazy_pattern(r'(?:[^\n{]{0,300}\n){0,6}[ \t|]*\{[\s|]*(?:".*)?"log_history"\s*:\s*\[[\s|]*\{', re.DOTALL)
_HEAD_BYTES = 2**12
_MOST_MISSES = 100
"""A folder with this many other files and no state so far is a data set."""


def state_in(listing: Listing) -> Place | None:
    """The folder's state file. A link that leads nowhere counts, so that its run is reported and not passed over."""
    for files in (listing.files, listing.dead_links):
        for name in STATE_FILES:
            if name in files:
                return files[name]
    return None


def _is_state(file: Place) -> bool:
    try:
        head = file.read_range(0, _HEAD_BYTES)
    except (OSError, PermanentError):
        return False
    return bool(_STATE.match(as_text(head)))


def loose_states(listing: Listing) -> list[Place]:
    """States that were saved under other names. In a folder that a Trainer wrote, such a file is one of its run's."""
    if any(name in listing.files for name in SIDE_FILES) or any(
        name.startswith("checkpoint") for name in listing.folders
    ):
        return []
    states: list[Place] = []
    misses = 0
    for name, file in listing.files.items():
        if name in (*STATE_FILES, "README.md") or not name.lower().endswith((".json", ".txt", ".md")):
            continue
        if (states or misses < _MOST_MISSES or "state" in name) and _is_state(file):
            states.append(file)
        else:
            misses += 1
    return states


class TrainerDetector(Detector):
    priority = 10
    reads_any_file = True

    def found_in(self, listing: Listing) -> list[Place]:
        return [state] if (state := state_in(listing)) else loose_states(listing)
