"""Ctrl-C and SIGTERM end the real command, whatever it waits for. Left alone, each of these waits lasts for minutes."""

import json
import math
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
import sqlalchemy
from filelock import FileLock

import trainer_sync
from integration_tests.drivers.test_cluster import cluster  # noqa: F401
from integration_tests.proxies import Proxy
from integration_tests.servers import eventually
from tests.support import COMMAND, curves_of, rows, save

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")]
PATIENT = ("--timeout", "900", "--json")


class Command:
    def __init__(self, process):
        self.process = process

    def wait_until_it_says(self, words):
        eventually(lambda: words in Path("said").read_text() or self.process.poll() is not None)

    def interrupt(self, number=signal.SIGTERM):
        """What it has printed. The limit only ends a test that would otherwise hang."""
        assert self.process.poll() is None, Path("said").read_text()
        sent = time.monotonic()
        self.process.send_signal(number)
        printed, _ = self.process.communicate(timeout=30)  # its workers share the pipe, so they have ended too
        print(f"ended after {time.monotonic() - sent:.2f} s")
        said = Path("said").read_text()
        assert (self.process.returncode, "same command again" in said, "Traceback" in said) == (130, True, False), said
        return printed


@contextmanager
def started(*arguments):
    with (
        Path("said").open("w") as said,
        subprocess.Popen([*COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, stderr=said, text=True) as process,
    ):
        try:
            yield Command(process)
        finally:
            process.kill()


class Stall:
    """Holds back the requests that it is called for, until the test is over."""

    def __init__(self):
        self.reached = threading.Event()
        self.over = threading.Event()

    def __call__(self, *_):
        self.reached.set()
        self.over.wait()
        return 503


@pytest.fixture
def stall():
    yield (made := Stall())
    made.over.set()


@pytest.fixture
def proxied(new_tracker):
    tracker = new_tracker("server")
    with Proxy(tracker.uri) as proxy:
        yield tracker, proxy, f"mlflow:{proxy.url}"


def two_runs():
    return [save(name, rows(5, seed=seed)) for seed, name in enumerate("ab")]


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_pause_that_the_server_has_asked_for(jobs):
    with Proxy(None) as proxy:
        proxy.meddle = lambda *_: 429
        proxy.retry_after = 600
        with started("push", *two_runs(), "--to", f"mlflow:{proxy.url}", f"--jobs={jobs}", *PATIENT) as command:
            eventually(lambda: proxy.seen)
            assert "runs" in json.loads(command.interrupt())


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_server_that_falls_silent_under_a_lease_and_the_next_push_finishes(jobs, proxied, stall):
    tracker, proxy, to = proxied
    proxy.meddle = lambda endpoint, *_: stall() if endpoint == "runs/log-batch" else None
    with started("push", *two_runs(), "--to", to, f"--jobs={jobs}", *PATIENT) as command:
        eventually(stall.reached.is_set)
        assert "runs" in json.loads(command.interrupt(signal.SIGINT))
    proxy.meddle = lambda *_: None
    stall.over.set()
    assert trainer_sync.push(["a", "b"], to).ok
    assert {run.name: run.curves for run in tracker.runs()} == {
        "a": curves_of(rows(5)),
        "b": curves_of(rows(5, seed=1)),
    }


def test_an_upload_that_hangs(proxied, stall):
    _, proxy, to = proxied
    proxy.meddle = lambda endpoint, _, body: stall() if "mlflow-artifacts" in endpoint and body else None
    with started("push", save("out", rows(5)), "--to", to, "--files", *PATIENT) as command:
        eventually(stall.reached.is_set)
        assert "runs" in json.loads(command.interrupt())


def test_the_closing_pass_of_a_watch_whose_server_has_fallen_silent(proxied, stall):
    _, proxy, to = proxied
    with started("push", *two_runs(), "--to", to, "--watch", "--interval", "600", *PATIENT) as command:
        eventually(lambda: Path("said").read_text().count(": created") == 2)
        proxy.meddle = stall
        command.interrupt()
    assert stall.reached.is_set()


def test_the_closing_pass_of_a_watch_goes_on_while_a_slow_server_answers(proxied):
    tracker, proxy, to = proxied
    with started("push", *two_runs(), "--to", to, "--watch", "--interval", "600", *PATIENT) as command:
        eventually(lambda: Path("said").read_text().count(": created") == 2)
        proxy.meddle = lambda *_: time.sleep(0.15)
        command.interrupt()
    assert "RUNNING" not in [run.raw.info.status for run in tracker.runs()]


def test_pool_workers_that_wait_for_a_source(proxied, stall):
    tracker, proxy, source = proxied
    trainer_sync.push(two_runs(), tracker.to)
    proxy.meddle = lambda endpoint, *_: stall() if "history" in endpoint else None
    options = ("--from-project", tracker.experiment, "--jobs=2", *PATIENT)
    with started("push", source, "--to", "tensorboard", *options) as command:
        eventually(stall.reached.is_set)
        assert "runs" in json.loads(command.interrupt())


@pytest.mark.parametrize("verb", [("show",), ("remove", "--to", "wandb"), ("push", "--to", "wandb")], ids=" ".join)
def test_a_server_that_accepts_and_never_answers(verb, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        server.settimeout(90)
        sources = ["wandb:me/project"] if verb == ("show",) else [*two_runs(), "--timeout", "900"]
        with started(*verb, *sources) as command, server.accept()[0]:
            command.interrupt()


def test_rows_that_the_service_never_shows(standin):
    standin.lag["rows"] = math.inf
    with started("push", *two_runs(), "--to", "wandb", *PATIENT) as command:
        eventually(lambda: "HistoryPage" in standin.queries)
        assert "runs" in json.loads(command.interrupt())


def test_a_lease_that_another_machine_holds(proxied):
    tracker, proxy, to = proxied
    trainer_sync.push(save("out", rows(2)), to)
    tag = next(json.loads(body) for endpoint, _, body in proxy.seen if b"lease" in body and "set-exp" in endpoint)
    fingerprint = tag["value"].split()[1]
    tracker.client.set_experiment_tag(
        tag["experiment_id"], f"{tag['key']}0", f"rival {fingerprint} {time.time() + 900}"
    )
    with started("push", save("out", rows(3)), "--to", to, *PATIENT) as command:
        command.wait_until_it_says("Waiting for")
        assert "runs" in json.loads(command.interrupt())


def test_a_lock_file():
    trainer_sync.push(save("out", rows(2)), "tensorboard")
    [lock] = Path("tensorboard").glob(".*/??.lock")
    with FileLock(lock), started("push", save("out", rows(3)), "--to", "tensorboard", *PATIENT) as command:
        command.wait_until_it_says("Waiting for another push")
        assert "runs" in json.loads(command.interrupt())


@pytest.mark.parametrize("kind", ["sqlite", "trackio"])
def test_a_locked_sqlite_file(kind, new_tracker):
    tracker = new_tracker(kind)
    trainer_sync.push(save("out", rows(2)), tracker.to)
    [file] = [file for file in Path().rglob("*.db") if "locks" not in str(file)]
    with closing(sqlite3.connect(file)) as other:
        other.execute("BEGIN EXCLUSIVE")
        with started("push", save("out", rows(3)), "--to", tracker.to, *PATIENT) as command:
            command.wait_until_it_says("Waiting for")
            assert "runs" in json.loads(command.interrupt())


@pytest.mark.heavy
@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_locked_postgresql_table(driver, new_tracker):
    """psycopg2 waits in C, where Python never hears of a signal."""
    tracker = new_tracker("postgres", shared=True)
    to = tracker.to.replace("postgresql:", f"postgresql+{driver}:")
    trainer_sync.push(save("out", rows(2)), to)
    engine = sqlalchemy.create_engine(tracker.uri, poolclass=sqlalchemy.NullPool)
    with engine.begin() as other:
        other.exec_driver_sql("LOCK TABLE metrics")
        with started("push", save("out", rows(3)), "--to", to, *PATIENT) as command:
            eventually(lambda: other.exec_driver_sql("SELECT count(*) FROM pg_locks WHERE NOT granted").scalar())
            command.interrupt()


@pytest.mark.heavy
def test_dask_workers_stop_waiting_too(cluster):  # noqa: F811
    import distributed

    address, _ = cluster
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(None))
        proxy.meddle = lambda *_: 429
        proxy.retry_after = 600
        with started("push", *two_runs(), "--to", f"mlflow:{proxy.url}", "--scheduler", address, *PATIENT) as command:
            eventually(lambda: len(proxy.seen) == 2)
            assert "runs" in json.loads(command.interrupt())
        # Each worker has one thread, which is free again only if its task has ended.
        client = stack.enter_context(distributed.Client(address))
        for worker in client.nthreads():
            assert client.submit(abs, -1, workers=[worker], pure=False).result(30) == 1
        assert len(client.nthreads()) == 2
