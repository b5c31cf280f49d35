"""What an MLflow store holds besides that which a push carries, and what hangs on our copies in one."""

import json
import shutil
import sqlite3
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
import sqlalchemy
from mlflow import MlflowClient, entities

import trainer_sync
from integration_tests import servers
from integration_tests.proxies import Proxy
from integration_tests.trackers import Mlflow
from tests.support import describe_as, outcomes, rows, save
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.backends.mlflow.folder import files as folder_files
from trainer_sync.backends.mlflow.source import MlflowSource
from trainer_sync.contract import Scope
from trainer_sync.model import Fate, Run

pytestmark = pytest.mark.slow

STORES = ["sqlite", "mlruns", "server", pytest.param("postgres", marks=pytest.mark.heavy)]
DATABASES = ["sqlite", *(pytest.param(kind, marks=pytest.mark.heavy) for kind in ("postgres", "mysql"))]
needs_mlflow_3 = pytest.mark.skipif(not hasattr(MlflowClient, "create_logged_model"), reason="it uses MLflow 3's API")


class Team:
    """An experiment of its own in a store, written with MLflow's client."""

    def __init__(self, tracker):
        self.uri, self.to = tracker.uri, tracker.to
        self.client = MlflowClient(tracker.uri, tracker.uri)
        self.name = f"{tracker.experiment}-team"
        self.experiment = self.new_experiment(self.name)

    def new_experiment(self, name, **tags):
        is_database = "://" in self.uri and not self.uri.startswith("http")
        return self.client.create_experiment(name, str(Path("files", name).absolute()) if is_database else None, tags)

    def run(self, name="train", experiment=None, **tags):
        run_id = self.client.create_run(experiment or self.experiment, tags=tags, run_name=name).info.run_id
        self.client.log_metric(run_id, "loss", 0.5)
        self.client.set_terminated(run_id)
        return run_id

    def trace(self, number, run_id=None):
        location = entities.TraceLocation.from_experiment_id(self.experiment)
        trace_id = f"tr-{int(self.experiment) % 10**16:016}{number:016}"
        trace = entities.TraceInfo(trace_id, location, 1, entities.TraceState.OK, execution_duration=1)
        trace.trace_metadata = {"mlflow.sourceRun": run_id} if run_id else {}
        self.client._tracking_client.store.start_trace(trace)
        return trace_id

    def sql(self, *statements):
        engine = sqlalchemy.create_engine(self.uri)
        with engine.begin() as connection:
            for statement in statements:
                connection.execute(sqlalchemy.text(statement))
        engine.dispose()

    def push(self, source="out", **options):
        return trainer_sync.push(source, self.to, project=self.name, **options)


@pytest.fixture
def team(new_tracker):
    return lambda kind: Team(new_tracker(kind))


def ledger(uri, *projects):
    """The entries of each run by its name, and under None those of the store."""
    source, scope = MlflowSource(uri), Scope(projects=projects, assets=True)
    found = {item.name: source.assets(item).others for item in source.discover(scope)}
    found[None] = list(source.store_entries(scope, ()))
    source.close()
    return found


def store_ledger(uri):
    """Without asking for each run's entries, of which a shared server has many."""
    source, scope = MlflowSource(uri), Scope(assets=True)
    list(source.discover(scope))
    entries = list(source.store_entries(scope, ()))
    source.close()
    return entries


def kinds(entries):
    counts = Counter()
    for entry in entries:
        counts[entry.kind] += entry.count
    return dict(counts)


def names(entries):
    return sorted(entry.name for entry in entries)


def in_a_group():
    """A source whose one run, `out`, is of the group `sweep`."""
    trainer_sync.push(save("out", rows(2)), "parquet:grouped")
    [file] = Path("grouped/_runs").iterdir()
    describe_as(file, group="sweep")
    return "parquet:grouped"


def hanging_on(uri, run_id):
    exporter = MlflowExporter(uri)
    found = exporter.other_entries(run_id)
    exporter.close()
    return found


@pytest.mark.parametrize("kind", STORES)
def test_an_ordinary_run_and_what_is_in_the_bin_have_no_entries(kind, team):
    store = team(kind)
    run_id = store.run()
    store.client.log_text(run_id, "hello", "notes/a.txt")
    store.client.log_inputs(run_id, [entities.DatasetInput(entities.Dataset("wiki", "0", "http", "{}"))])
    store.client.log_metric(run_id, "system/cpu_utilization_percentage", 50, step=3)
    gone = store.run("gone")
    store.run("orphan", **{"mlflow.parentRunId": gone})
    store.client.log_text(gone, "old", "a.txt")
    store.client.delete_run(gone)
    projects = [store.name] if kind == "server" else []
    assert ledger(store.uri, *projects) == {"train": [], "orphan": [], None: []}


@needs_mlflow_3
@pytest.mark.parametrize("kind", STORES)
def test_models_traces_and_versions_are_entries_of_their_run_or_of_the_store(kind, team):
    store = team(kind)
    client, train, evaluate = store.client, store.run(), store.run("evaluate")
    model = client.create_logged_model(store.experiment, "policy", train).model_id
    client.log_outputs(train, [entities.LoggedModelOutput(model, 0)])
    client.log_inputs(evaluate, models=[entities.LoggedModelInput(model)])
    client.create_logged_model(store.experiment, "agent")
    client.delete_logged_model(client.create_logged_model(store.experiment, "discarded", train).model_id)
    client.create_registered_model(store.name)
    for _ in range(2):
        client.create_model_version(store.name, f"runs:/{train}/policy", train)
    client.delete_model_version(store.name, "1")
    for number, run_id in enumerate([train, train, None]):
        store.trace(number, run_id)
    found = ledger(store.uri, store.name)
    assert kinds(found["train"]) == {"logged models": 1, "registered models": 1, "traces": 2}
    assert kinds(found["evaluate"]) == {"logged models": 1}
    assert kinds(found[None]) == {"logged models": 1, "traces": 1}


@needs_mlflow_3
@pytest.mark.parametrize("kind", STORES)
def test_the_registry_and_experiments_without_runs_count_only_for_the_whole_store(kind, team):
    store = team(kind)
    store.run()
    store.client.create_registered_model(f"{store.name}-empty")
    store.client.register_prompt(f"{store.name}-greeting", "Answer {{question}}")
    store.new_experiment(f"{store.name}-plans")
    store.client.delete_experiment(store.new_experiment(f"{store.name}-abandoned"))
    listed = {(entry.kind, entry.name) for entry in store_ledger(store.uri) if store.name in entry.name}
    assert listed == {
        ("registered models", f"{store.name}-empty"),
        ("prompts", f"{store.name}-greeting"),
        ("experiments", f"{store.name}-plans"),
    }
    assert ledger(store.uri, store.name)[None] == []


@needs_mlflow_3
@pytest.mark.parametrize("kind", ["sqlite", "server"])
def test_evaluation_datasets_and_saved_views_belong_to_their_experiment(kind, team):
    store = team(kind)
    store.run()
    other = store.new_experiment(f"{store.name}-other")
    store.run("elsewhere", other)
    store.client.create_dataset("questions", store.experiment)
    store.client.set_experiment_tag(store.experiment, "mlflow.sharedViewState.1", "{}")
    assert kinds(ledger(store.uri, store.name)[None]) == {"evaluation datasets": 1, "experiment settings": 1}
    assert ledger(store.uri, f"{store.name}-other")[None] == []


@pytest.mark.parametrize("kind", DATABASES)
def test_a_table_or_column_that_nobody_knows_is_an_entry_once_it_has_data(kind, team):
    store = team(kind)
    train = store.run()
    store.run("other")
    store.sql(
        "CREATE TABLE reviews (verdict TEXT)",
        "CREATE TABLE polls (experiment_id INT)",
        "ALTER TABLE runs ADD COLUMN cost FLOAT",
        "ALTER TABLE metrics ADD COLUMN unit TEXT",
        "ALTER TABLE experiments ADD COLUMN budget INT",
    )
    assert ledger(store.uri) == {"train": [], "other": [], None: []}
    store.sql(
        "INSERT INTO reviews VALUES ('good')",
        f"INSERT INTO polls VALUES ({store.experiment}), (0)",
        f"UPDATE runs SET cost = 0 WHERE run_uuid = '{train}'",
        f"UPDATE metrics SET unit = 'nats' WHERE run_uuid = '{train}'",
        "UPDATE experiments SET budget = 5",
    )
    found = ledger(store.uri, store.name)
    assert (names(found["train"]), found["other"]) == (["the column metrics.unit", "the column runs.cost"], [])
    assert names(found[None]) == ["the column experiments.budget", "the table polls", "the table reviews"]
    assert (kinds(found[None]), kinds(ledger(store.uri)[None])) == ({"unknown": 3}, {"unknown": 5})


@needs_mlflow_3
def test_a_webhook_is_named_and_its_secret_is_neither_copied_nor_shown(team):
    store = team("sqlite")
    store.run()
    store.sql(
        "INSERT INTO webhooks (webhook_id, name, url, status, secret) "
        "VALUES ('1', 'deploy', 'https://example.org/open-sesame', 'ACTIVE', 'open-sesame')"
    )
    entries = ledger(store.uri)[None]
    assert (kinds(entries), "sesame" in repr(entries)) == ({"webhooks": 1}, False)
    assert trainer_sync.push(store.to, "parquet:copy", all=True).ok
    assert not [file for file in Path("copy").rglob("*") if file.is_file() and b"sesame" in file.read_bytes()]


def test_rows_and_files_of_no_run_and_values_that_are_no_text_are_entries(team):
    store = team("sqlite")
    run_id = store.run(note="fine")
    store.client.log_text(run_id, "hello", "a.txt")
    for path in ("purged/artifacts/model.bin", f"{run_id}/beside.txt", ".DS_Store"):
        file = Path("files", store.name, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("x")
    with closing(sqlite3.connect(store.uri.removeprefix("sqlite:///"))) as database, database:
        database.execute("INSERT INTO params (run_uuid, key, value) VALUES ('purged', 'rate', '1')")
        database.execute("UPDATE tags SET value = CAST(x'ff61' AS TEXT) WHERE key = 'note'")
    found = ledger(store.uri)
    assert kinds(found["train"]) == {"tags": 1}
    folder = f"files/{store.name}"
    assert set(names(found[None])) == {
        f"{folder}/purged/artifacts/model.bin",
        f"{folder}/{run_id}/beside.txt",
        "rows of the table params",
    }


def test_whatever_is_put_anywhere_in_an_mlruns_folder_is_carried_or_is_an_entry(team):
    store = team("mlruns")
    run_id = store.run()
    store.client.log_inputs(run_id, [entities.DatasetInput(entities.Dataset("wiki", "0", "http", "{}"))])
    root = Path(store.uri)
    # A file in one of these is a param, a tag, a metric or a file of the run, or is in the bin.
    read = ("params", "tags", "metrics", "artifacts", ".trash")
    folders = [root, *(it for it in root.rglob("*") if it.is_dir() and it.name not in read)]
    assert len(folders) >= 8
    for folder in folders:
        for path in ("stray.txt", "drawer/stray.txt"):
            file = folder / path
            file.parent.mkdir(exist_ok=True)
            file.write_text("x")
            [entry] = [entry for entries in ledger(store.uri).values() for entry in entries]
            assert (entry.kind, entry.name.endswith(path)) == ("unknown", True), file
            file.unlink()
    for meta in root.rglob("meta.yaml"):
        before = meta.read_text()
        meta.write_text(f"{before}reviewer: somebody\n")
        [entry] = [entry for entries in ledger(store.uri).values() for entry in entries]
        assert (entry.kind, "reviewer" in entry.name) == ("unknown", True), meta
        meta.write_text(before)


def test_damage_in_an_mlruns_folder_is_recorded_as_a_loss(team):
    store = team("mlruns")
    whole, broken = (Path(store.uri, store.experiment, store.run(name)) for name in ("train", "broken"))
    (broken / "meta.yaml").write_text("")
    (whole / "params/rate").symlink_to("nowhere")
    with (whole / "metrics/loss").open("a") as lines:
        lines.write("1700000001000 0.")
    source, scope = MlflowSource(store.uri), Scope()
    [item] = source.discover(scope)
    [run] = source.read(item)
    assert kinds(note.entry for note in [*scope.notes, *run.notes] if note.entry) == {"runs": 1, "points": 1}
    assert names(source.assets(item).others) == ["params/rate"]


@pytest.mark.parametrize("kind", STORES)
def test_a_parent_in_another_experiment_and_the_steps_of_a_scripts_system_metric_are_entries(kind, team):
    store = team(kind)
    parent = store.run("sweep", store.new_experiment(f"{store.name}-sweeps"))
    run_id = store.run(**{"mlflow.parentRunId": parent})
    for step in (100, 200):
        store.client.log_metric(run_id, "system/tokens_per_second", 5, step=step)
    assert kinds(ledger(store.uri, store.name)["train"]) == {"parent links": 1, "system steps": 1}


@pytest.mark.parametrize("kind", STORES)
def test_a_runs_author_arrives_although_no_tag_has_it(kind, team):
    source, copy = team(kind), team(kind)
    untagged = source.client._tracking_client.store.create_run(source.experiment, "ada", 1000, [], "untagged")
    source.client.log_metric(untagged.info.run_id, "loss", 1)
    renamed = source.run("renamed", **{"mlflow.user": "ada"})
    source.client.set_tag(renamed, "mlflow.user", "grace")
    for number in range(25):  # more than the call that creates a run takes
        source.client.set_tag(renamed, f"tag{number}", "x")
    assert copy.push(source.to, from_project=source.name).ok
    runs = {run.name: run.raw for run in Mlflow(copy.uri, copy.name).runs()}
    assert (runs["untagged"].info.user_id, runs["untagged"].data.tags["mlflow.user"]) == ("ada", "ada")
    assert (runs["renamed"].info.user_id, runs["renamed"].data.tags["trainer-sync.user_id"]) == ("grace", "ada")


ADDITIONS = {
    "a metric": lambda client, run_id: client.log_metric(run_id, "mean", 0.25),
    "a param": lambda client, run_id: client.log_param(run_id, "seeds", "3"),
    "a tag": lambda client, run_id: client.set_tag(run_id, "verdict", "good"),
    "a description": lambda client, run_id: client.set_tag(run_id, "mlflow.note.content", "Three seeds."),
    "a file": lambda client, run_id: client.log_text(run_id, "hello", "summary.txt"),
}


@pytest.mark.parametrize("addition", ADDITIONS)
def test_what_people_add_to_a_groups_parent_is_carried(addition, team):
    source, copy = team("sqlite"), team("sqlite")
    source.push(in_a_group())
    assert ledger(source.uri) == {"out": [], None: []}
    [parent] = [run.raw.info.run_id for run in Mlflow(source.uri, source.name).runs() if run.name == "sweep"]
    ADDITIONS[addition](source.client, parent)
    assert copy.push(source.to, all=True).ok

    def held(store):
        runs = Mlflow(store.uri, store.name).runs()
        [parent], [child] = ([run.raw for run in runs if run.name == name] for name in ("sweep", "out"))
        assert child.data.tags["mlflow.parentRunId"] == parent.info.run_id
        tags = {key: value for key, value in parent.data.tags.items() if not key.startswith("trainer-sync.")}
        files = [file.path for file in store.client.list_artifacts(parent.info.run_id) if not file.is_dir]
        return parent.data.metrics, parent.data.params, tags, files

    assert held(copy) == held(source)


def test_a_file_of_a_groups_parent_is_an_entry_where_no_files_are_carried(team):
    store = team("sqlite")
    store.push(in_a_group())
    [parent] = [run.raw.info.run_id for run in Mlflow(store.uri, store.name).runs() if run.name == "sweep"]
    store.client.log_text(parent, "hello", "summary.txt")
    source = MlflowSource(store.uri)
    assert [item.name for item in source.discover(Scope())] == ["out"]
    assert kinds(source.store_entries(Scope(), ())) == {"files": 1}


@needs_mlflow_3
@pytest.mark.parametrize("status", [403, 500])
def test_a_listing_that_a_server_refuses_or_fails_is_not_checked(status, team):
    store = team("server")
    store.run()

    def without_other_tests_experiments(endpoint, content):
        if endpoint != "experiments/search":
            return content
        ours = [it for it in json.loads(content)["experiments"] if it["name"] == store.name]
        return json.dumps({"experiments": ours}).encode()

    with Proxy(store.uri) as proxy:
        proxy.rewrite = without_other_tests_experiments
        for endpoint, kind in {
            "registered-models/search": "prompts",
            "model-versions/search": "registered models",
            "logged-models/search": "logged models",
            "traces": "traces",
            "webhooks": "webhooks",
            "/api/3.0/mlflow/datasets/search": "evaluation datasets",
        }.items():
            proxy.meddle = lambda asked, *_, endpoint=endpoint: status if asked == endpoint else None
            source = MlflowSource(proxy.url)
            assert kind in kinds(it for it in source.store_entries(Scope(), ()) if it.fate is Fate.NOT_CHECKED)
            assert kind in source.asked_for


@needs_mlflow_3
@pytest.mark.heavy
def test_listing_a_server_changes_nothing_and_a_folder_behind_it_lacks_features_without_failing(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    for backend in (f"sqlite:///{tmp_path}/mlflow.db", str(tmp_path / "mlruns")):
        with servers.mlflow_server(tmp_path, store=backend) as url:
            [entry] = trainer_sync.push(save("out", rows(2)), f"mlflow:{url}").runs
            before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
            assert (ledger(url), hanging_on(url, entry.run_id)) == ({"out": [], None: []}, [])
            assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


def test_what_a_server_refuses_of_a_write_is_a_warning_and_no_failure(team):
    store = team("server")
    with Proxy(store.uri) as proxy:
        proxy.meddle = lambda endpoint, *_: 403 if endpoint == "experiments/set-experiment-tag" else None
        [entry] = trainer_sync.push(save("out", rows(2)), f"mlflow:{proxy.url}", project=store.name).runs
    levels = {note.kind: note.level for note in entry.note_details}
    assert (entry.outcome, levels["store_caveats"]) == ("created", "warning")


def test_a_field_that_a_later_server_adds_is_an_entry(team):
    store = team("server")
    store.run()

    def with_new_fields(endpoint, content):
        reply = json.loads(content)
        if endpoint == "runs/get":
            reply["run"]["comments"] = [{"text": "good"}]
            reply["run"]["data"]["metrics"][0]["unit"] = "nats"
            reply["run"]["info"]["nothing"] = []
        for experiment in reply.get("experiments", ()):
            experiment["budget"] = 5
        return json.dumps(reply).encode()

    with Proxy(store.uri) as proxy:
        proxy.rewrite = lambda endpoint, content: with_new_fields(endpoint, content) if content[:1] == b"{" else content
        found = ledger(proxy.url, store.name)
    assert names(found["train"]) == ["the field comments", "the field data.metrics.unit"]
    assert kinds(found[None]) == {"unknown": 1}


@needs_mlflow_3
@pytest.mark.parametrize("kind", [*STORES, DATABASES[-1]])
def test_what_hangs_on_a_copy_is_listed_and_nothing_else(kind, team):
    store = team(kind)
    client = store.client
    for seed, name in enumerate(("a", "b")):
        save(f"tree/{name}", rows(2, seed=seed))
    ours, other = (entry.run_id for entry in store.push("tree", all=True).runs)
    assert hanging_on(store.uri, ours) == []
    elsewhere = store.new_experiment(f"{store.name}-elsewhere")
    child = store.run("fold", elsewhere, **{"mlflow.parentRunId": ours})
    client.delete_run(store.run("gone", **{"mlflow.parentRunId": ours}))
    client.create_logged_model(elsewhere, "policy", ours)
    client.create_registered_model(store.name)
    client.create_model_version(store.name, f"runs:/{ours}/policy", None if kind != "server" else ours)
    store.trace(0, ours)
    found = hanging_on(store.uri, ours)
    assert kinds(found) == {"child runs": 1, "logged models": 1, "registered models": 1, "traces": 1}
    assert [entry.key for entry in found if entry.kind == "child runs"] == [child]
    assert hanging_on(store.uri, other) == []
    model = client.create_logged_model(elsewhere, "base").model_id
    client.log_inputs(other, models=[entities.LoggedModelInput(model)])
    assert kinds(hanging_on(store.uri, other)) == {"logged models": 1}


@needs_mlflow_3
@pytest.mark.parametrize("kind", ["sqlite", "server"])
def test_a_trace_that_was_linked_to_a_copy_later_hangs_on_it(kind, team):
    store = team(kind)
    [entry] = store.push(save("out", rows(2))).runs
    store.client.link_traces_to_run([store.trace(0)], entry.run_id)
    assert kinds(hanging_on(store.uri, entry.run_id)) == {"traces": 1}


def test_what_a_server_keeps_from_us_about_a_copy_is_not_checked(team):
    store = team("server")
    [entry] = store.push(save("out", rows(2))).runs
    with Proxy(store.uri) as proxy:
        for endpoint in ("experiments/search", "runs/search", "model-versions/search", "traces"):
            proxy.meddle = lambda asked, *_, endpoint=endpoint: 403 if asked == endpoint else None
            assert [it.fate for it in hanging_on(proxy.url, entry.run_id)][:1] == [Fate.NOT_CHECKED], endpoint


@pytest.mark.parametrize("kind", DATABASES)
def test_unknown_rows_and_columns_that_name_a_copy_hang_on_it(kind, team):
    store = team(kind)
    for seed, name in enumerate(("a", "b")):
        save(f"tree/{name}", rows(2, seed=seed))
    ours, other = (entry.run_id for entry in store.push("tree").runs)
    store.sql(
        "CREATE TABLE reviews (stars INT, about TEXT)",
        f"INSERT INTO reviews VALUES (5, 'see runs:/{ours}/model'), (1, 'another run')",
        "ALTER TABLE runs ADD COLUMN cost FLOAT",
        f"UPDATE runs SET cost = 3 WHERE run_uuid = '{ours}'",
        "ALTER TABLE experiments ADD COLUMN best TEXT",
        f"UPDATE experiments SET best = '{ours}' WHERE experiment_id = {store.experiment}",
    )
    assert names(hanging_on(store.uri, ours)) == ["the column runs.cost", "the table experiments", "the table reviews"]
    assert hanging_on(store.uri, other) == []


def test_a_file_or_link_in_a_copys_folder_hangs_on_it_and_what_a_kill_leaves_does_not(team):
    store = team("mlruns")
    [entry] = store.push(save("out", rows(2))).runs
    folder = Path(store.uri, store.experiment, entry.run_id)
    (folder / ".trainer-sync-staging").write_text("half a tag")
    (folder / "inputs/abc").mkdir(parents=True)
    (folder / "inputs/abc/meta.yaml").touch()
    assert hanging_on(store.uri, entry.run_id) == []
    (folder / "notes.md").write_text("Keep this run.")
    (folder / "checkpoints").symlink_to(Path("out").absolute())
    (folder / "curves").symlink_to("metrics")
    assert names(hanging_on(store.uri, entry.run_id)) == ["checkpoints", "curves", "notes.md"]


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("calls", [[True, False], [False]])
def test_an_update_nests_a_run_under_another_parent_and_leaves_peoples_edits(calls, kind, team):
    store = team(kind)
    [entry] = store.push(in_a_group(), tags={"review": "open"}).runs
    parent = store.run("second")
    store.client.set_tag(entry.run_id, "review", "done")
    store.client.update_run(entry.run_id, name="mine")
    exporter = MlflowExporter(store.uri)
    manifest = exporter.held(entry.run_id, store.name).manifest
    for writing in calls:
        exporter.update(entry.run_id, Run(name="out", parent=parent), manifest.model_copy(update={"writing": writing}))
    tags = store.client.get_run(entry.run_id).data.tags
    assert (tags["mlflow.parentRunId"], tags["review"], tags["mlflow.runName"]) == (parent, "done", "mine")
    assert (exporter.read(entry.run_id).parent, exporter.held(entry.run_id, store.name).name) == (parent, "mine")
    exporter.close()


@pytest.mark.parametrize("kind", ["sqlite", "mlruns"])
def test_a_database_and_a_folder_can_change_a_param(kind, team):
    store = team(kind)
    [entry] = store.push(save("out", rows(2))).runs
    store.client.log_param(entry.run_id, "epochs", "1")
    exporter = MlflowExporter(store.uri)
    manifest = exporter.held(entry.run_id, store.name).manifest
    run = Run(name="out", params={"epochs": "2", "seed": "7"})
    exporter.update(entry.run_id, run, manifest.model_copy(update={"writing": True}))
    exporter.close()
    assert exporter.limits.changes_params
    assert store.client.get_run(entry.run_id).data.params.items() >= run.params.items()


@pytest.mark.parametrize(
    ("source", "destination"), [("old.db", "mlflow.db"), ("mlflow.db", "new.db"), ("mlruns", "mlflow.db")]
)
def test_a_copys_files_outlive_the_mlruns_folder_of_a_source_beside_it(source, destination, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    Path(save("out", rows(2)), "README.md").write_text("hello")
    assert trainer_sync.push("out", f"mlflow:{source}", project="p", all=True).ok
    before = sorted(Path("mlruns").rglob("*"))
    [entry] = trainer_sync.push(f"mlflow:{source}", f"mlflow:{destination}", all=True).runs
    assert sorted(Path("mlruns").rglob("*")) == before
    shutil.rmtree("mlruns")
    client = MlflowClient(f"sqlite:///{Path(destination).absolute()}")
    assert Path(client.download_artifacts(entry.run_id, "README.md")).read_text() == "hello"


def test_a_sweep_with_one_seed_reads_each_run_of_an_mlruns_folder_a_few_times(team, monkeypatch):
    def files_read(runs):
        store, read = team("mlruns"), []
        for number in range(runs):
            save(f"sweep{runs}/{number}", [*rows(1), *rows(3, seed=number + 1)[1:]])
        text_of = folder_files.text_of
        with monkeypatch.context() as patch:
            patch.setattr(folder_files, "text_of", lambda file: read.append(file) or text_of(file))
            assert set(outcomes(store.push(f"sweep{runs}"))) == {"created"}
        return len(read)

    assert files_read(40) < 5 * files_read(10)


def test_a_files_time_is_its_stamp(team):
    store = team("sqlite")
    run_id = store.run()
    store.client.log_text(run_id, "hello", "notes/a.txt")
    source = MlflowSource(store.uri)
    [item] = source.discover(Scope())
    file = Path("files", store.name, run_id, "artifacts/notes/a.txt").absolute()
    assert source.stamps(item) == {"notes/a.txt": file.stat().st_mtime}
    assert source.download(item, "notes/a.txt", Path()) == file


def missing(source, destination, **options):
    """What `verify --all` says that the destination lacks, after a push of everything."""
    assert trainer_sync.push(source, destination, all=True, **options).ok
    [verdict] = trainer_sync.verify(source, destination, all=True, **options).verdicts
    assert not (verdict.everything and verdict.missing)
    return verdict.missing


@needs_mlflow_3
@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_a_logged_model_that_arrives_only_as_files_keeps_the_source_until_that_is_accepted(kind, team):
    source, copy = team(kind), team("mlruns")
    run_id, route = source.run(), {"from_project": source.name, "project": "copies"}
    assert missing(source.to, copy.to, **route) == {}
    model = source.client.create_logged_model(source.experiment, "policy", run_id).model_id
    Path("MLmodel").write_text("flavors: {}")
    source.client.log_model_artifact(model, "MLmodel")
    source.client.finalize_logged_model(model, "READY")
    source.client.log_outputs(run_id, [entities.LoggedModelOutput(model, 0)])
    assert missing(source.to, copy.to, **route) == {"logged models": 1}
    assert [file.read_text() for file in Path(copy.uri).glob("*/*/*/trainer-sync/**/MLmodel")] == ["flavors: {}"]
    assert trainer_sync.verify(source.to, copy.to, all=True, accept=["logged models"], **route).ok


@needs_mlflow_3
def test_a_prompt_keeps_a_server_whose_verdict_names_what_was_asked_for(tmp_path, empty_database):
    (folder := tmp_path / "server").mkdir()
    shutil.copyfile(empty_database, folder / "mlflow.db")
    with servers.mlflow_server(folder) as url:
        store = Team(Mlflow(url))
        store.run()
        assert missing(store.to, "parquet:archive") == {}
        store.client.register_prompt("greeting", "Answer {{question}}")
        report = trainer_sync.verify(store.to, "parquet:archive", all=True)
    [verdict] = report.verdicts
    assert (report.ok, verdict.everything, verdict.missing) == (False, False, {"prompts": 1})
    assert "prompts" in verdict.asked_for


def register_a_version(store, run_id):
    store.client.create_registered_model(run_id)
    store.client.create_model_version(run_id, f"runs:/{run_id}/policy", run_id)


HUNG_ON_A_RUN = {
    "child runs": lambda store, run_id: store.run("fold", **{"mlflow.parentRunId": run_id}),
    "logged models": lambda store, run_id: store.client.create_logged_model(store.experiment, "policy", run_id),
    "registered models": register_a_version,
    "traces": lambda store, run_id: store.trace(0, run_id),
    "description": lambda store, run_id: store.client.set_tag(run_id, "mlflow.note.content", "The best so far."),
    "tags": lambda store, run_id: store.client.set_tag(run_id, "verdict", "good"),
    "params": lambda store, run_id: store.client.log_param(run_id, "seeds", "3"),
    "points": lambda store, run_id: store.client.log_metric(run_id, "mmlu", 0.25),
    "files": lambda store, run_id: store.client.log_text(run_id, "hello", "review.txt"),
    "artifacts": lambda store, run_id: store.client.log_inputs(
        run_id, [entities.DatasetInput(entities.Dataset("wiki", "0", "http", "{}"))]
    ),
}


@needs_mlflow_3
@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_each_thing_that_people_add_keeps_a_copy_from_remove_and_replace(kind, team):
    store = team(kind)
    for seed, name in enumerate([*HUNG_ON_A_RUN, "untouched"]):
        save(f"tree/{name}", rows(2, seed=seed))
    copies = {entry.name: entry.run_id for entry in store.push("tree").runs}
    for name, add in HUNG_ON_A_RUN.items():
        add(store, copies[name])
    for command, outcome in ((partial(trainer_sync.push, replace=True), "replaced"), (trainer_sync.remove, "removed")):
        report = command("tree", store.to, project=store.name)
        expected = dict.fromkeys(HUNG_ON_A_RUN, "kept") | {"untouched": outcome}
        assert {entry.name: entry.outcome for entry in report.runs} == expected
    for entry in report.runs:
        reasons = {kind for kind, fates in entry.ledger.items() if "lost" in fates}
        assert reasons == {entry.name} - {"untouched"}
    active = {run.info.run_id for run in store.client.search_runs([store.experiment]) if run.info.run_name != "fold"}
    assert active == {copies[name] for name in HUNG_ON_A_RUN}


@needs_mlflow_3
@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_a_groups_parent_outlives_its_runs_and_what_people_hung_on_it_is_an_entry(kind, team):
    store, source = team(kind), in_a_group()
    store.push(source)
    [parent] = [run.raw.info.run_id for run in Mlflow(store.uri, store.name).runs() if run.name == "sweep"]
    for add in HUNG_ON_A_RUN.values():
        add(store, parent)
    before = store.client.get_run(parent).to_dictionary()
    [fresh] = store.push(source, replace=True).runs
    assert (fresh.outcome, store.client.get_run(fresh.run_id).data.tags["mlflow.parentRunId"]) == ("replaced", parent)
    assert outcomes(trainer_sync.remove(source, store.to, project=store.name)) == ["removed"]
    assert store.client.get_run(parent).to_dictionary() == before
    left = missing(store.to, "tensorboard:board", from_project=store.name)
    assert left == {"logged models": 1, "registered models": 1, "traces": 1}


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server"])
def test_a_later_push_of_a_childs_files_leaves_it_nested_and_reverts_no_edit(kind, team):
    source, copy = team("sqlite"), team(kind)
    labels = {"mlflow.parentRunId": source.run("search"), "mlflow.note.content": "First try.", "review": "open"}
    child = source.run("fold", **labels)
    source.client.log_text(child, "hello", "a.txt")
    ids = {entry.name: entry.run_id for entry in copy.push(source.to).runs}
    edits = {"mlflow.note.content": "Diverged.", "review": "done", "mlflow.runName": "mine"}
    for key, value in edits.items():
        copy.client.set_tag(ids["fold"], key, value)
    source.client.log_metric(child, "loss", 0.25, step=1)
    [entry] = [entry for entry in copy.push(source.to, all=True).runs if entry.run_id == ids["fold"]]
    assert (entry.outcome, "no_parent" in [note.kind for note in entry.note_details]) == ("extended", False)
    tags = copy.client.get_run(ids["fold"]).data.tags
    assert tags.items() >= (edits | {"mlflow.parentRunId": ids["search"]}).items()
