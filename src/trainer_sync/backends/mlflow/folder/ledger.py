"""`Ledger` for an `mlruns/` folder."""

from collections.abc import Callable, Collection, Iterator, Sequence

from ....model import UNKNOWN, Entry
from ....storage import Place
from ....toolkit.leftovers import unclaimed
from ..artifacts import is_remote
from ..extras import TRACES, Extras
from ..ledger import child_run, dataset_link, model_link, not_text, unknown
from ..store import Experiment, Header
from ..tags import PARENT
from .files import entries, is_run, meta_in, tags_and_problem_in, text_of, yaml_in

# The keys of each meta.yaml that are carried, or that only say where and when this store keeps the thing.
_RUN_KEYS = (
    "run_id run_uuid run_name name experiment_id user_id status start_time end_time artifact_uri lifecycle_stage "
    "deleted_time source_type source_name source_version entry_point_name"
)
# A rename repeats an experiment's tags there, and MLflow goes on reading them from their own files.
_EXPERIMENT_KEYS = "experiment_id name artifact_location lifecycle_stage creation_time last_update_time workspace tags"
_LINK_KEYS = "source_type source_id destination_type destination_id tags step"
_DATASET_KEYS = "name digest source_type source schema profile"
_META = "meta.yaml"
_BIN = ".trash"  # deleted experiments, and our locks


def _is_empty_file(file: Place) -> bool:
    return file.is_file() and not file.stat().size


def _unknown_keys(folder: Place, known_keys: str, prefix: str) -> Iterator[Entry]:
    for key, value in yaml_in(folder).items():
        if key not in known_keys.split() and value and value != "null":
            yield unknown(f"the key {key} of {prefix}{_META}")


def _other_files(folder: Place, names: Collection[str], prefix: str, claimed: Collection[str] = ()) -> Iterator[Entry]:
    """Entries for what the folder holds besides these names. `prefix` is the folder's path in them."""
    others = {name: child for group in folder.listing() for name, child in group.items() if name not in names}
    if not others:
        return
    named = {(folder / name).resolved for name in names}
    yield from unclaimed(folder, {*claimed, *named}, prefix)
    # `unclaimed` takes a link to one of the names for the thing itself.
    for name, child in others.items():
        if child.resolved in named:
            yield Entry(UNKNOWN, prefix + name, "it is a link")


class FolderLedger:
    def __init__(self, root: Place, folder_of_run: Callable[[str], Place], extras: Extras) -> None:
        self._root = root
        self._folder_of_run = folder_of_run
        self._extras = extras

    def in_run(self, run: Header) -> Iterator[Entry]:
        folder = self._folder_of_run(run.id)
        yield from _unknown_keys(folder, _RUN_KEYS, "")
        parts = {"metrics", "params", "tags", "inputs", "outputs"}
        if not is_remote(run.artifact_uri):
            parts.add("artifacts")
        yield from _other_files(folder, [_META, *parts.intersection(folder.listing().folders)], "")
        for kind in ("metrics", "params", "tags"):
            yield from self._unreadable_values(folder, kind, "")
        for kind in ("inputs", "outputs"):
            yield from self._links(folder, kind)
        if (folder / "inputs").is_dir():  # MLflow logs a point's dataset as an input too
            for key, text in entries(folder / "metrics").items():
                if any(len(line.split()) > 4 for line in text.splitlines()):
                    yield dataset_link(key)

    def _unreadable_values(self, owner: Place, kind: str, prefix: str) -> Iterator[Entry]:
        """In a folder that has a file for each key: the files that have no content, or no text."""
        for parts, _, listing in (owner / kind).walk(pruned=()):
            for name in listing.dead_links | listing.special:
                yield Entry(UNKNOWN, prefix + "/".join((kind, *parts, name)), "it has no content to read")
            if kind != "metrics":
                for name, file in listing.files.items():
                    yield from not_text(kind, prefix + "/".join((*parts, name)), file.read(2**31))

    def _links(self, run: Place, kind: str) -> Iterator[Entry]:
        understood = []
        for name, folder in (run / kind).listing().folders.items():
            link = meta_in(folder)
            prefix = f"{kind}/{name}/"
            target = link.get("source_id", "")
            if link.get("source_type") in ("MODEL", "RUN_OUTPUT"):
                yield model_link(target)
            elif link.get("source_type") == "DATASET" and kind == "inputs":
                dataset = (run.parent / "datasets").listing().folders.get(target)
                if not (dataset and meta_in(dataset)):
                    yield Entry(UNKNOWN, f"the input {target}", "the store no longer has that dataset")
            elif not _is_empty_file(folder / _META):  # as a kill may leave it
                continue
            understood.append(name)
            yield from _unknown_keys(folder, _LINK_KEYS, prefix)
            yield from _other_files(folder, [_META], prefix)
        yield from _other_files(run / kind, understood, f"{kind}/")

    def referring_to(self, run: Header) -> Iterator[Entry]:
        for experiment_id, experiment in self._root.listing().folders.items():
            if experiment_id in (_BIN, "models"):
                continue
            for name, folder in experiment.listing().folders.items():
                parent = folder / "tags" / PARENT
                if parent.is_file() and text_of(parent) == run.id:
                    meta = meta_in(folder)
                    if meta.get("lifecycle_stage") != "deleted":
                        yield child_run(name, meta.get("run_name", ""))
            yield from (model.entry for model in self._extras.models(experiment_id) if model.run_id == run.id)
            if count := self._extras.traces(experiment_id)[run.id]:
                yield Entry(TRACES, f"those of the experiment {experiment_id}", "they name this run", count)
        yield from (version.entry for version in self._extras.versions() if version.is_from(run.id))

    def in_store(
        self, experiments: Sequence[Experiment], claimed: Collection[str], *, whole_store: bool
    ) -> Iterator[Entry]:
        for experiment in experiments:
            yield from self._in_experiment(self._root / experiment.id, claimed)
        if not whole_store:
            return
        folders = self._root.listing().folders
        deleted = [name for name, folder in folders.items() if meta_in(folder).get("lifecycle_stage") == "deleted"]
        understood = [*(experiment.id for experiment in experiments), *deleted, *folders.keys() & {_BIN, "models"}]
        yield from _other_files(self._root, understood, "", claimed)
        if "models" in folders:
            yield from _other_files(folders["models"], self._extras.registered_names(), "models/", claimed)

    def _in_experiment(self, folder: Place, claimed: Collection[str]) -> Iterator[Entry]:
        prefix = f"{folder.name}/"
        inside = folder.listing().folders
        yield from _unknown_keys(folder, _EXPERIMENT_KEYS, prefix)
        runs = [name for name, run in inside.items() if is_run(name, run) or "status" in meta_in(run)]
        parts = inside.keys() & {"tags", "datasets", "models", "traces"}
        yield from _other_files(folder, [_META, *runs, *parts], prefix, claimed)
        _, problem = tags_and_problem_in(folder)
        if problem:
            yield Entry("tags", f"{prefix}tags", problem)
        elif "tags" in inside:
            yield from self._unreadable_values(folder, "tags", prefix)
        # Each of these has a folder for each thing, and `Extras` gives those.
        for kind in sorted(parts - {"tags"}):
            things = inside[kind].listing().folders
            whole = {name: thing for name, thing in things.items() if kind == "traces" or meta_in(thing)}
            yield from _other_files(inside[kind], whole, f"{prefix}{kind}/", claimed)
            if kind == "datasets":
                for name, dataset in whole.items():
                    yield from _unknown_keys(dataset, _DATASET_KEYS, f"{prefix}{kind}/{name}/")
                    yield from _other_files(dataset, [_META], f"{prefix}{kind}/{name}/", claimed)
