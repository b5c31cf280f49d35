"""Until its first checkpoint, a Trainer's job is known only by its event files."""

from ...model import Run


def is_trainers_events(run: Run) -> bool:
    """Whether it was read from the event files of the Trainer's own callback."""
    return (run.id or "").startswith("tensorboard:") and "output_dir" in run.arguments and not run.manifest


def stands_for_its_folder(run: Run) -> bool:
    """Of a run as its source has read it, which gives it the folder's origin if there is no state."""
    return is_trainers_events(run) and bool(run.earlier_origins)
