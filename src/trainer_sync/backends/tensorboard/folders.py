"""Which event files make up a run."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from ...contract import Scope
from ...storage import Listing, Place, refuse_archive
from ...toolkit.readers import dead_links
from .detect import PROJECTOR, PUSHED_MARKER, is_event_file

_LIGHTNING_PARAMS = "hparams.yaml"
_HPARAMS_SESSION = re.compile(r"[0-9]{10}\.[0-9]+")
_KERAS_SPLITS = {"train": "train/", "validation": "eval/"}


@dataclass
class LogFolder:
    """The files of one run, listed but not yet read."""

    place: Place
    name: str
    files: list[tuple[str, Place]] = field(default_factory=list)
    """Each event file, with the prefix that its tags get."""
    marker: Place | None = None
    """`trainer-sync.json`, if the run is a copy of ours."""
    hparams_files: list[Place] = field(default_factory=list)
    """Event files in sub-folders named by a time, where `add_hparams` puts a run's params."""
    settings: Place | None = None
    """Lightning's `hparams.yaml`."""
    has_embeddings: bool = False
    is_one_file: bool = False
    """The user named an event file, and not its folder."""
    other_attempts: list[Place] = field(default_factory=list)
    """With `--join`: the folder's event files that are read as other fragments of the job."""
    has_files: bool = True
    """False for all of those fragments but the last."""

    @property
    def has_splits(self) -> bool:
        """Whether the run has a sub-folder for each split, as Keras makes them."""
        return any(prefix for prefix, _ in self.files)

    @property
    def logs(self) -> list[Place]:
        """The files that the job is read from, apart from its settings."""
        return [
            *(file for _, file in self.files),
            *self.other_attempts,
            *self.hparams_files,
            *filter(None, [self.marker]),
        ]

    @property
    def id(self) -> str | None:
        """The first file's name and its first event's time, which outlast a move of the folder.

        The name alone would not do: tensorboardX gives the same one to every file opened in a second.
        """
        return _id_of(min((file for _, file in self.files), key=lambda file: file.name)) if self.files else None

    @property
    def former_ids(self) -> tuple[str, ...]:
        """Another file may have been the first, or the first still empty. The first release also counted `._NAME`."""
        folders = {str(file.parent): file.parent for _, file in self.files}
        files = [file for folder in folders.values() for file in _event_files(folder.entries())]
        return (*map(_id_of, files), *(f"tensorboard:{file.name}:" for file in files)) if len(files) > 1 else ()


def _id_of(file: Place) -> str:
    with file.open() as stream:
        return f"tensorboard:{file.name}:{stream.read(21)[13:].hex()}"


def _event_files(listing: Listing) -> list[Place]:
    return [file for name, file in listing.files.items() if is_event_file(name)]


def _keras_splits(listing: Listing) -> dict[str, list[Place]]:
    if "train" not in listing.folders:
        return {}
    listings = {name: listing.folders[name].listing() for name in _KERAS_SPLITS if name in listing.folders}
    splits = {name: _event_files(split) for name, split in listings.items() if PUSHED_MARKER not in split.files}
    # Keras makes `validation` only when it first validates. Until then, TensorFlow's file names give it away.
    by_tensorflow = all(file.name.endswith(".v2") for file in splits.get("train", ()))
    return splits if splits.get("train") and (splits.get("validation") or by_tensorflow) else {}


def log_folders(root: Place, scope: Scope) -> Iterator[LogFolder]:
    if root.is_file():
        refuse_archive(root)
        marker, settings = (root.parent / name for name in (PUSHED_MARKER, _LIGHTNING_PARAMS))
        run = LogFolder(root.parent, root.parent.name, [("", root)], marker if marker.is_file() else None)
        run.settings = settings if settings.is_file() else None
        run.is_one_file = True
        yield run
        return
    taken: set[str] = set()  # the event files in sub-folders that are parts of the run above them
    for parts, folder, listing in root.walk(scope.skip, scope.notes):
        scope.notes += dead_links(listing, is_event_file)
        files = [("", file) for file in _event_files(listing) if str(file) not in taken]
        run = LogFolder(folder, "/".join(parts) or folder.name, files, listing.files.get(PUSHED_MARKER))
        run.settings = listing.files.get(_LIGHTNING_PARAMS)
        run.has_embeddings = PROJECTOR in listing.files
        if run.marker:
            listing.folders.pop("files", None)
        else:
            _add_parts(run, listing)
            taken.update(str(file) for file in run.logs)
        if run.files or run.marker:
            yield run


def _add_parts(run: LogFolder, listing: Listing) -> None:
    """Add the event files in sub-folders that are parts of the run: Keras's splits, and `add_hparams`'s."""
    for name, split in _keras_splits(listing).items():
        run.files += [(_KERAS_SPLITS[name], file) for file in split]
    if not run.files:
        return
    for name, folder in listing.folders.items():
        if _HPARAMS_SESSION.fullmatch(name) and PUSHED_MARKER not in (session := folder.listing()).files:
            run.hparams_files += _event_files(session)
