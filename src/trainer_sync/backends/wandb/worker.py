"""The W&B SDK in a process of its own, answering one JSON line with another.

The SDK keeps its settings, its login and "the" run in globals that it fills from the environment and the working
directory. Here those are ours: nothing stray gets into a run, a training script's own W&B run is left alone, and a
call that hangs can be killed. This file is run as a script, and imports nothing from trainer-sync.
"""

import glob
import json
import os
import queue
import shutil
import signal
import tempfile
import threading
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

_PAGE = 1000
_WIDEST_PAGE = 2**31 - 1


def _header(run: Any) -> dict[str, Any]:
    return {
        "id": run.id,
        "name": run.name or run.id,
        "state": run.state,
        "config": run.config,
        "summary": run.summary_metrics,
        "definitions": run.rawconfig.get("_wandb", {}).get("m") or [],
        "labels": run.tags or [],
        "description": run.notes,
        "group": run.group,
        "sweep": run.sweep_name,
        "job_type": run.job_type,
        "created": run.created_at,
        "heartbeat": run.heartbeat_at,
        "lines": run.history_line_count or 0,
        "system_metrics": len(run.system_metrics or ()),
    }


def _windows(run: Any, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Step ranges to scan, each with its page width. A page spans steps, not rows, so gaps need wide pages."""
    lines = run.history_line_count or 0
    if stop - start <= 5 * (lines + _PAGE):
        yield start, stop, _PAGE
        return
    sample = sorted({row["_step"] for row in run.history(samples=500, pandas=False) if "_step" in row})
    stride = max(_PAGE * len(sample) // max(lines, 1), 1)
    edges = [start, *(step for step in sample[::stride] if start < step < stop), stop]
    for low, high in pairwise(edges):
        yield low, high, min(high - low, _WIDEST_PAGE)


class _Calls:
    def __init__(self) -> None:
        self._wandb: Any = None
        self._client: Any = None
        self._session: Any = None

    def load(self) -> None:
        import wandb

        self._wandb = wandb

    def connect(self) -> dict[str, Any]:
        # The short limit finds a silent server quickly; the long one lets a large page through.
        entity = self._wandb.Api(timeout=5).default_entity
        self._client = self._wandb.Api(timeout=120)
        settings = self._client.settings
        return {"entity": settings["entity"] or entity, "app": self._app_url(settings["base_url"])}

    def _app_url(self, base_url: str) -> str:
        if not hasattr(self._wandb.Settings, "app_url"):  # an older SDK
            return str(self._wandb.util.app_url(base_url))
        return str(self._wandb.Settings(base_url=base_url, app_url_override=os.environ.get("WANDB_APP_URL")).app_url)

    def _run(self, path: str) -> Any:
        self._client.flush()
        return self._client.run(path)

    def projects(self, entity: str) -> list[str]:
        return [project.name for project in self._client.projects(entity)]

    def runs(self, path: str) -> Iterator[dict[str, Any]]:
        self._client.flush()
        runs = self._client.runs(path, per_page=200, lazy=False, include_sweeps=False)
        for at, run in enumerate(runs):
            yield _header(run)
            runs.objects[at] = None  # it would keep the whole project in memory

    def header(self, path: str) -> dict[str, Any]:
        return _header(self._run(path))

    def next_step(self, path: str) -> int:
        return int(self._run(path).lastHistoryStep) + 1

    def rows(self, path: str, start: int) -> Iterator[dict[str, Any]]:
        run = self._run(path)
        for low, high, width in _windows(run, start, run.lastHistoryStep + 1):
            yield from run.scan_history(page_size=width, min_step=low, max_step=high)

    def files(self, path: str) -> dict[str, int]:
        return {file.name: file.size for file in self._run(path).files(per_page=500)}

    def download(self, path: str, name: str, folder: str) -> str:
        with self._run(path).file(name).download(root=folder, replace=True) as file:
            return str(file.name)

    def relabel(self, path: str, config: dict[str, Any], labels: list[str]) -> None:
        run = self._run(path)
        run.config.update(config)
        run.tags = labels
        run.update()

    def open(self, axis: str, **run: Any) -> None:
        settings = self._wandb.Settings(
            x_disable_machine_info=True,
            x_disable_stats=True,
            x_disable_meta=True,
            x_save_requirements=False,
            console="off",
            program="trainer-sync",
            host="trainer-sync",
            disable_git=True,
            disable_code=True,
            save_code=False,
            disable_job_creation=True,
            sagemaker_disable=True,
            symlink=False,
            init_timeout=60,
        )
        self._session = self._wandb.init(**run, resume="allow", reinit="create_new", settings=settings)
        # A resumed run forgets its definitions.
        self._session.define_metric(axis)
        self._session.define_metric("*", step_metric=axis, step_sync=True)

    def log(self, rows: list[dict[str, Any]], start: int) -> None:
        # With explicit steps, the SDK drops any row that a killed push did get through.
        for step, row in enumerate(rows, start):
            self._session.log(row, step=step, commit=True)

    def save(self, name: str, local: str) -> None:
        target = Path(self._session.dir, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(local, target)
        self._session.save(glob.escape(str(target)), base_path=self._session.dir, policy="end")

    def finish(self, summary: dict[str, Any], exit_code: int) -> str | None:
        """What the SDK logged of a refused upload, of which `finish` itself says nothing."""
        session, self._session = self._session, None
        folder = Path(session.dir).parent
        session.summary.update(summary)
        session.finish(exit_code=exit_code)
        log = folder / "logs" / "debug-internal.log"
        lines = log.read_text(errors="replace").splitlines() if log.exists() else []
        shutil.rmtree(folder, ignore_errors=True)
        return next((line for line in lines if "filestream: fatal error" in line), None)


def _status(error: BaseException | None) -> int | None:
    while error:
        response = getattr(error, "response", None)
        if status := getattr(response, "status_code", None) or getattr(response, "http_status", None):
            return int(status)
        error = getattr(error, "exc", None) or error.__cause__ or error.__context__
    return None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(2, 1)
    # On Windows, a thread that waits on standard input blocks the loading of libraries and the start of processes.
    incoming = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    home = tempfile.mkdtemp(prefix="trainer-sync-wandb-")
    os.chdir(home)
    os.environ.update(dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"), home))
    requests: queue.Queue[bytes] = queue.Queue()

    def listen() -> None:
        for line in incoming:
            requests.put(line)
        # The caller has finished or died. Going on with an upload could race with its next try.
        shutil.rmtree(home, ignore_errors=True)
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(0)

    def reply(**message: Any) -> None:
        replies.write(json.dumps(message, default=str) + "\n")
        replies.flush()

    threading.Thread(target=listen, daemon=True).start()
    calls = _Calls()
    while True:
        name, arguments = json.loads(requests.get())
        try:
            result = getattr(calls, name)(**arguments)
            for item in result if isinstance(result, Iterator) else ():
                reply(item=item)
            reply(result=None if isinstance(result, Iterator) else result)
        except Exception as error:
            reply(error=f"{type(error).__name__}: {error}", status=_status(error))


if __name__ == "__main__":
    main()
