"""Clips, HTML, consoles and artifacts as files that MLflow's artifact browser previews."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ....model import Asset, Content
from ....patterns import lazy_pattern
from . import captions
from .base import OWN_FOLDER, Fitted, StoredRun, format_of, safe_name, safe_path

_FOLDERS = {"audio": "audio", "video": "video", "text": "html"}
_KINDS = {folder: kind for kind, folder in _FOLDERS.items()}
_MEDIA = lazy_pattern(rf"{OWN_FOLDER}/(audio|video|html)/(.+)/(?:step-(-?\d{{1,18}})|summary)(?:-(\d{{1,9}}))?\.(\w+)")
_CONSOLE = lazy_pattern(rf"{OWN_FOLDER}/console/([^/]+)\.log")
_ARTIFACT = lazy_pattern(
    rf"{OWN_FOLDER}/artifacts/([^/]+)/([^/]+)/(?:(artifact|model|dataset|project)\.json|files/(.+))"
)


def _fields(path: str) -> dict[str, Any] | None:
    """The fields of the asset that the file at this path is. None if it is no asset."""
    if match := _MEDIA.fullmatch(path):
        folder, name, step, position, extension = match.groups()
        return {
            "kind": _KINDS[folder],
            "name": name,
            "step": int(step) if step else None,
            "position": int(position or 0),
            "details": {"format": extension},
        }
    if match := _CONSOLE.fullmatch(path):
        return {"kind": "console", "name": match[1]}
    if match := _ARTIFACT.fullmatch(path):
        artifact, version, form, file = match.groups()
        name = f"{artifact}:{version}/{file}" if file else f"{artifact}:{version}"
        return {"kind": "artifacts", "name": name, "details": {"form": form} if form else {}}
    return None


def listed(run: StoredRun) -> Iterator[Asset]:
    for path, size in run.files.items():
        if path.startswith(OWN_FOLDER) and (fields := _fields(path)):
            caption_paths = captions.paths(run) if fields["kind"] in _FOLDERS else ()
            paths = (path, *caption_paths)
            yield Asset(**fields, size=max(size, 0), version=str(size), paths=paths, fetch=partial(run.fetch, path))


def _path(asset: Asset) -> str:
    if asset.kind == "console":
        return f"{OWN_FOLDER}/console/{safe_name(asset.name)}.log"
    if asset.kind == "artifacts":
        whole, slash, file = asset.name.partition("/")
        name, _, version = whole.rpartition(":")
        leaf = f"files/{safe_path(file)}" if slash else f"{format_of(asset.details.get('form'), 'artifact')}.json"
        return f"{OWN_FOLDER}/artifacts/{safe_name(name)}/{safe_name(version)}/{leaf}"
    leaf = "summary" if asset.step is None else f"step-{asset.step:09}"
    if asset.position:
        leaf += f"-{asset.position}"
    extension = format_of(asset.details.get("format"), "bin")
    return f"{OWN_FOLDER}/{_FOLDERS[asset.kind]}/{safe_path(asset.name)}/{leaf}.{extension}"


def fit(asset: Asset, content: Content) -> Fitted | None:
    path = _path(asset)
    fields = _fields(path)
    if not fields or (asset.kind not in _FOLDERS and (asset.step is not None or asset.position)):
        return None
    caption_paths = captions.needed(asset) if asset.kind in _FOLDERS else ()
    paths = (path, *caption_paths)
    return replace(asset, name=fields["name"], paths=paths), content
