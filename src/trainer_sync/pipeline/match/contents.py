"""Which files and assets a push sends. The copy's index remembers what we last wrote, so there are three sides."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from ...contract import Downloads, Exporter
from ...errors import unless_temporary
from ...model import TEXTS, Asset, Entry, Index, IndexLine, Note, digest
from ...model.asset import EARLIER
from ..notes import held_back_notes, warning
from ..read import parse_texts
from ..read.contents import Fetched, fetch
from ..read.copy import CopyContents
from ..read.scratch import Scratch, two_scratch_folders
from . import Match
from .forms import goes_on, is_masked_form, is_original_of

_MOST_PENDING = 8
SMALL_FILE_BYTES = 2**20
REREAD_BYTES = 16 * 2**20
"""Where a listing cannot show that a file has changed, those up to this size are read again at each push."""


@dataclass
class Changes:
    send: list[Asset] = field(default_factory=list)
    index: Index = field(default_factory=dict)
    """The copy's, with lines for what it has turned out to hold already."""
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
    """It reads only the contents whose size or stamp is not the index's."""
    found, held_back = Changes(index=dict(copy.index)), dict[str, str]()
    stay: dict[_Decision, list[str]] = {decision: [] for decision in _WHY_IT_STAYS}
    # A folder that was moved, or changed in place, has kept some of its files' times. A restored one has not.
    has_its_times = any(_has_its_time(asset, copy.index) for asset in assets)
    with two_scratch_folders() as scratch:
        for asset in assets:
            line = copy.index.get(asset.identity)
            if _is_absent(asset, line, copy, match):
                found.send.append(asset)
            elif match.kind == "ahead" or (line and _is_unchanged(asset, line, copy)):
                if line and line.held_back:
                    held_back[str(asset)] = line.held_back
            else:
                decision, ours = _decide(asset, line, copy, match, scratch)
                if decision is _Decision.REPLACE:
                    decision = _if_newer(asset, copy, match, found, has_its_times=has_its_times)
                if decision is _Decision.SEND:
                    found.send.append(asset)
                    _announce(asset, ours, found)
                elif decision in stay:
                    stay[decision].append(str(asset))
                elif ours and ours.held_back:
                    held_back[str(asset)] = ours.held_back
                elif ours:
                    _remember(asset, ours, line, found)
    for decision, kind in _WHY_IT_STAYS.items():
        found.notes += warning(kind, names=stay[decision])
    found.notes += held_back_notes(held_back)
    return found


def _has_its_time(asset: Asset, index: Index) -> bool:
    line = index.get(asset.identity)
    return bool(line and asset.kind == "files" and asset.time_ms and asset.version == line.version != line.sha256)


def _if_newer(asset: Asset, copy: CopyContents, match: Match, found: Changes, *, has_its_times: bool) -> _Decision:
    """Where the source is only likely to be newer, the file that it replaces is kept beside it."""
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
            found.send.append(replace(copy.file(line.file), name=name))
            found.notes += warning("earlier_files", names=[name])
    return _Decision.SEND


def _announce(asset: Asset, content: Fetched | None, found: Changes) -> None:
    """A kill may come between a file and the index. The file must then not be taken for somebody's edit."""
    line = found.index.get(asset.identity)
    if content and line and line.file and not (asset.is_own_file and content.size > line.size):
        found.index[asset.identity] = line._replace(pending=(*line.pending, content.sha256)[-_MOST_PENDING:])


def _is_absent(asset: Asset, line: IndexLine | None, copy: CopyContents, match: Match) -> bool:
    if line and line.held_back:
        return not asset.mask
    if line is None:
        return asset.kind != "files" or asset.name not in copy.files
    # Listing the native forms is costly, so it takes a sign of damage.
    has_lost_its_form = line.shown and match.held and match.held.doubtful and line.shown not in copy.native
    return bool(has_lost_its_form) or not all(path in copy.files for path in line.paths)


def _is_in_doubt(line: IndexLine, copy: CopyContents) -> bool:
    """An interrupted write may have replaced the file, or it may be cut short."""
    return bool(line.pending or (line.file and copy.files[line.file] < line.size))


def has_lost_files(copy: CopyContents) -> bool:
    """Whether one that its index lists is gone or in doubt."""
    for line in copy.index.values():
        if not all(path in copy.files for path in line.paths) or _is_in_doubt(line, copy):
            return True
    return False


def _is_unchanged(asset: Asset, line: IndexLine, copy: CopyContents) -> bool:
    if _is_in_doubt(line, copy):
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
    """For something that both sides have, and that may differ. Returns the source's content too."""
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
        if ours.size == copy.files[asset.name]:
            return _Decision.HELD, None
        has_grown = asset.is_own_file and ours.size > copy.files[asset.name]
        return _Decision.SEND if has_grown else _Decision.BOTH_CHANGED, None
    try:
        theirs = copy.fetch(asset if line else copy.file(asset.name), scratch[1].empty())
    except Exception as error:
        unless_temporary(error, str(asset))
        is_gone = line and not line.file and line.shown not in copy.native
        return _Decision.SEND if is_gone else _Decision.BOTH_CHANGED, None

    return _by_content(asset, line, match, ours, theirs)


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
    """The last ones of a finished copy may be its results, which a job that trains on replaces."""
    try:
        kept, held = ({(text.step, text.name) for text in parse_texts(it.content)} for it in (ours, theirs))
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


def _remember(asset: Asset, content: Fetched, line: IndexLine | None, found: Changes) -> None:
    """A new stamp alone is worth a write only if it spares reading a large file again."""
    if line is None or line.sha256 != content.sha256:
        place = line or IndexLine.of(asset, content.size, content.sha256)._replace(file=asset.name)
        line = place._replace(size=content.size, sha256=content.sha256)
        found.rewrites_index = True
    elif line.pending or line.masked is None or (asset.version and asset.size > SMALL_FILE_BYTES):
        found.rewrites_index = True
    found.index[asset.identity] = line._replace(
        version=asset.version, time_ms=asset.time_ms, masked=content.is_masked, pending=()
    )
