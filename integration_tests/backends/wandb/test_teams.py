"""An offline run goes to the team that it names, as with `wandb sync`."""

import pytest

import trainer_sync
from integration_tests.wandb_store import ENTITY
from tests.support import outcomes, rows, save

pytestmark = pytest.mark.slow
FOLDER = "wandb-offline:."


def log_offline(monkeypatch, count, entity="team"):
    with monkeypatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        trainer_sync.push(save("out", rows(count)), f"wandb:{entity}/proj")


def homes(standin):
    return sorted(path.rpartition("/")[0] for path in standin.runs)


def test_an_offline_run_goes_to_its_team_and_is_found_there(standin, monkeypatch):
    log_offline(monkeypatch, 3)
    [result] = trainer_sync.push(FOLDER, "wandb").runs
    assert "/team/proj/runs/" in result.url
    assert "project_renamed" not in [note.kind for note in result.note_details]
    log_offline(monkeypatch, 5)
    assert outcomes(trainer_sync.push(FOLDER, "wandb")) == ["extended"]
    assert outcomes(trainer_sync.push(FOLDER, "wandb:team/proj")) == ["unchanged"]
    assert trainer_sync.verify(FOLDER, "wandb").ok
    assert homes(standin) == ["team/proj"]
    assert outcomes(trainer_sync.remove(FOLDER, "wandb")) == ["removed"]
    assert homes(standin) == []


def test_each_of_two_teams_gets_its_run(standin, monkeypatch):
    log_offline(monkeypatch, 3, "one")
    log_offline(monkeypatch, 3, "other")
    assert outcomes(trainer_sync.push(FOLDER, "wandb")) == ["created"] * 2
    assert outcomes(trainer_sync.push(FOLDER, "wandb")) == ["unchanged"] * 2
    assert homes(standin) == ["one/proj", "other/proj"]


@pytest.mark.parametrize(("to", "variable"), [("wandb:named/proj", ""), ("wandb", "named")])
def test_a_named_entity_comes_first(to, variable, standin, monkeypatch):
    log_offline(monkeypatch, 3)
    monkeypatch.setenv("WANDB_ENTITY", variable)
    trainer_sync.push(FOLDER, to)
    assert homes(standin) == ["named/proj"]


def test_a_copy_under_the_default_entity_gets_no_twin(standin, monkeypatch):
    log_offline(monkeypatch, 3)
    trainer_sync.push(FOLDER, f"wandb:{ENTITY}/proj")
    log_offline(monkeypatch, 5)
    [result] = trainer_sync.push(FOLDER, "wandb").runs
    assert (result.outcome, homes(standin)) == ("extended", [f"{ENTITY}/proj"])
    assert "project_kept" in [note.kind for note in result.note_details]
