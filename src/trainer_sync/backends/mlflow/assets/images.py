"""Images as `log_image` leaves them: a file that is named by key, step and time, a smaller twin, and a tag."""

import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ....errors import PermanentError
from ....model import Asset, Content, sha256
from ..artifacts import FolderArtifacts
from ..tags import IMAGES
from . import captions
from .base import Fitted, StoredRun, format_of, plain

# Early versions put % between the fields, and # for a key's slashes.
_NAME = re.compile(r"images/([^/]+?)([+%])step\2(-?\d{1,18})\2timestamp\2(\d{1,18})\2([^/+%]+)\.png")
_TWIN = re.compile(r"(images/[^/]+)[+%]compressed\.(?:webp|png)")
_OUR_ID = re.compile(r"trainer-sync-(\d{1,9})-(\w+)")
# The page asks for a .png, and the browser goes by the bytes.
_DRAWN = ("png", "jpg", "jpeg", "gif", "webp", "bmp")


def is_logged(path: str) -> bool:
    return bool(_NAME.fullmatch(path))


def count(paths: Iterable[str]) -> int:
    return sum(map(is_logged, paths))


def lost(paths: Collection[str]) -> list[str]:
    """Those of which only the twin is left."""
    twins = filter(None, map(_TWIN.fullmatch, paths))
    return [image for twin in twins if is_logged(image := f"{twin[1]}.png") and image not in paths]


def _as_drawn(run: StoredRun, path: str, twins: list[str], folder: Path) -> Path:
    """The chart draws a twin. Where that differs from the image, either may be the one that was edited."""
    image = run.fetch(path, folder)
    for twin in twins:
        with tempfile.TemporaryDirectory() as scratch:  # downloads share one name
            drawn = run.fetch(twin, Path(scratch))
            if not image.samefile(drawn) and sha256(image) != sha256(drawn):
                raise PermanentError("The image and its preview differ, so one of them has been changed.")
    return image


def listed(run: StoredRun, *, drawn: bool) -> Iterator[Asset]:
    """With `drawn`, one of ours counts only while it has the tag and the twin that the chart needs."""
    files, seen = run.files, Counter[tuple[str, int]]()
    names = filter(None, map(_NAME.fullmatch, files))
    for found in sorted(names, key=lambda found: (not _OUR_ID.fullmatch(found[5]), int(found[4]), found[0])):
        path, key, step, ours = found[0], re.sub("[~#]", "/", found[1]), int(found[3]), _OUR_ID.fullmatch(found[5])
        twins = [twin for end in ("webp", "png") if (twin := f"{path[:-4]}{found[2]}compressed.{end}") in files]
        if ours and drawn and not (twins and IMAGES in run.tags):
            continue
        position = int(ours[1]) if ours else seen[key, step]
        key = key.removesuffix(f"/{position}") if ours and position else key
        seen[key, step] = max(seen[key, step], position + 1)
        yield Asset(
            kind="images",
            name=key,
            step=step,
            position=position,
            time_ms=int(found[4]) or None,
            details={"format": ours[2] if ours else "png"},
            size=max(files[path], 0),
            version=f"{found[5]} {files[path]}",
            paths=(path, *twins, *captions.paths(run) * bool(ours)),
            fetch=partial(_as_drawn, run, path, twins) if ours and drawn else partial(run.fetch, path),
        )


def fit(asset: Asset, content: Content) -> Fitted | None:
    form = format_of(asset.details.get("format", "png"), "")
    if asset.step is None or form not in _DRAWN:
        return None
    key = "~".join(map(plain, asset.name.split("/")))
    key = key if len(key.encode()) <= 130 else plain(asset.name)
    # A chart shows one image a step, so each further one gets a key of its own.
    stem = f"images/{key}{f'~{asset.position}' * bool(asset.position)}+step+{asset.step}"
    stem += f"+timestamp+{max(asset.time_ms or 0, 0)}+trainer-sync-{asset.position}-{form}"
    paths = (f"{stem}.png", f"{stem}+compressed.png", *captions.needed(asset))
    return replace(asset, name=key.replace("~", "/"), paths=paths), content


def add(run: StoredRun, images: Sequence[Fitted]) -> None:
    run.tag(IMAGES, "True")
    run.put({asset.paths[0]: content for asset, content in images})
    folder = run.artifacts if isinstance(run.artifacts, FolderArtifacts) else None
    run.put({it.paths[1]: content for it, content in images if not (folder and folder.link(*it.paths[:2]))})
