"""An `mlruns/` folder. Newer MLflow refuses to open one, and misreads some of its lines, so it is read directly."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ....errors import PermanentError, UsageError
from ....model import Note, counted
from ....storage import Place, existing, place
from ....toolkit.stamps import stamp_of_folder
from .. import sdk
from ..artifacts import artifacts_in, path_at
from ..limits import FOLDER_LIMITS
from ..moving.folder import FolderReader
from ..remote_artifacts import RemoteArtifacts
from ..store import Artifacts, Content, DirectStore, DirectWriter, Experiment, Header, NotFound, Points
from ..tags import FIELD_TAGS, MANIFEST, manifest_in
from ..tally import Tally, is_intact
from .extras import FolderExtras
from .files import entries, is_run, meta_in, tags_and_problem_in, tags_in, text_of
from .ledger import FolderLedger
from .metric_files import parse, sizes_in
from .writer import FolderWriter

_STATUSES = {"1": "RUNNING", "2": "SCHEDULED", "3": "FINISHED", "4": "FAILED", "5": "KILLED"}


class _LookUp(NamedTuple):
    state: object
    """Of the run's files, when the header was read."""
    header: Header


def _time(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _state_of(run: Place) -> list[tuple[int, int, int]] | None:
    """Something that changes with the run's manifest, name and stage."""
    try:
        stats = [os.stat(f"{run.local}/{name}") for name in ("meta.yaml", f"tags/{MANIFEST}")]  # noqa: PTH116
    except OSError:
        return None
    return [(stat.st_ino, stat.st_mtime_ns, stat.st_size) for stat in stats]


class FolderStore(DirectStore):
    kind = "folder"
    limits = FOLDER_LIMITS

    def __init__(self, target: str) -> None:
        self._target = target
        self._root = place(target)
        if (self._root / "mlruns").is_dir() and not (self._root / ".trash").is_dir():
            self._root /= "mlruns"
        self.location = str(self._root)
        self.address = self._root.resolved
        self.path = self._root.local
        self._experiments: dict[str, Place] = {}
        self._runs: dict[str, Place] = {}
        self._fingerprints: dict[str, str] = {}
        self._looked_up: dict[str, _LookUp] = {}
        """The runs that `runs_with` has read."""
        self._writer: DirectWriter | None = None
        self._remote = RemoteArtifacts(self.address, lambda: self.timeout)
        self.extras = FolderExtras(self._root, self._place_of, self._remote)
        self.ledger = FolderLedger(self._root, self._place_of, self.extras)
        # Machines may share the store and nothing around it. MLflow takes any other folder in it for an experiment,
        # and ignores plain files in its bin.
        self.lock_folder = self.path and self.path / ".trash"

    def _listed_experiments(self) -> Iterator[Experiment]:
        for deleted, parent in ((False, self._root), (True, self._root / ".trash")):
            for name, folder in parent.listing().folders.items():
                meta = meta_in(folder)
                # MLflow hides the runs of an experiment that has lost its meta.yaml, although they are whole.
                if "name" in meta or any(is_run(*entry) for entry in folder.listing().folders.items()):
                    self._experiments[name] = folder
                    yield Experiment(
                        id=name,
                        name=meta.get("name", "Default" if name == "0" else f"experiment-{name}"),
                        deleted=deleted or meta.get("lifecycle_stage") == "deleted",
                        tags=tags_in(folder),
                        nameless="name" not in meta,
                        created_ms=_time(meta.get("creation_time")),
                        updated_ms=_time(meta.get("last_update_time")),
                    )

    def experiments(self) -> list[Experiment]:
        existing(self._target)
        return list(self._listed_experiments())

    def experiment(self, name: str) -> Experiment | None:
        for experiment in self._listed_experiments():
            if experiment.name == name and not experiment.nameless:
                return experiment
        return None

    def _folders_in(self, experiment: Experiment) -> dict[str, Place]:
        """An experiment that this push has made has not been listed."""
        return self._experiments.get(experiment.id, self._root / experiment.id).listing().folders

    def _header(self, folder: Place) -> Header | None:
        meta = meta_in(folder)
        has_meta = "status" in meta
        if not has_meta and not is_run(folder.name, folder):
            return None
        self._runs[folder.name] = folder
        tags, problem = tags_and_problem_in(folder)
        if not has_meta:
            problem = f"{folder / 'meta.yaml'} is missing or damaged. Restore it, or delete {folder} and push again."
        status = meta.get("status", "")
        return Header(
            id=folder.name,
            experiment_id=folder.parent.name,
            name=meta.get("run_name") or meta.get("name") or "",
            status=_STATUSES.get(status, status),
            start_ms=_time(meta.get("start_time")),
            end_ms=_time(meta.get("end_time")),
            artifact_uri=meta.get("artifact_uri", ""),
            deleted=meta.get("lifecycle_stage") == "deleted",
            tags=tags,
            fields={name: meta.get(name) for name in FIELD_TAGS if meta.get(name) != "null"},
            problem=problem,
        )

    def runs(self, experiment: Experiment, *, watching: bool = False) -> list[Header]:
        headers = []
        for folder in self._folders_in(experiment).values():
            if header := self._header(folder):
                headers.append(header)
                if manifest := manifest_in(header.tags):
                    self._fingerprints[header.id] = manifest.fingerprint
                else:
                    with suppress(OSError, PermanentError):
                        header.output_dir = text_of(folder / "params" / "output_dir")
                if watching:
                    with suppress(OSError):  # reading the run will say so
                        header.logged = hash((*(folder / "params").files(), *(folder / "metrics").sizes().items()))
        return sorted(headers, key=lambda header: header.start_ms or 0)

    def runs_with(self, experiment: Experiment, fingerprint: str) -> Iterator[Header]:
        for name, folder in self._folders_in(experiment).items():
            if listed_fingerprint := self._fingerprints.get(name):
                is_candidate = listed_fingerprint == fingerprint
            else:  # asked again each time, since another push may just be making this run
                is_candidate = (folder / "tags" / MANIFEST).is_file()
            if not is_candidate:
                continue
            # A sweep with one seed has one fingerprint, and is looked up before each of its runs is written.
            state = _state_of(folder)
            earlier = self._looked_up.get(name)
            if state and earlier and earlier.state == state:
                yield earlier.header
            elif header := self._header(folder):
                if manifest := manifest_in(header.tags):
                    self._fingerprints[name] = manifest.fingerprint
                    self._looked_up[name] = _LookUp(state, header)
                yield header

    def header(self, run_id: str) -> Header:
        if run_id in self._runs:
            candidates = [self._runs[run_id]]
        else:
            candidates = [experiment / run_id for experiment in self._root.listing().folders.values()]
        for folder in candidates:
            if header := self._header(folder):
                return header
        raise NotFound(f"Run {run_id} has gone from {self.location}. Push again.")

    def content(self, run_id: str) -> Content:
        header = self.header(run_id)
        folder = self._runs[run_id]
        if header.problem:
            raise PermanentError(header.problem)
        metrics = {}
        notes: list[Note] = []
        for key, text in entries(folder / "metrics").items():
            metrics[key], bad = parse(text)
            notes += Note.loss("damaged_lines", f"{counted(bad, 'damaged line')} of {key} left out", bad, of="points")
        return Content(header, entries(folder / "params"), metrics, notes, len(self.extras.datasets(run_id)))

    def points(self, run_id: str, key: str) -> Points:
        points, _ = parse(text_of(self._place_of(run_id) / "metrics" / key))
        return points

    def altered(self, written: Mapping[str, Tally], most_rows: int | None) -> set[str]:
        if self.path is None:
            return set()
        return {id for id, tally in written.items() if not is_intact(tally, sizes_in(f"{self._folder_of(id)}/metrics"))}

    @cached_property
    def entity_reader(self) -> FolderReader:
        return FolderReader(self, self._root, self._remote)

    def stamp(self, header: Header) -> object | None:
        folder = self._place_of(header.id)
        stamps = [stamp_of_folder(folder / name) for name in ("params", "metrics", "inputs")]
        return None if None in stamps else stamps

    def artifacts(self, header: Header) -> Artifacts:
        return artifacts_in(self._runs[header.id], header.artifact_uri, self._remote)

    def file_roots(self) -> list[Path | None]:
        roots = []
        for experiment in list(self._listed_experiments()):
            uris = [meta_in(self._experiments[experiment.id]).get("artifact_location")]
            uris += [header.artifact_uri for header in self.runs(experiment)]
            roots += [path_at(uri) for uri in uris if uri]
        return roots

    def check_writable(self) -> None:
        if self.path is None:
            raise UsageError(f"MLflow cannot write runs to {self.location}. Use parquet:URL for an object store.")
        is_allowed = os.environ.get("MLFLOW_ALLOW_FILE_STORE", "").lower() in ("true", "1")
        if sdk.release(sdk.version()) >= (3, 15) and not is_allowed:
            raise PermanentError(
                f"MLflow {sdk.version()} no longer writes folders such as {self.location}. "
                "Use mlflow:sqlite:///mlflow.db, or set MLFLOW_ALLOW_FILE_STORE=true."
            )

    def _place_of(self, run_id: str) -> Place:
        if run_id not in self._runs:
            self.header(run_id)  # this finds it
        return self._runs[run_id]

    def _folder_of(self, run_id: str) -> Path:
        folder = self._place_of(run_id).local
        assert folder is not None
        return folder

    def writer(self) -> DirectWriter:
        assert self.path is not None
        self._writer = self._writer or FolderWriter(self.path, self.location, self._folder_of)
        return self._writer
