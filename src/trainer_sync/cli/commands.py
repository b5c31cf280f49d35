"""The commands. Each imports the engine only when it runs, so that `--help` is quick."""

import logging
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer
from typer import Option

from .. import __version__
from ..errors import TrainerSyncError, explain
from ..privacy import scrub
from . import arguments as a
from .text import printable, say

app = typer.Typer(
    help="Copy training runs into MLflow, W&B and TensorBoard, and move them between trackers.",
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


class _Scrubbed(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(map(printable, scrub(super().format(record)).splitlines()))


@contextmanager
def _reporting_errors(debug: bool) -> Iterator[None]:
    if debug:
        handler = logging.StreamHandler()
        handler.setFormatter(_Scrubbed())
        logging.getLogger("trainer_sync").addHandler(handler)
        logging.getLogger("trainer_sync").setLevel(logging.DEBUG)
    try:
        yield
    except KeyboardInterrupt:
        say("Interrupted. Run the same command again to finish.")
        raise typer.Exit(130) from None
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as error:
        for line in scrub(traceback.format_exc()).splitlines() if debug else ():
            say(line)
        say(f"Error: {scrub(str(explain(error, 'trainer-sync')))}")
        raise typer.Exit(2 if isinstance(error, TrainerSyncError) else 1) from None


def _transfer(given: dict[str, Any], extra: Callable[[], dict[str, Any]], *, verify: bool) -> None:
    source, to, as_json = given.pop("source"), given.pop("to"), given.pop("as_json")
    with _reporting_errors(given.pop("debug")):
        from ..api import execute
        from .progress import progress
        from .report import exit_status, print_report

        # A scheduler stops a job with SIGTERM, and a script's background job starts with SIGINT ignored.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, signal.default_int_handler)
        given |= {"keys": given["keys"].value, "rename": a.pairs("--rename", given["rename"])} | extra()
        with redirect_stdout(sys.stderr), progress(watching=bool(given.get("watch"))) as observer:
            report = execute(source, to, given, verify=verify, observer=observer)
        print_report(report, as_json=as_json)
        raise typer.Exit(exit_status(report))


@app.command()
def push(
    source: a.Sources,
    to: a.To,
    project: a.Project = None,
    name: a.Name = None,
    tags: a.Tags = None,
    keys: a.Keys = a.KeyStyle.namespaced,
    rename: a.Rename = None,
    from_project: a.FromProject = None,
    match: a.Match = None,
    run: a.RunIds = None,
    include: a.Include = None,
    exclude: a.Exclude = None,
    files: a.Files = False,
    new: Annotated[bool, Option("--new", help="Make a new run although one exists under other key options.")] = False,
    start_time: Annotated[
        str | None, Option(metavar="TIME", help="When a run began, in ISO 8601, if its files do not say.")
    ] = None,
    watch: Annotated[bool, Option("--watch", help="Keep pushing as the sources grow, until interrupted.")] = False,
    interval: Annotated[float, Option(metavar="SECONDS", help="The time between polls of --watch.")] = 30,
    jobs: a.Jobs = None,
    scheduler: a.Scheduler = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Compare and report; create and change nothing.")] = False,
    as_json: a.Json = False,
    debug: a.Debug = False,
) -> None:
    """Copy whatever the destination lacks."""
    _transfer(
        dict(locals()), lambda: {"tags": a.pairs("--tag", tags), "start_time": a.moment(start_time)}, verify=False
    )


@app.command()
def verify(
    source: a.Sources,
    to: a.To,
    project: a.Project = None,
    keys: a.Keys = a.KeyStyle.namespaced,
    rename: a.Rename = None,
    from_project: a.FromProject = None,
    match: a.Match = None,
    run: a.RunIds = None,
    include: a.Include = None,
    exclude: a.Exclude = None,
    name: a.Name = None,
    files: a.Files = False,
    jobs: a.Jobs = None,
    scheduler: a.Scheduler = None,
    as_json: a.Json = False,
    debug: a.Debug = False,
) -> None:
    """Read the destination back and compare every point."""
    _transfer(dict(locals()), dict, verify=True)


@app.command()
def show(
    source: a.Sources,
    plot: Annotated[a.Many, Option(metavar="METRIC", help="Draw this metric, or those that a glob matches.")] = None,
    x: Annotated[a.Axis, Option("--x", help="The x axis of --plot.")] = a.Axis.step,
    from_project: a.FromProject = None,
    match: a.Match = None,
    run: a.RunIds = None,
    include: a.Include = None,
    exclude: a.Exclude = None,
    rename: a.Rename = None,
    name: a.Name = None,
    jobs: a.Jobs = None,
    as_json: a.Json = False,
    debug: a.Debug = False,
) -> None:
    """Show runs, metrics and curves in the terminal."""
    given = {key: value for key, value in locals().items() if key not in ("source", "plot", "x", "as_json", "debug")}
    with _reporting_errors(debug):
        from ..api import read_each
        from .show import show_runs

        runs = read_each(source, given | {"rename": a.pairs("--rename", rename)})
        raise typer.Exit(show_runs(runs, tuple(plot or ()), x.value, as_json=as_json))


@app.command()
def plugins(as_json: a.Json = False) -> None:
    """List the installed sources and exporters."""
    import json

    from .. import registry
    from .text import table

    with redirect_stdout(sys.stderr):
        found = list(registry.plugins())
    if as_json:
        print(json.dumps({"version": 1, "plugins": [plugin._asdict() for plugin in found]}, indent=2))
    else:
        print(table(("kind", "name", "package", "status"), [(*plugin[:3], plugin.problem or "ok") for plugin in found]))
