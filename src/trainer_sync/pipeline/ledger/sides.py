"""Makes the ledger of a source run, and that of its copy."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ...contract import Downloads, Exporter, Limits, ListsCopies, ShowsAssets
from ...errors import PermanentError, brief, unless_temporary
from ...model import ABANDONED, INDEX, KINDS, Asset, Entry, Fate, Identity, Manifest, Run, sha256
from ...model.attempt import has_only_points
from ...storage import is_stray
from ..apply.uploads import plain_path
from ..assemble import SourceRun
from ..plan.fitting import fitted_run, own_files
from ..read.contents import Contents
from ..read.copy import CopyContents
from ..read.scratch import two_scratch_folders
from . import Ledger


def _by_identity(assets: Collection[Asset]) -> dict[Identity, Asset]:
    return {asset.identity: asset for asset in assets}


def source_ledger(run: Run, contents: Contents, limits: Limits, folder: Path | None = None) -> Ledger:
    """What the destination would cut is in one of our own files, and counts there."""
    fitted = fitted_run(run, limits)
    assets = _by_identity([*contents.assets, *own_files(run, limits)])
    return Ledger(fitted, assets, _by_identity(contents.parts), contents.not_carried, is_source=True, folder=folder)


def may_be_retimed(source: SourceRun, copy: Manifest | None) -> bool:
    """A resume rewrites a state or a log, and a tracker keeps what it was sent. Before version 3, no copy says."""
    if source.whole.id and not source.whole.manifest:
        return False
    return copy is None or copy.retimed or copy.version < 3 or copy.history != source.manifest.history


def copy_ledger(stored: Run, copy: CopyContents, wanted: Collection[str] = KINDS) -> Ledger:
    """`stored` is the copy as read back. Only assets of the `wanted` kinds are listed, and none that is gone."""
    ledger = Ledger(
        stored, fetch=copy.fetch, holds_files=copy.exporter.limits.files and isinstance(copy.exporter, Downloads)
    )
    parts = {INDEX}
    if stored.manifest and stored.manifest.has_abandoned:
        with suppress(PermanentError):  # a damaged or edited one counts as a file that somebody has added
            ledger.run = stored.replace(abandoned=tuple(copy.abandoned[1].values()))
            if has_only_points(copy.abandoned[0]):
                parts.add(ABANDONED)
    if not wanted:
        return ledger
    ledger.held_back = {line.identity: line.held_back for line in copy.index.values() if line.held_back}
    _add_assets(ledger, copy, wanted, parts)
    _add_unindexed_files(ledger, copy, parts)
    return ledger


def _add_assets(ledger: Ledger, copy: CopyContents, wanted: Collection[str], parts: set[str]) -> None:
    """Adds what the index lists, and the native forms that it does not. `parts` gains the paths of their files."""
    native = dict(copy.native) if set(wanted) != {"files"} else {}
    for line in copy.index.values():
        if line.file in parts:
            continue
        shown = native.pop(line.shown, None) if line.shown else None
        parts.update(line.paths, shown.paths if shown else ())
        if line.kind in wanted and (shown or line.file in copy.files):
            ledger.assets[line.identity] = line.as_asset(_not_fetched)
        if shown and _caption(shown.details) not in ("", _caption(line.details)):
            ledger.others.append(Entry(line.kind, f"the caption of {shown}", "somebody has edited it in the copy"))
    for asset in native.values():
        # Its identity may be that of an asset which is shown under another.
        while asset.identity in copy.index:
            asset = replace(asset, position=asset.position + 1)
        ledger.assets[asset.identity] = asset
        parts.update(asset.paths)


def _add_unindexed_files(ledger: Ledger, copy: CopyContents, parts: set[str]) -> None:
    for path in copy.files:
        if path == INDEX or is_stray(path):
            continue
        file = copy.file(path)
        if file.identity in copy.index:
            if file.name not in parts:  # ours of this name is kept under another
                ledger.others.append(Entry("files", file.name, "somebody has added it"))
        elif file.name in parts:
            ledger.parts[file.identity] = file
        else:
            ledger.assets[file.identity] = file


def _caption(details: Mapping[str, object]) -> str:
    """As every tracker can store it."""
    return str(details.get("caption") or "").encode(errors="replace").decode()


def _not_fetched(folder: Path) -> bytes:
    raise AssertionError("`CopyContents.fetch` reads what the index lists.")


def other_entries(exporter: Exporter, run_id: str) -> list[Entry]:
    """What people have added to a copy, besides what its ledger compares."""
    if not isinstance(exporter, ListsCopies):
        cause = "its plugin cannot list all that a run holds"
        return [Entry("unlisted", exporter.location, cause, fate=Fate.NOT_CHECKED)]
    try:
        return list(exporter.other_entries(run_id))
    except Exception as error:
        return [Entry("unlisted", run_id, brief(unless_temporary(error, exporter.location)), fate=Fate.NOT_CHECKED)]


def recognise_unindexed(copy: Ledger, contents: CopyContents, source: Ledger, *, was_interrupted: bool) -> None:
    """Name what the copy's index does not list after the source's asset that it came from, where that is plain."""
    by_path = {plain_path(asset): asset for asset in source.assets.values()}
    files = {identity[1] for identity in (*source.assets, *source.parts) if identity[0] == "files"}
    for asset in [asset for identity, asset in copy.assets.items() if identity not in contents.index]:
        if asset.kind == "files":
            # A kill came before the index was written.
            if (origin := by_path.get(asset.name)) and origin.identity not in contents.index:
                del copy.assets[asset.identity]
                copy.assets[origin.identity] = replace(origin, fetch=asset.fetch)
        elif asset.paths and files.issuperset(asset.paths):
            # The tracker shows some files as images, although they came as files.
            del copy.assets[asset.identity]
            copy.assets |= {key: file for key, file in copy.parts.items() if file.name in asset.paths}
        elif was_interrupted and _is_form_of_one(asset, source, contents):
            del copy.assets[asset.identity]


def _is_form_of_one(shown: Asset, source: Ledger, copy: CopyContents) -> bool:
    """A native form may have another name and other bytes than the source's asset that it shows."""
    assert isinstance(copy.exporter, ShowsAssets)
    with two_scratch_folders() as scratch:
        held = copy.fetch(shown, scratch[0].empty()).sha256
        for asset in source.assets.values():
            if (asset.kind, asset.step) == (shown.kind, shown.step) and asset.identity not in copy.index:
                form = copy.exporter.fit(replace(asset, paths=()), source.fetch(asset, scratch[1].empty()).content)
                if form and form[0].identity == shown.identity and sha256(form[1]) == held:
                    return True
    return False
