"""One model's benchmark results, before it is known which run they are of."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from .manifest import digest

REMEMBERED = 40
"""How many replaced results a manifest has room for."""
BETTER_TAG = "trainer-sync.better."
"""Before a metric's name, or the last part of it: `max` or `min`."""
STANDARD_ERROR = "_stderr"
"""Behind a score's name."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """What was evaluated, as far as a results file and its place tell."""

    path: str | None = None
    """The training's folder, with `/` and without the checkpoint. None if only the file's place says which it is."""
    step: int | None = None
    export: str | None = None
    """The folder below the training's that has the model, if it is no checkpoint: `best`, `merged`."""
    is_published: bool = False
    """It is on a hub, so it is no folder of any run."""
    folders: tuple[str, ...] = ()
    """The resolved folders that the path may mean, seen from the file: the nearest first."""
    is_located: bool = False
    """The last of `folders` is a Trainer's, so the path means no other."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Evaluation:
    """One model's scores, from one file of results."""

    label: str
    """The file, as reports name it."""
    model: Model
    scores: Mapping[str, float]
    """By `eval/TASK/METRIC`. A name has every setting that makes a score another quantity."""
    better: Mapping[str, str] = field(default_factory=dict)
    """`max` or `min`, for the scores whose file says."""
    tool: str | None = None
    """Two tools may give one name to different quantities. None for a table."""
    order: tuple[float, ...] = ()
    """Of two evaluations of one model, the greater is the later."""
    date_ms: int | None = None
    """When it began, if the file has that on a clock which others share."""
    is_outdated: bool = False
    """Its checkpoint has been written again since."""
    run_name: str = ""
    run_origin: str = ""
    """If it joins no run, it makes one of this name and origin, with the other evaluations of its model."""

    @cached_property
    def key(self) -> str:
        """A hash of the results, which is the same wherever the file lies."""
        return digest([self.model.step, self.order[0], dict(self.scores)])[:8]
