"""How an export is recognised."""

import re
from itertools import islice

from ...contract import Detector
from ...toolkit import Listing, Place

PART = re.compile(r"(?P<run>.+-[0-9a-f]{16})_part_(?P<number>\d+)\.parquet(?P<unfinished>\.tmp)?")
PROJECT = re.compile(r".+-[0-9a-f]{16}")


def has_parts(listing: Listing) -> bool:
    return any(map(PART.fullmatch, listing.files))


def has_projects(listing: Listing) -> bool:
    projects = (folder for name, folder in listing.folders.items() if PROJECT.fullmatch(name))
    return any(has_parts(folder.listing()) for folder in islice(projects, 20))


class NeptuneDetector(Detector):
    priority = 25
    searches_trees = False

    def reads(self, file: Place) -> bool:
        return bool(PART.fullmatch(file.name))

    def is_store(self, folder: Place, listing: Listing) -> bool:
        """An export's `files` may hold checkpoints, which are no runs of their own."""
        data = listing.folders.get("data")
        if data and listing.folders.keys() <= {"data", "files", "model_data", "model_files"}:
            return has_projects(data.listing())
        if not (has_projects(listing) or has_parts(listing)):
            return False
        return "model_data" not in (folder.name, folder.parent.name)
