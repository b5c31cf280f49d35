"""Pushing runs, a `log_history` or a state that a program has in memory."""

from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import closing, curves_in, outcomes, rows, save, snapshot
from trainer_sync import History, Record, Run, UsageError, push, read, remove, verify

TO = "parquet:archive"


def as_run(history):
    records = (Record(row["step"], 0, {"loss": row["loss"]}) for row in history if "loss" in row)
    return Run(name="mine", history=History.from_records(records))


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda history: {"log_history": history, "max_steps": 30},
        lambda history: SimpleNamespace(log_history=[row | {"lr": np.float32(0.5)} for row in history], max_steps=30),
        as_run,
    ],
    ids=["log_history", "dict", "state", "run"],
)
def test_the_same_makes_no_twin_a_longer_one_extends_and_another_is_a_new_run(form):
    histories = [rows(3), rows(3), rows(20), rows(3), rows(20, bend=5), rows(20), rows(20, bend=5)]
    found = [outcome for history in histories for outcome in outcomes(push(form(history), TO))]
    assert found == ["created", "unchanged", "extended", "unchanged", "forked", "unchanged", "unchanged"]
    expected = [curves_in(run) for history in histories[-2:] for run in read(form(history))]
    assert sorted(map(curves_in, read(TO)), key=str) == sorted(expected, key=str)
    report = verify(form(rows(20)), TO)
    assert (outcomes(report), report.verdicts[0].everything) == (["identical"], False)
    assert outcomes(remove(form(rows(20)), TO)) == ["removed"]
    assert [curves_in(run) for run in read(TO)] == expected[1:]


@pytest.mark.parametrize("through", [None, "tensorboard:tb"])
def test_a_run_that_is_as_it_was_read_is_its_original(through):
    save("out", [*rows(20), closing(20)], max_steps=20)
    assert not through or push("out", through, keys="trainer").ok
    runs = read(through or "out")
    assert outcomes(push(runs + runs, TO)) == ["created"]
    assert outcomes(push("out", TO)) == outcomes(push(runs, TO)) == ["unchanged"]
    assert curves_in(read(TO)[0]) == curves_in(read("out")[0])
    with pytest.raises(UsageError, match="Name that source"):
        remove(runs, TO)
    with pytest.raises(UsageError, match="Name that source"):
        push(runs, TO, replace=True)


def in_place(run):
    run.history.curve("train/loss")[1][-1] = 9
    return run


def with_records(run, change):
    return run.replace(history=History.from_records(change(list(run.history))))


@pytest.mark.parametrize(
    "change",
    [
        in_place,
        lambda run: run.replace(params=run.params | {"max_steps": 7}),
        lambda run: run.replace(scores={"f1": 0.5}),
        lambda run: run.replace(tags={"team": 1}),
        lambda run: with_records(run, lambda records: records[:5]),
        lambda run: with_records(run, lambda records: [*records, Record(21, 5, {"train/loss": 1.0})]),
        lambda run: read("out", rename={"eval/*": "val/*"})[0],
    ],
)
@pytest.mark.parametrize("source", ["out", TO])
def test_a_changed_run_leaves_the_copy_of_its_original_alone(change, source):
    save("out", rows(20))
    push("out", TO)
    before, changed = snapshot("archive"), change(read(source)[0])
    assert outcomes(verify(changed, TO)) == outcomes(remove(changed, TO, force=True)) == ["missing"]
    assert outcomes(push(changed, TO)) == ["created"]
    assert outcomes(push(changed, TO)) == outcomes(push("out", TO)) == ["unchanged"]
    assert outcomes(push(changed, TO, replace=True)) == ["replaced"]
    [original] = [path for path in before if path.suffix == ".parquet"]
    assert original.read_bytes() == before[original]
    assert sorted(map(curves_in, read(TO)), key=str) == sorted(map(curves_in, [changed, *read("out")]), key=str)


def test_runs_of_one_push_that_begin_alike_stay_apart_and_a_child_keeps_its_changed_parent():
    parent = Run(name="sweep", id="other:1", has_children=True)
    runs = [parent, *(as_run(rows(last)).replace(parent="other:1", depth=1) for last in (5, 9))]
    assert outcomes(push(runs, "mlflow:sqlite:///m.db")) == ["created"] * 3
    assert outcomes(push(runs[::-1], "mlflow:sqlite:///m.db")) == ["unchanged"] * 3
    found = sorted((run.history.points, run.depth) for run in read("mlflow:sqlite:///m.db"))
    assert found == [(0, 0), (5, 1), (9, 1)]


def test_secrets_are_masked():
    secret = "hf_" + "aB3dE6gH9j" * 3 + "kLmN"
    state = {"log_history": [*rows(2), {"note": f"token {secret}", "step": 2}], "trial_params": {"hub_token": secret}}
    assert push([state, as_run(rows(2)).replace(params={"api_key": secret}, tags={"cmd": secret})], TO).ok
    assert not any(secret.encode() in content for content in snapshot("archive").values())


@pytest.mark.parametrize(
    "source", [[], 5, {"loss": 1}, [{"loss": 1.0}], {"log_history": []}, Run(name="x").replace(name=1)]
)
def test_what_is_no_source_is_refused(source):
    with pytest.raises(UsageError):
        push(source, TO)
