"""Looks into pickles, archives and other binary files. They are never edited, so one with a secret is held back."""

import bz2
import gzip
import io
import lzma
import pickletools
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

from ..patterns import lazy_pattern
from .blocks import BLOCK, OVERLAP, PICKLE, is_text, secrets_of
from .columns import columns_in
from .kinds import HeldBack, Kind, is_credentials_file, kind_of_file
from .names import STRONG, Grade, grade_of, is_secret, looks_random
from .text import scrub_name

LEAST_LIMIT = 256 * 2**20
MOST_EXPANSION = 50
"""An archive may expand to 256 MiB, or to 50 times its size if that is more."""
DEEPEST = 6
"""How many archives may lie inside each other."""
_MEMBER_BYTES = 2**12
"""Each member counts as at least this, so that millions of empty ones are refused too."""
_IN_MEMORY = 2**24
_CANNOT_OPEN = {
    b"\x28\xb5\x2f\xfd": "Zstandard",
    b"7z\xbc\xaf\x27\x1c": "7-Zip",
    b"Rar!\x1a\x07": "RAR",
    b"\x04\x22\x4d\x18": "LZ4",
}
_ARRAY_OF_OBJECTS = lazy_pattern(rb"\x93NUMPY.{4,6}\{'descr': '\|O'[^\n]*\n", re.DOTALL)
"""A pickle follows this header."""
_DAMAGE = (
    EOFError,
    OSError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    tarfile.TarError,
    lzma.LZMAError,
    zlib.error,
)


class _Inflated(io.RawIOBase):
    """A bare zlib stream, as joblib writes it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._stream = zlib.decompressobj()

    def read(self, size: int = -1) -> bytes:
        data = b""
        while not data and (packed := self._stream.unconsumed_tail or self._file.read(BLOCK)):
            data = self._stream.decompress(packed, size)
        return data


@dataclass
class _Searcher:
    limit: int
    strictest_kind: Kind
    """In a data set, a member is data whatever its name."""
    expanded: int = 0

    def spend(self, size: int) -> None:
        self.expanded += size
        if self.expanded > self.limit:
            raise HeldBack(f"it expands to more than {self.limit // 2**20:,} MiB, which is too much to search")

    def search(self, file: IO[bytes], path: str, kind: Kind, depth: int, where: str = "it") -> None:
        """Raises `HeldBack` if the file or one of its members has a secret. `file` must be able to seek."""
        if depth > DEEPEST:
            raise HeldBack(f"it has archives inside archives, more than {DEEPEST} deep")
        file.seek(0)
        beginning = file.read(OVERLAP)
        if is_credentials_file(path, beginning):
            raise HeldBack(f"{where} is a credentials file")
        if unknown := next((name for magic, name in _CANNOT_OPEN.items() if beginning.startswith(magic)), None):
            raise HeldBack(f"{where} is packed with {unknown}, and cannot be searched for secrets")
        is_binary = not is_text(path, beginning)
        # An archive's bytes have its names and comments. Its members say themselves what they are.
        own_kind = Kind.DATA if is_packed(beginning) else kind
        is_pickle = bool(PICKLE.match(beginning))
        if _has_secret(file, own_kind, is_binary=is_binary, is_pickle=is_pickle) or _is_compiled_with_a_key(file, path):
            raise HeldBack(f"{where} has a secret in it")
        file.seek(0)
        for name, member in self._members(file, path, beginning):
            # A checkpoint keeps its pickle in `data.pkl`, and a stream's one member has no name.
            inner = kind if not name or name.endswith("/data.pkl") else min(kind_of_file(name), self.strictest_kind)
            with self._unpacked(member) as unpacked:
                self.search(
                    unpacked,
                    name or path.rpartition(".")[0],
                    inner,
                    depth + 1,
                    f"its member {scrub_name(name)}" if name else where,
                )

    def _unpacked(self, member: IO[bytes]) -> IO[bytes]:
        unpacked = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self.spend(_MEMBER_BYTES)
        while block := member.read(BLOCK):
            self.spend(len(block))
            unpacked.write(block)
        return unpacked

    def _members(self, file: IO[bytes], path: str, beginning: bytes) -> Iterator[tuple[str, IO[bytes]]]:
        if beginning.startswith(b"PK\x03\x04"):
            yield from self._zipped(file)
        elif beginning[257:262] == b"ustar":
            with tarfile.open(fileobj=file, mode="r:") as archive:
                while info := archive.next():
                    if info.isfile() and (member := archive.extractfile(info)):
                        yield info.name, member
        elif header := _ARRAY_OF_OBJECTS.match(beginning):
            file.seek(header.end())
            yield "", file
        elif beginning.startswith(b"PAR1"):
            yield from _parquet_text(file)
        elif opener := _stream_opener(beginning):
            yield "", opener(file)

    def _zipped(self, file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
        with zipfile.ZipFile(file) as archive:
            if (declared := sum(info.file_size for info in archive.infolist())) > self.limit:
                self.spend(declared)
            for info in archive.infolist():
                with archive.open(info) as member:
                    # A checkpoint's tensors are stored as they are, and the archive's own bytes have been searched.
                    if info.compress_type or not info.filename.rpartition("/data/")[2].isdecimal():
                        yield info.filename, member


_SKIPPED_OPCODES = ("FRAME", "EMPTY_LIST", "MARK", "LIST")
"""So a list's first item counts as its name's value."""
_NEARBY_NAMES = 8
_LARGEST_PICKLE = 2**24
"""Settings are small. In a larger pickle only the bytes are searched."""


def _pushed(data: bytes) -> Iterator[object]:
    """What each opcode of a pickle puts on the stack. Opcodes are only read: nothing is imported or called."""
    memo: dict[object, object] = {}
    last: object = None
    with suppress(ValueError, MemoryError, OverflowError):
        for opcode, argument, _ in pickletools.genops(data):
            if opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
                memo[len(memo) if argument is None else argument] = last
            elif opcode.name not in _SKIPPED_OPCODES:
                last = memo.get(argument) if opcode.name.endswith("GET") else argument
                yield None if opcode.name == "GLOBAL" else last


def _pickle_has_secret(file: IO[bytes], kind: Kind) -> bool:
    """In a dict, a value comes right after its name."""
    file.seek(0)
    if kind is Kind.DATA or len(data := file.read(_LARGEST_PICKLE + 1)) > _LARGEST_PICKLE:
        return False
    name = None
    outer = deque[str](maxlen=_NEARBY_NAMES)
    for value in _pushed(data):
        if name is None or not isinstance(value, str) or value.startswith("--"):
            if name:
                outer.append(name)
            name = value[:200] if isinstance(value, str) else None
        elif _is_pickled_secret(name, value, outer, kind):
            return True
        else:
            name = None
    return False


def _is_pickled_secret(name: str, value: str, outer: Iterable[str], kind: Kind) -> bool:
    """Data sets such as nuScenes call their ids `token`. Inside `wandb` or `hub`, that is a credential."""
    if kind >= Kind.CODE:
        return is_secret(name, value, trusts_name=True)
    if not is_secret(name, value, trusts_name=False):
        return False
    return name.isupper() or Grade.STRONG in (grade_of(name), *(grade_of(f"{above}.{name}") for above in outer))


def _has_secret(file: IO[bytes], kind: Kind, *, is_binary: bool, is_pickle: bool) -> bool:
    file.seek(0)
    # Where a value ends in a binary is unsure, so a name alone proves nothing there.
    if any(secrets_of(file, min(kind, Kind.TEXT) if is_binary else kind, is_binary=is_binary)):
        return True
    if is_binary:
        return is_pickle and _pickle_has_secret(file, kind)
    return kind > Kind.DATA and any(columns_in(file))


def _is_compiled_with_a_key(file: IO[bytes], path: str) -> bool:
    """Compiled Python keeps its names apart from its constants."""
    if not path.endswith(".pyc"):
        return False
    file.seek(0)
    words = re.findall(r"[\w+/-]{5,}", file.read(BLOCK).decode("latin-1"), re.ASCII)
    has_a_name = any(re.search(f"(?i:{STRONG}|login)", word) for word in words)
    return has_a_name and any(len(word) >= 24 and looks_random(word) for word in words)


def _stream_opener(beginning: bytes) -> Any:
    if beginning.startswith(b"\x1f\x8b\x08"):
        return gzip.open
    if beginning.startswith(b"BZh") and beginning[4:10] == b"1AY&SY":
        return bz2.open
    if beginning.startswith(b"\xfd7zXZ\0"):
        return lzma.open
    if beginning[:2] in (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"):
        try:
            return _Inflated if zlib.decompressobj().decompress(beginning, 1).startswith(b"\x80") else None
        except zlib.error:
            return None
    return None


def is_packed(beginning: bytes) -> bool:
    is_archive = beginning.startswith((b"PK\x03\x04", b"PAR1\x15", *_CANNOT_OPEN)) or beginning[257:262] == b"ustar"
    return is_archive or bool(_stream_opener(beginning))


def _parquet_text(file: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """Its pages are compressed. Arrow's own format has the same strings as they are."""
    try:
        import pyarrow.parquet
    except ImportError:
        raise HeldBack('searching Parquet for secrets takes pip install "trainer-sync[parquet]"') from None
    for batch in pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1024):
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if "string" in str(column.type):
                lines = [name, *(cell if isinstance(cell, str) else repr(cell) for cell in column.to_pylist())]
                yield "", io.BytesIO("\n".join(lines).encode(errors="replace"))


def refuse_secrets(file: IO[bytes], size: int, path: str, kind: Kind) -> None:
    """Raise `HeldBack` unless the whole file could be searched, and has no secret."""
    searcher = _Searcher(max(LEAST_LIMIT, MOST_EXPANSION * size), Kind.DATA if kind is Kind.DATA else Kind.SETTINGS)
    try:
        searcher.search(file, path, kind, 0)
    except _DAMAGE as error:
        raise HeldBack(f"it cannot be unpacked to search it for secrets ({type(error).__name__})") from error
