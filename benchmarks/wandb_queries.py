"""Counts the GraphQL queries of pushes to the W&B stand-in: python -m benchmarks.wandb_queries"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import assert_equal, make_run, make_tree, timed
from integration_tests.wandb_standin import StandIn


def grown(rows):
    shutil.rmtree("run", ignore_errors=True)
    state = make_run("run", rows) / "trainer_state.json"
    state.write_text(state.read_text().replace(f'"max_steps": {rows}', '"max_steps": 1000'))
    return state.parent


CASES = {
    "a new run of 200 rows": lambda: grown(200),
    "the same run with 200 more": lambda: grown(400),
    "the same run, unchanged": lambda: "run",
    "a new run of 20,000 rows": lambda: make_run("long", 20_000, seed=100),
    "20 new runs of 200 rows": lambda: make_tree("tree", 20, 200)[0].parent,
}

with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), StandIn() as service:
    login = {"WANDB_BASE_URL": service.url, "WANDB_API_KEY": "0" * 40}
    os.environ.update(login)
    print("| Push | Queries | Time |\n| --- | --- | --- |")
    for name, make in CASES.items():
        source, project = make(), "many" if "runs" in name else "one"
        del service.calls[:]
        cost = timed(Path(sys.executable).with_name("trainer-sync"), "push", source, f"--to=wandb:{project}", env=login)
        print(f"| {name} | {len(service.queries)} | {cost.seconds:.1f} s |", flush=True)
        assert_equal(source, f"wandb:{project}")
