"""The files in a folder that nobody has accounted for."""

from collections.abc import Collection, Iterator

from ..model import UNKNOWN, Entry, Fate
from ..storage import Place, is_litter


def unclaimed(folder: Place, claimed: Collection[str], prefix: str = "") -> Iterator[Entry]:
    """An entry for each file or link below the folder, but for the `claimed` resolved paths and a file manager's own.

    Its name is its path behind `prefix`, and its key its place. No link is followed.
    """
    try:
        listing = folder.listing()
    except OSError as error:
        cause = f"it cannot be listed: {error.strerror or error}"
        yield Entry(UNKNOWN, prefix or str(folder), cause, fate=Fate.NOT_CHECKED)
        return
    for name, child in (listing.files | listing.dead_links | listing.special | listing.folders).items():
        if is_litter(name) or child.resolved in claimed:
            continue
        if child.is_link():
            yield Entry(UNKNOWN, prefix + name, "it is a link", key=child)
        elif name in listing.folders:
            yield from unclaimed(child, claimed, f"{prefix}{name}/")
        elif name in listing.special:
            yield Entry(UNKNOWN, prefix + name, "it is not a regular file", key=child)
        else:
            yield Entry(UNKNOWN, prefix + name, "no push carries such a file", key=child)
