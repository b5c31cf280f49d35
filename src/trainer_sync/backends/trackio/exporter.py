"""The `trackio:` destination. A run's id here is `PROJECT/ID`."""

import json
import os
import re
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

from ... import contract
from ...contract import (
    Asset,
    Content,
    Entry,
    Held,
    History,
    Limits,
    Manifest,
    Note,
    PermanentError,
    Run,
    TemporaryError,
    UsageError,
)
from ...toolkit import (
    CopyFolder,
    FolderLocking,
    description,
    place,
    quoted,
    read_sqlite,
    refuse_unlisted,
    remove_entries,
    sql_name,
)
from . import asset_writer, ledger
from .assets import inventory
from .database import Database, Header, RawRun, Tally, parse
from .folder import Folder, RunFolder, default_root, writable_name
from .points import IS_ASSET, Retraction, plain_history
from .runs import AXIS, CONFIG_KEY, OWN_KEYS, RESERVED, LoggedValues, description_in, run_from
from .writer import INSERT_ROW, encoded, log_ids, refuse_other_schemas, timestamps, transaction


class _RunConfig(NamedTuple):
    name: str
    """The run's present name, which its user may have changed."""
    config: dict[str, Any]
    stored: dict[str, Any]
    """Our description of the run. Empty if the run is not a copy of ours."""


def _insert_placeholder(connection: sqlite3.Connection, run: RunFolder, name: str, timestamp: str) -> None:
    """Trackio lists no run without a row, so an empty one stands in. Its `log_id` is the run's id."""
    connection.execute(INSERT_ROW, (run.run_id, name, timestamp, -1, b"{}", run.run_id))


class TrackioExporter(
    FolderLocking,
    contract.ShowsAssets,
    contract.ListsCopies,
    contract.Removes,
    contract.Retracts,
    contract.Completes,
    contract.Exporter,
):
    limits = Limits(
        reserved_names=RESERVED, reserved_params=OWN_KEYS, changes_params=True, files=True, batch_points=100_000
    )
    unshareable = "SQLite takes writers on one machine only"

    def __init__(self, target: str | None) -> None:
        self._folder = folder = Folder(target)
        self.location = folder.location
        self.folder = folder.path if folder.named_file else folder.root
        super().__init__(place(folder.root))
        if folder.named_file and (name := writable_name(folder.path.stem)) != folder.path.stem:
            raise UsageError(f"Trackio cannot open a project in {folder.path.name}. Call the file {name}.db.")
        elsewhere = f"TRACKIO_DIR={quoted(str(folder.root))} " if folder.root != default_root() else ""
        project = f" --project {quoted(writable_name(folder.project))}" if folder.project else ""
        self.view = f"{elsewhere}trackio show{project}  # for Trainer steps, add &x_axis={AXIS} to the URL"
        self._tallies: dict[str, Tally] = {}
        """Of the runs that are followed. The next `find` notices a row that is deleted meanwhile."""

    @property
    def address(self) -> str:
        return self._folder.address

    def project(self, chosen: str | None, inherited: str | None) -> str:
        named = self._folder.project
        return writable_name((named if self._folder.named_file else chosen or named) or inherited or "huggingface")

    def live_project(self, run: Run) -> str | None:
        named = run.params.get("project") if run.trainer else None
        return named if isinstance(named, str) else None

    def notes_on(self, run: Run, project: str | None) -> list[contract.Note]:
        return _stays_local(run, self.project(project, None), self._folder.root)

    def introduction(self, project: str | None) -> str:
        name = self.project(project, None)
        new = "" if self._folder.database(name).exists() else "new "
        return f"the {new}project {name} in Trackio's folder {self._folder.root}"

    def projects(self) -> Iterator[str]:
        if self._folder.named_file:
            return
        for file in sorted(self._folder.root.glob("*.db")):
            try:
                if writable_name(file.stem) == file.stem and Database.read(
                    file, lambda database: "run_id" in database.metrics
                ):
                    yield file.stem
            except PermanentError:  # some other database, which has no run of ours
                continue

    def _run(self, run_id: str) -> RunFolder:
        return RunFolder(self._folder.root, *run_id.split("/", 1))

    def find(self, project: str | None) -> Iterator[Held]:
        project = self.project(project, None)
        file = self._folder.database(project)

        def headers(database: Database) -> list[Header]:
            refuse_other_schemas(database, file)
            return database.headers()

        self._tallies.clear()
        if not file.exists():
            return
        for header in Database.read(file, headers):
            yield self._held(f"{project}/{header.id}", header)

    def _held(self, run_id: str, header: Header) -> Held:
        run = self._run(run_id)
        where = f"The config of the run {header.name} in {run.database}"
        try:
            config = parse(header.config, where)
            stored = description_in(config, where) or {}
        except PermanentError as error:
            return Held(run_id, header.name, None, problem=str(error))
        if not stored and "output_dir" in config:
            return Held(run_id, header.name, None, header.source_id, output_dir=str(config["output_dir"]))
        # The Trainer's callback resumes a run by its name, and so may have added rows to one of ours.
        may_be_damaged = bool(stored) and stored.get("counts") != [header.rows, run.media_files()]
        return Held(run_id, header.name, description.manifest_in(stored), header.source_id, may_be_damaged)

    def held(self, run_id: str, project: str | None) -> Held | None:
        run = self._run(run_id)
        if run.project != self.project(project, None):
            return None

        def read_header(database: Database) -> Header | None:
            if not database.metrics:  # the write that made the file was killed
                return None
            self._tallies[run_id] = tally = database.tally(run.run_id, self._tallies.get(run_id, Tally()))
            return database.header(run.run_id, tally.rows)

        header = Database.read(run.database, read_header) if run.database.exists() else None
        return self._held(run_id, header) if header else None

    def lookup(self, wanted: contract.Wanted) -> Iterable[Held]:
        self._tallies.clear()
        candidates = super().lookup(wanted)
        self._tallies.clear()  # the write that follows may delete rows, which a tally does not notice
        return candidates

    def _transaction(self, run: RunFolder) -> AbstractContextManager[tuple[sqlite3.Connection, Database]]:
        if not self._folder.named_file:
            run.writable(run.database)
        return transaction(run.database)

    def _gone(self, run: RunFolder) -> TemporaryError:
        return TemporaryError(f"The run {run.run_id} has just left {run.database}. Run the same command again.")

    def _raw_run(self, run: RunFolder) -> tuple[RawRun, LoggedValues]:
        raw_run = Database.read(run.database, lambda database: database.raw_run(run.run_id))
        if not raw_run.rows:
            raise self._gone(run)
        return raw_run, LoggedValues(raw_run, f"trackio:{run.database}#{run.run_id}")

    def read(self, run_id: str) -> Run:
        run = self._run(run_id)

        def plain_copy(database: Database) -> Run | None:
            name, config, stored = self._run_config(database, run)
            history = plain_history(database, run.run_id, stored["on_axis"]) if stored else None
            if history is None:
                return None
            raw_run = RawRun(name, config, database.first_rows(run.run_id), [], [], [])
            logged = LoggedValues(raw_run, f"trackio:{run.database}#{run.run_id}")
            return run_from(raw_run, logged, run.project).replace(history=history)

        return Database.read(run.database, plain_copy) or run_from(*self._raw_run(run), run.project)

    def _run_config(self, database: Database, run: RunFolder) -> _RunConfig:
        if (name := database.name(run.run_id)) is None:
            raise self._gone(run)
        config = database.config(run.run_id)
        return _RunConfig(name, config, description_in(config, f"trackio:{run.database}#{run.run_id}") or {})

    def create(self, run: Run, manifest: Manifest) -> str:
        run_id = f"{self.project(run.project, None)}/{os.urandom(16).hex()}"
        new = self._run(run_id)
        [start] = timestamps([run.start_ms or 0])
        config = _encoded_config({"_Created": start, "_Group": run.group}, None, run, manifest, [1, 0])
        self.announce(run_id, manifest)
        with self._transaction(new) as (connection, _):
            connection.execute(
                "INSERT INTO configs (run_id, run_name, config, created_at) VALUES (?, ?, ?, ?)",
                (new.run_id, run.name, config, start),
            )
            _insert_placeholder(connection, new, run.name, start)
        return run_id

    def append(self, run_id: str, history: History) -> None:
        run = self._run(run_id)
        stored = Database.read(run.database, lambda database: self._run_config(database, run)).stored
        self._insert(run, history, stored["on_axis"])

    def complete(self, run_id: str, history: History) -> None:
        run = self._run(run_id)
        _, logged = self._raw_run(run)
        self._insert(run, history, logged.on_axis)

    def _insert(self, run: RunFolder, history: History, on_axis: bool) -> None:
        values = [encoded({**record.values, AXIS: record.step} if on_axis else record.values) for record in history]
        times = timestamps(history.times_ms)
        ids = log_ids(len(history))
        with self._transaction(run) as (connection, database):
            name = self._run_config(database, run).name
            steps = history.steps.tolist()
            if connection.execute("DELETE FROM metrics WHERE log_id = ?", [run.run_id]).rowcount:
                self._tallies.pop(f"{run.project}/{run.run_id}", None)
            if on_axis:  # as in a live run, the step column counts rows; an asset's may be that of one taken back
                query = f"SELECT step FROM metrics WHERE run_id = ? AND NOT {IS_ASSET} ORDER BY step DESC LIMIT 1"
                last = connection.execute(query, [run.run_id]).fetchone()
                first = int(last[0]) + 1 if last else 0
                steps = range(first, first + len(history))
            rows = zip(times, steps, values, ids, strict=True)
            connection.executemany(INSERT_ROW, ((run.run_id, name, *row) for row in rows))

    def retract(self, run_id: str, points: History) -> None:
        run = self._run(run_id)

        def planned(database: Database) -> Retraction:
            return Retraction(database, run, points, self._run_config(database, run).stored["on_axis"])

        retraction = Database.read(run.database, planned)  # without the lock, for which Trackio waits only briefly
        self._tallies.pop(run_id, None)
        with self._transaction(run) as (connection, database):
            name, config, stored = self._run_config(database, run)
            retraction.apply(connection)
            if database.name(run.run_id) is None:
                _insert_placeholder(connection, run, name, str(config.get("_Created")))
            # Without new counts, a kill would leave a copy that seems to have lost rows. One that was in doubt is being
            # mended, and can be trusted again unless others have added to it or its assets may be missing.
            if stored.get("counts") or not (
                stored["manifest"].get("assets") or ledger.added_in_database(database, run)
            ):
                stored["counts"] = [database.count(run.run_id), run.media_files()]
                config[CONFIG_KEY] = json.dumps(stored, separators=(",", ":"))
                connection.execute("UPDATE configs SET config = ? WHERE run_id = ?", (encoded(config), run.run_id))

    def confirm(self, run_id: str, sent: History) -> None:
        """A record is one row, with a time of its own."""
        run = self._run(run_id)
        times = timestamps(sent.times_ms)

        def held(connection: sqlite3.Connection) -> set[str]:
            query = "SELECT timestamp FROM metrics WHERE run_id = ?1 AND timestamp >= ?2 AND log_id IS NOT ?1"
            return {time for (time,) in connection.execute(query, (run.run_id, times[0]))}

        if times and (lost := set(times) - read_sqlite(run.database, held)):
            raise TemporaryError(f"{run.database} lacks {len(lost):,} of the rows that were just written. Push again.")

    def update(self, run_id: str, run: Run, manifest: Manifest) -> None:
        folder = self._run(run_id)
        with self._transaction(folder) as (connection, database):
            _, config, stored = self._run_config(database, folder)
            rows = database.tally(folder.run_id, self._tallies.get(run_id, Tally())).rows
            counts = [rows, folder.media_files()]
            before = stored.get("counts")
            # Once something else has changed the run, its manifest alone never proves what it holds.
            is_only_ours = before == counts or (before and stored["manifest"]["writing"])
            text = _encoded_config(config, stored, run, manifest, counts if is_only_ours else None)
            connection.execute("UPDATE configs SET config = ? WHERE run_id = ?", (text, folder.run_id))

    def other_entries(self, run_id: str) -> list[Entry]:
        run = self._run(run_id)
        raw_run, logged = self._raw_run(run)
        # The inbox is read first: whatever the dashboard takes out of it meanwhile is then in the database.
        entries = list(ledger.added_on_disk(run, raw_run.name or ""))
        entries += Database.read(run.database, lambda database: ledger.added_in_database(database, run))
        entries += inventory(raw_run._replace(others=[]), logged, run).others
        if logged.texts:  # ours are a file
            entries.append(Entry("texts", "text in the run's rows", "trainer-sync did not write it", len(logged.texts)))
        return entries

    def remove(self, run_id: str) -> None:
        self.remove_listed(run_id, self.files(run_id), ())

    def remove_listed(self, run_id: str, files: Collection[str], others: Sequence[Entry]) -> None:
        """Trackio has no bin. An empty row keeps the run listed until its files are gone too."""
        run = self._run(run_id)
        run.writable(run.media.parent / "files")
        with self._transaction(run) as (connection, database):
            name, config, _ = self._run_config(database, run)
            refuse_unlisted(ledger.added_in_database(database, run), others)
            listed = [entry.key[0] for entry in others if isinstance(entry.key, tuple)]
            for table in filter(database.columns, ("metrics", "system_metrics", *listed)):
                connection.execute(f"DELETE FROM {sql_name(table)} WHERE run_id = ?", [run.run_id])
            _insert_placeholder(connection, run, name, str(config.get("_Created")))
        root = place(run.root)
        for console in run.own_consoles(name):
            CopyFolder(root, run.below_root(console.parent)).remove([console.name])
        run.stored_media.remove([path for path in run.stored_media.sizes() if run.is_own_media(path)])
        run.stored_files.remove(files)
        remove_entries(root, others)
        run.stored_media.prune()
        run.stored_files.prune()
        with self._transaction(run) as (connection, _):
            connection.execute("DELETE FROM metrics WHERE log_id = ?", [run.run_id])
            connection.execute("DELETE FROM configs WHERE run_id = ?", [run.run_id])

    def files(self, run_id: str) -> Mapping[str, int]:
        return self._run(run_id).stored_files.sizes()

    def upload(self, run_id: str, path: str, local: Path) -> None:
        self._run(run_id).stored_files.writable(path).copy_from(local)

    def download(self, run_id: str, path: str, folder: Path) -> Path:
        return (self._run(run_id).files / path).fetch(folder)

    def fit(self, asset: Asset, content: Content) -> tuple[Asset, Content] | None:
        return asset_writer.fit(asset, content)

    def add(self, run_id: str, assets: Sequence[tuple[Asset, Content]]) -> None:
        run = self._run(run_id)
        name, _, stored = Database.read(run.database, lambda database: self._run_config(database, run))
        addition = asset_writer.Addition(assets, run, name)
        landmarks = read_sqlite(run.database, lambda connection: addition.landmarks(connection, stored["on_axis"]))
        with self._transaction(run) as (connection, database):
            addition.insert(connection, self._run_config(database, run).name, stored["on_axis"], landmarks)

    def assets(self, run_id: str) -> Iterator[Asset]:
        """Without those whose file has been deleted, so that a push adds them again."""
        run = self._run(run_id)
        raw_run, logged = self._raw_run(run)
        return (
            asset for asset in inventory(raw_run, logged, run).assets if asset.size or "format" not in asset.details
        )


def _encoded_config(
    config: dict[str, Any], before: dict[str, Any] | None, run: Run, manifest: Manifest, counts: list[int] | None
) -> bytes:
    """The params, and as one text what Trackio has no place for: the manifest, status, tags and description."""
    stored = description.describe(run.replace(params={}), manifest, before) | {"counts": counts}
    stored.setdefault("on_axis", run.trainer)
    return encoded(config | run.params | {CONFIG_KEY: json.dumps(stored, separators=(",", ":"))})


def _stays_local(run: Run, project: str, root: Path) -> list[Note]:
    """A warning if a live run would go to a Space or a server, since only Trackio's local files are written.

    As in Trackio, the argument comes before the variable, and a Space before a server.
    """
    argument = run.params.get("trackio_space_id") if run.trainer else None
    argument = None if argument == "None" else argument  # a tracker that keeps params as text
    if space := argument or os.environ.get("TRACKIO_SPACE_ID"):
        setting = "trackio_space_id" if argument else "TRACKIO_SPACE_ID"
        folder = "" if root == default_root() else f"TRACKIO_DIR={quoted(str(root))} "
        way = f"{folder}trackio sync --project {quoted(project)} --space-id {quoted(str(space))}"
        text = f"stays on this machine, although {setting} names the Space {space}. To send it there: {way}"
        return Note.warning("stays_local", text)
    if server := os.environ.get("TRACKIO_SERVER_URL"):
        shown = re.sub("//.*@", "//", re.split("[?#]", server)[0])  # without its login, and the query's write token
        return Note.warning(
            "stays_local",
            f"stays on this machine, although TRACKIO_SERVER_URL names {shown}. "
            "To have it there, push on that server's machine, with its TRACKIO_DIR",
        )
    return []
