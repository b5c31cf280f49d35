"""1.5 million points into a DataFrame. Each side is a whole process, with its imports."""

import math
import shutil
import sys

from benchmarks.harness import Megabytes, baseline, make_run, make_tree, median, ours, timed
from benchmarks.rivals import as_if_logged

RUNS, ROWS = 5, 20_000
# In a Trainer's run the epoch is a column of ours, and one of their metrics.
_FRAME = """
import sys, trainer_sync
table = trainer_sync.frame(sys.argv[1])
epochs = table.epoch[table.metric == "train/loss"].dropna()
print(table.value.sum() + epochs.sum(), len(table) + len(epochs))
"""


def _against(theirs, source):
    """Our cost, once the sum and the number of the values are theirs."""
    costs = [timed(sys.executable, "-c", _FRAME, source) for _ in range(3)]
    (total, points), (our_total, our_points) = (cost.output.split()[-2:] for cost in (theirs, costs[0]))
    assert int(points) == int(our_points) == RUNS * ROWS * 15
    assert math.isclose(float(total), float(our_total), rel_tol=1e-9)
    return median(costs)


def frames():
    """The event files are tensorboardX's, with an event for each point. The database has none of our tags."""
    baseline("tensorboard", make_run("run", ROWS), "events")
    for at in range(1, RUNS):
        shutil.copytree("events/run", f"events/copy{at}")
    parsed = baseline("tbparse", "events")
    framed = _against(parsed, "events")
    yield "1.5 million points from event files into a DataFrame / tbparse", parsed, framed, 10
    yield "the memory for that / half of tbparse's", parsed, framed, Megabytes(parsed.megabytes / 2)

    make_tree("tree", RUNS, ROWS)
    ours("push", "tree", "--to", "mlflow:sqlite:///mlflow.db")
    as_if_logged("mlflow.db")
    shutil.copy("mlflow.db", "theirs.db")  # the client writes to what it reads
    fetched = baseline("mlflow_frame", "sqlite:///theirs.db")
    yield (
        "1.5 million points from MLflow's SQLite into a DataFrame / its client",
        fetched,
        _against(fetched, "mlflow.db"),
        10,
    )
