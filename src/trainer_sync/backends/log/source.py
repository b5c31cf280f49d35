"""The `log:` source."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...contract import Grows, Item, ListsStore, Logs, Scope, Source
from ...model import Entry, Evidence, Note, Run
from ...registry import is_store
from ...storage import Listing, Place, existing, place
from ...storage.versions import grown, version_of
from ...toolkit.lacking import as_not_chosen
from ...toolkit.leftovers import unclaimed
from ..trainer.before_state import has_state, may_be_one_job, side_files, with_side_files
from .files import sizes_of, times_of
from .formats import Log, by_patterns, opened, recognised, sniff
from .names import LOG_FOLDERS, run_name, stderr_of, stdout_of
from .params import settings_file
from .runs import as_evidence, as_runs, evidence_in
from .tables.csv_file import find_header
from .tail import tail
from .text import blocks
from .training import Hints, Training


@dataclass(frozen=True)
class _Key:
    log: Log
    secondary: tuple[Log, ...]
    """The folder's logs in worse formats. They may be of the same training."""
    hints: Hints
    recover: bool
    files: tuple[Place, ...]
    """The logs, and what is read with them."""
    job_origins: tuple[str, ...] = ()
    """The job's folder, if the log stands in for its state. A callback may have pushed the run from there."""
    side_files: Mapping[str, Place] = field(default_factory=dict)

    @property
    def files_by_name(self) -> dict[str, Place]:
        return {file.name: file for file in self.files}


def _rank(log: Log) -> int:
    """Lower for the better log of a training. MMEngine writes `scalars.json` a second time, under the date."""
    if log.format == "jsonlines":
        return int(log.file.name[:8].isdigit())
    return 2 if log.format == "table" or log.trainer else 3


def _item(log: Log, secondary: Sequence[Log], folders: tuple[str, ...], scope: Scope) -> Item:
    hints = Hints(
        logging_steps=scope.logging_steps,
        step_key=scope.step_key,
        growing=scope.watching,
        steps_per_epoch=scope.steps_per_epoch,
        patterns=scope.patterns,
        missing_step=scope.missing_step,
    )
    files = [file for own_log in (log, *secondary) for file in (own_log.file, stderr_of(own_log.file)) if file]
    if settings := settings_file(log.file, log.preset):
        files.append(settings)
    return Item(
        name=run_name(log.file, folders),
        label=str(log.file),
        key=_Key(log, tuple(secondary), hints, scope.recover, tuple(files)),
        origin=log.file.resolved,
        named=False,
        version=version_of(files) if scope.watching else None,
        paths=tuple(file.resolved for file in files),
        rank=_rank(log),
    )


def _with_distinct_names(items: list[Item], folders: tuple[str, ...]) -> list[Item]:
    """Of `train.csv` and `train.log`, the better is `train`."""
    first: dict[str, Item] = {}
    for item in sorted(items, key=lambda item: (item.rank, item.label)):
        first.setdefault(item.name, item)
    return [
        item if first[item.name] is item else replace(item, name="/".join((*folders, item.key.log.file.name)))
        for item in items
    ]


def _is_job_output(log: Log) -> bool:
    return log.trainer and log.format in ("console", "jsonlines")


def _as_job_log(item: Item, folders: tuple[str, ...], folder: Place, listing: Listing, scope: Scope) -> Item:
    """The item with the name and the params that the folder's state will give."""
    key: _Key = replace(item.key, job_origins=(folder.resolved,), side_files=side_files(listing))
    version = version_of([*key.files, *key.side_files.values()]) if scope.watching else None
    return replace(item, name="/".join(folders) or folder.name or item.name, key=key, version=version)


def _with_job_log(
    items: list[Item], folders: tuple[str, ...], folder: Place, listing: Listing, scope: Scope
) -> list[Item]:
    """The items, of which one stands in for the missing state if the folder is a job's.

    A job's folder has one log, or else the Trainer's side files, and then the newest log is the latest job's.
    """
    logs = [item for item in items if _is_job_output(item.key.log)]
    if not logs:
        return items
    is_alone = len(logs) == 1
    with suppress(OSError):
        if folder.name in LOG_FOLDERS and not side_files(listing):
            is_alone &= len(folders) > 1  # at the top of a tree, the logs of all its jobs gather there
            folders = folders[:-1]
            folder = folder.parent
            listing = folder.listing()
        is_job_folder = (is_alone and may_be_one_job(folder.listing())) or side_files(listing).keys() - {"config.json"}
        if is_job_folder and not has_state(listing):
            newest = max(logs, key=lambda item: item.key.log.file.stat().mtime or 0)
            return [_as_job_log(item, folders, folder, listing, scope) if item is newest else item for item in items]
    return items


def _named(file: Place, scope: Scope) -> Log:
    """The log for a file that the user has named. For an `.err` with the bars, that is the `.out` with the rows."""
    if log := by_patterns(file, scope.patterns):
        return log
    if (stdout := stdout_of(file)) and (log := sniff(stdout, named=False)) and log.format == "console":
        return log
    log = sniff(file, named=True) or Log(file, "text", trainer=False)
    if scope.patterns and log.format in ("printed", "text"):
        return log._replace(format="pattern")
    return log._replace(format="table") if log.format == "text" and _has_column(file, scope.step_key) else log


def _has_column(file: Place, name: str | None) -> bool:
    return bool(name and find_header(next(blocks(file), b"").decode(errors="replace"), name))


def _items_in(folder: Place, listing: Listing, folders: tuple[str, ...], scope: Scope) -> list[Item]:
    logs = recognised(listing.files.values(), scope.notes, scope.patterns)
    best = min((log.rank for log in logs if log.trainer), default=0)
    secondary = [log for log in logs if log.trainer and log.rank > best]
    items = [_item(log, secondary if log.trainer else (), folders, scope) for log in logs if log not in secondary]
    return _with_job_log(_with_distinct_names(items, folders), folders, folder, listing, scope)


class LogSource(Source, ListsStore, Logs, Grows):
    has_projects = False
    is_tracker = False

    def __init__(self, target: str | None) -> None:
        self._target = target or "."
        self._root = place(self._target)
        self.location = str(self._root)
        self.folder = self._root.local
        self._read: dict[str, tuple[object, Callable[[Hints], list[Training]]]] = {}
        """The logs that are being tried against several run folders."""

    @property
    def address(self) -> str:
        return f"log:{self._root.resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        root = existing(self._target)
        if not root.is_dir():
            item = _item(_named(root, scope), (), (), scope)
            if _is_job_output(item.key.log) and (root.parent / "training_args.bin").is_file():
                [item] = _with_job_log([item], (), root.parent, root.parent.listing(), scope)
            yield item
            return
        for parts, folder, listing in root.walk(scope.skip, scope.notes):
            if is_store(folder, listing):
                listing.folders.clear()
                continue
            for name in [name for name in listing.folders if name.startswith(".")]:
                del listing.folders[name]
            if parts and parts[-1].startswith("checkpoint-"):  # it has only copies of its run's logs
                continue
            yield from _items_in(folder, listing, parts, scope)

    def _opened(self, item: Item) -> Callable[[Hints], list[Training]]:
        version, trainings = self._read.get(item.label, (None, None))
        return trainings if trainings and version == item.version else opened(item.key.log, item.key.hints)

    def read(self, item: Item) -> Iterable[Run]:
        key: _Key = item.key
        trainings = self._opened(item)(key.hints)
        if key.hints.growing and not (len(trainings[0].history) or (trainings[0].notes and key.log.file.stat().size)):
            return []  # its first row is yet to come
        runs = as_runs(key.log, trainings, item.name)
        if key.side_files:
            runs[-1] = with_side_files(runs[-1], key.side_files)
        notes: list[Note] = []
        evidence = evidence_in(key.secondary, replace(key.hints, runs=runs), key.recover, notes)
        return [
            *runs[:-1],
            runs[-1].replace(
                evidence=tuple(replace(piece, fills=True) for piece in evidence),
                earlier_origins=(*(log.file.resolved for log in key.secondary), *key.job_origins),
                notes=runs[-1].notes + (notes if key.recover else as_not_chosen(notes)),
            ),
        ]

    def tail(self, item: Item, before: Item, step: int) -> Run | None:
        key: _Key = item.key
        name, size = grown(before.version, item.version) or (None, 0)
        return tail(key.log, key.hints, size, step) if name == str(key.log.file) else None

    def evidence(self, item: Item, runs: Sequence[Run]) -> list[Evidence]:
        key: _Key = item.key
        if not key.log.trainer:
            return []
        trainings = self._opened(item)
        self._read[item.label] = item.version, trainings
        return as_evidence(key.log, trainings(replace(key.hints, runs=runs)))

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return sizes_of(item.key.files_by_name, notes)

    def stamps(self, item: Item) -> Mapping[str, float | str]:
        return times_of(item.key.files_by_name)

    def download(self, item: Item, path: str, folder: Path) -> Path:
        key: _Key = item.key
        return key.files_by_name[path].fetch(folder)

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        root = existing(self._target)
        return unclaimed(root, claimed) if root.is_dir() else ()

    def close(self) -> None:
        self._read.clear()
