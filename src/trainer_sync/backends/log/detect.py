"""How logs are recognised."""

from ...contract import Detector
from ...storage import Listing, Place
from .names import may_be_log


class LogDetector(Detector):
    priority = 90
    last_resort = True

    def reads(self, file: Place) -> bool:
        if file.name.lower().endswith(".json"):  # a state, whose sample would only cost time
            return False
        from .formats import sniff

        return sniff(file, named=True) is not None

    def found_in(self, listing: Listing) -> list[Place]:
        """By their names. The source looks into those that no run has taken."""
        return [file for name, file in listing.files.items() if may_be_log(name)]
