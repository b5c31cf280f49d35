"""What the TensorBoard files in a run's folder add to its state: wall times, the arguments, and other jobs.

A script that is run again leaves its event files beside those of the job whose state the folder has now.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ...contract import Scope
from ...errors import PermanentError
from ...model import Floats, History, Note
from ...storage import Place
from ...toolkit.conventions import LOSS
from ...toolkit.readers import unreadable
from ..tensorboard.folders import LogFolder, log_folders
from .clock import logged_times
from .layout import EVENT_FOLDERS, RunFolder

if TYPE_CHECKING:
    from ..tensorboard.reader import EventLog


@dataclass
class FromEvents:
    """What the event files say about one history."""

    times: Floats
    """NaN for a record that no event file has."""
    notes: list[Note]
    start_ms: int | None = None
    arguments: dict[str, Any] = field(default_factory=dict)
    model_config: dict[str, Any] = field(default_factory=dict)
    logs: list["EventLog"] = field(default_factory=list)
    """The files that have some of the history's records."""

    @property
    def has_times(self) -> bool:
        return not np.isnan(self.times).all()


class EventFiles:
    """All of a folder's event files, each read once."""

    def __init__(self, files: list[Place]) -> None:
        self._notes: list[Note] = []
        self._logs: list[EventLog] = []
        self.by_file: list[tuple[Place, EventLog]] = []
        if not files:
            return
        from ..tensorboard.reader import read_event_file

        for file in files:
            try:
                log = read_event_file(file)
            except (PermanentError, OSError) as error:
                self._notes += unreadable(file, error)
                continue
            self._logs.append(log)
            self._notes += log.notes
            self.by_file.append((file, log))
        self._logs.sort(key=lambda log: log.began_ms or 0)

    def drop(self, files: Collection[str]) -> None:
        """Forget these files, which are another job's."""
        dropped = [log for file, log in self.by_file if str(file) in files]
        self.by_file = [(file, log) for file, log in self.by_file if str(file) not in files]
        self._logs = [log for log in self._logs if log not in dropped]

    def matching(self, history: History) -> FromEvents:
        """`runs/` can also hold other attempts and other runs, so a file counts only where its values match."""
        events = FromEvents(np.full(len(history), np.nan), self._notes[:3])
        matched = [(logged_times(history, log.history), log) for log in self._logs]
        matched = [(times, log) for times, log in matched if not np.isnan(times).all()]
        # Where attempts logged the same values, the one that has the most of this history wins.
        for times, log in sorted(matched, key=lambda pair: int((~np.isnan(pair[0])).sum())):
            events.times = np.where(np.isnan(times), events.times, times)
            if not np.isnan(times[0]):
                events.start_ms = log.start_ms
        # The file that goes furthest has the arguments of the last resume.
        by_reach = sorted(matched, key=lambda pair: int(np.flatnonzero(~np.isnan(pair[0]))[-1]))
        for _, log in by_reach:
            events.logs.append(log)
            events.arguments = log.json_text("args") or events.arguments
            events.model_config = log.json_text("model_config") or events.model_config
        return events


def _is_another_training(theirs: History, ours: History) -> bool:
    """False for what may be a resume, an evaluation afterwards, or a callback's own writer."""
    steps = theirs.curve(LOSS)[0]
    own_steps = ours.curve(LOSS)[0]
    if not len(steps):
        has_a_loss = any(name.rpartition("/")[2] in ("loss", "epoch_loss") for name in theirs.series)
        return has_a_loss and theirs.series.keys().isdisjoint(ours.series)
    if not len(own_steps):
        return False
    begins_afresh = steps[0] <= own_steps[0] or (len(steps) > 1 and steps[0] <= steps[1] - steps[0])
    return bool(begins_afresh and steps[0] <= ours.highest_step)


def other_jobs(
    folder: RunFolder, events: EventFiles, matched: Collection["EventLog"], history: History
) -> list[LogFolder]:
    """The folders of event files that hold a training, and no record of any of the folder's states."""
    unmatched = {str(file): log for file, log in events.by_file if log not in matched}
    trainings = {file for file, log in unmatched.items() if _is_another_training(log.history, history)}
    if not (trainings and folder.is_whole):
        return []
    jobs = []
    for name in EVENT_FOLDERS:
        if not (folder.place / name).is_dir():
            continue
        for job in log_folders(folder.place / name, Scope()):
            files = {str(file) for _, file in job.files}
            if files & trainings and files <= unmatched.keys():
                jobs.append(job)
    return jobs
