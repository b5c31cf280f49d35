"""The rich samples on every route between MLflow, W&B and TensorBoard, read with each tracker's own reader.

What is expected comes from the notes that the samples' maker took of what it gave to each SDK.
"""

import json
import re
import shutil
from itertools import permutations

import pytest

import trainer_sync
from integration_tests.mlflow_assets import Stored, sample, sha256
from integration_tests.trackers import TensorBoard, WandbOffline
from integration_tests.wandb_rich import read_with_sdk
from tests.support import ROOT, migrate, notes, outcomes

pytestmark = pytest.mark.heavy
TRACKERS = ("mlflow", "wandb", "tensorboard")
# W&B's name, MLflow's, and how many of W&B's units make one of MLflow's.
SYSTEM = (
    ("gpu.0.gpu", "gpu_0_utilization_percentage", 1),
    ("gpu.0.powerWatts", "gpu_0_power_usage_watts", 1),
    ("memory_percent", "system_memory_usage_percentage", 1),
    ("gpu.0.memoryAllocatedBytes", "gpu_0_memory_usage_megabytes", 10**6),
)


def as_table(columns, rows):
    return [columns, *([cell["sha256"] if isinstance(cell, dict) else cell for cell in row] for row in rows)]


def as_buckets(edges, counts):
    return [list(bucket) for bucket in zip(edges[:-1], edges[1:], counts, strict=True)]


class InMlflow:
    def __init__(self, tracker):
        self.stored = Stored(tracker)

    def image(self, key):
        found = self.stored.images().items()
        further = re.compile(rf"{re.escape(key)}(/\d)?")
        return [(step, hash) for step, _, hash in sorted((s, n, h) for (n, s), h in found if further.fullmatch(n))]

    def audio(self, key):
        clip = re.compile(rf"trainer-sync/audio/{key}/step-(\d+)\.wav")
        files = sorted(self.stored.files.items())
        return [(int(found[1]), sha256(content)) for path, content in files if (found := clip.fullmatch(path))]

    def _by_step(self, path):
        columns, *rows = self.stored.table(path)
        if columns[0] != "step":
            return [(None, [columns, *rows])]
        steps = dict.fromkeys(row[0] for row in rows)
        return [(step, [columns, *(row for row in rows if row[0] == step)]) for step in steps]

    def histogram(self, key):
        tables = self._by_step(f"trainer-sync/histograms/{key}.json")
        return [(step, [row[1:] for row in table[1:]]) for step, table in tables]

    def text(self, key):
        return [(step, table[1][1]) for step, table in self._by_step(f"trainer-sync/text/{key}.json")]

    def table(self, key):
        return self._by_step(key if key.endswith(".json") else f"trainer-sync/tables/{key}.json")

    @staticmethod
    def shown_table(step, table):
        """The step is the first column. One of that name that has it as text moves aside."""
        if step is None or table[1][0] == step:
            return step, table
        columns = ["step_2" if name == "step" else name for name in table[0]]
        return step, [["step", *columns], *([step, *row] for row in table[1:])]

    def system(self, key):
        name, unit = next(((ours, unit) for theirs, ours, unit in SYSTEM if theirs == key), (key, 1))
        return [round(value * unit, 2) for _, _, value in self.stored.curve(f"system/{name}")]


class InWandb:
    def __init__(self, tracker):
        [run] = [run for run in tracker.server.runs.values() if run.project == tracker.experiment]
        self.seen, self.files = read_with_sdk(tracker.server, f"me/{run.project}"), run.files

    def _logged(self, key):
        rows = [row for row in self.seen["rows"] if row.get(key) is not None]
        return [(row.get("train/global_step", row.get("trainer_sync/step")), row[key]) for row in rows]

    def image(self, key):
        paths = [(step, path) for step, it in self._logged(key) for path in it.get("filenames") or [it["path"]]]
        return [(step, self.seen["files"][path]) for step, path in paths]

    audio = image

    def histogram(self, key):
        return [(step, as_buckets(it["bins"], it["values"])) for step, it in self._logged(key)]

    text = _logged

    def table(self, key):
        """A row names a run file, which has a word for each image. The SDK opens the whole table in its artifact."""
        whole = [as_table(it["columns"], it["data"]) for it in self.seen["tables"]]
        by_cells = {re.sub(r'"[0-9a-f]{64}"', '"Image"', json.dumps(table)): table for table in whole}
        cut = [(step, json.loads(self.files[it["path"]])) for step, it in self._logged(key)]
        return [(step, by_cells[json.dumps([it["columns"], *it["data"]])]) for step, it in cut]

    def shown_table(self, step, table):
        """One without a step lies at the run's last."""
        return step or self._logged("train/loss")[-1][0], table

    def system(self, key):
        name, unit = next(((theirs, unit) for theirs, ours, unit in SYSTEM if ours == key), (key, 1))
        return [row[f"system.{name}"] / unit for row in self.seen["system"] if f"system.{name}" in row]


class InTensorBoard:
    def __init__(self, tracker):
        from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

        [run] = tracker.runs()
        self.curves, self.loaded = run.curves, EventAccumulator(str(run.raw), {"tensors": 0}, {}).Reload()

    def _logged(self, tag, plugin):
        from tensorboard.util.tensor_util import make_ndarray

        assert self.loaded.SummaryMetadata(tag).plugin_data.plugin_name == plugin
        return [(it.step, make_ndarray(it.tensor_proto).tolist()) for it in self.loaded.Tensors(tag)]

    def image(self, key):
        return [(step, sha256(image)) for step, strings in self._logged(key, "images") for image in strings[2:]]

    def audio(self, key):
        return [(step, sha256(clip)) for step, clips in self._logged(key, "audio") for clip in clips]

    def histogram(self, key):
        return self._logged(key, "histograms")

    def text(self, key):
        return [(step, text.decode()) for step, text in self._logged(f"{key}/text_summary", "text")]

    def table(self, key):
        def unfenced(cell):
            return re.sub(r"(?s)\A(`{3,})\n(.*)\n\1\Z", r"\2", cell.decode())

        tables = self._logged(f"{key}/text_summary", "text")
        return [(step, [list(map(unfenced, row)) for row in table]) for step, table in tables]

    @staticmethod
    def shown_table(step, table):
        """It has only text, and everything has a step."""
        return step or 0, [[re.sub("^[0-9a-f]{64}$", "(image)", str(cell)) for cell in row] for row in table]

    def system(self, key):
        return [float(value) for _, value in self.curves[f"system/{key}"]]


READERS = {"mlflow": InMlflow, "wandb": InWandb, "tensorboard": InTensorBoard}
VALUES = {
    "image": lambda value: value["sha256"],
    "audio": lambda value: value["sha256"],
    "histogram": lambda value: as_buckets(value["edges"], value["counts"]),
    "table": lambda value: as_table(value["columns"], value["data"]),
    "text": str,
}


def assert_shows(origin, reader):
    expected, kinds = json.loads((ROOT / f"tests/data/rich/{origin}/expected.json").read_bytes()), set()
    for entry in expected:
        kind, key = entry["kind"], entry["key"].removesuffix("/text_summary")
        if kind == "system":
            assert reader.system(key.removeprefix("system/")) == entry["values"], key
        elif kind in VALUES:
            wanted = list(zip(entry["steps"], map(VALUES[kind], entry["values"]), strict=True))
            wanted = [reader.shown_table(*pair) for pair in wanted] if kind == "table" else wanted
            assert getattr(reader, kind)(key) == wanted, key
        kinds.add(kind)
    assert kinds >= {"image", "table"}


def source_of(origin):
    if origin == "mlflow":
        return sample()[0]
    folder = shutil.copytree(ROOT / "tests/data/rich" / origin, "rich")
    return WandbOffline(folder) if origin == "wandb" else TensorBoard(folder)


@pytest.fixture
def carry(new_tracker, standin):
    """Pushes everything into a new store of a tracker, and proves it as a user would."""
    standin.quota = 10_000

    def push(source, kind, project):
        copy = new_tracker("sqlite" if kind == "mlflow" else kind)
        if kind in ("mlflow", "wandb"):
            copy.experiment = project
        assert outcomes(migrate(source, copy, all=True)) == ["created"]
        assert_whole(source, copy)
        return copy

    return push


def assert_whole(source, copy):
    report = migrate(source, copy, trainer_sync.verify, all=True)
    assert outcomes(report) == ["identical"], notes(report)


@pytest.mark.parametrize(("origin", "other"), list(permutations(TRACKERS, 2)))
def test_everything_is_there_at_its_step_and_comes_back_the_same(origin, other, carry):
    there = carry(source := source_of(origin), other, "there")
    assert_shows(origin, READERS[other](there))
    back = carry(there, origin, "back")
    assert_shows(origin, READERS[origin](back))
    assert_whole(source, back)


@pytest.mark.parametrize("origin", TRACKERS)
def test_the_archive_gives_everything_to_the_other_trackers(origin, carry):
    archive = carry(source := source_of(origin), "parquet", "archive")
    for other in (name for name in TRACKERS if name != origin):
        assert_shows(origin, READERS[other](copy := carry(archive, other, "there")))
        assert_whole(source, copy)
