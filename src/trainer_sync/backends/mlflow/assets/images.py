"""Images as `log_image` leaves them: a file that is named by key, step and time, a preview, and a tag."""

import re
import tempfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ....errors import PermanentError
from ....model import Asset, Content, sha256
from ....patterns import lazy_pattern
from ..artifacts import FolderArtifacts
from ..tags import IMAGES
from . import captions
from .base import Fitted, StoredRun, format_of, safe_name

# Early versions put % between the fields, and # for a key's slashes.
_NAME = lazy_pattern(
    r"images/(?P<key>[^/]+?)(?P<separator>[+%])step\2(?P<step>-?\d{1,18})"
    r"\2timestamp\2(?P<time>\d{1,18})\2(?P<id>[^/+%]+)\.png"
)
_PREVIEW = lazy_pattern(r"(images/[^/]+)[+%]compressed\.(?:webp|png)")
_OUR_ID = lazy_pattern(r"trainer-sync-(?P<position>\d{1,9})-(?P<format>\w+)")
# The page asks for a .png, and the browser goes by the bytes.
_DRAWN_FORMATS = ("png", "jpg", "jpeg", "gif", "webp", "bmp")
_LONGEST_KEY_BYTES = 130  # with the other fields, it must fit a file's name


def is_logged(path: str) -> bool:
    return bool(_NAME.fullmatch(path))


def count(paths: Iterable[str]) -> int:
    return sum(map(is_logged, paths))


def lost(paths: Collection[str]) -> list[str]:
    """The images of which only the preview is left."""
    images = [f"{match[1]}.png" for match in map(_PREVIEW.fullmatch, paths) if match]
    return [image for image in images if is_logged(image) and image not in paths]


def _as_drawn(run: StoredRun, path: str, previews: list[str], folder: Path) -> Path:
    """The chart draws a preview. Where that differs from the image, either may be the one that was edited."""
    image = run.fetch(path, folder)
    for preview in previews:
        with tempfile.TemporaryDirectory() as scratch:  # downloads share one name
            drawn = run.fetch(preview, Path(scratch))
            if not image.samefile(drawn) and sha256(image) != sha256(drawn):
                raise PermanentError("The image and its preview differ, so one of them has been changed.")
    return image


def _listing_order(name: re.Match[str]) -> tuple[bool, int, str]:
    """Ours come first, since their names have their positions. The others take the next ones, by their times."""
    return not _OUR_ID.fullmatch(name["id"]), int(name["time"]), name[0]


def listed(run: StoredRun, *, drawn: bool) -> Iterator[Asset]:
    """The run's images.

    With `drawn`, one of ours counts only while it has the tag and the preview that the chart needs.
    """
    files = run.files
    next_positions = Counter[tuple[str, int]]()
    names = filter(None, map(_NAME.fullmatch, files))
    for match in sorted(names, key=_listing_order):
        path = match[0]
        key = re.sub("[~#]", "/", match["key"])
        step = int(match["step"])
        our_id = _OUR_ID.fullmatch(match["id"])
        preview_stem = path.removesuffix(".png") + match["separator"] + "compressed"
        previews = [preview for preview in (f"{preview_stem}.webp", f"{preview_stem}.png") if preview in files]
        if our_id and drawn and not (previews and IMAGES in run.tags):
            continue
        position = int(our_id["position"]) if our_id else next_positions[key, step]
        if our_id and position:  # `fit` has given it a chart of its own
            key = key.removesuffix(f"/{position}")
        next_positions[key, step] = max(next_positions[key, step], position + 1)
        yield Asset(
            kind="images",
            name=key,
            step=step,
            position=position,
            time_ms=int(match["time"]) or None,
            details={"format": our_id["format"] if our_id else "png"},
            size=max(files[path], 0),
            version=f"{match['id']} {files[path]}",
            paths=(path, *previews, *captions.paths(run)) if our_id else (path, *previews),
            fetch=partial(_as_drawn, run, path, previews) if our_id and drawn else partial(run.fetch, path),
        )


def fit(asset: Asset, content: Content) -> Fitted | None:
    form = format_of(asset.details.get("format", "png"), "")
    if asset.step is None or form not in _DRAWN_FORMATS:
        return None
    key = "~".join(map(safe_name, asset.name.split("/")))
    if len(key.encode()) > _LONGEST_KEY_BYTES:
        key = safe_name(asset.name)
    # A chart shows one image a step, so each further one gets a key of its own.
    chart_key = f"{key}~{asset.position}" if asset.position else key
    stem = f"images/{chart_key}+step+{asset.step}"
    stem += f"+timestamp+{max(asset.time_ms or 0, 0)}+trainer-sync-{asset.position}-{form}"
    paths = (f"{stem}.png", f"{stem}+compressed.png", *captions.needed(asset))
    return replace(asset, name=key.replace("~", "/"), paths=paths), content


def add(run: StoredRun, images: Sequence[Fitted]) -> None:
    run.tag(IMAGES, "True")
    run.put({asset.paths[0]: content for asset, content in images})
    # Our preview is the image itself, so on a disk it need take no room.
    previews = {}
    for asset, content in images:
        image_path, preview_path = asset.paths[:2]
        is_linked = isinstance(run.artifacts, FolderArtifacts) and run.artifacts.link(image_path, preview_path)
        if not is_linked:
            previews[preview_path] = content
    run.put(previews)
