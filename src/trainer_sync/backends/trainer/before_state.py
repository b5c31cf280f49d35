"""A Trainer's folder that has no state, or none yet. Its log or event files give the run that the state would."""

import re
from contextlib import suppress

from ...errors import PermanentError
from ...model import Rounding, Run
from ...model.run import TIMES_TAG
from ...storage import Listing, Place
from ...toolkit.conventions import chosen_name
from .detect import SIDE_FILES, state_in
from .layout import EVENT_FOLDERS
from .sidefiles import Files, combine_params, first_readable, run_name

_SUB_FOLDERS = (*EVENT_FOLDERS, "log", "wandb", "completions")
_SETUP_MS = 60_000
"""A script may save its settings this long before training begins."""


def has_state(listing: Listing) -> bool:
    """Whether the folder or one of its checkpoints has a state. True if that cannot be told."""
    checkpoints = (folder for name, folder in listing.folders.items() if name.startswith("checkpoint-"))
    with suppress(OSError):
        return any(map(state_in, (listing, *(folder.listing() for folder in checkpoints))))
    return True


def may_be_one_job(listing: Listing) -> bool:
    """A folder with other sub-folders is rather where jobs are started."""
    return all(name in _SUB_FOLDERS or name.startswith(("checkpoint-", ".")) for name in listing.folders)


def side_files(listing: Listing) -> dict[str, Place]:
    return {name: listing.files[name] for name in SIDE_FILES if name in listing.files}


def _written_since(files: Files, since_ms: int) -> Files:
    recent = {}
    for name, file in files.items():
        with suppress(OSError, PermanentError):
            if (written := file.stat().mtime) is None or written * 1000 >= since_ms:
                recent[name] = file
    return recent


def with_side_files(run: Run, files: Files) -> Run:
    """The run, with the params and the name in these side files.

    The Trainer writes them at the end, so those from before a job that is still running are an earlier job's.
    """
    if run.status != "finished":
        files = _written_since(files, (run.start_ms or 0) - _SETUP_MS)
    notes = list(run.notes)
    arguments, model, adapter = (first_readable(name, [files], notes) for name in SIDE_FILES)
    max_steps = arguments.get("max_steps")
    if isinstance(max_steps, int) and max_steps > 0 and run.lengths and max_steps not in run.lengths:
        return run
    # What the run's own record says is of this job for certain.
    arguments |= run.arguments
    return run.replace(
        name=run_name(arguments, {}, run.name),
        params=combine_params({}, model, adapter, arguments) | run.params,
        arguments=arguments,
        notes=notes,
    )


def _job_above(events: Place) -> tuple[Place, int] | None:
    """The folder in whose `runs/` these are the only event files, and how many levels up that is."""
    if events.name in EVENT_FOLDERS:
        return events.parent, 1
    if events.parent.name in EVENT_FOLDERS and len(events.parent.listing().folders) == 1:
        return events.parent.parent, 2
    return None


def files_of_the_job(events: Place) -> list[Place]:
    """The side files that `as_its_folders_run` may read."""
    job, _ = _job_above(events) or (events, 0)
    listing = job.listing()
    return [] if has_state(listing) else list(side_files(listing).values())


def as_its_folders_run(run: Run, events: Place) -> Run:
    """A run that was read from the event files in `events`, as the Trainer's folder above them would give it."""
    output_dir = run.arguments.get("output_dir")
    if run.manifest or not isinstance(output_dir, str):
        return run
    if len(run.history):  # or else the state's exact values would be another job's
        run = run.replace(rounded=(Rounding(int(run.history.steps.min()), run.history.highest_step, "float32"),))
    if events.parent.name in EVENT_FOLDERS:  # the job's checkpoints may have been deleted since it was pushed
        run = run.replace(earlier_origins=(events.parent.parent.resolved,))
    try:
        job, levels = _job_above(events) or (events, 0)
        listing = job.listing()
    except OSError:
        return run
    is_its_own = re.split(r"[/\\]", output_dir.rstrip("/\\"))[-1] == job.name or "training_args.bin" in listing.files
    if not is_its_own or has_state(listing):
        return run
    if levels and not chosen_name(run.arguments):
        run = run.replace(name="/".join(run.name.split("/")[:-levels]) or job.name)
    run = run.replace(stands_for_folder=True, earlier_origins=(job.resolved,), tags=run.tags | {TIMES_TAG: "logged"})
    return with_side_files(run, side_files(listing))
