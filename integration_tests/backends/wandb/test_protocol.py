"""trainer-sync speaks to the W&B service itself. These hold its requests, and its login, against the SDK's."""

import base64
import json
import math
from pathlib import Path

import graphql
import pyarrow.parquet
import pytest

import trainer_sync
from integration_tests.trackers import Wandb
from integration_tests.wandb_store import HISTORY, Run
from tests.support import outcomes, rows, save
from trainer_sync.backends.wandb import sdk
from trainer_sync.backends.wandb.service import asset_queries, client, project
from trainer_sync.testing.assets import attach, every_kind

pytestmark = pytest.mark.slow

with_exports = pytest.mark.skipif(not sdk.reads_exports(), reason="this SDK knows no exported history")

EVERYTHING = """
import wandb
with wandb.init(project="p", id="a", notes="n", group="g", settings=wandb.Settings(console="off")) as run:
    run.define_metric("train/global_step")
    run.define_metric("*", step_metric="train/global_step", step_sync=True)
    run.log({"train/global_step": 1, "loss": 1})
    data = wandb.Artifact("data", "dataset")
    with data.new_file("a.txt") as file:
        file.write("a")
    run.use_artifact(run.log_artifact(data, aliases=["best"]).wait())
    derived = wandb.Artifact("derived", "dataset", description="d", metadata={"a": 1})
    run.log_artifact(derived).wait()
api = wandb.Api()
api.default_entity, list(api.projects("me"))
[run] = api.runs("me/p", lazy=False)
api.run("me/p/a"), list(run.scan_history()), run.history(pandas=False), list(run.files())
[each.manifest for each in run.logged_artifacts()], list(run.used_artifacts()), list(run.console_logs())
run.history(stream="system", pandas=False), list(api.reports("me/p"))
list(api.project("p", "me").sweeps()), list(api.project("p", "me").collections())
list(api.artifacts("dataset", "me/p/data"))
wandb.init(project="p", id="b", resume="allow").finish()
api.run("me/p/b").delete()
"""


def vocabulary(queries):
    """Each field with the field above it, each argument, and each key of a mutation's input."""
    words = set()

    def visit(node, above, fragments):
        for each in node.selection_set.selections if node.selection_set else ():
            if each.kind != "field":
                visit(fragments[each.name.value] if each.kind == "fragment_spread" else each, above, fragments)
                continue
            name = each.name.value
            words.add(f"{above}.{name}")
            for argument in each.arguments:
                words.add(f"{name}({argument.name.value})")
                words.update(f"{name}({key.name.value})" for key in getattr(argument.value, "fields", ()))
            visit(
                each,
                "run"
                if name == "bucket" or above == "runs/edges"
                else f"{above}/{name}"
                if name in ("edges", "node")
                else name,
                fragments,
            )

    for query in queries:
        definitions = graphql.parse(query).definitions
        fragments = {each.name.value: each for each in definitions if each.kind == "fragment_definition"}
        for operation in (each for each in definitions if each.kind == "operation_definition"):
            visit(operation, "", fragments)
    return words


def inputs(standin):
    """The keys of the inputs that are passed as one variable."""
    given = [(call["op"], call["vars"]["input"]) for call in standin.calls if "input" in call.get("vars", ())]
    return {(op, key) for op, input in given for part in (input, *input.get("artifactFiles", ())) for key in part}


def posts(standin):
    bodies = [call["body"] for call in standin.calls if call["op"] == "file_stream"]
    return {key for body in bodies for key in body} | {
        (name, *sorted(chunk)) for body in bodies for name, chunk in body.get("files", {}).items()
    }


@with_exports
def test_every_field_argument_and_post_of_ours_is_one_that_the_sdk_sends(standin):
    standin.lag = dict.fromkeys(standin.lag, 0)  # the SDK would not ask for a history that still seems empty
    Wandb(standin).sdk(EVERYTHING)
    theirs, their_posts = vocabulary(call["query"] for call in standin.calls if "query" in call), posts(standin)
    their_inputs = inputs(standin)
    del standin.calls[:]
    assert trainer_sync.push(save("out", rows(1)), "wandb:p", files=True).ok
    values = (
        *vars(client).values(),
        *vars(asset_queries).values(),
        *vars(project).values(),
        *asset_queries._LISTED.values(),
    )
    texts = [text for text in values if isinstance(text, str) and text.startswith(("query", "mutation"))]
    ours = vocabulary([*texts, *(call["query"] for call in standin.calls if "query" in call)])
    assert len(ours) > 60
    # The SDK asks for these only when it creates a project, and for a reference between artifacts.
    unasked = {"project.description", ".clientIDMapping", "clientIDMapping(clientID)", "clientIDMapping.serverID"}
    assert ours - theirs == unasked
    assert posts(standin) == their_posts
    logged, pushed = (run["config"]["_wandb"]["m"] for run in standin.dump().values())
    assert pushed == [entry for entry in logged if entry.get("1") != "loss"]

    [entry] = trainer_sync.push("out", "tensorboard:board").runs
    attach(Path("board", entry.run_id, "files"), every_kind(1))
    assert trainer_sync.push("tensorboard:board", "wandb:q", carry=["artifacts"]).ok
    assert len(inputs(standin)) > 15
    assert inputs(standin) - their_inputs == set()


def logins(standin):
    return {call["op"]: call["headers"].get("Authorization") for call in standin.calls}


def test_the_login_is_found_where_wandb_login_has_saved_it(standin, monkeypatch):
    Path(".user").mkdir()
    Wandb(standin).sdk(
        "import os, sys; del os.environ['WANDB_API_KEY'], os.environ['WANDB_BASE_URL']\n"
        "from wandb.cli.cli import cli; cli(['login', '--host', sys.argv[1], 'local-' + '1' * 40])",
        standin.url,
    )
    assert standin.url in Path(".user/WANDB_CONFIG_DIR/settings").read_text()
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.delenv("WANDB_BASE_URL")
    assert outcomes(trainer_sync.push(save("out", rows(1)), "wandb")) == ["created"]
    assert base64.b64decode(logins(standin)["file_stream"].removeprefix("Basic ")) == b"api:local-" + b"1" * 40


def test_an_identity_token_is_exchanged_and_an_upload_carries_no_login(standin, monkeypatch):
    Path("token").write_text("jwt\n")
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("WANDB_IDENTITY_TOKEN_FILE", "token")
    monkeypatch.setenv("WANDB_X_EXTRA_HTTP_HEADERS", '{"X-Gate": "open"}')
    assert trainer_sync.push(save("out", rows(1)), "wandb", files=True).ok
    assert (logins(standin)["UpsertBucket"], logins(standin)["upload"]) == ("Bearer for-jwt", None)
    assert {call["headers"]["X-Gate"] for call in standin.calls} == {"open"}


@with_exports
def test_a_run_that_the_service_exports_anew_is_read_anew_and_no_cache_is_left(standin, monkeypatch, tmp_path):
    sdk.package()  # its import makes temporary folders that last as long as the process
    Path("tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    run = standin.runs["me/runs/live"] = Run("me", "runs", "live")
    for count, exported in ((15, 10), (35, 30)):
        logged = [
            {"_step": at, "_timestamp": 1.7e9 + at, "loss": math.nan if at == 3 else at / 4} for at in range(count)
        ]
        run.write(HISTORY, 0, list(map(json.dumps, logged)))
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(logged[:exported]), "export.parquet")
        run.files["export.parquet"], run.parquet = Path("export.parquet").read_bytes(), ["export.parquet"]
        run.live_from = exported
        assert trainer_sync.read("wandb:runs")[0].history.curve("loss")[0].tolist() == list(range(count))
    assert list(Path("tmp").iterdir()) == []
    assert not Path(".user").exists()


def test_rows_that_only_a_newer_sdk_can_read_fail_the_run_and_are_not_left_out(standin, monkeypatch):
    monkeypatch.setattr(sdk, "_version", lambda: (0, 22))
    run = standin.runs["me/src/old"] = Run("me", "src", "old")
    run.write(HISTORY, 0, [json.dumps({"_step": at, "loss": at}) for at in range(3)])
    run.parquet, run.live_from = ["export.parquet"], 2
    assert "pip install -U wandb" in trainer_sync.push("wandb:src", "tensorboard").runs[0].error
