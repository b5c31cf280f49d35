"""What the built-in backends share. The names in `__all__` are public, for plugins.

- Reading: `readers` (numbers, unreadable files), `curves` (a history from separate metrics), `yamlfile`, `sqlite` with
  `sqlite_connection`, `stamps` (proof that files are unchanged) and `leftovers` (data that no reader has claimed).
- The Trainer: `conventions` (its metrics' names) and `arguments` (the settings that identify a job).
- Comparing two records of a job: `overlap`, `lacking` (points that only one has) and `attempts` (resumes).
- Writing: `description` (a run as JSON), `copies` (a copy's folder), `retraction`, and, for locks, `folders`
  and `leases`.
- Servers and patience: `http` and `waiting`.
"""

from ..errors import brief, missing_extra
from ..model import PROJECT_TAG, Series, as_bytes, as_json, counted, digest, listed, quoted, sha256
from ..storage import STAGING, Listing, Place, existing, place
from . import description
from .conventions import as_trainer_history
from .copies import NOT_OURS, CopyFolder, refuse_unlisted, remove_entries, writable
from .curves import Curve, from_curves, step_scale
from .folders import FolderLocking
from .leases import Leases, lease
from .leftovers import sql_name, unclaimed, unclaimed_tables
from .readers import integers_rounded, is_rounded, number, unused_name
from .retraction import names_by_time
from .sqlite import open_sqlite, read_sqlite
from .stamps import stamp_of, stamp_of_folder
from .waiting import backoff, holding, poll, sleep, waiting

__all__ = [
    "NOT_OURS",
    "PROJECT_TAG",
    "STAGING",
    "CopyFolder",
    "Curve",
    "FolderLocking",
    "Leases",
    "Listing",
    "Place",
    "Series",
    "as_bytes",
    "as_json",
    "as_trainer_history",
    "backoff",
    "brief",
    "counted",
    "description",
    "digest",
    "existing",
    "from_curves",
    "holding",
    "integers_rounded",
    "is_rounded",
    "lease",
    "listed",
    "missing_extra",
    "names_by_time",
    "number",
    "open_sqlite",
    "place",
    "poll",
    "quoted",
    "read_sqlite",
    "refuse_unlisted",
    "remove_entries",
    "sha256",
    "sleep",
    "sql_name",
    "stamp_of",
    "stamp_of_folder",
    "step_scale",
    "unclaimed",
    "unclaimed_tables",
    "unused_name",
    "waiting",
    "writable",
]
