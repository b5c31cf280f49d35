"""Assets in the forms that W&B has for them, through offline folders."""

import io
import json
import shutil
from pathlib import Path

import pytest

import trainer_sync
from tests.support import ROOT, notes, outcomes, rows, save
from trainer_sync.backends.wandb.assets import media
from trainer_sync.backends.wandb.offline.framing import framed, payloads
from trainer_sync.backends.wandb.sdk import record_class
from trainer_sync.model import Asset, as_json
from trainer_sync.testing.assets import attach, png


def written(*assets):
    """The records of the folder that a push of these assets writes, once `verify` has found it whole."""
    [entry] = trainer_sync.push(save("out", rows(2)), "tensorboard:board").runs
    attach(Path("board", entry.run_id, "files"), assets)
    assert trainer_sync.push("tensorboard:board", "wandb-offline:carry", all=True).ok
    report = trainer_sync.verify("tensorboard:board", "wandb-offline:carry", all=True)
    assert outcomes(report) == ["identical"], notes(report)
    with max(Path("carry").rglob("*.wandb")).open("rb") as file:
        return list(map(record_class().FromString, payloads(file)))


def logged(records, key):
    return [json.loads(item.value_json) for record in records for item in record.history.item if item.key == key]


def histogram(name, buckets):
    return Asset.of(as_json({"buckets": buckets}), kind="histograms", name=name, step=1)


def test_buckets_are_merged_down_to_512_and_a_gap_becomes_an_empty_one():
    records = written(
        histogram("many", [[float(at), at + 1.0, 1.0] for at in range(611)]),
        histogram("gap", [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]),
        histogram("open", [[0.0, float("inf"), 1.0]]),
    )
    [many], [gap] = logged(records, "many"), logged(records, "gap")
    assert (many["bins"], many["values"]) == ([*range(0, 611, 2), 611], [2] * 305 + [1])
    assert (gap["bins"], gap["values"], logged(records, "open")) == ([0, 1, 3, 4], [2, 0, 5], [])


def test_mlflows_system_metrics_get_wandbs_names_and_units_but_false_friends_keep_theirs():
    names = ("gpu_1_memory_usage_megabytes", "gpu_1_power_usage_watts", "cpu_utilization_percentage")
    curve = as_json({"times_ms": [1_700_000_000_123], "values": [1.5]})
    records = written(*(Asset.of(curve, kind="system", name=name, details={"naming": "mlflow"}) for name in names))
    [stats] = [record.stats for record in records if record.HasField("stats")]
    assert (stats.timestamp.ToMilliseconds(), {item.key: float(item.value_json) for item in stats.item}) == (
        1_700_000_000_123,
        {"gpu.1.memoryAllocatedBytes": 1_500_000, "gpu.1.powerWatts": 1.5, "cpu_utilization_percentage": 1.5},
    )


def test_a_grown_console_and_system_curve_send_only_what_is_new():
    for count in (2, 3):
        curve = as_json({"times_ms": [1000, 2000, 3000][:count], "values": [1.0, 2.0, 3.0][:count]})
        lines = "".join(f"line {at}\n" for at in range(count)).encode()
        records = written(Asset.of(curve, kind="system", name="cpu"), Asset.of(lines, kind="console", name="stdout"))
    assert [record.stats.timestamp.seconds for record in records if record.HasField("stats")] == [3]
    assert [record.output_raw.line for record in records if record.HasField("output_raw")] == ["line 2\n"]


def test_no_asset_adds_a_point_or_replaces_a_curves_last_value():
    records = written(
        Asset.of(b"42", kind="text", name="answer", step=1),
        Asset.of(b"late", kind="text", name="train/global_step", step=1),
        Asset.of(png(1), kind="images", name="train/loss", step=9, details={"format": "png"}),
    )
    [copy], [run] = trainer_sync.read("wandb-offline:carry"), trainer_sync.read("out")
    assert [(it.step, it.values) for it in copy.history] == [(it.step, it.values) for it in run.history]
    *_, last = [item.value_json for record in records for item in record.summary.update if item.key == "train/loss"]
    assert float(last) == run.history.curve("train/loss")[1][-1]


def test_a_table_without_a_step_is_replaced_when_it_grows():
    for count in (1, 2):
        table = as_json({"columns": ["mixed"], "data": [[1], ["two"]][:count]})
        records = written(Asset.of(table, kind="tables", name="scores"))
    assert [value["nrows"] for value in logged(records, "scores")] == [2]


@pytest.mark.parametrize("format", ["PNG", "JPEG", "GIF"])
def test_an_images_size_is_read_from_its_header(format):
    image, file = pytest.importorskip("PIL.Image").new("RGB", (24, 18)), io.BytesIO()
    image.save(file, format)
    assert media.dimensions(file.getvalue()) == {"width": 24, "height": 18}


def folder_with(*records):
    (folder := Path("logged/wandb/offline-run-20250101_000000-a")).mkdir(parents=True)
    opening = record_class()(run={"run_id": "a", "project": "p"}).SerializeToString()
    (folder / "run-a.wandb").write_bytes(b"".join(framed([opening, *records])))
    return folder


def row(**values):
    items = [{"key": key, "value_json": json.dumps(value)} for key, value in values.items()]
    return record_class()(history={"item": items}).SerializeToString()


def test_a_path_in_a_row_never_leads_outside_the_run():
    folder = folder_with(row(loss=1, leak={"_type": "image-file", "path": "../../private.png"}))
    (folder / "files").mkdir()
    (folder.parent / "private.png").write_bytes(b"private")
    error = trainer_sync.push("wandb-offline:logged", "parquet:backup", all=True).runs[0].error
    assert "leak at step 0. Its file ../../private.png is not in the run" in error
    assert not [file for file in Path("backup").rglob("*") if file.is_file() and file.read_bytes() == b"private"]


def test_an_unknown_record_and_other_media_are_counted_by_verify():
    field_90 = b"\xd2\x05\x00"
    folder_with(row(loss=1, plot={"_type": "plotly-file", "path": "p.json"}), field_90)
    trainer_sync.push("wandb-offline:logged", "parquet:backup", all=True)
    [verdict] = trainer_sync.verify("wandb-offline:logged", "parquet:backup", all=True).verdicts
    assert verdict.missing == {"other media": 1, "unknown": 1}


def cut(folder):
    (folder / "run-a.wandb").write_bytes((folder / "run-a.wandb").read_bytes()[:-3])


def spoil_the_first_row(folder):
    (folder / "run-a.wandb").write_bytes((folder / "run-a.wandb").read_bytes().replace(b"loss", b"lose", 1))


def lose_a_neighbours_records(folder):
    (folder.parent / "offline-run-20250101_000000-b/files").mkdir(parents=True)


@pytest.mark.parametrize(
    ("count", "damage", "missing"),
    [
        (2, lambda _: None, {}),  # that it has no end is no fault of the copy
        (2, cut, {"unknown": 1}),
        (1, cut, {"unknown": 1}),
        (2, lose_a_neighbours_records, {"runs": 1}),
        (2, spoil_the_first_row, {"points": 1}),
    ],
)
def test_what_cannot_be_read_keeps_a_folder_from_being_called_copied(count, damage, missing):
    damage(folder_with(*(row(loss=step) for step in range(count))))
    trainer_sync.push("wandb-offline:logged", "parquet:backup", all=True)
    assert trainer_sync.verify("wandb-offline:logged", "parquet:backup", all=True).verdicts[0].missing == missing


def test_an_archive_has_nothing_that_its_original_lacks():
    sample = f"wandb-offline:{shutil.copytree(ROOT / 'tests/data/rich/wandb', 'rich')}"
    trainer_sync.push(sample, "parquet:backup", all=True)
    assert trainer_sync.verify("parquet:backup", sample, all=True).verdicts[0].missing == {}
    next(Path("rich").rglob("photo*.jpg")).unlink()
    assert trainer_sync.verify("parquet:backup", sample, all=True).verdicts[0].missing == {"images": 1}


def test_a_run_with_nothing_but_notes_is_carried():
    folder_with(record_class()(run={"run_id": "a", "notes": "Why it was stopped."}).SerializeToString())
    assert outcomes(trainer_sync.push("wandb-offline:logged", "parquet:backup", all=True)) == ["created"]
    assert [run.description for run in trainer_sync.read("parquet:backup")] == ["Why it was stopped."]


def test_a_run_with_nothing_but_an_image_is_carried():
    folder = folder_with(row(picture={"_type": "image-file", "path": "a.png"}))
    (folder / "files").mkdir()
    (folder / "files/a.png").write_bytes(png(7))
    assert outcomes(trainer_sync.push("wandb-offline:logged", "wandb-offline:carry", all=True)) == ["created"]
    assert [file.read_bytes() for file in Path("carry").glob("wandb/*/files/media/images/*")] == [png(7)]
