"""Which of the source's text and media a live run lacks."""

import tempfile
from collections import Counter
from pathlib import Path

from ...errors import unless_temporary
from ...model import Asset, Entry, Identity, Text, sha256
from ..match.live import Live
from ..read.copy import CopyContents
from .transfer import Transfer, contents_of


def _hash(asset: Asset) -> str:
    with tempfile.TemporaryDirectory() as folder:
        return sha256(asset.fetch(Path(folder)))


def _has_asset(held: dict[Identity, Asset], asset: Asset) -> bool:
    return asset.identity in held and _hash(held[asset.identity]) == _hash(asset)


def _has_text(held: dict[Identity, Asset], text: Text) -> bool:
    """TensorBoard's callback logs a string as text."""
    theirs = held.get(("text", text.name, text.step, 0))
    return theirs is not None and _hash(theirs) == sha256(str(text.value).encode(errors="replace"))


def _missing_contents(transfer: Transfer, live: Live) -> list[Entry]:
    """The text and media that a copy would get and the live run lacks. What cannot be compared counts too."""
    assets = contents_of(transfer, transfer.kinds).assets
    texts = [text for text in transfer.run.chosen.texts if text not in live.run.texts]
    if not (assets or texts):
        return []
    try:
        held = CopyContents(transfer.exporter, live.held.id).native
        assets = [asset for asset in assets if not _has_asset(held, asset)]
        texts = [text for text in texts if not _has_text(held, text)]
    except Exception as error:
        unless_temporary(error, transfer.exporter.location)
    cause = f"the live run {live.held.name} lacks them"
    counts = Counter(text.name for text in texts)
    return [asset.entry(cause) for asset in assets] + [Entry("texts", name, cause, n) for name, n in counts.items()]
