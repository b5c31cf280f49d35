"""How a table of points is recognised: by its columns."""

from collections.abc import Sequence

from ...contract import Detector
from ...storage import Place
from ...storage.encoding import as_text

COLUMNS = ("run", "metric", "step", "epoch", "time", "value", "record", "estimated_time", "trainer_sync")
FRAME_COLUMNS = COLUMNS[:6]
"""Those of `trainer_sync.frame`, which pandas may have saved."""
_GLANCE_BYTES = 4096


def is_header(text: bytes) -> bool:
    return b"estimated_time" in text and b"trainer_sync" in text


def is_frame(header: Sequence[str]) -> bool:
    """Params may follow these columns, and pandas' index, which has no name, may come first."""
    return tuple(filter(None, header))[: len(FRAME_COLUMNS)] == FRAME_COLUMNS and "record" not in header


def _schema_of(file: Place) -> bytes:
    """A Parquet file ends with its footer's length, and the footer begins with the columns."""
    end = file.stat().size - 8
    length = int.from_bytes(file.read_range(end, 4), "little") if end > 0 else 0
    return file.read_range(end - length, _GLANCE_BYTES) if 0 < length < end else b""


class PointsDetector(Detector):
    """Only a file that is named counts. In a tree it would double the runs that it was made from."""

    priority = 10
    searches_trees = False

    def reads(self, file: Place) -> bool:
        if file.name.lower().endswith(".parquet"):
            schema = _schema_of(file)
            return is_header(schema) or all(name.encode() in schema for name in FRAME_COLUMNS)
        if file.name.lower().endswith(".csv"):
            header = as_text(file.read_range(0, _GLANCE_BYTES)).partition("\n")[0]
            return is_header(header.encode()) or is_frame(header.strip().split(","))
        return False
