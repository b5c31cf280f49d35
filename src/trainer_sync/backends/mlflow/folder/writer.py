"""Writes an `mlruns/` folder through MLflow's own store, except where a kill would leave that store damaged."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import yaml

from ....errors import PermanentError
from ....model import History
from ....storage import STAGING
from .. import sdk
from ..extras import Dataset
from ..failures import as_our_errors
from ..store import EXPERIMENT_KIND, DirectWriter, Header, batches, metric_batches, points_by_key
from ..tags import NAME, USER, manifest_in
from ..tally import Tally, tally_of
from .metric_files import parse, sizes_in, without

_TAIL_BYTES = 2**16


def _drop_torn_line(file: Path) -> int:
    """A kill may have cut the last line short, and the next one would run into it. Returns the file's size."""
    with suppress(FileNotFoundError), file.open("r+b") as lines:
        size = lines.seek(0, os.SEEK_END)
        start = lines.seek(max(size - _TAIL_BYTES, 0))
        tail = lines.read()
        if not tail.endswith(b"\n"):
            lines.truncate(start + tail.rfind(b"\n") + 1)
        return lines.seek(0, os.SEEK_END)
    return 0


def _replace(run: Path, file: Path, data: bytes, *, durably: bool = False) -> None:
    """Replaces a file atomically.

    The new file waits in the run's folder, since MLflow would take one in `metrics/` for a metric.
    """
    staged = run / STAGING
    try:
        with staged.open("wb") as stream:
            stream.write(data)
            if durably:
                stream.flush()
                os.fsync(stream.fileno())
        file.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(file)
    except BaseException:
        staged.unlink(missing_ok=True)
        raise


@contextmanager
def _scratch(parent: Path, key: str) -> Iterator[Path]:
    """A folder for a store of its own. The caller has the lock for `key`, so what is there already is a kill's."""
    folder = parent / f"{STAGING}-{key}"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class FolderWriter(DirectWriter):
    def __init__(self, root: Path, where: str, folder_of: Callable[[str], Path]) -> None:
        self._root = root
        self._where = where
        self._folder_of = folder_of
        self._types = sdk.entities()
        self._offsets: dict[Path, int] = {}
        """Where the write that is under way began in each metric's file."""
        with as_our_errors(where):
            self._store = sdk.file_store(root.as_uri())
            if [entry.name for entry in root.iterdir()] == [".trash"]:  # made for the locks
                sdk.create_default_experiment(self._store)

    def create_experiment(self, name: str, old_id: str | None = None) -> str:
        with as_our_errors(self._where):
            return str(self._store.create_experiment(name, None, [self._types.ExperimentTag(*EXPERIMENT_KIND)]))

    def tag_experiment(self, experiment_id: str, tags: dict[str, str]) -> None:
        with as_our_errors(self._where):
            for tag in tags.items():
                self._store.set_experiment_tag(experiment_id, self._types.ExperimentTag(*tag))

    def create_run(self, experiment_id: str, name: str, start_ms: int, tags: dict[str, str], old_id: str | None) -> str:
        entries = [self._types.RunTag(*tag) for tag in tags.items()]
        experiment = self._root / experiment_id
        manifest = manifest_in(tags)
        assert manifest
        # MLflow writes the tags last, and a run that a kill leaves without its manifest would never be known as ours.
        with _scratch(experiment, manifest.fingerprint) as scratch, as_our_errors(self._where):
            (scratch / experiment_id).mkdir()
            shutil.copyfile(experiment / "meta.yaml", scratch / experiment_id / "meta.yaml")
            store = sdk.file_store(scratch.as_uri())
            run_id = str(store.create_run(experiment_id, tags.get(USER, ""), start_ms, entries, name).info.run_id)
            (scratch / experiment_id / run_id).rename(experiment / run_id)
        return run_id

    def log(self, run_id: str, params: dict[str, str], tags: dict[str, str]) -> None:
        self._offsets = {}  # every write begins and ends here
        folder = self._folder_of(run_id)
        # MLflow refuses to change a param.
        changed = {key: value for key, value in params.items() if (folder / "params" / key).is_file()}
        with as_our_errors(self._where):
            for batch in batches({key: value for key, value in params.items() if key not in changed}):
                self._store.log_batch(run_id, [], [self._types.Param(*param) for param in batch.items()], [])
        # MLflow empties a tag's file before it writes it, so a kill or a full disk in between would cost the manifest.
        for kind, values in (("params", changed), ("tags", tags)):
            for key, value in values.items():
                _replace(folder, folder / kind / key, value.encode())

    def _change_meta(self, run_id: str, changes: dict[str, object]) -> None:
        """MLflow empties this file too before it writes it, and a run without it cannot be read."""
        file = self._folder_of(run_id) / "meta.yaml"
        meta = yaml.load(file.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        if meta.get("lifecycle_stage") == "deleted" and "lifecycle_stage" not in changes:
            raise PermanentError(f"Run {run_id} in {self._where} was deleted meanwhile. Push again for a new one.")
        _replace(file.parent, file, yaml.safe_dump(meta | changes, allow_unicode=True).encode())

    def set_status(self, run_id: str, status: str, end_ms: int | None) -> None:
        ending = {} if end_ms is None else {"end_time": int(end_ms)}
        self._change_meta(run_id, {"status": self._types.RunStatus.from_string(status), **ending})

    def set_start(self, run_id: str, start_ms: int) -> None:
        self._change_meta(run_id, {"start_time": int(start_ms)})

    def rename(self, run: Header, name: str) -> None:
        self._change_meta(run.id, {"run_name": name})
        self.log(run.id, {}, {NAME: name})

    def log_datasets(self, run: Header, datasets: Sequence[Dataset]) -> None:
        inputs = []
        for dataset in datasets:
            fields = dataset._asdict()
            tags = [self._types.InputTag(*tag) for tag in fields.pop("tags").items()]
            inputs.append(self._types.DatasetInput(self._types.Dataset(**fields), tags))
        with as_our_errors(self._where):
            self._store.log_inputs(run.id, inputs)

    def delete_run(self, run_id: str) -> None:
        self._change_meta(run_id, {"lifecycle_stage": "deleted", "deleted_time": time.time_ns() // 10**6})

    def append(self, run_id: str, history: History) -> None:
        for key in history.series:
            file = self._folder_of(run_id) / "metrics" / key
            self._offsets.setdefault(file, _drop_torn_line(file))
        with as_our_errors(self._where):
            for batch in metric_batches(points_by_key(history)):
                self._store.log_batch(run_id, [self._types.Metric(*point) for point in batch], [], [])

    def retract(self, run_id: str, points: History) -> None:
        folder = self._folder_of(run_id)
        for key, gone in points_by_key(points).items():
            file = folder / "metrics" / key
            if not file.is_file():
                continue
            text = file.read_bytes().decode("utf-8-sig", "surrogateescape")
            if kept := without(text, gone.times_ms.tolist()):
                _replace(folder, file, kept.encode(errors="surrogateescape"), durably=True)
                continue
            file.unlink()  # an empty file would fail MLflow's search of the whole experiment
            with suppress(OSError):  # an empty folder `loss` would keep out a metric of that name
                for parent in Path(key).parents[:-1]:
                    (folder / "metrics" / parent).rmdir()

    def tally(self, run_id: str, before: Tally | None) -> Tally:
        return tally_of(sizes_in(f"{self._folder_of(run_id)}/metrics"))

    def has_exactly(self, run_id: str, sent: History) -> bool:
        """Whether the lines that this write added to each file are the points that were sent."""
        for key, points in points_by_key(sent).items():
            file = self._folder_of(run_id) / "metrics" / key
            if file not in self._offsets or not file.is_file():
                return False
            with file.open("rb") as lines:
                lines.seek(self._offsets[file])
                stored, damaged = parse(lines.read().decode(errors="replace"))
            if damaged or not all(np.array_equal(*pair, equal_nan=True) for pair in zip(stored, points, strict=True)):
                return False
        return True
