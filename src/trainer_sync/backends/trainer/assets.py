"""What a run's folder holds besides scalars: TRL's tables, and the images and the like in its event files."""

import json
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...errors import PermanentError, brief, missing_extra
from ...model import Asset, Entry, Fate, History, Inventory, as_json
from ...storage import Place
from .clock import logged_times
from .layout import RunFolder

if TYPE_CHECKING:
    from ..tensorboard.asset_reader import AssetLog
    from ..tensorboard.reader import EventLog

_TABLES = "completions"
_TABLE = re.compile(r"completions_(\d{1,18})\.parquet")


def saved_tables(folder: RunFolder) -> dict[int, Place]:
    """TRL's files of completions, by step."""
    files = (folder.place / _TABLES).listing().files if (folder.place / _TABLES).is_dir() else {}
    return {int(match[1]): file for name, file in files.items() if (match := _TABLE.fullmatch(name))}


def counts(folder: RunFolder, logs: Iterable["EventLog"]) -> Counter[str]:
    """For `Run.uncarried`. A plain push lists no assets where this is empty, so a file without scalars counts too."""
    total = Counter(tables=len(saved_tables(folder)))
    for log in logs:
        total += log.left_behind + Counter(text=len(list(log.plain_texts())))
    return +total


def _table_as_json(file: Place, _: Path) -> bytes:
    import pyarrow.parquet

    with file.open() as stream:
        try:
            table = pyarrow.parquet.ParquetFile(stream).read(use_threads=False)
        except (pyarrow.ArrowException, OSError) as error:
            raise PermanentError(f"{file} is damaged: {brief(error)}. Copy it again.") from error
    rows = list(zip(*(column.to_pylist() for column in table.columns), strict=True))
    return as_json({"columns": table.column_names, "data": json.loads(json.dumps(rows, default=str))})


def _add_tables(folder: RunFolder, steps: set[int], inventory: Inventory) -> None:
    for step, file in saved_tables(folder).items():
        if step not in steps:
            cause = "the run has no record at its step"
            inventory.others.append(Entry("tables", str(file), cause, fate=Fate.NOT_CHOSEN, key=step))
        elif find_spec("pyarrow") is None:
            cause = str(missing_extra("reading it", "parquet"))
            inventory.others.append(Entry("tables", str(file), cause, fate=Fate.NOT_CHECKED))
        else:
            size, mtime = file.stat()
            version = f"{size}-{mtime}"
            fetch = partial(_table_as_json, file)
            inventory.assets.append(
                Asset(kind="tables", name=_TABLES, step=step, size=size, version=version, fetch=fetch)
            )


class _Attempts:
    """Tells which assets belong to a history: those whose attempt logged the records near them.

    `runs/` can also hold other attempts and runs. An attempt is an index into `_logs`, and -1 stands for none.
    """

    def __init__(self, logs: list["AssetLog"], history: History) -> None:
        # The other files are those of evaluate(), and of a callback with a writer of its own.
        opening = [log for log in logs if log.log.json_text("args") or "train/loss" in log.log.history.series]
        self._logs = sorted(opening or logs, key=lambda log: log.log.began_ms or 0)
        self._began = [log.log.began_ms or 0 for log in self._logs]
        writer = np.full(len(history), -1)
        matches = [~np.isnan(logged_times(history, log.log.history)) for log in self._logs]
        # Where attempts logged the same values, the one that has the most of this history wins.
        for at in sorted(range(len(matches)), key=lambda at: int(matches[at].sum())):
            writer[matches[at]] = at
        # A record that no file has keeps its place, so that nobody's values pass for that stretch.
        by_step = dict.fromkeys(history.steps.tolist(), -1)
        by_step |= zip(history.steps[writer >= 0].tolist(), writer[writer >= 0].tolist(), strict=True)
        self._steps = sorted(by_step)
        self._writers = [by_step[step] for step in self._steps]
        self._logged = {(self._attempt(log, asset), asset.identity[:3]) for log in logs for _, asset in log.assets}

    def _attempt(self, log: "AssetLog", asset: Asset) -> int:
        return self._logs.index(log) if log in self._logs else max(bisect_right(self._began, asset.time_ms or 0) - 1, 0)

    def belongs(self, log: "AssetLog", asset: Asset) -> bool:
        at = bisect_left(self._steps, asset.step or 0)
        attempt = self._attempt(log, asset)
        is_ours = at < len(self._steps) and attempt == self._writers[at]
        if 0 < at < len(self._steps) and not is_ours and self._writers[at] >= 0:
            # A run was resumed between two records, so the values before its checkpoint are the former attempt's.
            is_repeated = (self._writers[at], asset.identity[:3]) in self._logged
            is_ours = attempt == self._writers[at - 1] and asset.step != self._steps[at] and not is_repeated
        return is_ours


def inventory(folder: RunFolder, event_files: list[Place], history: History, others: list[History] | None) -> Inventory:
    """The assets of one history, and entries for what the folder has besides.

    `others` has the folder's other histories if this is the latest, and is None otherwise. Only the latest gets the
    entries, each with its last step as the key, and the tables, since TRL overwrites a step's table.
    """
    contents = Inventory()
    if others is not None:
        _add_tables(folder, set(history.steps.tolist()), contents)
    if not event_files:
        return contents
    from ..tensorboard.asset_reader import assets_of, read_logs

    unread = Inventory()
    logs = read_logs(event_files, unread)
    logged = assets_of(logs, _Attempts(logs, history).belongs)
    tables = {asset.identity for asset in contents.assets}
    contents.assets += [asset for asset in logged if asset.identity not in tables]
    if others is not None:
        # Reading the run has recorded the points that damage costs.
        contents.others += [entry for entry in unread.others if entry.kind != "points"]
        attempts = [_Attempts(logs, run_history) for run_history in (history, *others)]
        unclaimed = assets_of(logs, lambda log, asset: not any(owner.belongs(log, asset) for owner in attempts))
        cause = "another attempt logged them, or they lie past the state's last step"
        steps: dict[tuple[str, str], list[int]] = {}
        for asset in unclaimed:
            steps.setdefault((asset.kind, asset.name), []).append(asset.step or 0)
        for (kind, name), asset_steps in steps.items():
            contents.others.append(Entry(kind, name, cause, len(asset_steps), Fate.NOT_CHOSEN, key=max(asset_steps)))
    return contents
