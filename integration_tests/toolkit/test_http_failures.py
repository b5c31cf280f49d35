"""A request that cannot be made names the setting that helps, and never a header's value."""

import json

import pytest

import trainer_sync
from integration_tests.wandb_servers import WithTls
from integration_tests.wandb_store import Refusal
from tests.support import rows, save

SECRET = "opensesame"


def error_of(to="wandb:p"):
    return trainer_sync.push(save("out", rows(3)), to).runs[0].error


@pytest.mark.parametrize("value", [f"{SECRET}\n", f"{SECRET}\r", f"{SECRET}\nmore", f"{SECRET}\u2026"])
@pytest.mark.parametrize("service", ["wandb", "mlflow"])
def test_a_bad_header_is_named_without_its_value(service, value, standin, monkeypatch):
    if service == "wandb":
        header, setting, text = "X-Gate", "WANDB_X_EXTRA_HTTP_HEADERS", json.dumps({"X-Gate": value})
    else:
        header, setting, text = "Authorization", "MLFLOW_TRACKING_TOKEN", value
        monkeypatch.setenv("MLFLOW_TRACKING_URI", standin.url)
    monkeypatch.setenv(setting, text)
    error = error_of(service)
    assert (header in error, setting in error, SECRET in error, standin.calls) == (True, True, False, [])


def test_a_header_that_the_server_quotes_is_masked(standin, monkeypatch):
    def refuse(*arguments, **options):
        raise Refusal(403, f"we do not know {SECRET} here")

    monkeypatch.setenv("WANDB_X_EXTRA_HTTP_HEADERS", json.dumps({"X-Gate": SECRET}))
    monkeypatch.setattr(standin, "graphql", refuse)
    assert "we do not know *** here" in error_of()


def test_a_missing_identity_token_names_its_variable(standin, monkeypatch):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("WANDB_IDENTITY_TOKEN_FILE", "missing.jwt")
    assert "WANDB_IDENTITY_TOKEN_FILE" in error_of()


def test_https_to_a_plain_port_names_the_address(standin, monkeypatch):
    monkeypatch.setenv("WANDB_BASE_URL", standin.url.replace("http:", "https:"))
    error = error_of()
    assert ("WANDB_BASE_URL" in error, "http://" in error, "SSL_CERT_FILE" in error) == (True, True, False)


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_missing_certificate_file_names_its_variable(variable, standin, tmp_path, monkeypatch):
    with WithTls(tmp_path / "authority.pem") as private:
        monkeypatch.setenv("WANDB_BASE_URL", private.url)
        monkeypatch.setenv(variable, "nope.pem")
        assert f"{variable} names nope.pem" in error_of()
