"""Late and corrected benchmark results, as each tracker's own reader shows them."""

import pytest

import trainer_sync
from tests.benchmarks import lm_eval
from tests.support import closing, outcomes, rows, save


@pytest.mark.parametrize("is_alone", [False, True], ids=["with their job", "alone"])
def test_a_step_has_one_score_whenever_it_came(tracker, is_alone):
    def push(step, value):
        file = lm_eval("tree/evals", f"job/checkpoint-{step}", value, metric="pass@1,none")
        trainer_sync.push("tree", tracker.to)
        return file

    if not is_alone:
        save("tree/job", [*rows(30), closing(30)])
        trainer_sync.push("tree", tracker.to)
    push(20, 0.5)
    push(10, 0.25)
    push(20, 0.75).unlink()
    push(30, 0.875)
    assert outcomes(trainer_sync.verify("tree", tracker.to)) == ["identical"]
    [run] = [run for run in tracker.runs() if "superseded" not in run.name]
    [curve] = [points for name, points in run.curves.items() if "piqa" in name and "stderr" not in name]
    assert sorted(curve) == [(10, "0.25"), (20, "0.75"), (30, "0.875")]
