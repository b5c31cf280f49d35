"""Tells each asset how its secrets are masked, which depends on what it is for."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from ...model import Asset, Content, as_bytes, as_json
from ...privacy import Kind, mask, mask_logged, mask_value, scrub_name
from ...privacy.files import masked_content
from ...privacy.kinds import is_program, kind_of_file, kind_of_logged

_DATA_SET = re.compile(r"data|pred|table", re.IGNORECASE)
_MODEL = re.compile(r"model|checkpoint|weights", re.IGNORECASE)


def with_masking(assets: list[Asset]) -> list[Asset]:
    """Names and captions are masked at once, and contents when they are fetched."""
    artifacts = {asset.name: asset for asset in assets if asset.kind == "artifacts" and "form" in asset.details}

    @cache
    def artifact_kind(name: str) -> Kind:
        return _artifact_kind(artifacts[name]) if name in artifacts else Kind.SETTINGS

    return [_with_masking(asset, artifact_kind) for asset in assets]


def _with_masking(asset: Asset, artifact_kind: Callable[[str], Kind]) -> Asset:
    name = scrub_name(asset.name)
    details = mask(asset.details, Kind.TEXT)
    has_masked_label = (name, details) != (asset.name, asset.details)

    def mask_content(content: Content, folder: Path) -> tuple[Content, bool]:
        masked, has_changed = _masked(asset, artifact_kind, content, folder)
        return masked, has_changed or has_masked_label

    return replace(asset, name=name, details=details, mask=mask_content)


def _artifact_kind(artifact: Asset) -> Kind:
    """What an artifact's files may hold, by its type."""
    with TemporaryDirectory() as folder:
        about = json.loads(as_bytes(artifact.fetch(Path(folder))))
    artifact_type = str(about.get("type"))
    if _DATA_SET.search(artifact_type):
        return Kind.DATA
    # A model is often logged with the config that trained it, and a checkpoint has its arguments.
    return Kind.TEXT if _MODEL.search(artifact_type) else Kind.SETTINGS


def _masked(asset: Asset, artifact_kind: Callable[[str], Kind], content: Content, folder: Path) -> tuple[Content, bool]:
    if asset.kind in ("histograms", "system"):
        return content, False
    if asset.kind == "text":
        logged = as_bytes(content).decode(errors="surrogateescape")
        text = str(mask_logged(asset.name, logged))
        return (content, False) if text == logged else (text.encode(errors="surrogateescape"), True)
    if asset.kind == "artifacts" and "form" in asset.details:
        about = json.loads(as_bytes(content))
        masked = as_json(mask_value("", about))
        return (content, False) if masked == as_json(about) else (masked, True)

    path = asset.name
    kind = Kind.DATA
    if asset.kind == "files":
        kind = kind_of_file(path)
    elif asset.kind == "artifacts":
        artifact, _, path = path.partition("/")
        # A data set may come with the script that downloaded it.
        kind = min(kind_of_file(path), max(artifact_kind(artifact), Kind.TEXT if is_program(path) else Kind.DATA))
    elif asset.kind == "console":
        path = "console.log"
        kind = Kind.SETTINGS
    elif asset.kind == "tables":
        path = "table.json"
        kind = kind_of_logged(asset.name)
    else:
        path = f"media.{asset.details.get('format')}"
    return masked_content(content, folder, path=path, kind=kind, has_columns=kind > Kind.DATA or asset.kind == "tables")
