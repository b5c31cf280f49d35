"""Turns what the user typed as SOURCE into sources. A source travels between processes as its `NAME:TARGET`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ... import registry
from ...contract import HasTimeout, Source
from ...errors import UsageError
from ...privacy import scrub
from ...storage import Place, existing, place
from .memory import MEMORY, MemorySource


class Sources(dict[str, Source]):
    """Opens each source when it is first asked for."""

    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout

    def __missing__(self, spec: str) -> Source:
        source = self[spec] = MemorySource() if spec == MEMORY else registry.open_source(spec)
        if isinstance(source, HasTimeout):
            source.timeout = self._timeout
        return source

    def close(self) -> None:
        for source in self.values():
            source.close()


@dataclass(frozen=True)
class Location:
    """One SOURCE of a command."""

    shown: str
    """As reports name it."""
    address: str
    folder: Path | None
    spec: str | None = None
    """The source that the user has named. Without one, detectors say what `target` holds at each listing."""
    target: str = ""

    @classmethod
    def of(cls, spec: str, source: Source) -> "Location":
        return cls(source.location, source.address, source.folder, spec)

    def root(self) -> Place:
        return existing(self.target)

    def only_source(self) -> str | None:
        """The location's one source, as `NAME:TARGET`. None for a tree, which may hold several."""
        if self.spec is not None:
            return self.spec
        root = self.root()
        if root.is_dir():
            return None
        detectors = registry.detectors()
        kind = next((kind for kind, detector in detectors.items() if detector.reads(root)), None)
        kind = kind or next(kind for kind, detector in detectors.items() if detector.reads_any_file)
        return f"{kind}:{self.target}"


def _with_kind(typed: str) -> str:
    """A URL that only one kind of source takes, such as a database's, needs no name in front."""
    if scheme := re.match(r"(\w+)(\+\w+)?://", typed):
        for kind, detector in registry.detectors().items():
            if scheme[1] in detector.schemes:
                return f"{kind}:{typed}"
    return typed


def locate(typed: str | os.PathLike[str] | MemorySource, sources: Sources) -> Location:
    """A `Path` is always a path. In a string, a plugin's name wins: the folder `wandb` is `./wandb`."""
    if isinstance(typed, MemorySource):
        sources[MEMORY] = typed
        return Location.of(MEMORY, typed)
    if isinstance(typed, str):
        typed = _with_kind(typed)
        name, colon, rest = typed.partition(":")
        if name in registry.names("source") and not rest.startswith("//"):
            return Location.of(typed, sources[typed])
        if not typed:
            raise UsageError("SOURCE is empty. Name a run's folder or a tracker.")
        if colon and re.fullmatch(r"[\w-]{2,}", name) and not rest.startswith("//") and not Path(typed).exists():
            source_names = ", ".join(registry.names("source"))
            raise UsageError(
                f"{scrub(typed)}: no such file or folder, and no source is called '{name}'. Known: {source_names}."
            )
    root = place(typed)
    return Location(str(root), root.resolved, root.local, target=os.fspath(typed))
