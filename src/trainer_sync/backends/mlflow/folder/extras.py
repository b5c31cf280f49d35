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
    return None if text in ("", "null") else text


class FolderExtras:
    def __init__(self, root: Place, run: Callable[[str], Place], remote: RemoteArtifacts) -> None:
        self._root = root
        self._run = run
        self._remote = remote

    def datasets(self, run_id: str) -> list[Dataset]:
        run = self._run(run_id)
        datasets = []
        links = [link for link in map(yaml_in, _folders(run / "inputs")) if link.get("source_type") == "DATASET"]
        dataset_folders = (run.parent / "datasets").listing().folders if links else {}
        for link in links:
            about = meta_in(dataset_folders[link["source_id"]]) if link.get("source_id") in dataset_folders else None
            if about:
                name, digest, kind, source = (about.get(field, "") for field in Dataset._fields[:4])
                schema, profile = (_given(about.get(field)) for field in ("schema", "profile"))
                datasets.append(Dataset(name, digest, kind, source, schema, profile, dict(link.get("tags") or {})))
        return datasets

    def models(self, experiment_id: str) -> list[Model]:
        return [
            Model(
                folder.name,
                about.get("name", folder.name),
                _given(about.get("source_run_id")) or "",
                experiment_id,
                about.get("artifact_location", ""),
                _given(about.get("model_type")),
                about.get("status") in _READY,
                entries(folder / "params"),
                tags_in(folder)[0],
            )
            for folder in _folders(self._root / experiment_id / "models")
            if (about := meta_in(folder)) and about.get("lifecycle_stage") != "deleted"
        ]

    def model_files(self, model: Model) -> Artifacts:
        return artifacts_in(self._root / model.experiment_id / "models" / model.id, model.location, self._remote)

    def experiment_tags(self, experiment_id: str) -> dict[str, str]:
        return tags_in(self._root / experiment_id)[0]

    def traces(self, experiment_id: str) -> Counter[str]:
        files = (trace / "request_metadata" / SOURCE_RUN for trace in _folders(self._root / experiment_id / "traces"))
        return Counter(text_of(file) if file.is_file() else "" for file in files)

    def versions(self) -> list[Version]:
        versions = []
        for model in _folders(self._root / "models"):
            for about in map(meta_in, _folders(model)):
                if "version" in about and about.get("current_stage") != "Deleted_Internal":
                    run_id = _given(about.get("run_id")) or ""
                    versions.append(Version(model.name, about["version"], run_id, about.get("source", "")))
        return versions

    def registered_names(self) -> dict[str, str]:
        return {
            model.name: PROMPTS if tags_in(model)[0].get(IS_PROMPT) == "true" else REGISTERED_MODELS
            for model in _folders(self._root / "models")
            if meta_in(model)
        }

    def system_metrics(self, run_id: str) -> dict[str, tuple[int, str]]:
        folder = self._run(run_id) / "metrics" / "system"
        sizes = {name: file.stat().size for name, file in folder.files().items()} if folder.is_dir() else {}
        return {f"system/{name}": (size // _BYTES_A_LINE, str(size)) for name, size in sizes.items() if size}
