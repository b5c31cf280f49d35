"""Adds assets to a run of ours, in W&B's native forms."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from ....errors import PermanentError
from ....model import Asset, Content
from .. import layout
from ..layout import MediaRow
from ..runs import Rows, RunInfo
from . import artifacts, media, streams, tables
from .base import Artifact, AssetTarget, Fitted, Member, StoredRun
from .reader import STEPLESS, list_assets

_LARGEST_STEP = 2**53
_NOT_IN_ROWS = ("system", "console", "artifacts")


def _artifact_name(addition: Fitted) -> str:
    asset, _ = addition
    return asset.name.partition("/")[0]


def _row_key(addition: Fitted) -> object:
    """The same for assets of one kind, name, step and form."""
    asset, _ = addition
    return asset.identity[:3], media.is_inline(asset)


def _of_kind(additions: Sequence[Fitted], kind: str) -> list[Fitted]:
    return [(asset, content) for asset, content in additions if asset.kind == kind]


class AssetWriter:
    """Knows the assets that a copy holds at the start of one write, and adds further ones."""

    def __init__(self, run: StoredRun, info: RunInfo, rows: Rows) -> None:
        inventory = list_assets(run, info, rows, is_copy=True)
        self._run = run
        self._held = {asset.identity: asset for asset in inventory.assets}
        self._artifacts = {asset.name for asset in inventory.assets if asset.kind == "artifacts"}
        self._aliases: dict[str, Sequence[str]] = {}

    def assets(self) -> list[Asset]:
        """The held assets. One whose file is gone is left out, so that a push adds it again."""
        return [asset for asset in self._held.values() if all(path in self._run.files for path in asset.paths)]

    def fit(self, asset: Asset, content: Content) -> Fitted | None:
        if asset.kind in ("system", "console"):
            return streams.fit(asset, content)
        if asset.kind == "artifacts":
            return self._fit_artifact(asset, content) if (asset.step, asset.position) == (None, 0) else None
        name = asset.name
        if not name or name.startswith("_") or "\0" in name or name in layout.LIMITS.reserved_names:
            return None
        if asset.step is None and asset.position:
            return None
        if asset.step is not None and abs(asset.step) > _LARGEST_STEP:
            return None
        if asset.kind == "tables":
            return tables.fit(asset, content)
        return media.fit(asset, content)

    def _fit_artifact(self, asset: Asset, content: Content) -> Fitted | None:
        """A file has a place only in an artifact, whose description comes before it."""
        name, slash, path = asset.name.partition("/")
        if slash:
            return (asset, content) if name in self._artifacts and artifacts.fits_file(path, content) else None
        if fitted := artifacts.fit_description(asset, content):
            self._artifacts.add(name)
            self._aliases[name] = artifacts.parsed(name, content).aliases
        return fitted

    def add(self, target: AssetTarget, additions: Sequence[Fitted]) -> None:
        if logged := [(asset, content) for asset, content in additions if asset.kind not in _NOT_IN_ROWS]:
            self._add_rows(target, logged)
        for kind in ("system", "console"):
            if streamed := _of_kind(additions, kind):
                streams.add(target, streamed)
        for name, group in groupby(_of_kind(additions, "artifacts"), _artifact_name):
            self._add_artifact(target, name, {asset.name.partition("/")[2]: content for asset, content in group})

    def _needs_row(self, asset: Asset) -> bool:
        """A row cannot be taken back. Where only its file is gone, that is sent again."""
        held = self._held.get(asset.identity)
        if held and asset.step is not None and held.paths != asset.paths:
            raise PermanentError(f"The run has another {asset}, and W&B cannot replace it. Push with --replace.")
        return not (held and asset.paths and held.paths == asset.paths)

    def _add_rows(self, target: AssetTarget, additions: Sequence[Fitted]) -> None:
        """The rows come last, so none points at something that is not there."""
        files = dict[str, Content]()
        rows = list[MediaRow]()
        for _, members in groupby(additions, _row_key):
            group = list(members)
            values = list[Any]()
            first, _ = group[0]
            if first.kind == "tables":
                for asset, content in group:
                    value, run_file, artifact = tables.stored_forms(target.run_id, asset, content)
                    files[asset.paths[0]] = run_file
                    target.put_artifact(artifact)
                    if self._needs_row(asset):
                        values.append(value)
            else:
                files |= {path: content for asset, content in group for path in asset.paths}
                new = [(asset, content) for asset, content in group if self._needs_row(asset)]
                values = media.values_for(new) if new else []
            if first.step is None:
                marked = [value | {STEPLESS: True} for value in values]
                rows += [MediaRow(target.last_step, first.time_ms, first.name, value) for value in marked]
            else:
                rows += [MediaRow(first.step, first.time_ms, first.name, value) for value in values]
        target.put_files(files)
        target.put_rows(rows)

    def _add_artifact(self, target: AssetTarget, name: str, contents: dict[str, Content]) -> None:
        """A version cannot be changed, so a further file makes a new one, with the files of the last."""
        client_ids = target.ledger.setdefault("artifacts", {})
        before = self._run.artifact(artifacts.BY_CLIENT, client_ids[name]) if name in client_ids else None
        artifact = artifacts.parsed(name, contents.pop("")) if "" in contents else before
        if artifact is None:
            raise PermanentError(f"The description of the artifact {name} has not arrived.")
        members = {path: member for path, member in artifact.members().items() if member.ref}
        with tempfile.TemporaryDirectory() as scratch:
            for index, (path, member) in enumerate(before.members().items() if before else ()):
                if member.fetch and path not in contents:
                    folder = Path(scratch, str(index))
                    folder.mkdir()
                    contents[path] = member.fetch(folder)
            members |= {path: Member.of(content) for path, content in contents.items()}
            aliases = self._aliases.get(name, artifact.aliases)
            whole: Artifact = replace(artifact, aliases=aliases, members=lambda: members)
            whole = artifacts.identified(target.run_id, whole)
            if not before:  # after a kill, an artifact that the ledger lacks would pass for somebody else's
                client_ids[name] = whole.client_id
                target.save_ledger()
            target.put_artifact(whole)
        if before:
            client_ids[name] = whole.client_id
            target.save_ledger()
