"""Every option, declared once. The command line, the Python API and the callback derive theirs from `Options`.

`--help` reads this module, so it imports nothing heavy.
"""

import os
import re
import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .errors import UsageError

if TYPE_CHECKING:
    from .model import KeyOptions

Verb = Literal["read", "verify", "push", "remove", "callback"]
_PUSH: tuple[Verb, ...] = ("push",)
_COMPARE: tuple[Verb, ...] = ("verify", "push")
_COMMANDS: tuple[Verb, ...] = ("read", "verify", "push", "remove")
_UNDO: tuple[Verb, ...] = ("push", "remove")
_WRITE: tuple[Verb, ...] = ("push", "callback")
_DESTINATION: tuple[Verb, ...] = ("verify", "push", "callback")
_ALL: tuple[Verb, ...] = ("read", "verify", "push", "callback")
_LOGGED_AT_STEPS = frozenset({"images", "audio", "video", "tables", "histograms", "text"})


class Declared(NamedTuple):
    verbs: tuple[Verb, ...]
    spelling: str | None
    """As in `--project --experiment NAME`: the flags, then a name for the value. None if only Python has it."""
    help: str


def _option(default: Any, verbs: tuple[Verb, ...], spelling: str | None, help: str) -> Any:
    metadata = {"declared": Declared(verbs, spelling, help)}
    if default == {}:
        return field(default_factory=dict, metadata=metadata)
    return field(default=default, metadata=metadata)


def several(value: Any) -> tuple[Any, ...]:
    """Wherever a list may be given, so may its only item."""
    return (value,) if isinstance(value, str | os.PathLike) or callable(value) else tuple(value or ())


def _check_patterns(patterns: Collection[str]) -> None:
    groups: set[str] = set()
    for pattern in patterns:
        try:
            groups.update(re.compile(pattern).groupindex)
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"--pattern {pattern} is not a valid regular expression: {error}.") from None
    if patterns and not (groups & {"step", "epoch"} and groups - {"step", "epoch", "total", "split", "name"}):
        raise UsageError(
            "--pattern needs a group named step or epoch, and one for a metric, "
            r"as in 'step (?P<step>\d+) loss (?P<loss>\S+)'."
        )


def _moment(flag: str, text: str) -> datetime:
    units = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
    try:
        if age := re.fullmatch(r"(\d+(?:\.\d+)?) ?([mhdw])", text):
            return datetime.now() - timedelta(**{units[age[2]]: float(age[1])})
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        raise UsageError(
            f"{flag} takes a date such as 2025-03-01 or 2025-03-01T14:30:00Z, or an age such as 12h, 3d or 2w, "
            f"not '{text}'."
        ) from None


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of one command. `of` says which of them a verb has."""

    project: str | None = _option(
        None,
        (*_DESTINATION, "remove"),
        "--project --experiment NAME",
        "The project, or MLflow experiment, in the destination. Default: the source's, else the tracker's own default.",
    )
    name: str | None = _option(
        None,
        _ALL,
        "--name TEMPLATE",
        "Name each new run by this template, which may use {name}, {path}, {project}, {params[KEY]} and {tags[KEY]}.",
    )
    tags: Mapping[str, str] = _option(
        {}, _WRITE, "--tag K=V", "Give every run this tag. The value may be a template, as for --name. Repeatable."
    )
    keys: Literal["namespaced", "trainer"] = _option(
        "namespaced",
        _DESTINATION,
        "--keys",
        "How a Trainer's metrics are named: train/loss and eval/loss (namespaced), or loss and eval_loss (trainer).",
    )
    rename: Mapping[str, str] = _option(
        {}, _ALL, "--rename OLD=NEW", "Rename a metric, or several with a *: 'eval/*=val/*'. Repeatable."
    )
    from_project: Collection[str] = _option(
        (), _COMMANDS, "--from-project NAME", "Only the runs of this project or experiment in the source."
    )
    match: Collection[str] = _option(
        (), _COMMANDS, "--match GLOB", "Only runs whose name or path matches, as in 'sft-*'."
    )
    run: Collection[str] = _option((), _COMMANDS, "--run ID", "Only the run that has this id in the source tracker.")
    where: Collection[str] = _option(
        (),
        _COMMANDS,
        "--where CONDITION",
        "Only runs whose params or tags meet a condition, as in 'learning_rate<1e-4'.",
    )
    status: Collection[str] = _option(
        (), _COMMANDS, "--status STATUS", "Only runs with this status: finished, incomplete, running or failed."
    )
    since: datetime | None = _option(
        None,
        _COMMANDS,
        "--since TIME",
        "Only runs that were active since a date (2025-03-01) or within a time (12h, 3d, 2w).",
    )
    include: Collection[str] = _option(
        (), _ALL, "--include GLOB", "Only the metrics that match, as in 'eval/*', and the epoch. Repeatable."
    )
    exclude: Collection[str] = _option((), _ALL, "--exclude GLOB", "Leave out the metrics that match. Repeatable.")
    step_key: str | None = _option(
        None, _ALL, "--step-key KEY", "Use this metric or column as the step, such as the number of tokens seen."
    )
    recover: bool = _option(
        True,
        _COMMANDS,
        "--recover/--no-recover",
        "Fill gaps in a run's history from its console logs and TensorBoard files.",
    )
    join: bool = _option(
        False,
        _COMMANDS,
        "--join",
        "Where a job started a new run each time that it was resumed, join those runs into one.",
    )
    logging_steps: int | None = _option(
        None,
        _COMMANDS,
        "--logging-steps N",
        "The Trainer's logging_steps. It gives the steps of a console log that has no progress bars.",
    )
    steps_per_epoch: int | None = _option(
        None,
        _COMMANDS,
        "--steps-per-epoch N",
        "The number of batches in an epoch, for a log that counts epochs and does not show that number.",
    )
    missing_step: Literal["auto", "previous", "next"] = _option(
        "auto",
        _COMMANDS,
        "--missing-step",
        "The step of a result that a log prints without one: that of the previous row, that of the next, or one only "
        "where it is certain (auto).",
    )
    pattern: Collection[str] = _option(
        (),
        _COMMANDS,
        "--pattern REGEX",
        "Read a log's lines with this regular expression. It needs a group named step or epoch, and a named group for"
        " each metric.",
    )
    files: bool = _option(
        False,
        _COMPARE,
        "--files",
        "Copy metrics, params and files, but no media or tables; --all copies those too. Never a Trainer's weights.",
    )
    carry: Collection[str] = _option(
        (),
        _COMPARE,
        "--carry KINDS",
        "Besides metrics and params, only these kinds of data, with commas between: files, images, audio, video, "
        "tables, histograms, text, system, console, artifacts, or none. Default: all that was logged.",
    )
    all: bool = _option(
        False,
        _COMPARE,
        "--all",
        "Also the files in a training's folder, except weights. With verify: fail if the destination lacks anything.",
    )
    accept: Collection[str] = _option(
        (),
        ("verify",),
        "--accept KINDS",
        "Do not fail if the destination lacks data of these kinds, such as traces. It is still listed.",
    )
    no_mask: bool = _option(
        False,
        (*_COMPARE, "remove"),
        "--no-mask",
        "Do not mask tokens and passwords, or skip files that hold them. For a private backup.",
    )
    new: bool = _option(
        False,
        _WRITE,
        "--new",
        "Make a second copy of a run that was pushed with other --keys, --rename, --include, --exclude or --step-key.",
    )
    live: Literal["auto", "copy", "skip", "complete"] = _option(
        "auto",
        _COMPARE,
        "--live",
        "What to do if the training itself already logged to the destination: make a copy anyway, skip the run, or "
        "complete the logged run. With auto, a copy is made only if the logged run has ended and lacks something.",
    )
    reread: bool = _option(
        False,
        _PUSH,
        "--reread",
        "Read every run and its copy again, even if neither seems to have changed since the last push.",
    )
    replace: bool = _option(
        False, _PUSH, "--replace", "Write a fresh copy of each run, and then remove the copy that an earlier push made."
    )
    force: bool = _option(
        False,
        _UNDO,
        "--force",
        "Remove a copy even if it has data that the source lacks. In a push, this needs --replace.",
    )
    start_time: datetime | None = _option(
        None, _PUSH, "--start-time TIME", "When the run began, as in 2025-03-01T14:30:00Z, if its files do not say."
    )
    watch: bool = _option(False, _PUSH, "--watch", "Keep pushing as the sources grow, until interrupted.")
    interval: float = _option(30, _PUSH, "--interval SECONDS", "How often --watch looks for new data.")
    stop: threading.Event | None = _option(None, _PUSH, None, "Ends a watch, after one last poll.")
    timeout: float | None = _option(
        None, _COMMANDS, "--timeout SECONDS", "How long to wait for a server, or for another push of the same run."
    )
    jobs: int | None = _option(
        1,
        _COMMANDS,
        "--jobs N",
        "How many workers to use. Default: chosen by the number of cores and the amount of work.",
    )
    scheduler: str | None = _option(
        None, _COMPARE, "--scheduler ADDRESS", "Spread the work over the Dask cluster at this address."
    )
    dry_run: bool = _option(False, _UNDO, "--dry-run", "Report what would happen, and change nothing.")
    is_verifying: bool = _option(False, (), None, "Set by the command.")
    has_chosen_keys: bool = _option(False, (), None, "Set by the command.")

    @classmethod
    def of(cls, verb: Verb) -> dict[str, Declared]:
        declared = {option_field.name: option_field.metadata["declared"] for option_field in fields(cls)}
        return {name: option for name, option in declared.items() if verb in option.verbs}

    @classmethod
    def given(cls, verb: Verb, values: Mapping[str, Any]) -> "Options":
        if unknown := sorted(values.keys() - cls.of(verb).keys()):
            raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
        tidy = dict(values)
        for name, value in values.items():
            if cls.__annotations__[name] == Collection[str]:
                tidy[name] = several(value)
            elif cls.__annotations__[name] == Mapping[str, str]:
                tidy[name] = {str(key): str(inner) for key, inner in (value or {}).items()}
            elif cls.__annotations__[name] == datetime | None and not isinstance(value, datetime | None):
                tidy[name] = _moment(f"--{name.replace('_', '-')}", str(value))
        return cls(**tidy, is_verifying=verb == "verify", has_chosen_keys="keys" in values)

    def __post_init__(self) -> None:
        if self.keys not in ("namespaced", "trainer"):
            raise UsageError(f"--keys is 'namespaced' or 'trainer', not {self.keys!r}.")
        if self.live not in ("auto", "copy", "skip", "complete"):
            raise UsageError(f"--live is 'auto', 'copy', 'skip' or 'complete', not {self.live!r}.")
        if self.missing_step not in ("auto", "previous", "next"):
            raise UsageError(f"--missing-step is 'auto', 'previous' or 'next', not {self.missing_step!r}.")
        if self.jobs is not None and self.jobs < 1:
            raise UsageError("--jobs must be 1 or more.")
        if self.logging_steps is not None and not 0 < self.logging_steps < 2**31:
            raise UsageError("--logging-steps must be a number of steps, 1 or more.")
        if self.steps_per_epoch is not None and not 0 < self.steps_per_epoch < 2**31:
            raise UsageError("--steps-per-epoch must be a number of steps, 1 or more.")
        _check_patterns(self.pattern)
        for flag, seconds in (("--interval", self.interval), ("--timeout", self.timeout)):
            if seconds is not None and not 0 < seconds < 1e9:
                raise UsageError(f"{flag} must be a number of seconds, more than 0.")
        for old, new in self.rename.items():
            if not new or new.count("*") > old.count("*"):
                raise UsageError(f"--rename {old}={new}: the new name is empty, or has more * than the old one.")
        self._refuse_conflicts()
        if self.start_time and self.start_time.timestamp() < 0:
            raise UsageError("--start-time must not be before 1970.")

    def _refuse_conflicts(self) -> None:
        needs_live_run = self.live in ("skip", "complete")
        if self.replace and (self.watch or self.new or needs_live_run):
            raise UsageError("--replace cannot be combined with --watch, --new or --live.")
        if both := sorted(set(self.include) & set(self.exclude)):
            raise UsageError(f"--include and --exclude both have {both[0]}. Leave one out.")
        if self.watch and self.scheduler:
            raise UsageError("--watch cannot be combined with --scheduler. Push the backlog first, then watch.")
        if self.kinds & _LOGGED_AT_STEPS and self.step_key:
            raise UsageError(
                "--step-key changes only the steps of curves, so it cannot be combined with --all or with media in "
                "--carry. Leave one option out."
            )
        if self.step_key and needs_live_run:
            raise UsageError(
                f"--live {self.live} uses the steps that the training logged. Leave --step-key or --live out."
            )
        if self.statuses and "finished" not in self.statuses and self.watch:
            raise UsageError("With --watch, --status must include finished, or no run's last points would be pushed.")

    def accepts(self, kind: str) -> bool:
        """Whether `--accept` names this kind of entry. A space in it may be typed as `-` or `_`."""
        named = (word for words in self.accept for word in words.split(","))
        return any(re.sub("[-_]", " ", word).strip().lower() == kind for word in named)

    @property
    def takes_every_run(self) -> bool:
        """Whether a run that the command does not come across is gone from the source."""
        is_merging = self.from_project and self.project
        return not (self.match or self.run or self.is_choosing or self.join or self.watch or is_merging)

    @property
    def is_choosing(self) -> bool:
        """Whether it takes reading a run to know if it is chosen."""
        return bool(self.where or self.status or self.since)

    @cached_property
    def statuses(self) -> frozenset[str]:
        choices = ("finished", "incomplete", "running", "failed")
        named = {word.strip().lower() for words in self.status for word in words.split(",")}
        if unknown := sorted(named - set(choices)):
            raise UsageError(f"--status does not take {unknown[0]!r}. Choose from: {', '.join(choices)}.")
        return frozenset(named)

    @property
    def names_kinds(self) -> bool:
        """Whether an option says what to carry. Otherwise it is all that was logged."""
        return bool(self.carry or self.files or self.all)

    @cached_property
    def kinds(self) -> frozenset[str]:
        """The kinds of assets that the options name."""
        if not self.names_kinds:
            return frozenset()
        from .model import KINDS

        named = {word.strip() for words in self.carry for word in words.split(",")} - {""}
        if unknown := sorted(named - {*KINDS, "none"}):
            raise UsageError(f"--carry does not take {unknown[0]!r}. Choose from: {', '.join(KINDS)}, none.")
        if "none" in named and len(named) > 1:
            raise UsageError("--carry has both none and a kind. Leave one out.")
        named.discard("none")
        if self.all:
            return frozenset(KINDS)
        if self.files:
            named.add("files")
        return frozenset(named)

    def kinds_for(self, *, is_tracker: bool) -> frozenset[str]:
        """The kinds of assets to carry from a tracker or an archive, or else from a training's folder or log."""
        if self.names_kinds:
            return self.kinds
        from .model import KINDS

        kinds = frozenset[str](KINDS) if is_tracker else _LOGGED_AT_STEPS
        # --step-key moves only curves, so media would keep the old steps.
        return kinds - _LOGGED_AT_STEPS if self.step_key else kinds

    @property
    def lists_everything(self) -> bool:
        """Whether to list what belongs to no run, and what only another record of a job has. A verdict needs that."""
        return self.all or (self.is_verifying and not self.names_kinds)

    @property
    def uses_stamps(self) -> bool:
        """Whether a push may skip unchanged runs unread. A watch has its own means, and `--join` reads all anyway."""
        return not (self.watch or self.replace or self.join) and self.live in ("auto", "copy")

    @cached_property
    def key_options(self) -> "KeyOptions":
        from .model import KeyOptions

        include, exclude = (tuple(sorted(set(globs))) for globs in (self.include, self.exclude))
        rename = tuple(self.rename.items())
        step_key = self.step_key or None
        return KeyOptions(keys=self.keys, include=include, exclude=exclude, rename=rename, step_key=step_key)


_NEEDS = {"force": "replace", "interval": "watch", "stop": "watch"}


def refuse_idle(verb: Verb, typed: Mapping[str, Any], complete: Mapping[str, Any]) -> None:
    """Refuse an option that means nothing here. One from the settings is only a default, so it may be idle."""
    for name, needed in _NEEDS.items():
        if verb == "push" and typed.get(name) and not complete.get(needed):
            raise UsageError(f"--{name} has no effect without --{needed}.")
    if typed.get("jobs") and complete.get("scheduler"):
        raise UsageError("--jobs has no effect with --scheduler, whose cluster has its own workers.")
