"""Tells a user who names an archive how to get at what is in it."""

import re

from ..errors import PermanentError
from ..model import quoted
from ..patterns import lazy_pattern
from .base import Place

_PACKED = lazy_pattern(rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", re.DOTALL)
# torch.save writes a zip file too.
_MODEL_FILES = (".bin", ".pt", ".pth", ".ckpt", ".safetensors")
_HEAD_BYTES = 263


def refuse_archive(file: Place, head: bytes | None = None) -> None:
    """`head` is the file's first bytes, if they are at hand."""
    if head is None:
        file.stat()  # opening a pipe would wait
        with file.open() as stream:
            head = stream.read(_HEAD_BYTES)
    if file.name.endswith(_MODEL_FILES):
        raise PermanentError(f"{file} holds no history. Name the run's folder.")
    if head.startswith(b"PK\x03\x04"):
        raise PermanentError(f"{file} is a zip archive. Unpack it, or name it as {quoted(f'zip://::{file}')}.")
    if _PACKED.match(head):
        raise PermanentError(f"{file} is an archive or a compressed file. Unpack it, and name what comes out.")
