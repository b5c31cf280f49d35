"""Writes runs to MLflow. The manifest is a tag, so it is there from the call that creates the run."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from ...contract import (
    Completes,
    CreatesTogether,
    Exporter,
    Follows,
    Held,
    HoldsEntities,
    Limits,
    ListsCopies,
    Locking,
    NewRun,
    Removes,
    Renames,
    Retracts,
    ShowsAssets,
    Wanted,
)
from ...errors import PermanentError, TemporaryError, UsageError
from ...model import (
    Asset,
    Change,
    Content,
    Entity,
    Entry,
    History,
    Manifest,
    Mark,
    Note,
    Record,
    Run,
    digest,
    listed,
    quoted,
)
from . import tally
from .assets import native_forms
from .assets.base import StoredRun
from .environment import chosen_workspace, experiment_id
from .moving.base import Holder
from .runs import STATUSES, live_keys, name_of, run_from
from .server.http import Refused
from .store import Artifacts, DirectStore, Experiment, Header, Lock, NotFound, OnStore
from .tags import DESCRIPTION, MANIFEST, PARENT, REACH, TALLY, USER, manifest_in, manifest_tags
from .uri import experiment_id_in, locate, open_store

if TYPE_CHECKING:
    from .database.store import DatabaseStore

# What a listing may count in a database. That takes a few percent of the time of a push which finds nothing to do.
_COUNTED_ROWS = 200_000
_COUNTED_ROWS_A_RUN = 200
_absent: set[tuple[str, str]] = set()
"""The experiments that the last `find` missed, by store and name. Each thread has an exporter of its own, and any of
them may make the experiment, by taking a lock, before one is asked to introduce it."""


def _old_id(run: Run) -> str | None:
    match = re.fullmatch(r"mlflow:([0-9a-f]{32})", run.source_id)
    return match[1] if match else None


class MlflowExporter(
    OnStore, Exporter, Follows, Locking, ShowsAssets, Removes, Renames, ListsCopies, Completes, HoldsEntities
):
    """For a database or a folder, calling this class gives a `DirectExporter`, and for SQLite a `SqliteExporter`."""

    def __new__(cls, target: str | None) -> "MlflowExporter":
        if cls is not MlflowExporter:
            return super().__new__(cls)
        kind, uri = locate(target)
        if kind == "database" and uri.startswith("sqlite"):
            return super().__new__(SqliteExporter)
        return super().__new__(MlflowExporter if kind == "server" else DirectExporter)

    def __init__(self, target: str | None) -> None:
        store = self._store = open_store(target, as_source=False)
        self.location = f"mlflow:{store.location}"
        self.folder = store.path
        self.lock_folder = store.lock_folder
        self._experiments: dict[str, Experiment] = {}
        self._experiment_id = experiment_id_in(store)
        self._begun: str | None = None
        """The run whose write is under way."""
        self._artifacts: dict[str, Artifacts] = {}
        """Where that write's files go. Asking for each file would cost a request each."""
        self._before: dict[str, Header] = {}
        """The runs that may be written next, as the last `lookup` or `held` saw them."""
        if store.kind == "server":
            return
        self.view = f"mlflow server --backend-store-uri {quoted(store.location)}"
        if find_spec("flask") is None:  # mlflow-skinny has no server
            self.view += "  # after: pip install mlflow"
        if store.kind == "folder":
            self.unshareable = "MLflow's file store has no locks; use a server or PostgreSQL"
        elif store.path:
            self.unshareable = "SQLite takes one writer, on one machine; use a server or PostgreSQL"

    @property
    def limits(self) -> Limits:
        return self._store.limits

    @limits.setter
    def limits(self, limits: Limits) -> None:
        self._store.limits = limits

    @property
    def note(self) -> Note | None:  # type: ignore[override]
        if not (caveats := self._store.caveats):
            return None
        return Note.of("store_caveats", "warning" if "warning" in caveats.values() else "remark", "; ".join(caveats))

    @property
    def address(self) -> str:
        store = self._store
        if store.path and store.served_from:  # a local store is opened again by its address
            return f"mlflow:{store.address}?artifacts_destination={quote(store.served_from)}"
        return f"mlflow:{store.address}"

    def project(self, chosen: str | None, inherited: str | None) -> str:
        inherited = inherited and self._store.experiment_for(inherited)
        return chosen or inherited or self._named_by_environment() or self._store.default_experiment()

    def _named_by_environment(self) -> str | None:
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        id = self._experiment_id
        if not id:
            if experiment_id() and not name:
                self._store.caveats["MLFLOW_EXPERIMENT_ID is for the store of MLFLOW_TRACKING_URI, not this"] = (
                    "warning"
                )
            return name
        if name and (named := self._experiment(name)) and named.id != id:
            raise PermanentError(
                f"MLFLOW_EXPERIMENT_ID is {id}, but MLFLOW_EXPERIMENT_NAME names the experiment {named.id} of "
                f"{self.location}. Unset one of them, or choose with --project."
            )
        return name or self._name_with_id(id)

    def _name_with_id(self, id: str) -> str:
        cached = next((experiment for experiment in self._experiments.values() if experiment.id == id), None)
        if not (experiment_of_id := cached or self._store.experiment_with_id(id)):
            raise PermanentError(
                f"{self.location} has no experiment with the id {id}. "
                "Unset MLFLOW_EXPERIMENT_ID, or choose with --project."
            )
        return experiment_of_id.name

    def introduction(self, project: str | None) -> str | None:
        if not (store := self._store.description()):
            return None
        name = self.project(project, None)
        workspace = self._store.workspace
        inside = f" of the workspace {workspace}" if workspace and chosen_workspace() else ""
        new = "new " if (self.address, name) in _absent else ""
        return f"the {new}experiment {name}{inside} {store}"

    def other_places(self) -> list[Path | None]:
        return self._store.file_roots()

    def check(self) -> None:
        self._store.check_writable()

    def _experiment(self, project: str | None, *, again: bool = False) -> Experiment | None:
        name = self.project(project, None)
        if name in self._experiments and not again:
            return self._experiments[name]
        if len(name) > 256:
            raise PermanentError("An MLflow experiment's name has at most 256 characters. Choose one with --project.")
        self._experiments.pop(name, None)
        experiment = self._store.experiment(name)
        if experiment and experiment.deleted:
            raise PermanentError(
                f"The experiment '{name}' in {self.location} is deleted, and keeps its name. "
                "Restore it with `mlflow experiments restore`, or choose another with --project."
            )
        if experiment:
            self._experiments[name] = experiment
        return experiment

    def _made_experiment(self, project: str | None) -> Experiment:
        writer = self._store.writer()
        name = self.project(project, None)
        if not self._experiment(name):
            self._experiments[name] = Experiment(writer.create_experiment(name), name, False, {})
        return self._experiments[name]

    def _held(self, header: Header) -> Held:
        manifest = manifest_in(header.tags)
        problem = None
        if MANIFEST in header.tags and (header.problem or not manifest):
            manifest = None
            problem = header.problem or (
                f"The tag {MANIFEST} of run {header.id} in {self.location} is damaged. "
                "Delete that run there, and push it again."
            )
        reach = header.tags.get(REACH, "")
        outdated = bool(manifest and reach.isdecimal() and int(reach) > (manifest.last_time_ms or 0))
        start_ms, output_dir = (None, None) if manifest else (header.start_ms, header.output_dir)
        source_id: str | None = f"mlflow:{header.id}"
        if manifest and manifest.fingerprint == digest(source_id):  # it has kept its original's id, and is no original
            source_id = None
        return Held(header.id, name_of(header), manifest, source_id, outdated, problem, start_ms, output_dir)

    def _check_points(self, headers: Sequence[Header], most_rows: int | None) -> None:
        """Look for lost or doubled points, counting at most so many rows. A server has no cheap way."""

    def find(self, project: str | None) -> Iterator[Held]:
        name = self.project(project, None)
        if not (experiment := self._experiment(name, again=True)):
            _absent.add((self.address, name))
        else:
            _absent.discard((self.address, name))
            if self._store.kind == "database":
                self._store.detect_limits()
            headers = [header for header in self._store.runs(experiment) if not header.deleted]
            self._check_points(headers, _COUNTED_ROWS + _COUNTED_ROWS_A_RUN * len(headers))
            yield from map(self._held, headers)

    def held(self, run_id: str, project: str | None) -> Held | None:
        with suppress(NotFound):
            self._before = {run_id: (header := self._store.header(run_id))}
            self._check_points([header], most_rows=0)
            return None if header.deleted else self._held(header)
        return None

    def lock(self, wanted: Wanted, holder: str) -> Lock:
        return self._store.lock(partial(self._made_experiment, wanted.project), wanted.fingerprint, holder)

    def lookup(self, wanted: Wanted) -> list[Held]:
        self._store.detect_limits()
        if not (experiment := self._experiment(wanted.project)):
            return []
        headers = {header.id: header for header in self._store.runs_with(experiment, wanted.fingerprint)}
        for held in wanted.candidates:
            # A hosted service's search may lag, as may the times of a folder's files, and an old manifest of this very
            # run would have points sent again.
            own = self._store.kind != "database" and held.manifest and held.manifest.key == wanted.key
            if own or held.id not in headers:
                headers.pop(held.id, None)
                with suppress(NotFound):
                    headers[held.id] = self._store.header(held.id)
        self._before = headers
        self._check_points([headers[held.id] for held in wanted.candidates if held.id in headers], most_rows=None)
        return [self._held(header) for header in headers.values() if not header.deleted]

    def read(self, run_id: str) -> Run:
        self._store.detect_limits()
        content = self._store.content(run_id)
        return run_from(content).replace(parent=content.header.tags.get(PARENT))

    def _special_tags(self, run: Run) -> dict[str, str]:
        tags = {PARENT: run.parent, DESCRIPTION: run.description and run.description[: self.limits.max_tag_length]}
        return {key: value for key, value in tags.items() if value}

    def _manifest_tags(self, manifest: Manifest) -> dict[str, str]:
        return manifest_tags(manifest, self.limits.max_tag_length)

    def create(self, run: Run, manifest: Manifest) -> str:
        experiment = self._made_experiment(run.project)
        writer = self._store.writer()
        if lacking := {key: value for key, value in run.project_tags.items() if key not in experiment.tags}:
            writer.tag_experiment(experiment.id, lacking)
            self._experiments[self.project(run.project, None)] = experiment._replace(
                tags={**experiment.tags, **lacking}
            )
        first = self._manifest_tags(manifest) | self._special_tags(run)
        if USER in run.tags:  # it becomes the run's `user_id`, which no later call can set
            first[USER] = run.tags[USER]
        rest = {key: value for key, value in run.tags.items() if key not in first}
        if len(first) + len(rest) <= 18:  # every store takes 20 in this call, and a writer adds two
            first = first | rest
            rest = {}
        run_id = writer.create_run(experiment.id, run.name[:250], run.start_ms or 1, first, _old_id(run))
        # The training arguments go first, in case the server takes only so many params.
        writer.log(run_id, dict(sorted(run.params.items(), key=lambda param: param[0] not in run.arguments)), rest)
        self._begun = run_id
        self._artifacts = {}
        return run_id

    def append(self, run_id: str, history: History) -> None:
        self._store.writer().append(run_id, history)

    def confirm(self, run_id: str, sent: History) -> None:
        if len(sent) and not self._store.writer().has_exactly(run_id, sent):
            super().confirm(run_id, sent)

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        writer = self._store.writer()
        tags = run.tags | self._special_tags(run)
        with writer.together():
            if manifest.writing:
                reach = {REACH: str(manifest.last_time_ms or 0)} if self._store.kind == "server" else {}
                writer.log(run_id, {}, self._manifest_tags(manifest) | reach)
                writer.log(run_id, run.params, tags)
            else:
                if run_id != self._begun:  # otherwise the write's first call has brought them
                    writer.log(run_id, {}, tags)
                # The manifest goes last, so that a kill before it leaves the run marked as being written.
                self._set_ending(run_id, run, manifest)
                writer.log(run_id, run.params, self._closing_tags(run_id) | self._manifest_tags(manifest))
                self._before.pop(run_id, None)
        self._begun = run_id if manifest.writing else None
        self._artifacts = {}

    def _set_ending(self, run_id: str, run: Run, manifest: Manifest) -> None:
        """Somebody may have edited the status or the end time, so each is written only if the source's has changed."""
        header = self._before.get(run_id)
        writer = self._store.writer()
        before = manifest_in(header.tags) if header else None
        if not (header and before) or before.writing or before.status != manifest.status:
            writer.set_status(run_id, STATUSES[run.status], run.end_ms)
        elif run.end_ms and (before.last_time_ms != manifest.last_time_ms or not header.end_ms):
            writer.set_status(run_id, header.status, run.end_ms)

    def _closing_tags(self, run_id: str) -> dict[str, str]:
        return {}

    def rename(self, run_id: str, name: str) -> None:
        self._store.writer().rename(self._store.header(run_id), name)

    def url(self, project: str | None, run_id: str) -> str | None:
        experiment = self._experiment(project) if self._store.kind == "server" else None
        return experiment and self._store.url(experiment, run_id)

    def _stored(self, run_id: str) -> StoredRun:
        return StoredRun(self._store, self._store.header(run_id))

    def files(self, run_id: str) -> Mapping[str, int]:
        return self._stored(run_id).files

    def upload(self, run_id: str, path: str, local: Path) -> None:
        native_forms.show_file(partial(self._stored, run_id), path, local)
        if run_id not in self._artifacts:
            self._artifacts = {run_id: self._stored(run_id).artifacts}
        self._artifacts[run_id].upload(path, local)

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        return self._stored(run_id).artifacts.download(path, folder)

    def fit(self, asset: Asset, content: Content) -> tuple[Asset, Content] | None:
        return native_forms.fit(asset, content)

    def add(self, run_id: str, assets: Sequence[tuple[Asset, Content]]) -> None:
        native_forms.add(self._stored(run_id), assets)

    def assets(self, run_id: str) -> list[Asset]:
        return native_forms.shown(self._stored(run_id)) if self.limits.files else []

    def other_entries(self, run_id: str) -> list[Entry]:
        run = self._stored(run_id)
        ledger = self._store.ledger
        entries = [*ledger.in_run(run.header), *ledger.referring_to(run.header)]
        if self._store.kind == "folder":  # a line that cannot be read may be somebody's
            entries += [note.entry for note in self._store.content(run_id).notes if note.entry]
        if self.limits.files:
            entries += native_forms.added_to(run)
        else:
            entries += [
                Entry(asset.kind, asset.name, "no push writes it here") for asset in native_forms.without_files(run)
            ]
        return entries

    def remove(self, run_id: str) -> None:
        with suppress(NotFound):
            self._store.writer().delete_run(run_id)
            if not self._store.header(run_id).deleted:
                raise TemporaryError(f"{self.location} still lists run {run_id}. Run the same command again.")

    def projects(self) -> list[str]:
        try:
            return sorted(
                {
                    experiment.name
                    for experiment in self._store.experiments()
                    if not (experiment.deleted or experiment.nameless)
                }
            )
        except (UsageError, Refused):  # there is no store yet, or a server keeps its list to itself
            return []

    def complete(self, run_id: str, history: History) -> None:
        keys = live_keys(self._store.content(run_id), history.series)
        uses = Counter(keys.values())
        if unfit := [name for name, key in keys.items() if uses[key] > 1 or not self._store.takes_name(key)]:
            raise PermanentError(
                f"The live run has no key of its own for {listed(unfit)}. Leave that out with --exclude, "
                "or use --live copy."
            )
        writer = self._store.writer()
        history = history.renamed(keys)
        for part in history.chunks(self.limits.batch_points):
            writer.append(run_id, part)
        writer.has_exactly(run_id, history)  # this waits for a server that lags, and the engine then reads the run

    @property
    def _holder(self) -> Holder:
        assert self._store.entity_holder
        return self._store.entity_holder

    def holds(self, kind: str) -> bool:
        return self._store.entity_holder is not None and self._holder.holds(kind)

    def can_keep_id(self, project: Entity) -> bool:
        return self._holder.experiments.can_keep_id(project)

    def find_entities(self, wanted: Sequence[Entity]) -> list[Entity | None]:
        return self._holder.find(wanted)

    def marks(self, kind: str, projects: Collection[str], but: Collection[str]) -> Iterator[tuple[str, Mark]]:
        return ((name, mark) for name, mark in self._holder.marks(kind, projects) if mark.origin not in but)

    def put_entities(self, changes: Sequence[Change]) -> None:
        self._experiments.clear()  # one may be renamed
        self._holder.put(changes)

    def upload_to_entity(self, held: Entity, path: str, local: Path) -> None:
        self._holder.upload(held, path, local)

    def mark_entities(self, marks: Sequence[tuple[Entity, Mark]]) -> None:
        self._holder.mark(marks)

    def close(self) -> None:
        self._artifacts = {}
        self._store.close()


class DirectExporter(MlflowExporter, Retracts):
    """For a database or a folder. There, unlike through a server, points can be deleted and cheaply counted."""

    _store: DirectStore

    def __init__(self, target: str | None) -> None:
        super().__init__(target)
        self._altered: set[str] = set()
        """The runs that did not fit their tallies when they were last checked."""
        self._first_records: dict[str, Record] = {}
        self._start_ms: int | None = None
        """The source's, in the write that is under way."""

    def _held(self, header: Header) -> Held:
        held = super()._held(header)
        return replace(held, may_be_damaged=True) if header.id in self._altered else held

    def _check_points(self, headers: Sequence[Header], most_rows: int | None) -> None:
        tallies = ((header.id, tally.loads(header.tags.get(TALLY))) for header in headers)
        self._altered.difference_update(header.id for header in headers)
        self._altered |= self._store.altered({id: last_tally for id, last_tally in tallies if last_tally}, most_rows)

    def read(self, run_id: str) -> Run:
        run = super().read(run_id)
        if len(run.history):
            [self._first_records[run_id]] = run.history.between(0, 1)
        return run

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        self._start_ms = run.start_ms
        super().update(run_id, run, manifest)

    def _closing_tags(self, run_id: str) -> dict[str, str]:
        """A follower adds to a database's tally. Counting anew would cost the whole run, and approve of any damage."""
        tags = self._before[run_id].tags if run_id in self._before else {}
        manifest = manifest_in(tags)
        is_valid = manifest and not manifest.writing and run_id not in self._altered
        self._altered.discard(run_id)
        now = self._store.writer().tally(run_id, tally.loads(tags.get(TALLY)) if is_valid else None)
        return {TALLY: tally.dumps(now)}

    def retract(self, run_id: str, points: History) -> None:
        writer = self._store.writer()
        first = self._first_records.get(run_id)
        self._altered.add(run_id)
        with writer.together():
            if self._start_ms and first and _is_among(first, points):  # the run will begin at another time
                writer.set_start(run_id, self._start_ms)
            writer.retract(run_id, points)


class SqliteExporter(DirectExporter, CreatesTogether):
    """MLflow's primary key interleaves the points of all runs, so each commit rewrites pages all over the file."""

    _store: "DatabaseStore"

    def create_together(self, runs: Sequence[NewRun]) -> list[str]:
        writer = self._store.writer()
        for new in runs:  # now, since no other connection can read during a large transaction
            self._made_experiment(new.run.project)
        try:
            with writer.together():
                created = {self.create(new.run, new.manifest): new for new in runs}
                writer.append_together({run_id: new.history for run_id, new in created.items()})
                tallies = {run_id: self._finish(run_id, new) for run_id, new in created.items()}
        except BaseException:
            # What was remembered of the transaction has been rolled back with it.
            self._experiments.clear()
            self._store.forget_runs()
            raise
        finally:
            self._begun = None
        if self._store.altered(tallies, most_rows=None):
            raise TemporaryError(f"{self.location} does not return the points that it has committed.")
        return list(created)

    def _finish(self, run_id: str, new: NewRun) -> tally.Tally:
        """The points are counted before the commit too, since the manifest already says that the run is whole."""
        writer = self._store.writer()
        stored = writer.tally(run_id, None)
        if stored != tally.tally_of({key: len(series.rows) for key, series in new.history.series.items()}):
            raise TemporaryError(f"{self.location} has not taken all the points of {new.run.name}.")
        writer.set_status(run_id, STATUSES[new.run.status], new.run.end_ms)
        writer.log(run_id, {}, {TALLY: tally.dumps(stored)})
        return stored


def _is_among(record: Record, points: History) -> bool:
    times = {name: points.times_ms[rows] for name, (rows, _) in points.series.items()}
    return all(record.time_ms in times.get(name, ()) for name in record.values)
