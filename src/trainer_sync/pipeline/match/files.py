"""What the destination lacks besides points: files, assets, and the file that keeps a run's lists and text."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from ...contract import Downloads, Exporter, Item, Limits, Source
from ...errors import unless_temporary
from ...model import ASSETS, TEXTS, Asset, Index, Inventory, Note, Run, digest, texts_file
from ...options import Options
from ...privacy import masked_copy
from ...storage import is_stray
from ..notes import remark, warning
from ..read import read_texts
from ..read.inventory import inventory, is_safe, read_index
from . import Match
from .assets import differences, differences_from, still_shown, unsent


@dataclass
class Missing:
    files: dict[str, int] = field(default_factory=dict)
    texts: bool = False
    assets: list[Asset] = field(default_factory=list)
    index: Index = field(default_factory=dict)
    """Of the assets that the destination has."""
    notes: list[Note] = field(default_factory=list)


def is_accepted(path: str, limits: Limits) -> bool:
    return is_safe(path) and not (limits.refused_files and re.fullmatch(limits.refused_files, path))


def hides_images(path: str, limits: Limits) -> bool:
    return bool(limits.files_hiding_images and re.fullmatch(limits.files_hiding_images, path))


def _as_asset(path: str, size: int, download: Callable[[str, Path], Path]) -> Asset:
    def fetch(folder: Path) -> Path:
        return masked_copy(path, download(path, folder), folder)[0]

    return Asset(kind="files", name=path, size=size, version=str(size), fetch=fetch)


def _offered(source: Source, item: Item, limits: Limits, kinds: frozenset[str]) -> Missing:
    """The source's files and assets of these kinds."""
    said: list[str] = []
    files, only_files = dict(source.files(item, said)), kinds == {"files"}
    found = Inventory() if only_files else inventory(source, item, files)
    assets = [asset for asset in found.assets if asset.kind in kinds]
    left = Counter(found.unsupported) + Counter(asset.kind for asset in found.assets if asset.kind not in kinds)
    notes = [note for text in found.unreadable for note in warning("unreadable", text=text)]
    notes += warning("not_carried", left.total(), counts=dict(left))
    if "files" not in kinds:
        return Missing(assets=assets, notes=notes)
    ours = {TEXTS, *(path for asset in assets for path in asset.paths)}
    files = {path: size for path, size in files.items() if path not in ours and not path.startswith(ASSETS)}
    notes += [note for text in said for note in warning("file_held_back", text=text)]
    notes += remark("stray_file", names=[path for path in files if is_stray(path)])
    for kind, refused in (
        ("dead_link", [path for path, size in files.items() if size < 0]),
        ("secret_file", [path for path in files if path.endswith("training_args.bin")]),
        ("unsafe_path", [path for path in files if not is_safe(path)]),
        ("reserved_file", [path for path in files if only_files and is_safe(path) and not is_accepted(path, limits)]),
    ):
        notes += warning(kind, names=[path for path in refused if path in files])
        files = {path: size for path, size in files.items() if not (path in refused or is_stray(path))}
    # Among assets, a file whose name the destination reserves is kept under another.
    has_images = any(asset.kind == "images" for asset in assets)
    reserved = [path for path in files if not is_accepted(path, limits) or (has_images and hides_images(path, limits))]
    assets += [_as_asset(path, files.pop(path), partial(source.download, item)) for path in reserved]
    return Missing(files, assets=assets, notes=notes)


def lacking_assets(
    source: Source,
    item: Item,
    match: Match,
    exporter: Exporter,
    run_id: str | None,
    options: Options,
    *,
    by_content: bool,
) -> Missing:
    """By size and by the index; or by content, and then the notes say what differs."""
    offered, reads_back = _offered(source, item, exporter.limits, options.kinds), isinstance(exporter, Downloads)
    if not (exporter.limits.files and reads_back):
        left = Counter[str](asset.kind for asset in offered.assets)
        left["files"] += 0 if exporter.limits.files else len(offered.files)
        notes = warning("no_place", left.total(), counts=dict(+left))
        offered = Missing(offered.files if exporter.limits.files else {}, notes=offered.notes + notes)
    if run_id is None or not (offered.files or offered.assets):
        return offered
    held: Mapping[str, int] = exporter.files(run_id)
    index = (
        read_index(partial(exporter.download, run_id), held)
        if offered.assets and isinstance(exporter, Downloads)
        else {}
    )
    files = {path: size for path, size in offered.files.items() if held.get(path) != size}
    if not by_content:
        if index and match.held and match.held.doubtful:
            index = still_shown(index, exporter, run_id)
        assets = unsent(offered.assets, index, held, older=match.kind == "ahead")
        return replace(offered, files=files, assets=assets, index=index)
    compared = offered.files.keys() - files.keys() if reads_back or options.all else ()
    assets = [_as_asset(path, offered.files[path], partial(source.download, item)) for path in sorted(compared)]
    return Missing(files, notes=offered.notes + differences([*assets, *offered.assets], index, held, exporter, run_id))


def lacking_in_original(copy: tuple[Source, Item], original: tuple[Source, Item], kinds: frozenset[str]) -> Missing:
    """What a copy has and the run that it was made from has not. That one has no index, so it is read as a source."""

    def everything(source: Source, item: Item) -> tuple[list[Asset], list[Note]]:
        found, download = _offered(source, item, Limits(files=True), kinds), partial(source.download, item)
        return [*found.assets, *(_as_asset(*file, download) for file in found.files.items())], found.notes

    (assets, notes), (held, _) = everything(*copy), everything(*original)
    return Missing(notes=notes + differences_from(assets, held))


def lacking_texts(run: Run, match: Match, exporter: Exporter, run_id: str | None, *, by_content: bool) -> Missing:
    """`run_id` is None where the destination has no files of this run to ask about."""
    if not run.texts:
        return Missing()
    if not exporter.limits.files:
        return Missing(notes=warning("texts_left_behind"))
    notes, manifest = remark("texts_kept"), match.copy.manifest if match.copy else None
    same = manifest is not None and manifest.texts == digest(run.texts)
    if not (same or (manifest and manifest.texts and match.kind == "ahead")):
        return Missing(texts=True, notes=notes)
    if run_id is None:
        return Missing(notes=notes)
    try:
        size = exporter.files(run_id).get(TEXTS, 0)
        whole = size == len(texts_file(run.texts)) if same else size > 0
        if whole and same and by_content and isinstance(exporter, Downloads):
            whole = digest(read_texts(partial(exporter.download, run_id))) == digest(run.texts)
    except (ValueError, TypeError):
        whole = False
    except Exception as error:  # a tracker's file store often needs other credentials
        failure = unless_temporary(error, exporter.location)
        return Missing(notes=warning("texts_unchecked", cause=str(failure)))
    return Missing(texts=not whole, notes=notes)
