"""Lets writers on several machines share a destination that is a folder, on a disk or in an object store."""

import json
import math
import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, suppress

from ..contract import Follows, HasTimeout, Held, Locking, Wanted
from ..model import Manifest
from ..storage import LOCKS, STAGING, Place
from .leases import lease


class _LeaseFiles:
    def __init__(self, folder: Place) -> None:
        self._folder = folder

    def read(self) -> dict[str, float]:
        expiries = {}
        for holder, file in self._folder.listing().files.items():
            try:
                expiries[holder] = float(file.read(100))
            except (OSError, ValueError):  # its holder is just renewing it, or letting go
                expiries[holder] = math.inf
        return expiries

    def write(self, holder: str, expiry: float) -> None:
        (self._folder / holder).write(repr(expiry).encode())

    def remove(self, holder: str) -> None:
        with suppress(FileNotFoundError):
            (self._folder / holder).remove()


class _Announcements:
    """The runs that have been made with one fingerprint, each under a token that begins with its manifest's key.

    On a disk they are the lines of one file. An object store cannot append, so there each is a file of its own.
    """

    def __init__(self, shared: Place, fingerprint: str) -> None:
        self._folder = shared / "runs" / fingerprint
        self._file = (shared / f"{fingerprint}.runs").local
        self._lines: dict[str, str] = {}

    def add(self, key: str, run_id: str) -> None:
        token = f"{key}-{os.urandom(6).hex()}"
        if self._file is None:
            (self._folder / token).write(run_id.encode())
            return
        self._file.parent.mkdir(parents=True, exist_ok=True)
        with self._file.open("a", encoding="ascii") as file:
            # The line break comes first, so that it ends a line that a kill has cut short.
            file.write(f"\n{token} {json.dumps(run_id)}")

    def tokens(self) -> list[str]:
        """The oldest first."""
        if self._file is None:
            files = self._folder.listing().files
            return sorted(files, key=lambda token: files[token].stat().mtime or 0)
        try:
            lines = self._file.read_text(encoding="ascii", errors="replace").splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return []
        self._lines = dict(line.split(" ", 1) for line in lines if " " in line)
        return list(self._lines)

    def run_id(self, token: str) -> str | None:
        if self._file is None:
            return (self._folder / token).read(4096).decode()
        try:
            return str(json.loads(self._lines[token]))
        except ValueError:  # its writer was killed before it made the run
            return None


class FolderLocking(Locking, Follows, HasTimeout):
    """A disk has lock files, and an object store leases. Both get an index by which a writer finds another's run."""

    def __init__(self, root: Place) -> None:
        self._locks = root / LOCKS
        self.lock_folder = self._locks.local
        # A lock file can go once it is released, whereas the index serves every push that is still running.
        self._announced = root / f"{STAGING}-index" if root.local else self._locks
        self._reported: dict[tuple[str | None, str], set[str]] = {}
        """By project and fingerprint, the announcements that `lookup` has answered for."""

    def announce(self, run_id: str, manifest: Manifest) -> None:
        """To be called before the run is made."""
        _Announcements(self._announced, manifest.fingerprint).add(manifest.key, run_id)

    def lock(self, wanted: Wanted, holder: str) -> AbstractContextManager[Callable[[], None]]:
        return lease(_LeaseFiles(self._locks / "leases" / wanted.fingerprint), holder, self.timeout)

    def lookup(self, wanted: Wanted) -> Iterable[Held]:
        """The runs of a sweep may share a fingerprint, so one with another key is given only when it is new."""
        announcements = _Announcements(self._announced, wanted.fingerprint)
        tokens = announcements.tokens()
        reported = self._reported.get((wanted.project, wanted.fingerprint), set())
        announced = {
            token: announcements.run_id(token)
            for token in tokens
            if token not in reported or token.startswith(wanted.key)
        }
        ids = {held.id for held in wanted.candidates} | set(filter(None, announced.values()))
        runs = {}
        for run_id in sorted(ids):
            if held := self.held(run_id, wanted.project):
                runs[run_id] = held
        if tokens and tokens[-1] in announced and announced[tokens[-1]] not in runs:
            tokens.pop()  # its writer may be just about to make it
        self._reported[wanted.project, wanted.fingerprint] = set(tokens)
        return list(runs.values())
