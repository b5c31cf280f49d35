"""Several machines on one MLflow store, replies that come late, and runs that are damaged there."""

import json
import math
import threading
import time
from pathlib import Path

import pytest
import requests

import trainer_sync
from integration_tests.mlflow_services import Service
from integration_tests.proxies import Proxy
from tests.support import curves_of, notes, outcomes, rows, save
from trainer_sync.backends.mlflow.exporter import MlflowExporter
from trainer_sync.backends.mlflow.server import leases, readback
from trainer_sync.contract import PermanentError, Wanted
from trainer_sync.toolkit import leases as toolkit_leases

pytestmark = pytest.mark.slow

SERVED = [pytest.param(kind, marks=pytest.mark.heavy) for kind in ("postgres", "mysql")]


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(toolkit_leases.random, "uniform", lambda low, high: toolkit_leases.random.random() / 5)
    monkeypatch.setattr(readback, "HARMLESS_LATE_SECONDS", 0)
    monkeypatch.setattr(leases, "_CLAIM_SECONDS", 0)


def opened(uri, timeout=None):
    exporter = MlflowExporter(uri)
    exporter.timeout = timeout
    return exporter


def wanted(project, fingerprint="f" * 24):
    return Wanted(project=project, fingerprint=fingerprint, key="k" * 24, candidates=[])


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", "server", *SERVED])
def test_two_machines_that_push_one_tree_make_each_run_once(kind, new_tracker, monkeypatch):
    tracker, listed, find = new_tracker(kind), threading.Barrier(2), MlflowExporter.find
    trainer_sync.push(save("tree/0", rows(3)), tracker.to)

    def in_step(self, project):
        found = list(find(self, project))
        listed.wait(60)
        return found

    # Lock files outside a destination are named for its address, so these two share none.
    monkeypatch.setattr(MlflowExporter, "address", property(lambda self: f"{self.location}@{id(self)}"))
    monkeypatch.setattr(MlflowExporter, "find", in_step)
    logs, reports = [rows(8, seed=seed) for seed in range(3)], []
    for at, log in enumerate(logs):
        save(f"tree/{at}", log)
    pushes = [
        threading.Thread(target=lambda: reports.append(trainer_sync.push("tree", tracker.to, jobs=1))) for _ in range(2)
    ]
    for push in pushes:
        push.start()
    for push in pushes:
        push.join()
    assert sorted(outcomes(reports[0]) + outcomes(reports[1])) == ["created"] * 2 + ["extended"] + ["unchanged"] * 3
    assert sorted((run.curves for run in tracker.runs()), key=lambda c: c["train/loss"]) == list(map(curves_of, logs))


@pytest.mark.parametrize("kind", [pytest.param("server", marks=pytest.mark.heavy), *SERVED])
def test_a_run_that_does_not_exist_yet_is_held_until_its_writer_lets_go(kind, new_tracker):
    tracker = new_tracker(kind)
    first, second = opened(tracker.uri), opened(tracker.uri, timeout=2 if kind == "server" else 0.3)
    with first.lock(wanted(tracker.experiment), "one") as check:
        check()
        with second.lock(wanted(tracker.experiment, "e" * 24), "two"):
            pass
        with pytest.raises(PermanentError, match="Let it finish"), second.lock(wanted(tracker.experiment), "two"):
            pass
    with second.lock(wanted(tracker.experiment), "two") as check:
        check()
    first.close(), second.close()


def test_a_dead_writers_lease_holds_back_other_machines_until_it_runs_out_and_its_own_not_at_all():
    with Service() as service:
        with opened(service.url).lock(wanted("p"), "one"):
            pass
        tags = service.experiments["p"]["tags"]
        tags["trainer-sync.lease.dead"] = f"one {'f' * 24} {time.time() + 600}"
        with opened(service.url).lock(wanted("p"), "one"):
            pass
        with pytest.raises(PermanentError), opened(service.url, 0.5).lock(wanted("p"), "two"):
            pass
        tags["trainer-sync.lease.dead"] = f"one {'f' * 24} {time.time() - 1}"
        with opened(service.url).lock(wanted("p"), "two") as check:
            check()


def test_leases_do_not_pile_up_on_a_server_that_cannot_delete_them(monkeypatch):
    monkeypatch.setattr(leases, "_ABANDONED_SECONDS", -1)
    with Service() as service:
        for seed in range(4):
            assert trainer_sync.push(save(f"run{seed}", rows(2, seed=seed)), f"mlflow:{service.url}").ok
    assert len([key for key in service.experiments["Default"]["tags"] if "lease" in key]) == 1


@pytest.fixture
def proxied(new_tracker):
    tracker = new_tracker("server")
    with Proxy(tracker.uri) as proxy:
        yield tracker, proxy, f"mlflow:{proxy.url}"


def hold_back(proxy, part):
    """The first such batch gets a 504. The function that is returned commits it."""
    held = []

    def meddle(endpoint, _headers, body):
        if endpoint == "runs/log-batch" and part in body and not held:
            held.append(body)
            return 504
        return None

    proxy.meddle = meddle
    return lambda: requests.post(
        f"{proxy.upstream}/api/2.0/mlflow/runs/log-batch", json=json.loads(held[0]), timeout=60
    )


@pytest.mark.parametrize("when", ["before the retry's batch", pytest.param("after the push", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("held", [0, 10], ids=["new", "extended"])
def test_a_batch_that_lands_after_its_504_doubles_no_point_and_no_nan(proxied, held, when):
    tracker, proxy, to = proxied
    log = [row | {"kl": math.nan} for row in rows(60) if "loss" in row]
    if held:
        trainer_sync.push(save("out", log[:held]), to)
    commit, batches = hold_back(proxy, b'"metrics"'), []
    first_time = proxy.meddle

    def meddle(endpoint, headers, body):
        batches.extend([body] * (b'"metrics"' in body))
        if b'"metrics"' in body and len(batches) == 2 and when.startswith("before"):
            assert commit().ok
        return first_time(endpoint, headers, body)

    proxy.meddle = meddle
    assert outcomes(trainer_sync.push(save("out", log), to)) == ["extended" if held else "created"]
    commit()
    [run] = tracker.runs()
    assert (run.curves, len(batches)) == (curves_of(log), 2)
    assert len(tracker.client.get_metric_history(run.raw.info.run_id, "train/epoch")) == 60


def test_a_manifest_that_lands_after_the_next_extension_is_not_believed(proxied):
    tracker, proxy, to = proxied
    commit = hold_back(proxy, b'writing\\":false')
    for length in (3, 6):
        assert trainer_sync.push(save("out", rows(length)), to).ok
    assert commit().ok
    assert outcomes(trainer_sync.push(save("out", rows(9)), to)) == ["extended"]
    assert [run.curves for run in tracker.runs()] == [curves_of(rows(9))]


@pytest.mark.parametrize(("endpoint", "part"), [("runs/create", "run_name"), ("runs/log-batch", "metrics")])
def test_a_server_that_keeps_repeats_gets_a_while_to_apply_what_it_did_not_answer(endpoint, part, monkeypatch):
    monkeypatch.setattr(readback, "HARMLESS_LATE_SECONDS", 60)

    class Slow(Service):
        late = None

        def serve(self, called, body, headers):
            if called == endpoint and part in body and not self.late:
                self.late = threading.Timer(0.3, super().serve, (called, body, headers))
                self.late.start()
                self.refuse(504, "", "Gateway Timeout")
            return super().serve(called, body, headers)

    with Slow() as service:
        assert trainer_sync.push(save("out", rows(3)), f"mlflow:{service.url}").ok
        service.late.join()
    assert service.curves() == [curves_of(rows(3))]


def test_a_run_that_is_made_after_the_retry_stays_empty_and_is_named():
    with Service() as service:
        asked, to = [], f"mlflow:{service.url}"
        service.after = lambda endpoint, body: asked.extend([body] * (endpoint == "runs/create"))
        trainer_sync.push(save("out", rows(3)), to)
        twin = service.runs_create(asked[0])["run"]["info"]["run_id"]
        assert f"you may delete {twin}" in notes(trainer_sync.push("out", to))
        assert outcomes(trainer_sync.push(save("out", rows(6)), to)) == ["extended"]
    assert service.curves() == [curves_of(rows(6)), {}]


def test_confirming_an_extension_asks_only_for_its_steps_and_finds_a_dropped_point(proxied):
    tracker, proxy, to = proxied
    trainer_sync.push(save("out", rows(30)), to)
    del proxy.seen[:]
    assert outcomes(trainer_sync.push(save("out", rows(31)), to)) == ["extended"]
    assert {seen[0] for seen in proxy.seen if "metrics/" in seen[0]} == {"metrics/get-history-bulk-interval"}
    faults = ["swallow"]
    proxy.meddle = lambda _, __, body: faults.pop() if faults and b'"metrics"' in body else None
    assert outcomes(trainer_sync.push(save("out", rows(32)), to)) == ["extended"]
    assert (faults, [run.curves for run in tracker.runs()]) == ([], [curves_of(rows(32))])


@pytest.mark.parametrize("kind", ["sqlite", "mlruns", pytest.param("server", marks=pytest.mark.heavy)])
def test_a_run_whose_manifest_is_damaged_fails_alone_and_gets_no_twin(kind, new_tracker):
    tracker = new_tracker(kind)
    [first] = trainer_sync.push(save("tree/a", rows(3)), tracker.to).runs
    tracker.client.set_tag(first.run_id, "trainer-sync.manifest", '{"version":1,"fingerp')
    save("tree/b", rows(3, seed=1))
    damaged, other = trainer_sync.push("tree", tracker.to).runs
    assert (damaged.outcome, other.outcome, len(tracker.runs())) == ("failed", "created", 2)
    assert f"run {first.run_id}" in damaged.error
    assert "is damaged" in notes(trainer_sync.push(tracker.to, "parquet:copy", from_project=tracker.experiment))


def test_locks_in_an_mlruns_folder_do_not_disturb_mlflow(new_tracker, caplog):
    tracker = new_tracker("mlruns")
    assert trainer_sync.push(save("out", rows(2)), tracker.to, project="new").ok
    assert sorted(each.name for each in tracker.client.search_experiments(view_type=3)) == ["Default", "new"]
    assert "Malformed" not in caplog.text
    assert sorted(path.name for path in Path().iterdir()) == [Path(tracker.uri).name, "out"]
