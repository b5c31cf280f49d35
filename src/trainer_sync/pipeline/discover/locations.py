"""Turns what the user typed as SOURCE into sources. A source travels between processes as its `NAME:TARGET`."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ... import registry
from ...contract import HasTimeout, Scope, Source
from ...errors import UsageError
from ...model import Note, listed
from ...privacy import scrub
from ...storage import Place, existing, place

_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")
_NOTHING = (
    "holds no trainer_state.json and no tracker's files, nor a training log. "
    "Name a run's folder, or a state file or a log that has another name."
)


class Found(NamedTuple):
    """The sources at a location."""

    specs: list[str]
    beside: Sequence[str] = ()
    """These may have logs of the others' runs."""
    if_empty: str = "holds no runs. Check the location."


class Sources(dict[str, Source]):
    """Opens each source when it is first asked for."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout

    def __missing__(self, spec: str) -> Source:
        source = self[spec] = registry.open_source(spec)
        if isinstance(source, HasTimeout):
            source.timeout = self._timeout
        return source

    def close(self) -> None:
        for source in self.values():
            source.close()


@dataclass(frozen=True)
class Location:
    shown: str
    address: str
    folder: Path | None
    specs: Callable[[Scope], Found]
    """The sources that are there now."""

    @classmethod
    def of(cls, spec: str, source: Source) -> "Location":
        return cls(source.location, source.address, source.folder, lambda _: Found([spec]))


def locate(typed: str | os.PathLike[str], sources: Sources) -> Location:
    """A `Path` is always a path. In a string, a plugin's name wins: the folder `wandb` is `./wandb`."""
    if isinstance(typed, str):
        if re.match(r"(sqlite|postgresql|mysql|mssql)(\+\w+)?://", typed):
            typed = f"mlflow:{typed}"
        name, colon, rest = typed.partition(":")
        if name in registry.names("source") and not rest.startswith("//"):
            return Location.of(typed, sources[typed])
        if not typed:
            raise UsageError("SOURCE is empty. Name a run's folder or a tracker.")
        if colon and re.fullmatch(r"[\w-]{2,}", name) and not rest.startswith("//") and not Path(typed).exists():
            known = ", ".join(registry.names("source"))
            raise UsageError(
                f"{scrub(typed)}: no such file or folder, and no source is called '{name}'. Known: {known}."
            )
    root = place(typed)
    return Location(str(root), root.resolved, root.local, partial(_detect, os.fspath(typed)))


def _detect(target: str, scope: Scope) -> Found:
    """The sources for a bare path: those of the preferred kind that it holds."""
    root, detectors, unsearched = existing(target), registry.detectors(), list[str]()
    if not root.is_dir():
        kind = next((kind for kind, detector in detectors.items() if detector.reads(root)), "trainer")
        return Found([f"{kind}:{target}"])
    found: dict[str, list[Place]] = {kind: [] for kind in detectors}
    archives: list[Place] = []
    for _, folder, listing in root.walk(scope.skip, unsearched):
        archives = archives or [file for name, file in listing.files.items() if name.endswith(_ARCHIVES)]
        for kind, detector in detectors.items():
            if detector.is_store(folder, listing):
                listing.folders.clear()
                found[kind].append(folder)
            elif detector.last_resort or not (detector.searches_trees and found[kind]):
                found[kind] += (file for file in detector.found_in(listing) if Path(file.resolved) not in scope.skip)
    logs = {kind: found.pop(kind) for kind, detector in detectors.items() if detector.last_resort}
    kinds = [(kind, detectors[kind].searches_trees, places) for kind, places in found.items() if places]
    if not kinds:
        specs = [f"{kind}:{target}" for kind in logs]
        return Found(specs, if_empty=_NOTHING + "".join(f" {file} is an archive: unpack it." for file in archives[:1]))
    if others := [f"{kind}:{root if whole else places[0]}" for kind, whole, places in kinds[1:]]:
        scope.notes += Note.remark(
            "other_kinds", f"{root} also holds other kinds of runs; select them as {' or '.join(others)}"
        )
    kind, whole, places = kinds[0]
    specs, beside = [f"{kind}:{where}" for where in ([target] if whole else places)], []
    for name, stateless in logs.items() if kind == "trainer" else ():
        if scope.recover:
            beside.append(f"{name}:{target}")
            specs += [f"{name}:{file}" for file in stateless]
        elif stateless:
            scope.notes += Note.warning(
                "stateless_runs",
                f"--recover adds the runs that have a log and no state: {listed(stateless)}",
                len(stateless),
            )
    return Found(specs, beside)
