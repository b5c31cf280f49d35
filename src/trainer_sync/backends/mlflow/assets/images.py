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
_NAME = re.compile(
    r"images/(?P<key>[^/]+?)(?P<separator>[+%])step\2(?P<step>-?\d{1,18})"
    r"\2timestamp\2(?P<time>\d{1,18})\2(?P<id>[^/+%]+)\.png"
)
_TWIN = re.compile(r"(images/[^/]+)[+%]compressed\.(?:webp|png)")
_OUR_ID = re.compile(r"trainer-sync-(\d{1,9})-(\w+)")
# The page asks for a .png, and the browser goes by the bytes.
_DRAWN = ("png", "jpg", "jpeg", "gif", "webp", "bmp")


def is_logged(path: str) -> bool:
    return bool(_NAME.fullmatch(path))


def count(paths: Iterable[str]) -> int:
    return sum(map(is_logged, paths))


def lost(paths: Collection[str]) -> list[str]:
    """The images of which only the compressed twin is left."""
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
    """The run's images.

    With `drawn`, one of ours counts only while it has the tag and the twin that the chart needs.
    """
    files = run.files
    seen = Counter[tuple[str, int]]()
    names = filter(None, map(_NAME.fullmatch, files))
    for match in sorted(names, key=lambda match: (not _OUR_ID.fullmatch(match["id"]), int(match["time"]), match[0])):
        path = match[0]
        key = re.sub("[~#]", "/", match["key"])
        step = int(match["step"])
        ours = _OUR_ID.fullmatch(match["id"])
        twin_stem = path.removesuffix(".png") + match["separator"] + "compressed"
        twins = [twin for twin in (f"{twin_stem}.webp", f"{twin_stem}.png") if twin in files]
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
            time_ms=int(match["time"]) or None,
            details={"format": ours[2] if ours else "png"},
            size=max(files[path], 0),
            version=f"{match['id']} {files[path]}",
            paths=(path, *twins, *captions.paths(run)) if ours else (path, *twins),
            fetch=partial(_as_drawn, run, path, twins) if ours and drawn else partial(run.fetch, path),
        )


def fit(asset: Asset, content: Content) -> Fitted | None:
    form = format_of(asset.details.get("format", "png"), "")
    if asset.step is None or form not in _DRAWN:
        return None
    key = "~".join(map(plain, asset.name.split("/")))
    key = key if len(key.encode()) <= 130 else plain(asset.name)
    # A chart shows one image a step, so each further one gets a key of its own.
    chart_key = f"{key}~{asset.position}" if asset.position else key
    stem = f"images/{chart_key}+step+{asset.step}"
    stem += f"+timestamp+{max(asset.time_ms or 0, 0)}+trainer-sync-{asset.position}-{form}"
    paths = (f"{stem}.png", f"{stem}+compressed.png", *captions.needed(asset))
    return replace(asset, name=key.replace("~", "/"), paths=paths), content


def add(run: StoredRun, images: Sequence[Fitted]) -> None:
    run.tag(IMAGES, "True")
    run.put({asset.paths[0]: content for asset, content in images})
    folder = run.artifacts if isinstance(run.artifacts, FolderArtifacts) else None
    run.put({image.paths[1]: content for image, content in images if not (folder and folder.link(*image.paths[:2]))})
