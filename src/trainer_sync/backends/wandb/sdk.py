"""What the W&B SDK is used for, apart from its settings, and the private names that this takes."""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...errors import PermanentError, TemporaryError, brief
from ...privacy import scrub
from ...toolkit import backoff, poll, waiting

_SCAN = """
import json, wandb
entity, project, name, windows = json.load(open("request"))
# Api.run() would take the words "runs" and "sweeps" out of the path.
runs = wandb.Api(timeout=120).runs(f"{entity}/{project}", {"name": name})
run = next(run for run in runs if run.id == name)
with open("rows", "w") as file:
    for low, high, width in windows:
        for row in run.scan_history(page_size=width, min_step=low, max_step=high):
            print(json.dumps(row), file=file)
"""
_SCAN_SECONDS = 3600
_REPORTING = "WANDB_ERROR_REPORTING"
_importing = threading.Lock()


@cache
def package() -> Any:
    """Older SDKs set up their error reporting on import. The variable is put back: it may be a training script's."""
    with _importing:
        before = os.environ.get(_REPORTING)
        os.environ[_REPORTING] = "false"
        try:
            import wandb
        finally:
            if before is None:
                del os.environ[_REPORTING]
            else:
                os.environ[_REPORTING] = before
    return wandb


@cache
def record_class() -> Any:
    """The message of a `.wandb` file."""
    package()
    from wandb.proto.wandb_internal_pb2 import Record

    return Record


@cache
def release() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version("wandb"))[:3]))


def _version() -> tuple[int, ...]:
    return release()[:2]


def reads_exports() -> bool:
    return _version() >= (0, 28)


def announces_sync() -> bool:
    """Whether `wandb sync` always leaves a mark beside a file before it uploads it, and not only afterwards."""
    return _version() >= (0, 30)


def scan_history(
    path: Sequence[str], windows: Sequence[tuple[int, int, int]], login: dict[str, str | None]
) -> Iterator[dict[str, Any]]:
    """The rows of a run that the service has moved into Parquet files, for which the SDK has a reader.

    It gets a process and a folder of its own: it keeps its login in globals, and never refreshes a file in its cache.
    """
    if not reads_exports():
        raise PermanentError(f"Some rows of {'/'.join(path)} need a newer SDK to be read. Run: pip install -U wandb")
    paths = ("WANDB_CONFIG_DIR", "WANDB_CREDENTIALS_FILE", "NETRC", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
    with tempfile.TemporaryDirectory(prefix="wandb-", ignore_cleanup_errors=True) as home:
        environment = os.environ | {
            name: str(Path(os.environ[name]).expanduser().absolute()) for name in paths if os.environ.get(name)
        }
        environment |= dict.fromkeys(("TMPDIR", "TEMP", "TMP", "WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), home)
        environment |= {"WANDB_MODE": "online", "WANDB_SILENT": "true", "WANDB_ERROR_REPORTING": "false"}
        Path(home, "request").write_text(json.dumps([*path, windows]))
        with Path(home, "errors").open("w+", errors="replace") as errors, waiting(f"W&B's export of {'/'.join(path)}"):
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", _SCAN],
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                cwd=home,
                env={name: value for name, value in (environment | login).items() if value is not None},
            )
            try:
                poll(lambda: process.poll() is not None, _SCAN_SECONDS, backoff(0.01, 0.1))
            finally:
                process.kill()
            if process.wait():
                errors.seek(0)
                cause = brief(scrub(errors.read().strip().rpartition("\n")[2])) or "it did not finish"
                raise TemporaryError(
                    f"The W&B SDK could not read {'/'.join(path)} ({cause}). Run the same command again."
                )
        with Path(home, "rows").open() as rows:
            yield from map(json.loads, rows)
