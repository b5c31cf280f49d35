"""What `push` and `verify` return, and print with `--json`."""

from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field

Outcome = Literal[
    "created",
    "extended",
    "unchanged",
    "forked",
    "skipped",
    "failed",
    "identical",
    "different",
    "missing",
    "removed",
    "kept",
    "replaced",
]


class NoteDetail(BaseModel):
    """One note of a report, as data."""

    model_config = ConfigDict(defer_build=True)

    kind: str
    """The same for notes that say the same of different runs."""
    level: Literal["remark", "warning"]
    """A warning may need action."""
    count: int
    """How many points, params or other things it is about."""
    text: str
    """The sentence, as in `notes`."""
    facts: dict[str, Any] = {}
    """What the sentence is made of. A list has its first 100 items, unless it is about secrets."""


class RunReport(BaseModel):
    """What happened to one run in one destination."""

    model_config = ConfigDict(defer_build=True)

    name: str
    source: str
    destination: str
    project: str | None = None
    """The project or experiment in the destination, if it has such."""
    source_id: str | None = None
    """The run's id in its tracker, as `--run` takes it."""
    run_id: str | None = None
    """The run's id in the destination."""
    url: str | None = None
    outcome: Outcome = "failed"
    points: int = 0
    """How many numbers the destination holds when it has the whole run."""
    sent: int = 0
    """How many of them this command wrote, or would write."""
    notes: list[str] = []
    """Whatever was changed, estimated or left behind."""
    note_details: list[NoteDetail] = []
    """The same notes in the same order, as data."""
    error: str | None = None
    assets: dict[str, dict[str, int]] = {}
    """The `count` and `bytes` of each kind that this command sent, or would send."""
    ledger: dict[str, dict[str, int]] = {}
    """After `verify`, for each kind in the source, how many are `copied`, `masked`, `not chosen`, `lost` or `not
    checked`. After `remove`, the same of the copy."""
    digests: dict[str, str] = {}
    """The hashes that the copy has stored: of its `points`, `ending`, `params` and `texts`, and after `verify` of each
    kind of its files and assets."""


class EntityReport(BaseModel):
    """What happened in one destination to a source's experiments, models or traces: to all of one kind."""

    model_config = ConfigDict(defer_build=True)

    kind: str
    source: str
    destination: str
    outcomes: dict[str, int] = {}
    """How many have each outcome. The words are those for runs."""
    bytes: int = 0
    """Of the files that this command sent, or would send."""
    new_ids: dict[str, str] = {}
    """For each that could not keep its id, the one that it has in the destination."""
    notes: list[str] = []
    note_details: list[NoteDetail] = []
    errors: list[str] = []
    """The first 100."""
    ledger: dict[str, dict[str, int]] = {}
    """As for a run."""


class Verdict(BaseModel):
    """What `verify` says of one source in one destination."""

    model_config = ConfigDict(defer_build=True)

    source: str
    destination: str
    runs: int
    everything: bool
    """The destination has all that the source holds, so the source may be deleted."""
    missing: dict[str, int]
    """How many of each kind the destination lacks, has with other content, or could not be checked for."""
    accepted: dict[str, int] = {}
    """The same for the kinds that `--accept` names."""
    failed: bool = False
    """With `--all`, whether anything is `missing`. Without it, only the runs' outcomes fail the command."""
    partial: bool = False
    """Options have chosen among the source's runs, so this says nothing of the others."""
    asked_for: str | None = None
    """For a source that cannot be asked for everything: the kinds that it was asked for."""


class Report(BaseModel):
    """What `push`, `verify` and `remove` return. `model_dump()` is the JSON report."""

    model_config = ConfigDict(defer_build=True)

    version: int = 1
    trainer_sync: str = ""
    """The version of the program."""
    time: str = ""
    """When the command ended, in ISO 8601 and UTC."""
    dry_run: bool = False
    runs: list[RunReport] = []
    """An entry for each run and destination."""
    entities: list[EntityReport] = []
    """An entry for each source, destination and kind of what belongs to no run."""
    verdicts: list[Verdict] = []
    """After `verify`, one for each source and destination, unless `--carry` or `--files` has narrowed it."""
    views: dict[str, str] = Field(default={}, exclude=True)
    """For each destination that has no URL, the command that shows its runs."""
    interrupted: bool = Field(default=False, exclude=True)
    removing: bool = Field(default=False, exclude=True)
    nothing_read: bool = Field(default=False, exclude=True)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def totals(self) -> dict[str, int]:
        """The number of `runs`, that of each outcome, and the sums of `points` and `sent`."""
        sums = {"points": sum(run.points for run in self.runs), "sent": sum(run.sent for run in self.runs)}
        return {"runs": len(self.runs), **Counter(run.outcome for run in self.runs), **sums}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        """Whether no run or entity failed, was kept, differs or is missing, and no verdict has failed.

        For `remove`, a missing run is no failure.
        """
        bad = ("failed", "kept") if self.removing else ("failed", "kept", "different", "missing")
        has_losses = any(verdict.failed for verdict in self.verdicts)
        has_losses |= any(outcome in bad for entry in self.entities for outcome in entry.outcomes)
        return not (self.interrupted or has_losses or any(run.outcome in bad for run in self.runs))
