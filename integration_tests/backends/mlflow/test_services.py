"""Databricks, Azure ML, GitLab and lesser servers, as mocks. What they store is read from the mock itself."""

import math
import os
import socket
import tempfile
import time
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.mlflow_services import AzureML, Databricks, GitLab, Refusal, Service, behind_a_proxy
from integration_tests.servers import free_port
from tests.support import closing, curves_of, notes, outcomes, rows, save
from trainer_sync.backends.mlflow.server import readback
from trainer_sync.testing import ExporterConformance

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def no_saved_login(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("DATABRICKS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", str(tmp_path / "databrickscfg"))


@pytest.fixture
def databricks(monkeypatch):
    with Databricks() as service:
        monkeypatch.setenv("DATABRICKS_HOST", service.host)
        monkeypatch.setenv("DATABRICKS_TOKEN", service.token)
        yield service


@pytest.mark.heavy
class TestOnDatabricks(ExporterConformance):
    @pytest.fixture
    def destination(self, databricks):
        return "mlflow:databricks"


def once(service, endpoint, part, fault):
    """The first such request is applied, and then meets the fault."""

    def after(called, body):
        if called == endpoint and part in body:
            service.after = lambda *_: None
            fault()

    service.after = after


def raising(status, body=b""):
    def fault():
        raise Refusal(status, body)

    return fault


@pytest.mark.parametrize("hidden", [False, True], ids=["by its address", "behind a proxy"])
@pytest.mark.parametrize("kind", [AzureML, GitLab])
def test_a_run_is_made_extended_and_verified_and_is_then_unchanged(kind, hidden):
    log, seen = [*rows(1200), closing(1200)], []
    with (behind_a_proxy(kind) if hidden else kind)() as service:
        to = f"mlflow:{service.url}"
        for length in (400, 401, len(log), len(log)):
            seen += outcomes(trainer_sync.push(save("out", log[:length], max_steps=1200), to))
        assert seen == ["created", "extended", "extended", "unchanged"]
        assert outcomes(trainer_sync.verify("out", to)) == ["identical"]
        [stored], [run] = service.curves(), trainer_sync.read(to)
    assert stored["train/loss"] == curves_of(log)["train/loss"]
    assert (run.status, run.tags["trainer-sync.status"]) == ("finished", "finished")
    assert [key for key in run.tags if "manifest" in key] == []


def test_a_databricks_experiment_without_a_path_goes_to_the_users_folder(databricks):
    report = trainer_sync.push(save("out", rows(3)), "mlflow:databricks")
    assert "is in /Users/me@example.org" in notes(report)
    assert report.runs[0].url == f"{databricks.host}/ml/experiments/1/runs/{report.runs[0].run_id}"
    for project in ("sweep", "/Shared/team"):
        assert outcomes(trainer_sync.push("out", "mlflow:databricks", project=project)) == ["created"]
    home = "/Users/me@example.org"
    assert list(databricks.experiments) == [f"{home}/trainer-sync", f"{home}/sweep", "/Shared/team"]
    lost = trainer_sync.push("out", "mlflow:databricks", project="/Shared/no/such")
    assert "Parent directory /Shared/no does not exist" in lost.runs[0].error
    databricks.lacks.add("preview/scim/v2/Me")
    assert "--project /Users/YOU/NAME" in trainer_sync.push("out", "mlflow:databricks").runs[0].error


def test_a_databricks_profile_also_gets_the_files_and_nothing_is_left_behind(databricks, monkeypatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    folder = save("out", [{"step": 1, "loss": 1.0, "sample": "a reply"}], side={"config.json": {"a": 1}})
    with Databricks(token="dapi-prod") as named:
        Path("databrickscfg").write_text(f"[prod]\nhost = {named.host}\ntoken = dapi-prod\n")
        options = {"project": "/Shared/x", "files": True}
        assert outcomes(trainer_sync.push(folder, "mlflow:databricks://prod", **options)) == ["created"]
        assert outcomes(trainer_sync.verify(folder, "mlflow:databricks://prod", **options)) == ["identical"]
    assert (folder / "config.json").read_bytes() in named.stored.values()
    assert databricks.calls == []
    assert sorted(path.name for path in Path().iterdir()) == ["databrickscfg", "out", "scratch"]
    assert [path for path in scratch.iterdir() if not path.name.startswith("trainer-sync-")] == []


def test_a_databricks_login_by_oauth_is_used_without_the_sdks_retries(monkeypatch):
    class WithOAuth(Databricks):
        def serve(self, endpoint, body, headers):
            if endpoint.endswith("oauth-authorization-server"):
                return dict.fromkeys(("authorization_endpoint", "token_endpoint"), f"{self.host}/oidc/v1/token")
            if endpoint == "/oidc/v1/token":
                return {"access_token": self.token, "token_type": "Bearer", "expires_in": 3600}
            return super().serve(endpoint, body, headers)

    with WithOAuth() as service:
        login = {"HOST": service.host, "CLIENT_ID": "id", "CLIENT_SECRET": "secret", "AUTH_TYPE": "oauth-m2m"}
        for name, value in login.items():
            monkeypatch.setenv(f"DATABRICKS_{name}", value)
        once(service, "runs/create", "run_name", raising(None))
        assert trainer_sync.push(save("out", rows(3)), "mlflow:databricks").runs[0].error is None
    assert service.curves() == [curves_of(rows(3))]


@pytest.mark.parametrize("status", [None, 503, 504])
@pytest.mark.parametrize(("endpoint", "part"), [("runs/create", "run_name"), ("runs/log-batch", "metrics")])
def test_databricks_gets_no_request_twice_whose_reply_is_lost(databricks, endpoint, part, status):
    once(databricks, endpoint, part, raising(status))
    assert outcomes(trainer_sync.push(save("out", rows(3)), "mlflow:databricks")) == ["created"]
    assert databricks.curves() == [curves_of(rows(3))]


def test_databricks_is_quoted_when_it_refuses_and_named_when_it_is_gone(databricks, monkeypatch):
    monkeypatch.setenv("DATABRICKS_TOKEN", "dapi-other")
    error = trainer_sync.push(save("out", rows(3)), "mlflow:databricks").runs[0].error
    assert ("Invalid access token" in error, "DATABRICKS_TOKEN" in error, len(databricks.calls)) == (True, True, 1)
    monkeypatch.setenv("DATABRICKS_HOST", f"http://127.0.0.1:{free_port()}")
    assert "Connection refused" in trainer_sync.push("out", "mlflow:databricks").runs[0].error


@pytest.mark.parametrize("hidden", [False, True], ids=["by its address", "behind a proxy"])
def test_azure_keeps_the_training_arguments_of_a_run_with_too_much(hidden, live):
    folder = live("basic") / "output"
    (folder / "config.json").write_text(str({f"a{at}": "x" * 600 for at in range(210)}).replace("'", '"'))
    tags = {f"tag{at}": "y" * 2000 for at in range(60)}
    with (behind_a_proxy(AzureML) if hidden else AzureML)() as service:
        to = f"mlflow:{service.url}"
        report = trainer_sync.push(folder, to, tags=tags)
        assert outcomes(report) == ["created"]
        assert ("200" in notes(report), "keeps 50 tags a run" in notes(report)) == (True, True)
        assert outcomes(trainer_sync.verify(folder, to)) == ["identical"]
        assert outcomes(trainer_sync.push(folder, to, tags=tags)) == ["unchanged"]
    [run] = service.runs.values()
    assert (len(run["params"]), run["info"]["status"]) == (200, "FINISHED")
    assert {"learning_rate", "seed", "weight_decay"} <= run["params"].keys()


def test_azure_is_waited_for_and_is_never_sent_a_point_again(monkeypatch):
    log = [{"step": step, "loss": 1 / step} for step in range(1, 601)]
    with AzureML() as service:
        service.lag, to = 0.3, f"mlflow:{service.url}"
        once(service, "runs/log-batch", "metrics", lambda: once(service, "runs/log-batch", "metrics", raising(504)))
        assert outcomes(trainer_sync.push(save("out", log), to)) == ["created"]
        service.lag = math.inf
        monkeypatch.setattr(readback, "LAG_SECONDS", 0.1)
        assert "accepted train/loss, but after" in trainer_sync.push(save("other", log[5:]), to).runs[0].error
    assert service.curves() == [curves_of(log), curves_of(log[5:])]


def test_azure_gets_no_experiment_that_it_would_not_find_again():
    trainer_sync.push(save("out", rows(2)), "parquet:archive", project="team/sweep")
    with AzureML() as service:
        to = f"mlflow:{service.url}"
        assert "without a slash" in trainer_sync.push("out", to, project="team/sweep").runs[0].error
        assert [outcomes(trainer_sync.push("parquet:archive", to)) for _ in range(2)] == [["created"], ["unchanged"]]
    assert list(service.experiments) == ["team_sweep"]


def test_gitlab_says_what_it_cannot_do():
    folder = save("out", [{"step": 1, "loss": math.inf, "kl": math.nan}], side={"config.json": {"long": "x" * 300}})
    with GitLab() as service:
        to = f"mlflow:{service.url}"
        error = trainer_sync.push(folder, to).runs[0].error
        assert "[value] is invalid" in error
        assert "GitLab cannot store NaN, so --exclude train/kl" in error
        said = notes(trainer_sync.push(folder, to, exclude=["train/kl"], files=True, new=True))
    for words in ("never overwrites a tag", "grants no lease", "holds no files", "cut to 250 characters"):
        assert words in said
    assert service.curves()[-1] == {"train/loss": [(1, "inf")]}


@pytest.mark.parametrize("lists_every_point", [False, True])
def test_a_server_without_histories_takes_runs_and_is_never_read_in_part(lists_every_point):
    with GitLab(lacks={"metrics/get-history"}) as service:
        service.lists_every_point, to = lists_every_point, f"mlflow:{service.url}"
        assert "only its last point was confirmed" in notes(trainer_sync.push(save("out", rows(4)), to))
        assert outcomes(trainer_sync.push(save("out", rows(9)), to)) == ["extended"]
        [checked] = trainer_sync.verify("out", to).runs
    assert service.curves() == [curves_of(rows(9))]
    assert checked.outcome == "identical" if lists_every_point else "only the latest point" in checked.error


def test_each_missing_endpoint_costs_only_what_it_is_for():
    with Service(lacks={"runs/update", "experiments/search", "experiments/set-experiment-tag"}) as service:
        to = f"mlflow:{service.url}"
        said = notes(trainer_sync.push(save("out", rows(4)), to))
        assert ("cannot set a run's status" in said, "grants no lease" in said) == (True, True)
        assert [run.name for run in trainer_sync.read(to, from_project="Default")] == ["out"]
        with pytest.raises(trainer_sync.UsageError, match="--from-project"):
            list(trainer_sync.read(to))
        service.lacks.add("runs/search")  # without a listing, a push could only make twins
        assert "No API found for runs/search" in trainer_sync.push(save("out", rows(5)), to).runs[0].error
    assert service.curves() == [curves_of(rows(4))]


def test_one_more_row_is_confirmed_without_the_history_where_there_are_no_ranges(databricks):
    trainer_sync.push(save("out", rows(50)), "mlflow:databricks")
    del databricks.calls[:]
    assert outcomes(trainer_sync.push(save("out", rows(51)), "mlflow:databricks")) == ["extended"]
    assert "metrics/get-history" not in databricks.calls


def test_the_limits_of_an_early_mlflow_server_are_learnt_from_its_refusal():
    class Early(Service):
        def runs_log_batch(self, body):
            for value in (param["value"] for param in body.get("params", ()) if len(param["value"]) > 500):
                said = f"Param value '{value[:250]}' had length {len(value)}, which exceeded length limit of 500"
                self.refuse(400, "INVALID_PARAMETER_VALUE", said)
            super().runs_log_batch(body)

    folder = save("out", rows(2), side={"config.json": {"long": "x" * 900}})
    with Early() as service:
        assert "keeps 500 characters of a param" in notes(trainer_sync.push(folder, f"mlflow:{service.url}"))
        assert outcomes(trainer_sync.verify(folder, f"mlflow:{service.url}")) == ["identical"]
    assert [run["params"]["long"] for run in service.runs.values()] == ["x" * 500]


@pytest.mark.parametrize(
    ("status", "body", "shown"),
    [
        (
            403,
            b"Invalid Host header - possible DNS rebinding attack detected",
            "attack detected). Use a name",
        ),
        (403, b"<html><head><title>x</title></head><body><h1>Ask IT</h1>\nfor a badge</body>", "(Ask IT for a badge)"),
        (401, {"message": "The token has expired"}, "(The token has expired)"),
        (400, {"detail": "no such tenant, password=sesame here"}, "(no such tenant, password=*** here)"),
        (413, b"", "413 (Request Entity Too Large)"),
    ],
)
def test_a_refusal_shows_the_servers_own_words(status, body, shown):
    with Service() as service:
        service.serve = lambda *_: raising(status, body)()
        assert shown in trainer_sync.push(save("out", rows(2)), f"mlflow:{service.url}").runs[0].error


def test_a_request_that_is_never_answered_is_tried_again():
    with Service() as service:
        once(service, "runs/log-batch", "metrics", lambda: time.sleep(2))
        assert outcomes(trainer_sync.push(save("out", rows(3)), f"mlflow:{service.url}", timeout=1.5)) == ["created"]
    assert service.curves() == [curves_of(rows(3))]


def test_a_silent_server_is_called_silent_after_several_tries():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        to = f"mlflow:http://127.0.0.1:{silent.getsockname()[1]}"
        error = trainer_sync.push(save("out", rows(2)), to, timeout=1).runs[0].error
        silent.setblocking(False)
        for _ in range(2):
            silent.accept()[0].close()
    assert ("it is silent" in error, "--timeout" in error) == (True, True)
