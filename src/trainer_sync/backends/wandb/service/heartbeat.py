"""Keeps runs showing as running. W&B calls a run crashed once it has heard nothing of it for some minutes."""

import atexit
import threading
from contextlib import closing, suppress
from typing import Any

from ..login import Login
from .client import RunPath, Service

SECONDS = 30.0
_TIMEOUT = 10
_running: set[tuple[Login, RunPath]] = set()
_lock = threading.Lock()
"""Held during a post, since a heartbeat that arrives after a run's end would revive the run."""
_thread: threading.Thread | None = None


def _post_to_all(content: dict[str, Any]) -> None:
    runs = list(_running)
    for login in {login for login, _ in runs}:
        # A server that does not answer for one run is not asked about the others.
        with suppress(Exception), closing(Service(_TIMEOUT, login)) as service:
            for run_login, path in runs:
                with _lock:
                    if run_login == login and (login, path) in _running:
                        service.send("POST", path.stream, json=content)


def _beat() -> None:
    global _thread
    while True:
        threading.Event().wait(SECONDS)  # not `sleep`: this holds nobody up
        _post_to_all({})
        with _lock:
            if not _running:
                _thread = None
                return


def start(login: Login, path: RunPath) -> None:
    global _thread
    with _lock:
        _running.add((login, path))
        if not (_thread and _thread.is_alive()):
            _thread = threading.Thread(target=_beat, name="trainer-sync-heartbeat", daemon=True)
            _thread.start()


def stop(login: Login, path: RunPath) -> None:
    with _lock:
        _running.discard((login, path))


@atexit.register
def _end_all() -> None:
    """Nobody follows these runs from here on, and a crash would set off W&B's alerts."""
    with suppress(KeyboardInterrupt):
        _post_to_all({"complete": True, "exitcode": 0})
    _running.clear()
