"""Which Trackio project a run goes to, and what a push says of a Space or a server."""

from pathlib import Path

import pytest

import trainer_sync
from integration_tests.other_trackers import sql
from tests.support import notes, outcomes, rows, save
from trainer_sync.backends.trackio.exporter import TrackioExporter

TO = "trackio:./store"


def job(folder, history, **arguments):
    return save(folder, history, side={"training_args.bin": {"output_dir": folder, "project": "speech"} | arguments})


def projects():
    names = {file.stem: sql(file, "SELECT DISTINCT run_name FROM metrics") for file in Path("store").glob("*.db")}
    return {project: sorted(name for (name,) in found) for project, found in names.items() if found}


def kinds(report):
    return {note.kind: note.level for run in report.runs for note in run.note_details}


@pytest.mark.parametrize(
    ("to", "options", "project"),
    [(TO, {}, "speech"), (TO, {"project": "flag"}, "flag"), ("trackio:store/named.db", {}, "named")],
)
def test_the_trainers_project_is_the_default(to, options, project):
    assert outcomes(trainer_sync.push(job("a", rows(5)), to, **options)) == ["created"]
    assert projects() == {project: ["a"]}
    assert trainer_sync.verify("a", to, **options).ok


def test_a_copy_in_the_old_default_project_is_extended_there_until_it_is_moved():
    trainer_sync.push(job("a", rows(5)), TO, project="huggingface")
    report = trainer_sync.push([job("a", rows(9)), job("b", rows(5, bend=3))], TO)
    assert (outcomes(report), "project_kept" in kinds(report)) == (["extended", "created"], True)
    assert projects() == {"huggingface": ["a"], "speech": ["b"]}
    assert trainer_sync.verify(["a", "b"], TO).ok
    trainer_sync.push("a", TO, project="speech", replace=True)
    assert outcomes(trainer_sync.push("a", TO)) == ["unchanged"]
    assert projects() == {"speech": ["a", "b"]}


@pytest.mark.parametrize(
    ("arguments", "variables", "named"),
    [
        ({"trackio_space_id": "me/argument"}, {"TRACKIO_SPACE_ID": "me/variable"}, "--space-id me/argument"),
        ({}, {"TRACKIO_SPACE_ID": "me/variable", "TRACKIO_SERVER_URL": "http://127.0.0.1:9"}, "--space-id me/variable"),
        ({}, {"TRACKIO_SERVER_URL": "http://127.0.0.1:9/?write_token=sesame"}, "http://127.0.0.1:9"),
    ],
)
def test_a_push_warns_that_a_run_for_a_space_or_a_server_stays_local(arguments, variables, named, monkeypatch):
    assert "stays_local" not in kinds(trainer_sync.push(job("plain", rows(3, seed=1), trackio_space_id=None), TO))
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    report = trainer_sync.push(job("a", rows(5), **arguments), TO)
    assert (outcomes(report), kinds(report)["stays_local"]) == (["created"], "warning")
    assert named in notes(report)
    assert "sesame" not in notes(report)


def test_the_introduction_says_whether_the_project_is_new():
    before = TrackioExporter("./store").introduction("speech")
    trainer_sync.push(job("a", rows(5)), TO)
    after = TrackioExporter("./store").introduction("speech")
    assert ("new" in before.split(), "new" in after.split(), "speech" in after) == (True, False, True)
