"""A run's description as JSON, for the destinations that have no place of their own for it."""

import json
from collections.abc import Callable, Collection
from typing import Any

from ..contract import Held
from ..errors import PermanentError, explain
from ..model import UNKNOWN, Entry, Manifest, Run
from ..storage import Place
from .copies import NOT_OURS

_FIXED = ("name", "project", "start_ms", "times_estimated", "description", "group", "parent", "depth", "has_children")
_MERGED = ("params", "tags")
RUN_FIELDS = (*_FIXED, *_MERGED, "status", "end_ms")
_KEYS = frozenset({"version", "manifest", *RUN_FIELDS})
VERSION = 1


def describe(run: Run, manifest: Manifest, before: dict[str, Any] | None = None) -> dict[str, Any]:
    """The description after `create`, or after an `update` of the one `before`."""
    stored = dict(before) if before else {"version": VERSION} | {name: getattr(run, name) for name in _FIXED}
    stored |= {name: stored.get(name, {}) | getattr(run, name) for name in _MERGED}
    for name in ("description", "parent"):
        if getattr(run, name) is not None:
            stored[name] = getattr(run, name)
    return stored | {"status": run.status, "end_ms": run.end_ms, "manifest": manifest.model_dump(mode="json")}


def unknown_keys(stored: dict[str, Any], where: str, own: Collection[str]) -> list[Entry]:
    """An entry for each key that somebody has added. `own` has those that the destination adds."""
    added = [key for key in stored if key not in _KEYS and key not in own]
    return [Entry(UNKNOWN, f"the key {key} in {where}", NOT_OURS) for key in added]


def _damaged(where: object) -> PermanentError:
    return PermanentError(f"{where} is damaged. Delete that run there, and push it again.")


def parse(data: bytes | str, where: object) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(data)
        version = int(stored["version"])
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(where) from error
    if version > VERSION:
        raise PermanentError(f"{where} was written by a newer trainer-sync. Upgrade to read it.")
    return stored


def read(file: Place) -> dict[str, Any]:
    stored = parse(file.read(2**30), file)
    if not (stored.keys() >= {"name", "project", "depth", "manifest"} and isinstance(stored["name"], str)):
        raise _damaged(file)
    return stored


def held(file: Place, run_id: str, is_whole: Callable[[dict[str, Any]], bool]) -> tuple[Held, dict[str, Any]]:
    """The run that a description file stands for, damaged or not, and the description."""
    try:
        stored = read(file)
        manifest = manifest_in(stored)
        if not manifest:
            raise _damaged(file)
    except (PermanentError, PermissionError) as error:
        return Held(run_id, run_id, None, problem=str(explain(error, str(file)))), {}
    return Held(run_id, stored["name"], manifest, may_be_damaged=not is_whole(stored)), stored


def manifest_in(stored: dict[str, Any]) -> Manifest | None:
    return Manifest.loads(json.dumps(stored.get("manifest")))


def described_run(stored: dict[str, Any], **rest: Any) -> Run:
    fields = {name: stored[name] for name in RUN_FIELDS if name in stored}
    return Run(**fields | rest, manifest=manifest_in(stored))
