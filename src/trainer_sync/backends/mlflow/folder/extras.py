"""`Extras` in an `mlruns/` folder."""

from collections import Counter
from collections.abc import Callable, Iterable

from ....storage import Place
from ..artifacts import artifacts_in
from ..extras import IS_PROMPT, PROMPTS, REGISTERED_MODELS, SOURCE_RUN, Dataset, Model, Version
from ..remote_artifacts import RemoteArtifacts
from ..store import Artifacts
from .files import entries, meta_in, tags_in, text_of, yaml_in

_READY = ("2", "READY")
_BYTES_A_LINE = 22


def _folders(folder: Place) -> Iterable[Place]:
    return folder.listing().folders.values()


def _given(text: str | None) -> str | None:
    """None for YAML's null, which `meta_in` leaves as text."""
    return None if text in ("", "null") else text


class FolderExtras:
    def __init__(self, root: Place, folder_of_run: Callable[[str], Place], remote: RemoteArtifacts) -> None:
        self._root = root
        self._folder_of_run = folder_of_run
        self._remote = remote

    def datasets(self, run_id: str) -> list[Dataset]:
        run = self._folder_of_run(run_id)
        datasets = []
        links = [link for link in map(yaml_in, _folders(run / "inputs")) if link.get("source_type") == "DATASET"]
        dataset_folders = (run.parent / "datasets").listing().folders if links else {}
        for link in links:
            folder = dataset_folders.get(link.get("source_id", ""))
            if folder and (meta := meta_in(folder)):
                fields = meta | {name: _given(meta.get(name)) for name in ("schema", "profile")}
                datasets.append(Dataset.from_fields(fields, dict(link.get("tags") or {})))
        return datasets

    def models(self, experiment_id: str) -> list[Model]:
        models = []
        for folder in _folders(self._root / experiment_id / "models"):
            meta = meta_in(folder)
            if not meta or meta.get("lifecycle_stage") == "deleted":
                continue
            model = Model(
                id=folder.name,
                name=meta.get("name", folder.name),
                run_id=_given(meta.get("source_run_id")) or "",
                experiment_id=experiment_id,
                location=meta.get("artifact_location", ""),
                type=_given(meta.get("model_type")),
                is_ready=meta.get("status") in _READY,
                params=entries(folder / "params"),
                tags=tags_in(folder),
            )
            models.append(model)
        return models

    def model_files(self, model: Model) -> Artifacts:
        return artifacts_in(self._root / model.experiment_id / "models" / model.id, model.location, self._remote)

    def experiment_tags(self, experiment_id: str) -> dict[str, str]:
        return tags_in(self._root / experiment_id)

    def traces(self, experiment_id: str) -> Counter[str]:
        files = (trace / "request_metadata" / SOURCE_RUN for trace in _folders(self._root / experiment_id / "traces"))
        return Counter(text_of(file) if file.is_file() else "" for file in files)

    def versions(self) -> list[Version]:
        versions = []
        for model in _folders(self._root / "models"):
            for meta in map(meta_in, _folders(model)):
                if "version" in meta and meta.get("current_stage") != "Deleted_Internal":
                    run_id = _given(meta.get("run_id")) or ""
                    versions.append(Version(model.name, meta["version"], run_id, meta.get("source", "")))
        return versions

    def registered_names(self) -> dict[str, str]:
        return {
            model.name: PROMPTS if tags_in(model).get(IS_PROMPT) == "true" else REGISTERED_MODELS
            for model in _folders(self._root / "models")
            if meta_in(model)
        }

    def system_metrics(self, run_id: str) -> dict[str, tuple[int, str]]:
        folder = self._folder_of_run(run_id) / "metrics" / "system"
        sizes = {name: file.stat().size for name, file in folder.files().items()} if folder.is_dir() else {}
        return {f"system/{name}": (size // _BYTES_A_LINE, str(size)) for name, size in sizes.items() if size}
