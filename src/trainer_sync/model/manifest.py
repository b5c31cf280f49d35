"""What trainer-sync stores with each run that it makes. docs/reference/formats.md describes the stored form."""

import hashlib
import json
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from .formatting import quoted
from .history import Floats
from .metric import Metric
from .values import LAST_DIGITS

Status = Literal["finished", "incomplete", "running", "failed"]
VERSION = 3
_SORTED = json.JSONEncoder(sort_keys=True)


def digest(value: object) -> str:
    """A short, stable hash of JSON-like data."""
    return hashlib.sha256(_SORTED.encode(value).encode()).hexdigest()[:24]


class KeyOptions(BaseModel):
    """The options that decide which curves a run has, and their names."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    keys: Literal["namespaced", "trainer"] = "namespaced"
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    rename: tuple[tuple[str, str], ...] = ()
    step_key: str | None = None

    def as_flags(self) -> str:
        """The options as they are typed."""
        words = ["--keys", self.keys]
        for glob in self.include:
            words += ["--include", glob]
        for glob in self.exclude:
            words += ["--exclude", glob]
        for old, new in self.rename:
            words += ["--rename", f"{old}={new}"]
        if self.step_key:
            words += ["--step-key", self.step_key]
        return " ".join(map(quoted, words))


class Rounding(NamedTuple):
    """Says that the values at some steps are not exact, as those of a console log or an event file."""

    first_step: int
    last_step: int
    format: str
    """`float32`, `last_digit`, or how they were printed, such as `.4g` or `.8f`."""
    metric: str | None = None
    """None for every metric."""

    @property
    def is_last_digit(self) -> bool:
        """A tracker's JSON parser may have changed it. That loses nothing, and is nothing to correct."""
        return self.format == "last_digit"

    def error(self, sizes: Floats) -> Floats:
        """How far values of these sizes may lie from the true ones."""
        if self.format == "float32":
            return np.asarray(sizes * 2.0**-24 + 2.0**-150)
        if self.is_last_digit:
            return np.asarray(sizes * LAST_DIGITS + 2.0**-1073)
        digits = int(self.format[1:-1])
        # The power of ten after which the format counts its digits.
        if self.format.endswith("g"):
            exponent = np.floor(np.log10(sizes)) + 1
        elif self.format.endswith("e"):
            exponent = np.floor(np.log10(sizes))
        else:
            exponent = np.zeros_like(sizes)
        return np.asarray(0.5 * 10.0 ** (exponent - digits))


FLOAT32 = Rounding(-(2**63), 2**63 - 1, "float32")
"""As event files and most trackers' own loggers store every value."""
LAST_DIGIT = Rounding(-(2**63), 2**63 - 1, "last_digit")
"""As a server may return every value."""


class Stretch(NamedTuple):
    """The times that an unfinished write has given to some rows of its source."""

    knots: tuple[tuple[int, int], ...]
    """(row, time) pairs. The rows between them lie on a line, unless the source's own times have this checksum."""
    checksum: int


class Stamp(BaseModel):
    """The source as it was when a push last read it, and what a push that does not read it must know."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    source: str
    """A hash of the source's stamp, the options and our version."""
    points: int
    active_ms: int
    parent: str | None = None
    not_carried: dict[str, int] = {}
    may_be_fragment: bool = False


class Manifest(BaseModel):
    """A run's identity and what the destination holds of it. To a plugin it is opaque: store `dumps()` whole."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    version: int = VERSION
    fingerprint: str
    origin: str
    copy_id: str | None = None
    """Random. It tells that a source run is this very copy, however the two locations are spelled."""
    follows: str | None = None
    """Its source, where `origin` does not tell: the `copy_id` of a copy, or a hash of a tracker's address."""
    options: KeyOptions = KeyOptions.model_construct()
    writing: bool = False
    """A write is under way, so the digests below state its goal and prove nothing."""
    status: Status = "finished"
    trainer: bool = False
    epoch_key: str | None = None
    arguments: str | None = None
    arguments_without_paths: str | None = None
    fixed_arguments: tuple[str, str] | None = None
    """Hashes of the names, and of the values, of the arguments that no resume changes."""
    output_dir: str | None = None
    first_timings: str | None = None
    """A hash of the first evaluation's timings. A resume inherits them, and no other job has them."""
    resumed_from: tuple[str, ...] = ()
    """The folder whose checkpoint the arguments name, in each spelling that its `origin` or `output_dir` may have."""
    former_origins: tuple[str, ...] = ()
    """The folders that the job was resumed out of."""
    log_folders: tuple[str, ...] = ()
    replaced_results: tuple[tuple[str, str], ...] = ()
    """These two are as in `Run`."""
    lengths: tuple[int, ...] | None = None
    """Each `max_steps` that the training has had, the present one last. None if the first release wrote the run."""
    params: str | None = None
    records: int = 0
    history: str | None = None
    ending: str | None = None
    texts: str | None = None
    saved_step: int | None = None
    written_ms: int | None = None
    """These two are those of `Run`."""
    is_retracting: bool = False
    """A write is taking points back, so some of the times below may be those of records that are gone."""
    abandoned_from: int | None = None
    """The first step of a dead attempt that is still to be taken back."""
    has_abandoned: bool = False
    """Whether the run has a table of abandoned points."""
    superseded: Literal["pending", "kept"] | None = None
    """A fresh copy takes its place. Once that is whole, this one is removed or kept."""
    retimed: bool = False
    """The source has had other timings or speeds at steps that were here already, and those here have stayed."""
    has_uncut: bool = False
    """Whether the run has a file with the params and labels that had to be cut."""
    written_labels: str | None = None
    written_params: str | None = None
    """These two are what a push last wrote, as `Written` stores it."""
    tags: str = ""
    """Before version 3, shorter hashes of the labels."""
    given_tags: tuple[str, ...] = ()
    """The names of the tags that came from `--tag`, and not from the source."""
    last_time_ms: int | None = None
    ending_times_ms: tuple[tuple[int, int], ...] = ()
    score_times_ms: tuple[int, ...] = ()
    """No tracker can label a record, but each has a time of its own. These two say which are endings and scores."""
    pending: tuple[Stretch, ...] = ()
    rounded: tuple[Rounding, ...] = ()
    assets: dict[str, int] = {}
    """How many of each kind the run's index lists."""
    replaces: tuple[str | None, str] | None = None
    """The project and id of the copy that `--replace` removes once this one is whole."""
    generation: int = 0
    """How many copies it has replaced in turn. An id may be used again, so this says which of two is the fresh one."""
    names: dict[str, str] = {}
    """Stored name to original name, for each metric whose name had to change."""
    kept_params: tuple[str, ...] = ()
    """Params whose new value in the source has not replaced the one here."""
    has_source_name: bool = False
    """It was named as its run is in the source tracker, and so follows a rename there."""
    listed_id: str | None = None
    """A hash of the run's lasting id in its source, if the copy went to the project of that source's name."""
    listed_in: str | None = None
    """A hash of the address of the tree in which its folder was found, by which a deleted folder is noticed."""
    other_trees: tuple[str, ...] = ()
    """The same for the last few other trees that have had it. A moved tree looks just like a backup."""
    links: tuple[tuple[str, ...], ...] = ()
    """For each run or model that it names, the ids that that has had: first in the source, and last here."""
    awaited_ids: tuple[str, ...] = ()
    """The params with these ids are not written yet, since the destination could not change them afterwards."""
    stamp: Stamp | None = None
    """Any write that does not bring one takes it away."""

    @property
    def key(self) -> str:
        """The same for a source run under the same key options, on any machine."""
        return digest([self.fingerprint, self.origin, self.options.model_dump(exclude_defaults=True)])

    @property
    def is_newer(self) -> bool:
        return self.version > VERSION

    @property
    def digests(self) -> dict[str, str]:
        """The hashes of what the copy holds, under the names that a report gives them."""
        hashes = {"points": self.history, "ending": self.ending, "params": self.params, "texts": self.texts}
        return {kind: hashed for kind, hashed in hashes.items() if hashed}

    def contents(self) -> dict[str, Any]:
        """The fields that describe a source run, whichever destination holds it."""
        arguments = ("arguments", "arguments_without_paths", "fixed_arguments", "output_dir")
        descent = ("first_timings", "resumed_from")
        identity = ("fingerprint", "origin", "params", "records", "history")
        return {name: getattr(self, name) for name in (*arguments, *descent, *identity)}

    def replace(self, **changes: Any) -> "Manifest":
        return self.model_copy(update=changes)

    @property
    def trainer_keys(self) -> bool:
        return self.trainer and self.options.keys == "trainer"

    def original_name(self, stored: str) -> str:
        if stored in self.names:
            return self.names[stored]
        return str(Metric.from_trainer_key(stored)) if self.trainer_keys else stored

    def dumps(self) -> str:
        return json.dumps(self.model_dump(mode="json"), separators=(",", ":"))

    @classmethod
    def loads(cls, text: str | None) -> "Manifest | None":
        """The manifest in `text`, or None if there is none: such a run is somebody else's."""
        try:
            return cls.model_validate_json(text) if text else None
        except ValidationError:
            return None
