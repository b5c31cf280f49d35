"""The tags that MLflow and trainer-sync give a meaning to, and how the manifest is kept in them."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from ...model import Manifest, digest
from ...patterns import lazy_pattern

PARENT = "mlflow.parentRunId"
NAME = "mlflow.runName"
DESCRIPTION = "mlflow.note.content"
# MLflow's pages draw a run's images and tables only with these two tags.
IMAGES = "mlflow.loggedImages"
TABLES = "mlflow.loggedArtifacts"
USER = "mlflow.user"
ROOT = "mlflow.rootRunId"
FIELD_TAGS = {
    "user_id": USER,
    "source_name": "mlflow.source.name",
    "source_version": "mlflow.source.git.commit",
    "entry_point_name": "mlflow.project.entryPoint",
}
"""A run's fields that MLflow has since replaced by tags."""
MODEL_HISTORY = "mlflow.log-model.history"
MANIFEST = "trainer-sync.manifest"
"""Every tag that begins so is bookkeeping, and is not carried onward."""
SERVICE = f"{MANIFEST}.service"
"""The name of the `Service`, where the server's address does not tell it."""
REVISION = f"{MANIFEST}.revision"
"""On a server that never overwrites a tag, `REVISION.NUMBER.KEY` has a later value of the tag `KEY`."""
REACH = f"{MANIFEST}.reach"
"""The time of the last record that a write was to add. A manifest with an earlier one came from a delayed request."""
SYSTEM = f"{MANIFEST}.system"
"""Which `system/*` of our run are system metrics, since a source's history may have such names too."""
TALLY = f"{MANIFEST}.tally"
"""How much of each metric the latest write left in a database or a folder."""
LEASE = "trainer-sync.lease"
"""Begins the experiment's tags that `server/leases` writes."""
MARK = "mlflow.trainer-sync.mark"
"""The tag with an entity's mark. MLflow's pages hide a tag that begins so."""
# Which page MLflow opens, and where Databricks keeps the experiment and who may use it.
_OF_THIS_STORE = (
    "mlflow.experimentKind",
    "mlflow.experimentType",
    "mlflow.experiment.sourceName",
    "mlflow.experiment.sourceType",
    "mlflow.experiment.sourceId",
    "mlflow.ownerId",
    "mlflow.ownerEmail",
)
_PIECE_LENGTH = 5000  # the shortest limit that any MLflow has put on a tag
_LONGEST_KEY = 250
_REVISED = lazy_pattern(re.escape(REVISION) + r"\.(\d{1,9})\.(.+)", re.DOTALL)


def _piece_key(number: int) -> str:
    return f"{MANIFEST}.{number}" if number else MANIFEST


def manifest_tags(manifest: Manifest, longest: int | None = None) -> dict[str, str]:
    """The manifest in pieces that each fit a tag."""
    text = manifest.dumps()
    size = min(longest or _PIECE_LENGTH, _PIECE_LENGTH)
    return {_piece_key(start // size): text[start : start + size] for start in range(0, len(text), size)}


def manifest_in(tags: Mapping[str, str]) -> Manifest | None:
    pieces: list[str] = []
    while (key := _piece_key(len(pieces))) in tags:
        pieces.append(str(tags[key]))
    return _parsed("".join(pieces))


@lru_cache(maxsize=1024)  # the runs of a sweep with one seed are all looked up before each of them is written
def _parsed(text: str) -> Manifest | None:
    try:
        _, end = json.JSONDecoder().raw_decode(text)  # a piece of a longer, earlier manifest may follow
        return Manifest.loads(text[:end])
    except (ValueError, RecursionError):
        return None


def is_system(key: str, tags: Mapping[str, str]) -> bool:
    """Whether the metric is a system metric, and no part of the run's history."""
    return key.startswith("system/") and (MANIFEST not in tags or digest(key)[:8] in tags.get(SYSTEM, "").split())


def with_system(tags: Mapping[str, str], keys: Iterable[str]) -> str:
    """The value of `SYSTEM` that lists these too. It has digests, so that the names of many nodes fit."""
    return " ".join(sorted({*tags.get(SYSTEM, "").split(), *(digest(key)[:8] for key in keys)}))


def revised(held: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """What to add on a server that never overwrites a tag, so that `current` gives these values."""
    prefix = f"{REVISION}.{int(held.get(REVISION, 0)) + 1}."
    additions = {}
    for key, value in tags.items():
        stored_key = prefix + key if key in held else key
        if held.get(key) != value and len(stored_key) <= _LONGEST_KEY:
            additions[stored_key] = value
    return additions


def current(stored: Mapping[str, str]) -> dict[str, str]:
    """Each tag with its latest revision's value, and `REVISION` with the highest number, if there is any."""
    tags = {}
    revisions = []
    for key, value in stored.items():
        if match := _REVISED.fullmatch(key):
            revisions.append((int(match[1]), match[2], value))
        elif key != REVISION:
            tags[key] = value
    for number, key, value in sorted(revisions):
        tags[key] = value
        tags[REVISION] = str(number)
    return tags


def carried_experiment_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """The description and the user's own tags. The rest, such as the owner, is about that one store."""
    return {key: value for key, value in tags.items() if key == DESCRIPTION or not key.startswith(("mlflow.", LEASE))}


def uncarried_experiment_tags(tags: Mapping[str, str]) -> list[str]:
    """The keys of MLflow's own tags that hold somebody's work, such as a saved view."""
    return [key for key in tags if key.startswith("mlflow.") and key not in (DESCRIPTION, MARK, *_OF_THIS_STORE)]
