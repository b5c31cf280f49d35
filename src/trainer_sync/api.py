"""The Python API: the command line's verbs, returning the same report."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from . import registry
from .contract import Exporter, Item
from .drivers.batch import Batch
from .errors import UsageError
from .memory import sealed, sources_in
from .model import Report, Run
from .model.run import Runs
from .options import Options, Verb, several
from .pipeline.commands.load import Context
from .pipeline.discover import locations
from .pipeline.discover.memory import MemorySource
from .pipeline.report import Observer
from .privacy import reread_credentials
from .settings import for_python

if TYPE_CHECKING:
    from pandas import DataFrame
    from transformers import TrainerState

Location: TypeAlias = str | os.PathLike[str]
LogHistory: TypeAlias = Sequence[Mapping[str, Any]]
Source: TypeAlias = "Location | Run | LogHistory | Mapping[str, Any] | TrainerState"
Sources: TypeAlias = "Source | Iterable[Source]"
Names: TypeAlias = str | Iterable[str]
Destination: TypeAlias = str | Callable[[], Exporter]
Destinations: TypeAlias = Destination | Iterable[Destination]


def chosen_options(verb: Verb, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a public function that the caller has set. The rest are left to the settings."""
    unset = dict.fromkeys(Options.of(verb)) | {"jobs": 1}
    return {name: arguments[name] for name in Options.of(verb) if arguments[name] is not unset[name]}


def exporter_openers(to: Destinations) -> list[Callable[[], Exporter]]:
    if not (specs := several(to)):
        raise UsageError(f"No destination is given. Choose from: {', '.join(registry.names('exporter'))}.")
    return [spec if callable(spec) else partial(registry.open_exporter, os.fspath(spec)) for spec in specs]


def _prepared(
    source: Sources, to: Destinations | None, options: Options, observer: Observer, verb: Verb
) -> tuple[list[locations.Location], list[Callable[[], Exporter]], Context]:
    if not (typed := several(source)):
        raise UsageError("No source is given.")
    reread_credentials()
    openers = [] if to is None else exporter_openers(to)
    sources = locations.Sources(options.timeout)
    located = [locations.locate(name, sources) for name in typed]
    return located, openers, Context(verb, sources, options, observer)


def execute(
    source: Sources, to: Destinations, given: Mapping[str, Any], verb: Verb, observer: Observer | None = None
) -> Report:
    options = Options.given(verb, given)
    prepared = _prepared(source, to, options, observer or Observer(), verb)
    if options.watch:
        from .drivers.watch import watch

        return watch(*prepared)
    with closing(Batch(*prepared)) as batch:
        if options.scheduler:
            from .drivers.cluster import run_on_cluster

            report = batch.report(batch.transfer(partial(run_on_cluster, batch, options.scheduler)))
        else:
            report = batch.report(batch.transfer(batch.run))
    if not (report.runs or report.entities or report.interrupted or batch.no_match_hint.is_quiet(options)):
        raise UsageError(batch.no_match_hint.why(options))
    return report


def _refuse_an_exporter(to: object) -> None:
    if isinstance(to, Exporter):
        raise UsageError(
            f"Each thread needs its own exporter, so pass a function: to=lambda: {type(to).__name__}(...)."
        )


def _command(verb: Verb, arguments: Mapping[str, Any]) -> Report:
    _refuse_an_exporter(arguments["to"])
    sources = sources_in(
        arguments["source"], removes=verb == "remove" or bool(arguments.get("replace")), name=arguments.get("name")
    )
    request = for_python(verb, sources, arguments["to"], chosen_options(verb, arguments))
    if request.options.get("watch") and any(isinstance(source, MemorySource) for source in sources):
        raise UsageError("What is in memory cannot be watched. Push it again when it has grown, or use SyncCallback.")
    report = execute(request.sources, request.to, request.options, verb)
    if report.interrupted:
        raise KeyboardInterrupt
    return report


def push(
    source: Sources,
    to: Destinations | None = None,
    *,
    project: str | None = None,
    name: str | None = None,
    tags: Mapping[str, str] | None = None,
    keys: Literal["namespaced", "trainer"] | None = None,
    rename: Mapping[str, str] | None = None,
    from_project: Names | None = None,
    match: Names | None = None,
    run: Names | None = None,
    where: Names | None = None,
    status: Names | None = None,
    since: datetime | str | None = None,
    include: Names | None = None,
    exclude: Names | None = None,
    step_key: str | None = None,
    recover: bool | None = None,
    join: bool | None = None,
    logging_steps: int | None = None,
    steps_per_epoch: int | None = None,
    missing_step: Literal["auto", "previous", "next"] | None = None,
    pattern: Names | None = None,
    files: bool | None = None,
    carry: Names | None = None,
    all: bool | None = None,
    no_mask: bool | None = None,
    new: bool | None = None,
    live: Literal["auto", "copy", "skip", "complete"] | None = None,
    reread: bool | None = None,
    replace: bool | None = None,
    force: bool | None = None,
    start_time: datetime | str | None = None,
    watch: bool | None = None,
    interval: float | None = None,
    stop: threading.Event | None = None,
    timeout: float | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
    dry_run: bool | None = None,
) -> Report:
    """Copy whatever the destinations lack. Without `to`, the settings say where.

    `source` is one or a list of: a location, a `Run`, a `log_history`, a Trainer's state. Each keyword means what its
    flag means. One that is None is left to the settings, and else has the command's default.

    A run that fails is an entry in the report, so check `report.ok`. Bad usage raises `UsageError`.
    """
    return _command("push", locals())


def verify(
    source: Sources,
    to: Destinations | None = None,
    *,
    project: str | None = None,
    name: str | None = None,
    keys: Literal["namespaced", "trainer"] | None = None,
    rename: Mapping[str, str] | None = None,
    from_project: Names | None = None,
    match: Names | None = None,
    run: Names | None = None,
    where: Names | None = None,
    status: Names | None = None,
    since: datetime | str | None = None,
    include: Names | None = None,
    exclude: Names | None = None,
    step_key: str | None = None,
    recover: bool | None = None,
    join: bool | None = None,
    logging_steps: int | None = None,
    steps_per_epoch: int | None = None,
    missing_step: Literal["auto", "previous", "next"] | None = None,
    pattern: Names | None = None,
    files: bool | None = None,
    carry: Names | None = None,
    all: bool | None = None,
    accept: Names | None = None,
    no_mask: bool | None = None,
    live: Literal["auto", "copy", "skip", "complete"] | None = None,
    timeout: float | None = None,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Report:
    """Read the destinations back, compare all that the same push carries, and say whether the source may go."""
    return _command("verify", locals())


def remove(
    source: Sources,
    to: Destinations | None = None,
    *,
    project: str | None = None,
    from_project: Names | None = None,
    match: Names | None = None,
    run: Names | None = None,
    where: Names | None = None,
    status: Names | None = None,
    since: datetime | str | None = None,
    recover: bool | None = None,
    join: bool | None = None,
    logging_steps: int | None = None,
    steps_per_epoch: int | None = None,
    missing_step: Literal["auto", "previous", "next"] | None = None,
    pattern: Names | None = None,
    no_mask: bool | None = None,
    force: bool | None = None,
    timeout: float | None = None,
    jobs: int | None = 1,
    dry_run: bool | None = None,
) -> Report:
    """Remove our copies of these runs, without asking. A copy that holds anything its source lacks is `kept`."""
    return _command("remove", locals())


def check(archive: Location) -> Report:
    """Compare a Parquet archive with its own hashes. Each run is `identical`, `different` or `failed`."""
    from .drivers.checking import check_archive

    source = f"parquet:{os.fspath(archive).removeprefix('parquet:')}"
    with closing(Batch(*_prepared(source, None, Options(all=True, no_mask=True), Observer(), "read"))) as batch:
        return check_archive(batch)


class Found(NamedTuple):
    item: Item
    run: Run | Exception


def read_each(source: Sources, given: Mapping[str, Any]) -> Iterator[Found]:
    """Each chosen run, or the error in its place."""
    nothing = True
    batch = Batch(*_prepared(sources_in(source), None, Options.given("read", given), Observer(), "read"))
    with closing(batch), closing(batch.load(batch.discover())) as items:
        for loaded in items:
            if loaded.runs or loaded.error:
                nothing = False
            for run in loaded.runs:
                yield Found(loaded.task.item, run.chosen.replace(notes=run.notes))
            if isinstance(loaded.error, UsageError):
                raise loaded.error
            if loaded.error:
                yield Found(loaded.task.item, loaded.error)
    if nothing:
        raise UsageError(batch.no_match_hint.why(batch.context.options))


def _readable(source: Sources, given: Mapping[str, Any]) -> Iterator[tuple[Item, Run]]:
    for item, result in read_each(source, given):
        if isinstance(result, Exception):
            raise result
        yield item, result


def read(
    source: Sources,
    *,
    name: str | None = None,
    rename: Mapping[str, str] | None = None,
    from_project: Names | None = None,
    match: Names | None = None,
    run: Names | None = None,
    where: Names | None = None,
    status: Names | None = None,
    since: datetime | str | None = None,
    include: Names | None = None,
    exclude: Names | None = None,
    step_key: str | None = None,
    recover: bool | None = None,
    join: bool | None = None,
    logging_steps: int | None = None,
    steps_per_epoch: int | None = None,
    missing_step: Literal["auto", "previous", "next"] | None = None,
    pattern: Names | None = None,
    timeout: float | None = None,
    jobs: int | None = 1,
) -> list[Run]:
    """The normalized runs, all in memory. Raises `TrainerSyncError` if one of them cannot be read."""
    given = chosen_options("read", locals())
    is_whole = not (include or exclude or rename or step_key)
    return Runs(sealed(run) if is_whole else run.replace(seal=None) for _, run in _readable(source, given))


def frame(
    source: Sources,
    *,
    params: bool | Names = False,
    wide: bool = False,
    over: Names | None = None,
    name: str | None = None,
    rename: Mapping[str, str] | None = None,
    from_project: Names | None = None,
    match: Names | None = None,
    run: Names | None = None,
    where: Names | None = None,
    status: Names | None = None,
    since: datetime | str | None = None,
    include: Names | None = None,
    exclude: Names | None = None,
    step_key: str | None = None,
    recover: bool | None = None,
    join: bool | None = None,
    logging_steps: int | None = None,
    steps_per_epoch: int | None = None,
    missing_step: Literal["auto", "previous", "next"] | None = None,
    pattern: Names | None = None,
    timeout: float | None = None,
    jobs: int | None = 1,
) -> "DataFrame":
    """Every point as a pandas DataFrame, with the columns `run`, `metric`, `step`, `epoch`, `time` and `value`.

    `params` adds a column for each param, or for those that it names. `wide` gives a row for each step and a column
    for each metric. An epoch or a time that was not logged is missing, and so is a final score's step.
    With `over`, such as `"seed"`, it has mean curves: `setting`, `metric`, `step`, `runs`, `mean` and `std`.
    """
    given = chosen_options("read", locals())
    from .compare.frame import frame_of, require_pandas

    require_pandas()
    if over:
        from .compare.board import Ranking, names_in_list
        from .compare.board_frame import mean_frame

        if params or wide:
            raise UsageError("`over` goes with neither `params` nor `wide`. A setting's name has its params.")
        return mean_frame(_readable(source, given), Ranking(over=names_in_list(over)))
    return frame_of(_readable(source, given), params=params if params is True else several(params), wide=wide)


def leaderboard(
    source: Sources,
    *,
    sort: str | None = None,
    top: int | None = None,
    over: Names | None = None,
    columns: Names | None = None,
    out: Location | Iterable[Location] | None = None,
    plot: Names | None = None,
    x: Literal["step", "epoch"] = "step",
    smooth: float = 0,
    log_y: bool = False,
    name: str | None = None,
    rename: Mapping[str, str] | None = None,
    from_project: Names | None = None,
    match: Names | None = None,
    run: Names | None = None,
    where: Names | None = None,
    status: Names | None = None,
    since: datetime | str | None = None,
    include: Names | None = None,
    exclude: Names | None = None,
    step_key: str | None = None,
    recover: bool | None = None,
    join: bool | None = None,
    logging_steps: int | None = None,
    steps_per_epoch: int | None = None,
    missing_step: Literal["auto", "previous", "next"] | None = None,
    pattern: Names | None = None,
    timeout: float | None = None,
    jobs: int | None = 1,
) -> "DataFrame":
    """The table of `trainer-sync show` as a pandas DataFrame, with exact numbers. It takes that command's options.

    `out` writes the same files as `--out`. What the command says below the table is in `attrs["notes"]`.
    """
    given = chosen_options("read", locals())
    from .compare.board import Ranking, names_in_list
    from .compare.board_frame import board_frame
    from .compare.curves import Curves
    from .compare.files import Files
    from .compare.frame import require_pandas

    require_pandas()
    if x not in ("step", "epoch") or (top is not None and top < 1):
        raise UsageError('`x` is "step" or "epoch", and `top` is at least 1.')
    curves = Curves(tuple(several(plot)), x, smooth, log_y, step_key if step_key and x == "step" else x)
    files = Files([Path(path).expanduser() for path in several(out)], curves)
    files.check(several(source))
    if plot and not files.has_curves:
        raise UsageError("`plot` needs a file to draw in, such as out='curves.png'.")
    ranking = Ranking(sort, top, names_in_list(over), names_in_list(columns), every_metric=bool(include))
    return board_frame(_readable(source, given), ranking, files)
