"""Files and folders, on a local disk or behind an fsspec URL. fsspec is imported only for a URL.

`base` defines `Place`, which `local` and `remote` implement. `encoding` turns bytes into text, and `versions`
tells how files have changed between two polls. This module opens what a user names, or says why that cannot be used.
"""

import os
import re
from pathlib import Path

from ..errors import PermanentError, UsageError
from ..model import quoted
from ..patterns import lazy_pattern
from ..privacy import scrub_url
from .base import LOCKS, NEVER_RUNS, STAGING, Listing, Place, copy_progress, is_litter, is_stray
from .encoding import as_text, as_utf8
from .local import Local

__all__ = [
    "LOCKS",
    "NEVER_RUNS",
    "STAGING",
    "Listing",
    "Place",
    "as_text",
    "as_utf8",
    "copy_progress",
    "existing",
    "is_litter",
    "is_stray",
    "place",
    "refuse_archive",
    "refuse_read_only",
]

_READ_ONLY = {
    "hf": "each write would be a commit, and the Hub limits those. "
    "Push to a local folder, and upload that in one go with `hf upload REPO FOLDER`",
    "zip": "an archive cannot be added to safely. Push to a folder, and pack that",
    "tar": "an archive cannot be added to safely. Push to a folder, and pack that",
    "http": "a web server takes no files. Name a folder or an object store",
    "https": "a web server takes no files. Name a folder or an object store",
}
_PACKED = lazy_pattern(rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]", re.DOTALL)
# torch.save writes a zip file too.
_MODEL_FILES = (".bin", ".pt", ".pth", ".ckpt", ".safetensors")
_HEAD_BYTES = 263


def place(target: str | os.PathLike[str]) -> Place:
    text = os.fspath(target).removeprefix("file://")
    if "://" in text:
        from .remote import open_url

        return open_url(text)
    path = Path(text).expanduser()
    return Local(str(path), str(path.absolute()))


def refuse_read_only(target: str) -> None:
    """For a destination, before anything is contacted."""
    for link in target.split("::"):
        protocol, is_url, _ = link.partition("://")
        if is_url and protocol in _READ_ONLY:
            raise UsageError(f"{scrub_url(target)} can be a source but no destination: {_READ_ONLY[protocol]}.")


def refuse_archive(file: Place, head: bytes | None = None) -> None:
    """Tells a user who names an archive how to get at what is in it. `head` is its first bytes, if at hand."""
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


def existing(target: str) -> Place:
    named = place(target)
    if not (named.local.exists() if named.local else named.is_dir() or named.is_file()):
        raise UsageError(f"{named}: no such file or folder. Check the path.")
    return named
