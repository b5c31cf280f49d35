"""A script that is run again leaves its event files beside those of the job whose state the folder has now."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from ...contract import Scope
from ...model import History
from ...toolkit.conventions import LOSS
from ..tensorboard.folders import LogFolder, log_folders
from .events import EventFiles
from .layout import EVENT_FOLDERS, RunFolder

if TYPE_CHECKING:
    from ..tensorboard.reader import EventLog


def _is_a_training(theirs: History, ours: History) -> bool:
    """Not if it may be a resume, an evaluation afterwards, or what a callback has logged with a writer of its own."""
    steps = theirs.curve(LOSS)[0]
    own_steps = ours.curve(LOSS)[0]
    if not len(steps):
        return any(name.rpartition("/")[2] in ("loss", "epoch_loss") for name in theirs.series) and not (
            theirs.series.keys() & ours.series.keys()
        )
    if not len(own_steps):
        return False
    begins_afresh = steps[0] <= own_steps[0] or (len(steps) > 1 and steps[0] <= steps[1] - steps[0])
    return bool(begins_afresh and steps[0] <= ours.highest_step)


def other_jobs(
    folder: RunFolder, events: EventFiles, matched: Collection["EventLog"], history: History
) -> list[LogFolder]:
    """The folders of event files that hold a training, and no record of any of the folder's states."""
    unmatched = {str(file): log for file, log in events.by_file if log not in matched}
    trainings = {file for file, log in unmatched.items() if _is_a_training(log.history, history)}
    if not (trainings and folder.is_whole):
        return []
    found = []
    for name in EVENT_FOLDERS:
        if not (folder.place / name).is_dir():
            continue
        for logs in log_folders(folder.place / name, Scope()):
            files = {str(file) for _, file in logs.files}
            if files & trainings and files <= unmatched.keys():
                found.append(logs)
    return found
