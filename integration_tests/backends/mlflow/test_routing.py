"""Where trainer-sync connects, as whom and by which route, beside MLflow's own client."""

import gzip
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import requests

import trainer_sync
from integration_tests import servers
from integration_tests.mlflow_services import Service
from tests.support import COMMAND, ROOT, outcomes, rows, save
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.backends.mlflow.remote_artifacts import RemoteArtifacts
from trainer_sync.errors import TemporaryError, UsageError

pytestmark = pytest.mark.slow

_DEVELOPMENT = ROOT / ".venv/bin/python"
NEWEST = str(_DEVELOPMENT) if _DEVELOPMENT.exists() else sys.executable
"""For servers with features that the oldest MLflow lacks."""
FILES = {"a.txt": b"abc", "empty": b"", "deep/er/b.bin": random.Random(0).randbytes(11 * 2**20)}


@pytest.fixture(autouse=True)
def no_saved_login(monkeypatch, tmp_path):
    (tmp_path / "home/.mlflow").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NETRC", str(tmp_path / "home/netrc"))


def client(uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri)


def kinds(report):
    return {note.kind for run in report.runs for note in run.note_details}


class WithWorkspaces(Service):
    def serve(self, endpoint, body, headers):
        if endpoint.endswith("/server-info"):
            return {"workspaces_enabled": True}
        return super().serve(endpoint, body, headers)


def identities(service):
    """The different sets of headers that it has got since the last call, without those that describe a body."""
    seen = {
        frozenset((name.lower(), value) for name, value in headers.items() if not name.startswith("Content-"))
        for headers in service.headers
    }
    service.headers.clear()
    return seen


BASIC = {"MLFLOW_TRACKING_USERNAME": "ann", "MLFLOW_TRACKING_PASSWORD": "from-variable"}
TOKEN = {"MLFLOW_TRACKING_TOKEN": "token-of-variable"}
SAVED = {".mlflow/credentials": "[mlflow]\nmlflow_tracking_username = bob\nmlflow_tracking_password = from-file\n"}
NETRC = {"netrc": "machine 127.0.0.1 login cat password from-netrc\n"}
# The URI that is given, the variables, and the files in the home folder. The variable names A unless a row sets it.
SETTINGS = {
    "nothing": (None, {}, {}),
    "a URI beside the variable": ("http://{b}", TOKEN, {}),
    "a password": (None, BASIC, {}),
    "a password and a token": (None, BASIC | TOKEN, {}),
    "a name alone and a token": (None, {"MLFLOW_TRACKING_USERNAME": "ann"} | TOKEN, {}),
    "a file": (None, {}, SAVED),
    "a file and a token": (None, TOKEN, SAVED),
    "a file and a password": (None, BASIC, SAVED),
    "a file and a name": (None, {"MLFLOW_TRACKING_USERNAME": "ann"}, SAVED),
    "netrc and a token": (None, TOKEN, NETRC),
    "a login in the URI": ("http://dan:from-uri@{b}/", BASIC, {}),
    "a login for the other server": ("http://{b}", {"MLFLOW_TRACKING_URI": "http://dan:from-uri@{a}"}, {}),
}


@pytest.mark.parametrize(("uri", "variables", "files"), SETTINGS.values(), ids=SETTINGS)
def test_the_client_and_a_push_reach_the_same_server_with_the_same_headers(uri, variables, files, monkeypatch):
    with Service() as a, Service() as b:
        hosts = {"a": f"127.0.0.1:{a.server_port}", "b": f"127.0.0.1:{b.server_port}"}
        for name, value in ({"MLFLOW_TRACKING_URI": a.url} | variables).items():
            monkeypatch.setenv(name, value.format(**hosts))
        monkeypatch.setattr("mlflow.tracking._tracking_service.utils._tracking_uri", None)
        for name, text in files.items():
            Path("home", name).write_text(text)
        uri = uri and uri.format(**hosts)
        client(uri).create_experiment("theirs")
        theirs = identities(a), identities(b)
        assert outcomes(trainer_sync.push(save("out", rows(3)), f"mlflow:{uri}" if uri else "mlflow")) == ["created"]
        assert (identities(a), identities(b)) == theirs
        trainer_sync.push(f"mlflow:{uri or a.url}", "parquet:backup", carry="none")
        assert (identities(a), identities(b)) == theirs


def test_both_go_through_the_proxy_of_the_environment(monkeypatch):
    with Service() as server, Service() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        client(server.url).create_experiment("theirs")
        theirs = identities(proxy)
        trainer_sync.push(save("out", rows(3)), f"mlflow:{server.url}")
        assert (identities(proxy), server.calls, len(proxy.runs)) == (theirs, [], 1)


PLUGIN = """
import os
import mlflow
from mlflow.tracking._tracking_service.utils import get_tracking_uri

def store(store_uri, **_):
    from mlflow.store.tracking.rest_store import RestStore
    from mlflow.utils.rest_utils import MlflowHostCreds
    return RestStore(lambda: MlflowHostCreds(os.environ["GATEWAY"], auth="signer"))

class Signer:
    def get_name(self):
        return "signer"
    def get_auth(self):
        def sign(request):
            request.headers["Authorization"] = "Signed " + get_tracking_uri()
            return request
        return sign

class Router:
    def in_context(self):
        return True
    def request_headers(self):
        return {"X-Route": mlflow.get_tracking_uri()}
"""
ENTRY_POINTS = """
[mlflow.tracking_store]
gate = gate:store
[mlflow.request_auth_provider]
gate = gate:Signer
[mlflow.request_header_provider]
gate = gate:Router
"""
SCRIPT = """
import os, sys, threading
import mlflow, trainer_sync

mlflow.set_tracking_uri("gate://script")
mlflow.MlflowClient().create_experiment("live")
seen, done = set(), threading.Event()

def look():
    while not done.wait(0.001):
        seen.add((mlflow.get_tracking_uri(), os.environ["MLFLOW_TRACKING_URI"]))

threading.Thread(target=look, daemon=True).start()
assert trainer_sync.push("runs", ["mlflow:gate://one", "mlflow:gate://two"], carry="none").ok
assert trainer_sync.push("mlflow:gate://one", "mlflow:gate://three", carry="none").ok
done.set()
mlflow.MlflowClient().create_experiment("later")
assert seen == {("gate://script", "gate://script")}, seen
"""


class Gateway(Service):
    """One address for several servers, as SageMaker has."""

    def __init__(self):
        super().__init__()
        self.stores = {}

    def serve(self, endpoint, body, headers):
        if headers["Authorization"] != f"Signed {headers['X-Route']}":
            self.refuse(403, "PERMISSION_DENIED", "The signature is for another server")
        self.experiments, self.runs = self.stores.setdefault(headers["X-Route"], ({}, {}))
        return super().serve(endpoint, body, headers)


def test_plugins_see_the_server_of_each_request_and_the_script_keeps_its_own():
    Path("plugin/gate-1.dist-info").mkdir(parents=True)
    Path("plugin/gate-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: gate\nVersion: 1\n")
    Path("plugin/gate-1.dist-info/entry_points.txt").write_text(ENTRY_POINTS)
    Path("plugin/gate.py").write_text(PLUGIN)
    for seed in range(3):
        save(f"runs/{seed}", rows(600, seed=seed), max_steps=600)
    with Gateway() as gateway:
        path = os.pathsep.join(filter(None, ["plugin", os.environ.get("PYTHONPATH")]))
        env = os.environ | {"GATEWAY": gateway.url, "PYTHONPATH": path}
        subprocess.run([sys.executable, "-c", SCRIPT], env=env, check=True)
    held = {uri: (sorted(experiments), len(runs)) for uri, (experiments, runs) in gateway.stores.items()}
    copies = {f"gate://{name}": (["Default"], 3) for name in ("one", "two", "three")}
    assert held == copies | {"gate://script": (["later", "live"], 0)}


def files_below(folder):
    return {
        file.relative_to(folder).as_posix(): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()
    }


def with_python(python, uri, code):
    start = f"import mlflow; mlflow.set_tracking_uri({uri!r}); client = mlflow.MlflowClient()\n"
    subprocess.run([python, "-c", start + code], check=True)


def assert_files_go_both_ways(uri, location=None, python=sys.executable):
    """The client of `python` writes the original, and reads the copy."""
    old, new = f"old-{os.urandom(4).hex()}", f"new-{os.urandom(4).hex()}"
    files = FILES | {"packed.txt.gz": gzip.compress(b"abc" * 100)}
    for name, content in files.items():
        Path("files", name).parent.mkdir(parents=True, exist_ok=True)
        Path("files", name).write_bytes(content)
    ids = [client(uri).create_experiment(name, location and f"{location}/{name}") for name in (old, new)]
    original = client(uri).create_run(ids[0]).info.run_id
    client(uri).log_metric(original, "loss", 1.0)
    client(uri).set_terminated(original)
    with_python(python, uri, f"client.log_artifacts({original!r}, 'files')")
    assert outcomes(trainer_sync.push(f"mlflow:{uri}", "parquet:between", from_project=old)) == ["created"]
    [copy] = trainer_sync.push("parquet:between", f"mlflow:{uri}", project=new).runs
    assert (copy.outcome, copy.error) == ("created", None)
    Path("read").mkdir()
    with_python(python, uri, f"client.download_artifacts({copy.run_id!r}, '', 'read')")
    assert {name: data for name, data in files_below("read").items() if not name.startswith("trainer-sync")} == files
    assert trainer_sync.verify("parquet:between", f"mlflow:{uri}", project=new).ok


@pytest.fixture(scope="module")
def artifact_server(tmp_path_factory):
    with servers.mlflow_server(tmp_path_factory.mktemp("files"), options=["--artifacts-only"]) as url:
        yield url


@contextmanager
def tracking_server(database, artifact_server):
    root = artifact_server.replace("http", "mlflow-artifacts")
    Path("tracking").mkdir()
    options = ["--default-artifact-root", f"{root}/", "--no-serve-artifacts"]
    with servers.mlflow_server("tracking", store=database, options=options) as url:
        yield url


def test_files_go_to_and_come_from_a_separate_artifact_server(artifact_server, database):
    with tracking_server(database, artifact_server) as url:
        assert_files_go_both_ways(url)


def test_a_database_may_have_its_files_on_a_server_that_takes_no_parts(artifact_server, database, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_PROXY_MULTIPART_UPLOAD", "true")
    monkeypatch.setenv("MLFLOW_MULTIPART_UPLOAD_MINIMUM_FILE_SIZE", "1000")
    assert_files_go_both_ways(database, f"{artifact_server}/api/2.0/mlflow-artifacts/artifacts")


def test_files_go_through_the_addresses_that_a_presigned_only_server_signs(database, monkeypatch, tmp_path):
    if subprocess.run([NEWEST, "-c", "import moto"], capture_output=True).returncode:
        pytest.skip("needs moto, of requirements/heavy.txt")
    with servers.s3_server(NEWEST) as s3:
        requests.put(f"{s3}/bucket", timeout=30).raise_for_status()
        login = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "MLFLOW_S3_ENDPOINT_URL": s3}
        for name, value in login.items():
            monkeypatch.setenv(name, value)
        options = ["--artifacts-only", "--artifacts-presigned-only", "--artifacts-destination", "s3://bucket"]
        with servers.mlflow_server(tmp_path, options=options, python=NEWEST) as url:
            for name in login:
                monkeypatch.delenv(name)
            with tracking_server(database, url) as tracking:
                assert_files_go_both_ways(tracking, python=NEWEST)


class Bucket(Service):
    def serve(self, endpoint, body, headers):
        return b"abc"


class Signing(Service):
    """An artifact server that sends every file to `bucket`."""

    def __init__(self, bucket):
        super().__init__()
        self.signed = {"url": f"{bucket}/key?signature=sesame", "headers": {"X-Signed": "yes"}}

    def serve(self, endpoint, body, headers):
        if endpoint.endswith("/server-info"):
            return {"artifacts_presigned_only": True}
        return self.signed | {"file_size": 3, "upload_id": "1", "credentials": [self.signed | {"part_number": 1}]}


def files_behind(server, timeout=None):
    remote = RemoteArtifacts("http://dan:from-uri@127.0.0.1:9", lambda: timeout)
    return remote.at(f"mlflow-artifacts://127.0.0.1:{server.server_port}/1/run")


def test_an_artifact_server_gets_only_the_login_of_the_variables_and_a_bucket_gets_none(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "token")
    with Bucket() as bucket, Signing(bucket.url) as server:
        files_behind(server).upload("a", files_behind(server).download("a", Path.cwd()))
        assert {headers["Authorization"] for headers in server.headers} == {"Bearer token"}
        Path("home/netrc").write_text("default login cat password from-netrc\n")
        files_behind(server).download("a", Path.cwd())
    assert [(headers["Authorization"], headers["X-Signed"]) for headers in bucket.headers] == [(None, "yes")] * 3


@pytest.fixture
def silent():
    """It takes connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(90)
        yield listener, f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_the_timeout_ends_the_wait_for_a_bucket_and_the_upload_is_withdrawn(silent):
    Path("file").write_text("abc")
    with Signing(silent[1]) as server, pytest.raises(TemporaryError) as failure:
        files_behind(server, timeout=2).upload("a", Path("file"))
    assert silent[1] in str(failure.value)
    assert "sesame" not in str(failure.value)
    assert "mpu/abort" in server.calls[-1]


def test_a_download_that_is_cut_short_fails():
    with Bucket() as bucket, Signing(bucket.url) as server:
        bucket.serve = lambda *_: b"ab"
        with pytest.raises(TemporaryError):
            files_behind(server).download("a", Path.cwd())


def test_the_timeout_ends_the_wait_for_a_listing_by_a_client_of_mlflow(monkeypatch):
    released = threading.Event()
    repository = "mlflow.store.artifact.local_artifact_repo.LocalArtifactRepository"
    monkeypatch.setattr(f"{repository}.list_artifacts", lambda *_: released.wait(90) and [])
    with pytest.raises(TemporaryError):
        RemoteArtifacts("mlruns", lambda: 0.3).at(Path.cwd().as_uri()).sizes()
    released.set()


def test_a_signal_ends_the_wait_for_a_bucket(silent):
    with Signing(silent[1]) as files, Service() as server:
        server.files = files.url.replace("http", "mlflow-artifacts")
        command = [*COMMAND, "push", str(save("out", rows(3))), "--to", f"mlflow:{server.url}", "--files"]
        with servers.running(command, lambda: True) as process, silent[0].accept()[0]:
            process.send_signal(signal.SIGINT)
            assert process.wait(60) in (130, -signal.SIGINT)


def test_a_failed_connection_names_the_setting_that_helps(monkeypatch):
    def error(uri, **variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            return trainer_sync.push(save("out", rows(3)), f"mlflow:{uri}").runs[0].error

    closed = f"http://127.0.0.1:{servers.free_port()}"
    with Service() as server:
        secure = server.url.replace("http", "https")
        assert "MLFLOW_TRACKING_URI" in error(closed, MLFLOW_TRACKING_URI=closed)
        assert "HTTP_PROXY" in error(server.url, http_proxy=closed, no_proxy="none", NO_PROXY="none")
        assert "http://" in error(secure)
        assert "MLFLOW_TRACKING_SERVER_CERT_PATH" in error(secure, MLFLOW_TRACKING_SERVER_CERT_PATH="absent.pem")
        assert "MLFLOW_WORKSPACE" in error(server.url, MLFLOW_WORKSPACE="team")
        assert server.runs == {}
    assert "sagemaker-mlflow" in error("arn:aws:sagemaker:nowhere:0:mlflow-tracking-server/none")


def test_a_server_with_workspaces_is_written_and_read_in_the_chosen_one(tmp_path, monkeypatch):
    (tmp_path / "server").mkdir()
    with servers.mlflow_server(tmp_path / "server", options=["--enable-workspaces"], python=NEWEST) as url:
        for seed, team in enumerate(["team-a", "team-b"]):
            requests.post(f"{url}/api/3.0/mlflow/workspaces", json={"name": team}, timeout=30).raise_for_status()
            monkeypatch.setenv("MLFLOW_WORKSPACE", team)
            [run] = trainer_sync.push(save(team, rows(3, seed=seed)), f"mlflow:{url}", project="sft", files=True).runs
            assert (run.error, run.url.rpartition("?")[2]) == (None, f"workspace={team}")
        check = f"assert len(client.list_artifacts({run.run_id!r})); assert len(mlflow.search_runs(None, "
        with_python(NEWEST, url, check + "experiment_names=['sft'], output_format='list')) == 1")
        assert [run.name for run in trainer_sync.push(f"mlflow:{url}", "parquet:backup").runs] == ["team-b"]
        [verdict] = trainer_sync.verify(f"mlflow:{url}", "parquet:backup", all=True).verdicts
        assert (verdict.everything, "workspaces" in verdict.missing, "team-b" in verdict.asked_for) == (
            False,
            True,
            True,
        )
        monkeypatch.setenv("MLFLOW_WORKSPACE", "absent")
        assert "MLFLOW_WORKSPACE" in trainer_sync.push("team-a", f"mlflow:{url}").runs[0].error


@pytest.fixture
def database(empty_database):
    return f"sqlite:///{Path(shutil.copyfile(empty_database, 'm.db')).absolute()}"


def test_a_database_is_read_one_workspace_at_a_time_and_the_verdict_says_so(live, monkeypatch):
    file = live("basic") / "mlflow.db"
    source = f"mlflow:sqlite:///{file}"
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team-a")
    unshared = [run.name for run in trainer_sync.push(source, "parquet:whole").runs]
    with closing(sqlite3.connect(file)) as connection, connection:
        connection.execute("INSERT INTO workspaces (name) VALUES ('team-a'), ('team-b')")
        connection.execute("INSERT INTO registered_models (name, workspace) VALUES ('theirs', 'team-b')")
    for seed, team in enumerate(["team-b", "team-a"]):
        monkeypatch.setenv("MLFLOW_WORKSPACE", team)
        trainer_sync.push(save(team, rows(3, seed=seed)), source, project="sft")
    report = trainer_sync.push(source, "parquet:backup")
    assert ([run.name for run in report.runs], "one_workspace" in kinds(report)) == (["team-a"], True)
    [verdict] = trainer_sync.verify(source, "parquet:backup", all=True).verdicts
    assert (verdict.everything, list(verdict.missing), "team-a" in verdict.asked_for) == (False, ["workspaces"], True)
    monkeypatch.delenv("MLFLOW_WORKSPACE")
    assert [run.name for run in trainer_sync.push(source, "parquet:default").runs] == unshared != []
    assert not trainer_sync.verify(source, "parquet:default", all=True).verdicts[0].everything
    monkeypatch.setenv("MLFLOW_WORKSPACE", "absent")
    with pytest.raises(UsageError, match="MLFLOW_WORKSPACE"):
        trainer_sync.push(source, "parquet:none")


@pytest.mark.parametrize("store", ["database", "mlflow_url"])
def test_the_experiment_id_chooses_where_runs_go_and_which_are_read(store, request, monkeypatch):
    uri, name = request.getfixturevalue(store), os.urandom(4).hex()
    to, id = f"mlflow:{uri}", client(uri).create_experiment(name)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", id)
    trainer_sync.push(save("by-id", rows(3)), to)
    trainer_sync.push(save("by-flag", rows(3, seed=1)), to, project=f"{name}-other")
    assert [run.info.run_name for run in client(uri).search_runs([id])] == ["by-id"]
    assert [run.name for run in trainer_sync.push(to, "parquet:backup").runs] == ["by-id"]
    assert "projects" in trainer_sync.verify(to, "parquet:backup", all=True).verdicts[0].missing
    assert [run.name for run in trainer_sync.push(to, "parquet:b", from_project=f"{name}-other").runs] == ["by-flag"]
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", f"{name}-other")
    assert "MLFLOW_EXPERIMENT_ID" in trainer_sync.push("by-id", to).runs[0].error
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "987654")
    assert "MLFLOW_EXPERIMENT_ID" in trainer_sync.push("by-id", to).runs[0].error


def test_the_experiment_id_applies_to_its_server_under_a_login_or_another_name(mlflow_url, monkeypatch):
    name = os.urandom(4).hex()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_url)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client(mlflow_url).create_experiment(name))
    to = mlflow_url.replace("127.0.0.1", "bob:pw@localhost")
    assert trainer_sync.push(save("out", rows(3)), f"mlflow:{to}").runs[0].project == name


def test_the_experiment_id_of_another_store_is_not_applied(database, monkeypatch):
    to, id = f"mlflow:{database}", client(database).create_experiment("unrelated")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///another.db")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", id)
    assert trainer_sync.push(save("out", rows(3)), to).runs[0].project == "Default"
    assert outcomes(trainer_sync.push(to, "parquet:backup")) == ["created"]


def test_the_introduction_has_the_server_account_workspace_and_project_at_no_request(monkeypatch):
    for name, value in (BASIC | {"MLFLOW_WORKSPACE": "team"}).items():
        monkeypatch.setenv(name, value)

    def introduction(server):
        exporter = MlflowExporter(server.url)
        list(exporter.find("sft"))
        server.calls.clear()
        said = exporter.introduction("sft")
        assert server.calls == []
        return set(said.replace(",", "").split())

    with WithWorkspaces() as server:
        assert {server.url, "ann", "team", "sft", "new"} <= introduction(server)
        server.experiments_create({"name": "sft"})
        assert "new" not in introduction(server)
