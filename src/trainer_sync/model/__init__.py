"""The normalized run, and what is stored and reported about it.

- A run: `run`, with its points in `history`, their names in `metric`, its params in `values`, and its files and media
  in `asset`.
- What may add to a run: `evidence` (logs and event files), `attempt` (what a resume has left behind) and `evaluation`
  (benchmark results).
- What belongs to no run: `entity`.
- What is stored with a copy: `manifest` and `written`.
- What is reported: `note`, `ledger` and `report`, with the helpers of `formatting`.
"""

from .asset import (
    ABANDONED,
    ASSETS,
    INDEX,
    KINDS,
    OWN_FILES,
    OWN_FOLDER,
    TEXTS,
    UNCUT,
    Asset,
    Content,
    Identity,
    Index,
    IndexLine,
    Inventory,
    as_bytes,
    as_json,
    index_file,
    parse_index,
    sha256,
)
from .attempt import Attempt
from .entity import EXPERIMENTS, IN_PROJECT, Change, Entity, Mark, Need
from .evaluation import Evaluation
from .evidence import Evidence, Rank
from .formatting import counted, listed, quoted
from .history import MAX_METRICS, Bools, Floats, History, Ints, Record, Series, canonical, within
from .ledger import CHILD_RUNS, UNKNOWN, Entry, Fate
from .manifest import KeyOptions, Manifest, Rounding, Stamp, Status, Stretch, digest
from .metric import EPOCH, Metric
from .note import Note
from .report import EntityReport, NoteDetail, Outcome, Report, RunReport, Verdict
from .run import GROUP_TAG, PROJECT_TAG, Run, Text, texts_file

__all__ = [
    "ABANDONED",
    "ASSETS",
    "CHILD_RUNS",
    "EPOCH",
    "EXPERIMENTS",
    "GROUP_TAG",
    "INDEX",
    "IN_PROJECT",
    "KINDS",
    "MAX_METRICS",
    "OWN_FILES",
    "OWN_FOLDER",
    "PROJECT_TAG",
    "TEXTS",
    "UNCUT",
    "UNKNOWN",
    "Asset",
    "Attempt",
    "Bools",
    "Change",
    "Content",
    "Entity",
    "EntityReport",
    "Entry",
    "Evaluation",
    "Evidence",
    "Fate",
    "Floats",
    "History",
    "Identity",
    "Index",
    "IndexLine",
    "Ints",
    "Inventory",
    "KeyOptions",
    "Manifest",
    "Mark",
    "Metric",
    "Need",
    "Note",
    "NoteDetail",
    "Outcome",
    "Rank",
    "Record",
    "Report",
    "Rounding",
    "Run",
    "RunReport",
    "Series",
    "Stamp",
    "Status",
    "Stretch",
    "Text",
    "Verdict",
    "as_bytes",
    "as_json",
    "canonical",
    "counted",
    "digest",
    "index_file",
    "listed",
    "parse_index",
    "quoted",
    "sha256",
    "texts_file",
    "within",
]
