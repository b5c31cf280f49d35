"""Which files and assets a push sends. The copy's index remembers what we last wrote, so there are three sides."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ...contract import Downloads, Exporter
from ...errors import unless_temporary
from ...model import TEXTS, Asset, Entry, Index, IndexLine, Note, digest
from ...model.asset import EARLIER
from ...model.ledger import CHANGED
from ..notes import held_back_notes, warning
from ..read import parse_texts
from ..read.contents import Fetched, fetch
from ..read.copy import CopyContents
from ..read.scratch import Scratch, two_scratch_folders
from .forms import goes_on, is_masked_form, is_original_of
from .matcher import Match

_MOST_PENDING = 8
SMALL_FILE_BYTES = 2**20
REREAD_BYTES = 16 * 2**20
"""Where a listing cannot show that a file has changed, those up to this size are read again at each push."""


@dataclass
class Changes:
    """What a push has to do about a run's files and assets."""

    send: list[Asset] = field(default_factory=list)
    index: Index = field(default_factory=dict)
    """The copy's index, with lines for what the copy has turned out to hold already."""
    rewrites_index: bool = False
    notes: list[Note] = field(default_factory=list)


class _Decision(Enum):
    SEND = auto()
    REPLACE = auto()
    """The copy has what we last wrote, and the source something else."""
    HELD = auto()
    EDITED = auto()
    BOTH_CHANGED = auto()
    OLDER = auto()
    SNAPSHOT = auto()
    HELD_BACK = auto()


_WHY_IT_STAYS = {
    _Decision.BOTH_CHANGED: "files_both_changed",
    _Decision.OLDER: "files_older",
    _Decision.SNAPSHOT: "snapshot_differs",
    _Decision.EDITED: "files_edited",
}


def with_a_place(assets: list[Asset], exporter: Exporter) -> tuple[list[Asset], list[Entry]]:
    """The assets that the destination can hold, and an entry for each of the others."""
    if not exporter.limits.files:
        return [], [asset.entry("this destination holds no files") for asset in assets]
    if isinstance(exporter, Downloads):
        return assets, []
    # Only the index says what a plain file stands for.
    lost = [asset.entry("this destination cannot give files back") for asset in assets if asset.kind != "files"]
    return [asset for asset in assets if asset.kind == "files"], lost


def changes(assets: list[Asset], copy: CopyContents, match: Match) -> Changes:
    """Compares the source's assets with the copy's. Only contents whose size or stamp is not the index's are read."""
    result = Changes(index=dict(copy.index))
    held_back = dict[str, str]()
    kept_names: dict[_Decision, list[str]] = {decision: [] for decision in _WHY_IT_STAYS}
    # A folder that was moved, or changed in place, has kept some of its files' times. A restored one has not.
    has_its_times = any(_has_its_time(asset, copy.index) for asset in assets)
    with two_scratch_folders() as scratch:
        for asset in assets:
            line = copy.index.get(asset.identity)
            if _is_absent(asset, line, copy, match):
                result.send.append(asset)
            elif match.kind == "ahead" or (line and _is_unchanged(asset, line, copy)):
                if line and line.held_back:
                    held_back[str(asset)] = line.held_back
            else:
                decision, ours = _decide(asset, line, copy, match, scratch)
                if decision is _Decision.REPLACE:
                    decision = _if_newer(asset, copy, match, result, has_its_times=has_its_times)
                if decision is _Decision.SEND:
                    result.send.append(asset)
                    _mark_pending(asset, ours, result)
                elif decision in kept_names:
                    kept_names[decision].append(str(asset))
                elif ours and ours.held_back:
                    held_back[str(asset)] = ours.held_back
                elif ours:
                    _update_index(asset, ours, line, result)
    result.notes += _notes(kept_names, held_back)
    return result


def _notes(kept_names: dict[_Decision, list[str]], held_back: dict[str, str]) -> list[Note]:
    """Says which of the copy's contents stay although they differ, and which of the source's are held back."""
    notes = []
    for decision, kind in _WHY_IT_STAYS.items():
        notes += warning(kind, names=kept_names[decision])
    return notes + held_back_notes(held_back)


def _has_its_time(asset: Asset, index: Index) -> bool:
    """Whether the file still has the modification time that the index remembers."""
    line = index.get(asset.identity)
    return bool(line and asset.kind == "files" and asset.time_ms and asset.version == line.version != line.sha256)


def _if_newer(asset: Asset, copy: CopyContents, match: Match, result: Changes, *, has_its_times: bool) -> _Decision:
    """Sends the source's content unless it may be older. If it is only likely to be newer, the copy's is kept too."""
    if match.is_snapshot and not has_its_times:
        return _Decision.SNAPSHOT
    line = copy.index.get(asset.identity)
    # After a kill, the new points may have arrived before the files. The manifest still has their times.
    has_new_points = match.diff.absent or (match.held and match.held.manifest and match.held.manifest.pending)
    may_be_restored = bool(asset.time_ms and len(copy.index) > 1 and not (has_its_times or has_new_points))
    if (
        line
        and line.file
        and asset.kind == "files"
        and not asset.is_own_file
        and (may_be_restored or not match.is_followed)
    ):
        name = f"{EARLIER}{digest(asset.name + line.sha256)[:8]}/{asset.name}"
        if ("files", name, None, 0) not in copy.index:
            result.send.append(replace(copy.file(line.file), name=name))
            result.notes += warning("earlier_files", names=[name])
    return _Decision.SEND


def _mark_pending(asset: Asset, content: Fetched | None, result: Changes) -> None:
    """Enters the new hash first, so that after a kill the new file is not taken for somebody's edit."""
    line = result.index.get(asset.identity)
    if content and line and line.file and not (asset.is_own_file and content.size > line.size):
        result.index[asset.identity] = line._replace(pending=(*line.pending, content.sha256)[-_MOST_PENDING:])


def _is_absent(asset: Asset, line: IndexLine | None, copy: CopyContents, match: Match) -> bool:
    if line and line.held_back:
        return not asset.mask and line.held_back != CHANGED
    if line is None:
        return asset.kind != "files" or asset.name not in copy.files
    # Listing the native forms is costly, so it takes a sign of damage.
    has_lost_its_form = line.shown and match.held and match.held.may_be_damaged and line.shown not in copy.native
    return bool(has_lost_its_form) or not all(path in copy.files for path in line.paths)


def _is_in_doubt(line: IndexLine, copy: CopyContents) -> bool:
    """Whether an interrupted write may have replaced the file, or the file is cut short."""
    return bool(line.pending or (line.file and copy.files[line.file] < line.size))


def has_lost_files(copy: CopyContents) -> bool:
    """Whether a file that the copy's index lists is gone or in doubt."""
    for line in copy.index.values():
        if not all(path in copy.files for path in line.paths) or _is_in_doubt(line, copy):
            return True
    return False


def _is_unchanged(asset: Asset, line: IndexLine, copy: CopyContents) -> bool:
    if _is_in_doubt(line, copy) or line.held_back == CHANGED:  # a restored file may have the same size and time
        return False
    may_be_overmasked = line.masked is None and asset.kind in ("text", "console", "artifacts")
    if may_be_overmasked or (line.masked and not asset.mask):
        return False
    if asset.version:
        return asset.version in (line.version, line.sha256)
    return asset.size == line.size > REREAD_BYTES


def _decide(
    asset: Asset, line: IndexLine | None, copy: CopyContents, match: Match, scratch: tuple[Scratch, Scratch]
) -> tuple[_Decision, Fetched | None]:
    """Decides on an asset that both sides have, and that may differ. Returns the source's content too."""
    try:
        ours = fetch(asset, scratch[0].empty())
    except Exception as error:
        unless_temporary(error, str(asset))
        return _Decision.SEND, None  # which fails, and names the cause
    if ours.held_back:
        return _Decision.HELD_BACK, ours
    if line and (line.held_back or (line.masked and not asset.mask and line.details != asset.details)):
        return _Decision.SEND, ours
    if line and ours.sha256 == line.sha256 and not _is_in_doubt(line, copy):
        return _Decision.HELD, ours
    if not isinstance(copy.exporter, Downloads):
        return _by_size(asset, ours.size, copy.files[asset.name]), None
    try:
        theirs = copy.fetch(asset if line else copy.file(asset.name), scratch[1].empty())
    except Exception as error:
        unless_temporary(error, str(asset))
        is_gone = line and not line.file and line.shown not in copy.native
        return _Decision.SEND if is_gone else _Decision.BOTH_CHANGED, None

    return _by_content(asset, line, match, ours, theirs)


def _by_size(asset: Asset, source_size: int, copy_size: int) -> _Decision:
    """For a destination that cannot give files back."""
    if source_size == copy_size:
        return _Decision.HELD
    has_grown = asset.is_own_file and source_size > copy_size
    return _Decision.SEND if has_grown else _Decision.BOTH_CHANGED


def _by_content(
    asset: Asset, line: IndexLine | None, match: Match, ours: Fetched, theirs: Fetched
) -> tuple[_Decision, Fetched | None]:
    if ours.sha256 == theirs.sha256:
        return _Decision.HELD, ours
    if theirs.is_as_written and theirs.is_masked is False and is_original_of(asset, ours, theirs):
        return _Decision.HELD, None
    if theirs.is_as_written and is_masked_form(asset, theirs, ours, is_whole=False):
        # What this release has masked may be a secret that only another machine knows.
        stays_masked = theirs.is_masked and asset.mask and theirs.size == ours.size
        return (_Decision.HELD, None) if stays_masked else (_Decision.SEND, ours)
    if goes_on(asset, theirs, ours):
        return _Decision.SEND, ours
    if line and ours.sha256 == line.sha256 and not theirs.is_as_written:
        return _Decision.EDITED, ours
    if _is_older(asset, line, match, ours, theirs):
        return _Decision.OLDER, ours
    if not (theirs.is_as_written if line else _are_released_texts(asset, theirs, match)):
        return _Decision.BOTH_CHANGED, ours
    return _Decision.REPLACE, ours


def _is_older(asset: Asset, line: IndexLine | None, match: Match, ours: Fetched, theirs: Fetched) -> bool:
    if ours.begins(theirs) or not ours.is_as_written or (asset.name == TEXTS and _has_lost_texts(ours, theirs, match)):
        return True
    if line and asset.kind == "system":  # its samples only grow
        return asset.size < line.size
    # A source with further points is the newer one, whatever its files' times say.
    has_earlier_time = line is not None and 0 < (asset.time_ms or 0) < (line.time_ms or 0)
    return asset.kind == "files" and has_earlier_time and match.kind != "behind"


def _has_lost_texts(ours: Fetched, theirs: Fetched, match: Match) -> bool:
    """Whether the copy has texts that the source lacks, other than the results of a job that trains on."""
    try:
        kept, held = ({(text.step, text.name) for text in parse_texts(side.content)} for side in (ours, theirs))
    except (ValueError, TypeError):
        return False
    lost = {step for step, _ in held - kept}
    if lost and match.held and match.held.manifest and match.held.manifest.status == "finished":
        lost.discard(max(step for step, _ in held))
    return bool(lost)


def _are_released_texts(asset: Asset, theirs: Fetched, match: Match) -> bool:
    """Before version 3, the manifest and not the index remembered a run's lists and text."""
    manifest = match.held.manifest if match.held else None
    try:
        return asset.name == TEXTS and manifest is not None and digest(parse_texts(theirs.content)) == manifest.texts
    except (ValueError, TypeError):
        return False


def _update_index(asset: Asset, content: Fetched, line: IndexLine | None, result: Changes) -> None:
    """Records content that the copy has already. A new stamp alone is written only for a large file."""
    if line is None or line.sha256 != content.sha256:
        place = line or IndexLine.of(asset, content.size, content.sha256)._replace(file=asset.name)
        line = place._replace(size=content.size, sha256=content.sha256)
        result.rewrites_index = True
    elif line.pending or line.masked is None or (asset.version and asset.size > SMALL_FILE_BYTES):
        result.rewrites_index = True
    result.index[asset.identity] = line._replace(
        version=asset.version, time_ms=asset.time_ms, masked=content.is_masked, pending=()
    )
