"""The closing report, from one run to a thousand."""

import copy
import json

import pytest

from tests.support import cli, rows, save
from trainer_sync.cli.report import print_report
from trainer_sync.cli.text import wrapped
from trainer_sync.model import Note, Report, Run
from trainer_sync.pipeline.notes import remark, warning
from trainer_sync.pipeline.report import Result

URL = "https://mlflow.example/#/experiments/123456789012345678/runs/0123456789abcdef0123456789abcdef"


def result(name, notes=(), outcome="created", destination="mlflow:m.db", **more):
    fields = {"outcome": outcome, "points": 9, "sent": 9, "project": "sft"} | more
    return Result(name, f"out/{name}", destination, list(notes), **fields)


def printed(capsys, results, views=None, **options):
    print_report(Report(runs=[each.entry() for each in results], views=views or {}), as_json=False, **options)
    return capsys.readouterr()


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")


def thousand():
    for at in range(1000):
        notes = Note.remark("nulls", f"{at + 2} null values left out")
        notes += remark("masked", names=["hub_token"])
        notes += Note.remark("smoothed", f"a plugin smoothed {at} curves of out/run{at}", at % 10 == 0)
        notes += warning("files_edited", names=[f"seed{at}"] * (at % 100 == 7))
        failure = {"outcome": "failed", "error": f"out/run{at}/trainer_state.json is cut off."} if at % 20 == 19 else {}
        yield result(f"run{at}", notes, **failure)


def test_a_thousand_runs_fit_a_screen_with_the_outcomes_first_and_each_kind_of_note_counted(capsys):
    out, err = printed(capsys, thousand())
    lines = out.splitlines()
    assert lines[:4] == ["950 created, 50 failed.", "", "In mlflow:m.db, project sft", "  failed     run19"]
    assert len(lines) <= 26
    assert max(map(len, lines)) <= 80
    warnings, remarks = out.partition("Warnings\n")[2].split("\nRemarks\n")
    assert warnings.startswith("  - run7: 1 file edited in the copy, and not overwritten: seed7\n")
    assert "7 more of this kind, in 7 runs (run307, run407, run507 and 4 more)" in warnings
    assert remarks.splitlines() == [
        "  - 1,000 runs, such as run0: 2 null values left out",
        "  - 1,000 runs: a secret is masked in hub_token",
        "  - 100 runs, such as run0: a plugin smoothed 0 curves of out/run0",
    ]
    assert err.splitlines() == [
        "Error in run19: out/run19/trainer_state.json is cut off.",
        "The same kind of error in 49 other runs: run39, run59, run79 and 46 more.",
    ]


def test_verbose_leaves_nothing_out_and_quiet_keeps_the_place_and_the_warnings(capsys):
    out, err = printed(capsys, thousand(), verbose=True)
    assert (out.count("null values left out"), out.count("warning: 1 file edited")) == (1000, 10)
    assert len(err.splitlines()) == 50
    noted = result("a", remark("masked", names=["key"]) + warning("files_edited", names=["seed"]))
    assert printed(capsys, [noted], quiet=True).out.splitlines() == [
        "1 created.",
        "In mlflow:m.db, project sft",
        "",
        "Warnings",
        "  - 1 file edited in the copy, and not overwritten: seed",
    ]


def test_a_note_of_one_destination_names_it_and_one_of_both_is_said_once(capsys):
    shared = remark("masked", names=["key"])
    out, _ = printed(capsys, [result("a", shared + remark("negative_zeros")), result("a", shared, destination="wandb")])
    assert out.endswith("  - a secret is masked in key\n  - in mlflow:m.db: 1 value of -0.0 stored as 0.0\n")


@pytest.mark.parametrize(
    "whole",
    [URL, "`git lfs pull --include x`", "trainer-sync push wandb-offline:. --to wandb", "--rename 'a b=c'", "--jobs 4"],
)
def test_what_is_to_be_pasted_is_never_broken(whole):
    for before in range(40):
        lines = wrapped("a " * before + f"see: {whole}, and then go on " + "b " * 50, "  - ").splitlines()
        assert any(whole in line for line in lines)
        assert all(len(line) <= 80 or whole == URL for line in lines)


def test_a_runs_url_and_the_command_that_shows_it_stay_whole(capsys):
    view = "mlflow server --backend-store-uri 'sqlite:////a/long/path/with a space/in/it/mlflow.db'"
    out, _ = printed(capsys, [result("a", url=URL, run_id="1")], {"mlflow:m.db": view})
    assert {URL, view} <= {line.strip() for line in out.splitlines()}


def test_a_long_comment_on_the_view_command_gets_a_line_of_its_own():
    lines = cli("push", save("out", rows(2)), "--to", "trackio:demo").stdout.splitlines()
    assert "  View with:  trackio show --project demo" in lines
    assert max(map(len, lines)) <= 80


def test_the_json_has_each_note_as_a_string_and_as_data():
    save("out", [{"step": 1, "loss": 1.0, "a": None, "b": None}], side={"config.json": "not an object"})
    [entry] = json.loads(cli("push", "out", "--to", "tensorboard", "--exclude", "x", "--json", "-q").stdout)["runs"]
    assert [note.pop("text") for note in entry["note_details"]] == entry["notes"]
    assert {note.pop("kind"): note for note in entry["note_details"]} == {
        "nulls": {"level": "remark", "count": 2, "facts": {}},
        "file_unreadable": {"level": "warning", "count": 1, "facts": {}},
        "times_estimated": {"level": "remark", "count": 1, "facts": {}},
        "unused": {"level": "warning", "count": 1, "facts": {"flag": "--exclude", "glob": "x"}},
    }


def test_a_plugins_note_keeps_its_kind_through_a_run():
    given = Note.warning("smoothed", "3 curves smoothed", 3)
    details = result("a", copy.deepcopy(Run(name="a", notes=given)).notes).entry().note_details
    assert [(note.kind, note.level, note.count, note.text) for note in details] == [
        ("smoothed", "warning", 3, "3 curves smoothed"),
    ]


def test_a_note_keeps_its_kind_on_the_way_from_a_worker_process():
    for name in "ab":
        save(f"out/{name}", [{"step": 1, "loss": ord(name), "empty": None}])
    report = json.loads(cli("push", "out", "--to", "tensorboard", "--jobs", "2", "--json", "-q").stdout)
    assert [{note["kind"] for note in run["note_details"]} for run in report["runs"]] == [
        {"nulls", "times_estimated"}
    ] * 2


def test_a_quiet_push_prints_no_progress():
    result = cli("push", save("out", rows(2)), "--to", "tensorboard:board", "--quiet")
    assert (result.stdout, result.stderr) == ("1 created.\nIn tensorboard:board\n", "")
