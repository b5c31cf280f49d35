"""Until its first checkpoint, a Trainer's job is known only by its event files."""

from ...model import Run


def is_trainers_events(run: Run) -> bool:
    """Whether it was read from the event files of the Trainer's own callback."""
    return (run.id or "").startswith("tensorboard:") and "output_dir" in run.arguments and not run.manifest
