"""The `trainer:` source."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ...contract import Grows, HasAssets, Item, Scope, Source
from ...model import Inventory, Note, Run
from ...storage import existing, place
from ...storage.versions import grown
from . import assets, clock
from .events import EventFiles, FromEvents
from .histories import Lineage, lineages_in
from .jsonfile import MAX_SIDE_FILE_BYTES
from .layout import RunFolder, run_folders
from .results import checkpoint_scores, final_scores, results_files, with_checkpoint_scores
from .sidefiles import combine_params, first_readable, run_name

_TEXT_FILES = (".json", ".jsonl", ".md", ".txt", ".log", ".csv", ".tsv", ".yaml", ".yml")
_PICTURES = (".png", ".jpg", ".svg", ".pdf")


def _assemble(folder: RunFolder, lineage: Lineage, events: FromEvents, name: str, notes: list[Note], main: bool) -> Run:
    state, newest = lineage.state, lineage.members[0]
    history = state.history
    notes = [*notes, *state.notes, *events.notes]

    folders = [member.snapshot.files for member in lineage.members] + [folder.files] * main
    arguments = first_readable("training_args.bin", folders, notes) or events.arguments
    model = first_readable("config.json", folders, notes) or events.model_config
    adapter = first_readable("adapter_config.json", folders, notes)

    scores: dict[str, float] = {}
    texts = state.texts
    if main and not lineage.root_is_behind and (lineage.has_root or state.status == "finished"):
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
        times = clock.Clock(int(newest.written_ms), history.times_ms, True)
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
        texts=texts,
        uncarried=events.uncarried + Counter(tables=len(assets.saved_tables(folder)) * main),
        is_aside=not main,
        notes=notes,
    )
    return with_checkpoint_scores(run, by_step)


def _combine(one: Item, other: Item) -> Item:
    folder: RunFolder = one.key.joined(other.key)
    version = None if None in (one.version, other.version) else (one.version, other.version)
    return replace(one, label=str(folder.place), key=folder, version=version)


class TrainerSource(HasAssets, Grows, Source):
    def __init__(self, target: str | None) -> None:
        self._target = target or "."
        self._root = place(self._target)
        self.location, self.folder = str(self._root), self._root.local

    @property
    def address(self) -> str:
        return f"trainer:{self._root.resolved}"

    def discover(self, scope: Scope) -> Iterator[Item]:
        for folder in run_folders(existing(self._target), scope):
            folder.logs = folder.logs.under(scope)
            yield Item(
                name=folder.name,
                label=str(self._root if folder.named_directly else folder.place),
                key=folder,
                origin=folder.place.resolved,
                named=False,
                version=folder.version() if scope.watching else None,
                combine=_combine,
            )

    def read(self, item: Item) -> Iterable[Run]:
        folder: RunFolder = item.key
        notes: list[Note] = []
        lineages = lineages_in(folder, notes)
        event_files = EventFiles(folder.event_files)
        found = [(lineage, event_files.about(lineage.state.history)) for lineage in lineages]
        if not lineages[0].has_root and not any(np.isnan(events.times).all() for _, events in found):
            # Event files know which history was written last even after a copy has reset the file times.
            found.sort(key=lambda pair: -np.nanmax(pair[1].times))
        aside = Note.remark("abandoned", "an abandoned attempt or an earlier run, found among the folder's checkpoints")
        for at, (lineage, events) in enumerate(found):
            run = _assemble(folder, lineage, events, item.name, aside if at else notes, at == 0)
            yield run if at else folder.logs.added_to(run, event_files.by_file)

    def tail(self, item: Item, before: Item, step: int) -> Run | None:
        folder: RunFolder = item.key
        change = grown(before.version, item.version)
        return folder.logs.tail(*change, step) if change else None

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        """Reports, logs and pictures at the top of the run folder. Weights and checkpoints are never opened."""
        folder: RunFolder = item.key
        sizes = {}
        for name, file in (folder.place.listing().files if folder.place.is_dir() else {}).items():
            if not name.endswith(_TEXT_FILES + _PICTURES):
                continue
            size = file.stat().size
            if size > MAX_SIDE_FILE_BYTES:
                notes.append(f"{name} is not copied, since it is over {MAX_SIDE_FILE_BYTES // 2**20} MiB")
            else:
                sizes[name] = size
        return sizes

    def assets(self, item: Item) -> Inventory:
        run = item.run or next(iter(self.read(item)))
        return assets.inventory(item.key, run.history, set(self.files(item, [])), is_latest=not run.is_aside)

    def download(self, item: Item, path: str, folder: Path) -> Path:
        run: RunFolder = item.key
        return (run.place / path).fetch(folder)
