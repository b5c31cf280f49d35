"""Optional abilities. An exporter or a source gains one by also deriving from its class."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..model import (
    Asset,
    Change,
    Content,
    Entity,
    Entry,
    Evaluation,
    Evidence,
    History,
    Inventory,
    Manifest,
    Mark,
    Note,
    Run,
)
from .exporter import Held
from .source import Item, Scope


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The run that the engine is about to match, and perhaps to write."""

    project: str | None
    fingerprint: str
    """Runs that could be mistaken for each other have the same one."""
    key: str
    """The same for a source run under the same key options, on any machine. A fork has its predecessor's."""
    candidates: Sequence[Held]
    """The runs that may be its copy, as last listed."""


class Locking:
    """For an `Exporter` that writers on several machines can share. Without it, only those on one take turns."""

    lock_folder: Path | None = None
    """For a store on a local or network disk: where the engine may keep lock files. That is then all it takes."""

    def lock(self, wanted: Wanted, holder: str) -> AbstractContextManager[Callable[[], None] | None]:
        """Wait until no other machine writes a run of this fingerprint, and keep them out.

        `holder` stands for this machine, whose other pushes are already shut out: a lock in its name is a dead
        process's. A function that the block yields is called before each write, to raise if the lock is lost.
        """
        return nullcontext()

    def lookup(self, wanted: Wanted) -> Iterable[Held] | None:
        """The candidates as they are now, and any run of this fingerprint that was made since `find`.

        It is called before each write, with the lock, and by a dry run and `verify`, without. With None, the engine
        lists the whole project again before each write.
        """
        return None


class NewRun(NamedTuple):
    run: Run
    """As `create` gets it, with the status and the end time that the last `update` would set."""
    manifest: Manifest
    """That of the finished write."""
    history: History


class CreatesTogether(Locking, ABC):
    """For an `Exporter` with a `lock_folder` that can make several whole runs in one transaction."""

    @abstractmethod
    def create_together(self, runs: Sequence[NewRun]) -> Sequence[str]:
        """Make all of the runs or none, and return their ids once they are durable and confirmed.

        They have no files, their projects exist, and the engine holds their locks. After any error the engine looks
        each run up, and pushes it by itself.
        """


class Downloads(ABC):
    """For an `Exporter` that can give a file back, so that `verify` compares content and not only sizes."""

    @abstractmethod
    def download(self, run_id: str, path: str, folder: Path) -> Path:
        """A local file with that content. `folder` is empty, and is removed afterwards."""


class HasAssets(ABC):
    """For a `Source` whose runs have images, tables and the like."""

    @abstractmethod
    def assets(self, item: Item) -> Inventory:
        """All that the item holds in native forms, in a run of ours too. Files are `Source.files`' matter."""


class ListsStore(HasAssets):
    """For a `Source` that lists all that it holds. Of any other, `verify --all` says that it was not checked.

    Whatever `read`, `files` and `assets(item).assets` do not give of a run is in `assets(item).others`, or was
    recorded with `Note.loss`. Name what may be ignored, such as locks and caches, and list all else, if only as
    `UNKNOWN`.
    """

    asked_for: str | None = None
    """For an API that cannot be asked for everything: the kinds that are asked for, which the verdict then names."""

    def assets(self, item: Item) -> Inventory:
        return Inventory()

    @abstractmethod
    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterable[Entry]:
        """What belongs to none of the runs that `discover` gives: a registry, a project's description, a stray file.

        `claimed` has the resolved files and folders that runs and other stores answer for. It may be slow.
        """


class HasEntities(ABC):
    """For a `ListsStore` whose experiments, models and the like can travel as what they are.

    It goes on listing them as entries, of the same kinds, for the destinations that have no place for them.
    """

    @abstractmethod
    def entity_kinds(self) -> Sequence[str]:
        """Those of which `entities` gives all, each after the kinds that it needs. It is asked for each run."""

    @abstractmethod
    def known_as(self, item: Item) -> tuple[str, str | None]:
        """The id and the project by which the entities know the item's run. It is cheap, since no run is read."""

    @abstractmethod
    def links_in(self, text: str) -> set[str]:
        """The last 32 digits of each id in a run's text that may be of a run of this store, or of a linked entity."""

    @abstractmethod
    def entities(self, kind: str, scope: Scope) -> Iterable[Entity]:
        """In the order in which to make them. There may be millions, so read them as they are asked for."""


class HoldsEntities(ABC):
    """For an `Exporter` with a place for what belongs to no run.

    A write is `put_entities`, any `upload_to_entity`s, perhaps a second `put_entities`, and `mark_entities`. The engine
    holds a lock, and reads all back. The process may die at any moment, and each entity must then be absent, or be
    found with its mark. The entities of one call are of one kind.
    """

    relinks: bool = True
    """False for an archive, in which entities go on naming runs and each other by their ids in the source."""

    @abstractmethod
    def holds(self, kind: str) -> bool:
        """It is asked for each run, and creates nothing."""

    def can_keep_id(self, project: Entity) -> bool:
        """Whether a project that is made now gets its id in the source. It is then made before the others."""
        return False

    @abstractmethod
    def find_entities(self, wanted: Sequence[Entity]) -> Sequence[Entity | None]:
        """For each, the one with its `origin` as it is now, or else one that takes its place, as by having its name.

        A project that takes another's place is shared, and is given without its mark.
        """

    @abstractmethod
    def marks(self, kind: str, projects: Collection[str], but: Collection[str]) -> Iterable[tuple[str, Mark]]:
        """The name and mark of each that has one, but for these origins. It may omit those of other projects."""

    @abstractmethod
    def put_entities(self, changes: Sequence[Change]) -> None:
        """Store the marks first. A field that this store cannot take is left out, and the engine reports that."""

    @abstractmethod
    def upload_to_entity(self, held: Entity, path: str, local: Path) -> None: ...

    @abstractmethod
    def mark_entities(self, marks: Sequence[tuple[Entity, Mark]]) -> None:
        """Replace the marks of these held ones."""


class ListsCopies(ABC):
    """For an `Exporter` that lists all that a run holds. Of any other, only `--force` removes a copy."""

    @abstractmethod
    def other_entries(self, run_id: str) -> Iterable[Entry]:
        """What removing the run would delete or orphan, and `read`, `files` and `assets` do not give.

        That is what people have added: a file beside ours, a row, a comment, a child run, a model. It is also
        whatever `read` finds and cannot read.
        """


class ShowsAssets(Downloads):
    """For an `Exporter` with native forms for some assets. The engine keeps all others as plain files of the run."""

    @abstractmethod
    def fit(self, asset: Asset, content: Content) -> tuple[Asset, Content] | None:
        """The asset as `assets` will list it once it is added, and what its `fetch` will give. None if it has no place.

        Return the content itself where it is kept exactly. Otherwise the engine stores a plain copy too.
        """

    @abstractmethod
    def add(self, run_id: str, assets: Sequence[tuple[Asset, Content]]) -> None:
        """Store what `fit` returned, between `confirm` and the last `update`, and make sure that it has arrived.

        One without a step may be there already, and is then replaced. After a kill, each is listed or has left no trace
        that adding it again would double.
        """

    @abstractmethod
    def assets(self, run_id: str) -> Iterable[Asset]:
        """What the run holds in native forms, as this tracker's `Source` lists it."""


class Removes(ABC):
    """For an `Exporter` that `remove` and `--replace` can use. The engine names only runs that trainer-sync made."""

    @abstractmethod
    def remove(self, run_id: str) -> None:
        """Delete the run, into the tracker's bin if it has one, and make sure that `find` no longer lists it.

        If a kill leaves a part of it, that part is still listed, and each metric has a prefix of its points.
        """

    def remove_listed(self, run_id: str, files: Collection[str], others: Sequence[Entry]) -> None:
        """`remove`, given the paths from `files` and the `other_entries` that the engine has looked at.

        A store that deletes a run piece by piece deletes its own records and just these, and follows no link.
        """
        self.remove(run_id)

    def projects(self) -> Iterable[str | None]:
        """Every project, as `find` takes them. `--replace` looks in these for a run that went to the wrong one."""
        return ()


class Retracts(ABC):
    """For an `Exporter` that can take points back in place. For any other, the engine writes a fresh copy."""

    @abstractmethod
    def retract(self, run_id: str, points: History) -> None:
        """Delete these points of one of our copies. They are among those that `read` gives, under the same names.

        A point is known by its metric and its time, and one that is there twice goes twice. Everything else stays:
        other metrics at those times, assets, and what people have added. A metric without a point is gone, and the
        tracker's "last value" of each other one is that of the points that remain. After a kill, each metric has lost
        all of these points or none.

        It is called after an `update` whose manifest is `writing`, and another such `update` follows. Then `append`
        may bring earlier steps and times than those that were deleted.
        """


class Renames(ABC):
    """For an `Exporter` that can rename one of our copies, so that an old one which must stay yields its name."""

    @abstractmethod
    def rename(self, run_id: str, name: str) -> None:
        """The run keeps its id and all else. It is called between the two `update`s of a write."""


class Completes(ABC):
    """For an `Exporter` that can add to a run that was logged live, as `--live complete` does."""

    @abstractmethod
    def complete(self, run_id: str, history: History) -> None:
        """Add records, and change nothing else. Return once `read` gives them.

        They have the names that `read` gives, and are stored under those that the run's own logger would use.
        """


class Follows(ABC):
    """For an `Exporter` to which `--watch` and the callback add new records without listing the project again.

    In such a write, the run that `update` gets has only the new records and, before them, each metric's last one.
    """

    @abstractmethod
    def held(self, run_id: str, project: str | None) -> Held | None:
        """The run as `find` would list it now. Its cost should not grow with the run or the project."""


class Grows(ABC):
    """For a `Source` that can read just the end of a run, which spares a follower reading all of it again."""

    @abstractmethod
    def tail(self, item: Item, before: Item, step: int) -> Run | None:
        """The item's latest run, with the records that it has gained since it was `before`, and all those at `step`.

        Only the history, status, texts and tags count. None, if anything else may have changed, has it read whole.
        """


class SourceStamp(NamedTuple):
    state: object
    """Plain data, whose `repr` is the same in any process. Only a hash of it is stored."""
    unsure_files: Mapping[str, int] = {}
    """The sizes of those among `Source.files` that may change and keep their size. Small ones are read again."""


class HasStamps(ABC):
    """For a `Source` that can tell cheaply that an item is as it was. A later push then does not read it."""

    @abstractmethod
    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        """It changes with all that `read` gives, and with the files and assets of these kinds. None if it might not.

        It is called before `read`. `toolkit.stamp_of` gives that of some files.
        """


class Glance(NamedTuple):
    """What a few bytes of a training's folder show."""

    beginning: str
    """The same for any two whose histories begin with the same record."""
    has_ended: bool
    states: object
    """It changes when a checkpoint is saved or deleted."""


class Resumes(ABC):
    """For a `Source` of trainings' folders, one of which may go on from a checkpoint in another."""

    @abstractmethod
    def glance(self, item: Item) -> Glance | None:
        """It spares reading the items that nothing can descend from. None for one that has no history."""


class Logs(ABC):
    """For a `Source` whose items may be logs of the runs that other sources have, and then join those."""

    @abstractmethod
    def evidence(self, item: Item, runs: Sequence[Run]) -> Iterable[Evidence]:
        """Every training in the item. The runs may settle steps that it lacks. It is called for each run folder."""


class Scores(NamedTuple):
    """The benchmark results in one file."""

    evaluations: Sequence[Evaluation]
    notes: Sequence[Note] = ()
    is_sure: bool = True
    """False if the file may be something else. Unless it is named, it then counts only where it joins a run."""
    as_log: str | None = None
    """The source that reads the file if it joins no run, as `NAME:TARGET`."""


class HasScores(ABC):
    """For a `Source` whose items are files of benchmark results, which join the runs that other sources have.

    For results that join none, `read` gets an item without a key, and gives a run with an id and no points.
    """

    @abstractmethod
    def scores(self, item: Item) -> Scores:
        """It is called before any run is read."""


class HasTimeout:
    """For a `Source` or an `Exporter` that talks to a server."""

    timeout: float | None = None
    """`--timeout` in seconds, set right after the constructor. None leaves the limits to the plugin."""
