"""How an archive is recognised."""

import re

from ...contract import Detector
from ...storage import Listing, Place

ARCHIVE_RUNS = "_runs"
ENTITIES = "_entities"
ENTITY_COUNTS = "_entity_counts.json"
"""It lies outside their folder, so that the loss of that folder shows too."""
_ARCHIVED_RUN = re.compile(r"[0-9a-f]{16}\.json")
_KIND = re.compile(r"\d{2}-[a-z-]+")


class ParquetDetector(Detector):
    priority = 20
    searches_trees = False

    def is_store(self, folder: Place, listing: Listing) -> bool:
        if (entities := listing.folders.get(ENTITIES)) and any(map(_KIND.fullmatch, entities.listing().folders)):
            return True
        runs = listing.folders.get(ARCHIVE_RUNS)
        return runs is not None and any(map(_ARCHIVED_RUN.fullmatch, runs.listing().files))
