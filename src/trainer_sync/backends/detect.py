"""Tells from file names, and from a database's header, which kinds of runs a bare path holds."""

from collections.abc import Collection
from pathlib import Path

from ..storage import Listing, Place

_PREFERENCE = ("trainer", "parquet", "wandb-offline", "mlflow", "tensorboard")
STATE_FILES = ("trainer_state.json", "log_history.json")
ARCHIVE_RUNS = "_runs"
PUSHED_MARKER = "trainer-sync.json"
"""Lies beside the event files that trainer-sync wrote."""


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.endswith(".profile-empty")


def _is_database(file: Place) -> bool:
    try:
        file.stat()
        with file.open() as head:
            return head.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


def _is_file_store(folder: Place, found: Listing) -> bool:
    return any(name.isdecimal() and (child / "meta.yaml").is_file() for name, child in found.folders.items()) or (
        folder.name == "mlruns" and any((child / "meta.yaml").is_file() for child in found.folders.values())
    )


def kinds_in(root: Place, skip: Collection[Path], notes: list[str]) -> dict[str, list[Place | None]]:
    """Each kind's source name, the preferred one first, with where to read it. None stands for `root` itself."""
    if not root.is_dir():
        if is_event_file(root.name):
            return {"tensorboard": [None]}
        if root.name.endswith(".wandb"):
            return {"wandb-offline": [None]}
        return {"mlflow" if _is_database(root) else "trainer": [None]}
    kinds: dict[str, list[Place | None]] = {}
    for _, folder, found in root.walk(skip, notes):
        if any(name in found.files for name in STATE_FILES):
            kinds["trainer"] = [None]
        if ARCHIVE_RUNS in found.folders:
            kinds.setdefault("parquet", []).append(folder)
            found.folders.clear()
        elif _is_file_store(folder, found):
            kinds.setdefault("mlflow", []).append(folder)
            found.folders.clear()
        for name, file in found.files.items():
            if name.endswith(".wandb"):
                kinds["wandb-offline"] = [None]
            elif is_event_file(name):
                kinds["tensorboard"] = [None]
            elif "mlflow" in name.lower() and file.local and file.local.resolve() not in skip and _is_database(file):
                kinds.setdefault("mlflow", []).append(file)
    return {kind: kinds[kind] for kind in _PREFERENCE if kind in kinds}
