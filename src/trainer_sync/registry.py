"""Finds sources, exporters and detectors by their entry points, and imports each only when it is used."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal, NamedTuple

from .contract import Detector, Exporter, Source
from .errors import UsageError, brief
from .storage import Listing, Place, refuse_read_only

Kind = Literal["source", "exporter", "detector"]
_BASES: dict[Kind, type] = {"source": Source, "exporter": Exporter, "detector": Detector}


class Plugin(NamedTuple):
    kind: Kind
    name: str
    package: str
    problem: str | None


@cache
def _installed() -> Any:
    return entry_points()


def _entry_points(kind: Kind) -> dict[str, list[EntryPoint]]:
    """The entry points for each name. The first is the one in use, and a built-in is always first."""
    by_name: dict[str, list[EntryPoint]] = {}
    points = _installed().select(group=f"trainer_sync.{kind}s")
    for point in sorted(points, key=lambda point: (not point.value.startswith("trainer_sync."), point.value)):
        by_name.setdefault(point.name, []).append(point)
    return by_name


def names(kind: Kind) -> list[str]:
    return sorted(_entry_points(kind))


def _package(point: EntryPoint) -> str:
    return f"{point.dist.name} {point.dist.version}" if point.dist else point.value


def _load(kind: Kind, point: EntryPoint) -> Any:
    base = _BASES[kind]
    try:
        plugin = point.load()
        if not (isinstance(plugin, type) and issubclass(plugin, base)):
            raise TypeError(f"{point.value} is not a subclass of {base.__name__}")
        if unimplemented := getattr(plugin, "__abstractmethods__", ()):
            raise TypeError(f"{point.value} lacks {', '.join(sorted(unimplemented))}")
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"The {kind} '{point.name}' of {_package(point)} cannot be loaded: {type(error).__name__}: {brief(error)}. "
            "Upgrade or uninstall that package."
        ) from error
    return plugin


def _open(kind: Kind, spec: str) -> Any:
    name, _, target = spec.partition(":")
    by_name = _entry_points(kind)
    if name not in by_name:
        role = "source" if kind == "source" else "destination"
        raise UsageError(f"Unknown {role} '{name}'. Choose from: {', '.join(sorted(by_name))}.")
    return _load(kind, by_name[name][0])(target or None)


def open_source(spec: str) -> Source:
    """The source for `NAME[:TARGET]`."""
    source: Source = _open("source", spec)
    return source


def open_exporter(spec: str) -> Exporter:
    """The exporter for `NAME[:TARGET]`."""
    if spec.startswith("hf://"):
        refuse_read_only(spec)
    exporter: Exporter = _open("exporter", spec)
    return exporter


@cache
def detectors() -> dict[str, Detector]:
    """By their sources' names, the preferred one first."""
    loaded: dict[str, Detector] = {}
    for name, (point, *_) in _entry_points("detector").items():
        with suppress(UsageError):  # `plugins` reports it
            loaded[name] = _load("detector", point)()
    return dict(sorted(loaded.items(), key=lambda pair: pair[1].priority))


def is_store(folder: Place, listing: Listing) -> bool:
    """Whether the folder is some tracker's store. A state or a log below it is a run's copied file, not a run."""
    return any(detector.is_store(folder, listing) for detector in detectors().values())


def holds_attachments(folder: Place, listing: Listing) -> bool:
    return any(detector.holds_attachments(folder, listing) for detector in detectors().values())


def plugins() -> Iterator[Plugin]:
    """Every installed plugin, and what is wrong with it."""
    for kind in _BASES:
        for name, (used, *ignored) in sorted(_entry_points(kind).items()):
            try:
                _load(kind, used)
                if kind != "detector":  # a part of its source, and worth a line only if it is broken
                    yield Plugin(kind, name, _package(used), None)
            except UsageError as error:
                yield Plugin(kind, name, _package(used), str(error))
            for point in ignored:
                yield Plugin(kind, name, _package(point), f"Ignored: the name belongs to {_package(used)}.")
