"""The `mlflow:` source."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ...contract import HasAssets, Inventory, Item, Scope, Source
from ...errors import UsageError
from ...model import GROUP_TAG, Note, Run, counted, listed
from .around import Around, Surroundings
from .assets import shelf
from .assets.base import StoredRun
from .http import Unsupported
from .runs import name_of, run_from
from .store import Experiment, Header, OnStore
from .tags import PARENT, carried_experiment_tags, manifest_in
from .uri import open_store


class _Key(NamedTuple):
    run_id: str
    around: Around
    family: dict[str, Any]
    experiments: tuple[str, ...] = ()
    """Those whose further records are counted with this run."""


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


class MlflowSource(OnStore, Source, HasAssets):
    def __init__(self, target: str | None) -> None:
        self._store = open_store(target, as_source=True)
        self.location, self.folder = f"mlflow:{self._store.location}", self._store.path

    @property
    def address(self) -> str:
        return f"mlflow:{self._store.address}"

    def _experiments(self, scope: Scope) -> list[Experiment]:
        try:
            every = self._store.experiments()
        except Unsupported as error:
            if not scope.projects:
                raise UsageError(f"{error} If it cannot list experiments, name them with --from-project.") from error
            every = [found for name in scope.projects if (found := self._store.experiment(name))]
        known, wanted = {name for experiment in every for name in experiment[:2]}, set(scope.projects)
        for name in [name for name in scope.projects if name not in known]:
            # On Databricks a bare name means an experiment in the user's folder, as it does for --project.
            if not (meant := self._store.experiment(name)):
                names = listed((experiment.name for experiment in every if not experiment.deleted), 20)
                raise UsageError(f"{self.location} has no experiment '{name}'. It has: {names}.")
            wanted.add(meant.id)
        return [found for found in every if not wanted or {found.id, found.name} & wanted]

    def discover(self, scope: Scope) -> list[Item]:
        experiments = self._experiments(scope)
        surroundings = Surroundings(self._store.links)
        items = list(self._items(experiments, surroundings, scope))
        # Only a run gets a verdict, so the first one answers for what belongs to none.
        unowned = surroundings.unowned(whole_store=not scope.projects)
        if items:
            key, ids = items[0].key, tuple(it.id for it in experiments if not it.deleted)
            items[0] = replace(items[0], key=key._replace(around=key.around.plus(unowned), experiments=ids))
        else:
            scope.notes += [
                Note.of("not_of_a_run", "remark", f"{self.location} has {count:,} {what}", count)
                for what, count in unowned.left.items()
            ]
        return items

    def _items(self, experiments: list[Experiment], surroundings: Surroundings, scope: Scope) -> Iterator[Item]:
        deleted, damaged = 0, []
        for experiment in experiments:
            every = list(self._store.runs(experiment, watching=scope.watching))
            headers = {header.id: header for header in every if not (header.deleted or experiment.deleted)}
            deleted += len(every) - len(headers)
            # With no meta.yaml, nothing says whether a run was deleted, or how it ended.
            damaged += [
                f"{self._store.location}/{experiment.id}/{header.id}"
                for header in headers.values()
                if header.problem and not header.status
            ]
            headers = {id: header for id, header in headers.items() if header.status or not header.problem}
            if experiment.nameless and headers:
                scope.notes += Note.remark(
                    "experiment_unnamed",
                    f"{self._store.location}/{experiment.id} has no whole meta.yaml, "
                    f"so its runs are read as the experiment {experiment.name}",
                )
            if not experiment.deleted:
                surroundings.include(experiment, has_runs=bool(headers))
            about = {"project": experiment.name, "project_tags": carried_experiment_tags(experiment.tags)}
            parents = {header.tags.get(PARENT) for header in headers.values()}
            for header in headers.values():
                if GROUP_TAG in header.tags:
                    continue
                family: dict[str, Any] = _family(header, headers, parents) | about
                state = (header.status, header.end_ms, header.logged, *sorted(header.tags.items()))
                yield Item(
                    name=name_of(header),
                    label=f"{self.location}#{header.id}",
                    key=_Key(header.id, surroundings.take(header.id), family),
                    id=header.id,
                    depth=family["depth"],
                    version=None if header.status == "RUNNING" else hash(state),
                )
        if deleted:
            scope.notes += Note.remark(
                "deleted_runs", f"{counted(deleted, 'deleted run')} of {self.location} left out", deleted
            )
        if damaged:
            scope.notes += Note.warning(
                "damaged_runs",
                f"{counted(len(damaged), 'run')} without a whole meta.yaml left out: {listed(damaged)}",
                len(damaged),
            )

    def read(self, item: Item) -> Iterable[Run]:
        key: _Key = item.key
        run, around = run_from(content := self._store.content(key.run_id)), key.around
        left = Counter(run.uncarried) + around.left + Counter({"logged models": len(around.models)})
        left.update({} if run.manifest else shelf.counts(self._store, content.header))
        return [run.but(uncarried=dict(+left), **key.family)]

    def assets(self, item: Item) -> Inventory:
        key: _Key = item.key
        run = StoredRun(self._store, self._store.header(key.run_id))
        found = shelf.inventory(run, key.around.models, key.family["project_tags"])
        found.unsupported |= key.around.left
        found.unsupported |= self._store.links.other_records(key.experiments) if key.experiments else {}
        found.unreadable += key.around.unreadable
        return found

    def files(self, item: Item, notes: list[Note]) -> Mapping[str, int]:
        return self._store.artifacts(self._store.header(item.key.run_id)).sizes()

    def download(self, item: Item, path: str, folder: Path) -> Path:
        return self._store.artifacts(self._store.header(item.key.run_id)).download(path, folder)

    def close(self) -> None:
        self._store.close()
