"""The one reader and the one writer of a run's native forms."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ....model import ASSETS, Asset, Content, Entry, Inventory
from ....privacy import scrub_url
from ..artifacts import FolderArtifacts
from ..extras import Model
from ..store import Header, Store
from ..tags import IMAGES, MODEL_HISTORY, TABLES, manifest_in
from . import captions, folders, images, linked, system, table_tag, tables
from .base import Fitted, StoredRun


def _form(asset: Asset) -> str:
    """The native form of an asset that `fit` is given, or has returned."""
    if asset.kind in ("images", "system"):
        return asset.kind
    if asset.kind in ("tables", "histograms") or (asset.kind == "text" and asset.details.get("format") != "html"):
        return "tables"
    return "datasets" if asset.details.get("form") == "dataset" and not asset.paths else "folders"


def fit(asset: Asset, content: Content) -> Fitted | None:
    match _form(asset):
        case "images":
            return images.fit(asset, content)
        case "system":
            return system.fit(asset, content)
        case "tables":
            return tables.fit(asset, content)
        case "datasets":
            return linked.fit_dataset(asset, content) or folders.fit(asset, content)
        case _:
            return folders.fit(asset, content)


def _is_project(asset: Asset) -> bool:
    return asset.kind == "artifacts" and asset.details.get("form") == "project"


def add(run: StoredRun, additions: Sequence[Fitted]) -> None:
    by_form = defaultdict(list)
    for asset, content in additions:
        by_form[_form(asset)].append((asset, content))
    # Captions and the experiment's tags come first, since an asset that is listed is not added again.
    captions.add(run, (asset for asset, _ in additions))
    for asset, content in by_form["folders"]:
        if _is_project(asset):
            linked.add_project(run, content)
    run.put({asset.paths[0]: content for asset, content in by_form["folders"]})
    for form, write in (
        ("images", images.add),
        ("tables", tables.add),
        ("system", system.add),
        ("datasets", linked.add_datasets),
    ):
        if by_form[form]:
            write(run, by_form[form])
    run.confirm()


def show_file(stored: Callable[[], StoredRun], path: str, local: Path) -> None:
    """Before an image or a table is copied as a file: MLflow's pages draw it only if a tag says so."""
    if images.is_logged(path):
        stored().tag(IMAGES, "True")
    elif not path.startswith(ASSETS) and table_tag.looks_like_one(path, local):
        table_tag.add(stored(), [path], copied=True)


def _native(run: StoredRun, unreadable: list[Entry], *, drawn: bool) -> Iterator[Asset]:
    """The run's assets. With `drawn`, only those that MLflow's pages would draw."""
    yield from images.listed(run, drawn=drawn)
    if TABLES in run.tags or not drawn:
        yield from tables.listed(run, unreadable)
    yield from folders.listed(run)
    yield from system.listed(run)
    yield from linked.datasets(run)


def shown(run: StoredRun) -> list[Asset]:
    """What a destination holds."""
    return [linked.while_tagged(run, asset) if _is_project(asset) else asset for asset in _native(run, [], drawn=True)]


def added_to(run: StoredRun) -> list[Entry]:
    """What people have put into the files that several assets share."""
    return [*tables.additions(run), *captions.additions(run)]


def without_files(run: StoredRun) -> list[Asset]:
    """What a destination that takes no files may hold all the same."""
    return [*system.listed(run), *linked.datasets(run)]


def _missing_files(run: StoredRun) -> Iterator[Entry]:
    """MLflow lists a folder that is gone as an empty one, so only other signs can tell."""
    manifest = manifest_in(run.tags)
    logged = table_tag.logged(run.tags)
    if manifest:
        should_have_files = bool(manifest.assets or manifest.texts)
    else:
        is_out_of_reach = isinstance(run.artifacts, FolderArtifacts) and run.artifacts.is_out_of_reach()
        should_have_files = bool(logged or IMAGES in run.tags or MODEL_HISTORY in run.tags or is_out_of_reach)
    if should_have_files and not run.files:
        yield Entry("files", scrub_url(run.header.artifact_uri), "its artifact root is missing or empty")
    elif not manifest:
        yield from (Entry("tables", path, "its file is gone") for path in logged if path not in run.files)
        if IMAGES in run.tags and not images.count(run.files):
            yield Entry("images", "its images", "their files are gone")
        else:
            yield from (Entry("images", path, "only its preview is left") for path in images.lost(run.files))


def inventory(run: StoredRun, models: Iterable[Model], experiment_tags: Mapping[str, str]) -> Inventory:
    """What a source holds."""
    contents = Inventory(others=[*_missing_files(run), *system.lost_steps(run), *added_to(run)])
    contents.assets += _native(run, contents.others, drawn=False)
    contents.assets += linked.project(run, experiment_tags, [asset for asset in contents.assets if _is_project(asset)])
    contents.assets += linked.models(run, models, contents.others)
    return contents


def counts(store: Store, header: Header) -> dict[str, int]:
    """How many tables and images a run has, for a push that leaves them out.

    Files are listed only where a tag promises images.
    """
    by_kind = {"tables": len(table_tag.logged(header.tags))}
    if IMAGES in header.tags:
        with suppress(Exception):  # the file store often needs other credentials, and only a note is at stake
            by_kind["images"] = images.count(store.artifacts(header).sizes("images", deep=False))
    return by_kind
