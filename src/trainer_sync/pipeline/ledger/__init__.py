"""The ledger of a run in one store, and the difference of two.

`verify` is the source's ledger minus the copy's. `remove` and `--replace` are the copy's minus the source's.
`sides` makes the two ledgers, and `Ledger.minus` subtracts, with `curves` for the points. `faults` finds what is wrong
with a copy that lacks nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import brief, unless_temporary
from ...model import Asset, Entry, Fate, Identity, Run
from ...model.ledger import (
    CHANGED,
    CHANGED_FILES,
    DIFFERENT,
    HELD_BACK,
    IN_CLEAR,
    MISSING,
    OVERMASKED,
    OVERWRITTEN,
    SAME_FILE,
)
from ...model.run import SOURCE_ID_TAG, STATUS_TAG, TIMES_TAG
from ...privacy import Kind, hides_more, mask, mask_value
from ..match.forms import goes_on, is_masked_form, is_original_of, only_grows
from ..match.params import compare_params, masked_params, params_in_clear
from ..read.contents import Fetched, fetch
from ..read.scratch import Scratch, two_scratch_folders
from .curves import abandoned_minus, curves_minus, without_abandoned

SHARED = "shared files"
"""The kind of what lies where deleting the source would take it from the destination too."""
_BEST_TIMES_LAST = ("estimated", "mixed", "logged")


@dataclass
class Ledger:
    """All that one store holds of a run."""

    run: Run
    """Its curves and scores, and its params and labels in the form that the destination holds them."""
    assets: dict[Identity, Asset] = field(default_factory=dict)
    """Its files too."""
    parts: dict[Identity, Asset] = field(default_factory=dict)
    """The files that its assets consist of. Another ledger may have them as files."""
    others: list[Entry] = field(default_factory=list)
    """What no push carries, so that no other ledger has it."""
    fetch: Callable[[Asset, Path], Fetched] = fetch
    held_back: dict[Identity, str] = field(default_factory=dict)
    """Of a copy: why a push has not sent these."""
    holds_files: bool = True
    is_source: bool = False
    may_be_retimed: bool = False
    """Of a source: a resume may have logged its timings and speeds again since the copy got them."""
    folder: Path | None = None
    """Of a source: the local folder that goes when it is deleted."""

    def minus(self, other: "Ledger") -> list[Entry]:
        """An entry for each thing in this ledger. The entry's fate says whether the other ledger has it, by content."""
        # What a copy still has in its curves is safe among the source's abandoned points, but not the other way round.
        run = self.run if self.is_source else without_abandoned(self.run, other.run)
        return [
            *abandoned_minus(self.run, other.run, is_kept=other.holds_files),
            *curves_minus(run, other.run, may_be_retimed=self.may_be_retimed or other.may_be_retimed),
            *_params_minus(self.run, other.run),
            *_labels_minus(self.run, other.run),
            *_assets_minus(self, other),
            *self.others,
        ]


def _params_minus(ours: Run, theirs: Run) -> Iterator[Entry]:
    missing, different = compare_params(ours.params, theirs.params)
    masked = masked_params(ours.params, theirs.params)
    clear = params_in_clear(ours.params, theirs.params)
    yield Entry("params", "", count=len(ours.params.keys() - {*missing, *different, *masked, *clear}), fate=Fate.COPIED)
    yield from (Entry("params", name, IN_CLEAR, fate=Fate.COPIED) for name in clear)
    yield from (Entry("params", name, OVERMASKED, fate=Fate.MASKED) for name in masked)
    yield from (Entry("params", name, MISSING) for name in missing)
    yield from (Entry("params", name, DIFFERENT, key=ours.params[name]) for name in different)


def _label(kind: str, name: str, ours: str, theirs: str | None) -> Entry:
    if ours == theirs:
        return Entry(kind, name, fate=Fate.COPIED)
    if theirs and ours == mask_value(name, theirs):
        return Entry(kind, name, IN_CLEAR, fate=Fate.COPIED)
    if theirs and theirs == mask_value(name, ours):
        return Entry(kind, name, OVERMASKED, fate=Fate.MASKED)
    return Entry(kind, name, DIFFERENT if theirs else MISSING, key=ours)


def _labels_minus(ours: Run, theirs: Run) -> Iterator[Entry]:
    for name, value in ours.tags.items():
        if name not in (TIMES_TAG, STATUS_TAG, SOURCE_ID_TAG):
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
            if other:
                yield from _compared(asset, ours, other, theirs, scratch)
            elif identity in theirs.held_back:
                cause = theirs.held_back[identity]
                yield Entry(CHANGED_FILES if cause == CHANGED else HELD_BACK, str(asset), cause)
            else:
                yield asset.entry(MISSING)


def _compared(
    asset: Asset, ours: Ledger, other: Asset, theirs: Ledger, scratch: tuple[Scratch, Scratch]
) -> Iterator[Entry]:
    try:
        content = ours.fetch(asset, scratch[0].empty())
        other_content = theirs.fetch(other, scratch[1].empty())
    except Exception as error:
        cause = f"it cannot be read: {brief(unless_temporary(error, str(asset)))}"
        yield asset.entry(cause, Fate.NOT_CHECKED)
        return
    file = content.file and content.file.resolve()
    other_file = other_content.file and other_content.file.resolve()
    if file and file == other_file:
        yield asset.entry(SAME_FILE)
        return
    if ours.folder and other_file and other_file.is_relative_to(ours.folder):
        yield Entry(SHARED, str(asset), "its copy lies inside the source")
    if not other_content.is_whole:
        yield asset.entry(MISSING)
    elif ours.is_source and content.held_back == CHANGED:
        yield Entry(CHANGED_FILES, str(asset), CHANGED)
    elif ours.is_source and not content.is_as_written and content.sha256 == other_content.sha256:
        yield Entry(CHANGED_FILES, str(asset), OVERWRITTEN)
    elif (
        asset.details != other.details
        and not mask(asset.details, Kind.TEXT).items() <= mask(other.details, Kind.TEXT).items()
    ):
        yield asset.entry(DIFFERENT)
    elif hides_more("", dict(other.details), {**other.details, **asset.details}):
        yield asset.entry(OVERMASKED, Fate.MASKED)
    else:
        entry = _by_content(asset, content, other_content, is_source=ours.is_source)
        has_clear_caption = hides_more("", {**other.details, **asset.details}, dict(other.details))
        yield asset.entry(IN_CLEAR, Fate.COPIED) if entry.is_copied and has_clear_caption else entry


def _by_content(asset: Asset, content: Fetched, other_content: Fetched, *, is_source: bool) -> Entry:
    if content.held_back and content.sha256 == other_content.sha256:
        return asset.entry(IN_CLEAR, Fate.COPIED)
    # A log that has grown has all of its earlier self. A config or a score that has got shorter has changed.
    may_be_a_part = not (is_source and content.size) or only_grows(asset)
    if content.sha256 == other_content.sha256 or (
        may_be_a_part and other_content.is_as_written and goes_on(asset, content, other_content)
    ):
        return asset.entry(fate=Fate.MASKED if content.is_masked and is_source else Fate.COPIED)
    source = content if is_source else other_content
    copy = other_content if is_source else content
    if entry := _by_masking(asset, source, copy, is_source=is_source):
        return entry
    return Entry(HELD_BACK, str(asset), content.held_back) if content.held_back else asset.entry(DIFFERENT)


def _by_masking(asset: Asset, source: Fetched, copy: Fetched, *, is_source: bool) -> Entry | None:
    """The entry, if the two contents differ only in what is masked."""
    if not copy.is_as_written:
        return None
    if is_original_of(asset, source, copy):
        return asset.entry(IN_CLEAR, Fate.COPIED)
    if is_masked_form(asset, copy, source, is_whole=is_source):
        # Only the machine that pushed may have known the secret. An earlier release often masked what was none.
        return asset.entry(OVERMASKED, Fate.MASKED if copy.is_masked or not is_source else Fate.LOST)
    return None
