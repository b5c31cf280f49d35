"""How much of each metric a copy had when a push last wrote it: rows in a database, and bytes in a folder."""

import zlib
from collections import Counter
from collections.abc import Mapping

Tally = Counter[int]
"""By a one-byte hash of the metric's name, so that any number of metrics fits into a tag."""


def tally_of(amounts: Mapping[str, int]) -> Tally:
    tally: Tally = Counter()
    for key, amount in amounts.items():
        tally[zlib.crc32(key.encode(errors="replace")) % 256] += amount
    return tally


def dumps(tally: Tally) -> str:
    return " ".join(f"{group}:{amount}" for group, amount in sorted(tally.items()))


def loads(text: str | None) -> Tally | None:
    """None for a tag that is missing or damaged."""
    if text is None:
        return None
    try:
        return Counter({int(group): int(amount) for group, amount in (pair.split(":") for pair in text.split())})
    except ValueError:
        return None


def is_intact(written: Tally, amounts: Mapping[str, int]) -> bool:
    """Whether each metric still has as much as was written. One that somebody has added since is no damage."""
    return written.items() <= tally_of(amounts).items()
