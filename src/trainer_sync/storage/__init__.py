"""Files and folders, on a local disk or behind an fsspec URL. fsspec is imported only for a URL.

`base` defines `Place`, which `local` and `remote` implement. `encoding` turns bytes into text, `archives` refuses
packed files with advice, and `versions` tells how files have changed between two polls.
"""

import os
from pathlib import Path

from ..errors import UsageError
from ..privacy import scrub_url
from .archives import refuse_archive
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


def existing(target: str) -> Place:
    named = place(target)
    if not (named.local.exists() if named.local else named.is_dir() or named.is_file()):
        raise UsageError(f"{named}: no such file or folder. Check the path.")
    return named
