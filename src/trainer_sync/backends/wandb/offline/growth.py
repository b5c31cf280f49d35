"""Lets a run's newest offline folder take further rows, so that following a run does not leave a folder for each push.

`wandb sync` uploads a file once, and doubles its rows if it is made to do so again. So a folder grows only until
`wandb sync` touches it.
"""

import re
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

from ....errors import TemporaryError
from ....model import INDEX
from ....toolkit.readers import Damaged
from .. import sdk
from .framing import payloads

_STAMP = "%Y%m%d_%H%M%S"
FIXED_FOLDERS = 8
"""A run that is pushed now and then has no need to change a folder, which somebody may have copied."""
_OPEN_FOR = timedelta(hours=1)
# Growing copies the file, so its size is tied to that of the write: a few hundred such writes fill it.
_BYTES_A_POINT = 20_000
_LEAST_BYTES = 2**17
_MOST_BYTES = 2**24
_HISTORY = b"\x12"
"""How a serialized record begins if it is a row."""
_REWRITTEN = Counter(run=1, summary=2, metric=2, files=1, exit=1)
"""How many records of each type a write makes anew. Any more are somebody else's, and growing would drop them."""


def _began(file: Path) -> datetime | None:
    stamp = re.search(r"\d{8}_\d{6}", file.parent.name)
    return datetime.strptime(stamp[0], _STAMP) if stamp else None


def folder_name(run_id: str, newest: Path | None) -> str:
    """A name that sorts after the run's `newest` folder, since folders are read and uploaded in that order."""
    moment = datetime.now()
    if newest and (began := _began(newest)):
        moment = max(moment, began + timedelta(seconds=1))
    return f"offline-run-{moment.strftime(_STAMP)}-{run_id}"


def has_sync_begun(file: Path) -> bool:
    """Whether `wandb sync` has left a marker: `syncstate` before its first request, or `synced` at its end."""
    return any(Path(f"{file}.{ending}").exists() for ending in ("syncstate", "synced"))


def _move(path: str, source: Path, target: Path) -> None:
    (target / path).parent.mkdir(parents=True, exist_ok=True)
    (source / path).replace(target / path)


@dataclass
class OpenFolder:
    """A run's newest folder, which can still take a write."""

    file: Path
    records: list[bytes]
    """The file's records, without those that each write makes anew."""
    paths: list[str]
    """The run files that those records have `wandb sync` upload."""

    def take(self, staged: Path, file: Path, paths: list[str]) -> None:
        """Replacing the `.wandb` file is the step that counts.

        Before it come the files that its rows name. After it come those that a push would take for proof, the index
        last, so that the next push sends whatever a kill has kept back.
        """
        folder = self.file.parent
        media = {path for path in paths if path.startswith("media/")}
        for blob in list(staged.glob("artifacts/*")):
            _move(f"artifacts/{blob.name}", staged, folder)
        for path in media:
            _move(f"files/{path}", staged, folder)
        if has_sync_begun(self.file):
            raise TemporaryError(f"`wandb sync` has just begun to upload {folder}. Push again.")
        file.replace(self.file)
        for path in sorted({*paths} - media, key=lambda path: path == INDEX):
            _move(f"files/{path}", staged, folder)


def open_folder(newest: Path, folders: int, points: int) -> OpenFolder | None:
    """The newest of a run's folders, if it can take a write of so many points."""
    began = _began(newest)
    size_limit = min(max(points * _BYTES_A_POINT, _LEAST_BYTES), _MOST_BYTES)
    if folders < FIXED_FOLDERS or not began or datetime.now() > began + _OPEN_FOR or newest.stat().st_size > size_limit:
        return None
    if has_sync_begun(newest) or not sdk.announces_sync():
        return None
    folder = OpenFolder(newest, [], [])
    replaced = Counter[str]()
    try:
        with newest.open("rb") as stream:
            for payload in payloads(stream):
                record = None if payload.startswith(_HISTORY) else sdk.record_class().FromString(payload)
                if record is None or record.WhichOneof("record_type") in ("artifact", "stats", "output_raw"):
                    folder.records.append(payload)
                else:
                    replaced[str(record.WhichOneof("record_type"))] += 1
                    folder.paths += [file.path for file in record.files.files]
    except Damaged:
        return None
    return folder if replaced <= _REWRITTEN else None
