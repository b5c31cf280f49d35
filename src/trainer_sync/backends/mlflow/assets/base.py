"""What the native forms share: one stored run, and the names that its files may have."""

import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

from ....errors import PermanentError, TemporaryError
from ....model import INDEX, Asset, Content, Index, as_bytes, digest, listed, parse_index
from ..artifacts import FolderArtifacts
from ..server.rest import overlapped
from ..store import Artifacts, Header, Store

OWN_FOLDER = "trainer-sync"
"""The folder for what we name ourselves, so that it never meets a user's file."""
Fitted: TypeAlias = tuple[Asset, Content]
"""An asset and its content, as a native form will give them back."""
EDITED_IN_COPY = "somebody has added or edited them in the copy"
_LONGEST_BYTES = 120


def safe_name(text: str) -> str:
    """One part of a path that every server and file system takes."""
    text = re.sub(r"[^\w .,()@=-]|^[. ](?![A-Za-z])|[. ]\Z", "_", text) or "_"
    if len(text.encode()) <= _LONGEST_BYTES:
        return text
    return text.encode()[: _LONGEST_BYTES - 7].decode(errors="ignore") + f"-{digest(text)[:6]}"


def safe_path(name: str) -> str:
    parts = name.split("/")
    return "/".join(map(safe_name, parts)) if len(name.encode()) <= 400 else safe_name(name)


def format_of(value: object, otherwise: str) -> str:
    """The value if it can be a file's extension, in lower case."""
    return value.lower() if isinstance(value, str) and re.fullmatch(r"[A-Za-z0-9]{1,10}", value) else otherwise


class StoredRun:
    """A run as it was when this was made, with the changes made through it since."""

    def __init__(self, store: Store, header: Header) -> None:
        self.store = store
        self.header = header
        self.id = header.id
        self.tags = header.tags
        self._unconfirmed: dict[str, int] = {}

    @cached_property
    def artifacts(self) -> Artifacts:
        return self.store.artifacts(self.header)

    @cached_property
    def files(self) -> dict[str, int]:
        return dict(self.artifacts.sizes())

    @cached_property
    def index(self) -> Index:
        """What earlier pushes have stored. The engine reports one that is damaged."""
        try:
            return parse_index(self.read(INDEX)) if INDEX in self.files else {}
        except (ValueError, TypeError, AttributeError):
            return {}

    def fetch(self, path: str, folder: Path) -> Path:
        """Fetches only a file that the run lists, since a table's cell may name any path."""
        if self.files.get(path, -1) < 0:
            raise PermanentError(f"{path} is not among the files of run {self.id}.")
        return self.artifacts.download(path, folder)

    def read(self, path: str) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            return as_bytes(self.fetch(path, Path(folder)))

    def put(self, contents: dict[str, Content]) -> None:
        """Stores the files, in no particular order."""
        artifacts = self.artifacts
        sizes = dict[str, int]()

        def send(path: str) -> None:
            content = contents[path]
            sizes[path] = len(content) if isinstance(content, bytes) else content.stat().st_size
            if isinstance(content, Path):
                artifacts.upload(path, content)
                return
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "content").write_bytes(content)
                artifacts.upload(path, Path(folder, "content"))

        if isinstance(artifacts, FolderArtifacts):
            for path in contents:
                send(path)
        else:
            overlapped(send, list(contents))
            self._unconfirmed |= sizes
        if "files" in vars(self):  # they have been listed
            self.files |= sizes

    def confirm(self) -> None:
        """Raises unless a remote store lists all that `put` has sent."""
        held = self.artifacts.sizes() if self._unconfirmed else {}
        if lost := [path for path, size in self._unconfirmed.items() if held.get(path, -1) < size]:
            raise TemporaryError(f"{self.store.location} accepted {listed(lost)} but does not list it. Push again.")

    def tag(self, key: str, value: str) -> None:
        if self.tags.get(key) != value:
            self.store.writer().log(self.id, {}, {key: value})
            self.tags[key] = value
