"""A run, whichever source it came from."""

import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema
from pydantic_core.core_schema import is_instance_schema

from ..errors import UsageError, suggestion
from .attempt import Attempt
from .evidence import Evidence
from .formatting import counted, listed
from .history import Floats, History, Ints
from .manifest import Manifest, Rounding, Status
from .metric import Metric, resolve
from .note import Note

GROUP_TAG = "trainer-sync.group"
"""Marks a parent run that only stands for a group."""
PROJECT_TAG = "trainer-sync.project"
"""The project's name in the source, where the destination has another."""
OWN_TAGS = "trainer-sync."
STATUS_TAG = "trainer-sync.status"
TIMES_TAG = "trainer-sync.times"
SOURCE_ID_TAG = "trainer-sync.source_id"
"""The `Run.id` that the run has had in each tracker that it has come from, the latest last, with spaces between."""
FORKED_FROM_TAG = "trainer-sync.forked_from"
FORKED_AT_TAG = "trainer-sync.forked_at_step"
FORK_TAGS = (FORKED_FROM_TAG, FORKED_AT_TAG)
SUPERSEDED_TAG = "trainer-sync.superseded"
"""On an old copy: the id of the fresh one."""
EARLIER_PARAM_TAG = "trainer-sync.earlier."
"""Before a param's name, `tags.NAME` or `description`: the values that it has had."""
NEW_PARAM_TAG = "trainer-sync.param."
"""Before a param's name: its present value, in a tracker that cannot change a param."""

LABELS: tuple[str, ...] = (
    "name",
    "project",
    "trainer",
    "status",
    "start_ms",
    "end_ms",
    "times_estimated",
    "description",
    "group",
    "depth",
    "has_children",
    "params",
    "tags",
    "earlier_lengths",
)

_T = TypeVar("_T")
InstanceOf = Annotated[_T, GetPydanticSchema(lambda kind, _: is_instance_schema(kind))]
"""Pydantic's own first tries to make a schema of the class's fields, which slows every start."""


class Text(NamedTuple):
    """A logged value that makes no curve: a list, or a string that is not a number."""

    step: int
    name: str
    value: Any


def texts_file(texts: Iterable[Text]) -> bytes:
    return "".join(json.dumps(text._asdict()) + "\n" for text in texts).encode()


class Run(BaseModel):
    """One training: its history, params, tags, final scores and status."""

    model_config = ConfigDict(defer_build=True)

    # What programs see (docs/reference/api.md). The fields of the later groups serve the engine and plugins.
    name: str
    project: str | None = None
    id: str | None = None
    """`tracker:id`, if the source gives its runs ids. Without one, a run is known by its first record."""
    status: Status = "finished"
    """`finished`, `incomplete`, `running` or `failed`."""
    start_ms: int | None = None
    """In milliseconds since 1970, like every time."""
    end_ms: int | None = None
    times_estimated: bool = False
    """The source has no wall times of its own."""
    description: str | None = None
    group: str | None = None
    """The name of its W&B group or sweep, or of its MLflow parent."""
    params: dict[str, Any] = {}
    tags: dict[str, str] = {}
    scores: dict[str, float] = {}
    """The final scores: numbers without a curve."""
    history: InstanceOf[History] = Field(default_factory=History)
    texts: list[Text] = []
    """`(step, name, value)` for each logged list or text."""
    notes: list[InstanceOf[Note]] = []
    """Whatever was renamed, estimated or left behind in reading, for the report."""

    # Where the run stands in its tracker.
    entity: str | None = None
    """The W&B team or user that a run is meant for, while it is not uploaded yet."""
    project_tags: dict[str, str] = {}
    """The tags of its project, such as an MLflow experiment's description. For `--all`, list them as an asset."""
    parent: str | None = None
    """The parent's `Run.id`, or its manifest's fingerprint. Where runs nest, an exporter gets its id there."""
    depth: int = 0
    """How many ancestors it has."""
    has_children: bool = False

    # How the run is recognised.
    origin: str | None = None
    """Where the run lives, such as its resolved folder; by default its id. Only a hash of it is stored."""
    former_ids: tuple[str, ...] = ()
    """The ids that an earlier push from the same origin may have known it by."""
    earlier_origins: tuple[str, ...] = ()
    """The origins of its logs. One of them may have been pushed alone, before there was a state."""
    trainer: bool = False
    """A Hugging Face Trainer wrote the run, so its names begin with a split."""
    arguments: dict[str, Any] = {}
    """The params that are training arguments. They help to recognise a run that has moved."""
    manifest: Manifest | None = None
    """Set if trainer-sync wrote the run."""
    seal: str | None = None
    """Set by `read`: a hash by which a push tells whether a program has changed the run since."""

    # What else is known of its points, and what it has besides them.
    unordered: bool = False
    """Several writers add to the history, so new points may come before those that were read earlier."""
    rounded: tuple[Rounding, ...] = ()
    """Where the history's values are less exact than those that were logged."""
    other_axes: dict[str, InstanceOf[History]] = {}
    """The same points at the steps of a tracker's own counter, by the name that `--step-key` selects it with."""
    uncarried: dict[str, int] = {}
    """How many assets and other non-scalar things it has, by kind. A push that leaves them out reports these."""
    replaced_results: tuple[tuple[str, str], ...] = ()
    """The keys of benchmark results that were evaluated again, each with that of the later ones."""

    # Checkpoints, attempts and resumes.
    saved_step: int | None = None
    """The last step that a checkpoint vouches for. Later points are provisional. None if no checkpoint is known."""
    checkpoints: tuple[int, ...] = ()
    """The steps of the checkpoints that its folder still has."""
    earlier_lengths: tuple[int, ...] = ()
    """The `max_steps` of a Trainer's run before it was resumed with more."""
    resumed_ms: int | None = None
    """When the job's attempts in this folder began, or else the earliest sign of them."""
    written_ms: int | None = None
    """When the job was last heard of, by a file's time or the clock. It tells the later of two attempts."""
    abandoned: tuple[InstanceOf[Attempt], ...] = ()
    """What earlier attempts logged after the checkpoint that the job was resumed from, the oldest first."""
    is_abandoned: bool = False
    """It is an abandoned attempt, found beside the run that its folder now belongs to."""

    # Recovery from logs and event files.
    evidence: tuple[InstanceOf[Evidence], ...] = ()
    """Logs and event files that may have further points of the run."""
    lacks_end: bool = False
    """The job has ended, but the history stops sooner. After recovery from its logs, the run counts as finished."""
    stands_for_folder: bool = False
    """It was read from the only event files of a job that has no state yet."""
    log_folders: tuple[str, ...] = ()
    """Where logs of it were found outside its folder, as paths from there."""

    def __repr__(self) -> str:
        sizes = [counted(len(self.history.series), "metric"), counted(self.history.points, "point")]
        return f"<Run {self.name!r}: {self.status} at step {self.history.highest_step}, {', '.join(sizes)}>"

    __str__ = __repr__

    def curve(self, name: str) -> tuple[Ints, Floats]:
        """A metric's steps and values, by any name that `show` takes: `eval/loss`, `eval_loss`, `accuracy`.

        An unknown name raises `UsageError`, with the nearest ones.
        """
        names = self.history.names
        if metric := resolve(name, names):
            return self.history.curve(metric)
        if score := resolve(name, self.scores):
            raise UsageError(f"{score} of {self.name} is a final score, without a curve. It is in `scores`.")
        hint = suggestion(name, names) or f" It has {listed(names, 20) or 'none'}."
        raise UsageError(f"{self.name} has no metric {name}.{hint}")

    @property
    def has_logged_times(self) -> bool:
        """Whether no record's time is an estimate. Where some are, nothing says which."""
        return not self.times_estimated and self.tags.get(TIMES_TAG, "logged") == "logged"

    @property
    def labels(self) -> dict[str, Any]:
        """The fields that describe it, without its points and without any by which a copy of it is recognised."""
        return {name: getattr(self, name) for name in LABELS} | {"earlier_lengths": self.lengths[:-1]}

    @property
    def ends_here(self) -> bool:
        """Whether the job ended at the history's last step, so that a longer record is of something else."""
        return self.status == "finished" and not self.lacks_end

    @property
    def metrics(self) -> list[Metric]:
        """The split and name of each curve."""
        return [Metric.parse(name) if self.trainer else Metric(None, name) for name in self.history.names]

    @property
    def lengths(self) -> tuple[int, ...]:
        """Each `max_steps` that the training has had, the present one last. The argument is -1 if epochs were given."""
        if self.manifest and self.manifest.lengths is not None:
            return self.manifest.lengths
        goal = re.fullmatch(r"\d+/(\d{1,19})", self.tags.get("trainer.progress", ""))
        return (*self.earlier_lengths, int(goal[1])) if goal else ()

    @property
    def flat_params(self) -> dict[str, Any]:
        """The params with nested names joined by dots, for a table.

        A Trainer's dicts stay whole, as in its live MLflow runs, except those that live runs lack: the adapter's
        settings, and the choices of a hyper-parameter search.
        """
        flat = dict(self.params)
        pending = [name for name in flat if not self.trainer or name in ("peft_config", "trial_params")]
        while pending:
            name = pending.pop()
            if not isinstance(flat[name], dict):
                continue
            inner = {f"{name}.{key}": value for key, value in flat[name].items()}
            if inner and not any(key in flat for key in inner):
                del flat[name]
                flat |= inner
                pending += inner
        return flat

    @property
    def source_id(self) -> str:
        """Its id in the last tracker that it has come from, as `tracker:id`. Empty if there was none."""
        return self.tags.get(SOURCE_ID_TAG, "").rpartition(" ")[2]

    def with_source_id(self) -> "Run":
        """The run with its id last in `SOURCE_ID_TAG`, so that an old link can be traced once the source is gone."""
        id = (self.id or "").replace(" ", "%20")
        if id in ("", self.source_id):
            return self
        return self.replace(tags=self.tags | {SOURCE_ID_TAG: f"{self.tags.get(SOURCE_ID_TAG, '')} {id}".lstrip()})

    def replace(self, **changes: Any) -> "Run":
        """A copy with some fields changed."""
        return self.model_copy(update=changes)


class Runs(list[Run]):
    """A list that prints only its first runs."""

    def __repr__(self) -> str:
        more = [f"... and {len(self) - 10:,} more"] if len(self) > 10 else []
        return "[" + ",\n ".join([*map(repr, self[:10]), *more]) + "]"
