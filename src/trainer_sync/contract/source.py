"""What a source must implement, and how a bare path selects one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import PermanentError
from ..model import (
    Note,
    Run,
)
from ..storage import Listing, Place


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """Something to read later, perhaps in another process: one run, or a folder that may hold several."""

    name: str
    label: str
    """The item as reports name it, without credentials."""
    key: Any = None
    """Whatever `Source.read` needs. It is pickled."""
    id: str | None = None
    """What `--run` selects."""
    lasting_id: str | None = None
    """One that no other run of any store has. By it a run is known after a move, or a rename of its project."""
    listed_id: str | None = None
    """For a run that trainer-sync wrote: its manifest's `listed_id`, which stands for the original's lasting id."""
    origin: str | None = None
    """The `Run.origin` of its runs. If that is a path, its last parts tell equal names apart."""
    project: str | None = None
    """The `Run.project` of its runs, if the listing tells. Its copy's stamp is looked for there."""
    named: bool = True
    """False if reading may find a better name than `name`."""
    depth: int = 0
    """How many ancestors it has. Parents are pushed first."""
    rank: int = 0
    """Where a tree has one job in several items of a source, the one with the lowest rank is its run."""
    version: Any = None
    """A value that changes when the item does. `--watch` reads an item without one at every poll."""
    combine: "Callable[[Item, Item], Item] | None" = None
    """For items that may be parts of one folder: makes one of two with the same origin. It is pickled."""
    paths: tuple[str, ...] = ()
    """The resolved files and folders that its runs answer for. In a tree, all else is a stray file."""
    skip: frozenset[str] = frozenset()
    """Set by the engine: the resolved paths below `paths` that are other runs' or a destination's."""
    log_folders: tuple[str, ...] = ()
    """Set by the engine: the `Run.log_folders` that a copy of its run remembers."""
    run: Run | None = None
    """Set by the engine for `HasAssets.assets`: which of the item's runs it asks about."""


@dataclass(kw_only=True)
class Scope:
    """What a listing covers, and what it has to say."""

    projects: tuple[str, ...] = ()
    """Empty for all."""
    skip: frozenset[Path] = frozenset()
    """The destinations' folders, resolved."""
    watching: bool = False
    """Whether `Item.version` is wanted."""
    stamping: bool = False
    """Whether `HasStamps.stamp` will be asked."""
    assets: bool = False
    """Whether assets are carried, so that `Item.version` must change with them too."""
    recover: bool = True
    logging_steps: int | None = None
    step_key: str | None = None
    steps_per_epoch: int | None = None
    missing_step: str = "auto"
    patterns: tuple[str, ...] = ()
    """These six are the options of those names. A source that needs them to read puts them in `Item.key`."""
    notes: list[Note] = field(default_factory=list)


class Source(ABC):
    """Somewhere to read runs from. It never changes what it reads."""

    location: str
    """The source as reports name it, without credentials."""
    folder: Path | None = None
    """The local file or folder that is read, if any."""
    has_projects: bool = True
    """False if `Scope.projects` means nothing to it. `--from-project` is then refused."""
    is_tracker: bool = True
    """False for a training's folder or log, whose own files a plain push leaves where they are."""
    is_archive: bool = False
    """Only pushes write to it. A file that fails its stored hash is then damaged, and not somebody's edit."""

    @abstractmethod
    def __init__(self, target: str | None) -> None:
        """`target` is what follows the colon in `NAME:TARGET`."""

    @property
    def address(self) -> str:
        """Like `location`, but the same from any working directory."""
        return self.location

    @abstractmethod
    def discover(self, scope: Scope) -> Iterable[Item]:
        """List what there is, without reading histories."""

    @abstractmethod
    def read(self, item: Item) -> Iterable[Run]:
        """The item's runs. For a run that trainer-sync wrote, return what is stored, with its manifest."""

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        """The size of each file that `--files` copies, by its path with `/`; -1 for a link that leads nowhere.

        Add a note for any that is held back.
        """
        return {}

    def stamps(self, item: Item) -> Mapping[str, float | str]:
        """For each file, its time of modification in seconds, or else a digest that the listing gives.

        A push reads a file again only if its size or stamp has changed. Without stamps, it reads all small ones.
        """
        return {}

    def download(self, item: Item, path: str, folder: Path) -> Path:
        """A local file with that content. `folder` is empty, and is removed afterwards."""
        raise PermanentError(f"{self.location} holds no files.")

    def close(self) -> None:  # noqa: B027
        """Release connections. The instance may be used again."""


class Detector:
    """Lets a bare path select a source. Register it under `trainer_sync.detectors`, with the source's name.

    Every detector is imported for every bare path, so keep its module light.
    """

    priority: int = 50
    """Where a job has left records of several kinds in a tree, the one with the lowest number is its run."""
    searches_trees: bool = True
    """The source is opened once, on the path as given. Otherwise it is opened on each place that is found."""
    last_resort: bool = False
    """The source is tried on a tree in which nothing is found."""
    reads_any_file: bool = False
    """The source is tried on a file that the user has named and that no detector knows."""
    schemes: tuple[str, ...] = ()
    """Those of the URLs that select the source without its name, such as `sqlite`."""

    def reads(self, file: Place) -> bool:
        """Whether a file that the user has named is of this kind."""
        return False

    def is_store(self, folder: Place, listing: Listing) -> bool:
        """Whether the folder is a store of this kind. What lies below it is its runs' files, and is not searched."""
        return False

    def holds_attachments(self, folder: Place, listing: Listing) -> bool:
        """Whether a store that lies elsewhere keeps a run's files here. A state or a log among them is no run."""
        return False

    def found_in(self, listing: Listing) -> Iterable[Place]:
        """The files of this kind in one folder of a tree. A preferred item keeps those that its `paths` name."""
        return ()
