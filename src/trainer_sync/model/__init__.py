"""The normalized run, and what is stored and reported about it."""

from .asset import (
    ASSETS,
    INDEX,
    KINDS,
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
from .evidence import Evidence, Rank
from .history import MAX_METRICS, Bools, Floats, History, Ints, Record, Series, canonical, within
from .ledger import CHILD_RUNS, UNKNOWN, Entry, Fate
from .manifest import KeyOptions, Manifest, Rounding, Status, Stretch, digest
from .metric import EPOCH, Metric
from .note import Note
from .report import NoteDetail, Outcome, Report, RunReport, Verdict
from .run import GROUP_TAG, PROJECT_TAG, TEXTS, Run, Text, texts_file
from .words import counted, listed, quoted

__all__ = [
    "ASSETS",
    "CHILD_RUNS",
    "EPOCH",
    "GROUP_TAG",
    "INDEX",
    "KINDS",
    "MAX_METRICS",
    "PROJECT_TAG",
    "TEXTS",
    "UNKNOWN",
    "Asset",
    "Bools",
    "Content",
    "Entry",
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
    "Metric",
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
