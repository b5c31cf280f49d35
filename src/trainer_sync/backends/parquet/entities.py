"""What belongs to no run, in an archive: one JSON file for each entity, and beside it a folder with its files.

An archive's runs and entities keep the project that they were first written to, since each point's row has it. A
renamed experiment has its new name as a field, and a reader of the archive gets that name for the project.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...errors import PermanentError
from ...model import EXPERIMENTS, Asset, Entity, Entry, Fate, Mark, Need, as_json, digest, sha256
from ...model.run import SOURCE_ID_TAG
from ...storage import Place
from ...toolkit import unclaimed, writable
from .detect import ENTITIES, ENTITY_COUNTS
from .hashes import content_of

VERSION = 1
_MODELS = "logged models"
_PLAIN = ("kind", "id", "name", "identity", "fields", "details", "run", "is_linked", "expects_files")
_LISTS = ("projects", "essential", "linking_files")
_FOLDER = re.compile(r"(\d{2})-([a-z-]+)")
_DESCRIPTION = re.compile(r"([0-9a-f]{24})\.json")


def _artifact(form: str, name: str, metadata: dict[str, Any], description: str | None = None) -> Asset:
    """The asset that describes a model or a project, as an MLflow source gives it."""
    about = as_json({"type": form, "description": description, "metadata": metadata, "aliases": [], "references": {}})
    return Asset.of(about, kind="artifacts", name=name, details={"form": form}, sha256=sha256(about))


class EntityArchive:
    def __init__(self, root: Place) -> None:
        self._root = root
        self._uploaded: dict[str, dict[str, str]] = {}
        """By origin, the hashes of the files that no description has yet."""

    def folders(self) -> dict[str, list[str]]:
        """The folders by kind, each kind after the kinds that it needs."""
        by_kind: dict[str, list[str]] = {}
        for name in sorted((self._root / ENTITIES).listing().folders):
            if match := _FOLDER.fullmatch(name):
                by_kind.setdefault(match[2].replace("-", " "), []).append(f"{ENTITIES}/{name}")
        return by_kind

    @staticmethod
    def path_of(entity: Entity) -> str:
        return f"{ENTITIES}/{entity.rank:02}-{entity.kind.replace(' ', '-')}/{entity.origin}"

    def paths(self, kind: str) -> list[str]:
        return [
            f"{folder}/{match[1]}"
            for folder in self.folders().get(kind, ())
            for name in (self._root / folder).listing().files
            if (match := _DESCRIPTION.fullmatch(name))
        ]

    def _counts(self) -> dict[str, int]:
        """By kind, the most that the archive has had. No push removes one."""
        file = self._root / ENTITY_COUNTS
        try:
            return dict(json.loads(content_of(file))) if file.is_file() else {}
        except (ValueError, TypeError) as error:
            raise PermanentError(f"{file} is damaged. Delete it.") from error

    def count(self, kinds: Collection[str]) -> None:
        """After a write that has added entities of these kinds."""
        counts = self._counts()
        counts |= {kind: max(counts.get(kind, 0), len(self.paths(kind))) for kind in kinds}
        writable(self._root, ENTITY_COUNTS).write(json.dumps(counts).encode())

    def lost(self) -> dict[str, int]:
        """By kind, how many are gone."""
        lost = {kind: count - len(self.paths(kind)) for kind, count in self._counts().items()}
        return {kind: count for kind, count in lost.items() if count > 0}

    def _stored(self, path: str) -> dict[str, Any]:
        file = self._root / f"{path}.json"
        try:
            stored: dict[str, Any] = json.loads(content_of(file))
            if stored["version"] > VERSION:
                raise PermanentError(f"{file} was written by a newer trainer-sync. Upgrade to read it.")
            is_whole = stored.pop("digest") == digest(stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            is_whole = False
        if not is_whole:
            raise PermanentError(f"{file} is damaged, or has been edited. Delete it, and push its source again.")
        return stored

    def _store(self, path: str, stored: dict[str, Any]) -> None:
        writable(self._root, f"{path}.json").write(json.dumps(stored | {"digest": digest(stored)}).encode())

    def _files(self, path: str, hashes: dict[str, str]) -> list[Asset]:
        folder = self._root / path
        sizes, times = (folder.sizes(), folder.times()) if folder.is_dir() else ({}, {})
        return [
            Asset(
                kind="files",
                name=name,
                size=size,
                version=f"{size} {times.get(name)}",
                fetch=(folder / name).fetch,
                sha256=hashes.get(name),
            )
            for name, size in sorted(sizes.items())
        ]

    def read(self, path: str) -> Entity:
        stored = self._stored(path)
        given: dict[str, Any] = {name: stored[name] for name in _PLAIN} | {name: tuple(stored[name]) for name in _LISTS}
        return Entity(
            **given,
            rank=int(path.split("/")[1][:2]),
            position=stored["position"],
            when_deleted=stored.get("when_deleted", {}),
            needs=[Need(*need) for need in stored["needs"]],
            files=partial(self._files, path, stored["files"]),
            mark=Mark.loads(stored["mark"]),
            key=stored["files"],
        )

    def find(self, wanted: Entity) -> Entity | None:
        path = self.path_of(wanted)
        return self.read(path) if (self._root / f"{path}.json").is_file() else None

    def entities(self, kind: str) -> Iterator[Entity]:
        """A damaged one says so, and does not keep the others back. Only their order is kept in memory."""
        positions = {}
        for path in self.paths(kind):
            try:
                positions[path] = self._stored(path)["position"]
            except PermanentError as error:
                yield Entity(kind=kind, id=path, name=path, identity=path, fields={}, problem=str(error))
        for path in sorted(positions, key=positions.__getitem__):
            entity = self._with_losses(self.read(path))
            yield replace(entity, projects=tuple(dict.fromkeys(map(self._present_name, entity.projects))))

    def _read_experiments(self) -> list[Entity]:
        experiments = []
        for path in self.paths(EXPERIMENTS):
            with suppress(PermanentError):  # `entities` reports it
                experiments.append(self.read(path))
        return experiments

    @cached_property
    def _experiments(self) -> dict[str, Entity]:
        """By the project that the archive has their runs in."""
        return {experiment.projects[0]: experiment for experiment in self._read_experiments()}

    def _present_name(self, project: str) -> str:
        return self._experiments[project].name if project in self._experiments else project

    def _experiment_of(self, run: dict[str, Any]) -> Entity | None:
        """For a run's description. None if `--project` has placed the run, or it is from another tracker."""
        is_listed = (run.get("manifest") or {}).get("listed_id")
        if is_listed and "mlflow:" in str(run.get("tags", {}).get(SOURCE_ID_TAG, "")):
            return self._experiments.get(run["project"])
        return None

    def project_of(self, run: dict[str, Any]) -> str | None:
        """For a run's description: the name that its project has now."""
        experiment = self._experiment_of(run)
        return experiment.name if experiment else run.get("project")

    def project_assets(self, run: dict[str, Any]) -> list[Asset]:
        """The tags of a run's experiment, for a destination that can hold them only with the run."""
        experiment = self._experiment_of(run)
        if experiment is None or experiment.fields.keys() <= {"name"}:
            return []
        asset = _artifact("project", "experiment:v0", experiment.under("tags/"), experiment.fields.get("description"))
        return [replace(asset, part_of=EXPERIMENTS)]

    def marks(self, kind: str, but: Collection[str]) -> Iterator[tuple[str, Mark]]:
        for path in self.paths(kind):
            if path.rpartition("/")[2] not in but:
                with suppress(PermanentError):  # `find` reports it
                    stored = self._stored(path)
                    if mark := Mark.loads(stored["mark"]):
                        yield stored["name"], mark

    def linked_ids(self) -> Iterator[str]:
        for kind in self.folders():
            for path in self.paths(kind):
                with suppress(PermanentError):  # `entities` reports it
                    if not (stored := self._stored(path))["is_linked"]:
                        break  # nor is any other of its kind
                    yield stored["id"]

    @staticmethod
    def _with_losses(entity: Entity) -> Entity:
        others = []
        if entity.key:
            lost = entity.key.keys() - {file.name for file in entity.files()}
            others += [Entry("files", f"{entity.name}: {name}", "it is gone from the archive") for name in sorted(lost)]
        if entity.mark and entity.mark.writing:
            others.append(Entry("files", entity.name, "the push that wrote it was interrupted", fate=Fate.NOT_CHECKED))
        return replace(entity, others=others)

    def _placed(self, experiment: Entity, held: Entity | None) -> Entity:
        """The experiment, with a project that stands for no other name."""
        if held and held.name == experiment.fields["name"]:
            return replace(experiment, name=held.name)
        name = experiment.fields["name"]
        others = [other for other in self._read_experiments() if other.origin != experiment.origin]
        if held and any(other.projects == held.projects for other in others):  # its runs could not be told apart
            return replace(experiment, name=held.name, fields={**experiment.fields, "name": held.name})
        if held:
            return replace(experiment, name=name)
        taken = {other.projects[0] for other in others if other.name != name}
        project = experiment.projects[0]
        number = 1
        while project in taken:
            number += 1
            project = f"{name} ({number})"
        return replace(experiment, projects=(project,))

    def put(self, entity: Entity, held: Entity | None) -> None:
        if entity.kind == EXPERIMENTS:
            entity = self._placed(entity, held)
        assert entity.mark
        stored = {name: getattr(entity, name) for name in (*_PLAIN, *_LISTS, "position")}
        stored["details"] = {**(held.details if held else {}), **entity.details}
        stored["when_deleted"] = {**(held.when_deleted if held else {}), **entity.when_deleted}
        stored["needs"] = list(dict.fromkeys([*(held.needs if held else ()), *entity.needs]))
        stored["essential"] = list(dict.fromkeys([*(held.essential if held else ()), *entity.essential]))
        stored |= {"version": VERSION, "mark": entity.mark.dumps(), "files": held.key if held else {}}
        self._store(self.path_of(entity), stored)

    def upload(self, held: Entity, path: str, local: Path) -> None:
        writable(self._root, f"{self.path_of(held)}/{path}").copy_from(local)
        self._uploaded.setdefault(held.origin, {})[path] = sha256(local)

    def mark(self, held: Entity, mark: Mark) -> None:
        path = self.path_of(held)
        stored = self._stored(path)
        hashes = stored["files"] | self._uploaded.pop(held.origin, {})
        if held.mark and held.mark.writing:
            for file in held.files():
                if file.name not in hashes:  # of a write that was killed
                    with TemporaryDirectory() as folder:
                        hashes[file.name] = sha256(file.fetch(Path(folder)))
        self._store(path, stored | {"mark": mark.dumps(), "files": hashes})

    def _index(self, kind: str, runs: Callable[[dict[str, Any]], Iterable[str]]) -> dict[str, list[str]]:
        """The paths of a kind's entities, by the ids that `runs` finds in each."""
        paths_by_run = defaultdict[str, list[str]](list)
        for path in self.paths(kind):
            with suppress(PermanentError):  # `entities` reports it
                for run_id in runs(self._stored(path)):
                    paths_by_run[run_id].append(path)
        return paths_by_run

    @cached_property
    def _models(self) -> dict[str, list[str]]:
        return self._index(_MODELS, lambda stored: [stored["run"]])

    @cached_property
    def _dependants(self) -> dict[str, dict[str, list[str]]]:
        return {
            kind: self._index(kind, lambda document: {document["run"], *(id for id, _ in document["needs"])})
            for kind in self.folders()
        }

    def hanging_on(self, run_id: str) -> list[Entry]:
        """What could not be restored whole without the run that has this id in its source."""
        counts = {kind: len(index.get(run_id, ())) for kind, index in self._dependants.items()}
        return [Entry(kind, f"{ENTITIES}/", "they name this run", count) for kind, count in counts.items() if count]

    def assets_of(self, run_id: str) -> Iterator[Asset]:
        """A run's logged models, for a destination that can hold them only as its artifacts."""
        for model in map(self.read, self._models.get(run_id, ())):
            name = f"{model.details['name']}:{model.id}"
            metadata = {"model_id": model.id, "model_type": model.fields.get("type")}
            metadata |= {"params": model.under("params/"), "tags": model.under("tags/")}
            described = _artifact("model", name, metadata)
            files = (replace(file, kind="artifacts", name=f"{name}/{file.name}") for file in model.files())
            yield from (replace(asset, part_of=_MODELS) for asset in (described, *files))

    def entries(self) -> Iterator[Entry]:
        """For a destination that has no place for them, and whatever else lies among them."""
        accounted = set()
        for kind in self.folders():
            paths = self.paths(kind)
            accounted |= {(self._root / f"{path}{suffix}").resolved for path in paths for suffix in ("", ".json")}
            if paths:
                yield Entry(kind, f"{ENTITIES}/", "the destination has no place for them", len(paths))
        if (self._root / ENTITIES).is_dir():
            yield from unclaimed(self._root / ENTITIES, accounted, f"{ENTITIES}/")
