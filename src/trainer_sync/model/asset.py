"""Everything in a run but its scalars. docs/reference/formats.md describes each kind, and the stored index."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from .ledger import Entry, Fate
from .manifest import digest

Kind = Literal["files", "images", "audio", "video", "tables", "histograms", "text", "system", "console", "artifacts"]
KINDS: tuple[Kind, ...] = get_args(Kind)
Content: TypeAlias = Path | bytes
Identity: TypeAlias = tuple[Kind, str, int | None, int]

OWN_FOLDER = "trainer-sync/"
"""The folder, among the files of a copy, that has the files which a push makes for its own use."""
ASSETS = f"{OWN_FOLDER}assets"
"""The folder that keeps what the destination has no exact form for."""
EARLIER = "earlier-versions/"
"""The folder that keeps a file when it is replaced by a source that may not be newer."""
INDEX = f"{ASSETS}.jsonl"
TEXTS = f"{OWN_FOLDER}texts.jsonl"
UNCUT = f"{OWN_FOLDER}uncut.json"
ABANDONED = f"{OWN_FOLDER}abandoned.csv"
OWN_FILES = {TEXTS: "texts", UNCUT: "params", ABANDONED: "abandoned points"}
"""These keep a run's lists and text, the params and labels that were cut, and the points that were taken back. Each has
its kind in the ledger."""


def as_bytes(content: Content) -> bytes:
    return content if isinstance(content, bytes) else content.read_bytes()


def sha256(content: Content) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def as_json(value: Any) -> bytes:
    """The one spelling of a table, a histogram or a system curve, so that equal data has an equal hash."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


@dataclass(frozen=True, slots=True, kw_only=True)
class Asset:
    """An image, a table or the like. Its content is read only when it is copied or verified."""

    kind: Kind
    name: str
    step: int | None = None
    """An asset without a step may change, as a console does while it grows."""
    position: int = 0
    """Its position among the assets of this kind, name and step."""
    time_ms: int | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON data, such as `format` (`png`, `wav`, `html`) and `caption`."""
    size: int
    version: str
    """Anything that changes with the content and is known without reading it. The SHA-256 is best."""
    paths: tuple[str, ...] = ()
    """The run's files that it consists of. They are then not copied as files too."""
    fetch: Callable[[Path], Content]
    """Given an empty folder that is removed afterwards, returns the content or a local file that has it."""
    part_of: str | None = None
    """The kind of the entity that it belongs to. Where that travels as what it is, the run goes without this asset."""
    sha256: str | None = None
    """What its hash must be, if its store remembers that."""
    may_be_edited: bool = False
    """Set by the engine: people may have overwritten it in its store, so content with another hash is copied too."""
    mask: Callable[[Content, Path], tuple[Content, bool]] | None = None
    """Set by the engine: gives the content without its secrets, and whether it had any."""

    @classmethod
    def of(cls, content: bytes, **fields: Any) -> "Asset":
        return cls(size=len(content), version=sha256(content), fetch=lambda _: content, **fields)

    @property
    def identity(self) -> Identity:
        return self.kind, self.name, self.step, self.position

    @property
    def is_own_file(self) -> bool:
        return self.kind == "files" and self.name in OWN_FILES

    def entry(self, cause: str = "", fate: Fate = Fate.LOST) -> Entry:
        return Entry(OWN_FILES[self.name] if self.is_own_file else self.kind, str(self), cause, fate=fate)

    def __str__(self) -> str:
        position = f" #{self.position}" if self.position else ""
        step = "" if self.step is None else f" at step {self.step}"
        return self.name + position + step


@dataclass
class Inventory:
    """All that a source run holds besides its points, params, tags and files."""

    assets: list[Asset] = field(default_factory=list)
    others: list[Entry] = field(default_factory=list)
    """What no push carries, such as traces or an unknown record type, and what cannot be read."""

    @property
    def counts(self) -> dict[str, int]:
        """How many there are of each kind, for `Run.uncarried`."""
        counts = Counter[str](asset.kind for asset in self.assets)
        for entry in self.others:
            counts[entry.kind] += entry.count
        return dict(counts)


class IndexLine(NamedTuple):
    """A line of a stored run's index: an asset as its source had it, and where it lies here."""

    kind: Kind
    name: str
    step: int | None
    position: int
    time_ms: int | None
    details: Mapping[str, Any]
    size: int
    version: str
    sha256: str
    file: str | None = None
    """The run's file that has the content, unless the native form has it exactly."""
    shown: Identity | None = None
    """The asset in the tracker's native form, if it has one. The next two are that form's hash and files."""
    shown_sha256: str | None = None
    shown_paths: tuple[str, ...] = ()
    masked: bool | None = None
    """Whether a secret was masked in it. None before version 3, which also masked what was no secret."""
    pending: tuple[str, ...] = ()
    """The hashes of what writes that may not have ended set out to put in `file`."""
    held_back: str | None = None
    """Why it was not copied. The line only spares searching it again."""

    @classmethod
    def of(cls, asset: Asset, size: int, sha256: str, *, masked: bool = False) -> "IndexLine":
        return cls(*asset.identity, asset.time_ms, asset.details, size, asset.version, sha256, masked=masked)

    def as_asset(self, fetch: Callable[[Path], Content], paths: tuple[str, ...] = ()) -> Asset:
        names = ("kind", "name", "step", "position", "time_ms", "details", "size", "sha256")
        return Asset(**{name: getattr(self, name) for name in names}, version=self.sha256, paths=paths, fetch=fetch)

    @property
    def paths(self) -> tuple[str, ...]:
        """All of the run's files that it needs."""
        return (*self.shown_paths, self.file) if self.file else self.shown_paths

    @property
    def identity(self) -> Identity:
        return self.kind, self.name, self.step, self.position


Index: TypeAlias = dict[Identity, IndexLine]
_INDEX_FIELDS = frozenset(IndexLine._fields)


def index_file(entries: Iterable[IndexLine]) -> bytes:
    return "".join(json.dumps(entry._asdict()) + "\n" for entry in entries).encode()


def _parse_line(stored: dict[str, Any]) -> IndexLine:
    """A later release may have stored further fields."""
    fields = {name: value for name, value in stored.items() if name in _INDEX_FIELDS}
    for name in ("shown", "shown_paths", "pending"):
        if fields.get(name) is not None:
            fields[name] = tuple(fields[name])
    return IndexLine(**fields)


def parse_index(content: Content) -> Index:
    # One JSON array is parsed much faster than its items one by one.
    lines = map(_parse_line, json.loads(b"[%b]" % b",".join(as_bytes(content).splitlines())))
    return {line.identity: line for line in lines}


def index_digests(index: Index) -> dict[str, str]:
    """For each kind of file and asset, one hash of all their names and hashes."""
    hashes: dict[str, list[tuple[str, str]]] = {}
    for line in index.values():
        hashes.setdefault(line.kind, []).append((f"{line.name} {line.step} {line.position}", line.sha256))
    return {kind: digest(sorted(pairs)) for kind, pairs in hashes.items()}
