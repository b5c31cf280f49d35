"""Makes the runs of one folder from its states, side files and event files."""

from dataclasses import dataclass

import numpy as np

from ...model import Note, Run, Text
from ...model.manifest import FLOAT32
from ...toolkit.lacking import as_not_chosen
from ..tensorboard.folders import LogFolder
from . import assets, clock
from .ending import ends_later
from .event_files import EventFiles, FromEvents, other_jobs
from .layout import RunFolder
from .lineages import Lineage, lineages_in
from .results import checkpoint_scores, final_scores, results_files, with_checkpoint_scores
from .sidefiles import combine_params, first_readable, run_name


@dataclass
class FolderContents:
    """A folder's states and event files, sorted into its runs."""

    folder: RunFolder
    histories: list[tuple[Lineage, FromEvents]]
    """The latest first. The others are abandoned attempts or earlier runs."""
    event_files: EventFiles
    other_jobs: list[LogFolder]
    """Jobs of which only event files are left."""
    notes: list[Note]

    @classmethod
    def read(cls, folder: RunFolder) -> "FolderContents":
        notes: list[Note] = []
        lineages = lineages_in(folder, notes)
        folder.newest = [lineage.newest.snapshot for lineage in lineages]
        event_files = EventFiles(folder.event_files)
        histories = [(lineage, event_files.matching(lineage.state.history)) for lineage in lineages]
        if not lineages[0].has_root and all(events.has_times for _, events in histories):
            # Event files know which history was written last even after a copy has reset the file times.
            histories.sort(key=lambda pair: -np.nanmax(pair[1].times))
        latest, _ = histories[0]
        matched = [log for _, events in histories for log in events.logs]
        jobs = other_jobs(folder, event_files, matched, latest.state.history)
        event_files.drop({str(file) for job in jobs for _, file in job.files})
        return cls(folder, histories, event_files, jobs, notes)

    def runs_with_state(self, name: str) -> list[Run]:
        """A run for each history, the latest first."""
        uncarried = assets.counts(self.folder, [log for _, log in self.event_files.by_file])
        abandoned = Note.remark(
            "abandoned", "an abandoned attempt or an earlier run, found among the folder's checkpoints"
        )
        runs = []
        for index, (lineage, events) in enumerate(self.histories):
            is_latest = index == 0
            notes = self.notes if is_latest else abandoned
            run = _make_run(self.folder, lineage, events, name, notes, is_latest=is_latest)
            runs.append(run.replace(uncarried=uncarried))
        return runs

    def runs_without_state(self, name: str) -> list[Run]:
        """A run for each of the other jobs."""
        return [_other_job(job, self.folder, name) for job in self.other_jobs]


def _make_run(
    folder: RunFolder, lineage: Lineage, events: FromEvents, name: str, notes: list[Note], *, is_latest: bool
) -> Run:
    """The run of one history. The files at the folder's top describe only the latest history."""
    state = lineage.state
    event_notes = events.notes if folder.logs.recover else as_not_chosen(events.notes)
    notes = [*notes, *state.notes, *event_notes]

    side_files = [member.snapshot.files for member in lineage.members]
    if is_latest:
        side_files.append(folder.files)
    arguments = first_readable("training_args.bin", side_files, notes) or events.arguments
    model = first_readable("config.json", side_files, notes) or events.model_config
    adapter = first_readable("adapter_config.json", side_files, notes)

    lacks_end = False
    scores: dict[str, float] = {}
    final_texts: list[Text] = []
    if is_latest:
        lacks_end = ends_later(folder, lineage, arguments, notes)
        scores, final_texts = _final_results(folder, lineage, notes, lacks_end=lacks_end)
    checkpoints = [(member.step, member.snapshot.files) for member in lineage.checkpoints]
    scores_by_step, checkpoint_texts = checkpoint_scores(checkpoints, state.history, notes)

    name = run_name(arguments, state.settings, name)
    if not is_latest:
        name = f"{name}@{lineage.newest.snapshot.checkpoint}"
    earlier_max_steps = {member.max_steps for member in lineage.members if 0 < member.max_steps < state.max_steps}
    run = state.as_run(name, folder.place, _wall_times(lineage, events, notes))
    run = run.replace(
        params=combine_params(state.settings, model, adapter, arguments),
        arguments=arguments,
        earlier_lengths=tuple(sorted(earlier_max_steps)),
        scores=scores,
        checkpoints=tuple(member.step for member in lineage.checkpoints),
        lacks_end=lacks_end,
        resumed_ms=_first_written_ms(lineage, events),
        written_ms=int(lineage.newest.written_ms),
        texts=state.texts + final_texts + checkpoint_texts,
        is_abandoned=not is_latest,
        notes=notes,
    )
    return with_checkpoint_scores(run, scores_by_step)


def _final_results(
    folder: RunFolder, lineage: Lineage, notes: list[Note], *, lacks_end: bool
) -> tuple[dict[str, float], list[Text]]:
    """The scores and texts in the folder's results files, unless an earlier ending left those files."""
    has_ended = lineage.has_root or lineage.state.status == "finished" or lacks_end
    if has_ended and not lineage.root_is_behind:
        return final_scores(folder.files, lineage.state.history, notes)
    if results_files(folder.files):
        notes += Note.warning(
            "results_left_out", "the results files are left out, since they were not written for this state"
        )
    return {}, []


def _wall_times(lineage: Lineage, events: FromEvents, notes: list[Note]) -> clock.Clock:
    """The times that event files logged, or else estimates from the times of the state files."""
    history = lineage.state.history
    if not len(history):
        return clock.Clock(int(lineage.newest.written_ms), history.times_ms, "estimated")
    if events.has_times:
        return clock.from_events(history, events.times, events.start_ms, notes)
    saves = [(member.records, member.written_ms) for member in lineage.checkpoints]
    return clock.estimate(history, saves, lineage.newest.written_ms, notes)


def _first_written_ms(lineage: Lineage, events: FromEvents) -> int:
    """The earliest time at which one of the history's files shows the job at work."""
    saved = [member.written_ms for member in lineage.members]
    logged = [began_ms for log in events.logs if (began_ms := log.began_ms)]
    return int(min([*saved, *logged]))


def _other_job(job: LogFolder, folder: RunFolder, name: str) -> Run:
    from ..tensorboard.runs import read_run

    run = read_run(job)
    note = Note.remark("abandoned", f"another job, of which only the event files in {job.place} are left")
    return run.replace(
        name=f"{name}@{job.place.name}",
        rounded=(FLOAT32,),
        earlier_origins=(folder.place.resolved,),  # the job may have been pushed while the folder had its state
        is_abandoned=True,
        notes=[*note, *run.notes],
    )
