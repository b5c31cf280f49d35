"""Defaults and named destinations. Flags win over `TRAINER_SYNC_*` variables, and those over TOML files.

Where there are no settings, finding that out costs a few `stat` calls, and pydantic-settings is not imported.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .. import registry
from ..errors import UsageError, suggestion
from ..options import Options, Verb, refuse_idle, several
from .files import PREFIX, PROJECT_FILE, Spec, files, source_folders
from .untrusted import Untrusted

log = logging.getLogger("trainer_sync")
_UNTRUSTED = "is untrusted"
"""Marks a named destination that an untrusted file has defined."""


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


@dataclass
class _Stored:
    """The settings in files and variables."""

    user: dict[str, Any] = field(default_factory=dict)
    project: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    origins: list[str] = field(default_factory=list)
    untrusted: Untrusted | None = None
    """The project's file, unless the user has trusted it."""

    @classmethod
    def load(cls, sources: Sequence[Any]) -> "_Stored":
        stored = cls()
        paths = _readable(sources)
        if not (paths or any(name.upper().startswith(PREFIX) for name in os.environ)):
            return stored
        from .schema import from_file, from_variables

        for path, of_project in paths:
            values, is_trusted = from_file(path, _shown(path), of_project=of_project)
            (stored.project if of_project else stored.user).update(values)
            if not is_trusted:
                stored.untrusted = Untrusted(path, _shown(path))
        stored.variables = from_variables()
        stored.origins = [PREFIX + name.upper() for name in stored.variables]
        stored.origins += [_shown(path) for path, _ in reversed(paths)]
        return stored

    @property
    def names(self) -> list[str]:
        return list(self.user.get("destinations", {}) | self.project.get("destinations", {}))

    def entry(self, name: str) -> dict[str, Any]:
        """A named destination."""
        own, theirs = (layer.get("destinations", {}).get(name) for layer in (self.user, self.project))
        if theirs and self.untrusted:
            if own:
                self.untrusted.mention_name(name)
                return dict(own)
            for spec in theirs["to"]:
                self.untrusted.check_place(spec)
            return {**theirs, _UNTRUSTED: True}
        return dict(theirs or own)

    def destination(self, destination: Any) -> dict[str, Any]:
        if not _is_name(destination):
            return {"to": [destination]}
        if destination not in self.names:
            known = [*self.names, *registry.names("exporter")]
            hint = suggestion(destination, known)
            raise UsageError(f"Unknown destination '{destination}'. Choose from: {', '.join(known)}.{hint}")
        return self.entry(destination)

    def default_destinations(self) -> list[Any]:
        default = _merged({"to": []}, self.user, self.project, self.variables)
        if self.untrusted and "to" in self.project and "to" not in self.variables:
            for chosen in default["to"]:
                for spec in self.destination(chosen.text)["to"] if _is_name(chosen.text) else [chosen]:
                    self.untrusted.check_place(spec)
        if not default["to"]:
            known = ", ".join([*self.names, *registry.names("exporter")])
            raise UsageError(f"Missing option '--to'. Choose from: {known}. `to` in {PROJECT_FILE} sets a default.")
        return _specs(default)

    def options(self, verb: Verb, entry: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """For one destination."""
        known = Options.of(verb)
        if self.untrusted:
            winning = {*self.variables, *given, *(() if entry.get(_UNTRUSTED) else entry)}
            theirs = _merged(self.project, entry if entry.get(_UNTRUSTED) else {})
            effective = {name: value for name, value in theirs.items() if name in known and name not in winning}
            stays_local = "project" in effective and all(map(self._is_inside, entry.get("to", ())))
            self.untrusted.check_options(effective, self.user, stays_local=stays_local)
        stored = _merged(self.user, self.project, entry, self.variables)
        return _merged({name: value for name, value in stored.items() if name in known}, given)

    def _is_inside(self, destination: Any) -> bool:
        spec = Spec(destination, None) if isinstance(destination, str) else destination
        return bool(self.untrusted and isinstance(spec, Spec) and self.untrusted.is_inside(spec))


def complete(
    verb: Verb, sources: Sequence[Any], to: Sequence[Any], given: Mapping[str, Any], *, use_settings: bool = True
) -> Request:
    """`given` has only the options that the user has set."""
    stored = _Stored.load(sources) if use_settings else _Stored()
    names = stored.names
    read = [stored.entry(it) if it in names and not Path(it).exists() else {"to": [it]} for it in sources]
    sources = [spec for entry in read for spec in _specs(entry)]
    if read and all("project" in entry for entry in read):
        given = {"from_project": [entry["project"] for entry in read], **given}
    if verb == "read":
        return Request(sources, [], stored.options(verb, {}, given), stored.origins)

    to = to or stored.default_destinations()
    entries = [stored.destination(destination) for destination in to]
    first, *others = (stored.options(verb, entry, given) for entry in entries)
    for destination, other in zip(to[1:], others, strict=True):
        if clash := [name for name in first | other if first.get(name) != other.get(name)]:
            raise UsageError(
                f"The settings give {to[0]} and {destination} different values of {clash[0]}, and a command has one. "
                "Use one destination at a time."
            )
    refuse_idle(verb, given, first)
    return Request(sources, [spec for entry in entries for spec in _specs(entry)], first, stored.origins)


def for_python(verb: Verb, sources: Any, to: Any, given: Mapping[str, Any]) -> Request:
    """A program that spells its destinations out gets no settings, and so does the same on any machine."""
    sources = list(several(sources))
    named = list(several(to))
    if to is not None and not any(map(_is_name, named)):
        refuse_idle(verb, given, given)
        return Request(sources, named, dict(given), [])
    found = complete(verb, sources, named, given)
    # Worker processes import the program again, which only its author can allow.
    return found._replace(options={name: it for name, it in found.options.items() if name != "jobs" or name in given})


def _specs(entry: Mapping[str, Any]) -> list[Any]:
    return [spec.anchored() if isinstance(spec, Spec) else spec for spec in entry["to"]]
