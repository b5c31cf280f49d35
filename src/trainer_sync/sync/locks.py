"""Keeps two pushes on one machine from writing the same run at once."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..model import digest


class Turns:
    """Locks for one destination, and a journal of the fingerprints written to it from this machine.

    A push lists its destination once. The journal tells it when another process has since written a run that it is
    about to write, so that it lists again. It is no ledger: losing it between pushes changes nothing.
    """

    def __init__(self, address: str) -> None:
        user = os.getuid() if hasattr(os, "getuid") else ""
        self._folder = Path(tempfile.gettempdir(), f"trainer-sync-{user}", digest(address))
        self._journal = self._folder / "journal"
        self._token = os.urandom(6).hex()
        self._offset = 0
        self.unfinished: set[str] = set()
        """Writes that others have begun and not ended. A listing may have missed them."""

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        from filelock import FileLock

        self._folder.parent.mkdir(mode=0o700, exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        with FileLock(self._folder / f"{name}.lock"):
            yield

    @contextmanager
    def writing(self, fingerprint: str) -> Iterator[None]:
        self._log(f"begins {fingerprint}")
        yield
        self._log(f"ends {fingerprint}")

    def _log(self, line: str) -> None:
        with self._journal.open("ab") as journal:
            journal.write(f"{self._token} {line}\n".encode())

    def written_by_others(self) -> set[str]:
        """The fingerprints that others have touched since the last call."""
        try:
            with self._journal.open("rb") as journal:
                journal.seek(self._offset)
                lines, newline, _ = journal.read().rpartition(b"\n")
        except FileNotFoundError:
            return set()
        self._offset += len(lines) + len(newline)
        touched = set()
        for token, event, fingerprint in re.findall(r"(\w{12}) (begins|ends) (\w+)", lines.decode(errors="replace")):
            if event == "ends":
                self.unfinished.discard(fingerprint)
            if token != self._token:
                touched.add(fingerprint)
                self.unfinished.update([fingerprint] if event == "begins" else [])
        return touched
