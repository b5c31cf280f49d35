"""Artifacts as assets: `NAME:VERSION` describes one, and `NAME:VERSION/PATH` is one of its files.

The service numbers versions itself, and moves an alias to the newest version that claims it. So a run of ours notes in
its ledger which artifact stands for which name, and an artifact's aliases do not count as exactly kept.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ....errors import PermanentError
from ....model import Asset, Content, as_bytes, as_json
from ..layout import is_users_artifact
from ..values import strict_json
from .base import Artifact, Fitted, Member, StoredRun, size_of

BY_CLIENT = "wandb-client-artifact"
BY_SERVER = "wandb-artifact"
_ADDRESS = re.compile(rf"({BY_CLIENT}://[^/:]+(?::latest)?|{BY_SERVER}://(?:[0-9a-f]{{2}})+)/(.+)", re.DOTALL)
_HOPS = 5
_LARGEST_FILE = 5 * 2**40


def addressed(run: StoredRun, address: str) -> tuple[Artifact, str]:
    if (parts := _ADDRESS.fullmatch(address)) and (artifact := run.artifact(*parts[1].split("://"))):
        return artifact, parts[2]
    raise PermanentError("Its artifact is gone, or was never uploaded.")


def member_content(run: StoredRun, artifact: Artifact, path: str, folder: Path) -> Content:
    """The content of an artifact's file. A reference is followed to another artifact, never to outside storage."""
    for _ in range(_HOPS):
        member = artifact.members().get(path)
        if member and member.fetch:
            return member.fetch(folder)
        if not (member and _ADDRESS.fullmatch(member.ref or "")):
            break
        artifact, path = addressed(run, str(member.ref))
    raise PermanentError(f"The artifact {artifact.name} does not hold {path} itself.")


def _reference(member: Member) -> Any:
    if (member.digest, member.size, member.extra) == (member.ref, 0, {}):
        return member.ref
    return {"uri": member.ref, "digest": member.digest, "size": member.size, "extra": member.extra}


def _is_outside(member: Member) -> bool:
    return bool(member.ref) and not _ADDRESS.fullmatch(str(member.ref))


def described(name: str, artifact: Artifact, form: str) -> Asset:
    fields = {
        "type": artifact.type,
        "description": artifact.description or None,
        "metadata": artifact.metadata,
        "aliases": sorted(alias for alias in artifact.aliases if not re.fullmatch(r"latest|v\d+", alias)),
        "references": {path: _reference(member) for path, member in artifact.members().items() if _is_outside(member)},
    }
    return Asset.of(as_json(fields), kind="artifacts", name=name, details={"form": form})


def used(address: str, artifact: Artifact, assets: Sequence[Asset]) -> list[Asset]:
    """An artifact that the run only read, as a reference."""
    name = address.rpartition("/")[2]
    uri = f"{BY_SERVER}:///{address}"
    reference = replace(artifact, aliases=(), members=lambda: {name: Member(uri, 0, ref=uri)})
    return [] if any(asset.name == name for asset in assets) else [described(name, reference, "dataset")]


def listed(run: StoredRun, name: str, artifact: Artifact) -> Iterator[Asset]:
    fetch = partial(member_content, run, artifact)
    yield described(name, artifact, "artifact")
    for path, member in artifact.members().items():
        if not _is_outside(member):
            fields: dict[str, Any] = {"size": member.size, "version": member.digest, "fetch": partial(fetch, path)}
            yield Asset(kind="artifacts", name=f"{name}/{path}", **fields)


def collection(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", name.rpartition(":")[0] or name)[:128]


def parsed(name: str, content: Content) -> Artifact:
    """The artifact that a description asset stands for, with its references and without its files."""
    fields = json.loads(as_bytes(content))
    members = {}
    for path, reference in fields["references"].items():
        if isinstance(reference, str):
            members[path] = Member(reference, 0, ref=reference)
        else:
            members[path] = Member(
                str(reference["digest"]),
                int(reference["size"]),
                ref=str(reference["uri"]),
                extra=dict(reference["extra"]),
            )
    return Artifact(
        name=collection(name),
        type=str(fields["type"]),
        description=str(fields["description"] or "") or None,
        metadata=strict_json(dict(fields["metadata"] or {})),
        aliases=[str(alias) for alias in fields["aliases"] if not re.search(r"[/:]|^v\d+$|^$", str(alias))],
        members=lambda: members,
    )


def fit_description(asset: Asset, content: Content) -> Fitted | None:
    try:
        artifact = parsed(asset.name, content)
    except (ValueError, TypeError, KeyError, AttributeError):
        return None
    # The SDK refuses the reserved type, and metadata with more keys.
    usable = is_users_artifact(artifact.type) and artifact.type not in ("", "job") and len(artifact.metadata) <= 100
    if not (usable and asset.details.get("form") in ("artifact", "model")):
        return None
    shown = as_bytes(described(asset.name, replace(artifact, aliases=()), "artifact").fetch(Path()))
    return asset, content if shown == as_bytes(content) else shown


def fits_file(path: str, content: Content) -> bool:
    """Whether an artifact can take this file. W&B's own download writes to the path, so it must be a safe one."""
    parts = re.split(r"[/\\]", path)
    return not ({"", ".", ".."} & {*parts} or re.search(r"[:\\\0]", path)) and size_of(content) <= _LARGEST_FILE


def identified(run_id: str, artifact: Artifact) -> Artifact:
    """The artifact with an id that follows from its content, so that logging it again makes no second version."""
    text = json.dumps([run_id, artifact.name, artifact.digest])
    return replace(artifact, client_id=hashlib.sha512(text.encode()).hexdigest())
