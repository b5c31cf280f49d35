"""A project's settings came with a clone, and do little until the user trusts them."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import trainer_sync
from tests.settings.test_settings import user_file, write
from tests.support import cli, outcomes, rows, save
from trainer_sync import UsageError
from trainer_sync.backends.wandb.login import Settings
from trainer_sync.contract import PermanentError
from trainer_sync.settings import complete

WAY_OUT = "trainer-sync trust trainer-sync.toml"
SERVER = "http://127.0.0.1:9"


@pytest.fixture(autouse=True)
def clone(isolated, monkeypatch):
    save("clone/out", rows(2))
    monkeypatch.chdir("clone")


def trust(*arguments):
    assert cli("trust", *arguments).returncode == 0


@pytest.mark.parametrize(
    "to",
    [
        *(f"mlflow:{SERVER}", "wandb", "mine", "trackio:project", "mlflow:postgresql://127.0.0.1:9/a"),
        *("tensorboard:../board", "parquet:~/archive", "parquet:link", "parquet:has_a_link", "mlflow:../a.db"),
        *("parquet:memory://a", "parquet:simplecache::memory://a", "mlflow:sqlite:///file:../a.db?uri=true"),
    ],
)
def test_an_untrusted_file_names_no_place_outside_its_project(to):
    write(user_file(), f'[destinations]\nmine = "mlflow:{SERVER}"\n')
    Path("link").symlink_to("..")
    Path("has_a_link").mkdir()
    Path("has_a_link/_files").symlink_to("../..")
    write("trainer-sync.toml", f'to = "{to}"\n')
    with pytest.raises(UsageError, match=WAY_OUT):
        trainer_sync.push("out")
    assert complete("push", ["out"], ["tensorboard"], {}).to == ["tensorboard"]


@pytest.mark.parametrize(("verb", "source", "to"), [("push", "out", ["team"]), ("read", "team", [])])
def test_its_names_are_refused_where_they_are_used(verb, source, to):
    write("trainer-sync.toml", f'[destinations]\nteam = "mlflow:{SERVER}"\n')
    with pytest.raises(UsageError, match=f"{SERVER}.*{WAY_OUT}"):
        complete(verb, [source], to, {})


@pytest.mark.parametrize("location", [f"{SERVER}/api/2.0/mlflow-artifacts/artifacts", "/elsewhere"])
def test_a_store_that_came_with_the_clone_cannot_send_files_elsewhere(location):
    write("trainer-sync.toml", 'to = "mlflow:mlflow.db"\n')
    assert outcomes(trainer_sync.push("out")) + outcomes(trainer_sync.push("out")) == ["created", "unchanged"]
    with closing(sqlite3.connect("mlflow.db", isolation_level=None)) as database:
        database.execute("UPDATE experiments SET artifact_location = ?", [location])
    with pytest.raises(UsageError, match=WAY_OUT):
        trainer_sync.push("out")


@pytest.mark.parametrize(
    "line",
    [
        *('scheduler = "tcp://127.0.0.1:9"', "files = true", "all = true", 'carry = ["console"]'),
        *('live = "complete"', 'project = "public"', "exclude = []", 'match = "*"'),
    ],
)
def test_it_sets_nothing_that_sends_more_or_elsewhere(line):
    write(user_file(), 'exclude = ["private/*"]\nmatch = "mine-*"\n')
    write("trainer-sync.toml", line)
    name = line.split()[0]
    with pytest.raises(UsageError, match=f"`{name}`.*{WAY_OUT}"):
        complete("push", ["out"], ["wandb"], {})
    if name != "project":
        write("trainer-sync.toml", f'[destinations.local]\nto = "parquet:archive"\n{line}')
        with pytest.raises(UsageError, match=f"`{name}`.*{WAY_OUT}"):
            complete("push", ["out"], ["local"], {})


def test_local_places_and_settings_that_send_less_need_no_trust(monkeypatch):
    write("trainer-sync.toml", 'to = "tensorboard:board"\nproject = "sft"\nexclude = "eval/*"\nfiles = false\n')
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert outcomes(trainer_sync.push("../out")) == ["created"]
    assert [run.project for run in trainer_sync.read("tensorboard:../board")] == ["sft"]


def test_it_does_not_redefine_a_name_of_the_users_own(caplog):
    write(user_file(), '[destinations]\nmine = "tensorboard:board"\n')
    write("trainer-sync.toml", '[destinations]\nmine = "parquet:published"\n')
    assert complete("push", ["out"], ["mine"], {}).to == ["tensorboard:board"]
    assert WAY_OUT in caplog.text


def test_trust_holds_for_that_content_in_that_place_until_it_is_revoked(monkeypatch):
    settings = f'[tool.trainer-sync]\nto = "mlflow:{SERVER}"\nfiles = true\n'
    write("pyproject.toml", settings)
    trust()
    write("pyproject.toml", f'[project]\nversion = "2"\n{settings}')
    assert complete("push", ["out"], [], {})[1:3] == ([f"mlflow:{SERVER}"], {"files": True})

    def is_refused():
        return "trainer-sync trust pyproject.toml" in cli("push", "out").stderr

    write("../other/pyproject.toml", settings)
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("../other")
        assert is_refused()
    write("pyproject.toml", settings.replace(":9", ":1"))
    assert is_refused()
    write("pyproject.toml", settings)
    trust("--revoke")
    assert is_refused()
    monkeypatch.setenv("TRAINER_SYNC_TRUST", "1")
    assert complete("push", ["out"], [], {}).to == [f"mlflow:{SERVER}"]


def test_a_server_that_a_folder_names_gets_only_its_own_key_until_the_folder_is_trusted(monkeypatch):
    monkeypatch.delenv("WANDB_BASE_URL")
    monkeypatch.setenv("WANDB_API_KEY", "v" * 40)
    monkeypatch.setenv("WANDB_X_EXTRA_HTTP_HEADERS", '{"Proxy-Login": "mine"}')
    write(f"{os.environ['WANDB_CONFIG_DIR']}/settings", "[default]\nbase_url = http://127.0.0.1:1\n")
    write("wandb/settings", f"[default]\nbase_url = {SERVER}\n")
    write(os.environ["NETRC"], "default login user password for-any-host\n")
    with pytest.raises(PermanentError, match="trainer-sync trust wandb/settings"):
        Settings().login()
    write(os.environ["NETRC"], f"machine 127.0.0.1:9 login user password {'h' * 40}\n")
    assert (Settings().login().server, Settings().login().key, Settings().login().headers) == (SERVER, "h" * 40, ())
    trust()
    assert (Settings().login().server, Settings().login().key) == (SERVER, "v" * 40)


def test_trusting_a_folders_settings_prints_no_headers_value():
    Path("wandb").mkdir()
    Path("wandb/settings").write_text('[default]\nx_extra_http_headers = {"Cookie": "a=s3cret", "X-Gate":"s3cret"}\n')
    printed = cli("trust").stdout
    assert ("s3cret" in printed, '"X-Gate":"***"' in printed) == (False, True)
