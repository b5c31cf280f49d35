"""The `trainer:` source."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...contract import Glance, Grows, HasStamps, Item, ListsStore, Resumes, Scope, Source, SourceStamp
from ...model import Entry, Inventory, Note, Run
from ...model.manifest import FLOAT32
from ...storage import Place, existing, place
from ...storage.versions import grown
from ...toolkit.attempts import parting_step
from ...toolkit.lacking import as_not_chosen
from ...toolkit.stamps import stamp_of
from ..log.files import sizes_of, times_of
from ..tensorboard.folders import LogFolder
from . import assets, clock, ledger
from .ending import ends_later, saved_weights
from .event_files import EventFiles, FromEvents, other_jobs
from .glance import glance_at, saved_at, unfinished_since
from .layout import RunFolder, run_folders, run_of
from .lineages import Lineage, lineages_in
from .outside_logs import NearbyLogs, Siblings, of_this_run
from .results import checkpoint_scores, final_scores, results_files, with_checkpoint_scores
from .sidefiles import combine_params, first_readable, run_name


def _assemble(folder: RunFolder, lineage: Lineage, events: FromEvents, name: str, notes: list[Note], main: bool) -> Run:
    state = lineage.state
    newest = lineage.members[0]
    history = state.history
    notes = [*notes, *state.notes, *(events.notes if folder.logs.recover else as_not_chosen(events.notes))]

    folders = [member.snapshot.files for member in lineage.members]
    if main:
        folders.append(folder.files)
    arguments = first_readable("training_args.bin", folders, notes) or events.arguments
    model = first_readable("config.json", folders, notes) or events.model_config
    adapter = first_readable("adapter_config.json", folders, notes)

    scores: dict[str, float] = {}
    texts = state.texts
    lacks_end = main and ends_later(folder, lineage, arguments, notes)
    if main and not lineage.root_is_behind and (lineage.has_root or state.status == "finished" or lacks_end):
        scores, more = final_scores(folder.files, history, notes)
        texts = texts + more
    elif main and results_files(folder.files):
        notes += Note.warning(
            "results_left_out", "the results files are left out, since they were not written for this state"
        )
    saved = [(member.step, member.snapshot.files) for member in lineage.members if member.snapshot.checkpoint]
    by_step, more = checkpoint_scores(saved, history, notes)
    texts = texts + more

    if not len(history):
        times = clock.Clock(int(newest.written_ms), history.times_ms, "estimated")
    elif np.isnan(events.times).all():
        saves = [(member.records, member.written_ms) for member in lineage.members if member.snapshot.checkpoint]
        times = clock.estimate(history, saves, newest.written_ms, notes)
    else:
        times = clock.from_events(history, events.times, events.start_ms, notes)

    name = run_name(arguments, state.settings, name)
    run = state.as_run(name if main else f"{name}@{newest.snapshot.checkpoint}", folder.place, times).but(
        params=combine_params(state.settings, model, adapter, arguments),
        arguments=arguments,
        earlier_lengths=tuple(
            sorted({member.length for member in lineage.members if 0 < member.length < state.length})
        ),
        scores=scores,
        checkpoints=tuple(step for step, _ in saved),
        lacks_end=lacks_end,
        resumed_ms=int(
            min((*(it.written_ms for it in lineage.members), *filter(None, (it.began_ms for it in events.logs))))
        ),
        written_ms=int(newest.written_ms),
        texts=texts,
        is_aside=not main,
        notes=notes,
    )
    return with_checkpoint_scores(run, by_step)


def _combine(one: Item, other: Item) -> Item:
    folder: RunFolder = one.key.joined(other.key)
    version = None if None in (one.version, other.version) else (one.version, other.version)
    return replace(one, label=str(folder.place), key=folder, version=version)


@dataclass
class _Reading:
    """A folder's states and event files, sorted into its runs."""

    histories: list[tuple[Lineage, FromEvents]]
    """The latest first."""
    events: EventFiles
    other_jobs: list[LogFolder]
    notes: list[Note]

    @classmethod
    def of(cls, folder: RunFolder) -> "_Reading":
        notes: list[Note] = []
        lineages = lineages_in(folder, notes)
        folder.newest = [lineage.members[0].snapshot for lineage in lineages]
        event_files = EventFiles(folder.event_files)
        found = [(lineage, event_files.about(lineage.state.history)) for lineage in lineages]
        if not lineages[0].has_root and not any(np.isnan(events.times).all() for _, events in found):
            # Event files know which history was written last even after a copy has reset the file times.
            found.sort(key=lambda pair: -np.nanmax(pair[1].times))
        matched = [log for _, events in found for log in events.logs]
        others = other_jobs(folder, event_files, matched, found[0][0].state.history)
        event_files.drop({str(file) for job in others for _, file in job.files})
        return cls(found, event_files, others, notes)

    def runs(self, folder: RunFolder, name: str) -> list[Run]:
        """Those that have a state."""
        aside = Note.remark("abandoned", "an abandoned attempt or an earlier run, found among the folder's checkpoints")
        logged = assets.counts(folder, [log for _, log in self.events.by_file])
        return [
            _assemble(folder, lineage, events, name, aside if at else self.notes, at == 0).but(uncarried=logged)
            for at, (lineage, events) in enumerate(self.histories)
        ]


def _other_job(logs: LogFolder, folder: RunFolder, name: str) -> Run:
    """It may have been pushed while the folder had its state."""
    from ..tensorboard.runs import read_run

    run = read_run(logs)
    note = Note.remark("abandoned", f"another job, of which only the event files in {logs.place} are left")
    run = run.but(rounded=(FLOAT32,), earlier_origins=(folder.place.resolved,))
    return run.but(name=f"{name}@{logs.place.name}", is_aside=True, notes=[*note, *run.notes])


def _distinct(folders: Iterable[Place], *, but: Place) -> tuple[Place, ...]:
    return tuple({folder.resolved: folder for folder in folders if folder.resolved != but.resolved}.values())


def _changing_assets(folder: RunFolder) -> list[Place]:
    return [*folder.offered().values(), *folder.event_files, *assets.saved_tables(folder).values()]


class TrainerSource(ListsStore, Grows, Resumes, HasStamps, Source):
    has_projects = False
    is_tracker = False

    def __init__(self, target: str | None) -> None:
        self._target = target or "."
        self._root = place(self._target)
        self.location, self.folder = str(self._root), self._root.local
        self._nearby = NearbyLogs()

    @property
    def address(self) -> str:
        return f"trainer:{self._root.resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        self._nearby.forget_listings()
        root = existing(self._target)
        around_root = {it.resolved: it for it in (place("."), root.parent)}
        for folder in run_folders(root, scope):
            origin = folder.place.resolved
            version = None
            nearby = tuple(it for resolved, it in around_root.items() if resolved != origin)
            if folder.named_directly:
                nearby = _distinct([place("."), folder.place.parent], but=folder.place)
            folder.logs = folder.logs.under(scope, nearby)
            if scope.watching:
                version = folder.version([*(_changing_assets(folder) if scope.assets else ()), *self._to_watch(folder)])
            yield Item(
                name=folder.name,
                label=str(self._root if folder.named_directly else folder.place),
                key=folder,
                origin=origin,
                named=False,
                version=version,
                combine=_combine,
                paths=(origin, *(file.resolved for file in (*folder.event_files, *folder.logs.files))),
            )

    def read(self, item: Item) -> Iterable[Run]:
        folder: RunFolder = item.key
        reading = _Reading.of(folder)
        latest, *earlier = reading.runs(folder, item.name)
        others = [_other_job(logs, folder, item.name) for logs in reading.other_jobs]
        latest = self._with_logs_outside(folder.logs.added_to(latest, reading.events.by_file), item)
        return [latest, *earlier, *others]

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        """There is none beside other consoles, since only the run's losses tell whether one of them is its own."""
        folder: RunFolder = item.key
        if self._nearby.may_have_consoles(folder.logs.nearby, lambda: unfinished_since(folder)):
            return None
        files = [*folder.read_files(), *assets.saved_tables(folder).values(), *saved_weights(folder)]
        if "files" in kinds:  # all else is then carried or counted
            files += folder.all_files(item.skip)
        stamp = stamp_of(files)
        parts = [folder.is_whole, [snapshot.checkpoint for snapshot in folder.snapshots]]
        return None if stamp is None else SourceStamp([parts, stamp])

    def _to_watch(self, folder: RunFolder) -> list[Place]:
        if not folder.logs.nearby or not (glance := glance_at(folder)) or glance.has_ended:
            return []
        return self._nearby.to_watch(folder.place.resolved, folder.logs.nearby, saved_at(folder))

    def _with_logs_outside(self, run: Run, item: Item) -> Run:
        folder: RunFolder = item.key
        home = folder.place
        recorded = [place(os.path.normpath(home.local / path)) for path in item.log_folders if home.local]
        candidates = self._nearby.candidates(run, _distinct([*folder.logs.nearby, *recorded], but=home))
        files = {str(file): file for file in candidates if file.resolved not in run.earlier_origins}
        self._nearby.accepted[home.resolved] = []
        if not files:
            return run
        notes = list(run.notes)
        siblings = Siblings(folder, self._root, run)
        found = of_this_run(folder.logs.evidence_outside(list(files.values()), run), run, siblings, notes)
        agreeing = [files[it.label] for it in found if parting_step(run.history, it.history, it.rounded) is None]
        self._nearby.accepted[home.resolved] = agreeing
        folders = (files[it.label].parent for it in found)
        return run.but(
            evidence=(*run.evidence, *found),
            earlier_origins=(*run.earlier_origins, *(file.resolved for file in agreeing)),
            log_folders=tuple(
                {os.path.relpath(it.resolved, home.resolved): None for it in folders if it.local and home.local}
            ),
            notes=notes,
        )

    def glance(self, item: Item) -> Glance | None:
        return glance_at(item.key)

    def tail(self, item: Item, before: Item, step: int) -> Run | None:
        folder: RunFolder = item.key
        change = grown(before.version, item.version)
        return folder.logs.tail(*change, step, self._nearby.accepted.get(folder.place.resolved, ())) if change else None

    def _offered(self, item: Item) -> dict[str, Place]:
        if item.run and item.run.id:  # another job, which has only its event files
            return {}
        folder: RunFolder = item.key
        offered = folder.offered()
        if folder.newest is None:
            folder.newest = [lineage.members[0].snapshot for lineage in lineages_in(folder, [])]
        for snapshot in folder.newest:
            if snapshot.checkpoint:
                offered |= snapshot.offered()
        return {path: file for path, file in offered.items() if not item.skip or file.resolved not in item.skip}

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        """Weights are never copied."""
        return sizes_of(self._offered(item), notes)

    def stamps(self, item: Item) -> Mapping[str, float | str]:
        return times_of(self._offered(item))

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: RunFolder = item.key
        return (run.place / path if run.place.is_dir() else run.place).fetch(folder)

    def assets(self, item: Item) -> Inventory:
        folder: RunFolder = item.key
        reading = _Reading.of(folder)
        runs = reading.runs(folder, item.name)
        run = item.run or runs[0]
        for logs in reading.other_jobs:
            if run.origin == logs.place.resolved:
                from ..tensorboard.runs import read_assets

                return read_assets(logs)
        event_files = [file for file, _ in reading.events.by_file]
        if run.is_aside:
            return assets.inventory(folder, event_files, run.history, None)

        # The latest run answers for the folder.
        found = assets.inventory(folder, event_files, run.history, [each.history for each in runs[1:]])
        offered = self._offered(item)
        carried = {offered[path].resolved for path in sizes_of(offered, [])}
        found.others += ledger.in_states(folder, [lineage for lineage, _ in reading.histories], carried)
        found.others += ledger.in_side_files(folder, runs, carried)
        found.others += ledger.in_event_files(reading.events, [run, *runs])
        if folder.place.is_dir():
            known = [*offered.values(), *ledger.side_files(folder), *assets.saved_tables(folder).values()]
            known += [*(snapshot.state for snapshot in folder.snapshots), *folder.event_files, *folder.logs.files]
            found.others += ledger.stray_files(folder.place, item.skip | {file.resolved for file in known})
        return found

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        root = existing(self._target)
        # A run's folder, or a part of one, is that run's to list.
        if not root.is_dir() or root.resolved in claimed or run_of(root):
            return ()
        return ledger.stray_files(root, claimed)
