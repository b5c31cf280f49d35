"""The archive's layout and its table of points."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from ...errors import PermanentError, brief, missing_extra
from ...model import History, Manifest, Metric, Note, Run, Series
from ...storage import Place, place
from ...toolkit import description
from .detect import ARCHIVE_RUNS

_SMALL_PART_BYTES = 2**18


def _arrow() -> Any:
    import pyarrow.parquet

    return pyarrow


class Archive:
    """Readers of a Parquet folder skip names that begin with `_`, so the whole archive opens as one table."""

    def __init__(self, target: str) -> None:
        if find_spec("pyarrow") is None:
            raise missing_extra("A Parquet archive", "parquet")
        self.root = place(target)
        self.location, self.address = f"parquet:{self.root}", f"parquet:{self.root.resolved}"

    def description(self, run_id: str) -> Place:
        return self.root / ARCHIVE_RUNS / f"{run_id}.json"

    def files(self, run_id: str) -> Place:
        return self.root / "_files" / run_id

    def parts(self, run_id: str) -> dict[str, Place]:
        found = (self.root / "points" / run_id).listing().files
        return {name: file for name, file in found.items() if name.endswith(".parquet")}

    def run_ids(self) -> Iterator[str]:
        names = (self.root / ARCHIVE_RUNS).listing().files
        return (name.removesuffix(".json") for name in names if name.endswith(".json"))

    def ids_with_data(self) -> set[str]:
        return {run_id for folder in ("points", "_files") for run_id in (self.root / folder).listing().folders}

    def add_part(self, run_id: str, stored: dict[str, Any], history: History) -> Place:
        """A small last part is replaced by a longer one, or following a run would leave thousands."""
        arrow = _arrow()
        parts = {int(name[:-8]): part for name, part in self.parts(run_id).items() if name[:-8].isdecimal()}
        number = max(parts, default=-1) + 1
        if parts and parts[number - 1].stat().size < _SMALL_PART_BYTES:
            number -= 1
            history = History.join([self.read_parts([parts[number]]), history])
        manifest = Manifest.model_validate(stored["manifest"])
        names = history.names
        rows = np.concatenate([series.rows for series in history.series.values()])
        which = np.repeat(
            np.arange(len(names), dtype=np.int32), [len(series.rows) for series in history.series.values()]
        )
        splits = [Metric.parse(manifest.original_name(name)).split if manifest.trainer else None for name in names]

        def labels(values: list[str | None], indices: Any) -> Any:
            return arrow.array(values, arrow.string()).take(indices)

        table = arrow.table(
            {
                "run_id": labels([run_id], np.zeros_like(which)),
                "run_name": labels([stored["name"]], np.zeros_like(which)),
                "project": labels([stored["project"]], np.zeros_like(which)),
                "metric": labels(list(names), which),
                "split": labels(list(splits), which),
                "step": history.steps[rows],
                "time": arrow.array(history.times_ms[rows], arrow.timestamp("ms", "UTC")),
                "value": np.concatenate([series.values for series in history.series.values()]),
            },
            metadata={"trainer-sync.version": str(description.VERSION)},
        )
        part = self.root / "points" / run_id / f"{number:06}.parquet"
        with part.replacing() as file:
            # A dictionary would take 0.0 and -0.0 for one value.
            text = ["run_id", "run_name", "project", "metric", "split"]
            arrow.parquet.write_table(table, file, compression="zstd", use_dictionary=text, write_page_checksum=True)
        return part

    def read_parts(self, parts: list[Place]) -> History:
        arrow = _arrow()
        tables = []
        for part in parts:
            with part.open() as file:
                try:
                    # Reading ahead leaves the file with Arrow's threads, which abort the process if it exits first.
                    reader = arrow.parquet.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)
                    tables.append(reader.read(["metric", "step", "time", "value"], use_threads=False))
                except (arrow.ArrowException, OSError) as error:
                    raise PermanentError(f"{part} is damaged: {brief(error)}. Copy it again.") from error
        if not tables:
            return History()
        table = arrow.concat_tables(tables).combine_chunks()
        metrics = table["metric"].chunk(0).dictionary_encode()
        # Each record has a time of its own.
        times, first, rows = np.unique(table["time"].cast("int64").to_numpy(), return_index=True, return_inverse=True)
        codes, values = metrics.indices.to_numpy(), table["value"].to_numpy()
        groups = np.split(np.lexsort((rows, codes)), np.cumsum(np.bincount(codes))[:-1])
        series = {
            name: Series(rows[at], values[at]) for name, at in zip(metrics.dictionary.to_pylist(), groups, strict=True)
        }
        return History(table["step"].to_numpy()[first], times, series)

    def read(self, run_id: str) -> Run:
        stored, parts = description.read(self.description(run_id)), self.parts(run_id)
        lost = [name for name in stored.get("parts", ()) if name not in parts]
        notes = [
            Note.of("part_lost", "warning", f"the archive has lost points/{run_id}/{name}, so points are missing")
            for name in lost
        ]
        return description.described_run(stored, history=self.read_parts(list(parts.values())), notes=notes)
