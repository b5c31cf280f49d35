"""`--scheduler`, on a real local Dask cluster."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

import trainer_sync
from integration_tests.servers import eventually, free_port, running
from integration_tests.trackers import TensorBoard
from tests.support import ROOT, cli, curves_of, outcomes, rows, save

GROUP = """
import sys, wandb
for rate in range(4):
    wandb.init(mode="offline", dir=sys.argv[1], name="trial", group="sweep", config={"rate": rate}).finish()
"""


@pytest.fixture
def cluster():
    """A scheduler and two workers, which share neither a working directory nor lock files, as on two machines."""
    import distributed

    port = free_port()
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    Path("elsewhere").mkdir()
    with ExitStack() as stack:
        stack.enter_context(running([*dask, "scheduler", "--port", str(port), *quiet], lambda: True, cwd="elsewhere"))
        worker = [*dask, "worker", address, "--nthreads", "1", "--no-nanny", *quiet]
        workers = []
        for name in ("machine1", "machine2"):
            Path(name).mkdir()
            env = os.environ | {"TMPDIR": str(Path(name).absolute())}
            workers.append(stack.enter_context(running(worker, lambda: True, cwd=name, env=env)))
        with distributed.Client(address, timeout=90) as client:
            client.wait_for_workers(2, timeout=90)
        yield address, workers


@pytest.mark.heavy
def test_a_worker_killed_mid_push_leaves_each_run_once(cluster, tmp_path):
    address, workers = cluster
    # Runs 0 to 9 share their first row, and the last folder repeats the first.
    logs = [rows(1500, bend=at + 2) if at < 10 else rows(1500, seed=at) for at in range(80)]
    for at, log in enumerate([*logs, logs[0]]):
        save(f"tree/{at:02}", log)
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(trainer_sync.push, "tree", "tensorboard:board", scheduler=address)
        eventually(lambda: pushing.done() or len(list(Path("board").glob("[0-9]*"))) >= 4)
        os.kill(workers[0].pid, signal.SIGKILL)
        assert not pushing.done(), pushing.result()
        report = pushing.result()
    assert (report.ok, [entry.name for entry in report.runs]) == (True, [f"{at:02}" for at in range(81)])
    assert [run.curves for run in TensorBoard("board").runs()] == [curves_of(log) for log in logs]
    assert set(outcomes(trainer_sync.verify("tree", "tensorboard:board", scheduler=address))) == {"identical"}


@pytest.mark.heavy
def test_workers_share_a_database_and_put_parents_first(cluster, new_tracker):
    destination = new_tracker("postgres")
    old = ROOT / "tests/data/releases/mlflow-2.22.5/mlruns"
    result = cli(
        "push", old, save("out", rows(5)), "--to", destination.to, "--project", "Default", "--scheduler", cluster[0]
    )
    assert (result.returncode, "3 created." in result.stdout) == (0, True), result.stderr
    runs = {run.name: run.raw for run in destination.runs()}
    assert runs["trial"].data.tags["mlflow.parentRunId"] == runs["sweep"].info.run_id


@pytest.mark.heavy
def test_workers_make_one_parent_for_a_group(cluster, new_tracker):
    destination = new_tracker("postgres")
    new_tracker("wandb").sdk(GROUP, Path.cwd())
    report = trainer_sync.push("wandb-offline:.", destination.to, project="Default", scheduler=cluster[0])
    assert outcomes(report) == ["created"] * 4
    assert sorted(run.name for run in destination.runs()) == ["sweep", *["trial"] * 4]


@pytest.mark.heavy
def test_a_folder_that_a_worker_does_not_see_is_refused(cluster):
    import distributed

    def unmount():
        import pathlib

        pathlib.Path.exists = lambda _: False

    with distributed.Client(cluster[0]) as client:
        blind = next(iter(client.nthreads()))
        client.run(unmount, workers=[blind])
    with pytest.raises(trainer_sync.UsageError, match=f"Worker {blind} does not see"):
        trainer_sync.push(save("out", rows(1)), "tensorboard:board", scheduler=cluster[0])
    assert list(Path("board").iterdir()) == []


@pytest.mark.parametrize(("to", "reason"), [("mlflow", "SQLite takes one writer"), ("mlflow:mlruns", "has no locks")])
def test_a_destination_that_workers_cannot_share_is_refused_with_the_reason(to, reason):
    with pytest.raises(trainer_sync.UsageError, match=reason):
        trainer_sync.push(save("out", rows(1)), to, scheduler="127.0.0.1:9")
