"""`--join`: what a run's name, its output folder and the checkpoint that it names say of its job. No I/O."""

import posixpath
from dataclasses import dataclass, replace

from ...model import Run


def _is_same_folder(one: str, other: str) -> bool:
    """Paths are as they were typed, so one may be absolute and the other not."""
    relative, absolute = sorted((one, other), key=posixpath.isabs)
    return one == other or (posixpath.isabs(absolute) and absolute.endswith(f"/{relative}"))


def _is_saved_in(checkpoint: str, folder: str) -> bool:
    parent = posixpath.dirname(checkpoint)
    return any(_is_same_folder(path, folder) for path in (checkpoint, parent, parent.removesuffix("/checkpoints")))


@dataclass(frozen=True, slots=True)
class JobNames:
    """Of a run, or of the last of several joined."""

    run_name: str | None
    """Even if it equals the folder. transformers 4 fills it in so, but users choose that too."""
    folder: str | None
    checkpoint: str | None
    earlier_folders: tuple[str, ...] = ()

    def followed_by(self, later: "JobNames") -> "JobNames":
        folders = (*self.earlier_folders, self.folder, *later.earlier_folders)
        return replace(later, earlier_folders=tuple(filter(None, folders)))

    def obstacle(self, later: "JobNames", *, repeats_resume: bool) -> str | None:
        """Why the later run may be another job's, such as one whose own first attempt is logged elsewhere.

        With `repeats_resume` it goes on from the same step as this one did, whose checkpoint an earlier folder has.
        """
        if not self.folder:
            return None
        if later.checkpoint:
            folders = (self.folder, *self.earlier_folders) if repeats_resume else (self.folder,)
            if any(_is_saved_in(later.checkpoint, folder) for folder in folders):
                return None
            return "its resume_from_checkpoint is not in the earlier one's output_dir"
        if later.run_name != self.run_name and not _is_same_folder(later.folder or "", self.folder):
            return "it has another run_name and another output_dir, and no resume_from_checkpoint that links them"
        return None


def _path(value: object) -> str | None:
    return posixpath.normpath(value.replace("\\", "/")) if isinstance(value, str) and value else None


def names_of(run: Run) -> JobNames:
    params = {name: value for name, value in run.params.items() if value != "None"}  # MLflow keeps only text
    checkpoint = _path(params.get("resume_from_checkpoint"))
    if checkpoint and "/" not in checkpoint:  # such as True or "latest"
        checkpoint = None
    return JobNames(params.get("run_name") or None, _path(params.get("output_dir")), checkpoint)
