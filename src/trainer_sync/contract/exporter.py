"""What a destination must implement."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import PermanentError, TemporaryError
from ..model import (
    History,
    Manifest,
    Note,
    Run,
    canonical,
)


@dataclass(frozen=True, kw_only=True)
class Limits:
    """What a destination cannot hold. The engine adapts each run to these, and notes what it changed."""

    refused_characters: str | None = None
    """A regular expression. Each match in a metric, param or tag name becomes `_`."""
    max_name_length: int | None = None
    reserved_names: frozenset[str] = frozenset()
    case_sensitive: bool = True
    accent_sensitive: bool = True
    """False where `lóss`, and `loss ` with a space, are `loss`, as under a database's collation."""
    names_are_files: bool = False
    """`loss` and `loss/mean` cannot both exist, and lengths count bytes."""
    text_params: bool = False
    changes_params: bool = False
    """`update` can give a param another value. Otherwise the new value is a tag."""
    shows_empty_dicts: bool = True
    """In params."""
    reserved_params: frozenset[str] = frozenset()
    max_params: int | None = None
    """Further params are left out, the training arguments last."""
    max_param_length: int | None = None
    max_tag_length: int | None = None
    max_run_name_length: int | None = None
    max_project_tag_length: int | None = None
    respelled_live: str | None = None
    """A regular expression. The Trainer's own callback for this tracker puts `_` for each match in a metric's name."""
    infinities: bool = True
    negative_zero: bool = True
    shows_repeated_steps: bool = True
    backdates: bool = True
    one_epoch_a_step: bool = False
    summary: bool = False
    """It stores `Run.scores` itself. Otherwise the engine sends them as one more record."""
    projects: bool = True
    """False if `find` lists the same runs for every project."""
    project_tags: bool = False
    """`create` adds `Run.project_tags` to those that the project has."""
    parents: bool = False
    """It nests runs under a parent run, so the engine makes one for each group."""
    keeps_superseded: bool = False
    """A copy that a fresh one has replaced stays, since reports and links that no API lists may point to it."""
    files: bool = False
    refused_files: str | None = None
    """A regular expression. A file whose whole path matches is kept under another."""
    files_hiding_images: str | None = None
    """A regular expression. In a run that gets images, a file whose whole path matches is kept under another."""
    batch_points: int = 200_000
    """About how many points one `append` gets."""
    writers: int = 1
    """How many runs are worth writing at the same time."""


@dataclass(frozen=True, slots=True)
class Held:
    """A run that a destination holds."""

    id: str
    name: str
    manifest: Manifest | None
    """None for a run that trainer-sync did not make. Such a run is never written to."""
    source_id: str | None = None
    """The `Run.id` that the run has when this tracker is the source."""
    may_be_damaged: bool = False
    """The points may not be what the manifest says, so the engine reads them."""
    problem: str | None = None
    """Why a run that trainer-sync made cannot be read, and the way out. Only a source run of its name then fails."""
    start_ms: int | None = None
    output_dir: str | None = None
    """These two are for a run without a manifest, if the listing has them. They say which live runs to read."""


class Exporter(ABC):
    """A destination.

    A write is `create` (or `update`, for a run that exists), any number of `append`s, `confirm`, any `upload`s, and a
    last `update`. `manifest.writing` is true until that last call. The process may die at any moment, and two things
    must hold afterwards: a run that `find` lists has a manifest, and each metric has a prefix of the points sent.
    """

    limits = Limits()
    location: str
    """The destination as reports name it, without credentials."""
    folder: Path | None = None
    """The local file or folder that is written, if any. Sources do not scan it."""
    unshareable: str | None = None
    """Why workers on several machines cannot write here together."""
    view: str | None = None
    """The command that shows the runs, if they have no URL."""
    note: Note | None = None
    """What the report should say of every run here."""

    @abstractmethod
    def __init__(self, target: str | None) -> None:
        """`target` is what follows the colon in `--to NAME:TARGET`."""

    @property
    def address(self) -> str:
        """Like `location`, but the same from any working directory."""
        return self.location

    @property
    def identity(self) -> object:
        """Two destinations with the same one are one. By default it is the address."""
        return self.address

    def project(self, chosen: str | None, inherited: str | None) -> str | None:
        """The project for a run, given `--project` and the project that it has in its source."""
        return chosen or inherited

    def live_project(self, run: Run) -> str | None:
        """The project that the run's own arguments name for this tracker. It stands in for `inherited`, unless the run
        already has a copy in the project that it would get without it.
        """
        return None

    def owners_project(self, run: Run, project: str | None) -> str | None:
        """`OWNER/PROJECT`, if the run is meant for another owner than the default one. The other methods then get
        that as the project, unless the run already has a copy in `project`.
        """
        return None

    def notes_on(self, run: Run, project: str | None) -> Iterable[Note]:
        """What a push should say of this run here, such as a setting of the tracker that is not followed."""
        return ()

    def other_places(self) -> Iterable[Path | None]:
        """Where a local store says that its runs' files go, if not in `folder`. None stands for a server."""
        return ()

    def introduction(self, project: str | None) -> str | None:
        """For a service: the server, the account and the project, and whether that is new. It is shown once, before
        the first write to the project. `find` has been called, so it should need no further request.
        """
        return None

    def check(self) -> None:  # noqa: B027
        """Raise if writing cannot work. Called before the first write, and by a dry run, so it changes nothing."""

    @abstractmethod
    def find(self, project: str | None) -> Iterable[Held]:
        """The project's runs, without deleted ones. Reads no history, and creates nothing."""

    @abstractmethod
    def read(self, run_id: str) -> Run:
        """A run as it is stored: its manifest, params, scores, and records in the order of their times."""

    @abstractmethod
    def create(self, run: Run, manifest: Manifest) -> str:
        """Make a run in `run.project`, with the manifest but with no points, and return its id."""

    @abstractmethod
    def append(self, run_id: str, history: History) -> None:
        """Add records. Each has a time of its own, to be kept to the millisecond."""

    @abstractmethod
    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        """Replace the manifest, status and end time, and add the params, tags and scores to those already there.

        The run has only the params and tags that are new or have changed, and `description` and `parent` are None
        unless they have changed. All else stays, since somebody may have edited it. The last call of a write brings
        no params, and otherwise the same as the first.
        """

    def confirm(self, run_id: str, sent: History) -> None:
        """Ask the destination whether it has what this write appended. Override it if there is a cheaper proof."""
        held = self.read(run_id).history
        for name, (rows, values) in sent.series.items():
            steps, stored = held.curve(name)
            if len(steps):
                new = held.times_ms[held.series[name].rows] >= sent.times_ms[rows[0]]
                steps = steps[new]
                stored = stored[new]
            if not (np.array_equal(steps, sent.steps[rows]) and np.array_equal(canonical(stored), canonical(values))):
                raise TemporaryError(
                    f"{self.location} accepted {len(rows):,} points of {name} but returns {len(steps):,}, "
                    "or other values. Run the same command again."
                )

    def url(self, project: str | None, run_id: str) -> str | None:
        return None

    def files(self, run_id: str) -> Mapping[str, int]:
        """The size of each of the run's files, by path. Needed, like `upload`, if `limits.files` is set."""
        return {}

    def upload(self, run_id: str, path: str, local: Path) -> None:
        raise PermanentError(f"{self.location} holds no files.")

    def close(self) -> None:  # noqa: B027
        """Release connections and abandon any write under way. The instance may be used again."""
