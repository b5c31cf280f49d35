"""A run's tags, description and parent. The manifest has a short hash of each, so that only a change causes a write."""

from ...contract import Limits
from ...model import Manifest, Note, Run, digest
from ..notes import warning
from .params import stored_tags

STATUS_TAG = "trainer-sync.status"


def with_hashes(stored: str, labels: dict[str, str]) -> str:
    hashes = {digest(name)[:4] + digest(value)[:4] for name, value in labels.items()}
    replaced = {entry[:4] for entry in hashes}
    return " ".join(sorted(hashes | {entry for entry in stored.split() if entry[:4] not in replaced}))


def was_written(manifest: Manifest, name: str, value: str) -> bool:
    """Whether a push gave the run this tag."""
    return with_hashes("", {name: value}) in manifest.tags.split()


def labelled(run: Run, goal: Manifest, before: Manifest | None, limits: Limits) -> tuple[Run, Manifest, list[Note]]:
    tags, notes = stored_tags(run, limits)
    if run.trainer or goal.status != "finished" or (before and before.status != "finished"):
        tags[STATUS_TAG] = goal.status
    most = limits.max_tag_length
    notes += warning("description_cut", bool(most and len(run.description or "") > most), most=most)
    hashes, fields = with_hashes(goal.tags, tags), dict[str, None]()
    for name, value in (("description", run.description), ("parent", run.parent if limits.parents else None)):
        updated = with_hashes(hashes, {f"\0{name}": value} if value else {})  # no tag has a NUL
        # People edit these in the tracker, so they are sent again only when the source has changed them.
        if before and (not value or (updated == hashes and not before.writing)):
            fields[name] = None
        hashes = updated
    return run.but(tags=tags, status=goal.status, **fields), goal.but(tags=hashes), notes
