"""The ledger of a run in one store, and the difference of two.

`verify` is the source's ledger minus the copy's. `remove` and `--replace` are the copy's minus the source's.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import brief, unless_temporary
from ...model import Asset, Entry, Fate, Identity, Run
from ...model.ledger import DIFFERENT, MISSING, SAME_FILE
from ...model.run import STATUS_TAG, TIMES_TAG
from ..match.params import compare_params
from ..read.contents import Fetched, fetch
from ..read.scratch import Scratch, two_scratch_folders
from .curves import curves_minus

SHARED = "shared files"
"""The kind of what lies where deleting the source would take it from the destination too."""
_BEST_TIMES_LAST = ("estimated", "mixed", "logged")


@dataclass
class Ledger:
    run: Run
    """Its curves and scores, and its params and labels in the form that the destination holds them."""
    assets: dict[Identity, Asset] = field(default_factory=dict)
    """Its files too."""
    parts: dict[Identity, Asset] = field(default_factory=dict)
    """The files that its assets consist of. Another ledger may have them as files."""
    others: list[Entry] = field(default_factory=list)
    """What no push carries, so that no other ledger has it."""
    fetch: Callable[[Asset, Path], Fetched] = fetch
    is_source: bool = False
    may_be_retimed: bool = False
    """Of a source: a resume may have logged its timings and speeds again since the copy got them."""
    folder: Path | None = None
    """Of a source: the local folder that goes when it is deleted."""

    def minus(self, other: "Ledger") -> list[Entry]:
        """An entry for all that this one holds. Its fate says whether the other has it, by content."""
        return [
            *curves_minus(self.run, other.run, may_be_retimed=self.may_be_retimed or other.may_be_retimed),
            *_params_minus(self.run, other.run),
            *_labels_minus(self.run, other.run),
            *_assets_minus(self, other),
            *self.others,
        ]


def _params_minus(ours: Run, theirs: Run) -> Iterator[Entry]:
    missing, different = compare_params(ours.params, theirs.params)
    yield Entry("params", "", count=len(ours.params) - len(missing) - len(different), fate=Fate.COPIED)
    yield from (Entry("params", name, MISSING) for name in missing)
    yield from (Entry("params", name, DIFFERENT) for name in different)


def _label(kind: str, name: str, ours: str, theirs: str | None) -> Entry:
    if ours == theirs:
        return Entry(kind, name, fate=Fate.COPIED)
    return Entry(kind, name, DIFFERENT if theirs else MISSING, key=ours)


def _labels_minus(ours: Run, theirs: Run) -> Iterator[Entry]:
    for name, value in ours.tags.items():
        if name not in (TIMES_TAG, STATUS_TAG):
            yield _label("tags", name, value, theirs.tags.get(name))
    if ours.description:
        yield _label("description", ours.description[:60], ours.description, theirs.description)
    if ours.group:
        yield _label("parent", ours.group, ours.group, theirs.group)
    yield _label("status", ours.status, ours.status, theirs.status)
    bases = [run.tags.get(TIMES_TAG) for run in (ours, theirs)]
    ranks = [_BEST_TIMES_LAST.index(basis) for basis in bases if basis in _BEST_TIMES_LAST]
    if len(ranks) == 2 and ranks[0] > ranks[1]:
        yield Entry("times", "the logged wall times", "the other side has only estimates")


def _assets_minus(ours: Ledger, theirs: Ledger) -> Iterator[Entry]:
    with two_scratch_folders() as scratch:
        for identity, asset in ours.assets.items():
            other = theirs.assets.get(identity) or theirs.parts.get(identity)
            yield from _compared(asset, ours, other, theirs, scratch) if other else [asset.entry(MISSING)]


def _compared(
    asset: Asset, ours: Ledger, other: Asset, theirs: Ledger, scratch: tuple[Scratch, Scratch]
) -> Iterator[Entry]:
    try:
        mine = ours.fetch(asset, scratch[0].empty())
        found = theirs.fetch(other, scratch[1].empty())
    except Exception as error:
        cause = f"it cannot be read: {brief(unless_temporary(error, str(asset)))}"
        yield asset.entry(cause, Fate.NOT_CHECKED)
        return
    if mine.file and mine.file == found.file:
        yield asset.entry(SAME_FILE)
        return
    if ours.folder and found.file and found.file.is_relative_to(ours.folder):
        yield Entry(SHARED, str(asset), "its copy lies inside the source")
    # A log that has grown has all of its earlier self.
    is_held = mine.sha256 == found.sha256 or (found.is_as_written and mine.begins(found))
    if not found.is_whole:
        yield asset.entry(MISSING)
    elif not (is_held and asset.details.items() <= other.details.items()):
        yield asset.entry(DIFFERENT)
    elif ours.is_source and not mine.is_as_written:
        yield Entry("changed files", str(asset), "it is not what a push once stored in the source")
    else:
        yield asset.entry(fate=Fate.MASKED if mine.is_masked else Fate.COPIED)
