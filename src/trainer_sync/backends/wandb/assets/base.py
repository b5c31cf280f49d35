"""What the reader and the writer need of a run, on the service or in folders."""

import base64
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from ....errors import PermanentError
from ....model import Asset, Content
from ..layout import MediaRow

Fitted: TypeAlias = tuple[Asset, Content]
LEDGER = "assets"
"""The key of a run's description that says which artifact and which file stands for which asset."""


def safe_name(text: object, most: int = 80) -> str:
    """A part of a path or of an artifact's name, whatever the source called the thing."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(text)[-most:])


def checksum(content: Content, algorithm: str = "MD5") -> str:
    """The checksum in base64, as an artifact's manifest spells it."""
    if algorithm == "XXH128":
        try:
            import xxhash  # every SDK that writes such a digest depends on it
        except ImportError:
            raise PermanentError("Its checksum needs a newer SDK. Run: pip install -U wandb") from None
        hasher: Any = xxhash.xxh128()
    else:
        hasher = hashlib.md5(usedforsecurity=False)
    if isinstance(content, bytes):
        hasher.update(content)
    else:
        with content.open("rb") as file:
            hashlib.file_digest(file, lambda: hasher)
    return base64.b64encode(hasher.digest()).decode()


def size_of(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


@dataclass(frozen=True)
class Member:
    """An entry of an artifact's manifest: a file, or a reference to one elsewhere."""

    digest: str
    size: int
    fetch: Callable[[Path], Content] | None = None
    ref: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, content: Content) -> "Member":
        return cls(checksum(content), size_of(content), lambda _: content)

    def is_content(self, content: Content) -> bool:
        return checksum(content, self.extra.get("alg", "MD5")) == self.digest


@dataclass(frozen=True, kw_only=True)
class Artifact:
    name: str
    type: str
    version: str = ""
    description: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    aliases: Sequence[str] = ()
    members: Callable[[], Mapping[str, Member]] = dict
    """Asking for them may cost a query."""
    links: Sequence[str] = ()
    """The registry's collections that it is linked into."""
    client_id: str = ""
    """The name by which a row refers to it before the service has given it an id."""

    @property
    def digest(self) -> str:
        lines = "".join(f"{path}:{member.digest}\n" for path, member in sorted(self.members().items()))
        return hashlib.md5(f"wandb-artifact-manifest-v1\n{lines}".encode(), usedforsecurity=False).hexdigest()

    @property
    def sequence_id(self) -> str:
        return hashlib.sha512(self.client_id.encode()).hexdigest()


class StoredRun(ABC):
    """A run to read from."""

    files: Mapping[str, int]

    @abstractmethod
    def download(self, path: str, folder: Path) -> Path: ...

    @abstractmethod
    def logged(self) -> Sequence[Artifact]: ...

    @abstractmethod
    def artifact(self, scheme: str, id: str) -> Artifact | None:
        """The one that an address such as `wandb-client-artifact://ID/PATH` names."""

    def file(self, path: object, folder: Path) -> Path:
        """A path from a row counts only if the run lists it, so it never leads outside the run."""
        if not (isinstance(path, str) and self.files.get(path, -1) >= 0):
            raise PermanentError(f"Its file {path} is not in the run: it was deleted, or never downloaded.")
        return self.download(path, folder)


class AssetTarget(ABC):
    """A run that is being written. Each call returns once the run holds what it was given."""

    run_id: str
    last_step: int
    ledger: dict[str, Any]

    @abstractmethod
    def save_ledger(self) -> None: ...

    @abstractmethod
    def put_files(self, files: Mapping[str, Content]) -> None: ...

    @abstractmethod
    def put_artifact(self, artifact: Artifact) -> None: ...

    @abstractmethod
    def put_rows(self, rows: Sequence[MediaRow]) -> None: ...

    @abstractmethod
    def put_samples(self, samples: Mapping[int, Mapping[str, float]]) -> None:
        """System metrics, by their time."""

    @abstractmethod
    def put_lines(self, lines: Iterable[tuple[bool, str]]) -> None:
        """Console output. The flag is set for stderr."""
