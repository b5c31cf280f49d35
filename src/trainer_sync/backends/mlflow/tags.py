"""The tags that MLflow and trainer-sync give a meaning to, and how the manifest is kept in them."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import count, takewhile

from ...model import Manifest, digest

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
REVISION = f"{MANIFEST}.revision"
REACH = f"{MANIFEST}.reach"
"""The time of the last record that a write was to add. A manifest with an earlier one came from a delayed request."""
SYSTEM = f"{MANIFEST}.system"
"""Which `system/*` of our run are system metrics, since a source's history may have such names too."""
TALLY = f"{MANIFEST}.tally"
"""How much of each metric the latest write left in a database or a folder."""
LEASE = "trainer-sync.lease"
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
_PIECE = 5000  # the shortest limit that any MLflow has put on a tag
_REVISED = re.compile(re.escape(REVISION) + r"\.(\d{1,9})\.(.+)", re.DOTALL)


def _piece(number: int) -> str:
    return f"{MANIFEST}.{number}" if number else MANIFEST


def manifest_tags(manifest: Manifest, longest: int | None = None) -> dict[str, str]:
    text = manifest.dumps()
    size = min(longest or _PIECE, _PIECE)
    return {_piece(start // size): text[start : start + size] for start in range(0, len(text), size)}


def manifest_in(tags: Mapping[str, str]) -> Manifest | None:
    return _parsed("".join(str(tags[key]) for key in takewhile(tags.__contains__, map(_piece, count()))))


@lru_cache(maxsize=1024)  # the runs of a sweep with one seed are all looked up before each of them is written
def _parsed(text: str) -> Manifest | None:
    try:  # a piece of a longer, earlier manifest may follow
        return Manifest.loads(text[: json.JSONDecoder().raw_decode(text)[1]])
    except (ValueError, RecursionError):
        return None


def is_system(key: str, tags: Mapping[str, str]) -> bool:
    return key.startswith("system/") and (MANIFEST not in tags or digest(key)[:8] in tags.get(SYSTEM, "").split())


def with_system(tags: Mapping[str, str], keys: Iterable[str]) -> str:
    """The value of `SYSTEM` that lists these too. It has digests, so that the names of many nodes fit."""
    return " ".join(sorted({*tags.get(SYSTEM, "").split(), *(digest(key)[:8] for key in keys)}))


def revised(held: Mapping[str, str], tags: Mapping[str, str]) -> dict[str, str]:
    """What to add on a server that never overwrites a tag, so that `current` gives these values."""
    prefix = f"{REVISION}.{int(held.get(REVISION, 0)) + 1}."
    changed = {prefix * (key in held) + key: value for key, value in tags.items() if held.get(key) != value}
    return {key: value for key, value in changed.items() if len(key) <= 250}


def current(stored: Mapping[str, str]) -> dict[str, str]:
    """Each tag with its latest revision's value, and `REVISION` with the highest number, if there is any."""
    matches = {key: _REVISED.fullmatch(key) for key in stored}
    tags = {key: value for key, value in stored.items() if not matches[key] and key != REVISION}
    for number, key, value in sorted((int(match[1]), match[2], stored[key]) for key, match in matches.items() if match):
        tags |= {key: value, REVISION: str(number)}
    return tags


def carried_experiment_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """The description and the user's own tags. The rest, such as the owner, is about that one store."""
    return {key: value for key, value in tags.items() if key == DESCRIPTION or not key.startswith(("mlflow.", LEASE))}


def uncarried_experiment_tags(tags: Mapping[str, str]) -> list[str]:
    """MLflow's own that hold somebody's work, such as a saved view."""
    return [key for key in tags if key.startswith("mlflow.") and key not in (DESCRIPTION, *_OF_THIS_STORE)]
