"""How W&B's run folders are recognised."""

from ....contract import Detector
from ....storage import Listing, Place


class OfflineDetector(Detector):
    priority = 30

    def reads(self, file: Place) -> bool:
        return file.name.endswith(".wandb")

    def is_store(self, folder: Place, listing: Listing) -> bool:
        return bool(self.found_in(listing)) and folder.name.startswith(("run-", "offline-run-"))

    def found_in(self, listing: Listing) -> list[Place]:
        return [file for name, file in listing.files.items() if name.endswith(".wandb")]
