"""Neptune exports. Odd runs are written with the schema of a file that neptune-exporter made."""

import json
import os
import shutil
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

import trainer_sync
from integration_tests.other_trackers import bare_sample, left_behind, sql
from tests.support import curves_in, notes, outcomes

PROJECT = "acme_classifier-93c0cf2fb4ef2dbe"


@pytest.fixture
def export():
    return bare_sample("neptune")


def add_run(export, run_id, *rows):
    """Each row is a path, a type, a step and a value."""
    schema = pyarrow.parquet.read_schema(next((export / "data" / PROJECT).glob("CLS-1-*")))
    table = []
    for path, kind, step, value in rows:
        column = "file" if kind.startswith("file") else kind.removesuffix("_series")
        row = {"project_id": "acme/classifier", "run_id": run_id, "attribute_path": path, "attribute_type": kind}
        if step is not None:
            row |= {"step": Decimal(step), "timestamp": datetime.fromtimestamp(1e9 + float(step) % 1e6, UTC)}
        table.append(row | {f"{column}_value": value})
    file = export / "data" / PROJECT / f"{run_id}-{'0' * 16}_part_0.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table, schema), file)


def test_a_run_has_its_tags_description_status_and_params(export):
    runs = {run.name: run for run in trainer_sync.read(export)}
    basic, trunk, branch = runs["basic"], runs["trunk"], runs["branch"]
    assert (basic.project, basic.description, basic.tags["neptune.id"]) == ("classifier", "A first try.", "CLS-1")
    assert {"baseline", "bert"} <= basic.tags.keys()
    assert trunk.params == {"config/learning_rate": 0.005, "config/max_steps": 20}
    assert (trunk.status, branch.status, "neptune.forked_from" in trunk.tags) == ("finished", "failed", False)


@pytest.mark.heavy
def test_a_fork_is_nested_under_its_parent_and_says_where_its_earlier_points_are(export, new_tracker):
    tracker = new_tracker("sqlite")
    assert "a fork of trunk: its points up to step 10" in notes(
        trainer_sync.push(export, tracker.to, **tracker.options)
    )
    runs = {run.name: run.raw for run in tracker.runs()}
    assert runs["branch"].data.tags["mlflow.parentRunId"] == runs["trunk"].info.run_id
    for part in export.rglob("trunk-*"):
        part.unlink()
    assert "which is not in the export" in notes(trainer_sync.push(export, "tensorboard:board"))


def test_verify_finds_a_forks_parent_under_any_name_and_misses_it_once_it_is_unlinked(export, new_tracker):
    tracker = new_tracker("sqlite")
    assert trainer_sync.push(export, tracker.to, all=True, name="old-{name}", **tracker.options).ok
    assert outcomes(trainer_sync.verify(export, tracker.to, all=True, **tracker.options)) == ["identical"] * 3
    assert "not carried" not in notes(trainer_sync.verify(export, tracker.to, **tracker.options))
    sql(tracker.to.removeprefix("mlflow:sqlite:///"), "DELETE FROM tags WHERE key = 'mlflow.parentRunId'")
    [verdict] = trainer_sync.verify(export, tracker.to, all=True, **tracker.options).verdicts
    assert verdict.missing == {"parent": 1}


@pytest.mark.parametrize(
    ("steps", "scaled", "scale"),
    [
        (["0.5", "0.25", "1"], [50, 25, 100], "100"),
        (["0.000001", "0.000002", "999999999999.999999"], [1, 2, 10**18 - 1], "1,000,000"),
        (["-0.1", "0", "0"], [-1, 0, 0], "10"),
    ],
)
def test_fractional_steps_are_scaled_with_a_note_and_no_two_points_merge(export, steps, scaled, scale):
    points = [("runtime/loss", "float_series", step, float(at)) for at, step in enumerate(steps)]
    add_run(
        export, "odd", *points, ("acc", "float_series", "2", 0.5), ("monitoring/cpu", "float_series", "0.12345", 1.0)
    )
    assert f"multiplied by {scale}" in notes(trainer_sync.push(export, "parquet:archive", match="odd"))
    assert curves_in(trainer_sync.read("archive")[0]) == {
        "runtime/loss": sorted((step, f"{at}.0") for at, step in enumerate(scaled)),
        "acc": [(2 * int(scale.replace(",", "")), "0.5")],
    }


def test_a_damaged_unknown_or_unfinished_run_fails_by_name_and_the_others_arrive(export):
    project, digest = export / "data" / PROJECT, "0" * 16
    (project / f"cut-{digest}_part_0.parquet").write_bytes(next(project.glob("CLS-1-*")).read_bytes()[:-50])
    pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), project / f"other-{digest}_part_0.parquet")
    part = next(export.rglob("trunk-*_part_0.parquet"))
    part.rename(f"{part}.tmp")
    part = next(export.rglob("branch-*_part_1.parquet"))
    part.rename(str(part).replace("part_1", "part_2"))
    add_run(export, "binned", ("sys/trashed", "bool", None, True))
    report = trainer_sync.push(export, "tensorboard:board")
    found = {entry.name.partition("-")[0]: entry.error or entry.outcome for entry in report.runs}
    assert f"cut-{digest}_part_0.parquet is damaged" in found.pop("cut")
    assert "it has no column project_id" in found.pop("other")
    assert "part_0.parquet is missing, so the export of this run did not finish" in found.pop("trunk")
    assert "part_1.parquet is missing" in found.pop("branch")
    assert found == {"basic": "created"}
    assert "1 trashed run" in notes(report)


def test_the_data_folder_a_project_or_a_part_may_be_named_and_projects_chosen(export):
    part = next(export.rglob("trunk-*_part_1.parquet"))
    assert [len(trainer_sync.read(path)) for path in (export / "data", part.parent, part)] == [3, 2, 1]
    assert [run.name for run in trainer_sync.read(export, from_project="acme/classifier")] == ["basic"]
    with pytest.raises(trainer_sync.UsageError, match="acme/pretraining"):
        trainer_sync.read(export, from_project="typo")


@pytest.mark.parametrize("beside", ["model_files", "notes"])
def test_registered_models_are_not_taken_for_runs(export, beside):
    shutil.copytree(export / "data", export / "model_data")
    (export / beside).mkdir()
    assert outcomes(trainer_sync.push(export, "tensorboard:board")) == ["created"] * 3
    assert "registered models" in notes(trainer_sync.push(f"neptune:{export}", "tensorboard:board"))


def test_files_and_rich_series_are_carried_and_what_the_export_lacks_is_named(export):
    files = export / "files" / PROJECT
    (files / "code").mkdir()
    (files / "code/train.py").write_text("pass")
    (files / "report").write_text("fine")
    add_run(
        export,
        "rich",
        ("source_code/files", "file_set", None, {"path": "code"}),
        ("eval/report", "file", None, {"path": "report"}),
        ("weights", "histogram_series", "3", {"type": "COUNTING", "edges": [0, 1, 4], "values": [1, 2]}),
        ("loss", "float_series", "3", 1.0),
    )
    assert outcomes(trainer_sync.push(export, "parquet:archive", all=True)) == ["created"] * 4
    assert outcomes(trainer_sync.verify(export, "parquet:archive", all=True)) == ["identical"] * 4
    entries = [
        (index, json.loads(line))
        for index in Path("archive").rglob("assets.jsonl")
        for line in index.read_text().splitlines()
    ]
    found = {
        (it["kind"], it["name"], it["step"]): (index.parents[1] / it["file"]).read_bytes() for index, it in entries
    }
    assert found["images", "sample", 0] == next(files.rglob("0.png")).read_bytes()
    assert json.loads(found["histograms", "weights", 3]) == {"buckets": [[0, 1, 1], [1, 4, 2]]}
    assert json.loads(found["system", "5f3a9c1e/cpu", None])["values"] == [41.5, 97]
    assert found["console", "5f3a9c1e/stdout", None] == b"training\ndone\n"
    [run] = Path("archive/_files").glob("*/eval")
    assert [(run.parent / path).read_text() for path in ("eval/report", "source_code/files/train.py")] == [
        "fine",
        "pass",
    ]

    (files / "report").unlink()
    add_run(export, "out", ("a", "file", None, {"path": "../../expected.json"}), ("loss", "float_series", "1", 1.0))
    failure = {"project_id": "acme/classifier", "run_id": "CLS-1", "attribute_path": "train/lost"}
    Path("samples/neptune_exporter_errors.jsonl").write_text(json.dumps(failure) + "\n")
    said = trainer_sync.push(export, "parquet:again", all=True).model_dump_json()
    assert all(text in said for text in ("report is missing", "leads outside the export", "train/lost"))
    assert list(Path("again").rglob("a.json")) == []
    verdict = trainer_sync.verify(export, "parquet:again", all=True)
    assert {entry.name for entry in verdict.runs if entry.outcome == "different"} == {"basic", "rich", "out"}


LOSS = ("loss", "float_series", "1", 1.0)


def test_an_export_may_go_after_a_push_of_all_but_not_with_a_stray_file(export):
    assert left_behind(export) == {}
    for path in ("notes.txt", f"data/{PROJECT}/plot.png", f"files/{PROJECT}/of-no-run.bin", "files/.DS_Store"):
        (export / path).write_text("mine")
    assert left_behind(export) == {"unknown": 3}
    assert left_behind(f"neptune:{export}/data/{PROJECT}") == {"unknown": 2}


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (("scene", "hologram_series", "1", None), "unknown"),
        (("weights", "histogram_series", "1", {"type": "COUNTING", "edges": [0, 1], "values": [1, 2]}), "histograms"),
        (("data", "artifact", None, None), "artifact contents"),
        (("report", "file", None, {"path": "gone.txt"}), "files"),
        (("sys/trashed", "bool", None, True), "deleted runs"),
    ],
)
def test_an_attribute_or_a_run_that_is_not_carried_keeps_the_export(export, row, kind):
    add_run(export, "odd", LOSS, row)
    assert left_behind(export) == {kind: 1}


@pytest.mark.parametrize("column", ["remark", "string_value"])
def test_a_value_in_a_column_that_is_not_read_keeps_the_export(export, column):
    add_run(export, "odd", LOSS)
    table = pyarrow.parquet.ParquetFile(part := next(export.rglob("odd-*"))).read()
    table = table.select([name for name in table.column_names if name != column])
    pyarrow.parquet.write_table(table.append_column(column, pyarrow.array(["look here"])), part)
    assert left_behind(export) == {"unknown": 1}


def test_a_run_that_the_exporter_never_got_keeps_the_export(export):
    failure = {"project_id": "acme/classifier", "run_id": "CLS-9", "attribute_path": None}
    (export / "neptune_exporter_errors.jsonl").write_text(json.dumps(failure) + "\n")
    assert left_behind(export) == {"attributes": 1}


def test_registered_models_and_projects_that_are_not_chosen_keep_the_export(export):
    assert "projects" in left_behind(export, from_project="classifier")
    shutil.copytree(export / "data", export / "model_data")
    shutil.copytree(export / "files", export / "model_files")
    assert left_behind(export) == {"models": 1}


def test_a_file_that_has_changed_at_the_same_size_is_sent_again(export):
    file = export / "files" / PROJECT / "report"
    add_run(export, "odd", LOSS, ("report", "file", None, {"path": "report"}))
    for time, text in ((1000, "good"), (2000, "best")):
        file.write_text(text)
        os.utime(file, (time, time))
        assert left_behind(export) == {}
        assert [copy.read_text() for copy in Path("whole").rglob("report")] == [text]
