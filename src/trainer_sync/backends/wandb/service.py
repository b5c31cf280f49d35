"""Calls into the SDK's process, with deadlines, and with its failures sorted into temporary and permanent."""

import contextlib
import json
import os
import queue
import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ...errors import PermanentError, TemporaryError, TrainerSyncError, brief
from ...model import digest
from ...privacy import scrub

# How to reach the service. Every other WANDB_ variable would put something into the runs.
_PASSED_ON = ("API_KEY", "BASE_URL", "APP_URL", "ENTITY", "INSECURE_DISABLE_SSL", "X_EXTRA_HTTP_HEADERS", "_PROXIES")
_PASSED_ON_PATHS = ("WANDB_CONFIG_DIR", "WANDB_IDENTITY_TOKEN_FILE", "WANDB_CREDENTIALS_FILE", "NETRC")
_FIXED = {
    "WANDB_MODE": "online",
    "WANDB_SILENT": "true",
    "WANDB_ERROR_REPORTING": "false",
    # By default the SDK retries a query for minutes and an upload for days.
    "WANDB_X_GRAPHQL_RETRY_MAX": "2",
    "WANDB_X_GRAPHQL_RETRY_WAIT_MIN_SECONDS": "0.2",
    "WANDB_X_GRAPHQL_RETRY_WAIT_MAX_SECONDS": "1",
    "WANDB_X_FILE_STREAM_RETRY_MAX": "6",
    "WANDB_X_FILE_STREAM_RETRY_WAIT_MIN_SECONDS": "0.2",
    "WANDB_X_FILE_STREAM_RETRY_WAIT_MAX_SECONDS": "15",
    "WANDB_X_FILE_TRANSFER_RETRY_MAX": "4",
    "WANDB_X_FILE_TRANSFER_RETRY_WAIT_MIN_SECONDS": "0.2",
}
_SECONDS = {"connect": 11, "finish": 3600, "download": 3600, "save": 3600}
_USUAL_SECONDS = 300
_PASSING = re.compile(r"(?i)giving up|refused|reset|time[d ]*out|deadline|EOF|broken pipe|connect|network|no such host")
_accounts: dict[str, dict[str, str]] = {}
"""Shared by all threads, so that one with nothing to write starts no process."""


class NotFound(PermanentError):
    pass


def _environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("WANDB_") or name.removeprefix("WANDB_") in _PASSED_ON
    }
    paths = {
        name: str(Path(os.environ[name]).expanduser().absolute()) for name in _PASSED_ON_PATHS if name in os.environ
    }
    return kept | paths | _FIXED


def _forward(stream: IO[bytes], lines: "queue.Queue[bytes]") -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put(b"")


class Service:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._lines: queue.Queue[bytes] = queue.Queue()
        self.server = scrub(os.environ.get("WANDB_BASE_URL") or "W&B")
        self._environment = _environment()
        self._login = digest(self._environment)

    @property
    def account(self) -> dict[str, str]:
        """The user's default `entity`, and the address of the `app`."""
        if self._login not in _accounts:
            self._start()
        return _accounts[self._login]

    @property
    def default_entity(self) -> str:
        if not (entity := self.account["entity"]):
            raise PermanentError("Your W&B account has no default entity. Name one, as in wandb:ENTITY/PROJECT.")
        return entity

    def _start(self) -> None:
        if self._process:
            return
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self._environment,
            start_new_session=True,
        )
        self._lines = queue.Queue()
        threading.Thread(target=_forward, args=(self._process.stdout, self._lines), daemon=True).start()
        self.call("load")  # apart, since the import alone can outlast the server's deadline on a network file system
        _accounts[self._login] = self.call("connect")

    def close(self) -> None:
        if process := self._process:
            self._process = None
            assert process.stdin is not None
            with contextlib.suppress(OSError):
                process.stdin.close()
            try:
                process.wait(5)
            except subprocess.TimeoutExpired:
                process.kill()

    def _exchange(self, name: str, arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
        self._start()
        assert self._process is not None
        assert self._process.stdin is not None
        seconds = _SECONDS.get(name, _USUAL_SECONDS)
        try:
            with contextlib.suppress(OSError):  # a dead worker shows as the end of its replies
                self._process.stdin.write(json.dumps([name, arguments]).encode() + b"\n")
                self._process.stdin.flush()
            while line := self._lines.get(timeout=seconds):
                reply = json.loads(line)
                if "error" in reply:
                    raise self.failure(reply["error"], reply["status"])
                yield reply
                if "result" in reply:
                    return
            raise TemporaryError("The W&B SDK's process ended early. Run the same command again.")
        except queue.Empty:
            self.close()
            raise TemporaryError(f"{self.server} did not answer in {seconds} s. Check WANDB_BASE_URL.") from None
        except NotFound:
            if name == "connect":
                self.close()
                raise PermanentError(f"{self.server} is not a W&B server. Check WANDB_BASE_URL.") from None
            raise
        except BaseException:
            self.close()  # its replies may be out of step, and a failed run stays "in use" in the SDK
            raise

    def call(self, name: str, /, **arguments: Any) -> Any:
        return list(self._exchange(name, arguments))[-1]["result"]

    def stream(self, name: str, /, **arguments: Any) -> Iterator[Any]:
        return (reply["item"] for reply in self._exchange(name, arguments) if "item" in reply)

    def failure(self, message: str, status: int | None = None) -> TrainerSyncError:
        spelled = re.search(r"(?i)(?:error|status|HTTP|code|upload)\W{0,3}([45]\d\d)\b|\b([45]\d\d) [A-Z]", message)
        status = status or (int(spelled[1] or spelled[2]) if spelled else None)
        key = os.environ.get("WANDB_API_KEY")
        said = brief(scrub(message.replace(key, "***") if key else message))
        if re.search(r"(?i)no api key|api.key not configured|not logged in.*wandb login", message):
            return PermanentError(
                "No W&B API key was found. Run `wandb login` or set WANDB_API_KEY, or use --to wandb-offline."
            )
        if status in (401, 403) or (status is None and re.search(r"(?i)API key (must|is invalid|may only)", message)):
            return PermanentError(
                f"{self.server} refused the login or the access ({said}). "
                "Check the entity, and run `wandb login --relogin` or set WANDB_API_KEY."
            )
        if status == 404 or "Could not find" in message:
            return NotFound(f"{self.server}: {said}. Check the entity and the project.")
        if (status and (status >= 500 or status in (408, 429))) or (status is None and _PASSING.search(message)):
            return TemporaryError(
                f"{self.server} does not answer properly ({said}). Check WANDB_BASE_URL and the network."
            )
        return PermanentError(f"{self.server} refused the request ({said}).")
