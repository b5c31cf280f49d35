"""How a repository is recognised."""

from ...contract import Detector
from ...toolkit import Listing, Place

METADATA = "run_metadata.sqlite"


class AimDetector(Detector):
    priority = 28
    searches_trees = False

    def reads(self, file: Place) -> bool:
        return file.name == METADATA

    def is_store(self, folder: Place, listing: Listing) -> bool:
        return "VERSION" in listing.files and (METADATA in listing.files or {"meta", "seqs"} <= listing.folders.keys())
