"""The commands. Each imports the engine only when it runs, so that `--help` is quick."""

import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from .. import __version__
from ..errors import TrainerSyncError, UsageError, explain
from ..options import Verb
from ..privacy import scrub
from . import arguments as a
from .help import Command, Program
from .signals import INTERRUPTED
from .text import say, say_error

if TYPE_CHECKING:
    from ..settings import Request

app = typer.Typer(
    cls=Program,
    help="Copy training runs into MLflow, W&B, TensorBoard and Trackio, and move them between trackers.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"trainer-sync {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


class _LogToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        for line in scrub(self.format(record)).splitlines():
            say(line)


@contextmanager
def _reporting_errors(debug: bool) -> Iterator[None]:
    log = logging.getLogger("trainer_sync")
    log.handlers = [_LogToStderr()]
    log.propagate = False
    log.setLevel(logging.DEBUG if debug else logging.WARNING)
    try:
        yield
    except KeyboardInterrupt:
        say(INTERRUPTED)
        raise typer.Exit(130) from None
    except (typer.Exit, typer.Abort, BrokenPipeError):
        raise
    except Exception as error:
        if debug:
            for line in scrub(traceback.format_exc()).splitlines():
                say(line)
        say_error(f"Error: {scrub(str(explain(error, 'trainer-sync')))}")
        raise typer.Exit(2 if isinstance(error, TrainerSyncError) else 1) from None


def _confirm(request: "Request", verb: Verb) -> None:
    """Lists the copies that would be removed, and exits unless the user agrees."""
    from ..api import execute
    from .report import print_report

    if request.options.get("dry_run"):
        return
    with redirect_stdout(sys.stderr):
        report = execute(request.sources, request.to, request.options | {"dry_run": True}, verb)
        if report.interrupted:
            raise KeyboardInterrupt
        if not any(entry.outcome in ("removed", "replaced", "kept", "failed") for entry in report.runs):
            return
        print_report(report, as_json=False, verbose=True, settings=request.origins)
    if not sys.stdin.isatty():
        raise UsageError("Nothing is removed without --yes, since there is no terminal to ask on.")
    if not typer.confirm("Go ahead?", err=True):
        say("Nothing was changed.")
        raise typer.Exit(2)


def _transfer(request: "Request", verb: Verb, *, as_json: bool, quiet: bool, verbose: bool, yes: bool = False) -> None:
    from ..api import execute
    from .progress import progress
    from .report import exit_status, print_report

    if quiet and verbose:
        raise UsageError("--quiet and --verbose contradict each other. Choose one.")
    watching = bool(request.options.get("watch"))
    with redirect_stdout(sys.stderr), progress(watching=watching, quiet=quiet, verbose=verbose, yes=yes) as observer:
        report = execute(request.sources, request.to, request.options, verb, observer)
    print_report(report, as_json=as_json, quiet=quiet, verbose=verbose, settings=request.origins, watching=watching)
    raise typer.Exit(exit_status(report))


@app.command(cls=Command)
@a.with_options("push")
def push(
    source: a.Sources,
    to: a.To = None,
    *,
    yes: a.Yes = False,
    quiet: a.Quiet = False,
    verbose: a.Verbose = False,
    as_json: a.Json = False,
    no_settings: a.NoSettings = False,
    debug: a.Debug = False,
    **given: Any,
) -> None:
    """Copy runs to a tracker or an archive.

    Only what the destination lacks is sent, so it is safe to run again.
    """
    with _reporting_errors(debug):
        request = a.request("push", source, to, given, no_settings=no_settings)
        if request.options.get("replace") and not yes:
            _confirm(request, "push")
        _transfer(request, "push", as_json=as_json, quiet=quiet, verbose=verbose, yes=yes)


@app.command(cls=Command)
@a.with_options("remove")
def remove(
    source: a.Sources,
    to: a.To = None,
    *,
    yes: a.Yes = False,
    quiet: a.Quiet = False,
    verbose: a.Verbose = False,
    as_json: a.Json = False,
    no_settings: a.NoSettings = False,
    debug: a.Debug = False,
    **given: Any,
) -> None:
    """Remove the copies that `push` made of these runs.

    It asks first, and keeps any copy that has data which the source lacks.
    """
    with _reporting_errors(debug):
        request = a.request("remove", source, to, given, no_settings=no_settings)
        if not yes:
            _confirm(request, "remove")
        _transfer(request, "remove", as_json=as_json, quiet=quiet, verbose=verbose)


@app.command(cls=Command)
@a.with_options("verify")
def verify(
    source: a.Sources,
    to: a.To = None,
    *,
    quiet: a.Quiet = False,
    verbose: a.Verbose = False,
    as_json: a.Json = False,
    no_settings: a.NoSettings = False,
    debug: a.Debug = False,
    **given: Any,
) -> None:
    """Compare runs with their copies, and say whether the source may be deleted.

    Give it the same source and options as the push.
    """
    with _reporting_errors(debug):
        request = a.request("verify", source, to, given, no_settings=no_settings)
        _transfer(request, "verify", as_json=as_json, quiet=quiet, verbose=verbose)


@app.command(cls=Command)
def check(
    archive: Annotated[
        str,
        typer.Argument(metavar="ARCHIVE", help="The folder or URL of the archive, with or without parquet: in front."),
    ],
    verbose: a.Verbose = False,
    as_json: a.Json = False,
    debug: a.Debug = False,
) -> None:
    """Check a Parquet archive for damage.

    The archive is compared with its own hashes, so no source is needed.
    """
    with _reporting_errors(debug):
        from ..api import check as check_archive
        from .report import exit_status, print_report

        report = check_archive(archive)
        print_report(report, as_json=as_json, verbose=verbose)
        raise typer.Exit(exit_status(report))


@app.command(cls=Command)
@a.with_options("read")
def show(
    source: a.Sources,
    sort: a.Sort = None,
    top: a.Top = None,
    over: a.Over = None,
    columns: a.Columns = None,
    out: a.Out = None,
    plot: Annotated[
        a.Repeated, Option(metavar="METRIC", help="Draw this metric, or those that a glob matches.")
    ] = None,
    x: Annotated[a.Axis, Option("--x", help="The x axis of the curves.")] = a.Axis.step,
    smooth: Annotated[float, Option(metavar="WEIGHT", help="Smooth the curves as TensorBoard does. Try 0.9.")] = 0,
    log_y: Annotated[bool, Option("--log-y", help="Draw the values on a logarithmic scale.")] = False,
    points: Annotated[bool, Option("--points", help="Write every point to --out, a .csv or .parquet.")] = False,
    *,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="List every param that differs, or every note of one run.")
    ] = False,
    as_json: a.Json = False,
    no_settings: a.NoSettings = False,
    debug: a.Debug = False,
    **given: Any,
) -> None:
    """Compare runs in a table, look at one, or draw curves."""
    with _reporting_errors(debug):
        from ..compare.board import Ranking, names_in_list
        from ..compare.curves import Curves
        from .show import View, show_runs
        from .show.points import write_points

        request = a.request("read", source, None, given, no_settings=no_settings)
        axis_label = x is a.Axis.step and request.options.get("step_key")
        curves = Curves(tuple(plot or ()), x.value, smooth, log_y, axis_label or x.value)
        ranking = Ranking(sort, top, names_in_list(over), names_in_list(columns), bool(request.options.get("include")))
        view = View(curves, ranking, [Path(name).expanduser() for name in out or ()], verbose, as_json)
        raise typer.Exit(
            (write_points if points else show_runs)(request.sources, request.options, view, request.origins)
        )


@app.command(cls=Command)
def trust(
    file: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE]...",
            help="A settings file. Default: the nearest trainer-sync.toml or "
            "pyproject.toml with settings, and wandb/settings.",
        ),
    ] = None,
    revoke: Annotated[bool, Option("--revoke", help="Stop trusting the file.")] = False,
    debug: a.Debug = False,
) -> None:
    """Allow a project's settings file to name servers and send files.

    A file that came with a repository could send your runs anywhere, so read it first. Once it changes, it has to be
    trusted again.
    """
    with _reporting_errors(debug):
        from .trust import change_trust

        change_trust(file or (), revoke=revoke)


@app.command(cls=Command)
def plugins(as_json: a.Json = False) -> None:
    """List the installed sources and destinations."""
    import json

    from .. import registry
    from .text import table

    with redirect_stdout(sys.stderr):
        installed = list(registry.plugins())
    if as_json:
        print(json.dumps({"version": 1, "plugins": [plugin._asdict() for plugin in installed]}, indent=2))
    else:
        rows = [(plugin.kind, plugin.name, plugin.package, plugin.problem or "ok") for plugin in installed]
        print(table(("kind", "name", "package", "status"), rows))
