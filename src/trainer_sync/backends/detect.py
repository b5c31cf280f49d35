"""Tells from file names, and from a database's header, which kinds of runs a bare path holds."""

import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from ..storage import Listing, Place

_PREFERENCE = ("trainer", "parquet", "wandb-offline", "mlflow", "tensorboard")
STATE_FILES = ("trainer_state.json", "log_history.json")
ARCHIVE_RUNS = "_runs"
_ARCHIVED_RUN = re.compile(r"[0-9a-f]{16}\.json")
PUSHED_MARKER = "trainer-sync.json"
"""Lies beside the event files that trainer-sync wrote."""


def is_event_file(name: str) -> bool:
    return "tfevents" in name and not name.endswith(".profile-empty")


def state_in(found: Listing) -> Place | None:
    """A link that leads nowhere counts, so that its run is reported and not passed over."""
    return next(
        (files[name] for files in (found.files, found.dead_links) for name in STATE_FILES if name in files), None
    )


def _is_database(file: Place) -> bool:
    try:
        file.stat()
        with file.open() as head:
            return head.read(16) == b"SQLite format 3\0"
    except OSError:
        return False


def _is_experiment(folder: Place) -> bool:
    try:
        with (folder / "meta.yaml").open() as meta:
            return b"artifact_location" in meta.read(4096)
    except OSError:
        return False


def store_in(folder: Place, found: Listing) -> str | None:
    """The kind of store that the folder is, if any. A state below it is a run's copied file, not a run."""
    if PUSHED_MARKER in found.files:
        return "tensorboard"
    if folder.name.startswith(("run-", "offline-run-")) and any(name.endswith(".wandb") for name in found.files):
        return "wandb-offline"
    if ARCHIVE_RUNS in found.folders and any(map(_ARCHIVED_RUN.fullmatch, found.folders[ARCHIVE_RUNS].listing().files)):
        return "parquet"
    numbered = (child for name, child in found.folders.items() if name.isdecimal())
    return "mlflow" if any(map(_is_experiment, islice(numbered, 3))) else None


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
        if state_in(found):
            kinds["trainer"] = [None]
        if store := store_in(folder, found):
            found.folders.clear()
            if store in ("parquet", "mlflow"):
                kinds.setdefault(store, []).append(folder)
            else:
                kinds[store] = [None]
        for name, file in found.files.items():
            if name.endswith(".wandb"):
                kinds["wandb-offline"] = [None]
            elif is_event_file(name):
                kinds["tensorboard"] = [None]
            elif "mlflow" in name.lower() and file.local and file.local.resolve() not in skip and _is_database(file):
                kinds.setdefault("mlflow", []).append(file)
    return {kind: kinds[kind] for kind in _PREFERENCE if kind in kinds}
