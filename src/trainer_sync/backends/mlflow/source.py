"""The `mlflow:` source."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from ...contract import HasEntities, HasStamps, Inventory, Item, ListsStore, Scope, Source, SourceStamp
from ...errors import UsageError
from ...model import GROUP_TAG, Entity, Entry, Fate, Note, Run, counted, listed
from ...patterns import lazy_pattern
from .assets import native_forms
from .assets.base import StoredRun
from .experiment_extras import ExperimentExtras, RunExtras
from .extras import LOGGED_MODELS
from .ledger import not_listed
from .moving.listing import EntityListing
from .runs import name_of, run_from
from .server.http import Unsupported
from .stamps import run_stamp
from .store import Artifacts, Experiment, Header, NotFound, OnStore
from .tags import NAME, PARENT, ROOT, USER, carried_experiment_tags, manifest_in, uncarried_experiment_tags
from .uri import experiment_id_in, open_store

_ID = lazy_pattern(r"(?<![0-9a-f])(\b[md]-)?([0-9a-f]{32})(?![0-9a-f])")
"""Of a run, or with a prefix, of a logged model or an evaluation dataset."""


class _Key(NamedTuple):
    run_id: str
    extras: RunExtras
    family: dict[str, Any]
    header: Header
    """As listed."""


@dataclass
class _Listing:
    """What `discover` has found."""

    projects: tuple[str, ...]
    experiments: list[Experiment]
    """Without deleted ones."""
    extras: ExperimentExtras
    items: list[Item] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    run_ids: set[str] = field(default_factory=set)
    """Those of the items."""
    entities: EntityListing | None = None
    without_runs: list[Experiment] = field(default_factory=list)
    bare_groups: list[Header] = field(default_factory=list)
    """The parents that a push made for groups, and that are not read as runs."""


def _family(header: Header, headers: Mapping[str, Header], parents: set[str | None]) -> dict[str, Any]:
    """The run's place among parents and children, as fields of a `Run`."""
    ancestors: list[Header] = []
    while (above := headers.get((ancestors or [header])[-1].tags.get(PARENT, ""))) and above not in ancestors:
        ancestors.append(above)
    family: dict[str, Any] = {"has_children": header.id in parents, "depth": len(ancestors)}
    if ancestors:
        manifest = manifest_in(ancestors[0].tags)
        family["group"] = name_of(ancestors[0])
        family["parent"] = manifest.fingerprint if manifest else f"mlflow:{ancestors[0].id}"
    return family


class MlflowSource(OnStore, Source, ListsStore, HasEntities, HasStamps):
    def __init__(self, target: str | None) -> None:
        self._store = open_store(target, as_source=True)
        self.location = f"mlflow:{self._store.location}"
        self.folder = self._store.path
        self._experiment_id = experiment_id_in(self._store)
        self._listing: _Listing | None = None

    @property
    def address(self) -> str:
        return f"mlflow:{self._store.address}"

    @property
    def asked_for(self) -> str | None:  # type: ignore[override]
        return self._store.asked_for

    def _only_id(self, scope: Scope) -> str | None:
        return None if scope.projects else self._experiment_id

    def _experiments(self, scope: Scope) -> list[Experiment]:
        if id := self._only_id(scope):
            if not (candidate := self._store.experiment_with_id(id)):
                raise UsageError(
                    f"{self.location} has no experiment with the id {id}. "
                    "Unset MLFLOW_EXPERIMENT_ID, or choose with --from-project."
                )
            return [candidate]
        try:
            every = self._store.experiments()
        except Unsupported as error:
            if not scope.projects:
                raise UsageError(f"{error} If it cannot list experiments, name them with --from-project.") from error
            every = [candidate for name in scope.projects if (candidate := self._store.experiment(name))]
        ids_and_names = {name for experiment in every for name in experiment[:2]}
        wanted = set(scope.projects)
        for name in [name for name in scope.projects if name not in ids_and_names]:
            # On Databricks a bare name means an experiment in the user's folder, as it does for --project.
            if not (meant := self._store.experiment(name)):
                names = listed((experiment.name for experiment in every if not experiment.deleted), 20)
                raise UsageError(f"{self.location} has no experiment '{name}'. It has: {names}.")
            wanted.add(meant.id)
        return [candidate for candidate in every if not wanted or {candidate.id, candidate.name} & wanted]

    def discover(self, scope: Scope) -> list[Item]:
        listing = self._listing = self._list(scope)
        scope.notes += listing.notes
        if not listing.items:
            for entry in listing.extras.of_no_run():
                text = f"{self.location} has {entry.kind} of no run: {entry.name}"
                scope.notes += Note.remark("not_of_a_run", text, entry.count)
        return listing.items

    def _list(self, scope: Scope) -> _Listing:
        experiments = self._experiments(scope)
        active = [experiment for experiment in experiments if not experiment.deleted]
        listing = _Listing(scope.projects, active, ExperimentExtras(self._store.extras, active))
        listing.notes += self._notes_on_scope(scope, experiments)
        deleted = list[str]()
        damaged = list[str]()
        # A server's listing has all that it can tell cheaply. The other stores are asked for each run's stamp.
        in_full = scope.watching or (scope.stamping and self._store.kind == "server")
        for experiment in experiments:
            headers = {}
            for header in self._store.runs(experiment, watching=in_full):
                if header.deleted or experiment.deleted:
                    deleted.append(name_of(header))
                    listing.extras.leave(header.id)
                elif header.problem and not header.status:
                    # With no meta.yaml, nothing says whether a run was deleted, or how it ended.
                    damaged.append(f"{self._store.location}/{experiment.id}/{header.id}")
                else:
                    headers[header.id] = header
            if not experiment.deleted:
                self._add_items(listing, experiment, headers, scope)
        text = f"{counted(len(deleted), 'deleted run')} of {self.location} left out: {listed(deleted)}"
        listing.notes += Note.remark("deleted_runs", text, len(deleted))
        text = f"{counted(len(damaged), 'run')} without a whole meta.yaml left out: {listed(damaged)}"
        listing.notes += Note.loss("damaged_runs", text, len(damaged), of="runs")
        return listing

    def _notes_on_scope(self, scope: Scope, experiments: list[Experiment]) -> list[Note]:
        """A variable is easily forgotten, so what it leaves out is said."""
        notes = []
        if others := self._store.other_workspaces():
            text = (
                f"only the workspace {self._store.workspace} of {self.location} is read; "
                f"set MLFLOW_WORKSPACE for {listed(others)}"
            )
            notes += Note.warning("one_workspace", text)
        if self._only_id(scope):
            name = experiments[0].name
            text = f"only the experiment {name} of {self.location} is read, since MLFLOW_EXPERIMENT_ID is set"
            notes += Note.warning("one_experiment", text)
        return notes

    def _add_items(self, listing: _Listing, experiment: Experiment, headers: dict[str, Header], scope: Scope) -> None:
        if experiment.nameless and headers:
            listing.notes += Note.remark(
                "experiment_unnamed",
                f"{self._store.location}/{experiment.id} has no whole meta.yaml, "
                f"so its runs are read as the experiment {experiment.name}",
            )
        about = {"project": experiment.name, "project_tags": carried_experiment_tags(experiment.tags)}
        parents = {header.tags.get(PARENT) for header in headers.values()}
        items = []
        for header in headers.values():
            extras = listing.extras.take(header.id)
            if GROUP_TAG in header.tags and not extras.entries() and self._is_bare(header, scope):
                listing.bare_groups.append(header)
                continue
            family: dict[str, Any] = _family(header, headers, parents) | about
            item = Item(
                name=name_of(header),
                label=f"{self.location}#{header.id}",
                key=_Key(header.id, extras, family, header),
                project=experiment.name,
                id=header.id,
                lasting_id=header.id,
                depth=family["depth"],
                version=self._version(header, extras, scope),
                paths=tuple(self._store.folders(header, extras.models)),
            )
            items.append(item)
        listing.items += items
        listing.run_ids.update(item.key.run_id for item in items)
        if not items:
            listing.without_runs.append(experiment)

    def _is_bare(self, group: Header, scope: Scope) -> bool:
        """Whether a group's parent is as a push made it. Once somebody has added to it, it is read like any run."""
        if group.problem:
            return False
        if any(key not in (NAME, USER, ROOT) and not key.startswith("trainer-sync.") for key in group.tags):
            return False
        try:
            content = self._store.content(group.id)
            has_files = scope.assets and bool(self._store.artifacts(group).sizes())
        except Exception:  # reading it as a run says what is wrong, and fails that run alone
            return False
        return not (content.params or content.metrics or content.notes or content.datasets or has_files)

    def _version(self, header: Header, extras: RunExtras, scope: Scope) -> int | None:
        if header.status == "RUNNING":
            return None
        state: list[object] = [header.status, header.end_ms, header.logged, *sorted(header.tags.items())]
        if scope.watching and scope.assets:
            try:
                artifacts = self._store.artifacts(header)
                state += [*artifacts.sizes().items(), *artifacts.times().items()]
            except Exception:  # reading the run will say so
                return None
            state += [(model.id, model.is_ready) for model in extras.models]
        return hash(tuple(state))

    def stamp(self, item: Item, kinds: frozenset[str]) -> SourceStamp | None:
        key: _Key = item.key
        return run_stamp(self._store, key.header, key.extras, key.family, has_assets=bool(kinds))

    def read(self, item: Item) -> Iterable[Run]:
        key: _Key = item.key
        content = self._store.content(key.run_id)
        run = run_from(content)
        left = Counter(run.uncarried) + key.extras.counts
        if not run.manifest:
            left.update(native_forms.counts(self._store, content.header))
        # Also for a copy, since the models and traces of this store name it by the id that it has here.
        return [run.with_source_id().replace(uncarried=dict(+left), **key.family)]

    def assets(self, item: Item) -> Inventory:
        key: _Key = item.key
        header = self._store.header(key.run_id)
        inventory = native_forms.inventory(
            StoredRun(self._store, header), key.extras.models, key.family["project_tags"]
        )
        inventory.others += key.extras.entries()
        models = {model.id for model in key.extras.models}
        for entry in dict.fromkeys(self._store.ledger.in_run(header)):
            if not (entry.kind == LOGGED_MODELS and entry.key in models):  # the model's own entry covers its links
                inventory.others.append(entry)
        if PARENT in header.tags and "parent" not in key.family:
            inventory.others += self._parent_elsewhere(header.tags[PARENT])
        return inventory

    def _parent_elsewhere(self, run_id: str) -> list[Entry]:
        """Nothing is lost with the link to a run that has been deleted."""
        with suppress(NotFound):
            if run_id and not (parent := self._store.header(run_id)).deleted:
                return [Entry("parent links", name_of(parent), "the run's parent is in another experiment")]
        return []

    def _listed(self, scope: Scope) -> _Listing:
        """The same listing as the runs', so that each model and trace is either a run's or is of none."""
        if self._listing is None or self._listing.projects != scope.projects:
            self._listing = self._list(scope)
        return self._listing

    def entity_kinds(self) -> Sequence[str]:
        return self._store.entity_reader.kinds() if self._store.entity_reader else ()

    def known_as(self, item: Item) -> tuple[str, str | None]:
        key: _Key = item.key
        return key.run_id, key.family["project"]

    def links_in(self, text: str) -> set[str]:
        return {id for prefix, id in set(_ID.findall(text)) if prefix or self._has_run(id)}

    def _has_run(self, id: str) -> bool:
        """A checksum looks just like a run's id."""
        if self._listing and id in self._listing.run_ids:
            return True
        if self._listing and not (self._listing.projects or self._experiment_id):
            return False
        try:
            return not self._store.header(id).deleted
        except NotFound:
            return False

    def entities(self, kind: str, scope: Scope) -> Iterator[Entity]:
        listing = self._listed(scope)
        reader = self._store.entity_reader
        assert reader
        if listing.entities is None:
            is_whole = not (scope.projects or self._only_id(scope))
            listing.entities = EntityListing(
                self._store, reader, listing.experiments, listing.run_ids, is_whole=is_whole
            )
        return listing.entities.entities(kind)

    def store_entries(self, scope: Scope, claimed: Collection[str]) -> Iterator[Entry]:
        listing = self._listed(scope)
        yield from listing.extras.of_no_run()
        is_whole = not (scope.projects or self._only_id(scope))
        if is_whole:
            yield from listing.extras.rest_of_registry()
            for name in self._store.other_workspaces():
                yield Entry("workspaces", name, "only MLFLOW_WORKSPACE is read", fate=Fate.NOT_CHECKED)
        elif not scope.projects:
            yield Entry("projects", "all but one", "only MLFLOW_EXPERIMENT_ID is read", fate=Fate.NOT_CHECKED)
        for experiment in listing.without_runs:
            # Every store has the experiment 0.
            if (experiment.id, experiment.name) != ("0", "Default") or carried_experiment_tags(experiment.tags):
                yield Entry("experiments", experiment.name, "it has no run to travel with")
        for experiment in listing.experiments:
            for key in uncarried_experiment_tags(experiment.tags):
                yield Entry("experiment settings", f"{key} of {experiment.name}", "it is about this one store")
        for group in listing.bare_groups:
            yield from self._in_group(group)
        claimed = {*claimed, *map(str, scope.skip)}
        yield from self._store.ledger.in_store(listing.experiments, claimed, whole_store=is_whole)

    def _in_group(self, group: Header) -> Iterator[Entry]:
        whose = f"of the group {name_of(group)}"
        for entry in self._store.ledger.in_run(group):
            yield replace(entry, name=f"{entry.name} {whose}")
        try:
            for path in self._store.artifacts(group).sizes():
                yield Entry("files", f"{path} {whose}", "a push without files leaves it", fate=Fate.NOT_CHOSEN)
        except Exception as error:
            yield not_listed("files", f"those {whose}", error)

    def _artifacts(self, item: Item) -> Artifacts:
        return self._store.artifacts(self._store.header(item.key.run_id))

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return self._artifacts(item).sizes()

    def stamps(self, item: Item) -> Mapping[str, float]:
        return self._artifacts(item).times()

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return self._artifacts(item).download(path, folder)

    def close(self) -> None:
        self._store.close()
