"""How DVCLive's folder is recognised."""

from itertools import islice

from ...contract import Detector
from ...errors import PermanentError
from ...storage import Listing, Place, as_text

SUMMARY = "metrics.json"
PARAMS = "params.yaml"
_OWN_FILES = {SUMMARY, PARAMS, "dvc.yaml", "report.html", "report.md", ".gitignore"}
_OWN_FOLDERS = {"plots", "artifacts", "static"}
_GLANCES = 20


def has_curves(plots: Place) -> bool:
    """Whether `metrics/` has a table whose header names `step` and the file itself."""
    try:
        folders = islice((plots / "metrics").walk(notes=[]), _GLANCES)
        tables = (file for _, _, listing in folders for name, file in listing.files.items() if name.endswith(".tsv"))
        for file in islice(tables, _GLANCES):
            head = as_text(file.read_range(0, 1024)).lower()
            if "step" in head and file.name.removesuffix(".tsv").lower() in head:
                return True
    except (OSError, PermanentError):
        return False
    return False


def is_own_folder(folder: Place, listing: Listing) -> bool:
    """Whether all of it is DVCLive's. `Live(dir)` may also be given a project's folder, or a Trainer's."""
    if not listing.folders.keys() <= _OWN_FOLDERS or "trainer_state.json" in listing.files:
        return False
    if folder.name == "dvclive" and SUMMARY in listing.files:
        return True
    has_other_files = folder.name != "dvclive" and not listing.files.keys() <= _OWN_FILES
    return not has_other_files and "plots" in listing.folders and has_curves(listing.folders["plots"])


def is_shared_plots(folder: Place, listing: Listing) -> bool:
    return "metrics" in listing.folders and folder.name == "plots" and has_curves(folder)


class DvcLiveDetector(Detector):
    priority = 80

    def is_store(self, folder: Place, listing: Listing) -> bool:
        return is_own_folder(folder, listing) or is_shared_plots(folder, listing)
