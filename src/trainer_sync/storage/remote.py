"""Files and folders behind an fsspec URL."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import IO, Any

import fsspec

from ..errors import UsageError, brief, missing_extra
from ..privacy import scrub_url
from .base import STAGING, Listing, Place, Stat, staging_name

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs", "hf": "hf"}
_HUB_REPOSITORY = re.compile(r"((datasets|spaces|buckets)/)?[^/]+/[^/@]+(@(refs/(pr|convert)/)?[^/]+)?")


class Remote(Place):
    local = None

    def __init__(self, filesystem: Any, path: str, url_parts: tuple[str, str], info: Any = None) -> None:
        self._fs = filesystem
        self._path = path
        self._url_parts = url_parts
        """What stands before and after the path in the URL, as in `zip://` and `::runs.zip`."""
        self._info = info

    def __str__(self) -> str:
        return scrub_url(self._path.join(self._url_parts))

    @property
    def name(self) -> str:
        return (self._path or self._url_parts[1]).rpartition("/")[2]

    @property
    def parent(self) -> Place:
        if self._url_parts[0] == "hf://" and _HUB_REPOSITORY.fullmatch(self._path):
            return self  # its owner's name is no folder, and the Hub's client refuses to list it
        return Remote(self._fs, self._path.rpartition("/")[0], self._url_parts)

    @property
    def resolved(self) -> str:
        head, tail = self._url_parts
        if tail and "://" not in tail:
            tail = "::" + os.path.realpath(tail[2:])
        return scrub_url(head + self._path + tail)

    def __truediv__(self, name: str) -> Place:
        return Remote(self._fs, f"{self._path}/{name}" if self._path else name, self._url_parts)

    def _info_or_empty(self) -> Any:
        try:
            return self._info or self._fs.info(self._path)
        except FileNotFoundError:
            return {}

    def is_dir(self) -> bool:
        return not self._path or self._info_or_empty().get("type") == "directory"

    def is_file(self) -> bool:
        return bool(self._path) and self._info_or_empty().get("type") == "file"

    def stat(self) -> Stat:
        info = self._info or self._fs.info(self._path)
        changed = info.get("LastModified") or info.get("mtime")
        if "date_time" in info:  # a zip entry
            changed = datetime(*info["date_time"])
        return Stat(info["size"], changed.timestamp() if isinstance(changed, datetime) else changed)

    def entries(self) -> Listing:
        listing = Listing({}, {}, {}, {})
        self._fs.invalidate_cache()
        try:
            entries = self._fs.ls(self._path, detail=True)
        except FileNotFoundError:
            return listing
        for info in sorted(entries, key=lambda info: str(info["name"])):
            path = info["name"].rstrip("/")
            child = Remote(self._fs, path, self._url_parts, info)
            is_folder = info["type"] == "directory"
            if path != self._path and not (is_folder and child.name.startswith(STAGING)):
                (listing.folders if is_folder else listing.files)[child.name] = child
        return listing

    def open(self) -> IO[bytes]:
        file: IO[bytes] = self._fs.open(self._path, "rb")
        return file

    def read_range(self, offset: int, length: int) -> bytes:
        # An open file would read ahead, by 50 MiB on S3.
        return bytes(self._fs.cat_file(self._path, start=offset, end=offset + length))

    @contextmanager
    def replacing(self) -> Iterator[IO[bytes]]:
        # Closing commits an upload, so a write that fails must not be closed into place.
        with self._fs.open(self._path, "wb", autocommit=False) as file:
            yield file
        file.commit()
        self._fs.invalidate_cache()

    def remove(self) -> None:
        self._fs.rm_file(self._path)
        self._fs.invalidate_cache()

    def claim(self, name: str, content: bytes) -> bool:
        # Not every object store has an exclusive write. Of two writers that add a marker and then look, one sees both.
        marker = staging_name(content)

        def taken() -> bool:
            listing = self.listing()
            return bool(listing.folders or listing.files.keys() - {marker})

        if taken():
            return False
        (self / marker).write(b"")
        if taken():
            return False
        (self / name).write(content)
        return True


def open_url(text: str) -> Place:
    first, chained, rest = text.partition("::")
    protocol = first.partition("://")[0]
    try:
        filesystem, path_there = fsspec.core.url_to_fs(text)
    except ImportError as error:
        needed = next((scheme for scheme in _EXTRAS if f"{scheme}://" in text), None)
        if needed:
            raise missing_extra(f"{needed}://", _EXTRAS[needed]) from error
        raise UsageError(f"{scrub_url(text)}: {brief(error)}.") from error
    except Exception as error:
        form = " The form is zip://FOLDER::ARCHIVE.zip." if protocol == "zip" else ""
        raise UsageError(f"{scrub_url(text)} cannot be opened: {brief(error)}.{form}") from error
    head = "" if "://" in path_there else f"{protocol}://"
    return Remote(filesystem, path_there.rstrip("/"), (head, chained + rest))
