"""A team's whole store moves, and MLflow's own client then finds in the new one what the team's code asks for."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import mlflow
import pytest

import trainer_sync
from integration_tests import servers
from integration_tests.mlflow_stores import client_of, is_everything, pushed
from integration_tests.planted.store import execute
from integration_tests.proxies import Proxy
from integration_tests.test_dashboards import keep, page  # noqa: F401
from tests.support import ROOT
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.backends.mlflow.moving.forms import input_hash
from trainer_sync.pipeline.commands.entities import mirror

pytestmark = [
    pytest.mark.skipif(mlflow.__version__.startswith("2."), reason="MLflow 2 cannot build the store"),
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]
OLD = "mlflow:sqlite:///old/mlflow.db"
HF_TOKEN = "hf_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3o"
SERVERS = ("postgres", "mysql")
COUNTS = {"experiments": 3, "logged models": 4, "registered models": 1, "prompts": 1, "traces": 3}
COUNTS |= {"evaluation datasets": 1}


def build(folder, *store):
    """It is then moved, so that the absolute paths in it lead nowhere, and no copy can load from them."""
    script = ROOT / "integration_tests/mlflow_team.py"
    settings = {"MLFLOW_ENABLE_ASYNC_TRACE_LOGGING": "false", "MLFLOW_ALLOW_FILE_STORE": "true"}
    command = [sys.executable, script, folder / "built", *store]
    subprocess.run(command, check=True, env=os.environ | settings)
    moved = (folder / "built").rename(folder / "team")
    (folder / "built").mkdir()  # or the runs without files could not be told from runs whose files are out of reach
    return moved


@pytest.fixture(scope="module")
def team(tmp_path_factory, empty_database):
    return build(tmp_path_factory.mktemp("team"), "mlflow.db", empty_database)


@pytest.fixture
def old(team):
    shutil.copytree(team, "old")
    return client_of(OLD)


@pytest.fixture(params=["database", "server"])
def new(request):
    made = request.getfixturevalue(request.param)
    return made() if callable(made) else made


@contextmanager
def using(uri):
    """Loading by a `models:/` or `prompts:/` address goes by the global URIs."""
    client = client_of(uri)
    with mock.patch.dict(os.environ):  # these calls also set variables
        mlflow.set_tracking_uri(client.tracking_uri)
        mlflow.set_registry_uri(client.tracking_uri)
        try:
            yield client
        finally:
            mlflow.set_tracking_uri(None)
            mlflow.set_registry_uri(None)


def outcomes(report):
    return {entry.kind: entry.outcomes for entry in report.entities}


def all_of(outcome, counts=COUNTS):
    return {kind: {outcome: count} for kind, count in counts.items()}


def note_kinds(report):
    return {note.kind for entry in report.entities for note in entry.note_details}


def runs_by_name(client):
    ids = [client.get_experiment_by_name(name).experiment_id for name in ("churn", "support-bot")]
    return {run.info.run_name: client.get_run(run.info.run_id) for run in client.search_runs(ids)}


def predicts(address):
    return mlflow.pyfunc.load_model(address).predict([1.0])[0]


def versions(client, name="churn"):
    return sorted(int(version.version) for version in client.search_model_versions(f"name = '{name}'"))


def check_models(client, *, is_from_a_folder=False):
    runs = runs_by_name(client)
    factors = [float(runs[f"trial-{number}"].data.params["factor"]) for number in (1, 2, 3)]
    second, [output] = runs["trial-2"].info.run_id, runs["trial-2"].outputs.model_outputs
    for address in ("models:/churn@champion", "models:/churn/3", f"models:/{output.model_id}", f"runs:/{second}/model"):
        assert predicts(address) == factors[1], address
    assert (predicts("models:/churn/1"), predicts("models:/churn@challenger")) == (factors[0], factors[2])
    assert mlflow.pyfunc.load_model("models:/churn/Production").metadata.run_id == second
    assert versions(client) == [1, 3, 4]
    version = client.get_model_version("churn", "3")
    assert (version.run_id, version.tags) == (second, {"approved_by": "user-c"})
    assert client.get_model_version("churn", "4").description == "Not yet reviewed."

    model = client.get_logged_model(output.model_id)
    assert (output.step, model.tags["family"], model.status.value) == (20, "linear", "READY")
    assert {(point.key, point.run_id, point.dataset_name) for point in model.metrics} == {
        ("loss", second, None),
        ("accuracy", second, "customers"),
        ("recall", runs["evaluate"].info.run_id, "customers"),
    }
    assert [used.model_id for used in runs["evaluate"].inputs.model_inputs] == [model.model_id]
    # Logging a model sends the run's last points again, and a folder stores the repeat.
    losses = 21 if is_from_a_folder else 20
    assert [len(client.get_metric_history(second, key)) for key in ("loss", "accuracy")] == [losses, 1]
    assert runs["trial-2"].info.user_id == "user-b"
    assert runs["evaluate"].data.params["model"] == f"models:/{model.model_id}"
    features = f"runs:/{runs['prepare'].info.run_id}/data/features.csv"
    assert (runs["trial-2"].data.params["features"], model.params["features"]) == (features, features)


def check_prompts_and_traces(client, *, is_from_a_folder=False):
    assert mlflow.genai.load_prompt("prompts:/support@live", cache_ttl_seconds=0).template[0]["content"] == "Be kind."
    assert mlflow.genai.load_prompt("prompts:/support/1", cache_ttl_seconds=0).template.endswith("words: {{question}}")
    where = [client.get_experiment_by_name("support-bot").experiment_id]
    first, second, third = client.search_traces(locations=where, order_by=["timestamp_ms ASC"])
    assert sorted(span.name for span in first.data.spans) == ["answer", "generate"]
    assert all(span.outputs.startswith("WHERE IS ORDER") for span in first.data.spans)
    assert (first.info.token_usage["total_tokens"], first.info.tags["mlflow.traceName"]) == (10, "answer")
    assert {(it.source.source_type, it.value, it.valid) for it in first.info.assessments} == {
        ("CODE", False, False),
        ("HUMAN", True, True),
    }
    assert [it.value for it in second.info.assessments] == ["On its way."]
    found = client.search_traces(locations=where, run_id=runs_by_name(client)["ask"].info.run_id)
    assert [it.info.trace_id for it in found] == [third.info.trace_id]
    assert client.get_logged_model(third.info.trace_metadata["mlflow.modelId"]).name == "agent"
    if is_from_a_folder:
        return
    for condition, count in (("prompt = 'support/2'", 1), ("span.type = 'LLM'", 3), ("name = 'answer'", 3)):
        assert len(client.search_traces(locations=where, filter_string=condition)) == count
    [dataset] = client.search_datasets(experiment_ids=where)
    assert sorted(record.expectations["answer"] for record in dataset.records) == ["On its way.", "Sent."]


def check_team_can_work(uri, **options):
    with using(uri) as client:
        check_models(client, **options)
        check_prompts_and_traces(client, **options)
        assert client.get_experiment_by_name("planned")
        assert client.create_experiment("next")
        champion = client.get_model_version_by_alias("churn", "champion")
        assert int(mlflow.register_model(champion.source, "churn").version) == 5


def ids_in(client):
    experiments = {it.name: it.experiment_id for it in client.search_experiments()}
    models = client.search_logged_models(list(experiments.values()))
    runs = {name: run.info.run_id for name, run in runs_by_name(client).items()}
    return experiments, runs, {model.model_id: model.creation_timestamp for model in models}


def check_renames_are_followed(old, new):
    """There and back again. Each database has its own rules for unique names and for the rows that refer to one."""
    first, second = (old.get_experiment_by_name(name).experiment_id for name in ("churn", "planned"))
    for model, names in (("retention", ("planned", "churn")), ("churn", ("churn", "planned"))):
        old.rename_registered_model(old.search_registered_models()[0].name, model)
        for experiment, name in ((first, "aside"), (second, names[1]), (first, names[0])):
            old.rename_experiment(experiment, name)
        pushed(OLD, new)
        copy = client_of(new)
        assert (copy.get_experiment(first).name, copy.get_experiment(second).name) == names
        assert (versions(copy, model), int(copy.get_model_version_by_alias(model, "champion").version)) == (
            [1, 3, 4],
            3,
        )


@pytest.mark.parametrize("kind", ["sqlite", "archive", *(pytest.param(it, marks=pytest.mark.heavy) for it in SERVERS)])
def test_a_teams_code_goes_on_working_in_a_new_database_with_the_same_ids(old, database, request, kind):
    ids, source, new = ids_in(old), OLD, database()
    if kind in SERVERS:
        new = f"mlflow:{servers.new_database(request.getfixturevalue(f'{kind}_url'), 'moved')}"
    if kind == "archive":
        pushed(OLD, source := "parquet:archive")
        assert outcomes(pushed(OLD, source)) == all_of("unchanged")
        assert is_everything(OLD, source)
    assert outcomes(pushed(source, new)) == all_of("created")
    assert is_everything(source, new)
    assert is_everything(OLD, new)
    assert outcomes(pushed(OLD, new)) == all_of("unchanged")
    if kind in SERVERS:
        check_renames_are_followed(old, new)
    shutil.rmtree("old")
    shutil.rmtree("archive", ignore_errors=True)
    assert ids_in(client_of(new)) == ids
    check_team_can_work(new)


def with_new_fields(endpoint, reply):
    """One in each logged model, and in the versions, spans and records of each registered model, trace and dataset."""
    beside = {
        "logged-models/search": b'"creation_timestamp_ms"',
        "model-versions/search": b'"current_stage"',
        "traces/batchGet": b'"start_time_unix_nano"',
    }
    for ending, field in beside.items():
        if endpoint.endswith(ending):
            return reply.replace(field, b'"reviewer": "user-c", ' + field)
    return reply.replace(rb"\"inputs\"", rb"\"weight\": 2, \"inputs\"") if endpoint.endswith("/records") else reply


def test_a_teams_code_goes_on_working_on_a_server_that_another_team_uses_and_can_move_on(old, server, database):
    theirs = client_of(server)
    experiment = theirs.create_experiment("fraud")
    run = theirs.create_run(experiment).info.run_id
    theirs.create_registered_model("fraud")
    theirs.create_model_version("fraud", f"runs:/{run}/model", run)
    theirs.set_registered_model_alias("fraud", "champion", "1")

    def their_work():
        found = theirs.get_experiment(experiment), theirs.get_run(run), theirs.get_registered_model("fraud")
        return [it.to_proto() for it in found]

    before = their_work()
    with Proxy(server.removeprefix("mlflow:")) as proxy:
        report = pushed(OLD, f"mlflow:{proxy.url}")
        assert outcomes(report) == all_of("created")
        assert note_kinds(report) == {"new_ids"}
        proxy.seen.clear()
        assert outcomes(pushed(OLD, f"mlflow:{proxy.url}")) == all_of("unchanged")
    assert {
        endpoint for endpoint, _, body in proxy.seen if body and not endpoint.endswith(("search", "Infos"))
    } == set()
    assert is_everything(OLD, server)
    assert their_work() == before
    shutil.rmtree("old")

    onward = database()
    pushed(server, onward)
    assert is_everything(server, onward)
    with Proxy(server.removeprefix("mlflow:")) as proxy:
        proxy.rewrite = with_new_fields
        missing = trainer_sync.verify(f"mlflow:{proxy.url}", onward, all=True).verdicts[0].missing
    assert missing == {"unknown": 4 + 3 + 3 + 1}
    assert ids_in(client_of(onward)) == ids_in(theirs)
    check_team_can_work(server)
    check_team_can_work(onward)


def test_a_teams_code_goes_on_working_when_its_folder_moves(tmp_path, database, server):
    source, new = f"mlflow:{build(tmp_path, 'mlruns')}/mlruns", database()
    pushed(source, new)
    Path("team/mlruns/models/churn/version-3/review.txt").write_text("Looks good.")
    assert trainer_sync.verify(source, new, all=True).verdicts[0].missing == {"unknown": 1, "dataset links": 4}
    pushed(source, server)
    shutil.rmtree("team")
    check_team_can_work(new, is_from_a_folder=True)
    check_team_can_work(server, is_from_a_folder=True)


def test_a_trace_keeps_all_its_parts_on_the_way_through_a_server(database, server, monkeypatch):
    from mlflow.tracing.attachments import Attachment

    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    source, onward = database("old"), database()
    values = {"count": 2**60, "share": 1.0, "ok": False, "none": None, "digits": "20", "nested": {"é": [[], {}, "{}"]}}
    with using(source) as client:
        mlflow.tracing.reset()
        with pytest.raises(ZeroDivisionError), mlflow.start_span("answer", attributes=values) as span:
            span.set_inputs({"picture": Attachment(content_type="image/png", content_bytes=b"pixels")})
            mlflow.update_current_trace(metadata={"mlflow.trace.session": "chat-1"}, client_request_id="request-1")
            raise ZeroDivisionError
        mlflow.tracing.reset()
        mlflow.log_feedback(
            trace_id=span.trace_id, name="judge", error=TimeoutError("No answer."), metadata={"try": "2"}
        )
        mlflow.log_expectation(trace_id=span.trace_id, name="facts", value={"count": 3}, span_id=span.span_id)
        run = client.create_run(client.create_experiment("evaluations")).info.run_id
        client.link_traces_to_run([span.trace_id], run)

    def seen(uri):
        with using(uri) as client:
            [trace] = client.search_traces(locations=["0"], filter_string="metadata.`mlflow.trace.session` = 'chat-1'")
        [root], info = trace.data.spans, trace.info
        assessments = sorted((it.to_dictionary() for it in info.assessments), key=lambda it: it["assessment_name"])
        return repr(sorted(root.attributes.items())), root.events, root.status, info.client_request_id, assessments

    for one, other in ((source, server), (server, onward)):
        pushed(one, other)
        assert is_everything(one, other)
        assert seen(other) == seen(source)
    assert [file.read_bytes() for file in Path("new").rglob("attachments/*")] == [b"pixels"]
    [run] = execute(Path("new/mlflow.db"), "SELECT run_uuid FROM runs")
    assert execute(Path("new/mlflow.db"), "SELECT destination_id FROM entity_associations") == [run]


@pytest.mark.heavy
def test_mlflows_pages_show_the_versions_and_their_aliases(old, server, page):  # noqa: F811
    from playwright.sync_api import expect

    pushed(OLD, server)
    page.goto(f"{server.removeprefix('mlflow:')}/#/models/churn")
    for text in ("Version 1", "Version 3", "Version 4", "champion", "Scores customers each night."):
        expect(page.get_by_text(text).first).to_be_visible(timeout=120_000)
    expect(page.get_by_text("Version 2")).to_have_count(0)
    expect(page.get_by_text("trainer-sync")).to_have_count(0)
    keep(page, "mlflow-registry")


def test_the_copy_follows_the_source_and_keeps_what_the_team_has_changed_in_it(old, new):
    pushed(OLD, new)
    copy, champion = client_of(new), old.get_model_version("churn", "3")
    copy.set_registered_model_alias("churn", "challenger", "1")
    report = trainer_sync.verify(OLD, new)
    assert (report.ok, report.verdicts[0].missing) == (False, {"registered models": 1})

    [trace, *_] = execute(Path("old/mlflow.db"), "SELECT trace_id FROM assessments WHERE overrides IS NOT NULL")[0]
    feedback = mlflow.entities.Feedback(name="tone", value=4, trace_id=trace)
    old._tracking_client.store.create_assessment(feedback)
    with using(OLD):
        for _ in range(3):
            old.create_model_version("churn", champion.source, champion.run_id)
    old.delete_model_version("churn", "5")
    old.delete_model_version("churn", "7")
    old.set_registered_model_alias("churn", "champion", "6")
    old.transition_model_version_stage("churn", "3", "Archived")
    report = pushed(OLD, new)
    assert outcomes(report)["registered models"] == {"extended": 1}
    assert outcomes(report)["traces"] == {"extended": 1, "unchanged": 2}
    assert "fields_edited" in note_kinds(report)
    aliases = copy.get_registered_model("churn").aliases
    assert {alias: int(number) for alias, number in aliases.items()} == {"champion": 6, "challenger": 1}
    assert (versions(copy), copy.get_model_version("churn", "3").current_stage) == ([1, 3, 4, 6], "Archived")
    assert 4 in [it.value for it in copy.get_trace(trace, display=False).info.assessments]

    # Both sides now make a version 8, and these are different models.
    with using(new):
        assert int(mlflow.register_model(copy.get_model_version("churn", "1").source, "churn").version) == 8
    with using(OLD):
        old.create_model_version("churn", champion.source, champion.run_id)
    old.set_registered_model_alias("churn", "champion", "8")
    assert outcomes(trainer_sync.push(OLD, new))["registered models"] == {"failed": 1}
    assert int(copy.get_model_version_by_alias("churn", "champion").version) == 6


@pytest.mark.parametrize("kind", ["database", "server", "archive"])
def test_a_renamed_model_gets_no_twin_and_what_is_deleted_stays_and_is_named(old, database, request, kind):
    new = "parquet:archive" if kind == "archive" else database()
    if kind == "server":
        new = request.getfixturevalue("server")
    for file in Path("old/mlruns").glob("*/models/*/artifacts/*.*"):  # `MLmodel` alone is much less to send
        file.unlink()
    pushed(OLD, new)
    old.rename_registered_model("churn", "retention")
    old.create_registered_model("churn")
    [(trace, experiment), *_] = execute(Path("old/mlflow.db"), "SELECT request_id, experiment_id FROM trace_info")
    old.delete_traces(str(experiment), trace_ids=[trace])
    old.delete_logged_model(old.search_logged_models([str(experiment)])[0].model_id)
    old.delete_dataset(old.search_datasets()[0].dataset_id)
    execute(Path("old/mlflow.db"), "DELETE FROM registered_models WHERE name = 'support'")
    report = pushed(OLD, new)
    assert outcomes(report)["registered models"] == {"extended": 1, "created": 1}
    notes = [(entry.kind, note) for entry in report.entities for note in entry.note_details]
    deleted = {kind: note.count for kind, note in notes if note.kind == "entities_deleted"}
    assert deleted == dict.fromkeys(("logged models", "prompts", "traces", "evaluation datasets"), 1)
    if kind == "archive":
        pushed(new, new := database())
    copy = client_of(new)
    assert (versions(copy, "retention"), versions(copy)) == ([1, 3, 4], [])
    assert int(copy.get_model_version_by_alias("retention", "champion").version) == 3
    assert copy.get_trace(trace, display=False)

    copy.rename_registered_model("retention", "loyalty")
    old.set_registered_model_alias("retention", "champion", "4")
    pushed(OLD, new)
    assert sorted(model.name for model in copy.search_registered_models()) == ["churn", "loyalty"]
    assert int(copy.get_model_version_by_alias("loyalty", "champion").version) == 4


def test_a_name_that_is_somebody_elses_is_refused_and_all_else_arrives(old, database):
    theirs = client_of(new := database())
    theirs.create_registered_model("churn")
    theirs.create_model_version("churn", "s3://models/churn")
    before = theirs.get_registered_model("churn").to_proto()
    dataset = theirs.create_dataset("questions", "0").dataset_id
    report = trainer_sync.push(OLD, new)
    refused = {"registered models": 1, "evaluation datasets": 1}
    assert (report.ok, outcomes(report)) == (False, all_of("created") | all_of("failed", refused))
    assert [it.dataset_id for it in theirs.search_datasets(filter_string="name = 'questions'")] == [dataset]
    assert theirs.get_registered_model("churn").to_proto() == before
    assert trainer_sync.verify(OLD, new).verdicts[0].missing == refused


def test_a_trace_is_not_linked_to_another_teams_prompt_of_the_same_name(old, database):
    client_of(new := database()).create_prompt("support")
    assert outcomes(trainer_sync.push(OLD, new))["traces"] == {"created": 3}
    with closing(sqlite3.connect(new.partition(":///")[2])) as connection:
        links = connection.execute("SELECT * FROM entity_associations WHERE destination_type = 'prompt_version'")
        assert links.fetchall() == []
    assert trainer_sync.verify(OLD, new).verdicts[0].missing.keys() == {"prompts", "traces"}


def kill_9(destination, *writes):
    command = [sys.executable, ROOT / "integration_tests/mortal_move.py", OLD, destination, *map(str, writes)]
    assert int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) == len(writes)


def interrupting_entities(monkeypatch):
    """An interrupted kind begins again from nothing, as in a new push, which would first compare all earlier ones."""
    transfer, is_writing = mirror.transfer_entities, threading.Event()

    def until_done(route, entities, result):
        entities = list(entities)
        is_writing.set()
        while is_writing.is_set():
            with suppress(KeyboardInterrupt):
                transfer(route, entities, result)
                is_writing.clear()

    monkeypatch.setattr(mirror, "transfer_entities", until_done)
    return is_writing


def check_no_twin(uri):
    copy = client_of(uri)
    where = [it.experiment_id for it in copy.search_experiments()]
    assert (len(copy.search_logged_models(where)), len(copy.search_datasets(experiment_ids=where))) == (4, 1)
    assert (len(copy.search_runs(where)), versions(copy)) == (7, [1, 3, 4])


def test_a_push_that_is_stopped_after_each_write_to_a_server_leaves_no_twin_and_shifts_no_version(
    old, server, monkeypatch
):
    """Each attempt gets a few writes further, and for the registry just one. The first ones get a real SIGKILL."""
    from trainer_sync.backends.mlflow.server.http import Connection

    kill_9(server, 12, 45)
    send, made = Connection.send, set()

    def mortal(self, method, endpoint, **options):
        reply = send(self, method, endpoint, **options)
        is_write = method != "GET" and not any(word in endpoint for word in ("search", "Infos", "experiment-tag"))
        step = (method, "".join(part for part in endpoint.split("/")[:6] if len(part) < 30))
        if is_writing.is_set() and is_write and ("model-versions" in endpoint or step not in made):
            made.add(step)
            raise KeyboardInterrupt
        return reply

    with monkeypatch.context() as patch:
        is_writing = interrupting_entities(patch)
        patch.setattr(Connection, "send", mortal)
        pushed(OLD, server)
    assert len(made) > 12
    assert is_everything(OLD, server)
    check_no_twin(server)
    check_team_can_work(server)


def test_a_push_that_is_stopped_after_each_write_to_a_database_goes_on(old, database, monkeypatch):
    new, made = database(), set()
    kill_9(new, 20, 100)
    is_writing = interrupting_entities(monkeypatch)

    def mortal(name):
        def write(self, *arguments):
            original(self, *arguments)
            first = arguments[0] if name == "upload_to_entity" else next((it[0] for it in arguments[0]), None)
            if is_writing.is_set() and first and (step := (name, first.kind, first.fields.get("status"))) not in made:
                made.add(step)
                raise KeyboardInterrupt

        original = getattr(MlflowExporter, name)
        return write

    for name in ("put_entities", "upload_to_entity", "mark_entities"):
        monkeypatch.setattr(MlflowExporter, name, mortal(name))
    pushed(OLD, new)
    assert len(made) > 10
    assert is_everything(OLD, new)
    check_no_twin(new)
    assert ids_in(client_of(new)) == ids_in(old)


def test_copies_with_other_ids_and_without_models_keep_their_ids_and_gain_the_rest(old, database, monkeypatch):
    new = database()
    with monkeypatch.context() as earlier:  # as earlier releases made them
        earlier.setattr(MlflowExporter, "holds", lambda *_: False)
        earlier.setattr(trainer_sync.Run, "with_source_id", lambda run: run)
        before = {run.name: run.run_id for run in pushed(OLD, new).runs}
    assert not set(before.values()) & set(ids_in(old)[1].values())
    assert {run.name: run.run_id for run in pushed(OLD, new).runs} == before
    assert is_everything(OLD, new)
    shutil.rmtree("old")
    check_team_can_work(new)


def test_an_older_archive_takes_nothing_back_and_a_rename_since_makes_no_twin(old, database):
    pushed(OLD, "parquet:archive")
    pushed("parquet:archive", new := database())
    old.set_registered_model_alias("churn", "champion", "4")
    old.rename_experiment(old.get_experiment_by_name("support-bot").experiment_id, "helpdesk")
    pushed(OLD, new)
    assert "fields_older" in note_kinds(pushed("parquet:archive", new))
    assert int(client_of(new).get_model_version_by_alias("churn", "champion").version) == 4
    check_no_twin(new)


def test_deletions_after_a_push_leave_the_copy_whole(old, database):
    pushed(OLD, new := database())
    copy, runs = client_of(new), runs_by_name(old)
    old.delete_run(runs["trial-1"].info.run_id)
    model = runs["trial-2"].outputs.model_outputs[0].model_id
    copy.delete_logged_model(model)
    pushed(OLD, new)
    assert is_everything(OLD, new)
    assert copy.get_logged_model(model).name == "model"


def test_an_override_that_is_withdrawn_no_longer_counts_or_verify_says_so(database, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    source, new = database("old"), database()
    with using(source):
        mlflow.tracing.reset()
        with mlflow.start_span("answer") as span:
            pass
        mlflow.tracing.reset()
        judged = mlflow.log_feedback(trace_id=span.trace_id, name="correct", value="no").assessment_id

    def override(value, withdrawn=None):
        with using(source):
            if withdrawn:
                mlflow.delete_assessment(span.trace_id, withdrawn.assessment_id)
            return value and mlflow.override_feedback(trace_id=span.trace_id, assessment_id=judged, value=value)

    def verdicts(uri):
        return {it.value: it.valid for it in client_of(uri).get_trace(span.trace_id, display=False).info.assessments}

    first = override("yes")
    pushed(source, [new, server, "parquet:archive"])
    second = override("partly", withdrawn=first)
    pushed(source, [new, "parquet:archive"])
    assert verdicts(new) == {"no": False, "yes": False, "partly": True}
    override(None, withdrawn=second)
    pushed(source, [new, "parquet:archive"])
    pushed("parquet:archive", restored := database("restored"))
    for copy in (new, restored):
        assert verdicts(copy) == {"no": True, "yes": False, "partly": False}
        assert is_everything(source, copy)
    assert "fields_not_taken" in note_kinds(pushed(source, server))
    assert outcomes(trainer_sync.verify(source, server))["traces"] == {"different": 1}


def test_a_source_that_is_restored_from_an_older_backup_takes_nothing_back(database):
    source, new = database("old"), database()
    old, copy = client_of(source), client_of(new)

    def release(location, stage):
        number = old.create_model_version("churn", location).version
        old.transition_model_version_stage("churn", "1", stage)
        old.set_registered_model_alias("churn", "champion", number)
        old.set_registered_model_tag("churn", "serves", location)

    def served():
        model, first = copy.get_registered_model("churn"), copy.get_model_version("churn", "1")
        return copy.get_model_version_by_alias("churn", "champion").source, model.tags["serves"], first.current_stage

    old.create_registered_model("churn")
    release("s3://models/one", "Production")
    with closing(sqlite3.connect("old/mlflow.db")) as live, closing(sqlite3.connect(":memory:")) as backup:
        live.backup(backup)
        release("s3://models/two", "Archived")
        pushed(source, [new, "parquet:archive"])
        backup.backup(live)
    for _ in range(2):
        assert note_kinds(pushed(source, [new, "parquet:archive"])) == {"fields_older"}
        old.update_registered_model("churn", None)  # its time is then the newer one, but it still lacks a version
    assert served() == ("s3://models/two", "s3://models/two", "Archived")
    assert not trainer_sync.verify(source, new).ok
    release("s3://models/another-two", "Staging")
    assert outcomes(trainer_sync.push(source, new))["registered models"] == {"failed": 1}
    assert served() == ("s3://models/two", "s3://models/two", "Archived")


def test_a_spans_and_a_records_secrets_are_masked_and_no_mask_restores_them(database, new, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_ASYNC_TRACE_LOGGING", "false")
    secrets = {"api_key": "Zk39dkQp2xAbb81Lq", "password": "hunter2hunter"}
    questions = [HF_TOKEN, HF_TOKEN[:-1] + "p", f"Is {HF_TOKEN} mine?"]
    with using(source := database("old")) as client:
        mlflow.tracing.reset()
        with mlflow.start_span("call", attributes=secrets) as span:
            span.set_inputs(secrets | {"max_tokens": 7, "q": "Is the password long?"})
        mlflow.tracing.reset()
        dataset = client.create_dataset("asked", "0")
        dataset.merge_records([{"inputs": {"q": it}, "expectations": {"n": n}} for n, it in enumerate(questions)])

    def seen():
        with using(new) as client:
            records = {it.inputs["q"]: it.expectations["n"] for it in client.search_datasets(["0"])[0].records}
            return client.get_trace(span.trace_id, display=False), records

    pushed(source, "parquet:archive")
    [stored] = Path("archive/_entities").glob("*-evaluation-datasets/**/*.json")
    assert "Is *** mine?" in stored.read_text()
    assert input_hash({"q": HF_TOKEN})[:16] not in stored.read_text()  # a guess could be checked against it
    pushed("parquet:archive", new)
    with using(source):
        dataset.merge_records([{"inputs": {"q": questions[1]}, "expectations": {"n": 5}}])
    pushed(source, new)
    trace, records = seen()
    assert trace.data.spans[0].inputs == dict.fromkeys(secrets, "***") | {"max_tokens": 7, "q": "Is the password long?"}
    assert not [secret for secret in secrets.values() if secret in trace.to_json()]
    assert (sorted(records), sorted(records.values())) == (["***", "***#2", "Is *** mine?"], [0, 2, 5])
    assert is_everything(source, new)
    pushed(source, new, no_mask=True)
    trace, records = seen()
    assert (trace.data.spans[0].attributes["password"], records) == (
        "hunter2hunter",
        dict(zip(questions, (0, 5, 2), strict=True)),
    )


def test_an_integer_that_a_server_cannot_return_harms_no_other_trace(old, server, disposable_mlflow):
    big = "UPDATE spans SET content = replace(content, 'question', ?) WHERE trace_id = ?"
    [(trace,), *_] = execute(Path("old/mlflow.db"), "SELECT request_id FROM trace_info")
    execute(Path("old/mlflow.db"), big, f'big\\": {2**70}, \\"question', trace)
    assert "fields_not_taken" in note_kinds(pushed(OLD, server, from_project="support-bot"))
    copy = client_of(server)
    assert len(copy.search_traces(locations=[copy.get_experiment_by_name("support-bot").experiment_id])) == 3

    execute(disposable_mlflow[1] / "mlflow.db", big, f'bigger\\": {2**70}, \\"asked', trace)
    assert outcomes(pushed(server, "parquet:archive"))["traces"] == {"created": 2, "skipped": 1}


def test_a_version_whose_run_or_model_is_deleted_still_loads(old, new):
    runs = runs_by_name(old)
    [first], third = runs["trial-1"].outputs.model_outputs, runs["trial-3"]
    files = next(Path("old/mlruns").glob(f"*/models/{third.outputs.model_outputs[0].model_id}/artifacts"))
    for name in ("search", "trial-3"):  # as MLflow 2 has logged models
        shutil.copytree(files, files.parents[2] / runs[name].info.run_id / "artifacts/model")
        old.create_model_version("churn", f"{runs[name].info.artifact_uri}/model", runs[name].info.run_id)
    old.delete_logged_model(first.model_id)
    old.delete_run(third.info.run_id)
    pushed(OLD, new)
    assert trainer_sync.verify(OLD, new, all=True).verdicts[0].missing == {"model metrics": 2}
    shutil.rmtree("old")
    with using(new):
        found = [predicts(f"models:/churn/{number}") for number in (1, 4, 5, 6)]
    assert found == [float(runs[f"trial-{number}"].data.params["factor"]) for number in (1, 3, 3, 3)]


def test_options_choose_among_entities_and_the_ledger_has_the_rest(old, database):
    assert outcomes(pushed(OLD, new := database(), dry_run=True)) == all_of("created")
    assert len(client_of(new).search_experiments()) == 1
    assert outcomes(pushed(OLD, new, carry="files")) == {}

    found = outcomes(pushed(OLD, new := database("one"), match="trial-1"))
    assert (found["logged models"], found["registered models"]) == ({"created": 1, "skipped": 3}, {"skipped": 1})
    found = outcomes(pushed(OLD, database("churn"), from_project="churn", project="retention"))
    assert found == all_of("created", {"logged models": 3, "registered models": 1, "prompts": 1})


def test_a_destination_without_a_place_for_them_says_so_also_of_an_archive(old):
    pushed(OLD, "parquet:archive")
    for source, board in ((OLD, "tensorboard:one"), ("parquet:archive", "tensorboard:two")):
        pushed(source, board)
        assert trainer_sync.verify(source, board, all=True).verdicts[0].missing.keys() == COUNTS.keys()
    assert [len(list(Path(board).rglob("*.py"))) for board in ("one", "two")] == [3, 3]

    run = runs_by_name(old)["prepare"].info
    old.create_logged_model(run.experiment_id, "encoder", run.run_id)
    pushed(OLD, "parquet:archive")
    assert [it.name for it in pushed("parquet:archive", "tensorboard:two").runs if it.assets] == ["prepare"]


@pytest.mark.parametrize("kind", ["sqlite", "archive"])
def test_a_run_that_a_model_or_a_trace_hangs_on_is_not_removed(old, database, kind):
    pushed(OLD, new := database() if kind == "sqlite" else "parquet:archive")
    removed = [run.name for run in trainer_sync.remove(OLD, new).runs if run.outcome == "removed"]
    assert removed == (["prepare"] if kind == "sqlite" else ["prepare", "search"])


def test_a_trace_whose_file_of_spans_is_gone_and_a_column_that_nobody_knows_keep_the_source(old):
    [(trace,), *_] = execute(Path("old/mlflow.db"), "SELECT request_id FROM trace_info")
    execute(Path("old/mlflow.db"), "DELETE FROM spans WHERE trace_id = ?", trace)
    execute(Path("old/mlflow.db"), "DELETE FROM trace_tags WHERE request_id = ? AND key LIKE '%spansLocation'", trace)
    execute(Path("old/mlflow.db"), "ALTER TABLE registered_model_aliases ADD COLUMN approver TEXT DEFAULT 'user-c'")
    pushed(OLD, "parquet:archive")
    assert trainer_sync.verify(OLD, "parquet:archive").verdicts[0].missing == {"files": 1, "unknown": 3}


def test_damage_in_an_archive_is_named_and_the_rest_arrives(old, database):
    pushed(OLD, "parquet:archive")
    trace = next(Path("archive/_entities").glob("*traces/*.json"))
    trace.write_text(trace.read_text().replace("WHERE IS", "WHO HAS"))
    next(Path("archive/_entities").glob("*/*/scale.py")).write_text("pass")
    next(Path("archive/_entities").glob("*/*/conda.yaml")).unlink()
    trainer_sync.push("parquet:archive", new := database())
    missing = trainer_sync.verify("parquet:archive", new, all=True).verdicts[0].missing
    assert missing == {"traces": 1, "files": 1, "changed files": 1}


def test_a_store_without_runs_moves_and_its_secrets_do_not(old, database):
    for run in runs_by_name(old).values():
        old.delete_run(run.info.run_id)
    old.set_registered_model_tag("churn", "hub", HF_TOKEN)
    execute(Path("old/mlflow.db"), "UPDATE spans SET content = replace(content, 'WHERE IS ORDER', ?)", HF_TOKEN)
    report = pushed(OLD, [new := database(), "parquet:archive"])
    assert (report.runs, outcomes(report)) == ([], all_of("created"))
    assert trainer_sync.verify(OLD, new).ok
    written = [file for folder in ("new", "archive") for file in Path(folder).rglob("*") if file.is_file()]
    assert not [file for file in written if HF_TOKEN.encode() in file.read_bytes()]
