"""Clips, HTML, consoles and artifacts as files that MLflow's artifact browser previews."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ....model import Asset, Content
from . import captions
from .base import OWN, Fitted, StoredRun, format_of, plain, plain_path

_FOLDERS = {"audio": "audio", "video": "video", "text": "html"}
_KINDS = {folder: kind for kind, folder in _FOLDERS.items()}
_MEDIA = re.compile(rf"{OWN}/(audio|video|html)/(.+)/(?:step-(-?\d{{1,18}})|summary)(?:-(\d{{1,9}}))?\.(\w+)")
_CONSOLE = re.compile(rf"{OWN}/console/([^/]+)\.log")
_ARTIFACT = re.compile(rf"{OWN}/artifacts/([^/]+)/([^/]+)/(?:(artifact|model|dataset|project)\.json|files/(.+))")


def _fields(path: str) -> dict[str, Any] | None:
    """What the file at this path is."""
    if match := _MEDIA.fullmatch(path):
        where = {"step": match[3] and int(match[3]), "position": int(match[4] or 0)}
        return {"kind": _KINDS[match[1]], "name": match[2], "details": {"format": match[5]}} | where
    if match := _CONSOLE.fullmatch(path):
        return {"kind": "console", "name": match[1]}
    if match := _ARTIFACT.fullmatch(path):
        name = f"{match[1]}:{match[2]}" + (f"/{match[4]}" if match[4] else "")
        return {"kind": "artifacts", "name": name, "details": {"form": match[3]} if match[3] else {}}
    return None


def listed(run: StoredRun) -> Iterator[Asset]:
    for path, size in run.files.items():
        if path.startswith(OWN) and (fields := _fields(path)):
            caption_paths = captions.paths(run) if fields["kind"] in _FOLDERS else ()
            paths = (path, *caption_paths)
            yield Asset(**fields, size=max(size, 0), version=str(size), paths=paths, fetch=partial(run.fetch, path))


def _path(asset: Asset) -> str:
    if asset.kind == "console":
        return f"{OWN}/console/{plain(asset.name)}.log"
    if asset.kind == "artifacts":
        whole, slash, file = asset.name.partition("/")
        name, _, version = whole.rpartition(":")
        leaf = f"files/{plain_path(file)}" if slash else f"{format_of(asset.details.get('form'), 'artifact')}.json"
        return f"{OWN}/artifacts/{plain(name)}/{plain(version)}/{leaf}"
    leaf = "summary" if asset.step is None else f"step-{asset.step:09}"
    if asset.position:
        leaf += f"-{asset.position}"
    return (
        f"{OWN}/{_FOLDERS[asset.kind]}/{plain_path(asset.name)}/{leaf}.{format_of(asset.details.get('format'), 'bin')}"
    )


def fit(asset: Asset, content: Content) -> Fitted | None:
    path = _path(asset)
    fields = _fields(path)
    if not fields or (asset.kind not in _FOLDERS and (asset.step is not None or asset.position)):
        return None
    caption_paths = captions.needed(asset) if asset.kind in _FOLDERS else ()
    paths = (path, *caption_paths)
    return replace(asset, name=fields["name"], paths=paths), content
