"""The comparisons. Each runs in an empty folder, and yields (work, baseline, ours, target ratio)."""

import os
import shutil
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import requests

import trainer_sync
from benchmarks.assets import assets
from benchmarks.attempts import idle_logs, taking_back
from benchmarks.following import callback, callback_memory, trainer, watch, watch_state
from benchmarks.frames import frames
from benchmarks.harness import (
    Cost,
    assert_equal,
    baseline,
    cpu_seconds_in,
    make_console,
    make_run,
    make_tree,
    median,
    ours,
    scaled,
)
from benchmarks.mirror import unchanged_folders, unchanged_server
from benchmarks.page import page
from benchmarks.printed import look_alikes, printed_rows
from benchmarks.rivals import as_if_logged, export_import, wandb_to_mlflow
from benchmarks.scaling import scaling, scaling_files
from benchmarks.secrets import secrets
from benchmarks.stores import whole_store
from integration_tests import servers


def tensorboard():
    """One long run to TensorBoard, and event files read back."""
    run, sample = make_run("run", 100_000), make_run("sample", 20_000)
    pairs = [(baseline("parse", run), ours("push", run, "--to", f"tensorboard:ours{at}")) for at in range(5)]
    parsed, pushed = map(median, zip(*pairs, strict=True))
    assert_equal(run, "ours0")
    yield "100,000 rows to TensorBoard / parsing alone", parsed, pushed, 1 / 2.5
    start, loop = baseline("tensorboard", make_run("row", 1), "start"), baseline("tensorboard", sample, "theirs")
    assert_equal(sample, "theirs", np.float32)
    yield "100,000 rows to TensorBoard / `add_scalar` loop", scaled(start, loop, 5), pushed, 100
    for at in range(4):
        shutil.copytree("theirs/sample", f"theirs/copy{at}")
    for files, logdir in (("five of tensorboardX's event files", "theirs"), ("our event file", "ours0")):
        parsed, shown = baseline("tbparse", logdir), ours("show", logdir, "--json")
        points = sum(run["points"] for run in shown.json["runs"])
        assert int(parsed.output.split()[-1]) == points == 1_500_000
        yield f"reading 1.5 million points of {files} / tbparse", parsed, shown, 5


def small():
    run = make_run("run", 100)
    pairs = [
        (baseline("tensorboard", run, f"theirs{at}"), ours("push", run, f"--to=tensorboard:ours{at}"))
        for at in range(11)
    ]
    assert_equal("theirs0", "ours0", np.float32)
    yield "100 rows to TensorBoard / `add_scalar` loop", *map(median, zip(*pairs, strict=True)), 1


def _to_database(new_database):
    """The script logs a quarter of the rows, and its time is scaled."""
    row, sample, run = make_run("row", 1), make_run("sample", 5000), make_run("run", 20_000)
    start, theirs, our_store = map(new_database, ("start", "theirs", "ours"))
    script = scaled(baseline("mlflow", row, start), baseline("mlflow", sample, theirs), 4)
    pushed = ours("push", run, "--to", f"mlflow:{our_store}")
    assert_equal(sample, f"mlflow:{theirs}")
    assert_equal(run, f"mlflow:{our_store}")
    return script, pushed


def sqlite():
    yield "20,000 rows to a new MLflow SQLite store / `log_batch`", *_to_database("sqlite:///{}.db".format), 5


def postgres():
    with servers.postgres_server() as server:
        costs = _to_database(partial(servers.new_database, server))
    yield "20,000 rows to a new MLflow PostgreSQL store / `log_batch`", *costs, 3


def _to_server(name, push):
    """What the push costs, and what it costs a server of its own."""
    (folder := Path(name).resolve()).mkdir()
    with servers.mlflow_server(folder, 2) as url:
        # A worker opens its store at its first request, and requests that overlap reach both.
        with ThreadPool(8) as pool:
            pool.map(requests.get, [f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0"] * 64)
        before = cpu_seconds_in(folder)
        cost = push(url)
        served = Cost(cpu_seconds_in(folder) - before, 0)
    assert_equal("run", folder / "mlflow.db")
    return cost, served


def server():
    run = make_run("run", 20_000)
    theirs = _to_server("theirs", lambda url: baseline("mlflow", run, url))
    pushed = _to_server("ours", lambda url: ours("push", run, "--to", f"mlflow:{url}"))
    yield "20,000 rows to an MLflow server with two workers / `log_batch`", theirs[0], pushed[0], 2
    yield "the server's CPU time for that / for `log_batch`", theirs[1], pushed[1], 1 / 1.1


def wandb():
    run = make_run("run", 20_000)
    costs = baseline("wandb", run, "theirs"), ours("push", run, "--to", "wandb-offline:ours")
    assert_equal("theirs", "ours")
    yield "20,000 rows to wandb-offline / `run.log` loop", *costs, 0.9


def trackio():
    """The event file is tensorboardX's, with an event for each point."""
    baseline("tensorboard", make_run("run", 10_000, 10), "events")
    theirs = baseline("trackio", "events", "theirs0")
    pushed = median(ours("push", "events", "--to", f"trackio:./ours{at}") for at in range(3))
    assert_equal("theirs0", "ours0")
    assert_equal("run", "ours0", np.float32)
    yield "100,000 points from event files to Trackio / `import_tf_events`", theirs, pushed, 5


def many():
    """The baseline starts once a run, so a sample of runs is timed and scaled."""
    runs = make_tree("tree", 1000, 200)
    for script, to, target, precision in [
        ("tensorboard", "tensorboard:{}-board", 20, np.float32),
        ("mlflow", "mlflow:sqlite:///{}.db", 85, np.float64),
        ("wandb", "wandb-offline:{}-wandb", 10, np.float64),
    ]:
        sample = median(baseline(script, run, to.format("theirs").partition(":")[2]) for run in runs[:5])
        first, again = (ours("push", "tree", "--to", to.format("ours")) for _ in range(2))
        assert ("1,000 created." in first.output, "1,000 unchanged." in again.output) == (True, True)
        assert_equal(to.format("theirs"), to.format("ours"), precision, match="run0000?")
        name = to.partition(":")[0].replace("mlflow", "MLflow SQLite").replace("tensorboard", "TensorBoard")
        scripts = Cost(sample.seconds * 1000, sample.megabytes)
        yield f"1,000 runs of 200 rows to {name} / the script, once a run", scripts, first, target
        yield "the same push again / the first push", first, again, None
        if script == "mlflow":
            shutil.copytree("tree", "apart")
            for hour, state in enumerate(sorted(Path("apart").glob("*/*"))):
                os.utime(state, (1.7e9 + 3600 * hour,) * 2)
            apart = ours("push", "apart", "--to", to.format("apart"))
            assert_equal(to.format("theirs"), to.format("apart"), match="run0000?")
            yield "the first push, of runs whose times do not overlap / the script", scripts, apart, None


def show():
    """Without `--reread`, stamps would spare the push all reading."""
    make_tree("tree", 1000, 200)
    ours("push", "tree", "--to", "tensorboard")
    push = "push", "tree", "--to", "tensorboard", "--reread"
    pairs = [(ours(*push), ours("show", "tree", "--sort", "loss")) for _ in range(5)]
    again, shown = pairs[0]
    assert "1,000 unchanged." in again.output
    best = min(trainer_sync.read("tree"), key=lambda run: run.history.curve("train/loss")[1].min())
    assert (shown.output.splitlines()[2].split()[0], shown.output.count(" finished ")) == (best.name, 1000)
    yield (
        "`show` of 1,000 runs of 200 rows / their unchanged push with `--reread`",
        *map(median, zip(*pairs, strict=True)),
        1,
    )


def console():
    """A draw of the bar for each step, and a row at every tenth or hundredth."""
    for every in (100, 10):
        rows = make_console("train.log", 10**9, every)
        lines, shown = baseline("lines", "train.log"), ours("show", "train.log", "--json")
        assert shown.json["runs"][0]["points"] == 4 * rows
        work = f"reading a 1 GB console log with {rows:,} rows / a loop over its lines"
        yield work, lines, shown, 1 / 5


def migration():
    """The script moves a fifth of the runs, and its time is scaled. It copies no files."""
    for name, runs, rows in (("start", 1, 1), ("sample", 20, 200), ("all", 100, 200)):
        make_tree(name, runs, rows)
        ours("push", name, "--to", f"mlflow:{name}.db")
        as_if_logged(f"{name}.db")
    start, sample = (
        baseline("mlflow_to_mlflow", f"sqlite:///{name}.db", f"sqlite:///{name}-theirs.db")
        for name in ("start", "sample")
    )
    moved = ours("push", "mlflow:all.db", "--to", "mlflow:sqlite:///ours.db", "--carry=none")
    plain = ours("push", "mlflow:all.db", "--to", "mlflow:sqlite:///plain.db")
    assert_equal("sample", "sample-theirs.db")
    assert_equal("all", "ours.db")
    yield "100 runs from MLflow to MLflow / a client script", scaled(start, sample, 5), moved, 3
    yield "the same as a plain push, which also looks for files / with `--carry none`", moved, plain, None


CASES = {
    case.__name__: case
    for case in (
        small,
        tensorboard,
        sqlite,
        postgres,
        server,
        wandb,
        trackio,
        many,
        show,
        frames,
        page,
        console,
        printed_rows,
        look_alikes,
        migration,
        export_import,
        whole_store,
        wandb_to_mlflow,
        assets,
        secrets,
        scaling,
        scaling_files,
        callback,
        callback_memory,
        trainer,
        watch,
        watch_state,
        taking_back,
        idle_logs,
        unchanged_folders,
        unchanged_server,
    )
}
