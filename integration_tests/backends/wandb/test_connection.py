"""Modes, trust, outages, and who gets a credential. The SDK's resolver is the real one."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.wandb_servers import WithStore, WithTls, write_settings
from integration_tests.wandb_standin import StandIn
from integration_tests.wandb_store import Refusal
from tests.support import cli, outcomes, rows, save, snapshot
from trainer_sync.backends.wandb.login import Settings
from trainer_sync.backends.wandb.service import connection
from trainer_sync.backends.wandb.service.client import Service
from trainer_sync.backends.wandb.service.exporter import WandbExporter
from trainer_sync.errors import PermanentError, TemporaryError
from trainer_sync.toolkit.waiting import stopping_on

KEY = "0" * 40


@pytest.fixture(autouse=True)
def as_in_a_new_process(monkeypatch):
    monkeypatch.setattr(connection, "_accounts", {})
    monkeypatch.setattr(connection, "_given_up", {})
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    Path(".user").mkdir()


@pytest.fixture
def server(monkeypatch):
    with StandIn() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        yield server


def push(to="wandb:p", **options):
    return trainer_sync.push(save("out", rows(3)), to, **options)


def user_settings(**settings):
    write_settings(Path(os.environ["WANDB_CONFIG_DIR"], "settings"), **settings)


def test_disabled_writes_nothing_reads_nothing_and_keeps_no_other_destination_back(server):
    write_settings("wandb/settings", mode="disabled")
    before = snapshot("wandb")
    refused, other = push(["wandb:p", "tensorboard:board"]).runs
    assert (refused.outcome, other.outcome) == ("failed", "created")
    assert f"mode = disabled in {Path('wandb/settings')}" in refused.error
    with pytest.raises(PermanentError, match="WANDB_MODE=online"):
        trainer_sync.read("wandb:p")
    assert (server.calls, snapshot("wandb")) == ([], before)


def test_offline_writes_a_folder_that_the_report_names_and_that_can_be_uploaded(server, monkeypatch):
    write_settings("wandb/settings", mode="offline", entity="team", project="saved")
    [pushed] = push("wandb").runs
    [verified] = trainer_sync.verify("out", "wandb").runs
    assert (pushed.destination, verified.destination) == ("wandb-offline:.", "wandb-offline:.")
    assert any("WANDB_MODE=online" in note for note in pushed.notes)
    assert (len(list(Path("wandb").glob("offline-run-*"))), server.calls) == (1, [])
    monkeypatch.setenv("WANDB_MODE", "online")
    assert outcomes(trainer_sync.push("wandb-offline:.", "wandb")) == ["created"]
    assert [(run.entity, run.project) for run in server.runs.values()] == [("team", "saved")]


def test_a_mode_that_the_sdks_command_has_saved_in_wandb_dir_counts(server, monkeypatch):
    monkeypatch.setenv("WANDB_DIR", "scratch")
    write_settings("scratch/wandb/settings", mode="offline")
    assert push().ok
    assert (len(list(Path("scratch/wandb").glob("offline-run-*"))), server.calls) == (1, [])


def test_a_folders_team_and_project_apply_to_a_destination_and_a_source(server):
    server.lag["listing"] = 0
    assert push("wandb:team/other").ok
    write_settings("wandb/settings", entity="team", project="saved")
    assert push("wandb").ok
    assert [(run.entity, run.project) for run in server.runs.values()] == [("team", "other"), ("team", "saved")]
    assert [run.project for run in trainer_sync.read("wandb")] == ["saved"]


@pytest.mark.parametrize(
    "setting",
    [
        {"http_proxy": "http://127.0.0.1:9"},
        {"insecure_disable_ssl": "true"},
        {"identity_token_file": "notes.txt"},
        {"username": "somebody"},
        {"x_extra_http_headers": '{"X-Gate": "open"}'},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_folder_that_changes_the_way_or_the_identity_needs_trust(server, setting):
    write_settings("wandb/settings", **setting)
    assert "trainer-sync trust" in push().runs[0].error
    assert server.calls == []


def test_a_folder_needs_trust_for_its_own_key_and_to_switch_the_service_on(server, monkeypatch):
    user_settings(mode="offline")
    write_settings("wandb/settings", mode="online")
    assert "trainer-sync trust" in push().runs[0].error
    user_settings()
    monkeypatch.delenv("WANDB_API_KEY")
    write_settings("wandb/settings", api_key=KEY)
    assert "trainer-sync trust" in push().runs[0].error
    assert server.calls == []


@pytest.mark.parametrize("text", ["mode = offline\n", "[default]\nmode = ofline\n", f"[default]\nkey = {KEY}\n"])
def test_settings_that_the_sdk_cannot_use_stop_the_push_and_are_not_quoted(server, text):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text(text)
    error = push().runs[0].error
    assert ("settings" in error, KEY in error, server.calls) == (True, False, [])


def test_netrcs_default_is_not_sent_even_if_it_looks_like_a_key(server, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    Path(os.environ["NETRC"]).write_text(f"default login me password {KEY}\n")
    assert "wandb login" in push().runs[0].error
    assert server.calls == []


def test_an_object_store_gets_the_extra_headers_and_no_login(monkeypatch):
    Path(os.environ["NETRC"]).write_text("default login me password for-any-host\n")
    monkeypatch.setenv("WANDB_USERNAME", "ada")
    monkeypatch.setenv("WANDB_X_EXTRA_HTTP_HEADERS", json.dumps({"X-Gate": "open", "Cookie": "session"}))
    with StandIn() as store, WithStore(store) as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        assert push(files=True).ok
        assert trainer_sync.verify("out", "wandb:p", files=True).ok
    assert {call["op"] for call in store.calls} == {"upload", "download"}
    for call in store.calls:
        assert {"X-Gate", "Authorization", "Cookie", "X-WANDB-USERNAME"} & {*call["headers"]} == {"X-Gate"}


def test_a_redirect_to_another_server_gets_no_login_and_no_data(server, monkeypatch):
    Path(os.environ["NETRC"]).write_text("default login me password for-any-host\n")

    def redirect(method, path, raw, call):
        raise Refusal(307, "moved", {"Location": other.url + path})

    monkeypatch.setattr(server, "route", redirect)
    with StandIn() as other:
        assert "WANDB_BASE_URL" in push().runs[0].error
        assert other.calls == []
        Service(None, Settings().login()).send("GET", "/file")
    assert ["Authorization" in call["headers"] for call in (server.calls[-1], *other.calls)] == [True, False]


def test_a_private_certificate_fails_at_once_until_the_variable_that_is_named_is_set(monkeypatch, tmp_path):
    with WithTls(tmp_path / "certificate.pem") as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        assert "SSL_CERT_FILE" in push().runs[0].error
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
        assert push().ok


@pytest.mark.parametrize("operation", ["GetDefaultEntity", "UpsertBucket", "file_stream"])
def test_an_outage_is_waited_out_and_announced(server, operation, monkeypatch, caplog):
    for name in ("FIRST_SECONDS", "AGAIN_SECONDS"):
        monkeypatch.setattr(sys.modules["trainer_sync.toolkit.waiting"], name, 0.02)
    server.faults[operation] = {"status": 503, "times": 25}
    assert outcomes(push()) == ["created"]
    assert [(run["state"], len(run["history"])) for run in server.dump().values()] == [("finished", 3)]
    assert any("outage" in message and "503" in message for message in caplog.messages)


def test_dropped_connections_are_waited_out(server, monkeypatch):
    service = Service(None, Settings().login())
    service.account()
    service.close()
    drops = iter(range(20))
    monkeypatch.setattr(server.http, "verify_request", lambda *_: next(drops, None) is None)
    assert service.projects("me") == []
    assert next(drops, None) is None


def test_an_outage_that_outlasts_the_wait_is_not_waited_for_again_by_each_request(server):
    server.faults["GetDefaultEntity"] = {"status": 502}
    service = Service(0.3, Settings().login())
    with pytest.raises(TemporaryError, match="--timeout"):
        service.account()
    tries = len(server.calls)
    with pytest.raises(TemporaryError):
        Service(None, service.login).account()
    assert (tries > 1, len(server.calls)) == (True, tries + 1)


def test_an_interruption_ends_the_wait_for_an_outage(server, monkeypatch):
    stop = threading.Event()

    def fail(*_):
        stop.set()
        raise Refusal(502, "down")

    monkeypatch.setattr(server, "route", fail)
    with stopping_on(stop), pytest.raises(KeyboardInterrupt):
        Service(None, Settings().login()).account()
    assert len(server.calls) == 1


def test_a_server_that_was_never_reached_is_not_waited_for(monkeypatch):
    pauses = []
    monkeypatch.setattr(connection, "sleep", pauses.append)
    assert "WANDB_BASE_URL" in push().runs[0].error
    assert pauses == []


def test_the_introduction_names_server_account_and_project_and_costs_no_query(server):
    server.lag["listing"] = 0
    assert push("wandb:team/old").ok
    exporter = WandbExporter("team/")
    for project in ("old", "fresh"):
        list(exporter.find(project))
    server.calls.clear()
    old, fresh = exporter.introduction("old"), exporter.introduction("fresh")
    assert all(part in old for part in (server.url, "team/old", " me"))
    assert ("new" in old, "new" in fresh, server.calls) == (False, True, [])


WATCHED = """
import os, sys, requests  # on import, urllib3 binds a socket to look for IPv6
from trainer_sync.backends.wandb.login import Settings

def watch(event, arguments):
    if event == "subprocess.Popen" and arguments[1] == ["git", "version"]:  # older SDKs import GitPython
        return
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR) and arguments[0] != os.devnull
    # The SDK's import makes two empty temporary folders, and removes them at exit.
    writes = (writes or event == "os.mkdir") and not str(arguments[0]).startswith(os.environ["TMPDIR"])
    if writes or event in ("socket.connect", "socket.getaddrinfo", "subprocess.Popen", "builtins.input"):
        print(event, arguments[:2])

sys.addaudithook(watch)
before = dict(os.environ)
Settings().login()
assert dict(os.environ) == before
assert sys.modules["wandb.sdk.wandb_setup"]._singleton is None
"""


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE", "NO_VARIABLE"])
def test_the_resolver_only_reads_and_leaves_a_training_scripts_sdk_alone(variable, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.delenv("WANDB_ERROR_REPORTING")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv(variable, KEY)
    Path("tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(Path("tmp").absolute()))
    Path(os.environ["NETRC"]).write_text("".join(f"machine 127.0.0.1{at} password {KEY}\n" for at in ("", ":9")))
    write_settings("wandb/settings", entity="team")
    result = subprocess.run([sys.executable, "-B", "-c", WATCHED], capture_output=True, text=True)
    assert (result.stdout, result.stderr, result.returncode) == ("", "", 0)
    assert list(Path("tmp").iterdir()) == []


@pytest.mark.parametrize("arguments", [["--help"], ["push", "--help"], ["push", "out", "--to", "tensorboard:board"]])
def test_only_a_command_for_wandb_imports_its_sdk(arguments):
    save("out", rows(1))
    result = cli(*arguments, env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert (result.returncode, "trainer_sync" in imported, "wandb" in imported) == (0, True, False)


@pytest.mark.slow
def test_a_scripts_own_login_outranks_the_variables(server):
    with StandIn() as other:
        program = "import sys, trainer_sync, wandb; wandb.login(key='b' * 40, host=sys.argv[1])\n"
        program += "print(flush=True); input(); assert trainer_sync.push(sys.argv[2], 'wandb:p').ok"
        command = [sys.executable, "-c", program, other.url, save("out", rows(3))]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as script:
            script.stdout.readline()
            server.calls.clear()  # the login of SDK 0.22 itself asks the server that the variable names
            script.communicate(b"\n")
        assert (script.returncode, len(other.runs), server.calls) == (0, 1, [])
