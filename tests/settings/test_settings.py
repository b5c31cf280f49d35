"""Defaults and named destinations."""

import os
from pathlib import Path

import pytest

import trainer_sync
from tests.cli.test_cli import imported
from tests.support import cli, outcomes, rows, save
from trainer_sync import UsageError
from trainer_sync.options import Options
from trainer_sync.settings import complete
from trainer_sync.settings.schema import ONE_OFF, keys


@pytest.fixture(autouse=True)
def trusted(monkeypatch):
    """test_trust.py has what holds until then."""
    monkeypatch.setenv("TRAINER_SYNC_TRUST", "1")


def write(path, text, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode(encoding))


def user_file():
    return Path(os.environ["XDG_CONFIG_HOME"], "trainer-sync/config.toml")


def test_a_file_makes_a_bare_push_enough_and_the_report_says_where_the_runs_went():
    write("trainer-sync.toml", 'to = "team"\nkeys = "trainer"\n[destinations]\nteam = "tensorboard:board"\n')
    out = cli("push", save("out", rows(2)), "--keys", "namespaced").stdout
    assert "In tensorboard:board\n" in out
    assert out.endswith("Settings from trainer-sync.toml\n")
    assert '"keys": "trainer"' not in Path("board/out/trainer-sync.json").read_text(), "a flag at its default wins"
    assert "Missing option '--to'" in cli("push", "out", "--no-settings").stderr


def test_flags_win_over_variables_and_those_over_a_destination_the_project_and_the_user(monkeypatch):
    names = ["project", "name", "scheduler", "match", "include"]

    def table(value, count):
        return "".join(f'{name} = "{value}"\n' for name in names[:count]) + f'tags = {{who = "{value}", {value} = 1}}\n'

    write(user_file(), table("user", 5) + '[destinations.team]\nto = "wandb"\n' + table("team", 3))
    write("pyproject.toml", "[tool.trainer-sync]\n" + table("repo", 4))
    monkeypatch.setenv("TRAINER_SYNC_TO", "team")
    monkeypatch.setenv("TRAINER_SYNC_PROJECT", "variable")
    monkeypatch.setenv("TRAINER_SYNC_NAME", "variable")
    request = complete("push", ["out"], [], {"project": "flag", "tags": {"flag": "1"}})
    assert [request.options[name] for name in names] == ["flag", "variable", "team", "repo", "user"]
    assert request.options["tags"] == {"who": "team", "user": "1", "repo": "1", "team": "1", "flag": "1"}
    assert request.to == ["wandb"]
    assert complete("verify", ["out"], ["mlflow"], {}).options.keys() == set(names)


@pytest.mark.parametrize("source", [".", "..", "trainer:.", "trainer_state.json", "checkpoint-5", "../link"])
def test_a_file_inside_a_source_is_never_read(source, monkeypatch, caplog):
    save("home/run/checkpoint-5", rows(5))
    write(save("home/run", rows(5)) / "trainer-sync.toml", 'to = "tensorboard:theirs"\nproject = "theirs"\n')
    write("trainer-sync.toml", 'to = "wandb"\n')
    Path("home/link").symlink_to("run")
    monkeypatch.chdir("home/run")
    assert complete("push", [source], [], {})[1:] == (["wandb"], {}, ["../../trainer-sync.toml"])
    assert "trainer-sync.toml lies inside a source" in caplog.text


def test_a_file_in_a_folder_that_anyone_may_write_to_is_not_read_from_below(monkeypatch):
    write("scratch/trainer-sync.toml", 'project = "theirs"\n')
    Path("scratch/me").mkdir()
    Path("scratch").chmod(0o1777)
    monkeypatch.chdir("scratch/me")
    assert complete("push", ["out"], ["wandb"], {}).options == {}


def test_a_projects_relative_path_is_the_same_place_from_a_sub_folder(monkeypatch, tmp_path):
    write("trainer-sync.toml", 'to = "tensorboard:board"\r\n', "utf-8-sig")
    assert outcomes(trainer_sync.push(save("outputs/a", rows(2)))) == ["created"]
    monkeypatch.chdir("outputs")
    assert outcomes(trainer_sync.push("a")) == ["unchanged"]
    assert Path.cwd() == tmp_path / "outputs"


def test_python_reads_settings_only_for_a_destination_that_it_does_not_spell_out():
    write("trainer-sync.toml", 'name = "set"\njobs = 4\n[destinations]\nteam = "tensorboard:team"\n')
    save("out", rows(2))
    assert [trainer_sync.push("out", to).runs[0].name for to in ("tensorboard", "team")] == ["out", "set"]
    trainer_sync.SyncCallback(to="team")


def test_a_name_is_a_source_too_with_its_project():
    write("trainer-sync.toml", '[destinations.team]\nto = "parquet:archive"\nproject = "sft"\n')
    assert complete("read", ["team"], [], {})[:3] == (["parquet:archive"], [], {"from_project": ["sft"]})
    Path("team").mkdir()
    assert complete("read", ["team"], [], {})[:3] == (["team"], [], {})


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('projet = "a"', "trainer-sync.toml: there is no setting 'projet'. Did you mean project"),
        ("to = mlflow", r"trainer-sync.toml: Invalid value \(at line 1"),
        ('jobs = "many"', "trainer-sync.toml: jobs: Input should be a valid integer"),
        ("jobs = 0", "trainer-sync.toml: --jobs must be 1 or more"),
        ("dry-run = true", "dry-run can be given only as a flag"),
        ("destinations = 1", "destinations is a table"),
        ('[destinations.a]\nproject = "b"', "destination a: it needs `to`"),
        ('[destinations]\nmlflow = "wandb"', "that name is a tracker's"),
        ('to = "taem"\n[destinations]\nteam = "wandb"', "Unknown destination 'taem'.* Did you mean team"),
        ('to = ["a", "wandb"]\n[destinations.a]\nto = "mlflow"\nproject = "b"', "different values of project"),
    ],
)
def test_a_mistake_names_its_file_and_cause(text, said):
    write("trainer-sync.toml", text)
    with pytest.raises(UsageError, match=said):
        complete("push", ["out"], [], {})


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("TRAINER_SYNC_TIMEOUT", "soon")
    with pytest.raises(UsageError, match="variable: timeout: Input should be a valid number"):
        complete("push", ["out"], ["wandb"], {})


def test_every_flag_is_a_key_unless_it_is_for_one_command_only():
    flags = {name for name, declared in Options.of("push").items() if declared.spelling}
    assert set(keys().values()) == flags - ONE_OFF | {"to"}
    assert (keys()["from-project"], keys()["experiment"]) == ("from_project", "project")


def test_without_settings_their_library_is_not_imported(monkeypatch):
    monkeypatch.delenv("TRAINER_SYNC_TRUST")
    write("pyproject.toml", '[project]\ndependencies = ["trainer-sync"]\n')
    assert not imported("push", save("out", rows(1)), "--to", "tensorboard") & {"pydantic_settings", "tomllib"}
