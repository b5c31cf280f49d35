"""Against a real W&B service, for whoever has an account. It is skipped unless both of these are set:

    export TRAINER_SYNC_TEST_WANDB=ENTITY/PROJECT TRAINER_SYNC_TEST_WANDB_KEY=...
    pytest integration_tests/backends/wandb/test_hosted.py

TRAINER_SYNC_TEST_WANDB_URL names another server than the hosted one. The test deletes the runs that it has made, and no
others. If the project is new, it stays behind, empty. The same test always runs against the stand-in, as a heavy one.
"""

import json
import os
import subprocess
import sys
import uuid

import pytest

import trainer_sync
from tests.support import awkward, closing, curves_of, outcomes, rows, save, tidy, unsigned
from trainer_sync.backends.wandb.service.write import Write

TARGET, KEY, URL = (os.environ.get(f"TRAINER_SYNC_TEST_WANDB{part}") for part in ("", "_KEY", "_URL"))
READ = "print(json.dumps([run.state, run.config, list(run.scan_history())]))"


def with_the_sdk(path, statement):
    program = f"import json, sys, wandb; run = wandb.Api().run(sys.argv[1]); {statement}"
    return subprocess.run([sys.executable, "-c", program, path], capture_output=True, text=True)


@pytest.fixture(params=["real", pytest.param("stand-in", marks=pytest.mark.heavy)])
def target(request, monkeypatch):
    if request.param == "stand-in":
        standin, target = request.getfixturevalue("standin"), "me/trial"
    elif TARGET and KEY:
        standin, target = None, TARGET
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_BASE_URL", URL or "")
        if not URL:
            monkeypatch.delenv("WANDB_BASE_URL")
    else:
        pytest.skip("set TRAINER_SYNC_TEST_WANDB and TRAINER_SYNC_TEST_WANDB_KEY to try a real service")
    # An id is noted before its run is made, so that a push which fails half-way is cleaned up too.
    made, begin = set(), Write.__init__

    def noting(self, service, path, *rest):
        made.add(str(path))
        begin(self, service, path, *rest)

    monkeypatch.setattr(Write, "__init__", noting)
    yield target
    results = {path: with_the_sdk(path, "run.delete()") for path in made}
    assert [path for path, it in results.items() if it.returncode and "find run" not in it.stderr] == []
    assert standin is None or (made and standin.runs == {})


def test_a_run_is_made_extended_forked_verified_and_made_again_after_its_deletion(target):
    to, folder = f"wandb:{target}", f"trainer-sync-test-{uuid.uuid4().hex[:8]}"
    # The first row is this test's alone, so no run of the account can be taken for it.
    begun = [{"step": 0, "epoch": 0, "nonce": uuid.uuid4().int % 2**50}, *awkward()]
    ended = [*begun, *rows(1500, first=101), closing(1500)]
    config = {"--rate": 0.00018805814126031094, "nested": {"a.b": [0.9333333333333333]}}
    side = {"config.json": config, "test_results.json": {"test_f1": 0.9333333333333333}}

    assert outcomes(trainer_sync.push(save(folder, begun), to)) == ["created"]
    report = trainer_sync.push(save(folder, ended, side=side), to, files=True)
    assert outcomes(report) == ["extended"]
    assert outcomes(trainer_sync.push(folder, to, files=True)) == ["unchanged"]
    assert outcomes(trainer_sync.verify(folder, to, files=True)) == ["identical"]

    state, held, history = json.loads(with_the_sdk(f"{target}/{report.runs[0].run_id}", READ).stdout)
    assert (state, held["--rate"]) == ("finished", pytest.approx(config["--rate"]))
    curves = unsigned(curves_of(ended))
    points = {
        name: [(row["train/global_step"], row[name]) for row in history if row.get(name) is not None] for name in curves
    }
    assert unsigned(tidy(points)) == curves

    [fork] = trainer_sync.push(save(folder, [*begun, *rows(110, first=101, bend=105)]), to).runs
    assert fork.outcome == "forked"
    assert with_the_sdk(f"{target}/{fork.run_id}", "run.delete()").returncode == 0
    [again] = trainer_sync.push(folder, to).runs
    assert (again.error, again.run_id != fork.run_id) == (None, True)
