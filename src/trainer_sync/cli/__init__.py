"""The command line: arguments and display."""

import io
import os
import sys


def main() -> None:
    # No linear algebra is done here, and starting OpenBLAS's threads is a good part of a small push.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    from .commands import app

    app(prog_name="trainer-sync")
