"""An experiment's copy follows its source in name and tags, directly and through an archive."""

import json
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.mlflow_stores import client_of, is_everything, pushed
from trainer_sync.backends.mlflow.server.http import Connection

pytestmark = pytest.mark.slow
ARCHIVE = "parquet:archive"


@pytest.fixture
def source(database):
    return database("old")


def add_run(client, experiment, name):
    run_id = client.create_run(experiment, 1000, run_name=name).info.run_id
    client.log_metric(run_id, "loss", 0.5, 1001, 1)
    client.set_terminated(run_id, end_time=1002)


def with_runs(client, *names):
    """Makes experiments, each with a run of its name, and returns their ids."""
    ids = [client.create_experiment(name, tags={"team": name}) for name in names]
    for experiment, name in zip(ids, names, strict=True):
        add_run(client, experiment, name)
    return ids


def layout(uri):
    """The id and the runs of each experiment, by its name."""
    client = client_of(uri)
    return {
        it.name: (it.experiment_id, sorted(run.info.run_name for run in client.search_runs([it.experiment_id])))
        for it in client.search_experiments()
    }


def note_kinds(report):
    return {note.kind for entry in report.entities for note in entry.note_details}


def swap(client, first, second):
    names = [client.get_experiment(it).name for it in (first, second)]
    for experiment, name in ((first, "aside"), (second, names[0]), (first, names[1])):
        client.rename_experiment(experiment, name)


def test_renames_swaps_and_a_reused_name_reach_a_copy_an_archive_and_its_restores(source, database):
    old, direct, standby = client_of(source), database("direct"), database("standby")
    a, b, c = with_runs(old, "a", "b", "c")
    empty = old.create_experiment("empty")
    pushed(source, [direct, ARCHIVE])
    pushed(ARCHIVE, standby)
    swap(old, a, b)
    old.rename_experiment(c, "z")
    old.rename_experiment(empty, "planned")
    add_run(old, old.create_experiment("c"), "new c")
    add_run(old, a, "second of a")
    assert not trainer_sync.verify(source, direct, match="c").ok
    assert note_kinds(pushed(source, [direct, ARCHIVE])) == set()
    assert len(list(Path("archive/_entities").glob("*experiments/*.json"))) == 5
    restored = database("restored")
    pushed(ARCHIVE, [standby, restored])
    for copy in (direct, standby, restored):
        assert layout(copy) == layout(source)
        assert is_everything(source, copy)
    assert is_everything(source, ARCHIVE)
    assert [run.name for run in trainer_sync.read(ARCHIVE, from_project="z")] == ["c"]
    assert [entry.outcomes for entry in pushed(source, [direct, ARCHIVE]).entities] == [{"unchanged": 5}] * 2


@pytest.mark.parametrize("obstacle", ["shared", "taken", "renamed there"])
def test_a_rename_that_cannot_be_followed_is_named_and_makes_no_twin(source, database, obstacle):
    old, copy = client_of(source), client_of(new := database())
    [churn] = with_runs(old, "churn")
    if obstacle != "renamed there":
        copy.create_experiment("churn" if obstacle == "shared" else "retention")
    pushed(source, new)
    assert is_everything(source, new)
    kept = copy.get_experiment_by_name("churn").experiment_id
    if obstacle == "renamed there":
        copy.rename_experiment(kept, "ours")
    before = layout(new)
    old.rename_experiment(churn, "retention")
    add_run(old, churn, "later")
    assert note_kinds(pushed(source, new)) == {"project_name_kept"}
    assert layout(new) == before | {copy.get_experiment(kept).name: (kept, ["churn", "later"])}
    assert trainer_sync.verify(source, new, all=True).verdicts[0].missing == {"experiments": 1}


def test_a_push_of_chosen_runs_follows_a_rename_and_a_chosen_project_does_not(source, database):
    old, new, aside = client_of(source), database(), database("aside")
    churn, _ = with_runs(old, "churn", "other")
    for name in ("churn", "retention"):
        old.rename_experiment(churn, name)
        pushed(source, new, match="churn")
        pushed(source, aside, project="churn")
    assert layout(new) == {"Default": ("0", []), "retention": ("1", ["churn"])}
    assert layout(aside) == {"Default": ("0", []), "churn": ("1", ["churn", "other"])}


def test_a_swap_on_a_server_goes_on_after_an_interruption(source, server, monkeypatch):
    old, send = client_of(source), Connection.send
    a, b = with_runs(old, "a", "b")
    pushed(source, server)
    swap(old, a, b)

    def mortal(self, method, endpoint, **options):
        reply = send(self, method, endpoint, **options)
        if endpoint.endswith("experiments/update"):
            raise KeyboardInterrupt
        return reply

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Connection, "send", mortal)
        trainer_sync.push(source, server)
    pushed(source, server)
    assert layout(server) == layout(source)
    assert is_everything(source, server)


def test_an_experiments_tags_follow_after_a_restore_and_are_judged_once(source, database):
    old, new = client_of(source), database()
    [churn] = with_runs(old, "churn")
    pushed(source, ARCHIVE)
    pushed(ARCHIVE, [new, "tensorboard:board"])
    pushed(source, new)
    tags = {"team": "growth", "late": "yes", "mlflow.note.content": "Who leaves."}
    for key, value in tags.items():
        old.set_experiment_tag(churn, key, value)
    pushed(source, new)
    assert client_of(new).get_experiment(churn).tags.items() >= tags.items()
    assert is_everything(source, new)
    assert trainer_sync.verify(source, new, match="churn").ok
    # A destination without experiments gets them with each run.
    [kept] = Path("board").rglob("*experiment*/**/*.json")
    assert json.loads(kept.read_text())["metadata"] == {"team": "churn"}


def test_a_shared_experiment_keeps_its_own_value_and_has_the_sources_beside_it(source, database):
    old, copy = client_of(source), client_of(new := database())
    [churn] = with_runs(old, "churn")
    shared = copy.create_experiment("churn", tags={"team": "vision"})
    for value in ("growth", "sales"):
        old.set_experiment_tag(churn, "team", value)
        assert note_kinds(pushed(source, new)) == {"fields_set_aside"}
        tags = copy.get_experiment(shared).tags
        assert (tags.pop("team"), list(tags.values())) == ("vision", [value])
    assert is_everything(source, new)
