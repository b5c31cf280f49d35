"""Defaults and named destinations. Flags win over `TRAINER_SYNC_*` variables, and variables over TOML files.

`files` finds the TOML files, `schema` reads and checks them, and `untrusted` limits a project's file until the user has
trusted it. `complete`, below, merges the settings into a command's arguments.

Where there are no settings, finding that out costs a few `stat` calls, and pydantic-settings is not imported.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import registry
from ..errors import UsageError, suggestion
from ..options import Options, Verb, refuse_idle, several
from .files import PREFIX, PROJECT_FILE, SettingsFile, Spec, files, source_folders

if TYPE_CHECKING:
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
    for layer in layers:
        for name, value in layer.items():
            if isinstance(value, Mapping):  # the winner's entries go first, since the first --rename that fits is used
                inherited = {key: inner for key, inner in merged.get(name, {}).items() if key not in value}
                value = {**value, **inherited}
            merged[name] = value
    return merged


def _files_to_read(sources: Sequence[Any]) -> list[SettingsFile]:
    """The user's file, and then the nearest project's.

    A downloaded run must not decide where runs go, so no file inside a source counts.
    """
    candidates = list(files())
    folders = source_folders(sources) if candidates else []
    usable = []
    for file in candidates:
        if _is_inside_any(file.path, folders):
            log.warning("%s lies inside a source, so it is not read as settings.", _shown(file.path))
        else:
            usable.append(file)
    of_user = [file for file in usable if not file.of_project]
    of_projects = [file for file in usable if file.of_project]
    return of_user + of_projects[:1]


def _is_inside_any(path: Path, folders: Sequence[Path]) -> bool:
    """A link counts both where it lies and where it leads."""
    return any(
        path.parent.resolve().is_relative_to(folder) or path.resolve().is_relative_to(folder) for folder in folders
    )


def _shown(path: Path) -> str:
    return os.path.relpath(path) if Path.cwd().is_relative_to(path.parent) else str(path)


@dataclass
class _Settings:
    """The settings in files and variables."""

    user: dict[str, Any] = field(default_factory=dict)
    project: dict[str, Any] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    origins: list[str] = field(default_factory=list)
    untrusted: "Untrusted | None" = None
    """The project's file, unless the user has trusted it."""

    @classmethod
    def load(cls, sources: Sequence[Any]) -> "_Settings":
        settings = cls()
        paths = _files_to_read(sources)
        if not (paths or any(name.upper().startswith(PREFIX) for name in os.environ)):
            return settings
        from .schema import from_file, from_variables

        for path, of_project in paths:
            values, is_trusted = from_file(path, _shown(path), of_project=of_project)
            (settings.project if of_project else settings.user).update(values)
            if not is_trusted:
                from .untrusted import Untrusted

                settings.untrusted = Untrusted(path, _shown(path))
        settings.variables = from_variables()
        settings.origins = [PREFIX + name.upper() for name in settings.variables]
        settings.origins += [_shown(path) for path, _ in reversed(paths)]
        return settings

    @property
    def names(self) -> list[str]:
        return list(self.user.get("destinations", {}) | self.project.get("destinations", {}))

    def entry(self, name: str) -> dict[str, Any]:
        """The table of a named destination: its `to`, and its options."""
        of_user = self.user.get("destinations", {}).get(name)
        of_project = self.project.get("destinations", {}).get(name)
        if of_project and self.untrusted:
            if of_user:
                self.untrusted.mention_name(name)
                return dict(of_user)
            for spec in of_project["to"]:
                self.untrusted.check_place(spec)
            return {**of_project, _UNTRUSTED: True}
        return dict(of_project or of_user)

    def destination(self, destination: Any) -> dict[str, Any]:
        if not _is_name(destination):
            return {"to": [destination]}
        if destination not in self.names:
            choices = [*self.names, *registry.names("exporter")]
            hint = suggestion(destination, choices)
            raise UsageError(f"Unknown destination '{destination}'. Choose from: {', '.join(choices)}.{hint}")
        return self.entry(destination)

    def source(self, source: Any) -> dict[str, Any]:
        """A source may be a destination's name too, unless a file or folder has that name."""
        if source in self.names and not Path(source).exists():
            return self.entry(source)
        return {"to": [source]}

    def default_destinations(self) -> list[Any]:
        default = _merged({"to": []}, self.user, self.project, self.variables)
        if self.untrusted and "to" in self.project and "to" not in self.variables:
            for chosen in default["to"]:
                specs = self.destination(chosen.text)["to"] if _is_name(chosen.text) else [chosen]
                for spec in specs:
                    self.untrusted.check_place(spec)
        if not default["to"]:
            choices = ", ".join([*self.names, *registry.names("exporter")])
            raise UsageError(f"Missing option '--to'. Choose from: {choices}. `to` in {PROJECT_FILE} sets a default.")
        return _specs(default)

    def options(self, verb: Verb, entry: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
        """The options that apply to one destination: `given`, and under those the settings'."""
        declared = Options.of(verb)
        if self.untrusted:
            overridden = {*self.variables, *given, *(() if entry.get(_UNTRUSTED) else entry)}
            from_project_file = _merged(self.project, entry if entry.get(_UNTRUSTED) else {})
            effective = {
                name: value for name, value in from_project_file.items() if name in declared and name not in overridden
            }
            stays_local = "project" in effective and all(map(self._is_inside, entry.get("to", ())))
            self.untrusted.check_options(effective, self.user, stays_local=stays_local)
        stored = _merged(self.user, self.project, entry, self.variables)
        return _merged({name: value for name, value in stored.items() if name in declared}, given)

    def _is_inside(self, destination: Any) -> bool:
        spec = Spec(destination, None) if isinstance(destination, str) else destination
        return bool(self.untrusted and isinstance(spec, Spec) and self.untrusted.is_inside(spec))


def complete(
    verb: Verb, sources: Sequence[Any], to: Sequence[Any], given: Mapping[str, Any], *, use_settings: bool = True
) -> Request:
    """`given` has only the options that the user has set."""
    settings = _Settings.load(sources) if use_settings else _Settings()
    source_entries = [settings.source(source) for source in sources]
    sources = _all_specs(source_entries)
    if source_entries and all("project" in entry for entry in source_entries):
        given = {"from_project": [entry["project"] for entry in source_entries], **given}
    if verb == "read":
        return Request(sources, [], settings.options(verb, {}, given), settings.origins)

    to = to or settings.default_destinations()
    entries = [settings.destination(destination) for destination in to]
    options = _common_options(to, [settings.options(verb, entry, given) for entry in entries])
    refuse_idle(verb, given, options)
    return Request(sources, _all_specs(entries), options, settings.origins)


def _common_options(destinations: Sequence[Any], options: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A command has one set of options, so the settings must give all its destinations the same."""
    first = options[0]
    for destination, other in zip(destinations[1:], options[1:], strict=True):
        for name in first | other:
            if first.get(name) != other.get(name):
                raise UsageError(
                    f"The settings give {destinations[0]} and {destination} different values of {name}, "
                    "and one command cannot use both. Use one destination at a time."
                )
    return first


def for_python(verb: Verb, sources: Any, to: Any, given: Mapping[str, Any]) -> Request:
    """A program that spells its destinations out gets no settings, and so does the same on any machine."""
    sources = list(several(sources))
    named = list(several(to))
    if to is not None and not any(map(_is_name, named)):
        refuse_idle(verb, given, given)
        return Request(sources, named, dict(given), [])
    request = complete(verb, sources, named, given)
    # Worker processes import the program again, which only its author can allow.
    return request._replace(
        options={name: value for name, value in request.options.items() if name != "jobs" or name in given}
    )


def _specs(entry: Mapping[str, Any]) -> list[Any]:
    return [spec.anchored() if isinstance(spec, Spec) else spec for spec in entry["to"]]


def _all_specs(entries: Sequence[Mapping[str, Any]]) -> list[Any]:
    return [spec for entry in entries for spec in _specs(entry)]
