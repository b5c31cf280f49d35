"""One of a run's two RocksDB databases. A key is a path into a tree, and a value begins with its type."""

import re
import shutil
import struct
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...contract import PermanentError
from ...toolkit import brief

Part = str | int
TYPE = "\0type"
"""The key under which an object such as an image has its type's name."""
_END = b"\xfe"
_PART = re.compile(rb"\xfe(.{8})\xfe|([^\xfe]*)\xfe", re.DOTALL)
_NONE = 0
_BOOL = 1
_INT = 2
_FLOAT = 3
_TEXT = 4
_BYTES = 5
_LIST = 6
_DICT = 7
_OBJECT = 15


def _key(path: tuple[Part, ...]) -> bytes:
    parts = (part.encode() if isinstance(part, str) else _END + part.to_bytes(8, signed=True) for part in path)
    return b"".join(part + _END for part in parts)


def _path(key: bytes) -> list[Part]:
    return [
        int.from_bytes(number, signed=True) if number else text.decode(errors="replace")
        for number, text in _PART.findall(key)
    ]


class _List(dict[Part, Any]):
    """A list while its items are being read, by index."""


def decode(value: bytes) -> Any:
    """None for a blob, which has no value under its own key."""
    kind = value[0] if value else _NONE
    data = value[1:]
    if kind == _FLOAT:
        return struct.unpack("<d", data)[0]
    if kind == _INT:
        return struct.unpack("<q", data)[0]
    if kind == _NONE:
        return None
    if kind == _BOOL:
        return data != b"\0"
    if kind == _TEXT:
        return data.decode()
    if kind == _BYTES:
        return data
    if kind == _LIST:
        return _List()
    if kind == _DICT:
        return {}
    if kind == _OBJECT:
        return {TYPE: data.decode()}
    raise ValueError(f"a value has the unknown type {kind}")


def _with_lists(node: Any) -> Any:
    if isinstance(node, _List):
        return [_with_lists(node[at]) for at in sorted(node)]
    return {key: _with_lists(value) for key, value in node.items()} if isinstance(node, dict) else node


class Tree:
    def __init__(self, database: Any, folder: Path) -> None:
        self._database = database
        self._folder = folder

    def _below(self, path: tuple[Part, ...]) -> Iterator[tuple[bytes, bytes]]:
        prefix = _key(path)
        cursor = self._database.iter()
        cursor.seek(prefix)
        while cursor.valid() and (key := cursor.key()).startswith(prefix):
            yield key[len(prefix) :], cursor.value()
            cursor.next()
        with _reporting_damage(self._folder):
            cursor.status()  # a bad checksum only ends the iteration

    def nested(self, *path: Part) -> dict[Part, Any]:
        """The members of the container at the path."""
        root: dict[Part, Any] = {}
        for key, value in self._below(path):
            if key:
                *above, last = _path(key)
                node = root
                for part in above:
                    if not isinstance(node.get(part), dict):
                        node[part] = {}
                    node = node[part]
                node[last] = decode(value)
        return {key: _with_lists(value) for key, value in root.items()}

    def array(self, *path: Part) -> dict[int, Any]:
        """Like `nested`, and faster, for a list of numbers."""
        return {int.from_bytes(key[1:9], signed=True): decode(value) for key, value in self._below(path) if key}

    def outside(self, paths: Collection[tuple[Part, ...]]) -> Iterator[list[Part]]:
        """The path of each value that is neither below one of these paths nor a container above one."""
        prefixes = {_key(path) for path in paths}
        lengths = {len(prefix) for prefix in prefixes}
        above = {_key(path[:count]) for path in paths for count in range(len(path))}
        cursor = self._database.iter()
        cursor.seek_to_first()
        while cursor.valid():
            key = cursor.key()
            if matching := [key[:length] for length in lengths if key[:length] in prefixes]:
                cursor.seek(matching[0][:-1] + b"\xff")  # past all keys that begin with it
                continue
            if key not in above:
                yield _path(key) or [key.decode(errors="replace")]
            cursor.next()
        with _reporting_damage(self._folder):
            cursor.status()

    def blob(self, *path: Part) -> Any:
        with _reporting_damage(self._folder):
            return decode(self._database[_key(("BLOBS", *path))])


@contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rocksdict raises nothing more specific
        cause = re.sub(r"\S*trainer-sync-aim-\w+[/\\]", "", str(error))
        raise PermanentError(
            f"{folder} cannot be read: {brief(cause)}. If the run is being logged, try again; else copy it again."
        ) from error


@contextmanager
def opened(folder: Path) -> Iterator[Tree]:
    """Through a stand-in folder, since rocksdict writes its settings into any database that it opens."""
    import rocksdict

    with tempfile.TemporaryDirectory(prefix="trainer-sync-aim-") as scratch:
        with _reporting_damage(folder):
            for file in folder.iterdir():
                if re.fullmatch(r"CURRENT|MANIFEST-\d+|\d+\.log", file.name):
                    shutil.copyfile(file, Path(scratch, file.name))
                elif file.suffix in (".sst", ".blob"):  # the bulk, which never changes
                    try:
                        Path(scratch, file.name).symlink_to(file.resolve())
                    except OSError:  # Windows lets few users make links
                        shutil.copyfile(file, Path(scratch, file.name))
            options = rocksdict.Options(raw_mode=True)
            access = rocksdict.AccessType.read_only()
            database = rocksdict.Rdict(scratch, options, access_type=access)
        try:
            yield Tree(database, folder)
        finally:
            database.close()
