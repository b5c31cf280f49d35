"""A server gives runs and models new ids, and what names them must follow."""

import mlflow
import pytest

import trainer_sync
from integration_tests.mlflow_stores import client_of, is_everything, pushed
from trainer_sync.drivers import relinking

pytestmark = [
    pytest.mark.skipif(mlflow.__version__.startswith("2."), reason="MLflow 2 has no logged models"),
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]
CHECKSUM = "0123456789abcdef" * 2


def texts(ids):
    """Each names what is made later, or itself."""
    return {
        "params": {"data": f"runs:/{ids['late']}/data.csv", "base": f"models:/{ids['second']}", "md5": CHECKSUM},
        "tag": f"{ids['early']},{ids['late']}",
        "description": f"See runs:/{ids['late']}.",
        "of the model": ({"teacher": ids["second"]}, f"models:/{ids['first']}"),
    }


@pytest.fixture
def old(database):
    client = client_of(uri := database("old"))
    experiment = client.create_experiment("linked")
    ids = {name: client.create_run(experiment, run_name=name).info.run_id for name in ("early", "late")}
    ids |= {name: client.create_logged_model(experiment, name, ids["late"]).model_id for name in ("first", "second")}
    linked = texts(ids)
    for name, value in linked["params"].items():
        client.log_param(ids["early"], name, value)
    client.set_tag(ids["early"], "both", linked["tag"])
    client.set_tag(ids["early"], "mlflow.note.content", linked["description"])
    client.log_model_params(ids["first"], linked["of the model"][0])
    client.set_logged_model_tags(ids["first"], {"address": linked["of the model"][1]})
    for run in (ids["early"], ids["late"]):
        client.log_metric(run, "loss", 0.5)
        client.set_terminated(run)
    return uri


def ids_and_texts(uri):
    client = client_of(uri)
    where = [client.get_experiment_by_name("linked").experiment_id]
    ids = {run.info.run_name: run.info.run_id for run in client.search_runs(where)}
    ids |= {model.name: model.model_id for model in client.search_logged_models(where)}
    run, model = client.get_run(ids["early"]).data, client.get_logged_model(ids["first"])
    return ids, {
        "params": run.params,
        "tag": run.tags["both"],
        "description": run.tags["mlflow.note.content"],
        "of the model": (model.params, model.tags["address"]),
    }


def test_links_get_the_servers_ids_also_after_a_kill_and_hold_on_the_way_onward(old, server, database, monkeypatch):
    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(relinking, "relink", killed)
        assert trainer_sync.api.execute(old, server, {}, "push").interrupted
    assert trainer_sync.verify(old, server).verdicts[0].missing == {"params": 2, "links": 3}

    assert {run.name: run.outcome for run in pushed(old, server).runs} == {"early": "extended", "late": "unchanged"}
    ids, found = ids_and_texts(server)
    assert found == texts(ids)
    assert is_everything(old, server)
    assert [[note.kind for note in run.note_details] for run in pushed(old, server).runs] == [["not_read"]] * 2

    old_ids, _ = ids_and_texts(old)
    client_of(old).set_tag(old_ids["early"], "both", old_ids["late"])
    pushed(old, server)
    assert ids_and_texts(server)[1]["tag"] == ids["late"]

    pushed(server, onward := database())
    assert ids_and_texts(onward) == ids_and_texts(server)
    assert is_everything(old, onward)
    assert trainer_sync.remove(old, server, match="early").runs[0].outcome == "removed"


def test_a_param_that_was_written_before_its_link_came_and_an_experiments_note_are_losses(old, server):
    source = client_of(old)
    old_ids, _ = ids_and_texts(old)
    source.set_experiment_tag(source.get_experiment_by_name("linked").experiment_id, "best", old_ids["late"])
    place = source.get_logged_model(old_ids["second"]).artifact_location
    source.log_param(old_ids["late"], "path", place)
    source.set_logged_model_tags(old_ids["second"], {"path": place})
    pushed(old, "parquet:archive")
    pushed("parquet:archive", server, match="early")
    [early] = [run for run in pushed("parquet:archive", server).runs if run.name == "early"]
    assert "stale_links" in {note.kind for note in early.note_details}
    ids, found = ids_and_texts(server)
    assert found == texts(ids) | {"params": texts(old_ids)["params"]}
    assert client_of(server).get_run(ids["late"]).data.params["path"] == place
    assert trainer_sync.verify(old, server, all=True).verdicts[0].missing == {"links": 5}
