"""Reads the entities of an `mlruns/` folder, which has no evaluation datasets."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import yaml

from ....model import UNKNOWN, Entity, Entry
from ....storage import Place
from ....toolkit.leftovers import unclaimed
from ..artifacts import artifacts_at, artifacts_in
from ..extras import TRACES
from ..folder.files import entries, meta_in, text_of
from ..ledger import unknown
from ..remote_artifacts import RemoteArtifacts
from ..store import Artifacts, Experiment, Store
from . import forms, trace_json
from .base import KINDS, Reader
from .forms import Row

_META = "meta.yaml"
_TRACE_INFO = "trace_info.yaml"
# The keys of each description that are carried, or that repeat what is.
_MODEL_KEYS = (
    "model_id experiment_id name artifact_location creation_timestamp last_updated_timestamp status lifecycle_stage "
    "model_type source_run_id status_message model_uri"
)
_REGISTERED_KEYS = "name creation_timestamp last_updated_timestamp description aliases latest_versions tags workspace"
_VERSION_KEYS = (
    f"{_REGISTERED_KEYS} version user_id current_stage source run_id status status_message run_link storage_location "
    "model_id params metrics"
)
_TRACE_KEYS = (
    "trace_id request_id trace_location experiment_id request_time timestamp_ms execution_duration_ms "
    "execution_time_ms state status client_request_id request_preview response_preview assessments "
    "request_metadata tags"
)


def _yaml(file: Place) -> dict[str, Any]:
    """Empty if a crash has left it unfinished."""
    try:
        document = yaml.load(text_of(file), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (OSError, yaml.YAMLError):
        return {}
    return document if isinstance(document, dict) else {}


def _folders(folder: Place) -> dict[str, Place]:
    return folder.listing().folders


def _unknown_parts(folder: Place, about: Row, keys: str, parts: Collection[str]) -> list[Entry]:
    """What a folder holds besides these `parts`, and its description besides these `keys`."""
    where = f"{folder.parent.name}/{folder.name}/"
    strays = unclaimed(folder, {(folder / name).resolved for name in parts}, where)
    return [
        *(unknown(f"the key {key} in {where}") for key, value in about.items() if value and key not in keys.split()),
        *strays,
    ]


def _with_times(about: Row) -> dict[str, Any]:
    times = {"creation_time": about.get("creation_timestamp"), "last_updated_time": about.get("last_updated_timestamp")}
    return dict(about) | times


def _points(model: Place, damaged: list[Entry]) -> Iterator[Row]:
    for key, text in entries(model / "metrics").items():
        for line in text.splitlines():
            try:
                time, value, step, run_id, *dataset = line.split(" ")
                point = {"metric_timestamp_ms": int(time), "metric_value": float(value), "metric_step": int(step)}
            except ValueError:
                damaged.append(Entry("model metrics", f"{model.name}: {key}", "a line of its file is damaged"))
                continue
            measured_on = {"dataset_name": " ".join(dataset[:-1]), "dataset_digest": "".join(dataset[-1:])}
            yield {**point, **measured_on, "metric_name": key, "run_id": run_id}


def _trace_row(about: Row) -> Row:
    if "trace_id" not in about:  # as MLflow 2 has it
        return about
    return trace_json.info_row(about) | {"execution_time_ms": about.get("execution_duration_ms")}


class FolderReader(Reader):
    def __init__(self, store: Store, root: Place, remote: RemoteArtifacts) -> None:
        super().__init__(store)
        self._root = root
        self._remote = remote

    def kinds(self) -> Sequence[str]:
        return KINDS

    def files_at(self, location: str, depth: int) -> Artifacts:
        return artifacts_at(location, self._remote, self._root.local, depth - 1)

    def _links(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> dict[str, list[forms.Link]]:
        links = defaultdict[str, list[forms.Link]](list)
        runs = {
            name: folder
            for experiment in experiments
            for name, folder in _folders(self._root / experiment.id).items()
            if name in run_ids
        }
        for run_id, run in runs.items():
            for role in ("inputs", "outputs"):
                for link in map(meta_in, _folders(run / role).values()):
                    if link.get("source_type") in ("MODEL", "RUN_OUTPUT"):
                        links[link["source_id"]].append(forms.Link(role, run_id, int(link.get("step") or 0)))
        return links

    def models(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> list[Entity]:
        model_folders = []
        for experiment in experiments:
            for folder in _folders(self._root / experiment.id / "models").values():
                about = _yaml(folder / _META)
                if about and about.get("lifecycle_stage") != "deleted":
                    model_folders.append((experiment.name, folder, about))
        if not model_folders:
            return []
        links = self._links(experiments, run_ids)
        models = []
        for project, folder, about in model_folders:
            status = forms.STATUSES.index(about["status"]) if isinstance(about["status"], str) else about["status"]
            row = about | {f"{name}_ms": about.get(name) for name in ("creation_timestamp", "last_updated_timestamp")}
            others = _unknown_parts(folder, about, _MODEL_KEYS, (_META, "params", "tags", "metrics", "artifacts"))
            model = forms.logged_model(
                row | {"model_id": folder.name, "status": status},
                project,
                entries(folder / "params"),
                entries(folder / "tags"),
                list(_points(folder, others)),
                links.get(folder.name, ()),
                partial(artifacts_in, folder, about.get("artifact_location") or "", self._remote),
            )
            models.append(replace(model, others=others))
        return models

    def registry(self, name: str | None = None) -> list[Entity]:
        folders = (folder for folder in _folders(self._root / "models").values() if name in (None, folder.name))
        return [self._registered(folder, about) for folder in folders if (about := _yaml(folder / _META))]

    def _registered(self, folder: Place, about: Row) -> Entity:
        versions = []
        parts = [_META, "tags", "aliases"]
        others = []
        for name, inner in _folders(folder).items():
            if name.startswith("version-") and "version" in (version := _yaml(inner / _META)):
                versions.append((_with_times(version), entries(inner / "tags")))
                parts.append(name)
                others += _unknown_parts(inner, version, _VERSION_KEYS, (_META, "tags"))
        aliases = entries(folder / "aliases")
        entity = forms.registered_model(
            _with_times(about), entries(folder / "tags"), aliases, versions, self.project_named
        )
        return replace(entity, others=others + _unknown_parts(folder, about, _REGISTERED_KEYS, parts))

    def traces(self, experiments: Sequence[Experiment], run_ids: Collection[str]) -> Iterator[Entity]:
        return (trace for experiment in experiments for trace in self._traces(experiment))

    def _traces(self, experiment: Experiment) -> Iterator[Entity]:
        for name, folder in _folders(self._root / experiment.id / "traces").items():
            if about := _yaml(folder / _TRACE_INFO):
                yield self._trace(folder, about, experiment.name)
            else:
                yield Entity(
                    kind=TRACES, id=name, name=name, identity=name, fields={}, problem=f"it has no whole {_TRACE_INFO}"
                )

    def _trace(self, folder: Place, about: Row, project: str) -> Entity:
        parts = (_TRACE_INFO, "tags", "request_metadata", "assessments", "artifacts")
        others = _unknown_parts(folder, about, _TRACE_KEYS, parts)
        assessments = []
        for name, file in (folder / "assessments").files().items():
            if "assessment_id" in (document := _yaml(file)):
                assessments.append(trace_json.assessment_row(document))
            else:
                others.append(Entry(UNKNOWN, f"{folder.name}/assessments/{name}", "it is no whole assessment"))
        entity = forms.trace(
            _trace_row(about),
            project,
            {forms.TRACE_LOCATION: ""} | entries(folder / "tags"),
            entries(folder / "request_metadata"),
            (),
            assessments,
            (),
            lambda location: artifacts_in(folder, location or str(folder / "artifacts"), self._remote),
            is_listing_cheap=True,
        )
        return replace(entity, others=others)

    def datasets(self, origins: Collection[str] | None = None) -> list[Entity]:
        return []
