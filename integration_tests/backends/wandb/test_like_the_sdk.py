"""The real SDK and trainer-sync get the same variables, settings files and netrc, and must go to the same place.

Every row names a server on loopback. Should either program fall back to the hosted service, it meets a dead proxy.
"""

import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from integration_tests.wandb_servers import WithTls, write_settings
from integration_tests.wandb_standin import StandIn
from tests.support import COMMAND, rows, save
from trainer_sync.backends.wandb import sdk

pytestmark = pytest.mark.slow

LOG = "import wandb; run = wandb.init(); run.log({'loss': 1}); run.finish()"
HEADERS = ("authorization", "host", "x-wandb-username", "x-wandb-user-email", "x-gate")
KEY, STORED_A, STORED_B, SAVED = (letter * 40 for letter in "1abc")
NETRC = f"machine {{a_host}} login user password {STORED_A}\nmachine {{b_host}} login user password {STORED_B}\n"
WITH_KEY = {"WANDB_API_KEY": KEY}


@dataclass
class Row:
    """`{a}` and `{b}` stand for the two servers. The user's file names `{a}` unless the row says otherwise."""

    reaches: str | None
    variables: dict = field(default_factory=dict)
    user: dict = field(default_factory=dict)
    folder: dict = field(default_factory=dict)
    folder_name: str = "wandb"
    netrc: str = ""
    since: tuple = ()
    """The first SDK to which the row applies."""


ROWS = {
    "the user's file": Row("a", WITH_KEY, user={"entity": "mine"}),
    "the folder over the user": Row(
        "b", WITH_KEY, user={"entity": "mine"}, folder={"base_url": "{b}", "entity": "team", "project": "saved"}
    ),
    "variables over the folder": Row(
        "a",
        WITH_KEY
        | {"WANDB_BASE_URL": "{a}/", "WANDB_ENTITY": "other", "WANDB_PROJECT": "named", "WANDB_MODE": "online"},
        folder={"base_url": "{b}", "entity": "team", "project": "saved", "mode": "offline"},
    ),
    "a hidden folder": Row("b", WITH_KEY, folder={"base_url": "{b}"}, folder_name=".wandb"),
    "settings in WANDB_DIR": Row(
        "a", WITH_KEY | {"WANDB_DIR": "out"}, folder={"base_url": "{b}"}, folder_name="out/wandb"
    ),
    "a variable's key over netrc": Row("a", WITH_KEY, netrc=NETRC),
    "netrc by port": Row("b", {"WANDB_BASE_URL": "{b}//"}, netrc=NETRC, since=(0, 23, 1)),
    "netrc by host": Row("a", netrc=f"machine 127.0.0.1 login user password {STORED_B}\n{NETRC}"),
    "netrc and a saved key": Row(
        "a", user={"api_key": SAVED}, netrc=f"machine 127.0.0.1 login user password {STORED_A}\n{NETRC}"
    ),
    "a saved key": Row("a", user={"api_key": SAVED}, since=(0, 30)),
    "netrc for another host": Row(None, netrc=f"machine elsewhere.invalid login user password {STORED_A}\n"),
    "netrc's default": Row(None, netrc="default login anonymous password me@example.invalid\n", since=(0, 24)),
    "a token and a saved key": Row("a", {"WANDB_IDENTITY_TOKEN_FILE": "{token}"}, user={"api_key": SAVED}, netrc=NETRC),
    "a token and a key": Row(None, WITH_KEY | {"WANDB_IDENTITY_TOKEN_FILE": "{token}"}, since=(0, 24)),
    "attribution and headers": Row(
        "a",
        WITH_KEY
        | {"WANDB_USERNAME": "ada", "WANDB_USER_EMAIL": "ada@example.invalid"}
        | {"WANDB__EXTRA_HTTP_HEADERS": '{{"X-Gate": "open"}}'},
    ),
    "W&B's proxy": Row("b", WITH_KEY | {"WANDB_HTTP_PROXY": "{b}"}),
    "the usual proxy and loopback": Row("a", WITH_KEY | {"HTTP_PROXY": "{b}", "NO_PROXY": ""}, since=(0, 30)),
    "SSL_CERT_FILE": Row("tls", WITH_KEY | {"WANDB_BASE_URL": "{tls}", "SSL_CERT_FILE": "{certificate}"}),
    "no check of certificates": Row("tls", WITH_KEY | {"WANDB_BASE_URL": "{tls}", "WANDB_INSECURE_DISABLE_SSL": "1"}),
    "disabled by a variable": Row(None, WITH_KEY | {"WANDB_MODE": "disabled"}),
    "disabled in the folder": Row(None, WITH_KEY, folder={"mode": "disabled"}),
    "offline in the folder": Row(None, WITH_KEY | {"WANDB_DIR": "out"}, folder={"mode": "offline"}),
    "offline in the user's file": Row(None, WITH_KEY, user={"mode": "dryrun"}),
    "a mode that is none": Row(None, WITH_KEY | {"WANDB_MODE": "ofline"}),
}


def headers_of(server, operation):
    """Those of the first such request. Later ones may carry what the server has told the SDK about the account."""
    call = next(call for call in server.calls if call["op"] == operation)
    sent = {name.lower(): value for name, value in call["headers"].items()}
    found = {name: sent.get(name) or None for name in HEADERS}
    if found["x-wandb-user-email"] == "me@example.invalid":
        found["x-wandb-user-email"] = None
    if found["x-wandb-username"] == "me":
        found["x-wandb-username"] = None
    return found


def observe(command, row, home, servers, places):
    """Where the program's run has gone, and as whom."""

    def filled(values):
        return {name: value.format(**places) for name, value in values.items()}

    (home / "out").mkdir(parents=True)
    write_settings(home / "config/settings", **filled({"base_url": "{a}", "project": "usual"} | row.user))
    if row.folder:
        write_settings(home / row.folder_name / "settings", **filled(row.folder))
    (home / "netrc").write_text(row.netrc.format(**places))
    hidden = ("WANDB_BASE_URL", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    variables = {
        name: value for name, value in os.environ.items() if name not in hidden and "_proxy" not in name.lower()
    }
    variables |= {"HOME": str(home), "WANDB_CONFIG_DIR": str(home / "config"), "NETRC": str(home / "netrc")}
    variables |= {"HTTPS_PROXY": "http://127.0.0.1:9", "NO_PROXY": "127.0.0.1", "TRAINER_SYNC_TRUST": "1"}
    for server in servers.values():
        server.calls.clear()
    result = subprocess.run(
        command,
        cwd=home,
        env=variables | filled(row.variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    print(result.stdout, result.stderr)
    seen = {"offline": [str(run.parent.relative_to(home)) for run in home.rglob("offline-run-*")]}
    for name, server in servers.items():
        if any(call["op"] == "UpsertBucket" for call in server.calls):
            project = list(server.runs)[-1].rpartition("/")[0]
            seen[name] = (project, headers_of(server, "UpsertBucket"), headers_of(server, "file_stream"))
        elif server.calls:
            seen[name] = "asked"
    return seen


@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_push_goes_where_the_sdk_goes(row, tmp_path):
    if sdk.release() < row.since:
        pytest.skip("this SDK does not have the rule yet")
    source = Path(save("run", rows(2))).absolute()
    token, certificate = tmp_path / "token", tmp_path / "certificate.pem"
    token.write_text("jwt")
    with StandIn() as a, StandIn() as b, WithTls(certificate) as tls:
        servers = {"a": a, "b": b, "tls": tls}
        places = {name: server.url for name, server in servers.items()} | {"token": token, "certificate": certificate}
        places |= {f"{name}_host": server.url.partition("//")[2] for name, server in servers.items()}
        theirs = observe([sys.executable, "-c", LOG], row, tmp_path / "sdk", servers, places)
        push = [*COMMAND, "push", source, "--to", "wandb"]
        ours = observe(push, row, tmp_path / "ours", servers, places)
    assert ours == theirs
    assert [name for name in servers if name in ours] == ([row.reaches] if row.reaches else [])
