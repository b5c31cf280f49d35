"""The content of a file or an asset as it may leave this machine."""

import io
import re
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from .binaries import is_packed, refuse_secrets
from .blocks import BLOCK, OVERLAP, is_text, secrets_of, strides, widened
from .columns import columns_in
from .kinds import HeldBack, Kind, is_credentials_file, lists_secrets
from .names import looks_random
from .search import Span

# Stars would not parse as a bare value in YAML, nor letters in place of a number in JSON.
_LETTER = "x"
_DIGIT = "9"


def _opened(content: Path | bytes) -> IO[bytes]:
    return io.BytesIO(content) if isinstance(content, bytes) else content.open("rb")


def _random_values(file: IO[bytes]) -> Iterator[Span]:
    file.seek(0)
    block = file.read(BLOCK)
    for first, width in strides(block):
        for word in re.finditer(rb"[\w+/.~-]{16,}=*", block[first::width]):
            if looks_random(word[0].decode()):
                yield widened(word.span(), first, width)


def _overwrite(reader: IO[bytes], writer: IO[bytes], path: str, kind: Kind, *, has_columns: bool) -> bool:
    """Whether anything has changed."""
    has_changed = False
    reader.seek(0)
    searches = [partial(secrets_of, reader, kind, is_binary=False)]
    if has_columns:
        searches.append(partial(columns_in, reader))
    if kind > Kind.DATA and lists_secrets(path):
        searches.append(partial(_random_values, reader))
    for search in searches:
        for start, end in search():
            writer.seek(start)
            secret = writer.read(end - start)
            # Zero bytes stay, so UTF-16 stays text.
            filler = _DIGIT if secret.replace(b"\0", b"").isdigit() else _LETTER
            if (patch := re.sub(rb"[^\0]", filler.encode(), secret)) != secret:
                writer.seek(start)
                writer.write(patch)
                has_changed = True
    return has_changed


def masked_content(
    content: Path | bytes, folder: Path, *, path: str, kind: Kind, has_columns: bool
) -> tuple[Path | bytes, bool]:
    """The content without its secrets, and whether it had any. A text keeps its size. Raises `HeldBack`."""
    with _opened(content) as file:
        beginning = file.read(OVERLAP)
        if is_credentials_file(path, beginning):
            raise HeldBack("it is a credentials file")
        if is_packed(beginning) or not is_text(path, beginning):
            refuse_secrets(file, file.seek(0, io.SEEK_END), path, kind)
            return content, False
    if isinstance(content, bytes):
        masked = io.BytesIO(content)
        has_changed = _overwrite(io.BytesIO(content), masked, path, kind, has_columns=has_columns)
        return (masked.getvalue() if has_changed else content), has_changed
    # The copy is what is searched: a running job may add a secret to its log at any moment.
    copy = Path(shutil.copyfile(content, Path(tempfile.mkdtemp(dir=folder), content.name)))
    with copy.open("rb") as reader, copy.open("r+b") as writer:
        return copy, _overwrite(reader, writer, path, kind, has_columns=has_columns)


def is_overwritten(masked: Path | bytes, clear: Path | bytes) -> bool:
    """Whether `masked` is `clear`, or a beginning of it, with nothing changed but by masking."""
    fillers = np.frombuffer((_LETTER + _DIGIT).encode(), np.uint8)
    with _opened(masked) as one, _opened(clear) as other:
        while block := one.read(BLOCK):
            ours = np.frombuffer(block, np.uint8)
            theirs = np.frombuffer(other.read(len(block)), np.uint8)
            if len(ours) != len(theirs) or not np.isin(ours[ours != theirs], fillers).all():
                return False
    return True
