"""The manual's queries give typed params and the right parents, whichever release and source the archive is from."""

import math

import duckdb
import pytest

from integration_tests.test_docs import blocks
from tests.support import ROOT, unpack_released
from trainer_sync import History, Record, Run, push


def queried(page_block):
    names = {}
    with duckdb.connect() as connection, pytest.MonkeyPatch.context() as patch:
        patch.setattr(duckdb, "sql", connection.sql)
        exec(blocks(ROOT / "docs/reference/archive.md", "python")[page_block][1], names)
        if page_block == 0:
            return names["best"].df(), connection.sql("FROM runs").df().set_index("run_id")
    return names["best"], names["runs"]


def trial(learning_rate, *losses):
    records = [Record(step, 1000 + step, {"eval/loss": loss}) for step, loss in enumerate(losses)]
    history = History.from_records(records)
    return Run(name="trial", parent="other:1", depth=1, params={"learning_rate": learning_rate}, history=history)


@pytest.mark.parametrize("page_block", [0, 1], ids=["duckdb", "pandas"])
def test_params_are_numbers_and_parents_join(page_block):
    unpack_released("db6df40")
    sweep = [Run(name="search", id="other:1", has_children=True), trial("5e-05", -2, math.nan), trial(0.5, 3, -1)]
    assert push(sweep, "parquet:archive", project="first").ok
    # A copy names its parent by the fingerprint, and any other source by the id.
    assert push(sweep, "mlflow:sqlite:///between.db").ok
    assert push("between.db", "parquet:archive", project="second").ok

    best, runs = queried(page_block)
    found = best[best.name == "trial"].query("best < 0")[["parent", "learning_rate", "best"]].to_numpy().tolist()
    assert found == [["search", 5e-05, -2]] * 2 + [["search", 0.5, -1]] * 2
    children = runs.dropna(subset="parent_id")
    parents = runs.loc[children.parent_id]
    assert sorted(parents.name) == ["search"] * 4 + ["sweep"]
    assert parents.project.tolist() == children.project.tolist()
    assert runs.learning_rate[runs.name == "finished"].tolist() == [0.01]
