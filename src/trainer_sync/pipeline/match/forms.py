"""Whether two contents of an asset are forms of one: one goes on from the other, or has something masked."""

import json

from ...model import Asset, Content, as_bytes, sha256
from ...patterns import lazy_pattern
from ...privacy.values import fits
from ..read.contents import Fetched

_LOG = lazy_pattern(r"\.(?:log|out|err|jsonl|[ct]sv|[oe]\d+)$|trainer_state\.json$|tfevents")


def only_grows(asset: Asset) -> bool:
    """Whether the asset is a log, which changes only by growing."""
    return asset.kind == "console" or bool(_LOG.search(asset.name))


def goes_on(asset: Asset, earlier: Fetched, later: Fetched) -> bool:
    """Whether `later` continues `earlier`. A log grows at its end, and a Trainer's state in its middle."""
    if earlier.begins(later):
        return True
    if asset.name.rpartition("/")[2] != "trainer_state.json":
        return False
    try:
        fewer = _logged_rows(earlier)
        more = _logged_rows(later)
    except (ValueError, TypeError, KeyError, RecursionError):
        return False
    return earlier.is_as_written and len(fewer) < len(more) and fewer == more[: len(fewer)]


def _logged_rows(state: Fetched) -> list[str]:
    """A state's rows as text, in which NaN equals itself."""
    return [json.dumps(row, sort_keys=True) for row in json.loads(as_bytes(state.content))["log_history"]]


def _is_rewritten(asset: Asset) -> bool:
    """Whether masking replaces a secret with a mark. In other assets it is overwritten, and the size stays."""
    return asset.kind == "text" or asset.is_own_file or (asset.kind == "artifacts" and "form" in asset.details)


def _fits(masked: Content, clear: Content) -> bool:
    return fits(as_bytes(masked).decode("latin-1"), as_bytes(clear).decode("latin-1"))


def is_original_of(asset: Asset, source: Fetched, copy: Fetched) -> bool:
    """Whether the copy has the source's content with its secrets, as `--no-mask` sends it."""
    if asset.is_own_file:  # they are made of a run that is masked already
        return _fits(source.content, copy.content)
    return source.original is not None and sha256(source.original) == copy.sha256


def is_masked_form(asset: Asset, copy: Fetched, source: Fetched, *, is_whole: bool) -> bool:
    """Whether some masking makes the copy's content of the source's, or else of a beginning of that."""
    clear = source.original or source.content
    if _is_rewritten(asset):
        return (asset.is_own_file or copy.is_masked is not False) and _fits(copy.content, clear)
    if copy.is_masked is False or (is_whole and copy.size != source.size):
        return False
    from ...privacy.files import is_overwritten

    return is_overwritten(copy.content, clear)
