"""Defaults and named destinations. Flags win over `TRAINER_SYNC_*` variables, and those over TOML files.

Where there are no settings, finding that out costs a few `stat` calls, and pydantic-settings is not imported.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from .. import registry
from ..errors import UsageError, suggestion
from ..options import Options, Verb, refuse_idle, several
from .files import PREFIX, PROJECT_FILE, Spec, files, source_folders

log = logging.getLogger("trainer_sync")


class Request(NamedTuple):
    """What was asked for, completed from the settings."""

    sources: list[Any]
    to: list[Any]
    options: dict[str, Any]
    origins: list[str]
    """The files and variables that were read."""


def _is_name(destination: object) -> bool:
    """Whether only the settings can say where this is."""
    return isinstance(destination, str) and ":" not in destination and destination not in registry.names("exporter")


def _merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """A later layer wins. Tags and renames add up, and a list is replaced."""
    merged: dict[str, Any] = {}
    for name, value in (pair for layer in layers for pair in layer.items()):
        if isinstance(value, Mapping):  # the winner's entries go first, since the first --rename that fits is used
            value = {**value, **{key: it for key, it in merged.get(name, {}).items() if key not in value}}
        merged[name] = value
    return merged


def _readable(sources: Sequence[Any]) -> list[tuple[Path, bool]]:
    """A downloaded run must not decide where runs go, so no file inside a source counts."""
    found = list(files())
    folders = source_folders(sources) if found else []
    inside = [
        path
        for path, _ in found
        if any(it.is_relative_to(folder) for it in (path.parent.resolve(), path.resolve()) for folder in folders)
    ]
    for path in inside:
        log.warning("%s lies inside a source, so it is not read as settings.", _shown(path))
    # Only the nearest project file is read.
    return list({of_project: (path, of_project) for path, of_project in found[::-1] if path not in inside}.values())


def _shown(path: Path) -> str:
    return os.path.relpath(path) if Path.cwd().is_relative_to(path.parent) else str(path)


def complete(
    verb: Verb, sources: Sequence[Any], to: Sequence[Any], given: Mapping[str, Any], *, use_settings: bool = True
) -> Request:
    """`given` has only the options that the user has set."""
    paths = _readable(sources) if use_settings else []
    layers: list[dict[str, Any]] = []
    variables: dict[str, Any] = {}
    if paths or (use_settings and any(name.upper().startswith(PREFIX) for name in os.environ)):
        from .schema import from_file, from_variables

        layers = [from_file(path, _shown(path), of_project=of_project) for path, of_project in paths]
        variables = from_variables()
    named = {name: entry for layer in layers for name, entry in layer.pop("destinations", {}).items()}
    origins = [PREFIX + name.upper() for name in variables] + [_shown(path) for path, _ in reversed(paths)]

    def options_with(entry: Mapping[str, Any]) -> dict[str, Any]:
        stored = _merged(*layers, entry, variables)
        return _merged({name: value for name, value in stored.items() if name in Options.of(verb)}, given)

    read = [named[it] if it in named and not Path(it).exists() else {"to": [it]} for it in sources]
    sources = [spec for entry in read for spec in _specs(entry)]
    if read and all("project" in entry for entry in read):
        given = {"from_project": [entry["project"] for entry in read], **given}
    if verb == "read":
        return Request(sources, [], options_with({}), origins)

    if not (to := to or _specs(_merged({"to": []}, *layers, variables))):
        known = ", ".join([*named, *registry.names("exporter")])
        raise UsageError(f"Missing option '--to'. Choose from: {known}. `to` in {PROJECT_FILE} sets a default.")
    entries = [_entry(destination, named) for destination in to]
    first, *others = (options_with(entry) for entry in entries)
    for destination, other in zip(to[1:], others, strict=True):
        if clash := [name for name in first | other if first.get(name) != other.get(name)]:
            raise UsageError(
                f"The settings give {to[0]} and {destination} different values of {clash[0]}, and a command has one. "
                "Use one destination at a time."
            )
    refuse_idle(verb, given, first)
    return Request(sources, [spec for entry in entries for spec in _specs(entry)], first, origins)


def for_python(verb: Verb, sources: Any, to: Any, given: Mapping[str, Any]) -> Request:
    """A program that spells its destinations out gets no settings, and so does the same on any machine."""
    sources, named = list(several(sources)), list(several(to))
    if to is not None and not any(map(_is_name, named)):
        refuse_idle(verb, given, given)
        return Request(sources, named, dict(given), [])
    found = complete(verb, sources, named, given)
    # Worker processes import the program again, which only its author can allow.
    return found._replace(options={name: it for name, it in found.options.items() if name != "jobs" or name in given})


def _specs(entry: Mapping[str, Any]) -> list[Any]:
    return [spec.anchored() if isinstance(spec, Spec) else spec for spec in entry["to"]]


def _entry(destination: Any, named: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    if not _is_name(destination):
        return {"to": [destination]}
    if destination not in named:
        known = [*named, *registry.names("exporter")]
        raise UsageError(
            f"Unknown destination '{destination}'. Choose from: {', '.join(known)}.{suggestion(destination, known)}"
        )
    return named[destination]
