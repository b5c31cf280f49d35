"""The command line: arguments and display.

`commands` has one function for each command, `arguments` their parameters, and `help` the pages of `--help`.
While a command runs, `progress` shows how far it is, `consent` asks before a large copy, and `signals` handles Ctrl-C.
`report` prints the result, with the notes that `notes` has grouped. `text` wraps lines and lays out tables.
`show` and `trust` do the work of the commands of those names.
"""

import atexit
import gc
import io
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typer.models import CommandInfo


def _name_of(command: "CommandInfo") -> str:
    return command.name or getattr(command.callback, "__name__", "")


def main() -> None:
    # No linear algebra is done here, and starting OpenBLAS's threads is a good part of a small push.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports and parsing make millions of objects and next to no cycles, so collect rarely, and not at all at exit.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    from .commands import app
    from .signals import ending_on_signals

    # Typer would build the options of every command, although only one is run.
    named = [command for command in app.registered_commands if _name_of(command) in sys.argv[1:2]]
    app.registered_commands = named or app.registered_commands
    with ending_on_signals():
        # On Windows, Click would replace a glob such as `--match run*` with the files that it matches.
        app(prog_name="trainer-sync", windows_expand_args=False)
