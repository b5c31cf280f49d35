"""How logs are recognised."""

from ...contract import Detector
from ...patterns import lazy_pattern
from ...storage import Listing, Place
from .names import may_be_log

_JSON_LINES = lazy_pattern(rb'[^\n]*\}[\s\0]*\n[\s\0]*\{|\{(?!.*"log_history")[^\n]*\}\s*$|\s*\[\s*\{(?![^}]*"step")')


class LogDetector(Detector):
    priority = 90
    last_resort = True

    def reads(self, file: Place) -> bool:
        # A state's sample would only cost time.
        if file.name.lower().endswith(".json") and not _JSON_LINES.match(file.read_range(0, 2**16)):
            return False
        from .formats import sniff

        return sniff(file, named=True) is not None

    def found_in(self, listing: Listing) -> list[Place]:
        """By their names. The source looks into those that no run has taken."""
        return [file for name, file in listing.files.items() if may_be_log(name)]
