"""The tag that lists the files which MLflow's pages draw as tables."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..limits import TAG_LENGTH
from ..tags import TABLES
from .base import OWN_FOLDER, StoredRun


def _entries(tags: Mapping[str, str]) -> list[dict[str, Any]]:
    """The tag's entries, parsed one by one, since MLflow cuts a long tag in the middle of its JSON."""
    entries = []
    for text in re.findall(r"\{[^{}]*\}", tags.get(TABLES, "")):
        with suppress(ValueError):
            entries.append(json.loads(text))
    return [entry for entry in entries if isinstance(entry.get("path"), str)]


def logged(tags: Mapping[str, str]) -> list[str]:
    """The paths of the tables that a job has logged: not those that we copied as files, or named ourselves."""
    paths = (entry["path"] for entry in _entries(tags) if entry.get("type") == "table" and not entry.get("copied"))
    return [path for path in dict.fromkeys(paths) if not path.startswith(f"{OWN_FOLDER}/")]


def is_copied(tags: Mapping[str, str], path: str) -> bool:
    """Whether we copied it as a file, and nobody has logged to it since."""
    return {bool(entry.get("copied")) for entry in _entries(tags) if entry["path"] == path} == {True}


def looks_like_one(path: str, local: Path) -> bool:
    """Whether the file is an MLflow table, with a path that `_entries` can read back."""
    if not path.endswith(".json") or re.search(r"[{}]", path):
        return False
    with local.open("rb") as file:
        return file.read(12) == b'{"columns":['


def _dispensability(path: str) -> tuple[bool, bool]:
    return path.startswith(f"{OWN_FOLDER}/histograms/"), path.startswith(f"{OWN_FOLDER}/")


def add(run: StoredRun, paths: Iterable[str], *, copied: bool = False) -> None:
    """Where not all fit, histograms give way, and then our other tables. A file that is left out is shown as JSON."""
    by_path: dict[str, dict[str, Any]] = {}
    for path in paths:
        by_path[path] = {"path": path, "type": "table"}
        if copied:
            by_path[path]["copied"] = True
    by_path |= {entry["path"]: entry for entry in _entries(run.tags)}
    entries = [by_path[path] for path in sorted(by_path, key=_dispensability)]
    while len(text := json.dumps(entries)) > (run.store.limits.max_tag_length or TAG_LENGTH):
        entries.pop()
        message = "a run has more tables than MLflow can list, so its pages show the last ones as JSON"
        run.store.caveats[message] = "remark"
    run.tag(TABLES, text)
