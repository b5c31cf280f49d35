"""The tag that lists the files which MLflow's pages draw as tables."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..limits import TAG_LENGTH
from ..tags import TABLES
from .base import OWN, StoredRun


def _entries(tags: Mapping[str, str]) -> list[dict[str, Any]]:
    """The tag's entries, parsed one by one, since MLflow cuts a long tag in the middle of its JSON."""
    entries = []
    for text in re.findall(r"\{[^{}]*\}", tags.get(TABLES, "")):
        with suppress(ValueError):
            entries.append(json.loads(text))
    return [entry for entry in entries if isinstance(entry.get("path"), str)]


def logged(tags: Mapping[str, str]) -> list[str]:
    """Without those that we copied as files, or that hold other kinds."""
    paths = (entry["path"] for entry in _entries(tags) if entry.get("type") == "table" and not entry.get("copied"))
    return [path for path in dict.fromkeys(paths) if not path.startswith(f"{OWN}/")]


def is_copied(tags: Mapping[str, str], path: str) -> bool:
    """Whether we copied it as a file, and nobody has logged to it since."""
    return {bool(entry.get("copied")) for entry in _entries(tags) if entry["path"] == path} == {True}


def looks_like_one(path: str, local: Path) -> bool:
    if not path.endswith(".json") or re.search(r"[{}]", path):
        return False
    with local.open("rb") as file:
        return file.read(12) == b'{"columns":['


def add(run: StoredRun, paths: Iterable[str], *, copied: bool = False) -> None:
    """Where not all fit, histograms give way, and then our other tables. A file that is left out is shown as JSON."""
    new: dict[str, dict[str, Any]] = {
        path: {"path": path, "type": "table"} | ({"copied": True} if copied else {}) for path in paths
    }
    entries = sorted(
        (new | {entry["path"]: entry for entry in _entries(run.tags)}).values(),
        key=lambda entry: (entry["path"].startswith(f"{OWN}/histograms/"), entry["path"].startswith(f"{OWN}/")),
    )
    while len(text := json.dumps(entries)) > (run.store.limits.max_tag_length or TAG_LENGTH):
        entries.pop()
        message = "a run has more tables than MLflow can list, so its pages show the last ones as JSON"
        run.store.caveats[message] = "remark"
    run.tag(TABLES, text)
