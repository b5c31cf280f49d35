"""What a run only refers to, as assets of the kind `artifacts`: its datasets, its logged models and its experiment."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ....errors import PermanentError, TemporaryError
from ....model import EXPERIMENTS, Asset, Content, Entry, as_bytes, as_json, digest, listed
from ....privacy import mask
from ..extras import LOGGED_MODELS, Dataset, Model
from ..ledger import not_listed
from ..limits import EXPERIMENT_TAG_LENGTH
from ..tags import DESCRIPTION, carried_experiment_tags
from .base import Fitted, StoredRun

# The longest that MLflow takes, in bytes where a database counts those.
_DATASET = {"name": 500, "digest": 36, "source_type": 36, "source": 65_535, "schema": 65_535, "profile": 65_535}


def _described(
    form: str, name: str, version: str, metadata: Mapping[str, Any], description: str | None = None
) -> Asset:
    about: dict[str, Any] = {
        "type": form,
        "description": description,
        "metadata": metadata,
        "aliases": [],
        "references": {},
    }
    whole = f"{name}:{version}".replace("/", "_")
    return Asset.of(as_json(about), kind="artifacts", name=whole, details={"form": form})


def _dataset(dataset: Dataset) -> Asset:
    return _described("dataset", dataset.name, dataset.digest, dataset._asdict())


def datasets(run: StoredRun) -> list[Asset]:
    return list(map(_dataset, run.store.extras.datasets(run.id)))


def _as_dataset(asset: Asset, content: Content) -> Dataset | None:
    try:
        about = json.loads(as_bytes(content))
        if not (isinstance(about["metadata"], dict) and about["metadata"].keys() == set(Dataset._fields)):
            name, _, version = asset.name.rpartition(":")
            source = json.dumps(about["references"] or {"artifact": asset.name})
            return Dataset(name, version, "trainer-sync", source, None, None, {})
        dataset = Dataset(**about["metadata"])
        fits = all(len((getattr(dataset, name) or "").encode()) <= most for name, most in _DATASET.items())
        return (
            dataset
            if fits and all(len(key) <= 255 and len(value) <= 500 for key, value in dataset.tags.items())
            else None
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def fit_dataset(asset: Asset, content: Content) -> Fitted | None:
    dataset = _as_dataset(asset, content)
    if not (
        dataset and 0 < len(dataset.name) <= 500 and 0 < len(dataset.digest) <= 36 and len(dataset.source) <= 65_535
    ):
        return None
    shown = _dataset(dataset)
    text = as_bytes(shown.fetch(Path()))
    return shown, content if text == as_bytes(content) else text


def add_datasets(run: StoredRun, additions: Sequence[Fitted]) -> None:
    wanted = [Dataset(**json.loads(as_bytes(content))["metadata"]) for _, content in additions]
    run.store.writer().log_datasets(run.header, wanted)
    held = run.store.extras.datasets(run.id)
    if other := [dataset.name for dataset in wanted if dataset not in held]:
        raise PermanentError(
            f"MLflow keeps one dataset of a name and digest for an experiment, and that has another {listed(other)}. "
            "Push to another --project."
        )


def models(run: StoredRun, logged: Iterable[Model], others: list[Entry]) -> Iterator[Asset]:
    for model in logged:
        metadata = {"model_id": model.id, "model_type": model.type, "params": model.params, "tags": model.tags}
        whole = _described("model", model.name, model.id, metadata, model.tags.get(DESCRIPTION))
        yield replace(whole, part_of=LOGGED_MODELS)
        whose = f"the files of the logged model {model.name}"
        try:
            files = run.store.extras.model_files(model)
            sizes = files.sizes()
            times = files.times()
        except TemporaryError:
            raise
        except Exception as error:
            others.append(not_listed("artifacts", whose, error))
            continue
        if model.is_ready and not sizes:
            others.append(Entry("artifacts", whose, "its folder is missing or empty"))
        for path, size in sizes.items():
            name = f"{whole.name}/{path}"
            version = digest([size, times[path]] if path in times else size)
            fetch = partial(files.download, path)
            yield Asset(kind="artifacts", name=name, size=size, version=version, fetch=fetch, part_of=LOGGED_MODELS)


def _project_tags(content: Content) -> dict[str, str]:
    try:
        about = json.loads(as_bytes(content))
        tags = {key: value if isinstance(value, str) else json.dumps(value) for key, value in about["metadata"].items()}
        return carried_experiment_tags(
            tags | ({DESCRIPTION: str(about["description"])} if about["description"] else {})
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return {}


def project(run: StoredRun, tags: Mapping[str, str], stored: Sequence[Asset]) -> Iterator[Asset]:
    """The experiment's description and tags, unless they are those that came with the run.

    They travel with each run only where the experiment does not move as an entity.
    """
    stored_tags = {pair for asset in stored for pair in _project_tags(run.read(asset.paths[0])).items()}
    if not (stored_tags.issuperset(tags.items()) or stored_tags.issuperset(mask(tags).items())):
        metadata = {key: value for key, value in tags.items() if key != DESCRIPTION}
        asset = _described("project", "experiment", f"v{len(stored)}", metadata, tags.get(DESCRIPTION))
        yield replace(asset, part_of=EXPERIMENTS)


def _storable(run: StoredRun, content: Content) -> dict[str, str]:
    return {
        key: value
        for key, value in _project_tags(content).items()
        if run.store.takes_name(key) and len(value) <= EXPERIMENT_TAG_LENGTH
    }


def add_project(run: StoredRun, content: Content) -> None:
    """Other runs share the experiment, so a value that it has stays. The run's own file has the source's."""
    held = run.store.extras.experiment_tags(run.header.experiment_id)
    tags = _storable(run, content)
    if lacking := {key: value for key, value in tags.items() if key not in held}:
        run.store.writer().tag_experiment(run.header.experiment_id, lacking)
    held = {**held, **lacking}
    if other := [key for key, value in _project_tags(content).items() if held.get(key) != value]:
        message = f"the experiment does not take the source's {listed(other)}; the run's project.json has it"
        run.store.caveats[message] = "remark"


def while_tagged(run: StoredRun, stored: Asset) -> Asset:
    """The asset, which counts as lost once the experiment lacks one of its tags."""

    def fetch(folder: Path) -> Content:
        content = stored.fetch(folder)
        held = run.store.extras.experiment_tags(run.header.experiment_id)
        if lost := [key for key in _storable(run, content) if key not in held]:
            raise PermanentError(f"The experiment has lost its tag {listed(lost)}.")
        return content

    return replace(stored, fetch=fetch)
