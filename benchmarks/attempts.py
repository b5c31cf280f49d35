"""What resumes cost: taking points back, and looking for logs that turn out to add nothing."""

import json
import os
import shutil
import time
from pathlib import Path

from benchmarks.harness import make_console, make_run, median, ours

_ROWS, _TAKEN_BACK, _REPEATS = 100_000, 100, 3
_IN_PLACE = {
    "TensorBoard": "tensorboard:store",
    "Parquet": "parquet:store",
    "Trackio": "trackio:p",
    "MLflow SQLite": "mlflow:sqlite:///store/mlflow.db",
    "mlruns": "mlflow:./store",
}


def _two_attempts():
    """`killed` has its last rows only in a log, and `resumed` has others in their place."""
    state = json.loads((make_run("whole", _ROWS) / "trainer_state.json").read_text()) | {"max_steps": 2 * _ROWS}
    saved, last = state["log_history"][:-_TAKEN_BACK], state["log_history"][-_TAKEN_BACK:]
    others = [row | {"loss": row["loss"] + 1} for row in last]
    for name, history in (("killed", saved), ("resumed", saved + others)):
        Path(name).mkdir()
        content = state | {"log_history": history, "global_step": len(history)}
        Path(name, "trainer_state.json").write_text(json.dumps(content, indent=2))
    Path("killed/log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in saved[-5:] + last))


def _push(attempt, to, outcome):
    shutil.rmtree("job", ignore_errors=True)
    shutil.copytree(attempt, "job")
    cost = ours("push", "job", "--to", to, "--json", env={"TRACKIO_DIR": "store", "MLFLOW_ALLOW_FILE_STORE": "true"})
    [entry] = cost.json["runs"]
    assert (entry["outcome"], entry["points"]) == (outcome, 15 * _ROWS), entry
    return cost


def taking_back():
    _two_attempts()
    for name, to in _IN_PLACE.items():
        pairs = []
        for _ in range(_REPEATS):
            shutil.rmtree("store", ignore_errors=True)
            Path("store").mkdir()
            pairs.append((_push("killed", to, "created"), _push("resumed", to, "extended")))
        first, second = map(median, zip(*pairs, strict=True))
        yield f"Taking back {_TAKEN_BACK} of {_ROWS:,} rows in {name} / the first push", first, second, 1


def _plain_push():
    costs = []
    for _ in range(5):
        shutil.rmtree("board", ignore_errors=True)
        costs.append(ours("push", "outputs/job", "--to", "tensorboard:board"))
    return median(costs)


def idle_logs():
    state = make_run("outputs/job", 1000) / "trainer_state.json"
    alone = _plain_push()
    make_console(console := Path("outputs/job/train.log"), 2**30, 50)
    state.touch()
    yield "A finished run with a 1 GB console in its folder / without", alone, _plain_push(), 0.5
    console.unlink()
    make_console(sample := Path("sample"), 50_000, 5)
    for number in range(5000):
        shutil.copyfile(sample, log := f"slurm-{number}.out")
        os.utime(log, (time.time() - 600 * (number + 1),) * 2)
    yield "A finished run beside 5,000 old logs / without", alone, _plain_push(), 0.5
