"""`show --points`, and the table as a source."""

import csv
import math
import re
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from tests.support import closing, outcomes, rows, save
from trainer_sync import History, Record, Run, TrainerSyncError, frame, push, read, verify
from trainer_sync.cli.commands import app

ODD = ["=SUM(1)", "'=x", "a;@b", 'q"u,o\r\n-te', "NA", " +1", "é✓", "'"]
VALUES = [0.1 + 0.2, math.nan, math.inf, -math.inf, -0.0, 0.0, 5e-324, 1.7976931348623157e308]


def show(*arguments):
    return CliRunner().invoke(app, ["show", *arguments])


def everything(run):
    records = [(it.step, it.time_ms, it.epoch, sorted(it.values.items())) for it in run.history]
    labels = run.name, run.project, run.status, run.trainer, run.params, run.times_estimated, run.start_ms
    return repr((labels, records, run.history.ending_rows.tolist(), run.scores))


@pytest.fixture
def archive():
    steps = [2**60 + 1, 3, 3, -1]
    records = [Record(step, 1000 + at, dict(zip(ODD, VALUES, strict=True))) for at, step in enumerate(steps)]
    odd = Run(name=ODD[3], history=History.from_records(records), scores={"=f1": math.nan}, params={"a": "x;=1"})
    runs = [odd, *(Run(name=name, params={"n": at}) for at, name in enumerate([*ODD, "NA", "NA #2"]))]
    assert push([*runs, [*rows(12), closing(12)], rows(12, seed=1)], "parquet:archive").ok
    return "archive"


@pytest.mark.parametrize("file", ["points.csv", "points.parquet"])
def test_a_table_of_points_gives_the_same_runs(archive, file):
    assert show(archive, "--points", "--out", file).exit_code == 0
    expected = sorted(map(everything, read(archive)))
    assert sorted(map(everything, read(file))) == expected
    assert outcomes(push(file, "parquet:again")) == ["created"] * 13
    assert outcomes(push(file, "parquet:again")) == ["unchanged"] * 13
    assert verify(file, "parquet:again").verdicts[0].everything


def test_a_trackers_table_gets_no_twin_unless_it_was_changed():
    push(Run(name="a", history=History.from_records([Record(1, 1000, {"loss": 0.5})])), "parquet:first")
    show("first", "--points", "--out", "points.csv")
    assert outcomes(push("first", "parquet:copy")) == ["created"]
    assert outcomes(push("points.csv", "parquet:copy")) == ["unchanged"]
    Path("points.csv").write_text(Path("points.csv").read_text("utf-8").replace(",0.5,", ",0.25,"), "utf-8")
    assert outcomes(push("points.csv", "parquet:copy")) == ["created"]


def test_a_filtered_table_keeps_the_params_or_says_that_it_has_none():
    save("out", rows(12), max_steps=20, side={"config.json": {"layers": 2}})
    show("out", "--points", "--out", "points.csv")
    for query, params in {"step > 5": 2, "step < 5": 2, "metric == 'train/loss'": 2, "3 < step < 6": None}.items():
        pd.read_csv("points.csv").query(query).to_csv("part.csv")
        [run] = read("part.csv")
        is_named = any(note.kind == "rows_left_out" for note in run.notes)
        assert (run.params.get("layers"), run.status, is_named) == (params, "incomplete", params is None)


@pytest.mark.parametrize("file", ["frame.csv", "frame.parquet"])
@pytest.mark.parametrize("has_extras", [True, False])
def test_a_saved_frame_keeps_its_nan_points_and_scores(file, has_extras):
    save("tree/a", [{"step": 1, "loss": math.nan}], side={"test_results.json": {"test_f1": 0.5}})
    save("tree/b", [{"step": 1, "loss": 0.5}, {"step": 2, "loss": math.nan}], side={"config.json": {"layers": 2}})
    table = frame("tree", params=has_extras)
    (table.to_csv if file.endswith(".csv") else table.to_parquet)(file, index=has_extras)
    pd.testing.assert_frame_equal(frame(file), frame("tree"))


def test_a_score_that_is_added_to_a_table_does_not_reach_the_originals_copy():
    push(save("out", rows(12)), "parquet:copy")
    show("out", "--points", "--out", "points.csv")
    with Path("points.csv").open("a") as file:
        file.write("out,test/f1,,,,0.1,,,\n")
    assert [outcomes(push("points.csv", "parquet:copy")) for _ in range(2)] == [["created"], ["unchanged"]]


def test_two_changed_runs_that_nothing_tells_apart_are_refused():
    [run] = read(save("out", rows(3)))
    low, high = (run.replace(scores={"test/f1": score}) for score in (0.1, 0.9))
    with pytest.raises(TrainerSyncError, match="Give each a name"):
        push([low, high], "parquet:copy")
    assert outcomes(push([low, low], "parquet:copy")) == ["created"]


def test_lists_that_begin_alike_are_two_runs_under_two_names():
    pushes = [push(rows(last), "parquet:archive", name=name) for name, last in (("a", 2), ("b", 3), ("a", 4))]
    assert [outcomes(report) for report in pushes] == [["created"], ["created"], ["extended"]]


def test_no_text_begins_a_formula_whatever_the_separator(archive):
    show(archive, "--points", "--out", "points.csv")
    with Path("points.csv").open(newline="", encoding="utf-8-sig") as file:
        texts = [row[name] for row in csv.DictReader(file) for name in ("run", "metric", "trainer_sync")]
    assert [text for text in texts if re.search(r'(^|[;\t\r\n])[\s"]*[=+@-]', text)] == []


@pytest.mark.parametrize("saved_as", [{}, {"sep": ";", "decimal": ",", "encoding": "utf-16", "index": False}])
def test_a_table_that_was_sorted_and_saved_again_is_the_same_run_and_none_in_its_tree(saved_as):
    save("out", [*rows(12), closing(12)], max_steps=12)
    show("out", "--points", "--out", "out/points.csv")
    table = pd.read_csv("out/points.csv", dtype={"value": str}).astype({"value": float})
    table.sort_values("value").to_csv("sorted.csv", **saved_as)
    assert list(map(everything, read("sorted.csv"))) == list(map(everything, read("out")))
    assert outcomes(push("out", "tensorboard")) == ["created"]
    assert outcomes(push("sorted.csv", "tensorboard")) == ["unchanged"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda lines: [*lines, lines[-1][:20]], "row 14: it has"),
        (lambda lines: [*lines, lines[-1]], "two values"),
        (
            lambda lines: [*lines, lines[1].replace("finished", "failed").replace("incomplete", "failed")],
            "a second run",
        ),
        (lambda lines: [*lines, "out,x,1.5,,,1,,,"], "row 14: 1.5 is not a whole"),
        (lambda lines: [*lines, "out,x,1,,,#NAME?,,,"], "row 14: .*#NAME"),
    ],
)
def test_a_damaged_table_is_refused_with_its_cause(damage, cause):
    save("out", [{"loss": 1.0, "step": step} for step in range(12)])
    show("out", "--points", "--out", "points.csv")
    Path("bad.csv").write_text("\n".join(damage(Path("points.csv").read_text("utf-8").splitlines())), "utf-8")
    with pytest.raises(TrainerSyncError, match=cause):
        read("bad.csv")


@pytest.mark.parametrize("flags", ["", "--out a.md", "--out a.csv --out b.csv", "--out a.csv --top 1"])
def test_points_need_one_table_and_no_ranking(flags):
    save("out", rows(1))
    assert show("out", "--points", *flags.split()).exit_code == 2
    assert not list(Path().glob("a.*"))
